"""Build the acquisition function of a first design, or of an accurate model."""

from functools import partial

import numpy as np

from emcm_plugin.batch.acquisition.base import Acquisition, Sum
from emcm_plugin.batch.acquisition.design import Design
from emcm_plugin.batch.acquisition.error import ErrorReduction
from emcm_plugin.batch.acquisition.least_squares import LeastSquares
from emcm_plugin.batch.error_model import ErrorModel
from emcm_plugin.batch.fitted_scale import loss_curve
from emcm_plugin.batch.fitter import Fitter
from emcm_plugin.batch.problem import Problem
from emcm_plugin.surrogate.outputs import Outputs, group_outputs


def design(fitter: Fitter, reason: str) -> Acquisition:
    """Return the acquisition function that needs no labels."""
    return Design(fitter.prior, fitter.rows, reason)


def for_error(problem: Problem, fitter: Fitter, n_members: int) -> Acquisition:
    """Return the acquisition function that cuts the model's error in every output that counts."""
    weights = problem.conditions.output_weights
    goal = problem.conditions.goal
    if weights is None and goal is not None:
        weights = goal.counts.astype(float)
    curve_of = partial(loss_curve, problem.query.loss, fitter.labels)
    groups = group_outputs(
        fitter.labels, weights, curve_of, apart=len(fitter.structure.kernels) > 1
    )
    parts = [_for_outputs(problem, fitter, outputs, n_members) for outputs in groups]
    if len(parts) == 1:
        return parts[0]
    return Sum(parts, np.array([outputs.weights.sum() for outputs in groups]))


def _for_outputs(problem: Problem, fitter: Fitter, outputs: Outputs, n_members: int) -> Acquisition:
    labelled = fitter.rows[outputs.measured]
    if len(labelled) < 2:
        members = ErrorModel(outputs, None, fitter.others) if problem.reader.members else None
        return Design(fitter.prior, labelled, "there are under two labels", members, False)
    curve = None
    if len(outputs.columns) == 1:
        curve = loss_curve(problem.query.loss, fitter.labels, outputs.columns[0])
    errors = ErrorModel(outputs, curve, fitter.others)
    labels = outputs.labels(fitter.labels)
    weights = fitter.weights[outputs.measured]
    if not problem.reader.members:
        errors.fit(labelled, labels, weights, n_members, problem.query.rng, fitter.n_jobs)
    linear = fitter.structure.design
    if linear is not None and not problem.query.context:
        if exact := LeastSquares.of(linear, errors, labelled, labels, weights, problem.population):
            return exact
    return ErrorReduction(fitter.for_error(outputs, curve), errors)
