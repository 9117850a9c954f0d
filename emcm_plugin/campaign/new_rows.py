"""Candidate rows from a campaign's space, in the sheet's terms."""

import numpy as np
import pandas as pd

from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.space.candidates import around, draw

_ROWS = 2048  # spread over the space, and as many again for each refinement
_GROUPS, _MOVED_GROUPS = 24, 8  # values of a group's columns that are tried, at first and later


class NewRows:
    """Draws rows for an order of `n`. Their index counts on from the sheet's last position."""

    def __init__(self, campaign: Campaign, n: int, n_groups: int, rng: np.random.Generator) -> None:
        assert campaign.space is not None
        self.space, self.spelling, self.rng = campaign.space, campaign.spelling, rng
        self.back = {spelt: name for name, spelt in self.spelling.items()}
        self.group = [self.back[name] for name in campaign.group]
        self.n, self.n_groups, self.start = n, n_groups, len(campaign.columns.frame)

    def spread(self, *, in_groups: bool = True) -> pd.DataFrame:
        """Return rows all over the space, or in groups that are."""
        rows = draw(self.space, max(_ROWS, 2 * self.n), self.rng)
        if not (self.group and in_groups):
            return self._numbered([rows])
        values = rows[self.group].drop_duplicates()[: max(_GROUPS, 4 * self.n_groups)]
        each = max(_ROWS // len(values), 2 * self.n // self.n_groups)
        fixed = values.to_dict("records")
        return self._numbered([draw(self.space, each, self.rng, held) for held in fixed])

    def near(self, centres: pd.DataFrame) -> pd.DataFrame:
        """Return rows around some centres: in their groups, and in a few groups nearby."""
        centres = centres.rename(columns=self.back)[self.space.columns]
        rows = around(self.space, centres, max(_ROWS, self.n), self.rng)
        if not self.group or not len(rows):
            return self._numbered([rows])
        own = centres[self.group].drop_duplicates()[: self.n_groups]
        values = pd.concat([own, rows[self.group]]).drop_duplicates()[: len(own) + _MOVED_GROUPS]
        each = max(_ROWS // len(values), self.n // self.n_groups)
        fixed = values.to_dict("records")
        return self._numbered([around(self.space, centres, each, self.rng, held) for held in fixed])

    def _numbered(self, parts: list[pd.DataFrame]) -> pd.DataFrame:
        rows = pd.concat([part for part in parts if len(part)] or parts)
        self.start += len(rows)
        rows = rows.set_axis(pd.RangeIndex(self.start - len(rows), self.start))
        return rows.rename(columns=self.spelling)
