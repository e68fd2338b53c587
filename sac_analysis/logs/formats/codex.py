"""Codex: the rollouts in ``~/.codex/sessions``.

A call is a response item, an end event, or both under one id. A tool that ran inside a script has
only the event. Only the fields declared here are decoded.
"""

import json
import re
from collections.abc import Iterator, Sequence
from sys import intern
from typing import Any

from msgspec import Raw, Struct

from sac_analysis.logs.files.documents import typed
from sac_analysis.logs.files.json_values import (
    Json,
    at,
    milliseconds,
    number,
    objects,
    parse,
    seconds,
    text,
    word,
)
from sac_analysis.logs.formats.reading import Reading, is_unique
from sac_analysis.logs.formats.sessions import Sessions
from sac_analysis.logs.records import Call, Episode, SourceFile

FORMATS = ("codex",)

_LINES = ("session_meta", "response_item", "event_msg", "turn_context")
_CONTEXT = ("<", "# AGENTS.md")  # what Codex itself sends in the user's name
_EXIT = re.compile(rb'code(?:(?<=exited with code)|(?<=Exit code):|(?<=exit_code)\\":) ?(-?\d+)')
_SHELLS = {"exec_command", "write_stdin", "shell", "shell_command", "local_shell", "apply_patch"}
_HEADER = 160  # bytes at either end of an output, in which Codex gives the exit code


class _Item(Struct, gc=False):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    role: str | None = None
    model: str | None = None
    exit_code: int | None = None
    success: bool | None = None
    arguments: Raw = Raw()
    input: Raw = Raw()
    action: Raw = Raw()
    output: Raw = Raw()
    content: Raw = Raw()
    message: Raw = Raw()
    invocation: Raw = Raw()
    result: Raw = Raw()
    duration: Raw = Raw()
    item: Raw = Raw()
    cwd: Raw = Raw()
    source: Raw = Raw()
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    dynamic_tools: Raw = Raw()


class _Line(_Item, gc=False):
    """Early versions wrote items without this envelope, so it has their fields too."""

    timestamp: str | None = None
    payload: _Item | None = None


def identify(record: Json) -> str | None:
    is_early = "record_type" in record or {"id", "timestamp", "instructions"} <= record.keys()
    is_line = word(record, "type") in _LINES and isinstance(record.get("payload"), dict)
    return FORMATS[0] if is_line or (is_early and len(record) <= 4) else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    sessions = Sessions()
    for file in files:
        with reading.opened(file):
            rollout = _Rollout(file.name, sessions, reading)
            for lines in typed(file, _Line, reading):
                rollout.add(lines)
    yield from sessions.episodes(FORMATS[0], reading)


def _value(raw: Raw) -> Any:
    return parse(bytes(raw)) if raw else None


class _Rollout:
    def __init__(self, name: str, sessions: Sessions, reading: Reading) -> None:
        self._sessions, self._reading, self._session = sessions, reading, sessions[name]
        self._waiting: dict[str, Call] = {}
        self._turn: int | None = None  # None after an output, when the next call starts a turn
        self._last = 0  # the key of the last call
        self._own_tools: tuple[str, ...] = ()

    def add(self, lines: list[_Line]) -> None:
        for line in lines:
            item = line.payload or line
            if adder := _ADDERS.get(item.type or line.type):
                adder(self, item, line.timestamp)

    def _add_settings(self, item: _Item, _: str | None) -> None:
        if item.model:
            self._session.labels.setdefault("model", item.model)

    def _begin(self, meta: _Item, timestamp: str | None) -> None:
        if not (name := meta.id):
            return
        time = seconds(timestamp)
        session = self._session = self._sessions[name]
        session.start = min(filter(None, (session.start, time)), default=None)
        session.work_in(text(_value(meta.cwd)))
        spawner = word(_value(meta.source), "subagent.thread_spawn.parent_thread_id")
        for parent in filter(None, (meta.forked_from_id, meta.parent_thread_id, spawner)):
            session.derived = True
            session.join(self._sessions[parent])
        self._own_tools = self._reading.define(_value(meta.dynamic_tools)) or ()
        self._last = hash(meta.forked_from_id or name)

    def _add_message(self, item: _Item, _: str | None) -> None:
        if item.role == "assistant":
            self._session.answered = True
        elif item.role in ("user", None):
            self._turn = None
            if not self._session.request:
                texts = (word(part, "text") for part in objects(_value(item.content)))
                said = "\n".join(said for said in texts if not said.startswith(_CONTEXT))
                self._session.request = text(_value(item.message)) or said

    def _add_request(self, item: _Item, timestamp: str | None) -> None:
        name = item.name or item.type.removesuffix("_call")
        if item.namespace and item.namespace.startswith("mcp__"):
            name = f"{item.namespace.rstrip('_')}__{name.lstrip('_')}"
        call = Call(intern(name), 0, builtin="__" not in name and name not in self._own_tools)
        arguments = bytes(item.arguments or item.input or item.action)
        self._add_call(call, item.call_id or "", arguments, timestamp)

    def _add_call(self, call: Call, call_id: str, arguments: bytes, timestamp: str | None) -> None:
        """A call with no id, or a short one that may be reused, is known by those before it."""
        place = 0 if is_unique(call_id) else self._last
        key = self._last = hash((place, call_id, call.name, arguments))
        call.step = self._turn = self._turn or key
        call.time, self._waiting[call_id] = seconds(timestamp), call
        if (seen := self._sessions.seen.get(key)) is not None:
            self._session.join(seen)
            return
        self._reading.scan(arguments)
        if self._reading.dispatch:
            self._reading.redirect(call, arguments)
        self._session.calls.append(call)
        self._sessions.seen[key] = self._session

    def _add_output(self, item: _Item, timestamp: str | None) -> None:
        self._turn = None
        if call := self._waiting.get(item.call_id or ""):
            if call.latency_ms is None:
                call.latency_ms = milliseconds(call.time, seconds(timestamp))
            if call.error is None and call.name in _SHELLS:
                status = _EXIT.search(item.output, 0, _HEADER)
                status = status or _EXIT.search(item.output, len(item.output) - _HEADER)
                call.error = status[1] != b"0" if status else None

    def _add_end(self, event: _Item, timestamp: str | None) -> None:
        if event.invocation:
            result = _value(event.result)
            error = bool(at(result, "Ok.isError", "Ok.is_error") or at(result, "Err") is not None)
            ended = _value(event.invocation), _value(event.duration)
            self._add_mcp_end(event.call_id or "", *ended, error, timestamp)
        elif call := self._waiting.get(event.call_id or ""):
            call.error = bool(event.exit_code) or event.success is False

    def _add_completed(self, event: _Item, timestamp: str | None) -> None:
        item = _value(event.item)
        error = word(item, "status") in ("failed", "declined") or bool(at(item, "result.isError"))
        if word(item, "type") == "McpToolCall":
            self._add_mcp_end(word(item, "id"), item, at(item, "duration"), error, timestamp)
        elif at(item, "status") and (call := self._waiting.get(word(item, "id"))):
            call.error = error

    def _add_mcp_end(
        self, call_id: str, invocation: Any, duration: Any, error: bool, timestamp: str | None
    ) -> None:
        """The event has the server's and the tool's own names, where the item has cleaned ones."""
        if not (tool := word(invocation, "tool")):
            return
        server, arguments = word(invocation, "server"), invocation.get("arguments")
        call = self._waiting.get(call_id)
        if call is None or (call.builtin and call.name != tool):
            call = Call(tool, 0, server)
            self._add_call(call, call_id, json.dumps(arguments).encode(), timestamp)
        elif "__" in call.name:  # Not one that a dispatcher's argument has named.
            call.name, call.server = tool, server
        del self._waiting[call_id]
        call.error = error
        if (whole := number(at(duration, "secs"))) is not None:
            call.latency_ms = whole * 1e3 + (number(at(duration, "nanos")) or 0) / 1e6
        self._turn = None


_REQUESTS = (
    "function",
    "custom_tool",
    "local_shell",
    "web_search",
    "tool_search",
    "image_generation",
)
_ADDERS = {
    "": _Rollout._begin,
    "session_meta": _Rollout._begin,
    "turn_context": _Rollout._add_settings,
    "message": _Rollout._add_message,
    "user_message": _Rollout._add_message,
    "item_completed": _Rollout._add_completed,
    **{f"{kind}_call": _Rollout._add_request for kind in _REQUESTS},
    **{
        f"{kind}_output": _Rollout._add_output
        for kind in ("function_call", "custom_tool_call", "tool_search")
    },
    **{
        f"{kind}_end": _Rollout._add_end
        for kind in ("mcp_tool_call", "exec_command", "patch_apply")
    },
}
