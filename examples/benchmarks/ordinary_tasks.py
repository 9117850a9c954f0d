"""Made-up tables of ordinary kinds: mixed-factor screens, uneven noise and skewed labels."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

Task = Callable[[np.random.Generator], tuple[pd.DataFrame, np.ndarray]]


def screen(
    texts: list[int], numbers: list[int], interaction: float, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a full factorial of text and numeric factors with these counts of levels."""
    codes = np.array(list(product(*map(range, texts + numbers))))
    X, effects = pd.DataFrame(), []
    for at, (count, column) in enumerate(zip(texts + numbers, codes.T, strict=True)):
        if at < len(texts):
            X[f"text{at}"] = [f"level {code}" for code in column]
            effects.append(rng.normal(0, 4, count)[column])
        else:
            X[f"number{at}"] = 10.0**at * (2 + column)
            x = np.linspace(-1, 1, count)[column]
            effects.append(rng.choice([-1, 1]) * rng.uniform(4, 10) * x + rng.normal() * x**2)
    mixed = effects[0] * effects[-1] + effects[1] * effects[-2]
    return X, sum(effects) + interaction * mixed + rng.normal(0, 1, len(X))


def surface(kind: str, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return Friedman's first function of four columns, with noise of some kind."""
    X, noise = rng.random((1600, 4)), rng.normal(size=1600)
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    labels = {
        "corner": y + noise * np.where(X[:, 3] > 0.8, 15, 0.5),
        "middle": y + noise * np.where(abs(X[:, 0] - 0.5) < 0.1, 10, 0.5),
        "proportional": y * (1 + 0.25 * noise),
        "log-normal": np.exp(y / 8 + 0.7 * noise),
        "exponential": np.exp(y / 6 + 0.2 * noise),
        "counts": rng.poisson(np.exp(y / 8)).astype(float),
    }
    return pd.DataFrame(X).add_prefix("x"), labels[kind]


SUITES: dict[str, dict[str, Task]] = {
    "screens": {
        "12x4x4x3x3": partial(screen, [12, 4, 4], [3, 3], 0.0),
        "8x6x5x4": partial(screen, [8, 6], [5, 4], 0.05),
        "5x4x3x3x3x2": partial(screen, [5, 4, 3], [3, 3, 2], 0.1),
    },
    "noise": {kind: partial(surface, kind) for kind in ("corner", "middle", "proportional")},
    "skew": {kind: partial(surface, kind) for kind in ("log-normal", "exponential", "counts")},
}
