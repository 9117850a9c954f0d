"""Find the rows that a model fails on or would misread, so that an error can name them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import pandas as pd

from emcm_plugin._typing import Table
from emcm_plugin.models.model import Model, RefusedRows, predict_mean
from emcm_plugin.models.parts import parts_of
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.schema import ObjectColumn, has_text_dtype

MAX_NAMED = 5  # a round number: enough to show what the rows have in common


@dataclass
class FindRefusedRows:
    """The two halves of a scan for the first few rows that some model refuses."""

    models: Sequence[Model]
    n_found: int = 0

    def visit(self, block: Table, offset: int) -> list[int]:
        """Return the positions of the first refused rows in one block."""
        n_wanted = max(0, MAX_NAMED - self.n_found)
        found = list(islice(self._bisect(block, offset), n_wanted))
        self.n_found += len(found)
        return found

    def merge(self, parts: list[list[int]]) -> list[int]:
        """Join several blocks' positions."""
        return list(chain(*parts))[:MAX_NAMED]

    def _bisect(self, rows: Table, offset: int) -> Iterator[int]:
        try:
            predict_mean(self.models, rows)
            return
        except RefusedRows:
            middle = rows.shape[0] // 2
        if not middle:
            yield offset
            return
        yield from self._bisect(take_rows(rows, slice(middle)), offset)
        yield from self._bisect(take_rows(rows, slice(middle, None)), offset + middle)


def describe_positions(positions: list[int], name: str) -> str:
    """Return a sentence that says which rows of the table `name` the model fails on."""
    more = ", and perhaps more" if len(positions) == MAX_NAMED else ""
    noun = "position" if len(positions) == 1 else "positions"
    return f"The model fails on {name} at {noun} {', '.join(map(str, positions))}{more}."


def refuse_text_for_objects(model: Model, rows: Table, name: str) -> None:
    """Refuse a column of text in which the model's first encoders saw other objects.

    This stands in for the schema's own check, where there are no labelled rows to compare with.
    """
    if not (isinstance(rows, pd.DataFrame) and model.steps):
        return
    texts = {label: column for label, column in rows.items() if has_text_dtype(column)}
    for part in parts_of(model.steps[0]):
        labels = getattr(part, "feature_names_in_", ())
        for label, levels in zip(labels, getattr(part, "categories_", ()), strict=False):
            if label in texts:
                seen = ObjectColumn.from_column(pd.Series(levels, dtype=object))
                seen.refuse_text(texts[label], name)
