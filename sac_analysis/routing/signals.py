"""Everything that speaks for showing a tool, as one number a tool for each kind of evidence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.routing import hashing
from sac_analysis.routing.descriptions import Descriptions, index_descriptions
from sac_analysis.routing.embeddings import Meanings
from sac_analysis.routing.memory import KINDS, Memory, Neighbours, tf_idf
from sac_analysis.routing.sparse import Rows, find, flattened, summed
from sac_analysis.routing.tools import Tools

NOTHING = np.zeros(0, dtype=np.intp)
FAINT = 0.1  # a neighbour of this similarity counts as much as having none
SLACK = 0.02  # keeps the log-odds of a unanimous vote finite
RIDGE = 0.1
SCALE = 4  # log-odds are divided by this, so that every signal spans about 1
_NO_VOTE = np.log(SLACK / (1 + SLACK)) / SCALE

Named = dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Signals:
    of_tools: Named  # each (M,)
    of_servers: Named  # each (S,)
    group: Ints  # (M,) each tool's server
    neighbours: Neighbours
    familiarity: float  # 1 for a past request; near 0 for one that is like none, or in new words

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
        return _sum(self.of_tools, weights) + _sum(self.of_servers, weights).take(self.group)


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
        values = tf_idf(kind, spread, self.memory.n_tasks)
        neighbours = self.memory.nearest(hashes, values * (spread > 0), without)
        n_words, described = kind.searchsorted([1, 2])  # descriptions have no pairs
        known = (spread[:n_words] > 0) | find(self.descriptions.features, hashes[:n_words])[1]
        familiarity = neighbours.nearest * (KINDS * float(values[:n_words] ** 2 @ known)) ** 2
        # What many requests say, such as "please", tells little about any tool.
        weights = 1 / (1 + spread[:described] * (10 / (self.memory.n_tasks + 10)))
        matches = self.descriptions.match(hashes[:described], weights)
        of_tools, of_servers = self._history(neighbours, without)
        of_tools["words"] = _relative(matches.words, 2)
        of_tools["pieces"] = _relative(matches.pieces, 6)
        of_servers["server_words"] = _relative(matches.server_words, 2)
        of_servers["server_name"] = _relative(matches.server_name, 6)
        if self.meanings:
            cosines = self.meanings.match(request)
            of_tools["meaning"] = cosines - cosines.mean()
            of_servers["server_meaning"] = np.full(len(self.tools.group_sizes), -1, np.float32)
            np.maximum.at(of_servers["server_meaning"], self.tools.group, of_tools["meaning"])
        return Signals(of_tools, of_servers, self.tools.group, neighbours, familiarity)

    def call_shares(self, without: Ints) -> tuple[Floats, Floats]:
        """The smoothed share of tasks that call each tool, and each server."""
        own, (tools, servers) = self.memory.weights[without], self._counts
        tools = tools - self.memory.called.combine(without, own)
        servers = servers - self._served.combine(without, own)
        tasks = self.memory.n_tasks - float(own.sum())
        return (tools + 0.3) / (tasks + 1), (servers + 0.3) / (tasks + 1)

    def with_tools(self, tools: Tools) -> Knowledge:
        """For a catalog that starts with the present one."""
        memory = replace(self.memory, called=replace(self.memory.called, width=len(tools)))
        meanings = self.meanings and self.meanings.updated(self.tools.rows, tools.rows)
        return Knowledge(tools, index_descriptions(tools), memory, meanings)

    def _history(self, near: Neighbours, without: Ints) -> tuple[Named, Named]:
        shares, frequency, of_servers = self._usual(without) if len(without) else self._always
        request, tool, share = self.memory.called.entries(near.requests)
        tools = np.array(sorted(set(tool.tolist())), dtype=np.intp)  # all others get no vote
        called = np.zeros((len(near.requests), len(tools)), dtype=np.float32)
        called[request, tools.searchsorted(tool)] = share
        sharp, broad = self._votes(near, 3), self._votes(near, 2)
        voted = np.full(len(shares), _NO_VOTE, dtype=np.float32)
        voted[tools] = _log_odds(sharp @ called, SLACK)
        # Ridge regression on the neighbours discounts those that only repeat each other.
        mix = np.linalg.solve(near.gram + RIDGE * np.eye(len(sharp)), near.similarity)
        regression = float(1 - mix.sum()) * shares
        regression[tools] += mix @ called
        of_tools = {
            "frequency": frequency,
            "neighbours": voted,
            "close_neighbours": voted * near.nearest,
            "regression": regression,
            "kin": np.sqrt(self.descriptions.kin.combine(tools, broad @ called)),
        }
        served = self._served.combine(near.requests, broad)
        return of_tools, of_servers | {"server_neighbours": _log_odds(served, SLACK)}

    def _votes(self, near: Neighbours, power: int) -> Floats:
        votes = near.similarity**power * self.memory.weights[near.requests]
        return votes / (votes.sum() + FAINT**power)

    def _usual(self, without: Ints) -> tuple[Floats, Floats, Named]:
        """What does not depend on the request: tools' shares, their log-odds, and of servers."""
        shares, server_shares = self.call_shares(without)
        of_servers: Named = {
            "constant": np.ones(len(server_shares), dtype=np.float32),
            "server_size": np.log(self.tools.group_sizes, dtype=np.float32) / SCALE,
            "server_frequency": _log_odds(server_shares, 0),
        }
        return shares, _log_odds(shares, 0), of_servers

    @cached_property
    def _always(self) -> tuple[Floats, Floats, Named]:
        return self._usual(NOTHING)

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


def _sum(signals: Named, weights: dict[str, float]) -> Floats:
    return np.array([weights[name] for name in signals], np.float32) @ np.array([*signals.values()])


def _relative(scores: Floats, weak: float) -> Floats:
    """Next to the best score, unless that is itself about as low as ``weak``."""
    return scores / (scores.max() + weak)


def _log_odds(shares: Floats, slack: float) -> Floats:
    return np.log((shares + slack) / (1 + slack - shares)) / SCALE
