"""Spans that follow OpenTelemetry's GenAI conventions or OpenInference, with their evaluations.

The attribute names of OpenLLMetry, Google's ADK and the AI SDK are read as well.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from sac_analysis.logs.formats.documents import records
from sac_analysis.logs.formats.loose import Json, at, mapping, nested, objects, word
from sac_analysis.logs.formats.messages import Request
from sac_analysis.logs.formats.otlp import RawSpan, spans_in
from sac_analysis.logs.formats.reading import Reading, labels_in
from sac_analysis.logs.formats.spans import Kind, Span
from sac_analysis.logs.formats.traces import Traces, request_in
from sac_analysis.logs.records import Episode, SourceFile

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
