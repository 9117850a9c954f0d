"""The batch rule's steps: a problem, a criterion for it, and one greedy loop."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emcm_plugin.aliases import FitParams, Floats, Picks
from emcm_plugin.batch.conditions import Conditions
from emcm_plugin.batch.criteria import Geometry, Recipe, cold_recipe, recipe_for, spread_recipe
from emcm_plugin.batch.filling import Choice, fill
from emcm_plugin.batch.opinions import Opinion, Outputs, Panel, group_outputs
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.scouting import scout
from emcm_plugin.committee.formulas import Extent
from emcm_plugin.committee.guesser import Guesser
from emcm_plugin.models.fit_params import member_fit_params, sample_weights
from emcm_plugin.models.learners import labels_like, predict_mean
from emcm_plugin.models.model import Model
from emcm_plugin.query.diagnostics import warn_if_constant, warn_if_uninformative
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.greedy import Blend, Criterion
from emcm_plugin.selection.roles import Roles
from emcm_plugin.tables.containers import take_rows

_PAIRS_AT_ONCE = 2**23  # a kernel model holds 64 MB for this many rows times labelled rows


def choose(
    query: Query,
    conditions: Conditions,
    members: Sequence[Model] = (),
    n_members: int = 40,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
) -> Choice:
    """Pick a batch, from the labels or from given members, or a spread if there are neither."""
    n_labelled = 0 if query.X is None else query.X.shape[0]
    if not members and (n_labelled < 2 or query.y is None):
        return _spread(Problem(query, conditions))
    model = query.models[0]
    label_weights = sample_weights(member_fit_params(model, fit_params, n_labelled), n_labelled)
    geometry = Geometry.of(model, query.probe)
    problem = Problem(query, conditions, len(members) or n_members)
    predictions = _predict(problem, geometry)
    if _is_uninformative(problem, predictions, members):
        return _spread(problem)
    own = predictions[problem.labelled]
    labels = own if query.y is None else labels_like(query.y, predictions)

    def convene(outputs: Outputs) -> Panel:
        rows, cells = outputs.measured, np.ix_(outputs.measured, outputs.columns)
        known, guesser = np.where(np.isnan(labels), own, labels)[cells], None
        if not members and len(rows) > 1:
            points = problem.inputs.clipped[problem.labelled[rows]]
            guesser = Guesser(points, known, label_weights[rows], n_members, query.rng, n_jobs)
        return Panel(outputs, known, label_weights[rows], guesser, members)

    groups = group_outputs(labels, conditions.output_weights, apart=len(geometry.kernels) > 1)
    panels = [convene(outputs) for outputs in groups]
    if scout(problem, panels, with_model=geometry.phi is not None):
        predictions = _predict(problem, geometry)
    recipes = [
        recipe_for(problem, geometry, Opinion(problem, panel, predictions))
        if panel.can_guess
        else spread_recipe(problem)
        for panel in panels
    ]
    return fill(problem, _blended(recipes, groups))


def spread(query: Query) -> Picks:
    """Pick rows that represent the pool, away from any that are labelled."""
    return _spread(Problem(query, Conditions(query.n)))[:2]


def _spread(problem: Problem) -> Choice:
    scout(problem, [], with_model=False)
    recipe = cold_recipe(problem, problem.roles)
    return fill(problem, recipe or spread_recipe(problem), revisit=recipe is None)


def _predict(problem: Problem, geometry: Geometry) -> Floats:
    """Predict every row, in a time and memory that do not grow as the labels' square."""
    query, rows = problem.query, np.arange(problem.rows.shape[0])
    size = max(1, _PAIRS_AT_ONCE // max(len(problem.labelled), 1))
    if geometry.phi is not None or size >= len(rows):
        return query.predict(problem.rows)
    # Only a linear model's criterion looks at the labelled rows' predictions.
    rows = rows if query.y is None or np.isnan(query.y).any() else np.delete(rows, problem.labelled)
    chunks = np.array_split(rows, len(rows) // size + 1)
    found = np.concatenate([query.predict(take_rows(problem.rows, chunk)) for chunk in chunks])
    predictions = np.empty((problem.rows.shape[0], found.shape[1]))
    if query.y is not None:
        predictions[problem.labelled] = labels_like(query.y, found)
    predictions[rows] = found
    return predictions


def _is_uninformative(problem: Problem, predictions: Floats, members: Sequence[Model]) -> bool:
    if not members:
        return warn_if_constant(problem.query, Extent.of(predictions))
    rows, own = problem.shortlist.rows, predictions[problem.candidates]
    widest = max(float(np.abs(predict_mean([member], rows) - own).max()) for member in members)
    return warn_if_uninformative(problem.query, Extent.of(predictions, widest))


def _blended(recipes: list[Recipe], groups: list[Outputs]) -> Recipe:
    def build(roles: Roles) -> Criterion:
        criteria = [
            recipe(replace(roles, labelled=roles.labelled[outputs.measured]))
            for recipe, outputs in zip(recipes, groups, strict=True)
        ]
        return Blend(
            criteria, [float(outputs.weights.sum()) for outputs in groups], roles.is_typical
        )

    return build
