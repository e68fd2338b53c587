"""A user's SQL query on a log. It changes nothing, and reaches no other file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from math import isfinite
from pathlib import Path
from threading import Timer
from typing import Any

import duckdb
import numpy as np

from sac_analysis.errors import SacError
from sac_analysis.logs.inputs import CatalogSource, Source
from sac_analysis.logs.options import Options
from sac_analysis.logs.read import read_contents
from sac_analysis.logs.store import dataset_files, datasets
from sac_analysis.logs.store.assembly import assemble
from sac_analysis.logs.store.contents import tidy
from sac_analysis.logs.store.database import Database, connect
from sac_analysis.words import code, listing

VIEWS = ("calls", "episodes", "tools", "turns", "messages", "imports", "catalog_changes")
MOST_ROWS = 1_000_000
_WRITES = re.compile(r'"type":"\w+_QUERY_NODE"')  # in DuckDB's syntax tree


@dataclass(frozen=True)
class Answer:
    columns: list[str]  # all different
    rows: list[list[Any]]  # of values that JSON can hold
    is_cut: bool  # there were more rows

    def to_dict(self) -> dict[str, Any]:
        return {"rows": [dict(zip(self.columns, row, strict=True)) for row in self.rows]}


def query(
    source: Source,
    sql: str,
    *,
    most_rows: int = MOST_ROWS,
    seconds: float | None = None,
    catalog: CatalogSource | None = None,
    offered: Source | None = None,
    outcomes: Source | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    **options: Any,
) -> Answer:
    """Run one SELECT on the `VIEWS`.

    Args:
        source: As for `read`, like ``catalog``, ``offered``, ``outcomes`` and ``where``.
        sql: The query, in DuckDB's dialect.
        most_rows: Where to cut the answer off.
        seconds: When to give up; by default never.
        options: The fields of `Options`.
    """
    _check(sql)
    chosen = Options(**{name: value for name, value in options.items() if value is not None})
    name = datasets.saved_name(source)
    is_as_saved = name and not where and chosen == Options() and datasets.upgrade(name)
    if name and is_as_saved and all(table is None for table in (catalog, offered, outcomes)):

        def on_file(path: Path) -> Answer:
            with connect(path) as database:
                return _run(database, sql, most_rows, seconds)

        return dataset_files.latest(name, on_file)
    contents = read_contents(source, catalog, offered, outcomes, chosen, whole=True)
    if where:
        contents = tidy(contents.take(np.flatnonzero(assemble(contents, "").matching(where))))
    with connect(None) as database:
        database.fill(contents)
        return _run(database, sql, most_rows, seconds)


def _check(sql: str) -> None:
    """Parsing alone can open files, and a SELECT can hold a COPY or a DELETE in its WITH."""
    with _refusing(), duckdb.connect(config={"enable_external_access": False}) as connection:
        kinds = [statement.type for statement in connection.extract_statements(sql)]
        ((tree,),) = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    if kinds != [duckdb.StatementType.SELECT] or _WRITES.search(tree):
        raise SacError(
            f"Give one query that only reads, such as {code('SELECT * FROM calls LIMIT 5')}."
        )


def _run(database: Database, sql: str, most_rows: int, seconds: float | None) -> Answer:
    connection = database.connection
    connection.execute("DROP TABLE IF EXISTS temp.seen_patterns")
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    timer = Timer(seconds or 0, connection.interrupt)
    try:
        if seconds:
            timer.start()
        with _refusing():
            cursor = connection.execute(sql)
            headers = [column[0] for column in cursor.description]
            rows = cursor.fetchmany(most_rows + 1)
    finally:
        timer.cancel()
    columns: list[str] = []
    for header in headers:
        while header in columns:
            header += "_"
        columns.append(header)
    return Answer(columns, [_plain(row) for row in rows[:most_rows]], len(rows) > most_rows)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except duckdb.PermissionException as error:
        raise SacError("A query can read this log, and no other file.") from error
    except duckdb.InterruptException as error:
        raise SacError("The query took too long, and was stopped. Narrow it down.") from error
    except (duckdb.Error, UnicodeError, OverflowError) as error:
        reason = str(error).partition("\n\nLINE")[0]
        views = listing(VIEWS, len(VIEWS))
        raise SacError(f"The query failed: {code(reason)}. The views are {views}.") from error


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
