"""Repeat the experiments of Cai, Zhang and Zhou (2013), and draw their Figures 2 to 11.

Run it again after an interruption and it goes on where it stopped.
"""

from functools import partial
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import markdown, read_table, resumable, study_parser
from scipy import stats
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression

import emcm_plugin as emcm
from emcm_plugin.evaluation.result import Comparison

TABLES = ["concrete", "housing", "redwine", "whitewine", "yacht"]
MODELS = {
    "linear": (LinearRegression(), emcm.emcm_linear_sampling),
    "gbdt": (GradientBoostingRegressor(), emcm.emcm_gbdt_sampling),
}
RIVALS = {"random": emcm.random_sampling, "greedy": emcm.greedy_sampling, "QBC": emcm.qbc_sampling}


def replay(
    model: str, X: np.ndarray, y: np.ndarray, start: int, repeats: int, seed: int, jobs: int
) -> pd.DataFrame:
    """Return the learning curves of one panel of a figure."""
    estimator, strategy = MODELS[model]
    return emcm.compare_strategies(
        estimator,
        X,
        y,
        {**RIVALS, "EMCM": strategy},
        initial_size=start / 100,
        n_repeats=repeats,
        random_state=seed,
        n_jobs=jobs,
    ).curves


def t_tests(curves: pd.DataFrame) -> pd.DataFrame:
    """Test EMCM against each rival after each round, paired by split."""
    rmse = curves[curves["round"] > 0].pivot(index=["round", "repeat"], columns="strategy")["rmse"]
    rows = []
    for rival, (index, errors) in product(RIVALS, rmse.groupby("round")):
        test = stats.ttest_rel(errors["EMCM"], errors[rival])
        verdict = "better" if test.statistic < 0 else "worse"
        rows.append(
            (rival, index, test.statistic, test.pvalue, verdict if test.pvalue < 0.05 else "tie")
        )
    return pd.DataFrame(rows, columns=["rival", "round", "t", "p", "EMCM is"])


def draw(model: str, table: str, panels: dict[int, Comparison], out: Path) -> None:
    """Save the counterpart of one of the paper's figures."""
    number = 2 + list(product(MODELS, TABLES)).index((model, table))
    figure, axes = plt.subplots(
        1, len(panels), figsize=(3.6 * len(panels), 3.2), layout="constrained", squeeze=False
    )
    for ax, (start, panel) in zip(axes[0], panels.items(), strict=True):
        panel.plot(ax).set_title(f"{table}, {model}, {start}% start", fontsize=11)
    figure.savefig(out / f"figure{number:02}_{model}_{table}.png", dpi=80)
    plt.close(figure)


def main() -> None:
    """Run the chosen part of the study, and print its summary."""
    parser = study_parser(__doc__, "results/paper")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--starts", nargs="+", type=int, default=[10, 20, 30], help="in percent")
    args = parser.parse_args()
    data = {table: read_table(args.data / f"{table}.csv") for table in args.tables}
    summaries, tests = {}, {}
    for model, table in product(args.models, args.tables):
        panels = {}
        for start in args.starts:
            inputs = (model, *data[table], start, args.repeats, args.seed)
            run = partial(replay, *inputs, args.jobs)
            curves = resumable(args.out, f"{model}-{table}-{start}", inputs, run)
            panels[start] = Comparison(curves)
            summaries[model, table, start] = panels[start].summary()["relative_error"]
            tests[model, table, start] = t_tests(curves)
        draw(model, table, panels, args.out)
    names = ["model", "table", "start"]
    errors = pd.concat(summaries, names=names).unstack(sort=False).drop(columns="random")
    verdicts = pd.concat(tests, names=names).droplevel(-1).reset_index()
    errors.to_csv(args.out / "relative_errors.csv")
    verdicts.to_csv(args.out / "t_tests.csv", index=False)
    print("\nRMSE relative to random sampling, geometric mean:")
    for level in (["model", "table"], ["model", "start"], ["model"]):
        print(markdown(errors.groupby(level, sort=False).agg(stats.gmean)), end="\n\n")
    print("Panels in which each has the lowest error:")
    winners = errors.assign(random=1.0).idxmin(axis=1)
    print(markdown(winners.groupby("model").value_counts().unstack(fill_value=0)), end="\n\n")
    print("Rounds at which EMCM differs from a rival (paired t-test, p < 0.05):")
    print(markdown(pd.crosstab([verdicts["model"], verdicts["rival"]], verdicts["EMCM is"])))


if __name__ == "__main__":
    main()
