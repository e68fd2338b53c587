"""Files that lie among logs: which are harmless, and which may hold calls that went unread.

A mistake costs either way. A missed log lets a tool in use be dropped, and a false doubt stops
every drop. So a file is judged by its place, its name, its first bytes, and the tools it names.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files import sources
from sac_analysis.logs.formats.mentions import Mentions
from sac_analysis.logs.records import SourceFile, Unreadable
from sac_analysis.progress import advance
from sac_analysis.words import code

Text = Callable[[], Iterable[str]]  # gives a file's text in pieces

_LINES = r".*\.(jsonl|tar|tgz|zip|7z|rar|xz|bz2)\b"  # JSON lines, or an archive of them
# A program's own folder, and where in it the transcripts are.
_HOMES = {
    r"\.claude[^/]*": rf"projects/(?!.*/tool-results/){_LINES}",
    r"\.codex": r"(archived_)?sessions/",
    r"\.gemini": r"tmp/[^/]+/chats/",
    r"\.qwen": r"(tmp|projects)/[^/]+/chats/",
    r"\.copilot": rf"session-state/{_LINES}",
    r"\.cursor": r"projects/[^/]+/agent-transcripts/",
    r"\.(openclaw|pi)": rf"agents?/([^/]+/)?sessions/{_LINES}",
}
_TRANSCRIPTS = [re.compile(rf"(.*/{home})/{place}") for home, place in _HOMES.items()]
_TRAJECTORY = re.compile(r"(.*)/agent/trajectory\.json$")  # in a Harbor trial's folder
# Documents, media, code, and settings.
_NO_LOG = re.compile(
    r"""(^|/)(readme|licen[cs]e|notice|copying|changelog|makefile|dockerfile)[^/.]*(\.txt)?$
    |\.(md|rst|pdf|docx|pptx|html?|png|jpe?g|gif|svg|webp|ico|mp[34]|mov|wav|ttf|otf|woff2?
        |pyc?|ipynb|[cm]?[jt]sx?|go|rs|rb|java|css|sh|sql|toml|ini|cfg|lock|sha256|npy)$
    |(^|/)\.[\w-]+(\.json)?$
    |(settings|config|package|mcp|meta|index)([.-](local|lock))?\.(jsonc?|ya?ml)$
    |(^|/)(history\.jsonl|session_index\.jsonl|thumbs\.db|job\.log)$
    |/(tool-results|todos)/[^/]*$|/tmp/[^/]+/logs\.json$|\.eval/(?!samples/)""",
    re.IGNORECASE | re.VERBOSE,
)
# How SAC's own results begin. They name every tool, and call none.
_OUTPUT = re.compile(
    r"""\{\s*"counts":\s*\{\s*"keep" | \{\s*"findings":\s*\[ | \{\s*"repeatability":
    | \{\s*"passed":\s*\w+,\s*"blind" | \{\s*"sides":\s*\[.{1,500}"paired":
    | "id","server","name","verdict",""",
    re.VERBOSE | re.DOTALL,
)
_LOG_NAME = re.compile(r"\.(jsonl|ndjson|log)\b", re.IGNORECASE)
_NOT_TEXT = re.compile(r"\0|\ufffd.{0,20}\ufffd")
# A series of JSON objects, or a word for a call.
_SIGNS_OF_CALLS = re.compile(
    r"[\[}]\s*\{|(tool|function)[_./-]?(call|use|name)|\[tool call\]", re.IGNORECASE
)


class Suspect(NamedTuple):
    """A skipped file or table that may hold calls."""

    name: str
    text: Text
    error: SacError | None  # why it could not be read, if its format is known


def of_clients(names: Sequence[str]) -> set[str]:
    """Those of these files that a coding agent or Harbor keeps beside its transcripts.

    They are never opened: a plugin, a saved result or a copy of an edited file can look like a log
    or a catalog.
    """
    paths = {name: os.path.abspath(name).replace(os.sep, "/") for name in names}  # noqa: PTH100
    transcripts = {
        name: found[1]
        for name, path in paths.items()
        for pattern in _TRANSCRIPTS
        if (found := pattern.match(path))
    }
    homes = set(transcripts.values())
    trials = {found[1] for path in paths.values() if (found := _TRAJECTORY.match(path))}
    trials &= {path.removesuffix("/result.json") for path in paths.values()}

    def is_aside(path: str) -> bool:
        above = {path[: slash.start()] for slash in re.finditer("/", path)}
        return bool(above & homes or (above & trials and not path.endswith(".json")))

    return {name for name, path in paths.items() if name not in transcripts and is_aside(path)}


def is_output(file: SourceFile) -> bool:
    """Whether it is a verdict, or another result that SAC wrote."""
    with suppress(SacError):
        return bool(_OUTPUT.match(sources.preview(file, 4096)))
    return False


def is_no_log(name: str) -> bool:
    return bool(_NO_LOG.search(PurePath(name).as_posix()))


def has_log_name(name: str) -> bool:
    return bool(_LOG_NAME.search(PurePath(name).name))


def looks_like_log(file: SourceFile) -> bool:
    start = sources.preview(file).strip()
    signs = has_log_name(file.name) or _NOT_TEXT.search(start) or _SIGNS_OF_CALLS.search(start)
    return bool(start and signs)


def doubts(suspects: Sequence[Suspect], tools: Sequence[str]) -> list[Unreadable]:
    """The suspects that may hold a call of one of ``tools``; all of them, while none is known."""
    found = []
    for done, (name, text, error) in enumerate(suspects):
        advance("Searching the other files", done, len(suspects))
        if not tools or _may_name(text, tools):
            short = PurePath(name).name
            reason = (
                str(error).replace(code(name), code(short))
                if error
                else f"{code(short)} is in no format that SAC reads. If it holds calls, unpack or "
                "convert it; if not, move it away from the logs."
            )
            found.append(Unreadable(short, 0, reason))
    return found


def _may_name(text: Text, tools: Sequence[str]) -> bool:
    """False only if all of it is text, in which none of the tools' names occurs."""
    mentions, last = Mentions(tools), ""
    with suppress(SacError):
        for piece in text():
            if _NOT_TEXT.search(piece):
                return True
            mentions.scan(last + piece)  # A name may lie across two pieces.
            last = piece[-limits.NAME_LENGTH :]
        return bool(mentions.found())
    return True
