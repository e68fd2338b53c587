"""Cluster-robust Wald tests of the pairs that entered a fit, with a Bonferroni correction."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.special import chdtri, fdtrc, stdtrit

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.incidence import membership
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.intervals import LEVEL, Interval
from sac_analysis.solver.evaluate import hessian
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.nuisance import Nuisance

Pair = tuple[int, int]
_FLAT = 1e-9  # of the largest curvature: a direction under this cannot be told from the others


@dataclass(frozen=True, eq=False)
class Interaction:
    tools: Pair
    block: Floats  # (q,) what calling both earns beyond the sum of calling each, without shrinkage
    gain: Interval  # the block's first number: with a context that starts with 1, its constant
    p_value: float  # corrected for the number of pairs


def products(used: csr_array, pairs: list[Pair]) -> csr_array:
    """(T, pairs) 1 where a row called both tools."""
    first, second = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return csr_array(used[:, first].multiply(used[:, second]))


def where_both_vary(problem: OutcomeProblem, pairs: list[Pair]) -> csr_array:
    """(T, pairs) 1 in the rows of tasks whose runs differ in each of the two tools.

    Elsewhere, "better together" cannot be told from "one of them matters in this kind of task".
    Tasks are the levels of the finest of the problem's effects; without any, all rows count.
    """
    rows = np.arange(problem.n_rows)
    factors = [np.unique(codes, return_inverse=True)[1] for codes in problem.effects]
    level = max(factors, key=np.max, default=np.zeros_like(rows))
    member = membership(level)
    varies = csr_array(member @ problem.used[:, np.ravel(pairs)])
    varies.data = 1.0 * (varies.data < np.repeat(np.bincount(level), np.diff(varies.indptr)))
    return csr_array(member.T @ varies[:, 0::2].multiply(varies[:, 1::2]))


def confirm(
    problem: OutcomeProblem, tools: Ints, pairs: list[Pair], tested: int
) -> tuple[Interaction, ...]:
    """Refit ``tools`` and ``pairs`` without a penalty, and keep pairs that pass at 5% / tested."""
    if not pairs:
        return ()
    refit = _Refit(problem, tools, pairs)
    kept = refit.prune(chdtri(problem.width, LEVEL / tested))
    found = refit.test(kept, tested)
    return tuple(sorted((one for one in found if one.p_value <= LEVEL), key=lambda one: one.tools))


class _Refit:
    """Least squares for the pairs' products, with the tools' own effects partialled out."""

    def __init__(self, problem: OutcomeProblem, tools: Ints, pairs: list[Pair]) -> None:
        used, mask, q = problem.used, where_both_vary(problem, pairs), problem.width
        alone = [used[:, side].multiply(mask) for side in np.transpose(pairs)]
        columns = [products(used, pairs).multiply(mask), used[:, tools], *alone]
        self._problem = wide = replace(problem, used=hstack(columns, format="csr"))
        self._pairs, self._nuisance = pairs, Nuisance(wide)
        self._reward = self._nuisance.remove(wide.reward)
        every = np.arange(wide.n_tools)
        gram = hessian(wide, Fit(1.0, every, np.zeros((len(every), q)), len(every)))
        sums = (wide.used.T @ (wide.context * (wide.shares * self._reward)[:, None])).ravel()
        n = len(pairs) * q
        inverse = np.linalg.pinv(gram[n:, n:], rcond=_FLAT, hermitian=True)
        self._through, self._tools_alone = inverse @ gram[n:, :n], inverse @ sums[n:]
        # Pairs that cannot be told apart get huge variances, so all but one of them are pruned.
        ridge = _FLAT * gram.diagonal().max() + np.finfo(float).tiny ** 0.5
        self._gram = gram[:n, :n] - gram[:n, n:] @ self._through + ridge * np.eye(n)
        self._sums = sums[:n] - self._through.T @ sums[n:]
        levels = sum(len(np.unique(codes)) for codes in wide.effects)
        self._residual_freedom = wide.n_rows - levels - q * (1 + len(tools) + len(pairs))

    def prune(self, critical: float) -> list[int]:
        """Backward elimination: drop the weakest pair until each remaining one could pass."""
        kept = list(range(len(self._pairs))) if self._residual_freedom > 0 else []
        noise = self._variance(self._residuals(kept)) * (self._problem.shares**2).sum()
        while kept:
            inverse, blocks = self._solve(kept)
            strengths = [
                block @ np.linalg.solve(inverse[at, at], block)
                for block, at in zip(blocks, self._places(kept), strict=True)
            ]
            if min(strengths) > critical * noise / 4:
                break
            del kept[int(np.argmin(strengths))]
        return kept

    def test(self, kept: list[int], tested: int) -> list[Interaction]:
        """Test each pair with the larger of its cluster-robust and its pooled variance.

        The first allows for effects that differ by cluster. The second (random intercepts) guards
        small cells whose residuals happen to be zero. The larger is at least their mean, so the F
        test uses twice the Satterthwaite degrees of freedom.
        """
        problem, (inverse, blocks) = self._problem, self._solve(kept)
        residual = self._residuals(kept)
        by_task = membership(problem.clusters)
        runs = np.bincount(problem.clusters)
        shared = ((by_task @ residual) ** 2).sum() - residual @ residual  # by two runs of one task
        shared = np.clip(shared / max(runs @ (runs - 1), 1), 0, 0.99 * self._variance(residual))
        found = []
        for pair, block, at in zip(kept, blocks, self._places(kept), strict=True):
            # The estimate is the sum over rows of these weights times the reward.
            weights = np.column_stack([self._predict(kept, column) for column in inverse[at]])
            weights *= problem.shares[:, None]
            errors, leverage = (
                by_task @ (weights * residual[:, None]),
                by_task @ (weights**2).sum(1),
            )
            freedom = max(leverage.sum() ** 2 / (leverage**2).sum() - 1, 1)
            pooled = (self._variance(residual) - shared) * weights.T @ weights
            pooled += shared * (by_task @ weights).T @ (by_task @ weights)
            own = errors.T @ errors * (1 + 1 / freedom) + _FLAT * pooled
            strength = min(block @ np.linalg.solve(spread, block) for spread in (own, pooled))
            p_value = tested * fdtrc(len(block), 2 * freedom, strength / len(block))
            half = stdtrit(freedom, 1 - LEVEL / 2) * np.sqrt(max(own[0, 0], pooled[0, 0]))
            gain = Interval(*map(float, block[0] + half * np.array([0, -1, 1])))
            found.append(Interaction(self._pairs[pair], block, gain, min(float(p_value), 1.0)))
        return found

    def _places(self, kept: list[int]) -> list[slice]:
        q = self._problem.width
        return [slice(place * q, (place + 1) * q) for place in range(len(kept))]

    def _numbers(self, kept: list[int]) -> Ints:
        return np.arange(len(self._sums)).reshape(len(self._pairs), -1)[kept].ravel()

    def _solve(self, kept: list[int]) -> tuple[Floats, Floats]:
        at = self._numbers(kept)
        inverse = np.linalg.inv(self._gram[np.ix_(at, at)])
        return inverse, (inverse @ self._sums[at]).reshape(-1, self._problem.width)

    def _predict(self, kept: list[int], values: Floats, tools: Floats | float = 0.0) -> Floats:
        """(T,) these multiples of the partialled-out products, plus ``tools`` of the others."""
        own = np.zeros(len(self._sums))
        own[self._numbers(kept)] = values
        blocks = np.append(own, tools - self._through @ own).reshape(-1, self._problem.width)
        return self._nuisance.remove((self._problem.used @ blocks * self._problem.context).sum(1))

    def _residuals(self, kept: list[int]) -> Floats:
        return self._reward - self._predict(kept, self._solve(kept)[1].ravel(), self._tools_alone)

    def _variance(self, residual: Floats) -> float:
        shares = self._problem.shares
        floor = _FLAT * shares @ self._reward**2
        return float(
            max(shares @ residual**2 * len(residual) / max(self._residual_freedom, 1), floor)
        )
