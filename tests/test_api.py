"""The docstrings of the public functions, once their shared entries are filled in."""

import inspect
import re

import pytest

import emcm_plugin as emcm


@pytest.mark.parametrize("name", [n for n in emcm.__all__ if inspect.isfunction(getattr(emcm, n))])
def test_help_describes_every_parameter(name):
    function = getattr(emcm, name)
    written = inspect.getdoc(function)
    entries = re.findall(r"^([\w*, ]+?)(?: : .*)?$", written, re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(entries)))
    assert set(inspect.signature(function).parameters) <= described
    assert "$" not in written


def test_a_shared_entry_has_each_functions_own_default():
    assert "n_members : int, default=4\n    The size" in emcm.qbc_sampling.__doc__
    assert "n_members : int, default=10\n    The size" in emcm.lcmd_sampling.__doc__
