"""The conditions benchmark: what it is worth to tell the batch rule how a campaign really goes.

From 24 random labels, 8 rounds of 12 are drawn from 60% of a table (1,500 rows at most), and the
rest is the test set. Figures are final RMSE over random sampling's. An interrupted run resumes.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import markdown, read_table, resumable, run_each, study_parser
from learners import make_learner
from scipy.spatial.distance import cdist
from sklearn.metrics import root_mean_squared_error

import emcm_plugin as emcm

TABLES = ["concrete", "energy", "airfoil", "housing", "power"]
CONDITIONS = ["late", "prices", "deployment", "failures", "chance"]
ARMS = ["random", "told nothing", "workaround", "told"]
START, BATCH, ROUNDS = 24, 12, 8


class Campaign:
    """One split of a table under one condition. "The quarter" lies along a random direction."""

    def __init__(self, X: np.ndarray, y: np.ndarray, condition: str, seed: list[int]) -> None:
        self.X, self.y, self.condition = X, y, condition
        rng = np.random.default_rng(seed)
        along = X @ rng.normal(size=X.shape[1])
        in_quarter = along > np.quantile(along, 0.75)
        self.prices = rng.lognormal(sigma=1, size=len(y))
        unlucky = rng.random(len(y)) < 0.1
        self.fails = {"failures": in_quarter, "chance": unlucky}.get(
            condition, np.zeros_like(unlucky)
        )
        order, self.test = np.split(rng.permutation(len(y)), [min(round(0.6 * len(y)), 1500)])
        self.labelled = order[~self.fails[order]][:START]
        self.pool = order[~np.isin(order, self.labelled)]
        self.pending = self.failed = self.targets = order[:0]
        if condition == "failures":
            self.test = self.test[~in_quarter[self.test]]
        if condition == "deployment":
            inside = self.test[in_quarter[self.test]]
            self.targets, self.test = np.split(inside, [min(200, len(inside) // 2)])

    def run(self, model: Any, arm: str, rng: np.random.Generator) -> float:
        """Return the final test RMSE."""
        for _ in range(ROUNDS):
            ordered = self._order(model, arm, rng)
            self.pool = self.pool[~np.isin(self.pool, ordered)]
            self.failed = np.append(self.failed, ordered[self.fails[ordered]])
            in_flight = np.append(self.pending, ordered[~self.fails[ordered]])
            n_late = 2 * BATCH if self.condition == "late" else 0
            back, self.pending = np.split(in_flight, [max(len(in_flight) - n_late, 0)])
            self.labelled = np.append(self.labelled, back)
        known = np.append(self.labelled, self.pending)
        predictions = model.fit(self.X[known], self.y[known]).predict(self.X[self.test])
        return root_mean_squared_error(self.y[self.test], predictions)

    def _order(self, model: Any, arm: str, rng: np.random.Generator) -> np.ndarray:
        if arm == "random":
            return self._buy(rng.permutation(self.pool))
        X, y, pool, told = self.X[self.labelled], self.y[self.labelled], self.pool, {}
        model.fit(X, y)
        if arm == "told":
            told = {"X_pending": self.X[self.pending], "X_failed": self.X[self.failed]}
            told["X_target"] = self.X[self.targets]
            if self.condition == "prices":
                told |= {"costs": self.prices[pool], "budget": BATCH}
        elif arm == "workaround" and len(self.pending):
            X = np.vstack([X, self.X[self.pending]])
            y = np.append(y, model.predict(self.X[self.pending]))
            model.fit(X, y)
        elif arm == "workaround":
            pool = self._narrowed_pool()
        n = min(len(pool), 6 * BATCH if self.condition == "prices" else BATCH)
        picks, _ = emcm.emcm_batch_sampling(
            model, self.X[pool], n, X_training=X, y_training=y, random_state=rng, **told
        )
        return self._buy(pool[picks])

    def _narrowed_pool(self) -> np.ndarray:
        def distance_to(rows: np.ndarray) -> np.ndarray:
            return cdist(self.X[self.pool], self.X[rows]).min(axis=1, initial=np.inf)

        if self.condition == "prices":
            return self.pool[np.argsort(self.prices[self.pool])[: round(0.4 * len(self.pool))]]
        if self.condition == "deployment":
            return self.pool[np.argsort(distance_to(self.targets))[: len(self.pool) // 4]]
        return self.pool[distance_to(self.labelled) <= distance_to(self.failed)]

    def _buy(self, ranked: np.ndarray) -> np.ndarray:
        """Go down a list, skipping the rows that the round's money no longer covers."""
        if self.condition != "prices":
            return ranked[:BATCH]
        bought, spent = [], 0.0
        for row in ranked:
            if spent + self.prices[row] <= BATCH:
                bought.append(row)
                spent += self.prices[row]
        return np.array(bought, dtype=int)


def final_error(
    learner: str, X: np.ndarray, y: np.ndarray, condition: str, arm: str, seed: int, repeat: int
) -> pd.DataFrame:
    """Run one split. Random sampling is cheap and noisy, so it is run three times."""
    errors = [
        Campaign(X, y, condition, [seed, repeat]).run(
            make_learner(learner, X.shape[1]), arm, np.random.default_rng([seed, repeat, draw])
        )
        for draw in range(1, 4 if arm == "random" else 2)
    ]
    return pd.DataFrame({"log_rmse": [np.log(errors).mean()]})


def main() -> None:
    """Run the chosen part of the benchmark, and print its tables."""
    parser = study_parser(__doc__, "results/conditions")
    parser.set_defaults(seed=2027, repeats=8)
    parser.add_argument("--tables", nargs="+", default=TABLES, help="file names without .csv")
    parser.add_argument("--learners", nargs="+", default=["lightgbm", "linear", "gaussian"])
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--arms", nargs="+", choices=ARMS[1:], default=ARMS[1:])
    args = parser.parse_args()
    data = {table: read_table(args.data / f"{table}.csv") for table in args.tables}
    for learner in args.learners:
        logs = {}
        for condition in args.conditions:
            for table in data:
                for arm in ["random", *args.arms]:
                    inputs = (learner, *data[table], condition, arm, args.seed)
                    run = partial(run_each, partial(final_error, *inputs), args.repeats, args.jobs)
                    name = f"{learner}-{condition}-{table}-{arm}"
                    found = resumable(args.out, name, (*inputs, args.repeats), run)
                    logs[condition, table, arm] = found["log_rmse"]
        runs = pd.concat(logs, names=["condition", "table", "arm"]).unstack("arm", sort=False)
        ratios = runs[args.arms].sub(runs["random"], axis=0)
        table = np.exp(ratios.groupby("condition", sort=False).mean())
        table["standard error"] = ratios[args.arms[-1]].groupby("condition", sort=False).sem()
        print(f"\n{learner}\n{markdown(table)}\n", flush=True)


if __name__ == "__main__":
    main()
