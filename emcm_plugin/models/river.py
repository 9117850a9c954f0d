"""What river's online regressors need."""

from typing import Any

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Table
from emcm_plugin.tables.containers import to_dense, to_pandas


class RiverModel:
    """Gives one of river's regressors, which takes one row as a dict, a `predict` for tables.

    It has no `fit`, so it serves wherever nothing is refitted.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def predict(self, X: Table) -> Floats:
        """Return the predictions. The keys are a frame's column names, or else positions."""
        rows = to_pandas(to_dense(X) if sparse.issparse(X) else X).to_dict("records")
        return np.array([self.model.predict_one(row) for row in rows], dtype=float)

    def __sklearn_is_fitted__(self) -> bool:
        return True  # it predicts from the start
