"""What Keras models, and SciKeras's estimators, need."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import itemgetter
from typing import Any

import joblib
import numpy as np
from sklearn.utils import gen_batches

from emcm_plugin._typing import LayerListener
from emcm_plugin._validation import is_instance
from emcm_plugin.models.libraries import Quirks
from emcm_plugin.tables.containers import to_dense

_ROWS_AT_ONCE = 1024  # a round number, which bounds the activations that are held
_shadowing = threading.RLock()


def is_keras_model(value: Any) -> bool:
    """Tell whether this is a Keras model."""
    return is_instance(value, "keras", "Model")


@contextmanager
def watching_keras(network: Any, notify: LayerListener) -> Iterator[None]:
    """Report each of a model's dense layers that runs in the block.

    Keras has no hooks, and its `predict` runs a compiled graph. So for the length of the block,
    the layers' `call` is shadowed, and `predict` calls the model directly.
    """
    keras = sys.modules["keras"]
    as_array = keras.ops.convert_to_numpy

    def call(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        notify(layer, lambda: as_array(inputs))
        return type(layer).call(layer, inputs, *args, **kwargs)

    def predict(x: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = keras.tree.map_structure(to_dense, x)
        n_rows = len(keras.tree.flatten(inputs)[0])
        outputs = []
        for rows in gen_batches(n_rows, _ROWS_AT_ONCE):
            batch = keras.tree.map_structure(itemgetter(rows), inputs)
            outputs.append(keras.tree.map_structure(as_array, network(batch, training=False)))
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *outputs)

    dense = [layer for layer in network._flatten_layers() if isinstance(layer, keras.layers.Dense)]
    shadows = [(network, "predict", predict), *((one, "call", partial(call, one)) for one in dense)]
    with _shadowing, ExitStack() as undo:
        for owner, name, function in shadows:
            attributes = vars(owner)
            if name in attributes:
                undo.callback(attributes.__setitem__, name, attributes[name])
            else:
                undo.callback(attributes.pop, name)
            attributes[name] = function
        yield


class SciKerasQuirks(Quirks):
    """KerasRegressor, which draws a progress bar even to predict."""

    def quiet_arguments(self) -> dict[str, Any]:
        return {"verbose": 0}


class KerasQuirks(SciKerasQuirks):
    """A model, whose `fit` goes on from its weights and its optimiser's state."""

    holds_weights = True

    def attributes(self, part: Any) -> dict[str, Any]:
        return {}

    def held(self, part: Any) -> list[Any]:
        return list(part.weights)

    def weight_hashes(self, part: Any) -> list[str]:
        return [joblib.hash(weights.numpy()) for _, weights in _weights(part)]

    def restart(self, part: Any, are_trained: list[bool]) -> None:
        for (layer, weights), is_trained in zip(_weights(part), are_trained, strict=True):
            if is_trained:
                weights.assign(_initialiser(layer, weights)(weights.shape, weights.dtype))
        if part.compiled:
            part.compile_from_config(part.get_compile_config())  # with a new optimiser


def _weights(model: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each of a model's weights, with the layer that owns it."""
    for layer in model._flatten_layers():
        for weights in (*layer._trainable_variables, *layer._non_trainable_variables):
            yield layer, weights


def _initialiser(layer: Any, weights: Any) -> Any:
    """Return the layer's initialiser for some weights, or else Keras's default one."""
    initializers = sys.modules["keras"].initializers
    name = weights.name.replace("recurrent_kernel", "recurrent")
    default = "glorot_uniform" if len(weights.shape) > 1 else "zeros"
    return initializers.get(getattr(layer, f"{name}_initializer", default))
