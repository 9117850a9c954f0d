"""A sheet once it is read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions, Sides, Table
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.campaign.sheet.features import Features
from emcm_plugin.campaign.sheet.states import (
    Results,
)
from emcm_plugin.surrogate.knowledge import Knowledge
from emcm_plugin.tables.containers import is_frame, to_pandas
from emcm_plugin.tables.names import Names


@dataclass(frozen=True)
class Sheet:
    """What a sheet says. Each table's index holds its rows' positions in the sheet.

    Attributes
    ----------
    features, ignored
        The model's columns, and why each of the others is no input.
    knowledge : Knowledge
        Any context and descriptors, by position in `X`.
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
    ignored: dict[Any, str]
    knowledge: Knowledge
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
    def is_finished(self) -> Mask:
        """A mask of the rows that are learnt from: those that have nothing left to measure."""
        places = self.places[self.X.index.isin(self.rows["measured"])]
        return np.isin(np.arange(len(self.measured)), places)

    def read_alike(self, rows: Table, name: str) -> Table:
        """Read another table, such as `X_target`, as this sheet's features were read."""
        features = self.features
        if not is_frame(rows):
            # An array has the columns in the user's order, with or without those left out.
            forms = {
                len(names): names for names in (features.inputs, features.names, features.listed)
            }
            if not isinstance(rows, np.ndarray | list | tuple) or len(forms) == 1:
                return rows
            rows = pd.DataFrame(rows).infer_objects()
            if rows.shape[1] not in forms:
                return rows.to_numpy()
            rows.columns = forms[rows.shape[1]]
        for at, value in self.knowledge.context.items():
            if not Names(rows.columns).places(features.names[at]):
                rows = to_pandas(rows).copy(deep=False)
                rows[features.names[at]] = value
        given = Columns(rows, name, self.columns.levels)
        found = given.find(features.inputs, "features")
        pairs = zip(found, features.inputs, strict=True)
        given.axes = {its: self.columns.axes[own] for its, own in pairs if own in self.columns.axes}
        X = given.features(found, given.filled(found)).set_axis(features.inputs, axis=1)
        if features.inputs == features.names or not len(self.X):
            return X
        # The pipeline drops the others, but wants to see them.
        filler = self.X.iloc[np.zeros(len(X), dtype=int)].set_axis(X.index)
        return pd.DataFrame({n: (X if n in X else filler)[n] for n in features.names})
