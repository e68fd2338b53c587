"""LiteLLM: the proxy's spend logs, and the ``StandardLoggingPayload`` that its callbacks write.

A row is one request to a model, or one call through the MCP gateway.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from tempfile import SpooledTemporaryFile

from sac_analysis.logs.files.documents import records
from sac_analysis.logs.files.json_values import Json, at, mapping, objects, parse, seconds, word
from sac_analysis.logs.formats.chat import Conversations, Exchange, exchange_in
from sac_analysis.logs.formats.messages import Reply, Request, Result, as_json, tokens_in
from sac_analysis.logs.formats.reading import Reading, cannot_show_calls, digest, labels_in
from sac_analysis.logs.formats.sessions import Sessions
from sac_analysis.logs.records import Episode, SourceFile, Unreadable

FORMATS = ("litellm",)

_SPOOL = 1 << 26  # bytes of rows held in memory while they are put in order
_TO_A_MODEL = ("completion", "responses", "messages", "generate_content", "pass_through")
_MCP_CALL = "metadata.mcp_tool_call_metadata"
_FIX = "Set `store_prompts_in_spend_logs`, and leave message logging on."


def identify(record: Json) -> str | None:
    row = next(iter(_rows(record)))
    has_cost = "spend" in row or "response_cost" in row
    return FORMATS[0] if has_cost and "call_type" in row and "startTime" in row else None


def _rows(record: Json) -> list[Json]:
    return objects(record.get("data")) or [record]


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    conversations, gateway = Conversations(reading), Sessions(reading)
    order: dict[str, tuple[float, int, int]] = {}  # by request: its time, and its bytes' place
    sizes: Counter[str] = Counter()  # of sessions
    with SpooledTemporaryFile(_SPOOL) as spool:
        for file in files:
            for row in _requests(file, gateway):
                if (name := word(row, "request_id", "id") or digest(row)) not in order:
                    time = seconds(row.get("startTime")) or 0
                    order[name] = time, spool.tell(), spool.write(as_json(row))
                    sizes[_session(row)] += row.get("status") != "failure"
        for _, start, size in sorted(order.values()):  # The proxy lists the newest first.
            spool.seek(start)
            row = parse(spool.read(size))
            # Unless the client names its session, each request gets an id of its own.
            session = _session(row) if sizes[_session(row)] > 1 else ""
            if exchange := _exchange(row, session, reading):
                conversations.add(exchange)
    episodes, served = list(conversations.episodes()), list(gateway.episodes(FORMATS[0]))
    if any(episode.calls for episode in episodes):
        # The gateway's rows repeat calls that models asked for, and share no id with them.
        reading.scan([(call.server, call.name) for episode in served for call in episode.calls])
    elif served:
        episodes = served
    elif not any(episode.offered for episode in episodes):
        raise cannot_show_calls(files, "no row holds a tool call or a list of tools", _FIX)
    yield from episodes


def _requests(file: SourceFile, gateway: Sessions) -> Iterator[Json]:
    """The file's requests to models. Its calls through the MCP gateway go to ``gateway``."""
    reading, is_whole = gateway.reading, True
    with reading.opened(file):
        for row in (row for record in records(file, reading) for row in _rows(record)):
            kind = word(row, "call_type")
            if kind == "call_mcp_tool":
                _add_served(row, gateway)
            elif any(part in kind for part in _TO_A_MODEL):
                answer = at(row, "response.choices", "response.output", "response.content")
                is_hidden = not answer or b"redacted-by-litellm" in as_json(answer)
                is_whole &= not is_hidden or row.get("status") == "failure"
                yield row
    if not is_whole:
        reason = f"Some rows do not hold the model's response. {_FIX}"
        reading.info.unreadable.append(Unreadable(PurePath(file.name).name, 0, reason))


def _session(row: Json) -> str:
    return word(row, "session_id", "trace_id")


def _exchange(row: Json, session: str, reading: Reading) -> Exchange | None:
    request = mapping(row.get("proxy_server_request"))
    request = mapping(request.get("body")) or request
    if not at(request, "messages", "input"):
        request = mapping(row.get("model_parameters")) | {"messages": objects(row.get("messages"))}
    halves = {"request": request, "response": mapping(row.get("response"))}
    if (exchange := exchange_in(halves, "", reading)) is None:
        return None
    about = exchange.about
    about.id, about.format, exchange.name = session, FORMATS[0], session or None
    about.time = seconds(row.get("startTime")) or about.time
    about.labels |= labels_in({"model": row.get("model"), "user_id": row.get("end_user")})
    if not exchange.reply and halves["response"] and (tokens := tokens_in(row)):
        exchange.reply = Reply(word(row, "request_id", "id"), word(row, "model"), tokens)
    return exchange


def _add_served(row: Json, gateway: Sessions) -> None:
    call, own = mapping(at(row, _MCP_CALL)), word(row, "request_id", "id")
    server, _, name = word(row, "mcp_namespaced_tool_name").rpartition("/")
    server, name = word(call, "mcp_server_name") or server, word(call, "name") or name
    session = gateway[word(call, "mcp_session_id") or _session(row) or own or digest(row)]
    session.begin(start := seconds(row.get("startTime")))
    request = Request(own, name.removeprefix(f"{server}-"), call.get("arguments"), server)
    session.call(request, time=start)
    failed = row.get("status") == "failure" or bool(at(call, "result.isError"))
    cause = at(row, "error_str", "metadata.error_information.error_message")
    session.result(Result(own, failed, cause or call.get("result")), seconds(row.get("endTime")))
