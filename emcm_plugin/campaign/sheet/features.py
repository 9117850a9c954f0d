"""Decide which of a sheet's columns are the model's inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Mask, Positions
from emcm_plugin._warnings import warn
from emcm_plugin.campaign.sheet import non_inputs
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.campaign.sheet.roles import Roles
from emcm_plugin.models.adapting import words_in_settings
from emcm_plugin.models.copying import unfitted_copy
from emcm_plugin.models.fitting import fit_any_targets, leaving_unchanged
from emcm_plugin.models.model import Model
from emcm_plugin.models.used_columns import input_columns
from emcm_plugin.tables.names import Names, plain

_STATUSES = "status words"
_RESULTS = "known only once a row is measured"
_NAMES = "names or notes"

# Round bounds on the rows with which a pipeline is tried out.
_SAMPLE_ROWS = 1000
_TRIAL_ROWS = 64


@dataclass(frozen=True)
class Features:
    """The columns that the model gets, and those that it does not.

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
    columns: Columns, model: Model, roles: Roles, spare: list[Any], states: NDArray[np.str_]
) -> Features:
    """Take the columns in `features`, else the fitted model's, else the `spare` ones that can be.

    The columns of a context, and those with descriptors, are inputs in any case.
    """
    given = roles.features or _fitted_names(columns, model, [*spare, *roles.cost])
    if given:
        reason = "not in features" if roles.features else "not taken by the fitted model"
        ignored = {name: reason for name in spare if name not in given}
    else:
        live = np.flatnonzero(states != "skipped")
        reasons = {name: non_inputs.why_empty(columns.read(name, live)) for name in spare}
        ignored = {name: reason for name, reason in reasons.items() if reason}
    listed = given or [name for name in spare if name not in ignored]

    listing = _Listing(columns, model, listed, states)
    ignored |= {name: "dropped by the pipeline" for name in listed if name not in listing.inputs}
    known = [*roles.context, *roles.describers]
    if not roles.status:
        unnamed = [name for name in spare if name not in (*known, *roles.features)]
        _check_no_statuses(columns, unnamed, states == "measured")
    doubtful = [name for name in listing.inputs if name in spare and name not in known]
    left_out = {} if given else listing.unfit(doubtful)
    listing.check_known_in_advance([name for name in doubtful if name not in left_out])
    for name, why in left_out.items():
        warn(
            f"Column {name!r} is left out of the model's inputs ({why}). Name the inputs in "
            "features= to settle this. If it is a result, add it to target, and if it holds "
            "molecules or the like, to descriptors."
        )
    names = [name for name in listed if name not in left_out]
    hidden = [name for name in known if name not in names]
    ignored = {name: why for name, why in (ignored | left_out).items() if name not in known}
    inputs = [name for name in names + hidden if name not in ignored]
    if not inputs:
        raise ValueError("The table has no features filled in. Add what describes each row.")
    return Features(names + hidden, inputs, listed, ignored, hidden)


def _fitted_names(columns: Columns, model: Model, allowed: list[Any]) -> list[Any]:
    """Return the columns that the model was fitted with, if it was."""
    wanted = model.names or []
    found = list(map(Names(allowed).find, wanted))
    missing = [name for name, column in zip(wanted, found, strict=True) if column is None]
    if missing:
        raise ValueError(
            f"{model.name} was fitted with {missing[:10]}, which are not among the inputs in "
            f"{columns.name}. Add those columns or, to fit it to others, name them in features=."
        )
    return found


def _check_no_statuses(columns: Columns, names: list[Any], is_measured: Mask) -> None:
    for name in names:
        column = columns.read(name)
        if non_inputs.holds_statuses(column, non_inputs.CLOSING_WORDS, is_measured):
            column.refuse(
                column.says(lambda text: plain(text) in non_inputs.CLOSING_WORDS),
                f"If that is the row's status, pass status={name!r}, so that it is not ordered "
                "again. If not, drop the column, or name it in features= to make it an input.",
            )


class _Listing:
    """The columns that the model would be given, before any is left out."""

    def __init__(
        self, columns: Columns, model: Model, names: list[Any], states: NDArray[np.str_]
    ) -> None:
        self.columns = columns
        self.model = model
        self.names = names
        filled = columns.filled(names)
        self.live = filled[states[filled] != "skipped"]
        self.open = filled[states[filled] == "open"]
        self.is_measured = states == "measured"
        self.measured = np.flatnonzero(self.is_measured)

    @cached_property
    def sample(self) -> pd.DataFrame:
        """Some measured and open rows."""
        stride = max(1, len(self.open) // _SAMPLE_ROWS)
        rows = np.append(self.measured[:_SAMPLE_ROWS], self.open[::stride])
        return self.columns.features(self.names, rows, unread=set(self.names))

    @cached_property
    def inputs(self) -> list[Any]:
        """The columns that the model's pipeline does not drop."""
        used = input_columns(self.model, self.sample) if self.model.all_steps else None
        return self.names if used is None else [self.names[position] for position in used]

    def unfit(self, names: list[Any]) -> dict[Any, str]:
        """Return those of some columns that are no inputs and that the model can spare, and why."""
        reasons = {name: why for name in names if (why := self._why_unfit(name))}
        for name in self._needed(list(reasons)):
            del reasons[name]
        others = [name for name in self.inputs if name not in reasons]
        for name in [name for name, why in reasons.items() if why == _NAMES]:
            if not self._only_names_rows(name, others):
                del reasons[name]
        return reasons

    def check_known_in_advance(self, names: list[Any]) -> None:
        """Refuse an input that the open rows lack."""
        for name in names:
            if non_inputs.follows_results(self.columns.read(name), self.measured, self.open):
                raise ValueError(
                    f"Column {name!r} is {_RESULTS}, so {self.columns.name_row(self.open[0])} "
                    "lacks it, but the model takes it as an input. Leave it out of features= and "
                    "the model, or fill it in for the open rows: with 0 or a word, if a blank "
                    "means none."
                )

    def _why_unfit(self, name: Any) -> str:
        if non_inputs.holds_statuses(
            self.columns.read(name), non_inputs.STATUS_WORDS, self.is_measured
        ):
            return _STATUSES
        if non_inputs.follows_results(self.columns.read(name), self.measured, self.open):
            return _RESULTS
        if len(self.inputs) > 1 and non_inputs.may_name_rows(self.columns.read(name, self.live)):
            return _NAMES
        return ""

    def _only_names_rows(self, name: Any, others: list[Any]) -> bool:
        """Tell whether a column that hardly repeats is headed as names, or is redundant."""
        column = self.columns.read(name, self.live)
        rest = [self.columns.read(other, self.live) for other in others]
        return non_inputs.has_row_heading(column) or non_inputs.is_redundant(column, rest)

    def _needed(self, doubtful: list[Any]) -> list[Any]:
        """Return the doubtful columns that the model names, or takes and cannot do without."""
        if not doubtful:
            return []
        words = words_in_settings(self.model.estimator)
        named = [name for name in doubtful if name in words]
        unnamed = [name for name in doubtful if name not in words]
        if not unnamed or self._fits_without(unnamed):
            return named
        for kept in [*([name] for name in unnamed), unnamed]:
            if self._fits_without([name for name in unnamed if name not in kept]):
                return named + kept
        return named

    def _fits_without(self, names: list[Any]) -> bool:
        rows = self.sample[:_TRIAL_ROWS].drop(columns=names)
        y = 2 + np.sin(np.arange(len(rows)))
        try:
            with leaving_unchanged(self.model.estimator, rows):
                fit_any_targets(unfitted_copy(self.model.estimator), rows, y, 0, {})
        except Exception:  # each library has error classes of its own
            return False
        return True
