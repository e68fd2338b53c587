"""The tools that best answer an agent's search."""

from __future__ import annotations

import numpy as np

from sac_analysis.arrays import Bools, Ints
from sac_analysis.router.scoring import Scoring
from sac_analysis.router.signals import Knowledge, Signals


def search(
    knowledge: Knowledge,
    scoring: Scoring,
    query: str,
    context: Signals | None,
    allowed: Bools,
    most: int,
) -> Ints:
    """The places of the best allowed tools. ``context`` is of the latest request, if any."""
    matches = sum(knowledge.signals(query).matches)
    places = allowed.nonzero()[0]
    return places[np.argsort(-np.asarray(matches)[places], kind="stable")[:most]]
