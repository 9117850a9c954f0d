"""Each input's total Sobol index: the share of a result's variance in which it has a part.

Jansen's estimator takes half the mean squared change in the result when one input is drawn anew.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from emcm_plugin._typing import Floats
from emcm_plugin.campaign.review.varying import Input, Varying, on_shown_scale
from emcm_plugin.models.used_columns import gather
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.surrogate import Surrogate

COLUMNS = ["target", "feature", "importance", "low", "high"]
_ROWS, _LEAST_PAIRS, _MOST_PAIRS = 8192, 32, 2048  # for all inputs together, and for each
_LEADING, _DRAWN_PAIRS, _DRAWS = 16, 48, 240
_SEARCHED = 3.0  # nats that tuning a kernel to pure noise gains, beyond the log of the inputs


def importance(
    varying: Varying, rows: pd.DataFrame, level: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the indices over some rows, highest first for each target that has labels enough."""
    inputs, targets, found = varying.inputs, varying.campaign.sheet.targets, []
    if not (inputs and varying.surrogates):
        return no_importance()
    indices = _estimated(varying, inputs, rows, rng)
    if len(inputs) > 2 * _LEADING:  # each had few pairs, so those that matter get more
        highest = np.max([estimates for estimates, _ in indices.values()], axis=0)
        leading = np.argsort(-highest, kind="stable")[:_LEADING]
        for at, again in _estimated(varying, [inputs[i] for i in leading], rows, rng).items():
            indices[at][0][leading], indices[at][1][leading] = again
    for at, surrogate in varying.surrogates.items():
        estimates, draws = indices[at]
        # In pure noise a draw still varies with every input, so the labels must show a pattern.
        has_pattern = special.expit(surrogate.log_skill - _SEARCHED - np.log(len(inputs)))
        draws[:, rng.permutation(draws.shape[1])[round(has_pattern * draws.shape[1]) :]] = 0
        estimates = np.clip(has_pattern * estimates, 0, 1)
        low, middle, high = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=1)
        # Mere doubt lifts every draw above the estimate, and is no evidence that an input matters.
        low -= np.maximum(middle - estimates, 0)
        ends = np.clip(low, 0, estimates), np.clip(high, estimates, 1)
        figures = zip(inputs, estimates, *ends, strict=True)
        own = [(targets[at], one.name, *numbers) for one, *numbers in figures]
        found += sorted(own, key=lambda row: -row[2])
    return pd.DataFrame(found, columns=COLUMNS)


def no_importance() -> pd.DataFrame:
    """Return the frame with no rows."""
    return pd.DataFrame(columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:], float))


def _estimated(
    varying: Varying, inputs: list[Input], rows: pd.DataFrame, rng: np.random.Generator
) -> dict[int, list[Floats]]:
    """Return, by target, some inputs' indices and draws of them."""
    n = int(np.clip(_ROWS // len(inputs), _LEAST_PAIRS, _MOST_PAIRS))
    parts: dict[int, list[tuple[Floats, Floats]]] = {at: [] for at in varying.surrogates}
    for encoded in _redrawn(varying, inputs, rows, n, rng):
        for at, surrogate in varying.surrogates.items():
            parts[at].append(_indices(surrogate, encoded, n, varying.is_log(at), rng))
    return {at: list(map(np.concatenate, zip(*own, strict=True))) for at, own in parts.items()}


def _redrawn(
    varying: Varying, inputs: list[Input], rows: pd.DataFrame, n: int, rng: np.random.Generator
) -> Iterator[Rows]:
    """Yield blocks of `n` rows, followed by the same with each of some inputs drawn anew."""
    own, others = (np.resize(rng.permutation(len(rows)), n) for _ in range(2))
    others, size = rng.permutation(others), max(_ROWS // n, 1)
    for start in range(0, len(inputs), size):
        marks = [
            np.zeros(rows.shape[1], dtype=bool),
            *(rows.columns.isin(one.columns) for one in inputs[start : start + size]),
        ]
        is_set = np.repeat(marks, n, axis=0)
        sources = np.where(is_set, *(np.tile(some, len(marks))[:, None] for some in (others, own)))
        yield varying.encoded(gather(rows, sources), is_set)


def _indices(
    surrogate: Surrogate, rows: Rows, n: int, is_log: bool, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the indices of the posterior's centre, and by input those of joint draws."""

    def shown(values: Floats) -> Floats:
        return on_shown_scale(values, is_log, surrogate)

    centres = shown(surrogate.quick.posterior(rows).quantile(0.5)).reshape(-1, n)
    estimates = _jansen(centres[0], centres[1:], centres.var())
    # Draws are dear, so they are on a few pairs, and corrected by how far those few stray.
    m, kernels = min(n, _DRAWN_PAIRS), surrogate.in_each_kernel
    few = rows[np.flatnonzero(np.arange(len(rows)) % n < m)]
    strays = _jansen(centres[0, :m], centres[1:, :m], _variance(centres[0, :m], centres[1:, :m]))
    draws: list[list[Floats]] = [[] for _ in estimates]
    for kernel in kernels:
        posterior = kernel.posterior(few)
        for at, own in enumerate(draws, start=1):
            pair = posterior[np.r_[:m, at * m : (at + 1) * m]]
            values = shown(pair.sample(_DRAWS // len(kernels), rng, with_noise=False))
            before, after = values[:, :m], values[:, m:]
            own.append(_jansen(before, after, _variance(before, after)))
    deviations = np.array([np.concatenate(own) for own in draws]) - strays[:, None]
    # All the pairs are a sample too, whose luck a Bayesian bootstrap gives.
    weights = rng.dirichlet(np.ones(n), deviations.shape[1]).T
    changes, squares = (centres[1:] - centres[0]) ** 2 / 2, (centres - centres.mean()) ** 2
    resampled = changes @ weights / (squares.mean(axis=0) @ weights + 1e-300)
    return estimates, resampled + deviations


def _variance(before: Floats, after: Floats) -> Floats:
    return np.asarray(np.concatenate(np.broadcast_arrays(before, after), axis=-1).var(axis=-1))


def _jansen(before: Floats, after: Floats, variance: Floats) -> Floats:
    return np.asarray(((before - after) ** 2).mean(axis=-1) / 2 / (variance + 1e-300))
