"""The containers that OpenTelemetry spans are exported in, as one kind of span.

OTLP JSON in both spellings, Tempo, Jaeger, the SDKs' flat lists, and Phoenix's tables.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sac_analysis.logs.formats.loose import (
    Json,
    at,
    decoded,
    nested,
    number,
    objects,
    seconds,
    word,
)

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
