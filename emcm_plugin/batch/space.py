"""Place any rows in one space whose distances do not depend on the columns' units."""

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from emcm_plugin.aliases import Estimator, Matrix, Table
from emcm_plugin.models.learners import transformed
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import seed_in_place
from emcm_plugin.models.quiet import quietly
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.roles import Mask
from emcm_plugin.tables.containers import copy_of, is_numeric
from emcm_plugin.tables.coordinates import Encoder
from emcm_plugin.tables.scaling import Scaler, Unitless, stored_cells

# Round numbers that admit MACCS keys, Morgan counts and one-hot reaction tables.
_LEAST_BITS, _MOST_SET, _MOST_MEAN_COUNT = 32, 0.5, 10


class Space:
    """An encoder and a scaler, fitted once to what a model sees of some reference rows.

    Fingerprints keep their own geometry: they become the sparse square roots of their counts.
    """

    def __init__(self, reference: Table, is_typical: Mask) -> None:
        self.encoder = Encoder(reference)
        points = self.encoder(reference)
        self.is_fingerprint = looks_like_fingerprints(points)
        if not self.is_fingerprint:
            self.scaler = Scaler(points if is_typical.all() else points[np.flatnonzero(is_typical)])

    def __call__(self, features: Table) -> Unitless:
        """Return one point for each row."""
        points = self.encoder(features)
        if not self.is_fingerprint:
            return self.scaler(points)
        roots = abs(sparse.csr_matrix(points)).sqrt()
        return Unitless(roots, roots, np.zeros(roots.shape[0]))


def looks_like_fingerprints(points: Matrix) -> bool:
    """Tell whether these are many columns of small counts, mostly zero."""
    n_rows, n_columns = points.shape
    if n_columns < _LEAST_BITS:
        return False
    values = stored_cells(points)[0]
    values = values[values != 0]
    return bool(
        0 < len(values) <= _MOST_SET * n_rows * n_columns
        and ((values > 0) & (values % 1 == 0)).all()
        and points.sum(axis=0).max() <= _MOST_MEAN_COUNT * n_rows
    )


def featurisers(query: Query, rows: Table) -> list[Model]:
    """Return the models whose steps make features of the rows: the learner's, if it is fitted.

    Before that, text such as SMILES has no geometry, so a copy of the steps is fitted to the rows.
    """
    if query.is_fitted or not query.models or not query.models[0].steps or is_numeric(rows):
        return query.models if query.is_fitted else []
    try:
        with quietly():
            pipeline: Estimator = make_pipeline(*clone(query.models[0].steps), "passthrough")
            seed_in_place(pipeline, 0)
            models = [Model(pipeline.fit(copy_of(rows)))]
            transformed(models, rows[:1])
    except Exception:  # a step may need labels, and then the rows are used as they are
        return []
    return models
