"""A table's rows, gathered into episodes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.logs.cells import Cells
from sac_analysis.words import code


@dataclass(frozen=True, eq=False)
class Groups:
    ids: Cells
    episode: Ints  # for each row; episodes are numbered as they first appear
    first: Ints  # for each episode, its first row

    @classmethod
    def by(cls, ids: Cells) -> "Groups":
        ids.refuse_empty("Every row needs its episode's id; fill it in.")
        episode = pd.factorize(ids.distinct().codes, size_hint=len(ids.values))[0].astype(np.int32)
        is_new = np.diff(np.maximum.accumulate(episode), prepend=np.int32(-1)) > 0
        return cls(ids, episode, np.flatnonzero(is_new))

    def __len__(self) -> int:
        return len(self.first)

    def first_with(self, known: Bools) -> Ints:
        """Each episode's first ``known`` row; its first row if it has none."""
        if known[self.first].all():
            return self.first
        rows = np.flatnonzero(known)
        found = np.full(len(self), len(known))
        np.minimum.at(found, self.episode[rows], rows)
        return np.where(found < len(known), found, self.first)

    def straying(self, values: np.ndarray, known: Bools, rows: Ints) -> Ints:
        """The known rows whose value is not that of their episode's row in ``rows``."""
        return np.flatnonzero((values != values[rows][self.episode]) & known)

    def outcome(self, cells: Cells, values: Floats, advice: str) -> Floats:
        """The one value that each episode has."""
        known = ~np.isnan(values)
        rows = self.first_with(known)
        if len(strays := self.straying(values, known, rows)):
            row, earlier = strays[0], rows[self.episode[strays[0]]]
            raise SacError(
                f"{cells.place(row)}: episode {code(self.ids.texts(strays[:1])[0])} has two "
                f"values of {code(cells.header)}, {values[row]:g} here and {values[earlier]:g} in "
                f"row {cells.rows[earlier]:,}. An episode has one outcome. {advice}"
            )
        return values[rows]

    def total(self, values: Floats) -> Floats:
        """The sum in each episode; NaN where it has no value."""
        known = ~np.isnan(values)
        sums = np.bincount(self.episode[known], values[known], len(self))
        return np.where(known[self.first_with(known)], sums, np.nan)

    def least(self, values: Floats) -> Floats:
        least = np.full(len(self), np.nan)
        np.fmin.at(least, self.episode, values)
        return least
