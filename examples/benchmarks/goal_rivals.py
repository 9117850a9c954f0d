"""Other ways to look for the best rows. Each takes a random first batch."""

from typing import Any

import numpy as np
import pandas as pd
from modAL.acquisition import max_EI
from modAL.models import BayesianOptimizer
from scipy.stats import rankdata
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel


def sorting(
    predictions: np.ndarray, y: np.ndarray, n: int, arguments: dict[str, Any], rng: Any
) -> np.ndarray:
    """Rank predictions by their margin or, for a front, under new weights for each pick."""
    goal = arguments.get("goal")
    if goal == ["max"] * 3:
        scaled, picks = (predictions - y.mean(axis=0)) / y.std(axis=0), []
        for _ in range(n):
            ranks = rankdata(scaled @ rng.dirichlet(np.ones(3)))
            ranks[picks] = 0
            picks.append(ranks.argmax())
        return np.array(picks)
    if isinstance(goal, list):
        margins = ((predictions - [low for low, _ in goal]) / y.std(axis=0)).min(axis=1)
    elif goal == "max":
        margins = predictions
    else:
        margins = -abs(predictions - np.mean(arguments.get("threshold", goal)))
    return np.argsort(-margins, kind="stable")[:n]


def modal_max_ei(X: np.ndarray, y: np.ndarray, pool: np.ndarray, n: int) -> np.ndarray:
    """Query with modAL's expected improvement, on a Matern process."""
    kernel = 1.0 * Matern(np.sqrt(X.shape[1]) / 2, nu=2.5) + WhiteKernel(0.05)
    process = GaussianProcessRegressor(kernel, normalize_y=True)
    optimizer = BayesianOptimizer(process, max_EI, X_training=X * 1.0, y_training=y)
    return optimizer.query(pool * 1.0, n_instances=n)[0]


def baybe(X: np.ndarray, y: np.ndarray, pool: np.ndarray | None, n: int) -> np.ndarray:
    """Ask BayBE's default recommender for positions in a pool, or for rows of the unit cube."""
    from baybe.objectives import SingleTargetObjective
    from baybe.parameters import NumericalContinuousParameter, NumericalDiscreteParameter
    from baybe.recommenders import BotorchRecommender
    from baybe.searchspace import SearchSpace
    from baybe.targets import NumericalTarget

    known = pd.DataFrame(X).add_prefix("x")
    if pool is None:
        space = SearchSpace.from_product([NumericalContinuousParameter(c, (0, 1)) for c in known])
    else:
        rows = pd.DataFrame(pool).add_prefix("x")
        values = {c: np.union1d(rows[c], known[c]) for c in rows}
        columns = [NumericalDiscreteParameter(c, v, tolerance=0) for c, v in values.items()]
        space = SearchSpace.from_dataframe(rows, columns)
    objective = SingleTargetObjective(NumericalTarget("y"))
    found = BotorchRecommender().recommend(n, space, objective, known.assign(y=y))
    return found[known.columns].to_numpy() if pool is None else found.index.to_numpy()
