"""The fidelities benchmark: every row can be measured coarsely for 0.1, or finely for 1.

From no labels, 4 is spent in each of 5 rounds. A top row is found once it has a fine label. An
interrupted run resumes.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import markdown, means_by_task, study_parser
from goal_tasks import encode, read
from learners import make_learner
from scipy.stats import zscore

import emcm_plugin as emcm

BUDGET, ROUNDS, TOP = 4, 5, 0.02
USEFUL = ["frameworks", "barrel", "catalysts"]
USELESS = [f"useless {table}" for table in USEFUL]  # the coarse labels are permuted
TASKS = USEFUL + USELESS


def labelled(data: Path, task: str, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.Series]:
    """Return a blank sheet with every row at both fidelities, and its labels."""
    if (name := task.removeprefix("useless ")) == "frameworks":
        table = pd.read_csv(data / "laboratory" / "frameworks.csv")
        X, coarse, fine = table.iloc[:, :-2].to_numpy(float), table["coarse"], table["fine"]
    else:
        rows, Y = read(data, name)
        some = rng.permutation(len(Y))[:1000]
        X, fine = encode(rows.iloc[some]), Y[some, -1]
        tilt, noise = zscore(X @ rng.normal(size=X.shape[1])), rng.normal(size=len(X))
        coarse = 0.6 * (fine + fine.std() * (0.3 * tilt + 0.2 * noise))
    coarse = rng.permutation(coarse) if task in USELESS else coarse
    inputs = pd.DataFrame(X).add_prefix("x")
    both = [inputs.assign(fine=1, price=1.0), inputs.assign(fine=0, price=0.1)]
    return pd.concat(both, ignore_index=True).assign(y=np.nan), pd.Series(np.append(fine, coarse))


def replay(data: Path, task: str, name: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return one campaign's figures."""
    rng, log_ranks = np.random.default_rng([seed, repeat]), []
    sheet, y = labelled(data, task, rng)
    ranks = y[sheet["fine"] == 1].rank(ascending=False, method="min")
    told = {"goal": "max", "cost": "price", "budget": BUDGET, "random_state": rng}
    if name == "context":
        told["context"] = {"fine": 1}
    elif name == "fine alone":
        sheet = sheet[sheet["fine"] == 1].copy()
    for _ in range(ROUNDS):
        with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):
            order = emcm.plan_batch(make_learner("forest", 1), sheet, "y", 40, **told)
        sheet.loc[order.index, "y"] = y[order.index]
        known = ranks[sheet["y"][ranks.index].notna()]
        log_ranks.append(np.log(known.min() if len(known) else len(ranks)))
    n_top = round(TOP * len(ranks))
    figures = {"found": (known <= n_top).sum() / n_top, "log rank": log_ranks[-1]}
    return pd.DataFrame([figures | {"fine labels": len(known)}])


def main() -> None:
    """Run the chosen part of the benchmark, and print its table."""
    parser = study_parser(__doc__, "results/fidelities")
    parser.set_defaults(seed=2029, repeats=24)
    names = ["fine alone", "a priced column", "context"]
    parser.add_argument("--strategies", nargs="+", choices=names, default=names)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    args, table = parser.parse_args(), {}
    for name in args.strategies:
        means = means_by_task(replay, name, args)
        useful = means.filter(USEFUL, axis=0).mean()
        overall = {"found": useful["found"], "rank": np.exp(useful["log rank"])}
        overall["useless"] = means["found"].filter(USELESS).mean()
        table[name] = overall | dict(means["found"]) | {"fine labels": useful["fine labels"]}
    print(markdown(pd.DataFrame(table).T.rename_axis("strategy")))


if __name__ == "__main__":
    main()
