"""Pareto fronts and their hypervolume. Higher is better in every column."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import qmc

from emcm_plugin._typing import Floats

SOBOL_POINTS = 2**14


def non_dominated(points: ArrayLike) -> NDArray[np.bool_]:
    """Mark the rows that no other row dominates. Copies all stay; a row with NaN never does."""
    values = np.asarray(points, dtype=float)
    mask = np.zeros(len(values), dtype=bool)
    left = np.flatnonzero(~np.isnan(values).any(axis=1))
    # In descending lexicographic order, no row dominates an earlier one.
    left = left[np.lexsort(-values[left].T[::-1])]
    while len(left):
        rows = values[left]
        mask[left[(rows == rows[0]).all(axis=1)]] = True
        left = left[(rows > rows[0]).any(axis=1)]
    return mask


def reference_point(points: Floats) -> Floats:
    """Return a point below the whole front, so that its ends count, and below a typical row."""
    front = points[non_dominated(points)]
    return np.minimum(front.min(axis=0) - 0.1 * np.ptp(front, axis=0), np.median(points, axis=0))


def hypervolume(points: ArrayLike, reference: ArrayLike) -> float:
    """Return the volume above `reference` that the rows of `points` dominate.

    It is exact for up to three columns, and beyond that a repeatable quasi-Monte Carlo estimate.
    """
    corner = np.atleast_1d(np.asarray(reference, dtype=float))
    boxes = np.asarray(points, dtype=float).reshape(-1, len(corner)) - corner
    boxes = boxes[(boxes > 0).all(axis=1)]
    if len(boxes) == 0:
        return 0.0
    if len(corner) == 1:
        return float(boxes.max())
    boxes = boxes[np.argsort(-boxes[:, 0])]
    if len(corner) == 2:
        return _area(boxes)
    boxes = boxes[non_dominated(boxes)]
    if len(corner) > 3:
        return _sampled_volume(boxes)
    levels = np.unique(boxes[:, 2])
    areas = [_area(boxes[boxes[:, 2] >= level]) for level in levels]
    return float(np.diff(levels, prepend=0.0) @ areas)


def _area(boxes: Floats) -> float:
    """Return the area under the staircase of the first two columns, given widest first."""
    return float(boxes[:, 0] @ np.diff(np.maximum.accumulate(boxes[:, 1]), prepend=0.0))


def _sampled_volume(boxes: Floats) -> float:
    """Add up what each box adds to the larger ones, from points drawn within that box.

    Points drawn in one box around them all would mostly miss a front of many objectives.
    """
    volumes = boxes.prod(axis=1)
    order = np.argsort(-volumes, kind="stable")
    boxes = boxes[order]
    volumes = volumes[order]
    unit = qmc.Sobol(boxes.shape[1], scramble=False).random(SOBOL_POINTS)
    total = 0.0
    for place, (box, volume) in enumerate(zip(boxes, volumes, strict=True)):
        # A box gets points by its volume, in powers of two, which keep a Sobol set balanced.
        count = 2 ** int(np.ceil(np.log2(max(64, SOBOL_POINTS * volume / volumes.sum()))))
        sample = (unit[:count] + 0.5 / count) * box
        covered = np.ones((count, place), dtype=bool)
        for column in range(len(box)):
            covered &= sample[:, [column]] <= boxes[:place, column]
        total += volume * (1 - covered.any(axis=1).mean())
    return float(total)
