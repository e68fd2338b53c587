"""Servers and pairs in one result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sac_analysis.diagnostics.servers import ServerOutcomes, ServerRanking
from sac_analysis.diagnostics.synergy import Synergies


@dataclass(frozen=True, eq=False)
class Structure:
    """A part is None where the log lacks what it needs."""

    servers: ServerRanking | None
    server_outcomes: ServerOutcomes | None
    pairs: Synergies | None

    def summary(self) -> dict[str, Any]:
        return {
            "servers": self.servers and self.servers.summary(),
            "server_outcomes": self.server_outcomes and self.server_outcomes.effects,
            "pairs": self.pairs and self.pairs.summary(),
        }
