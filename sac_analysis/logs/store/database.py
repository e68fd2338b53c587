"""One dataset's DuckDB file."""

import json
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from sac_analysis.logs.catalog.names import text
from sac_analysis.logs.store.contents import Contents, offer_matrix
from sac_analysis.progress import advance

FORMAT_VERSION = 1

_SETTINGS: dict[str, Any] = {
    "storage_compatibility_version": "v1.4.0",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "2GB",
}
_BATCH_ROWS = 122_880  # DuckDB's row group, so that its threads share the work
_AS_THEY_ARE = ("episodes", "calls", "names", "catalog")


def write(path: Path, contents: Contents, about: dict[str, Any]) -> None:
    """``about`` holds what a listing shows, so that it need not read the rest."""
    details = {
        "labels": list(contents.labels.columns),
        "numbers": list(contents.numbers.columns),
        "n_offers": contents.offers.shape[0],
        "formats": contents.formats,
        "notes": contents.notes,
    }
    offer, name = contents.offers.nonzero()
    tables = {table: getattr(contents, table) for table in _AS_THEY_ARE} | {
        "labels": _by_position(contents.labels),
        "numbers": _by_position(contents.numbers),
        "offers": pd.DataFrame({"offer": offer, "name": name}),
        "mentioned": pd.DataFrame({"name": text(sorted(contents.mentioned))}),
        "about": pd.DataFrame(
            {"format_version": [FORMAT_VERSION], "details": json.dumps(about | details)}
        ),
    }
    with _connect(path, read_only=False) as connection:
        for table, frame in tables.items():
            advance("Saving")
            rows = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
            batches = pa.Table.from_batches(rows.to_batches(_BATCH_ROWS), rows.schema)
            connection.from_arrow(batches).create(table)
        connection.execute("CHECKPOINT")


def read_about(path: Path) -> dict[str, Any] | None:
    """None if a newer release wrote the file."""
    with _connect(path, read_only=True) as connection:
        return _about(connection)


def read(path: Path) -> Contents:
    with _connect(path, read_only=True) as connection:
        about = _about(connection) or {}

        def table(name: str) -> pd.DataFrame:
            return (
                connection.table(name)
                .to_arrow_table()
                .to_pandas(self_destruct=True, split_blocks=True)
            )

        plain = {name: table(name) for name in _AS_THEY_ARE}
        plain["episodes"]["time"] = plain["episodes"]["time"].dt.tz_convert("UTC")
        offers = table("offers")
        return Contents(
            **plain,
            labels=_by_name(table("labels"), about["labels"]).astype("category"),
            numbers=_by_name(table("numbers"), about["numbers"]),
            offers=offer_matrix(
                offers["offer"], offers["name"], (about["n_offers"], len(plain["names"]))
            ),
            mentioned=frozenset(table("mentioned")["name"]),
            formats=tuple(about["formats"]),
            notes=tuple(about["notes"]),
        )


def _connect(path: Path, read_only: bool) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(path, read_only=read_only, config=_SETTINGS)


def _about(connection: duckdb.DuckDBPyConnection) -> dict[str, Any] | None:
    if connection.sql("SELECT max(format_version) FROM about").fetchall()[0][0] > FORMAT_VERSION:
        return None
    return json.loads(connection.sql("SELECT details FROM about").fetchall()[0][0])


def _by_position(table: pd.DataFrame) -> pd.DataFrame:
    """Users' headers stay out of SQL. A table needs at least one column, so it gets the episode."""
    renamed = table.set_axis([f"column_{i}" for i in range(table.shape[1])], axis=1)
    return renamed.reset_index(names="episode")


def _by_name(table: pd.DataFrame, headers: list[str]) -> pd.DataFrame:
    return table.drop(columns="episode").set_axis(headers, axis=1)
