"""Fit a query's surrogates, each once and when first asked for, and calibrate them."""

import copy
import logging
from dataclasses import replace

import numpy as np

from emcm_plugin._typing import FitParams, Floats, Positions, Table
from emcm_plugin._validation import as_generator
from emcm_plugin.batch.batch_query import BatchQuery
from emcm_plugin.batch.conditions import Readings
from emcm_plugin.batch.fitted_scale import transformer_curve
from emcm_plugin.batch.model_folds import ModelFolds
from emcm_plugin.batch.model_kernel import ModelKernel
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.reader import Reader, encoder_of
from emcm_plugin.batch.structure import Structure
from emcm_plugin.models.fit_params import member_fit_params, sample_weights
from emcm_plugin.models.label_leaks import has_seen_labels
from emcm_plugin.models.model import missing_codes
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import RANK
from emcm_plugin.surrogate.kernels import prior_kernel
from emcm_plugin.surrogate.observations import Observations, check_label_size
from emcm_plugin.surrogate.outputs import Outputs, sharing_rows
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import Curve
from emcm_plugin.surrogate.tuning import Tuned, likely_kernels, tune
from emcm_plugin.tables.containers import labels_like
from emcm_plugin.tables.sentinels import find_sentinels, sentinel_rows
from emcm_plugin.tables.stacking import stack_rows

STACKING_FOLDS = 5  # enough to weigh the model against the process

# The most labels that are taken exactly. Picks for a low error need only the covariance.
_ERROR_RANK = 512
_PREDICTION_RANK = 3072  # shared among the targets

logger = logging.getLogger(__name__)


class Fitter:
    """The labels of a query, and all that is fitted to them.

    Parameters
    ----------
    rows, others : Rows
        The labelled rows, and some unlabelled ones.
    n_folds : int
        For cross-validating the model.

    Attributes
    ----------
    labels, weights : array of shape (n_labelled, n_outputs) and (n_labelled,)
        A label that is missing, or has no weight, is NaN.
    folds : ModelFolds
        Cross-validates the model.
    prior : DefaultKernel
        The kernel that is likeliest before any label.
    """

    def __init__(
        self,
        query: BatchQuery,
        structure: Structure,
        reader: Reader,
        rows: Rows,
        others: Rows,
        readings: Readings,
        fit_params: FitParams = None,
        n_jobs: int | None = None,
        n_folds: int = STACKING_FOLDS,
    ) -> None:
        self.query = query
        self.structure = structure
        self.reader = reader
        self.rows = rows
        self.others = others
        self.readings = readings
        self.n_jobs = n_jobs
        self.encoder = reader.encoder
        self.folds = ModelFolds(query, rows.keys, n_folds, fit_params, n_jobs)
        self.prior = prior_kernel(
            others, self.encoder.context.n_levels if self.encoder.context else 0
        )

        predictions = np.empty((0, 1)) if others.predictions is None else others.predictions
        self.labels = np.full((len(rows), predictions.shape[1]), np.nan)
        self.weights: Floats = np.ones(len(rows))
        if query.y is not None and len(predictions):
            params = member_fit_params(query.models[0], fit_params, len(rows))
            self.labels = labels_like(query.y, predictions)
            self.weights = sample_weights(query.models[0], params, len(rows))
            self.labels[self.weights == 0] = np.nan
            check_label_size(self.labels)
        self._of_target: dict[int, GaussianProcess | None] = {}
        self._fits: dict[bytes, Tuned] = {}

    @classmethod
    def from_problem(
        cls,
        problem: Problem,
        fit_params: FitParams = None,
        n_jobs: int | None = None,
        n_folds: int = STACKING_FOLDS,
    ) -> "Fitter":
        """Return the fitter of a problem's labelled rows, for its population."""
        return cls(
            problem.query,
            problem.structure or Structure(),
            problem.reader,
            problem.rows[problem.labelled],
            problem.population,
            problem.conditions.readings,
            fit_params,
            n_jobs,
            n_folds,
        )

    @classmethod
    def from_fitted_model(
        cls,
        query: BatchQuery,
        rows: Table,
        readings: Readings,
        fit_params: FitParams,
        n_jobs: int | None,
        n_folds: int,
    ) -> "Fitter":
        """Return the fitter of a fitted model, for rows like these."""
        X = query.require_labels()[0]
        structure = Structure.of(query)
        both = stack_rows([X, rows])
        n = X.shape[0]
        encoder = encoder_of(query, both)
        typical = ~sentinel_rows(
            find_sentinels(both, encoder.used, missing_codes(query.models)), both
        )
        reader, read = Reader.fit(query, encoder, both, structure, (), typical)
        return cls(
            query, structure, reader, read[:n], read[n:], readings, fit_params, n_jobs, n_folds
        )

    def for_error(self, outputs: Outputs, curve: Curve | None) -> GaussianProcess:
        """Return the surrogate of the labels as the model is fitted to them, after any curve."""
        known = self.observations(outputs)
        surrogate = self._users_own(outputs, known)
        # The model takes a limit for a plain label, and so its error is measured from that.
        known = Observations(
            known.positions, known.rows, known.labels, known.weights, 0 * known.sides
        )
        surrogate = surrogate or self._in_model_kernel(outputs, known, curve)
        if surrogate is None:
            kernels = likely_kernels(tune(known, self.prior, [(curve, 0)]), len(known))
            surrogate = GaussianProcess.fit(known, curve, kernels, _ERROR_RANK)
        logger.info("Surrogate: %s.", surrogate)
        return surrogate

    def most_predictive(self, outputs: Outputs, *, averaged: bool = False) -> GaussianProcess:
        """Return the surrogate that best predicts left-out labels, in ours or a plugin's kernel."""
        known = self.observations(outputs)
        surrogate = self._users_own(outputs, known)
        if surrogate is not None:
            return surrogate
        model = self.query.models[0]
        curve = None
        if len(outputs.columns) == 1:
            curve = transformer_curve(self.query.loss, self.labels, int(outputs.columns[0]))
        key = outputs.columns.tobytes()
        if key not in self._fits:
            self._fits[key] = tune(known, self.prior, [(curve, 0)] if curve else None)
        tuned = self._fits[key]
        rank = RANK
        if averaged and len(known) <= _PREDICTION_RANK // self.labels.shape[1]:
            rank = max(len(known), RANK)
        kernels = likely_kernels(tuned, len(known), as_generator(0) if averaged else None)
        process = GaussianProcess.fit(known, tuned.curve, kernels, rank)
        # Features that were learnt from the labels would flatter their kernel.
        if self.structure.kernels and not has_seen_labels(model.steps):
            rival = self._in_model_kernel(outputs, known, curve)
            if rival is not None and rival.left_out_misfit <= process.left_out_misfit:
                return rival
        return process

    def of_target(self, target: int) -> GaussianProcess | None:
        """Return one target's calibrated surrogate, or None if nothing tells rows apart."""
        if target in self._of_target:
            return self._of_target[target]
        outputs = Outputs.single(self.labels, target)
        predictions = outputs.of(self.others.predictions)
        surrogate = None
        if varies(outputs.labels(self.labels)):
            surrogate = self.calibrated(self.most_predictive(outputs, averaged=True), target)
        elif varies(predictions):
            surrogate = GaussianProcess.of_guesses(
                replace(
                    Observations.of(np.arange(0), self.rows[:0], predictions[:0], np.ones(0)),
                    column=target,
                ),
                predictions,
                self.prior,
            )
        logger.info("Surrogate of target %d: %s.", target, surrogate)
        self._of_target[target] = surrogate
        return surrogate

    def of_targets(self, targets: list[int]) -> dict[int, GaussianProcess]:
        """Return the surrogates of some targets. Many share a kernel, to bound the time."""
        surrogates = {}
        for outputs in sharing_rows(self.labels):
            shared = None
            for target in np.intersect1d(outputs.columns, targets).tolist():
                if len(outputs.columns) == 1 or target in self._of_target:
                    surrogates[target] = self.of_target(target)
                    continue
                shared = shared or self.most_predictive(outputs)
                known = self.observations(Outputs.single(self.labels, target))
                surrogates[target] = self.calibrated(shared.relabelled(known), target)
        return {target: each for target, each in surrogates.items() if each}

    def calibrated(
        self, surrogate: GaussianProcess, target: int, groups: Positions | None = None
    ) -> GaussianProcess:
        """Calibrate a target's surrogate for new rows or, given the labels' groups, new ones."""
        measured = surrogate.observed.positions
        folds = held_out = None
        if groups is not None:
            folds, held_out = self.folds.cross_validate(groups)
            folds = folds[measured]
        guesses = None
        # The surrogate cannot be weighed against itself, and no other model gives each level of a
        # context a scale and a likeness of its own.
        if not self.structure.regressors and self.rows.levels is None:
            held_out = self.folds.predictions if held_out is None else held_out
            guesses = held_out[measured, target]
        n_groups = None if groups is None else len(np.unique(groups[measured]))
        unseen = self.encoder.unseen_variance(self.folds.experiments if groups is None else groups)
        return surrogate.calibrate(unseen, guesses, folds, n_groups)

    def within_context(self) -> "Fitter":
        """Return the fitter of only the labels at a context's wanted level. The model sees all."""
        levels = self.rows.levels
        if levels is None:
            return self
        self.folds.cross_validate()
        fitter = copy.copy(self)
        fitter.labels = np.where((levels == 0)[:, None], self.labels, np.nan)
        fitter._fits = {}
        fitter._of_target = {}
        return fitter

    def observations(self, outputs: Outputs) -> Observations:
        """Return the labels of some outputs, with their weights, limits and range."""
        measured = outputs.measured
        target = outputs.columns[0]
        censored, ranges, _ = self.readings
        sides = None if censored is None else censored[measured, target]
        declared = (-np.inf, np.inf) if ranges is None else ranges[target]
        if self.structure.regressors and np.isinf(declared).all():
            declared = self.structure.regressors[target].declared
        if outputs.curves:  # the range is of the labels before those
            declared = (-np.inf, np.inf)
        labels = outputs.labels(self.labels)
        known = Observations.of(
            measured, self.rows[measured], labels, self.weights[measured], sides, declared
        )
        scatter = 0.0 if self.readings.scatter is None else self.readings.scatter[target]
        return replace(known, column=target, scatter=scatter)

    def _users_own(self, outputs: Outputs, known: Observations) -> GaussianProcess | None:
        """Return the fit of the user's SurrogateRegressor, unless a sheet or a space knows more."""
        regressors = self.structure.regressors
        if not regressors or self.encoder.place or self.query.context:
            return None
        return regressors[outputs.columns[0]].surrogate(known)

    def _in_model_kernel(
        self, outputs: Outputs, known: Observations, curve: Curve | None
    ) -> GaussianProcess | None:
        kernels = self.structure.kernels
        if self.structure.design and not self.prior.has_bits:
            kernels = (ModelKernel.from_design(self.structure.design, self.others.features),)
        if not kernels or self.prior.parts:  # a plugin knows nothing of contexts and descriptors
            return None
        return kernels[outputs.columns[0] % len(kernels)].fit(known, curve, self.others)


def varies(values: Floats) -> bool:
    """Tell whether some values differ by more than rounding."""
    return len(values) > 1 and bool(np.ptp(values) > 1e-12 * abs(values).max())
