"""Number the groups that rows belong to, whatever names them."""

import numpy as np
import pandas as pd

from emcm_plugin._typing import Positions, Table
from emcm_plugin.tables.containers import to_pandas
from emcm_plugin.tables.row_keys import Experiments
from emcm_plugin.tables.values import as_text


def group_codes(labels: Table) -> Positions:
    """Return a code from 0 for each row, in order of appearance. Several columns name one group."""
    frame = to_pandas(labels)
    for _, column in frame.items():
        is_blank = column.isna().to_numpy()
        if column.dtype.kind in "OU":
            is_blank = is_blank | (pd.Series(as_text(column)).str.strip() == "").to_numpy()
        if is_blank.any():
            raise ValueError(
                f"groups is blank at position {is_blank.argmax()}. Give every row a group, if "
                "need be one of its own."
            )
    return np.asarray(pd.factorize(Experiments(frame).keys(frame))[0])
