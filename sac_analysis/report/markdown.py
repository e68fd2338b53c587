"""Sentences and sections as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from sac_analysis.report import blocks
from sac_analysis.report.blocks import Section, text_rows
from sac_analysis.words import code, spans

_MARKUP = re.compile(r"([\\`*_\[\]<>$~|#&])")
_PLAIN = re.compile(r"(?:[^\W_]|[ ,;%']|\.(?![^\W\d]))*")  # a dot before a letter may be a link


def inline(sentence: str) -> str:
    """Our words with their punctuation escaped, and users' text in code spans."""
    return "".join(
        code(piece) if is_code else _MARKUP.sub(r"\\\1", piece)
        for piece, is_code in spans(sentence)
    )


def document(sections: Mapping[str, Section], quote_requests: bool = False) -> str:
    """Titled sections with all their rows and details, and without charts."""
    lines = []
    for title, section in sections.items():
        lines += [f"## {inline(title)}", f"**{inline(section.answer)}**"]
        lines += _paragraphs(section.blocks, quote_requests)
    return "\n\n".join(lines) + "\n"


def _paragraphs(parts: Sequence[blocks.Block], private: bool) -> Iterator[str]:
    for block in parts:
        match block:
            case blocks.Text(text):
                yield inline(text)
            case blocks.Metrics(items):
                yield "\n".join(
                    inline(f"- {item.label}: {item.value}. {item.note}").strip() for item in items
                )
            case blocks.Table(title, frame, caption) if len(frame):
                heading = f"### {inline(title)}" if title else ""
                yield from filter(None, [heading, _grid(block, private), inline(caption)])
            case blocks.Code(text):
                yield "\n".join(f"    {line}" for line in text.splitlines())
            case blocks.Beside(columns):
                for column in columns:
                    yield from _paragraphs(column, private)
            case blocks.Card(title, status, inner):
                yield f"### {inline(title)}: {blocks.STATUS_WORDS[status]}"
                yield from _paragraphs(inner, private)
            case blocks.Details(title, inner):
                yield f"### {inline(title)}"
                yield from _paragraphs(inner, private)


def _grid(table: blocks.Table, private: bool) -> str:
    headers, rows = text_rows(table, len(table.frame), private)
    lines = [[_cell(text) for text in row] for row in (headers, *rows)]
    lines.insert(1, ["---"] * len(headers))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(text: str) -> str:
    """Any cell may hold users' text, so all but plain words go in a code span."""
    if _PLAIN.fullmatch(text):
        return text
    # A backslash before a pipe would cancel the pipe's escape.
    return re.sub(r"(\\*)\|", r"\1\1\\|", code(text))
