"""The batch rule where people train models: a noisy source, the loss's scale, and far rows."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression

import emcm_plugin as emcm

pytestmark = pytest.mark.statistical
N = 400  # labelled rows; the rest are the pool


def trees(**settings):
    return LGBMRegressor(n_estimators=40, num_leaves=15, verbose=-1, n_jobs=1, **settings)


def log_prices(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((1600, 4))
    return X, 4 * X[:, 1] + np.cos(5 * X[:, 2]) / 2 + rng.normal(0, 0.1, len(X))


def noisy_source(seed):
    X, y = log_prices(seed)
    X[:, 0] = X[:, 0] < 0.15
    return X, y + X[:, 0] * np.random.default_rng(seed + 100).normal(size=len(X))


def picked(model, X, y, n, seed=0, **told):
    known = {"X_training": X[:N], "y_training": y[:N], "random_state": seed}
    positions, scores = emcm.emcm_batch_sampling(model.fit(X[:N], y[:N]), X[N:], n, **known, **told)
    return X[N + positions], scores


@pytest.mark.parametrize("model", [trees(), LinearRegression()], ids=["trees", "linear"])
def test_a_noisy_source_neither_takes_the_batch_nor_is_starved(model):
    shares = [picked(model, *noisy_source(seed), 100)[0][:, 0].mean() for seed in (1, 2)]
    assert 0.025 <= np.mean(shares) <= 0.2  # it is 15% of the pool


def test_the_noisy_sources_picks_cap_no_other_scores():
    _, scores = picked(trees(), *noisy_source(1), 100)
    assert len(set(scores)) > 90 and (np.diff(scores) <= 0).all()


@pytest.mark.parametrize(
    "model",
    [
        TransformedTargetRegressor(trees(), func=np.log, inverse_func=np.exp),
        trees(objective="gamma"),
    ],
    ids=["log target", "gamma"],
)
def test_a_model_of_relative_errors_wants_cheap_rows_as_much_as_dear_ones(model):
    X, y = log_prices(0)

    def share_of_the_dearest_quarter(model):
        return (picked(model, X, np.exp(y), 80)[0][:, 1] > 0.75).mean()

    assert share_of_the_dearest_quarter(model) < 0.45 < share_of_the_dearest_quarter(trees())


def test_a_line_gets_a_label_where_it_extrapolates_wildly():
    X, y = log_prices(0)
    X[-3:, 0] = 300, 500, 900
    rows, _ = picked(LinearRegression(), X, y + np.tanh(X[:, 0]), 10)
    assert (rows[:, 0] > 100).sum() == 1


def test_far_rows_that_x_target_lacks_get_no_more_than_their_share():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(N + 600, 5))
    X[-30:] *= np.linspace(3, 9, 30)[:, None]
    y = np.cos(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    model = ExtraTreesRegressor(20, random_state=0)
    rows, _ = picked(model, X, y, 40, X_target=rng.normal(size=(300, 5)))
    assert np.isin(rows[:, 0], X[-30:, 0]).sum() <= 4
