"""A table as text, whatever kind of file it came from."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sac_analysis.arrays import Bools, Ints
from sac_analysis.errors import SacError
from sac_analysis.progress import advance
from sac_analysis.words import code, hint

_BATCH_CELLS = 500_000


@dataclass(frozen=True, eq=False)
class Cells:
    """One column. Row ``i`` holds ``values[codes[i]]``, so a repeated text is parsed once."""

    file: str
    header: str
    codes: Ints
    values: pa.Array  # trimmed text, "" for an empty cell; may repeat, see `distinct`
    rows: Ints  # each row's number, as a spreadsheet would show it
    role: str = ""  # our name for it, if the user could do without it

    def distinct(self) -> Cells:
        """The same cells, with equal codes for equal text."""
        encoded = self.values.dictionary_encode()
        codes = encoded.indices.to_numpy()[self.codes]
        return replace(self, codes=codes, values=encoded.dictionary)

    def equal(self, text: str) -> Bools:
        return flags(pc.equal(self.values, text))[self.codes]

    def texts(self, rows: Ints | slice = slice(None)) -> pd.Series:
        return pd.Series(self.values.take(self.codes[rows]), dtype="str")

    def place(self, row: int) -> str:
        return f"{code(self.file)}, row {self.rows[row]:,}"

    def holding(self, bad: Bools) -> str:
        """The start of a sentence about the first cell whose value is marked ``bad``."""
        row = int(bad[self.codes].argmax())
        value = self.values[self.codes[row]].as_py()
        return f"{self.place(row)}: {code(self.header)} holds {code(value)}"

    def refuse(self, bad: Bools, problem: str) -> None:
        if bad.any() and bad[self.codes].any():
            leaving = f" Or read no column as {code(self.role)}.{hint(f'--map {self.role}=')}"
            raise SacError(f"{self.holding(bad)}, {problem}{leaving if self.role else ''}")

    def refuse_empty(self, fix: str) -> None:
        if (empty := self.equal("")).any():
            raise SacError(
                f"{self.place(int(empty.argmax()))}: {code(self.header)} is empty. {fix}"
            )


Chunks = list[list[pa.DictionaryArray]]  # for each column asked for, its text in pieces
Wanted = Mapping[int, Callable[[pa.DictionaryArray], pa.DictionaryArray]]  # what to keep of each


@dataclass(frozen=True, eq=False)
class Table:
    """A table whose header is known and whose body is read on demand."""

    name: str
    headers: Sequence[str]
    first_row: int  # the number of the row below the header
    load: Callable[[Wanted, list[str]], Chunks]  # (columns, notes to add to)
    notes: list[str] = field(default_factory=list)

    def read(self, columns: Iterable[int], measured: Collection[int] = ()) -> dict[int, Cells]:
        """These columns, without rows that are empty in all of them or repeat the header.

        Of a ``measured`` column, each cell gives only its length, so that its text is never held.
        """
        wanted = {i: _lengths if i in measured else _whole for i in sorted(set(columns))}
        chunks = self.load(wanted, self.notes)
        n_rows = sum(map(len, chunks[0]))
        rows = np.arange(self.first_row, self.first_row + n_rows, dtype=np.int32)
        cells = {
            column: Cells(self.name, self.headers[column], *_joined(chunks.pop(0)), rows)
            for column in wanted
        }
        pa.default_memory_pool().release_unused()
        dropped = _rows_of(cells.values(), lambda _: "")
        texts = [column for i, column in cells.items() if i not in measured]
        if len(texts) > 1:  # Files that were joined end to end.
            dropped = np.union1d(dropped, _rows_of(texts, lambda column: column.header))
        drop_rows(cells, dropped)
        return cells

    def text(self) -> Iterator[str]:
        """The headers and the cells' values, in pieces, to search in."""
        yield " ".join(self.headers) + " "
        for cells in self.read(range(len(self.headers))).values():
            for start in range(0, len(cells.values), _BATCH_CELLS):
                yield " ".join(cells.values[start : start + _BATCH_CELLS].to_pylist()) + " "


def drop_rows(cells: dict[int, Cells], dropped: Ints) -> None:
    """In place, so that a large table is never held twice."""
    if len(dropped):
        rows = np.delete(next(iter(cells.values())).rows, dropped)
        for column, old in cells.items():
            cells[column] = _without(old, dropped, rows)


def flags(mask: pa.Array) -> Bools:
    return mask.to_numpy(zero_copy_only=False)


def encoded(texts: Sequence[str]) -> pa.DictionaryArray:
    return pa.array(texts, pa.large_string()).dictionary_encode()


def columns_of(name: str, rows: Iterable[list[str]], wanted: Wanted, notes: list[str]) -> Chunks:
    """A `Table.load` for rows of one width."""
    chunks: Chunks = [[] for _ in wanted]
    remaining = iter(rows)
    for first in remaining:
        advance(f"Reading {code(name)}")
        batch = [first, *islice(remaining, _BATCH_CELLS // len(first))]
        for pieces, (column, keep) in zip(chunks, wanted.items(), strict=True):
            pieces.append(keep(encoded([row[column] for row in batch])))
    return chunks


def _whole(chunk: pa.DictionaryArray) -> pa.DictionaryArray:
    return chunk


def _lengths(chunk: pa.DictionaryArray) -> pa.DictionaryArray:
    lengths = pc.utf8_length(chunk.dictionary).cast(pa.string())
    return pa.DictionaryArray.from_arrays(
        chunk.indices, pc.if_else(pc.equal(lengths, "0"), "", lengths)
    )


def _joined(chunks: Sequence[pa.DictionaryArray]) -> tuple[Ints, pa.Array]:
    codes, values = [np.empty(0, np.int32)], [pa.array([], pa.large_string())]
    start = 0
    for chunk in chunks:
        codes.append(chunk.indices.to_numpy() + np.int32(start))
        values.append(pc.utf8_trim(chunk.dictionary, " \t\r\n\0\xa0\ufeff").cast(pa.large_string()))
        start += len(chunk.dictionary)
    return np.concatenate(codes), pa.concat_arrays(values)


def _rows_of(columns: Iterable[Cells], text: Callable[[Cells], str]) -> Ints:
    """The rows in which every column holds its ``text``."""
    first, *others = columns
    rows = np.flatnonzero(first.equal(text(first)))
    for column in others:
        rows = rows[flags(pc.equal(column.values.take(column.codes[rows]), text(column)))]
    return rows


def _without(cells: Cells, dropped: Ints, rows: Ints) -> Cells:
    codes = np.delete(cells.codes, dropped)
    used = np.zeros(len(cells.values), dtype=bool)
    used[codes] = True
    codes = (np.cumsum(used, dtype=np.int32) - 1)[codes]
    return replace(cells, codes=codes, values=cells.values.filter(used), rows=rows)
