"""Open any kind of table: delimited text, Parquet, a workbook, JSON records or a DataFrame."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from backports.zstd import zipfile

from sac_analysis.errors import SacError
from sac_analysis.lazy import lazy_imports
from sac_analysis.logs import limits
from sac_analysis.logs.files import csv, sources
from sac_analysis.logs.files.cells import Chunks, Table, Wanted, columns_of, encoded
from sac_analysis.logs.records import SourceFile
from sac_analysis.progress import advance
from sac_analysis.words import code

with lazy_imports(globals()):
    from pyarrow.parquet import ParquetFile
    from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

_SHEET_FIX = "Save the sheet as CSV."


def open_tables(file: SourceFile, hints: Collection[str] = ()) -> list[Table]:
    """The tables in a file, if any. ``hints`` are headers that the user has named."""
    if is_parquet(file):
        return [_open_parquet(file)]
    if sources.is_workbook(file):
        return _open_workbook(file, hints)
    text = csv.sniff(file, hints)
    return [Table(file.name, text.headers, text.header_row + 1, text.load)] if text else []


def records_table(name: str, documents: Sequence[Any]) -> Table | None:
    """JSON objects as rows, from a list or one to a line."""
    rows = [row for found in documents for row in (found if isinstance(found, list) else [found])]
    if not rows or not all(isinstance(row, dict) for row in rows):
        return None
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if len(keys) * len(rows) > 20 * sum(map(len, rows)):  # These keys are data, not headers.
        return None
    cells = [[row.get(key) for key in keys] for row in rows]
    return frame_table(pd.DataFrame(cells, columns=list(map(_text, keys)), dtype=object), name)


def frame_table(frame: pd.DataFrame, title: str = "DataFrame") -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)

    def load(wanted: Wanted, notes: list[str]) -> Chunks:
        return [[keep(_as_text(_series_array(frame.iloc[:, i])))] for i, keep in wanted.items()]

    return Table(title, [_text(header).strip() for header in frame.columns], 1, load)


def _series_array(series: pd.Series) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # Mixed types.
        missing = series.isna()
        return encoded(["" if gap else _text(v) for v, gap in zip(series, missing, strict=True)])
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value, default=str, ensure_ascii=False)
    return str(value).encode(errors="replace").decode()


def _as_text(array: pa.Array) -> pa.DictionaryArray:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp(array.type.unit))  # UTC
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
    if pa.types.is_duration(array.type):  # A bare count would have no unit.
        array = pc.divide(array.cast(pa.duration("ns")).cast(pa.int64()), 1e6)
    try:
        if not isinstance(array.type, pa.BaseExtensionType):
            array = array.dictionary_encode(null_encoding="encode")
            text = array.dictionary.cast(pa.large_string()).fill_null("")
            text.validate(full=True)  # Parquet's text is not checked as it is read.
            return pa.DictionaryArray.from_arrays(array.indices.fill_null(0), text)
    except pa.ArrowException:  # Lists, structs and bytes have no text form in Arrow.
        pass
    return encoded(["" if value is None else _text(value) for value in array.to_pylist()])


def is_parquet(file: SourceFile) -> bool:
    return sources.head(file, 4) == b"PAR1"


@contextmanager
def parquet_file(file: SourceFile) -> Iterator[ParquetFile]:
    with sources.reading(file.name), file.open() as stream:
        try:
            yield ParquetFile(stream, pre_buffer=False, buffer_size=1 << 18)
        except pa.ArrowException as error:
            raise SacError(
                f"{code(file.name)} is a damaged Parquet file ({code(error)}). Export it again."
            ) from error


def _open_parquet(file: SourceFile) -> Table:
    with parquet_file(file) as parquet:
        names, about = parquet.schema_arrow.names, parquet.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        unpacked = sum(group.total_byte_size for group in groups)
    if unpacked > (room := limits.room_to_unpack(file.size)):
        raise sources.too_large(file.name, room, "Save it in parts, or as CSV.")
    if about.num_rows > limits.PARQUET_ROWS:
        what = f"over {limits.PARQUET_ROWS:,} rows"
        raise limits.exceeded(code(file.name), what, "Import a shorter period.")

    def load(wanted: Wanted, notes: list[str]) -> Chunks:
        chunks: Chunks = [[] for _ in wanted]
        done = 0
        with parquet_file(file) as parquet:
            for batch in parquet.iter_batches(use_threads=False):
                for pieces, (column, keep) in zip(chunks, wanted.items(), strict=True):
                    pieces.append(keep(_as_text(batch[column])))
                done += len(batch)
                advance(f"Reading {code(file.name)}", done, about.num_rows)
        return chunks

    return Table(file.name, [name.strip() for name in names], 1, load)


def _open_workbook(file: SourceFile, hints: Collection[str]) -> list[Table]:
    """A table for each sheet that holds anything."""
    with sources.reading(file.name), file.open() as stream:
        content = io.BytesIO(stream.read())
        _check_size(file, content)
    content.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(content)
        sheets = {
            title: _rows(book.get_sheet_by_name(title, load_merged_cells=True))
            for title in book.sheet_names
        }
    except (CalamineError, OSError, ValueError, OverflowError) as error:
        raise SacError(f"{code(file.name)} is damaged ({code(error)}). {_SHEET_FIX}") from error
    tables = []
    for title, rows in sheets.items():
        name = f"{file.name} [{title}]" if len(sheets) > 1 else file.name
        if rows:
            index, _ = csv.find_header(rows[: csv.PREVIEW_ROWS], hints)
            headers = [cell.strip() for cell in rows[index]]
            load = partial(columns_of, name, rows[index + 1 :])
            tables.append(Table(name, headers, index + 2, load))
    return tables


def _rows(sheet: CalamineSheet) -> list[list[str]]:
    """A cell that is merged down several rows gives its value to each."""
    rows = [[_cell_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell_text(cell: object) -> str:
    """A sheet stores every number as a float, ids too."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _check_size(file: SourceFile, content: io.BytesIO) -> None:
    """The parser holds a sheet's whole rectangle, so one far cell could take all memory."""
    with zipfile.ZipFile(content) as archive:
        room = min(limits.room_to_unpack(file.size), limits.WORKBOOK_BYTES)
        if sum(entry.file_size for entry in archive.infolist()) > room:
            raise sources.too_large(file.name, room, _SHEET_FIX)
        for entry in archive.infolist():
            if (
                "worksheets/" in entry.filename
                and _area(archive.read(entry)) > limits.WORKBOOK_CELLS
            ):
                what = f"a sheet that spans over {limits.WORKBOOK_CELLS:,} cells"
                raise limits.exceeded(code(file.name), what, _SHEET_FIX)


def _area(sheet: bytes) -> int:
    height = width = 0
    # Cells that are only styled close themselves, and take no room.
    for cell in re.finditer(rb"""\br=["']([A-Z]{1,7})(\d{1,12})["'][^<>]*(?<!/)>""", sheet):
        height = max(height, int(cell[2]))
        width = max(width, sum((c - 64) * 26**i for i, c in enumerate(cell[1][::-1])))
    return height * width
