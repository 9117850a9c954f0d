"""Say when a batch is not what the user would take it for."""

import numpy as np

from emcm_plugin._warnings import warn
from emcm_plugin.batch.constraints import Batch
from emcm_plugin.batch.outliers import warn_of_sentinels
from emcm_plugin.batch.problem import Problem
from emcm_plugin.query.diagnostics import warn_if_constant, warn_if_uninformative
from emcm_plugin.strategies.formulas import Extent


def is_uninformative(problem: Problem) -> bool:
    """Warn and return True if the model is constant, or the user's members all agree."""
    rows = problem.rows[problem.candidates]
    if rows.guesses is None:
        return warn_if_constant(problem.query, Extent.of(rows.predictions))
    widest = float(abs(rows.guesses - rows.predictions[:, None]).max())
    return warn_if_uninformative(problem.query, Extent.of(rows.predictions, widest))


def check_batch(problem: Problem, batch: Batch) -> None:
    """Refuse a batch that is empty or, with no reason, short. Warn of one that is doubtful."""
    conditions, size = problem.conditions, len(batch.picks)
    if conditions.budget is not None and not size:
        raise ValueError(
            f"budget is {conditions.budget:g}, which buys nothing new: the rows that it covers are "
            "labelled, in X_pending or X_failed, or far outside the rest. Raise it."
        )
    if size < (1 if batch.may_fall_short else problem.n):
        where = ", and in the context" if problem.query.knowledge.context else ""
        raise ValueError(
            f"n_instances is {problem.n}, but only {size} of the pool's rows are not in "
            f"X_pending{where}. Ask for fewer."
        )
    warn_of_sentinels(problem.sentinels)
    budget = conditions.budget
    if budget is not None and size == problem.n and batch.spent < budget / 2 < np.inf:
        if batch.eligible(np.arange(len(batch.keys))).any():
            warn(
                f"n_instances is {size}, which stopped the batch with {batch.spent:g} of a budget "
                f"of {budget:g} spent. With a budget, n_instances is the most rows to pick: raise "
                "it to spend the rest."
            )
