"""Discount the near copies of picks and pending rows: a label there is all but a repeat."""

import copy

import numpy as np
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.batch.acquisition.base import Gains
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.distances import dot_products

_NEAR, _DISCOUNT = 0.03, 0.9  # in widths of a column's bulk, and the share that a near copy loses
_REACH = 4  # times `_NEAR`: farther off, the discount is under a millionth
_ROWS_AT_ONCE = 64


class LessNearCopies:
    """The gains of `rows`, less those discounts."""

    def __init__(self, gains: Gains, rows: Rows, pending: Rows) -> None:
        self.gains = gains
        self.points = rows.coordinates
        self.norms = row_norms(self.points, squared=True)
        self.log_factors = np.zeros(len(rows))
        waiting = pending.coordinates
        for start in range(0, len(pending), _ROWS_AT_ONCE):
            some = waiting[start : start + _ROWS_AT_ONCE]
            self._discount(some, row_norms(some, squared=True))

    def logs(self) -> Floats:
        """Return the log of each gain."""
        return np.asarray(self.gains.logs() + self.log_factors)

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""
        self.gains.add(candidate)
        self._discount(self.points[[candidate]], self.norms[[candidate]])

    def among(self, candidates: Positions) -> Gains:
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        part.gains = self.gains.among(candidates)
        part.points = self.points[candidates]
        part.norms = self.norms[candidates]
        part.log_factors = self.log_factors[candidates]
        return part

    def _discount(self, others: Matrix, norms: Floats) -> None:
        squares = (self.norms - 2 * dot_products(others, self.points) + norms[:, None]).ravel()
        near = np.flatnonzero(squares < (_REACH * _NEAR) ** 2)
        logs = np.log1p(-_DISCOUNT * np.exp(-abs(squares[near]) / _NEAR**2))
        np.add.at(self.log_factors, near % len(self.norms), logs)
