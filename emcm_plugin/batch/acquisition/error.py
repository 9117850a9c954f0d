"""Cut the model's error: a row is worth the error that its label can remove.

docs/method/batch.md derives this from the paper's expected model change.
"""

from dataclasses import dataclass

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.batch.acquisition.base import Acquisition, Gains, Population, Scorer, Screen
from emcm_plugin.batch.acquisition.integration import IntegrationPoints
from emcm_plugin.batch.acquisition.variance import VarianceReduction
from emcm_plugin.batch.guesser import LabelGuesser
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import JointNormal
from emcm_plugin.surrogate.rows import Rows

# Among few and noisy labels, a large error is mostly chance. All rows weigh alike until there are
# this many labels, times the noise's share of the variance.
_LABELS_FOR_NOISE = 200
# The power of the noise discount on a candidate's gain. The errors carry the whole discount.
_DISCOUNT_POWER = 0.25
_MEDIAN_SQUARE = 0.455  # of a standard normal
_NEARLY_EXACT = 0.02  # the share of noise up to which the process's own variance counts


@dataclass(frozen=True)
class ErrorReduction(Acquisition):
    """Integrated variance reduction, weighted by the model's learnable error."""

    surrogate: GaussianProcess
    guesser: LabelGuesser

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        process = self.surrogate.latent
        before = process.at(population.rows)
        errors = self._expected_errors(population, before)
        typical = np.median(errors)
        errors *= self.guesser.discount(population.rows)
        errors[population.is_far] = typical
        points = IntegrationPoints(population, errors)

        def gains(rows: Rows, pending: Rows) -> Gains:
            reduction = VarianceReduction(process, before, points, rows, pending)
            return self.guesser.less_noisy_labels(reduction, rows, _DISCOUNT_POWER)

        return gains

    def screen(self, population: Population) -> Screen:
        """Return a quick estimate of the gains."""
        return self.guesser.screen(population)

    def noise_discounts(self, rows: Rows) -> Floats:
        """Return the factor by which it lowers each row's error for noise."""
        return self.guesser.discount(rows)

    def _expected_errors(self, population: Population, joint: JointNormal) -> Floats:
        """Return each row's squared error, as the members and the process expect it."""

        def relative(squares: Floats) -> Floats:
            is_near = ~population.is_far
            means = np.average(squares[is_near], axis=0, weights=population.mass[is_near] + 1e-300)
            return np.asarray(squares @ self.guesser.scales(means) + 1e-12)

        by_members = relative(self.guesser.squared_errors(population.rows))
        if self.guesser.trees is None:  # the user's own committee is taken at its word
            return by_members

        # Each is judged by its misses of labels that were left out, in variances of the labels.
        # These are medians, so that a few wild labels do not decide.
        process = self.surrogate.latent
        process_miss = float(np.median(process.residuals**2)) + 1e-50
        out_of_bag = self.guesser.trees.out_of_bag.fine
        members_miss = float(np.median(out_of_bag)) if len(out_of_bag) else process_miss
        # A kernel may take noise for detail, and then still misses the typical label.
        noise = max(self.surrogate.kernel_scale * process.noise, process_miss / _MEDIAN_SQUARE)

        squared_gaps, variances = self._process_errors(population.rows, joint)
        # The variances are scaled by nearby residuals, and so count any noise as well.
        by_process = relative(squared_gaps + variances * _NEARLY_EXACT / (_NEARLY_EXACT + noise))
        members_share = process_miss**2 / (process_miss**2 + members_miss**2)
        errors = members_share * by_members + (1 - members_share) * by_process
        trust = max(1 - _LABELS_FOR_NOISE * noise / len(self.surrogate.observed), 0)
        return np.asarray(errors**trust)

    def _process_errors(self, rows: Rows, joint: JointNormal) -> tuple[Floats, Floats]:
        """Return the model's squared gap to the process's mean, and that mean's variance."""
        local_scale = local_variance_scale(self.surrogate, joint)
        deviation = np.sqrt(local_scale * joint.variance[:, None])
        low, expected, high = (
            self.guesser.on_scale(self.surrogate.transform.inverse(joint.mean + step))
            for step in (-deviation, 0, deviation)
        )
        gaps = expected - self.guesser.predictions(rows)
        return gaps**2, ((high - low) / 2) ** 2

    def __str__(self) -> str:
        return "integrated variance reduction, weighted by the model's learnable error"


def local_variance_scale(surrogate: GaussianProcess, joint: JointNormal) -> Floats:
    """Return the squared standardised leave-one-out residuals near each row, by output.

    They show where a stationary kernel is too sure.
    """
    process = surrogate.latent
    return process.nearby_mean(joint, process.residuals**2 / process.variances[:, None])
