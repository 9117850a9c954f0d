"""Rank and sample rows and columns, in ways that neither blocks nor rounding can change."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emcm_plugin._typing import Floats, Matrix, Positions

_DROPPED_BITS = 14  # leaves about 11 decimal digits
_MOST_COLUMNS = 256  # that trees split on, which bounds their time


def round_scores(scores: Floats) -> Floats:
    """Round off the last bits, which BLAS lets depend on a row's place in its block."""
    bits = np.ascontiguousarray(scores, dtype=np.float64).view(np.int64)
    half = 1 << (_DROPPED_BITS - 1)
    rounded = ((bits + half) >> _DROPPED_BITS) << _DROPPED_BITS
    return rounded.view(np.float64)


def tie_keys(positions: Positions, seed: int) -> NDArray[np.uint64]:
    """Hash positions (with SplitMix64's mixer), so that ties do not go to the first rows."""
    keys = (positions.astype(np.uint64) + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def non_increasing(scores: Sequence[float] | Floats) -> Floats:
    """Cap each pick's score by the earlier ones', so that they follow the order of the batch."""
    return np.minimum.accumulate(np.maximum(scores, 0.0))


def contenders(scores: Floats, n: int) -> Positions:
    """Return the indices of a few scores that include the `n` highest and their ties."""
    if n >= len(scores):
        return np.arange(len(scores))
    # The nth highest of a sample is a bound that is much quicker to find.
    stride = max(1, math.isqrt(len(scores) // n) // 2)
    sample = scores[::stride]
    cutoff = np.partition(sample, -n)[-n]
    rows = np.flatnonzero(scores >= cutoff - 1e-9 * abs(cutoff))
    if len(sample) < len(scores) and len(rows) < len(scores) // 2:
        return rows[contenders(scores[rows], n)]
    return rows


def top_indices(scores: Floats, positions: Positions, n: int, seed: int) -> Positions:
    """Return the indices of the `n` highest scores, best first."""
    rows = contenders(scores, n)
    order = np.lexsort((tie_keys(positions[rows], seed), -round_scores(scores[rows])))
    return rows[order[:n]]


def sample_of(n: int, limit: int) -> Positions:
    """Return all `n` positions, or always the same sample if there are more than `limit`."""
    if n <= limit:
        return np.arange(n)
    return np.sort(np.random.default_rng(0).choice(n, limit, replace=False))


def priorities(weights: Floats, positions: Positions, seed: int) -> Floats:
    """Return keys whose largest are a sample in proportion to `weights`.

    This is Duffield, Lund and Thorup's priority sampling. A row is in the sample with chance
    `min(1, weight / t)`, where `t` is the largest key left out.
    """
    return weights * 2.0**64 / (tie_keys(positions, seed) + 1.0)


def drawn_by_weight(weights: Floats, limit: int) -> tuple[Positions, Floats]:
    """Draw rows by their weights, and return weights that make up for the rest."""
    rows = np.flatnonzero(weights)
    if len(rows) <= limit:
        return rows, weights[rows]
    keys = priorities(weights[rows], rows, seed=0)
    order = np.argsort(-keys)
    return rows[order[:limit]], np.maximum(weights[rows[order[:limit]]], keys[order[limit]])


def telling_columns(points: Matrix, targets: Floats) -> Positions:
    """Return all columns or, of a wide table, those that vary most with the labels."""
    if points.shape[1] <= _MOST_COLUMNS:
        return np.arange(points.shape[1])
    strength = snapped(abs(points.T @ (targets - targets.mean(axis=0))).sum(axis=1))
    return np.sort(np.argsort(-strength, kind="stable")[:_MOST_COLUMNS])


def snapped(values: Floats) -> Floats:
    """Round, so that the last bits cannot decide between equally good splits."""
    return np.round(values * 2**16) / 2**16
