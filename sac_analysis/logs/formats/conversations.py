"""Joins records of messages into episodes, when later records repeat earlier ones.

A record continues an episode if it names the same conversation, points at one of its responses,
repeats a call with a provider's unique id, or starts with all that the episode held so far.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from sac_analysis.logs.formats.loose import decoded
from sac_analysis.logs.formats.messages import Message, Request, first_request
from sac_analysis.logs.formats.reading import Reading, is_unique
from sac_analysis.logs.records import Call, Episode


@dataclass
class Exchange:
    """One record: a whole conversation, or a request with its response."""

    about: Episode  # what it says of its episode, calls aside
    messages: list[Message]
    name: Hashable = None  # the conversation that it says it belongs to
    follows: str = ""  # the id of the response before it
    response: str = ""
    half: str = ""  # pairs a batch's request with its response, which is in another file


@dataclass(slots=True, eq=False)
class _Conversation:
    episode: Episode
    name: Hashable
    calls: dict[int, Call] = field(default_factory=dict)
    waiting: dict[str, list[Call]] = field(default_factory=dict)  # the last turn's, by call id
    end: int = 0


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
            self._all.append(conversation)
            if exchange.half:
                self._halves[exchange.half, _asks(exchange)] = conversation
        self._describe(conversation.episode, exchange)
        for message, turn in zip(messages, keys, strict=True):
            self._take(conversation, message, turn, exchange.about.time)
        links = filter(None, [exchange.name, exchange.response, *unique])
        self._by_key.update(dict.fromkeys(links, conversation))
        self._by_end[conversation.end].pop(conversation, None)
        if not self._by_end[conversation.end]:
            del self._by_end[conversation.end]
        conversation.end = prefixes[-1] if prefixes else 0
        if not conversation.episode.scores and not conversation.name:  # A scored run is over.
            self._by_end[conversation.end][conversation] = None

    def episodes(self) -> Iterator[Episode]:
        return (conversation.episode for conversation in self._all)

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
    ) -> None:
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
                call = answered.pop(0)
                call.error = call.error or result.error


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
    """
    keys, asked = [], ""
    for message, prefix in zip(messages, prefixes, strict=True):
        if message.role == "user" and not message.results:
            asked = message.text
        turn: list[int] = []
        for request in message.requests:
            place = (asked,) if is_unique(request.id) else (prefix, len(turn))
            turn.append(hash((*place, *_content(request))))
        keys.append(turn)
    return keys
