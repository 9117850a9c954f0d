"""Registering extractors, at run time and through real entry points."""

import os

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from support import ROOT, Offer, install, literal_change, picks, run_python, with_ones

import emcm_plugin as emcm


def test_the_latest_plugin_wins_until_it_is_removed(data, register):
    X, y, pool = data
    model = Ridge().fit(X, y)
    register(Offer(np.square))
    latest = Offer(np.abs)
    emcm.register_extractor(latest)
    np.testing.assert_array_equal(emcm.super_features(model, pool), np.abs(pool))
    emcm.unregister_extractor(latest)
    np.testing.assert_array_equal(emcm.super_features(model, pool), np.square(pool))
    with pytest.raises(ValueError, match="Offer is not registered"):
        emcm.unregister_extractor(latest)


def test_plugins_that_compare_equal_are_kept_apart(data, register):
    class Alike(Offer):
        def __eq__(self, other):
            return isinstance(other, Alike)

    X, y, pool = data
    register(Alike(np.square))
    second = Alike(np.abs)
    emcm.register_extractor(second)
    np.testing.assert_array_equal(emcm.super_features(Ridge().fit(X, y), pool), np.abs(pool))
    emcm.unregister_extractor(second)
    np.testing.assert_array_equal(emcm.super_features(Ridge().fit(X, y), pool), np.square(pool))


def test_a_plugin_sees_what_the_last_step_sees(data, register):
    X, y, pool = data
    model = make_pipeline(StandardScaler(), SVR()).fit(X, y)
    register(Offer(np.square))
    members = emcm.bootstrap_committee(model, X, y)
    np.testing.assert_allclose(
        emcm.expected_model_change(model, pool, committee=members),
        literal_change(model, members, pool, ((pool - X.mean(0)) / X.std(0)) ** 2),
    )


class Misspelt:
    @emcm.hookimpl
    def emcm_features_extractor(self, estimator): ...


class WrongArgument:
    @emcm.hookimpl
    def emcm_feature_extractor(self, model): ...


class Unmarked:
    def emcm_feature_extractor(self, estimator): ...


@emcm.hookimpl
def bare_function(estimator): ...


@pytest.mark.parametrize(
    ("plugin", "name"),
    [
        (Misspelt(), "Misspelt"),
        (WrongArgument(), "WrongArgument"),
        (Unmarked(), "Unmarked"),
        (Offer, "Offer"),
        (bare_function, "bare_function"),
    ],
)
def test_a_malformed_plugin_is_named_and_leaves_no_trace(plugin, name, data):
    X, y, pool = data
    with pytest.raises(TypeError, match=name):
        emcm.register_extractor(plugin)
    np.testing.assert_array_equal(emcm.super_features(Ridge().fit(X, y), pool), with_ones(pool))


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        ("no function", "callable"),
        (lambda X: X[:, 0], "shape"),
        (lambda X: X[1:], "shape"),
        (lambda X: X[:, :0], "shape"),
        (lambda X: np.eye(len(X)), "shape"),
        (lambda X: np.where(X == X.max(), np.nan, X), "NaN"),
        (lambda X: 1 / 0, "division"),
    ],
)
def test_bad_output_names_the_plugin(extractor, message, data, register):
    X, y, pool = data
    register(Offer(extractor))
    with pytest.raises((TypeError, ValueError), match=f"Offer.*{message}"):
        picks(emcm.emcm_linear_sampling, Ridge().fit(X, y), pool, X, y)


def test_a_hook_that_raises_stops_nothing_else(data, register):
    class Crashing:
        @emcm.hookimpl
        def emcm_feature_extractor(self, estimator):
            raise KeyError("oops")

    X, y, pool = data
    register(Crashing())
    with pytest.warns(UserWarning, match="Crashing.*oops"):
        np.testing.assert_array_equal(emcm.super_features(Ridge().fit(X, y), pool), with_ones(pool))


@pytest.mark.slow
def test_the_example_plugin_through_its_entry_point(tmp_path):
    install(ROOT / "examples" / "curve_plugin", tmp_path / "site")
    broken = tmp_path / "site" / "broken-1.0.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    (broken / "entry_points.txt").write_text("[emcm_plugin]\na_broken = no_such_module\n")
    script = """
import warnings
import numpy as np
from emcm_curve import SaturationCurve, saturation
from scipy.optimize import approx_fprime
from support import Offer
import emcm_plugin as emcm

X = np.linspace(0.1, 9, 40)[:, None]
y = saturation(X[:, 0], 5, 2) + np.random.default_rng(0).normal(0, 0.1, 40)
model, mine = SaturationCurve().fit(X[::2], y[::2]), Offer(np.abs)
with warnings.catch_warnings(record=True) as caught:
    emcm.register_extractor(mine)
assert len(caught) == 1 and "a_broken" in str(caught[0].message)
print(emcm.super_features(model, X).shape)
emcm.unregister_extractor(mine)
phi = emcm.super_features(model, X)
slopes = approx_fprime(model.parameters_, lambda each: saturation(X[:, 0], *each))
assert np.allclose(phi, slopes, atol=1e-5)
emcm.emcm_linear_sampling(model, X[1::2], 3, X_training=X[::2], y_training=y[::2])
print(phi.shape)
"""
    path = os.pathsep.join([str(tmp_path / "site"), str(ROOT / "tests")])
    assert run_python("-c", script, PYTHONPATH=path).splitlines() == ["(40, 1)", "(40, 2)"]


class Fallback:
    @emcm.hookimpl(trylast=True)
    def emcm_feature_extractor(self, estimator):
        return np.square


def test_a_plugin_marked_trylast_serves_only_what_no_other_does(register, data):
    X, y, pool = data
    register(Fallback())
    assert emcm.super_features(Ridge().fit(X, y), pool).shape == (len(pool), 6)
    neighbours = KNeighborsRegressor().fit(X, y)
    np.testing.assert_allclose(emcm.super_features(neighbours, pool), pool**2)
    neighbours.coef_ = np.ones(9)  # as for a basis, which the linear plugin cannot serve
    np.testing.assert_allclose(emcm.super_features(neighbours, pool), pool**2)


def test_the_log_names_the_plugin(register, data, caplog):
    X, y, pool = data
    register(Fallback())
    with caplog.at_level("INFO", logger="emcm_plugin"):
        for model in (Ridge(), KNeighborsRegressor()):
            emcm.super_features(model.fit(X, y), pool)
    assert caplog.messages == [
        "The super features of Ridge come from plugin emcm_plugin.extractors.linear.",
        "The super features of KNeighborsRegressor come from plugin Fallback.",
    ]
