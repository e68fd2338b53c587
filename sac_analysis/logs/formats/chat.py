"""OpenAI Chat Completions, OpenAI Responses and Anthropic Messages, joined into episodes.

A record continues an episode if it names the same conversation, points at one of its responses,
repeats a call with a provider's unique id, or starts with all that the episode held so far.

A record is a conversation, a request, a response, or a request with its response, bare or
wrapped as HTTP recorders and the batch APIs wrap them. A list of messages is one conversation.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from sac_analysis.logs.files.documents import Row, records
from sac_analysis.logs.files.json_values import (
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
from sac_analysis.logs.formats.messages import (
    Message,
    Reply,
    Request,
    as_json,
    first_request,
    read_messages,
    reply_in,
    user_words,
)
from sac_analysis.logs.formats.reading import (
    Reading,
    cannot_show_calls,
    digest,
    is_unique,
    labels_in,
)
from sac_analysis.logs.records import Call, Episode, SourceFile, Turn, UserMessage

FORMATS = ("openai-chat", "openai-responses", "anthropic", "ai-sdk")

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
_BODIES = ("content", "tool_calls", "parts")
_ITEMS = ("function_call", "function_call_output", "reasoning")


@dataclass
class Exchange:
    """One record: a whole conversation, or a request with its response."""

    about: Episode  # what it says of its episode, calls aside; without an id, it is given one
    messages: list[Message]
    name: Hashable = None  # the conversation that it says it belongs to
    follows: str = ""  # the id of the response before it
    response: str = ""
    half: str = ""  # pairs a batch's request with its response, which is in another file
    reply: Reply | None = None  # what the last message cost


@dataclass(slots=True, eq=False)
class _Conversation:
    episode: Episode
    name: Hashable
    calls: dict[int, Call] = field(default_factory=dict)
    waiting: dict[str, list[Call]] = field(default_factory=dict)  # the last turn's, by call id
    end: int = 0
    seen: set[Hashable] = field(default_factory=set)  # its turns and user messages
    content: str = ""  # a digest of its first record


class Conversations:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._all: list[_Conversation] = []
        self._by_key: dict[Hashable, _Conversation] = {}
        self._by_end: dict[int, dict[_Conversation, None]] = defaultdict(dict)
        self._halves: dict[tuple[str, bool], _Conversation] = {}

    def add(self, exchange: Exchange) -> None:
        messages = [message for message in exchange.messages if message.role != "system"]
        prefixes = list(accumulate(messages, _extended, initial=hash(exchange.follows)))[1:]
        keys = _call_keys(messages, prefixes)
        unique = [
            key
            for message, turn in zip(messages, keys, strict=True)
            for request, key in zip(message.requests, turn, strict=True)
            if is_unique(request.id)
        ]
        conversation = self._other_half(exchange) or self._continued(exchange, unique, prefixes)
        if conversation is None:
            conversation = _Conversation(exchange.about, exchange.name)
            if not (exchange.about.id or unique):
                conversation.content = _digest(exchange)
            self._all.append(conversation)
            if exchange.half:
                self._halves[exchange.half, _asks(exchange)] = conversation
        self._describe(conversation.episode, exchange)
        answered = bool(exchange.follows)
        for place, (message, turn, prefix) in enumerate(zip(messages, keys, prefixes, strict=True)):
            step = self._take(conversation, message, turn, exchange.about.time)
            if answered and message.role == "user":
                _add_said(
                    conversation, UserMessage(f"@{place}", step, user_words(message.text)), prefix
                )
            answered |= message.role == "assistant"
            reply = exchange.reply if message is messages[-1] else None
            if reply := reply or message.reply:
                name = reply.id if is_unique(reply.id) else f"{reply.id}@{place}"
                billed = Turn(name, step, reply.model, exchange.about.time, *reply.tokens)
                _add_turn(
                    conversation, billed, reply.id if is_unique(reply.id) else ("turn", prefix)
                )
        links = filter(None, [exchange.name, exchange.response, *unique])
        self._by_key.update(dict.fromkeys(links, conversation))
        self._by_end[conversation.end].pop(conversation, None)
        if not self._by_end[conversation.end]:
            del self._by_end[conversation.end]
        conversation.end = prefixes[-1] if prefixes else 0
        if not conversation.episode.scores and not conversation.name:  # A scored run is over.
            self._by_end[conversation.end][conversation] = None

    def episodes(self) -> Iterator[Episode]:
        """One that the log does not name goes by its first call's id, or else by its content."""
        uses: Counter[str] = Counter()
        for conversation in self._all:
            episode = conversation.episode
            if not episode.id:
                ids = (call.id for call in episode.calls if is_unique(call.id))
                uses[name := next(ids, conversation.content)] += 1
                episode.id = name if uses[name] == 1 else f"{name}#{uses[name]}"
            yield episode

    def _other_half(self, exchange: Exchange) -> _Conversation | None:
        return self._halves.pop((exchange.half, not _asks(exchange)), None)

    def _continued(
        self, exchange: Exchange, unique: list[int], prefixes: list[int]
    ) -> _Conversation | None:
        resent = exchange.response if is_unique(exchange.response) else None
        for key in [exchange.name] if exchange.name else [exchange.follows, resent, *unique]:
            if earlier := self._by_key.get(key):
                is_rerun = not exchange.follows and _is_rerun(earlier, exchange, prefixes)
                return None if is_rerun else earlier
        if exchange.name:
            return None
        for prefix in reversed(prefixes[:-1]):
            if open_ended := self._by_end.get(prefix):
                return next(reversed(open_ended))
        return None

    def _describe(self, episode: Episode, exchange: Exchange) -> None:
        about = exchange.about
        listed = [tool for message in exchange.messages for tool in message.tools]
        offers = (episode.offered, about.offered, self._reading.define(listed or None))
        episode.offered = self._reading.offer(*offers)
        episode.task_text = episode.task_text or first_request(exchange.messages)
        episode.task_id = episode.task_id or about.task_id
        episode.format = episode.format or about.format
        episode.time = episode.time or about.time
        episode.scores |= about.scores
        episode.labels = about.labels | episode.labels

    def _take(
        self, conversation: _Conversation, message: Message, keys: list[int], time: float | None
    ) -> int:
        """Add a message's calls and results. Returns their step, or that of the next call."""
        calls = conversation.episode.calls
        step = calls[-1].step + 1 if calls else 0
        if message.requests:
            conversation.waiting = {}
        for request, key in zip(message.requests, keys, strict=True):
            if (call := conversation.calls.get(key)) is None:
                call = conversation.calls[key] = self._reading.call(request, step)
                call.time = time
                calls.append(call)
            step = call.step
            conversation.waiting.setdefault(request.id, []).append(call)
        for result in message.results:
            if answered := conversation.waiting.get(result.id):
                self._reading.answer(answered.pop(0), result)
        return step


def _add_said(conversation: _Conversation, said: UserMessage, prefix: int) -> None:
    """A message is known by its place, or by its words and the call before it, if trimmed."""
    last = next(iter(conversation.waiting), "")
    keys = {prefix, (last, said.text)} if is_unique(last) else {prefix}
    if said.text and conversation.seen.isdisjoint(keys):
        conversation.episode.messages.append(said)
    conversation.seen |= keys


def _add_turn(conversation: _Conversation, turn: Turn, key: Hashable) -> None:
    if key not in conversation.seen:
        conversation.seen.add(key)
        conversation.episode.turns.append(turn)


def _digest(exchange: Exchange) -> str:
    if is_unique(exchange.response):
        return exchange.response
    said = [(message.text, list(map(_content, message.requests))) for message in exchange.messages]
    return digest(said, exchange.about.time, exchange.about.task_id, exchange.about.scores)


def _is_rerun(earlier: _Conversation, exchange: Exchange, prefixes: list[int]) -> bool:
    """Two scored records are two runs, unless the later repeats or extends the earlier."""
    before, now = earlier.episode.scores, exchange.about.scores
    is_copy = before == now and prefixes[-1:] == [earlier.end]
    return bool(before and now) and not is_copy and earlier.end not in prefixes[:-1]


def _asks(exchange: Exchange) -> bool:
    return any(message.role == "user" for message in exchange.messages)


def _content(request: Request) -> tuple[str, ...]:
    return request.id, request.name, str(decoded(request.arguments))


def _extended(prefix: int, message: Message) -> int:
    results = (str(result.content) for result in message.results)
    return hash((prefix, message.role, message.text, *map(_content, message.requests), *results))


def _call_keys(messages: list[Message], prefixes: list[int]) -> list[list[int]]:
    """For each message, a key a call: the same wherever that call is written again.

    A unique id survives a history that was trimmed or edited. Any other is known by its place.
    One history holds no copies, so an id that it repeats is another call.
    """
    keys, asked = [], ""
    uses: dict[int, int] = {}
    for message, prefix in zip(messages, prefixes, strict=True):
        if message.role == "user" and not message.results:
            asked = message.text
        turn: list[int] = []
        for request in message.requests:
            place = (asked,) if is_unique(request.id) else (prefix, len(turn))
            key = hash((*place, *_content(request)))
            uses[key] = uses.get(key, -1) + 1
            turn.append(key + uses[key])
        keys.append(turn)
    return keys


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
            for record in _whole(records(file, reading)):
                if exchange := exchange_in(record, file.name, reading):
                    conversations.add(exchange)
                    answered |= any(message.role == "assistant" for message in exchange.messages)
                else:
                    reading.skipped(as_json(record))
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
        return "stop_reason" not in record and not record.keys().isdisjoint(_BODIES)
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
    parts = (p for m in messages for p in objects(at(m, "toolInvocations", "parts", "content")))
    if any("toolCallId" in part or "toolInvocation" in part for part in parts):
        return "ai-sdk"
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


def exchange_in(record: Json, file: str, reading: Reading) -> Exchange | None:
    """The request, the response or the conversation that a record holds, if any."""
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
        name or word(record, "custom_id", "id"),
        _dialect(request, response),
        task_id=next(filter(None, (word(place, "task_id") for place in places)), ""),
        time=seconds(
            at(response, "created_at", "created") or at(record, "timestamp", "created_at")
        ),
        scores=scores_in(*places),
        labels=labels_in(response, *places, {"user_id": request.get("user")}),
        offered=reading.define(tools),
    )
    return Exchange(
        about,
        read_messages(_history(request), "user") + read_messages(answer, "assistant"),
        (file, name) if name else None,
        word(request, "previous_response_id") or word(response, "previous_response_id"),
        word(response, "id"),
        word(record, "custom_id") if not (request and response) else "",
        reply_in(response),
    )


def scores_in(*places: Json) -> dict[str, float]:
    found = {key: place[key] for place in places for key in _SCORES if key in place}
    found |= mapping(places[0].get("scores"))
    return {text(key): value for key in found if (value := number(found[key])) is not None}
