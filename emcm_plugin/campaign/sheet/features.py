"""Decide which of a sheet's columns are the model's inputs."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Positions
from emcm_plugin._warnings import quietly, warn
from emcm_plugin.batch.adapting import words_in_settings
from emcm_plugin.batch.cross_fitting import fit_copy
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.models.model import Model
from emcm_plugin.models.refitting import unfitted_copy
from emcm_plugin.models.used_columns import input_columns
from emcm_plugin.tables.names import Names, plain
from emcm_plugin.tables.values import LEAST_NAMES, NAME_SHARE

_CLOSING_WORDS = {"pending", "failed", "skip", "skipped", "ordered", "running", "in progress"}
_STATUS_WORDS = _CLOSING_WORDS | {"done", "complete", "completed", "planned", "queued", "todo"}
_PLACEHOLDER = re.compile(r"[-–—?.]+|#.+[!?]|tb[ad]|pending", re.IGNORECASE)
# Round numbers, not tuned.
_STRAY_SHARE = 0.05  # of the open rows, which may have a date or an operator already
_SAMPLE_ROWS, _TRIAL_ROWS = 1000, 64


@dataclass(frozen=True)
class Features:
    """The parts of the columns that no argument but `features` names.

    Attributes
    ----------
    names : list
        What the model is given, in order, and then any hidden ones.
    inputs : list
        Those of `names` that its pipeline does not drop.
    listed : list
        The columns that an array of the user's would have, in order.
    ignored : dict
        Why each of the other columns is no input.
    hidden : list
        Those of `names` that only the surrogate sees: a context or a described column that the
        model's features leave out.
    """

    names: list[Any]
    inputs: list[Any]
    listed: list[Any]
    ignored: dict[Any, str]
    hidden: list[Any]

    @property
    def used(self) -> Positions:
        """The positions of the inputs among the `names`."""
        return np.flatnonzero([name not in self.ignored for name in self.names])


def choose_features(
    columns: Columns,
    model: Model,
    named: list[Any],
    spare: list[Any],
    cost: list[Any],
    known: list[Any],
    measured: Positions,
    unmeasured: Positions,
) -> Features:
    """Take the `named` columns, else the fitted model's, else the `spare` ones that can be inputs.

    `unmeasured` are the rows with no result and no status, which may be empty. The `known`
    columns, of a context or with descriptors, are inputs in any case.
    """
    given = named or _fitted_names(columns, model, [*spare, *cost])
    reason = "not in features" if named else "not taken by the fitted model"
    ignored = {name: reason for name in spare if given and name not in given}
    if not given:
        ignored = {name: why for name in spare if (why := _holds_nothing(columns, name))}
    listed = given or [name for name in spare if name not in ignored]
    unmeasured = np.intersect1d(unmeasured, columns.filled(listed))
    later = unmeasured[:: max(1, len(unmeasured) // _SAMPLE_ROWS)]
    rows = np.append(measured[:_SAMPLE_ROWS], later)

    def sample() -> pd.DataFrame:
        with quietly():  # its cells are warned of when all are read
            return columns.features(listed, rows, unread=set(listed))

    read = input_columns(model, sample()) if model.all_steps else None
    inputs = listed if read is None else [listed[at] for at in read]
    ignored |= {name: "dropped by the pipeline" for name in listed if name not in inputs}

    doubts = {}
    for name in [name for name in spare if name not in known]:
        column, is_default = columns.read(name), not given and name in inputs
        if name not in named and _holds_statuses(
            column, _STATUS_WORDS if is_default else _CLOSING_WORDS
        ):
            doubts[name] = "status words"
        elif name in inputs and _follows_results(column, measured, unmeasured):
            doubts[name] = "known only once a row is measured"
        elif is_default and len(inputs) > 1 and _holds_names(column):
            doubts[name] = "names or notes"
    unwanted = [] if given else [name for name in doubts if name in inputs]
    needed = _needed(model, sample(), unwanted) if unwanted else []
    names = [name for name in listed if name in needed or name not in unwanted]
    # The model reads such text itself, as a vectoriser does.
    doubts = {n: why for n, why in doubts.items() if not (n in needed and why == "names or notes")}
    for name, why in doubts.items():
        _warn(name, why, is_kept=name in names and name in inputs)
    ignored |= {name: why for name, why in doubts.items() if name not in names}
    hidden = [name for name in known if name not in names]
    names, ignored = names + hidden, {n: why for n, why in ignored.items() if n not in known}
    inputs = [name for name in names if name not in ignored]
    if not inputs:
        raise ValueError("The table has no features filled in. Add what describes each row.")
    return Features(names, inputs, listed, ignored, hidden)


def _fitted_names(columns: Columns, model: Model, allowed: list[Any]) -> list[Any]:
    """Return the columns that the model was fitted with, if the sheet has them all."""
    wanted = model.names or []
    found = list(map(Names(allowed).find, wanted))
    missing = [name for name, column in zip(wanted, found, strict=True) if column is None]
    if missing:
        warn(
            f"{model.name} was fitted with {missing[:10]}, which are not among the inputs in "
            f"{columns.name}, so it is fitted to the other columns. Name the inputs in features=."
        )
    return [] if missing else found


def _holds_nothing(columns: Columns, name: Any) -> str:
    cells = columns.cells[name]
    if not cells.notna().any():
        return "empty"
    if str(name).startswith("__index_level_"):  # as Parquet files call it
        return "a saved index"
    if plain(name) and not str(name).startswith(("Unnamed: ", "__UNNAMED__")):
        return ""
    cells = cells.dropna()
    # Once rows are appended, a saved index repeats. No setting has as many distinct whole values.
    if (pd.to_numeric(cells, errors="coerce") % 1 == 0).all() and cells.nunique() > len(cells) / 2:
        return "a saved index"
    raise ValueError(
        f"Column {name!r} of the table has no heading. Give it one, or name the model's "
        "columns in features."
    )


def _holds_statuses(column: Column, telling: set[str]) -> bool:
    if not column.says(lambda text: plain(text) in telling).any():
        return False
    n_statuses = column.says(lambda text: plain(text) in _STATUS_WORDS | {"open"}).sum()
    return bool(n_statuses >= column.cells.count() / 2)


def _follows_results(column: Column, measured: Positions, unmeasured: Positions) -> bool:
    if not len(unmeasured):
        return False
    is_known = column.cells.notna().to_numpy()
    if column.cells.dtype.kind == "O":
        # Beside numbers, a dash or "n/a" is no level.
        is_number = np.isfinite(column.loose_numbers())
        is_filler = column.says(_PLACEHOLDER.fullmatch) | column.is_blank()
        is_known = is_number if (is_number | is_filler).all() and is_number.any() else is_known
    if not is_known[unmeasured].any():
        return bool(is_known.any())
    is_rare = is_known[unmeasured].mean() <= _STRAY_SHARE
    return bool(is_rare and len(measured) > 1 and is_known[measured].mean() >= 1 - _STRAY_SHARE)


def _holds_names(column: Column) -> bool:
    """Tell whether text hardly repeats, so that a model that takes it as levels learns nothing."""
    if column.cells.dtype.kind != "O" or pd.api.types.infer_dtype(column.cells) != "string":
        return False
    texts = column.cells[~column.is_blank()]
    if len(texts) < LEAST_NAMES or texts.nunique() < NAME_SHARE * len(texts):
        return False
    starts_as_number = texts.str.match(r"[^\w]*\d").mean() > 0.5
    return not starts_as_number


def _needed(model: Model, sample: pd.DataFrame, doubtful: list[Any]) -> list[Any]:
    """Return the doubtful columns that the model names, or takes and cannot do without."""
    named, rows = words_in_settings(model.estimator), sample[:_TRIAL_ROWS]

    def takes(left_out: list[Any]) -> bool:
        y = 2 + np.sin(np.arange(len(rows)))
        try:
            fit_copy(
                unfitted_copy(model.estimator), rows[[n for n in rows if n not in left_out]], y, 0
            )
        except Exception:  # each library has error classes of its own
            return False
        return True

    unnamed = [name for name in doubtful if name not in named]
    if unnamed and not takes(unnamed):
        for kept in [*([name] for name in unnamed), unnamed]:
            if takes([name for name in unnamed if name not in kept]):
                return [name for name in doubtful if name in kept or name in named]
    return [name for name in doubtful if name in named]


def _warn(name: Any, why: str, is_kept: bool) -> None:
    if why == "status words":
        warn(
            f"Column {name!r} holds status words, which are not acted on, so a pending or failed "
            f"row may be ordered again. Pass status={name!r}."
        )
    elif is_kept:
        warn(
            f"Column {name!r} is {why}, but the model takes it as an input, so its predictions "
            "and intervals will mislead. Fill it in for the open rows, or leave it out of "
            "features= and the model."
        )
    else:
        warn(
            f"Column {name!r} is left out of the model's inputs ({why}). Name the inputs in "
            "features= to settle this. If it is a result, add it to target, and if it holds "
            "molecules or the like, to descriptors."
        )
