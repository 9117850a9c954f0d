"""Make `teach` and `fit` succeed whole or change nothing, and note what modAL forgets."""

import copy
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from modAL.models import base, learners

from emcm_plugin._typing import Estimator
from emcm_plugin.modal_compat.rows import shaped_like
from emcm_plugin.models.learners import note_fit
from emcm_plugin.models.parts import holders

_Method = Callable[..., Any]
_Saved = list[tuple[Any, dict[str, Any]]]

_thread = threading.local()


def repair() -> None:
    """Wrap the methods of modAL's learners and committees."""
    learner, optimizer = learners.ActiveLearner, learners.BayesianOptimizer
    learner._add_training_data = _matching_labels(learner._add_training_data)
    learner._fit_to_known = _noting(learner._fit_to_known, on_new_rows=False)
    learner._fit_on_new = _noting(learner._fit_on_new, on_new_rows=True)
    learner.teach = _noting_only_new(learner.teach)
    optimizer.__init__, optimizer._set_max = _best_by_position(optimizer.__init__), _set_max
    for owner, names in (
        (learner, ("teach", "fit")),
        (optimizer, ("teach",)),
        (base.BaseCommittee, ("teach", "fit", "rebag")),
    ):
        for name in names:
            setattr(owner, name, _all_or_nothing(getattr(owner, name)))


def _all_or_nothing(method: _Method) -> _Method:
    """modAL stores the rows before it fits, and a fit that stops leaves its model half-changed."""

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        members = getattr(self, "learner_list", [self])
        outer = getattr(_thread, "guarded", [])
        if any(self is member for member in outer):  # its committee has saved it already
            return method(self, *args, **kwargs)
        saved = [(owner, dict(vars(owner))) for owner in (self, *members)]
        for member in members:
            saved += _saved_state(member.estimator)
        try:
            _thread.guarded = members
            return method(self, *args, **kwargs)
        except BaseException:
            for owner, attributes in saved:
                owner.__dict__ = attributes
            raise
        finally:
            _thread.guarded = outer

    return guarded


def _saved_state(estimator: Estimator) -> _Saved:
    """Return the attributes that put an estimator back, in the object that the user holds."""
    try:
        # Deep, since warm starts and networks change their weights in place.
        attributes = copy.deepcopy(estimator).__dict__
    except Exception:  # whatever the model's own members raise when they are copied
        parts = [part for part in holders(estimator) if hasattr(part, "__dict__")]
        return [(part, {name: _copied(v) for name, v in vars(part).items()}) for part in parts]
    # A class's own way of copying may leave attributes out, or reset them, as CatBoost's does.
    for name, value in vars(estimator).items():
        if name not in attributes or np.isscalar(value):
            attributes[name] = value
    return [(estimator, attributes)]


def _copied(value: Any) -> Any:
    return value.copy() if type(value) in (np.ndarray, list, dict) else value


def _matching_labels(add: _Method) -> _Method:
    @functools.wraps(add)
    def matching(self: Any, X: Any, y: Any) -> None:
        add(self, X, shaped_like(self.y_training, y))

    return matching


def _noting(fit: _Method, on_new_rows: bool) -> _Method:
    own = {"bootstrap", "X", "y"} if on_new_rows else {"bootstrap"}

    @functools.wraps(fit)
    def noting(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = fit(self, *args, **kwargs)
        note_fit(self, (name for name in kwargs if name not in own), left_rows_out=False)
        return result

    return noting


def _noting_only_new(teach: _Method) -> _Method:
    """Committees and optimisers store the rows even so. A plain learner does not."""

    @functools.wraps(teach)
    def noting(
        self: Any, X: Any, y: Any, bootstrap: bool = False, only_new: bool = False, **kwargs: Any
    ) -> None:
        teach(self, X, y, bootstrap, only_new, **kwargs)
        note_fit(self, kwargs, left_rows_out=only_new)

    return noting


def _best_by_position(init: _Method) -> _Method:
    @functools.wraps(init)
    def by_position(self: Any, estimator: Estimator, *args: Any, **kwargs: Any) -> None:
        if not args:
            kwargs.setdefault("query_strategy", learners.max_EI)
        super(learners.BayesianOptimizer, self).__init__(estimator, *args, **kwargs)
        self.X_max, self.y_max = None, -np.inf
        if self.y_training is not None:
            _set_max(self, self.X_training, self.y_training)

    return by_position


def _set_max(self: Any, X: Any, y: Any) -> None:
    """modAL finds the best label's position, and then looks that up in a Series' index."""
    labels = np.asarray(y)
    if labels[:1].size != 1:  # several targets have no one best row
        return
    best = np.argmax(labels)
    if labels[best] > self.y_max:
        self.X_max, self.y_max = learners.retrieve_rows(X, best), labels[best]
