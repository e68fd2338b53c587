"""Sections, JSON and progress on a terminal. Users' text is never read as markup."""

from __future__ import annotations

import functools
import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ParamSpec

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text as Line

from sac_analysis import progress
from sac_analysis.errors import Lacks, SacError
from sac_analysis.files import write_whole
from sac_analysis.report import blocks
from sac_analysis.report.plain import to_json
from sac_analysis.words import one_line, spans

MOST_ROWS = 15
QUIET_SECONDS = 1.0  # between lines of progress

Arguments = ParamSpec("Arguments")
Output = list[tuple[str, tuple[Any, ...], dict[str, Any]]]  # calls: a name and its arguments
_output: ContextVar[Output | None] = ContextVar("output", default=None)
_PRINTERS: dict[str, Callable[..., None]] = {}


@contextmanager
def recording() -> Iterator[Output]:
    """All that is printed or written in this block, before it is fitted to the terminal."""
    output: Output = []
    token = _output.set(output)
    try:
        yield output
    finally:
        _output.reset(token)


def replay(output: Output, destination: Path | None, force: bool) -> None:
    """Print it again. The caller, and never the recording, says where its file goes."""
    for name, arguments, keywords in output:
        if name in _PRINTERS:
            _PRINTERS[name](*arguments, **keywords)
        elif destination:
            write_file(destination, *arguments, force=force)


def _record(name: str, *arguments: Any, **keywords: Any) -> None:
    if (output := _output.get()) is not None:
        output.append((name, arguments, keywords))


def _recorded(printer: Callable[Arguments, None]) -> Callable[Arguments, None]:
    @functools.wraps(printer)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        _record(printer.__name__, *arguments, **keywords)
        printer(*arguments, **keywords)

    _PRINTERS[printer.__name__] = printer
    return call


def write_file(path: Path, text: str, *, force: bool) -> None:
    _record("write_file", text)
    write_whole(path, text, overwrite=force)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which means that a check failed.


@contextmanager
def _writing(error: bool = False) -> Iterator[None]:
    """Once the reader has left, as ``head`` does, the command goes on without printing."""
    stream = sys.stderr if error else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
        stream.reconfigure(errors="backslashreplace")  # Not every terminal has every letter.
    try:
        yield
        stream.flush()
    except OSError as failure:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not (error or isinstance(failure, BrokenPipeError)):
            raise SacError(f"Could not write the output: {failure.strerror}.") from failure


@_recorded
def print_lines(*lines: str) -> None:
    with _writing():
        print(*lines, sep="\n")


@_recorded
def print_file(text: str) -> None:
    """As UTF-8, whatever the terminal's encoding."""
    with _writing():
        sys.stdout.buffer.write(text.encode())


@_recorded
def say(sentence: str, style: str = "", *, error: bool = False) -> None:
    """One sentence, on standard error if it is not part of the result."""
    line = Line(style=style)
    for piece, is_code in spans(sentence):
        line.append(f"`{piece}`" if is_code else piece, style="cyan" if is_code else "")
    with _writing(error):
        _Console(stderr=error).print(line, soft_wrap=True)


def print_json(value: Any) -> None:
    print_lines(to_json(value))


def print_rows(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Every row, in columns, with its numbers unrounded."""
    lines = [["" if cell is None else one_line(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print_lines("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def print_sections(sections: blocks.Sections, details: bool = False) -> None:
    """Each as it finishes, or what the log lacks for it."""
    lacking = set()
    for title, step in sections.items():
        section = step.attempt()
        if isinstance(section, Lacks) and str(section) in lacking:
            continue
        say(f"\n{title}", "bold underline")
        if isinstance(section, Lacks):
            lacking.add(str(section))
            say(str(section))
        else:
            print_section(section, details)


def print_section(section: blocks.Section, details: bool = False) -> None:
    say(section.answer, "bold")
    if details or not section.quiet:
        _print_blocks(section.blocks, details)


def _print_blocks(parts: Sequence[blocks.Block], details: bool) -> None:
    for block in parts:
        match block:
            case blocks.Text(text, kind):
                say(text, {"aside": "dim", "warning": "yellow"}.get(kind, ""))
            case blocks.Metrics(items):
                for item in items:
                    say(f"  {item.label}: {item.value}" + (f" ({item.note})" if item.note else ""))
            case blocks.Table():
                _print_table(block)
            case blocks.Code(text):
                print_lines(text)
            case blocks.Beside(columns):
                for column in columns:
                    _print_blocks(column, details)
            case blocks.Card(title, status, inner):
                say(f"{title}: {blocks.STATUS_WORDS[status]}", "bold")
                _print_blocks(inner, details)
            case blocks.Details(title, inner, is_open) if details or is_open:
                say(f"\n{title}" if is_open else title, "bold" if is_open else "italic")
                _print_blocks(inner, details)


def _print_table(table: blocks.Table) -> None:
    most = len(table.frame) if table.whole else MOST_ROWS
    headers, rows = blocks.text_rows(table, most, private=True)
    if not rows:
        return
    say(f"\n{table.title}", "italic")
    _print_grid(*([one_line(cell) for cell in row] for row in (headers, *rows)))
    if len(table.frame) > len(rows):
        say(f"… and {len(table.frame) - len(rows):,} more.", "dim")
    if table.caption:
        say(table.caption, "dim")


@_recorded
def _print_grid(headers: list[str], *rows: list[str]) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        grid.add_column(Line(header), overflow="fold")
    for row in rows:
        grid.add_row(*map(Line, row))
    with _writing():
        _Console(width=None if sys.stdout.isatty() else 180).print(grid)


@contextmanager
def showing_progress() -> Iterator[None]:
    """A line on standard error now and then, so that quick commands print none."""
    last = time.monotonic()

    def show(label: str, done: float, total: float) -> None:
        nonlocal last
        if time.monotonic() - last > QUIET_SECONDS:
            last = time.monotonic()
            share = f" {done / total:.0%}" if done and total else ""
            with recording():  # of its own, since progress is no part of a command's output
                say(f"{label}…{share}", "dim", error=True)

    with progress.listening(show):
        yield
