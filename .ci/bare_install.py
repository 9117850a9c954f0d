"""Run a loop on an install that has no extras, with a pool large enough to want Numba."""

from importlib.util import find_spec
from pathlib import Path

from modAL.models import ActiveLearner
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor

import emcm_plugin

package = Path(emcm_plugin.__file__).parent
assert "site-packages" in package.parts and (package / "py.typed").exists()
assert not any(map(find_spec, ["numba", "xgboost", "lightgbm", "matplotlib", "dask"]))

X, y = make_friedman1(60_000, random_state=0)
for strategy in (emcm_plugin.emcm_gbdt_sampling, emcm_plugin.emcm_batch_sampling):
    learner = ActiveLearner(GradientBoostingRegressor(random_state=0), strategy, X[:20], y[:20])
    before = learner.score(X, y)
    for seed in range(3):
        positions, rows = learner.query(X, n_instances=20, random_state=seed)
        learner.teach(rows, y[positions])
    print(f"{strategy.__name__}: R2 from {before:.2f} to {learner.score(X, y):.2f}")
    assert learner.score(X, y) > before
