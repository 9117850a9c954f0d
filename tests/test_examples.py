"""The examples, the benchmarks and the code in the docs all run."""

import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, make_rows, run_python

import emcm_plugin as emcm

EXAMPLES = ROOT / "examples"
BENCHMARKS = EXAMPLES / "benchmarks"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page)], ids=lambda p: p.name)
def test_code_in_the_docs(page):
    Path("page.py").write_text(python_in(page), "utf-8")
    run_python("page.py")


def test_links_in_the_docs():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in emcm.__all__ if f"`{name}" not in text] == []


def test_quickstart():
    rounds = re.findall(r"^\d+ +\d+( .*)$", run_python(EXAMPLES / "quickstart.py"), re.MULTILINE)
    rmse = np.array([line.split() for line in rounds], dtype=float)
    assert rmse.shape == (11, 3)
    assert (rmse[-1] < rmse[0]).all() and rmse[-1, 2] < rmse[-1, 0]
    assert Path("learning_curves.png").stat().st_size > 10_000


def test_figure_1():
    before, after, true = map(float, re.findall(r"\d\.\d+", run_python(EXAMPLES / "figure1.py")))
    assert abs(after - true) < abs(before - true)
    assert Path("figure1.png").exists()


def test_messy_table():
    errors = re.findall(r"RMSE (.*)", run_python(EXAMPLES / "messy_table.py"))
    assert float(errors[-1]) < float(errors[0])


def test_the_priced_campaign():
    output = run_python(EXAMPLES / "priced_campaign.py")
    spent, errors = re.findall(r"for (\d+)", output), re.findall(r"RMSE ([\d.]+)", output)
    assert len(spent) == 8 and all(900 < int(amount) <= 1000 for amount in spent)
    assert errors[0] == errors[2] and float(errors[-1]) < 0.8 * float(errors[0])


@pytest.mark.skipif(find_spec("torch") is None, reason="needs PyTorch")
def test_the_pytorch_example():
    random, ours = re.findall(r"RMSE ([\d.]+)", run_python(EXAMPLES / "torch_plugin.py"))
    assert float(ours) < float(random)


@pytest.fixture
def table():
    X, y = make_rows(100, 3)
    table = pd.DataFrame(X, columns=list("abc")).assign(kind=["u", "v"] * 50, y=y)
    table.to_csv("yacht.csv", index=False)
    return table


def test_the_paper_study_resumes(table):
    command = [BENCHMARKS / "paper_study.py", ".", "--tables", "yacht", "--models", "linear"]
    command += ["--repeats", 2, "--jobs", 1, "--starts", 20]
    assert run_python(*command).count("Running") == 1
    assert re.findall("Running.*", run_python(*command, 30)) == ["Running linear-yacht-30"]
    assert len(pd.read_csv("results/paper/t_tests.csv")) == 2 * 3 * 10
    assert Path("results/paper/figure06_linear_yacht.png").exists()


def test_the_label_benchmark(table):
    run_python(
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
    output = run_python(BENCHMARKS / "conditions.py", ".", *options)
    for condition in ("late", "prices", "deployment", "failures"):
        ratios = figures(output, condition)[:3]
        assert len(set(ratios)) > 1 and 0.2 < min(ratios) < 1.2


def test_the_campaign_benchmark():
    options = ["--suites", "simulators", "--tasks", "gramacy_lee", "--repeats", 1, "--jobs", 1]
    output = run_python(BENCHMARKS / "campaign.py", ".", *options)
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
    assert 0.2 < figures(run_python(BENCHMARKS / "campaign.py", ".", *options), "batch")[0] < 1.2


def test_the_growth_benchmark():
    assert run_python(BENCHMARKS / "growth.py", "--scale", 0.01).count("200 labels") == 5


def test_the_held_out_tables_can_be_read():
    run_python(BENCHMARKS / "held_out_tables.py", "tables")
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
    output = run_python(BENCHMARKS / "speed.py", "--parts", "scoring", "--rows", 500)
    assert re.findall(r"(\d+) \|$", output, re.MULTILINE)[-4:] == ["100"] * 4


def test_the_cluster_benchmark():
    assert run_python(BENCHMARKS / "cluster.py", "--rows", 1000).count("100 rows in") == 3


def test_the_shortlist_benchmark():
    output = run_python(BENCHMARKS / "shortlist.py", "--rows", 600, "--repeats", 1, "--jobs", 1)
    # A pool this small fits in the shortlist, so the two must tie.
    assert figures(output, "shortlist")[0] == figures(output, "whole pool")[0]
    assert figures(output, "shortlist")[0] != figures(output, "random")[0]
