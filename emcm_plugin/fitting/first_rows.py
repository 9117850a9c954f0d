"""Learn how to encode a query's rows from some of them, and encode those."""

from collections.abc import Sequence

from emcm_plugin.aliases import Mask, Placing, Positions, Table
from emcm_plugin.encoding.coordinates import Coordinates
from emcm_plugin.encoding.reader import Inputs, Reader
from emcm_plugin.encoding.rows import Rows
from emcm_plugin.encoding.unseen import LabelledLevels
from emcm_plugin.fitting.structure import Structure
from emcm_plugin.limits import check_size
from emcm_plugin.models.model import Model
from emcm_plugin.models.used_columns import input_columns
from emcm_plugin.pool.base import stored_width
from emcm_plugin.query.inputs import Query
from emcm_plugin.tables.containers import take_rows

_PREDICTED_AT_ONCE = 2**23  # rows times labelled rows, for which a kernel model holds 64 MB


def inputs_of(query: Query, reference: Table, place: Placing = None) -> Inputs:
    """Return what picks the model's inputs out of rows like these."""
    check_size(reference.shape[0], stored_width(reference), "columns")
    model = query.models[0] if query.models else None
    used: Positions | None = query.used_columns
    if used is None:
        used = input_columns(model, reference)
    elif len(used) == reference.shape[1]:
        used = None
    return Inputs(model, query.is_fitted, reference, used, place)


def read_first_rows(
    query: Query,
    inputs: Inputs,
    reference: Table,
    structure: Structure | None,
    members: Sequence[Model] = (),
    typical: Mask | None = None,
) -> tuple[Reader, Rows]:
    """Return a reader and the encoded reference rows, which start with any labelled ones.

    With no `structure`, the model is not asked.
    """
    n_rows, n_labelled = reference.shape[0], 0 if query.X is None else query.X.shape[0]
    table = inputs(reference)
    check_size(n_rows, max(stored_width(table), query.feature_width), "columns")
    check_size(n_rows, query.n_targets * max(len(members), 1), "targets")
    coordinates, cells = Coordinates.fit(table, typical)
    points, overshoot = coordinates.of_cells(cells, with_overshoot=True)
    seen = None
    if structure is not None and n_labelled:
        seen = LabelledLevels(take_rows(table, slice(n_labelled)), points[:n_labelled])
    wanted: dict[str, object] = {
        "keys": True,
        "overshoot": True,
        "predictions": structure is not None,
        "features": structure,
        "guesses": members,
        "is_unseen": seen,
    }
    reader = Reader(
        inputs,
        coordinates,
        [] if structure is None else query.models,
        members,
        frozenset(name for name, is_wanted in wanted.items() if is_wanted),
        bool(structure and structure.design),
        max(1, _PREDICTED_AT_ONCE // max(n_labelled, 1)),
        seen,
    )
    return reader, reader.completed(reference, table, points, overshoot, n_labelled)
