"""Keep what a pipeline's steps learnt from the rows, but not what they learnt from the labels."""

import copy
import inspect
from collections.abc import Callable

from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from emcm_plugin._typing import Estimator
from emcm_plugin.models.copying import _KeptStep, is_prefit, unfitted_copy
from emcm_plugin.models.parts import holders, parts_of


def unfreeze_supervised_steps(blank: Estimator) -> list[str]:
    """Unfit, in place, a copy's frozen parts that learn from labels, and return their names.

    They may have seen the very rows that are to be held out.
    """
    names = []
    for holder in parts_of(blank):
        for key, part in holder.get_params().items() if isinstance(holder, BaseEstimator) else ():
            if type(part) is FrozenEstimator and has_seen_labels([part.estimator]):
                holder.set_params(**{key: unfitted_copy(part.estimator)})
                names.append(type(part.estimator).__name__)
        if is_prefit(holder):
            holder.cv = None
    return names


def forget_labels(blank: Estimator, *, keep_columns: bool) -> None:
    """Unfit, in place, the kept steps of a copy as far as they have seen labels.

    They would leak a held-out row's label into its features. With `keep_columns`, selectors stay.
    """

    def reopen(step: Estimator) -> Estimator:
        if not any(_is_supervised(part, keep_columns) for part in parts_of(step)):
            return _KeptStep(step) if hasattr(step, "transform") else step
        return _reopened(step, reopen, keep_columns)

    for pipeline in [part for part in holders(blank) if isinstance(part, Pipeline)]:
        has_moved = False
        for at, (name, step) in enumerate(pipeline.steps):
            if isinstance(step, _KeptStep):
                step = step.estimator
                pipeline.steps[at] = name, clone(step, safe=False) if has_moved else reopen(step)
                has_moved |= _selects(step) and not keep_columns


def has_seen_labels(steps: list[Estimator]) -> bool:
    """Tell whether some of a pipeline's steps learn from the labels."""
    return any(_is_supervised(part, keep_columns=False) for part in parts_of(steps))


def _reopened(
    step: Estimator, reopen: Callable[[Estimator], Estimator], keep_columns: bool
) -> Estimator:
    blank = clone(step, safe=False)
    if isinstance(step, ColumnTransformer):
        fitted = step.named_transformers_
        blank.transformers = [
            (name, part if isinstance(part, str) else reopen(fitted[name]), columns)
            for name, part, columns in step.transformers
        ]
        if not isinstance(step.remainder, str) and "remainder" in fitted:
            blank.remainder = copy.copy(reopen(fitted["remainder"]))
    elif isinstance(step, FeatureUnion):
        blank.transformer_list = [(name, reopen(part)) for name, part in step.transformer_list]
    elif isinstance(step, Pipeline) and (keep_columns or not _selects(step)):
        blank.steps = [(name, reopen(part)) for name, part in step.steps]
    return blank


def _selects(step: Estimator) -> bool:
    return any(isinstance(p, SelectorMixin) and _is_supervised(p, False) for p in parts_of(step))


def _is_supervised(part: Estimator, keep_columns: bool) -> bool:
    if not hasattr(part, "fit") or keep_columns and isinstance(part, SelectorMixin):
        return False
    y = inspect.signature(part.fit).parameters.get("y")
    needs_labels = y is not None and y.default is y.empty
    return needs_labels or isinstance(part, BaseEstimator) and get_tags(part).target_tags.required
