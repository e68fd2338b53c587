"""Everything that speaks for showing a tool, as one number a tool for each kind of evidence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.routing import hashing
from sac_analysis.routing.descriptions import Descriptions, index_descriptions
from sac_analysis.routing.embeddings import Meanings
from sac_analysis.routing.memory import Memory, Neighbours
from sac_analysis.routing.sparse import Rows, flattened, summed
from sac_analysis.routing.tools import Tools

NOTHING = np.zeros(0, dtype=np.intp)
FAINT = 0.1  # a neighbour of this similarity counts as much as having none
RIDGE = 0.1
SCALE = 4  # log-odds are divided by this, so that every signal spans about 1


@dataclass(frozen=True, eq=False)
class Signals:
    of_tools: dict[str, Floats]  # each (M,)
    of_servers: dict[str, Floats]  # each (S,)
    group: Ints  # (M,) each tool's server
    neighbours: Neighbours

    @property
    def familiarity(self) -> float:
        """The similarity of the nearest past request."""
        return float(self.neighbours.similarity.max(initial=0))

    @property
    def matches(self) -> list[Floats]:
        """The signals that rest on a tool's own description alone."""
        return [self.of_tools[name] for name in ("pieces", "meaning") if name in self.of_tools]

    def column(self, name: str, tools: Ints) -> Floats:
        if name in self.of_tools:
            return self.of_tools[name][tools]
        return self.of_servers[name][self.group[tools]]

    def weighted(self, weights: dict[str, float]) -> Floats:
        """(M,) the weighted sum of the signals."""
        of_servers = sum(weights[name] * values for name, values in self.of_servers.items())
        total = np.asarray(of_servers, dtype=np.float32)[self.group]
        for name, values in self.of_tools.items():
            total += weights[name] * values
        return total


@dataclass(frozen=True, eq=False)
class Knowledge:
    """The catalog and the past requests, from which signals are read."""

    tools: Tools
    descriptions: Descriptions
    memory: Memory
    meanings: Meanings | None

    def __post_init__(self) -> None:
        if not len(self.tools) == self.memory.called.width == self.descriptions.kin.width:
            raise ValueError("the parts are of different catalogs")

    def signals(self, request: str, without: Ints = NOTHING) -> Signals:
        """As if the past requests ``without``, which are this one's task, had never been seen."""
        kind, hashes = flattened(hashing.features(request))
        spread = self.memory.spread(hashes, own=len(without) > 0)
        neighbours = self.memory.nearest(hashes, kind, spread, without)
        # What many requests say, such as "please", tells little about any tool.
        weights = 1 / (1 + 10 * spread / (self.memory.n_tasks + 10))
        words, pieces = ((hashes[kind == k], weights[kind == k]) for k in (0, 1))
        of_tools, of_servers = self._history(neighbours, without)
        of_tools["words"] = _relative(self.descriptions.words.match(*words), 2)
        of_tools["pieces"] = _relative(self.descriptions.pieces.match(*pieces), 6)
        of_servers["server_words"] = _relative(self.descriptions.server_words.match(*words), 2)
        of_servers["server_name"] = _relative(self.descriptions.server_pieces.match(*pieces), 6)
        if self.meanings:
            cosines = self.meanings.match(request)
            of_tools["meaning"] = cosines - cosines.mean()
            of_servers["server_meaning"] = np.full(len(self.tools.group_sizes), -1, np.float32)
            np.maximum.at(of_servers["server_meaning"], self.tools.group, of_tools["meaning"])
        return Signals(of_tools, of_servers, self.tools.group, neighbours)

    def call_shares(self, without: Ints) -> tuple[Floats, Floats]:
        """The smoothed share of tasks that call each tool, and each server."""
        (tools, servers), tasks = self._counts, self.memory.n_tasks
        if len(without):
            own = self.memory.weights[without]
            tools = tools - self.memory.called.combine(without, own)
            servers, tasks = servers - self._served.combine(without, own), tasks - 1
        return (tools + 0.3) / (tasks + 1), (servers + 0.3) / (tasks + 1)

    def with_tools(self, tools: Tools) -> Knowledge:
        """For a catalog that starts with the present one."""
        memory = replace(self.memory, called=replace(self.memory.called, width=len(tools)))
        meanings = self.meanings and self.meanings.updated(self.tools.rows, tools.rows)
        return Knowledge(tools, index_descriptions(tools), memory, meanings)

    def _history(
        self, near: Neighbours, without: Ints
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        called, (shares, server_shares) = self.memory.called, self.call_shares(without)
        sharp, broad = self._votes(near, 3), self._votes(near, 2)
        voted = _log_odds(called.combine(near.requests, sharp), 0.02)
        likely = called.combine(near.requests, broad)
        sources = np.flatnonzero(likely > 0)
        # Ridge regression on the neighbours discounts those that only repeat each other.
        mix = np.linalg.solve(near.gram + RIDGE * np.eye(len(sharp)), near.similarity)
        of_tools = {
            "frequency": _log_odds(shares, 0),
            "neighbours": voted,
            "close_neighbours": voted * near.similarity.max(initial=0),
            "regression": called.combine(near.requests, mix) + float(1 - mix.sum()) * shares,
            "kin": np.sqrt(self.descriptions.kin.combine(sources, likely[sources])),
        }
        return of_tools, {
            "constant": np.ones(len(server_shares), dtype=np.float32),
            "server_size": np.log(self.tools.group_sizes, dtype=np.float32) / SCALE,
            "server_frequency": _log_odds(server_shares, 0),
            "server_neighbours": _log_odds(self._served.combine(near.requests, broad), 0.02),
        }

    def _votes(self, near: Neighbours, power: int) -> Floats:
        votes = near.similarity**power * self.memory.weights[near.requests]
        return votes / (votes.sum() + FAINT**power)

    @cached_property
    def _served(self) -> Rows:
        """N × S: ``called``, by server."""
        called = self.memory.called
        request, tool, share = called.entries(np.arange(len(called)))
        request, server, share = summed(request, self.tools.group[tool], share)
        shape = (len(called), len(self.tools.group_sizes))
        return Rows.of(request, server, np.minimum(share, 1), shape)

    @cached_property
    def _counts(self) -> tuple[Floats, Floats]:
        every, weights = np.arange(len(self.memory.weights)), self.memory.weights
        return self.memory.called.combine(every, weights), self._served.combine(every, weights)


def _relative(scores: Floats, weak: float) -> Floats:
    """Next to the best score, unless that is itself about as low as ``weak``."""
    return scores / (scores.max() + weak)


def _log_odds(shares: Floats, slack: float) -> Floats:
    return np.log((shares + slack) / (1 + slack - shares)) / SCALE
