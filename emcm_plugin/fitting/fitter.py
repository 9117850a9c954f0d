"""Fit a query's surrogates: choose each one's scale and kernel, and observe its labels."""

import logging
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from emcm_plugin.aliases import FitParams, Floats, Placing, Positions, Table
from emcm_plugin.arguments import SEED_LIMIT
from emcm_plugin.extractors.kernels import linear_kernel
from emcm_plugin.fitting.reader import Reader
from emcm_plugin.fitting.structure import OwnKernel, Structure
from emcm_plugin.fitting.target_scale import TargetTransform
from emcm_plugin.models.fit_params import member_fit_params, sample_weights
from emcm_plugin.models.kept_steps import has_seen_labels
from emcm_plugin.models.learners import labels_like
from emcm_plugin.models.refits import Refits, deal_folds
from emcm_plugin.query.inputs import Query
from emcm_plugin.surrogate.outputs import Outputs
from emcm_plugin.surrogate.process import RANK, Process, sample_of
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.tuning import TUNING_ROWS, prior_kernel, tuned
from emcm_plugin.surrogate.warping import Warp, warps_for
from emcm_plugin.tables.stacking import stack_rows

_GRADIENT_NOISE = 1e-4  # of the prior variance, for a kernel that states none
_LEAST_EXPLAINED = 0.02  # of the prior variance: less, and a length scale has collapsed
_PREDICTION_RANK = 3072  # shared among the targets. Predictions need more than variances do.
_FOLDS = 5
_BLIND_AMPLITUDE = 0.05  # a round guess at how far to trust a model that has no labels to judge it

logger = logging.getLogger(__name__)


class Fitter:
    """Fits each surrogate once, when it is first asked for.

    Parameters
    ----------
    rows, others : Rows
        The labelled rows, and some unlabelled ones.

    Attributes
    ----------
    labels, weights : array of shape (n_labelled, n_outputs) and (n_labelled,)
        A label that is missing, or has no weight, is NaN.
    """

    def __init__(
        self,
        query: Query,
        structure: Structure,
        rows: Rows,
        others: Rows,
        fit_params: FitParams = None,
        n_jobs: int | None = None,
    ) -> None:
        self.query, self.structure, self.rows, self.others = query, structure, rows, others
        self.fit_params, self.n_jobs = fit_params, n_jobs
        self.prior = prior_kernel(others.points)
        self.weights: Floats = np.ones(len(rows))
        predictions = np.empty((0, 1)) if others.predictions is None else others.predictions
        self.labels = np.full((len(rows), predictions.shape[1]), np.nan)
        if query.y is not None and len(predictions):
            params = member_fit_params(query.models[0], fit_params, len(rows))
            self.labels = labels_like(query.y, predictions)
            self.weights = sample_weights(query.models[0], params, len(rows))
            self.labels[self.weights == 0] = np.nan
        self._validation: tuple[Positions, Floats] | None = None
        self._in_default: dict[bytes, Surrogate] = {}
        self._of_target: dict[int, Surrogate | None] = {}

    @classmethod
    def beside(
        cls,
        query: Query,
        rows: Table,
        fit_params: FitParams,
        n_jobs: int | None,
        place: Placing = None,
    ) -> tuple["Fitter", Reader]:
        """Return the surrogates of a fitted model, and a reader, for rows like these."""
        X, structure = query.require_labels()[0], Structure.of(query)
        both, n = stack_rows([X, rows]), X.shape[0]
        reader = Reader.of(query, both, structure, place=place)
        read = replace(reader(both, n_labelled=n), keys=reader.inputs.experiments.keys(both))
        return cls(query, structure, read[:n], read[n:], fit_params, n_jobs), reader

    def of_learning(self, outputs: Outputs) -> Surrogate:
        """Return the surrogate of how the model learns: in its own kernel, even a poor one."""
        blank = self._blank(outputs)
        found = self._in_own_kernel(blank, RANK) or self._in_default_kernel(blank, RANK)
        logger.info("Surrogate: %s.", found)
        return found

    def of_labels(self, outputs: Outputs, rank: int = RANK) -> Surrogate:
        """Return the surrogate that best foretells left-out labels, in either kernel."""
        blank = self._blank(outputs)
        own, default = None, self._in_default_kernel(blank, rank)
        # Features that were learnt from the labels would flatter their kernel.
        if self.structure.kernels and not has_seen_labels(self.query.models[0].steps):
            own = self._in_own_kernel(blank, rank)
        return own if own and own.left_out_misfit <= default.left_out_misfit else default

    def of_target(self, target: int) -> Surrogate | None:
        """Return one target's, with the model blended in, or None if nothing tells rows apart."""
        if target not in self._of_target:
            outputs, found = Outputs.single(self.labels, target), None
            if _varies(outputs.labels(self.labels)):
                rank = max(RANK, _PREDICTION_RANK // self.labels.shape[1])
                found = self.of_labels(outputs, rank).stacked(self._held_out)
            elif _varies(predictions := outputs.of(self.others.predictions)):
                process = Process(self.prior, self.prior.noise)
                known = self.rows[:0], predictions[:0], self.weights[:0]
                found = Surrogate(
                    outputs, *known, process, Warp.of(predictions), _BLIND_AMPLITUDE, 1
                )
            logger.info("Surrogate of target %d: %s.", target, found)
            self._of_target[target] = found
        return self._of_target[target]

    def model_warp(self, outputs: Outputs) -> Warp:
        """Return the scale on which the model's final estimator sees these outputs."""
        bend = None
        if len(outputs.columns) == 1:
            bend = TargetTransform.of(self.query.models[0], self.labels, int(outputs.columns[0]))
        return Warp.of(outputs.labels(self.labels), bend)

    @cached_property
    def refits(self) -> Refits:
        """Copies of the user's model, for the labelled rows."""
        query, seed = self.query, int(self.query.rng.integers(SEED_LIMIT))
        return Refits(query.models, *query.require_labels(), self.fit_params, seed, self.n_jobs)

    @property
    def experiments(self) -> Positions:
        """A code from 0 for each labelled row, which its repeats share."""
        return np.asarray(pd.factorize(self.rows.keys)[0])

    def cross_validate(
        self, n_folds: int, groups: Positions | None = None
    ) -> tuple[Positions, Floats]:
        """Return folds, and the model's held-out predictions. Without groups, it is done once."""
        if groups is None and self._validation is not None:
            return self._validation
        folds = deal_folds(self.experiments if groups is None else groups, n_folds, self.query.rng)
        found = folds, self.refits.held_out(folds)
        self._validation = found if groups is None else self._validation
        return found

    @cached_property
    def _held_out(self) -> Floats:
        try:
            return self.cross_validate(_FOLDS)[1]
        except (TypeError, ValueError) as error:
            logger.info("The model is judged on the rows that it was fitted to. %s", error)
            return self.query.predict(self.query.X, "the labelled rows")

    def _blank(self, outputs: Outputs) -> Surrogate:
        at, labels = outputs.measured, outputs.labels(self.labels)
        known = self.rows[at], labels, self.weights[at]
        return Surrogate(outputs, *known, Process(self.prior, 0.0), self.model_warp(outputs))

    def _in_default_kernel(self, blank: Surrogate, rank: int) -> Surrogate:
        """Tune the default kernel on each plausible scale, and keep the most probable."""
        key = np.append(blank.outputs.columns, min(rank, len(blank.labels))).tobytes()
        if key in self._in_default:
            return self._in_default[key]
        some = sample_of(len(blank.labels), TUNING_ROWS)
        points, labels = blank.rows.points[some], blank.labels[some]
        fits = []
        for warp in [blank.warp] if blank.warp.bend else warps_for(blank.labels):
            kernel, misfit = tuned(self.prior, points, _snapped(warp(labels)), blank.weights[some])
            fits.append((misfit - np.log(warp.slope(labels)).mean(axis=1).sum(), kernel, warp))
        _, kernel, warp = min(fits, key=lambda fit: fit[0])
        noise = kernel.noise
        process = Process(kernel, noise, labels.shape[1])
        process = process.fit(blank.rows, warp(blank.labels), noise / blank.weights, rank)
        return self._in_default.setdefault(key, replace(blank, process=process, warp=warp))

    def _in_own_kernel(self, blank: Surrogate, rank: int) -> Surrogate | None:
        """Use the model's kernel and noise, unless it links the labels to no other row."""
        kernels = self.structure.kernels
        if self.structure.design and not self.prior.has_bits:
            kernels = (OwnKernel(linear_kernel(self.structure.design, self.others.features)),)
        if not kernels:
            return None
        kernel = kernels[blank.outputs.columns[0] % len(kernels)]
        noises, others = kernel.own.noise, self.others[sample_of(len(self.others), 128)]
        if noises is None:
            prior = kernel.diagonal(kernel.embed(others), len(others))
            noises = _GRADIENT_NOISE * float(np.median(prior))
        noise = float(np.median(noises))
        is_by_row = np.shape(noises) == self.weights.shape
        noises = (
            np.asarray(noises)[blank.outputs.measured] if is_by_row else noise
        ) / blank.weights
        try:
            process = Process(kernel, noise, blank.labels.shape[1])
            process = process.fit(blank.rows, blank.warp(blank.labels), noises, rank)
        except np.linalg.LinAlgError:
            logger.info("The model's kernel is not used: it is not positive definite.")
            return None
        found = process.posterior(others)
        if (found.prior - found.variance).sum() <= _LEAST_EXPLAINED * found.prior.sum():
            logger.info("The model's kernel is not used: it links no row to another.")
            return None
        amplitude = float(np.mean(process.residuals**2 / process.variances[:, None]))
        return replace(blank, process=process, amplitude=amplitude or 1.0)


def _snapped(values: Floats) -> Floats:
    """Round, so that the labels' unit cannot steer the optimiser through their last bits."""
    return np.round(values * 2**24) / 2**24


def _varies(values: Floats) -> bool:
    return len(values) > 1 and bool(np.ptp(values) > 1e-12 * abs(values).max())
