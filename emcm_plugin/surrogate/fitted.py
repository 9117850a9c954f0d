"""What a fitted SurrogateRegressor holds: one encoding, and a surrogate for each target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Table
from emcm_plugin.surrogate.coordinates import Coordinates
from emcm_plugin.surrogate.descriptors import Describer
from emcm_plugin.surrogate.factors import Factors
from emcm_plugin.surrogate.inputs import Inputs
from emcm_plugin.surrogate.kernel_parts import DescribedPart
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.knowledge import Knowledge
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.points import Points, Rows
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.transforms import Curve
from emcm_plugin.surrogate.unseen import LabelledLevels
from emcm_plugin.tables.containers import to_floats


class Encoding:
    """Encodes any rows as it learnt to from a regressor's labelled ones, `X`."""

    def __init__(self, X: Table, describers: dict[int, Describer]) -> None:
        knowledge = Knowledge(describers=describers)
        self.X = X
        self.describers = describers
        self.factors = Factors(knowledge, X, X.shape[0])
        self.inputs = Inputs(None, False, X, None, None, knowledge)
        inputs = self.inputs(X)
        self.coordinates, cells = Coordinates.fit(inputs)
        self.seen = LabelledLevels(inputs, Points(cells))
        self.labelled = Rows(self.factors(X, self.coordinates.of_cells(cells)[0]))

    def __call__(self, X: Table) -> Rows:
        if sparse.issparse(self.X):
            X = sparse.csr_matrix(to_floats(X))
        elif sparse.issparse(X):
            X = X.toarray()
        inputs = self.inputs(X)
        cells = self.coordinates.encoder(inputs)
        # On the cells, since the points lack the columns in which all labelled rows agree.
        is_unseen = self.seen.lacks(inputs, Points(cells))
        return Rows(self.factors(X, self.coordinates.of_cells(cells)[0]), is_unseen=is_unseen)

    def observations(self, labels: Floats, declared: tuple[float, float]) -> Observations:
        """Return the labelled rows with one target's labels."""
        positions = np.arange(len(labels))
        weights = np.ones(len(labels))
        return Observations.of(positions, self.labelled, labels[:, None], weights, None, declared)

    def stored_descriptors(self, given: Any) -> dict[Any, Any]:
        """Return `descriptors` as they were fitted. A query's own describers stay shared."""
        shared = given.values() if isinstance(given, Mapping) else ()
        names = getattr(self.X, "columns", range(self.X.shape[1]))
        return {
            names[position]: describer
            if any(describer is one for one in shared)
            else describer.source
            for position, describer in self.describers.items()
        }


@dataclass(frozen=True)
class TargetFit:
    """A regressor's calibrated surrogate of one target, and the encoding that it reads."""

    encoding: Encoding
    surrogate: Surrogate
    declared: tuple[float, float]

    @classmethod
    def from_kernels(
        cls,
        encoding: Encoding,
        labels: Floats,
        declared: tuple[float, float],
        curve: Curve | None,
        kernels: list[DefaultKernel],
    ) -> "TargetFit":
        """Condition on the labels in each kernel, the most probable first, and calibrate."""
        known = encoding.observations(labels, declared)
        best, *others = kernels
        surrogate = Surrogate.fit(known, known.transform(curve), best, best.noise)
        surrogate = surrogate.averaged(others).calibrated()
        unseen = encoding.seen.variance(np.arange(len(known)))
        return cls(encoding, replace(surrogate, unseen_variance=unseen), declared)

    @classmethod
    def from_state(cls, encoding: Encoding, state: dict[str, Any]) -> "TargetFit":
        """Condition on the stored labels again. Nothing is tuned."""
        curve = None if state["curve"] is None else Curve(**state["curve"])
        kernels = [_kernel_from_arrays(arrays) for arrays in state["kernels"]]
        return cls.from_kernels(encoding, state["y"], state["range"], curve, kernels)

    def state(self) -> dict[str, Any]:
        """Return the plain values that a pickle holds."""
        surrogate = self.surrogate
        curve = surrogate.transform.curve
        processes = surrogate.process, *surrogate.members
        return {
            "y": surrogate.known.labels[:, 0],
            "range": (surrogate.known.low, surrogate.known.high),
            "curve": None if curve is None else vars(curve),
            "kernels": [_kernel_as_arrays(process.kernel) for process in processes],
        }

    def for_query(self, known: Observations) -> Surrogate | None:
        """Return the surrogate, if it was fitted to these labels. It reads the rows' `features`."""
        surrogate = self.surrogate
        if not surrogate.known.says_as_much_as(known):
            return None
        process, *members = (
            one.in_kernel(_OnFeatures(one.kernel, self.encoding))
            for one in (surrogate.process, *surrogate.members)
        )
        return replace(surrogate, known=known, process=process, members=tuple(members))


def _kernel_as_arrays(kernel: Any) -> dict[str, Any]:
    return vars(kernel) | {"parts": [part.theta for part in kernel.parts]}


def _kernel_from_arrays(saved: dict[str, Any]) -> DefaultKernel:
    parts = tuple(DescribedPart(*part) for part in enumerate(saved.get("parts", ())))
    return replace(DefaultKernel(**saved), parts=parts)


class _OnFeatures:
    """A regressor's kernel, which places rows by the regressor's own coordinates."""

    def __init__(self, kernel: Any, encoding: Encoding) -> None:
        self.kernel = kernel
        self.encoding = encoding
        self.name = f"the model's own (SurrogateRegressor: {kernel.name})"
        self.between = kernel.between
        self.diagonal = kernel.diagonal

    def embed(self, rows: Rows) -> Any:
        return self.kernel.embed(self.encoding(rows.features))
