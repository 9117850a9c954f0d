"""Decide which rows to label as they arrive, at a given rate."""

from collections import deque
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from emcm_plugin._pickles import FORMAT, current_state
from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Seed, Table
from emcm_plugin._validation import SEED_LIMIT, as_generator, check_n_members, is_number
from emcm_plugin._warnings import restoring_state
from emcm_plugin.models.learners import models_of
from emcm_plugin.strategies.emcm import expected_model_change
from emcm_plugin.strategies.stream_scorer import LabelledRows, Scorer, build_scorer
from emcm_plugin.tables.containers import as_table

_WINDOW = 256  # recent scores, whose mean is the typical one
_SLACK = 4  # labels by which the count may stray from the rate, so 100 are within 10%


class StreamSampler:
    """Say which arriving rows to label, at a given rate.

    A row is taken with a chance in step with its score, beside those of recent rows. The chance
    rises while the count is behind the rate, and falls while it is ahead. With under two labels,
    all rows score alike.

    Parameters
    ----------
    regressor : modAL learner or regressor
        Teach or refit it between queries. The sampler never changes it.
    rate : float
        The share of rows to label, above 0 and at most 1.
    measure : callable, default=expected_model_change
        `measure(regressor, X)` gives each row a score of 0 or more. If it has a `committee`
        argument, it gets the members. `committee_variance` takes any regressor.
    n_members : int, default=4
        The size of the committee, which is refitted only when the labelled rows have changed.
    fit_params : mapping or None, default=None
        The arguments of the model's `fit`. Per-row values stay with their rows.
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
        self.n_members = check_n_members(n_members)
        self.fit_params = fit_params
        self._members_seed = int(as_generator(random_state).integers(SEED_LIMIT))
        self._rng = np.random.default_rng([self._members_seed, 1])
        self._recent: deque[float] = deque(maxlen=_WINDOW)
        self._owed = 0.0  # the labels that the rate has called for, less those taken
        self._fitted: tuple[LabelledRows, Scorer] | None = None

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
            The labelled rows and their labels. By default, the learner's own.

        Returns
        -------
        ndarray of int
            Positions in `X`, rising. If the query raises an error, its rows do not count.
        """
        rows = as_table(X, "X")
        if not rows.shape[0]:
            return np.empty(0, dtype=np.intp)
        scorer = self._scorer(rows, X_training, y_training)
        scores = np.ones(rows.shape[0]) if scorer is None else scorer(rows)
        return np.flatnonzero([self._takes(score) for score in scores.tolist()])

    def _scorer(self, rows: Table, X_training: Table | None, y_training: Any) -> Scorer | None:
        """Return what scores rows, with new members if the labelled rows have changed."""
        if self._fitted is not None and self._fitted[0].are_same(X_training, y_training):
            return self._fitted[1]
        settings = self.measure, self.n_members, self.fit_params, self._members_seed
        scorer = build_scorer(self.regressor, rows, X_training, y_training, *settings)
        if scorer is not None:
            self._fitted = LabelledRows(self.regressor, X_training, y_training), scorer
        return scorer

    def _takes(self, score: float) -> bool:
        """Decide on the next row of the stream."""
        self._recent.append(score)
        typical = fmean(self._recent)
        relative_score = score / typical if typical else 1.0
        self._owed += self.rate
        # The odds are those of the rate, times the relative score, times a correction that goes
        # from 0 to infinity as what is owed goes from one end of the slack to the other.
        for_taking = self.rate * relative_score * max(_SLACK + self._owed, 0)
        against = (1 - self.rate) * max(_SLACK - self._owed, 0)
        is_taken = self._rng.random() * (for_taking + against) <= for_taking
        self._owed -= is_taken
        return is_taken

    def __getstate__(self) -> dict[str, Any]:
        # The same seed gives the same members again.
        return vars(self) | {"_fitted": None, "format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(current_state(state, "StreamSampler"))
