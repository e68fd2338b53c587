"""Which tools are named in the arguments of other calls.

A dispatcher or a code-running tool reaches tools that the log never shows as called. Arguments
are reduced to hashes of their words as they pass, so none is kept, and a tool that the log only
defines later can still be looked up. Case, ``_`` and ``-`` are ignored, because generated code
spells ``get-weather`` as ``get_weather`` or ``getWeather``.
"""

import re
import string
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from sac_analysis.arrays import Bools, Ints

Hashes = NDArray[np.uint64]

_BATCH = 1 << 18  # bytes, which then stay in the processor's cache
_LONGEST = 128  # bytes of a word that tell it from others
_LETTERS = (string.ascii_letters + string.digits).encode()
_FOLD = bytes(byte if byte in _LETTERS or byte > 127 else 32 for byte in range(256)).lower()
_CODE_POINT = re.compile(rb"u([0-9a-fA-F]{4})")
_AFTER_BACKSLASH = np.frombuffer(bytes.maketrans(b"nrt", b"   "), np.uint8)
_FIRST_BYTES = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Mentions:
    """`scan` every call's arguments, then ask which tools were `found`."""

    def __init__(self, catalog: Iterable[str]) -> None:
        self._catalog = list(catalog)
        self._waiting = bytearray()
        self._words = [np.empty(0, np.uint64)]
        self._n_unmerged = 0
        # A catalog's name of several words counts only where they stand side by side.
        words, owner = _spelt(tuple(self._catalog))[0]
        self._unseen_pairs = _distinct(_pairs(words)[owner[1:] == owner[:-1]])

    def scan(self, arguments: object) -> None:
        """Take JSON text, code, or a decoded value."""
        if isinstance(arguments, (Raw, bytes)):
            self._waiting += arguments
        else:
            self._waiting += str(arguments).encode(errors="replace")
        self._waiting += b" "
        if len(self._waiting) > _BATCH:
            self.flush()

    def found(self, later: Iterable[str] = ()) -> set[str]:
        """Those of the catalog's names and of ``later`` that were named, spelt as given."""
        if not (names := (*self._catalog, *later)):
            return set()
        if self._waiting:
            self.flush()
        seen, named = _distinct(np.hstack(self._words)), np.zeros(len(names), dtype=bool)
        for words, owner in _spelt(names):
            missing = ~_among(words, seen)
            if len(self._unseen_pairs):
                missing[1:] |= _among(_pairs(words), self._unseen_pairs) & (owner[1:] == owner[:-1])
            n_words = np.bincount(owner, minlength=len(names))
            named |= (n_words > 0) & (np.bincount(owner, missing, len(names)) == 0)
        return {names[index] for index in np.flatnonzero(named)}

    def flush(self) -> None:
        """Reduce the text that is waiting to hashes."""
        words, _ = _hashed(_folded(self._waiting, _FOLD))
        self._waiting = bytearray()
        if len(self._unseen_pairs):
            pairs = np.sort(_pairs(words))
            self._unseen_pairs = self._unseen_pairs[~_among(self._unseen_pairs, pairs)]
        self._words.append(_distinct(words))
        self._n_unmerged += len(self._words[-1])
        if self._n_unmerged > len(self._words[0]) + _BATCH:
            self._words, self._n_unmerged = [_distinct(np.hstack(self._words))], 0


@lru_cache(maxsize=2)  # Each of thousands of files may be asked about the same names.
def _spelt(names: tuple[str, ...]) -> list[tuple[Hashes, Ints]]:
    """`_words_of` each spelling. Gateways write shop/find as shop_find or as mcp_shop_find."""
    joined = [re.sub(r"[\W_]", "", name.removeprefix("mcp__")) for name in names]
    spellings = (list(map(_bare, names)), joined, [f"mcp{name}" for name in joined])
    return list(map(_words_of, spellings))


def _bare(name: str) -> str:
    return re.split("/|__", name.rstrip("/_"))[-1]


def _words_of(names: Sequence[str]) -> tuple[Hashes, Ints]:
    """The words of all the names, and the name that each belongs to."""
    text = " \0".join(name.replace("\0", " ") for name in names).encode(errors="replace")
    folded = _folded(bytearray(text), b"\0" + _FOLD[1:])
    words, starts = _hashed(folded)
    return words, np.flatnonzero(np.frombuffer(folded, np.uint8) == 0).searchsorted(starts)


def _folded(text: bytearray, table: bytes) -> bytearray:
    """Lower-case words between spaces. JSON's escapes and a double ``_`` part words too."""
    text += b" "
    codes = np.frombuffer(text, np.uint8)
    escaped = np.flatnonzero(codes == ord("\\")) + 1
    codes[escaped] = _AFTER_BACKSLASH[codes[escaped]]
    for start in escaped[codes[escaped] == ord("u")].tolist():
        if match := _CODE_POINT.match(text, start):  # Padded with what is deleted below.
            letter = chr(int(match[1], 16)).encode(errors="replace")
            text[start - 1 : start + 5] = letter.ljust(6, b"-")
    low = codes == ord("_")
    codes[np.flatnonzero(low[1:] & low[:-1])] = ord(" ")
    return text.translate(table, b"_-")


def _hashed(folded: bytearray) -> tuple[Hashes, Ints]:
    """A hash of each word, taken eight bytes at a time, and where the word starts."""
    padded = b" " + folded + b" " * 8
    in_word = np.frombuffer(padded, np.uint8) > ord(" ")
    edges = np.flatnonzero(in_word[1:] != in_word[:-1])
    starts, lengths = edges[::2], edges[1::2] - edges[::2]
    eights = np.ndarray(len(folded), "<u8", padded, offset=1, strides=(1,))
    hashes = eights[starts] & _FIRST_BYTES[np.minimum(lengths, 8)]
    longer = np.flatnonzero(lengths > 8)
    for offset in range(8, _LONGEST, 8):
        if not len(longer):
            break
        left = lengths[longer] - offset
        more = eights[starts[longer] + offset] & _FIRST_BYTES[np.minimum(left, 8)]
        hashes[longer] = _mixed(hashes[longer]) + more
        longer = longer[left > 8]
    return hashes, starts


def _mixed(hashes: Hashes) -> Hashes:
    spread = hashes * _MIXER
    return (spread ^ (spread >> np.uint64(32))) * _MIXER


def _pairs(words: Hashes) -> Hashes:
    return _mixed(words[:-1]) - words[1:]


def _distinct(hashes: Hashes) -> Hashes:
    """Sorted. Several times quicker than ``np.unique``, which hashes them again."""
    hashes = np.sort(hashes)
    return np.append(hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]])


def _among(wanted: Hashes, ordered: Hashes) -> Bools:
    return ordered.searchsorted(wanted, "right") > ordered.searchsorted(wanted)
