"""OpenTelemetry: GenAI and OpenInference spans, in each container that they are exported in.

OTLP JSON in both spellings, Tempo, Jaeger, the SDKs' flat lists, and Phoenix's tables.

The attributes of OpenLLMetry, Google's ADK, the AI SDK, LiteLLM and Claude Code are read as well,
and those of any vendor that gives a span's kind under its own prefix, as MLflow and Laminar do.
"""

import re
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
    text,
    word,
)
from sac_analysis.logs.formats.messages import Request, Tokens, tokens_in
from sac_analysis.logs.formats.reading import Reading, labels_in
from sac_analysis.logs.formats.spans import Kind, Span
from sac_analysis.logs.formats.traces import Traces, request_in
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

TOOL_NAME = (
    "gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name", "tool_name",
)  # fmt: skip
CALL_ID = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id", "tool_use_id")

_KIND = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind")
_MODEL_KIND = re.compile(
    r"llm(_request)?|chat(_model)?|call_llm|generation|anthropic_messages"
    r"|a?((text_)?completion|responses|generate_content(_stream)?)"  # LiteLLM's a is for async.
)
_MODEL = (
    "gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "ai.model.id",
    "langfuse.observation.model.name", "mlflow.llm.model",
)  # fmt: skip
_USAGE = ("gen_ai.usage", "llm.token_count", "ai.usage", "mlflow.chat.tokenUsage")
_FINISH = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")
# Under a vendor's prefix, such as lmnr.span.type or mlflow.spanType.
_VENDOR_KIND = ("span.kind", "span.type", "spanType", "observation.type", "span_attributes.type")
_VENDOR_KINDS = ("tool", "agent", "chain", "workflow", "interaction")
_VENDOR_INPUT = ("span.input", "spanInputs", "observation.input", "input_json", "tool.input")
_VENDOR_OUTPUT = ("span.output", "spanOutputs", "observation.output", "output_json", "tool.output")
_HIDDEN = ("__REDACTED__", "<REDACTED>")  # what stands for content that is not to be recorded
_SESSION = ("gen_ai.conversation.id", "session.id")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments", "input.value", "tool_arguments", "gen_ai.tool.args",
    "gcp.vertex.agent.tool_call_args", "ai.toolCall.args", "traceloop.entity.input",
    "gen_ai.tool.input", "tool_input",
)  # fmt: skip
_RESULT = (
    "gen_ai.tool.call.result", "output.value", "tool_response", "gen_ai.tool.output",
    "gcp.vertex.agent.tool_response", "ai.toolCall.result", "traceloop.entity.output",
)  # fmt: skip
_INPUT = (
    "gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages",
    "gcp.vertex.agent.llm_request", "input.value", "traceloop.entity.input", "user_prompt",
)  # fmt: skip
_OUTPUT = (
    "gen_ai.output.messages", "llm.output_messages", "gen_ai.completion",
    "gcp.vertex.agent.llm_response", "output.value",
)  # fmt: skip
_TOOLS = (
    "gen_ai.tool.definitions", "llm.request.functions", "ai.prompt.tools",
    "gcp.vertex.agent.llm_request.config.tools", "llm.invocation_parameters.tools",
    "mlflow.chat.tools", "gen_ai.request.available_tools",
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
    status: str  # an error's message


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
    said = word(span, "status.message", "status.description", "status_message")
    return RawSpan(
        trace, span_id, parent, name, start, end, error, attributes, events, resource, said
    )


def _event(event: Json) -> tuple[str, Json]:
    attributes = _attributes(at(event, "attributes", "fields"))
    return word(event, "name") or word(attributes, "event"), attributes


def _attributes(given: Any) -> Json:
    if not given:
        return {}
    given = decoded(given)
    flat = given if isinstance(given, dict) else _pairs(given)
    return nested({key: value for key, value in flat.items() if value not in _HIDDEN})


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
    if raw.name.startswith("claude_code.tool."):
        span.error |= number(attributes.get("success")) == 0
        traces.part(span, _error_text(raw), attributes.get("decision") == "reject")
    elif kind == Kind.TOOL:
        _add_tool(raw, span, traces)
    elif kind == Kind.MODEL:
        given = _listed(at(attributes, *_INPUT) or _vendors(attributes, _VENDOR_INPUT))
        answer = _listed(at(attributes, *_OUTPUT) or _vendors(attributes, _VENDOR_OUTPUT))
        model = text(decoded(at(attributes, *_MODEL)))
        answer, finish = answer or _ai_sdk_answer(attributes), at(attributes, *_FINISH)
        traces.model(span, given, answer, tools_in(attributes), model, _tokens(raw), finish)
    elif kind != Kind.OTHER:
        given = at(attributes, *_INPUT) or _vendors(attributes, _VENDOR_INPUT)
        span.kind, span.request = kind, request_in(_listed(given))
    trace.keep(span)
    known = {"user_id": at(attributes, "user.id", "enduser.id")}
    if kind != Kind.OTHER:
        known["model"], known["service"] = (
            decoded(at(attributes, *_MODEL)),
            at(raw.resource, "service.name"),
        )
        known["environment"] = at(raw.resource, "deployment.environment.name")
    if any(known.values()) or kind != Kind.OTHER:
        trace.labels = labels_in(known, mapping(attributes.get("metadata"))) | trace.labels


def _add_tool(raw: RawSpan, span: Span, traces: Traces) -> None:
    attributes = raw.attributes
    span.on_wire = _is_mcp_call(attributes)
    title = raw.name.partition("tools/call")[2] if span.on_wire else raw.name
    name = word(attributes, *TOOL_NAME) or text(_vendors(attributes, ("tool.name",)))
    name = name or title.removeprefix("execute_tool").strip()
    if name == _NOT_A_TOOL:
        return
    is_claude = raw.name == "claude_code.tool"
    if is_claude and name in ("mcp_tool", raw.name):  # It was told to keep names private.
        name = ""
    arguments = at(attributes, *_ARGUMENTS) or _vendors(attributes, _VENDOR_INPUT)
    if at(attributes, "traceloop.entity.input.tool_name") == name:
        arguments = at(arguments, "arguments")
    builtin = is_claude and not name.startswith("mcp__")
    request = Request(word(attributes, *CALL_ID), name, arguments, builtin=builtin)
    result = at(attributes, *_RESULT) or _vendors(attributes, _VENDOR_OUTPUT)
    traces.tool(span, request, result, _error_text(raw))


def _error_text(raw: RawSpan) -> str:
    thrown = (word(event, "exception.message") for _, event in raw.events)
    return (
        next(filter(None, thrown), "")
        or raw.status
        or word(raw.attributes, "error.message", "error")
    )


def _tokens(raw: RawSpan) -> Tokens | None:
    """The conventions count the cache as part of the input. Claude Code's own attributes do not."""
    if raw.name == "claude_code.llm_request" and "input_tokens" in raw.attributes:
        keys = ("input", "output", "cache_read", "cache_creation")
        given, output, read, write = (raw.attributes.get(f"{key}_tokens") for key in keys)
        return Tokens.counted(given, output, read, write)
    return tokens_in(at(raw.attributes, *_USAGE), whole=True)


def kind_of(attributes: Json) -> Kind:
    kind = word(attributes, *_KIND).lower()
    if kind in ("", "unknown"):  # Phoenix gives this kind to any span that has none.
        said = _vendors(attributes, _VENDOR_KIND) or at(attributes, "span.type")
        kind = text(decoded(said)).lower()
        kind = kind if kind in _VENDOR_KINDS or _MODEL_KIND.fullmatch(kind) else ""
    if kind in ("tool", "execute_tool") or _is_mcp_call(attributes):
        return Kind.TOOL
    if _MODEL_KIND.fullmatch(kind):
        return Kind.MODEL
    if kind == "server":
        return Kind.SERVER
    if kind:
        return Kind.AGENT
    if at(attributes, "gen_ai.tool.name", "ai.toolCall.name"):
        return Kind.TOOL
    return Kind.MODEL if at(attributes, *_MODEL) else Kind.OTHER


def _is_mcp_call(attributes: Json) -> bool:
    return "mcp" in attributes and word(attributes, "mcp.method.name") == "tools/call"


def _vendors(attributes: Json, paths: tuple[str, ...]) -> Any:
    """The first value at one of these paths under any prefix."""
    for prefix, own in attributes.items():
        if type(own) is dict and prefix != "openinference" and (found := at(own, *paths)):
            return found
    return None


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
