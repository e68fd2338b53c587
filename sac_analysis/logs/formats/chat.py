"""OpenAI Chat Completions, OpenAI Responses and Anthropic Messages.

A record is a conversation, a request, a response, or a request with its response, bare or
wrapped as HTTP recorders and the batch APIs wrap them. A list of messages is one conversation.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from sac_analysis.logs.formats.conversations import Conversations, Exchange
from sac_analysis.logs.formats.documents import Row, records
from sac_analysis.logs.formats.loose import (
    Json,
    at,
    decoded,
    mapping,
    number,
    objects,
    seconds,
    text,
    word,
)
from sac_analysis.logs.formats.messages import read_messages
from sac_analysis.logs.formats.reading import Reading, cannot_show_calls, labels_in
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("openai-chat", "openai-responses", "anthropic")

_REQUESTS = (
    "request.body", "request", "request_body", "responses_create_params", "body", "params",
    "kwargs",
)  # fmt: skip
_RESPONSES = (
    "response.body",
    "result.message",
    "response",
    "response_body",
    "completion",
    "output",
)
_NAMES = ("episode_id", "conversation_id", "conversation.id", "session_id", "thread_id", "trace_id")
_SCORES = ("reward", "score", "success", "passed", "resolved")
_ITEMS = ("function_call", "function_call_output", "reasoning")


def identify(record: Json) -> str | None:
    if isinstance(record, Row) and not at(record, "messages", "request", "conversation"):
        return None
    request, response = _halves({"messages": [record]} if _is_message(record) else record)
    if not request and not response:
        return None
    return _dialect(request, response) or FORMATS[0]


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    conversations = Conversations(reading)
    answered = False
    for file in files:
        with reading.opened(file):
            for place, record in enumerate(_whole(records(file, reading)), 1):
                if exchange := _exchange(record, file.name, place, reading):
                    conversations.add(exchange)
                    answered |= any(message.role == "assistant" for message in exchange.messages)
                else:
                    reading.skipped(str(record).encode(errors="replace"))
    episodes = list(conversations.episodes())
    if not any(episode.calls or (answered and episode.offered) for episode in episodes):
        cause = "no message holds a tool call, and no answered request lists tools"
        raise cannot_show_calls(files, cause, "Log whole requests and responses.")
    usual = next((episode.format for episode in episodes if episode.format), FORMATS[0])
    for episode in episodes:
        episode.format = episode.format or usual
        yield episode


def _is_message(record: Json) -> bool:
    if "role" in record:
        return "stop_reason" not in record and ("content" in record or "tool_calls" in record)
    return word(record, "type") in _ITEMS


def _whole(found: Iterator[Json]) -> Iterator[Json]:
    """Messages that stand on their own are gathered into one record."""
    gathered: list[Json] = []
    for record in found:
        if _is_message(record) or (gathered and "role" in record):
            gathered.append(record)
        else:
            yield record
    if gathered:
        yield {"messages": gathered}


def _history(request: Json) -> Any:
    return at(request, "messages", "input", "conversation", "trajectory")


def _is_request(value: Json) -> bool:
    history = decoded(_history(value))
    if isinstance(history, list):
        return any(_is_message(item) or "role" in item for item in objects(history[:3]))
    return (
        isinstance(value.get("input"), str)
        and "model" in value
        and bool(objects(value.get("tools")))
    )


def _is_response(value: Json) -> bool:
    return (
        any("message" in choice for choice in objects(value.get("choices")))
        or value.get("object") == "response"
        or (value.get("role") == "assistant" and ("content" in value or "tool_calls" in value))
        or any("type" in item for item in objects(value.get("output")))
    )


def _halves(record: Json) -> tuple[Json, Json]:
    request = next(filter(_is_request, [record, *(mapping(at(record, p)) for p in _REQUESTS)]), {})
    inside = (mapping(at(record, path)) for path in (*_RESPONSES, "body"))
    response = next(filter(_is_response, [*inside, record]), {})
    if response and not request:
        request = mapping(at(record, *_REQUESTS)) or (record if "input" in record else {})
    return request, response


def _dialect(request: Json, response: Json) -> str:
    """The provider, or "" for plain text messages, which all of them write alike."""
    messages = [*objects(_history(request)), response]
    tools = objects(request.get("tools"))
    if "choices" in response or any("tool_calls" in message for message in messages):
        return "openai-chat"
    if "output" in response or any(word(message, "type") in _ITEMS for message in messages):
        return "openai-responses"
    lists = (m["content"] for m in messages if isinstance(m.get("content"), list))
    if (
        "stop_reason" in response
        or any("input_schema" in tool for tool in tools)
        or any(word(block, "type").endswith("tool_use") for blocks in lists for block in blocks)
    ):
        return "anthropic"
    if any("function" in tool for tool in tools):
        return "openai-chat"
    return "openai-responses" if "input" in request else ""


def _exchange(record: Json, file: str, place: int, reading: Reading) -> Exchange | None:
    request, response = _halves(record)
    if not request and not response:
        return None
    if not response:  # A streamed response is not put together, but may name a tool.
        reading.scan(at(record, *_RESPONSES))
    answer = objects(response.get("choices"))[:1] or response.get("output") or response or None
    places = (record, mapping(record.get("metadata")), request, mapping(request.get("metadata")))
    name = next(filter(None, (word(place, *_NAMES) for place in (*places, response))), "")
    tools = at(request, "tools", "functions") or at(response, "tools") or at(record, "tools")
    about = Episode(
        name or word(record, "custom_id", "id") or f"{file}:{place:06}",
        _dialect(request, response),
        task_id=next(filter(None, (word(place, "task_id") for place in places)), ""),
        time=seconds(
            at(response, "created_at", "created") or at(record, "timestamp", "created_at")
        ),
        scores=_scores(*places),
        labels=labels_in(response, *places),
        offered=reading.define(tools),
    )
    return Exchange(
        about,
        read_messages(_history(request), "user") + read_messages(answer, "assistant"),
        (file, name) if name else None,
        word(request, "previous_response_id") or word(response, "previous_response_id"),
        word(response, "id"),
        word(record, "custom_id") if not (request and response) else "",
    )


def _scores(*places: Json) -> dict[str, float]:
    found = {key: place[key] for place in places for key in _SCORES if key in place}
    found |= mapping(places[0].get("scores"))
    return {text(key): value for key in found if (value := number(found[key])) is not None}
