from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from sklearn.linear_model import Ridge
from support import make_rows
from threadpoolctl import threadpool_info, threadpool_limits

import emcm_plugin as emcm

X, y = make_rows(60)
KNOWN = {"X_training": X[:20], "y_training": y[:20]}
SHEET = pd.DataFrame(X).add_prefix("x").assign(y=np.where(np.arange(60) < 20, y, np.nan))


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture(autouse=True)
def two_blas_threads():
    with threadpool_limits(2, user_api="blas"):
        if blas_threads() != {2}:
            pytest.skip("This BLAS cannot be given two threads.")
        yield


CALLS = {
    "batch": lambda model: emcm.emcm_batch_sampling(model, X[20:], 2, goal="max", **KNOWN),
    "estimate": lambda model: emcm.estimate_error(model, X[20:], **KNOWN),
    "plan": lambda model: emcm.plan_batch(model, SHEET, "y", 2),
    "review": lambda model: emcm.review_campaign(model, SHEET, "y"),
    "fit": lambda _: emcm.SurrogateRegressor().fit(X[:20], y[:20]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_surrogate_is_tuned_on_one_blas_thread_and_the_limit_is_lifted(call, monkeypatch):
    factorise = linalg.lapack.dpotrf
    seen = set()

    def watched(*args, **kwargs):
        seen.update(seen or blas_threads())
        return factorise(*args, **kwargs)

    monkeypatch.setattr(linalg.lapack, "dpotrf", watched)
    call(Ridge().fit(X[:20], y[:20]))
    assert seen == {1}
    assert blas_threads() == {2}


def test_a_query_in_another_thread_leaves_the_limit_alone():
    seen = set()

    class Watched(Ridge):
        def predict(self, rows):
            seen.update(seen or blas_threads())
            return super().predict(rows)

    with ThreadPoolExecutor(1) as threads:
        threads.submit(CALLS["batch"], Watched().fit(X[:20], y[:20])).result()
    assert seen == {2}
