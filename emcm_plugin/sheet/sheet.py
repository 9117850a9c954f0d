"""Read a user's sheet, and say how it was read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin.aliases import Floats, Mask, Positions, Table
from emcm_plugin.encoding.experiments import Experiments
from emcm_plugin.models.model import Model
from emcm_plugin.sheet import doubts
from emcm_plugin.sheet.columns import Columns
from emcm_plugin.sheet.features import Features, choose_features
from emcm_plugin.sheet.orders import earlier_order_columns
from emcm_plugin.tables.containers import is_frame

STATUSES = ("pending", "failed", "done", "skip")


@dataclass(frozen=True)
class Sheet:
    """What a sheet says. Each table's index holds its rows' positions in the sheet.

    Attributes
    ----------
    targets, features, ignored
        Each column's part. `ignored` says why each of the other columns is no input.
    rows : dict
        The positions of the rows that are "measured", "pending", "failed", "open" and "skipped".
        Empty rows are in none.
    X, results, sides : DataFrame, and arrays of shape (len(X), n_targets)
        The features and results of every row that is not skipped, and which are limits.
    experiments : Experiments
        Tells which of those rows are the same experiment.
    measured, labels : DataFrame, and array of shape (n_measured, n_targets)
        The distinct measured rows, and the mean of each one's measurements.
    censored : array like `labels`
        -1 where the truth is below the label, as for `<0.1`, +1 where it is above, or else 0.
    scatter : array of shape (n_targets,)
        The variance that a single measurement has, beyond that of those means.
    costs : array or None
        For each open row.
    """

    targets: list[Any]
    features: Features
    ignored: dict[Any, str]
    rows: dict[str, Positions]
    X: pd.DataFrame
    results: Floats
    sides: NDArray[np.int8]
    experiments: Experiments
    measured: pd.DataFrame
    labels: Floats
    censored: NDArray[np.int8]
    scatter: Floats
    costs: Floats | None

    @property
    def candidates(self) -> pd.DataFrame:
        """The open rows."""
        return self.X.loc[self.rows["open"]]

    @property
    def pending(self) -> pd.DataFrame:
        """The rows whose results are on their way."""
        return self.X.loc[self.rows["pending"]]

    @property
    def failed(self) -> pd.DataFrame:
        """The rows that gave no result."""
        return self.X.loc[self.rows["failed"]]

    def read_alike(self, rows: Table, name: str) -> Table:
        """Read another table, such as `X_target`, as this sheet's features were read."""
        features = self.features
        if not is_frame(rows):
            # An array has the columns in the user's order, with or without those left out.
            kept = [column for column in features.listed if column in features.names]
            if not isinstance(rows, np.ndarray | list | tuple) or features.names == features.listed:
                return rows
            rows = pd.DataFrame(rows).infer_objects()
            if rows.shape[1] not in (len(kept), len(features.listed)):
                return rows.to_numpy()
            rows.columns = kept if rows.shape[1] == len(kept) else features.listed
        given = Columns(rows, name)
        found = given.find(features.inputs, "features")
        X = given.features(found, given.filled(found)).set_axis(features.inputs, axis=1)
        if features.inputs == features.names or not len(self.X):
            return X
        # The pipeline drops the others, but wants to see them.
        filler = self.X.iloc[np.zeros(len(X), dtype=int)].set_axis(X.index)
        return pd.DataFrame({n: (X if n in X else filler)[n] for n in features.names})


def read_sheet(
    columns: Columns,
    model: Model,
    targets: list[Any],
    *,
    features: Any = None,
    status: Any = None,
    cost: Any = None,
    ranges: Sequence[tuple[float, float]] = (),
    counting: Mask | None = None,
    added: Sequence[str] = (),
) -> Sheet:
    """Decide each column's part and each row's status, and warn of what is doubtful.

    Parameters
    ----------
    targets : list
        As `columns.find` gives them.
    features, status, cost
        As the user gave them.
    ranges : list of (low, high), optional
        What each target can be.
    counting : array of bool, optional
        The targets whose result closes a row. By default, all.
    added : list of str
        The columns that the caller will write, which must not be the user's own.
    """
    status, cost = columns.find(status, "status"), columns.find(cost, "cost")
    named = columns.find(features, "features")
    earlier = earlier_order_columns(columns, added, _check_parts(targets, status, cost, named))
    doubts.warn_if_shifted(columns, targets[0])
    words = np.full(len(columns.frame), "", dtype="U7")
    words[doubts.summary_rows(columns)] = "skip"
    for name in status:
        words[words == ""] = columns.read(name, np.flatnonzero(words == "")).words(STATUSES)
    live = np.flatnonzero(words != "skip")
    results = np.full((len(words), len(targets)), np.nan)
    sides = np.zeros(results.shape, dtype=np.int8)
    for at, name in enumerate(targets):
        results[live, at], sides[live, at] = columns.read(name, live).results()
    for at, (low, high) in enumerate(ranges):
        columns.read(targets[at]).refuse(
            (results[:, at] < low) | (results[:, at] > high),
            f"That is outside target_range, {low:g} to {high:g}. Correct it, or widen the range.",
        )
    has_result = ~np.isnan(results).all(axis=1)
    is_measured = has_result if counting is None else ~np.isnan(results[:, counting]).all(axis=1)
    is_open = ~is_measured & (words == "")

    spare = [name for name in columns.cells if name not in (*targets, *status, *cost, *earlier)]
    chosen = choose_features(
        columns, model, named, spare, cost, np.flatnonzero(is_measured), np.flatnonzero(is_open)
    )
    described = np.intersect1d(columns.filled(chosen.listed), np.flatnonzero(has_result))
    rows = np.intersect1d(live, np.union1d(columns.filled(chosen.inputs), described))
    for name in targets:
        others = columns.read(name, np.setdiff1d(live, rows))
        others.refuse(~others.is_blank(), "That row's features are blank: fill it in or drop it.")
    X = columns.features(chosen.names, rows, unread=chosen.ignored)
    doubts.check_totals(columns, X, targets, results[rows])
    for name in status:
        _check_statuses(columns, name, targets, rows, words, has_result, is_measured)
    doubts.warn_if_ranges(columns, X, is_open[rows])
    for name in chosen.inputs:
        if columns.cells[name].dtype.kind == "O":
            doubts.warn_of_odd_text(columns.read(name, rows), X[name])
    for at, name in enumerate(targets):
        doubts.warn_of_sentinels(columns.read(name), np.where(sides[:, at], np.nan, results[:, at]))

    by_status = {"measured": rows[is_measured[rows]], "open": rows[is_open[rows]]}
    by_status |= {w: rows[(~is_measured & (words == w))[rows]] for w in ("pending", "failed")}
    is_set_aside = (words == "skip") | ((words == "done") & has_result & ~is_measured)
    by_status["skipped"] = np.flatnonzero(is_set_aside)
    inputs = np.flatnonzero([name not in chosen.ignored for name in chosen.names])
    experiments = Experiments(X, None if len(inputs) == X.shape[1] else inputs)
    measured = by_status["measured"]
    return Sheet(
        targets,
        chosen,
        chosen.ignored | {name: "from an earlier order" for name in earlier if name not in named},
        by_status,
        X,
        results[rows],
        sides[rows],
        experiments,
        *_merge_repeats(experiments, X.loc[measured], results[measured], sides[measured]),
        _read_costs(columns, cost[0], by_status["open"]) if cost else None,
    )


def _check_parts(
    targets: list[Any], status: list[Any], cost: list[Any], features: list[Any]
) -> list[Any]:
    """Return the columns that the arguments name, each of which must have one part."""
    if len(status) > 1 or len(cost) > 1:
        raise ValueError("status and cost each name one column, not a list of them.")
    # A price may well describe a row too.
    parts = pd.Index([*targets, *status, *dict.fromkeys([*cost, *features])], tupleize_cols=False)
    if parts.has_duplicates:
        raise ValueError(
            f"Column {parts[parts.duplicated()][0]!r} is named twice among target, features, "
            "status and cost. Give it one part."
        )
    return list(parts)


def _check_statuses(
    columns: Columns,
    status: Any,
    targets: list[Any],
    rows: Positions,
    words: NDArray[np.str_],
    has_result: Mask,
    is_measured: Mask,
) -> None:
    column = columns.read(status, rows)
    column.refuse(
        ((words == "done") & ~has_result)[rows],
        f"But {', '.join(map(repr, targets))} is blank there. Fill it in, or write failed.",
    )
    column.refuse(
        ((words == "failed") & is_measured)[rows],
        "But that row has a result. Clear the result, or write skip to set the row aside.",
    )


def _read_costs(columns: Columns, name: Any, rows: Positions) -> Floats:
    column = columns.read(name, rows)
    costs = column.numbers("drop the row")
    column.refuse(~(costs >= 0), "Give each row that may be ordered a price of 0 or more.")
    return costs


def _merge_repeats(
    experiments: Experiments, X: pd.DataFrame, labels: Floats, sides: NDArray[np.int8]
) -> tuple[pd.DataFrame, Floats, NDArray[np.int8], Floats]:
    codes = pd.factorize(experiments.keys(X))[0]
    firsts = np.unique(codes, return_index=True)[1]
    repeats, limits = pd.DataFrame(labels).groupby(codes), pd.DataFrame(sides).groupby(codes)
    counts = repeats.count()
    # The mean of equal numbers can differ from them in the last bit, and so move a split.
    means = repeats.mean().where(repeats.min() < repeats.max(), repeats.min())
    within = (repeats.var() * (counts - 1)).sum() / (counts - 1).clip(lower=0).sum()
    scatter = (within * (1 - 1 / counts[counts > 0]).mean()).fillna(0)
    # A mean is a limit too, unless its parts err on both sides.
    censored = np.sign((limits.min() + limits.max()).to_numpy(np.int8))
    return X.iloc[firsts], means.to_numpy(float), censored, scatter.to_numpy(float)
