"""What a modAL learner forgets, and a query must recall or mention."""

import pickle
import threading
import warnings

import lightgbm
import numpy as np
import pytest
from catboost import CatBoostRegressor
from modAL.models import ActiveLearner, CommitteeRegressor
from sklearn.linear_model import Ridge, SGDRegressor
from support import BOOTSTRAPPING, STRATEGIES, USE_MODEL, make_messy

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


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_query_uses_the_weights_of_the_last_fit(strategy, data):
    X, y, pool = data
    weights = np.geomspace(0.001, 10, 80)
    learner = ActiveLearner(Ridge(), strategy, X[:40], y[:40], sample_weight=np.ones(40))
    reused = weights.copy()
    learner.teach(X[40:], y[40:], sample_weight=reused)
    reused[:] = 1

    def picks(learner, **options):
        return learner.query(pool, n_instances=9, random_state=0, **options)[0].tolist()

    told = picks(learner, fit_params={"sample_weight": weights})
    assert picks(learner) == picks(pickle.loads(pickle.dumps(learner))) == told
    if strategy in [*BOOTSTRAPPING, emcm.emcm_batch_sampling]:
        assert picks(learner, fit_params={}) != told


def test_a_fit_without_arguments_ends_those_of_the_one_before(data):
    X, y, pool = data
    learner = ActiveLearner(SGDRegressor(eta0=1e-9), emcm.qbc_sampling, X, y, intercept_init=[99])
    assert emcm.bootstrap_committee(learner, X, y)[0].intercept_ > 20
    assert emcm.bootstrap_committee(learner.fit(X, y), X, y)[0].intercept_ < 20


def test_weights_that_do_not_fit_the_labelled_rows_must_be_passed(data):
    X, y, pool = data
    learner = ActiveLearner(Ridge(), emcm.qbc_sampling, X[:40], y[:40])
    learner.teach(X[40:], y[40:], only_new=True, sample_weight=np.ones(40))
    with pytest.raises(ValueError, match="last fit has length 40.*fit_params"):
        learner.query(pool, X_training=X, y_training=y)
    learners = [
        ActiveLearner(Ridge(), X_training=X, y_training=y, sample_weight=y**power)
        for power in (1, 2)
    ]
    with pytest.raises(ValueError, match="fitted with sample_weight.*fit_params"):
        emcm.emcm_batch_sampling(CommitteeRegressor(learners), pool)


def lightgbm_learner(X, y, **arguments):
    model = lightgbm.LGBMRegressor(n_estimators=9, min_child_samples=5, verbose=-1)
    with warnings.catch_warnings(action="ignore"):  # newer releases have renamed eval_set
        return ActiveLearner(model, emcm.emcm_gbdt_sampling, X[:60], y[:60], **arguments)


def test_a_callback_that_cannot_be_pickled_serves_until_the_learner_is(data):
    X, y, pool = data
    learner = lightgbm_learner(X, y, callbacks=[lightgbm.reset_parameter(eta=lambda _: 1e-9)])
    assert np.ptp(emcm.bootstrap_committee(learner, X, y)[0].predict(pool)) < 1e-6
    with pytest.raises(ValueError, match="fitted with callbacks.*fit_params"):
        pickle.loads(pickle.dumps(learner)).query(pool)


def test_an_evaluation_set_is_not_kept(data):
    X, y, pool = data
    stopping = lightgbm.early_stopping(2, verbose=False)
    learner = lightgbm_learner(X, y, eval_set=[(X[60:], y[60:])], callbacks=[stopping])
    assert b"_emcm_" not in pickle.dumps(learner)
    assert len(learner.query(pool, n_instances=3)[0]) == 3


def test_members_do_not_start_from_a_trained_model_unasked(data):
    X, y, pool = data
    learner = lightgbm_learner(X, y)
    learner.teach(X[60:], y[60:], init_model=learner.estimator.booster_)
    with pytest.raises(ValueError, match="fitted with init_model"):
        learner.query(pool)


def test_catboost_takes_categories_by_name_in_the_arguments_of_fit():
    X, y = make_messy()
    X = X[["dose mg", "solvent"]]
    model = CatBoostRegressor(5, verbose=0, allow_writing_files=False)
    learner = ActiveLearner(model, emcm.qbc_sampling, X, y, cat_features=["solvent"])
    for given in (None, {"cat_features": ["solvent"]}):
        (member,) = emcm.bootstrap_committee(learner, X, y, n_members=1, fit_params=given)
        assert member.get_cat_feature_indices() == [1]


def test_teach_takes_arguments_that_cannot_be_copied(data):
    class Logging(Ridge):
        def fit(self, X, y, lock=None, batches=(), callbacks=None):
            return super().fit(X, y)

    X, y, pool = data
    learner = ActiveLearner(Logging(), emcm.qbc_sampling)
    learner.teach(X[:40], y[:40], lock=threading.Lock(), callbacks=print)
    assert len(learner.query(pool, n_instances=3)[0]) == 3
    learner.teach(X[40:], y[40:], batches=(at for at in range(3)))
    with pytest.raises(ValueError, match="fitted with batches"):
        learner.query(pool)
