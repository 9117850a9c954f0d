"""SurrogateRegressor beside a forest and LightGBM, each fitted to random rows of a table.

Figures are test RMSE over the forest's, on up to 1,000 other rows. An interrupted run resumes.
"""

from functools import partial

import numpy as np
import pandas as pd
from common import markdown, read_table, resumable, run_each, study_parser
from learners import make_learner
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import root_mean_squared_error

import emcm_plugin as emcm


def errors(X: np.ndarray, y: np.ndarray, n: int, seed: int, repeat: int) -> pd.DataFrame:
    """Return each model's log RMSE on one split."""
    order = np.random.default_rng([seed, repeat]).permutation(len(y))
    known, test = order[:n], order[n : n + 1000]
    models = {
        "forest": RandomForestRegressor(random_state=repeat),
        "LightGBM": make_learner("lightgbm", X.shape[1]),
        "surrogate": emcm.SurrogateRegressor(random_state=repeat),
    }
    guesses = {name: m.fit(X[known], y[known]).predict(X[test]) for name, m in models.items()}
    return pd.DataFrame(
        [{name: np.log(root_mean_squared_error(y[test], own)) for name, own in guesses.items()}]
    )


def main() -> None:
    """Run every size that each table allows, and print the tables."""
    parser = study_parser(__doc__, "results/regressor")
    parser.set_defaults(seed=2029, repeats=3)
    parser.add_argument("--sizes", nargs="+", type=int, default=[30, 150, 600])
    args = parser.parse_args()
    runs = {}
    for path in sorted(args.data.glob("*.csv")):
        X, y = read_table(path)
        for n in [n for n in args.sizes if n + 100 <= len(y)]:
            run = partial(run_each, partial(errors, X, y, n, args.seed), args.repeats, args.jobs)
            found = resumable(args.out, f"{path.stem}-{n}", (X, y, args.seed, args.repeats), run)
            runs[n, path.stem] = found.drop(columns="repeat").mean()
    logs = pd.DataFrame(runs).T.rename_axis(["labels", "table"])
    ratios = logs.sub(logs["forest"], axis=0)
    table = np.exp(ratios.drop(columns="forest").groupby("labels").mean())
    table["surrogate's median"] = np.exp(ratios["surrogate"].groupby("labels").median())
    table["share of tables won"] = (logs.idxmin(axis=1) == "surrogate").groupby("labels").mean()
    print(f"{markdown(table)}\n\n{markdown(np.exp(ratios['surrogate'].unstack()))}")


if __name__ == "__main__":
    main()
