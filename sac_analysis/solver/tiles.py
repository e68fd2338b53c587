"""One pass over a choice problem, a tile of rows at a time, so that its tables stay in cache.

A pass adds to `Sums`, which has a line for each tool of the working set and then a line for one
zero tool of each offer.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.solver import choice_kernels as kernels
from sac_analysis.solver.rows import Rows
from sac_analysis.solver.sets import Sets

_CELLS = 100_000  # Numbers in a tile's largest table, at most.
_ROWS = 2_048  # Rows in a tile, at most.
_OVERHEAD = 4_000  # Starting a tile costs as much as this many of its numbers.


class Sums(NamedTuple):
    """Sums over the rows, with P a tool's chance of being in the set and w the row's weight."""

    main: Floats  # of w P ψ; or, with more than q columns, w P (1 − P) ψψᵀ's lower triangle
    trace: Floats  # of w P (1 − P) ‖ψ‖²
    logs: Floats | None  # if wanted, the log-sum for each of `Rows.weights`


class _Tile:
    def __init__(self, rows: Rows, which: slice | Ints) -> None:
        self._rows, self._which, self.context = rows, which, rows.context[which]
        cells, exists = rows.table(which)
        budgets = rows.largest[which] if rows.budgeted else None
        self.sets = Sets(rows.weights[cells] * exists, budgets, rows.squares[which])

    def factors(self, z: Floats, zeros: Floats, trace: Floats, sums: Sums) -> tuple[Floats, Floats]:
        """From scores, the two factors of ``sums.main``."""
        logs = self.sets.include(z, zeros, trace, sums.logs is not None)
        if sums.logs is not None and logs is not None:
            cells, exists = self._rows.table(self._which)
            sums.logs[cells[exists]] = logs[exists]
        if sums.main.shape[1] == self.context.shape[1]:
            return z, self.context
        (left, right), columns = np.tril_indices(self.context.shape[1]), self.context.T.copy()
        return z * (1 - z * self.sets.terms[0]), (columns[left] * columns[right]).T


class SharedOffer:
    """Rows with one offer: matrix products, on just those tools that are not zero."""

    def __init__(self, rows: Rows, low: int, high: int, lines: Ints, offered: int) -> None:
        self._lines, self._sources, self._offered = lines, np.empty_like(lines), int(offered)
        self._scored = np.empty((len(lines), rows.context.shape[1]))
        self._zeros = np.empty(min(high - low, _ROWS))
        cuts = _cuts(rows.largest[low:high], np.full(high - low, len(lines)))
        self._tiles = [_Tile(rows, slice(low + a, low + b)) for a, b in cuts]

    def add(self, blocks: Floats, sums: Sums) -> None:
        k = kernels.pack(blocks, self._lines, self._scored, self._sources)
        self._zeros.fill(self._offered - k)
        for tile in self._tiles:
            z, trace = np.dot(self._scored[: k + 1], tile.context.T), np.zeros(k + 1)
            main = np.dot(*tile.factors(z, self._zeros, trace, sums))
            kernels.unpack(main, trace, self._lines, self._sources, sums.main, sums.trace)


class OwnOffers:
    """Rows whose offers are small and many: each row has its own list of tools, padded alike."""

    def __init__(self, rows: Rows, which: Ints, menus: csc_array, offered: Ints) -> None:
        self._tile, offer = _Tile(rows, which), rows.offer[which]
        starts, counts = menus.indptr[offer], menus.indptr[offer + 1] - menus.indptr[offer]
        places = np.arange(counts.max())[:, None]
        lines = np.where(places < counts, menus.indices.take(starts + places, mode="clip"), -1)
        self._lines = np.vstack([lines, menus.shape[0] + offer]).astype(np.int32)
        self._zeros = (offered[offer] - counts).astype(np.float64)

    def add(self, blocks: Floats, sums: Sums) -> None:
        tile, lines, z = self._tile, self._lines, np.empty(self._lines.shape)
        kernels.gather(blocks, lines, tile.context, z)
        left, features = tile.factors(z, self._zeros, np.zeros(len(z)), sums)
        features = np.ascontiguousarray(features)
        kernels.scatter(left, lines, features, tile.sets.terms, sums.main, sums.trace)


def tile(rows: Rows, offered: Ints, menus: csc_array | int) -> Iterator[SharedOffer | OwnOffers]:
    """Cover the rows. ``menus`` says which working tools each offer has, or counts them for one."""
    if isinstance(menus, int):
        yield SharedOffer(rows, 0, len(rows.offer), np.arange(menus + 1), offered[0])
        return
    bounds, counts = np.searchsorted(rows.offer, range(len(offered) + 1)), np.diff(menus.indptr)
    present = np.diff(bounds) > 0
    small = present & (np.diff(bounds) * counts < _OVERHEAD)
    small &= small.sum() > 1
    for offer in np.flatnonzero(present & ~small):
        lines = menus.indices[menus.indptr[offer] : menus.indptr[offer + 1]]
        lines = np.append(lines, menus.shape[0] + offer).astype(np.int64)
        yield SharedOffer(rows, bounds[offer], bounds[offer + 1], lines, offered[offer])
    which = np.flatnonzero(small[rows.offer])
    which = which[np.lexsort((-counts[rows.offer[which]], -rows.largest[which]))]
    for low, high in _cuts(rows.largest[which], counts[rows.offer[which]] + 1):
        yield OwnOffers(rows, which[low:high], menus, offered)


def _cuts(sizes: Ints, tools: Ints) -> Iterator[tuple[int, int]]:
    """Ranges of rows, in falling order of set size, that fit the cache and need little padding."""
    low = 0
    while low < len(sizes):
        ahead, top = slice(low, low + _ROWS), max(sizes[low], 1)
        cells = top * np.maximum.accumulate(tools[ahead])
        needed = np.maximum(sizes[ahead], 1) * tools[ahead]
        waste = np.cumsum((cells - needed)[::-1])[::-1]
        full = cells * np.arange(len(cells)) > _CELLS
        stops = np.flatnonzero(full | ((2 * needed <= cells) & (waste > _OVERHEAD)))
        high = low + (stops[0] if len(stops) else len(cells))
        yield low, high
        low = high
