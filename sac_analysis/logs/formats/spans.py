"""The calls in one trace. A call written as a tool's span and in a model's output is one call."""

from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from sac_analysis.logs.formats.loose import milliseconds
from sac_analysis.logs.records import Call

_FARTHEST_COPY = 8  # spans between a call and its copy further in, such as an MCP server's


class Kind(Enum):
    MODEL = auto()
    TOOL = auto()
    AGENT = auto()  # or any other step of an agent's work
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
    failures: tuple[str, ...] = ()  # ids of calls whose results it holds as errors
    request: str = ""
    offered: tuple[str, ...] | None = None


def calls_in(spans: list[Span], first_step: int, mention: Callable[[str], None]) -> list[Call]:
    """From spans in time order.

    Where tools are traced, a request that left no span did not run, or was only a way to return
    structured output, unless the provider ran it. Its tool is mentioned, so that it stays.
    """
    pairing = _Pairing(spans)
    for span in spans:
        if span.kind == Kind.MODEL:
            pairing.add_model(span)
        elif span.kind == Kind.TOOL:
            pairing.add_tool(span)
    calls, traced = pairing.calls, bool(pairing.calls)
    for asked in pairing.unanswered.values():
        if traced and not _is_hosted(asked.call):
            mention(asked.call.name)
        else:
            calls.append(asked.call)
    for call in calls:
        call.step += first_step
    return sorted(calls, key=lambda call: call.step)


def _is_hosted(call: Call) -> bool:
    return call.builtin or bool(call.server)


class _Pairing:
    def __init__(self, spans: list[Span]) -> None:
        self.calls: list[Call] = []
        self.unanswered: dict[int, Asked] = {}
        self._spans = {span.id: span for span in spans}
        self._waiting: dict[tuple[str, str], list[Asked]] = defaultdict(list)
        self._by_id: dict[str, Call] = {}
        self._by_span: dict[str, Call] = {}
        self._asker: Span | None = None
        self._step, self._after_model = 0, False

    def add_model(self, span: Span) -> None:
        if self._asker and self._repeats(span, self._asker):
            return
        self._step, self._after_model = self._step + 1, True
        self._fail(span.failures)
        for asked in reversed(span.asked):  # Stacks: the latest turn's first request is on top.
            self._waiting["id", asked.id].append(asked)
            self._waiting["name", asked.name].append(asked)
        for asked in span.asked:
            asked.call.step, asked.call.time = self._step, span.end
            self.unanswered[id(asked)], self._asker = asked, span
            if _is_hosted(asked.call):  # Its result is in this output.
                asked.call.error = asked.call.error or asked.id in span.failures
            self._by_id[asked.id] = asked.call

    def add_tool(self, span: Span) -> None:
        (own,) = span.asked
        if outer := self._outer_call(span):
            outer.error = outer.error or span.error
            self._by_span[span.id] = outer
            return
        request = self._request_for(own)
        call = own.call
        if request and (request.call.name != request.name or request.name != own.name):
            call = request.call  # The model's spelling is the one that was offered.
        if not self._after_model:
            self._step += 1
        call.step = request.call.step if request else self._step
        call.error, call.time = span.error, span.start
        call.latency_ms = milliseconds(span.start, span.end)
        self._by_span[span.id] = self._by_id[request.id if request else own.id] = call
        self.calls.append(call)

    def _fail(self, call_ids: tuple[str, ...]) -> None:
        for call_id in filter(None, call_ids):
            if call := self._by_id.get(call_id):
                call.error = True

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

    def _outer_call(self, span: Span) -> Call | None:
        """The same call further out, as when an MCP client and its server both trace it."""
        (own,), outer = span.asked, span
        for _ in range(_FARTHEST_COPY):
            if (outer := self._spans.get(outer.parent, span)).kind != Kind.OTHER:
                break
        if outer is span or outer.kind != Kind.TOOL:
            return None
        (other,) = outer.asked
        same = own.id == other.id or not (own.id and other.id)
        prefixed = not own.id and other.name.endswith(f"__{own.name}")
        return (
            self._by_span.get(outer.id) if same and (own.name == other.name or prefixed) else None
        )
