"""SAC's own record, which `router/integrations/recording.py` writes from inside an agent.

A conversation's offer is every tool that it was allowed, since a search reached them all. Its
searches are counted, and are not calls.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct

from sac_analysis.clients.definitions import SEARCH
from sac_analysis.errors import SacError
from sac_analysis.logs.files.documents import typed
from sac_analysis.logs.files.json_values import Json, word
from sac_analysis.logs.formats.messages import Tokens, tokens_in, user_words
from sac_analysis.logs.formats.reading import Reading, is_unique, tool_id
from sac_analysis.logs.records import Call, Episode, SourceFile, Turn, UserMessage
from sac_analysis.words import code

FORMATS = ("sac-record",)
VERSION = 1


class _Call(Struct, gc=False):
    id: str
    name: str
    error: bool | None = None
    size: int | None = None
    declined: bool = False
    missed: bool = False


class _Message(Struct, gc=False):
    id: str
    text: str


class _Reply(Struct, gc=False):
    id: str = ""
    model: str = ""
    usage: Any = None


class _Line(Struct, gc=False):
    """A list of tools, or one event: a request to the model, its reply, a call or the outcome."""

    sac_record: int
    offer: str = ""
    tools: tuple[tuple[str, str], ...] | None = None  # server and name
    definitions: tuple[Json, ...] = ()
    conversation: str = ""
    time: float = 0.0
    labels: dict[str, str] | None = None
    step: int | None = None  # of a request; the same if it is sent again
    loaded: float = 1.0  # the share of the offered tools that a request holds or a server lists
    searches: int = 0  # so far, of which the first may be in a file that is read another time
    results: tuple[_Call, ...] = ()
    messages: tuple[_Message, ...] = ()
    reply: _Reply | None = None
    calls: tuple[_Call, ...] = ()
    outcome: float | None = None


def identify(record: Json) -> str | None:
    return FORMATS[0] if "sac_record" in record else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    offers: dict[str, dict[str, str]] = {}  # each name's server
    events: dict[str, list[_Line]] = defaultdict(list)
    shared: dict[Any, Any] = {}  # one copy of what many lines repeat
    for file in files:
        with reading.opened(file):
            for line in (line for batch in typed(file, _Line, reading) for line in batch):
                if line.sac_record > VERSION:
                    raise SacError(f"{code(file.name)} comes from a newer release. Upgrade SAC.")
                if line.tools is not None:
                    offers[line.offer] = {name: _server(own, name) for own, name in line.tools}
                    reading.define([_with_server(tool) for tool in line.definitions])
                elif line.conversation:
                    if line.labels:
                        line.labels = shared.setdefault(tuple(line.labels.items()), line.labels)
                    if line.reply:
                        line.reply.usage = tokens_in(line.reply.usage)
                    events[line.conversation].append(line)
    unions: dict[tuple[str, ...], tuple[dict[str, str], tuple[str, ...] | None]] = {}
    for name in list(events):
        lines = sorted(events.pop(name), key=attrgetter("time"))
        keys = tuple(dict.fromkeys(line.offer for line in lines if line.offer in offers))
        if keys not in unions:
            servers = {tool: server for key in keys for tool, server in offers[key].items()}
            ids = [tool_id(tool, server) for tool, server in servers.items()]
            unions[keys] = servers, reading.offer(ids) if keys else None
        conversation = _Conversation(name, *unions[keys])
        # A file that is given twice, under two names, repeats its lines.
        for line in {msgspec.json.encode(line): line for line in lines}.values():
            conversation.add(line)
        yield conversation.finished()


def _server(server: str, name: str) -> str:
    """The importer takes the server out of ``mcp__shop__find``."""
    return "" if name.startswith("mcp__") else server


def _with_server(tool: Json) -> Json:
    server = _server(word(tool, "server"), word(tool, "name"))
    return tool if server else {key: value for key, value in tool.items() if key != "server"}


class _Conversation:
    def __init__(self, name: str, servers: dict[str, str], offered: tuple[str, ...] | None) -> None:
        self._episode, self._servers = Episode(name, FORMATS[0], offered=offered), servers
        self._messages: dict[str, UserMessage] = {}
        self._latest: dict[str, tuple[Call, int | None]] = {}  # by id, with the step that ended it
        self._step = self._searches = self._searches_so_far = 0
        self._missed = False
        self._loaded: list[float] = []

    def add(self, line: _Line) -> None:
        episode = self._episode
        episode.time = episode.time or line.time or None
        episode.labels = (line.labels or {}) | episode.labels
        if line.offer:
            self._loaded.append(line.loaded)
        self._searches_so_far = max(self._searches_so_far, line.searches)
        if line.outcome is not None:
            episode.scores["reward"] = line.outcome
        if reply := line.reply:
            tokens = reply.usage or Tokens()
            episode.turns.append(Turn(reply.id, self._step, reply.model, line.time, *tokens))
            if reply.model:
                episode.labels.setdefault("model", reply.model)
        before = len(episode.calls)
        for logged in line.calls:
            self._latest[logged.id] = self._call(logged, line.time), None
        for logged in line.results:
            self._result(logged, line)
        self._step += len(episode.calls) > before
        for message in line.messages:
            if text := user_words(message.text):
                said = UserMessage(message.id, self._step, text, line.time)
                self._messages.setdefault(message.id, said)

    def finished(self) -> Episode:
        episode = self._episode
        if self._messages:
            episode.request, *episode.messages = self._messages.values()
            episode.task_text = episode.request.text
        episode.task_id = episode.labels.pop("task_id", "")
        searches = max(self._searches, self._searches_so_far)
        episode.labels |= {"sac_searches": str(searches), "sac_missed": str(int(self._missed))}
        if self._loaded:
            episode.labels["sac_loaded"] = f"{fmean(self._loaded):.3g}"
        return episode

    def _call(self, logged: _Call, time: float) -> Call:
        own = logged.id if is_unique(logged.id) else f"{time}:{logged.id}"
        call = Call(logged.name, self._step, self._servers.get(logged.name, ""), time=time, id=own)
        self._missed |= logged.missed
        if logged.name == SEARCH:
            self._searches += 1
        elif logged.name:
            self._episode.calls.append(call)
        return call

    def _result(self, logged: _Call, line: _Line) -> None:
        """Some servers reuse ids, so only a request that is sent again repeats a result."""
        call, ended = self._latest.get(logged.id, (None, None))
        repeats = ended is None or ended == line.step or is_unique(logged.id)
        if call is None or call.name != logged.name or not repeats:
            call = self._call(logged, line.time)
        self._latest[logged.id] = call, -1 if line.step is None else line.step
        call.declined |= logged.declined
        call.error = None if call.declined else call.error or logged.error
        call.result_size = call.result_size if logged.size is None else logged.size
