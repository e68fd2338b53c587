"""How well a request matches what each tool, and each server, says of itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.routing import hashing
from sac_analysis.routing.sparse import Rows, find, flattened, summed
from sac_analysis.routing.tools import Tools
from sac_analysis.terms import terms

SATURATION, LENGTH_DISCOUNT = 1.2, 0.75  # BM25's usual k1 and b
MOST_POSTINGS = 2_000  # a feature of more tools than this scores only those that it suits best
MOST_ENTRIES = 2_000_000  # terms of all tools together; a huge catalog keeps each tool's first
KIN, KEY_WORDS = 8, 24  # a tool's kin are the tools that share most with its strongest words
MOST_KIN_CANDIDATES = 10_000_000

Entries = tuple[Ints, Ints, Floats]  # text, feature, and how often the text has it


@dataclass(frozen=True, eq=False)
class Index:
    """BM25 weights of hashed features in some texts."""

    features: Ints  # sorted
    postings: Rows  # features × texts

    def match(self, hashes: Ints, weights: Floats) -> Floats:
        """(texts,) each one's score."""
        places, found = find(self.features, hashes)
        return self.postings.combine(places[found], weights[found])


@dataclass(frozen=True, eq=False)
class Descriptions:
    """Of M tools on S servers."""

    words: Index  # in each tool's name, server, description and arguments
    pieces: Index  # of those words
    server_words: Index  # in all that a server's tools say
    server_pieces: Index  # of a server's name
    kin: Rows  # M × M: row i holds its weight among the kin of each other tool

    @property
    def features(self) -> Ints:
        return np.union1d(self.words.features, self.pieces.features)


def index_descriptions(tools: Tools) -> Descriptions:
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
    as_word = [(hashing.word(term),) for term in vocabulary]
    as_pieces = [hashing.pieces(term) for term in vocabulary]
    n_servers = len(tools.group_sizes)
    words = _index((tool, term, times), as_word, len(tools))
    return Descriptions(
        words=words,
        pieces=_index((tool, term, times), as_pieces, len(tools)),
        server_words=_index((tools.group[tool], term, times), as_word, n_servers),
        server_pieces=_index(server_names, as_pieces, n_servers),
        kin=_kin(words.postings),
    )


def _index(entries: Entries, spellings: Sequence[Sequence[int]], n_texts: int) -> Index:
    """``spellings`` holds the features of each term that the entries name."""
    text, term, times = entries
    owner, hashes = flattened(spellings)
    features, places = np.unique(hashes, return_inverse=True)
    spelt = Rows.of(owner, places, np.ones(len(owner)), (len(spellings), len(features)))
    entry, feature, _ = spelt.entries(term)
    text, feature, times = summed(text[entry], feature, times[entry])
    holders, length = np.bincount(feature, None, len(features)), np.bincount(text, times, n_texts)
    rarity = np.log1p((n_texts - holders + 0.5) / (holders + 0.5))
    stretch = 1 - LENGTH_DISCOUNT + LENGTH_DISCOUNT * length / (length.mean() or 1)
    weights = rarity[feature] * times * (SATURATION + 1) / (times + SATURATION * stretch[text])
    held = holders > 0
    shape = (int(held.sum()), n_texts)
    postings = Rows.of((held.cumsum() - 1)[feature], text, weights, shape, MOST_POSTINGS)
    return Index(features[held], postings)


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
