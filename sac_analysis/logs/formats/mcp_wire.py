"""MCP traffic: JSON-RPC messages, bare, wrapped by a recorder, or in a client's text log."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sac_analysis.logs.files.documents import records
from sac_analysis.logs.files.json_values import (
    Json,
    at,
    mapping,
    milliseconds,
    number,
    objects,
    seconds,
    word,
)
from sac_analysis.logs.formats.messages import Request
from sac_analysis.logs.formats.reading import Reading
from sac_analysis.logs.records import Call, Episode, SourceFile

FORMATS = ("mcp",)

_WRAPPERS = ("request", "response", "message", "payload", "data", "body", "msg")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(Z|[+-]\d\d:\d\d)?")
# Claude Desktop puts the server's name and the level in brackets, in either order.
_SERVER = re.compile(
    r"\[(?!(?:info|debug|warn|error)\])([^\[\]]{1,100})\](?: \[\w+\])? Message from"
)


def identify(record: Json) -> str | None:
    """A file with a ``tools/list`` result and no more is a catalog."""
    methods = (word(message, "method") for message, _ in _messages(record))
    return FORMATS[0] if any(name in ("initialize", "tools/call") for name in methods) else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    for file in files:
        started: list[_Connection] = []
        current: dict[tuple[str, str], _Connection] = {}
        with reading.opened(file):
            for record in records(file, reading):
                for message, wrapper in _messages(record):
                    server = (_SERVER.search(word(wrapper, "prefix")) or ("", ""))[1]
                    key = server, word(wrapper, "session_id", "sessionId")
                    restarts = message.get("method") == "initialize" and key in current
                    if key not in current or (restarts and current[key].in_use):
                        name = f"{file.name}:{len(started) + 1:06}"
                        current[key] = _Connection(name, server, reading)
                        started.append(current[key])
                    current[key].add(message, wrapper)
        yield from (connection.episode for connection in started)


def _messages(record: Json) -> Iterator[tuple[Json, Json]]:
    """Each message, with the record around it."""
    if "jsonrpc" in record:
        yield record, record
        return
    for inner in objects(at(record, "interactions", "messages")):
        yield from _messages(inner)
    for key in _WRAPPERS:
        if "jsonrpc" in (message := mapping(record.get(key))):
            yield message, record


def _time(wrapper: Json) -> float | None:
    stamp = _TIME.search(word(wrapper, "prefix"))
    return seconds(stamp[0] if stamp else at(wrapper, "timestamp", "time", "ts"))


class _Connection:
    def __init__(self, name: str, server: str, reading: Reading) -> None:
        self.episode, self.in_use = Episode(name, FORMATS[0]), False
        self._server, self._reading = server, reading
        # Either side numbers its own requests, and some never move on: the latest is answered.
        self._waiting: dict[str, list[Call | None]] = defaultdict(list)

    def add(self, message: Json, wrapper: Json) -> None:
        time, method = _time(wrapper), word(message, "method")
        self.episode.time = self.episode.time or time
        self.in_use |= method in ("initialize", "tools/call")
        if method:
            call = (
                self._call(mapping(message.get("params")), time) if method == "tools/call" else None
            )
            if "id" in message:
                self._waiting[word(message, "id")].append(call)
            return
        result, waiting = mapping(message.get("result")), self._waiting[word(message, "id")]
        if waiting and (call := waiting.pop()):
            call.error = bool(result.get("isError") or message.get("error"))
            call.latency_ms = number(wrapper.get("latency_ms")) or milliseconds(call.time, time)
        elif listed := objects(result.get("tools")):
            server = {"server": self._server} if self._server else {}
            names = self._reading.define([tool | server for tool in listed])
            self.episode.offered = self._reading.offer(self.episode.offered, names)

    def _call(self, params: Json, time: float | None) -> Call | None:
        calls = self.episode.calls
        if calls and ("inputResponses" in params or "requestState" in params):
            return calls[-1]  # The server asked for more input, and this is the same call again.
        if not (name := word(params, "name")):
            return None
        request = Request("", name, params.get("arguments"), self._server)
        calls.append(self._reading.call(request, len(calls)))
        calls[-1].time = time
        return calls[-1]
