"""The related-campaigns benchmark: search a new campaign, with two earlier ones in the sheet.

One column splits a table into campaigns. Two of them give 40 random labelled rows each, and a third
is searched from no labels, in 4 rounds of 4. An interrupted run resumes.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import markdown, means_by_task, study_parser
from goal_tasks import read
from learners import make_learner

import emcm_plugin as emcm

HISTORY, BATCH, ROUNDS, TOP = 40, 4, 4, 0.05
# The table, the column that splits it, and what is done to the earlier labels.
TASKS = {
    "buchwald": ("buchwald", "aryl_halide", lambda y, rng: y),
    "arylation": ("arylation", "Temp_C", lambda y, rng: y),
    "dyes": ("dyes", "frag_a", lambda y, rng: y),
    "barrel": ("barrel", "n", lambda y, rng: y),
    "shuffled": ("arylation", "Temp_C", lambda y, rng: rng.permutation(y)),
    "reversed": ("buchwald", "aryl_halide", lambda y, rng: y.max() + y.min() - y),
}
RELATED = list(TASKS)[:4]


def campaigns(data: Path, task: str, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.Series]:
    """Return a sheet with the earlier results, and the new campaign's labels."""
    table, column, change = TASKS[task]
    rows, Y = read(data, table)
    rows = rows.reset_index(drop=True).assign(y=Y[:, -1])
    *earlier, new = (rows[rows[column] == v] for v in rng.choice(rows[column].unique(), 3, False))
    history = pd.concat(
        part.iloc[rng.permutation(len(part))[:HISTORY]].assign(campaign=name)
        for name, part in zip(["first", "second"], earlier, strict=True)
    )
    history["y"] = change(history["y"].to_numpy(), rng)
    return pd.concat([history, new.assign(campaign="new", y=np.nan)]).drop(columns=column), new["y"]


def order(name: str, sheet: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return the next rows, with what figures the strategy gives."""
    model, is_open = make_learner("forest", 1), sheet["y"].isna()
    if name == "sorting":
        X = pd.get_dummies(sheet.drop(columns="y"))
        model.set_params(random_state=int(rng.integers(2**31))).fit(
            X[~is_open], sheet["y"].dropna()
        )
        return sheet[is_open].iloc[np.argsort(-model.predict(X[is_open]))[:BATCH]]
    told = {"context": {"campaign": "new"}} if name == "context" else {}
    if name == "no history":
        sheet = sheet[sheet["campaign"] == "new"]
    with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):
        return emcm.plan_batch(model, sheet, "y", BATCH, goal="max", random_state=rng, **told)


def replay(data: Path, task: str, name: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return one campaign's figures."""
    rng = np.random.default_rng([seed, repeat])
    (sheet, y), picked, log_ranks, held = campaigns(data, task, rng), [], [], []
    ranks = y.rank(ascending=False, method="min")
    for _ in range(ROUNDS):
        rows = order(name, sheet, rng)
        sheet.loc[rows.index, "y"] = y[rows.index]
        picked += list(rows.index)
        log_ranks.append(np.log(ranks[picked].min()))
        if "low" in rows and rows["low"].notna().all():
            held.append(y[rows.index].between(rows["low"], rows["high"]).mean())
    n_top = max(1, round(TOP * len(y)))
    found = (ranks[picked] <= n_top).sum() / min(n_top, BATCH * ROUNDS)
    figures = {"found": found, "log rank": np.mean(log_ranks), "held": pd.Series(held).mean()}
    return pd.DataFrame([figures])


def main() -> None:
    """Run the chosen part of the benchmark, and print its table."""
    parser = study_parser(__doc__, "results/related")
    parser.set_defaults(seed=2029, repeats=24)
    ours = ["no history", "stacked", "sorting", "context"]
    parser.add_argument("--strategies", nargs="+", choices=ours, default=ours)
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    args, table = parser.parse_args(), {}
    for name in args.strategies:
        means = means_by_task(replay, name, args)
        related = means.filter(RELATED, axis=0).mean()
        overall = {"found": related["found"], "rank": np.exp(related["log rank"])}
        table[name] = overall | dict(means["found"]) | {"intervals hold": means["held"].mean()}
    print(markdown(pd.DataFrame(table).T.rename_axis("strategy")))


if __name__ == "__main__":
    main()
