"""The errors that weigh the variance reduction."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.neighbors import KNeighborsRegressor
from support import surrogates_of

from emcm_plugin.batch.acquisition.error import ErrorReduction, local_variance_scale
from emcm_plugin.batch.error_model import ErrorModel
from emcm_plugin.batch.surrogates import Outputs

pytestmark = pytest.mark.statistical


def test_the_local_variance_scale_is_high_beside_a_label_that_was_missed():
    X = np.linspace(0, 1, 30)[:, None]
    y = np.sin(3 * X[:, 0]) + 0.5 * (np.arange(30) == 22)
    surrogates = surrogates_of(KNeighborsRegressor(), X, y, np.array([[0.15], [0.77]]))
    surrogate = surrogates.of_target(0)
    calm, rough = local_variance_scale(surrogate, surrogate.latent.at(surrogates.population))[:, 0]
    assert rough > 5 * calm


@pytest.mark.parametrize("is_process_better", [True, False])
def test_whichever_misses_left_out_labels_less_says_where_the_model_errs(is_process_better):
    X = np.linspace(0, 1, 40)[:, None]
    y = np.sin(6 * X[:, 0])
    pool = np.linspace(0.01, 0.99, 50)[:, None]
    surrogates = surrogates_of(DummyRegressor(strategy="constant", constant=0), X, y, pool)
    problem, population = surrogates.problem, surrogates.population
    outputs = Outputs.single(problem.labels, 0)
    process = surrogates.for_error(outputs, None)
    # The process sees the sine, and the trees are shown a ramp, so the two disagree.
    errors = ErrorModel(outputs, None, population)
    errors.fit(problem.labelled, X, np.ones(40), 8, np.random.default_rng(0), None)
    process_miss = np.median(process.latent.residuals**2)
    miss = process_miss * (100 if is_process_better else 0.01)
    errors.trees.out_of_bag = errors.trees.out_of_bag._replace(fine=np.full(40, miss))

    found = ErrorReduction(process, errors, False).expected_errors(
        population, process.latent.at(population)
    )
    squares = (np.sin(6 * pool[:, 0]) if is_process_better else pool[:, 0]) ** 2
    np.testing.assert_allclose(found, squares / squares.mean(), atol=0.15)
