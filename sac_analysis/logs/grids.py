"""Rows of text, from a CSV file or a sheet: where the header is, and the columns below it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from sac_analysis.errors import SacError
from sac_analysis.logs.cells import Chunks, encoded
from sac_analysis.logs.columns import KNOWN, plain
from sac_analysis.progress import advance
from sac_analysis.words import code, count

PREVIEW_ROWS = 100
_BATCH_CELLS = 500_000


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
