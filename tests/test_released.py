"""What earlier releases' pickles name, and what they hold."""

import pickle

import pandas as pd
import pytest

import emcm_plugin as emcm

PATHS = {
    "campaign.estimate": "Estimate estimate_error",
    "campaign.plan": "plan_batch",
    "committee": "bootstrap_committee",
    "committee.bootstrap": "bootstrap_committee",
    "evaluation.compare": "compare_strategies",
    "evaluation.result": "Comparison",
    "extractors.registry": "register_extractor unregister_extractor",
    "models.refit": "_KeptStep",
    "strategies.baselines": "greedy_sampling igs_sampling random_sampling",
    "strategies.batch": "emcm_batch_sampling",
    "strategies.lcmd": "lcmd_sampling",
    "strategies.measures": "committee_variance expected_model_change super_features",
    "strategies.published": "emcm_gbdt_sampling emcm_linear_sampling qbc_sampling",
    "warning": "EmcmWarning",
}


def load(module, name):
    return pickle.loads(f"cemcm_plugin.{module}\n{name}\n.".encode())


@pytest.mark.parametrize("module", PATHS)
def test_names_stay_at_their_paths(module):
    for name in PATHS[module].split():
        found = load(module, name)
        assert found.__name__ == name and found is getattr(emcm, name, found)


def test_a_comparison_that_holds_only_its_curves():
    old = object.__new__(load("evaluation.result", "Comparison"))
    keys = {"strategy": list("aabb"), "repeat": 0, "round": [0, 1] * 2, "n_labeled": [5, 9] * 2}
    vars(old)["curves"] = pd.DataFrame(keys).assign(rmse=[4, 2, 4, 1.0], r2=[0, 0.5, 0, 0.9])
    assert old.summary()["relative_error"].tolist() == [1, 0.5]
    assert old.summary(metric="r2")["relative_error"]["b"] == pytest.approx(0.2)
