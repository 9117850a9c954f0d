"""Give the batch rule a PyTorch network's gradients, so that it picks in the network's geometry.

It needs PyTorch: pip install torch
"""

from collections.abc import Callable

import numpy as np
import torch
from modAL.models import ActiveLearner
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import root_mean_squared_error
from torch.func import functional_call, grad, vmap

from emcm_plugin import emcm_batch_sampling, hookimpl, random_sampling, register_extractor


class Network(RegressorMixin, BaseEstimator):
    """A small network with scikit-learn's interface."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Network":
        torch.manual_seed(0)
        layers = [torch.nn.Linear(X.shape[1], 24), torch.nn.Tanh(), torch.nn.Linear(24, 1)]
        self.module_ = torch.nn.Sequential(*layers, torch.nn.Flatten(0)).double()
        optimiser = torch.optim.Adam(self.module_.parameters(), lr=0.03)
        for _ in range(400):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(self.module_(torch.tensor(X)), torch.tensor(y)).backward()
            optimiser.step()
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.module_(torch.tensor(X)).detach().numpy()

    def gradients(self, X: np.ndarray) -> np.ndarray:
        """Return each row's gradient of the prediction with respect to every weight."""
        weights = {name: value.detach() for name, value in self.module_.named_parameters()}
        of_one_row = grad(lambda at, row: functional_call(self.module_, at, (row[None],))[0])
        by_layer = vmap(of_one_row, in_dims=(None, 0))(weights, torch.tensor(X))
        return torch.cat([layer.flatten(1) for layer in by_layer.values()], dim=1).numpy()


class GradientPlugin:
    """Offers the gradients as super features."""

    @hookimpl
    def emcm_feature_extractor(self, estimator: object) -> Callable[..., np.ndarray] | None:
        return estimator.gradients if isinstance(estimator, Network) else None


def simulate(X: np.ndarray) -> np.ndarray:
    """Return a smooth surface with a bump, standing in for a costly simulator."""
    return np.sin(X[:, 0]) + 2 * np.exp(-((X - 1) ** 2).sum(axis=1))


register_extractor(GradientPlugin())
pool, test = np.random.default_rng(0).uniform(-3, 3, (2, 1000, 2))
for strategy in (random_sampling, emcm_batch_sampling):
    learner = ActiveLearner(Network(), strategy)
    for seed in range(5):
        _, rows = learner.query(pool, n_instances=10, random_state=seed)
        learner.teach(rows, simulate(rows))
    error = root_mean_squared_error(simulate(test), learner.predict(test))
    print(f"{strategy.__name__}: RMSE {error:.3f} from {len(learner.y_training)} labels")
