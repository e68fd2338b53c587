"""Claude Code: the transcripts in ``~/.claude/projects``, and ``--output-format stream-json``.

These folders run to gigabytes, nearly all of it tool results. Only the fields declared here are
decoded; the parser passes over the rest.
"""

import re
from collections.abc import Iterator, Sequence
from sys import intern

from msgspec import Raw, Struct
from msgspec.json import Decoder

from sac_analysis.logs.files.documents import Row, typed
from sac_analysis.logs.files.json_values import Json, milliseconds, parse, seconds, text, word
from sac_analysis.logs.formats.reading import Reading, is_unique
from sac_analysis.logs.formats.sessions import Session, Sessions
from sac_analysis.logs.records import Call, Episode, SourceFile

FORMATS = ("claude-code",)

_BOOKKEEPING = {"summary": "leafUuid", "file-history-snapshot": "messageId"}
_CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use"})
_COMMAND = re.compile(r"<command-(?:name|args)>([^<]*)")
_ASIDES = ("<system-reminder>", "<ide_", "<local-command-", "<bash-", "[Request interrupted")


class _Block(Struct, gc=False):
    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Raw = Raw()
    text: Raw = Raw()
    tool_use_id: str | None = None
    is_error: bool | None = None


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[_Block] | str | None = None


class _Attachment(Struct, gc=False, rename="camel"):
    type: str = ""
    added_names: list[str] = []


class _Progress(Struct, gc=False):
    type: str = ""
    message: Raw = Raw()


class _Line(Struct, gc=False):
    type: str = ""
    sessionId: str | None = None
    session_id: str | None = None
    uuid: str | None = None
    timestamp: str | None = None
    isSidechain: bool | None = None
    parent_tool_use_id: str | None = None
    isMeta: bool | None = None
    isCompactSummary: bool | None = None
    cwd: Raw = Raw()
    message: _Message | str | None = None
    attachment: _Attachment | None = None
    data: _Progress | None = None
    tools: list[str] | None = None


def identify(record: Json) -> str | None:
    kind = "" if isinstance(record, Row) else word(record, "type")
    in_session = ("sessionId" in record and kind) or (
        "session_id" in record and ("parent_tool_use_id" in record or "mcp_servers" in record)
    )
    is_ours = "uuid" in record or "message" in record or "session_id" in record or "-" in kind
    return FORMATS[0] if (in_session and is_ours) or _BOOKKEEPING.get(kind) in record else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    transcripts = _Transcripts(reading)
    for file in files:
        with reading.opened(file):
            transcripts.begin(file.name)
            for lines in typed(file, _Line, reading):
                transcripts.add(lines)
    yield from transcripts.sessions.episodes(FORMATS[0], reading)


class _Transcripts:
    def __init__(self, reading: Reading) -> None:
        self.sessions, self._reading = Sessions(), reading
        self._by_first_line: dict[str, Session] = {}

    def begin(self, file_name: str) -> None:
        self._session = self.sessions[file_name]
        self._waiting: dict[str, Call] = {}

    def add(self, lines: list[_Line]) -> None:
        session, waiting = self._session, self._waiting
        for line in lines:
            if (name := line.sessionId or line.session_id) != session.id and name:
                session = self._session = self.sessions[name]
            message = line.message
            if type(message) is not _Message:
                self._add_other(line, session)
                continue
            if not session.answered and not (line.isSidechain or line.parent_tool_use_id):
                self._add_opening(line, message, session)
            if type(message.content) is list:
                for block in message.content:
                    if block.type in _CALLS:
                        self._add_call(block, line, message.id or line.uuid, session)
                    elif block.tool_use_id and (call := waiting.pop(block.tool_use_id, None)):
                        call.error = bool(block.is_error)
                        call.latency_ms = milliseconds(call.time, seconds(line.timestamp))
        if lines:
            session.end = seconds(lines[-1].timestamp) or session.end

    def _add_call(self, block: _Block, line: _Line, turn: str | None, session: Session) -> None:
        if is_unique(call_id := block.id or ""):
            key = hash((turn, call_id))
        else:
            key = hash((turn, block.id, block.name, _own(line.uuid, session), line.timestamp))
        seen, reading = self.sessions.seen, self._reading
        if key in seen:
            session.join(seen[key])
        elif name := block.name:
            time, builtin = seconds(line.timestamp), name[:5] != "mcp__"
            call = Call(intern(name), hash(turn or key), time=time, builtin=builtin)
            reading.scan(block.input)
            if reading.dispatch:
                reading.redirect(call, block.input)
            session.calls.append(call)
            seen[key], self._waiting[call_id] = session, call

    def _add_opening(self, line: _Line, message: _Message, session: Session) -> None:
        """A line of the main thread, up to the model's first answer."""
        if session.start is None:
            session.start = seconds(line.timestamp)
            session.work_in(text(parse(bytes(line.cwd))) if line.cwd else "")
            if line.uuid and is_unique(line.uuid):
                session.origin = line.uuid
                session.join(self._by_first_line.setdefault(line.uuid, session))
        said = _said(message)
        if line.type == "assistant":
            session.answered = True
            session.labels |= {"model": message.model} if message.model else {}
        elif said.startswith("<local-command-stdout>") and session.request.startswith("/"):
            session.request = ""  # /clear, /model and their like never reach the model.
        elif not (line.isMeta or line.isCompactSummary or said.startswith(_ASIDES)):
            command = " ".join(_COMMAND.findall(said)) if said.startswith("<command-") else ""
            session.request = session.request or command.strip() or said

    def _add_other(self, line: _Line, session: Session) -> None:
        attachment = line.attachment
        deferred = attachment and attachment.type == "deferred_tools_delta"
        if names := (attachment.added_names if attachment and deferred else line.tools):
            listed = dict.fromkeys(name for name in names if name.startswith("mcp__"))
            session.offered = (session.offered or {}) | listed
        elif line.data and line.data.type == "agent_progress" and line.data.message:
            self._add_relayed(line.data.message, line.timestamp)

    def _add_relayed(self, relayed: Raw, timestamp: str | None) -> None:
        """A sub-agent's line inside its parent's transcript."""
        try:
            line = _RELAYED.decode(relayed)
        except ValueError:
            self._reading.scan(relayed)
        else:
            line.isSidechain, line.timestamp = True, line.timestamp or timestamp
            self.add([line])


_RELAYED = Decoder(_Line)


def _own(uuid: str | None, session: Session) -> str:
    """What tells a line from those of other sessions, and is the same in a copy of it."""
    return uuid if uuid and is_unique(uuid) else f"{session.id} {uuid}"


def _said(message: _Message) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    texts = [text(parse(bytes(block.text))) for block in message.content if block.text]
    return "\n".join(said for said in texts if not said.startswith(_ASIDES))
