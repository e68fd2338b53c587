"""The base of every coding agent's reader: sessions, joined into episodes.

A reader tells a `Session` what happened, line by line: `begin`, `user`, `turn`, `call`, `result`
and `compacted`, or `add` for a whole chat message. Whatever is written twice counts once.

A resumed or forked session starts with a copy of another, and a sub-agent may write a file of its
own. Files come in any order, so sessions are linked as they are read and joined at the end.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import count
from operator import attrgetter, itemgetter

from msgspec import Struct

from sac_analysis.logs.files.json_values import milliseconds
from sac_analysis.logs.formats.messages import Message, Reply, Request, Result, Tokens, user_words
from sac_analysis.logs.formats.reading import Reading, digest, is_unique, tool_id
from sac_analysis.logs.privacy import CALL_AS_NAME
from sac_analysis.logs.records import Call, Episode, Turn, UserMessage

_NEVER = float("inf")
_fresh_key = count(1).__next__

Event = Call | Turn | UserMessage


class _Seen(Struct, gc=False):
    """Where an event was first met."""

    session: "Session"
    event: Event


class Session:
    """One session's events. Until its episode is put together, a step is only a key."""

    def __init__(self, name: str, sessions: "Sessions") -> None:
        self.id, self._seen, self._reading = name, sessions.seen, sessions.reading
        self.events: list[Event] = []
        self.origin = ""  # the id of its first line, which a copy keeps
        self.start: float | None = None
        self.end: float | None = None
        self.labels: dict[str, str] = {}
        self.offered: dict[str, None] = {}
        self.invocable: dict[str, None] = {}
        self.loaded: list[str] | None = None  # see `Episode.loaded`
        self.derived = False  # it says that it is a fork or a sub-agent
        self.waiting: dict[str, Call] = {}  # calls without a result, by their logged ids
        self._joined: Session | None = None
        self._compacted: set[str] = set()
        self._open_step = self._unbilled_step = 0

    def begin(self, time: float | None, folder: str = "") -> None:
        """Note when the session started, and its working folder, which names the project."""
        self.start = min(filter(None, (self.start, time)), default=None)
        if name := re.split(r"[/\\]", folder.rstrip("/\\"))[-1]:
            self.labels.setdefault("project", name)

    def user(self, message_id: str, said: str, time: float | None = None) -> None:
        """What a person wrote. The episode's first message becomes its request."""
        self.end_step()
        if (said := user_words(said)) and not self._earlier(key := self._key("user", message_id)):
            self._keep(key, UserMessage(message_id, 0, said, time))

    def turn(
        self,
        reply_id: str,
        model: str = "",
        time: float | None = None,
        tokens: Tokens | None = None,
        thread: str = "",
    ) -> None:
        """A reply of the model. One that is written several times counts at its largest.

        Its calls are those that name ``reply_id``, or that named no reply since the last turn.
        """
        key, tokens = self._key("turn", reply_id), tokens or Tokens()
        was_sent = bool(model) or any(tokens)  # A client writes its own notices as replies.
        step, self._unbilled_step = self._unbilled_step or key, 0
        if isinstance(turn := self._earlier(key), Turn):
            if sum(tokens) > sum(Tokens.of(turn)):
                turn.input, turn.cache_write_5m, turn.cache_write_1h = tokens[:3]
                turn.cache_read, turn.output = tokens[3:]
            if time and time < (turn.time or 0):
                turn.time, turn.thread = time, thread
        else:
            compacted = was_sent and thread in self._compacted
            self._keep(key, Turn(reply_id, step, model, time, *tokens, thread, compacted))
        if was_sent:
            self._compacted.discard(thread)
        if model and not thread:
            self.labels.setdefault("model", model)

    def call(
        self,
        request: Request,
        reply_id: str = "",
        time: float | None = None,
        thread: str = "",
        place: Hashable = None,
    ) -> Call:
        """A call, or the earlier copy of it.

        Without ``reply_id``, calls with no result between them are one step. A short id may be
        reused, so it marks a copy only with the same ``place``: by default, session and time.
        """
        if is_unique(request.id):
            key = hash((reply_id, request.id))
        elif request.id or place:
            key = hash((place or (self.id, time), reply_id, request.id, request.name))
            self._reading.link([str(place)] if place else [])
        else:
            key = _fresh_key()
        if not isinstance(call := self._earlier(key), Call):
            if not reply_id:
                self._unbilled_step = self._open_step = self._open_step or key
            step = self._key("turn", reply_id) if reply_id else self._open_step
            call = self._reading.call(request, step)
            call.time, call.thread = time, thread
            if not is_unique(request.id) and (context := reply_id or time):
                call.id = f"{context}:{request.id}"
            self._keep(key, call)
        elif time and time < (call.time or 0):  # A fork may stamp its copy with its own start.
            call.time, call.thread = time, thread
        self.waiting[request.id] = call
        return call

    def result(self, result: Result, time: float | None = None) -> Call | None:
        """The result of the waiting call with that id, which is returned."""
        self._open_step = 0
        if call := self.waiting.pop(result.id, None):
            self._reading.answer(call, result)
            if call.latency_ms is None:
                call.latency_ms = milliseconds(call.time, time)
        return call

    def add(self, message: Message, message_id: str, time: float | None, model: str) -> None:
        """All that one chat message holds."""
        if message.role == "assistant":
            reply = message.reply or Reply("", "", Tokens())
            message_id = message_id or reply.id or f"reply {len(self.events)}"
            self.turn(message_id, model or reply.model, time, reply.tokens)
        for request in message.requests:
            self.call(request, message_id, time)
        for result in message.results:
            self.result(result, time)
        if message.role == "user":
            self.user(message_id, message.text, time)

    def retract_command(self) -> None:
        """The last message was a slash command that the client answered itself."""
        if self.events and isinstance(last := self.events[-1], UserMessage) and last.text[0] == "/":
            self.events.pop()

    def end_step(self) -> None:
        """The next call that names no reply starts a step."""
        self._open_step = 0

    def compacted(self, thread: str = "") -> None:
        """The context was summarised, so the next turn no longer holds earlier results."""
        self._compacted.add(thread)

    def offer(self, names: Iterable[str]) -> None:
        """Tools on offer, by name. Say nothing unless the log lists all that are not built in."""
        self.offered |= dict.fromkeys(names)

    def can_invoke(self, kind: str, names: Iterable[str]) -> None:
        """Skills or sub-agents on offer; ``kind`` is ``skill`` or ``agent``."""
        self.invocable |= dict.fromkeys(f"{kind}:{name}" for name in names)

    def join(self, other: "Session") -> None:
        """The two sessions are one episode."""
        if (mine := self.root()) is not (theirs := other.root()):
            mine._joined = theirs

    def root(self) -> "Session":
        """The session that stands for its episode (union-find with path halving)."""
        session = self
        while session._joined:
            session._joined = session._joined._joined or session._joined
            session = session._joined
        return session

    def _key(self, kind: str, own_id: str) -> int:
        if not own_id:
            return _fresh_key()
        return hash((kind, own_id) if is_unique(own_id) else (kind, own_id, self.id))

    def _earlier(self, key: int) -> Event | None:
        if (seen := self._seen.get(key)) is None:
            return None
        if seen.session is not self and type(seen.event) is Call:
            self.join(seen.session)
        return seen.event

    def _keep(self, key: int, event: Event) -> None:
        self.events.append(event)
        self._seen[key] = _Seen(self, event)


class Sessions(dict[str, Session]):
    """Sessions by id, made on first use."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.seen: dict[int, _Seen] = {}
        self._unnamed: set[Session] = set()

    def __missing__(self, name: str) -> Session:
        self[name] = Session(name, self)
        return self[name]

    def unnamed(self) -> Session:
        """A new session, for lines that name none. Its episode gets an id from its content."""
        self._unnamed.add(session := self[f"\0{len(self)}"])
        return session

    def episodes(self, format_name: str) -> Iterator[Episode]:
        """Call this once, when all files are read."""
        self.seen.clear()
        groups: dict[Session, list[Session]] = defaultdict(list)
        for session in self.values():
            groups[session.root()].append(session)
            self.reading.link(filter(is_unique, map(attrgetter("id"), session.events)))
            self.reading.link([session.origin, "" if session in self._unnamed else session.id])
        for group in groups.values():
            if any(session.events for session in group):
                yield self._episode(group, format_name)

    def _episode(self, group: list[Session], format_name: str) -> Episode:
        # A copy starts when its original does, and ends later.
        group.sort(
            key=lambda s: (s in self._unnamed, s.derived, s.start or _NEVER, s.end or _NEVER, s.id)
        )
        episode = Episode(group[0].id, format_name, origin=group[0].origin)
        _fill(episode, _in_order(group))
        episode.time = min(filter(None, (session.start for session in group)), default=None)
        if group[0] in self._unnamed:
            made = [(call.id, call.name) for call in episode.calls]
            first = next((call.id for call in episode.calls if is_unique(call.id)), "")
            episode.id = episode.origin or first or digest(episode.time, episode.task_text, made)
        elif not group[0].derived:
            episode.session_end = group[0].end
        for session in reversed(group):
            episode.labels |= session.labels
            session.events = []
        episode.invocable = self.reading.offer(*(s.invocable for s in group)) or ()
        if loaded := [session.loaded for session in group if session.loaded is not None]:
            episode.loaded = self.reading.offer(*loaded)
        if lists := [session.offered for session in group if session.offered]:
            episode.offered = self.reading.offer_by_name(*lists, called_tools(episode.calls))
        return episode


def called_tools(events: Iterable[Event]) -> list[str]:
    """The tools, built-in ones aside, that these calls show to have been on offer.

    A name that holds arguments is no tool's, and in the catalog it would escape masking.
    """
    own = (call for call in events if type(call) is Call and call.name and not call.builtin)
    names = dict.fromkeys(tool_id(call.name, call.server) for call in own)
    return [name for name in names if not CALL_AS_NAME.match(name)]


def spread_tokens(total: Tokens, turns: list[Turn]) -> None:
    """Share out evenly what a session's total holds beyond its turns' own counts."""
    for kind, count_of_kind in total._asdict().items() if turns else ():
        rest = max(count_of_kind - sum(getattr(turn, kind) for turn in turns), 0)
        each, extra = divmod(rest, len(turns))
        for place, turn in enumerate(turns):
            setattr(turn, kind, getattr(turn, kind) + each + (place < extra))


def _in_order(group: list[Session]) -> list[Event]:
    """By time. An event without one stays behind the event before it."""
    timed: list[tuple[float, Event]] = []
    for session in group:
        time = session.start or (timed[-1][0] if timed else 0)
        timed += [(time := event.time or time, event) for event in session.events]
    return [event for _, event in sorted(timed, key=itemgetter(0))]


def _fill(episode: Episode, events: list[Event]) -> None:
    """Sort the events into the episode's lists, and number its steps from 0."""
    steps: dict[int, int] = {}
    others: list[tuple[Turn | UserMessage, int]] = []
    for event in events:
        if isinstance(event, Call):
            event.step = steps.setdefault(event.step, len(steps))
            episode.calls.append(event)
        else:
            others.append((event, len(steps)))
    episode.calls.sort(key=attrgetter("step"))
    for event, next_step in others:
        if isinstance(event, Turn):
            event.step = steps.get(event.step, next_step)
            episode.turns.append(event)
        elif episode.task_text:
            event.step = next_step
            episode.messages.append(event)
        else:
            event.step, episode.request, episode.task_text = next_step, event, event.text
