"""Fit a problem's Gaussian processes: one for each target, or for each group of many targets."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from emcm_plugin._typing import Floats, Positions
from emcm_plugin._validation import as_generator
from emcm_plugin.batch.model_kernel import linear_kernel
from emcm_plugin.batch.problem import Problem
from emcm_plugin.models.label_leaks import has_seen_labels
from emcm_plugin.models.loss import transformer_curve
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import RANK
from emcm_plugin.surrogate.kernels import prior_kernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.tuning import Tuned, likely_kernels, tune
from emcm_plugin.tables.labels import Curve

# The most labels that are taken exactly. Picks for a low error need only the covariance.
_ERROR_RANK = 512
_LARGE_BATCH_RANK = 256
_PREDICTION_RANK = 3072  # shared among the targets
_FEW_OUTPUTS = 4  # up to this many get a process each, which is fairest
_MOST_GROUPS = _MOST_COMPONENTS = 8  # round bounds on time and memory

logger = logging.getLogger(__name__)


class Surrogates:
    """The Gaussian processes of a problem, each fitted once and when first asked for.

    Parameters
    ----------
    labels : array of shape (n_labelled, n_outputs) or None
        In place of the problem's, with NaN for those that are not to count.

    Attributes
    ----------
    prior : DefaultKernel
        The kernel that is likeliest before any label.
    """

    def __init__(self, problem: Problem, labels: Floats | None = None) -> None:
        self.problem = problem
        self.labels = problem.labels if labels is None else labels
        self.structure = problem.structure
        self.population = problem.sample.population
        context = problem.encoder.context
        self.prior = prior_kernel(self.population, context.n_levels if context else 0)
        self._of_target: dict[int, GaussianProcess | None] = {}
        self._tuned: dict[bytes, Tuned] = {}

    @property
    def blends_model(self) -> bool:
        """Whether the model's predictions are blended in.

        The surrogate cannot be weighed against itself, and no other model gives each level of a
        context a scale and a likeness of its own.
        """
        return not self.structure.processes and self.problem.labelled.levels is None

    def of_target(self, target: int) -> GaussianProcess | None:
        """Return one target's calibrated process, or None if nothing tells rows apart."""
        if target in self._of_target:
            return self._of_target[target]
        outputs = Outputs.single(self.labels, target)
        predictions = outputs.of(self.population.predictions)
        process = None
        if varies(outputs.labels(self.labels)):
            process = self.calibrated(self.most_predictive(outputs, averaged=True))
        elif varies(predictions):
            no_rows = self.problem.labelled[:0]
            nothing = Observations.of(np.arange(0), no_rows, predictions[:0], np.ones(0))
            nothing = replace(nothing, column=target)
            process = GaussianProcess.of_guesses(nothing, predictions, self.prior)
        logger.info("Surrogate of target %d: %s.", target, process)
        self._of_target[target] = process
        return process

    def of_targets(self, targets: list[int]) -> dict[int, GaussianProcess]:
        """Return some targets' calibrated processes. Many share a kernel, to bound the time."""
        processes = {}
        for outputs in sharing_rows(self.labels):
            shared = None
            for target in np.intersect1d(outputs.columns, targets).tolist():
                if len(outputs.columns) == 1 or target in self._of_target:
                    processes[target] = self.of_target(target)
                    continue
                shared = shared or self.most_predictive(outputs)
                observed = self.observations(Outputs.single(self.labels, target))
                processes[target] = self.calibrated(shared.relabelled(observed))
        return {target: each for target, each in processes.items() if each}

    def for_error(self, outputs: "Outputs", curve: Curve | None) -> GaussianProcess:
        """Return the process of the labels as the model is fitted to them, after any curve."""
        observed = self.observations(outputs)
        process = self._users_own(observed)
        # The model takes a limit for a plain label, and so its error is measured from that.
        observed = replace(observed, sides=np.zeros_like(observed.sides), low=-np.inf, high=np.inf)
        process = process or self._in_model_kernel(observed, curve)
        if process is None:
            kernels = likely_kernels(tune(observed, self.prior, [(curve, 0)]), len(observed))
            rank = _LARGE_BATCH_RANK if self.problem.is_large else _ERROR_RANK
            process = GaussianProcess.fit(observed, curve, kernels, rank)
        logger.info("Surrogate: %s.", process)
        return process

    def most_predictive(self, outputs: "Outputs", *, averaged: bool = False) -> GaussianProcess:
        """Return the process that best predicts left-out labels, in our kernel or the model's."""
        observed = self.observations(outputs)
        if process := self._users_own(observed):
            return process
        query = self.problem.query
        curve = None
        if len(outputs.columns) == 1:
            curve = transformer_curve(query.loss, self.labels, observed.column)
        key = outputs.columns.tobytes()
        if key not in self._tuned:
            self._tuned[key] = tune(observed, self.prior, [(curve, 0)] if curve else None)
        tuned = self._tuned[key]

        rank = RANK
        # Past that many, time must grow only in step with the labels.
        if averaged and len(observed) <= _PREDICTION_RANK // self.labels.shape[1]:
            rank = max(len(observed), RANK)
        # Always the same seed, so that an order and a review agree.
        kernels = likely_kernels(tuned, len(observed), as_generator(0) if averaged else None)
        process = GaussianProcess.fit(observed, tuned.curve, kernels, rank)
        # Features that were learnt from the labels would flatter their kernel.
        if self.structure.kernels and not has_seen_labels(query.models[0].steps):
            rival = self._in_model_kernel(observed, curve)
            if rival is not None and rival.left_out_misfit <= process.left_out_misfit:
                return rival
        return process

    def calibrated(
        self, process: GaussianProcess, groups: Positions | None = None
    ) -> GaussianProcess:
        """Calibrate a target's process for new rows or, given the labels' groups, for new ones."""
        problem = self.problem
        measured = process.observed.positions
        if groups is None:
            held_out = problem.predictions if self.blends_model else None
            folds = n_groups = None
        else:
            all_folds, held_out = problem.held_out(groups)
            folds = all_folds[measured]
            n_groups = len(np.unique(groups[measured]))
        guesses = None
        if held_out is not None and self.blends_model:
            guesses = held_out[measured, process.observed.column]
        unseen = problem.encoder.unseen_variance(problem.experiments if groups is None else groups)
        return process.calibrate(unseen, guesses, folds, n_groups)

    def within_context(self) -> "Surrogates":
        """Return the processes of only the labels at a context's wanted level."""
        levels = self.problem.labelled.levels
        if levels is None:
            return self
        self.problem.held_out()  # the model sees all the labels
        return Surrogates(self.problem, np.where((levels == 0)[:, None], self.labels, np.nan))

    def observations(self, outputs: "Outputs") -> Observations:
        """Return the labels of some outputs, with their weights, limits and range."""
        problem = self.problem
        measured = outputs.measured
        target = int(outputs.columns[0])
        sides = None if problem.censored is None else problem.censored[measured, target]
        declared = (-np.inf, np.inf) if problem.ranges is None else problem.ranges[target]
        if self.structure.ranges and np.isinf(declared).all():
            declared = self.structure.ranges[target]
        if outputs.curves:  # the range is of the labels before those
            declared = (-np.inf, np.inf)
        rows = problem.labelled[measured]
        labels = outputs.labels(self.labels)
        observed = Observations.of(
            measured, rows, labels, problem.weights[measured], sides, declared
        )
        scatter = 0.0 if problem.scatter is None else problem.scatter[target]
        return replace(observed, column=target, scatter=scatter)

    def _users_own(self, observed: Observations) -> GaussianProcess | None:
        """Return the fit of the user's SurrogateRegressor, unless a sheet or a space knows more."""
        if not self.structure.processes or self.problem.place or self.problem.context:
            return None
        process = self.structure.processes[observed.column]
        return replace(process, observed=observed) if process.observed.equals(observed) else None

    def _in_model_kernel(
        self, observed: Observations, curve: Curve | None
    ) -> GaussianProcess | None:
        kernels = self.structure.kernels
        if self.structure.design and not self.prior.has_bits:
            kernels = (linear_kernel(self.structure.design, self.population.features),)
        if not kernels or self.prior.parts:  # a plugin knows nothing of contexts and descriptors
            return None
        return kernels[observed.column % len(kernels)].fit(observed, curve, self.population)


def varies(values: Floats) -> bool:
    """Tell whether some values differ by more than rounding."""
    return len(values) > 1 and bool(np.ptp(values) > 1e-12 * abs(values).max())


@dataclass(frozen=True)
class Outputs:
    """Some of the model's outputs that were measured on the same rows, or their main components.

    Attributes
    ----------
    measured : array of int
        Positions among the labelled rows.
    weights : array
        How much each output or component counts.
    axes : array of shape (n_columns, n_components) or None
    curves : dict
        By position in `columns`, what an output passes through first.
    """

    columns: Positions
    measured: Positions
    weights: Floats
    axes: Floats | None = None
    curves: dict[int, Curve] = field(default_factory=dict)

    @classmethod
    def single(cls, labels: Floats, column: int) -> "Outputs":
        """Return one column of the labels."""
        return cls(np.array([column]), np.flatnonzero(~np.isnan(labels[:, column])), np.ones(1))

    def of(self, values: Floats) -> Floats:
        """Return these outputs of values whose last axis has all the model's."""
        values = self._curved(values[..., self.columns])
        return values if self.axes is None else values @ self.axes

    def labels(self, labels: Floats) -> Floats:
        """Return these outputs' labels. A gap among many outputs gets its column's mean."""
        own = self._curved(labels[np.ix_(self.measured, self.columns)])
        means = np.nansum(own, axis=0) / np.maximum((~np.isnan(own)).sum(axis=0), 1)
        own = np.where(np.isnan(own), means, own)
        return own if self.axes is None else own @ self.axes

    def _curved(self, values: Floats) -> Floats:
        """Pass each of these outputs through its curve, in place."""
        for at, curve in self.curves.items():
            values[..., at] = curve(values[..., at])
        return values


def group_outputs(
    labels: Floats, weights: Floats | None, curve_of: Callable[[int], Curve | None], *, apart: bool
) -> list[Outputs]:
    """Group the outputs that count by the rows on which they were measured, or keep them apart.

    Outputs that share a group pass through their curves first. One alone leaves that to its
    surrogate.
    """
    is_measured = ~np.isnan(labels)
    n_outputs = labels.shape[1]
    weights = np.broadcast_to(1.0 if weights is None else weights, n_outputs)
    weights, columns = weights / weights.sum(), np.flatnonzero(weights)
    kinds = columns
    if not apart and len(columns) > _FEW_OUTPUTS:
        kinds = np.unique(is_measured[:, columns].T, axis=0, return_inverse=True)[1].ravel()
    groups = [columns[kinds == kind] for kind in np.unique(kinds)]
    if len(groups) > _MOST_GROUPS:
        by_count = columns[np.argsort(is_measured[:, columns].sum(axis=0), kind="stable")]
        groups = np.array_split(by_count, _MOST_GROUPS)
    found = []
    for group in groups:
        measured = np.flatnonzero(is_measured[:, group].mean(axis=1) >= 0.5)
        is_shared = len(group) > 1 and len(measured) > 1
        curves = map(curve_of, group.tolist() if is_shared else [])
        by_position = {at: curve for at, curve in enumerate(curves) if curve is not None}
        found.append(
            _compressed(Outputs(group, measured, weights[group], None, by_position), labels)
        )
    return found


def sharing_rows(labels: Floats) -> list[Outputs]:
    """Return each output alone or, of many, together with all that have exactly its rows."""
    is_measured = ~np.isnan(labels)
    kinds = np.arange(labels.shape[1])
    if len(kinds) > _MOST_GROUPS:
        kinds = np.unique(is_measured.T, axis=0, return_inverse=True)[1].ravel()
    groups = (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
    found = (Outputs(at, np.flatnonzero(is_measured[:, at[0]]), np.ones(len(at))) for at in groups)
    return [_compressed(outputs, labels) for outputs in found]


def _compressed(outputs: Outputs, labels: Floats) -> Outputs:
    """Replace many outputs, such as a curve's points, by their principal components."""
    if len(outputs.columns) <= _MOST_COMPONENTS or len(outputs.measured) < 2:
        return outputs
    own = outputs.labels(labels)
    spread = own.std(axis=0)
    scales = np.sqrt(outputs.weights) / np.where(spread > 1e-12 * abs(own).max(), spread, np.inf)
    _, sizes, axes = linalg.svd((own - own.mean(axis=0)) * scales, full_matrices=False)
    kept = np.flatnonzero(sizes >= 1e-6 * sizes[0])[:_MOST_COMPONENTS]
    shares = (sizes[kept] + 1e-300) / (sizes[kept] + 1e-300).sum()
    return replace(outputs, weights=shares * outputs.weights.sum(), axes=(axes[kept] * scales).T)
