"""Pydantic AI's messages, as ``all_messages_json`` writes them, bare or under ``messages``.

The source is ``pydantic_ai/messages.py``.
"""

from collections.abc import Iterator, Sequence

from sac_analysis.logs.files.documents import records
from sac_analysis.logs.files.json_values import Json, at, mapping, objects, seconds, text, word
from sac_analysis.logs.formats.chat import scores_in
from sac_analysis.logs.formats.messages import Request, Result, Tokens
from sac_analysis.logs.formats.reading import Reading, digest, labels_in
from sac_analysis.logs.formats.sessions import Session, Sessions
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("pydantic-ai",)

_CALLS = ("tool-call", "builtin-tool-call")
_RESULTS = ("tool-return", "builtin-tool-return", "retry-prompt")
_FAILED = {"": False, "success": False, "failed": True, "retried": True}  # The rest never ran.


def identify(record: Json) -> str | None:
    first = next(iter(objects(record.get("messages"))), record)
    return FORMATS[0] if _is_message(first) else None


def _is_message(record: Json) -> bool:
    is_ours = word(record, "kind") in ("request", "response")
    return is_ours and any("part_kind" in part for part in objects(record.get("parts")))


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    sessions = Sessions(reading)
    about: dict[str, tuple[str, dict[str, float]]] = {}
    for file in files:
        name = ""
        with reading.opened(file):
            for record in records(file, reading):
                messages = objects(record.get("messages"))
                if messages:  # a whole history, where any other record continues the last
                    name = word(record, "episode_id", "conversation_id", "session_id")
                is_named = bool(messages and name)
                for message in messages or [record]:
                    if not is_named:
                        name = word(message, "conversation_id") or name or digest(message)
                    _add(message, sessions[name])
                if messages:
                    sessions[name].labels |= labels_in(record)
                    if (scores := scores_in(record)) or "task_id" in record:
                        about[name] = word(record, "task_id"), scores
    for episode in sessions.episodes(FORMATS[0]):
        episode.task_id, episode.scores = about.get(episode.id, ("", {}))
        yield episode


def _add(message: Json, session: Session) -> None:
    time = seconds(message.get("timestamp"))
    own = digest(session.id, time, message.get("parts"))
    if message.get("kind") == "response":
        session.turn(own, word(message, "model_name"), time, _tokens(message))
    for place, part in enumerate(objects(message.get("parts"))):
        kind, call_id = word(part, "part_kind"), word(part, "tool_call_id")
        content, at_time = part.get("content"), seconds(part.get("timestamp")) or time
        session.begin(at_time)
        if kind == "user-prompt":
            pieces = content if isinstance(content, list) else [content]
            said = "\n".join(text(piece) for piece in pieces if isinstance(piece, str))
            session.user(f"{own}:{place}", said, at_time)
        elif kind in _CALLS:
            name = word(part, "tool_name")
            # The framework adds a tool through which the model returns structured output.
            is_output = part.get("tool_kind") == "output" or name.startswith("final_result")
            builtin = is_output or kind == "builtin-tool-call"
            request = Request(call_id, name, part.get("args"), builtin=builtin)
            session.call(_hosted(request), own, time, place=(session.id, place))
        elif kind in _RESULTS:
            outcome = "retried" if kind == "retry-prompt" else word(part, "outcome")
            result = Result(call_id, _FAILED.get(outcome), content, outcome == "denied")
            session.result(result, at_time)
        elif kind == "compaction":
            session.compacted()


def _hosted(request: Request) -> Request:
    """A call that the provider made to an MCP server goes by ``mcp_server:ID``."""
    kind, _, server = request.name.partition(":")
    if kind != "mcp_server" or word(request.arguments, "action") != "call_tool":
        return request
    given = request.arguments
    return Request(request.id, word(given, "tool_name"), at(given, "tool_args"), server)


def _tokens(message: Json) -> Tokens:
    used = mapping(message.get("usage"))
    return Tokens.counted(
        at(used, "input_tokens", "request_tokens"),
        at(used, "output_tokens", "response_tokens"),
        used.get("cache_read_tokens"),
        used.get("cache_write_tokens"),
        used.get("cache_write_1h_tokens"),
        whole=True,
    )
