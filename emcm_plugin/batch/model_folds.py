"""Cross-validate the user's model on a query's labelled rows, once for each grouping."""

import logging
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from emcm_plugin._typing import FitParams, Floats, Positions
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.batch.batch_query import BatchQuery
from emcm_plugin.models.cross_fitting import CrossFits, deal_folds
from emcm_plugin.tables.row_keys import Hashes

logger = logging.getLogger(__name__)


@dataclass
class ModelFolds:
    """The folds of the labelled rows, and the model's predictions of those that it did not see.

    Attributes
    ----------
    keys : array
        Equal for labelled rows that are the same experiment.
    """

    query: BatchQuery
    keys: Hashes
    n_folds: int
    fit_params: FitParams
    n_jobs: int | None
    _by_grouping: dict[bytes, tuple[Positions, Floats]] = field(default_factory=dict, init=False)

    @cached_property
    def refits(self) -> CrossFits:
        """Copies of the user's model, for the labelled rows."""
        query = self.query
        seed = int(query.rng.integers(SEED_LIMIT))
        X, y = query.require_labels()
        return CrossFits(query.models, X, y, query.label_form, self.fit_params, seed, self.n_jobs)

    @cached_property
    def experiments(self) -> Positions:
        """A code from 0 for each labelled row, which its repeats share."""
        return np.asarray(pd.factorize(self.keys)[0])

    def cross_validate(self, groups: Positions | None = None) -> tuple[Positions, Floats]:
        """Return folds that keep groups or repeats whole, and the model's held-out predictions."""
        groups = self.experiments if groups is None else groups
        key = groups.tobytes()
        if key not in self._by_grouping:
            folds = deal_folds(groups, self.n_folds, self.query.rng)
            self._by_grouping[key] = folds, self.refits.held_out(folds)
        return self._by_grouping[key]

    @cached_property
    def predictions(self) -> Floats:
        """The held-out predictions or, if the model cannot be refitted, its own."""
        try:
            return self.cross_validate()[1]
        except (TypeError, ValueError) as error:
            logger.info("The model is judged on the rows that it was fitted to. %s", error)
            return self.query.predict(self.query.X, "the labelled rows")
