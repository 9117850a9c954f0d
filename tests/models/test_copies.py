"""Every copy starts untrained, learns as the model does, and leaves the model alone."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from modAL.models import ActiveLearner
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, Ridge, SGDRegressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from support import lab_sheet, make_rows, picks, with_ones

import emcm_plugin as emcm

ROWS, LABELS = make_rows(260)
X, y, POOL = ROWS[:60], LABELS[:60], ROWS[60:]
KNOWN = {"X_training": X, "y_training": y, "random_state": 0}


def votes(model, X=X, y=y, **options):
    members = emcm.bootstrap_committee(model, X, y, random_state=0, **options)
    return np.array([np.ravel(member.predict(POOL)) for member in members])


def by_hand(make):
    """The predictions of new models, on the resamples that `votes` uses."""
    members = emcm.bootstrap_committee(Seen(), X, y, random_state=0)
    return np.array([make().fit(member.X_, member.y_).predict(POOL) for member in members])


class Seen(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.X_, self.y_ = X, y
        return self

    def predict(self, X):
        return np.zeros(len(X))


def descend(weights, X, y):
    """Take a few steps of gradient descent, which stop well short of the optimum."""
    for _ in range(8):
        weights = weights - 0.1 * with_ones(X).T @ (with_ones(X) @ weights - y) / len(y)
    return weights


class Descent:
    def __init__(self):
        self.weights = np.zeros(6)

    def fit(self, X, y):
        self.weights = descend(self.weights, X, y)
        return self

    def predict(self, X):
        return with_ones(X) @ self.weights


class InPlace(Descent):
    def fit(self, X, y):
        self.weights[:] = descend(self.weights, X, y)
        return self


class Flagged(Descent):
    def __init__(self, unkept):
        self.weights, self.is_started = None, False

    def fit(self, X, y):
        if not self.is_started:
            self.weights, self.is_started = np.zeros(6), True
        return super().fit(X, y)


class FromSetting(Descent, BaseEstimator):
    def __init__(self, weights=None):
        self.weights = weights

    def fit(self, X, y):
        self.weights = descend(np.zeros(6) if self.weights is None else self.weights, X, y)
        return self


class Engine:
    def __init__(self):
        self.weights = np.zeros(6)


class Driver(BaseEstimator):
    def __init__(self, engine):
        self.engine = engine

    def fit(self, X, y):
        self.engine.weights = descend(self.engine.weights, X, y)
        return self

    def predict(self, X):
        return with_ones(X) @ self.engine.weights


class Hoarder:
    def __init__(self):
        self.seen = []

    def fit(self, X, y):
        self.seen += zip(X, y, strict=True)
        self.tree = DecisionTreeRegressor(random_state=0).fit(*zip(*self.seen, strict=True))
        return self

    def predict(self, X):
        return self.tree.predict(X)


class Online:
    """Its scaler was fitted elsewhere, and must stay so."""

    def __init__(self):
        self.scaler = StandardScaler().fit(POOL)
        self.parts = {"head": SGDRegressor(random_state=0)}

    def fit(self, X, y):
        for _ in range(3):
            self.parts["head"].partial_fit(self.scaler.transform(X), y)
        return self

    def predict(self, X):
        return self.parts["head"].predict(self.scaler.transform(X))


class Resuming(BaseEstimator):
    def __init__(self, checkpoint_path="weights.npy"):
        self.checkpoint_path = checkpoint_path

    def fit(self, X, y):
        path = Path(self.checkpoint_path)
        self.weights_ = descend(np.load(path) if path.exists() else np.zeros(6), X, y)
        np.save(path, self.weights_)
        return self

    def predict(self, X):
        return with_ones(X) @ self.weights_


GOING_ON = {
    "attribute": Descent,
    "in place": InPlace,
    "flag": lambda: Flagged(0),
    "setting": FromSetting,
    "object in a setting": lambda: Driver(Engine()),
    "rows": Hoarder,
    "inner estimator": Online,
    "pipeline": lambda: make_pipeline(StandardScaler(), Tagged()),
}


class Tagged(FromSetting):
    def __sklearn_is_fitted__(self):
        return self.weights is not None


@pytest.mark.parametrize("make", GOING_ON.values(), ids=GOING_ON)
def test_members_of_a_model_that_goes_on_from_its_weights_start_afresh(make):
    model = make().fit(X, y)
    before = pickle.dumps(model)
    np.testing.assert_allclose(votes(model), by_hand(make))
    assert pickle.dumps(model) == before


@pytest.mark.slow
def test_workers_get_the_same_untrained_copies():
    np.testing.assert_allclose(votes(Hoarder().fit(X, y), n_jobs=2), by_hand(Hoarder))


def test_no_fold_or_replay_has_seen_its_test_labels():
    model, tree = Hoarder().fit(X, y), DecisionTreeRegressor(random_state=0).fit(X, y)
    error = emcm.estimate_error(model, POOL, **KNOWN).error
    assert error == pytest.approx(emcm.estimate_error(tree, POOL, **KNOWN).error)
    sizes = {"initial_size": 20, "batch_size": 3, "n_rounds": 1, "n_repeats": 2, "progress": False}
    comparison = emcm.compare_strategies(model, X, y, {"random": emcm.random_sampling}, **sizes)
    assert comparison.curves["rmse"].min() > 0.5


def test_weights_that_cannot_be_given_afresh_are_refused():
    class Started(Descent):
        def __init__(self, start):
            self.weights = start

    with pytest.raises(ValueError, match="go on from weights.*committee.*emcm_batch_sampling"):
        votes(Started(np.zeros(6)).fit(X, y))


@pytest.mark.parametrize("goes_on", [False, True])
def test_weights_that_are_out_of_sight_are_refused_only_if_fit_goes_on_from_them(goes_on):
    class Opaque:
        __slots__ = ("weights",)

        def fit(self, X, y):
            start = getattr(self, "weights", np.zeros(6)) if goes_on else np.zeros(6)
            self.weights = descend(start, X, y)
            return self

        predict = Descent.predict

    if goes_on:
        with pytest.raises(ValueError, match="keeps what the model has learnt.*committee"):
            votes(Opaque().fit(X, y))
    else:
        np.testing.assert_allclose(votes(Opaque().fit(X, y)), by_hand(Descent))


def test_a_model_that_learns_nothing_has_its_error_estimated():
    class Formula:
        def fit(self, X, y):
            return self

        def predict(self, X):
            return 10 + 2 * X[:, 0]

    truth = np.sqrt(np.mean((Formula().predict(POOL) - LABELS[60:]) ** 2))
    assert emcm.estimate_error(Formula(), POOL, **KNOWN).error == pytest.approx(truth, rel=0.3)


def test_a_copy_that_calls_the_model_itself_is_refused():
    class Bound(Descent):
        def __init__(self):
            super().__init__()
            self.predict = lambda X: with_ones(X) @ self.weights

    with pytest.raises(ValueError, match="keeps what the model has learnt"):
        votes(Bound().fit(X, y))


@pytest.mark.parametrize(
    "labels",
    [
        y[:, None].astype("float32"),
        y.astype("float32"),
        pd.Series(y, name="a"),
        pd.DataFrame({"a": y}),
    ],
    ids=["column", "flat", "series", "frame"],
)
def test_copies_get_labels_in_the_users_form(labels):
    def form(labels):
        return type(labels), np.shape(labels)[1:], np.asarray(labels).dtype

    class Strict(Ridge):
        def fit(self, X, y):
            assert form(y) == form(labels)
            return super().fit(X, y)

    learner = ActiveLearner(Strict(), X_training=X, y_training=labels)
    assert len(emcm.qbc_sampling(learner, POOL, 3)[0]) == 3
    assert emcm.estimate_error(learner, POOL, n_more=20).error > 0
    sizes = {"initial_size": 20, "batch_size": 3, "n_rounds": 1, "n_repeats": 2, "progress": False}
    assert len(
        emcm.compare_strategies(Strict(), X, labels, {"q": emcm.qbc_sampling}, **sizes).curves
    )


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("strategy", [emcm.qbc_sampling, emcm.emcm_batch_sampling])
def test_the_pool_gets_the_labelled_rows_precision(wrap, strategy):
    class Single(Ridge):
        def predict(self, X):
            assert np.asarray(X).dtype == np.float32
            return super().predict(X)

    rows = wrap(X.astype("float32"))
    model = Single().fit(rows, y)
    expected = picks(strategy, model, wrap(POOL.astype("float32")), rows, y)
    assert picks(strategy, model, wrap(POOL), rows, y) == expected


class Terms:
    """It has get_params, which leaves out what it holds, so a clone is empty."""

    def __init__(self, *columns):
        self.columns = list(columns)

    def get_params(self, deep=False):
        return {}


class Additive(BaseEstimator):
    def __init__(self, terms=None):
        self.terms = terms

    def basis(self, X):
        return with_ones(np.asarray(X)[:, self.terms.columns])

    def fit(self, X, y):
        self.weights_ = np.linalg.lstsq(self.basis(X), y)[0]
        return self

    def predict(self, X):
        return self.basis(X) @ self.weights_


class Undeclared(Additive):
    """Its columns are set after it is made, and so are no setting."""

    def __init__(self):
        self.columns = []

    def using(self, *columns):
        self.columns = list(columns)
        return self

    def basis(self, X):
        return with_ones(X[:, self.columns])


@pytest.mark.parametrize("make", [lambda: Additive(Terms(0, 1)), lambda: Undeclared().using(0, 1)])
def test_members_keep_the_settings_that_a_clone_loses(make):
    np.testing.assert_allclose(votes(make().fit(X, y)), by_hand(make))


def test_they_are_kept_even_if_the_model_explains_little():
    spread = votes(Undeclared().using(3, 4).fit(X, y)).std(axis=1)  # those columns do nothing
    np.testing.assert_allclose(spread, by_hand(lambda: Undeclared().using(3, 4)).std(axis=1))


def test_a_sheet_keeps_them_too():
    sheet, _ = lab_sheet()
    order = emcm.plan_batch(Additive(Terms(0, 1)), sheet, "y", 5, random_state=0)
    model = Additive(Terms(0, 1)).fit(sheet[:30], sheet["y"][:30])
    np.testing.assert_allclose(order["predicted"], model.predict(sheet.loc[order.index]), rtol=1e-3)


def test_a_model_that_one_fit_cannot_train_is_refused():
    class Slow(Descent):
        def fit(self, X, y):
            self.weights = self.weights + (descend(self.weights, X, y) - self.weights) / 20
            return self

    model = Slow()
    for _ in range(200):
        model.fit(X, y)
    with pytest.raises(ValueError, match="does not learn as the model did.*0%.*committee"):
        votes(model)
    with pytest.raises(ValueError, match="does not learn"):
        emcm.estimate_error(model, POOL, **KNOWN)
    assert len(picks(emcm.emcm_batch_sampling, model, POOL, X, y, goal="max")) == 5


class Own(RegressorMixin, BaseEstimator):
    """Any estimator, as a class of the user's, whose copies are checked."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y):
        self.inner_ = clone(self.inner).fit(X, y)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


@pytest.mark.parametrize("inner", [Lasso(0.2), DecisionTreeRegressor(max_depth=1), SGDRegressor()])
def test_labels_of_pure_noise_are_no_reason_to_refuse(inner):
    for seed in range(12):
        noise = np.random.default_rng(seed).normal(size=12)
        assert votes(Own(inner).fit(X[:12], noise), X[:12], noise).shape == (4, len(POOL))


def test_a_copy_is_judged_on_the_rows_that_have_weight():
    class Weighted(Ridge):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, y, sample_weight)

    labels = np.where(X[:, 0] > 1, 100, y)  # wild, and so given no weight
    weights = {"sample_weight": 1.0 * (X[:, 0] <= 1)}
    found = votes(Weighted().fit(X, labels), X, labels, fit_params=weights)
    np.testing.assert_allclose(found, votes(Ridge(), X, labels, fit_params=weights))


class Adapter:
    def __init__(self, train, infer):
        self.train, self.infer = train, infer

    def fit(self, X, y):
        self.train(X, y)
        return self

    def predict(self, X):
        return self.infer(X)


def behind_a_closure():
    service = Ridge()
    return Adapter(lambda X, y: service.fit(X, y), lambda X: service.predict(np.asarray(X)))


def as_a_namespace():
    adapter = behind_a_closure()
    model = SimpleNamespace(predict=adapter.infer)
    model.fit = lambda X, y: adapter.train(X, y) and model
    return model


def train_global(X, y):
    global GLOBAL_MODEL
    GLOBAL_MODEL = Ridge().fit(X, y)


class InTheClass:
    state = {}

    def fit(self, X, y):
        self.state["weights"] = descend(np.zeros(6), X, y)
        return self

    def predict(self, X):
        return with_ones(X) @ self.state["weights"]


class InAFile:
    def fit(self, X, y):
        np.save("model.npy", descend(np.zeros(6), X, y))
        return self

    def predict(self, X):
        return with_ones(X) @ np.load("model.npy")


@pytest.mark.parametrize(
    "make",
    [
        behind_a_closure,
        as_a_namespace,
        lambda: Adapter(train_global, lambda X: GLOBAL_MODEL.predict(X)),
        InTheClass,
        InAFile,
    ],
    ids=["closure", "namespace", "global", "class", "file"],
)
@pytest.mark.parametrize("call", [emcm.qbc_sampling, emcm.estimate_error])
def test_a_model_that_its_copies_share_is_put_back_and_refused(make, call):
    model = make().fit(ROWS, LABELS)  # on more rows than the query could fit it to again
    before = model.predict(POOL)
    with pytest.raises(ValueError, match="changes the model itself.*as it was.*committee"):
        call(model, POOL, **KNOWN)
    np.testing.assert_array_equal(model.predict(POOL), before)


def test_a_sheet_leaves_such_a_model_alone():
    model = behind_a_closure().fit(X[:, :3], y)
    before = model.predict(POOL[:, :3])
    with pytest.raises(ValueError, match="changes the model itself"):
        emcm.plan_batch(model, lab_sheet()[0], "y", 3)
    np.testing.assert_array_equal(model.predict(POOL[:, :3]), before)


def test_a_service_that_is_out_of_reach_gets_all_the_rows_again():
    class Client(Ridge):
        def __deepcopy__(self, memo):
            return self

    client = Client()
    model = Adapter(client.fit, client.predict).fit(X, y)
    with pytest.raises(ValueError, match="fitted to the labelled rows again"):
        votes(model)
    np.testing.assert_allclose(model.predict(POOL), Ridge().fit(X, y).predict(POOL))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_copies_neither_read_nor_write_the_models_checkpoint():
    model = Resuming().fit(X, y)
    before = files()
    np.testing.assert_allclose(votes(model), by_hand(Descent))
    emcm.estimate_error(model, POOL, **KNOWN)
    sizes = {"initial_size": 20, "batch_size": 3, "n_rounds": 1, "n_repeats": 2, "progress": False}
    emcm.compare_strategies(model, X, y, {"random": emcm.random_sampling}, **sizes)
    assert files() == before


@pytest.mark.parametrize("is_folder", [False, True])
def test_copies_get_a_file_that_they_must_read(is_folder):
    class Configured(Descent, BaseEstimator):
        def __init__(self, path):
            self.path = path

        def fit(self, X, y):
            start = np.load(self.path / "start.npy" if is_folder else self.path)
            self.weights_ = descend(start, X, y)
            return self

        def predict(self, X):
            return with_ones(X) @ self.weights_

    Path("config").mkdir()
    np.save("config/start.npy", np.ones(6))
    path = Path("config" if is_folder else "config/start.npy")
    np.testing.assert_allclose(votes(Configured(path).fit(X, y)), by_hand(lambda: Configured(path)))


def test_a_file_that_the_code_names_is_put_back():
    class Saving(Ridge):
        def fit(self, X, y):
            np.save("best.npy", super().fit(X, y).coef_)
            return self

    model = Saving().fit(X, y)
    before = files()
    np.testing.assert_allclose(votes(model), votes(Ridge()))
    sizes = {"initial_size": 20, "batch_size": 3, "n_rounds": 1, "n_repeats": 2, "progress": False}
    emcm.compare_strategies(model, X, y, {"random": emcm.random_sampling}, **sizes)
    assert files() == before


def test_global_generators_follow_random_state_and_are_put_back():
    class Noisy(Ridge):
        def fit(self, X, y):
            return super().fit(X, y + np.random.normal(size=len(y)))

    model = Noisy().fit(X, y)
    np.random.seed(1)
    first = votes(model)
    assert np.random.random() == np.random.RandomState(1).random()
    np.testing.assert_array_equal(votes(model), first)


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError("disk"), RuntimeError("CUDA out of memory")]
)
@pytest.mark.parametrize("call", [emcm.qbc_sampling, emcm.estimate_error])
def test_a_failure_that_no_resample_can_cure_is_not_retried(error, call):
    failures = []

    class Failing(Ridge):
        def fit(self, X, y):
            if failures:
                raise failures.pop()
            return super().fit(X, y)

    model = Failing().fit(X, y)
    failures.append(error)
    with pytest.raises(type(error)):
        call(model, POOL, **KNOWN)


@pytest.mark.parametrize(
    "wrap", [lambda last: make_pipeline(KernelCenterer(), last), MultiOutputRegressor]
)
def test_a_precomputed_kernel_is_refused_inside_a_wrapper(wrap):
    kernel, labels = rbf_kernel(X), np.column_stack([y, -y])
    model = wrap(KernelRidge(kernel="precomputed")).fit(kernel, labels)
    with pytest.raises(ValueError, match="precomputed"):
        emcm.bootstrap_committee(model, kernel, labels)
