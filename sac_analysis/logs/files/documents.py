"""A file as a stream of records, whether it is JSON lines, JSON, CSV, Parquet or a text log."""

import csv
import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import IO, Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.json_values import Json, parse, valid
from sac_analysis.logs.records import SourceFile
from sac_analysis.words import code

T = TypeVar("T")

_FIRST_BLOCK, _BLOCK = 1 << 12, 1 << 18
_HEAD = 1 << 16
_JSON = re.compile(r"\s*(\{|\[\s*[\[{\]])")
_JSON_RPC = re.compile(r'"jsonrpc":\s*"2\.0"')
_GAP = re.compile(r"[\s,\ufeff]*")
_STANDARD = json.JSONDecoder()

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


class Row(dict[str, Any]):
    """A record that came from a table."""


class Watcher:
    """Is told how reading goes. This one does not mind, which suits a look at a file's start."""

    undecodable = "replace"  # what to do about bytes that are not text

    def reached(self, position: int) -> None:
        """So many bytes of the file are read."""

    def skipped(self, line: bytes) -> None:
        """A line is not whole."""


def records(file: SourceFile, watcher: Watcher) -> Generator[Json, None, None]:
    """The file's objects or rows. An array is its items, unless it is one conversation."""
    with closing(_values(file, watcher)) as values:
        yield from _flattened(values)


def _flattened(values: Iterable[Any]) -> Iterator[Json]:
    for value in values:
        if isinstance(value, dict):
            yield value
        elif isinstance(value, list):
            found = [item for item in value if isinstance(item, dict)]
            yield from [{"messages": found}] if found and "role" in found[0] else found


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


def _values(file: SourceFile, watcher: Watcher) -> Generator[Any, None, None]:
    if _is_lines(file):
        for block in _blocks(file, watcher):
            yield from _parsed(block.split(b"\n"), watcher)
        return
    head = sources.head(file, _HEAD)
    if head.startswith(b"PAR1"):
        yield from _parquet_rows(file)
        return
    encoding = json.detect_encoding(head)
    start = head.decode(encoding, errors="replace")
    with io.TextIOWrapper(file.open(), encoding, watcher.undecodable, newline="") as stream:
        found: Iterator[Any]
        if _JSON.match(start):
            found = _Documents(file.name, stream, watcher).values()
        elif _JSON_RPC.search(start):
            found = _prefixed(_lines(file, stream), watcher)
        else:
            found = _rows(file, _lines(file, stream), start)
        for value in found:
            watcher.reached(stream.buffer.tell())
            yield value


def _is_lines(file: SourceFile) -> bool:
    """Whether the first line is a whole object or array, in UTF-8."""
    with file.open() as stream:
        first = stream.readline(limits.LINE_BYTES).removeprefix(BOM_UTF8)
    try:
        return bytes(msgspec.json.decode(first, type=msgspec.Raw)).startswith((b"{", b"["))
    except ValueError:
        return False


def _blocks(file: SourceFile, watcher: Watcher) -> Iterator[bytes]:
    """Runs of whole lines. They start small, as one line often shows what a file is."""
    size = _FIRST_BLOCK
    with file.open() as stream:
        while block := stream.read(size):
            rest = stream.readline(limits.LINE_BYTES)
            _check_line(file, rest)
            yield block + rest
            watcher.reached(stream.tell())
            size = min(8 * size, _BLOCK)


def _lines(file: SourceFile, stream: IO[str]) -> Iterator[str]:
    while line := stream.readline(limits.LINE_BYTES):
        _check_line(file, line)
        yield line


def _check_line(file: SourceFile, line: str | bytes) -> None:
    if len(line) >= limits.LINE_BYTES:
        what = f"a line longer than {limits.size(limits.LINE_BYTES)}"
        raise limits.exceeded(code(file.name), what, "Remove that line, or export smaller batches.")


def _parsed(lines: Iterable[bytes], watcher: Watcher) -> Iterator[Any]:
    for line in filter(bytes.strip, lines):
        is_whole = line.endswith((b"}", b"}\r"))  # A cut may fall inside a character.
        document = line.decode("utf-8-sig", watcher.undecodable if is_whole else "replace")
        try:
            yield parse(document)
        except ValueError:
            watcher.skipped(line)


class _Documents:
    """JSON values that follow each other or fill an array, holding one at a time."""

    def __init__(self, name: str, stream: IO[str], watcher: Watcher) -> None:
        self._name, self._stream, self._watcher = name, stream, watcher
        self._text, self._at, self._lines_before = "", 0, 0

    def values(self) -> Iterator[Any]:
        in_array = False
        while mark := self._next_mark():
            if mark == "[]"[in_array]:
                in_array = not in_array
                self._at += 1
            else:
                yield self._value(in_array)
        if in_array:
            raise self._invalid("it ends inside an array", len(self._text))

    def _next_mark(self) -> str:
        while True:
            self._at = next(_GAP.finditer(self._text, self._at)).end()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self, in_array: bool) -> Any:
        while True:
            try:
                value, self._at = _STANDARD.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                at_end = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if at_end and self._read_more():
                    continue
                rest = self._text[self._at :].rstrip()
                if in_array or not at_end or "\n" in rest or not self._line(self._at) > 1:
                    cause = "it is cut off" if at_end else error.msg.removesuffix(" at").lower()
                    raise self._invalid(cause, error.pos) from error
                self._at = len(self._text)
                return self._watcher.skipped(rest.encode(errors="replace"))
            except ValueError as error:
                raise self._invalid("a number is too long", self._at) from error

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held >= limits.DOCUMENT_BYTES:
            what = f"one JSON object larger than {limits.size(limits.DOCUMENT_BYTES)}"
            raise limits.exceeded(code(self._name), what, "Export it in parts, or as JSON lines.")
        if more := self._stream.read(min(max(_BLOCK, 3 * held), limits.DOCUMENT_BYTES - held)):
            self._lines_before = self._line(self._at) - 1
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _line(self, position: int) -> int:
        return self._lines_before + self._text.count("\n", 0, position) + 1

    def _invalid(self, cause: str, position: int) -> SacError:
        return SacError(
            f"{code(self._name)}, line {self._line(position):,}: not valid JSON ({cause}). "
            "Export or copy the file again."
        )


def _prefixed(lines: Iterable[str], watcher: Watcher) -> Iterator[Json]:
    """A text log in which a JSON-RPC message follows a prefix, such as a time and a direction."""
    for line in lines:
        start = line.find('{"')
        if start >= 0 and _JSON_RPC.search(line):
            try:
                yield {"prefix": line[:start], "message": _STANDARD.raw_decode(line, start)[0]}
            except ValueError:
                watcher.skipped(line.encode(errors="replace"))


def _rows(file: SourceFile, lines: Iterable[str], start: str) -> Iterator[Json]:
    top = "".join(line for line in start.splitlines()[:10] if "{" not in line)
    separator = max(",;\t|", key=top.count)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    header: list[str] = []
    try:
        for cells in reader:
            row = [cell.strip() for cell in cells]
            if not header:  # A title has a cell or two; no service's export is that narrow.
                header = list(map(_key, row)) if sum(map(bool, row)) > 3 else []
                if reader.line_num > 20:
                    return
            elif any(row[len(header) :]):
                raise csv.Error("more cells than the header has")
            elif any(row):
                yield Row(zip(header, row + [""] * (len(header) - len(row)), strict=False))
    except csv.Error as error:
        raise SacError(
            f"{code(file.name)}, line {reader.line_num:,}: not valid CSV ({error}). "
            "Export or copy the file again."
        ) from error


def _key(header: str) -> str:
    """``Trace ID`` as ``trace_id``."""
    return header.lower().replace(" ", "_") if header[:1].isupper() or " " in header else header


def _parquet_rows(file: SourceFile) -> Iterator[Json]:
    try:
        with file.open() as stream:
            table = pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=_BLOCK)
            for batch in table.iter_batches(256, use_threads=False):
                yield from map(Row, batch.to_pylist(maps_as_pydicts="lossy"))
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise SacError(f"{code(file.name)} is not whole Parquet. Export it again.") from error
