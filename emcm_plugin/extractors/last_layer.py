"""Super features of PyTorch's and Keras's networks: what the last linear layer sees.

They are recorded while the estimator's own `predict` runs, so that the wrapper, the form of the
inputs and the device do not matter.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from emcm_plugin._typing import Estimator, Floats, LayerListener, Table
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.extractors.trees import UnsupportedModel
from emcm_plugin.models.keras import is_keras_model, watching_keras
from emcm_plugin.models.parts import quirks_of
from emcm_plugin.models.pytorch import is_torch_module, watching_torch
from emcm_plugin.tables.containers import take_rows


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> "WatchedLayer | None":
    """Serve a Keras model or a PyTorch module, or an estimator that holds exactly one."""
    return WatchedLayer(estimator) if len(_networks_in(estimator)) == 1 else None


def _networks_in(estimator: Estimator) -> list[Any]:
    """Return the distinct networks that have weights, and are no part of another."""
    attributes = getattr(estimator, "__dict__", {})
    # A fitted network counts before the one in the settings, from which it may have been copied.
    fitted = [value for name, value in attributes.items() if name.endswith("_")]
    for values in ([estimator], fitted, attributes.values()):
        found = {id(value): value for value in values if _has_weights(value)}
        if found:
            modules = filter(is_torch_module, found.values())
            inner = {id(layer) for module in modules for layer in list(module.modules())[1:]}
            return [network for key, network in found.items() if key not in inner]
    return []


def _has_weights(value: Any) -> bool:
    if is_torch_module(value):  # a loss is a module too
        return next(value.parameters(), None) is not None
    return is_keras_model(value)


class WatchedLayer:
    """The gradient of a network's raw prediction with respect to its last bias and weights."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator
        (self.network,) = _networks_in(estimator)
        self.watch = watching_keras if is_keras_model(self.network) else watching_torch
        self.last: Any = None  # the layer, once it is known

    def __reduce__(self) -> tuple[Any, ...]:
        # Networks are copied by saving them, so the copy's layers must be found again.
        return WatchedLayer, (self.estimator,)

    def __call__(self, X: Table) -> Floats:
        """Return a 1 if the layer has a bias, and then its inputs."""
        if self.last is None:  # two rows show it, so that no other layer's inputs need be kept
            layers: list[Any] = [None]
            self._predict(take_rows(X, slice(2)), lambda layer, _: layers.append(layer))
            self.last = layers[-1]
        batches: list[Floats] = []

        def keep(layer: Any, inputs: Callable[[], Any]) -> None:
            if layer is self.last:
                batch = inputs()
                batches.append(batch.reshape(len(batch), -1))

        self._predict(X, keep)
        if sum(map(len, batches)) != X.shape[0]:
            raise UnsupportedModel(
                f"The network of {type(self.estimator).__name__} has no last linear layer that "
                "sees each row once. Register an extractor of your own, or use qbc_sampling."
            )
        has_bias = getattr(self.last, "bias", None) is not None
        return np.column_stack([np.ones((X.shape[0], int(has_bias))), np.concatenate(batches)])

    def _predict(self, X: Table, notify: LayerListener) -> None:
        thread = threading.get_ident()

        def notify_of_own(layer: Any, inputs: Callable[[], Any]) -> None:
            if threading.get_ident() == thread:  # others may be using the network too
                notify(layer, inputs)

        try:
            with self.watch(self.network, notify_of_own):
                self.estimator.predict(X, **quirks_of(self.estimator).quiet_arguments())
        except MemoryError:
            raise
        except Exception as error:  # strategies that need no super features then go on without
            raise UnsupportedModel(
                f"{type(self.estimator).__name__} cannot predict while its last layer is watched: "
                f"{error} Register an extractor of your own, or use qbc_sampling."
            ) from error
