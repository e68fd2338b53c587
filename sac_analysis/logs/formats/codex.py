"""Codex: the rollouts in ``~/.codex/sessions``, and the output of ``codex exec --json``.

In a rollout a call is a response item, an end event, or both under one id. A tool that ran inside
a script has only the event. Only the fields declared here are decoded.
"""

import re
from collections.abc import Iterator, Sequence
from sys import intern
from typing import Any

from msgspec import Raw, Struct

from sac_analysis.logs.files.documents import typed
from sac_analysis.logs.files.json_values import Json, at, number, objects, seconds, text, word
from sac_analysis.logs.formats.messages import (
    Count,
    Request,
    Result,
    Tokens,
    as_json,
    result_text,
    value_of,
)
from sac_analysis.logs.formats.reading import Reading, is_unique
from sac_analysis.logs.formats.sessions import Sessions
from sac_analysis.logs.records import Call, Episode, SourceFile

FORMATS = ("codex",)

_LINES = ("session_meta", "response_item", "event_msg", "turn_context")
_CONTEXT = ("<", "# AGENTS.md")  # what Codex itself sends in the user's name
_EXIT = re.compile(r'(?:exited with code|Exit code:|"exit_code":) ?(-?\d+)')
_SHELLS = {"exec_command", "write_stdin", "shell", "shell_command", "local_shell", "apply_patch"}
_HEADER = 160  # characters at either end of an output, in which Codex gives the exit code
_SCRIPTS = ("exec", "js_repl")  # tools whose code calls other tools
# The built-in tool behind each type of item, and the field with its arguments.
_ITEMS = {
    "commandexecution": ("exec_command", "command"),
    "filechange": ("apply_patch", "changes"),
    "websearch": ("web_search", "query"),
    "todolist": ("update_plan", "items"),
}
_SKILL = re.compile(rb"[\w.-]{1,64}")
_INVOCABLE = re.compile(r"^- ([\w:.-]+): .*/SKILL\.md\)$", re.MULTILINE)


class _Usage(Struct, gc=False):
    input_tokens: Count = None  # with the cached ones
    cached_input_tokens: Count = None
    cache_write_input_tokens: Count = None
    output_tokens: Count = None  # with reasoning

    def tokens(self) -> Tokens:
        return Tokens.counted(
            self.input_tokens,
            self.output_tokens,
            self.cached_input_tokens,
            self.cache_write_input_tokens,
            whole=True,
        )


class _Info(Struct, gc=False):
    total_token_usage: _Usage | None = None
    last_token_usage: _Usage | None = None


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
    output: Any = None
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
    status: Raw = Raw()
    info: _Info | None = None


class _Line(_Item, gc=False):
    """Early versions wrote items without this envelope, so it has their fields too."""

    timestamp: str | None = None
    payload: _Item | None = None
    # Of `codex exec --json`:
    thread_id: str | None = None
    usage: _Usage | None = None


def identify(record: Json) -> str | None:
    is_early = "record_type" in record or {"id", "timestamp", "instructions"} <= record.keys()
    is_line = word(record, "type") in _LINES and isinstance(record.get("payload"), dict)
    is_line |= word(record, "type") == "thread.started" and "thread_id" in record
    return FORMATS[0] if is_line or (is_early and len(record) <= 4) else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    rollouts, printed = Sessions(reading), Sessions(reading)
    for file in files:
        with reading.opened(file):
            rollout = _Rollout(rollouts, printed, reading)
            for lines in typed(file, _Line, reading):
                rollout.add(lines)
    # A thread's rollout holds all that its printed events do, under other ids.
    yield from (episode for episode in printed.episodes(FORMATS[0]) if episode.id not in rollouts)
    yield from rollouts.episodes(FORMATS[0])


class _Rollout:
    """The state of reading one file."""

    def __init__(self, sessions: Sessions, printed: Sessions, reading: Reading) -> None:
        self._sessions, self._printed, self._reading = sessions, printed, reading
        self._session = sessions.unnamed()
        self._calls: dict[str, Call] = {}  # An end event may come long after the output.
        self._script = ""  # the id of the running script's call
        self._last = 0  # a hash of the calls so far
        self._lineage = self._session.id  # the session that a fork's copied lines came from
        self._model = self._thread = self._said = ""
        self._n_said = 0
        self._own_tools: tuple[str, ...] = ()

    def add(self, lines: list[_Line]) -> None:
        for line in lines:
            item = line.payload or line
            if adder := _ADDERS.get(item.type or line.type):
                adder(self, item, seconds(line.timestamp))
            elif "." in line.type:
                self._add_printed(line)
            elif line.type == "response_item" and item.type.endswith("_call"):
                self._add_request(item, seconds(line.timestamp))

    def _begin(self, meta: _Item, time: float | None) -> None:
        if not (name := meta.id):
            return
        session = self._session = self._sessions[name]
        session.begin(time, text(value_of(meta.cwd)))
        spawner = word(value_of(meta.source), "subagent.thread_spawn.parent_thread_id")
        for parent in filter(None, (meta.forked_from_id, meta.parent_thread_id, spawner)):
            session.derived = True
            session.join(self._sessions[parent])
        if spawner or meta.parent_thread_id:
            self._thread = self._thread or name
        self._own_tools = self._reading.define(value_of(meta.dynamic_tools)) or ()
        self._lineage = meta.forked_from_id or name
        self._last = hash(self._lineage)

    def _add_settings(self, item: _Item, _: float | None) -> None:
        self._model = intern(item.model or self._model)
        if self._model and not self._thread:
            self._session.labels.setdefault("model", self._model)

    def _add_compaction(self, _item: _Item, _: float | None) -> None:
        self._session.compacted(self._thread)

    def _add_usage(self, event: _Item, time: float | None) -> None:
        """The event is sent again with each change of rate limits. The running total tells."""
        if event.info and (usage := event.info.last_token_usage) and any(tokens := usage.tokens()):
            total = (event.info.total_token_usage or usage).tokens()
            turn_id = f"{self._lineage}:{sum(total)}:{tokens.output}"
            self._session.turn(turn_id, self._model, time, tokens, self._thread)

    def _add_message(self, item: _Item, time: float | None) -> None:
        """The user's message is written twice: as an item, and as an event."""
        if item.role == "assistant":
            self._said = ""
            return
        texts = [word(part, "text") for part in objects(value_of(item.content))]
        for context in (said for said in texts if said.startswith(_CONTEXT)):
            self._session.can_invoke("skill", _INVOCABLE.findall(context))
        said = text(value_of(item.message)) or "\n".join(
            said for said in texts if not said.startswith(_CONTEXT)
        )
        if item.role in ("user", None) and said and said != self._said and not self._thread:
            self._said, self._n_said = said, self._n_said + 1
            self._session.user(f"{self._lineage}:{self._n_said}:{len(said)}", said, time)

    def _add_request(self, item: _Item, time: float | None) -> None:
        name = item.name or item.type.removesuffix("_call")
        if not item.name and name in ("function", "custom_tool"):
            name = ""
        elif item.namespace and item.namespace.startswith("mcp__"):
            name = f"{item.namespace.rstrip('_')}__{name.lstrip('_')}"
        builtin = "__" not in name and name not in self._own_tools
        arguments = item.arguments or item.input or item.action
        call = self._add_call(
            Request(item.call_id or "", intern(name), arguments, "", builtin), time
        )
        if name != "apply_patch" and (end := bytes(arguments).find(b"/SKILL.md")) > 0:
            folder = bytes(arguments)[:end].rpartition(b"/")[2]  # It uses a skill by reading it.
            call.invokes = f"skill:{folder.decode()}" if _SKILL.fullmatch(folder) else ""
        if name in _SCRIPTS:
            self._script = item.call_id or ""

    def _add_call(self, request: Request, time: float | None) -> Call:
        """A call with no id, or a short one that may be reused, is known by those before it."""
        self._said = ""
        if is_unique(request.id):
            self._last = hash(request.id)
        else:
            arguments = as_json(request.arguments or None)
            self._last = hash((self._last, request.id, request.name, arguments))
        call = self._session.call(request, "", time, self._thread, place=self._last)
        self._calls[request.id] = call
        return call

    def _add_output(self, item: _Item, time: float | None) -> None:
        call_id, error, said = item.call_id or "", None, result_text(item.output)
        if (call := self._calls.get(call_id)) and call.error is None and call.name in _SHELLS:
            status = _EXIT.search(said, 0, _HEADER) or _EXIT.search(said, len(said) - _HEADER)
            error = status[1] != "0" if status else None
        self._session.result(Result(call_id, error, said), time)
        if call_id == self._script:
            self._script = ""

    def _add_end(self, event: _Item, time: float | None) -> None:
        call_id = event.call_id or ""
        if event.invocation:
            result = value_of(event.result)
            error = bool(at(result, "Ok.isError", "Ok.is_error") or at(result, "Err") is not None)
            ended = Result(call_id, error, at(result, "Err", "Ok"))
            self._add_mcp_end(value_of(event.invocation), ended, value_of(event.duration), time)
        elif call := self._calls.get(call_id):
            error = bool(event.exit_code) or event.success is False
            self._reading.answer(
                call, Result(call_id, error, None, value_of(event.status) == "declined")
            )

    def _add_completed(self, event: _Item, time: float | None) -> None:
        self._add_item(value_of(event.item), time, is_new=bool(self._script))

    def _add_item(self, item: Any, time: float | None, is_new: bool) -> None:
        """``is_new`` says that no response item stands for a built-in tool's call."""
        kind, call_id = word(item, "type").lower().replace("_", ""), word(item, "id")
        status = word(item, "status")
        error = status == "failed" or bool(at(item, "result.isError") or at(item, "exit_code"))
        content = at(item, "error.message", "result", "aggregated_output")
        ended = Result(
            call_id, None if status in ("", "in_progress") else error, content, status == "declined"
        )
        if kind == "mcptoolcall":
            self._add_mcp_end(item, ended, at(item, "duration"), time)
        elif call := self._calls.get(call_id):
            self._reading.answer(call, ended)
        elif is_new and (kind in _ITEMS or kind.endswith("toolcall")):
            name, field = _ITEMS.get(kind, (word(item, "tool"), "arguments"))
            arguments = {field: item.get(field)}
            call = self._add_call(
                Request(call_id, name, arguments, "", kind != "dynamictoolcall"), time
            )
            self._reading.answer(call, ended)

    def _add_mcp_end(
        self, invocation: Any, ended: Result, duration: Any, time: float | None
    ) -> None:
        """The event has the server's and the tool's own names, where the item has cleaned ones."""
        tool, server = word(invocation, "tool"), word(invocation, "server")
        call = self._calls.get(ended.id)
        if call is None or (call.builtin and call.name != tool):
            call = self._add_call(
                Request(ended.id, tool, at(invocation, "arguments"), server), time
            )
        elif "__" in call.name and tool:  # Not one that a dispatcher's argument has named.
            call.name, call.server = tool, server
        self._reading.answer(call, ended)
        if (whole := number(at(duration, "secs"))) is not None:
            call.latency_ms = whole * 1e3 + (number(at(duration, "nanos")) or 0) / 1e6
        if ended.error is not None:
            self._calls.pop(ended.id)
            if not self._script:  # One reply of the model made all of a script's calls.
                self._session.end_step()

    def _add_printed(self, line: _Line) -> None:
        """An event of ``codex exec --json``, whose usage is the thread's running total."""
        if line.type == "thread.started" and line.thread_id:
            self._session, self._calls = self._printed[line.thread_id], {}
            self._last = hash(line.thread_id)
        elif line.type == "turn.completed" and line.usage:
            self._session.turn(self._session.id, tokens=line.usage.tokens())
        elif line.type in ("item.started", "item.completed"):
            self._add_item(value_of(line.item), None, is_new=True)
            if line.type == "item.completed":
                self._session.end_step()


_REQUESTS = ("function", "custom_tool", "local_shell", "web_search")  # and any other `_call` item
_ADDERS = {
    "": _Rollout._begin,
    "session_meta": _Rollout._begin,
    "turn_context": _Rollout._add_settings,
    "message": _Rollout._add_message,
    "user_message": _Rollout._add_message,
    "token_count": _Rollout._add_usage,
    "compacted": _Rollout._add_compaction,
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
