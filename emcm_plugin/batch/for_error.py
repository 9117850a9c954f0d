"""Build the acquisition function of a first design, or of an accurate model."""

from functools import partial

import numpy as np

from emcm_plugin.batch.acquisition.balance import Balanced
from emcm_plugin.batch.acquisition.base import Acquisition, Sum
from emcm_plugin.batch.acquisition.design import Design
from emcm_plugin.batch.acquisition.error import ErrorReduction
from emcm_plugin.batch.acquisition.least_squares import LeastSquares
from emcm_plugin.batch.fitted_scale import loss_curve
from emcm_plugin.batch.fitter import Fitter
from emcm_plugin.batch.guesser import LabelGuesser
from emcm_plugin.batch.problem import Problem
from emcm_plugin.surrogate.outputs import Outputs, group_outputs


def design(fitter: Fitter, reason: str) -> Acquisition:
    """Return the acquisition function that needs no labels."""
    return Balanced(Design(fitter.prior, fitter.rows, reason), fitter.rows)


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
    return Sum(parts, np.array([outputs.weights.sum() for outputs in groups]))


def _for_outputs(problem: Problem, fitter: Fitter, outputs: Outputs, n_members: int) -> Acquisition:
    if len(outputs.measured) < 2:
        members = LabelGuesser(outputs) if problem.reader.members else None
        labelled = fitter.rows[outputs.measured]
        return Design(fitter.prior, labelled, "there are under two labels", members)
    guesser = LabelGuesser.fit(fitter, outputs, n_members)
    exact = LeastSquares.of(fitter, guesser, problem.population)
    return exact or ErrorReduction(fitter.for_error(outputs, guesser.curve), guesser)
