"""A file as a stream of records, whether it is JSON lines, JSON, CSV, Parquet or a text log."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import msgspec

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files import csv, sources, tables
from sac_analysis.logs.files.json_values import Json, parse, valid
from sac_analysis.logs.records import SourceFile
from sac_analysis.words import code

T = TypeVar("T")

_FIRST_BLOCK, _BLOCK = 1 << 12, 1 << 18
_JSON = re.compile(r'\s*(\{|\[\s*([\[{"\]]|$))')
_JSON_RPC = re.compile(r'"jsonrpc":\s*"2\.0"|Message from client: method="')
_GAP = re.compile(r"[\s,\ufeff]*")
_STANDARD = json.JSONDecoder()


class Row(dict[str, Any]):
    """A record that came from a table."""


class Watcher:
    """A progress listener that ignores every event, for a look at a file's start."""

    undecodable = "replace"  # what to do about bytes that are not text

    def reached(self, position: int) -> None:
        """About so many bytes of the file are read."""

    def skipped(self, line: bytes) -> None:
        """A line is not whole."""


def records(file: SourceFile, watcher: Watcher) -> Generator[Json, None, None]:
    """The file's objects or rows. An array is its items, unless it is one conversation."""
    yield from _flattened(_values(file, watcher))


def is_json(file: SourceFile) -> bool:
    start = sources.preview(file, _FIRST_BLOCK)
    # Under a .json name, a comment or a fence before the brace is broken JSON rather than a table.
    is_named = file.name.lower().endswith(".json")
    return bool(_JSON.match(start)) or ("{" in start and (is_named or _is_lines(file)))


def load_json(file: SourceFile) -> list[Any]:
    """All of a file's JSON values. Any damage is refused."""
    with sources.reading(file.name):
        return list(_documents(file, None))


def _flattened(values: Iterable[Any]) -> Iterator[Json]:
    for value in values:
        if isinstance(value, dict):
            yield value
        elif isinstance(value, list):
            found = [item for item in value if isinstance(item, dict)]
            is_chat = found and ("role" in found[0] or {"kind", "parts"} <= found[0].keys())
            yield from [{"messages": found}] if is_chat else found


def typed(file: SourceFile, shape: type[T], watcher: Watcher) -> Iterator[list[T]]:
    """Batches of records, of which only the fields that ``shape`` declares are decoded."""
    decoder = msgspec.json.Decoder(shape)
    if not _is_lines(file):
        for record in records(file, watcher):
            yield list(_mended([record], decoder, watcher))
        return
    for block in _blocks(file, watcher):
        try:
            yield decoder.decode_lines(block)
        except ValueError:
            yield list(_mended(_parsed(block.split(b"\n"), watcher), decoder, watcher))


def _mended(
    values: Iterable[Any], decoder: msgspec.json.Decoder[T], watcher: Watcher
) -> Iterator[T]:
    for value in _flattened(values):
        line = msgspec.json.encode(valid(value))
        try:
            yield decoder.decode(line)
        except ValueError:
            watcher.skipped(line)


def _values(file: SourceFile, watcher: Watcher) -> Iterator[Any]:
    if _is_lines(file):
        for block in _blocks(file, watcher):
            yield from _parsed(block.split(b"\n"), watcher)
    elif tables.is_parquet(file):
        with tables.parquet_file(file) as parquet:
            for batch in parquet.iter_batches(256, use_threads=False):
                yield from map(Row, batch.to_pylist(maps_as_pydicts="lossy"))
    elif _JSON.match(start := sources.preview(file, 1 << 16)):
        yield from _documents(file, watcher)
    elif _JSON_RPC.search(start):
        yield from _prefixed(file, watcher)
    else:
        yield from _rows(file, watcher)


def _is_lines(file: SourceFile) -> bool:
    """Whether it is JSON lines in UTF-8, by its first line or, if that is damaged, its next two."""
    with file.open() as stream:
        whole = (_is_whole(stream.readline(limits.LINE_BYTES)) for _ in range(3))
        return next(whole) or all(whole)


def _is_whole(line: bytes) -> bool:
    line = line.removeprefix(BOM_UTF8)
    try:
        return bytes(msgspec.json.decode(line, type=msgspec.Raw)).startswith((b"{", b"["))
    except ValueError:
        return False


def _blocks(file: SourceFile, watcher: Watcher) -> Iterator[bytes]:
    """Runs of whole lines. They start small, as one line often shows what a file is."""
    size = _FIRST_BLOCK
    with file.open() as stream:
        while block := stream.read(size):
            rest = stream.readline(limits.LINE_BYTES)
            sources.check_line(file, len(rest))
            yield block + rest
            watcher.reached(stream.tell())
            size = min(8 * size, _BLOCK)


def _parsed(lines: Iterable[bytes], watcher: Watcher) -> Iterator[Any]:
    for line in filter(bytes.strip, lines):
        try:
            yield parse(line)
        except ValueError as error:
            # A line that is cut off may end inside a character, which is no fault of encoding.
            if isinstance(error, UnicodeError) and _is_whole(line):
                raise
            watcher.skipped(line)


def _documents(file: SourceFile, watcher: Watcher | None) -> Iterator[Any]:
    """JSON values that follow each other, holding one at a time.

    With a watcher, an array gives its items, and a last line that is cut off is skipped.
    """
    pieces = sources.text(file, watcher.undecodable if watcher else "strict")
    text, at, line, done, in_array = "", 0, 1, 0, False
    while True:
        at = next(_GAP.finditer(text, at)).end()
        if watcher and text.startswith("[]"[in_array], at):
            at, in_array = at + 1, not in_array
            continue
        try:
            value, at = _STANDARD.raw_decode(text, at)
        except json.JSONDecodeError as error:
            cause, position = error.msg.removesuffix(" at").lower(), error.pos - at
        else:
            yield value
            continue
        text, line, at = text[at:], line + text.count("\n", 0, at), 0
        if position > len(text) - 16 or cause.startswith("unterminated"):
            if (room := limits.DOCUMENT_BYTES - len(text)) <= 0:
                what = f"one JSON object larger than {limits.size(limits.DOCUMENT_BYTES)}"
                raise limits.exceeded(code(file.name), what, "Export it in parts, or as lines.")
            # Each try parses the value from its start, so the text must grow geometrically.
            wanted = min(3 * len(text), room) if watcher else room
            if more := "".join(islice(pieces, 1 + wanted // _BLOCK)):
                text, done = text + more, done + len(more)
                (watcher or Watcher()).reached(done)
                continue
            if not in_array and not text:
                return
            if not in_array and watcher and line > 1 and "\n" not in text.rstrip():
                watcher.skipped(text.encode(errors="replace"))
                return
            if position >= len(text.rstrip()) or cause.startswith("unterminated"):
                cause = "it is cut off"
        line += text.count("\n", 0, position)
        raise SacError(
            f"{code(file.name)}, line {line:,}: not valid JSON ({cause}). Mend it, or export again."
        )


def _prefixed(file: SourceFile, watcher: Watcher) -> Iterator[Json]:
    """A text log in which a JSON-RPC message follows a prefix, such as a time and a direction."""
    done = 0
    for line in sources.lines(file, watcher.undecodable):
        watcher.reached(done := done + len(line))
        start = line.find('{"')
        if start >= 0 and _JSON_RPC.search(line):
            try:
                yield {"prefix": line[:start], "message": _STANDARD.raw_decode(line, start)[0]}
            except ValueError:
                watcher.skipped(line.encode(errors="replace"))
        elif _JSON_RPC.search(line):
            yield {"prefix": line}


def _rows(file: SourceFile, watcher: Watcher) -> Iterator[Json]:
    table = csv.sniff(file)
    if not table or len(table.headers) < 4:  # No service's export is that narrow.
        return
    keys, done = list(map(_key, table.headers)), 0
    for number, cells in enumerate(table.rows(watcher.undecodable), table.header_row + 1):
        row = [cell.strip() for cell in cells]
        watcher.reached(done := done + sum(map(len, row)))
        if any(row[len(keys) :]):
            raise csv.ragged(file.name, number, len(row), len(keys))
        if any(row):
            yield Row(zip(keys, row + [""] * (len(keys) - len(row)), strict=False))


def _key(header: str) -> str:
    """``Trace ID`` as ``trace_id``."""
    return header.lower().replace(" ", "_") if header[:1].isupper() or " " in header else header
