"""Which tools of a log pay off together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sac_analysis.errors import Lacks
from sac_analysis.features.outcome import OutcomeDesign
from sac_analysis.intervals import Interval
from sac_analysis.selection.pair_search import LEAST_IN_CELL
from sac_analysis.selection.pair_tests import Interaction, Pair, where_both_vary
from sac_analysis.selection.pairs import fit_pairs
from sac_analysis.solver.evaluate import profile_out


@dataclass(frozen=True)
class Synergy:
    tools: Pair
    ids: tuple[str, str]
    gain: Interval  # the reward with both, beyond the sum of what each adds alone
    p_value: float  # corrected for the number of pairs
    rewards: tuple[float, ...]  # with neither, the first, the second and both, among like runs
    tasks: int  # with such a run that called both

    @property
    def pays_off(self) -> bool:
        """Two tools that each spoil a run also have a gain, since it cannot be spoilt twice."""
        return self.gain.estimate > 0 and self.rewards[3] > max(self.rewards[:3])


@dataclass(frozen=True)
class Synergies:
    together: tuple[Synergy, ...]  # largest gain first
    others: tuple[Synergy, ...]  # their effects do not add up, but both is not the best case
    tested: int
    complete: bool
    comparison: str

    @property
    def pairs(self) -> list[Pair]:
        """The tool indices of the pairs that pay off together."""
        return [found.tools for found in self.together]

    def summary(self) -> dict[str, Any]:
        pairs = [{"tools": p.ids, "gain": p.gain, "p_value": p.p_value} for p in self.together]
        return {"together": pairs, "tested": self.tested}


def find_synergies(design: OutcomeDesign, seed: int) -> Synergies:
    fit = fit_pairs(design.problem, seed)
    if not fit.tested:
        raise Lacks(
            f"A pair needs at least {LEAST_IN_CELL} episodes with both tools, with each alone, and "
            "with neither, and no two tools in this log have that."
        )
    found = [_describe(design, interaction) for interaction in fit.interactions]
    found.sort(key=lambda one: -abs(one.gain.estimate))
    together = tuple(one for one in found if one.pays_off)
    others = tuple(one for one in found if not one.pays_off)
    return Synergies(together, others, fit.tested, fit.complete, design.comparison)


def _describe(design: OutcomeDesign, found: Interaction) -> Synergy:
    """The four rewards are adjusted for task and agent, and average to those runs' mean."""
    problem = design.problem.take(where_both_vary(design.problem, [found.tools]).nonzero()[0])
    first, second = problem.used[:, found.tools].toarray().T
    cells = np.eye(4)[(first + 2 * second).astype(int)]
    left = profile_out(problem, np.column_stack([cells[:, 1:], problem.reward]))
    left *= np.sqrt(problem.shares)[:, None]
    rewards = np.append(0, np.linalg.lstsq(left[:, :3], left[:, 3])[0])
    rewards += problem.shares @ (problem.reward - cells @ rewards)
    rewards = np.clip(rewards, problem.reward.min(), problem.reward.max())
    ids = tuple(design.usage.ids[list(found.tools)])
    tasks = len(np.unique(problem.clusters[cells[:, 3] > 0]))
    return Synergy(found.tools, ids, found.gain, found.p_value, tuple(rewards.tolist()), tasks)
