"""What a way of loading tools would have cost, with prompt caching.

Tools are either in the cached prefix, or join a conversation later: appended ahead of need, or
found by a search. A search is one more turn over the whole context. It always finds its tool, and
also loads similar ones, which may spare a later search. Each episode makes the calls that it did.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.bill.workload import FOUND, Workload

QUERY = 40  # tokens that the model writes to search
SEARCH_TOOL = 120  # tokens of the search's own definition


class Appended(NamedTuple):
    """Tools that join an episode's main conversation, in any order and with repeats."""

    episode: Ints  # a row of the log's episodes; those outside the workload are ignored
    step: Ints  # before the turn that makes this step's calls; 0 for the first request
    tool: Ints


@dataclass(frozen=True, eq=False)
class Way:
    """A way of loading M tools. Built-in ones are always there.

    Attributes:
        fixed: (M,) in the cached prefix; or (K, M), a list for each fold.
        appended: What is added ahead of need.
        search: Whether the agent can search for the rest.
        rewrites: Whether added tools go in the ``tools`` array, and so rewrite all that follows.
        fold: (E,) for each of the log's episodes, its row of ``fixed``.
        dropped: (M,) tools that not even a search finds.
    """

    fixed: Bools
    appended: Appended | None = None
    search: bool = True
    rewrites: bool = False
    fold: Ints | None = None
    dropped: Bools | None = None


@dataclass(frozen=True, eq=False)
class Replayed:
    """Each array has an entry for each of `Workload.episodes`."""

    cost: Floats  # in the currency of the prices
    searches: Floats  # extra turns
    stranded: Bools  # it called a tool that it could not have reached
    prefix: Floats  # tokens of the tools in its cached prefix
    ahead: tuple[Ints, Ints]  # not by episode: the turn and the tool of all that was appended
    sought: Ints  # nor this: the workload's needs that took a search


def replay(work: Workload, way: Way) -> Replayed:
    """Price a way of loading on each episode of a workload.

    Args:
        work: The episodes, from `workload`.
        way: What is loaded, and when.
    """
    turns, n = work.turns, len(work.episodes)
    fixed, dropped = _loaded(work, way)
    fold = np.zeros(n, dtype=np.int64) if way.fold is None else way.fold[work.episodes]
    searching = work.on_offer((~fixed & ~dropped & way.search).T * 1.0) > 0
    prefix = work.on_offer(prefix_tokens(work, way).T) + SEARCH_TOOL * searching
    prefix = prefix[np.arange(n), fold]

    def absent(turn: Ints, tool: Ints) -> Bools:
        return ~fixed[fold[turns.episode[turn]], tool]

    turn, tool = _appended(work, way.appended)
    ahead = _Additions(work, *(part[absent(turn, tool) & ~dropped[tool]] for part in (turn, tool)))
    missing = absent(work.need_turn, work.need_tool) & ~ahead.hold(work.need_turn, work.need_tool)
    lost = missing & (dropped[work.need_tool] | (not way.search))
    sought = _searches(work, np.flatnonzero(missing & ~lost))
    turn, tool = np.repeat(work.need_turn[sought], FOUND), work.found[sought].ravel()
    loads = work.offered(turns.episode[turn], tool) | (np.arange(len(tool)) % FOUND == 0)
    loads &= absent(turn, tool)  # a dropped tool stands in for whichever would be found instead
    added = _Additions(work, np.append(ahead.turn, turn[loads]), np.append(ahead.tool, tool[loads]))

    sizes, early = work.tokens[added.tool], ahead.hold(added.turn, added.tool)
    before, after = (np.bincount(added.turn, sizes * own, len(turns)) for own in (early, ~early))
    searched = np.bincount(work.need_turn[sought], minlength=len(turns)) > 0
    joined = before + after + QUERY * searched
    total = np.cumsum(joined) - joined
    start = np.maximum(turns.prompt - turns.unstored, 0)
    history = turns.prompt - start + total - total[turns.first] + before
    again = (start + prefix[turns.episode]) * turns.read + history * turns.repeat
    cost = turns.cost + prefix[turns.episode] * turns.prefix + joined * turns.kept
    cost += searched * (again + QUERY * turns.generate)
    if way.rewrites:
        # Definitions come first, so the system prompt and the messages are written again.
        queries = (np.cumsum(searched, dtype=float) - searched) * QUERY
        queries = queries - queries[turns.first]
        saved = turns.prompt * turns.write + turns.output * turns.generate - turns.cost
        cost += (before > 0) * (saved + queries * (turns.write - turns.carry))
        cost += (after > 0) * (
            start * (turns.write - turns.read)
            + (turns.prompt - start + queries) * (turns.write - turns.repeat)
        )
    return Replayed(
        cost=np.bincount(turns.episode, cost, n).astype(float),
        searches=np.bincount(turns.episode, searched, n).astype(float),
        stranded=np.bincount(turns.episode[work.need_turn[lost]], minlength=n) > 0,
        prefix=prefix,
        ahead=(ahead.turn, ahead.tool),
        sought=sought,
    )


def prefix_tokens(work: Workload, way: Way) -> Floats:
    """(K, M) what each tool takes in the cached prefix: its definition, its name, or nothing."""
    fixed, dropped = _loaded(work, way)
    return np.where(fixed, work.tokens, work.listed * (~dropped & way.search))


def _loaded(work: Workload, way: Way) -> tuple[Bools, Bools]:
    """The (K, M) tools in the prefix, and the (M,) dropped ones."""
    dropped = np.zeros(len(work.tokens), dtype=bool) if way.dropped is None else way.dropped
    return (np.atleast_2d(way.fixed) & ~dropped) | work.builtin, dropped


def _appended(work: Workload, appended: Appended | None) -> tuple[Ints, Ints]:
    """The turn before which each tool is appended, and the tool."""
    if appended is None:
        return np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64)
    turns = work.turns
    episode, step, tool = (np.asarray(part, dtype=np.int64) for part in appended)
    place = np.minimum(np.searchsorted(work.episodes, episode), len(work.episodes) - 1)
    steps = int(max(turns.step.max(), step.max(initial=0))) + 1
    turn = np.searchsorted(turns.thread * steps + turns.step, place * steps + step)
    own = (work.episodes[place] == episode) & (np.append(turns.thread, -1)[turn] == place)
    own &= work.offered(place, tool)
    return turn[own], tool[own]


class _Additions:
    """The first turn at which each tool joins each conversation."""

    def __init__(self, work: Workload, turn: Ints, tool: Ints) -> None:
        self._work = work
        keys = _keys(work, turn, tool)
        order = np.lexsort((turn, keys))
        order = order[np.diff(keys[order], prepend=-1) != 0]
        self.turn, self.tool, self._keys = turn[order], tool[order], keys[order]

    def hold(self, turn: Ints, tool: Ints) -> Bools:
        """Whether each tool has joined by its turn."""
        keys = _keys(self._work, turn, tool)
        at = np.searchsorted(self._keys, keys)
        return (np.append(self._keys, -1)[at] == keys) & (np.append(self.turn, 0)[at] <= turn)


def _keys(work: Workload, turn: Ints, tool: Ints) -> Ints:
    """A number for each pair of a conversation and a tool."""
    return work.turns.first[turn] * len(work.tokens) + tool


def _searches(work: Workload, missing: Ints) -> Ints:
    """Those of the missing needs that no earlier search has met.

    Each round makes the next search of every conversation that still lacks a tool.
    """
    sought = [missing[:0]]
    while len(missing):
        turn = work.need_turn[missing]
        opens = np.diff(work.turns.first[turn], prepend=-1) != 0
        start = np.flatnonzero(opens)
        now = turn == turn[start][np.cumsum(opens) - 1]
        sought.append(missing[now])
        found = np.sort(_keys(work, turn[now, None], work.found[sought[-1]]), axis=None)
        keys = _keys(work, turn, work.need_tool[missing])
        missing = missing[np.append(found, -1)[np.searchsorted(found, keys)] != keys]
    return np.concatenate(sought)
