"""An outlier is a row with a cell far outside its column, that no label explains."""

from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Mask, Matrix, Positions, Table
from emcm_plugin._warnings import warn
from emcm_plugin.batch.sentinels import Sentinel, find_sentinels
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of
from emcm_plugin.surrogate.scaling import FENCE
from emcm_plugin.tables.distances import nearest

_GROUP = 5  # this many far rows close together are a kind of row, and no slip of the pen
_FEW_ROWS, _FEW_SHARE = 10, 0.02  # the larger is how many rows may be taken for slips
_MOSTLY = 0.75  # where this share of rows holds a sentinel value, they are the data


class Outliers(NamedTuple):
    """Masks over a problem's rows. Far rows that resemble a far label are in none."""

    is_outlier: Mask
    is_lone: Mask  # those few that resemble no other row
    has_sentinel: Mask  # those with a value such as -999


def sentinel_rows(sentinels: list[Sentinel], rows: Table) -> Mask:
    """Mark the rows that hold one of these sentinel values."""
    marks = np.zeros(rows.shape[0], dtype=bool)
    for sentinel in sentinels:
        marks[sentinel.rows] = True
    return marks & (marks.mean() < _MOSTLY)


def find_outliers(
    smooth: Matrix, overshoot: Matrix, has_sentinel: Mask, evidence: Positions
) -> Outliers:
    """Sort out the far rows, given the `evidence`: rows that have a label, or are known to matter.

    `overshoot` is how far each cell of the `smooth` points lay beyond its column's fences.
    """
    is_outlier = has_sentinel.copy()
    is_lone = np.zeros_like(has_sentinel)
    lengths = row_norms(overshoot)
    # Among many columns, one odd cell leaves a row no farther off than any two rows are.
    mean = np.asarray(smooth.mean(axis=0))
    typical = 2 * (row_norms(smooth, squared=True).mean() - (mean**2).sum())
    far = np.flatnonzero((lengths > 0) & ((FENCE + lengths) ** 2 > 2 * typical) & ~has_sentinel)
    overshoot = overshoot[far]
    radius = 1 + lengths[far] / 2
    alone, is_new = np.ones((2, len(far)), dtype=bool)
    if len(far) >= _GROUP:
        neighbours = NearestNeighbors(n_neighbors=_GROUP, algorithm="brute").fit(overshoot)
        alone = neighbours.kneighbors(overshoot)[0][:, -1] > radius
    most = max(_FEW_ROWS, int(_FEW_SHARE * len(is_lone)))
    alone[np.argsort(-radius, kind="stable")[most:]] = False
    is_known = np.isin(far, evidence)
    if is_known.any():
        is_new = nearest([overshoot], [overshoot[np.flatnonzero(is_known)]])[1] > radius**2
    is_lone[far] = alone & (is_new | is_known)
    is_outlier[far] = is_lone[far] | is_new
    return Outliers(is_outlier, is_lone, has_sentinel)


def unexpected_sentinels(
    rows: Table, used: Positions | None, models: list[Model]
) -> list[Sentinel]:
    """Return the likely sentinel values that no imputer or booster of the model was told of."""
    expected = [
        getattr(part, name, None)
        for model in models
        for part in parts_of([*model.steps, model.final])
        for name in ("missing_values", "missing")
    ]
    numbers = [value for value in expected if isinstance(value, int | float | np.number)]
    return [
        sentinel
        for sentinel in find_sentinels(rows, used)
        if not np.isclose(sentinel.value, numbers).any()
    ]


def warn_of_sentinels(sentinels: list[Sentinel]) -> None:
    """Name each likely sentinel and its columns."""
    columns: dict[float, list[str]] = {}
    for sentinel in sentinels:
        columns.setdefault(sentinel.value, []).append(repr(sentinel.column))
    places = [
        f"{value:.7g} in {'columns' if len(names) > 1 else 'column'} {', '.join(names[:20])}"
        for value, names in list(columns.items())[:10]
    ]
    if places:
        warn(
            f"Some cells look like a code for a missing value: {'; '.join(places)}. The model "
            "reads them as numbers, and their rows get only their share of the batch. If they are "
            "codes, replace them with NaN, or impute them."
        )
