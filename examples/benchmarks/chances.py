"""Whether `chance` is calibrated, and whether intervals hold for groups that have no label.

Chances are on the goals benchmark's tables, after 16 random labels and 24 that the goal picks.
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from goal_tasks import TABLES, encode, read
from learners import make_learner

import emcm_plugin as emcm

GROUPS = {"arylation": "Ligand_SMILES", "buchwald": "additive", "dyes": "frag_a"}


def chances(data: Path, table: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return each open row's chance under some goals, and what its label did."""
    rng, (rows, Y) = np.random.default_rng([seed, repeat]), read(data, table)
    some, model, found = rng.permutation(len(Y))[:1000], make_learner("forest", 1), []
    X, y = pd.DataFrame(encode(rows.iloc[some])).add_prefix("x"), pd.Series(Y[some, -1])
    low, high = y.quantile([0.6, 0.9])
    for name, told in {"max": "max", "bounds": (low, high), "threshold": None}.items():
        told = {"goal": told} if told else {"threshold": low}
        sheet = X.assign(y=y[:16])
        for _ in range(2):
            order = emcm.plan_batch(model, sheet, "y", 12, random_state=rng, **told)
            sheet.loc[order.index, "y"] = y[order.index]
        with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):
            review = emcm.review_campaign(model, sheet, "y", random_state=rng, **told)
        did = {"max": y > sheet["y"].max(), "bounds": y.between(low, high), "threshold": y > low}
        outcome = review.predictions[["chance"]].assign(true=did[name], goal=name)
        found.append(outcome[sheet["y"].isna()])
    return pd.concat(found)


def new_groups(data: Path, table: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return the share of new groups' labels that are held, given ten labels from each of six."""
    rng, (rows, Y) = np.random.default_rng([seed, repeat]), read(data, table)
    group, y = GROUPS[table], pd.Series(Y[:, -1])
    is_known = rows[group].isin(rng.permutation(rows[group].unique())[:6])
    measured = rows[is_known].groupby(group).sample(10, random_state=rng).index
    asked = rows[~is_known].sample(500, random_state=rng).index
    sheet = rows.assign(y=y[measured]).loc[measured.append(asked)]
    with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):
        review = emcm.review_campaign(
            make_learner("forest", 1), sheet, "y", group=group, random_state=rng
        )
    low, high = (review.predictions[end][asked] for end in ("low", "high"))
    return pd.DataFrame({"held": [y[asked].between(low, high).mean()]})


def main() -> None:
    """Run both parts, and print their tables."""
    parser = study_parser(__doc__, "results/chances")
    parser.set_defaults(seed=2029, repeats=4)
    args = parser.parse_args()

    def runs(part: object, table: str) -> pd.DataFrame:
        run = partial(run_each, partial(part, args.data, table, args.seed), args.repeats, args.jobs)
        return resumable(args.out, f"{part.__name__}-{table}", (args.seed, args.repeats), run)

    rows = pd.concat(runs(chances, table) for table in TABLES if table != "docking")
    rows["given"] = pd.cut(rows["chance"], [0.1, 0.3, 0.7, 0.9])
    for keys in (["given"], ["goal", "given"]):
        figures = {"rows": ("true", "size"), "chance": ("chance", "mean"), "true": ("true", "mean")}
        print(markdown(rows.groupby(keys, observed=True).agg(**figures)), "\n")
    held = pd.Series({table: runs(new_groups, table)["held"].mean() for table in GROUPS})
    print(markdown(held.rename_axis("table").to_frame("new groups' labels held")))


if __name__ == "__main__":
    main()
