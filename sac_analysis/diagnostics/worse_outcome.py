"""Tools whose use goes with a worse outcome, among episodes that are otherwise alike."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.features.usage import membership
from sac_analysis.intervals import LEVEL
from sac_analysis.solver.nuisance import Nuisance

FEWEST_TASKS = 5  # a tool that fewer tasks call cannot pass, so it is not counted as a test
MOST_CANDIDATES = 20
MOST_SIZES = 40  # distinct numbers of tools an episode that get an effect of their own
_SCREEN = -1.0  # a first score above this is far from any threshold


@dataclass(frozen=True)
class WorseOutcome:
    tool: int
    change: float  # in the outcome, where the tool is called
    tasks: int  # that call it


def worse_outcomes(problem: OutcomeProblem) -> list[WorseOutcome]:
    """The tools that pass, clearest first. At most 5% of logs without any such tool get one.

    The first of ``problem.effects`` holds the episodes that are alike. A tool must pass twice:
    as it is, and among episodes that call as many tools, since a hard task or a lost run calls
    more of every tool. It is then left out if a clearer tool, called with it, explains it.
    """
    plain = _Contrast(problem)
    callers = (plain.by_task @ problem.used > 0).sum(axis=0)
    tested = np.flatnonzero(callers >= FEWEST_TASKS)
    line = ndtri(LEVEL / max(len(tested), 1))
    candidates = [tool for tool in plain.screen(tested) if plain.test(tool)[0] < line]
    if not candidates:
        return []
    sized = _Contrast(replace(problem, effects=(*problem.effects, _sizes(problem))))
    scores = {tool: sized.test(tool)[0] for tool in candidates}
    found: list[int] = []
    for tool in sorted((tool for tool in scores if scores[tool] < line), key=scores.__getitem__):
        if not found or plain.test(tool, given=found)[0] < ndtri(LEVEL / len(candidates)):
            found.append(tool)
    return [WorseOutcome(tool, plain.test(tool)[1], int(callers[tool])) for tool in found]


def _sizes(problem: OutcomeProblem) -> Ints:
    sizes = np.diff(problem.used.indptr)
    return sizes * MOST_SIZES // max(int(sizes.max()), MOST_SIZES)


class _Contrast:
    """One tool at a time against the outcome, with the problem's effects removed from both."""

    def __init__(self, problem: OutcomeProblem) -> None:
        self._used, self._shares = problem.used, problem.shares
        self._nuisance = Nuisance(problem)
        self._outcome = self._nuisance.remove(problem.reward)
        if abs(self._outcome).max() < 1e-9 * abs(problem.reward).max():
            self._outcome[:] = 0  # the effects explain everything, and rounding is no evidence
        self.by_task, like = membership(problem.clusters), problem.effects[0]
        spread = np.bincount(like, self._outcome**2) / np.maximum(np.bincount(like) - 1, 1)
        self._variance = spread[like]
        self._columns: dict[int, Floats] = {}

    def screen(self, tools: Ints) -> list[int]:
        """The most suspect of ``tools``, by a score that takes one pass for all of them."""
        parts = self.by_task.multiply(self._shares * self._outcome).tocsr() @ self._used
        score = (parts.sum(axis=0) / np.sqrt(parts.power(2).sum(axis=0) + 1e-300))[tools]
        order = np.argsort(score, kind="stable")[:MOST_CANDIDATES]
        return tools[order[score[order] < _SCREEN]].tolist()

    def test(self, tool: int, given: list[int] | None = None) -> tuple[float, float]:
        """The tool's standard score, and the change in outcome that goes with it."""
        called, outcome = self._column(tool), self._outcome
        if given:
            others = np.column_stack([self._column(other) for other in given])
            weighted = others.T * self._shares
            rest = called - others @ np.linalg.lstsq(weighted @ others, weighted @ called)[0]
            # Of two tools that nearly always come together, neither clears the other.
            if self._shares @ rest**2 > 0.05 * (self._shares @ called**2):
                called = rest
        weighted = self._shares * called
        spread, parts = weighted @ called, self.by_task @ (weighted * outcome)
        if spread < 1e-18 or not parts.any():
            return 0.0, 0.0
        # Either variance alone is too small for a rare tool: the first where success is rare,
        # the second where failure is.
        error = np.sqrt(max(parts @ parts, weighted**2 @ self._variance))
        return float(parts.sum() / error), float(parts.sum() / spread)

    def _column(self, tool: int) -> Floats:
        if tool not in self._columns:
            unit = np.zeros(self._used.shape[1])
            unit[tool] = 1
            self._columns[tool] = self._nuisance.remove(self._used @ unit)
        return self._columns[tool]
