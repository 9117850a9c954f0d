"""Warnings and their filters, during and after queries that may overlap in threads."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from support import NEED_LABELS, picks

import emcm_plugin as emcm
from emcm_plugin._warnings import quietly


def test_quiet_threads_that_overlap_silence_only_themselves():
    entered, may_leave = [[threading.Event() for _ in "ab"] for _ in "ab"]

    def work(turn):
        with quietly():
            entered[turn].set()
            assert may_leave[turn].wait(60)
            warnings.warn("from a resample", stacklevel=1)

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(2) as threads:
        warnings.simplefilter("always")
        before, jobs = list(warnings.filters), []
        for turn in (0, 1):
            jobs.append(threads.submit(work, turn))
            assert entered[turn].wait(60)
        warnings.warn("the user's own", stacklevel=1)
        for turn in (0, 1):  # the first in is the first out
            may_leave[turn].set()
            jobs[turn].result()
        assert warnings.filters == before
    assert [str(warning.message) for warning in caught] == ["the user's own"]


def test_a_resamples_warnings_are_no_errors_and_change_no_pick(data):
    X, y, pool = data

    class Fussy(Ridge):
        def fit(self, X, y):
            if len(np.unique(y)) < len(y):
                warnings.warn("repeated rows", stacklevel=1)
            return super().fit(X, y)

    expected = picks(emcm.qbc_sampling, Ridge().fit(X, y), pool, X, y)
    with warnings.catch_warnings(action="error"):
        assert picks(emcm.qbc_sampling, Fussy().fit(X, y), pool, X, y) == expected


@pytest.mark.parametrize("strategy", NEED_LABELS)
def test_overlapping_queries_undo_what_their_models_do_to_the_filters(strategy, data):
    X, y, pool = data
    entered, may_leave = [[threading.Event() for _ in "ab"] for _ in "ab"]

    class Careless(Ridge):
        def predict(self, X):
            if (turn := vars(self).pop("turn", None)) is not None:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", f"turn {turn}")
                    entered[turn].set()
                    assert may_leave[turn].wait(60)
            return super().predict(X)

    before, jobs = list(warnings.filters), []
    with ThreadPoolExecutor(2) as threads:
        for turn in (0, 1):
            model = Careless().fit(X, y)
            model.turn = turn
            jobs.append(threads.submit(picks, strategy, model, pool, X, y))
            assert entered[turn].wait(60)
        for turn in (0, 1):
            may_leave[turn].set()
            jobs[turn].result()
    assert warnings.filters == before


@contextmanager
def query_in_another_thread(data):
    """Hold another thread's query inside a member's fit, for the length of the block."""
    X, y, pool = data
    is_fitting, may_go_on = threading.Event(), threading.Event()

    class Waiting(Ridge):
        def fit(self, X, y):
            if threading.current_thread() is not threading.main_thread():
                is_fitting.set()
                assert may_go_on.wait(60)
            return super().fit(X, y)

    with ThreadPoolExecutor(1) as threads:
        job = threads.submit(picks, emcm.qbc_sampling, Waiting().fit(X, y), pool, X, y)
        assert is_fitting.wait(60)
        try:
            yield
        finally:
            may_go_on.set()
        job.result()


def test_warnings_stay_errors_beside_another_threads_query(data):
    with warnings.catch_warnings(action="error"), query_in_another_thread(data):
        with pytest.raises(UserWarning, match="the user's own"):
            warnings.warn("the user's own", stacklevel=1)


def test_a_filter_that_is_set_beside_another_threads_query_stays(data):
    with warnings.catch_warnings():
        before = list(warnings.filters)
        with query_in_another_thread(data):
            warnings.simplefilter("error", BytesWarning)
        assert warnings.filters == [("error", None, BytesWarning, None, 0), *before]
