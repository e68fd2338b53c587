"""Text as 32-bit hashes. Saved routers depend on these: a change needs a new file version."""

import re
import zlib
from collections.abc import Sequence, Set
from functools import lru_cache

from sac_analysis.terms import terms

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


def features(text: str, spelt: Set[str] | None = None) -> tuple[list[int], list[int], list[int]]:
    """A text's distinct words, pieces of words, and pairs of neighbouring words.

    With ``spelt``, only those terms give pieces.
    """
    return of_terms(terms(text), spelt)


def of_terms(
    split: Sequence[str], spelt: Set[str] | None = None
) -> tuple[list[int], list[int], list[int]]:
    """`features`, of a text that is already split."""
    words = [word(term) for term in split]
    pairs = {(a * _MIX + b + 1) & 0xFFFFFFFF for a, b in zip([0, *words], words, strict=False)}
    split = split if spelt is None else [term for term in split if term in spelt]
    return sorted(set(words)), sorted(set().union(*map(pieces, split))), sorted(pairs)


def _hashed(feature: str) -> int:
    return zlib.crc32(feature.encode())
