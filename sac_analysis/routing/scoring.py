"""From signals to scores, and from scores to the tools that are shown."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.arrays import Bools, Floats
from sac_analysis.routing.signals import Signals

# A request with no likely tool still needs one, and a request is served only if it gets them all.
# So each tool's odds are set against the number of tools that the request is expected to call.
SHARING = 0.6
CAUTION = 4.0  # log-odds that every tool gains for a request unlike any in the log


@dataclass(frozen=True)
class Scoring:
    weights: dict[str, float]  # of each signal, in the log-odds that a tool is called
    familiar: float  # nearly every request of the log had another at least this similar

    def scores(self, signals: Signals) -> Floats:
        """(M,) between 0 and 1."""
        odds = np.exp(np.clip(signals.weighted(self.weights), -30, 20), dtype=np.float64)
        expected = np.sum(odds / (1 + odds))
        odds *= np.exp(CAUTION * self.strangeness(signals)) / expected**SHARING
        return odds / (1 + odds)

    def strangeness(self, signals: Signals) -> float:
        """0 for a familiar request, rising to 1 where the nearest one is half as similar."""
        return min(max(2 - 2 * signals.familiarity / self.familiar, 0), 1)


def priorities(scores: Floats, pinned: Bools, most: int | None) -> Floats:
    """Scores to hold against a cut-off: infinite for pins and the best tool, -1 past ``most``."""
    levels = np.where(pinned, np.inf, scores)
    levels[scores.argmax()] = np.inf
    if most is not None and most < len(levels):
        levels[np.argsort(-np.where(pinned, np.inf, scores), kind="stable")[most:]] = -1
    return levels
