"""Pick the model's inputs out of raw rows."""

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from emcm_plugin._typing import Placing, Positions, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.models.model import Model, transform_rows
from emcm_plugin.models.parts import seed_in_place
from emcm_plugin.surrogate.knowledge import Knowledge
from emcm_plugin.tables.containers import copy_of, is_numeric, take_columns, take_rows, to_pandas
from emcm_plugin.tables.encoder import column_numbers
from emcm_plugin.tables.row_keys import Experiments
from emcm_plugin.tables.values import as_text


class Inputs:
    """The raw columns that the model reads, less those of which there is `knowledge`.

    A pipeline's own features may have been learnt from the labels, or be blind to a level that no
    label has. So they stand in only for cells that nothing else can read, such as SMILES.
    `model` is None if it has no steps that make features.
    `place` puts columns on the scales that a search space gives them.

    Attributes
    ----------
    columns : array of int or None
        Their positions, unless they are all.
    free_text : array of int
        The positions of those that hold text or objects that hardly repeat.
    """

    def __init__(
        self,
        model: Model | None,
        is_fitted: bool,
        reference: Table,
        used: Positions | None,
        place: Placing,
        knowledge: Knowledge,
    ) -> None:
        known = np.array([*knowledge.context, *knowledge.describers], dtype=np.intp)
        every = np.arange(reference.shape[1] if len(reference.shape) > 1 else 1)
        self.place = place
        self.columns = used
        if knowledge:
            used = None if used is None else np.union1d(used, known)
            self.columns = np.setdiff1d(every if used is None else used, known)
        self.experiments = Experiments(reference, used, knowledge.spellers)
        found = free_text_columns(self._own(reference))
        self.free_text: Positions = found if self.columns is None else self.columns[found]
        self.featurisers: list[Model] = []
        if model and len(found):
            fitted = model if is_fitted else _fitted_without_labels(model, reference)
            self.featurisers = [fitted] if fitted else []

    def __call__(self, rows: Table) -> Table:
        """Return the inputs of raw rows."""
        if self.featurisers:
            return transform_rows(self.featurisers, rows)
        return self.place(self._own(rows)) if self.place else self._own(rows)

    def _own(self, rows: Table) -> Table:
        return rows if self.columns is None else take_columns(rows, self.columns)


def _fitted_without_labels(model: Model, rows: Table) -> Model | None:
    try:
        with quietly():
            pipeline = make_pipeline(*clone(model.steps), "passthrough")
            seed_in_place(pipeline, 0)
            fitted = Model(pipeline.fit(copy_of(rows)))
            transform_rows([fitted], take_rows(rows, slice(1)))
    except Exception:  # a step may need labels, and then the rows are used as they are
        return None
    return fitted


def free_text_columns(rows: Table) -> Positions:
    """Return the columns that hold free text or objects, whose levels would say nothing."""
    if is_numeric(rows):
        return np.arange(0)
    return np.flatnonzero(
        [
            column_numbers(column) is None and len(np.unique(as_text(column))) > len(column) / 2
            for _, column in to_pandas(rows).items()
        ]
    )
