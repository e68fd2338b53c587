"""Sorting what the user gave into traces, catalogs, offered tables and outcomes, by content."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, islice
from pathlib import Path, PurePath
from typing import Any, TypeAlias

import pandas as pd

from sac_analysis.errors import SacError
from sac_analysis.lazy import lazy_imports
from sac_analysis.logs import side_files
from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.cells import Table
from sac_analysis.logs.options import Options
from sac_analysis.logs.records import SourceFile
from sac_analysis.logs.tables import columns
from sac_analysis.progress import advance
from sac_analysis.words import code, count, hint, listing

with lazy_imports(globals()):  # A saved dataset needs no reader.
    from sac_analysis.logs.files.documents import is_json, load_json
    from sac_analysis.logs.files.tables import frame_table, open_tables, records_table
    from sac_analysis.logs.formats.registry import recognise

Item: TypeAlias = str | os.PathLike[str] | SourceFile | pd.DataFrame
Source: TypeAlias = Item | Sequence[Item]
CatalogSource: TypeAlias = Source | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_ROLES = {"catalog": "a catalog", "offered": "the tools on offer", "outcomes": "outcomes"}
_TABLE_NAME = re.compile(r"\.([ct]sv|tab|xlsx|parquet|jsonl?)\b", re.IGNORECASE)
_OF_TOOLS = re.compile("tool|catalog|function|server|schema|parameters", re.IGNORECASE)
_FILE_NAME = re.compile(r"\.(jsonl?|[ct]sv|txt|xlsx|parquet|gz|zst|zip)$", re.IGNORECASE)
_BARE = {"episode_id", "task_id", "tool", "server"}  # columns that calls and offers both have


@dataclass
class Inputs:
    options: Options
    native: dict[str, list[SourceFile]] = field(default_factory=dict)
    traces: list[Table] = field(default_factory=list)
    catalogs: list[pd.DataFrame] = field(default_factory=list)
    offered: list[Table] = field(default_factory=list)
    outcomes: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # files in folders that are none of these
    suspects: list[side_files.Suspect] = field(default_factory=list)  # those that may hold calls
    headers: list[str] = field(default_factory=list)  # of every table seen

    def tables_in(self, file: SourceFile) -> list[Table]:
        tables = open_tables(file, list(self.options.mapping.values()))
        self.headers += [header for table in tables for header in table.headers]
        return tables

    def taken_as(self, name: str, role: str) -> None:
        """Say what a file among the sources was used for, unless its name says so already."""
        if role not in PurePath(name).name.casefold():
            self.notes.append(f"Read {code(PurePath(name).name)} as {_ROLES[role]}.")

    def skip(self, name: str, text: side_files.Text | None, error: SacError | None = None) -> None:
        """Leave out a file in a folder. One that may hold calls comes with its ``text``."""
        self.skipped.append(name)
        if text and not side_files.is_no_log(name):
            self.suspects.append(side_files.Suspect(name, text, error))

    def add_catalog(self, table: Table) -> None:
        self.catalogs.append(catalogs.from_table(table, self.options.columns, self.notes))

    def table_of(self, frame: pd.DataFrame) -> Table:
        table = frame_table(frame)
        self.headers += table.headers
        return table


def items(source: Any) -> list[Any]:
    if source is None:
        return []
    return list(source) if isinstance(source, list | tuple | set | Iterator) else [source]


def gather(
    source: Source | None,
    catalog: CatalogSource | None,
    offered: Source | None,
    outcomes: Source | None,
    options: Options,
    known: Mapping[str, str] = {},
) -> Inputs:
    """``known`` has the formats of files that were read before, by their stamps."""
    inputs = Inputs(options)
    given = [*items(catalog), *items(offered), *items(outcomes)]
    taken = {os.path.realpath(item) for item in given if isinstance(item, str | os.PathLike)}
    _sort_sources(inputs, items(source), taken, known)
    errors = [suspect.error for suspect in inputs.suspects if suspect.error]
    if errors and not (inputs.native or inputs.traces):
        raise errors[0]
    _add_catalogs(inputs, items(Path(catalog) if isinstance(catalog, str) else catalog))
    inputs.offered += _tables(inputs, items(offered))
    inputs.outcomes += _tables(inputs, items(outcomes))
    is_saved = not (inputs.native or inputs.traces or inputs.skipped)
    if is_saved and (options.dispatch or (options.score and not inputs.outcomes)):
        raise SacError(
            "A saved dataset keeps no arguments and only one score. Import its source again, "
            "under a new name, with this option."
        )
    if is_saved and options.columns and not inputs.headers:
        raise SacError(
            "A saved dataset's columns are settled. Import its source again, under a new name, "
            "with this mapping."
        )
    columns.check_choices(options.columns if inputs.native else options.mapping, inputs.headers)
    if inputs.skipped:
        names = [PurePath(name).name for name in inputs.skipped]
        inputs.notes.append(
            f"Skipped {count(len(names), 'file')} with no traces or tools: {listing(names, 5)}."
        )
    return inputs


def headers_in(files: Sequence[SourceFile]) -> list[str]:
    """The headers that a column could be mapped to. Faults are left for the import to report."""
    inputs = Inputs(Options())
    with suppress(SacError):
        for file, _ in islice((found for f in files for found in sources.files_in(f)), 20):
            _sort_file(inputs, file, named=False)
    return list(dict.fromkeys(filter(columns.is_named, inputs.headers)))


def _sort_sources(
    inputs: Inputs, source: Sequence[Item], taken: set[str], known: Mapping[str, str]
) -> None:
    tables = [(inputs.table_of(item), True) for item in source if isinstance(item, pd.DataFrame)]
    files: list[tuple[SourceFile, bool]] = []
    for item in source:
        if not isinstance(item, pd.DataFrame):
            files += _files_in(inputs, _checked(item), taken)
    for done, (file, named) in enumerate(files):
        advance("Looking at the files", done, len(files))
        if file.stamp in known:
            inputs.native.setdefault(known[file.stamp], []).append(file)
        elif not named and side_files.is_output(file):
            inputs.skip(file.name, None)
        else:
            found = _sort_file(inputs, file, named)
            tables += [(table, named and len(found) == 1) for table in found]
    _sort_tables(inputs, tables)


def _files_in(inputs: Inputs, item: Any, taken: set[str]) -> list[tuple[SourceFile, bool]]:
    """Without the files that have another role, and those that a client keeps for itself."""
    files = [
        (file, named)
        for file, named in sources.files_in(item)
        if named or not taken or os.path.realpath(file.name) not in taken
    ]
    aside = side_files.of_clients([file.name for file, named in files if not named])
    inputs.skipped += sorted(aside)
    return [(file, named) for file, named in files if file.name not in aside]


def _checked(item: Any) -> Any:
    if not isinstance(item, str | os.PathLike | SourceFile):
        raise SacError(f"Expected a path or a pandas DataFrame, not {code(type(item).__name__)}.")
    return item


def _sort_file(inputs: Inputs, file: SourceFile, named: bool) -> list[Table]:
    """Puts a native log or a JSON catalog in its place, and returns any tables."""
    try:
        if kind := recognise(file):
            inputs.native.setdefault(kind, []).append(file)
            return []
        documents = load_json(file) if is_json(file) else []
        tables = [] if documents else inputs.tables_in(file)
    except SacError as error:
        if named or re.search(r"(catalog|tools)[^/]*\.json", PurePath(file.name).name, re.I):
            raise
        inputs.skip(file.name, partial(sources.text, file, "replace"), error)
        return []
    if catalogs.looks_like_catalog(documents):
        inputs.catalogs.append(catalogs.from_entries(file.name, documents, inputs.notes))
        inputs.taken_as(file.name, "catalog")
        return []
    if (table := _records(inputs, file, documents)) and _role(table, inputs.options):
        return [table]
    # A read-me or a tool's saved output can hold something like a list of names.
    is_log = side_files.has_log_name(file.name)
    is_table = named or (_TABLE_NAME.search(file.name) and not is_log)
    if tables := [t for t in tables if is_table or _role(t, inputs.options) == "traces"]:
        return tables
    if named:
        raise SacError(
            f"{code(file.name)} is empty, or in no format that SAC reads. Give a table with "
            f"{listing(['episode_id', 'tool'])} columns, an export of traces, or transcripts, "
            "with any text in UTF-8."
        )
    text = partial(sources.text, file, "replace")
    inputs.skip(file.name, text if side_files.looks_like_log(file) else None)
    return []


def _sort_tables(inputs: Inputs, tables: Sequence[tuple[Table, bool]]) -> None:
    roles = [
        (_role(table, inputs.options) or "traces") if named else _role_in_folder(table, inputs)
        for table, named in tables
    ]
    if not inputs.native and "traces" not in roles and tables:
        # Some table must be the traces; reading it will ask which columns to use.
        likely = [i for i, role in enumerate(roles) if role == "offered"]
        likely += [i for i, role in enumerate(roles) if not role and len(tables[i][0].headers) > 1]
        likely += [i for i, role in enumerate(roles) if role == "outcomes"]
        for index in likely[:1]:
            roles[index] = "traces"
    for (table, _), role in zip(tables, roles, strict=True):
        if role in _ROLES:
            inputs.taken_as(table.name, role)
        if role == "catalog":
            inputs.add_catalog(table)
        elif role:
            getattr(inputs, role).append(table)
        else:
            found = columns.candidates(table.headers, {})
            is_sheet = table.name.endswith("]")  # A workbook's other sheets are mostly summaries.
            may_hold_calls = "episode_id" in found if is_sheet else len(table.headers) > 1
            inputs.skip(table.name, table.text if may_hold_calls else None)
    _refuse_offers_as_calls(inputs)


def _refuse_offers_as_calls(inputs: Inputs) -> None:
    """A bare table with over twice another's rows for the same episodes most likely lists offers.

    It is not read as such unasked: if it did hold calls, tools in use could be dropped.
    """
    found = [columns.candidates(table.headers, inputs.options.mapping) for table in inputs.traces]
    tables = [pair for pair in zip(inputs.traces, found, strict=True) if "episode_id" in pair[1]]
    bare = [roles.keys() <= _BARE for _, roles in tables]
    if all(bare) or not any(bare):
        return
    rows = [_rows_by_episode(table, roles["episode_id"][0]) for table, roles in tables]
    wider = [own for own, is_bare in zip(rows, bare, strict=True) if not is_bare]
    calls = pd.concat(wider).groupby(level=0).max()
    for (table, _), own in compress(zip(tables, rows, strict=True), bare):
        shared = own.index.intersection(calls.index)
        if own[shared].sum() > 2 * calls[shared].sum():
            raise SacError(
                f"{code(table.name)} lists far more tools than the same episodes call in another "
                f"table. If these are the tools on offer, put {code('offered')} in its name. If "
                f"they are calls, give it a {code('step')} column.{hint('--offered FILE')}"
            )


def _rows_by_episode(table: Table, column: int) -> pd.Series:
    unnoted = replace(table, notes=[])  # The real reading will make the same notes.
    return unnoted.read([column])[column].texts().value_counts()


def _role_in_folder(table: Table, inputs: Inputs) -> str:
    """Products and people have names and descriptions too, so a wider table must say more."""
    role = _role(table, inputs.options)
    listed = columns.candidates(table.headers, inputs.options.columns, columns.CATALOG_NAMES)
    is_wider = sum(map(columns.is_named, table.headers)) > len(listed)
    says_tools = _OF_TOOLS.search(" ".join([PurePath(table.name).name, *table.headers]))
    is_other = is_wider and not says_tools and "tool" not in inputs.options.columns
    return "" if role == "catalog" and is_other else role


def _role(table: Table, options: Options) -> str:
    found = columns.candidates(table.headers, options.mapping)
    listed = columns.candidates(table.headers, options.columns, columns.CATALOG_NAMES)
    if "episode_id" in found and "tool" in found:
        is_bare = found.keys() <= _BARE
        says_offered = re.search("offer|available", PurePath(table.name).name, re.IGNORECASE)
        return "offered" if is_bare and says_offered else "traces"
    if "episode_id" in found:
        return "outcomes" if "reward" in found and "tool" not in listed else ""
    if "tool" in listed and ("description" in listed or len(listed) == len(table.headers)):
        return "catalog"
    return "offered" if "tool" in found else ""


def _add_catalogs(inputs: Inputs, given: Sequence[Any]) -> None:
    """In a list, text that does not look like a path is a tool's name."""
    entries: list[object] = []
    for item in given:
        if isinstance(item, pd.DataFrame):
            inputs.add_catalog(inputs.table_of(item))
        elif isinstance(item, Mapping):
            entries.append(dict(item))
        elif isinstance(item, str) and not _is_path(item):
            entries.append(item)
        else:
            _add_catalog_files(inputs, _checked(item))
    if entries:
        inputs.catalogs.append(catalogs.from_entries("catalog", [entries], inputs.notes))


def _is_path(item: str) -> bool:
    return bool(_FILE_NAME.search(item)) or (os.sep in item and os.path.exists(item))  # noqa: PTH110


def _add_catalog_files(inputs: Inputs, item: Any) -> None:
    before = len(inputs.catalogs)
    for file, named in sources.files_in(item):
        if is_json(file):
            documents = load_json(file)
            if named or catalogs.looks_like_catalog(documents):
                inputs.catalogs.append(catalogs.from_entries(file.name, documents, inputs.notes))
            continue
        tables = inputs.tables_in(file)
        listings = [table for table in tables if _role(table, inputs.options) == "catalog"]
        for table in listings or tables[:named]:
            inputs.add_catalog(table)
    if len(inputs.catalogs) == before:
        raise catalogs.not_a_catalog(item.name if isinstance(item, SourceFile) else str(item))


def _tables(inputs: Inputs, given: Sequence[Any]) -> Iterator[Table]:
    for item in given:
        if isinstance(item, pd.DataFrame):
            yield inputs.table_of(item)
            continue
        for file, _ in sources.files_in(_checked(item)):
            if is_json(file):
                tables = list(filter(None, [_records(inputs, file, load_json(file))]))
            else:
                tables = inputs.tables_in(file)
            if not tables:
                raise SacError(f"{code(file.name)} is empty or is not a table. Save it as CSV.")
            yield max(tables, key=lambda table: len(columns.candidates(table.headers, {})))


def _records(inputs: Inputs, file: SourceFile, documents: Sequence[Any]) -> Table | None:
    table = records_table(file.name, documents)
    inputs.headers += table.headers if table else []
    return table
