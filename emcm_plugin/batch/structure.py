"""Find out how the user's model learns: in a kernel, in a linear design, or in neither."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.multioutput import MultiOutputRegressor

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin.batch.model_kernel import ModelKernel, UserRegressor
from emcm_plugin.extractors.linear import LinearFeatures
from emcm_plugin.extractors.super_features import SuperFeatures, find_super_features
from emcm_plugin.models.model import Model
from emcm_plugin.strategies.query import Query
from emcm_plugin.surrogate.regressor import SurrogateRegressor
from emcm_plugin.tables.containers import is_numeric, take_rows, to_floats
from emcm_plugin.tables.distances import dot_products
from emcm_plugin.tables.encoder import stored_cells
from emcm_plugin.tables.schema import Schema

_TRIED_ROWS = 32  # one curvature among them is enough


@dataclass(frozen=True)
class Structure:
    """What a fitted model says of how it learns. Most say nothing.

    Attributes
    ----------
    kernels : tuple
        The model's own: one for all outputs, or one for each.
    design : SuperFeatures or None
        A linear model's super features.
    regressors : tuple
        One for each output, if the model is a SurrogateRegressor.
    """

    kernels: tuple[ModelKernel, ...] = ()
    design: SuperFeatures | None = None
    regressors: tuple[UserRegressor, ...] = ()

    @classmethod
    def of(cls, query: Query) -> "Structure":
        """Ask the plugins for a kernel or super features, whose word counts before the model's."""
        model = query.models[0]
        is_split = isinstance(model.final, MultiOutputRegressor)
        estimators = model.final.estimators_ if is_split else [model.final]

        def kernels_by(find: Callable[[Estimator], ModelKernel | None]) -> tuple[ModelKernel, ...]:
            kernels = []
            for part in map(Model, estimators):
                kernel = find(part.final)
                if kernel is None:
                    return ()
                kernels.append(kernel.after(part) if is_split else kernel)
            return tuple(kernels)

        if kernels := kernels_by(ModelKernel.from_hook):
            return cls(kernels=kernels)
        if all(isinstance(each, SurrogateRegressor) for each in estimators):
            targets = [
                (each, target) for each in estimators for target in range(len(each.processes_))
            ]
            return cls(regressors=tuple(UserRegressor(*pair) for pair in targets))
        with query.naming_rows():
            structure = cls._of_super_features(model, query)
        return structure if structure.needs_features else cls(kernels_by(ModelKernel.from_process))

    @classmethod
    def _of_super_features(cls, model: Model, query: Query) -> "Structure":
        phi = find_super_features(model, query.probe, query.typical_rows)
        if phi is None:
            return cls()
        is_split = isinstance(model.final, MultiOutputRegressor)
        if phi.is_built_in and not (is_split or isinstance(phi.extractor, LinearFeatures)):
            return cls()
        rows = query.probe
        if query.X is not None and query.X.shape[0] > rows.shape[0]:
            rows = take_rows(query.X, np.linspace(0, query.X.shape[0] - 1, _TRIED_ROWS, dtype=int))
        features = model.features(rows)
        if _is_affine(phi, features):
            return cls(design=phi)
        if phi.is_built_in or _add_up(phi(features), model.predict(rows)):
            return cls()
        name = f"the model's own (gradients from plugin {phi.plugin})"
        return cls(kernels=(ModelKernel(name, dot_products, (phi,)),))

    @property
    def needs_features(self) -> bool:
        """Whether anything reads what the model's final estimator sees."""
        return bool(self.kernels or self.design or self.regressors)


def _is_affine(phi: SuperFeatures, features: Table) -> bool:
    """Tell whether, halfway between two rows, the super features are halfway too."""
    if len(features.shape) != 2 or features.shape[0] < 2 or not is_numeric(features):
        return False
    ends = to_floats(features).copy()
    np.nan_to_num(stored_cells(ends)[0], copy=False, posinf=0, neginf=0)
    form = Schema(take_rows(features, slice(1)))
    try:
        at_ends, halfway = (phi(form.conform(x)) for x in (ends, (ends[1:] + ends[:-1]) / 2))
    except ValueError:  # such as an extractor that takes only whole numbers
        return False
    curvature = abs(halfway - (at_ends[1:] + at_ends[:-1]) / 2).max()
    return bool(curvature <= 1e-5 * abs(at_ends[1:] - at_ends[:-1]).max())


def _add_up(design: Floats, predictions: Floats) -> bool:
    """Tell whether super features sum to the prediction, as trees' do and gradients do not."""
    total = np.asarray(design.sum(axis=1)).ravel()
    # By rank, since a link or a target transformer may follow the sum.
    steps = np.diff(total[np.argsort(predictions.sum(axis=1))])
    return bool(steps.min(initial=0) >= -1e-4 * np.ptp(total))
