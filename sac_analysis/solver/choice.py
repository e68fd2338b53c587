"""The choice loss, on rows merged by context and offer."""

from __future__ import annotations

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.solver import choice_kernels as kernels


class ChoiceLoss:
    """A pass costs O(rows × tools that are offered and not zero × q): zero tools count as one."""

    def __init__(self, problem: ChoiceProblem) -> None:
        self.n_tools, self.width = problem.n_tools, problem.width
        self._budget = problem.budget is not None
        self._offers = None if problem.offers is None else problem.offers.tocsc()
        self._offered = problem.n_offered.astype(np.float64)
        self._merge(problem)
        shares = problem.shares
        used = problem.used.copy()
        used.data *= np.repeat(shares, np.diff(used.indptr))
        self._observed = used.T @ problem.context
        self.focus(np.empty(0, np.int64))

    def _merge(self, problem: ChoiceProblem) -> None:
        n = problem.n_rows
        offer = np.zeros(n, np.int64) if problem.offer is None else problem.offer
        sizes = problem.sizes if problem.budget is None else np.full(n, problem.budget)
        sizes = np.minimum(sizes, problem.n_offered[offer])
        first = np.empty(n, np.int64)
        table = np.full(2 << n.bit_length(), -1)
        kernels.first_alike(problem.context.view(np.int64), offer, table, first)
        top = int(sizes.max())
        largest = np.zeros(n, np.int64)
        np.maximum.at(largest, first, sizes)
        rows = np.flatnonzero(first == np.arange(n))
        rows = rows[np.argsort(offer[rows] * (top + 1) - largest[rows], kind="stable")]
        place = np.empty(n, np.int64)
        place[rows] = np.arange(len(rows))
        keys, self._entry = np.unique(place[first] * (top + 1) + top - sizes, return_inverse=True)
        self._rows = (
            np.searchsorted(offer[rows], np.arange(len(self._offered) + 1)),
            problem.context[rows],
            np.searchsorted(keys // (top + 1), np.arange(len(rows) + 1)),
            top - keys % (top + 1),
            np.bincount(self._entry, problem.shares),
        )

    def focus(self, tools: Ints) -> None:
        self._tools, self._target = tools, self._observed[tools]
        if self._offers is None:
            self._menus = np.array([0, len(tools)]), np.arange(len(tools))
        else:
            menus = self._offers[:, tools].tocsr()
            self._menus = menus.indptr.astype(np.int64), menus.indices.astype(np.int64)

    def _sweep(self, blocks: Floats, moments: int, log_sums: Floats) -> Floats:
        expected = np.zeros((moments, *blocks.shape))
        self._rest = np.zeros((len(self._offered), self.width))
        kernels.sweep(
            blocks,
            *self._menus,
            self._offered,
            *self._rows,
            self._budget,
            expected,
            self._rest,
            log_sums,
        )
        return expected

    def gradient(self, blocks: Floats) -> Floats:
        return self._sweep(blocks, 1, np.empty(0))[0] - self._target

    def curvature(self, blocks: Floats) -> Floats:
        return self._sweep(blocks, 2, np.empty(0))[1]

    def full_gradient(self, blocks: Floats) -> Floats:
        inside = self.gradient(blocks)
        rest = self._rest if self._offers is None else self._offers.T @ self._rest
        gradient = rest - self._observed
        gradient[self._tools] = inside
        return gradient

    def log_sums(self, blocks: Floats) -> Floats:
        """(T,) log e_b(exp z_t) for each row of the problem."""
        log_sums = np.empty(len(self._rows[-1]))
        self._sweep(blocks, 0, log_sums)
        return log_sums[self._entry]

    def baseline(self, blocks: Floats) -> None:
        return None
