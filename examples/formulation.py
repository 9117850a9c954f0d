"""From ranges to an adhesive within specification, a plate at a time, through a CSV file.

The laboratory is made up.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

from emcm_plugin import SearchSpace, plan_batch, review_campaign

parts = ("resin", "filler", "hardener")
space = SearchSpace(
    {
        "celsius": (60, 180),
        "solvent": ["water", "DMSO"],
        "resin": (0.2, 0.7),
        "filler": (0, 0.5),
        "hardener": (0.05, 0.4),
    },
    steps={"celsius": 5} | dict.fromkeys(parts, 0.01),
    mixtures={parts: 1},
    where=lambda rows: (rows["solvent"] == "DMSO") | (rows["celsius"] <= 100),
)
goal = {"strength": (27, None), "viscosity": (None, 4)}
model, targets, rng = ExtraTreesRegressor(30, random_state=0), list(goal), np.random.default_rng(0)
told = {"goal": goal, "space": space, "group": "celsius", "status": "status", "random_state": 0}


def measure(rows: pd.DataFrame) -> pd.DataFrame:
    cure = ((rows["celsius"] - 135) / 60) ** 2 + 6 * (rows["hardener"] / rows["resin"] - 0.4) ** 2
    strength = (22 + 30 * rows["filler"]) * np.exp(-cure) + rng.normal(0, 0.3, len(rows))
    viscosity = np.exp(5 * rows["filler"] - 0.3 * (rows["solvent"] == "water"))
    return rows.assign(strength=strength.round(1), viscosity=viscosity.round(2), status="done")


sheet = None
for plate in range(1, 8):
    order = plan_batch(model, sheet, targets, 8, **told)
    pd.concat([sheet, measure(order)]).to_csv("formulation.csv", index=False)
    sheet = pd.read_csv("formulation.csv")
    print(f"Plate {plate} at {order['celsius'].iloc[0]:g} C")

review = review_campaign(model, sheet, targets, **told)
print(review)
review.plot().savefig("formulation.png")
