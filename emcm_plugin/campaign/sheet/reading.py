"""Read a user's sheet: each column's part, and each row's state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Mask, Positions
from emcm_plugin.batch.goal import Goal
from emcm_plugin.campaign.sheet import doubts
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.campaign.sheet.features import Features, choose_features
from emcm_plugin.campaign.sheet.orders import earlier_order_columns
from emcm_plugin.campaign.sheet.sheet import Sheet
from emcm_plugin.campaign.sheet.states import (
    STATES,
    STATUSES,
    Results,
    known_in_advance,
    merged,
    states_of,
)
from emcm_plugin.models.model import Model
from emcm_plugin.space.axis import Categories
from emcm_plugin.surrogate.descriptors import Describer, Undescribed
from emcm_plugin.surrogate.knowledge import Knowledge
from emcm_plugin.tables.matching import holds_value
from emcm_plugin.tables.row_keys import Experiments

OUR_OWN = "from an earlier order"


@dataclass(frozen=True)
class Parts:
    """The columns that the arguments name, as the sheet spells them."""

    targets: list[Any]
    features: list[Any]
    status: list[Any]
    cost: list[Any]
    context: dict[Any, Any]
    describers: dict[Any, Describer]

    def __post_init__(self) -> None:
        if len(self.status) > 1 or len(self.cost) > 1:
            raise ValueError("status and cost each name one column, not a list of them.")
        # A price may well describe a row too, or be bounded.
        costs = [name for name in self.cost if name not in (*self.targets, *self.features)]
        named = pd.Index([*self.targets, *self.status, *costs, *self.features], tupleize_cols=False)
        if named.has_duplicates:
            raise ValueError(
                f"Column {named[named.duplicated()][0]!r} is named twice among target, features, "
                "status and cost. Give it one part."
            )
        for name in {*self.context, *self.describers} & {*self.targets, *self.status}:
            raise ValueError(f"Column {name!r} is no input, so it takes no context or descriptors.")


def read_sheet(
    columns: Columns,
    model: Model,
    parts: Parts,
    goal: Goal | None,
    counting: Mask,
    ranges: Sequence[tuple[float, float]],
    added: Sequence[str],
) -> Sheet:
    """Decide each column's part and each row's state, and warn of what is doubtful.

    Parameters
    ----------
    counting : array of bool
        The targets whose results close a row.
    ranges : list of (low, high)
        What each target can be.
    added : list of str
        The columns that the caller will write, which must not be the user's own.
    """
    targets, search = parts.targets, None if goal is None or goal.is_threshold else goal
    taken = [*targets, *parts.status, *parts.cost]
    earlier = earlier_order_columns(columns, added, [*taken, *parts.features])
    doubts.warn_if_shifted(columns, targets[0])
    words = _status_words(columns, parts.status)
    live = np.flatnonzero(words != "skip")
    results = _results(columns, targets, ranges, live)
    states = states_of(words, results, counting, search)
    informed = [*parts.context, *parts.describers]
    spare = [name for name in columns.cells if name not in (*taken, *earlier)]
    measured, unmeasured = (np.flatnonzero(states == state) for state in ("measured", "open"))
    chosen = choose_features(
        columns, model, parts.features, spare, parts.cost, informed, measured, unmeasured
    )

    rows = _described_rows(columns, chosen, targets, live)
    X = columns.features(chosen.names, rows, unread=chosen.ignored)
    skipped, states, results = np.flatnonzero(words == "skip"), states[rows], results.at(rows)
    for name in parts.status:
        _check_statuses(columns, name, targets, rows, words[rows], results, states)
    knowledge = _knowledge(columns, parts, X)
    plain = [name for name in chosen.inputs if name not in parts.describers]
    doubts.check_cells(columns, X, plain, targets, results, states == "open")

    experiments = Experiments(X, chosen.used, knowledge.spellers)
    known, teaches = np.full(results.values.shape, np.nan), states == "measured"
    if search is not None and counting.sum() > 1:
        shared = _shared_by_repeats(experiments, X, results)
        states = states_of(words[rows], shared, counting, search)
        known = np.where((states == "measured")[:, None], np.nan, known_in_advance(shared, search))
        # A target that is known for every row left needs no model, however long the sheet is.
        is_needed = np.isnan(known[np.isin(states, ["open", "pending"])]).any(axis=0)
        is_needed = counting & (is_needed | bool(columns.axes))
        teaches = (states == "measured") | ~np.isnan(results.values[:, is_needed]).all(axis=1)
    places = np.full(len(rows), -1)
    places[teaches] = codes = pd.factorize(experiments.keys(X[teaches]))[0]
    labels, scatter = merged(results.at(teaches), codes)
    by_state = {state: rows[states == state] for state in STATES}
    by_state["skipped"] = np.union1d(by_state["skipped"], skipped)
    ignored = chosen.ignored | dict.fromkeys(earlier, OUR_OWN)
    distinct = X[teaches].iloc[np.unique(codes, return_index=True)[1]]
    return Sheet(
        columns,
        targets,
        chosen,
        ignored,
        knowledge,
        by_state,
        X,
        results,
        known,
        distinct,
        places,
        *labels,
        scatter,
    )


def _knowledge(columns: Columns, parts: Parts, X: pd.DataFrame) -> Knowledge:
    """Check that every row has a context and descriptors, and find their columns in `X`."""
    for name in parts.context:
        Column(X[name], columns.name_row).refuse(
            X[name].isna() & ~holds_value(X[name], parts.context[name]),
            "Give every row its context, also those that are yet to be measured.",
        )
    for name, describer in parts.describers.items():
        describer.fit(X[name])
        try:
            describer.names(X[name])
        except Undescribed as error:
            is_refused = X[name].isin(error.values) | (X[name].isna() & (None in error.values))
            Column(X[name], columns.name_row).refuse(is_refused, describer.remedy)
    place = list(X).index
    return Knowledge(
        {place(name): value for name, value in parts.context.items()},
        {place(name): describer for name, describer in parts.describers.items()},
    )


def _status_words(columns: Columns, status: list[Any]) -> NDArray[np.str_]:
    words = np.full(len(columns.frame), "", dtype="U7")
    words[doubts.summary_rows(columns)] = "skip"
    for name in status:
        words[words == ""] = columns.read(name, np.flatnonzero(words == "")).words(STATUSES)
    return words


def _results(
    columns: Columns, targets: list[Any], ranges: Sequence[tuple[float, float]], live: Positions
) -> Results:
    shape = len(columns.frame), len(targets)
    values, sides = np.full(shape, np.nan), np.zeros(shape, dtype=np.int8)
    for at, (name, (low, high)) in enumerate(zip(targets, ranges, strict=True)):
        values[live, at], sides[live, at] = columns.read(name, live).results()
        columns.read(name).refuse(
            (values[:, at] < low) | (values[:, at] > high),
            f"That is outside target_range, {low:g} to {high:g}. Correct it, or widen the range.",
        )
    return Results(values, sides)


def _described_rows(
    columns: Columns, chosen: Features, targets: list[Any], live: Positions
) -> Positions:
    """Return the live rows that are not empty, and refuse a result that nothing describes."""
    # A level such as "None" comes back from a file as a blank.
    has_blank_level = any(
        isinstance(a, Categories) and a.matcher.matches("") for a in columns.axes.values()
    )
    described = columns.filled(columns.cells if has_blank_level else chosen.inputs)
    with_results = np.intersect1d(columns.filled(chosen.listed), columns.filled(targets))
    rows = np.intersect1d(live, np.union1d(described, with_results))
    for name in targets:
        others = columns.read(name, np.setdiff1d(live, rows))
        others.refuse(~others.is_blank(), "That row's features are blank: fill it in or drop it.")
    return rows


def _shared_by_repeats(experiments: Experiments, X: pd.DataFrame, results: Results) -> Results:
    """Give each row with a result all its experiment's, as when assays get a row each."""
    codes = pd.factorize(experiments.keys(X))[0]
    if codes.max(initial=-1) + 1 == len(codes):
        return results
    shared, is_blank = merged(results, codes)[0].at(codes), np.isnan(results.values).all(axis=1)
    shared.values[is_blank] = np.nan
    return shared


def _check_statuses(
    columns: Columns,
    status: Any,
    targets: list[Any],
    rows: Positions,
    words: NDArray[np.str_],
    results: Results,
    states: NDArray[np.str_],
) -> None:
    column = columns.read(status, rows)
    column.refuse(
        (words == "done") & np.isnan(results.values).all(axis=1),
        f"But {', '.join(map(repr, targets))} is blank there. Fill it in, or write failed.",
    )
    column.refuse(
        (words == "failed") & (states == "measured"),
        "But that row has a result. Clear the result, or write skip to set the row aside.",
    )
