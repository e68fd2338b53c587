"""How well a request matches what each tool, and each server, says of itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.routing import hashing
from sac_analysis.routing.sparse import Rows, find, flattened, summed
from sac_analysis.routing.tools import Tools
from sac_analysis.terms import terms

SATURATION, LENGTH_DISCOUNT = 1.2, 0.75  # BM25's usual k1 and b
# A feature of more tools than this share, within these limits, scores only those it suits best.
COMMON, FEWEST_POSTINGS, MOST_POSTINGS = 0.1, 100, 2_000
MOST_ENTRIES = 2_000_000  # terms of all tools together; a huge catalog keeps each tool's first
KIN, KEY_WORDS = 8, 24  # a tool's kin are the tools that share most with its strongest words
MOST_KIN_CANDIDATES = 10_000_000

Entries = tuple[Ints, Ints, Floats]  # text, term, and how often the text has it


class Matches(NamedTuple):
    """BM25 scores."""

    words: Floats  # (M,) in each tool's name, server, description and arguments
    pieces: Floats  # (M,) of those words
    server_words: Floats  # (S,) in all that a server's tools say
    server_name: Floats  # (S,) in the pieces of a server's name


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
    features, (as_word, as_pieces) = _spellings(list(vocabulary))
    n_servers = len(tools.group_sizes)
    parts = [
        _bm25((tool, term, times), as_word, len(tools)),
        _bm25((tool, term, times), as_pieces, len(tools)),
        _bm25((tools.group[tool], term, times), as_word, n_servers),
        _bm25(server_names, as_pieces, n_servers),
    ]
    return Descriptions(features, Rows.beside(parts), _kin(parts[0]))


def _spellings(vocabulary: Sequence[str]) -> tuple[Ints, list[Rows]]:
    """All the features; and those of each term, as a word and as pieces."""
    spelt = [
        flattened((hashing.word(term),) for term in vocabulary),
        flattened(map(hashing.pieces, vocabulary)),
    ]
    features = np.union1d(spelt[0][1], spelt[1][1])
    shape = (len(vocabulary), len(features))
    return features, [
        Rows.of(term, features.searchsorted(hashes), np.ones(len(term)), shape)
        for term, hashes in spelt
    ]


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
