"""The screening benchmark, after Graff, Shakhnovich and Coley: docking scores of 50,000 molecules.

From 500 random labels there are five batches of 500, with ridge regression on 2,048 atom-pair bits.
The figure is the share of the best 500 scores found. An interrupted run resumes.
"""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from learners import make_learner
from rdkit import Chem
from rdkit.Chem.rdFingerprintGenerator import GetAtomPairGenerator

import emcm_plugin as emcm

BATCH = 500


def replay(X: Any, y: np.ndarray, name: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return one campaign's figure."""
    rng, model = np.random.default_rng([seed, repeat]), make_learner("ridge", 1)
    known, pool = np.split(rng.permutation(len(y)), [BATCH])
    for _ in range(5):
        model.fit(X[known].astype(float), y[known])
        if name == "sorting":
            picks = np.argsort(model.predict(X[pool]))[:BATCH]
        else:
            told = {"X_training": X[known].astype(float), "y_training": y[known]}
            picks, _ = emcm.emcm_batch_sampling(
                model, X[pool], BATCH, goal="min", random_state=rng, **told
            )
        known, pool = np.append(known, pool[picks]), np.delete(pool, picks)
    found = Counter(np.sort(y)[:BATCH]) & Counter(y[known])
    return pd.DataFrame({"found": [found.total() / BATCH]})


def main() -> None:
    """Run the benchmark on a folder that holds docking.csv.gz, and print its table."""
    parser = study_parser(__doc__, "results/screening")
    parser.set_defaults(seed=2029, repeats=3)
    args = parser.parse_args()
    table = pd.read_csv(args.data / "docking.csv.gz")
    pairs = GetAtomPairGenerator(minDistance=1, maxDistance=3, fpSize=2048)
    X = np.array([pairs.GetFingerprintAsNumPy(Chem.MolFromSmiles(s)) for s in table["smiles"]])
    means = {}
    for name in ("sorting", "goal"):
        one = partial(replay, X, table.iloc[:, -1].to_numpy(), name, args.seed)
        run = partial(run_each, one, args.repeats, args.jobs)
        means[name] = resumable(args.out, name, (args.seed, args.repeats), run)[["found"]].mean()
    print(markdown(pd.DataFrame(means).T.rename_axis("strategy")))


if __name__ == "__main__":
    main()
