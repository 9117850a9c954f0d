"""Cross-validate the model beside the surrogate, for every output."""

from typing import NamedTuple

import numpy as np

from emcm_plugin._typing import Positions, Table
from emcm_plugin._warnings import warn
from emcm_plugin.batch.surrogates import Outputs, Surrogates, sharing_rows
from emcm_plugin.evaluation.kriging import Kriging, krige
from emcm_plugin.evaluation.residuals import TargetErrors
from emcm_plugin.models.copying import unfitted_copy
from emcm_plugin.models.label_leaks import unfreeze_supervised_steps
from emcm_plugin.surrogate.calibration import Marginals
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.rows import Rows

MIN_LABELS = 10  # one for each fold; nine residuals are also the fewest that bound 90% of labels
MIN_GROUPS = 3  # a fold must leave at least two to learn from


class Unlabelled(NamedTuple):
    """Some rows, as given and encoded, and how each output's labels bear on them."""

    table: Table
    rows: Rows
    krigings: dict[int, Kriging]


class CrossValidation:
    """The model's errors on the labelled rows, when `groups` or repeats are left out whole.

    Attributes
    ----------
    held_out : array of shape (n_labelled, n_outputs)
        The model's predictions of rows that it did not see.
    outputs : dict
        The errors of each output that has labels enough.
    shared : list
        Each process, and the outputs that share its kernel.
    """

    def __init__(self, surrogates: Surrogates, groups: Positions | None = None) -> None:
        problem = surrogates.problem
        self.problem = problem
        self.encoder = problem.encoder
        self.groups = problem.experiments if groups is None else groups
        labels = surrogates.labels
        folds, self.held_out = problem.held_out(groups)
        if frozen := [
            name
            for m in problem.query.models
            for name in unfreeze_supervised_steps(unfitted_copy(m.estimator))
        ]:
            warn(
                f"The model's frozen {frozen[0]} may have seen the labelled rows, so it is "
                "refitted to each fold. If it learnt from other rows, the true error may be lower "
                "than the estimate: give its output to the model as a column instead."
            )
        self.outputs: dict[int, TargetErrors] = {}
        self.shared: list[tuple[GaussianProcess, list[int]]] = []
        for outputs in sharing_rows(labels):
            if len(outputs.measured) < MIN_LABELS:
                continue
            whole = surrogates.most_predictive(outputs)
            shared = whole.exact
            self.shared.append((shared, outputs.columns.tolist()))
            own_folds = folds[shared.observed.positions]
            to_residuals = shared.latent.leaving_out(own_folds)[0]
            variances = shared.leave_out(own_folds).variance[:, 0]
            for at in outputs.columns.tolist():
                own = shared
                if len(outputs.columns) > 1:
                    own = whole.relabelled(surrogates.observations(Outputs.single(labels, at)))
                values = own.sites.values[:, 0]
                left_out = Marginals(values - to_residuals @ values, variances)
                self.outputs[at] = TargetErrors(
                    own, left_out, labels[:, at], self.held_out[:, at], self.groups
                )

    def at(self, table: Table, rows: Rows) -> Unlabelled:
        """Return how the labels bear on any rows, which come as given and encoded."""
        unseen = rows.is_unseen * self.encoder.unseen_variance(self.groups)
        krigings: dict[int, Kriging] = {}
        for process, columns in self.shared:
            krigings |= dict.fromkeys(columns, krige(process, rows, unseen))
        return Unlabelled(table, rows, krigings)

    @property
    def constant(self) -> list[int]:
        """The outputs whose labels are all equal, and so say nothing of the error."""
        spans = {at: np.ptp(errors.labels) for at, errors in self.outputs.items()}
        return [at for at, span in spans.items() if span <= 1e-12 * abs(self.outputs[at].labels[0])]
