"""What the benchmark scripts share: reading tables, saving results and printing them."""

import argparse
import csv
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import minmax_scale
from threadpoolctl import threadpool_limits


def study_parser(
    description: str | None, out: str, with_data: bool = True
) -> argparse.ArgumentParser:
    """Return the options of a study that replays tables."""
    parser = argparse.ArgumentParser(description=description)
    if with_data:
        parser.add_argument(
            "data", type=Path, help="a folder of CSV files, each with its target last"
        )
    parser.add_argument("--out", type=Path, default=Path(out), help="where results are kept")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    return parser


def read_table(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return features scaled to [0, 1], with text one-hot encoded, and the last column."""
    remedy = "Save it as UTF-8 with one header row, decimal points, and the target last."
    try:
        table = pd.read_csv(path, sep=None, engine="python", skipinitialspace=True)
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f"Cannot read {path}: {error}. {remedy}") from error
    has_surplus_cells = not isinstance(table.index, pd.RangeIndex)
    table = table.dropna(how="all")
    if len(table) < 10:
        raise SystemExit(f"Cannot use {path}: it has fewer than 10 rows.")
    numbers = table.apply(pd.to_numeric, errors="coerce").astype(float)
    share_of_numbers, y = numbers.notna().mean(), numbers.iloc[:, -1].to_numpy()
    problems = {
        "it holds infinity": np.isinf(numbers).any(axis=None),
        "its last row is a total": y[-1] != 0 and np.isclose(y[-1], y[:-1].sum()),
        "it has only one column": table.shape[1] < 2,
        "its rows are longer than its header": has_surplus_cells,
        "it has no header row": pd.to_numeric(table.columns, errors="coerce").notna().any(),
        "a column has no name": table.columns.str.startswith("Unnamed:").any(),
        "it has empty cells": table.isna().any(axis=None),
        "its last column is not numeric": share_of_numbers.iloc[-1] < 1,
        "a column mixes numbers and text": share_of_numbers.between(0, 1, "neither").any(),
        "a text column has a different value in most rows": (
            (share_of_numbers == 0) & (table.nunique() > len(table) / 2)
        ).any(),
    }
    for problem, is_found in problems.items():
        if is_found:
            raise SystemExit(f"Cannot use {path}: {problem}. {remedy}")
    X = pd.get_dummies(table.iloc[:, :-1]).astype(float)
    return minmax_scale(X.to_numpy()), table.iloc[:, -1].to_numpy(float)


def resumable(
    out: Path, name: str, inputs: tuple[object, ...], run: Callable[[], pd.DataFrame]
) -> pd.DataFrame:
    """Return the saved result for these inputs, running it first if there is none."""
    path = out / "curves" / f"{name}-{joblib.hash(inputs)[:8]}.csv"
    if not path.exists():
        print(f"Running {name}", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renamed once whole, so that an interruption leaves no half result.
        run().to_csv(path.with_suffix(".part"), index=False)
        path.with_suffix(".part").replace(path)
    return pd.read_csv(path)


def run_each(run: Callable[[int], pd.DataFrame], repeats: int, jobs: int) -> pd.DataFrame:
    """Join the results of `run(repeat)` for each repeat, each run on one core."""

    def on_one_core(repeat: int) -> pd.DataFrame:
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            return run(repeat).assign(repeat=repeat)

    return pd.concat(joblib.Parallel(jobs)(map(joblib.delayed(on_one_core), range(repeats))))


def means_by_task(
    replay: Callable[..., pd.DataFrame], strategy: str, args: argparse.Namespace
) -> pd.DataFrame:
    """Return the mean figures of `replay(data, task, strategy, seed, repeat)` for each task."""
    runs = {}
    for task in args.tasks:
        one = partial(replay, args.data, task, strategy, args.seed)
        run = partial(run_each, one, args.repeats, args.jobs)
        runs[task] = resumable(args.out, f"{task}-{strategy}", (args.seed, args.repeats), run)
    return pd.concat(runs).groupby(level=0, sort=False).mean()


def best_time(call: Callable[[], object], repeats: int = 5) -> float:
    """Return the shortest of several runs, which leaves out compilation and noise."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def markdown(table: pd.DataFrame, decimals: int = 3) -> str:
    """Format a table with its index."""
    table = table.reset_index()
    cells = table.map(lambda cell: f"{cell:.{decimals}f}" if isinstance(cell, float) else str(cell))
    rows = [list(map(str, table.columns)), ["---"] * table.shape[1], *cells.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
