"""The large benchmark: a smaller copy of that of Holzmüller and others (2023). It needs no data.

From 256 random labels, 5 rounds each take 256 from a pool of up to 20,000 rows. In the noisy
variant, a column marks an eighth of the rows, whose labels get noise of one standard deviation.
As a stream, each round sees 16 rows for each label, and decides on each before it sees the next.
The rough streams of `rough_streams.py` are variants too, for the strategies that read streams.
Figures are errors over random sampling's. An interrupted run resumes.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import large_tables
import numpy as np
import pandas as pd
import rough_streams
from common import markdown, resumable, run_each, study_parser
from lightgbm import LGBMRegressor
from sklearn.neural_network import MLPRegressor

import emcm_plugin as emcm

TEST = 5000
NOISY_SHARE = 1 / 8
STRATEGIES = {
    "random": emcm.random_sampling,
    "emcm": emcm.emcm_gbdt_sampling,
    "lcmd": emcm.lcmd_sampling,
    "batch": emcm.emcm_batch_sampling,
}


def stream_strategy(name: str, model: Any, seed: np.random.Generator) -> Callable[..., Any]:
    """Return a strategy that shows one StreamSampler a random stretch of the pool in each round."""
    query = rough_streams.make_query(name, model, seed)

    def strategy(
        model: Any, X_pool: np.ndarray, n: int, random_state: np.random.Generator, **labelled: Any
    ) -> tuple[np.ndarray, None]:
        arrivals = random_state.permutation(len(X_pool))[: rough_streams.ROWS_FOR_A_LABEL * n]
        # The picks are the same whether the rows come together or one at a time.
        return arrivals[query(X_pool[arrivals], **labelled)], None

    return strategy


def make_model(name: str, seed: int) -> Any:
    """Return an unfitted model."""
    if name == "mlp":
        return MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=100, random_state=seed)
    return LGBMRegressor(min_child_samples=5, max_bin=63, verbose=-1, n_jobs=1)


def replay(
    learner: str,
    variant: str,
    table: str,
    name: str,
    size: int,
    seed: int,
    repeat: int,
    rounds: int = 5,
    pool_size: int = 20_000,
) -> pd.DataFrame:
    """Return one split's errors in each round. Random sampling is run twice on it."""
    X, truth = large_tables.read(table)
    rng = np.random.default_rng([seed, repeat])
    test, others = np.split(rng.permutation(len(X)), [min(TEST, len(X) // 4)])
    if variant in rough_streams.VARIANTS:
        make = partial(make_model, learner, repeat)
        return rough_streams.replay(variant, name, make, X, truth, test, others, size // 2, rng)
    y = truth
    if variant == "noisy":
        is_noisy = rng.random(len(X)) < NOISY_SHARE
        X = np.column_stack([X, is_noisy])
        y = truth + is_noisy * rng.normal(size=len(X))

    records = []
    for _ in range(2 if name == "random" else 1):
        known, pool = np.split(others[: size + pool_size], [size])
        model = make_model(learner, repeat).fit(X[known], y[known])
        strategy = STRATEGIES.get(name) or stream_strategy(name, model, rng)
        for _ in range(rounds):
            start = time.process_time()
            picks, _ = strategy(
                model, X[pool], size, X_training=X[known], y_training=y[known], random_state=rng
            )
            seconds = time.process_time() - start
            known = np.append(known, pool[picks])
            pool = np.delete(pool, picks)
            errors = model.fit(X[known], y[known]).predict(X[test]) - truth[test]
            records.append((np.log(np.mean(errors**2)) / 2, np.log(abs(errors).mean()), seconds))
    return pd.DataFrame(records, columns=["RMSE", "MAE", "seconds"])


def summarise(means: pd.DataFrame) -> pd.DataFrame:
    """Return each strategy's figures, from its mean log errors by table."""
    logs = means[["RMSE", "MAE"]].sub(means.loc["random"][["RMSE", "MAE"]], level="table")
    by_strategy = logs.drop("random", level="strategy").groupby("strategy", sort=False)
    table = np.exp(by_strategy.mean()).join(np.exp(by_strategy.max()).add_prefix("worst "))
    return table.assign(seconds=means["seconds"].groupby("strategy").mean())


def labels_needed(curves: pd.DataFrame) -> pd.Series:
    """Return the share of random sampling's labels with which each strategy reaches its last RMSE.

    `curves` has log RMSEs by strategy and round, as means over tables. NaN stands for never.
    """
    shares = np.arange(2, curves.shape[1] + 2) / (curves.shape[1] + 1)
    goal = curves.loc["random"].iloc[-1]
    best_so_far = curves.cummin(axis=1)
    return best_so_far.apply(lambda curve: np.interp(-goal, -curve, shares, right=np.nan), axis=1)


def main() -> None:
    """Run the chosen part of the benchmark, and print its tables."""
    parser = study_parser(__doc__, "results/large", with_data=False)
    parser.set_defaults(seed=2912, repeats=2)
    tables = list(large_tables.TABLES)
    variants = ["clean", "noisy"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument(
        "--variants", nargs="+", choices=[*variants, *rough_streams.VARIANTS], default=variants
    )
    parser.add_argument("--learner", choices=["lightgbm", "mlp"], default="lightgbm")
    parser.add_argument(
        "--strategies", nargs="+", choices=[*STRATEGIES, *rough_streams.SAMPLERS], default=["batch"]
    )
    parser.add_argument("--size", type=int, default=256, help="labels at first, and in a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pool", type=int, default=20_000, help="the most rows in the pool")
    args = parser.parse_args()
    for variant in args.variants:
        runs = {}
        curves = {}
        for name in dict.fromkeys(["random", *args.strategies]):
            for table in args.tables:
                one = partial(replay, args.learner, variant, table, name, args.size, args.seed)
                one = partial(one, rounds=args.rounds, pool_size=args.pool)
                run = partial(run_each, one, args.repeats, args.jobs)
                title = f"{args.learner}-{variant}-{table}-{name}"
                inputs = args.size, args.rounds, args.pool, args.seed, args.repeats
                found = resumable(args.out, title, inputs, run)
                runs[name, table] = found.mean()
                curves[name, table] = found["RMSE"].groupby(found.index % args.rounds).mean()
        means = pd.DataFrame(runs).T.rename_axis(["strategy", "table"])
        labels = labels_needed(pd.DataFrame(curves).T.groupby(level=0).mean())
        summary = summarise(means).assign(labels=labels)
        print(f"\n{variant}, {args.learner}\n{markdown(summary)}\n", flush=True)


if __name__ == "__main__":
    main()
