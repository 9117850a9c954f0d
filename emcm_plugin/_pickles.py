"""The format of our pickles, and all that opens those of earlier releases.

A new pickle names only `emcm_plugin`. Older ones name the modules that the package had then, which
`serve_old_modules` lets Python import. docs/contributing.md lists what each format holds.
"""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

FORMAT = 3

# In a regressor's descriptors, the molecules of format 1, whose counts lack stereochemistry.
FLAT_SMILES = "smiles without stereochemistry"

_PACKAGE = "emcm_plugin"

# The modules in which pickles of 51c753a and earlier look for a name that `emcm_plugin` has.
_OLD_MODULES = (
    "campaign.estimate campaign.plan campaign.report campaign.review committee committee.bootstrap "
    "evaluation.compare evaluation.result extractors.registry models.cloning models.per_target "
    "models.refit space.search_space strategies.baselines strategies.batch strategies.lcmd "
    "strategies.measures strategies.published surrogate.regressor warning"
).split()

# The modules of the internal classes that spaces and reviews held before format 1.
_RECORD_MODULES = (
    "goals goals.goal space.amounts space.axes space.categories space.distributions space.lattice "
    "space.mixtures space.region"
).split()
_RECORD_CLASSES = (
    "Amounts Axis Categories Distributed Goal Grid Interval Lattice Levels Mixture Ordered Region "
    "Run"
).split()


def serve_old_modules() -> None:
    """Let `pickle` import the old modules. It imports `emcm_plugin` first, which calls this."""
    # Last in line, so that a module that still exists answers for itself.
    sys.meta_path.append(_OldModuleFinder())


class _OldModuleFinder(MetaPathFinder, Loader):
    """Makes each old module on demand."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package == _PACKAGE and module in (*_OLD_MODULES, *_RECORD_MODULES):
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        holds_records = module.__name__.partition(".")[2] in _RECORD_MODULES

        def find(name: str) -> Any:
            if holds_records and name in _RECORD_CLASSES:
                return type(name, (_Record,), {})
            if holds_records or name.startswith("__"):  # `inspect` looks for each module's file
                raise AttributeError(name)
            return getattr(importlib.import_module(_PACKAGE), name)

        vars(module)["__getattr__"] = find


class _Record:
    """The attributes of an object whose class is gone. Its subclass has that class's name."""

    def __new__(cls, *fields: Any) -> "_Record":
        # The fields are a named tuple's, and no conversion needs them.
        return super().__new__(cls)


def current_state(state: dict[str, Any], kind: str) -> dict[str, Any]:
    """Return the pickled state of the class named `kind`, converted to the current format."""
    stored_format = state.get("format", 0)
    if stored_format > FORMAT:
        raise ValueError(
            f"This {kind} was pickled in format {stored_format}, and this release reads up to "
            f"{FORMAT}. Upgrade emcm_plugin."
        )
    for version in range(stored_format, FORMAT):
        if (kind, version) in _CONVERSIONS:
            state = _CONVERSIONS[kind, version](state)
    return state | {"format": FORMAT}


def _regressor_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a regressor that has one target, and whose descriptors are only its argument."""
    if "X" not in state:
        return state
    descriptors = dict(state["attributes"]["descriptors"] or {})
    for name, source in descriptors.items():
        if isinstance(source, str):
            descriptors[name] = FLAT_SMILES
    target = {name: state[name] for name in ("y", "range", "curve")}
    target["kernels"] = [{"parts": [], "log_scales": None} | each for each in state["kernels"]]
    for kernel in target["kernels"]:
        kernel["inverse_length_scale"] = kernel.pop("stretch")
        kernel["trend_columns"] = kernel.pop("levels")
        kernel["slope_variance"] = kernel.pop("offset")
    return state | {"descriptors": descriptors, "targets": [target]}


def _review_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a review whose summary is one text, and which does not know its limits."""
    state = dict(state)
    lines = (line.partition(": ") for line in state.pop("_text").splitlines())
    effects = [own | {"sides": np.zeros(len(own["labels"]), np.int8)} for own in state["_effects"]]
    return state | {
        "_lines": [(heading, answer) for heading, _, answer in lines],
        "_sides": np.zeros(state["_measured"].shape, np.int8),
        "_effects": effects,
    }


def _sampler_from_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a sampler that does not know which rows it has taken."""
    state = dict(state)
    scores = list(state.pop("_recent"))
    # The default score has another unit now, so its window starts again.
    if getattr(state["measure"], "__name__", "") == "expected_model_change":
        scores = []
    quota = {"rng": state.pop("_rng"), "owed": state.pop("_owed"), "scores": scores}
    del state["_fitted"]
    return state | {"_quota": quota, "_memory": {}, "_current": None}


def _unversioned_review(state: dict[str, Any]) -> dict[str, Any]:
    """Return an unversioned review in format 1. It has no regret, fraction or importances."""
    goal = state["_goal"]
    figures = dict.fromkeys(["importance", "low", "high"], float)
    return state | {
        "error": tuple(state["error"]),
        "regret": None,
        "fraction": None,
        "importance": pd.DataFrame(columns=["target", "feature", *figures]).astype(figures),
        "_level": 0.9,
        "_effects": [],
        "_goal": None if goal is None else vars(goal),
        "_competes": np.ones(len(state["_is_best"]), dtype=bool),
    }


def _unversioned_space(state: dict[str, Any]) -> dict[str, Any]:
    """Return an unversioned space in format 1: the arguments that give the same region."""
    region = state["_region"]
    columns = {}
    steps = {}
    for name, axis in region.axes.items():
        columns[name], step = _values_and_step(axis)
        if step is not None:
            steps[name] = step
    arguments = {
        "columns": columns,
        "steps": steps,
        "mixtures": {tuple(mixture.parts): mixture.total for mixture in region.mixtures},
        "max_parts": region.mixtures[0].max_parts if region.mixtures else None,
        "where": region.where,
    }
    return {"arguments": arguments, "shown": state["_arguments"]}


def _values_and_step(axis: Any) -> tuple[Any, Any]:
    """Return what `SearchSpace` takes, in `columns` and in `steps`, for the record of an axis."""
    kind = type(axis).__name__
    if kind in ("Levels", "Categories"):
        return list(axis.levels), None
    if kind == "Interval":
        return (axis.low, axis.high), None
    is_whole = axis.dtype == np.int64
    if kind == "Grid":
        last = axis.start + (int(axis.size) - 1) * axis.step
        if is_whole:
            return range(int(axis.start), int(last) + 1, int(axis.step)), None
        return (axis.start, last), axis.step
    # A discrete distribution's step of 1 was implied, and may not be given.
    family = type(getattr(axis.distribution, "dist", axis.distribution))
    if any("discrete" in base.__name__.lower() for base in family.__mro__):
        return axis.distribution, None
    return axis.distribution, int(axis.step) if is_whole else axis.step


# By class and format, what converts a state to the next format. 0 stands for no version.
_CONVERSIONS = {
    ("SearchSpace", 0): _unversioned_space,
    ("Review", 0): _unversioned_review,
    ("Review", 1): _review_from_format_1,
    ("SurrogateRegressor", 1): _regressor_from_format_1,
    ("StreamSampler", 2): _sampler_from_format_2,
}
