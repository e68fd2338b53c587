"""CSV and other delimited text: the separator, the header row, and the columns below it.

Arrow parses a tidy file in parallel, but it is lenient about quotes and rigid about widths. So
any other file goes through the ``csv`` module, which can also say which row is at fault.
"""

import csv
import io
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.cells import Chunks, Wanted, columns_of
from sac_analysis.logs.records import SourceFile
from sac_analysis.logs.tables.columns import KNOWN, plain
from sac_analysis.progress import advance
from sac_analysis.words import code, count

PREVIEW_ROWS = 100
_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 8 * limits.MEGABYTE
_WORKERS = min(os.cpu_count() or 1, 4)

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


class _Unfinished(list[str]):
    """A file's last row, when no line break follows it."""


@dataclass(frozen=True)
class Delimited:
    """A file of delimited text whose separator and header are known."""

    file: SourceFile
    separator: str
    headers: list[str]
    n_known: int  # headers that are names of ours
    header_row: int  # from 1
    above: str  # the text above the body

    def rows(self, errors: str = "strict") -> Iterator[list[str]]:
        """The rows below the header, as they are written."""
        number, line = 0, ""
        lines = (line := text for text in sources.lines(self.file, errors))
        try:
            for number, row in enumerate(_reader(lines, self.separator, strict=True), 1):
                if number > self.header_row:
                    yield row if line.endswith(("\n", "\r")) else _Unfinished(row)
        except csv.Error as error:
            raise SacError(
                f"{code(self.file.name)}, row {number + 1:,}: a double quote opens a cell and "
                "is not closed at its end. Close it, and double any quote inside a cell."
            ) from error

    def load(self, wanted: Wanted, notes: list[str]) -> Chunks:
        with sources.reading(self.file.name), suppress(pa.ArrowInvalid):
            return self._load_tidy(wanted)
        name, width = self.file.name, len(self.headers)
        rows = _squared(name, self.rows(), width, self.header_row + 1, notes)
        return columns_of(name, rows, wanted, notes)

    def _load_tidy(self, wanted: Wanted) -> Chunks:
        names = [str(i) for i in range(len(self.headers))]
        read = partial(
            pyarrow.csv.read_csv,
            read_options=pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=4 * _BLOCK_BYTES
            ),
            parse_options=pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
                include_columns=[names[i] for i in wanted],
            ),
        )

        def parse(block: memoryview) -> Chunks:
            table = read(pa.BufferReader(block))
            return [list(map(keep, table[str(i)].chunks)) for i, keep in wanted.items()]

        above = self.above.encode()
        top, found, _ = sources.head(self.file, len(above) + 3).partition(above)
        if not found:
            raise pa.ArrowInvalid("Arrow reads only UTF-8")
        parsed: list[Future[Chunks]] = []
        with self.file.open() as stream, ThreadPoolExecutor(_WORKERS) as pool:
            done = len(stream.read(len(top + found)))
            for block in _whole_rows(stream, self.separator):
                parsed.append(pool.submit(parse, block))
                if len(parsed) > _WORKERS:  # Waiting bounds the blocks in memory.
                    parsed[-_WORKERS - 1].result()
                done += len(block)
                advance(f"Reading {code(self.file.name)}", done, max(done, self.file.size))
        return [[c for part in parsed for c in part.result()[i]] for i in range(len(wanted))]


def sniff(file: SourceFile, hints: Collection[str] = ()) -> Delimited | None:
    """The file by the separator that gives the best header; None if it is empty or not text."""
    preview = sources.preview(file)
    if not preview.strip():
        return None
    layouts = (_layout(file, preview, separator, hints) for separator in _SEPARATORS)
    best = max(layouts, key=lambda layout: (layout.n_known, len(layout.headers)))
    if "\0" in best.above:
        return None
    if best.above == preview != sources.preview(file, limits.MEGABYTE):
        what = f"no header within its first {len(preview):,} characters"
        raise limits.exceeded(code(file.name), what, "Is it a table?")
    return best


def _layout(file: SourceFile, preview: str, separator: str, hints: Collection[str]) -> Delimited:
    text = io.StringIO(preview, newline="")
    top = islice(_reader(text, separator, strict=False), PREVIEW_ROWS)
    rows, ends = zip(*((row, text.tell()) for row in top), strict=True)
    index, n_known = find_header(rows, hints)
    headers = [cell.strip() for cell in rows[index]]
    return Delimited(file, separator, headers, n_known, index + 1, preview[: ends[index]])


def _reader(lines: Iterator[str], separator: str, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_header(rows: Sequence[Sequence[str]], hints: Collection[str]) -> tuple[int, int]:
    """The header's index, below any title, and how many of its names we know."""
    keys = {name for name, ours in KNOWN.items() if ours in ("episode_id", "tool")}
    keys.update(map(plain, filter(None, hints)))
    cells = [{plain(cell[:100]) for cell in row} for row in rows]
    known = [sum(cell in KNOWN or cell in keys for cell in found) for found in cells]
    filled = [sum(bool(cell.strip()) and "{" not in cell for cell in row) for row in rows]
    widest = max(filled)
    # A header may leave one cell empty, above an index.
    is_full = [n == widest or n == widest - 1 > 1 for n in filled]
    index = first_full = is_full.index(True)
    for number, found in enumerate(cells):
        # Below a full row, words such as "success" and "error" are values, unless beside an id.
        is_header = found & keys or number < first_full
        if is_header and known[number] > max(known[index], 1):
            index = number
    return index, known[index]


def _squared(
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
            raise ragged(name, *remark, width)
        elif len(row) < width and isinstance(row, _Unfinished) and (writes_empty_ends or not short):
            notes.append(f"{code(name)}: skipped row {number:,}, the last, which is cut off.")
            row = blank
        elif len(row) < width:  # Some writers leave out the empty cells that end a row.
            short, n_short = short or (number, len(row)), n_short + 1
            row = row + blank[len(row) :]
        elif any(cell.strip() for cell in row[width:]):
            raise ragged(name, number, len(row), width)
        elif not row[width - 1]:
            writes_empty_ends = True
        yield row
    if short and writes_empty_ends:
        raise ragged(name, *short, width)
    if short:
        notes.append(
            f"{code(name)}: {count(n_short, 'row')} ended early, first row {short[0]:,}. "
            "The missing cells were read as empty."
        )
    if remark:
        notes.append(f"{code(name)}: skipped the text below the table, from row {remark[0]:,}.")


def ragged(name: str, number: int, found: int, width: int) -> SacError:
    return SacError(
        f"{code(name)}, row {number:,}: {count(found, 'cell')} under a header of {width:,}. "
        "Put double quotes around text that holds a separator or a line break, or mend the row."
    )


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
            raise pa.ArrowInvalid("a stray quote")
        opening, closing = quotes[:before:2], quotes[1:before:2]
        if not beside_quote[text[np.r_[opening[opening > 0] - 1, closing + 1]]].all():
            raise pa.ArrowInvalid("a stray quote")
        yield memoryview(data)[: end + 1]
        rest = data[end + 1 :]
    if rest:
        raise pa.ArrowInvalid("a stray quote")
