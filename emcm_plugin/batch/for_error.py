"""Build the acquisition function of a first design, or of an accurate model."""

from dataclasses import replace

import numpy as np
from sklearn.svm import SVR, NuSVR

from emcm_plugin.batch.acquisition.balance import Balanced
from emcm_plugin.batch.acquisition.base import Acquisition, Sum
from emcm_plugin.batch.acquisition.design import Design
from emcm_plugin.batch.acquisition.error import SCREENING_MEMBERS, ErrorReduction, LabelGuesser
from emcm_plugin.batch.acquisition.least_squares import LeastSquares
from emcm_plugin.batch.acquisition.local_error import LocalError
from emcm_plugin.batch.fitter import Fitter
from emcm_plugin.batch.problem import Problem
from emcm_plugin.models.parts import parts_of
from emcm_plugin.surrogate.extra_trees import Trees
from emcm_plugin.surrogate.model_kernels import KERNEL_MODELS
from emcm_plugin.surrogate.outputs import Outputs, group_outputs
from emcm_plugin.surrogate.transforms import OutputTransform


def design(fitter: Fitter, reason: str) -> Acquisition:
    """Return the acquisition function that needs no labels."""
    return Balanced(Design(fitter.prior, fitter.rows, reason), fitter.rows)


def for_error(problem: Problem, fitter: Fitter, n_members: int, n_jobs: int | None) -> Acquisition:
    """Return the acquisition function that cuts the model's error in every output that counts."""
    structure = fitter.structure
    rng = problem.query.rng
    is_smooth = (
        structure or fitter.prior.has_bits or problem.query.knowledge or _has_kernel(problem)
    )

    def for_outputs(outputs: Outputs) -> Acquisition:
        has_committee = bool(problem.reader.members)
        at = outputs.measured
        if len(at) < 2:
            spread = Design(fitter.prior, fitter.rows[at], "there are under two labels")
            return replace(spread, guesser=LabelGuesser(outputs, None)) if has_committee else spread
        rows = fitter.rows[at]
        weights = fitter.weights[at]
        labels = outputs.labels(fitter.labels)
        trees = None
        if not has_committee:
            only_screens = is_smooth and not structure.design
            n_trees = min(n_members, SCREENING_MEMBERS) if only_screens else n_members
            trees = Trees(rows.points.joined, labels, weights, n_trees, rng, n_jobs)
        guesser = LabelGuesser(outputs, trees)
        if structure.design and not problem.query.knowledge.context:
            transform = OutputTransform.of(labels, fitter.model_curve(outputs))
            known = rows, labels, weights, transform
            if found := LeastSquares.of(structure.design, guesser, *known, problem.population):
                return found
        if trees and not is_smooth:
            return LocalError(fitter.in_model_kernel(outputs), guesser, trees)
        return ErrorReduction(fitter.in_model_kernel(outputs), guesser)

    weights = problem.conditions.output_weights
    apart = len(structure.kernels) > 1
    if weights is None and (goal := problem.conditions.goal) is not None:
        weights = goal.counts * 1.0
    groups = group_outputs(fitter.labels, weights, apart=apart)
    shares = np.array([outputs.weights.sum() for outputs in groups])
    return Sum([for_outputs(outputs) for outputs in groups], shares)


def _has_kernel(problem: Problem) -> bool:
    models = problem.query.models
    kinds = (*KERNEL_MODELS, SVR, NuSVR)
    return bool(models) and any(isinstance(part, kinds) for part in parts_of(models[0].final))
