"""Settings that only newer libraries have, and libraries that change under us."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from lightgbm import LGBMRegressor
from packaging.version import Version
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor
from support import make_rows, picks
from xgboost import XGBRegressor

import emcm_plugin as emcm
from emcm_plugin.extractors import compiled
from emcm_plugin.extractors.lightgbm import LightGBMFeatures


def needs(library, version):
    is_older = Version(library.__version__).release < Version(version).release
    return pytest.mark.skipif(is_older, reason=f"needs {library.__name__} {version}")


def gap(model, rows, raw):
    return np.ptp(emcm.super_features(model, rows).sum(axis=1) - raw)


@needs(sklearn, "1.10")
@pytest.mark.parametrize(
    "kind", [DecisionTreeRegressor, RandomForestRegressor, ExtraTreesRegressor]
)
@pytest.mark.parametrize("levels", [[3, 7, 20, 21], list("zyxw")])
def test_categorical_trees(kind, levels, monkeypatch):
    monkeypatch.setattr(compiled, "MIN_ROWS", 0)
    X, y = make_rows(100)
    X = pd.DataFrame({"x": X[:, 0], "kind": levels * 25})
    y = y + [9, -9, 5, -2] * 25
    model = kind(categorical_features=["kind"], max_depth=3, random_state=0).fit(X, y)
    assert gap(model, X, model.predict(X)) < 1e-9
    members = emcm.bootstrap_committee(model, X, y, n_members=2)
    expected = np.var([member.predict(X) for member in members], axis=0)
    np.testing.assert_allclose(emcm.committee_variance(model, X, committee=members), expected)


@needs(xgboost, "3.4")
@pytest.mark.parametrize(
    "settings",
    [
        {"rate_drop": 0.5, "one_drop": 1},
        {"objective": "reg:expectileerror", "expectile_alpha": 0.3},
        {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.6, 0.9]},
    ],
)
def test_newer_xgboost_settings(settings, data):
    X, y, pool = data
    model = XGBRegressor(n_estimators=6, **settings).fit(X, y)
    raw = model.predict(pool, output_margin=True).reshape(len(pool), -1).sum(axis=1)
    assert gap(model, pool, raw) < 1e-4


@pytest.mark.parametrize("marker", [np.inf, -np.inf, -999.0])
def test_any_missing_marker_in_xgboost(marker, data):
    X, y, pool = data
    X[np.abs(X[:, 0]) < 0.3, 0] = pool[100:, 0] = marker
    model = XGBRegressor(n_estimators=4, missing=marker).fit(X, y)
    assert gap(model, pool, model.predict(pool)) < 1e-4


def test_a_misreading_of_the_last_row_is_noticed(monkeypatch, data):
    X, y, pool = data
    model, stock = XGBRegressor(n_estimators=4).fit(X, y), XGBRegressor.apply
    monkeypatch.setattr(
        XGBRegressor, "apply", lambda self, X: stock(self, np.nan_to_num(X, nan=-9))
    )
    pool[-1] = np.nan
    with pytest.raises(ValueError, match="do not add up"):
        picks(emcm.emcm_gbdt_sampling, model, pool, X, y)
    # The batch rule can do without super features.
    assert len(picks(emcm.emcm_batch_sampling, model, pool[::-1], X, y)) == 5


@pytest.mark.parametrize(("settings", "marker"), [({}, np.nan), ({"zero_as_missing": True}, 0.0)])
def test_a_kernel_that_misroutes_a_marker_gives_way(settings, marker, monkeypatch, data):
    X, y, pool = data
    X[::5, 0] = pool[100:, 0] = marker
    model = LGBMRegressor(n_estimators=5, min_child_samples=3, verbose=-1, **settings).fit(X, y)
    members, stock = emcm.bootstrap_committee(model, X, y), LightGBMFeatures.forest

    def misread(self):
        forest = stock(self)
        trees = [dataclasses.replace(t, nan_goes_left=~t.nan_goes_left) for t in forest.trees]
        return dataclasses.replace(forest, trees=trees)

    monkeypatch.setattr(LightGBMFeatures, "forest", misread)
    monkeypatch.setattr(compiled, "MIN_ROWS", 0)
    expected = np.var([member.predict(pool) for member in members], axis=0)
    np.testing.assert_allclose(emcm.committee_variance(model, pool, committee=members), expected)
