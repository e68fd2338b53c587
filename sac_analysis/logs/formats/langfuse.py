"""Langfuse: traces, observations and scores, from the API, the SDK, the UI or blob storage."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from sac_analysis.logs.files.documents import records
from sac_analysis.logs.files.json_values import (
    Json,
    at,
    decoded,
    mapping,
    nested,
    number,
    objects,
    seconds,
    word,
)
from sac_analysis.logs.formats import otel
from sac_analysis.logs.formats.messages import Request, Tokens, failed, tokens_in
from sac_analysis.logs.formats.reading import Reading, labels_in
from sac_analysis.logs.formats.spans import Kind, Span
from sac_analysis.logs.formats.traces import Traces, request_in
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("langfuse",)

_TYPES = {
    "GENERATION", "TOOL", "SPAN", "EVENT", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING",
    "GUARDRAIL",
}  # fmt: skip
_TRACE = ("traceId", "trace_id", "traceid")
_SESSION = ("sessionId", "session_id")
_START = ("startTime", "start_time", "starttime")
_NAME = ("metadata.tool_name", "metadata.toolName", "name", "output.name")
_CALL_ID = ("output.tool_call_id", "metadata.tool_id", "metadata.tool_call_id")
_ONLY_ON_TRACES = ("observations", "htmlPath", "html_path", "bookmarked")
# Haystack records a turn's calls as one observation: tool_invoker - ['add', 'find (x2)'].
_INVOKER = re.compile(r".{1,200} - \[('.*')\]")
_INVOKED = re.compile(r"'([^']+?)(?: \(x(\d{1,3})\))?'")


def identify(record: Json) -> str | None:
    return FORMATS[0] if any(_kind(part) for part in _parts(record)) else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    traces = Traces(reading)
    adders = {"observation": _add_observation, "trace": _add_trace, "score": _add_score}
    for file in files:
        with reading.opened(file):
            for record in records(file, reading):
                for part in _parts(record):
                    if kind := _kind(part):
                        adders[kind](part, traces)
    fix = "Export the observations too, with their input and output."
    yield from traces.episodes(FORMATS[0], files, fix)


def _parts(record: Json) -> Iterator[Json]:
    """The record, and the traces, observations and scores inside it."""
    yield record
    if isinstance(record.get("trace"), dict):
        yield from _parts(record["trace"])
    for key in ("data", "traces", "observations", "scores"):
        if isinstance(record.get(key), list):
            for inner in objects(record[key]):
                owner = {"traceId": record["id"]} if _kind(record) == "trace" else {}
                yield from _parts(inner if at(inner, *_TRACE) else inner | owner)


def _kind(part: Json) -> str:
    if not at(part, "id"):
        return ""
    is_typed = word(part, "type").upper() in _TYPES or ("type" in part and "level" in part)
    if is_typed and at(part, *_TRACE) and at(part, *_START):
        return "observation"
    if "name" in part and "value" in part and at(part, "dataType", "data_type", "source"):
        return "score" if at(part, *_TRACE, *_SESSION, "subject.id") else ""
    is_trace = "timestamp" in part and any(key in part for key in _ONLY_ON_TRACES)
    return "trace" if is_trace or isinstance(part.get("observations"), list) else ""


def _add_trace(row: Json, traces: Traces) -> None:
    trace = traces[word(row, "id")]
    trace.expected = row.get("observations") != []
    trace.time, trace.request = seconds(row.get("timestamp")), request_in(row.get("input"))
    _describe(word(row, "id"), row, traces)


def _describe(trace_id: str, row: Json, traces: Traces) -> None:
    trace, metadata = traces[trace_id], mapping(row.get("metadata"))
    trace.join(word(row, *_SESSION), seconds(at(row, *_START)))
    trace.task_id = trace.task_id or word(metadata, "task_id", "dataset_item_id")
    trace.labels = labels_in(row, metadata) | trace.labels


def _add_score(row: Json, traces: Traces) -> None:
    target = word(row, "observationId", "observation_id", *_TRACE, *_SESSION, "subject.id")
    # A category's number is only its place in a list, and is 0 when there is no list.
    is_category = word(row, "dataType", "data_type") in ("CATEGORICAL", "TEXT", "CORRECTION")
    value = row["value"]
    if is_category and "subject" not in row:
        value = at(row, "stringValue", "string_value")
    traces.score(target, word(row, "name"), value, word(row, "id"))


def _add_observation(row: Json, traces: Traces) -> None:
    trace_id, kind = word(row, *_TRACE), word(row, "type").upper()
    span = Span(word(row, "id"), word(row, "parentObservationId", "parent_observation_id"))
    span.start, span.end = seconds(at(row, *_START)), seconds(at(row, "endTime", "end_time"))
    span.kind = Kind.AGENT
    row = row | {key: decoded(row.get(key)) for key in ("input", "output", "metadata")}
    _describe(trace_id, row, traces)
    attributes = nested(mapping(at(row, "metadata.attributes")))
    result = mapping(row["output"])
    span.error = row.get("level") == "ERROR" or bool(
        result.get("type") == "tool" and failed(result)
    )
    if kind == "GENERATION":
        calls = objects(at(row, "toolCalls", "tool_calls"))  # all there is, if exported without io
        answer = row["output"] or ({"role": "assistant", "tool_calls": calls} if calls else None)
        model = word(row, "model", "providedModelName", "provided_model_name")
        traces.model(span, row["input"], answer, _tools(row, attributes), model, _tokens(row))
    elif kind in ("TOOL", "SPAN") and (invoker := _INVOKER.fullmatch(word(row, "name"))):
        names = [name for name, n in _INVOKED.findall(invoker[1]) for _ in range(int(n or 1))]
        for place, name in enumerate(names):
            own = Span(f"{span.id}:{place}", span.id, start=span.start, end=span.end)
            own.error = span.error and len(names) == 1  # Of several, any may have failed.
            traces.tool(own, Request("", name, None))
            traces[trace_id].keep(own)
    elif kind == "TOOL" or (kind == "SPAN" and _is_call(row, attributes)):
        name = word(attributes, *otel.TOOL_NAME) or word(row, *_NAME).removeprefix("Tool: ")
        call_id = word(attributes, *otel.CALL_ID) or word(row, *_CALL_ID)
        error = word(row, "statusMessage", "status_message")
        traces.tool(span, Request(call_id, name, row["input"]), row["output"], error)
        span.asked[0].call.cost = number(at(row, "totalCost", "total_cost")) or None
    elif kind not in _TYPES:  # A newer type may be a call, or hold some.
        traces.reading.scan(row)
    elif not span.parent:
        span.request = request_in(row["input"])
    traces[trace_id].keep(span)


def _is_call(row: Json, attributes: Json) -> bool:
    """Before Langfuse had a type for tools, they were plain spans."""
    is_titled = word(row, "name").startswith("Tool: ")
    return is_titled or at(row, "output.type") == "tool" or otel.kind_of(attributes) == Kind.TOOL


def _tokens(row: Json) -> Tokens | None:
    """Langfuse keeps each kind of token apart, under names that the integration chose."""
    details = mapping(at(row, "usageDetails", "usage_details"))
    counts = {str(key): number(value) or 0 for key, value in details.items()}
    if "input" not in counts:
        return tokens_in(details or row.get("usage"))

    def total(pattern: str) -> float:
        return sum(n for key, n in counts.items() if re.search(pattern, key))

    read, write = total("cache_read|cached"), total("cache_(creation|write)")
    if counts["input"] + counts.get("output", 0) == counts.get("total"):  # as older SDKs wrote
        return Tokens.counted(counts["input"], counts.get("output"), read, write, whole=True)
    return Tokens.counted(total("^input(_audio)?$"), total("^output"), read, write)


def _tools(row: Json, attributes: Json) -> Any:
    """Each framework leaves them in a place of its own."""
    listed = at(row, "input.tools", "metadata.tools", "modelParameters.tools", "output.tools")
    by_name = mapping(at(row, "toolDefinitions", "tool_definitions"))
    pydantic = [
        {"name": tool.get("name"), "description": tool.get("description")}
        | {"parameters": tool.get("parameters_json_schema")}
        for tool in objects(at(attributes, "model_request_parameters.function_tools"))
    ]
    extracted = [{"name": name} | mapping(definition) for name, definition in by_name.items()]
    return listed or otel.tools_in(attributes) or pydantic or extracted
