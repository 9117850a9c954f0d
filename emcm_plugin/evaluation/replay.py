"""Run one strategy on one split, in a real modAL learner."""

import inspect
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from modAL.models import ActiveLearner, CommitteeRegressor
from threadpoolctl import threadpool_limits

from emcm_plugin._modal import split_picks
from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Table
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin._warnings import quietly
from emcm_plugin.evaluation.goal_progress import Progress
from emcm_plugin.evaluation.measures import Measures
from emcm_plugin.evaluation.splits import Sizes, Split
from emcm_plugin.extractors.registry import registered, run_time_plugins
from emcm_plugin.models.copying import unfitted_copy
from emcm_plugin.models.fit_params import (
    names_columns,
    resample_fit_params,
)
from emcm_plugin.models.isolation import PrivateFiles, seeded_globals
from emcm_plugin.models.label_leaks import forget_labels
from emcm_plugin.models.learners import models_of
from emcm_plugin.models.libraries import with_safe_dtypes
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import limit_threads_in_place, seed_in_place
from emcm_plugin.models.refitting import Copier, Refits
from emcm_plugin.strategies.baselines import random_sampling
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.labels import LabelForm

_globals = threading.RLock()


class Run(NamedTuple):
    """What one strategy did on one split."""

    figures: list[dict[str, float]]  # by round
    refusal: str | None  # why it could not pick from no labels, if it could not


class Replay:
    """All that the runs of one comparison have in common. It is sent to the workers."""

    def __init__(
        self,
        estimator: Estimator,
        X: Table,
        y: Floats,
        form: LabelForm,
        test: tuple[Table, Floats] | None,
        sizes: Sizes,
        measures: Measures,
        fit_params: FitParams,
        aim: dict[str, Any],
    ) -> None:
        models = models_of(estimator)
        self.aim = aim
        core = None if models[0].steps else models[0].final
        self.X = with_safe_dtypes(core, X)
        self.y = y
        self.test = None if test is None else (with_safe_dtypes(core, test[0]), test[1])
        self.batch_size = sizes.batch
        self.n_rounds = sizes.n_rounds
        self.measures = measures
        self.refits = Refits(models, self.X, y, form, fit_params, None)
        self.fit_params = self.refits.fit_params
        with quietly(), self.refits.protecting_models():
            self.blanks = [_blank(copier) for copier in self.refits.copiers]
        self.form = LabelForm() if all(each.is_stock for each in self.refits.copiers) else form
        self.plugins = run_time_plugins()

    def run(self, name: str, strategy: Callable[..., Any], split: Split) -> Run:
        """Measure the model before any query and after each round."""
        figures: list[dict[str, float]] = []
        try:
            caller = _Caller(strategy)
            # Threads share the global generators, so their runs take turns.
            with (
                _globals,
                seeded_globals(split.seed),
                registered(self.plugins),
                threadpool_limits(1),
            ):
                for measured in self._rounds(caller, split):
                    figures.append(measured)  # its length is the failing round
        except Exception as failure:
            raise RuntimeError(
                f"Strategy {name!r} failed in round {len(figures)} of repeat {split.repeat}: "
                f"{type(failure).__name__}: {failure}"
            ) from failure
        return Run(figures, caller.refusal)

    def _rounds(self, caller: "_Caller", split: Split) -> Iterator[dict[str, float]]:
        rng = np.random.default_rng(split.seed)
        learner = self._learner(caller, rng)
        files = PrivateFiles(learner)
        labelled = split.initial[:0]
        new = split.initial
        pool = split.pool
        X_test, y_test = self.test or (take_rows(self.X, split.test), self.y[split.test])
        goal = self.measures.goal
        reachable = np.append(split.initial, split.pool)
        progress = None if not goal or goal.is_threshold else Progress(goal, self.y, reachable)
        for round_index in range(self.n_rounds + 1):
            labelled = np.concatenate([labelled, new])
            fit_params = (
                resample_fit_params(self.fit_params, labelled, len(self.y)) if len(new) else {}
            )
            if len(new):
                rows = take_rows(self.X, new)
                files.run(partial(learner.teach, rows, self.form(self.y[new], rows), **fit_params))
            figures = self.measures(models_of(learner), X_test, y_test) if len(new) else {}
            yield figures | (progress(labelled) if progress else {})
            caller.has_labels = bool(len(labelled))
            new = pool[:0]
            # A strategy that has no n_instances is asked until the batch is full.
            while round_index < self.n_rounds and len(new) < self.batch_size:
                picks, _ = learner.query(
                    take_rows(self.X, pool),
                    n_instances=self.batch_size - len(new),
                    random_state=int(rng.integers(SEED_LIMIT)),
                    fit_params=fit_params or None,
                    **self.aim,
                )
                new = np.concatenate([new, pool[picks]])
                pool = np.delete(pool, picks)

    def _learner(self, strategy: "_Caller", rng: np.random.Generator) -> Any:
        learners = []
        for copier, blank in zip(self.refits.copiers, self.blanks, strict=True):
            estimator = unfitted_copy(blank, deep=copier.is_deep)
            seed_in_place(estimator, int(rng.integers(SEED_LIMIT)))
            limit_threads_in_place(estimator)
            learners.append(ActiveLearner(estimator, strategy))
            learners[-1].force_all_finite = False  # the model decides about NaN
        return learners[0] if len(learners) == 1 else CommitteeRegressor(learners, strategy)


class _Caller:
    """Give a strategy only the arguments that it takes, and check what it returns."""

    def __init__(self, strategy: Callable[..., Any]) -> None:
        self.strategy = strategy
        self.has_labels = True
        self.refusal: str | None = None
        parameters = inspect.signature(strategy).parameters
        self.takes = set(parameters) - set(getattr(strategy, "keywords", ()))
        # Other keywords are not offered to **kwargs, which modAL's strategies pass to predict.
        self.takes_count = "n_instances" in parameters or any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )

    def __call__(
        self, learner: Any, X_pool: Table, n_instances: int, **offered: Any
    ) -> tuple[Positions, None]:
        arguments = {name: value for name, value in offered.items() if name in self.takes}
        if self.takes_count:
            arguments["n_instances"] = n_instances
        try:
            result = self.strategy(learner, X_pool, **arguments)
        except Exception as error:  # an unfitted model fails in each library's own way
            if self.has_labels:
                raise
            self.refusal = f"{type(error).__name__}: {error}"
            seed = offered["random_state"]
            return random_sampling(learner, X_pool, n_instances, random_state=seed)[0], None
        picks = np.ravel(split_picks(result)[0])
        picks = picks if self.takes_count else picks[:n_instances]
        expected = n_instances if self.takes_count else max(len(picks), 1)
        is_valid = picks.dtype.kind in "iu" and len(picks) == len(set(picks)) == expected
        if not is_valid or picks.min() < 0 or picks.max() >= X_pool.shape[0]:
            raise ValueError(
                f"it must return {expected} distinct integer positions below {X_pool.shape[0]}, "
                f"but returned {picks[:20].tolist()}."
            )
        return picks, None


def _blank(copier: Copier) -> Estimator:
    """Return a copy of the user's model that has seen no label."""
    is_fitted = Model(copier.estimator).is_fitted(take_rows(copier.X, slice(1)))
    if is_fitted:
        copier.examine()
    # Steps fitted to fewer rows could move the columns that a model picks out by position.
    if is_fitted and names_columns(copier.estimator, copier.fit_params):
        blank = copier.copy_with_steps(copier.estimator)
        forget_labels(blank)
        return blank
    return copier.unfitted_copy()
