"""Read a user's sheet: each column's role, and each row's state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin.batch.goal import Goal
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.codes import check_failure_codes, check_missing_codes
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.campaign.sheet.features import Features, choose_features
from emcm_plugin.campaign.sheet.layout import check_not_ranges, check_not_shifted
from emcm_plugin.campaign.sheet.orders import (
    FOR_EACH_ROW,
    earlier_order_columns,
    prediction_columns,
)
from emcm_plugin.campaign.sheet.roles import Roles
from emcm_plugin.campaign.sheet.sheet import Sheet
from emcm_plugin.campaign.sheet.states import (
    STATES,
    STATUSES,
    Results,
    known_in_advance,
    mean_of_repeats,
    states_of,
)
from emcm_plugin.campaign.sheet.totals import check_unlabelled_totals, labelled_summaries
from emcm_plugin.models.model import Model
from emcm_plugin.space.axis import Categories
from emcm_plugin.space.feasible_region import Region, on_settings
from emcm_plugin.surrogate.descriptors import Undescribed, check_apart
from emcm_plugin.tables.matching import holds_value
from emcm_plugin.tables.row_keys import Experiments


def read_sheet(
    columns: Columns,
    model: Model,
    roles: Roles,
    goal: Goal | None,
    counting: Mask,
    ranges: Sequence[tuple[float, float]],
    region: Region | None,
) -> Sheet:
    """Decide each column's role and each row's state, and refuse what is ambiguous.

    Parameters
    ----------
    counting : array of bool
        The targets whose results close a row.
    ranges : list of (low, high)
        What each target can be.
    region : Region or None
        What a space can make, in every context.
    """
    targets = roles.targets
    search = None if goal is None or goal.is_threshold else goal
    check_not_shifted(columns, targets[0])

    # The rows' states come first, since they show which columns are known only with a result.
    words = _status_words(columns, roles.status)
    live = np.flatnonzero(words != "skip")
    results = _results(columns, targets, ranges, live)
    states = states_of(words, results, counting, search)
    taken = [*targets, *roles.status, *roles.cost]
    added = [*prediction_columns(targets, bool(goal)), *FOR_EACH_ROW]
    earlier = earlier_order_columns(columns, added, [*taken, *roles.features])
    spare = [name for name in columns.cells if name not in (*taken, *earlier)]
    features = choose_features(columns, model, roles, spare, states)

    # From here on, only the rows that describe an experiment count.
    skipped = np.flatnonzero(words == "skip")
    rows = _described_rows(columns, features, targets, live)
    words = words[rows]
    states = states[rows]
    results = results.at(rows)
    X = columns.features(features.names, rows, unread=features.ignored)
    if region is not None:
        X = on_settings(region, X)
    for name in roles.status:
        _check_statuses(columns.read(name, rows), targets, words, results, states)
    _check_context_and_descriptors(columns, roles, X)
    check_apart(roles.context, roles.describers)
    position_of = list(X).index
    context = {position_of(name): value for name, value in roles.context.items()}
    describers = {position_of(name): describer for name, describer in roles.describers.items()}
    inputs = X[[name for name in features.inputs if name not in roles.describers]]
    _check_numbers(columns, targets, X[features.inputs], results, ranges, has_status=words != "")
    check_missing_codes(columns, inputs, model)
    if not roles.features and (states == "open").all():
        check_not_ranges(columns, X)

    spellers = {at: each.names for at, each in describers.items() if each.has_spellings}
    experiments = Experiments(X, features.used, spellers)
    known = np.full(results.values.shape, np.nan)
    teaches = states == "measured"
    if search is not None and counting.sum() > 1:  # a row may have only some of its results
        shared = _shared_by_repeats(experiments, X, results)
        states = states_of(words, shared, counting, search)
        known = np.where((states == "measured")[:, None], np.nan, known_in_advance(shared, search))
        needs_model = counting & (_is_lacking(known, states) | (region is not None))
        teaches = (states == "measured") | ~np.isnan(results.values[:, needs_model]).all(axis=1)

    codes = pd.factorize(experiments.keys(X[teaches]))[0]
    places = np.full(len(rows), -1)
    places[teaches] = codes
    means, scatter = mean_of_repeats(results.at(teaches), codes)
    by_state = {state: rows[states == state] for state in STATES}
    by_state["skipped"] = np.union1d(by_state["skipped"], skipped)
    return Sheet(
        columns=columns,
        targets=targets,
        features=features,
        context=context,
        describers=describers,
        rows=by_state,
        X=X,
        results=results,
        known=known,
        measured=X[teaches].iloc[np.unique(codes, return_index=True)[1]],
        places=places,
        labels=means.values,
        censored=means.sides,
        scatter=scatter,
    )


def _status_words(columns: Columns, status: list[Any]) -> NDArray[np.str_]:
    """Return one of STATUSES, or an empty string, for each row. Rows of totals are skipped."""
    words = np.full(len(columns.frame), "", dtype="U7")
    has_status = np.zeros(len(words), dtype=bool)
    for name in status:
        has_status = columns.read(name).says(lambda text: text.casefold() in STATUSES)
    used = columns.filled(columns.cells)
    words[labelled_summaries(columns, used, exempt=np.flatnonzero(has_status))] = "skip"
    for name in status:
        words[words == ""] = columns.read(name, np.flatnonzero(words == "")).words(STATUSES)
    return words


def _results(
    columns: Columns, targets: list[Any], ranges: Sequence[tuple[float, float]], live: Positions
) -> Results:
    shape = len(columns.frame), len(targets)
    values = np.full(shape, np.nan)
    sides = np.zeros(shape, dtype=np.int8)
    for target, (name, (low, high)) in enumerate(zip(targets, ranges, strict=True)):
        values[live, target], sides[live, target] = columns.read(name, live).results()
        columns.read(name).refuse(
            (values[:, target] < low) | (values[:, target] > high),
            f"That is outside target_range, {low:g} to {high:g}. Correct it, or widen the range.",
        )
    return Results(values, sides)


def _described_rows(
    columns: Columns, features: Features, targets: list[Any], live: Positions
) -> Positions:
    """Return the live rows that are not empty, and refuse a result that nothing describes."""
    # A level such as "None" comes back from a file as a blank.
    has_blank_level = any(
        isinstance(axis, Categories) and axis.matcher.matches("")
        for axis in columns.hints.axes.values()
    )
    described = columns.filled(columns.cells if has_blank_level else features.inputs)
    with_results = np.intersect1d(columns.filled(features.listed), columns.filled(targets))
    rows = np.intersect1d(live, np.union1d(described, with_results))
    for name in targets:
        others = columns.read(name, np.setdiff1d(live, rows))
        others.refuse(~others.is_blank(), "That row's features are blank: fill it in or drop it.")
    return rows


def _check_statuses(
    status: Column,
    targets: list[Any],
    words: NDArray[np.str_],
    results: Results,
    states: NDArray[np.str_],
) -> None:
    status.refuse(
        (words == "done") & np.isnan(results.values).all(axis=1),
        f"But {', '.join(map(repr, targets))} is blank there. Fill it in, or write failed.",
    )
    status.refuse(
        (words == "failed") & (states == "measured"),
        "But that row has a result. Clear the result, or write skip to set the row aside.",
    )


def _check_context_and_descriptors(columns: Columns, roles: Roles, X: pd.DataFrame) -> None:
    """Check that every row has a context and descriptors."""
    for name, value in roles.context.items():
        Column(X[name], columns.name_row).refuse(
            X[name].isna() & ~holds_value(X[name], value),
            "Give every row its context, also those that are yet to be measured.",
        )
    for name, describer in roles.describers.items():
        levels = _space_levels(columns, name)
        describer.fit(X[name], levels)
        try:
            describer.names(X[name])
        except Undescribed as error:
            is_refused = X[name].isin(error.values) | (X[name].isna() & (None in error.values))
            Column(X[name], columns.name_row).refuse(is_refused, describer.remedy)
        try:
            describer.names(levels)
        except Undescribed as error:
            raise ValueError(f"In the space: {error}") from error


def _space_levels(columns: Columns, name: Any) -> pd.Series:
    """Return the values that a space gives a column, if they can be listed."""
    axis = columns.hints.axes.get(name)
    if axis is None or axis.size == np.inf:
        return pd.Series([], dtype=object)
    return pd.Series(axis.write(axis.at(np.arange(int(axis.size)))))


def _check_numbers(
    columns: Columns,
    targets: list[Any],
    inputs: pd.DataFrame,
    results: Results,
    ranges: Sequence[tuple[float, float]],
    has_status: Mask,
) -> None:
    """Refuse results that are totals or failure codes."""
    for target, name in enumerate(targets):
        column = columns.read(name, inputs.index.to_numpy())
        labels = results.values[:, target]
        check_unlabelled_totals(column, labels, inputs, exempt=has_status)
        exact_labels = np.where(results.sides[:, target], np.nan, labels)
        check_failure_codes(column, exact_labels, ranges[target])


def _shared_by_repeats(experiments: Experiments, X: pd.DataFrame, results: Results) -> Results:
    """Give each row with a result all its experiment's, as when assays get a row each."""
    codes = pd.factorize(experiments.keys(X))[0]
    if codes.max(initial=-1) + 1 == len(codes):
        return results
    shared = mean_of_repeats(results, codes)[0].at(codes)
    shared.values[np.isnan(results.values).all(axis=1)] = np.nan
    return shared


def _is_lacking(known: Floats, states: NDArray[np.str_]) -> Mask:
    """Mark the targets that some open or pending row lacks. The others need no model."""
    return np.asarray(np.isnan(known[np.isin(states, ["open", "pending"])]).any(axis=0))
