"""The molecules benchmark: `descriptors={"smiles": "smiles"}` against 1,024 Morgan bits.

"error" is the RMSE after 48 or 192 random labels, over that of a forest on the bits. "found" is the
share of the top 2% after 8 rounds of 24, of which the first is random. "speed" times one query on
all of the docking table against RDKit's own work. An interrupted run resumes.
"""

import resource
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from learners import make_learner
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator, rdMolDescriptors
from sklearn.metrics import root_mean_squared_error

import emcm_plugin as emcm
from emcm_plugin.surrogate.descriptors import Describer

# Each file, and the sign that makes its wanted end high.
TABLES = {"esol.csv": -1, "lipophilicity.csv": 1, "docking.csv.gz": -1, "kappa.csv": 1}
MOST_ROWS, BATCH, ROUNDS, TOP = 1500, 24, 8, 0.02
AS_SMILES = {"descriptors": {"smiles": "smiles"}}
# The same, but each molecule is described once in the whole run, and not once in each call.
REMEMBERED = {"descriptors": {"smiles": Describer("smiles", "smiles")}}


@cache
def read(data: Path, name: str) -> pd.DataFrame:
    table = pd.read_csv(data / name)
    return pd.DataFrame({"smiles": table["smiles"], "y": TABLES[name] * table.iloc[:, -1]})


def drawn(data: Path, name: str, rng: np.random.Generator) -> tuple[pd.DataFrame, ...]:
    """Return some molecules in random order: their SMILES, their bits and their labels."""
    table = read(data, name).sample(frac=1, random_state=rng)[:MOST_ROWS].reset_index(drop=True)
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=1024)
    bits = [morgan.GetFingerprintAsNumPy(Chem.MolFromSmiles(text)) for text in table["smiles"]]
    return table[["smiles"]], pd.DataFrame(np.array(bits)), table["y"]


def errors(data: Path, name: str, form: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return the logs of the surrogate's errors over the forest's."""
    smiles, bits, y = drawn(data, name, np.random.default_rng([seed, repeat]))
    X, told = (smiles, REMEMBERED) if form == "smiles" else (bits, {})
    figures = {}
    for n in (48, 192):
        forest = make_learner("forest", 1).set_params(random_state=repeat).fit(bits[:n], y[:n])
        ours = emcm.SurrogateRegressor(random_state=repeat, **told).fit(X[:n], y[:n])
        guesses = ours.predict(X[n:]), forest.predict(bits[n:])
        own, base = (root_mean_squared_error(y[n:], guess) for guess in guesses)
        figures[f"error: {n}"] = np.log(own / base)
    return pd.DataFrame([figures])


def found(data: Path, name: str, form: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return the share of the top rows that one campaign finds."""
    rng = np.random.default_rng([seed, repeat])
    smiles, bits, y = drawn(data, name, rng)
    X, told = (smiles, REMEMBERED) if form == "smiles" else (bits, {})
    sheet, model = X.assign(y=y[:BATCH]), make_learner("forest", 1)
    for _ in range(ROUNDS - 1):
        with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):
            order = emcm.plan_batch(model, sheet, "y", BATCH, goal="max", random_state=rng, **told)
        sheet.loc[order.index, "y"] = y[order.index]
    n_top = round(TOP * len(y))
    return pd.DataFrame({"found": [min((sheet["y"] >= y.nlargest(n_top).min()).sum() / n_top, 1)]})


def speed(data: Path) -> pd.DataFrame:
    """Time an order from 200 labels, and the calls to RDKit that describe the same molecules."""
    table = read(data, "docking.csv.gz")
    start, sheet = time.perf_counter(), table.assign(y=table["y"].sample(200, random_state=0))
    emcm.plan_batch(make_learner("forest", 1), sheet, "y", BATCH, goal="max", **AS_SMILES)
    ours, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    measures = [morgan.GetCountFingerprint, rdMolDescriptors.Properties().ComputeProperties]
    measures += [getattr(rdMolDescriptors, f"{name}_VSA_") for name in ("SlogP", "SMR", "PEOE")]
    start = time.perf_counter()
    for molecule in map(Chem.MolFromSmiles, table["smiles"]):
        for measure in measures:
            measure(molecule)
    own = time.perf_counter() - start
    figures = {"seconds": ours, "over RDKit's": ours / own, "process MB on Linux": peak / 1024}
    return pd.DataFrame([figures], pd.Index([len(table)], name="molecules"))


def main() -> None:
    """Run the chosen parts of the benchmark, and print their tables."""
    parser = study_parser(__doc__, "results/molecules")
    parser.set_defaults(seed=2029, repeats=8)
    parts = {"error": errors, "found": found}
    parser.add_argument("--parts", nargs="+", choices=[*parts, "speed"], default=list(parts))
    parser.add_argument(
        "--forms", nargs="+", choices=["bits", "smiles"], default=["bits", "smiles"]
    )
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    args = parser.parse_args()
    for part in args.parts:
        if part == "speed":
            print(markdown(speed(args.data), 2))
            continue
        runs = {}
        for form in args.forms:
            for name in args.tables:
                one = partial(parts[part], args.data, name, form, args.seed)
                run = partial(run_each, one, args.repeats, args.jobs)
                key = f"{part}-{name.partition('.')[0]}-{form}"
                runs[form, name] = resumable(args.out, key, (args.seed, args.repeats), run)
        means = pd.concat(runs, names=["form", "table"]).drop(columns="repeat")
        means = means.groupby(level=[0, 1], sort=False).mean()
        for form in args.forms:
            means.loc[(form, "all"), :] = means.loc[form].mean()
        print(markdown(np.exp(means) if part == "error" else means), flush=True)


if __name__ == "__main__":
    main()
