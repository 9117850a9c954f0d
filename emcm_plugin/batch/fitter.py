"""Fit a query's surrogates, each once: choose its kernel, and calibrate it beside the model."""

import copy
import logging
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator

from emcm_plugin._typing import FitParams, Floats, Positions, Table
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.batch.batch_query import BatchQuery
from emcm_plugin.batch.conditions import Readings
from emcm_plugin.batch.cross_fitting import CrossFits, deal_folds
from emcm_plugin.batch.label_leaks import has_seen_labels
from emcm_plugin.batch.own_kernel import in_own_kernel, target_curve
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.reader import Reader, inputs_of, read_first_rows
from emcm_plugin.batch.structure import OwnKernel, Structure
from emcm_plugin.models.fit_params import argument_name, length_of, member_fit_params
from emcm_plugin.models.model import Model
from emcm_plugin.surrogate.model_kernels import linear_kernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.outputs import Outputs, sharing_rows
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.process import RANK
from emcm_plugin.surrogate.settings import Settings, tuned
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.transforms import Curve
from emcm_plugin.surrogate.tuning import prior_kernel
from emcm_plugin.tables.containers import as_table, labels_like, to_floats
from emcm_plugin.tables.stacking import stack_rows

STACKING_FOLDS = 5  # enough to weigh the model against the process
_PREDICTION_RANK = 3072  # shared among the targets. Predictions need more than variances do.

logger = logging.getLogger(__name__)


class Fitter:
    """Fits each surrogate when it is first asked for.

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
        self.fit_params = fit_params
        self.n_jobs = n_jobs
        self.n_folds = n_folds
        self.prior = prior_kernel(others.points, reader.factors.n_levels)
        self.weights: Floats = np.ones(len(rows))
        predictions = np.empty((0, 1)) if others.predictions is None else others.predictions
        self.labels = np.full((len(rows), predictions.shape[1]), np.nan)
        if query.y is not None and len(predictions):
            params = member_fit_params(query.models[0], fit_params, len(rows))
            self.labels = labels_like(query.y, predictions)
            self.weights = sample_weights(query.models[0], params, len(rows))
            self.labels[self.weights == 0] = np.nan
        self._validations: dict[bytes, tuple[Positions, Floats]] = {}
        self._settings: dict[bytes, Settings] = {}
        self._fits: dict[tuple[bool, bytes, int], Surrogate | None] = {}
        self._of_target: dict[int, Surrogate | None] = {}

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
            problem.population.rows,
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
        reader, read = read_first_rows(query, inputs_of(query, both), both, structure)
        return cls(
            query, structure, reader, read[:n], read[n:], readings, fit_params, n_jobs, n_folds
        )

    def in_model_kernel(self, outputs: Outputs) -> Surrogate:
        """Return the surrogate of how the model learns: in its own kernel, even a poor one."""
        found = self._fit(outputs, RANK, is_own=True) or self._fit(outputs, RANK, is_own=False)
        assert found is not None
        logger.info("Surrogate: %s.", found)
        return found

    def most_predictive(self, outputs: Outputs, rank: int = RANK) -> Surrogate:
        """Return the surrogate that best foretells left-out labels, in either kernel."""
        fits = [self._fit(outputs, rank, is_own=False)]
        # Features that were learnt from the labels would flatter their kernel.
        if self.structure.kernels and not has_seen_labels(self.query.models[0].steps):
            fits.insert(0, self._fit(outputs, rank, is_own=True))
        return min(filter(None, fits), key=lambda fit: fit.left_out_misfit)

    def of_target(self, target: int) -> Surrogate | None:
        """Return one target's calibrated surrogate, or None if nothing tells rows apart."""
        if target not in self._of_target:
            outputs = Outputs.single(self.labels, target)
            found = None
            if varies(outputs.labels(self.labels)):
                found = self.calibrated(self._averaged(outputs), target)
            elif varies(predictions := outputs.of(self.others.predictions)):
                found = Surrogate.of_guesses(self.rows[:0], predictions, self.prior, target)
            logger.info("Surrogate of target %d: %s.", target, found)
            self._of_target[target] = found
        return self._of_target[target]

    def of_targets(self, targets: list[int]) -> dict[int, Surrogate]:
        """Return those of targets whose labels vary. Many share a kernel, to bound the time."""
        found = {}
        for outputs in sharing_rows(self.labels):
            for at in np.intersect1d(outputs.columns, targets).tolist():
                if len(outputs.columns) == 1 or at in self._of_target:
                    found[at] = self.of_target(at)
                else:
                    known = self.observations(Outputs.single(self.labels, at))
                    found[at] = self.calibrated(self.most_predictive(outputs).relabelled(known), at)
        return {at: part for at, part in found.items() if part}

    def calibrated(
        self, surrogate: Surrogate, target: int, groups: Positions | None = None
    ) -> Surrogate:
        """Calibrate a target's surrogate for new rows or, given the labels' groups, new ones."""
        measured = surrogate.known.positions
        guesses = None
        folds, held_out = (None, None) if groups is None else self.cross_validate(groups)
        # The surrogate itself cannot be weighed against itself, and no other model gives each level
        # of a context a scale and a likeness of its own.
        if not self.structure.regressors and self.rows.points.levels is None:
            guesses = (self._held_out if held_out is None else held_out)[measured, target]
        surrogate = surrogate.calibrated(guesses, None if folds is None else folds[measured])
        if groups is not None:
            calibration = surrogate.calibration.from_groups(len(np.unique(groups[measured])))
            surrogate = replace(surrogate, calibration=calibration)
        assert self.reader.seen is not None
        unseen = self.reader.seen.variance(self.experiments if groups is None else groups)
        scatter = 0.0 if self.readings.scatter is None else self.readings.scatter[target]
        return replace(surrogate, column=target, unseen_variance=unseen, scatter=scatter)

    def within_context(self) -> "Fitter":
        """Return the fitter of only the labels at a context's wanted level. The model sees all."""
        if self.rows.points.levels is None:
            return self
        self.cross_validate()
        own = copy.copy(self)
        own.labels = np.where((self.rows.points.levels == 0)[:, None], self.labels, np.nan)
        own._settings = {}
        own._fits = {}
        own._of_target = {}
        return own

    def model_curve(self, outputs: Outputs) -> Curve | None:
        """Return the curve after which the model's final estimator sees these outputs."""
        if len(outputs.columns) > 1:
            return None
        return target_curve(self.query.models[0], self.labels, int(outputs.columns[0]))

    @cached_property
    def refits(self) -> CrossFits:
        """Copies of the user's model, for the labelled rows."""
        query = self.query
        seed = int(self.query.rng.integers(SEED_LIMIT))
        return CrossFits(query.models, *query.require_labels(), self.fit_params, seed, self.n_jobs)

    @cached_property
    def experiments(self) -> Positions:
        """A code from 0 for each labelled row, which its repeats share."""
        return np.asarray(pd.factorize(self.rows.keys)[0])

    def cross_validate(self, groups: Positions | None = None) -> tuple[Positions, Floats]:
        """Return folds that keep groups or repeats whole, and the model's held-out predictions."""
        groups = self.experiments if groups is None else groups
        if (key := groups.tobytes()) not in self._validations:
            folds = deal_folds(groups, self.n_folds, self.query.rng)
            self._validations[key] = folds, self.refits.held_out(folds)
        return self._validations[key]

    @cached_property
    def _held_out(self) -> Floats:
        try:
            return self.cross_validate()[1]
        except (TypeError, ValueError) as error:
            logger.info("The model is judged on the rows that it was fitted to. %s", error)
            return self.query.predict(self.query.X, "the labelled rows")

    def observations(self, outputs: Outputs) -> Observations:
        """Return what is known of some outputs."""
        at = outputs.measured
        target = outputs.columns[0]
        censored, ranges, _ = self.readings
        sides = None if censored is None else censored[at, target]
        declared = (-np.inf, np.inf) if ranges is None else ranges[target]
        if self.structure.regressors and np.isinf(declared).all():
            declared = self.structure.regressors[target].declared
        known = self.rows[at], outputs.labels(self.labels), self.weights[at]
        return Observations.of(at, *known, sides, declared)

    def _averaged(self, outputs: Outputs) -> Surrogate:
        """Return the surrogate of the labels, with other likely kernels if it was tuned here."""
        found = self.most_predictive(outputs, max(RANK, _PREDICTION_RANK // self.labels.shape[1]))
        settings = self._settings.get(outputs.columns.tobytes())
        if settings is None or found.process.kernel is not settings.kernel:
            return found
        # Always the same draws, so that an order and a review agree.
        return found.averaged(settings.draw(np.random.default_rng(0)))

    def _fit(self, outputs: Outputs, rank: int, *, is_own: bool) -> Surrogate | None:
        key = is_own, outputs.columns.tobytes(), min(rank, len(outputs.measured))
        if key not in self._fits:
            fit = self._in_own_kernel if is_own else self._in_default_kernel
            self._fits[key] = fit(outputs, self.observations(outputs), rank)
        return self._fits[key]

    def _in_default_kernel(self, outputs: Outputs, known: Observations, rank: int) -> Surrogate:
        regressors = self.structure.regressors
        key = outputs.columns.tobytes()
        # The user's own fit serves, unless the sheet or the space knows more than it was told.
        if regressors and not (self.reader.inputs.place or self.query.knowledge.context):
            if fitted := regressors[outputs.columns[0]].for_query(known):
                return fitted
        if key not in self._settings:
            self._settings[key] = tuned(known, self.prior, self.model_curve(outputs))
        curve, kernel, _ = self._settings[key]
        return Surrogate.fit(known, known.transform(curve), kernel, kernel.noise, rank)

    def _in_own_kernel(self, outputs: Outputs, known: Observations, rank: int) -> Surrogate | None:
        kernels = self.structure.kernels
        if self.structure.design and not self.prior.has_bits:
            kernels = (OwnKernel(linear_kernel(self.structure.design, self.others.features)),)
        if not kernels or self.prior.parts:
            return None
        kernel = kernels[outputs.columns[0] % len(kernels)]
        noises = kernel.own.noise
        if noises is not None:
            is_by_row = np.shape(noises) == self.weights.shape
            noises = np.asarray(noises)[outputs.measured] if is_by_row else float(np.median(noises))
        return in_own_kernel(kernel, noises, known, self.model_curve(outputs), self.others, rank)


def varies(values: Floats) -> bool:
    """Tell whether some values differ by more than rounding."""
    return len(values) > 1 and bool(np.ptp(values) > 1e-12 * abs(values).max())


def sample_weights(model: Model, fit_params: dict[str, Any], n_rows: int) -> Floats:
    """Return the labelled rows' weights, scaled to a mean of one."""
    name = "sample_weight"
    if get_config()["enable_metadata_routing"] and isinstance(model.final, BaseEstimator):
        requests = getattr(getattr(model.final.get_metadata_routing(), "fit", None), "requests", {})
        name = (
            alias if isinstance(alias := requests.get(name), str) and alias in fit_params else name
        )
    for key, value in fit_params.items():
        if argument_name(key) == name and length_of(value) is not None:
            weights: Floats = to_floats(as_table(value, key)).ravel()
            if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
                raise ValueError(f"fit_params[{key!r}] must be finite, non-negative and not all 0.")
            return weights / weights.mean()
    return np.ones(n_rows)
