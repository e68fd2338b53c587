"""CSV and other delimited text: the separator, the header row, and the columns below it.

Arrow parses a tidy file in parallel, but it is lenient about quotes and rigid about widths. So
any other file goes through the ``csv`` module, which can also say which row is at fault.
"""

import csv
import io
import os
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.cells import Chunks, Table, encoded
from sac_analysis.logs.records import SourceFile
from sac_analysis.logs.tables.columns import KNOWN, plain
from sac_analysis.progress import advance
from sac_analysis.words import code, count

PREVIEW_ROWS = 100
_BATCH_CELLS = 500_000

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 8 * limits.MEGABYTE
_PREVIEW_CHARACTERS = 256 * 1024
_WORKERS = min(os.cpu_count() or 1, 4)


class Unfinished(list[str]):
    """A file's last row, when no line break follows it."""


def find_header(rows: Sequence[Sequence[str]], hints: Collection[str]) -> tuple[int, int]:
    """The header's index, below any title, and how many of its names we know."""
    names = {*KNOWN, *map(plain, hints)}
    known = [len({plain(cell[:100]) for cell in row} & names) for row in rows]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if max(known) < 2:
        widest = max(filled)
        # A header may leave one cell empty, above an index.
        index = next(i for i, n in enumerate(filled) if n == widest or n == widest - 1 > 1)
    else:
        index = known.index(max(known))
    return index, known[index]


def columns_of(name: str, rows: Iterable[list[str]], wanted: Sequence[int], width: int) -> Chunks:
    """``rows`` all have at least ``width`` cells."""
    chunks: Chunks = [[] for _ in wanted]
    remaining = iter(rows)
    while batch := list(islice(remaining, 1 + _BATCH_CELLS // width)):
        advance(f"Reading {code(name)}")
        for pieces, column in zip(chunks, wanted, strict=True):
            pieces.append(encoded([row[column] for row in batch]))
    return chunks


def squared(
    name: str, rows: Iterable[list[str]], width: int, first_row: int, notes: list[str]
) -> Iterator[list[str]]:
    """Rows of the header's width. A row of another width is refused unless its meaning is plain."""
    blank = [""] * width
    remark = short = None  # the first such row, as (number, width)
    n_short, writes_empty_ends = 0, False
    for number, row in enumerate(rows, first_row):
        if not any(cell.strip() for cell in row):
            row = blank
        elif len(row) == 1 < width:  # A comment anywhere, or a footer.
            if not row[0].startswith("#"):
                remark = remark or (number, 1)
            row = blank
        elif remark:
            raise _ragged(name, *remark, width)
        elif len(row) < width and isinstance(row, Unfinished) and (writes_empty_ends or not short):
            notes.append(f"{code(name)}: skipped row {number:,}, the last, which is cut off.")
            row = blank
        elif len(row) < width:  # Some writers leave out the empty cells that end a row.
            short, n_short = short or (number, len(row)), n_short + 1
            row = row + blank[len(row) :]
        elif any(cell.strip() for cell in row[width:]):
            raise _ragged(name, number, len(row), width)
        elif not row[width - 1]:
            writes_empty_ends = True
        yield row
    if short and writes_empty_ends:
        raise _ragged(name, *short, width)
    if short:
        notes.append(
            f"{code(name)}: {count(n_short, 'row')} ended early, first row {short[0]:,}. "
            "The missing cells were read as empty."
        )
    if remark:
        notes.append(f"{code(name)}: skipped the text below the table, from row {remark[0]:,}.")


def _ragged(name: str, number: int, found: int, width: int) -> SacError:
    return SacError(
        f"{code(name)}, row {number:,}: {count(found, 'cell')} under a header of {width:,}. "
        "Put double quotes around text that holds a separator or a line break, or mend the row."
    )


csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


class _Untidy(Exception):
    """Arrow cannot be trusted with this file."""


def open_delimited(file: SourceFile, hints: Collection[str]) -> Table | None:
    """None if the file is empty or is not text."""
    encoding = sources.encoding(file)
    with io.TextIOWrapper(file.open(), encoding, errors="replace", newline="") as stream:
        preview = stream.read(_PREVIEW_CHARACTERS)
    if not preview.strip():
        return None
    body = max((_layout(file, encoding, preview, mark, hints) for mark in _SEPARATORS), key=_merit)
    if "\0" in body.above:
        return None
    if len(body.above) == _PREVIEW_CHARACTERS:
        what = f"no header within its first {_PREVIEW_CHARACTERS:,} characters"
        raise limits.exceeded(code(file.name), what, "Is it a table?")
    return Table(file.name, body.headers, body.header_row + 1, body.load)


@dataclass(frozen=True)
class _Body:
    file: SourceFile
    encoding: str
    separator: str
    headers: list[str]
    n_known: int
    header_row: int  # from 1
    above: str  # the text above the body

    def load(self, wanted: Sequence[int], notes: list[str]) -> Chunks:
        # Text that did not decode has no known length in bytes.
        if self.encoding.startswith("utf-8") and "\ufffd" not in self.above:
            with suppress(_Untidy, pa.ArrowInvalid):
                return self._load_tidy(wanted)
        name, width = self.file.name, len(self.headers)
        with closing(self._rows()) as rows:
            below = islice(rows, self.header_row, None)
            even = squared(name, below, width, self.header_row + 1, notes)
            return columns_of(name, even, wanted, width)

    def _load_tidy(self, wanted: Sequence[int]) -> Chunks:
        parsed: list[pa.Table] = []
        running: deque[Future[pa.Table]] = deque()
        with self.file.open() as stream, ThreadPoolExecutor(_WORKERS) as pool:
            done = len(stream.read(len(self.above.encode(self.encoding))))
            for block in _whole_rows(stream, self.separator):
                running.append(pool.submit(self._parse, block, wanted))
                if len(running) > _WORKERS:
                    parsed.append(running.popleft().result())
                done += len(block)
                advance(f"Reading {code(self.file.name)}", done, max(done, self.file.size))
            parsed += [future.result() for future in running]
        return [[c for table in parsed for c in table[i].chunks] for i in range(len(wanted))]

    def _parse(self, block: memoryview, wanted: Sequence[int]) -> pa.Table:
        names = [str(i) for i in range(len(self.headers))]
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(block) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
                include_columns=[names[i] for i in wanted],
            ),
        )

    def _rows(self) -> Generator[list[str], None, None]:
        number = 0
        with io.TextIOWrapper(self.file.open(), self.encoding, "surrogateescape", "") as stream:
            line = ""
            lines = (line := text for text in self._lines(stream))
            try:
                for row in _reader(lines, self.separator, strict=True):
                    number += 1
                    yield row if line.endswith(("\n", "\r")) else Unfinished(row)
            except csv.Error as error:
                raise SacError(
                    f"{code(self.file.name)}, row {number + 1:,}: a double quote opens a cell and "
                    "is not closed at its end. Close it, and double any quote inside a cell."
                ) from error

    def _lines(self, stream: IO[str]) -> Iterator[str]:
        name, number = code(self.file.name), 0
        try:
            while line := stream.readline(limits.LINE_BYTES + 1):
                number += 1
                if len(line.encode()) > limits.LINE_BYTES:
                    what = f"a line longer than {limits.size(limits.LINE_BYTES)}"
                    raise limits.exceeded(name, what, f"Shorten line {number:,}.")
                yield line
        except UnicodeError as error:
            raise SacError(
                f"{name}, line {max(number, 1):,}: the text is not in the UTF-8 encoding. "
                "Save the file again as CSV UTF-8, or as .xlsx."
            ) from error


def _reader(lines: Iterator[str], separator: str, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _layout(
    file: SourceFile, encoding: str, preview: str, separator: str, hints: Collection[str]
) -> _Body:
    text = io.StringIO(preview, newline="")
    rows, ends = [], []
    for row in islice(_reader(text, separator, strict=False), PREVIEW_ROWS):
        rows.append(row)
        ends.append(text.tell())
    index, n_known = find_header(rows, hints)
    headers = [cell.strip() for cell in rows[index]]
    return _Body(file, encoding, separator, headers, n_known, index + 1, preview[: ends[index]])


def _merit(body: _Body) -> tuple[int, int]:
    return body.n_known, len(body.headers)


def _whole_rows(stream: IO[bytes], separator: str) -> Iterator[memoryview]:
    """Blocks that end where a row ends, and in which every quote is where RFC 4180 allows it."""
    beside_quote = np.zeros(256, dtype=bool)
    beside_quote[list(f'{separator}"\r\n'.encode())] = True
    rest = b""
    while more := stream.read(_BLOCK_BYTES):
        data = rest + more
        if len(more) < _BLOCK_BYTES and not data.endswith(b"\n"):
            data += b"\n"
        text = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(text == ord('"'))
        end = data.rfind(b"\n")
        while end >= 0 and (before := int(quotes.searchsorted(end))) % 2:
            end = data.rfind(b"\n", 0, quotes[before - 1])
        if end < 0:
            raise _Untidy
        opening, closing = quotes[:before:2], quotes[1:before:2]
        if not beside_quote[text[np.r_[opening[opening > 0] - 1, closing + 1]]].all():
            raise _Untidy
        yield memoryview(data)[: end + 1]
        rest = data[end + 1 :]
    if rest:
        raise _Untidy
