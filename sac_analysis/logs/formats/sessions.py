"""A coding agent's sessions, joined into episodes.

A resumed or forked session starts with a copy of another, and a sub-agent may write a file of its
own. Files come in any order, so sessions are linked as they are read and joined at the end.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from sac_analysis.logs.formats.reading import Reading, tool_id
from sac_analysis.logs.records import Call, Episode

_NEVER = float("inf")


@dataclass(slots=True, eq=False)
class Session:
    id: str
    calls: list[Call] = field(default_factory=list)  # each step is a key of its turn, not yet 0..n
    request: str = ""
    origin: str = ""  # the id of its first line, which a copy keeps
    answered: bool = False
    start: float | None = None
    end: float | None = None
    labels: dict[str, str] = field(default_factory=dict)
    offered: dict[str, None] | None = None
    derived: bool = False  # it says that it is a fork or a sub-agent
    joined: "Session | None" = None

    def root(self) -> "Session":
        session = self
        while session.joined:
            session.joined = session.joined.joined or session.joined
            session = session.joined
        return session

    def join(self, other: "Session") -> None:
        if (mine := self.root()) is not (theirs := other.root()):
            mine.joined = theirs

    def work_in(self, folder: str) -> None:
        if name := re.split(r"[/\\]", folder.rstrip("/\\"))[-1]:
            self.labels.setdefault("project", name)


class Sessions(dict[str, Session]):
    def __init__(self) -> None:
        self.seen: dict[int, Session] = {}  # where each call, by its key, was first met

    def __missing__(self, name: str) -> Session:
        self[name] = Session(name)
        return self[name]

    def episodes(self, format_name: str, reading: Reading) -> Iterator[Episode]:
        self.seen.clear()
        groups: dict[Session, list[Session]] = defaultdict(list)
        for session in self.values():
            groups[session.root()].append(session)
        for group in groups.values():
            if any(session.calls or session.answered or session.request for session in group):
                yield _episode(group, format_name, reading)


def _episode(group: list[Session], format_name: str, reading: Reading) -> Episode:
    # A copy starts when its original does, and ends later.
    group.sort(key=lambda s: (s.derived, s.start or _NEVER, s.end or _NEVER, s.id))
    calls = [call for session in group for call in session.calls]
    if all(map(attrgetter("time"), calls)):
        calls.sort(key=attrgetter("time"))
    steps: dict[int, int] = {}
    for call in calls:
        call.step = steps.setdefault(call.step, len(steps))
    calls.sort(key=attrgetter("step"))
    episode = Episode(group[0].id, format_name, calls, origin=group[0].origin)
    episode.time = min(filter(None, (session.start for session in group)), default=None)
    for session in reversed(group):
        episode.task_text = session.request or episode.task_text
        episode.labels |= session.labels
    if lists := [session.offered for session in group if session.offered]:
        called = [tool_id(call.name, call.server) for call in calls if not call.builtin]
        episode.offered = reading.offer_by_name(*lists, called)
    return episode
