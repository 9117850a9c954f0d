"""What the public functions share: their module, and the text of their common parameters."""

import inspect
from collections.abc import Callable
from string import Template
from typing import Any, TypeVar

from emcm_plugin._warnings import restoring_state

Function = TypeVar("Function", bound=Callable[..., Any])

_POOL = (
    "table of shape (n_rows, n_columns)",
    "The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.",
)

# Each parameter's type and meaning. Its default comes from the signature.
_PARAMETERS = {
    "regressor": (
        "modAL learner or regressor",
        "An ActiveLearner, a CommitteeRegressor, or a bare estimator.",
    ),
    "X_pool": _POOL,
    "X": _POOL,
    "n_instances": ("int", "The number of rows to pick."),
    "X_training": ("table or None", "The labelled rows. By default, the learner's own."),
    "y_training": (
        "array-like or None",
        "Their labels, of shape (n_labelled,) or (n_labelled, n_targets).",
    ),
    "random_state": (
        "int, RandomState, Generator or None",
        "Seeds every random choice, ties included. None follows `np.random.seed`.",
    ),
    "n_members": ("int", "The size of the committee, at most 1000."),
    "n_jobs": (
        "int or None",
        "The number of joblib workers that fit the members. The result does not depend on it.",
    ),
    "fit_params": (
        "mapping or None",
        "The arguments of `fit`, for any refit. By default, those of the learner's last fit.",
    ),
    "committee": (
        "sequence of fitted regressors, CommitteeRegressor or None",
        "Members to use in place of newly fitted ones.",
    ),
    "progress": ("bool", "Whether to show progress bars for the fits, the pool and the picks."),
}

_PICKS = """\
positions : ndarray of int, shape (n_instances,)
    Distinct positions in the pool, best first. Copies of labelled rows come last.
scores : ndarray of float, shape (n_instances,)
    What each pick was worth; they never increase."""


def public(function: Function) -> Function:
    """Prepare a function that users import from `emcm_plugin`.

    In its docstring, `$progress` and the like become that parameter's entry, `$parameters` becomes
    all such entries, and `$picks` what a strategy returns. A call leaves the process as it was.
    """
    wrapper = restoring_state()(function)
    wrapper.__module__ = "emcm_plugin"  # so that a pickle names none of our files
    if function.__doc__:  # python -OO strips it
        entries = _parameter_entries(function)
        template = Template(inspect.cleandoc(function.__doc__))
        all_entries = "\n".join(entries.values())
        wrapper.__doc__ = template.substitute(entries, parameters=all_entries, picks=_PICKS)
    return wrapper


def _parameter_entries(function: Callable[..., Any]) -> dict[str, str]:
    """Return the numpydoc entry of each common parameter that a function has."""
    entries = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in _PARAMETERS:
            kind, meaning = _PARAMETERS[name]
            if parameter.default is not parameter.empty:
                kind += f", default={parameter.default!r}"
            entries[name] = f"{name} : {kind}\n    {meaning}"
    return entries
