"""Take a campaign one step on: the model's error now and later, and the next order.

mixes.csv holds 300 mixes from Concrete Compressive Strength, by I-Cheng Yeh (UCI Machine Learning
Repository), of which 60 show their strength. Its names, prices and statuses are made up.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor

from emcm_plugin import estimate_error, plan_batch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sheet", nargs="?", type=Path, default=Path(__file__).with_name("mixes.csv"))
sheet = pd.read_csv(parser.parse_args().sheet, index_col="mix")
model = GradientBoostingRegressor(random_state=0)

order = plan_batch(
    model, sheet, "strength", status="status", cost="price", budget=500, random_state=0
)
print(order.loc[:, "predicted":].round(2), end="\n\n")
order.to_csv("order.csv")

X, y = sheet.drop(columns=["price", "status", "strength"]).dropna(), sheet["strength"].dropna()
labelled = {"X_training": X.loc[y.index], "y_training": y}
model.fit(*labelled.values())
for n_more in (0, len(order), len(y)):
    error, low, high = estimate_error(
        model, X.drop(y.index), **labelled, metric="mae", n_more=n_more, random_state=0
    )
    print(f"MAE with {len(y) + n_more} labels: {error:.1f} MPa ({low:.1f} to {high:.1f})")
print(f"Saved order.csv, with {len(order)} mixes")
