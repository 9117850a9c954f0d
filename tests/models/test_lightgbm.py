"""LightGBM's log level, which a silent fit overwrites."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from lightgbm import LGBMRegressor
from support import picks

import emcm_plugin as emcm


@pytest.mark.parametrize("strategy", [emcm.emcm_gbdt_sampling, emcm.emcm_batch_sampling])
@pytest.mark.parametrize("level", [None, -1, 0, 1, 2])
@pytest.mark.parametrize("in_thread", [False, True])
def test_lightgbm_logs_as_much_after_a_query(strategy, level, in_thread, data, capfd):
    X, y, pool = data

    def log_of_a_fit(**settings):
        capfd.readouterr()
        LGBMRegressor(n_estimators=1, n_jobs=1, **settings).fit(X, y)
        said = capfd.readouterr().out
        return [word for word in ("[Warning]", "[Info]", "[Debug]") if word in said]

    def run():
        assert len(log_of_a_fit(verbose=1)) == 2
        model = LGBMRegressor(n_estimators=3, **({} if level is None else {"verbose": level}))
        model.fit(X, y)
        before = log_of_a_fit()
        assert len(before) == (2 if level is None else level + 1)
        picks(strategy, model, pool, X, y)
        assert level == 2 or not capfd.readouterr().out
        assert log_of_a_fit() == before

    with ThreadPoolExecutor(1) as threads:
        threads.submit(run).result() if in_thread else run()
