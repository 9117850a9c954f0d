"""Draw the counterpart of the paper's Figure 1: EMCM picks the row that moves a line most."""

import matplotlib.pyplot as plt
import numpy as np
from modAL.models import ActiveLearner
from sklearn.linear_model import LinearRegression

from emcm_plugin import emcm_linear_sampling

rng = np.random.default_rng(0)
X = np.concatenate([rng.uniform(2, 4, 6), rng.uniform(1, 9, 20)])[:, None]
y = 1 + 0.8 * X[:, 0] + rng.normal(0, 0.7, len(X))
X_pool, y_pool, ends = X[6:], y[6:], np.array([[0.0], [10.0]])

learner = ActiveLearner(LinearRegression(), emcm_linear_sampling, X[:6], y[:6])
before = learner.predict(ends)
positions, rows = learner.query(X_pool, random_state=0)
learner.teach(rows, y_pool[positions])
after = learner.predict(ends)

figure, ax = plt.subplots(figsize=(5.5, 4), layout="constrained")
ax.plot(X[:6], y[:6], "x", color="#D55E00", label="labelled")
ax.plot(X_pool, y_pool, "+", color="#0072B2", label="pool (labels hidden)")
ax.plot(rows, y_pool[positions], "ko", fillstyle="none", markersize=13, label="EMCM's pick")
ax.plot(ends, before, ":", color="#D55E00", label="model before")
ax.plot(ends, after, color="#0072B2", label="model after")
ax.set(xlabel="x", ylabel="y")
ax.legend(frameon=False)
figure.savefig("figure1.png", dpi=80)
print(f"Slope: {np.diff(before)[0] / 10:.2f} before, {np.diff(after)[0] / 10:.2f} after, 0.80 true")
