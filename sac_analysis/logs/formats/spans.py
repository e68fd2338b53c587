"""The spans of one trace, and the calls and turns that they show.

One call may be recorded as a model's request, as a tool's span, and again by an MCP server.
"""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from sac_analysis.logs.files.json_values import milliseconds
from sac_analysis.logs.formats.messages import (
    Result,
    Tokens,
)
from sac_analysis.logs.formats.reading import Reading, is_unique
from sac_analysis.logs.records import Call, Turn

_FARTHEST_COPY = 8  # spans between a call and its copy further in, such as an MCP server's

_HANDOFF = re.compile(r"handoff to (.+)")  # the OpenAI Agents SDK's, under OpenInference


class Kind(Enum):
    MODEL = auto()
    TOOL = auto()
    AGENT = auto()  # or any other step of an agent's work
    PART = auto()  # a phase of the call around it, such as the wait for permission
    SERVER = auto()  # an MCP server's handling of a request
    OTHER = auto()  # HTTP, databases and the like


class Asked(NamedTuple):
    id: str
    name: str  # as logged; behind a dispatcher, the call has another
    call: Call


class Span(msgspec.Struct, gc=False):
    id: str
    parent: str = ""
    kind: Kind = Kind.OTHER
    start: float | None = None
    end: float | None = None
    error: bool = False
    asked: tuple[Asked, ...] = ()  # a model's requests, or a tool span's own call
    answered: bool = False  # the model's output was recorded
    results: tuple[Call, ...] = ()  # those that a model's span holds, each as a nameless call
    request: str = ""
    said: str = ""  # the user's latest message
    turn: Turn | None = None
    hidden: Call | None = None  # stands for the calls of an output that was not recorded
    opening: str = ""  # of a tool's result, which another span may show to be an error
    on_wire: bool = False  # the MCP layer's record of a call that a framework may record too
    offered: tuple[str, ...] | None = None


def calls_in(spans: list[Span], first_step: int, reading: Reading) -> list[Call]:
    """The calls of spans in time order. Their turns are given their steps too.

    Where tools are traced, a request that left no span did not run, or was only a way to return
    structured output, unless the provider ran it. Its tool is mentioned, so that it stays.
    """
    pairing = _Pairing(spans, reading)
    for span in spans:
        if span.kind == Kind.MODEL:
            pairing.add_model(span)
        elif span.kind == Kind.TOOL:
            pairing.add_tool(span)
    pairing.add_copies()
    calls, traced = pairing.calls, bool(pairing.calls)
    for asked in pairing.unanswered.values():
        if traced and not _is_hosted(asked.call):
            reading.scan(asked.call.name)
        else:
            calls.append(asked.call)
    calls = calls or [span.hidden for span in spans if span.hidden]
    steps = sorted({call.step for call in calls})
    events: list[Call | Turn] = [*calls, *(span.turn for span in spans if span.turn)]
    for event in events:
        event.step = first_step + bisect_left(steps, event.step)
    return sorted(calls, key=lambda call: call.step)


def turns_in(spans: list[Span]) -> list[Turn]:
    """Of nested records of one request the innermost counts, since an outer one may be a sum."""
    by_id = {span.id: span for span in spans}
    billed = [(span, span.turn) for span in spans if span.turn]
    outer = {s.id for span, _ in billed for s in _ancestors(span, by_id, Kind.MODEL, Kind.OTHER)}
    turns: list[Turn] = []
    last_end = 0.0
    for span, turn in billed:
        is_copy = (span.start or 0) < last_end and Tokens.of(turn) == Tokens.of(turns[-1])
        if span.id not in outer and not is_copy:
            turns.append(turn)
            last_end = span.end or 0
    return turns


def mark_threads(spans: list[Span]) -> None:
    """A model that runs inside a tool is a sub-agent, whose run goes by that tool's span."""
    by_id = {span.id: span for span in spans}
    if not any(by_id[s.parent].kind == Kind.TOOL for s in spans if s.parent in by_id):
        return
    hosts = {
        span.id: next((s.id for s in _ancestors(span, by_id, *Kind) if s.kind == Kind.TOOL), "")
        for span in spans
        if span.asked or span.turn
    }
    runs = {hosts.get(span.id) for span in spans if span.kind == Kind.MODEL}
    for span in spans:
        if (host := hosts.get(span.id)) and host in runs:
            for asked in span.asked:
                asked.call.thread = host
            if span.turn:
                span.turn.thread = host


def _ancestors(span: Span, by_id: dict[str, Span], *kinds: Kind) -> Iterator[Span]:
    """The spans around this one, outwards, for as long as they are of these kinds."""
    for _ in range(_FARTHEST_COPY):
        if (parent := by_id.get(span.parent)) is None or parent is span or parent.kind not in kinds:
            return
        yield (span := parent)


def _is_hosted(call: Call) -> bool:
    return call.builtin or bool(call.server)


class _Pairing:
    def __init__(self, spans: list[Span], reading: Reading) -> None:
        self._reading = reading
        self.calls: list[Call] = []
        self.unanswered: dict[int, Asked] = {}
        self._spans = {span.id: span for span in spans}
        self._waiting: dict[tuple[str, str], list[Asked]] = defaultdict(list)
        self._by_id: dict[str, Call] = {}
        self._by_span: dict[str, Call] = {}
        self._originals = _originals(spans, self._spans)
        self._asker: Span | None = None
        self._step, self._after_model = 0, False

    def add_model(self, span: Span) -> None:
        is_copy = self._asker and self._repeats(span, self._asker)
        self._step += not is_copy
        if span.turn:
            span.turn.step = self._step
        if is_copy:
            return
        self._after_model = True
        for result in span.results:
            if result.id and (call := self._by_id.get(result.id)):
                self._reading.copy_result(result, call)
        own_results = {result.id: result for result in span.results}
        for asked in reversed(span.asked):  # Stacks: the latest turn's first request is on top.
            self._waiting["id", asked.id].append(asked)
            self._waiting["name", asked.name].append(asked)
        for asked in span.asked:
            asked.call.step, asked.call.time = self._step, span.end
            self.unanswered[id(asked)], self._asker = asked, span
            if _is_hosted(asked.call):  # Its result is in this output.
                asked.call.error = bool(asked.call.error)
                self._reading.copy_result(own_results.get(asked.id, asked.call), asked.call)
            self._by_id[asked.id] = asked.call

    def add_tool(self, span: Span) -> None:
        (own,) = span.asked
        if span.id in self._originals:
            return
        request = self._request_for(own) or self._request_labelled(own.name)
        if not request and (handoff := _HANDOFF.fullmatch(own.name)):
            own.call.name = "transfer_to_" + re.sub(r"[^a-z0-9]", "_", handoff[1].lower())
        call = own.call
        if request and (request.call.name != request.name or request.name != own.name):
            # The model's spelling is the one that was offered.
            call.name, call.server = request.call.name or call.name, request.call.server
        if request and call.arguments is None:
            call.arguments, call.invokes = request.call.arguments, request.call.invokes
        call.id = own.id if is_unique(own.id) else span.id
        if not self._after_model:
            self._step += 1
        call.step = request.call.step if request else self._step
        call.time = span.start
        self._reading.answer(call, Result("", span.error, None))
        call.latency_ms = milliseconds(span.start, span.end)
        self._by_span[span.id] = self._by_id[request.id if request else own.id] = call
        self.calls.append(call)

    def add_copies(self) -> None:
        """What the other records of a call, and its phases, say of its end."""
        for span in self._spans.values():
            original = span.parent if span.kind == Kind.PART else span.id
            for _ in range(_FARTHEST_COPY):
                original = self._originals.get(original, original)
            if original != span.id and (call := self._by_span.get(original)):
                self._reading.answer(call, Result("", span.error, None))
                for other in (*span.results, *(asked.call for asked in span.asked)):
                    self._reading.copy_result(other, call)
                if call.error:
                    call.error_text = call.error_text or self._spans[original].opening

    def _request_labelled(self, label: str) -> Asked | None:
        """The latest turn's request for a span that has a title, or nothing, in place of a name."""
        handoff = _HANDOFF.fullmatch(label)
        if not self._asker or (label and " " not in label):
            return None
        left = [asked for asked in self._asker.asked if id(asked) in self.unanswered]
        if handoff:
            fitting = [a for a in left if _letters(a.name).endswith(_letters(handoff[1]))]
        else:
            fitting = [a for a in left if not label or _letters(a.name) == _letters(label)]
        fitting = fitting or (left if handoff and len(left) == 1 else [])
        return self.unanswered.pop(id(fitting[0])) if fitting else None

    def _request_for(self, own: Asked) -> Asked | None:
        """By id, else by name. Some servers give all calls of a turn one id, so names must fit."""
        for key in (("id", own.id), ("name", own.name)):
            stack = self._waiting[key] if key[1] else []
            while stack and id(stack[-1]) not in self.unanswered:
                stack.pop()
            if stack and (own.name in stack[-1].name or stack[-1].name in own.name):
                return self.unanswered.pop(id(stack.pop()))
        return None

    def _repeats(self, span: Span, earlier: Span) -> bool:
        """Whether two layers of instrumentation recorded the same answer of the model."""
        if [asked[:2] for asked in span.asked] != [asked[:2] for asked in earlier.asked]:
            return False
        overlap = (span.start or 0) < (earlier.end or 0) and bool(span.asked[0].id)
        return overlap or span.parent == earlier.id or earlier.parent == span.id


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _originals(spans: list[Span], by_id: dict[str, Span]) -> dict[str, str]:
    """For each tool span that records another's call again, that other span.

    An MCP client and its server may both trace a call: one inside the other, or side by side.
    """
    originals: dict[str, str] = {}
    clients: dict[str, deque[str]] = defaultdict(deque)
    served = []
    for span in (span for span in spans if span.kind == Kind.TOOL):
        around = list(_ancestors(span, by_id, Kind.OTHER, Kind.SERVER, Kind.PART, Kind.TOOL))
        outer = next((other for other in around if other.kind == Kind.TOOL), None)
        if outer and _is_same_call(span, outer):
            originals[span.id] = outer.id
        elif around and around[0].kind == Kind.SERVER:
            served.append(span)
        else:
            clients[span.asked[0].name].append(span.id)
    for span in served:
        if waiting := clients[span.asked[0].name]:
            originals[span.id] = waiting.popleft()
    return originals


def _is_same_call(inner: Span, outer: Span) -> bool:
    (own,), (other,) = inner.asked, outer.asked
    if inner.on_wire:  # A framework may put the server's name in front, and clean the rest.
        return _letters(other.name).endswith(_letters(own.name))
    prefixed = not own.id and other.name.endswith(f"__{own.name}")
    return (own.id == other.id or not (own.id and other.id)) and (
        own.name == other.name or prefixed
    )
