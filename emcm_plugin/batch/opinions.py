"""Set a second opinion beside the model's predictions, to see where they are in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emcm_plugin.aliases import Floats, Matrix, Positions, Table
from emcm_plugin.batch.problem import Problem
from emcm_plugin.committee.guesser import Guesser
from emcm_plugin.models.learners import predict_mean
from emcm_plugin.models.model import Model

_FEW_OUTPUTS = 4  # not tuned: up to this many get a criterion each, which is fairest
_MAX_GROUPS = 8  # not tuned: each holds a criterion, and so about 50 MB


class Outputs(NamedTuple):
    """Some of the model's outputs, which were measured on the same rows."""

    columns: Positions
    weights: Floats
    measured: Positions  # among the labelled rows


def group_outputs(labels: Floats, weights: Floats | None, *, apart: bool) -> list[Outputs]:
    """Group the outputs that count by the rows on which they were measured, or keep them apart."""
    is_measured, n_outputs = ~np.isnan(labels), labels.shape[1]
    weights = np.broadcast_to(1.0 if weights is None else weights, n_outputs)
    weights, columns = weights / weights.sum(), np.flatnonzero(weights)
    patterns = [is_measured[:, column].tobytes() for column in columns]
    kinds = np.array([patterns.index(pattern) for pattern in patterns])
    kinds = columns if apart or len(columns) <= _FEW_OUTPUTS else kinds
    groups = [columns[kinds == kind] for kind in np.unique(kinds)]
    if len(groups) > _MAX_GROUPS:
        by_count = columns[np.argsort(is_measured[:, columns].sum(axis=0), kind="stable")]
        groups = np.array_split(by_count, _MAX_GROUPS)
    return [
        Outputs(group, weights[group], np.flatnonzero(is_measured[:, group].mean(axis=1) >= 0.5))
        for group in groups
    ]


@dataclass
class Panel:
    """Those who guess some outputs: our trees, or else the user's members.

    Attributes
    ----------
    labels, label_weights : array
        The outputs' labels on the rows where they were measured, and those rows' weights.
    """

    outputs: Outputs
    labels: Floats
    label_weights: Floats
    guesser: Guesser | None
    members: Sequence[Model]

    @property
    def can_guess(self) -> bool:
        """Whether there are members, or were enough labels for trees."""
        return self.guesser is not None or bool(self.members)

    def guess(self, rows: Table, points: Matrix, n_members: int | None = None) -> Floats:
        """Return the first members' guesses, by member, row and output."""
        if self.guesser is not None:
            return self.guesser.guess(points, n_members)
        guesses = [predict_mean([member], rows) for member in self.members[:n_members]]
        return np.array(guesses)[:, :, self.outputs.columns]


class Opinion:
    """What a panel makes of every row of a problem.

    Attributes
    ----------
    predictions : array of shape (n_rows, n_outputs)
        The model's, for the panel's outputs.
    guesses, errors : array of shape (n_members, n_rows, n_outputs)
        The members' guesses, and those less the predictions. Each output is scaled so that its
        typical doubt is its weight, which takes out both its unit and its difficulty.
    doubts : array of shape (n_rows, n_outputs)
        The squared error that the model is expected to make, on that scale.
    """

    def __init__(self, problem: Problem, panel: Panel, predictions: Floats) -> None:
        self.panel, self.predictions = panel, predictions[:, panel.outputs.columns]
        self.guesses = panel.guess(problem.rows, problem.inputs.clipped)
        if panel.guesser is not None:
            self.guesses[:, problem.labelled[panel.outputs.measured]] = panel.labels
        self.errors = self.guesses - self.predictions
        doubts = doubt_of(self.errors)
        typical = problem.roles.mass @ np.sqrt(doubts)
        scales = np.sqrt(panel.outputs.weights) / np.where(typical > 0, typical, np.inf)
        self.guesses *= scales
        self.errors *= scales
        self.doubts = doubts * scales**2


def doubt_of(errors: Floats) -> Floats:
    """Return the expected squared error by row and output, from each member's error."""
    # A single member is noisier than a label, so its variance counts half.
    return np.asarray(errors.mean(axis=0) ** 2 + errors.var(axis=0) / 2)
