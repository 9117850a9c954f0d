"""What a modAL learner forgets, and a query must therefore mention."""

import pickle
import warnings

import lightgbm
import numpy as np
import pytest
from modAL.models import ActiveLearner
from sklearn.linear_model import Ridge, SGDRegressor
from support import USE_MODEL

import emcm_plugin as emcm


@pytest.mark.parametrize("strategy", USE_MODEL)
def test_rows_taught_with_only_new_must_be_passed(strategy, data):
    X, y, pool = data
    learner = ActiveLearner(Ridge(), strategy, X[:40], y[:40])
    learner.teach(X[40:], y[40:], only_new=True)
    with pytest.raises(ValueError, match="only_new.*X_training"):
        pickle.loads(pickle.dumps(learner)).query(pool)
    assert len(emcm.random_sampling(learner, pool, 3)[0]) == 3
    learner.query(pool, X_training=X, y_training=y)
    learner.fit(X, y).query(pool)


def test_arguments_that_modal_forgets_must_be_passed(data):
    X, y, pool = data
    learner = ActiveLearner(SGDRegressor(), emcm.qbc_sampling, X[:40], y[:40])
    for arguments in ({"sample_weight": np.ones(80)}, {"intercept_init": np.ones(1)}):
        learner.fit(X, y, **arguments)
        with pytest.raises(ValueError, match=f"{next(iter(arguments))}.*fit_params"):
            learner.query(pool)
        learner.query(pool, fit_params={})
    learner.teach(X[:1], y[:1])
    learner.query(pool)


def test_only_callbacks_that_change_the_fit_must_be_passed_again(data):
    X, y, pool = data

    def query(callback):
        watch = {"eval_set": [(X[60:], y[60:])], "callbacks": [callback]}
        model = lightgbm.LGBMRegressor(n_estimators=9, min_child_samples=5, verbose=-1)
        with warnings.catch_warnings(action="ignore"):  # newer releases have renamed eval_set
            learner = ActiveLearner(model, emcm.emcm_gbdt_sampling, X[:60], y[:60], **watch)
        return learner.query(pool, n_instances=3)[0]

    assert len(query(lightgbm.early_stopping(2, verbose=False))) == 3
    with pytest.raises(ValueError, match="fitted with callbacks"):
        query(lightgbm.reset_parameter(learning_rate=lambda _: 0.3))
