"""Which SMILES are one molecule, and what tells stereoisomers apart."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import emcm_plugin as emcm
from emcm_plugin.surrogate import descriptors
from emcm_plugin.surrogate.molecules import describe_molecules

LEFT = "C[C@H](N)CO"
RIGHT = "C[C@@H](N)CO"


@pytest.mark.parametrize(
    "forms",
    [("N[C@H](F){}", "N[C@@H](F){}"), ("F/C=C/{}", "F/C=C\\{}")],
    ids=["R and S", "E and Z"],
)
def test_a_difference_between_stereoisomers_is_learnt(forms):
    chains = ["C" * length + end for length in range(1, 6) for end in ("C", "O", "N")]
    rows = pd.DataFrame({"smiles": [form.format(chain) for chain in chains for form in forms]})
    model = emcm.SurrogateRegressor(descriptors={"smiles": "smiles"}, random_state=0)
    predicted = model.fit(rows[:26], np.tile([72, -72], 13) + np.arange(26) / 9).predict(rows[26:])
    assert (predicted[::2] - predicted[1::2]).min() > 72


def test_a_racemate_is_one_thing_halfway_between_its_enantiomers():
    counts, _, names = describe_molecules([LEFT, RIGHT, f"{LEFT} |&1:1|", f"{RIGHT} |&1:1|"])
    left, right, racemate, _ = counts.toarray()
    assert len(set(names)) == 3 and names[2] == names[3]
    assert (left != right).any() and (racemate == (left + right) / 2).all()


@pytest.mark.parametrize(
    ("plain", "spelt"),
    [
        ("CCO", "[CH3:1][CH2:2][OH:3]"),
        ("CC(C)O", "[CH3:1][C@H]([CH3:2])O"),
        (LEFT, f"{LEFT} |a:1|"),
    ],
)
def test_another_spelling_has_the_same_name_and_counts(plain, spelt):
    counts, _, names = describe_molecules([plain, spelt])
    assert names[0] == names[1] and not (counts[0] != counts[1]).nnz


@pytest.mark.parametrize("text", ["CC (=O)O", "CCN .Cl", "CCO ethanol", "CCO\tC", "CC\u2261N"])
def test_text_of_which_only_a_part_is_a_molecule_is_refused(text):
    assert describe_molecules([text])[2] == [None]


def test_a_process_describes_a_molecule_once_and_remembers_a_bounded_number(monkeypatch):
    asked = []

    def counting(texts, with_stereo):
        asked.extend(texts)
        return describe_molecules(texts, with_stereo)

    def order(lengths):
        sheet = pd.DataFrame({"smiles": ["C" * n + "O" for n in lengths], "y": np.nan})
        sheet.loc[:3, "y"] = [1, 2, 4, 3]
        return emcm.plan_batch(
            Ridge(), sheet, "y", 2, descriptors={"smiles": "smiles"}, random_state=0
        )

    monkeypatch.setattr(descriptors, "describe_molecules", counting)
    monkeypatch.setattr(descriptors, "_molecules", {})
    monkeypatch.setattr(descriptors, "_MOST_MOLECULES", 15)
    first = order(range(1, 11))
    pd.testing.assert_frame_equal(order(range(1, 11)), first)
    order(range(1, 13))
    assert len(asked) == len(set(asked)) == 12
    for lengths in (range(20, 30), range(1, 40)):
        order(lengths)
        assert len(descriptors._molecules) <= 15
