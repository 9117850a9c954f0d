"""The hypervolume of a Pareto front. Higher is better in every column."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import qmc

from emcm_plugin._typing import Floats
from emcm_plugin.batch.goal import non_dominated

SOBOL_POINTS = 2**14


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
