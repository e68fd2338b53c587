"""Claude Code: the transcripts in ``~/.claude/projects``, ``stream-json`` output, hooks' events.

These folders run to gigabytes. Only the fields declared here are decoded; the parser passes over
the rest.
"""

import re
from collections.abc import Iterator, Sequence
from sys import intern
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from sac_analysis.logs.files.documents import Row, typed
from sac_analysis.logs.files.json_values import Json, at, mapping, seconds, text, word
from sac_analysis.logs.formats.messages import (
    Count,
    Request,
    Result,
    Tokens,
    looks_like_call,
    value_of,
)
from sac_analysis.logs.formats.reading import Reading, digest, is_unique
from sac_analysis.logs.formats.sessions import Session, Sessions, called_tools
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("claude-code",)

# Lines of files that hold no calls, with a key of each. `started` opens a workflow's journal.
_BOOKKEEPING = {"summary": "leafUuid", "file-history-snapshot": "messageId", "started": "agentId"}
_COMMAND = re.compile(r"<command-(?:name|args)>([^<]*)")
_ASIDES = (
    "<ide_", "<local-command-", "<bash-", "<task-notification>", "[Request interrupted",
)  # fmt: skip
_NO_MODEL = "<synthetic>"  # a notice that the client wrote in the model's name
_HOOK_ENDS = ("PostToolUse", "PostToolUseFailure", "PermissionDenied")


class _Block(Struct, gc=False):
    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Raw = Raw()
    text: Raw = Raw()
    tool_use_id: str | None = None
    is_error: bool | None = None
    content: Any = None


class _Lifetimes(Struct, gc=False):
    ephemeral_1h_input_tokens: Count = None


class _Usage(Struct, gc=False):
    input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_read_input_tokens: Count = None
    output_tokens: Count = None
    cache_creation: _Lifetimes | None = None


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[_Block] | str | None = None
    usage: _Usage | None = None
    parts: Raw = Raw()  # Other clients copy these lines, with Gemini's messages inside.


class _Attachment(Struct, gc=False, rename="camel"):
    type: str = ""
    added_names: list[str] = []
    added_types: list[str] = []
    names: Raw = Raw()


class _Progress(Struct, gc=False):
    type: str = ""
    agentId: str | None = None
    message: Raw = Raw()


class _Line(Struct, gc=False):
    type: str = ""
    subtype: str | None = None
    sessionId: str | None = None
    session_id: str | None = None
    uuid: str | None = None
    timestamp: str | float | None = None
    isSidechain: bool | None = None
    agentId: str | None = None
    parent_tool_use_id: str | None = None
    parentToolUseID: str | None = None
    isMeta: bool | None = None
    isCompactSummary: bool | None = None
    forkedFrom: Raw = Raw()
    cwd: Raw = Raw()
    message: _Message | str | None = None
    attachment: _Attachment | None = None
    data: _Progress | None = None
    # The first line of stream-json:
    tools: list[str] | None = None
    skills: Raw = Raw()
    agents: Raw = Raw()
    # A hook's input:
    hook_event_name: str | None = None
    agent_id: str | None = None
    tool_name: str | None = None
    tool_use_id: str | None = None
    tool_input: Raw = Raw()
    tool_response: Raw = Raw()
    error: Raw = Raw()
    prompt: Raw = Raw()

    def thread(self) -> str:
        if not (self.isSidechain or self.parent_tool_use_id):
            return ""
        return intern(self.agentId or self.parent_tool_use_id or "sub-agent")


def identify(record: Json) -> str | None:
    if isinstance(record, Row) or "parts" in mapping(record.get("message")):
        return None
    kind = word(record, "type")
    in_session = ("sessionId" in record and kind) or (
        "session_id" in record
        and any(key in record for key in ("parent_tool_use_id", "mcp_servers", "hook_event_name"))
    )
    is_ours = "uuid" in record or "message" in record or "session_id" in record or "-" in kind
    return FORMATS[0] if (in_session and is_ours) or _BOOKKEEPING.get(kind) in record else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    transcripts = _Transcripts(reading)
    for file in files:
        with reading.opened(file):
            transcripts.begin_file()
            for lines in typed(file, _Line, reading):
                transcripts.add(lines)
    for session in transcripts.deferring:
        _note_loaded(session)
    # A session's transcript holds all that its hooks saw.
    transcribed = {name for name, session in transcripts.sessions.items() if session.start}
    yield from (e for e in transcripts.hooked.episodes(FORMATS[0]) if e.id not in transcribed)
    yield from transcripts.sessions.episodes(FORMATS[0])


class _Transcripts:
    def __init__(self, reading: Reading) -> None:
        self.sessions, self._reading = Sessions(reading), reading
        self.hooked = Sessions(reading)
        self.deferring: dict[Session, None] = {}
        self._by_first_line: dict[str, Session] = {}
        self._last_reply: object = None

    def begin_file(self) -> None:
        self.session = self.sessions.unnamed()
        self._last_hooked: dict[Session, str] = {}  # the id of each one's last call or prompt

    def add(self, lines: list[_Line]) -> None:
        session = self.session
        for line in lines:
            if (name := line.sessionId or line.session_id) != session.id and name:
                session = self.session = self.sessions[name]
            if type(message := line.message) is _Message:
                self._add_message(line, message, session)
            elif line.hook_event_name and name:
                self._add_hook_event(line, self.hooked[name])
            else:
                self._add_other(line, session)

    def _add_message(self, line: _Line, message: _Message, session: Session) -> None:
        time = seconds(line.timestamp)
        thread = line.thread() if line.isSidechain or line.parent_tool_use_id else ""
        reply = message.id or line.uuid or ""
        if not thread:
            if session.start is None:
                self._begin(line, session, time)
            session.end = time or session.end
        # Each block of a reply has a line, which repeats the usage.
        if line.type == "assistant" and self._last_reply != (reply, message.usage, session):
            self._last_reply = reply, message.usage, session
            model = "" if message.model == _NO_MODEL else intern(message.model or "")
            session.turn(reply, model, time, _tokens(message.usage), thread)
        if message.parts and b'"functionCall"' in bytes(message.parts):
            self._reading.unnamed(bytes(message.parts).count(b'"functionCall"'))
        has_text = type(message.content) is str
        for block in message.content if type(message.content) is list else ():
            if block.tool_use_id:
                session.result(Result(block.tool_use_id, bool(block.is_error), block.content), time)
            elif block.text:
                has_text = True
            elif looks_like_call(block.type):
                own = line.uuid if is_unique(line.uuid or "") else (session.id, line.uuid)
                request = _request(block.id, block.name, block.input)
                session.call(request, reply, time, thread, (own, time))
        if (
            has_text
            and line.type == "user"
            and not (thread or line.isMeta or line.isCompactSummary)
        ):
            _add_said(line, message, session, time)

    def _begin(self, line: _Line, session: Session, time: float | None) -> None:
        session.begin(time, text(value_of(line.cwd)))
        if line.uuid and is_unique(line.uuid) and not session.origin:
            session.origin = line.uuid
            session.join(self._by_first_line.setdefault(line.uuid, session))
        session.derived |= bool(at(value_of(line.forkedFrom), "sessionId"))

    def _add_other(self, line: _Line, session: Session) -> None:
        if attachment := line.attachment:
            if attachment.type == "deferred_tools_delta":
                session.offer(_of_servers(attachment.added_names))
                self.deferring[session] = None
            elif attachment.type == "skill_listing":
                session.can_invoke("skill", _names(attachment.names))
            elif attachment.type == "agent_listing_delta":
                session.can_invoke("agent", attachment.added_types)
        elif line.subtype == "compact_boundary":
            session.compacted(line.thread())
        elif line.type == "system" and line.tools:  # A `tools-used` line lists calls, not offers.
            session.offer(_of_servers(line.tools))
            session.can_invoke("skill", _names(line.skills))
            session.can_invoke("agent", _names(line.agents))
        elif line.data and line.data.type == "agent_progress" and line.data.message:
            self._add_relayed(line, line.data)

    def _add_hook_event(self, line: _Line, session: Session) -> None:
        """A call has an event before it and one after it. A log may hold either, or both."""
        event, time = line.hook_event_name, seconds(line.timestamp)
        call_id, thread = line.tool_use_id or "", line.agent_id or ""
        session.begin(time, text(value_of(line.cwd)))
        if event == "UserPromptSubmit":
            after = self._last_hooked[session] = digest(
                self._last_hooked.get(session, session.id), time
            )
            session.user(after, text(value_of(line.prompt)), time)
        elif event == "PreToolUse" or event in _HOOK_ENDS:
            request = _request(call_id, line.tool_name, line.tool_input)
            self._last_hooked[session] = call_id or self._last_hooked.get(session, session.id)
            call_id = call_id or request.name  # Early versions gave hooks no id.
            if event == "PreToolUse" or call_id not in session.waiting:
                session.waiting[call_id] = session.call(request, "", time, thread)
            if event != "PreToolUse":
                error, declined = event != "PostToolUse", event == "PermissionDenied"
                session.result(
                    Result(call_id, error, line.tool_response or line.error, declined), time
                )

    def _add_relayed(self, outer: _Line, progress: _Progress) -> None:
        """A sub-agent's line inside its parent's transcript."""
        try:
            line = _RELAYED.decode(progress.message)
        except ValueError:
            self._reading.skipped(bytes(progress.message))
        else:
            line.isSidechain, line.timestamp = True, line.timestamp or outer.timestamp
            line.agentId = line.agentId or progress.agentId or outer.parentToolUseID
            self.add([line])


_RELAYED = Decoder(_Line)


def _request(call_id: str | None, name: str | None, arguments: Raw) -> Request:
    name = intern(name or "")
    return Request(call_id or "", name, arguments, builtin=name[:5] != "mcp__")


def _tokens(usage: _Usage | None) -> Tokens | None:
    if usage is None:
        return None
    return Tokens.counted(
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_input_tokens,
        usage.cache_creation_input_tokens,
        usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else 0,
    )


def _add_said(line: _Line, message: _Message, session: Session, time: float | None) -> None:
    content = message.content or ""
    texts = (
        [content]
        if isinstance(content, str)
        else [text(value_of(b.text)) for b in content if b.text]
    )
    if texts[0].startswith("<local-command-stdout>"):
        session.retract_command()  # /clear, /model and their like never reach the model.
    said = "\n".join(said for said in texts if not said.startswith(_ASIDES))
    command = " ".join(_COMMAND.findall(said)) if said.startswith("<command-") else ""
    session.user(line.uuid or "", command.strip() or said, time)


def _names(listed: Raw) -> list[str]:
    names = value_of(listed)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _of_servers(names: list[str]) -> list[str]:
    return [name for name in names if name.startswith("mcp__")]


def _server(name: str) -> str:
    return name.split("__")[1] if name.startswith("mcp__") else ""


def _note_loaded(session: Session) -> None:
    """A server with ``alwaysLoad`` is missing from the deferred names, and shows only by calls."""
    deferred = {"", *map(_server, session.offered)}
    session.loaded = [
        name for name in called_tools(session.events) if _server(name) not in deferred
    ]
    session.offer(session.loaded)
