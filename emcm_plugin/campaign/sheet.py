"""Sort a user's sheet into measured, pending, failed and open rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats, Positions, Table
from emcm_plugin.campaign.cells import Column, tidy
from emcm_plugin.tables.containers import is_frame, to_pandas
from emcm_plugin.tables.experiments import Experiments

STATUSES = ("pending", "failed", "done")
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
_LEAST_SUMMED = 5  # a round number, not tuned


class Columns:
    """A frame whose columns are found by name and read cell by cell."""

    def __init__(self, table: Table, name: str) -> None:
        if not is_frame(table):
            raise TypeError(
                f"{name} must be a pandas or Polars DataFrame in memory, got "
                f"{type(table).__name__}. Read a file with pandas.read_csv or read_excel first."
            )
        self.name, self.frame = name, to_pandas(table)
        if self.frame.columns.has_duplicates:
            repeated = self.frame.columns[self.frame.columns.duplicated()][0]
            raise ValueError(f"{name} has two columns named {repeated!r}. Rename one.")
        self.cells = {key: tidy(c.reset_index(drop=True)) for key, c in self.frame.items()}

    def find(self, wanted: Any, argument: str) -> list[Any]:
        """Return the columns that an argument names, allowing for their case and stray spaces."""
        if wanted is None:
            return []
        is_one = isinstance(wanted, str) or not np.iterable(wanted)
        is_one = is_one or (isinstance(wanted, tuple) and wanted in self.cells)
        found = [self._find(name, argument) for name in ([wanted] if is_one else wanted)]
        if not found:
            raise ValueError(f"{argument} is empty. Name at least one column.")
        return found

    def _find(self, name: Any, argument: str) -> Any:
        alike = [key for key in self.cells if _plain(key) == _plain(name)]
        if name not in alike and len(alike) != 1:
            raise ValueError(
                f"{argument} names {name!r}, which is not a column of {self.name}. "
                f"Its columns are {list(self.cells)[:30]}. If those look wrong, check the "
                "separator and the header row that the file was read with."
            )
        return name if name in alike else alike[0]

    def filled(self, names: list[Any]) -> Positions:
        """Return the rows that have something in any of these columns."""
        return np.flatnonzero(np.any([self.cells[name].notna() for name in names], axis=0))

    def read(self, name: Any, rows: Positions) -> Column:
        """Return some of a column's cells."""
        return Column(self.cells[name].iloc[rows], self._name_row)

    def features(self, names: list[Any], rows: Positions) -> pd.DataFrame:
        """Return these rows and columns, each column in a dtype that suits its cells."""
        dtypes = self.frame.dtypes.to_dict()
        return pd.DataFrame({name: self.read(name, rows).feature(dtypes[name]) for name in names})

    def _name_row(self, position: int) -> str:
        label = self.frame.index[position : position + 1].tolist()[0]
        where = "" if self.frame.index.is_unique else f" (position {position})"
        return f"row {label!r}{where} of {self.name}"


def _plain(name: Any) -> str:
    return " ".join(str(name).replace("\ufeff", "").split()).casefold()


@dataclass(frozen=True)
class Sheet:
    """What a sheet says. Each table's index holds its rows' positions in the sheet.

    Attributes
    ----------
    measured, labels : DataFrame and array of shape (n_measured, n_targets)
        The distinct measured rows, and the mean of each one's measurements.
    scatter : array of shape (n_targets,)
        The variance that a single measurement has, beyond that of those means.
    """

    measured: pd.DataFrame
    labels: Floats
    scatter: Floats
    pending: pd.DataFrame
    failed: pd.DataFrame
    candidates: pd.DataFrame
    costs: Floats | None


def default_features(columns: Columns, taken: list[Any]) -> list[Any]:
    """Return the columns that have no other part, less empty ones and a saved index."""
    features = []
    for name, cells in columns.cells.items():
        cells = cells.dropna()
        if name in taken or cells.empty:
            continue
        if _plain(name) and not str(name).startswith("Unnamed: "):
            features.append(name)
        elif not (cells.is_unique and (pd.to_numeric(cells, errors="coerce") % 1 == 0).all()):
            raise ValueError(
                f"Column {name!r} of the table has no heading. Give it one, or name the model's "
                "columns in features."
            )
    if not features:
        raise ValueError("The table has no features filled in. Add what describes each row.")
    return features


def read_sheet(
    columns: Columns, features: list[Any], targets: list[Any], status: list[Any], cost: list[Any]
) -> Sheet:
    """Read the named columns, of which `status` and `cost` are one or none."""
    rows = columns.filled(features)
    for name in targets:
        others = columns.read(name, np.setdiff1d(np.arange(len(columns.frame)), rows))
        others.refuse(others.cells.notna(), "That row's features are blank: fill it in or drop it.")
    advice = "leave it blank if it was not measured"
    labels = np.column_stack([columns.read(name, rows).numbers(advice) for name in targets])
    X, is_measured = columns.features(features, rows), ~np.isnan(labels).all(axis=1)
    _refuse_totals(columns, rows, targets, labels)
    words = np.full(len(rows), "")
    for name in status:
        column = columns.read(name, rows)
        words = column.words(STATUSES)
        column.refuse(
            (words == "done") & ~is_measured,
            f"But {', '.join(map(repr, targets))} is blank there. Fill it in, or write failed.",
        )
        column.refuse(
            (words == "failed") & is_measured,
            "But that row has a result. Clear the result, or the status.",
        )
    is_open, costs = ~is_measured & (words == ""), None
    for name in cost:
        column = columns.read(name, rows[is_open])
        costs = column.numbers("drop the row")
        column.refuse(~(costs >= 0), "Give each row that may be ordered a price of 0 or more.")
    is_pending = ~is_measured & (words == "pending")
    measured = _merge_repeats(X[is_measured], labels[is_measured])
    return Sheet(*measured, X[is_pending], X[words == "failed"], X[is_open], costs)


def _refuse_totals(columns: Columns, rows: Positions, targets: list[Any], labels: Floats) -> None:
    """Refuse a spreadsheet's row of sums or means, which would pass for a measurement."""
    names = columns.frame.index[rows]
    is_named = np.array([_plain(name) in _SUMMARIES for name in names], dtype=bool)
    for target, values in zip(targets, labels.T, strict=True):
        is_total, above = is_named & ~np.isnan(values), np.nan_to_num(values[:-1])
        # A few small counts can add up to the next by chance.
        if np.count_nonzero(above) >= _LEAST_SUMMED and abs(values[-1]) > abs(above).max():
            is_total[-1] |= np.isclose(values[-1], above.sum(), rtol=1e-6, atol=0)
        columns.read(target, rows).refuse(is_total, "That looks like a row of totals. Drop it.")


def _merge_repeats(X: pd.DataFrame, labels: Floats) -> tuple[pd.DataFrame, Floats, Floats]:
    codes = pd.factorize(Experiments(X).keys(X))[0]
    firsts = np.unique(codes, return_index=True)[1]
    repeats = pd.DataFrame(labels).groupby(codes)
    counts = repeats.count()
    # The mean of equal numbers can differ from them in the last bit, and so move a split.
    means = repeats.mean().where(repeats.min() < repeats.max(), repeats.min())
    within = (repeats.var() * (counts - 1)).sum() / (counts - 1).clip(lower=0).sum()
    scatter = (within * (1 - 1 / counts[counts > 0]).mean()).fillna(0)
    return X.iloc[firsts], means.to_numpy(float), scatter.to_numpy(float)
