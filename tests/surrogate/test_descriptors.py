"""Columns that are described by a table, a function or RDKit."""

import pickle
import sys
from collections import Counter
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from rdkit import Chem
from rdkit.Chem import Crippen
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.random_projection import GaussianRandomProjection
from support import small_trees

import emcm_plugin as emcm
from emcm_plugin import SearchSpace, SurrogateRegressor

SIZES = pd.DataFrame({"size": np.linspace(0, 1, 30)}, [f"L{at * 7 % 30}" for at in range(30)])
SPACE = SearchSpace({"ligand": list(SIZES.index), "t": (0, 1)})
TRIED = pd.DataFrame(
    product(SIZES.index[[0, 5, 10, 15, 25, 29]], [0, 0.3, 0.6, 1]), columns=["ligand", "t"]
)
TRIED["y"] = -10 * (SIZES["size"][TRIED.ligand].to_numpy() - 0.69) ** 2 - (TRIED.t - 0.5) ** 2

HEADS = ["C", "CCCC", "FC(F)(F)", "ClC", "N#CC", "OCC", "CN(C)C", "OC(=O)C"]
RINGS, TAILS = ["c1ccccc1", "c1ccncc1", "C1CCCCC1", "C1CCOC1"], ["C(=O)N", "OC", "Br", "c1ccccc1"]
SMILES = pd.Series(map("".join, product(HEADS, RINGS, TAILS))).sample(frac=1, random_state=0)
MOLECULES = pd.DataFrame({"smiles": SMILES.to_numpy()})
LOGP = MOLECULES.smiles.map(lambda text: Crippen.MolLogP(Chem.MolFromSmiles(text))).astype(float)
LIBRARY, AS_SMILES = MOLECULES.assign(y=LOGP[:30]), {"smiles": "smiles"}


def plan(sheet, descriptors, model=None, n=4, **told):
    told = {"goal": "max", "descriptors": descriptors, "random_state": 0} | told
    return emcm.plan_batch(small_trees() if model is None else model, sheet, "y", n, **told)


FORMS = {
    "frame": SIZES,
    "series": SIZES["size"],
    "dict": SIZES["size"].to_dict(),
    "polars": pl.DataFrame({"ligand": list(SIZES.index), "size": SIZES["size"].tolist()}),
    "function": lambda values: SIZES.loc[values].to_numpy(),
    "a blank and a constant": SIZES.assign(same=1, gap=np.nan),
}


@pytest.mark.statistical
@pytest.mark.parametrize("form", FORMS)
def test_descriptors_reach_a_level_that_was_never_tried(form):
    order = plan(TRIED, {"ligand": FORMS[form]}, space=SPACE)
    assert abs(SIZES["size"][order.ligand] - 0.69).median() < 0.1
    assert list(order)[:3] == ["ligand", "t", "y"]


@pytest.mark.parametrize("is_numbered", [False, True])
def test_a_model_that_cannot_take_the_column_gets_the_descriptors(is_numbered):
    rename = (lambda name: int(name[1:])) if is_numbered else str
    sheet, sizes = TRIED.assign(ligand=TRIED.ligand.map(rename)), SIZES.rename(rename)
    space = SearchSpace({"ligand": list(sizes.index), "t": (0, 1)})
    order = plan(sheet, {"ligand": sizes}, Ridge(), space=space)
    known, new = (np.column_stack([sizes["size"][r.ligand], r.t]) for r in (sheet, order))
    np.testing.assert_allclose(order.predicted, Ridge().fit(known, sheet.y).predict(new))


def test_a_model_that_reads_the_column_gets_it_untouched():
    steps = make_column_transformer((CountVectorizer(analyzer="char"), "smiles"))
    model = make_pipeline(steps, Ridge())
    order = plan(LIBRARY, AS_SMILES, model)
    expected = clone(model).fit(MOLECULES[:30], LOGP[:30]).predict(order[["smiles"]])
    np.testing.assert_allclose(order.predicted, expected)


def test_three_hundred_useless_descriptors_do_not_drown_the_temperature():
    rng = np.random.default_rng(0)
    useless = pd.DataFrame(rng.normal(size=(30, 300)), SIZES.index)
    rows = SPACE.sample(230, 0)
    y = np.sin(6 * rows.t)
    model = SurrogateRegressor(descriptors={"ligand": useless}, random_state=0)
    assert abs(model.fit(rows[:30], y[:30]).predict(rows[30:]) - y[30:]).mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("model", [small_trees(), SurrogateRegressor()])
def test_a_sheet_of_smiles(model):
    order = plan(LIBRARY, AS_SMILES, model, 6)
    assert LOGP[order.index].mean() > LOGP.quantile(0.88) and order.predicted.nunique() > 3
    assert getattr(model, "descriptors", None) is None


def test_the_regressor_takes_molecules_and_pickles_whole():
    model = SurrogateRegressor(descriptors=AS_SMILES, random_state=0).fit(MOLECULES[:40], LOGP[:40])
    saved = pickle.dumps(model)
    assert model.score(MOLECULES[40:], LOGP[40:]) > 0.8 and saved.count(b"emcm_plugin") == 1
    np.testing.assert_allclose(pickle.loads(saved).predict(MOLECULES), model.predict(MOLECULES))


def test_a_first_order_of_molecules_is_spread():
    order = plan(MOLECULES.assign(y=np.nan), AS_SMILES, n=8)
    assert all(order.smiles.str.endswith(tail).any() for tail in TAILS)


@pytest.mark.slow
def test_two_spellings_are_one_experiment():
    other = MOLECULES.smiles.map(
        lambda text: Chem.MolToSmiles(Chem.MolFromSmiles(text), rootedAtAtom=2)
    )
    assert (other != MOLECULES.smiles).mean() > 0.8
    sheet = pd.concat([LIBRARY, other.to_frame()], ignore_index=True)
    picked = plan(sheet, AS_SMILES, n=20).index % len(MOLECULES)
    assert picked.is_unique and picked.min() >= 30


@pytest.mark.parametrize("is_review", [False, True])
def test_each_distinct_value_is_described_once(is_review, monkeypatch):
    def describe(values):
        counts.update(values)
        sizes.append(len(values))
        return [[len(text), text.count("c")] for text in values]

    counts, sizes = Counter(), []
    sheet = pd.concat([LIBRARY.assign(t=1), LIBRARY.assign(t=2)], ignore_index=True)
    monkeypatch.setattr("emcm_plugin.surrogate.descriptors._BLOCK", 50)
    call = emcm.review_campaign if is_review else emcm.plan_batch
    call(Ridge(), sheet, "y", goal="max", descriptors={"smiles": describe})
    assert counts == Counter(SMILES) and sizes == [50, 50, 28]


@pytest.mark.slow
def test_a_transformer_that_must_be_fitted_and_several_jobs(monkeypatch):
    counter = CountVectorizer(analyzer="char", ngram_range=(1, 3), lowercase=False)
    order = plan(LIBRARY, {"smiles": counter})
    assert LOGP[order.index].mean() > LOGP.quantile(0.8) and not hasattr(counter, "vocabulary_")
    monkeypatch.setattr("emcm_plugin.surrogate.descriptors._BLOCK", 50)
    with parallel_config("threading"):
        pd.testing.assert_frame_equal(plan(LIBRARY, {"smiles": counter}, n_jobs=2), order)


@pytest.mark.slow
def test_a_long_description_shows_its_progress(monkeypatch, capsys):
    remembered = {}
    monkeypatch.setattr("emcm_plugin.surrogate.descriptors._molecules", remembered)
    plan(LIBRARY, AS_SMILES)
    assert capsys.readouterr() == ("", "")
    remembered.clear()
    monkeypatch.setattr("emcm_plugin.surrogate.descriptors._BLOCK", 50)
    monkeypatch.setattr("emcm_plugin.surrogate.descriptors._SECONDS_BEFORE_BAR", 0)
    plan(LIBRARY, AS_SMILES)
    assert "Describing smiles: 100%" in capsys.readouterr().err


POOLS = {
    "frame": lambda rows: rows,
    "series": lambda rows: rows.smiles,
    "polars": lambda rows: pl.DataFrame(rows.to_dict("list")),
    "dask": lambda rows: dd.from_pandas(rows, 3),
}


@pytest.mark.slow
@pytest.mark.containers
@pytest.mark.parametrize("pool", POOLS)
def test_a_query_on_a_large_pool_of_smiles(pool, monkeypatch):
    def query(rows):
        known = POOLS["frame" if pool == "dask" else pool](MOLECULES[:30])
        told = {"X_training": known, "y_training": LOGP[:30], "descriptors": AS_SMILES}
        return emcm.emcm_batch_sampling(
            Ridge(), POOLS[pool](rows), 2, goal="max", random_state=0, **told
        )

    monkeypatch.setattr("emcm_plugin.tables.candidate_pool.SHORTLIST_ROWS", 16)
    assert set(query(MOLECULES[30:])[0] + 30) <= set(LOGP[30:].nlargest(6).index)
    with pytest.raises(ValueError, match=r"position 47 of X_pool.*'C1CC\(\('.*RDKit"):
        query(MOLECULES[30:].replace(MOLECULES.smiles[77], "C1CC(("))


@pytest.mark.parametrize(
    ("sheet", "descriptors", "told", "message"),
    [
        (LIBRARY.replace(SMILES.iloc[77], "C1CC(("), AS_SMILES, {}, r"'C1CC\(\(' in row 77.*RDKit"),
        (LIBRARY.assign(t=1).replace(SMILES.iloc[7], None), AS_SMILES, {}, "blank in row 7"),
        (TRIED, {"ligand": SIZES[1:]}, {}, "'L0' in row 0.*index of its descriptors"),
        (TRIED, {"ligand": SIZES.drop("L7")}, {"space": SPACE}, "In the space.*'L7'"),
        (TRIED, {"ligand": SIZES.assign(maker="x")}, {}, "only numbers.*'maker'"),
        (TRIED, {"ligand": pd.concat([SIZES] * 2)}, {}, "two rows for 'L0'"),
        (TRIED, {"ligand": lambda values: [[1]]}, {}, "a row for each"),
        (TRIED, {"ligand": "inchi"}, {}, 'must be "smiles"'),
        (TRIED, {"base": SIZES}, {}, "descriptors names 'base'"),
        (TRIED, SIZES, {}, "must be a dict"),
        (TRIED, {"ligand": SIZES}, {"context": {"ligand": "L0"}}, "both context and descriptors"),
    ],
)
def test_refusals(sheet, descriptors, told, message, capfd):
    with pytest.raises((TypeError, ValueError), match=message):
        plan(sheet, descriptors, **told)
    assert capfd.readouterr() == ("", "")


def test_rdkit_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(ImportError, match=r"emcm_plugin\[chem\]"):
        plan(LIBRARY, AS_SMILES)


ONE_HOT = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())


@pytest.mark.parametrize("model", [Ridge(), SurrogateRegressor(), ONE_HOT])
def test_text_that_all_differs_and_has_no_descriptors(model):
    with pytest.warns(emcm.EmcmWarning, match="'smiles' holds different text.*descriptors="):
        plan(LIBRARY, None, model)


PROTOCOLS = pd.DataFrame(
    {
        "text": [
            f"{a} {b}"
            for a in ("stir", "shake", "whisk", "fold")
            for b in ("hot", "cold", "dry", "wet")
        ]
    }
)
PURITY = np.arange(16.0) % 4 + np.arange(16) // 4


def latent_words():
    return {"text": make_pipeline(CountVectorizer(), GaussianRandomProjection(3))}


def test_a_transformer_does_not_follow_the_global_seed():
    orders = []
    for seed in (0, 1):
        np.random.seed(seed)
        sheet = PROTOCOLS.assign(y=pd.Series(PURITY[:10]))
        orders.append(
            emcm.plan_batch(Ridge(), sheet, "y", 3, descriptors=latent_words(), random_state=0)
        )
    pd.testing.assert_frame_equal(*orders)


def test_a_regressor_stores_its_transformer_as_fitted(monkeypatch):
    model = emcm.SurrogateRegressor(descriptors=latent_words()).fit(PROTOCOLS[:12], PURITY[:12])
    monkeypatch.setattr(GaussianRandomProjection, "fit", None)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(loaded.predict(PROTOCOLS), model.predict(PROTOCOLS))


@pytest.mark.parametrize("as_pool", [lambda rows: rows, lambda rows: dd.from_pandas(rows, 2)])
def test_a_transformer_is_fitted_to_the_labelled_rows_and_the_pool(as_pool, monkeypatch):
    seen, fit = [], CountVectorizer.fit
    monkeypatch.setattr(
        CountVectorizer, "fit", lambda self, texts: seen.append(texts) or fit(self, texts)
    )
    known = {"X_training": PROTOCOLS[:8], "y_training": PURITY[:8]}
    described = {"text": CountVectorizer()}
    emcm.emcm_batch_sampling(Ridge(), as_pool(PROTOCOLS[8:]), 2, descriptors=described, **known)
    assert seen == [PROTOCOLS["text"].tolist()]


def test_descriptors_need_no_backend_that_yields_as_it_goes():
    sheet = PROTOCOLS.assign(y=pd.Series(PURITY[:10]))
    with parallel_config("multiprocessing"):
        assert len(emcm.plan_batch(Ridge(), sheet, "y", 2, descriptors=latent_words())) == 2


def test_descriptors_count_by_their_ranks():
    sizes = pd.Series([1.0, 2, 3, 4], index=list("abcd"))
    rows = pd.DataFrame({"kind": list("abcd") * 3, "x": np.arange(12.0) % 5})
    y = rows["kind"].map(sizes) + rows["x"] / 5
    even, skewed = (
        emcm.SurrogateRegressor(descriptors={"kind": table}, random_state=0).fit(rows[:9], y[:9])
        for table in (sizes, 10**sizes)
    )
    np.testing.assert_allclose(skewed.predict(rows), even.predict(rows), atol=1e-6)
