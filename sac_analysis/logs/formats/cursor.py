"""Cursor: the ``agent-transcripts`` in ``~/.cursor/projects``, and its CLI's ``stream-json``.

A transcript has no ids, results or usage, and only its file's name says which session it is.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

from sac_analysis.logs.files.documents import Row, records
from sac_analysis.logs.files.json_values import Json, at, mapping, objects, seconds, text, word
from sac_analysis.logs.formats.messages import Request, Result, Tokens, looks_like_call
from sac_analysis.logs.formats.reading import Reading, cannot_show_calls
from sac_analysis.logs.formats.sessions import Session, Sessions, spread_tokens
from sac_analysis.logs.records import Episode, SourceFile, Turn

FORMATS = ("cursor",)

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TIME = re.compile(r"<timestamp>\w+, ([^(<]{1,40}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)")
_DISPATCHERS = ("CallMcpTool", "CallDynamicTool")
_BUILT_IN = re.compile(r"[A-Z][A-Za-z]*")
_USAGE = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")


def identify(record: Json) -> str | None:
    if isinstance(record, Row):
        return None
    first = next(iter(_lines(record)), {})
    kind = word(record, "type")
    is_stream = "subtype" in record and (
        (kind == "tool_call" and isinstance(record.get("tool_call"), dict))
        or (kind == "system" and "apiKeySource" in record and "tools" not in record)
    )
    is_hook = "cursor_version" in record and "hook_event_name" in record
    return FORMATS[0] if is_stream or is_hook or _is_transcript(first) else None


def _lines(record: Json) -> list[Json]:
    return objects(record["messages"]) if record.keys() == {"messages"} else [record]


def _is_transcript(line: Json) -> bool:
    message = line.get("message")
    is_bare = isinstance(message, dict) and message.keys() == {"content"}
    return is_bare and "role" in line and "type" not in line


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    chats = _Chats(reading)
    for file in files:
        with reading.opened(file):
            chats.add_file(file)
    yield from chats.sessions.episodes(FORMATS[0])


class _Chats:
    def __init__(self, reading: Reading) -> None:
        self.sessions, self._reading = Sessions(reading), reading
        servers = {tool.rpartition("/")[0] for tool in reading.catalog} - {""}
        self._servers = sorted(servers, key=len, reverse=True)
        self._listed = {tool.rpartition("/")[2] for tool in reading.catalog}
        self._model, self._billed = "", 0  # of the stream's current run

    def add_file(self, file: SourceFile) -> None:
        path, thread = PurePath(file.name), ""
        name = _UUID.match(path.name)
        session = self.sessions[name[0]] if name else self.sessions.unnamed()
        if path.parent.name == "subagents":
            session.derived, thread = True, name[0] if name else "sub-agent"
            session.join(self.sessions[path.parent.parent.name])
        lines = (line for record in records(file, self._reading) for line in _lines(record))
        for number, line in enumerate(lines):
            if "hook_event_name" in line:
                fix = "Give the transcripts in `~/.cursor/projects` instead."
                raise cannot_show_calls([file], "SAC does not read Cursor's hook events", fix)
            if "role" in line:
                self._add_message(line, f"{thread[:8]}#{number}", session, thread)
            else:
                if named := word(line, "session_id"):
                    session = self.sessions[named]
                self._add_event(line, f"#{number}", session)

    def _add_message(self, line: Json, own: str, session: Session, thread: str) -> None:
        said = _said(line)
        if line["role"] == "user" and not thread:
            session.begin(_time(said))
            session.user(own, _query(said))
        for place, block in enumerate(objects(at(line, "message.content"))):
            if looks_like_call(word(block, "type")):
                call_id, name = word(block, "id") or str(place), word(block, "name")
                given = block.get("input")
                if name in _DISPATCHERS:
                    request = self._of_server(call_id, mapping(given), word(given, "toolName"))
                else:
                    builtin = bool(_BUILT_IN.fullmatch(name)) and name not in self._listed
                    request = Request(call_id, name, given, builtin=builtin)
                session.call(request, own, thread=thread)

    def _add_event(self, event: Json, own: str, session: Session) -> None:
        kind, time = word(event, "type"), seconds(event.get("timestamp_ms"))
        session.begin(time, word(event, "cwd"))
        if reply := word(event, "model_call_id"):
            session.turn(reply, self._model, time)
        if kind == "system":
            self._model, self._billed = word(event, "model"), len(session.events)
        elif kind == "user":
            session.user(f"{own}:{_said(event)[:8]}", _said(event))
        elif kind == "tool_call":
            request, ending = self._streamed(event)
            if request.id not in session.waiting:
                session.call(request, reply, time, place=(session.id, own, time))
            if event.get("subtype") == "completed":
                session.result(_result(request.id, ending), time)
        elif kind == "result" and (usage := mapping(event.get("usage"))):
            given, output, read, write = map(usage.get, _USAGE)
            used = Tokens.counted(given, output, read, write)
            if turns := [e for e in session.events[self._billed :] if isinstance(e, Turn)]:
                spread_tokens(used, turns)
            elif session.events[self._billed :]:
                session.turn(word(event, "request_id"), self._model, tokens=used)

    def _streamed(self, event: Json) -> tuple[Request, Json]:
        """A call lies under a key that gives its kind, such as ``readToolCall``."""
        call_id, held = (
            word(event, "call_id", "tool_call.toolCallId"),
            mapping(event.get("tool_call")),
        )
        key = next((key for key in held if key.endswith("ToolCall")), "function")
        call = mapping(held.get(key))
        given = at(call, "args", "arguments")
        if key == "mcpToolCall":
            request = self._of_server(call_id, mapping(given), word(given, "toolName", "name"))
        elif key == "function":
            request = Request(call_id, word(call, "name"), given)
        else:
            name = text(key.removesuffix("ToolCall"))
            request = Request(call_id, name[:1].upper() + name[1:], given, builtin=True)
        return request, mapping(call.get("result"))

    def _of_server(self, call_id: str, call: Json, name: str) -> Request:
        """The editor puts a server's scope before its name: ``user-``, ``project-0-app-``."""
        logged = word(call, "server", "namespace", "providerIdentifier", "serverIdentifier")
        given = at(call, "arguments", "args")
        if logged == "cursor":
            return Request(call_id, name, given, builtin=True)
        is_scoped = logged.startswith(("user-", "project-", "plugin-"))
        known = (
            s for s in self._servers if s == logged or (is_scoped and logged.endswith(f"-{s}"))
        )
        return Request(call_id, name, given, next(known, logged.removeprefix("user-")))


def _result(call_id: str, ending: Json) -> Result:
    """The one key of a result says how the call ended."""
    if "success" in ending:
        content: Any = at(ending, "success.content") or ending["success"]
        if isinstance(content, list):
            content = "".join(word(block, "text.text", "text") for block in objects(content))
        return Result(call_id, bool(at(ending, "success.isError")), content)
    cause = at(ending, "error.errorMessage", "error.error", "failure.stderr") or ending or None
    declined = "rejected" in ending or "permissionDenied" in ending
    return Result(call_id, True if ending else None, cause, declined)


def _said(line: Json) -> str:
    texts = (word(block, "text") for block in objects(at(line, "message.content")))
    return "\n".join(filter(None, texts))


def _query(said: str) -> str:
    return (said.partition("<user_query>")[2].partition("</user_query>")[0] or said).strip()


def _time(said: str) -> float | None:
    """From ``<timestamp>Monday, Mar 2, 2026, 9:05 AM (UTC-6)</timestamp>``."""
    if found := _TIME.search(said):
        offset = 3600 * int(found[3] or 0) + 60 * int(found[4] or 0)
        with suppress(ValueError):
            local = datetime.strptime(found[1], "%b %d, %Y, %I:%M %p").replace(tzinfo=UTC)
            return local.timestamp() + (offset if found[2] == "-" else -offset)
    return None
