"""OpenTelemetry: GenAI and OpenInference spans, in each container that they are exported in.

OTLP JSON in both spellings, Tempo, Jaeger, the SDKs' flat lists, and Phoenix's tables.

The attribute names of OpenLLMetry, Google's ADK and the AI SDK are read as well.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
from sac_analysis.logs.formats.messages import Request
from sac_analysis.logs.formats.reading import Reading, labels_in
from sac_analysis.logs.formats.spans import Kind, Span, Traces, request_in
from sac_analysis.logs.records import Episode, SourceFile

_RESOURCES = ("resourceSpans", "resource_spans", "batches", "trace.resourceSpans")
_SCOPES = (
    "scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans",
)  # fmt: skip
_TRACE = ("traceId", "trace_id", "traceID", "context.trace_id", "spanContext.traceId")
_SPAN = ("spanId", "span_id", "spanID", "context.span_id", "spanContext.spanId", "id")
_PARENT = (
    "parentSpanId", "parent_span_id", "parent_id", "parentId", "parent.span_id",
    "parentSpanContext.spanId",
)  # fmt: skip
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "timestamp")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_ERRORS = ("2", "ERROR", "STATUS_CODE_ERROR", "STATUSCODE.ERROR")

FORMATS = ("otel", "openinference")

TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
CALL_ID = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")

_KIND = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind")
_MODEL_KINDS = ("llm", "chat", "text_completion", "generate_content", "call_llm")
_MODEL = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "ai.model.id")
_SESSION = ("gen_ai.conversation.id", "session.id")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments", "input.value", "tool_arguments", "gen_ai.tool.args",
    "gcp.vertex.agent.tool_call_args", "ai.toolCall.args", "traceloop.entity.input",
)  # fmt: skip
_INPUT = (
    "gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages",
    "gcp.vertex.agent.llm_request", "input.value", "traceloop.entity.input",
)  # fmt: skip
_OUTPUT = (
    "gen_ai.output.messages", "llm.output_messages", "gen_ai.completion",
    "gcp.vertex.agent.llm_response", "output.value",
)  # fmt: skip
_TOOLS = (
    "gen_ai.tool.definitions", "llm.request.functions", "ai.prompt.tools",
    "gcp.vertex.agent.llm_request.config.tools", "llm.invocation_parameters.tools",
)  # fmt: skip
_NOT_A_TOOL = "(merged tools)"  # ADK's summary of parallel calls, each of which has its own span


class RawSpan(NamedTuple):
    trace: str
    id: str
    parent: str
    name: str
    start: float | None
    end: float | None
    error: bool
    attributes: Json  # nested by the dots in their keys
    events: list[tuple[str, Json]]
    resource: Json


def spans_in(record: Json) -> Iterator[RawSpan]:
    if groups := objects(at(record, *_RESOURCES) or at(record, "result.resourceSpans")):
        for group in groups:
            resource = _attributes(at(group, "resource.attributes"))
            for scope in objects(at(group, *_SCOPES)):
                yield from (_span(span, resource) for span in objects(scope.get("spans")))
    elif isinstance(inner := at(record, "spans", "data"), list):
        for item in objects(inner):
            yield from spans_in(item)
    else:
        span = nested(record) if "context.trace_id" in record else record
        is_span = "attributes" in span or "operationName" in span or "span_kind" in span
        if is_span and at(span, *_TRACE) and at(span, *_SPAN):
            yield _span(span, _attributes(at(span, "resource.attributes")))


def _span(span: Json, resource: Json) -> RawSpan:
    attributes = _attributes(at(span, "attributes", "tags"))
    if kind := word(span, "span_kind"):
        attributes.setdefault("openinference", {"span": {"kind": kind}})
    start, end = seconds(at(span, *_START)), seconds(at(span, *_END))
    if start and not end and (duration := number(span.get("duration"))) is not None:
        end = start + duration / 1e6
    status = word(span, "status.code", "status.status_code", "status_code", "status")
    error = (
        (status or word(attributes, "otel.status_code")).upper() in _ERRORS
        or at(attributes, "error.type") is not None
        or attributes.get("error") is True
    )
    parent = word(span, *_PARENT) or word((objects(span.get("references")) or [{}])[0], "spanID")
    name = word(span, "name", "operationName")
    events = [_event(event) for event in objects(at(span, "events", "logs"))]
    trace, span_id = word(span, *_TRACE), word(span, *_SPAN)
    return RawSpan(trace, span_id, parent, name, start, end, error, attributes, events, resource)


def _event(event: Json) -> tuple[str, Json]:
    attributes = _attributes(at(event, "attributes", "fields"))
    return word(event, "name") or word(attributes, "event"), attributes


def _attributes(given: Any) -> Json:
    if not given:
        return {}
    given = decoded(given)
    return nested(given if isinstance(given, dict) else _pairs(given))


def _pairs(pairs: Any) -> Json:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in objects(pairs)}


def _value(value: Any) -> Any:
    """The content of OTLP's ``AnyValue``."""
    if not isinstance(value, dict):
        return value
    for kind, content in value.items():
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in objects(at(content, "values"))]
        return _pairs(at(content, "values")) if kind in ("kvlistValue", "kvlist_value") else content
    return None


def identify(record: Json) -> str | None:
    if "annotation_name" in record and _annotated(nested(record)):
        return "openinference"
    found = None
    for span in spans_in(record):
        if "openinference" in span.attributes:
            return "openinference"
        found = "otel"
    return found


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    traces, name = Traces(reading), "otel"
    for file in files:
        with reading.opened(file):
            for record in records(file, reading):
                if "annotation_name" in record:
                    _add_annotation(nested(record), traces)
                for raw in spans_in(record):
                    _add(raw, traces)
                    name = "openinference" if "openinference" in raw.attributes else name
    fix = "Export whole traces, with their tool spans or with message content capture switched on."
    yield from traces.episodes(name, files, fix)


def tools_in(attributes: Json) -> Any:
    """The definitions that a model's span was offered."""
    if listed := objects(at(attributes, "llm.tools")):
        return [at(nested(tool), "tool.json_schema") for tool in listed]
    tools = at(attributes, *_TOOLS)
    if isinstance(tools, dict):  # numbered attributes, each with its schema as text
        return [tool | {"parameters": mapping(tool.get("parameters"))} for tool in objects(tools)]
    return tools


def _annotated(row: Json) -> str:
    return word(row, "span_id", "context.span_id", "trace_id", "context.trace_id", "session_id")


def _add_annotation(row: Json, traces: Traces) -> None:
    value = at(row, "result.score", "score", "result.label", "label")
    traces.score(_annotated(row), word(row, "annotation_name"), value, word(row, "id"))


def _add(raw: RawSpan, traces: Traces) -> None:
    trace, attributes = traces[raw.trace], raw.attributes
    span = Span(raw.id or str(len(trace.spans)), raw.parent, start=raw.start, end=raw.end)
    span.error = raw.error
    trace.join(word(attributes, *_SESSION), raw.start)
    trace.task_id = trace.task_id or word(attributes, "task_id", "task.id", "metadata.task_id")
    _add_events(raw, traces)
    kind = kind_of(attributes)
    if kind == Kind.TOOL:
        name = word(attributes, *TOOL_NAME) or raw.name.removeprefix("execute_tool ")
        if name and name != _NOT_A_TOOL:
            arguments = at(attributes, *_ARGUMENTS)
            traces.tool(span, Request(word(attributes, *CALL_ID), name, arguments))
    elif kind == Kind.MODEL:
        given, answer = (_listed(at(attributes, *paths)) for paths in (_INPUT, _OUTPUT))
        answer = answer or _ai_sdk_answer(attributes)
        traces.model(span, given, answer, tools_in(attributes))
    elif kind == Kind.AGENT:
        span.kind, span.request = kind, request_in(_listed(at(attributes, *_INPUT)))
    trace.keep(span)
    if kind != Kind.OTHER:
        known = {"model": at(attributes, *_MODEL), "service": at(raw.resource, "service.name")}
        known["environment"] = at(raw.resource, "deployment.environment.name")
        trace.labels = labels_in(known, mapping(attributes.get("metadata"))) | trace.labels


def kind_of(attributes: Json) -> Kind:
    kind = word(attributes, *_KIND).lower()
    if kind in ("tool", "execute_tool"):
        return Kind.TOOL
    if kind in _MODEL_KINDS:
        return Kind.MODEL
    if kind:
        return Kind.AGENT
    if at(attributes, "gen_ai.tool.name", "ai.toolCall.name"):
        return Kind.TOOL
    return Kind.MODEL if at(attributes, *_MODEL) else Kind.OTHER


def _add_events(raw: RawSpan, traces: Traces) -> None:
    """Take scores, and move message content that was recorded as events into the attributes."""
    content = raw.attributes["gen_ai"] = mapping(raw.attributes.get("gen_ai"))
    for place, (name, event) in enumerate([("", raw.attributes), *raw.events]):
        if score := mapping(at(event, "gen_ai.evaluation")):
            value = at(score, "score.value", "score.label")
            traces.score(raw.trace, word(score, "name"), value, f"{raw.id} {place}")
        elif name == "gen_ai.user.message":
            content.setdefault("prompt", [{"role": "user", "content": event.get("content")}])
        elif name == "gen_ai.choice":
            content.setdefault("completion", event.get("message"))
        elif name.startswith("gen_ai."):
            for key, value in mapping(event.get("gen_ai")).items():
                content.setdefault(key, value)


def _listed(value: Any) -> Any:
    """Numbered attributes as the list that they stand for."""
    return (objects(value) or value) if isinstance(value, dict) else value


def _ai_sdk_answer(attributes: Json) -> Json | None:
    calls, said = at(attributes, "ai.response.toolCalls"), at(attributes, "ai.response.text")
    return {"role": "assistant", "content": said, "toolCalls": calls} if calls or said else None
