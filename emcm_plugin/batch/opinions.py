"""Set a second opinion beside the model's predictions, to see where they are in doubt."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.batch.problem import Problem
from emcm_plugin.committee.guesser import Guesser
from emcm_plugin.models.learners import predict_mean
from emcm_plugin.models.model import Model

_MAX_GROUPS = 8  # not tuned: each holds a criterion, and so about 50 MB


class Outputs(NamedTuple):
    """Some of the model's outputs, which were measured on the same rows."""

    columns: Positions
    weights: Floats
    measured: Positions  # among the labelled rows


@dataclass
class Opinion:
    """What a committee makes of some outputs, for every row of a problem.

    Attributes
    ----------
    guesses, errors : array of shape (n_members, n_rows, n_outputs)
        The members' guesses, and those less the model's predictions. Each output is scaled so
        that its mean doubt is its weight, which takes out its unit and its difficulty.
    """

    guesses: Floats
    errors: Floats

    @classmethod
    def of(cls, guesses: Floats, predictions: Floats, weights: Floats, mass: Floats) -> "Opinion":
        """Compare guesses by member, row and output with predictions by row and output."""
        errors = guesses - predictions
        typical = mass @ np.sqrt(doubt_of(errors))
        scales = np.sqrt(weights) / np.where(typical > 0, typical, np.inf)
        return cls(guesses * scales, errors * scales)

    @property
    def doubt(self) -> Floats:
        """For each row, the squared error that the model is expected to make."""
        return np.asarray(doubt_of(self.errors).sum(axis=1))


def doubt_of(errors: Floats) -> Floats:
    """Return the expected squared error by row and output, from each member's."""
    # A single member is noisier than a label, so its variance counts half.
    return np.asarray(errors.mean(axis=0) ** 2 + errors.var(axis=0) / 2)


def group_outputs(labels: Floats, weights: Floats | None, *, apart: bool = False) -> list[Outputs]:
    """Group the outputs that count by the rows on which they were measured, or keep them apart."""
    is_measured, n_outputs = ~np.isnan(labels), labels.shape[1]
    weights = np.broadcast_to(1.0 if weights is None else weights, n_outputs)
    weights, columns = weights / weights.sum(), np.flatnonzero(weights)
    patterns = [is_measured[:, column].tobytes() for column in columns]
    kinds = columns if apart else np.array([patterns.index(pattern) for pattern in patterns])
    groups = [columns[kinds == kind] for kind in np.unique(kinds)]
    if len(groups) > _MAX_GROUPS:
        by_count = columns[np.argsort(is_measured[:, columns].sum(axis=0), kind="stable")]
        groups = np.array_split(by_count, _MAX_GROUPS)
    return [
        Outputs(group, weights[group], np.flatnonzero(is_measured[:, group].mean(axis=1) >= 0.5))
        for group in groups
    ]


def guess_with_members(problem: Problem, members: list[Model]) -> Floats:
    """Return given members' guesses by member, row and output."""
    return np.array([predict_mean([member], problem.rows) for member in members])


def guess_with_trees(
    problem: Problem, guesser: Guesser, outputs: Outputs, labels: Floats
) -> Floats:
    """Return the trees' guesses, with the labels themselves where they are known."""
    guesses = guesser.guess(problem.inputs.clipped)
    guesses[:, problem.labelled[outputs.measured]] = labels
    return guesses
