"""Sentences and sections as Markdown."""

from __future__ import annotations

import re

from sac_analysis.words import code, spans

_MARKUP = re.compile(r"([\\`*_\[\]<>$~|#&])")


def inline(sentence: str) -> str:
    """Our words with their punctuation escaped, and users' text in code spans."""
    return "".join(
        code(piece) if is_code else _MARKUP.sub(r"\\\1", piece)
        for piece, is_code in spans(sentence)
    )
