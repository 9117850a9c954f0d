"""The label benchmark: every strategy's error and labels, relative to random sampling.

With n the row count up to 1,500: 10% of n start labelled, 70% are the pool, up to 3,000 other
rows are the test set, and each of 10 rounds labels 3%. An interrupted run resumes.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import markdown, read_table, resumable, study_parser
from lightgbm import LGBMRegressor
from scipy import stats
from skactiveml.pool import RegressionTreeBasedAL
from skactiveml.regressor import SklearnRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import emcm_plugin as emcm
from emcm_plugin.evaluation.result import Comparison

LEARNERS = {
    "linear": LinearRegression(),
    "lightgbm": LGBMRegressor(num_leaves=12, min_child_samples=3),
    "svr": TransformedTargetRegressor(SVR(), transformer=StandardScaler()),
    "forest": RandomForestRegressor(n_estimators=20),
}


def regression_tree_sampling(
    learner: Any, X_pool: np.ndarray, n_instances: int, random_state: int
) -> np.ndarray:
    """Query with scikit-activeml's RegressionTreeBasedAL: its default method, leaves of 5 rows."""
    tree = SklearnRegressor(DecisionTreeRegressor(min_samples_leaf=5, random_state=random_state))
    X = np.vstack([learner.X_training, X_pool])
    y = np.append(learner.y_training, np.full(len(X_pool), np.nan))
    strategy = RegressionTreeBasedAL(random_state=random_state)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = np.ravel(strategy.query(X, y, tree, batch_size=n_instances)) - len(
            learner.y_training
        )
    # It repeats a row when a leaf runs out of candidates, so top the batch up at random.
    spare = np.random.default_rng(random_state).permutation(len(X_pool))
    return pd.unique(np.concatenate([found[found >= 0], spare]))[:n_instances]


STRATEGIES: dict[str, Callable[..., Any]] = {
    "random": emcm.random_sampling,
    "emcm": emcm.emcm_gbdt_sampling,  # Equation 14 on a linear model
    "qbc": emcm.qbc_sampling,
    "greedy": emcm.greedy_sampling,
    "igs": emcm.igs_sampling,
    "tree": regression_tree_sampling,
    "lcmd": emcm.lcmd_sampling,
    "batch": emcm.emcm_batch_sampling,
}


def replay(
    learner: str, name: str, X: np.ndarray, y: np.ndarray, repeats: int, seed: int, jobs: int
) -> pd.DataFrame:
    """Return one strategy's curves. The seed alone decides the splits, so all share them."""
    n = min(len(y), 1500)
    initial, pool = round(0.1 * n), round(0.7 * n)
    return emcm.compare_strategies(
        LEARNERS[learner],
        X,
        y,
        {name: STRATEGIES[name]},
        initial_size=initial,
        pool_size=pool,
        test_size=min(3000, len(y) - initial - pool),
        batch_size=round(0.03 * n),
        n_repeats=repeats,
        random_state=seed,
        n_jobs=jobs,
        progress=False,
    ).curves


def main() -> None:
    """Run the chosen part of the benchmark, and print its tables."""
    parser = study_parser(__doc__, "results/labels")
    parser.set_defaults(seed=2027, repeats=3)
    parser.add_argument("--seeds", type=int, default=3, help="how many, counting up from --seed")
    parser.add_argument("--tables", nargs="+", help="file names without .csv; by default, all")
    parser.add_argument("--learners", nargs="+", choices=list(LEARNERS), default=list(LEARNERS))
    parser.add_argument("--strategies", nargs="+", choices=list(STRATEGIES), default=STRATEGIES)
    args = parser.parse_args()
    tables = args.tables or sorted(path.stem for path in args.data.glob("*.csv"))
    if not tables:
        parser.error(f"there are no CSV files in {args.data}")
    data = {table: read_table(args.data / f"{table}.csv") for table in tables}
    for learner in args.learners:
        summaries = {}
        for table in tables:
            curves = []
            for name in dict.fromkeys(["random", *args.strategies]):
                for index in range(args.seeds):
                    inputs = (learner, name, *data[table], args.repeats, args.seed + index)
                    run = partial(replay, *inputs, args.jobs)
                    found = resumable(args.out, f"{learner}-{table}-{name}", inputs, run)
                    curves.append(found.assign(repeat=found["repeat"] + index * args.repeats))
            summaries[table] = Comparison(pd.concat(curves)).summary()
        results = pd.concat(summaries, names=["table"])
        results.to_csv(args.out / f"{learner}.csv")
        overall = results.groupby("strategy", sort=False).agg(
            error=("relative_error", stats.gmean),
            # A baseline that never improves sets no target, which counts against the strategy.
            labels=("label_share", lambda shares: shares.fillna(np.inf).median()),
            worst_table=("relative_error", "max"),
        )
        by_table = results["relative_error"].unstack(sort=False)
        print(f"\n{learner}\n{markdown(overall)}\n\n{markdown(by_table)}\n", flush=True)


if __name__ == "__main__":
    main()
