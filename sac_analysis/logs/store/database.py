"""One dataset's DuckDB database: putting `Contents` in, and getting them out. See schema.sql."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import astuple
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from sac_analysis.arrays import Ints
from sac_analysis.logs.catalog.names import text
from sac_analysis.logs.privacy import TASKS_FOR_PATTERN
from sac_analysis.logs.records import Unreadable
from sac_analysis.logs.store.assembly import Named, resolve
from sac_analysis.logs.store.contents import (
    EVENTS,
    OPTIONAL,
    Contents,
    as_frame,
    filled,
    offer_matrix,
    starts,
    time_order,
)
from sac_analysis.progress import advance

FORMAT_VERSION = 2

OFFER_KEY = "md5_number_lower(names::VARCHAR)"
_SETTINGS: dict[str, Any] = {
    "storage_compatibility_version": "v1.4.0",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "2GB",
}
_BATCH_ROWS = 122_880  # DuckDB's row group, so that its threads share the work
_WIDE = {"labels": ("label", "VARCHAR"), "numbers": ("number", "DOUBLE")}
_NOT_FOR_ANALYSIS = {"id", "logged_step", "pattern", "argument_text", "result_text"}
_REQUIRED = {
    "episodes": """key, id, coalesce(task_id, '') AS task_id, coalesce(task_text, '') AS task_text,
        reward, time, coalesce(place, -1)::INTEGER AS offer, scanned, tabular""",
    "calls": "episode, position, step, name, error::FLOAT AS error",
    "turns": "episode, position, step",
    "messages": "episode, position, step",
}
_EPISODE_COLUMNS = {
    "task_id": "e.task_id",
    "task_text": "e.task_text",
    "reward": "coalesce(e.outcome, e.reward)",
    "expected_tool": "string_split(e.expected_tool, chr(10))",
}
_VIEWS = {
    "episodes": (
        {"episode_id": "i.episode_id", **_EPISODE_COLUMNS, "timestamp": "e.time"}
        | {"calls": "(SELECT count(*) FROM stored.calls c WHERE c.episode = e.key)"}
        | {"import": "e.imported"},
        "",
    ),
    "calls": (
        {"episode_id": "i.episode_id", "step": "c.step", "position": "c.position"}
        | {"server": "t.server", "tool": "t.name", "tool_id": "t.id", "tool_error": "c.error"}
        | {"declined": "coalesce(c.declined, false)", "error_pattern": "p.error_pattern"}
        | {"timestamp": "c.time", "call_id": "c.id"}
        | {name: f"c.{name}" for name in ("latency_ms", "cost", "result_size", "invokes", "thread")}
        | {"argument_hashes": "map_from_entries(c.arguments)", "arguments": "c.argument_text"}
        | {"result": "c.result_text", **_EPISODE_COLUMNS},
        """JOIN stored.calls c ON c.episode = e.key JOIN stored.meanings m ON m.name = c.name
        JOIN stored.tools t ON t.key = m.tool LEFT JOIN stored.patterns p USING (pattern)""",
    ),
}


@contextmanager
def connect(path: Path | None, *, read_only: bool = True) -> Iterator[Database]:
    """Open a dataset's file, or without one a database that ends with the block.

    The file is attached to a database in memory, so that no two uses share their settings.
    """
    is_new = not (path and (read_only or path.exists()))
    # What does not fit in memory goes to a private folder. Plain reading needs none.
    spill = (
        TemporaryDirectory(prefix="sac-", dir=path and path.parent)
        if not (path and read_only)
        else nullcontext("")
    )
    with (
        spill as folder,
        duckdb.connect(config=_SETTINGS | {"temp_directory": folder}) as connection,
    ):
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        if path:
            name = str(path).replace("'", "''")
            options = "READ_ONLY" if read_only else "STORAGE_VERSION 'v1.4.0'"
            connection.execute(f"ATTACH '{name}' AS dataset (TYPE duckdb, {options}); USE dataset")
            if read_only:  # The file may be someone else's, and a view in it can name any path.
                connection.execute("SET enable_external_access = false")
        if is_new:
            connection.execute(files(__package__).joinpath("schema.sql").read_text("utf-8"))
            about = json.dumps({"labels": [], "numbers": [], "formats": [], "notes": []})
            connection.execute("INSERT INTO about VALUES (?, ?)", [FORMAT_VERSION, about])
        yield Database(connection)
        if path and not read_only:
            connection.execute("CHECKPOINT dataset")


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self.format_version, details = self.rows("SELECT format_version, details FROM about")[0]
        is_known = self.format_version <= FORMAT_VERSION
        self.about: dict[str, Any] = json.loads(details) if is_known else {}

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, values).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        return self.rows(sql, *values)[0][0]

    def arrow(self, sql: str) -> pa.Table:
        return self.connection.sql(sql).to_arrow_table()

    def frame(self, sql: str) -> pd.DataFrame:
        return as_frame(self.arrow(sql))

    def columns(self, table: str) -> list[str]:
        return list(self.connection.sql(f"FROM stored.{table}").columns)

    def run(self, sql: str, *values: Any, **tables: pd.DataFrame | pa.Table) -> None:
        """Execute ``sql``, in which the ``tables`` go by their names."""
        for name, table in tables.items():
            if isinstance(table, pd.DataFrame):
                table = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
            batches = pa.Table.from_batches(table.to_batches(_BATCH_ROWS), table.schema)
            self.connection.register(name, batches)
        self.connection.execute(sql, values)
        for name in tables:
            self.connection.unregister(name)

    def next_import(self) -> int:
        return int(self.value("SELECT coalesce(max(number), 0) + 1 FROM stored.imports"))

    # Writing

    def append(self, contents: Contents, key: str | None) -> int:
        """Add the episodes as new ones, and return the first one's key.

        Hashes are keyed with ``key``. With None they stay as they are.
        """
        first = self.value("SELECT coalesce(max(key), -1) + 1 FROM stored.episodes")
        names = self._name_keys(contents.names)
        wide = {**self._wide(contents, "labels"), **self._wide(contents, "numbers")}
        episodes = contents.episodes.assign(key=np.arange(len(contents.episodes)) + first)
        episodes = pd.concat([episodes, pd.DataFrame(wide, index=episodes.index)], axis=1)
        self._insert("episodes", episodes.assign(offer=self._offer_keys(contents, names)))

        def keyed(hashed: str) -> str:
            return f"md5_number_lower('{key}' || {hashed})" if key else hashed

        hashes = {
            "pattern": keyed("nullif(pattern, 0)"),
            "arguments": f"[{{name: a.name, hash: {keyed('a.hash')}}} FOR a IN arguments]",
        }
        for table in EVENTS:
            advance("Saving")
            if len(events := getattr(contents, table)):
                episode = events["episode"].to_numpy()
                position = np.arange(len(episode), dtype=np.int32)
                position -= starts(episode, len(episodes)).astype(np.int32)[episode]
                events = events.assign(episode=episode + first, position=position)
                if table == "calls":
                    events = events.assign(name=names[events["name"].to_numpy()])
                self._insert(table, events.drop(columns="error_pattern", errors="ignore"), hashes)
        if "error_pattern" in contents.calls:  # Nothing temporary reaches the dataset's file.
            errors = contents.calls[["pattern", "error_pattern"]]
            self.run(
                f"""CREATE TEMP TABLE IF NOT EXISTS seen_patterns AS FROM stored.patterns LIMIT 0;
                INSERT INTO seen_patterns
                SELECT DISTINCT {hashes["pattern"]}, error_pattern FROM errors""",
                errors=errors[errors["error_pattern"] != ""],
            )
        return int(first)

    def fill(self, contents: Contents, **about: Any) -> None:
        """Make an empty database hold just these contents, with their hashes as they are."""
        self.append(contents, key=None)
        self.keep_patterns()
        self.describe(contents, 0)
        self.publish(contents.catalog, **about)

    def keep_patterns(self, tasks: int = TASKS_FOR_PATTERN) -> int:
        """Store the text of the appended error patterns that so many tasks met. Says how many."""
        self.run("CREATE TEMP TABLE IF NOT EXISTS seen_patterns AS FROM stored.patterns LIMIT 0")
        if not self.value("SELECT count(*) FROM seen_patterns"):
            return 0
        return int(
            self.value(
                """INSERT INTO stored.patterns
                SELECT pattern, any_value(error_pattern)
                FROM (FROM seen_patterns ANTI JOIN stored.patterns USING (pattern))
                JOIN stored.calls USING (pattern) JOIN stored.episodes e ON e.key = episode
                GROUP BY pattern HAVING count(DISTINCT coalesce(task_id, task_text, e.id)) >= ?""",
                tasks,
            )
        )

    def _insert(self, table: str, rows: pd.DataFrame, special: Mapping[str, str] = {}) -> None:
        def stored(name: str, column: pd.Series) -> str:
            if isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
                return f"nullif({name}::VARCHAR, '')"
            if name in ("declined", "after_compaction", "is_request"):
                return f"nullif({name}, false)"
            return special.get(name, name)

        values = ", ".join(
            f"{stored(str(name), column)} AS {name}" for name, column in rows.items()
        )
        pa.default_memory_pool().release_unused()  # DuckDB cannot reuse what Arrow has freed.
        self.run(f"INSERT INTO stored.{table} BY NAME SELECT {values} FROM batch", batch=rows)

    def _name_keys(self, names: pd.DataFrame) -> Ints:
        """Keys count from 0 without gaps, so that a key is a row of `_names`."""
        columns = "id, server, name, logged_name, builtin"
        self.run(
            f"""INSERT INTO stored.names
            SELECT (SELECT count(*) FROM stored.names) + row_number() OVER (ORDER BY {columns}) - 1,
                * FROM (SELECT {columns} FROM batch EXCEPT SELECT {columns} FROM stored.names);
            CREATE OR REPLACE TEMP TABLE name_keys AS
            SELECT place, key FROM batch JOIN stored.names USING ({columns})""",
            batch=names.assign(place=np.arange(len(names))),
        )
        return self.frame("SELECT key FROM name_keys ORDER BY place")["key"].to_numpy()

    def _offer_keys(self, contents: Contents, names: Ints) -> pd.Series:
        offers, offer = contents.offers, contents.episodes["offer"].to_numpy()
        lists = pa.LargeListArray.from_arrays(
            offers.indptr.astype(np.int64), pa.array(names[offers.indices], pa.int32())
        )
        self.run(
            f"""CREATE OR REPLACE TEMP TABLE offer_keys AS
            SELECT place, {OFFER_KEY} AS key, names
            FROM (SELECT place, list_sort(list_distinct(names)) AS names FROM batch);
            INSERT INTO stored.offers
            SELECT DISTINCT ON (key) key, names FROM offer_keys ANTI JOIN stored.offers USING (key)
            """,
            batch=pa.table({"place": np.arange(len(lists)), "names": lists}),
        )
        keys = self.arrow("SELECT key FROM offer_keys ORDER BY place")["key"]
        return pd.Series(keys.take(pa.array(offer, mask=offer < 0)), dtype="uint64[pyarrow]")

    def _wide(self, contents: Contents, kind: str) -> dict[str, pd.Series]:
        """Labels or numbers under their stored names. Users' headers stay out of the tables."""
        (prefix, sql_type), headers, found = _WIDE[kind], self.about[kind], {}
        places = {header.casefold(): place for place, header in enumerate(headers)}
        for header, column in getattr(contents, kind).items():
            place = places.setdefault(header.casefold(), len(headers))
            if place == len(headers):
                headers.append(header)
                self.run(f"ALTER TABLE stored.episodes ADD COLUMN {prefix}_{place} {sql_type}")
            found[f"{prefix}_{place}"] = column
        return found

    def revise_episodes(self, contents: Contents) -> int:
        """Take the outcomes and offers of what `read` gave. Says how many episodes changed."""
        keys = self.frame("SELECT key FROM stored.episodes ORDER BY key")
        offer = self._offer_keys(contents, self._name_keys(contents.names))
        self.run(
            "CREATE TEMP TABLE revised AS FROM batch",
            batch=keys.assign(offer=offer, outcome=contents.episodes.get("outcome", np.nan)),
        )
        return int(
            self.value(
                """UPDATE stored.episodes e SET offer = r.offer, outcome = r.outcome FROM revised r
                WHERE e.key = r.key AND (e.offer IS DISTINCT FROM r.offer
                    OR coalesce(e.outcome, e.reward) IS DISTINCT FROM coalesce(r.outcome, e.reward))
                """
            )
        )

    def describe(self, contents: Contents, number: int) -> bool:
        """Store all of ``contents`` but its episodes, as of an import. Says if any of it is new."""
        self.run(
            """CREATE OR REPLACE TEMP TABLE edition AS FROM stored.catalog LIMIT 0;
            INSERT INTO edition BY NAME FROM batch""",
            batch=contents.catalog.assign(position=np.arange(len(contents.catalog))),
        )
        self.run("CREATE OR REPLACE TEMP TABLE edits AS FROM edition EXCEPT FROM stored.catalog")
        if n_new := self.value("SELECT count(*) FROM edits"):
            self.run(
                """INSERT INTO stored.catalog_changes
                SELECT ?, n.id, CASE WHEN n.removed THEN 'removed'
                    WHEN o.removed IS NOT false THEN 'added' ELSE 'changed' END,
                    CASE WHEN NOT n.removed THEN nullif(n.definition, '') END
                FROM edits n LEFT JOIN stored.catalog o USING (position)
                WHERE n.removed IS DISTINCT FROM o.removed OR n.definition <> o.definition""",
                number,
            )
            self.run(
                """DELETE FROM stored.catalog WHERE position IN (SELECT position FROM edits);
                INSERT INTO stored.catalog FROM edits"""
            )
        n_new += self.value(
            "INSERT INTO stored.mentioned SELECT unnest(?::VARCHAR[]) EXCEPT FROM stored.mentioned",
            text(contents.mentioned).tolist(),
        )
        if unseen := set(contents.unreadable) - set(self.unreadable()):
            rows = sorted(map(astuple, unseen))
            self.connection.executemany("INSERT INTO stored.unreadable VALUES (?, ?, ?, ?)", rows)
        self.about["formats"] = sorted({*self.about["formats"], *contents.formats})
        self.about["notes"] = list(dict.fromkeys([*self.about["notes"], *contents.notes]))
        return bool(n_new or unseen)

    def dismiss(self, names: Sequence[str]) -> set[str]:
        """Forget that files of these names could not be read. Gives the names that were known."""
        known = {found.source for found in self.unreadable()}.intersection(names)
        for name in known:
            self.run("DELETE FROM stored.unreadable WHERE source = ?", name)
        return known

    def publish(self, catalog: pd.DataFrame, **about: Any) -> None:
        """Bring the views and the sizes up to date. ``about`` is stored beside them."""
        names = self._names()
        called, unsaid, offered = np.zeros((3, len(names)), dtype=bool)
        called[self.frame("SELECT DISTINCT name FROM stored.calls")["name"]] = True
        lists = "stored.offers WHERE key IN (SELECT offer FROM stored.episodes)"
        offered[self.frame(f"SELECT DISTINCT unnest(names) AS name FROM {lists}")["name"]] = True
        if len(catalog) and not catalog["given"].any():
            silent = "SELECT key FROM stored.episodes WHERE offer IS NULL"
            calls = self.frame(
                f"SELECT DISTINCT name FROM stored.calls WHERE episode IN ({silent})"
            )
            unsaid[calls["name"]] = True
        used = np.flatnonzero(called | offered)
        named = Named(
            names.take(used).reset_index(drop=True), called[used], (unsaid | offered)[used]
        )
        tools, tool_of = resolve(named, catalog, self.about["formats"])
        self.run(
            """DELETE FROM stored.tools; DELETE FROM stored.meanings;
            INSERT INTO stored.meanings FROM meant""",
            meant=pd.DataFrame({"name": used, "tool": tool_of}),
        )
        columns = self.columns("tools")[1:]
        self._insert("tools", tools[columns].assign(key=np.arange(len(tools))))
        for view in _VIEWS:
            self._create_view(view)
        self.about |= about | {
            "episodes": self.value("SELECT count(*) FROM stored.episodes"),
            "calls": self.value("SELECT count(*) FROM stored.calls"),
            "tools": int(tools["known"].sum()),
        }
        self.run("UPDATE about SET details = ?", json.dumps(self.about))

    def _create_view(self, view: str) -> None:
        own, joins = _VIEWS[view]
        columns, taken = dict(own), set(own)
        for kind in ("labels", "numbers") if view == "episodes" else ("labels",):
            for place, header in enumerate(self.about[kind]):
                name = header.replace("\0", " ") or "label"
                while name.casefold() in taken:
                    name = f"label_{name}"
                taken.add(name.casefold())
                columns[name.replace('"', '""')] = f"e.{_WIDE[kind][0]}_{place}"
        listed = ", ".join(f'{value} AS "{name}"' for name, value in columns.items())
        self.run(
            f"""CREATE OR REPLACE VIEW {view} AS SELECT {listed}
            FROM stored.episodes e JOIN stored.episode_ids i USING (key) {joins}"""
        )

    # Reading

    def catalog(self) -> pd.DataFrame:
        return self.frame("SELECT * EXCLUDE position FROM stored.catalog ORDER BY position")

    def read(self, events: Sequence[str] = EVENTS, *, whole: bool = False) -> Contents:
        """The episodes with these tables of events, in time order; without any, as they arrived.

        Unless ``whole``, calls' ids and content stay behind.
        """
        places = "SELECT key AS offer, row_number() OVER (ORDER BY key) - 1 AS place, names"
        self.run(f"CREATE OR REPLACE TEMP TABLE places AS {places} FROM stored.offers")
        wide = [f"coalesce(label_{i}, '') AS label_{i}" for i in range(len(self.about["labels"]))]
        wide += [f"number_{i}" for i in range(len(self.about["numbers"]))]
        columns = ", ".join([*self._selection("episodes", whole=True), *wide])
        episodes = self.frame(
            f"SELECT {columns} FROM stored.episodes LEFT JOIN places USING (offer)"
        )
        order = np.argsort(episodes["key"].to_numpy(), kind="stable")
        if events:
            order = order[time_order(episodes.filter(["id", "time", "identified"]).take(order))]
        if (order[1:] < order[:-1]).any():
            episodes = episodes.take(order).reset_index(drop=True)
        keys = episodes.pop("key").to_numpy()
        number = np.zeros(keys.max(initial=0) + 1, dtype=np.int32)
        number[keys] = np.arange(len(keys))
        labels = episodes.filter(regex="^label_").set_axis(self.about["labels"], axis=1)
        names, lists = self._names(), self.arrow("SELECT names FROM places ORDER BY place")["names"]
        lists = lists.combine_chunks()
        offered = lists.value_parent_indices().to_numpy(), lists.flatten().to_numpy()
        return Contents(
            episodes=episodes.iloc[:, : episodes.shape[1] - len(wide)],
            **{table: self._events(table, number, table in events, whole) for table in EVENTS},
            names=names,
            labels=labels.astype("category"),
            numbers=episodes.filter(regex="^number_").set_axis(self.about["numbers"], axis=1),
            offers=offer_matrix(*offered, (len(lists), len(names))),
            catalog=self.catalog(),
            mentioned=frozenset(self.frame("FROM stored.mentioned")["name"]),
            unreadable=self.unreadable(),
            formats=tuple(self.about["formats"]),
            notes=tuple(self.about["notes"]),
        )

    def _events(self, table: str, number: Ints, wanted: bool, whole: bool) -> pd.DataFrame:
        advance("Reading the dataset")
        columns = self._selection(table, whole) if wanted else [_REQUIRED[table]]
        has_patterns = any("error_pattern" in column for column in columns)
        source = f"stored.{table}" + " LEFT JOIN stored.patterns USING (pattern)" * has_patterns
        events = self.frame(f"SELECT {', '.join(columns)} FROM {source} WHERE {wanted}")
        events["episode"] = episode = number[events["episode"].to_numpy()]
        # Each row's place follows from its episode and position, so no sorting is needed.
        lengths = np.bincount(episode)
        place = (np.cumsum(lengths) - lengths).astype(np.int32)[episode]
        place += events.pop("position").to_numpy()
        if (place[1:] < place[:-1]).any():
            order = np.empty_like(place)
            order[place] = np.arange(len(place), dtype=np.int32)
            for name in events:
                events[name] = events[name].array.take(order)
        pa.default_memory_pool().release_unused()
        return filled(events, table, ["latency_ms", "cost"])

    def _selection(self, table: str, whole: bool) -> list[str]:
        """The required columns, and the optional ones in which some row has a value."""
        names = [name for name in OPTIONAL[table] if whole or name not in _NOT_FOR_ANALYSIS]
        counts = ", ".join(f"count({name.removeprefix('error_')})" for name in names)
        columns = [_REQUIRED[table]]
        for name, has in zip(
            names, self.rows(f"SELECT {counts} FROM stored.{table}")[0], strict=True
        ):
            if has:
                dtype, blank = OPTIONAL[table][name]
                value = name if pd.isna(blank) else f"coalesce({name}, {blank!r})"
                columns.append(f"{value}{'::DOUBLE' * (dtype == 'float64')} AS {name}")
        return columns

    def _names(self) -> pd.DataFrame:
        return self.frame("SELECT * EXCLUDE key FROM stored.names ORDER BY key")

    def unreadable(self) -> tuple[Unreadable, ...]:
        """A file that was read again, perhaps longer, counts once."""
        sql = "SELECT source, max(calls), reason, server FROM stored.unreadable GROUP BY ALL"
        return tuple(Unreadable(*row) for row in self.rows(f"{sql} ORDER BY ALL"))
