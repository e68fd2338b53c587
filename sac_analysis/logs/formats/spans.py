"""Spans to episodes: the base of every tracing format.

Spans come in any order and across files, so each is cut down to a `Span` as it is read, and
episodes are put together at the end.
"""

import math
import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec

from sac_analysis.logs.files.json_values import at, decoded, mapping, milliseconds, number, text
from sac_analysis.logs.formats.messages import (
    Request,
    Result,
    Tokens,
    failed,
    first_request,
    read_messages,
    result_text,
    user_words,
)
from sac_analysis.logs.formats.reading import Reading, cannot_show_calls, digest, is_unique
from sac_analysis.logs.records import Call, Episode, SourceFile, Turn, UserMessage
from sac_analysis.words import count

_FARTHEST_COPY = 8  # spans between a call and its copy further in, such as an MCP server's

_OPENING = 120  # characters
_HANDOFF = re.compile(r"handoff to (.+)")  # the OpenAI Agents SDK's, under OpenInference
_ASKS_FOR_TOOLS = re.compile(r"tool.(call|use)|function.call", re.IGNORECASE)
_QUESTIONS = ("input", "question", "query", "prompt", "task", "message", "text")


class Kind(Enum):
    MODEL = auto()
    TOOL = auto()
    AGENT = auto()  # or any other step of an agent's work
    PART = auto()  # a phase of the call around it, such as the wait for permission
    SERVER = auto()  # an MCP server's handling of a request
    OTHER = auto()  # HTTP, databases and the like


_WORK = (Kind.MODEL, Kind.TOOL, Kind.AGENT)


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


def _mark_threads(spans: list[Span]) -> None:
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


class Trace:
    """Its spans, and what the log says of it as a whole."""

    __slots__ = (
        "_named_at",
        "expected",
        "labels",
        "request",
        "session",
        "spans",
        "task_id",
        "time",
    )

    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self.expected = True  # that it has spans, whether or not they were exported
        self.session = self.task_id = self.request = ""
        self.time: float | None = None
        self.labels: dict[str, str] = {}
        self._named_at = math.inf

    def keep(self, span: Span) -> None:
        """Of two copies, one may lack the content or predate the failure."""
        if copy := self.spans.get(span.id):
            error = span.error or copy.error
            span = max(span, copy, key=lambda s: (bool(s.asked), s.answered, s.end is not None))
            span.error, span.turn = error, span.turn or copy.turn
        self.spans[span.id] = span

    def join(self, session: str, time: float | None) -> None:
        """The span that starts first names the session, since a sub-agent may name its own."""
        if session and (time or 0) < self._named_at:
            self.session, self._named_at = session, time or 0


class Traces(defaultdict[str, Trace]):
    def __init__(self, reading: Reading) -> None:
        super().__init__(Trace)
        self.reading = reading
        self._scores: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
        self._requests: dict[str, str] = {}

    def model(
        self,
        span: Span,
        given: Any,
        answer: Any,
        tools: Any,
        model: str = "",
        tokens: Tokens | None = None,
        finish: Any = "",
    ) -> None:
        """Fill in a model's span from its input, its output, the tools on offer and its usage.

        ``finish`` is why the model stopped, which shows calls even where content is not recorded.
        """
        history, turns = read_messages(given, "user"), read_messages(answer, "assistant")
        span.kind, span.answered = Kind.MODEL, span.answered or bool(turns)
        span.asked = tuple(self._asked(r) for turn in turns for r in turn.requests) or span.asked
        for place, asked in enumerate(span.asked):
            asked.call.id = asked.id if is_unique(asked.id) else f"{span.id}:{place}"
        if not span.asked and _ASKS_FOR_TOOLS.search(str(finish)):
            span.hidden = self.reading.call(Request("", "", None))
        fresh = list(takewhile(lambda turn: turn.role != "assistant", reversed(history)))
        results = (result for turn in (*fresh, *turns) for result in turn.results)
        span.results = tuple(map(self._answered, results)) or span.results
        latest = next((user_words(turn.text) for turn in fresh if turn.role == "user"), "")
        span.said = self._requests.setdefault(latest, latest)
        if reply := next((turn.reply for turn in turns if turn.reply), None):
            model = model or reply.model
            if not tokens or (reply.tokens.cache_read > tokens.cache_read):  # It has more detail.
                tokens = reply.tokens
        if tokens and any(tokens):
            span.turn = Turn(span.id, 0, model, span.start, *tokens)
        request = first_request(history)
        span.request = self._requests.setdefault(request, request) or span.request
        listed = [tool for turn in (*history, *turns) for tool in turn.tools]
        offered = self.reading.define(tools or listed or None)
        span.offered = span.offered if offered is None else offered
        said = "".join(turn.text for turn in turns) if turns else str(answer)
        if not turns or said.startswith(("{", "[")) or "```" in said or "<code>" in said:
            self.reading.scan(said)  # A code agent's calls, or an output in no known dialect.

    def tool(self, span: Span, request: Request, result: Any = None, error: str = "") -> None:
        """Fill in a tool's span from its call, what it returned, and its error's message."""
        span.kind, span.asked = Kind.TOOL, (self._asked(request),)
        call, message = span.asked[0].call, mapping(result)
        if message.get("type") == "tool" or "lc" in message:  # LangChain wraps it in a message.
            span.error |= bool(failed(message))
            result = at(message, "content", "data.content", "kwargs.content")
        span.error |= message.get("isError") is True
        if span.error and error:
            self.reading.answer(call, Result("", True, error))
        said = None if result is None else result_text(result)
        self.reading.answer(call, Result("", span.error or None, said))
        span.opening = text(said[:_OPENING]) if said else ""

    def part(self, span: Span, error: str = "", declined: bool = False) -> None:
        """Fill in a span that is one phase of its parent's call."""
        span.kind, span.results = (
            Kind.PART,
            (self._answered(Result("", span.error, error or None, declined)),),
        )
        span.results[0].result_size = None

    def score(self, target: str, name: str, value: Any, score_id: str = "") -> None:
        """A score of a session, a trace or a span. Several of one name are averaged."""
        if name and (found := number(value)) is not None:
            self._scores[target][name, score_id] = found

    def episodes(
        self, format_name: str, files: Sequence[SourceFile], fix: str
    ) -> Iterator[Episode]:
        spans = (span for trace in self.values() for span in trace.spans.values())
        if not any(span.asked or span.answered for span in spans):
            cause = "no observation or span is a tool call or holds a model's output"
            raise cannot_show_calls(files, cause, fix)
        sessions: dict[str, list[str]] = defaultdict(list)
        for trace_id, trace in self.items():
            if not trace.expected or any(s.kind in _WORK for s in trace.spans.values()):
                sessions[trace.session or trace_id].append(trace_id)
        if left_out := len(self) - sum(map(len, sessions.values())):
            self.reading.info.notes.append(
                f"Left out {count(left_out, 'trace')} in which no step of an agent was recorded."
            )
        spans = (span for trace in self.values() for span in trace.spans.values())
        if untimed := sum(span.start is None for span in spans if span.asked):
            self.reading.info.notes.append(
                f"The start of {count(untimed, 'span')} is missing, or is neither ISO 8601 nor "
                "Unix time. Their order in the file was used to tell the steps."
            )
        for name, trace_ids in sessions.items():
            yield self._episode(name, format_name, trace_ids)

    def _asked(self, request: Request) -> Asked:
        return Asked(request.id, request.name, self.reading.call(request))

    def _answered(self, result: Result) -> Call:
        call = Call("", 0, id=result.id)
        self.reading.answer(call, result)
        return call

    def _episode(self, name: str, format_name: str, trace_ids: list[str]) -> Episode:
        ordered = [(_in_order(self[key]), self[key], key) for key in trace_ids]
        ordered.sort(key=lambda item: _start(*item[:2]) or 0)
        episode = Episode(name, format_name, time=_start(*ordered[0][:2]), origin=ordered[0][2])
        for spans, trace, trace_id in ordered:
            first_step = episode.calls[-1].step + 1 if episode.calls else 0
            _mark_threads(spans)
            episode.calls += calls_in(spans, first_step, self.reading)
            episode.turns += turns_in(spans)
            requests = [s.request for s in sorted(spans, key=lambda s: s.kind != Kind.MODEL)]
            request = next(filter(None, [*requests, trace.request]), "")
            said = next((span.said for span in spans if span.said), request)
            if episode.task_text and said:  # Each later trace of a session answers a message.
                episode.messages.append(
                    UserMessage(trace_id, first_step, said, _start(spans, trace))
                )
            episode.task_text = episode.task_text or request
            episode.task_id = episode.task_id or trace.task_id
            episode.labels = trace.labels | episode.labels
        spans = [span for spans, _, _ in ordered for span in spans]
        episode.offered = self.reading.offer(*dict.fromkeys(span.offered for span in spans))
        episode.id = name or digest([span.id for span in spans])
        inner = [span.id for span in spans if span.kind != Kind.TOOL]
        for targets in (inner, trace_ids, [name]):  # The widest score of a name is the episode's.
            episode.scores |= self._averages(targets)
        return episode

    def _averages(self, targets: Iterable[str]) -> dict[str, float]:
        values = defaultdict(list)
        for target in targets:
            for (name, _), value in self._scores.get(target, {}).items():
                values[name].append(value)
        return {name: sum(found) / len(found) for name, found in values.items()}


def request_in(given: Any) -> str:
    """The user's words in the input of an agent or a trace."""
    given = decoded(given)
    return first_request(read_messages(given, "user")) or text(at(given, *_QUESTIONS))


def _in_order(trace: Trace) -> list[Span]:
    """By start. On a clock that ticks in a tool ends before the next model does."""
    return sorted(trace.spans.values(), key=lambda span: (span.start or 0, span.end or 0))


def _start(spans: list[Span], trace: Trace) -> float | None:
    return next((span.start for span in spans if span.start), trace.time)
