"""Finding the pairs that would enter a fit, in memory that grows with M and not with M².

A pair's own column is x_i x_j less its fit on 1, x_i and x_j, at unit variance. Its gradient is
then a difference in differences over four cells: neither tool, either alone, and both.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import OutcomeProblem

LEAST_IN_CELL = 5  # rows; a pair with an emptier cell is not tested
MOST_VISITS = 100_000_000  # numbers added up in one search


class PairSearch:
    def __init__(self, problem: OutcomeProblem) -> None:
        self._problem, self._least = problem, (LEAST_IN_CELL - 1e-6) / problem.n_rows
        self.shares = problem.shares @ problem.used  # (M,) of the rows that call each tool
        variance = self.shares * (1 - self.shares)
        self.spread = np.sqrt(np.maximum(variance, self._least))
        self._tools = np.flatnonzero(np.minimum(self.shares, 1 - self.shares) >= 2 * self._least)
        self._rows = problem.used[:, self._tools]
        self._columns = self._rows.tocsc()
        self._visits = np.diff(self._rows.indptr) @ self._rows * (problem.width + 1)
        self.complete = bool(self._visits.sum() <= MOST_VISITS)  # whether every pair is visited
        self.tested = 0  # pairs with four full cells; all possible ones unless ``complete``

    def strongest(self, residuals: Floats, above: float) -> list[tuple[int, int]]:
        """Each tool's best pair, if its group's gradient is longer than ``above``; best first.

        Where visiting all pairs would take too long, one of the two tools must be among those
        with the largest gradients, as the tools of a true pair are under heredity.
        """
        problem, n = self._problem, len(self._tools)
        rows = np.column_stack([np.ones(problem.n_rows), problem.context * residuals[:, None]])
        rows *= problem.shares[:, None]
        sums = self._rows.T @ rows
        own = ((sums[:, 1:] / self.spread[self._tools, None]) ** 2).sum(axis=1)
        order = np.argsort(-own, kind="stable")
        anchors = order[: 1 + np.searchsorted(self._visits[order].cumsum(), MOST_VISITS)]
        partner, length = np.zeros(n, np.int64), np.zeros(n)
        column_starts, column_rows, row_starts, row_tools = (
            np.asarray(part, np.int32)
            for table in (self._columns, self._rows)
            for part in (table.indptr, table.indices)
        )
        tested = _search(
            anchors, column_starts, column_rows, row_starts, row_tools,
            rows, sums, own, self._least, partner, length,
        )  # fmt: skip
        self.tested = tested if self.complete else n * (n - 1) // 2
        best = np.argsort(-length, kind="stable")[: np.count_nonzero(length > above**2)]
        pairs = np.sort(self._tools[np.column_stack([best, partner[best]])], axis=1)
        return list(dict.fromkeys((i, j) for i, j in pairs.tolist()))


@njit(cache=True, nogil=True)
def recipe(first: float, second: float, both: float) -> tuple[float, float, float]:
    """A pair's own column as multiples of x_i, x_j and x_i x_j, given the mean of each."""
    neither, only_first, only_second = 1 - first - second + both, first - both, second - both
    scale = np.sqrt(1 / neither + 1 / only_first + 1 / only_second + 1 / both)
    return -(1 / only_first + 1 / neither) / scale, -(1 / only_second + 1 / neither) / scale, scale


@njit(cache=True, nogil=True)
def _search(
    anchors: Ints, column_starts: Ints, column_rows: Ints, row_starts: Ints, row_tools: Ints,
    rows: Floats, sums: Floats, own: Floats, least: float, partner: Ints, length: Floats,
) -> int:  # fmt: skip
    """Fills in each tool's best partner and squared length, and counts the pairs tested."""
    joint, met = np.zeros_like(sums), np.empty(len(sums), np.int64)
    done, tested = np.zeros(len(sums), np.bool_), 0
    for i in anchors:
        done[i], n_met = True, 0
        for t in column_rows[column_starts[i] : column_starts[i + 1]]:
            if rows[t, 0] == 0:
                continue
            for j in row_tools[row_starts[t] : row_starts[t + 1]]:
                if joint[j, 0] == 0:
                    met[n_met] = j
                    n_met += 1
                for a in range(rows.shape[1]):
                    joint[j, a] += rows[t, a]
        for j in met[:n_met]:
            first, second, both = sums[i, 0], sums[j, 0], joint[j, 0]
            emptiest = min(both, first - both, second - both, 1 - first - second + both)
            if emptiest >= least and not done[j]:
                tested += 1
                of_i, of_j, of_both = recipe(first, second, both)
                squared = own[i] + own[j]
                for a in range(1, rows.shape[1]):
                    squared += (of_i * sums[i, a] + of_j * sums[j, a] + of_both * joint[j, a]) ** 2
                for tool, other in ((i, np.int64(j)), (np.int64(j), i)):
                    if squared > length[tool]:
                        partner[tool], length[tool] = other, squared
            joint[j] = 0
    return tested
