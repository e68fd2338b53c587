"""From signals to scores, and from scores to the tools that are shown."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sac_analysis.arrays import Bools, Floats
from sac_analysis.routing.signals import Signals
from sac_analysis.routing.sparse import largest

# A request with no likely tool still needs one, and a request is served only if it gets them all.
# So each tool's odds are set against the number of tools that the request is expected to call.
SHARING = 0.6
# A request unlike any in the log: every tool gains these log-odds, and at least so many are shown.
CAUTION, WIDE = 3.0, 50


@dataclass(frozen=True)
class Scoring:
    weights: dict[str, float]  # of each signal, in the log-odds that a tool is called
    familiar: float  # nearly every request of the log had another at least this similar

    def scores(self, signals: Signals) -> Floats:
        """(M,) between 0 and 1."""
        odds = np.exp(signals.weighted(self.weights).clip(-30, 20), dtype=np.float64)
        expected = float((odds / (1 + odds)).sum())
        odds *= math.exp(CAUTION * self.strangeness(signals)) / expected**SHARING
        return odds / (1 + odds)

    def strangeness(self, signals: Signals) -> float:
        """0 for a familiar request, rising to 1 where the nearest one is half as similar."""
        return min(max(2 - 2 * signals.familiarity / self.familiar, 0), 1)

    def fewest(self, signals: Signals) -> int:
        """How many of the best tools are shown, whatever their scores."""
        return round(min(WIDE, len(signals.group)) ** self.strangeness(signals))


def priorities(scores: Floats, pinned: Bools, fewest: int, most: int | None) -> Floats:
    """What is held against the cut-off: infinity for a tool that is always shown, -1 for never."""
    levels = np.where(pinned, np.inf, scores)
    levels[largest(scores, fewest)] = np.inf
    if most is None:
        return levels
    limited, allowed = np.full(len(levels), -1.0), largest(scores + 2 * pinned, most)
    limited[allowed] = levels[allowed]
    return limited
