"""Take a DataFrame with text, categories, booleans and gaps through a pipeline, on made-up data."""

import numpy as np
import pandas as pd
from modAL.models import ActiveLearner
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from emcm_plugin import emcm_batch_sampling

rng, n = np.random.default_rng(0), 800
runs = pd.DataFrame(
    {
        "temperature": rng.uniform(20, 120, n),
        "cycles": pd.array(rng.integers(1, 9, n), dtype="Int64"),
        "solvent": rng.choice(["water", "ethanol", "acetone"], n),
        "catalyst": pd.Categorical(rng.choice(["Pd", "Ni", "Cu"], n)),
        "stirred": rng.random(n) < 0.5,
    },
    index=[f"run-{number}" for number in rng.permutation(n)],
)
peak = np.where(runs["catalyst"] == "Pd", 60, 90)
yields = 80 * np.exp(-(((runs["temperature"] - peak) / 25) ** 2)) + 5 * runs["stirred"]
yields += 8 * (runs["solvent"] == "ethanol") + rng.normal(0, 2, n)
runs.loc[rng.random(n) < 0.2, "cycles"] = pd.NA
start, pool, test = runs[:20], runs[20:600], runs[600:]

columns = make_column_transformer(
    (SimpleImputer(), ["temperature", "cycles"]),
    (OneHotEncoder(handle_unknown="ignore"), ["solvent", "catalyst", "stirred"]),
)
model = make_pipeline(columns, GradientBoostingRegressor(random_state=0))
learner = ActiveLearner(model, emcm_batch_sampling, start, yields[start.index])
learner.force_all_finite = False  # modAL refuses missing cells otherwise

for seed in range(5):
    positions, rows = learner.query(pool, n_instances=15, random_state=seed)
    learner.teach(rows, yields[rows.index])  # in real use, the lab's results
    pool = pool.iloc[np.delete(np.arange(len(pool)), positions)]
    error = root_mean_squared_error(yields[test.index], learner.predict(test))
    print(f"{len(learner.y_training)} labels: test RMSE {error:.2f}")
