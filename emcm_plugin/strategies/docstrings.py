"""The parameter descriptions that the public functions share."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_POOL = """table of shape (n_rows, n_columns)
    The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection."""

_PARAMETERS = {
    "regressor": """modAL learner or regressor
    An ActiveLearner, a CommitteeRegressor, or a bare estimator.""",
    "X_pool": _POOL,
    "X": _POOL,
    "n_instances": """int, default=1
    The number of rows to pick.""",
    "X_training": """table or None, default=None
    The labelled rows. By default, the learner's own.""",
    "y_training": """array-like or None, default=None
    Their labels, of shape (n_labelled,) or (n_labelled, n_targets).""",
    "random_state": """int, RandomState, Generator or None, default=None
    Seeds every random choice, ties included. None follows `np.random.seed`.""",
    "n_members": """int, default={default}
    The size of the committee, at most 1000.""",
    "n_jobs": """int or None, default=None
    The number of joblib workers that fit the members. The result does not depend on it.""",
    "fit_params": """mapping or None, default=None
    The arguments of the model's `fit`. Per-row values stay with their rows.""",
    "committee": """sequence of fitted regressors, CommitteeRegressor or None, default=None
    Members to use in place of newly fitted ones.""",
    "progress": """bool, default=False
    Whether to show a progress bar for each pass over the pool.""",
}

_PICKS = """positions : ndarray of int, shape (n_instances,)
    Distinct positions in the pool, best first.
scores : ndarray of float, shape (n_instances,)
    What each pick was worth; they never increase."""


def documented(function: _Function) -> _Function:
    """Fill `{parameters}` and `{picks}` in a docstring, following the function's signature."""
    entries = [
        f"{name} : {_PARAMETERS[name].format(default=parameter.default)}"
        for name, parameter in inspect.signature(function).parameters.items()
    ]
    text = inspect.getdoc(function) or ""
    function.__doc__ = text.replace("{parameters}", "\n".join(entries)).replace("{picks}", _PICKS)
    return function
