"""Each input's total Sobol index: the share of a result's variance in which it has a part.

Jansen's estimator takes half the mean squared change in the result when one input is drawn anew.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import gen_batches

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.campaign.review.inputs import Input
from emcm_plugin.campaign.review.varying import Varying, on_shown_scale
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.rows import Rows

COLUMNS = ["target", "feature", "importance", "low", "high"]

# Pairs of rows: for all inputs together, and the least and the most for each.
_PAIRS = 8192
_LEAST_PAIRS = 16
_MOST_PAIRS = 2048
_LEADING = 16  # among very many inputs, these get a second and closer look
# Pairs that are drawn from the posterior, which is slow: the same three.
_ALL_DRAWN_PAIRS = 4096
_LEAST_DRAWN_PAIRS = 6
_MOST_DRAWN_PAIRS = 48
_JOINT_ROWS = 128  # the most in one draw, which serves several inputs if each has few pairs
_DRAWS = 240
_TRIES = 32  # at a new value that a mixture and a space's rule allow
_SEARCHED = 3.0  # nats that tuning a kernel to pure noise gains, beyond the log of the inputs


class _Indices(NamedTuple):
    """By input, the index of the posterior's centre, and the indices of joint draws."""

    estimates: Floats
    draws: Floats


def importance(varying: Varying, level: float, rng: np.random.Generator) -> pd.DataFrame:
    """Return the indices, highest first for each target that has labels enough."""
    inputs = varying.inputs
    if not (inputs and varying.processes):
        return no_importance()
    indices = _estimate(varying, inputs, rng)
    if len(inputs) > 2 * _LEADING:  # each had few pairs, so those that matter get more
        highest = np.max([each.estimates for each in indices.values()], axis=0)
        leading = np.argsort(-highest, kind="stable")[:_LEADING]
        for target, again in _estimate(varying, [inputs[i] for i in leading], rng).items():
            indices[target].estimates[leading] = again.estimates
            indices[target].draws[leading] = again.draws

    records = []
    for target, surrogate in varying.processes.items():
        estimates, low, high = _with_interval(indices[target], surrogate, level, rng)
        name = varying.campaign.sheet.targets[target]
        for i in np.argsort(-estimates, kind="stable"):
            records.append((name, inputs[i].name, estimates[i], low[i], high[i]))
    return pd.DataFrame(records, columns=COLUMNS)


def no_importance() -> pd.DataFrame:
    """Return the frame with no rows."""
    return pd.DataFrame(columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:], float))


def _with_interval(
    indices: _Indices, surrogate: GaussianProcess, level: float, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Return the indices and their limits, as far as the labels show any pattern."""
    estimates, draws = indices
    n_inputs, n_draws = draws.shape
    # In pure noise a draw still varies with every input, so weigh the odds of there being none.
    has_pattern = special.expit(surrogate.log_skill - _SEARCHED - np.log(n_inputs))
    draws[:, rng.permutation(n_draws)[round(has_pattern * n_draws) :]] = 0
    estimates = np.clip(has_pattern * estimates, 0, 1)
    low, median, high = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=1)
    # Uncertainty lifts every draw above the estimate, and is no evidence that an input matters.
    low -= np.maximum(median - estimates, 0)
    return estimates, np.clip(low, 0, estimates), np.clip(high, estimates, 1)


def _estimate(
    varying: Varying, inputs: list[Input], rng: np.random.Generator
) -> dict[int, _Indices]:
    """Return some inputs' indices, by target."""
    n_pairs = int(np.clip(_PAIRS // len(inputs), _LEAST_PAIRS, _MOST_PAIRS))
    n_drawn = int(np.clip(_ALL_DRAWN_PAIRS // len(inputs), _LEAST_DRAWN_PAIRS, _MOST_DRAWN_PAIRS))
    n_rows = len(varying.rows)
    originals = np.resize(rng.permutation(n_rows), n_pairs)
    donors = rng.permutation(np.resize(rng.permutation(n_rows), n_pairs))
    parts: dict[int, list[_Indices]] = {target: [] for target in varying.processes}
    for block in gen_batches(len(inputs), max(_PAIRS // n_pairs, 1)):
        tables = [varying.rows.iloc[originals]]
        tables += [_redrawn(varying, one, originals, donors, rng) for one in inputs[block]]
        encoded = varying.encode(pd.concat(tables, ignore_index=True))
        for target, surrogate in varying.processes.items():
            is_log = varying.is_log(target)
            parts[target].append(_indices(surrogate, encoded, n_pairs, n_drawn, is_log, rng))
    return {
        target: _Indices(*map(np.concatenate, zip(*own, strict=True)))
        for target, own in parts.items()
    }


def _redrawn(
    varying: Varying, one: Input, originals: Positions, donors: Positions, rng: np.random.Generator
) -> pd.DataFrame:
    """Return some rows with one input taken from others, by rejection where that is not allowed."""

    def swapped(own: Positions, others: Positions) -> pd.DataFrame:
        rows = varying.rows.iloc[own].reset_index(drop=True)
        rows[one.columns] = varying.rows[one.columns].iloc[others].reset_index(drop=True)
        # Copied into few blocks, since pandas joins frames whose blocks differ a column at a time.
        return varying.rebalanced(rows, one.columns).copy()

    rows = swapped(originals, donors)
    refused = np.flatnonzero(~varying.allows(rows))
    if not len(refused):
        return rows
    # A row of X_target may break the rule already, and then so may its twin.
    refused = refused[varying.allows(varying.rows.iloc[originals[refused]])]
    donors = donors.copy()
    for _ in range(_TRIES):
        donors[refused] = rng.integers(len(varying.rows), size=len(refused))
        refused = refused[~varying.allows(swapped(originals[refused], donors[refused]))]
        if not len(refused):
            break
    donors[refused] = originals[refused]  # the other inputs leave this one no choice
    return swapped(originals, donors)


def _indices(
    surrogate: GaussianProcess,
    rows: Rows,
    n_pairs: int,
    n_drawn: int,
    is_log: bool,
    rng: np.random.Generator,
) -> _Indices:
    """Return the indices from a block of original rows, and then a block for each input."""

    def shown(values: Floats) -> Floats:
        return on_shown_scale(values, is_log, surrogate)

    centres = shown(surrogate.rough.posterior(rows).quantile(0.5)).reshape(-1, n_pairs)
    before = centres[0]
    after = centres[1:]
    estimates = _jansen(before, after, centres.var())

    # Joint draws are slow, so sample a subset of the pairs, and subtract that subset's bias.
    subset = rows[np.flatnonzero(np.arange(len(rows)) % n_pairs < n_drawn)]
    kernels = surrogate.in_each_kernel
    draws = np.empty((len(estimates), len(kernels), _DRAWS // len(kernels)))
    for index, kernel in enumerate(kernels):
        posterior = kernel.posterior(subset)
        for some in gen_batches(len(estimates), _JOINT_ROWS // n_drawn - 1):
            pairs = posterior[
                np.r_[:n_drawn, (some.start + 1) * n_drawn : (some.stop + 1) * n_drawn]
            ]
            values = shown(pairs.sample(draws.shape[2], rng, with_noise=False))
            values = values.reshape(len(values), -1, n_drawn)  # by draw, block and pair
            draws[some, index] = _jansen(values[:, :1], values[:, 1:]).T
    of_subset = _jansen(before[:n_drawn], after[:, :n_drawn])
    deviations = draws.reshape(len(estimates), -1) - of_subset[:, None]

    # All the pairs are a sample too, whose scatter a Bayesian bootstrap gives.
    weights = rng.dirichlet(np.ones(n_pairs), deviations.shape[1]).T
    changes = (after - before) ** 2 / 2
    squares = ((centres - centres.mean()) ** 2).mean(axis=0)
    resampled = changes @ weights / (squares @ weights + 1e-300)
    return _Indices(estimates, resampled + deviations)


def _jansen(before: Floats, after: Floats, variance: Floats | None = None) -> Floats:
    """Return Jansen's estimate along the last axis, by default against these values' variance."""
    if variance is None:
        variance = np.concatenate(np.broadcast_arrays(before, after), axis=-1).var(axis=-1)
    return np.asarray(((before - after) ** 2).mean(axis=-1) / 2 / (variance + 1e-300))
