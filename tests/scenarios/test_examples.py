"""The examples and the code in the docs all run."""

import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run_here, run_python

import emcm_plugin as emcm

EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NETWORKS = ROOT / "docs" / "guides" / "networks.md"


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_in(page) and page != NETWORKS],
    ids=lambda page: page.name,
)
def test_code_in_the_docs(page):
    Path("page.py").write_text(python_in(page), "utf-8")
    # Other pages register plugins or start workers.
    (run_here if page.parent.name == "guides" else run_python)("page.py")


def test_links_in_the_docs():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in emcm.__all__ if f"`{name}" not in text] == []


@pytest.mark.slow
def test_quickstart():
    rounds = re.findall(r"^\d+ +\d+( .*)$", run_python(EXAMPLES / "quickstart.py"), re.MULTILINE)
    rmse = np.array([line.split() for line in rounds], dtype=float)
    assert rmse.shape == (11, 3)
    assert (rmse[-1] < rmse[0]).all() and rmse[-1, 2] < rmse[-1, 0]
    assert Path("learning_curves.png").stat().st_size > 10_000


@pytest.mark.slow
def test_figure_1():
    before, after, true = map(float, re.findall(r"\d\.\d+", run_here(EXAMPLES / "figure1.py")))
    assert abs(after - true) < abs(before - true)
    assert Path("figure1.png").exists()


@pytest.mark.slow
def test_messy_table():
    errors = re.findall(r"RMSE (.*)", run_here(EXAMPLES / "messy_table.py"))
    assert float(errors[-1]) < float(errors[0])


@pytest.mark.slow
def test_the_priced_campaign():
    output = run_here(EXAMPLES / "priced_campaign.py")
    spent, errors = re.findall(r"for (\d+)", output), re.findall(r"RMSE ([\d.]+)", output)
    assert len(spent) == 8 and all(900 < int(amount) <= 1000 for amount in spent)
    assert errors[0] == errors[2] and float(errors[-1]) < 0.8 * float(errors[0])


@pytest.mark.libraries
def test_the_networks_guide():
    if version("skorch") == "0.9.0":
        pytest.skip("the guide starts by replacing modAL's skorch")
    Path("page.py").write_text(python_in(NETWORKS) + "print('spread', np.ptp(scores))", "utf-8")
    output = run_here("page.py")
    random, ours = re.findall(r"RMSE ([\d.]+)", output)
    assert float(ours) < float(random) and float(output.split()[-1]) > 0


def test_the_benchmarks_index_names_every_script():
    folder = EXAMPLES / "benchmarks"
    listed = set(re.findall(r"`(\w+\.py)`", (folder / "README.md").read_text("utf-8")))
    assert listed == {path.name for path in folder.glob("*.py")}
