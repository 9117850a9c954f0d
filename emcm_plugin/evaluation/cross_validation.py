"""Cross-validate the model beside the surrogate, for every output."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from emcm_plugin._typing import Floats, Positions
from emcm_plugin._warnings import warn
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.surrogates import Outputs, Surrogates, sharing_rows, varies
from emcm_plugin.evaluation.residuals import Predicted, weighted_error
from emcm_plugin.models.copying import unfitted_copy
from emcm_plugin.models.label_leaks import unfreeze_supervised_steps
from emcm_plugin.surrogate.calibration import Marginals
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import RANK
from emcm_plugin.surrogate.rows import Rows

MIN_LABELS = 10  # one for each fold; nine residuals are also the fewest that bound 90% of labels
MIN_GROUPS = 3  # a fold must leave at least two to learn from


class CrossValidation:
    """The model's errors on the labelled rows, when `groups` or repeats are left out whole.

    Attributes
    ----------
    folds, held_out : array of shape (n_labelled,) and (n_labelled, n_outputs)
        Each row's fold, and the model's predictions of it from the other folds.
    processes : dict
        The exact surrogate of each output that has labels enough, in order.
    """

    def __init__(self, surrogates: Surrogates, groups: Positions | None = None) -> None:
        self.surrogates = surrogates
        self.problem = surrogates.problem
        self.groups = self.problem.experiments if groups is None else groups
        self.folds, self.held_out = self.problem.held_out(groups)
        _warn_of_frozen_steps(self.problem)
        self.processes = dict(sorted(_exact_processes(surrogates)))

    def measured(self, output: int) -> tuple[Positions, Floats]:
        """Return the labelled rows that have a label for an output, and those labels."""
        labels = self.surrogates.labels[:, output]
        measured = np.flatnonzero(~np.isnan(labels))
        return measured, labels[measured]

    def error(self, output: int, rows: Rows, power: int) -> tuple[float, float]:
        """Return an output's MAE (power 1) or RMSE (power 2) on rows, and its log's variance."""
        measured, labels = self.measured(output)
        held_out = self.held_out[measured, output]
        if not varies(labels):
            return float(np.mean(abs(labels - held_out) ** power) ** (1 / power)), 0.0
        process = self.processes[output]
        labelled = self.problem.labelled[measured]
        left_out = _marginals(process, labelled)
        # The process has seen only the labels in its basis.
        seen = process.observed.positions
        for values, without_fold in zip(left_out, process.leave_out(self.folds[seen]), strict=True):
            values[measured.searchsorted(seen)] = without_fold[:, 0]
        marginals = _marginals(process, rows)
        marginals.variance[rows.is_unseen] += self.problem.encoder.unseen_variance(self.groups)
        known = _predicted(process, labelled, left_out, held_out)
        asked = _predicted(process, rows, marginals, rows.predictions[:, output])
        # Where a row repeats a labelled one, its label bounds how far out the model can be.
        repeated = pd.Series(labels).groupby(labelled.keys).mean().reindex(rows.keys).to_numpy()
        bounds = np.hypot(repeated - asked.predictions, asked.deviations)
        asked = asked._replace(gaps=np.fmin(asked.gaps, bounds))
        return weighted_error(known, labels - held_out, self.groups[measured], asked, power)


def _exact_processes(surrogates: Surrogates) -> Iterator[tuple[int, GaussianProcess]]:
    """Yield each output that has labels enough, and its process. Many outputs share a kernel."""
    for outputs in sharing_rows(surrogates.labels):
        if len(outputs.measured) < MIN_LABELS:
            continue
        shared = surrogates.most_predictive(outputs)
        for output in outputs.columns.tolist():
            if len(outputs.columns) == 1:
                yield output, shared.exact
            else:
                observed = surrogates.observations(Outputs.single(surrogates.labels, output))
                yield output, shared.relabelled(observed)


def _marginals(process: GaussianProcess, rows: Rows) -> Marginals:
    """Return the uncalibrated mean and variance of each row's label, on the latent scale."""
    means = np.empty(len(rows))
    variances = np.empty(len(rows))
    for block in gen_batches(len(rows), RANK):
        joint = process.latent.at(rows[block])
        means[block] = joint.mean[:, 0]
        variances[block] = process.kernel_scale * (joint.variance + joint.noise)
    return Marginals(means, variances)


def _predicted(
    process: GaussianProcess, rows: Rows, marginals: Marginals, predictions: Floats
) -> Predicted:
    """Put the surrogate's marginals beside the model's predictions, in the labels' unit."""
    transform = process.transform
    mean, deviations = marginals.mean, np.sqrt(marginals.variance)
    # Past an end of the range both would be that end, and any miss there would seem vast.
    endless = replace(transform, low=-np.inf, high=np.inf)
    widths = endless.inverse(mean + deviations) - endless.inverse(mean - deviations)
    # A trend can carry the surrogate anywhere, and a few far rows would then decide an RMSE.
    labels = process.observed.labels
    low = np.minimum(labels.min(), predictions)
    high = np.maximum(labels.max(), predictions)
    margin = labels.std()  # a smooth function's corners do lie somewhat past its labels
    gaps = abs(transform.inverse(mean).clip(low - margin, high + margin) - predictions)
    deviations = np.minimum(widths, high - low) / 2
    return Predicted(rows.coordinates, predictions, gaps, deviations)


def _warn_of_frozen_steps(problem: Problem) -> None:
    for model in problem.query.models:
        if frozen := unfreeze_supervised_steps(unfitted_copy(model.estimator)):
            warn(
                f"The model's frozen {frozen[0]} may have seen the labelled rows, so it is "
                "refitted to each fold. If it learnt from other rows, the true error may be lower "
                "than the estimate: give its output to the model as a column instead."
            )
            return
