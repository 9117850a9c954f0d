"""The columns of a sheet that the arguments name."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from emcm_plugin.surrogate.descriptors import Describer


@dataclass(frozen=True)
class Roles:
    """The columns that each argument names, as the sheet spells them. A list may be empty."""

    targets: list[Any]
    features: list[Any]
    status: list[Any]
    cost: list[Any]
    group: list[Any]
    context: dict[Any, Any]
    describers: dict[Any, Describer]

    def __post_init__(self) -> None:
        if len(self.status) > 1 or len(self.cost) > 1:
            raise ValueError("status and cost each name one column, not a list of them.")
        # A price may well describe a row too, or be bounded.
        costs = [name for name in self.cost if name not in (*self.targets, *self.features)]
        named = pd.Index([*self.targets, *self.status, *costs, *self.features], tupleize_cols=False)
        if named.has_duplicates:
            raise ValueError(
                f"Column {named[named.duplicated()][0]!r} is named twice among target, features, "
                "status and cost. Give it one part."
            )
        for name in [*self.targets, *self.status]:
            if name in self.context or name in self.describers:
                raise ValueError(
                    f"Column {name!r} is no input, so it takes no context or descriptors."
                )
