"""The contract over other libraries' real models, which .ci/libraries.txt lists.

In each strategy, each model gives members that track a bootstrap done by hand, or is refused.
"""

import os
from pathlib import Path

import dask.array
import numpy as np
import pytest
from modAL.models import ActiveLearner
from scipy.stats import spearmanr
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge
from support import BOOTSTRAPPING, STRATEGIES, make_rows, picks, run_python, with_ones

import emcm_plugin as emcm

os.environ.setdefault("KERAS_BACKEND", "torch")
pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

ROWS, LABELS = (part.astype("float32") for part in make_rows(360))
LABELS = (LABELS - 10) / 2
X, y, POOL = ROWS[:60], LABELS[:60], ROWS[60:]
COLUMN = y[:, None]


def torch_module():
    from torch import nn

    return nn.Sequential(nn.Linear(5, 24), nn.Tanh(), nn.Linear(24, 1))


def skorch_net(module, **settings):
    import skorch
    import torch

    settings = {"max_epochs": 60, "lr": 0.02, "train_split": None, "verbose": 0} | settings
    return skorch.NeuralNetRegressor(module, optimizer=torch.optim.Adam, **settings)


def skorch_class():
    import torch

    class Module(torch.nn.Sequential):
        def __init__(self):
            super().__init__(*torch_module())

    return skorch_net(Module)


class TorchLoop:
    """A user's own loop, which keeps its module and its optimiser from one fit to the next."""

    def __init__(self):
        import torch

        self.module = torch_module()
        self.optimiser = torch.optim.Adam(self.module.parameters(), lr=0.02)

    def fit(self, X, y):
        import torch

        for _ in range(60):
            self.optimiser.zero_grad()
            ((self.module(torch.tensor(X)) - torch.tensor(y)) ** 2).mean().backward()
            self.optimiser.step()
        return self

    def predict(self, X):
        import torch

        return self.module(torch.tensor(X)).detach().numpy()


def keras_model():
    import keras

    layers = [keras.Input((5,)), keras.layers.Dense(24, "tanh"), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.05), "mse")
    return model


def scikeras_regressor(model):
    from scikeras.wrappers import KerasRegressor

    return KerasRegressor(model, epochs=25, batch_size=64, verbose=0)


def pygam_model():
    from pygam import LinearGAM, s

    return LinearGAM(s(0, n_splines=6) + s(1, n_splines=6) + s(2, n_splines=6))


def ngboost_model():
    from ngboost import NGBRegressor

    return NGBRegressor(n_estimators=25, learning_rate=0.2, verbose=False)


def ebm():
    from interpret.glassbox import ExplainableBoostingRegressor

    settings = {"outer_bags": 1, "interactions": 0, "max_rounds": 60, "learning_rate": 0.2}
    return ExplainableBoostingRegressor(validation_size=0, n_jobs=1, **settings)


def fitting(make, labels_of=lambda y: y, **arguments):
    """Return what trains a new model, with the labels and the arguments that it needs."""

    def train(X, y):
        model = make()
        model.fit(X, labels_of(y), **arguments)
        return model

    return train, labels_of(y), arguments


def as_column(y):
    return y[:, None]


def lightgbm_booster(X, y):
    import lightgbm

    return lightgbm.train({"min_data": 3, "eta": 0.3, "verbose": -1}, lightgbm.Dataset(X, y), 20)


def xgboost_booster(X, y):
    import xgboost

    return xgboost.train({"max_depth": 3}, xgboost.DMatrix(X, y), 20)


MODELS = {
    "skorch with a class": fitting(skorch_class, as_column),
    "skorch with a module": fitting(lambda: skorch_net(torch_module()), as_column),
    "skorch, warm": fitting(lambda: skorch_net(torch_module(), warm_start=True), as_column),
    "torch": fitting(TorchLoop, as_column),
    "keras": fitting(keras_model, epochs=25, batch_size=64, verbose=0),
    "scikeras with a function": fitting(lambda: scikeras_regressor(keras_model)),
    "scikeras with a model": fitting(lambda: scikeras_regressor(keras_model())),
    "pygam": fitting(pygam_model),
    "ngboost": fitting(ngboost_model),
    "ebm": fitting(ebm),
    "lightgbm": (lightgbm_booster, y, {}),
    "xgboost": (xgboost_booster, y, {}),
}
WITHOUT_SUPER_FEATURES = ("pygam", "ngboost", "ebm")


def predict(model, rows):
    quiet = {"verbose": 0} if "keras" in type(model).__module__ else {}
    return np.ravel(getattr(model, "inplace_predict", model.predict)(rows, **quiet))


@pytest.fixture(scope="module", params=MODELS)
def trained(request):
    """A model's name, the model, what a query needs beside it, and members fitted by hand."""
    import keras

    keras.utils.set_random_seed(0)  # which seeds NumPy and PyTorch too
    train, labels, arguments = MODELS[request.param]
    resamples = np.random.default_rng(0).integers(len(y), size=(10, len(y)))
    by_hand = np.array([predict(train(X[rows], y[rows]), POOL) for rows in resamples])
    known = {"X_training": X, "y_training": labels, "fit_params": arguments, "random_state": 0}
    return request.param, train(X, y), known, by_hand


def test_members_track_a_bootstrap_done_by_hand(trained, capfd):
    _, model, known, by_hand = trained
    before = predict(model, POOL)
    capfd.readouterr()
    options = {"n_members": 10, "random_state": 0, "fit_params": known["fit_params"]}
    members = emcm.bootstrap_committee(model, X, known["y_training"], **options)
    assert capfd.readouterr().out == "" and not list(Path().iterdir())
    np.testing.assert_array_equal(predict(model, POOL), before)
    found = np.array([predict(member, POOL) for member in members])
    assert 0.7 < found.std(axis=0).mean() / by_hand.std(axis=0).mean() < 1.4
    assert spearmanr(found.std(axis=0), by_hand.std(axis=0)).statistic > 0.3
    assert abs(found.mean(axis=0) - by_hand.mean(axis=0)).mean() < by_hand.std(axis=0).mean()


@pytest.mark.parametrize(
    "strategy", [each for each in STRATEGIES if each is not emcm.emcm_linear_sampling]
)
def test_each_strategy_picks_doubtful_rows_or_refuses(trained, strategy, capfd):
    name, model, known, by_hand = trained
    if strategy is emcm.emcm_gbdt_sampling and name in WITHOUT_SUPER_FEATURES:
        with pytest.raises(TypeError, match="No extractor knows.*emcm_batch_sampling"):
            strategy(model, POOL, 20, **known)
        return
    capfd.readouterr()
    positions, _ = strategy(model, POOL.astype(float), 20, **known)
    assert len(set(positions)) == 20 and capfd.readouterr().out == ""
    if strategy in BOOTSTRAPPING:
        doubts = by_hand.std(axis=0)
        assert doubts[positions].mean() > 1.05 * doubts.mean()


def test_the_error_estimate_has_seen_no_held_out_label(trained):
    _, model, known, _ = trained
    truth = np.sqrt(np.mean((predict(model, POOL) - LABELS[60:]) ** 2))
    assert 0.6 < emcm.estimate_error(model, POOL, **known).error / truth < 1.7


def test_super_features_give_the_prediction_through_the_last_layer(trained):
    name, model, *_ = trained
    if "keras" in name:
        weights, bias = getattr(model, "model_", model).layers[-1].get_weights()
    elif "torch" in name or "skorch" in name:
        last = getattr(model, "module_", model.module)[-1]
        weights, bias = (each.detach().numpy() for each in last.parameters())
    else:
        pytest.skip("no network")
    phi = emcm.super_features(model, POOL)
    np.testing.assert_allclose(phi @ np.append(bias, weights), predict(model, POOL), atol=1e-5)


def test_a_dask_pool_gives_the_scores_of_memory(trained):
    name, model, *_ = trained
    if name in WITHOUT_SUPER_FEATURES:
        pytest.skip("no super features")
    members = {"committee": [Ridge().fit(X, y)]}
    expected = emcm.expected_model_change(model, POOL, **members)
    found = emcm.expected_model_change(model, dask.array.from_array(POOL, (100, 5)), **members)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_skorch_members_leave_a_checkpoint_alone_and_do_not_resume_from_it(capfd):
    from skorch.callbacks import Checkpoint, LoadInitState, ProgressBar

    def spread(callbacks):
        net = skorch_net(torch_module(), callbacks=callbacks, verbose=1).fit(X, COLUMN)
        before = {path: path.read_bytes() for path in Path().rglob("*.*")}
        capfd.readouterr()
        variances = emcm.committee_variance(
            net, POOL, X_training=X, y_training=COLUMN, random_state=0
        )
        assert capfd.readouterr() == ("", "")
        assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before
        return variances

    plain = spread([])
    for checkpoint in (Checkpoint(monitor=None), Checkpoint(monitor=None, dirname="kept")):
        found = spread([checkpoint, LoadInitState(checkpoint), ProgressBar()])
        np.testing.assert_allclose(found, plain, rtol=1e-4)


def test_a_keras_learners_callbacks_write_no_file_of_the_users():
    import keras

    callbacks = [
        keras.callbacks.ModelCheckpoint("best.keras"),
        keras.callbacks.CSVLogger("log.csv"),
    ]
    arguments = {"epochs": 3, "callbacks": callbacks, "verbose": 0}
    learner = ActiveLearner(keras_model(), emcm.emcm_linear_sampling, X, y, **arguments)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert len(learner.query(POOL, n_instances=3, n_members=2)[0]) == 3
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_subclassed_keras_model_behind_a_wrapper_that_scales():
    import keras

    class Network(keras.Model):
        def __init__(self):
            super().__init__()
            self.head, self.hidden = keras.layers.Dense(1), keras.layers.Dense(3, "tanh")

        def call(self, x):
            return self.head(self.hidden(x))

    class Scaling:
        network = None

        def predict(self, X):
            return self.network.predict(2 * X, verbose=0)

    model = Scaling()
    model.network = Network()
    model.predict(X)
    weights, biases = model.network.hidden.get_weights()
    expected = with_ones(np.tanh(2 * POOL @ weights + biases))
    np.testing.assert_allclose(emcm.super_features(model, POOL), expected, atol=1e-5)
    assert "predict" not in vars(model.network) and "call" not in vars(model.network.head)


def test_the_batch_rule_takes_a_network_whose_last_layer_cannot_be_watched():
    class WholeBatches(TorchLoop):
        def predict(self, X):
            if len(X) == 2:
                raise RuntimeError("too few rows.")
            return super().predict(X)

    model = WholeBatches().fit(X, COLUMN)
    assert len(picks(emcm.emcm_batch_sampling, model, POOL, X, COLUMN)) == 5
    with pytest.raises(ValueError, match="too few rows.*qbc_sampling"):
        emcm.super_features(model, POOL)


def test_a_torch_module_that_fit_does_not_train_stays_as_it_is():
    import torch

    class OnEmbeddings(BaseEstimator):
        def __init__(self, encoder):
            self.encoder = encoder

        def embed(self, X):
            return self.encoder(torch.tensor(X)).detach().numpy()

        def fit(self, X, y):
            self.head_ = Ridge().fit(self.embed(X), y)
            return self

        def predict(self, X):
            return self.head_.predict(self.embed(X))

    model = OnEmbeddings(torch.nn.Linear(5, 8)).fit(X, y)
    for member in emcm.bootstrap_committee(model, X, y):
        np.testing.assert_array_equal(member.embed(POOL), model.embed(POOL))


def test_a_skorch_learner_gives_the_same_picks_for_the_same_seed():
    learner = ActiveLearner(skorch_class(), emcm.emcm_linear_sampling, X, COLUMN)
    first, second = (picks(emcm.emcm_linear_sampling, learner, POOL, None, None) for _ in range(2))
    assert first == second


def test_an_unfitted_skorch_net_is_named_as_such():
    with pytest.raises(ValueError, match="not fitted"):
        picks(emcm.qbc_sampling, skorch_net(torch_module()), POOL, X, COLUMN)
    assert len(emcm.bootstrap_committee(skorch_class(), X, COLUMN, n_members=1)) == 1


def test_importing_the_package_imports_no_network_library():
    # modAL itself imports PyTorch wherever it is installed.
    script = """
import sys, modAL.models
before = set(sys.modules)
import emcm_plugin
print({name.partition(".")[0] for name in set(sys.modules) - before} & {"torch", "keras", "skorch"})
"""
    assert run_python("-c", script).strip() == "set()"
