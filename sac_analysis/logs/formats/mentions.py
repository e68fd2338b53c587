"""Which tools are named in the arguments of other calls.

A dispatcher or a code-running tool reaches tools that the log never shows as called. Arguments
are reduced to hashes of their words as they pass, so none is kept, and a tool that the log only
defines later can still be looked up. Case, ``_`` and ``-`` are ignored, because generated code
spells ``get-weather`` as ``get_weather`` or ``getWeather``.
"""

import re
import string
from collections.abc import Iterable
from itertools import pairwise

import msgspec
import numpy as np

_BATCH = 1 << 20
_LETTERS = (string.ascii_letters + string.digits).encode()
_FOLD = bytes(byte if byte in _LETTERS or byte > 127 else 32 for byte in range(256)).lower()
_ESCAPED = re.compile(rb"\\u([0-9a-fA-F]{4})")


class Mentions:
    """`scan` every call's arguments, then ask which tools were `found`."""

    def __init__(self, catalog: Iterable[str]) -> None:
        self._catalog = list(catalog)
        self._waiting = bytearray()
        self._hashes = [np.empty(0, dtype=np.int64)]
        # A name of several words counts only where they stand side by side.
        self._unseen_pairs = {pair for name in self._catalog for pair in pairwise(_bare(name))}

    def scan(self, arguments: object) -> None:
        """Take JSON text, code, or a decoded value."""
        if isinstance(arguments, bytes | msgspec.Raw):
            self._waiting += arguments
        else:
            self._waiting += str(arguments).encode(errors="replace")
        self._waiting += b" "
        if len(self._waiting) > _BATCH:
            self._digest()

    def found(self, later: Iterable[str] = ()) -> set[str]:
        """Those of the catalog's names and of ``later`` that were named, spelt as given."""
        self._digest()
        names = [*self._catalog, *later]
        wanted = [hash(word) for name in names for word in (*_bare(name), *_joined(name))]
        seen = set(np.intersect1d(np.array(wanted, np.int64), np.hstack(self._hashes)).tolist())

        def named(name: str) -> bool:
            words = _bare(name)
            return not seen.isdisjoint(map(hash, _joined(name))) or (
                bool(words)
                and seen.issuperset(map(hash, words))
                and self._unseen_pairs.isdisjoint(pairwise(words))
            )

        return set(filter(named, names)) if seen else set()

    def _digest(self) -> None:
        words = _words(bytes(self._waiting))
        self._waiting.clear()
        if self._unseen_pairs:
            self._unseen_pairs.difference_update(pairwise(words))
        self._hashes.append(np.fromiter(map(hash, set(words)), np.int64))
        if sum(map(len, self._hashes)) > 2 * len(self._hashes[0]) + _BATCH:
            self._hashes = [np.unique(np.hstack(self._hashes))]


def _words(text: bytes) -> list[bytes]:
    text = _ESCAPED.sub(lambda match: chr(int(match[1], 16)).encode(errors="replace"), text)
    for gap in (b"\\n", b"\\t", b"\\r", b"__"):
        text = text.replace(gap, b"  ")
    return text.translate(_FOLD, b"_-").split()


def _bare(name: str) -> list[bytes]:
    """The words of a tool's name without its server."""
    return _words(re.split("/|__", name.rstrip("/_"))[-1].encode(errors="replace"))


def _joined(name: str) -> tuple[bytes, bytes]:
    """The one-word spellings of gateways: ``shop_find`` and ``mcp_shop_find``."""
    whole = b"".join(_words(name.removeprefix("mcp__").encode(errors="replace")))
    return whole, b"mcp" + whole
