"""Text as 32-bit hashes. Saved routers depend on these: a change needs a new file version."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from sac_analysis.arrays import Ints
from sac_analysis.router.sparse import Rows, flattened

Hashes = TypeVar("Hashes", int, Ints)

PIECE = 4  # characters
_LONGEST_WORD = 32
_PLURAL = re.compile(r"(?<!s)s$")
_ENDING = re.compile(r"(?<=...)(ing|ed|ion|e)$")
_MIX = 0x9E3779B1


@lru_cache(maxsize=1 << 15)
def word(term: str) -> int:
    """The hash of a term without its English ending. Of a number, only the length is left."""
    if term.isdigit():
        return _hashed(f"#{len(term)}")
    if len(term) > 3:
        term = f"{term[:-3]}y" if term.endswith(("ies", "ied")) else term
        term = _ENDING.sub("", _PLURAL.sub("", term[:_LONGEST_WORD]))
    return _hashed(term)


@lru_cache(maxsize=1 << 15)
def pieces(term: str) -> tuple[int, ...]:
    """Hashes of the term's overlapping pieces, by which ``pptx`` finds ``ppt`` in any language."""
    if term.isdigit():
        return ()
    marked = f"<{term[:_LONGEST_WORD]}>"
    starts = range(max(1, len(marked) - PIECE + 1))
    return tuple(_hashed(f"~{marked[start : start + PIECE]}") for start in starts)


def pair(first: Hashes, second: Hashes) -> Hashes:
    """The hash of neighbouring words, from theirs. A text's first word follows 0."""
    return (first * _MIX + second + 1) & 0xFFFFFFFF


def features(split: Sequence[str]) -> tuple[list[int], list[int], list[int]]:
    """The distinct words, pieces of words, and pairs of neighbouring words of a text's terms."""
    words = [*map(word, split)]
    pairs = set(map(pair, [0, *words], words))
    return sorted(set(words)), sorted(set().union(*map(pieces, split))), sorted(pairs)


def spelling(vocabulary: Sequence[str]) -> tuple[Ints, Rows, Rows]:
    """The sorted hashes of these terms' words and pieces; and terms × hashes, for each kind."""
    spelt = flattened((word(term),) for term in vocabulary), flattened(map(pieces, vocabulary))
    known = np.union1d(spelt[0][1], spelt[1][1])
    as_word, as_pieces = (
        Rows.of(term, known.searchsorted(hashes), np.ones(len(term)), (len(vocabulary), len(known)))
        for term, hashes in spelt
    )
    return known, as_word, as_pieces


def _hashed(feature: str) -> int:
    return zlib.crc32(feature.encode())
