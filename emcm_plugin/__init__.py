"""Expected Model Change Maximization: choose which rows to label next, for regression.

Importing this package loads the published strategies, and repairs modAL where it is broken. The
batch rule and the functions for campaigns load when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emcm_plugin import _modal, _pickles
from emcm_plugin._version import __version__ as __version__
from emcm_plugin._warnings import EmcmWarning
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.extractors.registry import register_extractor, unregister_extractor
from emcm_plugin.strategies.baselines import greedy_sampling, igs_sampling, random_sampling
from emcm_plugin.strategies.committee import bootstrap_committee
from emcm_plugin.strategies.emcm import (
    emcm_gbdt_sampling,
    emcm_linear_sampling,
    expected_model_change,
    super_features,
)
from emcm_plugin.strategies.lcmd import lcmd_sampling
from emcm_plugin.strategies.qbc import committee_variance, qbc_sampling
from emcm_plugin.strategies.stream.sampler import StreamSampler

__all__ = [
    "EmcmWarning",
    "SearchSpace",
    "StreamSampler",
    "SurrogateRegressor",
    "bootstrap_committee",
    "committee_variance",
    "compare_strategies",
    "emcm_batch_sampling",
    "emcm_gbdt_sampling",
    "emcm_linear_sampling",
    "estimate_error",
    "expected_model_change",
    "greedy_sampling",
    "hookimpl",
    "igs_sampling",
    "lcmd_sampling",
    "plan_batch",
    "qbc_sampling",
    "random_sampling",
    "register_extractor",
    "review_campaign",
    "super_features",
    "unregister_extractor",
]

# The module of each name that loads on first use.
_LAZY = {
    "SearchSpace": "space.search_space",
    "SurrogateRegressor": "surrogate.regressor",
    "compare_strategies": "evaluation.compare",
    "emcm_batch_sampling": "batch.strategy",
    "estimate_error": "evaluation.estimate",
    "plan_batch": "campaign.plan",
    "review_campaign": "campaign.review",
    # These classes are not public, but pickles name them.
    "Comparison": "evaluation.result",
    "EachTarget": "models.per_target",
    "Estimate": "evaluation.estimate",
    "Review": "campaign.review.report",
    "_KeptStep": "models.copying",
}

if TYPE_CHECKING:
    from emcm_plugin.batch.strategy import emcm_batch_sampling
    from emcm_plugin.campaign.plan import plan_batch
    from emcm_plugin.campaign.review.assembly import review_campaign
    from emcm_plugin.evaluation.compare import compare_strategies
    from emcm_plugin.evaluation.estimate import estimate_error
    from emcm_plugin.space.search_space import SearchSpace
    from emcm_plugin.surrogate.regressor import SurrogateRegressor
else:  # a type checker that saw __getattr__ would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


_pickles.serve_old_modules()
_modal.repair_modal()
