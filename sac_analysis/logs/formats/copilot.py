"""GitHub Copilot CLI: the event logs in ``~/.copilot/session-state``.

The events are those of ``generated/session_events.py`` in the Copilot SDK.
"""

import re
from collections.abc import Iterator, Sequence
from operator import add

from sac_analysis.logs.files.documents import records
from sac_analysis.logs.files.json_values import (
    Json,
    at,
    mapping,
    number,
    objects,
    seconds,
    text,
    word,
)
from sac_analysis.logs.formats.messages import Request, Result, Tokens
from sac_analysis.logs.formats.reading import Reading
from sac_analysis.logs.formats.sessions import Session, Sessions, spread_tokens
from sac_analysis.logs.records import Episode, SourceFile, Turn

FORMATS = ("copilot-cli",)

_KINDS = ("session.start", "assistant.message", "tool.execution_start", "tool.execution_complete")
_OF_A_SERVER = re.compile(r"mcp_|.*-")  # Early versions log only ``server-tool``.
_USAGE = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")


def identify(record: Json) -> str | None:
    is_event = "parentId" in record and isinstance(record.get("data"), dict)
    return FORMATS[0] if is_event and word(record, "type") in _KINDS else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    sessions = Sessions(reading)
    totals = _Totals()
    for file in files:
        session, model = sessions.unnamed(), ""
        with reading.opened(file):
            for event in records(file, reading):
                kind, data = word(event, "type"), mapping(event.get("data"))
                if kind == "session.start" and (name := word(data, "sessionId")):
                    session = sessions[name]
                    session.begin(seconds(event.get("timestamp")), word(data, "context.cwd"))
                model = word(data, "selectedModel", "newModel") or model
                _add(kind, event, session, model)
                if kind == "session.shutdown":
                    totals.add(event, session)
    totals.spread()
    yield from sessions.episodes(FORMATS[0])


def _add(kind: str, event: Json, session: Session, model: str) -> None:
    data, time = mapping(event.get("data")), seconds(event.get("timestamp"))
    thread = word(event, "agentId", "data.parentToolCallId")
    if kind == "user.message" and not thread and word(data, "source") in ("", "user"):
        session.user(word(event, "id"), word(data, "content"), time)
    elif kind == "assistant.message":
        reply = word(event, "data.messageId", "id")
        tokens = Tokens.counted(0, data.get("outputTokens"))
        session.turn(reply, word(data, "model") or model, time, tokens, thread)
        for asked in objects(data.get("toolRequests")):
            session.call(_request(asked), reply, time, thread)
    elif kind == "tool.execution_start":
        request = _request(data)
        call = session.waiting.get(request.id) or session.call(request, "", time, thread)
        if request.server and call.name == word(data, "toolName"):
            call.name, call.server, call.builtin = request.name, request.server, False
    elif kind == "tool.execution_complete":
        content = at(data, "error.message", "result.content")
        declined = word(data, "error.code") in ("rejected", "denied")
        failed = data.get("success") is False
        session.result(Result(word(data, "toolCallId"), failed, content, declined), time)
    elif kind == "permission.completed" and word(data, "result.kind").startswith("denied"):
        if refused := session.waiting.get(word(data, "toolCallId")):
            refused.declined = True
    elif kind == "session.compaction_complete" and data.get("success"):
        session.compacted(thread)


def _request(data: Json) -> Request:
    call_id, name = word(data, "toolCallId"), word(data, "toolName", "name")
    if server := word(data, "mcpServerName"):
        name = word(data, "mcpToolName") or name.removeprefix(f"{server}-")
    builtin = not (server or _OF_A_SERVER.match(name))
    return Request(call_id, name, data.get("arguments"), server, builtin)


class _Totals:
    """Input is logged only as each model's total, whenever the session shuts down."""

    def __init__(self) -> None:
        self._totals: dict[tuple[Session, str], tuple[Tokens, int]] = {}  # with the turns so far
        self._seen: set[tuple[Session, str]] = set()

    def add(self, event: Json, session: Session) -> None:
        """On resuming, some versions count on and some start again. The requests tell which."""
        if (key := (session, word(event, "id", "timestamp"))) in self._seen:
            return
        self._seen.add(key)
        for name, metrics in mapping(at(event, "data.modelMetrics")).items():
            given, output, read, write = map(mapping(at(metrics, "usage")).get, _USAGE)
            used = Tokens.counted(given, output, read, write, whole=True)
            before, n_before = self._totals.get(key := (session, text(name)), (Tokens(), 0))
            n_turns, n_requests = len(_turns(*key)), number(at(metrics, "requests.count")) or 0
            if n_requests < n_turns - n_before / 2:
                used = Tokens(*map(add, before, used))
            self._totals[key] = max(before, used, key=sum), n_turns

    def spread(self) -> None:
        for (session, model), (used, _) in self._totals.items():
            if not (turns := _turns(session, model)):
                session.turn(f"{session.id}:{model}", model, tokens=used)
            for turn in turns:
                turn.model = model
            spread_tokens(used, turns)


def _turns(session: Session, model: str) -> list[Turn]:
    turns = [event for event in session.events if isinstance(event, Turn)]
    return [turn for turn in turns if turn.model == model] or [t for t in turns if not t.model]
