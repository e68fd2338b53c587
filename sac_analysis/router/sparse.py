"""The little sparse algebra that routing needs, so that a deployed router needs no SciPy."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Rows:
    """A matrix stored row by row, with each row's largest values first."""

    starts: Ints  # (rows + 1,)
    columns: Ints
    values: Floats
    width: int

    def __post_init__(self) -> None:
        ends_meet = self.starts[0] == 0 and self.starts[-1] == len(self.columns) == len(self.values)
        inside = ((self.columns >= 0) & (self.columns < self.width)).all()
        if not (ends_meet and inside and (self.lengths >= 0).all()):
            raise ValueError("not a sparse matrix")

    @classmethod
    def of(
        cls,
        rows: Ints,
        columns: Ints,
        values: Floats,
        shape: tuple[int, int],
        longest: int | None = None,
    ) -> Rows:
        """From entries that are not negative. A row keeps only its ``longest`` largest."""
        values = values.astype(np.float32)
        # Floats that are not negative sort as their bits do, so one sort orders by both keys.
        order = np.argsort((rows.astype(np.int64) << 32) - values.view(np.int32), kind="stable")
        lengths = np.bincount(rows, minlength=shape[0])
        if longest is not None:
            order = order[_ranges(np.cumsum(lengths) - lengths, np.minimum(lengths, longest))]
            lengths = np.minimum(lengths, longest)
        starts = np.append(0, np.cumsum(lengths))
        return cls(starts, columns[order].astype(np.int32), values[order], shape[1])

    @classmethod
    def beside(cls, parts: Sequence[Rows]) -> Rows:
        """Matrices with the same rows, side by side."""
        offsets, found = np.cumsum([0, *(part.width for part in parts)]), []
        for part, offset in zip(parts, offsets, strict=False):
            rows, columns, values = part.entries(np.arange(len(part)))
            found.append((rows, columns + offset, values))
        rows, columns, values = map(np.concatenate, zip(*found, strict=True))
        return cls.of(rows, columns, values, (len(parts[0]), int(offsets[-1])))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    def entries(self, rows: Ints) -> tuple[Ints, Ints, Floats]:
        """Each entry of these rows: its row's place in ``rows``, its column and its value."""
        lengths = self.lengths[rows]
        at = _ranges(self.starts[rows], lengths)
        return np.arange(len(rows)).repeat(lengths), self.columns.take(at), self.values.take(at)

    def combine(self, rows: Ints, weights: Floats | None = None) -> Floats:
        """(width,) the sum of these rows, weighted if need be."""
        lengths = self.lengths[rows]
        at = _ranges(self.starts[rows], lengths)
        values = self.values.take(at)
        if weights is not None:
            values *= weights.astype(np.float32).repeat(lengths)
        return np.bincount(self.columns.take(at), values, self.width).astype(np.float32)

    def transposed(self, longest: int | None = None) -> Rows:
        rows, columns, values = self.entries(np.arange(len(self)))
        return Rows.of(columns, rows, values, (self.width, len(self)), longest)

    def divided(self, power: int, offset: float = 0) -> Rows:
        """Each row over ``offset`` plus its norm of that power."""
        rows, _, values = self.entries(np.arange(len(self)))
        norms = offset + np.bincount(rows, values**power) ** (1 / power)
        return replace(self, values=(values / norms[rows]).astype(np.float32))


def find(keys: Ints, hashes: Ints) -> tuple[Ints, Bools]:
    """The place of each hash among the sorted ``keys``, and whether it is really there."""
    if not len(keys):
        return np.zeros(len(hashes), dtype=int), np.zeros(len(hashes), dtype=bool)
    places = keys[:-1].searchsorted(hashes)
    return places, keys[places] == hashes


def largest(values: Floats, most: int) -> Ints:
    """The places of the largest values above zero, largest first; ties go to the earlier."""
    places = (values > 0).nonzero()[0]
    if len(places) > 4 * most:
        positive = values[places]
        places = places[positive >= np.partition(positive, -most)[-most]]
    return places[(-values[places]).argsort(kind="stable")[:most]]


def flattened(lists: Iterable[Sequence[int]]) -> tuple[Ints, Ints]:
    """For each hash in these lists, the number of its list; and the hashes."""
    lengths, hashes = [], array("I")
    for items in lists:
        lengths.append(len(items))
        hashes.extend(items)
    return np.arange(len(lengths)).repeat(lengths), np.asarray(hashes)


def distinct(rows: Ints, columns: Ints) -> tuple[Ints, Ints]:
    """Each of these cells once, in order."""
    cells = np.sort(rows.astype(np.int64) << 32 | columns)  # quicker than np.unique's hash table
    cells = cells[np.diff(cells, prepend=-1) > 0]
    return cells >> 32, cells & 0xFFFFFFFF


def summed(rows: Ints, columns: Ints, values: Floats) -> tuple[Ints, Ints, Floats]:
    """The entries, with those in one cell added up."""
    cells, which = np.unique(rows.astype(np.int64) << 32 | columns, return_inverse=True)
    return cells >> 32, cells & 0xFFFFFFFF, np.bincount(which, values).astype(float)


def _ranges(starts: Ints, lengths: Ints) -> Ints:
    shifts = (starts + lengths - lengths.cumsum()).repeat(lengths)
    shifts += np.arange(len(shifts))
    return shifts
