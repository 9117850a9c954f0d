"""Build the criterion that suits a model, from the most that it says about its own geometry."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.multioutput import MultiOutputRegressor

from emcm_plugin.aliases import Floats, Matrix, Table
from emcm_plugin.batch.linear import cosine_kernel, is_affine, is_wide, linear_criterion
from emcm_plugin.batch.opinions import Opinion
from emcm_plugin.batch.problem import Problem
from emcm_plugin.extractors.features import SuperFeatures, find_super_features
from emcm_plugin.extractors.kernels import (
    KERNEL_MODELS,
    TANIMOTO,
    Kernel,
    built_in_kernel,
    dot_products,
    plugin_kernel,
)
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of
from emcm_plugin.selection.coverage import Coverage, balanced
from emcm_plugin.selection.distances import squared_distances
from emcm_plugin.selection.greedy import Blend, Criterion
from emcm_plugin.selection.roles import Roles
from emcm_plugin.selection.variance import Posterior, VarianceReduction
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.scaling import Scaler, column_extremes
from emcm_plugin.tables.stacking import side_by_side

# A criterion for any choice of candidates and pending rows.
Recipe: TypeAlias = Callable[[Roles], Criterion]

MAX_KERNEL_ROWS = 2048  # labelled, pending and picked; not tuned: a kernel's time is cubic in them
_GRADIENT_NOISE = 1e-4  # of the prior variance; it beat 1e-5 and 1e-3 on ten simulators
_COLD_LENGTH = 1.5  # times the unit cube's diagonal; on ten simulators 0.5 and 4 were no better
_LEAST_EXPLAINED = 0.02  # of the prior variance; not tuned
# On four chemistry tables, doubt at full strength helped forests but hurt ridge.
_FINGERPRINT_FLOOR = 2  # times the mean doubt


@dataclass(frozen=True)
class Geometry:
    """What a fitted model offers: super features, a kernel, both or neither."""

    phi: SuperFeatures | None
    kernels: list[tuple[Kernel, Model | None]]  # for all outputs, or by output with its own model
    is_from_plugin: bool

    @classmethod
    def of(cls, model: Model, probe: Table) -> "Geometry":
        """Ask the plugins, whose word counts before a built-in kernel."""
        phi = find_super_features(model, probe)
        is_split = isinstance(model.core, MultiOutputRegressor)
        parts = [Model(part) for part in model.core.estimators_] if is_split else [model]
        kernels = [plugin_kernel(part.core) for part in parts]
        is_from_plugin = all(kernels)
        if not is_from_plugin and phi is None:
            kernels = [built_in_kernel(part.core) for part in parts]
        found = [
            (k, part if is_split else None) for k, part in zip(kernels, parts, strict=True) if k
        ]
        return cls(phi, found if len(found) == len(parts) else [], is_from_plugin)


def recipe_for(problem: Problem, geometry: Geometry, opinion: Opinion) -> Recipe:
    """Return the first criterion that applies. docs/batch.md lists them in this order."""
    roles = replace(problem.roles, labelled=problem.labelled[opinion.panel.outputs.measured])
    design = None if geometry.phi is None else geometry.phi(problem.seen)
    is_linear = geometry.phi is not None and is_affine(geometry.phi, problem.seen)
    is_gradient = design is not None and not (is_linear or _are_parts(geometry, design, opinion))
    coverage = partial(_by_coverage, problem, roles, opinion, design, is_linear)
    by_variance = partial(_by_variance, problem, roles, opinion=opinion)
    if problem.space.is_fingerprint and not (geometry.is_from_plugin or is_gradient):
        found = by_variance(TANIMOTO, problem.inputs.clipped, power=0.5, floor=_FINGERPRINT_FLOOR)
        # Among many columns the farthest rows are loners, whose labels teach least.
        return found or coverage(favour_far=False)
    if geometry.kernels:
        kernel, part = geometry.kernels[opinion.panel.outputs.columns[0] % len(geometry.kernels)]
        features = problem.seen if part is None else part.features(problem.seen)
        # An exact model's own errors weigh in too, and then the root did best on ten simulators.
        found = by_variance(kernel, features, power=0.5 if kernel.is_exact else 1)
        return _joined(found, coverage()) if found and kernel.is_loose else found or coverage()
    if is_gradient:
        return by_variance(Kernel(dot_products), design) or coverage()
    if is_linear and is_wide(design):
        return by_variance(cosine_kernel(design), design, power=0) or coverage(favour_far=False)
    found = linear_criterion(design, roles, opinion) if is_linear and len(roles.labelled) else None
    return found or coverage()


def _by_coverage(
    problem: Problem,
    roles: Roles,
    opinion: Opinion,
    design: Matrix | None,
    is_linear: bool,
    favour_far: bool = True,
) -> Recipe:
    """Measure distance in equal parts by the guesses, the inputs and any super features."""
    inputs, guesser = problem.inputs.clipped, opinion.panel.guesser
    views = [np.hstack(list(opinion.guesses)), guesser.by_importance(inputs) if guesser else inputs]
    if design is not None and not is_linear:
        views.append(design)
    elif design is not None and not (sparse.issparse(design) or problem.space.is_fingerprint):
        views.append(Scaler(design)(design).clipped)
    points = side_by_side([balanced(view, roles) for view in views])
    doubt = np.sqrt(opinion.doubts.sum(axis=1))
    return partial(Coverage, points, doubt=doubt, favour_far=favour_far)


def _joined(*recipes: Recipe) -> Recipe:
    return lambda roles: Blend(
        [recipe(roles) for recipe in recipes], [1.0] * len(recipes), roles.is_typical
    )


def cold_recipe(problem: Problem, roles: Roles) -> Recipe | None:
    """Return a criterion for a first batch, if the rows or the kind of model suggest a kernel."""
    points, models = problem.inputs.clipped, problem.query.models
    if problem.space.is_fingerprint:
        return _by_variance(problem, roles, TANIMOTO, points)
    if not (models and _is_smooth(models[0])):
        return None
    length = _COLD_LENGTH * np.sqrt(points.shape[1])
    return _by_variance(problem, roles, Kernel(_matern), _by_range(points) / length)


def spread_recipe(problem: Problem) -> Recipe:
    """Return the criterion that needs nothing: rows that represent those whose error counts."""
    points = _by_range(problem.inputs.clipped)
    return partial(Coverage, points, doubt=np.ones(points.shape[0]), favour_far=False)


def _by_range(points: Matrix) -> Matrix:
    # Scaled by its range, a column that separates clusters outweighs one of noise.
    low, high = column_extremes(points, 0)
    return points @ sparse.diags(1 / np.where(high > low, high - low, 1))


def _matern(A: Matrix, B: Matrix) -> Floats:
    """Matern's 5/2 kernel. scikit-learn's takes no sparse rows."""
    r = np.sqrt(5 * squared_distances(A, B))
    return (1 + r + r**2 / 3) * np.exp(-r)


def _is_smooth(model: Model) -> bool:
    return any(isinstance(part, KERNEL_MODELS) for part in parts_of(model.core))


def _are_parts(geometry: Geometry, design: Matrix, opinion: Opinion) -> bool:
    """Tell whether super features add up to the prediction, as trees' do and gradients do not."""
    assert geometry.phi is not None
    if geometry.phi.targets is not None:  # these were checked against the raw prediction
        return True
    total, predictions = np.asarray(design.sum(axis=1)).ravel(), opinion.predictions.sum(axis=1)
    # By rank, since a link or a target transformer may follow the sum.
    steps = np.diff(total[np.argsort(predictions)])
    return bool(steps.min(initial=0) >= -1e-4 * np.ptp(total))


def _by_variance(
    problem: Problem,
    roles: Roles,
    kernel: Kernel,
    features: Table,
    opinion: Opinion | None = None,
    power: float = 1,
    floor: float = 0,
) -> Recipe | None:
    """Return variance reduction, unless the kernel is too costly here, or of no use.

    Rows are weighted by their doubt, plus `floor` times its mean, to the `power`.
    """
    if len(roles.known) + problem.conditions.n > MAX_KERNEL_ROWS:
        return None
    rows, mass = kernel.embed(features), roles.mass

    def gram(some: Table, others: Table) -> Floats:
        everyone = isinstance(others, slice)
        return kernel.between(take_rows(rows, some), rows if everyone else take_rows(rows, others))

    typical = np.argsort(-mass, kind="stable")[:128]
    noise = kernel.noise or _GRADIENT_NOISE * float(gram(typical, typical).diagonal().mean())
    try:
        posterior = Posterior(gram, len(mass), noise, roles.labelled)
    except np.linalg.LinAlgError:
        return None
    if opinion is None:
        return partial(VarianceReduction, posterior, doubt=np.ones(len(mass)))
    # A length scale that has collapsed links no row to another, so picks would not spread.
    unknown = np.delete(np.arange(len(mass)), roles.labelled)
    explained = mass[unknown] @ (posterior.prior - posterior.variances)[unknown]
    if (
        len(roles.labelled)
        and explained <= _LEAST_EXPLAINED * mass[unknown] @ posterior.prior[unknown]
    ):
        return None
    doubts = (opinion.doubts + floor * (mass @ opinion.doubts)) ** power
    if kernel.is_exact and opinion.panel.guesser is not None:
        doubts = doubts * posterior.surprise(opinion.panel.labels)
    totals = mass @ (doubts * posterior.variances[:, None])
    doubt = doubts @ (opinion.panel.outputs.weights / np.where(totals > 0, totals, np.inf))
    return partial(VarianceReduction, posterior, doubt=doubt)
