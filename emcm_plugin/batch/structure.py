"""Find out how the user's model learns: in a kernel, in a linear design, or in neither."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.multioutput import MultiOutputRegressor

from emcm_plugin._typing import Floats, Table
from emcm_plugin.extractors.super_features import SuperFeatures, find_super_features
from emcm_plugin.models.model import Model
from emcm_plugin.strategies.query import Query
from emcm_plugin.surrogate.fitted import TargetFit
from emcm_plugin.surrogate.model_kernels import ModelKernel, built_in_kernel, plugin_kernel
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.regressor import SurrogateRegressor, target_fits
from emcm_plugin.tables.containers import is_numeric, take_rows, to_floats
from emcm_plugin.tables.distances import dot_products
from emcm_plugin.tables.encoder import stored_cells
from emcm_plugin.tables.schema import Schema

_TRIED_ROWS = 32  # one curvature among them is enough


@dataclass(frozen=True)
class OwnKernel:
    """The kernel in which the user's model learns, or the `part` of it that serves one target."""

    own: ModelKernel
    part: Model | None = None

    @property
    def name(self) -> str:
        """What it is, for the log."""
        return f"the model's own ({self.own.source})"

    def embed(self, rows: Rows) -> Any:
        """Embed what the final estimator sees."""
        return self.own.embed(self.part.features(rows.features) if self.part else rows.features)

    def between(self, A: Any, B: Any) -> Floats:
        """Return the covariance of each row of `A` with each of `B`."""
        starts = range(0, A.shape[0], 128)  # bounds the kernel's temporary arrays
        values = np.empty((A.shape[0], B.shape[0]))
        for start in starts:
            values[start : start + 128] = self.own.between(
                take_rows(A, slice(start, start + 128)), B
            )
        return values

    def diagonal(self, A: Any, n_rows: int) -> Floats:
        """Return each row's variance."""
        chunks = (take_rows(A, slice(start, start + 128)) for start in range(0, n_rows, 128))
        return np.concatenate([self.own.between(rows, rows).diagonal() for rows in chunks])


@dataclass(frozen=True)
class Structure:
    """What a fitted model offers.

    Attributes
    ----------
    kernels : tuple
        None, one for all outputs, or one for each.
    design : SuperFeatures or None
        A linear model's super features.
    regressors : tuple
        Each output's fit, if the model is a SurrogateRegressor.
    """

    kernels: tuple[OwnKernel, ...] = ()
    design: SuperFeatures | None = None
    regressors: tuple[TargetFit, ...] = ()

    @classmethod
    def of(cls, query: Query) -> "Structure":
        """Ask the plugins, whose word counts before a built-in kernel."""
        with query.naming_rows():
            return cls._of_model(query.models[0], query.probe, query.X)

    @classmethod
    def _of_model(cls, model: Model, probe: Table, training: Table | None) -> "Structure":
        is_split = isinstance(model.final, MultiOutputRegressor)
        parts = [Model(part) for part in model.final.estimators_] if is_split else [model]
        kernels = [plugin_kernel(part.final) for part in parts]
        if not all(kernels):
            own = [part.estimator for part in parts] if is_split else [model.final]
            if all(isinstance(part, SurrogateRegressor) for part in own):
                return cls(regressors=tuple(fit for part in own for fit in target_fits(part)))
            phi = find_super_features(model, probe)
            rows = probe if training is None else training
            if phi is not None:
                return cls._of_super_features(model, phi, probe, rows)
            kernels = [built_in_kernel(part.final) for part in parts]
        pairs = zip(kernels, parts, strict=True)
        found = tuple(OwnKernel(k, part if is_split else None) for k, part in pairs if k)
        return cls(found if len(found) == len(parts) else ())

    @classmethod
    def _of_super_features(
        cls, model: Model, phi: SuperFeatures, probe: Table, training: Table
    ) -> "Structure":
        is_ours = phi.is_built_in and phi.targets is not None
        if is_ours and not isinstance(model.final, MultiOutputRegressor):  # trees
            return cls()
        tried = np.linspace(0, training.shape[0] - 1, _TRIED_ROWS).astype(int)
        rows = take_rows(training, tried) if training.shape[0] > probe.shape[0] else probe
        features = model.features(rows)
        if _is_affine(phi, features):
            return cls(design=phi)
        if is_ours or _add_up(phi(features), model.predict(rows)):
            return cls()
        return cls((OwnKernel(ModelKernel(f"gradients from {phi.plugin}", dot_products, phi)),))

    def __bool__(self) -> bool:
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
