"""Tools whose effect on the outcome depends on being called together.

Each tool is a group. Each pair is a latent group, weighted by √3, that holds its own block and a
copy of both tools' blocks; a tool's effect is the sum of its copies, which gives heredity. Columns
have unit variance, so that a rare pair meets the same level of noise as a common tool.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack

from sac_analysis import progress
from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.selection.noise import noise_at
from sac_analysis.selection.outcome import require_outcomes
from sac_analysis.selection.pair_search import PairSearch, recipe
from sac_analysis.selection.pair_tests import Interaction, Pair, confirm, products
from sac_analysis.solver.evaluate import residuals
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.grouped import fit_grouped

WEIGHT = np.sqrt(3)
MOST_PAIRS = 200  # in the fit at once
MOST_ROUNDS = 30
_SETTLED = 0.9  # λ is final when a new estimate of the noise would keep this much of it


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
    """Fit tools and pairs at the level of the noise, then test each pair that entered.

    Where no pair matters, the chance of reporting any is at most 5%.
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
        self._recipes = _recipes(search, pairs, problem.shares @ together)
        columns = hstack([problem.used, together], format="csr") @ self._recipes
        self.problem = replace(problem, used=columns, signed=True)
        own = np.arange(problem.n_tools)
        self.groups = np.append(own, len(own) + np.repeat(np.arange(len(pairs)), 3))

    def fit(self, lam: float) -> Fit:
        return replace(fit_grouped(self.problem, self.groups, lam, 0.0), lam=lam)

    def entered(self, fit: Fit) -> list[Pair]:
        groups: Ints = np.unique(self.groups[fit.support]) - self._n_tools
        return [self.pairs[group] for group in groups[groups >= 0]]

    def main_effects(self, fit: Fit) -> Fit:
        theta = (self._recipes @ fit.theta)[: self._n_tools]
        support = np.flatnonzero(theta.any(axis=1))
        return replace(fit, support=support, blocks=theta[support], n_tools=self._n_tools)


def _recipes(search: PairSearch, pairs: list[Pair], together: Floats) -> csr_array:
    """(M + pairs, M + 3 × pairs) each latent column as a sum of tools and products."""
    own, n = 1 / search.spread, len(search.spread)
    rows, columns, values = [np.arange(n)], [np.arange(n)], [own]
    for place, (i, j) in enumerate(pairs):
        product = recipe(search.shares[i], search.shares[j], together[place])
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
    """Half the theoretical λ. Its margin of two is not needed, since a test has the last word."""
    return noise_at(latent.problem, fit, seed).lam / 2
