"""Tell junk from rare rows among those that lie far outside the rest."""

from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import row_norms

from emcm_plugin.aliases import Positions, Table
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of
from emcm_plugin.selection.distances import nearest
from emcm_plugin.selection.roles import Mask
from emcm_plugin.tables.codes import Code, find_codes
from emcm_plugin.tables.scaling import FENCE, Unitless
from emcm_plugin.warning import warn

# Round numbers, not tuned.
_FEW_ROWS, _FEW_SHARE = 10, 0.02  # the larger is how many rows may be taken for strays
_GROUP = 5  # this many far rows close together are no strays


class FarRows(NamedTuple):
    """Two masks over a problem's rows. Far rows that resemble a far label are in neither."""

    is_stray: Mask  # a few lone rows, which are picked last
    is_rationed: Mask  # rows with a code, and far groups with no label: they get their share


def sort_far_rows(inputs: Unitless, is_coded: Mask, evidence: Positions) -> FarRows:
    """Sort the far rows, given the `evidence`: rows that have a label, or are known to matter."""
    is_stray, is_rationed = np.zeros_like(is_coded), is_coded.copy()
    far = np.flatnonzero((inputs.excess > 0) & ~is_coded)
    if not len(far):
        return FarRows(is_stray, is_rationed)
    overshoot = inputs.points[far] - inputs.clipped[far]
    lengths = row_norms(overshoot)
    # Among many columns, one odd cell leaves a row no farther off than any two rows are.
    mean = np.asarray(inputs.clipped.mean(axis=0))
    typical = 2 * (row_norms(inputs.clipped, squared=True).mean() - (mean**2).sum())
    kept = np.flatnonzero((FENCE + lengths) ** 2 > 2 * typical)
    far, overshoot, radius = far[kept], overshoot[kept], 1 + lengths[kept] / 2
    is_lone = np.ones(len(far), dtype=bool)
    if len(far) >= _GROUP:
        neighbours = NearestNeighbors(n_neighbors=_GROUP, algorithm="brute").fit(overshoot)
        is_lone = neighbours.kneighbors(overshoot)[0][:, -1] > radius
    is_lone[
        np.argsort(-radius, kind="stable")[max(_FEW_ROWS, int(_FEW_SHARE * len(is_coded))) :]
    ] = False
    is_known = np.isin(far, evidence)
    is_new = np.ones(len(far), dtype=bool)
    if is_known.any():
        is_new = nearest([overshoot], [overshoot[np.flatnonzero(is_known)]])[1] > radius**2
    is_stray[far] = is_lone & (is_new | is_known)
    is_rationed[far] = is_new & ~is_lone
    return FarRows(is_stray, is_rationed)


def unexpected_codes(rows: Table, models: list[Model]) -> list[Code]:
    """Return likely missing-value codes that no imputer or booster of the model was told of."""
    expected = [
        getattr(part, name, None)
        for model in models
        for part in parts_of([*model.steps, model.core])
        for name in ("missing_values", "missing")
    ]
    numbers = [value for value in expected if isinstance(value, int | float | np.number)]
    return [code for code in find_codes(rows) if not np.isclose(code.value, numbers).any()]


def warn_of_codes(codes: list[Code]) -> None:
    """Name each likely code and its columns."""
    columns: dict[float, list[str]] = {}
    for code in codes:
        columns.setdefault(code.value, []).append(repr(code.column))
    places = [
        f"{value:.7g} in column{'s' * (len(names) > 1)} {', '.join(names[:20])}"
        for value, names in list(columns.items())[:10]
    ]
    if places:
        warn(
            f"Some cells look like a code for a missing value: {'; '.join(places)}. The model "
            "reads them as numbers, and their rows get only their share of the batch. If they are "
            "codes, replace them with NaN, or impute them."
        )
