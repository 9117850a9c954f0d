"""A sheet once it is read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions, Sides, Table
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.campaign.sheet.features import Features
from emcm_plugin.campaign.sheet.states import (
    Results,
)
from emcm_plugin.surrogate.context import in_context
from emcm_plugin.surrogate.descriptors import Describer
from emcm_plugin.tables.containers import is_frame, to_pandas
from emcm_plugin.tables.names import Names
from emcm_plugin.tables.values import holds_levels


@dataclass(frozen=True)
class Sheet:
    """What a sheet says. Each table's index holds its rows' positions in the sheet.

    Attributes
    ----------
    features : Features
        The model's columns, and why each of the others is no input.
    context, describers : dict
        By position in `X`, the values at which results are wanted, and what describes a column.
    rows : dict
        The positions of the rows in each of STATES. Empty rows are in none.
    X, results : DataFrame and Results
        The model's columns and the results of every row that is not skipped.
    known : array like the results
        What a goal needs of a row that is not measured, and need not wait for. The rest is NaN.
    measured, labels : DataFrame, and array of shape (n_measured, n_targets)
        The distinct rows that are learnt from, and the mean of each one's results.
    places : array of int
        Each row of `X` among those, or -1.
    censored : array like `labels`
        -1 where the truth is below the label, as for `<0.1`, +1 where it is above, or else 0.
    scatter : array of shape (n_targets,)
        The variance that a single measurement has, beyond that of those means.
    """

    columns: Columns
    targets: list[Any]
    features: Features
    context: dict[int, Any]
    describers: dict[int, Describer]
    rows: dict[str, Positions]
    X: pd.DataFrame
    results: Results
    known: Floats
    measured: pd.DataFrame
    places: Positions
    labels: Floats
    censored: Sides
    scatter: Floats

    def table_of(self, state: str) -> pd.DataFrame:
        """Return the rows in one of STATES, other than the skipped ones."""
        return self.X.loc[self.rows[state]]

    def known_of(self, rows: pd.DataFrame) -> Floats:
        """Return what is known in advance of some rows, by their index. New rows have nothing."""
        unknown = np.full((1, len(self.targets)), np.nan)
        return np.vstack([self.known, unknown])[self.X.index.get_indexer(rows.index)]

    @property
    def n_labels(self) -> Positions:
        """For each target, how many distinct rows have a result."""
        return np.asarray((~np.isnan(self.labels)).sum(axis=0))

    @property
    def is_finished(self) -> Mask:
        """A mask of the rows that are learnt from: those that have nothing left to measure."""
        places = self.places[self.X.index.isin(self.rows["measured"])]
        return np.isin(np.arange(len(self.measured)), places)

    def in_context(self, rows: pd.DataFrame) -> Mask:
        """Mark those of some rows that lie in any context."""
        return in_context(rows, self.context)

    def read_alike(self, rows: Table, name: str) -> Table:
        """Read another table, such as `X_target`, as this sheet's features were read."""
        features = self.features
        rows = self._with_headings(rows)
        if not is_frame(rows):
            return rows
        for position, value in self.context.items():
            if not Names(rows.columns).places(features.names[position]):
                rows = to_pandas(rows).copy(deep=False)
                rows[features.names[position]] = value

        given = Columns(rows, name, self.columns.levels).with_headings(features.inputs)
        texts = [heading for heading in features.inputs if holds_levels(self.X[heading])]
        given.hints = replace(self.columns.hints, texts=texts)
        for heading in features.inputs:
            _check_same_unit(given.read(heading), self.columns.read(heading))
        X = given.features(features.inputs, given.filled(features.inputs))
        if features.inputs == features.names or not len(self.X):
            return X
        # The pipeline drops the others, but wants to see them.
        filler = self.X.iloc[np.zeros(len(X), dtype=int)].set_axis(X.index)
        return pd.DataFrame({n: (X if n in X else filler)[n] for n in features.names})

    def _with_headings(self, rows: Table) -> Table:
        """Name an array's columns, which are in the user's order, with or without any left out."""
        features = self.features
        by_width = {len(each): each for each in (features.inputs, features.names, features.listed)}
        if not isinstance(rows, np.ndarray | list | tuple) or len(by_width) == 1:
            return rows
        frame = pd.DataFrame(rows).infer_objects()
        if frame.shape[1] not in by_width:
            return frame.to_numpy()
        frame.columns = by_width[frame.shape[1]]
        return frame


def _check_same_unit(column: Column, own: Column) -> None:
    if column.unit and own.unit not in ("", column.unit):
        column.refuse(~column.is_blank(), f"The table has it in {own.unit}. Use one unit in both.")
