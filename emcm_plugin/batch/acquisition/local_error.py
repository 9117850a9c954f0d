"""Cut the error of a model that learns locally, as trees do, by covering where it likely errs."""

from dataclasses import dataclass

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.batch.acquisition.base import Population, Scorer, Screen
from emcm_plugin.batch.acquisition.coverage import Covering, gaps_to
from emcm_plugin.batch.acquisition.error import LabelGuesser, signal_share
from emcm_plugin.batch.acquisition.integration import IntegrationPoints
from emcm_plugin.surrogate.extra_trees import Trees
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.process import RANK, sample_of
from emcm_plugin.surrogate.surrogate import Surrogate

# The trees are believed in full where the signal is the second share of the labels' variance or
# more, as it is on most real tables, and not at all at the first.
_NOISY = 0.4
_CLEAN = 0.7
_POINTS = 1024  # of integration: more than a kernel needs, since each has only a local effect


@dataclass(frozen=True)
class LocalError:
    """Coverage, by a distance that counts the trees' guesses and the columns that they split on."""

    surrogate: Surrogate
    guesser: LabelGuesser
    trees: Trees

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        guesser = self.guesser
        signal = signal_share(self.surrogate)
        squares = guesser.squared_errors(population.rows)
        typical = population.mass @ squares
        squares[population.mass == 0] = typical  # the trees' guesses say nothing of an outlier
        scales = guesser.scales(typical)
        # Among noisy labels, large errors and wild guesses are mostly bad luck.
        belief = float(np.interp(signal, [_NOISY, _CLEAN], [0, 1]))

        def weighed(squares: Floats) -> Floats:
            return np.asarray((squares @ scales + 1e-12) ** (belief / 2))

        def views(rows: Rows, guesses: Floats | None = None) -> list[Floats]:
            guesses = guesser.guess(rows) if guesses is None else guesses
            scaled = (guesses - self.trees.centre) * np.sqrt(scales)
            return [scaled.reshape(len(rows), -1), self.trees.by_importance(rows.points.joined)]

        def own_errors(rows: Rows) -> Floats:
            at = population.find(rows)
            return weighed(squares[at] if (at >= 0).all() else guesser.squared_errors(rows))

        integration = IntegrationPoints(population, weighed(squares), _POINTS)
        labels = np.repeat(self.surrogate.known.labels[:, None], len(self.trees.trees), axis=1)
        known = views(self.surrogate.known.rows, labels)
        some = sample_of(len(labels), RANK)
        # Each view is measured in the typical row's distance from its nearest label.
        pairs = zip(known, views(population.rows[integration.positions]), strict=True)
        gaps = np.array([integration.weights @ gaps_to(own[some], rest) for own, rest in pairs])
        factors = np.sqrt([belief, 1] / np.where(gaps > 0, gaps, np.inf))

        def joined(parts: list[Floats]) -> Floats:
            return np.hstack([parts[0] * factors[0], parts[1] * factors[1]])

        return Covering(lambda rows: joined(views(rows)), joined(known), integration, own_errors)

    def screen(self, population: Population) -> Screen:
        """Return its quick estimate."""
        return self.guesser.screen(population)

    def __str__(self) -> str:
        return "coverage, weighted by the model's expected error, since it learns locally"
