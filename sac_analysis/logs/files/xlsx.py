"""The sheets of an .xlsx file."""

import io
import re
import zipfile
from collections.abc import Collection, Sequence
from functools import partial

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files import csv, sources
from sac_analysis.logs.files.cells import Chunks, Table
from sac_analysis.logs.records import SourceFile
from sac_analysis.words import code

_FIX = "Save the sheet as CSV."


def open_workbook(file: SourceFile, hints: Collection[str]) -> list[Table]:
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
        raise SacError(f"{code(file.name)} is damaged ({code(error)}). {_FIX}") from error
    tables = []
    for title, rows in sheets.items():
        name = f"{file.name} [{title}]" if len(sheets) > 1 else file.name
        if rows:
            index, _ = csv.find_header(rows[: csv.PREVIEW_ROWS], hints)
            headers = [cell.strip() for cell in rows[index]]
            load = partial(_load, name, rows[index + 1 :], len(headers))
            tables.append(Table(name, headers, index + 2, load))
    return tables


def _rows(sheet: CalamineSheet) -> list[list[str]]:
    """A cell that is merged down several rows gives its value to each."""
    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _load(
    name: str, rows: list[list[str]], width: int, wanted: Sequence[int], notes: list[str]
) -> Chunks:
    return csv.columns_of(name, rows, wanted, width)


def _text(cell: object) -> str:
    """A sheet stores every number as a float, ids too."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _check_size(file: SourceFile, content: io.BytesIO) -> None:
    """The parser holds a sheet's whole rectangle, so one far cell could take all memory."""
    with zipfile.ZipFile(content) as archive:
        room = min(limits.room_to_unpack(file.size), limits.WORKBOOK_BYTES)
        if sum(entry.file_size for entry in archive.infolist()) > room:
            raise sources.too_large(file.name, room, _FIX)
        for entry in archive.infolist():
            if (
                "worksheets/" in entry.filename
                and _area(archive.read(entry)) > limits.WORKBOOK_CELLS
            ):
                what = f"a sheet that spans over {limits.WORKBOOK_CELLS:,} cells"
                raise limits.exceeded(code(file.name), what, _FIX)


def _area(sheet: bytes) -> int:
    height = width = 0
    # Cells that are only styled close themselves, and take no room.
    for cell in re.finditer(rb"""\br=["']([A-Z]{1,7})(\d{1,12})["'][^<>]*(?<!/)>""", sheet):
        height = max(height, int(cell[2]))
        width = max(width, sum((c - 64) * 26**i for i, c in enumerate(cell[1][::-1])))
    return height * width
