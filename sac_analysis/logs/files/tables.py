"""Open any kind of table: delimited text, Parquet, a workbook or a DataFrame."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.cells import Chunks, Table, encoded
from sac_analysis.logs.files.csv import open_delimited
from sac_analysis.logs.files.xlsx import open_workbook
from sac_analysis.logs.records import SourceFile
from sac_analysis.progress import advance
from sac_analysis.words import code


def open_tables(file: SourceFile, hints: Collection[str] = ()) -> list[Table]:
    """The tables in a file, if any. ``hints`` are headers that the user has named."""
    if sources.head(file, 4) == b"PAR1":
        tables = [_open_parquet(file)]
    elif sources.is_workbook(file):
        tables = open_workbook(file, hints)
    else:
        with sources.reading(file.name):
            tables = list(filter(None, [open_delimited(file, hints)]))
    return tables


def frame_table(frame: pd.DataFrame) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)

    def load(wanted: Sequence[int], notes: list[str]) -> Chunks:
        return [[_as_text(_series_array(frame.iloc[:, column]))] for column in wanted]

    return Table("DataFrame", [_text(header).strip() for header in frame.columns], 1, load)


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
            return pa.DictionaryArray.from_arrays(array.indices.fill_null(0), text)
    except pa.ArrowException:  # Lists, structs and bytes have no text form in Arrow.
        pass
    return encoded(["" if value is None else _text(value) for value in array.to_pylist()])


@contextmanager
def _parquet(file: SourceFile) -> Iterator[pyarrow.parquet.ParquetFile]:
    with sources.reading(file.name), file.open() as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
        except pa.ArrowException as error:
            raise SacError(
                f"{code(file.name)} is a damaged Parquet file ({code(error)}). Export it again."
            ) from error


def _open_parquet(file: SourceFile) -> Table:
    with _parquet(file) as parquet:
        names, about = parquet.schema_arrow.names, parquet.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        unpacked = sum(group.total_byte_size for group in groups)
    if unpacked > (room := limits.room_to_unpack(file.size)):
        raise sources.too_large(file.name, room, "Save it in parts, or as CSV.")
    if about.num_rows > limits.PARQUET_ROWS:
        what = f"over {limits.PARQUET_ROWS:,} rows"
        raise limits.exceeded(code(file.name), what, "Import a shorter period.")

    def load(wanted: Sequence[int], notes: list[str]) -> Chunks:
        chunks: Chunks = [[] for _ in wanted]
        done = 0
        with _parquet(file) as parquet:
            for batch in parquet.iter_batches(use_threads=False):
                for pieces, column in zip(chunks, wanted, strict=True):
                    pieces.append(_as_text(batch[column]))
                done += len(batch)
                advance(f"Reading {code(file.name)}", done, about.num_rows)
        return chunks

    return Table(file.name, [name.strip() for name in names], 1, load)
