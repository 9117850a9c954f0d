"""Cut the model's error: a row is worth the error that its label can remove.

docs/method/batch.md derives this from the paper's expected model change.
"""

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.batch.acquisition.base import Acquisition, Gains
from emcm_plugin.batch.acquisition.variance import (
    variance_reduction,
)
from emcm_plugin.batch.error_model import ROUGH_MEMBERS, ErrorModel
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import JointNormal
from emcm_plugin.surrogate.rows import Rows

# Among few and noisy labels, a large error is mostly chance. All rows weigh alike until there are
# this many labels, times the noise's share of the variance.
_LABELS_FOR_NOISE = 200
_MEDIAN_SQUARE = 0.455  # of a standard normal


class ErrorAcquisition(Acquisition):
    """An acquisition function whose scan and noise discounts are an error model's."""

    def __init__(self, errors: ErrorModel) -> None:
        self.errors = errors
        self.needs = frozenset() if errors.trees else frozenset(["guesses"])
        self.width = ROUGH_MEMBERS * len(errors.outputs.weights)

    def rough_gains(self, rows: Rows) -> Floats:
        """Return the log of a few members' spread."""
        return self.errors.rough_gains(rows)

    def noise_discounts(self, rows: Rows) -> Floats:
        """Return the factor by which it lowers each row's error for noise."""
        return self.errors.discount(rows)

    def log_factors(self, rows: Rows) -> Floats:
        """Return what noise adds to the log of each candidate's gain, since it blurs a label."""
        return np.asarray(np.log(self.errors.discount(rows)) / 2)


class ErrorReduction(ErrorAcquisition):
    """Integrated variance reduction, weighted by the model's learnable error."""

    def __init__(self, process: GaussianProcess, errors: ErrorModel, is_local: bool) -> None:
        super().__init__(errors)
        self.is_local = is_local
        self.process = process

    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return the share of the population's error that each row's label removes."""
        latent = self.process.latent
        before = latent.at(population)
        weights = self.expected_errors(population, before)
        typical = np.median(weights)
        weights *= self.errors.discount(population)
        weights[population.is_far] = typical
        log_factors = self.log_factors(rows)
        return variance_reduction(
            latent, before, population, weights, rows, pending, self.is_local, log_factors
        )

    def expected_errors(self, population: Rows, joint: JointNormal) -> Floats:
        """Return each row's squared error, as the members and the process expect it."""

        def relative(squares: Floats) -> Floats:
            is_near = ~population.is_far
            means = np.average(squares[is_near], axis=0, weights=population.mass[is_near] + 1e-300)
            return np.asarray(squares @ self.errors.scales(means) + 1e-12)

        by_members = relative(self.errors.squared_errors(population))
        if self.errors.trees is None:  # the user's own committee is taken at its word
            return by_members

        # Each is judged by its misses of labels that were left out, in variances of the labels.
        # These are medians, so that a few wild labels do not decide.
        latent = self.process.latent
        process_miss = float(np.median(latent.residuals**2)) + 1e-50
        out_of_bag = self.errors.trees.out_of_bag.fine
        members_miss = float(np.median(out_of_bag)) if len(out_of_bag) else process_miss
        # Fitted noise can be too low, so floor it by the median leave-one-out error.
        noise = max(self.process.kernel_scale * latent.noise, process_miss / _MEDIAN_SQUARE)

        squared_gaps, variances = self._process_errors(population, joint)
        by_process = relative(squared_gaps + variances)
        members_share = process_miss**2 / (process_miss**2 + members_miss**2)
        errors = members_share * by_members + (1 - members_share) * by_process
        trust = max(1 - _LABELS_FOR_NOISE * noise / len(self.process.observed), 0)
        return np.asarray(errors**trust)

    def _process_errors(self, rows: Rows, joint: JointNormal) -> tuple[Floats, Floats]:
        """Return the model's squared gap to the process's mean, and that mean's variance."""
        local_scale = local_variance_scale(self.process, joint)
        deviation = np.sqrt(local_scale * joint.variance[:, None])
        low, expected, high = (
            self.errors.on_scale(self.process.transform.inverse(joint.mean + step))
            for step in (-deviation, 0, deviation)
        )
        gaps = expected - self.errors.predictions(rows)
        return gaps**2, ((high - low) / 2) ** 2

    def __str__(self) -> str:
        return "integrated variance reduction, weighted by the model's learnable error"


def local_variance_scale(process: GaussianProcess, joint: JointNormal) -> Floats:
    """Return the squared standardised leave-one-out residuals near each row, by output.

    They show where a stationary kernel is too sure.
    """
    latent = process.latent
    return latent.nearby_mean(joint, latent.residuals**2 / latent.variances[:, None])
