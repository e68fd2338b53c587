"""Everything that speaks for showing a tool, as one number a tool for each kind of evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.router import hashing
from sac_analysis.router.embeddings import Meanings
from sac_analysis.router.memory import KINDS, Memory, Neighbours, tf_idf
from sac_analysis.router.sparse import Rows, find, flattened, summed
from sac_analysis.router.tools import Tools
from sac_analysis.terms import terms

SATURATION, LENGTH_DISCOUNT = 1.2, 0.75  # BM25's usual k1 and b
WEAK = (2, 6, 2, 6)  # the BM25 score of a poor match, for each part of `Matches`
# A feature of more tools than this share, within these limits, scores only those it suits best.
COMMON, FEWEST_POSTINGS, MOST_POSTINGS = 0.1, 100, 2_000
MOST_ENTRIES = 2_000_000  # terms of all tools together; a huge catalog keeps each tool's first
KIN, KEY_WORDS = 8, 24  # a tool's kin are the tools that share most with its strongest words
MOST_KIN_CANDIDATES = 10_000_000

Entries = tuple[Ints, Ints, Floats]  # text, term, and how often the text has it

NOTHING = np.zeros(0, dtype=np.intp)
SLACK = 0.02  # keeps the log-odds of a unanimous vote finite
RIDGE = 0.1
SCALE = 4  # log-odds are divided by this, so that every signal spans about 1
_NO_VOTE = np.log(SLACK / (1 + SLACK)) / SCALE

Named = dict[str, Floats]


class Matches(NamedTuple):
    """BM25 scores."""

    words: Floats  # (M,) in each tool's name, server, description and arguments
    pieces: Floats  # (M,) of those words
    server_words: Floats  # (S,) in all that a server's tools say
    server_name: Floats  # (S,) in the pieces of a server's name

    def relative(self) -> Matches:
        """Each part over its best score, unless that is itself weak, so that all span about 1."""
        return Matches(*(part / (part.max() + weak) for part, weak in zip(self, WEAK, strict=True)))


@dataclass(frozen=True, eq=False)
class Descriptions:
    """Of M tools on S servers."""

    features: Ints  # (F,) sorted hashes of words and pieces
    postings: Rows  # F × (2M + 2S): BM25 weights for the parts of `Matches`, side by side
    kin: Rows  # M × M: row i holds its weight among the kin of each other tool

    def match(self, hashes: Ints, weights: Floats) -> Matches:
        places, found = find(self.features, hashes)
        scores, m = self.postings.combine(places[found], weights[found]), len(self.kin)
        s = len(scores) // 2 - m
        return Matches(scores[:m], scores[m : 2 * m], scores[2 * m : -s], scores[-s:])


def index_descriptions(tools: Tools) -> tuple[Descriptions, frozenset[str]]:
    """The BM25 index of the tools' definitions, and the terms in it."""
    vocabulary: dict[str, int] = {}
    longest = max(MOST_ENTRIES // len(tools), 1)

    def field(texts: Sequence[str], weight: float) -> Entries:
        split = ([vocabulary.setdefault(t, len(vocabulary)) for t in terms(text)] for text in texts)
        text, term = flattened(found[:longest] for found in split)
        return text, term, np.full(len(text), weight)

    fields = [
        field([tool.name for tool in tools.rows], 2),
        field([tool.group for tool in tools.rows], 1),
        field([tool.description for tool in tools.rows], 1),
        field([tool.parameter_text for tool in tools.rows], 0.5),
    ]
    tool, term, times = summed(*map(np.concatenate, zip(*fields, strict=True)))
    server_names = field(list(dict.fromkeys(tool.group for tool in tools.rows)), 1)
    features, as_word, as_pieces = hashing.spelling(list(vocabulary))
    n_servers = len(tools.group_sizes)
    parts = [
        _bm25((tool, term, times), as_word, len(tools)),
        _bm25((tool, term, times), as_pieces, len(tools)),
        _bm25((tools.group[tool], term, times), as_word, n_servers),
        _bm25(server_names, as_pieces, n_servers),
    ]
    return Descriptions(features, Rows.beside(parts), _kin(parts[0])), frozenset(vocabulary)


def _bm25(entries: Entries, spelling: Rows, n_texts: int) -> Rows:
    """Features × texts."""
    text, term, times = entries
    entry, feature, _ = spelling.entries(term)
    text, feature, times = summed(text[entry], feature, times[entry])
    holders, length = np.bincount(feature), np.bincount(text, times, n_texts)
    rarity = np.log1p((n_texts - holders + 0.5) / (holders + 0.5))
    stretch = 1 - LENGTH_DISCOUNT + LENGTH_DISCOUNT * length / (length.mean() or 1)
    weights = rarity[feature] * times * (SATURATION + 1) / (times + SATURATION * stretch[text])
    longest = int(np.clip(n_texts * COMMON, FEWEST_POSTINGS, MOST_POSTINGS))
    return Rows.of(feature, text, weights, (spelling.width, n_texts), longest)


def _kin(postings: Rows) -> Rows:
    """Found through each word's best tools alone, so the work never grows as M × M."""
    n_tools = postings.width
    vectors = postings.transposed(KEY_WORDS).divided(power=2)
    best = vectors.transposed(max(MOST_KIN_CANDIDATES // (KEY_WORDS * n_tools), 2))
    tool, word, weight = vectors.entries(np.arange(n_tools))
    entry, other, other_weight = best.entries(word)
    differs = tool[entry] != other
    entry, other, other_weight = entry[differs], other[differs], other_weight[differs]
    cosines = summed(tool[entry], other, weight[entry] * other_weight)
    return Rows.of(*cosines, (n_tools, n_tools), KIN).divided(power=1, offset=0.3).transposed()


@dataclass(frozen=True, eq=False)
class Signals:
    of_tools: Named  # each (M,)
    of_servers: Named  # each (S,)
    group: Ints  # (M,) each tool's server
    neighbours: Neighbours
    familiarity: float  # near 1 for a past request, and 0 for one like none or in new words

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
        kind, hashes = flattened(hashing.features(terms(request)))
        spread = self.memory.spread(hashes, own=len(without) > 0)
        values = tf_idf(kind, spread, self.memory.n_tasks)
        neighbours = self.memory.nearest(hashes, values * (spread > 0), without)
        n_words, described = kind.searchsorted([1, 2])  # descriptions have no pairs
        places, found = find(self.descriptions.features, hashes[:n_words])
        known = (spread[:n_words] > 0) | found
        familiarity = neighbours.nearest * (KINDS * float(values[:n_words] ** 2 @ known)) ** 2
        # What many requests say, such as "please", tells little about any tool.
        weights = 1 / (1 + spread[:described] * (10 / (self.memory.n_tasks + 10)))
        matches = self.descriptions.match(hashes[:described], weights).relative()
        of_tools, of_servers = self._history(neighbours, without)
        of_tools |= {"words": matches.words, "pieces": matches.pieces}
        of_tools["name"] = self.names.combine(places[found])
        used = (of_servers["server_neighbours"] - _NO_VOTE).take(self.tools.group)
        of_tools["overlap"] = (matches.words + matches.pieces) * used / 2
        of_servers |= {"server_words": matches.server_words, "server_name": matches.server_name}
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
        return Knowledge(tools, index_descriptions(tools)[0], memory, meanings)

    def _history(self, near: Neighbours, without: Ints) -> tuple[Named, Named]:
        shares, frequency, of_servers = self._usual(without) if len(without) else self._always
        request, tool, share = self.memory.called.entries(near.requests)
        tools = np.array(sorted(set(tool.tolist())), dtype=np.intp)  # all others get no vote
        called = np.zeros((len(near.requests), len(tools)), dtype=np.float32)
        called[request, tools.searchsorted(tool)] = share
        sharp, broad = (self.memory.vote(near.requests, near.similarity, n) for n in (3, 2))
        voted = np.full(len(shares), _NO_VOTE, dtype=np.float32)
        voted[tools] = log_odds(sharp @ called, SLACK)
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
        return of_tools, of_servers | {"server_neighbours": log_odds(served, SLACK)}

    def _usual(self, without: Ints) -> tuple[Floats, Floats, Named]:
        """What does not depend on the request: tools' shares, their log-odds, and of servers."""
        shares, server_shares = self.call_shares(without)
        of_servers: Named = {
            "constant": np.ones(len(server_shares), dtype=np.float32),
            "server_size": np.log(self.tools.group_sizes, dtype=np.float32) / SCALE,
            "server_frequency": log_odds(server_shares, 0),
        }
        return shares, log_odds(shares, 0), of_servers

    @cached_property
    def _always(self) -> tuple[Floats, Floats, Named]:
        return self._usual(NOTHING)

    @cached_property
    def names(self) -> Rows:
        """F × M: each word's share of a tool's name, where rare words count more (IDF)."""
        names = ({*map(hashing.word, terms(tool.short_name))} for tool in self.tools.rows)
        tool, hashes = flattened(map(sorted, names))
        word, found = find(self.descriptions.features, hashes)
        tool, word, n_tools = tool[found], word[found], len(self.tools)
        rarity = np.log1p(n_tools / np.bincount(word)[word])
        shares = rarity / np.bincount(tool, rarity)[tool]
        shape = (len(self.descriptions.features), n_tools)
        return Rows.of(word, tool, shares, shape, MOST_POSTINGS)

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
    """A signal without a weight is newer than the router, and counts for nothing."""
    row = np.array([weights.get(name, 0) for name in signals], dtype=np.float32)
    return row @ np.array([*signals.values()])


def log_odds(shares: Floats, slack: float) -> Floats:
    return np.log((shares + slack) / (1 + slack - shares)) / SCALE
