"""LangSmith: runs as the SDK sends them, as the API lists them, or from a bulk export."""

from collections.abc import Iterator, Sequence
from typing import Any

from sac_analysis.logs.files.documents import records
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
from sac_analysis.logs.formats.messages import Request, Tokens, failed, tokens_in
from sac_analysis.logs.formats.reading import Reading, labels_in
from sac_analysis.logs.formats.spans import Kind, Span
from sac_analysis.logs.formats.traces import Trace, Traces, request_in
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("langsmith",)

_RUN_TYPES = ("llm", "tool", "chain", "retriever", "embedding", "prompt", "parser")
_UUID_LENGTH = 36


def identify(record: Json) -> str | None:
    is_run = (
        word(run, "run_type").lower() in _RUN_TYPES and "name" in run for run in _runs(record)
    )
    return FORMATS[0] if _is_feedback(record) or any(is_run) else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    traces = Traces(reading)
    halves: dict[str, Json] = {}  # The SDK posts a run at its start and patches it at its end.
    for file in files:
        with reading.opened(file):
            for record in records(file, reading):
                if _is_feedback(record):
                    target, name = word(record, "run_id"), word(record, "key")
                    traces.score(target, name, at(record, "score", "value"), word(record, "id"))
                    continue
                for run in _runs(record):
                    run_id = word(run, "id", "run_id")
                    given = {key: value for key, value in run.items() if value is not None}
                    run = halves.pop(run_id, {}) | given
                    if "run_type" in run:
                        _add(run, traces)
                    if "run_type" not in run or not at(run, "end_time", "outputs"):
                        halves[run_id] = run
    for patch in halves.values():
        if (
            "run_type" not in patch
            and word(patch, "id") in traces.get(_trace(patch), Trace()).spans
        ):
            _add(patch | {"run_type": ""}, traces)  # It amends a run that had seemed whole.
    fix = "Export all runs of each trace, not only the root runs."
    yield from traces.episodes(FORMATS[0], files, fix)


def _is_feedback(record: Json) -> bool:
    return all(key in record for key in ("run_id", "key", "score")) and "run_type" not in record


def _runs(record: Json, parent: Json | None = None) -> Iterator[Json]:
    if at(record, "id", "run_id"):
        if parent:
            record = {**record, "trace_id": _trace(parent), "parent_run_id": parent.get("id")}
        yield record
        for child in objects(record.get("child_runs")):
            yield from _runs(child, record)
    else:
        for key in ("runs", "post", "patch"):
            for run in objects(record.get(key)):
                yield from _runs(run)


def _trace(run: Json) -> str:
    root = word(run, "dotted_order").partition(".")[0][-_UUID_LENGTH:]
    return word(run, "trace_id") or root or word(run, "parent_run_id", "id", "run_id")


def _add(run: Json, traces: Traces) -> None:
    trace, metadata = traces[_trace(run)], mapping(at(run, "extra.metadata", "metadata"))
    # A run's own session_id is its project. Threads are named in the metadata.
    start, end = seconds(run.get("start_time")), seconds(run.get("end_time"))
    thread = word(metadata, "session_id", "thread_id", "conversation_id") or word(run, "thread_id")
    trace.join(thread, start)
    trace.task_id = trace.task_id or word(run, "reference_example_id") or word(metadata, "task_id")
    trace.labels = labels_in({"model": metadata.get("ls_model_name")}, metadata) | trace.labels
    ancestors = decoded(run.get("parent_run_ids"))  # from the root down
    parent = text(ancestors[-1]) if isinstance(ancestors, list) and ancestors else ""
    span = Span(
        word(run, "id", "run_id"), word(run, "parent_run_id") or parent, Kind.AGENT, start, end
    )
    given, answer = decoded(run.get("inputs")), decoded(run.get("outputs"))
    result = mapping(at(answer, "output"))
    is_message = result.get("type") == "tool" or "lc" in result
    kind, status = word(run, "run_type").lower(), word(run, "status").lower()
    span.error = bool(at(run, "error") or status == "error" or (is_message and failed(result)))
    if kind == "llm":
        tools = at(run, "extra.invocation_params.tools", "extra.invocation_params.functions")
        model = word(metadata, "ls_model_name") or word(run, "extra.invocation_params.model")
        history = at(given, "messages", "input") or given
        traces.model(
            span, history, answer, tools or at(given, "tools"), model, _tokens(run, answer)
        )
    elif kind == "tool":
        call_id = word(run, "extra.tool_call_id") or word(result, "tool_call_id")
        wrapped = mapping(at(given, "input")) if len(mapping(given)) == 1 else None
        request = Request(call_id, word(run, "name"), wrapped or given)
        traces.tool(span, request, at(answer, "output") or answer, word(run, "error"))
    elif not span.parent:
        span.request = request_in(given)
    trace.keep(span)
    for name, summary in mapping(run.get("feedback_stats")).items():
        traces.score(span.id, text(name), at(summary, "avg"))


def _tokens(run: Json, answer: Any) -> Tokens | None:
    """The run's own counts, or else its output's."""
    details = mapping(at(run, "prompt_token_details.raw", "prompt_token_details"))
    own = (
        tokens_in(run | {"input_token_details": details})
        if number(run.get("prompt_tokens"))
        else None
    )
    return own or tokens_in(at(answer, "usage_metadata", "usage"))
