"""The honesty benchmark: whether what an order and a review state comes true.

From 16 random labels, `plan_batch` orders 5 rounds of 8 from up to 1,000 rows, for the highest
label or for a bound at the 95th percentile. Only ordered rows are judged, since users read those,
and picking flatters them. An interrupted run resumes.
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

START, BATCH, ROUNDS = 16, 8, 5


def campaign(data: Path, table: str, aim: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return the ordered rows, with sizes in standard deviations of the table's labels."""
    rng, (rows, Y) = np.random.default_rng([seed, repeat]), read(data, table)
    some, model, found = rng.permutation(len(Y))[:1000], make_learner("forest", 1), []
    y = pd.Series(Y[some, -1])
    sheet = pd.DataFrame(encode(rows.iloc[some])).add_prefix("x").assign(y=y[:START])
    bound = y.quantile(0.95)
    told = {"goal": "max" if aim == "best" else (bound, None), "random_state": rng}
    for _ in range(ROUNDS):
        with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):
            order = emcm.plan_batch(model, sheet, "y", BATCH, **told)
            review = emcm.review_campaign(model, sheet, "y", **told) if aim == "best" else None
        labels, best = y[order.index], sheet["y"].max()
        figures = {
            "held": labels.between(order["low"], order["high"]),
            "width": (order["high"] - order["low"]) / y.std(),
            "said": order["chance"],
            "true": labels > best if aim == "best" else labels >= bound,
            "regret": (y.max() - best) / y.std(),
            "regret high": (getattr(review, "regret", None) or [np.nan])[-1] / y.std(),
        }
        found.append(pd.DataFrame(figures))
        sheet.loc[order.index, "y"] = labels
    return pd.concat(found).assign(table=table, aim=aim)


def summarise(rows: pd.DataFrame) -> pd.Series:
    """Return the figures of some ordered rows."""
    figures = {"intervals hold": rows["held"].mean(), "width": rows["width"].median()}
    for aim, own in rows.groupby("aim"):
        figures[f"{aim}: said"], figures[f"{aim}: true"] = own["said"].mean(), own["true"].mean()
        figures[f"{aim}: Brier"] = ((own["said"] - own["true"]) ** 2).mean()
    reviewed = rows.dropna(subset="regret high")
    figures["regret holds"] = (reviewed["regret"] <= reviewed["regret high"]).mean()
    return pd.Series(figures | {"its upper end": reviewed["regret high"].median()})


def main() -> None:
    """Run the benchmark, and print its figures by table and pooled."""
    parser = study_parser(__doc__, "results/honesty")
    parser.set_defaults(seed=2029, repeats=8)
    tables = [table for table in TABLES if table != "docking"]
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=tables)
    args = parser.parse_args()

    def runs(table: str, aim: str) -> pd.DataFrame:
        one = partial(campaign, args.data, table, aim, args.seed)
        run = partial(run_each, one, args.repeats, args.jobs)
        return resumable(args.out, f"{table}-{aim}", (args.seed, args.repeats), run)

    rows = pd.concat(runs(table, aim) for table in args.tables for aim in ("best", "bound"))
    figures = {table: summarise(own) for table, own in rows.groupby("table", sort=False)}
    print(markdown(pd.DataFrame(figures | {"all": summarise(rows)}).T.rename_axis("table")))


if __name__ == "__main__":
    main()
