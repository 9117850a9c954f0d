"""Decide which rows to label as they arrive, at a given rate."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from emcm_plugin._pickles import FORMAT, current_state
from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Seed, Table
from emcm_plugin._validation import SEED_LIMIT, as_generator, check_n_members, is_number
from emcm_plugin._warnings import restoring_state
from emcm_plugin.models.learners import models_of
from emcm_plugin.strategies.emcm import expected_model_change
from emcm_plugin.strategies.stream.changes import Watch
from emcm_plugin.strategies.stream.novelty import Memory
from emcm_plugin.strategies.stream.rate import Quota
from emcm_plugin.strategies.stream.scorers import Blind, Scorer, Settings, make_scorer
from emcm_plugin.tables.containers import as_table


class StreamSampler:
    """Say which arriving rows to label, at a given rate.

    A row's score grows with the members' gap to the model, and with the row's distance to the
    nearest row that is labelled or was taken. The distance is in the model's super features or, if
    it has none, in its inputs. So new regions get labels, and repeats do not. A region whose labels
    never come gets few.

    A row is taken with a chance in step with its score, beside those of recent rows. The chance
    rises while the count is behind the rate, and falls while it is ahead. Until the model is
    fitted to two labels, all rows score alike.

    Parameters
    ----------
    regressor : modAL learner or regressor
        Teach or refit it between queries. The sampler never changes it.
    rate : float
        The share of rows to label, above 0 and at most 1.
    measure : callable, default=expected_model_change
        Any other `measure(regressor, X)` is taken at its word: it gives each row's whole score, of
        0 or more. If it has a `committee` argument, it gets the members.
    n_members : int, default=4
        The size of the committee, which is refitted when the model or its labelled rows change.
        With 0, a row's score is its distance alone. Nothing is then refitted and no labelled rows
        are needed, which suits a model that learns by `partial_fit`, or one of river's.
    fit_params : mapping or None, default=None
        The arguments of the model's `fit`. By default, those of the learner's last fit.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the members and the chances. None follows `np.random.seed`.
    """

    __module__ = "emcm_plugin"

    def __init__(
        self,
        regressor: Estimator,
        rate: float,
        *,
        measure: Callable[..., Floats] = expected_model_change,
        n_members: int = 4,
        fit_params: FitParams = None,
        random_state: Seed = None,
    ) -> None:
        if not (is_number(rate) and 0 < rate <= 1):
            raise ValueError(
                f"rate must be above 0 and at most 1, got {rate!r}. 0.05 labels one row in twenty."
            )
        if not callable(measure):
            raise TypeError(f"measure must be a function of (regressor, X), got {measure!r}.")
        models_of(regressor)  # refuses all but regressors
        self.regressor = regressor
        self.rate = float(rate)
        self.measure = measure
        self.n_members = check_n_members(n_members, minimum=0)
        self.fit_params = fit_params
        self._members_seed = int(as_generator(random_state).integers(SEED_LIMIT))
        self._quota = Quota(np.random.default_rng([self._members_seed, 1]))
        self._memory = Memory()
        self._current: tuple[Watch, Scorer] | None = None

    @restoring_state()
    def query(
        self, X: Table, *, X_training: Table | None = None, y_training: Any = None
    ) -> Positions:
        """Return the positions of the rows to label, of which there are often none.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            The rows that arrived since the last query, in order.
        X_training, y_training : table and array-like, or None, default=None
            All the labelled rows and their labels. By default, the learner's own. If none are
            known, every row that was taken counts as labelled.

        Returns
        -------
        ndarray of int
            Positions in `X`, rising. If the query raises an error, its rows do not count.
        """
        rows = as_table(X, "X")
        positions = []
        start = 0
        before = None
        try:
            while start < rows.shape[0]:
                scorer = self._scorer(rows, X_training, y_training)
                stop = min(start + scorer.block_size, rows.shape[0])
                if not start and stop < rows.shape[0]:  # a later block may yet be refused
                    before = copy.deepcopy((self._quota, self._memory))
                # Each row is scored only once those before it are decided.
                for position, score in enumerate(scorer.scores(rows, start, stop), start):
                    if self._quota.takes(self.rate, score):
                        scorer.take(position - start)
                        positions.append(position)
                start = stop
        except BaseException:
            if before is not None:
                self._quota, self._memory = before
                self._current = None
            raise
        return np.array(positions, dtype=np.intp)

    def _scorer(self, rows: Table, X_training: Table | None, y_training: Any) -> Scorer:
        """Return what scores rows, made anew if the model or the labelled rows have changed."""
        if self._current is not None and not self._current[0].sees_change(X_training, y_training):
            return self._current[1]
        self._current = None
        settings = Settings(
            self.regressor, self.measure, self.n_members, self.fit_params, self._members_seed
        )
        scorer = make_scorer(settings, self._memory, rows, X_training, y_training)
        if not isinstance(scorer, Blind):
            probe = scorer.query.probe if scorer.holds_model else None
            self._current = Watch(self.regressor, X_training, y_training, probe), scorer
        return scorer

    def __getstate__(self) -> dict[str, Any]:
        # The scorer follows from the rest, since the same seed gives the same members again.
        parts = {"_quota": self._quota.state(), "_memory": self._memory.state(), "_current": None}
        return vars(self) | parts | {"format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(current_state(state, "StreamSampler"))
        self._quota = Quota(**vars(self)["_quota"])
        self._memory = Memory(**vars(self)["_memory"])
