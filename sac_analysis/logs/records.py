"""What a reader of a native format hands to the importer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from msgspec import Struct


@dataclass(frozen=True)
class SourceFile:
    """One file of a source. A ``.gz`` file or a member of a ``.zip`` opens unpacked."""

    name: str  # as messages should show it
    size: int  # bytes on disk, for progress
    open: Callable[[], IO[bytes]]  # each call starts at the first byte


class Call(Struct, gc=False):  # There may be millions, which the collector need not visit.
    name: str  # as logged; the importer splits ``mcp__shop__find``
    step: int  # calls of one model turn share it; it rises within an episode
    server: str = ""
    error: bool | None = None
    time: float | None = None  # seconds since 1970, UTC
    latency_ms: float | None = None
    cost: float | None = None
    builtin: bool = False  # the client's or the provider's own tool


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


@dataclass
class Findings:
    """What readers learn beside the episodes. It is whole once they are exhausted.

    A tool goes by its logged name, or by ``server/tool`` where the log names the server apart.
    """

    definitions: dict[str, dict[str, Any]] = field(default_factory=dict)  # {} for a bare name
    mentioned: set[str] = field(default_factory=set)  # tools named in calls' arguments
    notes: list[str] = field(default_factory=list)  # what was skipped or assumed
