"""The benchmarks run, on small inputs."""

import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, lab_sheet, make_rows, run_here, run_python

pytestmark = pytest.mark.slow
BENCHMARKS = ROOT / "examples" / "benchmarks"


@pytest.fixture
def table():
    X, y = make_rows(100, 3)
    table = pd.DataFrame(X, columns=list("abc")).assign(kind=["u", "v"] * 50, y=y)
    table.to_csv("yacht.csv", index=False)
    return table


def test_the_paper_study_resumes(table):
    command = [BENCHMARKS / "paper_study.py", ".", "--tables", "yacht", "--models", "linear"]
    command += ["--repeats", 2, "--jobs", 1, "--starts", 20]
    assert run_here(*command).count("Running") == 1
    assert re.findall("Running.*", run_here(*command, 30)) == ["Running linear-yacht-30"]
    assert len(pd.read_csv("results/paper/t_tests.csv")) == 2 * 3 * 10
    assert Path("results/paper/figure06_linear_yacht.png").exists()


def test_the_label_benchmark(table):
    run_here(
        BENCHMARKS / "labels.py",
        ".",
        "--learners",
        "linear",
        "--repeats",
        1,
        "--seeds",
        2,
        "--jobs",
        1,
    )
    errors = pd.read_csv("results/labels/linear.csv")["relative_error"]
    assert len(errors) == errors.nunique() == 8 and errors[0] == 1


def figures(output, name):
    cells = re.search(rf"^\| {name} \|(.*)\|$", output, re.MULTILINE)[1]
    return [float(cell) for cell in cells.split("|")]


def test_the_conditions_benchmark():
    X, y = make_rows(500, 3)
    pd.DataFrame(X, columns=list("abc")).assign(y=y).to_csv("made.csv", index=False)
    options = ["--tables", "made", "--learners", "linear", "--repeats", 1, "--jobs", 1]
    output = run_here(BENCHMARKS / "conditions.py", ".", *options)
    for condition in ("late", "prices", "deployment", "failures"):
        ratios = figures(output, condition)[:3]
        assert len(set(ratios)) > 1 and 0.2 < min(ratios) < 1.2


def test_the_campaign_benchmark():
    options = ["--suites", "simulators", "--tasks", "gramacy_lee", "--repeats", 1, "--jobs", 1]
    output = run_here(BENCHMARKS / "campaign.py", ".", *options)
    assert figures(output, "batch")[0] < 0.7 and len(re.findall("cohn \\|", output)) == 2


def test_the_campaign_benchmark_on_molecules():
    chains = [
        ("C" * a + "N" * (b % 3) + "C" * b + end)
        for a in range(1, 11)
        for b in range(9)
        for end in "OFS"
    ]
    pd.DataFrame({"smiles": chains, "y": map(len, chains)}).to_csv("chains.csv", index=False)
    options = [
        "--suites",
        "chemistry",
        "--strategies",
        "cohn",
        "batch",
        "--repeats",
        1,
        "--jobs",
        1,
    ]
    assert 0.2 < figures(run_here(BENCHMARKS / "campaign.py", ".", *options), "batch")[0] < 1.2


def test_the_growth_benchmark():
    assert run_python(BENCHMARKS / "growth.py", "--scale", 0.01).count("200 labels") == 5


def test_the_held_out_tables_can_be_read():
    run_here(BENCHMARKS / "held_out_tables.py", "tables")
    read_table = runpy.run_path(BENCHMARKS / "common.py")["read_table"]
    tables = {path.stem: read_table(path) for path in Path("tables").iterdir()}
    X, y = tables["Auto"]
    assert len(tables) == 10 and X.shape == (392, 7) and y[:2].tolist() == [18, 15]


@pytest.mark.parametrize(
    "options", [{"sep": ";", "decimal": ","}, {"header": False}, {"decimal": ","}, {"index": True}]
)
def test_a_table_that_would_be_misread_is_refused(table, options):
    read_table = runpy.run_path(BENCHMARKS / "common.py")["read_table"]
    table.to_csv("yacht.csv", index=False, sep=";")
    X, y = read_table(Path("yacht.csv"))
    assert X.shape == (100, 5) and np.allclose(y, table["y"])
    table.to_csv("other.csv", **{"index": False, **options})
    with pytest.raises(SystemExit, match="other.csv.*Save it"):
        read_table(Path("other.csv"))


def test_the_speed_benchmark_computes_the_same_formula():
    output = run_here(BENCHMARKS / "speed.py", "--parts", "scoring", "--rows", 500)
    assert re.findall(r"(\d+) \|$", output, re.MULTILINE)[-4:] == ["100"] * 4


def test_the_speed_benchmark_of_a_stream():
    output = run_here(BENCHMARKS / "speed.py", "--parts", "stream", "long_stream", "--rows", 1)
    assert len(figures(output, "LightGBM")) == 4 and len(figures(output, "1,000 rows")) == 3


def test_the_large_benchmark():
    options = ["--tables", "diamonds", "--variants", "noisy", "--size", 32, "--repeats", 1]
    output = run_here(
        BENCHMARKS / "large.py", *options, "--jobs", 1, "--strategies", "batch", "stream"
    )
    assert 0.5 < figures(output, "batch")[0] < 1.1 and 0.5 < figures(output, "stream")[0] < 1.3


def test_the_rough_streams():
    options = ["--tables", "diamonds", "--size", 32, "--repeats", 1, "--jobs", 1, "--strategies"]
    for variant in ("drift", "repeats", "failures"):
        output = run_here(BENCHMARKS / "large.py", *options, "online", "--variants", variant)
        assert 0.5 < figures(output, "online")[0] < 1.3


def test_the_cluster_benchmark():
    assert run_python(BENCHMARKS / "cluster.py", "--rows", 1000).count("100 rows in") == 3


def test_the_shortlist_benchmark():
    output = run_here(BENCHMARKS / "shortlist.py", "--rows", 600, "--repeats", 1, "--jobs", 1)
    # A pool this small fits in the shortlist, so the two must tie.
    assert figures(output, "shortlist")[0] == figures(output, "whole pool")[0]
    assert figures(output, "shortlist")[0] != figures(output, "random")[0]


@pytest.mark.parametrize(
    ("command", "row", "low", "high"),
    [
        ("goals.py . --suites best window --tables barrel", "goal", 0.6, 1),
        ("ranges.py --tasks branin --strategies space", "space", 0, 0.1),
        ("ordinary.py --suites screens --learners ridge --repeats 4", "screens", 0.6, 0.97),
        ("related.py . --tasks barrel --strategies context", "context", 0.3, 1),
        ("fidelities.py . --tasks barrel --strategies context", "context", 0.5, 1),
        ("effects.py --tasks borehole", "borehole", 0, 0.03),
        ("honesty.py . --tables barrel", "all", 0.8, 1),
        ("ablation.py . --parts balance", "balance \\| screens, ridge", 1.01, 1.4),
    ],
)
def test_the_benchmarks_of_goals_and_designs(command, row, low, high):
    Path("laboratory").mkdir()
    table = lab_sheet(300, 300)[0]
    if command.startswith("related"):  # which splits it by this column
        table.insert(0, "n", np.arange(300) % 3)
    table.to_csv("laboratory/barrel.csv", index=False)
    # In full, since the scripts remember tables by their path.
    script, *words = [Path.cwd() if word == "." else word for word in command.split()]
    output = run_here(BENCHMARKS / script, "--repeats", 1, "--jobs", 1, *words)
    assert low <= figures(output, row)[0] <= high


def test_every_part_of_the_ablation_exists(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    for _, name, _ in runpy.run_path(BENCHMARKS / "ablation.py")["PARTS"].values():
        assert pkgutil.resolve_name(f"emcm_plugin.{name}") is not None


def test_the_molecules_benchmark():
    sizes = [(a, b) for a in range(1, 17) for b in range(1, 17)]
    chains = [f"{'C' * a}N{'C' * b}O" for a, b in sizes]
    pd.DataFrame({"smiles": chains, "y": map(sum, sizes)}).to_csv("esol.csv", index=False)
    options = ["--parts", "error", "--tables", "esol.csv", "--repeats", 1, "--jobs", 1]
    output = run_here(BENCHMARKS / "molecules.py", ".", *options)
    assert figures(output, "smiles \\| all")[0] < figures(output, "bits \\| all")[0] / 2


def test_the_goal_speed_benchmark():
    output = run_here(BENCHMARKS / "goal_speed.py", "--part", "dask", "--rows", 20_000)
    assert "found True" in output


def test_the_regressor_benchmark():
    lab_sheet(200, 200)[0].to_csv("bowl.csv", index=False)
    options = ["--sizes", 40, "--repeats", 1, "--jobs", 1]
    output = run_here(BENCHMARKS / "regressor.py", ".", *options)
    assert figures(output, "40")[1] < 0.5 < figures(output, "40")[0]


def test_the_stopping_benchmark():
    options = ["--tables", "diamonds", "--size", 32, "--batches", 3, "--repeats", 1, "--jobs", 1]
    output = run_here(BENCHMARKS / "stopping.py", *options)
    assert all(0 < miss < 60 for miss in figures(output, "mean miss, %"))
    assert output.count("| hindsight |") == 3


def test_the_sheet_benchmark():
    output = run_here(BENCHMARKS / "sheets.py", "--tables", 12, "--jobs", 1)
    assert figures(output, "tables") == [12] and figures(output, "remedy failed") == [0]


def test_the_tree_benchmark():
    output = run_here(BENCHMARKS / "tree_speed.py", "--rows", 500, "--only", "CatBoost")
    assert len(figures(output, "CatBoost, categories")) == 2
