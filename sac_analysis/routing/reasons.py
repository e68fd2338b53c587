"""Why a tool got its score, in words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.arrays import Ints
from sac_analysis.routing.signals import Signals

LEAST_LIFT = 0.5  # log-odds over the typical tool, for a reason to be named
_REASONS = {
    "similar requests called it": ("neighbours", "close_neighbours", "regression"),
    "similar requests used its server": ("server_neighbours",),
    "similar requests called tools like it": ("kin",),
    "its description matches": ("words", "pieces", "meaning"),
    "its server matches": ("server_words", "server_name", "server_meaning"),
    "it is often called": ("frequency",),
    "its server is often used": ("server_frequency",),
}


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
