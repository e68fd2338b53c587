"""Traces to episodes: the base of every tracing format.

Spans come in any order and across files, so each is cut down to a `Span` as it is read, and
episodes are put together at the end.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from sac_analysis.logs.files.json_values import at, decoded, mapping, number, text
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
from sac_analysis.logs.formats.spans import Asked, Kind, Span, calls_in, mark_threads, turns_in
from sac_analysis.logs.records import Call, Episode, SourceFile, Turn, UserMessage
from sac_analysis.words import count

_OPENING = 120  # characters
_ASKS_FOR_TOOLS = re.compile(r"tool.(call|use)|function.call", re.IGNORECASE)
_QUESTIONS = ("input", "question", "query", "prompt", "task", "message", "text")
_WORK = (Kind.MODEL, Kind.TOOL, Kind.AGENT)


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
            mark_threads(spans)
            episode.calls += calls_in(spans, first_step, self.reading)
            episode.turns += turns_in(spans)
            requests = [s.request for s in sorted(spans, key=lambda s: s.kind != Kind.MODEL)]
            request = next(filter(None, [*requests, trace.request]), "")
            said = next((span.said for span in spans if span.said), request)
            message = UserMessage(trace_id, first_step, said, _start(spans, trace))
            if episode.task_text and said:  # Each later trace of a session answers a message.
                episode.messages.append(message)
            elif said:
                episode.request = message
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
    """By start, then by end: on a coarse clock, a tool starts with the next model."""
    return sorted(trace.spans.values(), key=lambda span: (span.start or 0, span.end or 0))


def _start(spans: list[Span], trace: Trace) -> float | None:
    return next((span.start for span in spans if span.start), trace.time)
