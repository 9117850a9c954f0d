"""The large benchmark's rough streams: with drift, with repeats, and with failures.

From 128 labels, five stretches of up to 2,048 rows arrive, of which one in 16 is labelled. The
model is refitted and tested after each.

- Drift: rows arrive in the order of a random projection, standardised, plus noise of 0.3. Only the
  test rows that the drift has reached count.
- Repeats: a fifth of the arrivals are copies of five rows.
- Failures: rows in the top quarter of a random projection give no label, and are not tested.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import emcm_plugin as emcm

VARIANTS = ("drift", "repeats", "failures")
# The size of each sampler's committee. The online one is not even told the labelled rows.
SAMPLERS = {"stream": 4, "no-members": 0, "online": 0}
ROWS_FOR_A_LABEL = 16
STRETCHES = 5
RANDOM_RUNS = 3


def make_query(name: str, model: Any, rng: np.random.Generator) -> Callable[..., np.ndarray]:
    """Return a function from arriving rows, and the labelled ones, to the positions to label."""
    if name == "random":
        return lambda rows, **_: rng.permutation(len(rows))[: len(rows) // ROWS_FOR_A_LABEL]
    rate = 1 / ROWS_FOR_A_LABEL
    sampler = emcm.StreamSampler(model, rate, n_members=SAMPLERS[name], random_state=rng)
    return (lambda rows, **_: sampler.query(rows)) if name == "online" else sampler.query


def replay(
    variant: str,
    name: str,
    make_model: Callable[[], Any],
    X: np.ndarray,
    y: np.ndarray,
    test: np.ndarray,
    others: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the errors after each stretch, starting from `size` labels."""
    projection = X @ rng.normal(size=X.shape[1])
    projection = (projection - projection.mean()) / projection.std()
    times = np.zeros(len(X))
    fails = np.zeros(len(X), dtype=bool)
    rows = others[: size + STRETCHES * ROWS_FOR_A_LABEL * size]
    if variant == "drift":
        times = projection + rng.normal(0, 0.3, len(X))
        rows = rows[np.argsort(times[rows])]
    if variant == "failures":
        fails = projection > np.quantile(projection, 0.75)
    start = rows[~fails[rows]][:size]
    arrivals = rows[~np.isin(rows, start)]
    if variant == "repeats":
        copies = rng.choice(rng.choice(arrivals, 5, replace=False), len(arrivals))
        arrivals = np.where(rng.random(len(arrivals)) < 0.2, copies, arrivals)

    records = []
    for _ in range(RANDOM_RUNS if name == "random" else 1):
        known = start
        model = make_model().fit(X[known], y[known])
        query = make_query(name, model, rng)
        for stretch in np.array_split(arrivals, STRETCHES):
            began = time.process_time()
            taken = stretch[query(X[stretch], X_training=X[known], y_training=y[known])]
            seconds = time.process_time() - began
            known = np.append(known, taken[~fails[taken]])
            tested = test[~fails[test] & (times[test] <= times[stretch].max())]
            errors = model.fit(X[known], y[known]).predict(X[tested]) - y[tested]
            records.append((np.log(np.mean(errors**2)) / 2, np.log(abs(errors).mean()), seconds))
    return pd.DataFrame(records, columns=["RMSE", "MAE", "seconds"])
