"""Interactions between tools, by a hierarchical (latent overlapping) group lasso.

A pair's column is x_i x_j less its fit on 1, x_i and x_j, at unit variance. Its gradient is then a
difference in differences over four cells: neither tool, either alone, and both.

Each tool is a group. Each pair is a latent group, weighted by √3, that holds its own block and a
copy of both tools' blocks; a tool's effect is the sum of its copies, which gives strong heredity.
Columns have unit variance, so that a rare pair meets the same level of noise as a common tool.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numba import njit
from scipy.sparse import csr_array, hstack

from sac_analysis import progress
from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.selection.noise import noise_at
from sac_analysis.selection.outcome import require_outcomes
from sac_analysis.selection.pair_tests import Interaction, Pair, confirm, products
from sac_analysis.solver.evaluate import residuals
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_grouped

LEAST_IN_CELL = 5  # rows; a pair with an emptier cell is not tested
MOST_VISITS = 100_000_000  # numbers added up in one search
WEIGHT = np.sqrt(3)  # of a pair's group, which has three blocks
MOST_PAIRS = 200  # in the fit at once
MOST_ROUNDS = 30  # of fitting and searching
_SETTLED = 0.9  # λ is final when a new estimate of the noise would keep this much of it


class PairSearch:
    """Screens pairs by their gradient, in one pass and without forming all M² of them."""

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
def contrast_weights(first: float, second: float, both: float) -> tuple[float, float, float]:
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
                of_i, of_j, of_both = contrast_weights(first, second, both)
                squared = own[i] + own[j]
                for a in range(1, rows.shape[1]):
                    squared += (of_i * sums[i, a] + of_j * sums[j, a] + of_both * joint[j, a]) ** 2
                for tool, other in ((i, np.int64(j)), (np.int64(j), i)):
                    if squared > length[tool]:
                        partner[tool], length[tool] = other, squared
            joint[j] = 0
    return tested


@dataclass(frozen=True, eq=False)
class PairFit:
    interactions: tuple[Interaction, ...]  # the pairs that passed the test, by tool
    main: Fit  # each tool's own block, in the reward's units
    candidates: list[Pair]  # every pair that the penalty let in
    tested: int  # the number of pairs that the test is corrected for
    complete: bool  # False where only pairs with one of the strongest tools were searched

    @property
    def pairs(self) -> list[Pair]:
        """(i, j) with i < j, whether the two earn more or less together than apart."""
        return [found.tools for found in self.interactions]


def fit_pairs(problem: OutcomeProblem, seed: int = 0) -> PairFit:
    """Find pairs of tools whose effects on the reward do not add up.

    Tools and pairs are fitted at half the theoretical λ, and each pair that enters is then tested.
    Where no pair matters, the chance of reporting any is at most 5%.

    Args:
        problem: An `OutcomeProblem`. A pair needs 5 rows with both tools, each alone, and neither.
        seed: For the bootstrap that sets λ.

    Returns:
        A `PairFit`: ``pairs`` has the column numbers, and ``interactions`` the sizes and p-values.
    """
    require_outcomes(problem, "fit_pairs")
    search = PairSearch(problem)
    latent, fit = _grow(problem, search, seed)
    main, candidates = latent.main_effects(fit), latent.entered(fit)
    found = confirm(problem, main.support, candidates, search.tested)
    return PairFit(found, main, candidates, search.tested, search.complete)


class Latent:
    """The problem with a column for each tool, then three for each of ``pairs``."""

    def __init__(self, problem: OutcomeProblem, search: PairSearch, pairs: list[Pair]) -> None:
        self.pairs, self._n_tools = pairs, problem.n_tools
        together = products(problem.used, pairs)
        self._column_weights = _column_weights(search, pairs, problem.shares @ together)
        columns = hstack([problem.used, together], format="csr") @ self._column_weights
        self.problem = replace(problem, used=columns, signed=True)
        own = np.arange(problem.n_tools)
        self.groups = np.append(own, len(own) + np.repeat(np.arange(len(pairs)), 3))

    def fit(self, lam: float) -> Fit:
        return replace(fit_grouped(self.problem, self.groups, lam, 0.0), lam=lam)

    def entered(self, fit: Fit) -> list[Pair]:
        groups: Ints = np.unique(self.groups[fit.support]) - self._n_tools
        return [self.pairs[group] for group in groups[groups >= 0]]

    def main_effects(self, fit: Fit) -> Fit:
        theta = (self._column_weights @ fit.theta)[: self._n_tools]
        support = np.flatnonzero(theta.any(axis=1))
        return replace(fit, support=support, blocks=theta[support], n_tools=self._n_tools)


def _column_weights(search: PairSearch, pairs: list[Pair], together: Floats) -> csr_array:
    """(M + pairs, M + 3 × pairs) each latent column as a sum of tools and products."""
    own, n = 1 / search.spread, len(search.spread)
    rows, columns, values = [np.arange(n)], [np.arange(n)], [own]
    for place, (i, j) in enumerate(pairs):
        product = contrast_weights(search.shares[i], search.shares[j], together[place])
        rows.append(np.array([i, j, i, j, n + place]))
        columns.append(n + 3 * place + np.array([0, 1, 2, 2, 2]))
        values.append(np.array([own[i], own[j], *product]) / WEIGHT)
    return csr_array((np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))))


def _grow(problem: OutcomeProblem, search: PairSearch, seed: int) -> tuple[Latent, Fit]:
    """Alternate the noise level, the fit, and a search for pairs that would still enter."""
    latent = Latent(problem, search, [])
    empty = Fit.zero(problem, 1.0)
    rounding = 1e-9 * float(np.ptp(problem.reward))
    lam = max(_noise_level(latent, empty, seed), rounding) or 1.0
    least = 0.01 * lam  # for rewards without any noise
    for _ in range(MOST_ROUNDS):
        progress.advance("Searching for pairs")
        fitted, fit = latent, latent.fit(lam)
        if (lower := max(_noise_level(latent, fit, seed), least)) < _SETTLED * lam:
            lam = lower
            continue
        wanted = search.strongest(residuals(latent.problem, fit), WEIGHT * lam)
        if not (new := [pair for pair in wanted if pair not in latent.pairs]):
            break
        kept = latent.pairs if len(latent.pairs + new) <= MOST_PAIRS else latent.entered(fit)
        latent = Latent(problem, search, (kept + new)[:MOST_PAIRS])
    return fitted, fit


def _noise_level(latent: Latent, fit: Fit, seed: int) -> float:
    """Half the theoretical λ: the test that follows is what controls false pairs."""
    return noise_at(latent.problem, fit, seed).lam / 2
