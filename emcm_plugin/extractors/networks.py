"""Super features of scikit-learn's network: what its last layer sees."""

from dataclasses import dataclass

import numpy as np
from sklearn.neural_network import MLPRegressor
from sklearn.neural_network._base import ACTIVATIONS

from emcm_plugin._typing import Estimator, Matrix, Table
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.tables.containers import to_floats
from emcm_plugin.tables.stacking import side_by_side


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> "LastLayerFeatures | None":
    """Serve MLPRegressor."""
    return LastLayerFeatures(estimator) if isinstance(estimator, MLPRegressor) else None


@dataclass(frozen=True)
class LastLayerFeatures:
    """The gradient of a network's raw prediction with respect to its last bias and weights."""

    network: Estimator

    def __call__(self, X: Table) -> Matrix:
        """Return a 1, and then the activations of the last hidden layer."""
        network = self.network
        activations = to_floats(X)
        for weights, biases in zip(network.coefs_[:-1], network.intercepts_[:-1], strict=True):
            activations = activations @ weights + biases
            ACTIVATIONS[network.activation](activations)  # in place
        return side_by_side([np.ones((X.shape[0], 1)), activations])
