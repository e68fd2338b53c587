"""A choice problem's distinct pairs of offer and context, which real logs repeat heavily."""

from __future__ import annotations

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.solver import choice_kernels as kernels


def sizes_summed(problem: ChoiceProblem) -> Ints:
    """(T,) the size of the sets that each row sums over; under a budget, the largest."""
    if problem.budget is None:
        return problem.sizes
    caps = np.minimum(problem.budget, problem.n_offered)
    return caps.repeat(problem.n_rows) if problem.offer is None else caps[problem.offer]


class Rows:
    """By offer, then largest set first. Each has a weight on every size up to its largest."""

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
