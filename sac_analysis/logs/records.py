"""What a reader of a native format hands to the importer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, Any

from msgspec import Struct

from sac_analysis.words import code, count

# Figures that are stored among an episode's labels, and the columns that they become in a `Log`.
COUNTS = {"sac_searches": "searches", "sac_missed": "missed", "sac_loaded": "loaded"}


@dataclass(frozen=True)
class SourceFile:
    """One file of a source. A compressed file or an archive's member opens unpacked."""

    name: str  # as messages should show it
    size: int  # bytes on disk, for progress
    open: Callable[[], IO[bytes]]  # each call starts at the first byte
    stamp: str = ""  # a digest of its path, size and times of change; "" unless it is on disk


class Call(Struct, gc=False):  # There may be millions, which the collector need not visit.
    name: str  # as logged; the importer splits ``mcp__shop__find``
    step: int  # calls of one model turn share it; it rises within an episode
    server: str = ""
    error: bool | None = None
    time: float | None = None  # seconds since 1970, UTC
    latency_ms: float | None = None
    cost: float | None = None
    builtin: bool = False  # the client's or the provider's own tool
    id: str = ""  # the span's or call's own id; unique within its episode, the same in any copy
    declined: bool = False  # the user or a permission rule refused it, which is not an error
    result_size: int | None = None  # characters
    invokes: str = ""  # the skill or sub-agent that it names: "skill:review", "agent:Explore"
    thread: str = ""  # the sub-agent's run that made it; "" for the main conversation
    # The importer reduces these to hashes and patterns, unless told to keep content.
    arguments: Any = None  # decoded JSON, its text, or its `privacy.digests`
    error_text: str = ""  # the opening of a failed call's result
    result: str = ""  # set only where content is kept


class Turn(Struct, gc=False):
    """One request to a model. The five token counts are disjoint."""

    id: str  # the reply's own id, so that a copy counts once; "" if it has none
    step: int  # that of the calls it made, or of the next call
    model: str = ""
    time: float | None = None
    input: int = 0  # not cached
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    cache_read: int = 0
    output: int = 0  # reasoning included
    thread: str = ""
    after_compaction: bool = False  # earlier results left the context just before it


class UserMessage(Struct, gc=False):
    """What the user wrote."""

    id: str
    step: int  # of the next call
    text: str
    time: float | None = None


@dataclass(slots=True)
class Episode:
    id: str
    format: str
    calls: list[Call] = field(default_factory=list)
    task_id: str = ""
    task_text: str = ""
    time: float | None = None
    scores: dict[str, float] = field(default_factory=dict)  # the only or chosen one is the outcome
    labels: dict[str, str] = field(default_factory=dict)
    offered: tuple[str, ...] | None = None  # names as logged; None where the log does not say
    origin: str = ""  # the same in a copy that goes by another id, such as a resumed session
    session_end: float | None = None  # of the session whose id it bears, unless that is a fork
    turns: list[Turn] = field(default_factory=list)
    request: UserMessage | None = None  # the first, which is a later one if the log was cut
    messages: list[UserMessage] = field(default_factory=list)  # the later ones
    expected_tools: tuple[str, ...] = ()  # that the task should have called, names as logged
    invocable: tuple[str, ...] = ()  # skills and sub-agents on offer, spelt as `Call.invokes`
    loaded: tuple[str, ...] | None = None  # if the client defers tools: those called, undeferred


@dataclass(frozen=True)
class Unreadable:
    """Calls that were seen, or may lie in a file, and could not be named."""

    source: str  # the file's name without its folder
    calls: int  # 0 where the whole file could not be read
    reason: str  # a sentence that says what to do
    server: str = ""  # if known, only this server's tools can have been meant

    @property
    def sentence(self) -> str:
        what = f"{count(self.calls, 'call')} in " * bool(self.calls) + code(self.source)
        return (
            f"Could not read {what}, so no tool that may be called there is dropped. {self.reason}"
        )


class SwitchedOn(Struct, frozen=True):
    """An MCP server in a client's settings, without its entry, which may hold secrets."""

    name: str
    file: str
    project: str  # the name of the one folder in which it is on offer; "" for every folder


@dataclass
class SourceInfo:
    """What readers learn beside the episodes. It is whole once they are exhausted.

    A tool goes by its logged name, or by ``server/tool`` where the log names the server apart.
    """

    definitions: dict[str, dict[str, Any]] = field(default_factory=dict)  # {} for a bare name
    notes: list[str] = field(default_factory=list)  # what was skipped or assumed
    unreadable: list[Unreadable] = field(default_factory=list)
    # Which of the catalog's names and of the given ones occur in calls' arguments.
    find_mentions: Callable[[Iterable[str]], set[str]] = lambda _: set()
    links: set[str] | None = None  # if set, readers add the ids that can tie two files together

    @property
    def mentioned(self) -> set[str]:
        """The tools that are named in calls' arguments."""
        return self.find_mentions(self.definitions)
