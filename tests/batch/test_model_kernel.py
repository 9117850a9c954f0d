"""Which acquisition function and kernel the batch rule takes for a model."""

import logging

import numpy as np
import pytest
from modAL.models import ActiveLearner
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, PoissonRegressor, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR
from support import Offer, make_rows, picks, with_ones

import emcm_plugin as emcm
from emcm_plugin.batch.model_kernel import process_kernel
from emcm_plugin.surrogate.kernels import tanimoto

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
batch = emcm.emcm_batch_sampling


def process(length=2.0, noise=0.01):
    return GaussianProcessRegressor(
        RBF(length) + WhiteKernel(noise), optimizer=None, normalize_y=True
    )


@pytest.fixture
def said(caplog):
    """What the log says of a query."""
    caplog.set_level(logging.INFO, "emcm_plugin")
    return lambda: caplog.text


@pytest.mark.parametrize(
    ("model", "n_labelled", "expected"),
    [
        (LinearRegression(), 60, "least-squares update, since the model is linear"),
        (SVR(kernel="linear"), 60, "least-squares"),
        (Ridge(), 8, "kernel: the model's own (linear)"),
        (PoissonRegressor(), 60, "variance reduction"),
        (GradientBoostingRegressor(n_estimators=5), 60, "kernel: Matern"),
        (make_pipeline(StandardScaler(), process()), 60, "own (GaussianProcessRegressor)"),
        (process(length=1e-3), 60, "not used: it links no row to another"),
        (KernelRidge(kernel="rbf"), 60, "kernel: Matern"),
        (SVR(), 60, "kernel: Matern"),
        (Ridge(), 1, "design, since there are under two labels"),
    ],
)
def test_the_log_says_what_was_used_and_why(model, n_labelled, expected, said, data):
    X, y, pool = data[0][:n_labelled], data[1][:n_labelled], data[2]
    picks(batch, clone(model).fit(X, y), pool, X, y)
    assert expected in said()


def test_each_output_keeps_its_own_kernel(data):
    X, y, pool = data
    Y = np.column_stack([y, y])
    model = MultiOutputRegressor(process()).fit(X, Y)
    model.estimators_[1] = process([9, 9, 9, 9, 1]).fit(X, y)
    for weights, part in zip(np.eye(2), model.estimators_, strict=True):
        assert picks(batch, model, pool, X, Y, output_weights=weights) == picks(
            batch, part, pool, X, y
        )


@pytest.mark.parametrize("n_labelled", [8, 80])
def test_a_third_party_linear_extractor_gives_our_picks(n_labelled, data, register):
    X, y, pool = data[0][:n_labelled], data[1][:n_labelled], data[2]
    problem = (batch, Ridge().fit(X, y), pool, X, y, 10)
    expected = picks(*problem)
    register(Offer(with_ones))
    assert picks(*problem) == expected


def test_a_third_party_tree_extractor_gives_our_picks(data, register):
    X, y, pool = data
    model = GradientBoostingRegressor(n_estimators=8, random_state=0).fit(X, y)
    expected = picks(batch, model, pool, X, y, 10)
    trees = model.estimators_[:, 0]
    register(Offer(lambda rows: 0.1 * np.column_stack([tree.predict(rows) for tree in trees])))
    assert picks(batch, model, pool, X, y, 10) == expected


def test_a_kernel_reproduces_its_process(data):
    X, y, pool = data
    y = (y - y.mean()) / y.std()
    model = process().fit(X, y)
    kernel = process_kernel(model)
    weights = np.linalg.solve(kernel.between(X, X.copy()) + kernel.stated_noise * np.eye(80), y)
    np.testing.assert_allclose(kernel.between(pool, X) @ weights, model.predict(pool), atol=1e-6)


def test_a_process_is_sampled_along_the_column_that_its_kernel_cares_about():
    rng = np.random.default_rng(0)
    X, pool = rng.random((40, 4)), rng.random((500, 4))
    X[:, 0] = np.where(abs(X[:, 0] - 0.5) < 0.1, X[:, 0] - 0.4, X[:, 0])
    y = np.sin(25 * X[:, 0])
    chosen = picks(batch, process([0.06, 99, 99, 99], 1e-4).fit(X, y), pool, X, y, n=2)
    assert (abs(pool[chosen, 0] - 0.5) < 0.1).all()


def molecules(n_families=6, size=30):
    """Families that share 20 bits, and ten large loners."""
    rng = np.random.default_rng(0)
    family = np.repeat(np.arange(n_families), size)
    bits = (np.arange(300) // 20 == family[:, None]) | (rng.random((len(family), 300)) < 0.01)
    return np.vstack([bits, rng.random((10, 300)) < 0.3]), np.append(family, [-1] * 10)


def test_tanimoto_by_sets():
    bits = molecules()[0][::20]
    sets = [set(np.flatnonzero(row)) for row in bits]
    expected = [[len(a & b) / len(a | b) for a in sets] for b in sets]
    np.testing.assert_allclose(
        tanimoto(*[sparse.csr_matrix(bits, dtype=float)] * 2), expected, atol=1e-15
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, lambda bits: bits * 3])
def test_fingerprints_get_one_of_each_family_and_no_loner(convert, said):
    bits, family = molecules()
    learner = ActiveLearner(Ridge(), batch)
    first, rows = learner.query(convert(bits), n_instances=3, random_state=0)
    learner.teach(rows, family[first] * 1.0)
    second = learner.query(convert(bits), n_instances=3, random_state=0)[0]
    assert sorted(family[[*first, *second]]) == list(range(6))
    assert "Tanimoto" in said()


def test_text_is_featurised_before_there_are_labels():
    bits, family = molecules()
    names = ["".join(map(str, row.astype(int))) for row in bits]
    unpack = FunctionTransformer(lambda rows: np.array([list(map(int, row)) for row in rows]))
    chosen = batch(make_pipeline(unpack, Ridge()), names, 6, random_state=0)[0]
    assert sorted(family[chosen]) == list(range(6))


class OfferKernel:
    def __init__(self, kernel):
        self.kernel = kernel

    @emcm.hookimpl
    def emcm_kernel(self, estimator):
        return self.kernel


def test_a_plugins_kernel_gives_the_picks_of_a_process_with_that_kernel(data, register, said):
    X, y, pool = data
    problem = (batch, process(noise=0.1).fit(X, y), pool, X, y, 10)
    expected = picks(*problem)

    def kernel(A, B):
        return rbf_kernel(A, B, gamma=1 / 8)

    kernel.noise = 0.1
    register(OfferKernel(kernel))
    assert picks(*problem) == expected and "from plugin" in said()
    kernel.noise = 500.0
    assert picks(*problem) != expected


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(lambda A, B: A, "shape"), (lambda A, B: rbf_kernel(A, B) * np.nan, "NaN"), (len, "failed")],
)
def test_a_bad_kernel_names_its_plugin(kernel, message, register):
    X, y = make_rows(60)
    register(OfferKernel(kernel))
    with pytest.raises(ValueError, match=f"OfferKernel.*{message}"):
        picks(batch, SVR().fit(X[:30], y[:30]), X[30:], X[:30], y[:30])
