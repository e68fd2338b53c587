"""From signals to scores, from scores to the tools that are shown, and the reason for each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.router.signals import NOTHING, SCALE, Signals
from sac_analysis.router.sparse import largest
from sac_analysis.router.tools import Tools

# A request with no likely tool still needs one, and a request is served only if it gets them all.
# So each tool's odds are set against the number of tools that the request is expected to call.
SHARING = 0.6
# For a request unlike any in the log, the cut-off is this many times lower, and at least so many
# tools are shown.
CAUTION, WIDE = 12, 16

BEST_DESCRIBED, LEAST_MATCH = 3, 0.25  # for a tool that was added after the fit

LEAST_LIFT = 0.5  # log-odds over the typical tool, for a reason to be named
_REASONS = {
    "similar requests called it": ("neighbours", "close_neighbours", "regression"),
    "similar requests used its server": ("server_neighbours",),
    "similar requests called tools like it": ("kin",),
    "its description matches": ("words", "pieces", "name", "overlap", "meaning"),
    "its server matches": ("server_words", "server_name", "server_meaning"),
    "it is often called": ("frequency",),
    "its server is often used": ("server_frequency",),
}


@dataclass(frozen=True)
class Scoring:
    weights: dict[str, float]  # of each signal, in the log-odds that a tool is called
    familiar: float  # nearly every held-out request was at least this familiar

    @property
    def power_of_frequency(self) -> float:
        """A rare tool's odds grow with up to this power of its and its server's call shares."""
        return sum(max(self.weights[name], 0) for name in ("frequency", "server_frequency")) / SCALE

    def scores(self, signals: Signals) -> Floats:
        """(M,) between 0 and 1."""
        odds = np.exp(signals.weighted(self.weights).clip(-30, 20), dtype=np.float64)
        expected = float((odds / (1 + odds)).sum())
        odds /= expected**SHARING
        return odds / (1 + odds)

    def strangeness(self, signals: Signals) -> float:
        """0 for a familiar request, rising to 1 for one that is half as familiar as that."""
        return min(max(2 - 2 * signals.familiarity / self.familiar, 0), 1)


def added_matches(tools: Tools, signals: Signals) -> Ints:
    """The tools added since the fit whose descriptions are among the request's best matches.

    The weights have learnt that a tool which was never called is unlikely. That is no evidence
    against one that was not there to call.
    """
    if not tools.added.any():
        return NOTHING
    best = [largest(match * (match >= LEAST_MATCH), BEST_DESCRIBED) for match in signals.matches]
    places = np.unique(np.concatenate(best))
    return places[tools.added[places]]


def priorities(scores: Floats, strangeness: float, pinned: Bools, most: int | None) -> Floats:
    """What is held against the cut-off: infinity for a tool that is always shown, -1 for never."""
    levels = scores * CAUTION**strangeness
    levels[largest(scores, round(WIDE**strangeness)) if strangeness else scores.argmax()] = np.inf
    levels[pinned] = np.inf
    if most is None:
        return levels
    limited, allowed = np.full(len(levels), -1.0), largest(scores + 2 * pinned, most)
    limited[allowed] = levels[allowed]
    return limited


@dataclass(frozen=True)
class Choice:
    id: str
    score: float
    shown: bool
    why: str


@dataclass(frozen=True)
class Explanation:
    choices: list[Choice]  # those shown, best first, and then the nearest misses
    unfamiliar: bool  # the request is unlike the log's, so it gets more tools


def reasons(signals: Signals, weights: dict[str, float], tools: Ints) -> list[str]:
    """For each tool, the two kinds of evidence that lift it most."""
    lifts = []
    for names in _REASONS.values():
        part = signals.weighted({name: weights[name] * (name in names) for name in weights})
        lifts.append(part[tools] - np.quantile(part, 0.25))
    phrases = list(_REASONS)
    return [
        "; ".join(phrases[k] for k in np.argsort(-lift)[:2] if lift[k] >= LEAST_LIFT)
        or "only weak evidence"
        for lift in np.transpose(lifts)
    ]
