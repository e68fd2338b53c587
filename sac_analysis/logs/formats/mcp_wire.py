"""MCP traffic: JSON-RPC messages, bare, wrapped by a recorder, or in a client's text log."""

import re
from collections import Counter, defaultdict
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
from sac_analysis.logs.formats.messages import Request, Result
from sac_analysis.logs.formats.reading import Reading, cannot_show_calls, digest
from sac_analysis.logs.records import Call, Episode, SourceFile

FORMATS = ("mcp",)

_WRAPPERS = ("request", "response", "message", "payload", "data", "body", "msg")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(Z|[+-]\d\d:\d\d)?")
# Claude Desktop puts the server's name and the level in brackets, in either order.
_SERVER = re.compile(
    r"\[(?!(?:info|debug|warn|error)\])([^\[\]]{1,100})\](?: \[\w+\])? Message from"
)
# Its later versions log a request's method, and leave out the parameters.
_REDACTED = re.compile(r'Message from client: method="([^"]+)"')


def identify(record: Json) -> str | None:
    """A file with a ``tools/list`` result and no more is a catalog."""
    methods = (word(message, "method") for message, _ in _messages(record))
    return FORMATS[0] if any(name in ("initialize", "tools/call") for name in methods) else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    named: Counter[bool] = Counter()
    for file in files:
        started: list[_Connection] = []
        uses: Counter[str] = Counter()
        current: dict[tuple[str, str], _Connection] = {}
        with reading.opened(file):
            for record in records(file, reading):
                for message, wrapper in _messages(record):
                    server = (_SERVER.search(word(wrapper, "prefix")) or ("", ""))[1]
                    key = server, word(wrapper, "session_id", "sessionId")
                    restarts = message.get("method") == "initialize" and key in current
                    if key not in current or (restarts and current[key].in_use):
                        current[key] = _Connection(*key, reading)
                        started.append(current[key])
                    current[key].add(message, wrapper)
        for connection in started:
            uses[name := connection.name()] += 1
            connection.episode.id = name if uses[name] == 1 else f"{name}#{uses[name]}"
            named.update(bool(call.name) for call in connection.episode.calls)
            yield connection.episode
    if named[False] > named[True]:
        cause = f"{named[False]:,} of {named.total():,} calls were logged without the tool's name"
        raise cannot_show_calls(files, cause, "Record the traffic itself, with its parameters.")


def _messages(record: Json) -> Iterator[tuple[Json, Json]]:
    """Each message, with the record around it."""
    if "jsonrpc" in record:
        yield record, record
        return
    if "message" not in record and (redacted := _REDACTED.search(word(record, "prefix"))):
        yield {"method": redacted[1]}, record
    for inner in objects(at(record, "interactions", "messages")):
        yield from _messages(inner)
    for key in _WRAPPERS:
        if "jsonrpc" in (message := mapping(record.get(key))):
            yield message, record


def _time(wrapper: Json) -> float | None:
    stamp = _TIME.search(word(wrapper, "prefix"))
    return seconds(stamp[0] if stamp else at(wrapper, "timestamp", "time", "ts"))


class _Connection:
    def __init__(self, server: str, session: str, reading: Reading) -> None:
        self.episode, self.in_use = Episode("", FORMATS[0]), False
        self._server, self._session, self._reading = server, session, reading
        self._content = ""  # a digest of its messages, while they have no time
        # Either side numbers its own requests, and some never move on: the latest is answered.
        self._waiting: dict[str, list[Call | None]] = defaultdict(list)

    def name(self) -> str:
        """Its session's id, or else one made from its server and start, or from its messages."""
        return self._session or digest(self._server, self.episode.time or self._content)

    def add(self, message: Json, wrapper: Json) -> None:
        time, method = _time(wrapper), word(message, "method")
        self.episode.time = self.episode.time or time
        self.in_use |= method in ("initialize", "tools/call")
        if not self.episode.time:
            self._content = digest(self._content, method, at(message, "params", "result"))
        if method:
            call = self._call(message, time) if method == "tools/call" else None
            if "id" in message:
                self._waiting[word(message, "id")].append(call)
            return
        result, waiting = mapping(message.get("result")), self._waiting[word(message, "id")]
        if waiting and (call := waiting.pop()):
            error = bool(result.get("isError") or message.get("error"))
            self._reading.answer(call, Result("", error, at(message, "error.message", "result")))
            call.latency_ms = number(wrapper.get("latency_ms")) or milliseconds(call.time, time)
        elif listed := objects(result.get("tools")):
            server = {"server": self._server} if self._server else {}
            names = self._reading.define([tool | server for tool in listed])
            self.episode.offered = self._reading.offer(self.episode.offered, names)

    def _call(self, message: Json, time: float | None) -> Call:
        calls, params = self.episode.calls, mapping(message.get("params"))
        if calls and ("inputResponses" in params or "requestState" in params):
            return calls[-1]  # The server asked for more input, and this is the same call again.
        call_id = f"{time}:{word(message, 'id')}" if time else word(message, "id")
        request = Request(call_id, word(params, "name"), params.get("arguments"), self._server)
        calls.append(self._reading.call(request, len(calls)))
        calls[-1].time = time
        return calls[-1]
