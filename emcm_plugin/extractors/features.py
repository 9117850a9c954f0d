"""Resolve a model's extractor once, and check all that it returns."""

import numpy as np
from scipy import sparse
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Extractor, Floats, Matrix, Positions, Table
from emcm_plugin.extractors.registry import BUILT_INS, find_extractor
from emcm_plugin.extractors.trees import TreeFeatures, Unsupported
from emcm_plugin.models.model import Model, RefusedRows
from emcm_plugin.tables.containers import as_rows, to_floats
from emcm_plugin.tables.stacking import side_by_side

_HOW_TO_REGISTER = """\
No extractor knows the super features of {name}. Use emcm_batch_sampling or qbc_sampling, \
which take any regressor, or register an extractor:

    class MyPlugin:
        @emcm_plugin.hookimpl
        def emcm_feature_extractor(self, estimator):
            if isinstance(estimator, {name}):
                return my_function  # X -> array of shape (rows, features)

    emcm_plugin.register_extractor(MyPlugin())"""


class SuperFeatures:
    """One model's extractor. It needs no registry, so it can be sent to a worker.

    Attributes
    ----------
    width : int
        How many values it stores for a row.
    targets : array of int or None
        The target of each feature, or None where all targets share all features.
    """

    def __init__(self, plugin: str, extractor: Extractor, sample: Table) -> None:
        self.plugin, self.extractor = plugin, extractor
        self.is_built_in = _is_built_in(plugin)
        self.n_features: int | None = None
        phi = self(sample)
        self.n_features = phi.shape[1]
        self.width = phi.nnz // phi.shape[0] + 1 if sparse.issparse(phi) else phi.shape[1]
        self.targets: Positions | None = (
            extractor.targets if isinstance(extractor, TreeFeatures | _PerTarget) else None
        )

    def __call__(self, features: Table) -> Matrix:
        """Return the super features of what the final estimator sees."""
        try:
            output = self.extractor(features)
            phi = to_floats(output)
        except Unsupported:
            raise
        except Exception as error:
            raise RefusedRows(f"The extractor of plugin {self.plugin} failed: {error}") from error
        # A pipeline step may have returned an object of its own.
        n_rows = (getattr(features, "shape", None) or phi.shape or (0,))[0]
        if phi.ndim != 2 or phi.shape != (n_rows, self.n_features or phi.shape[1] or 1):
            raise ValueError(
                f"The extractor of plugin {self.plugin} returned shape {phi.shape} for {n_rows} "
                f"rows. It must return shape ({n_rows}, {self.n_features or 'n_features'})."
            )
        if not np.isfinite(phi.data if sparse.issparse(phi) else phi).all():
            raise ValueError(
                f"The extractor of plugin {self.plugin} returned NaN or infinity. Super features "
                "must be finite: impute or drop missing values in the rows, or mend the plugin."
            )
        # On every row, since a sample would miss some category or marker that the trees split on.
        if isinstance(self.extractor, TreeFeatures):
            self.extractor.verify(features, phi)
        return phi

    def squared_norms(self, features: Table) -> Floats:
        """Return ||phi||^2, as one column or as one for each target's own features."""
        phi = self(features)
        if self.targets is None or not self.targets.any():
            return np.asarray(row_norms(phi, squared=True))[:, None]
        parts = (phi[:, self.targets == target] for target in range(self.targets.max() + 1))
        return np.column_stack([row_norms(part, squared=True) for part in parts])


class _PerTarget:
    """The super features of a MultiOutputRegressor: those of its models, side by side."""

    def __init__(self, parts: list[tuple[Model, SuperFeatures]]) -> None:
        self.parts = parts
        self.targets = np.repeat(np.arange(len(parts)), [phi.n_features or 0 for _, phi in parts])

    def __call__(self, X: Table) -> Matrix:
        return side_by_side([phi(model.features(X)) for model, phi in self.parts])


def find_super_features(model: Model, rows: Table) -> SuperFeatures | None:
    """Return a model's super features, tried on `rows`, or None if no plugin serves it rightly."""
    try:
        return _resolved(model, rows)
    except Unsupported:
        return None


def require_super_features(model: Model, rows: Table) -> SuperFeatures:
    """Return a model's super features, or show how to register an extractor for it."""
    found = _resolved(model, rows)
    if found is None:
        raise TypeError(_HOW_TO_REGISTER.format(name=model.name))
    return found


def _resolved(model: Model, rows: Table) -> SuperFeatures | None:
    found = find_extractor(model.final)
    if found is None and not isinstance(model.final, MultiOutputRegressor):
        return None
    with model.reading("the pool"):
        sample = model.features(rows)
    is_ours = found is None or _is_built_in(found[0])
    if is_ours and (isinstance(sample, list) or as_rows(sample, rows.shape[0]) is None):
        return None
    if found is not None:
        return SuperFeatures(*found, sample)
    parts = []
    for inner in map(Model, model.final.estimators_):
        phi = _resolved(inner, sample)
        if phi is None:
            return None
        parts.append((inner, phi))
    return SuperFeatures(parts[0][1].plugin, _PerTarget(parts), sample)


def _is_built_in(plugin: str) -> bool:
    return any(plugin == module.__name__ for module in BUILT_INS)
