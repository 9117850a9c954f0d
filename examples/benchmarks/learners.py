"""The models that the benchmarks train."""

from typing import Any

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def make_learner(name: str, n_columns: int, seed: int = 0) -> Any:
    """Return an unfitted model for inputs that lie in the unit cube."""
    matern = Matern(np.ones(n_columns), (0.05, 100), nu=2.5)
    kernel = ConstantKernel(1, (1e-2, 1e3)) * matern + WhiteKernel(1e-3, (1e-6, 1))
    network = MLPRegressor(
        hidden_layer_sizes=(32, 32),
        activation="tanh",
        solver="lbfgs",
        alpha=1e-3,
        max_iter=300,
        random_state=seed,
    )
    return {
        "linear": LinearRegression(),
        "lightgbm": LGBMRegressor(num_leaves=12, min_child_samples=3, verbose=-1, n_jobs=1),
        "gaussian": GaussianProcessRegressor(kernel, normalize_y=True),
        "mlp": TransformedTargetRegressor(
            make_pipeline(StandardScaler(), network), transformer=StandardScaler()
        ),
        "ridge": RidgeCV(np.logspace(-1, 3, 9)),
        "forest": RandomForestRegressor(30, max_features=0.3, random_state=seed),
    }[name]
