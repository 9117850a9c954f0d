"""Find a model's extractor once, and check all the super features that it returns."""

import logging
from functools import cache

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Matrix, Positions, Table
from emcm_plugin.extractors import linear
from emcm_plugin.extractors.ensembles import MemberFeatures, ResampledFeatures, TypicalRows
from emcm_plugin.extractors.linear import LinearFeatures
from emcm_plugin.extractors.registry import Offer, find_extractor
from emcm_plugin.extractors.trees import TreeFeatures, UnsupportedModel
from emcm_plugin.models.model import Model, RefusedRows
from emcm_plugin.models.wrappers import Wrapped
from emcm_plugin.tables.containers import as_rows, stored_width, to_floats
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

logger = logging.getLogger(__name__)


class SuperFeatures:
    """One model's extractor. It needs no registry, so it can be sent to a worker.

    Attributes
    ----------
    width : int
        How many values it stores for a row.
    targets : array of int or None
        The target of each feature, or None where all targets share all features.
    """

    def __init__(self, offer: Offer, sample: Table) -> None:
        self.plugin = offer.plugin
        self.extractor = offer.function
        self.is_built_in = offer.is_built_in
        self.n_features: int | None = None
        phi = self(sample)
        self.n_features = phi.shape[1]
        self.width = stored_width(phi)
        self.targets: Positions | None = None
        if isinstance(self.extractor, TreeFeatures | _WrappedFeatures):
            self.targets = self.extractor.targets
        elif isinstance(self.extractor, ResampledFeatures):
            n_targets = self.n_features // len(self.extractor.members)
            self.targets = np.arange(self.n_features) % n_targets

    def __call__(self, features: Table, predictions: Floats | None = None) -> Matrix:
        """Return the super features of what the final estimator sees.

        The model's `predictions` for these rows, if they are at hand, make the check quicker.
        """
        phi = self.unverified(features)
        # On every row, since a sample would miss some category or marker that the trees split on.
        if isinstance(self.extractor, TreeFeatures):
            self.extractor.verify(features, phi, predictions)
        return phi

    def unverified(self, features: Table) -> Matrix:
        """Return the super features, without checking that trees' add up to the prediction."""
        try:
            phi = to_floats(self.extractor(features))
        except UnsupportedModel:
            raise
        except Exception as error:  # another author's extractor may raise anything
            raise RefusedRows(f"The extractor of plugin {self.plugin} failed: {error}") from error
        self._check_shape(phi, features)
        if not np.isfinite(phi.data if sparse.issparse(phi) else phi).all():
            raise ValueError(
                f"The extractor of plugin {self.plugin} returned NaN or infinity. Super features "
                "must be finite: impute or drop missing values in the rows, or mend the plugin."
            )
        return phi

    def _check_shape(self, phi: Matrix, features: Table) -> None:
        # A pipeline step may have returned an object of its own, which has no shape.
        n_rows, *_ = getattr(features, "shape", None) or phi.shape or (0,)
        if phi.ndim == 2 and phi.shape[0] == n_rows:
            if phi.shape[1] > 0 and self.n_features in (None, phi.shape[1]):
                return
        raise ValueError(
            f"The extractor of plugin {self.plugin} returned shape {phi.shape} for {n_rows} "
            f"rows. It must return shape ({n_rows}, {self.n_features or 'n_features'})."
        )

    def squared_norms(self, features: Table, predictions: Floats | None = None) -> Floats:
        """Return ||phi||^2, as one column or as one for each target's own features."""
        phi = self(features, predictions)
        if self.targets is None or not self.targets.any():
            return np.asarray(row_norms(phi, squared=True))[:, None]
        parts = (phi[:, self.targets == target] for target in range(self.targets.max() + 1))
        return np.column_stack([row_norms(part, squared=True) for part in parts])


class _WrappedFeatures:
    """The super features of a wrapper: those of the models inside it, side by side."""

    def __init__(self, wrapped: Wrapped, parts: list[SuperFeatures]) -> None:
        self.wrapped = wrapped
        self.parts = parts
        self.targets = parts[0].targets
        if len(parts) > 1:
            counts = [phi.n_features or 0 for phi in parts]
            self.targets = np.repeat(np.arange(len(parts)), counts)

    def __call__(self, X: Table) -> Matrix:
        each = zip(self.parts, self.wrapped.models, self.wrapped.inputs(X), strict=True)
        return side_by_side([phi(model.features(rows)) for phi, model, rows in each])


def find_super_features(model: Model, rows: Table, typical: TypicalRows) -> SuperFeatures | None:
    """Return a model's super features, tried on `rows`, or None if no plugin serves it rightly."""
    try:
        return _resolve(model, rows, typical)
    except UnsupportedModel:
        return None


def require_super_features(model: Model, rows: Table, typical: TypicalRows) -> SuperFeatures:
    """Return a model's super features, or show how to register an extractor for it."""
    found = _resolve(model, rows, typical)
    if found is None:
        raise TypeError(_HOW_TO_REGISTER.format(name=model.name))
    return found


def _resolve(model: Model, rows: Table, typical: TypicalRows) -> SuperFeatures | None:
    offer = find_extractor(model.final)
    wrapped = Wrapped(model.final)
    if offer is None and not wrapped.models:
        return None
    with model.reading("the pool"):
        sample = model.features(rows)
    is_table = not isinstance(sample, list) and as_rows(sample, rows.shape[0]) is not None
    # The linear plugin makes its offer without seeing any rows.
    if offer is not None and isinstance(offer.function, LinearFeatures):
        if not (is_table and offer.function.matches(sample)):
            offer = find_extractor(model.final, without=linear)
    # Only another author's extractor can read a step's own kind of object.
    if not is_table and (offer is None or offer.is_built_in):
        return None

    def typical_features() -> Table:
        return model.features(typical())

    if offer is None:
        is_thin = wrapped.predicts_as_wrapper(sample)
        return _resolve_inside(wrapped, sample, typical_features) if is_thin else None
    if isinstance(offer.function, MemberFeatures):
        with model.reading("the pool"):
            offer.function.fit(typical_features)
    logger.info("The super features of %s come from plugin %s.", model.name, offer.plugin)
    return SuperFeatures(offer, sample)


def _resolve_inside(wrapped: Wrapped, sample: Table, typical: TypicalRows) -> SuperFeatures | None:
    typical_inputs = cache(lambda: list(wrapped.inputs(typical())))
    parts = []
    for index, rows in enumerate(wrapped.inputs(sample)):
        phi = _resolve(wrapped.models[index], rows, lambda at=index: typical_inputs()[at])
        if phi is None:
            return None
        parts.append(phi)
    offer = Offer(parts[0].plugin, _WrappedFeatures(wrapped, parts), parts[0].is_built_in)
    return SuperFeatures(offer, sample)
