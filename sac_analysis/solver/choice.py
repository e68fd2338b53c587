"""The choice loss, on rows merged by context and offer, a cache-sized tile of rows at a time.

A pass adds to `Sums`, which has a line for each tool of the working set and then a line for one
zero tool of each offer.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.lazy import lazy_imports
from sac_analysis.solver.fit import norms

with lazy_imports(globals()):
    from sac_analysis.solver import choice_kernels as kernels

_CELLS = 100_000  # Numbers in a tile's largest table, at most.
_ROWS = 2_048  # Rows in a tile, at most.
_OVERHEAD = 4_000  # Starting a tile costs as much as this many of its numbers.
_NEAR = 0.3  # A zero tool whose gradient is this share of λ is likely to enter soon.


def sizes_summed(problem: ChoiceProblem) -> Ints:
    """(T,) the size of the sets that each row sums over; under a budget, the largest."""
    if problem.budget is None:
        return problem.sizes
    caps = np.minimum(problem.budget, problem.n_offered)
    return caps.repeat(problem.n_rows) if problem.offer is None else caps[problem.offer]


class Rows:
    """Merged rows, sorted by offer and then by falling set size, with a weight for each size."""

    def __init__(self, problem: ChoiceProblem) -> None:
        n, self.budgeted = problem.n_rows, problem.budget is not None
        offer = np.zeros(n, np.int64) if problem.offer is None else problem.offer
        sizes = sizes_summed(problem)
        first, table = np.empty(n, np.int64), np.full(2 << n.bit_length(), -1)
        kernels.first_alike(problem.context.view(np.int64), offer, table, first)
        largest = np.zeros(n, np.int64)
        np.maximum.at(largest, first, sizes)
        kept = np.flatnonzero(first == np.arange(n))
        kept = kept[np.argsort(offer[kept] * (largest.max() + 1) - largest[kept], kind="stable")]

        self.offer, self.largest = offer[kept], largest[kept]
        self.context = problem.context.take(kept, axis=0)
        self.squares = np.einsum("ta,ta->t", self.context, self.context)
        ends = np.cumsum(self.largest + 1)
        self._starts, starts = ends - self.largest - 1, np.empty(n, np.int64)
        starts[kept] = self._starts
        self.cells = starts[first] + sizes  # (T,) each original row's place in ``weights``
        self.weights = np.asarray(np.bincount(self.cells, problem.shares, ends[-1]), np.float64)
        self.totals = np.add.reduceat(self.weights, self._starts)

    def table(self, rows: slice | Ints) -> tuple[Ints, Bools]:
        """(sizes, n) some rows' places in ``weights`` by size from 0, and which of them exist."""
        largest = self.largest[rows]
        sizes = np.arange(max(largest.max(), 1) + 1)[:, None]
        return self._starts[rows] + np.minimum(sizes, largest), sizes <= largest

    def moments(self) -> Floats:
        """(q, q) the mean of ψψᵀ."""
        return (self.context.T * self.totals) @ self.context


class Sets:
    """The sets that n rows sum over.

    mass[b] is each row's weight on sets of size b, from 0 to at least 1. With ``budgets``, a row's
    whole weight is on all sets up to its budget. ``squares`` is each row's ‖ψ‖².
    """

    def __init__(self, mass: Floats, budgets: Ints | None, squares: Floats) -> None:
        self._mass, self._budgets = mass, budgets
        self._depth = 0 if len(mass) == 2 and budgets is None else len(mass) - 1
        self.terms = np.array([1 / (mass.sum(axis=0) + 1e-300), squares])

    def include(self, z: Floats, zeros: Floats, trace: Floats, logs: bool = False) -> Floats | None:
        """Overwrite scores with weighted chances; the arrays are those of `choice_kernels`.

        With ``logs``, return the log of the sum of exp(score) over the sets, shaped like mass.
        """
        mass, sums = self._mass, None
        ratio, take = np.empty(mass.shape), np.empty((len(z) - 1, self._depth, mass.shape[1]))
        near = kernels.forward(z, zeros, ratio, take)
        if not near:
            kernels.forward_in_logs(z, zeros, ratio, take)
        if logs or self._budgets is not None:
            steps = np.log(np.maximum(ratio[1:], 1e-300)) + ratio[0] if near else ratio[1:]
            sums = np.vstack([np.zeros(mass.shape[1]), steps.cumsum(axis=0)])
            if self._budgets is not None:
                sums[np.arange(len(mass))[:, None] > self._budgets] = -np.inf
                total = np.logaddexp.reduce(sums)
                mass, sums[:] = mass.sum(axis=0) * np.exp(sums - total), total
        kernels.backward(z, zeros, ratio, take, mass, self.terms, trace)
        return sums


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


class ChoiceLoss:
    """A pass costs O(rows × tools that are on offer and not zero × q): zero tools count as one."""

    reach, scale = 2.0, 1.0

    def __init__(self, problem: ChoiceProblem) -> None:
        self.n_tools, self.width = problem.n_tools, problem.width
        self._rows, self._offered = Rows(problem), problem.n_offered
        self._offers = None if problem.offers is None else problem.offers.T.tocsr()
        shares, used = problem.shares, problem.used
        weighted = used.data * np.repeat(shares, np.diff(used.indptr))
        across = csc_array((weighted, used.indices, used.indptr), shape=used.shape[::-1])
        self._observed = across @ problem.context
        self._outside = norms(self._observed)  # −∞ once admitted
        self.moments: Floats = self._rows.moments()
        self.tools: Ints = np.empty(0, np.int64)
        self.admit(self.tools)

    def admit(self, tools: Ints) -> None:
        self.tools = np.concatenate([self.tools, tools])
        self._target, self._outside[tools] = self._observed[self.tools], -np.inf
        self._tiles: list[SharedOffer | OwnOffers] = []

    def gradient(self, blocks: Floats) -> tuple[Floats, Floats]:
        k, sums = len(blocks), self._pass(blocks, self.width)
        self._inside, self._rest = sums.main[:k] - self._target, sums.main[k:]
        return self._inside, abs(sums.trace[:k])

    def curvature(self, blocks: Floats) -> Floats:
        (k, q), (left, right) = blocks.shape, np.tril_indices(self.width)
        own = np.empty((k, q, q))
        own[:, left, right] = own[:, right, left] = self._pass(blocks, len(left)).main[:k]
        return own

    def full_gradient(self) -> Floats:
        gradient = self._expected_of_zero_tools() - self._observed
        gradient[self.tools] = self._inside
        return gradient

    def candidates(self, level: float, batch: int) -> tuple[Ints, Floats]:
        expected = self._expected_of_zero_tools()
        bounds = self._outside + norms(expected)
        if bounds.max() <= level:
            return self.tools[:0], expected[:0]
        tools = np.flatnonzero(bounds > _NEAR * level)
        gradient = (expected if self._offers is None else expected[tools]) - self._observed[tools]
        pulls = norms(gradient)
        wanted = int(np.count_nonzero(pulls > level))
        near = np.argsort(-pulls, kind="stable")[: max(wanted, batch) if wanted else 0]
        near = near[pulls[near] > _NEAR * level]
        return tools[near], gradient[near]

    def baseline(self) -> None:
        return None

    def log_sums(self, blocks: Floats) -> Floats:
        """(T,) log e_b(exp z_t) for each row of the problem."""
        logs = np.empty(len(self._rows.weights))
        self._pass(blocks, self.width, logs)
        return logs[self._rows.cells]

    def _expected_of_zero_tools(self) -> Floats:
        return self._rest if self._offers is None else self._offers @ self._rest

    def _pass(self, blocks: Floats, width: int, logs: Floats | None = None) -> Sums:
        if not self._tiles:
            menus = len(blocks) if self._offers is None else self._offers[self.tools].tocsc()
            self._tiles = list(tile(self._rows, self._offered, menus))
        lines = len(blocks) + len(self._offered)
        sums = Sums(np.zeros((lines, width)), np.zeros(lines), logs)
        for part in self._tiles:
            part.add(blocks, sums)
        return sums
