"""The groups benchmark: 8 rounds of 8 rows from one group, from no labels.

With a goal, the figure is the share of the top 2% found. With none, it is the final RMSE of 30
extra-trees on the open rows, over that of random groups. An interrupted run resumes.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from goal_tasks import encode, read, top_share
from learners import make_learner
from sklearn.ensemble import ExtraTreesRegressor

import emcm_plugin as emcm

BATCH = 8
# Words that pick out each table's group columns.
GROUPS = {"arylation": "Base|Concentration|Temp", "buchwald": "ligand|additive", "barrel": "^n$"}


def best_group(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the best rows of the group in which those score most."""
    best = pd.Series(scores).sort_values(ascending=False).groupby(pd.Series(groups)).head(BATCH)
    totals = best.groupby(groups[best.index]).agg(["size", "sum"])
    return best.index[groups[best.index] == totals.sort_values(["size", "sum"]).index[-1]]


def replay(
    data: Path, table: str, goal: str | None, name: str, seed: int, repeat: int
) -> pd.DataFrame:
    """Return one campaign's figure."""
    rows, Y = read(data, table)
    X, y, rng = encode(rows), Y[:, -1], np.random.default_rng([seed, repeat])
    groups = rows.groupby(list(rows.filter(regex=GROUPS[table]))).ngroup().to_numpy()
    model = make_learner("forest", 1, repeat) if goal else ExtraTreesRegressor(30, random_state=0)
    known, pool = np.arange(0), np.arange(len(y))
    for _ in range(8):
        if name == "groups":
            told = {"X_training": X[known], "y_training": y[known], "groups": groups[pool]}
            picks, _ = emcm.emcm_batch_sampling(
                model, X[pool], BATCH, goal=goal, random_state=rng, **told
            )
        elif name == "random" or not len(known):
            scores = (
                BATCH * rng.random(groups.max() + 1)[groups[pool]] + rng.random(len(pool)) / 1e6
            )
            picks = best_group(scores, groups[pool])
        else:
            guesses = np.array([tree.predict(X[pool]) for tree in model.estimators_])
            picks = best_group(guesses.mean(axis=0) if goal else guesses.std(axis=0), groups[pool])
        known, pool = np.append(known, pool[picks]), np.delete(pool, picks)
        model.fit(X[known], y[known])
    log_rmse = np.log(np.mean((model.predict(X[pool]) - y[pool]) ** 2)) / 2
    return pd.DataFrame({"figure": [top_share(y, known) if goal else log_rmse]})


def main() -> None:
    """Run the benchmark, and print its tables."""
    parser = study_parser(__doc__, "results/groups")
    parser.set_defaults(seed=2029)
    args = parser.parse_args()
    for goal in ("max", None):
        means = {}
        for name in ("random", "sorting", "groups"):
            for table in GROUPS:
                one = partial(replay, args.data, table, goal, name, args.seed)
                repeats = args.repeats * (5 if name == "random" else 1)  # it is cheap and noisy
                run, inputs = partial(run_each, one, repeats, args.jobs), (args.seed, repeats)
                runs = resumable(args.out, f"{table}-{goal}-{name}", inputs, run)
                means[name, table] = runs["figure"].mean()
        results = pd.Series(means).unstack(sort=False).rename_axis("strategy")
        results.insert(0, "all", results.mean(axis=1))
        print(f"\ngoal={goal}\n{markdown(results if goal else np.exp(results - results.iloc[0]))}")


if __name__ == "__main__":
    main()
