"""The package loads its plugin tier alone, and yet shows every public name."""

import pydoc
import re
from pathlib import Path

import pytest
from support import ROOT, run_python

import emcm_plugin as emcm

UPPER_TIERS = {"batch", "campaign", "evaluation", "space", "surrogate"}


@pytest.mark.slow
def test_a_published_query_loads_only_the_plugin_tier():
    script = """
import sys, warnings
import numpy as np
from sklearn.linear_model import Ridge
import emcm_plugin as emcm

def show_loaded():
    print(*{name.split(".")[1] for name in sys.modules if name.startswith("emcm_plugin.")})

assert set(emcm.__all__) <= set(dir(emcm))
warnings.simplefilter("ignore", emcm.EmcmWarning)
X = np.random.default_rng(0).random((40, 2))
for y in (X[:20, 0] ** 2, np.ones(20)):  # the second makes the model a constant
    for name in "emcm_linear emcm_gbdt qbc lcmd igs greedy random".split():
        strategy = getattr(emcm, name + "_sampling")
        strategy(Ridge().fit(X[:20], y), X[20:], 2, X_training=X[:20], y_training=y)
show_loaded()
emcm.emcm_batch_sampling(Ridge(), X)
show_loaded()
"""
    published, batch = (set(line.split()) for line in run_python("-c", script).splitlines())
    assert "strategies" in published and not published & UPPER_TIERS
    assert "batch" in batch and not batch & {"campaign", "evaluation"}


def test_help_shows_the_names_that_load_on_first_use():
    text = pydoc.render_doc(emcm, renderer=pydoc.plaintext)
    assert [name for name in emcm.__all__ if name not in text] == []
    assert re.search(r"plan_batch\(\s*estimator", text) and "class SearchSpace" in text


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="plan_batches"):
        _ = emcm.plan_batches


@pytest.mark.slow
def test_mypy_sees_the_names_that_load_on_first_use():
    Path("user.py").write_text(
        "import emcm_plugin as emcm\n"
        + "".join(f"emcm.{name}\n" for name in emcm.__all__)
        + "emcm.plan_batches  # type: ignore[attr-defined]\n"
    )
    options = ["--warn-unused-ignores", "--ignore-missing-imports", "--no-site-packages"]
    output = run_python(
        "-m", "mypy", *options, "--follow-imports=silent", "user.py", MYPYPATH=str(ROOT)
    )
    assert output.startswith("Success")
