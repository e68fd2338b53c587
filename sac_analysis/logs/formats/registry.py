"""Which format a file is in, and the episodes that it holds.

A reader is a module with the three names of `Reader`, listed in `READERS`.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice, takewhile
from tempfile import SpooledTemporaryFile
from typing import Protocol

from sac_analysis.errors import SacError
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.documents import Row, Watcher, records
from sac_analysis.logs.files.json_values import Json
from sac_analysis.logs.files.tables import is_parquet
from sac_analysis.logs.formats import (
    atif,
    chat,
    claude_code,
    codex,
    copilot,
    cursor,
    gemini,
    inspect_ai,
    langfuse,
    langsmith,
    litellm,
    mcp_wire,
    openclaw,
    otel,
    pydantic_ai,
    sac_record,
    tau_bench,
)
from sac_analysis.logs.formats.reading import Reading
from sac_analysis.logs.records import Episode, SourceFile, SourceInfo


class Reader(Protocol):
    @property
    def FORMATS(self) -> tuple[str, ...]: ...

    def identify(self, record: Json) -> str | None:
        """One of `FORMATS`, if a file with this record is in it."""

    def read(self, files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
        """All of a source's files in these formats, since an episode may span several."""


# The first to claim a record has it, so the loosest shape comes last.
READERS: tuple[Reader, ...] = (
    sac_record,
    gemini,
    copilot,
    cursor,
    openclaw,
    inspect_ai,
    atif,
    pydantic_ai,
    litellm,
    claude_code,
    codex,
    mcp_wire,
    langfuse,
    langsmith,
    otel,
    tau_bench,
    chat,
)

# Their files affect each other only through `SourceInfo.links`.
AGENT_FORMATS = {
    name
    for reader in (claude_code, codex, copilot, cursor, gemini, openclaw)
    for name in reader.FORMATS
}

_SPOOL = 1 << 24  # bytes of kept content held in memory; more go to a temporary file
_SAMPLE = 200  # records; a log may open with notifications or bookkeeping
_TOOL_COLUMN = re.compile(r"(tool|function)[ _-]?(name|id)?", re.IGNORECASE)
_SIGNS = re.compile(
    rb'"(resource_?[sS]pans|trace_?(Id|ID)|span_id|run_type|observations|traj|role)"\s*:'
)


def recognise(file: SourceFile) -> str | None:
    """The file's format, by content; None for a plain table, a catalog or anything else."""
    try:
        with sources.reading(file.name), closing(records(file, Watcher())) as found:
            sample = takewhile(_may_be_native, islice(found, _SAMPLE))
            claims = (reader.identify(record) for record in sample for reader in READERS)
            return next(filter(None, claims), None)
    except SacError as error:
        start = sources.head(file, 1 << 16)
        is_deep = isinstance(error.__cause__, RecursionError)
        is_garbled = isinstance(error.__cause__, UnicodeError) and is_parquet(file)
        if (
            is_deep
            or is_garbled
            or (start.lstrip().startswith((b"{", b"[")) and _SIGNS.search(start))
        ):
            raise  # It was meant for one of these readers, so it must not pass as clutter.
        return None


def _may_be_native(record: Json) -> bool:
    """A table with a column of tools is the user's own, whatever else it has."""
    return not isinstance(record, Row) or not any(map(_TOOL_COLUMN.fullmatch, record))


def read_episodes(
    files: Mapping[str, Sequence[SourceFile]],
    info: SourceInfo,
    *,
    catalog: Collection[str],
    dispatch: Mapping[str, str],
    keep_content: bool = False,
    logged: Collection[str] = (),
    key: bytes = b"",
) -> Iterator[Episode]:
    """The episodes of files grouped by format.

    Arguments are scanned for the user's ``catalog``, for the tools that earlier imports ``logged``
    and for those that this log defines. ``dispatch`` maps a dispatcher to the argument that holds
    the real tool's name. With ``keep_content``, calls have their arguments and results; without
    it, `privacy.digests` of their arguments, under ``key``.
    """
    files = atif.without_originals(files)
    size = sum(file.size for group in files.values() for file in group)
    with SpooledTemporaryFile(_SPOOL) as spool:
        reading = Reading(info, catalog, dispatch, size, spool, keep_content, logged, key)
        for reader in READERS:
            if own := [file for name in reader.FORMATS for file in files.get(name, ())]:
                yield from map(reading.completed, reader.read(own, reading))
    reading.finish()
