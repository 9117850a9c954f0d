"""The campaign example and the estimate benchmark."""

import re
import runpy

import numpy as np
import pandas as pd
import pytest
from support import ROOT, make_rows, run_here

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"
BENCHMARK = EXAMPLES / "benchmarks" / "estimate.py"


def test_the_campaign_example():
    errors = re.findall(r"labels: ([\d.]+) MPa", run_here(EXAMPLES / "campaign.py"))
    order = pd.read_csv("order.csv", index_col="mix")
    assert len(errors) == 3 and float(errors[2]) < float(errors[0])
    assert 400 < order["price"].sum() <= 500 and order[["status", "strength"]].isna().all(axis=None)


def test_the_estimate_benchmark_runs_and_resumes():
    X, y = make_rows(120, 3)
    pd.DataFrame(X, columns=list("abc")).assign(y=y).to_csv("table.csv", index=False)
    command = [BENCHMARK, ".", "--sizes", 20, 40, "--repeats", 1, "--jobs", 1, "--parts"]
    output = run_here(*command, "linear-batch", "linear-random")
    assert output.count("Running") == 2
    assert re.search(r"plan_batch: labels held \| [\d.]+ \| - \|", output)
    assert run_here(*command, "linear-random", "gp-batch").count("Running") == 1


def test_the_benchmarks_figures(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK.parent)
    results = pd.DataFrame(
        {
            "estimate": [11, 8, 20],
            "low": [9, 6, 15],
            "high": [18, 12, 45],
            "forecast": [6, 6, np.nan],
        }
    ).assign(part="p", seed=0, truth=10, later_truth=5, forecast_low=[4, 6, 1], forecast_high=7)
    results["cross-validation"], results["nearest residual"] = 15, 5
    figures = runpy.run_path(BENCHMARK)["summarise"](results)["p"]
    assert figures.dropna().to_dict() == pytest.approx(
        {
            "miss: cross-validation": 0.5,
            "miss: nearest residual": 1,
            "miss: estimate_error": 0.25,
            "interval: high over low": 2,
            "interval: holds the error": 2 / 3,
            "forecast miss: unchanged": 0.9,
            "forecast miss: n_more": 0.2,
            "forecast interval: holds the error": 0.5,
        }
    )


def test_the_recipe_example():
    output = run_here(EXAMPLES / "recipe.py")
    found = int(re.search(r"Week 5: (\d+)", output)[1])
    n_mixes, n_good = map(int, re.search(r"Of all (\d+) mixes, (\d+)", output).groups())
    assert found > 3 * 30 * n_good / n_mixes  # three times what random mixes would give


def test_the_formulation_example():
    run_here(EXAMPLES / "formulation.py")
    sheet = pd.read_csv("formulation.csv")
    assert (sheet.groupby(sheet.index // 8)["celsius"].nunique() == 1).all()
    assert ((sheet["strength"] >= 27) & (sheet["viscosity"] <= 4)).sum() >= 8
