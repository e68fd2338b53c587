"""One list of runs, written as each format's own producers write it."""

import csv
import io
import json
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pandas as pd


@dataclass
class Use:
    name: str
    arguments: dict = field(default_factory=dict)
    error: bool = False


@dataclass
class Run:
    number: int
    steps: list[list[Use]]
    request: str = "Do it."
    reward: float | None = None

    @property
    def id(self):
        return str(uuid.UUID(int=self.number + 1))

    def clock(self, tick):
        return 1_772_000_000 + 86_400 * self.number + tick  # a run a day

    def iso(self, tick):
        return datetime.fromtimestamp(self.clock(tick), UTC).isoformat()

    def turns(self):
        """(tick, [(call id, use)]) for each step."""
        for step, uses in enumerate(self.steps):
            ids = (f"call_{self.number:012}_{step:03}_{n}" for n in range(len(uses)))
            yield 10 * step + 1, list(zip(ids, uses, strict=True))


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def tool_calls(turn):
    functions = ((i, {"name": u.name, "arguments": json.dumps(u.arguments)}) for i, u in turn)
    return [{"id": i, "type": "function", "function": function} for i, function in functions]


def chat_messages(run):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": run.request}]
    for _, turn in run.turns():
        messages.append({"role": "assistant", "content": None, "tool_calls": tool_calls(turn)})
        for i, use in turn:
            content = "Error: no" if use.error else "done"
            messages.append({"role": "tool", "tool_call_id": i, "content": content})
    return [*messages, {"role": "assistant", "content": "Done."}]


def anthropic_messages(run):
    messages = [{"role": "user", "content": run.request}]
    for _, turn in run.turns():
        uses = [
            {"type": "tool_use", "id": i, "name": u.name, "input": u.arguments} for i, u in turn
        ]
        results = [{"type": "tool_result", "tool_use_id": i, "is_error": u.error} for i, u in turn]
        messages += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    return [*messages, {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}]


def response_items(run):
    for _, turn in run.turns():
        for call in tool_calls(turn):
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}
        for i, use in turn:
            output = f"Process exited with code {int(use.error)}"
            yield {"type": "function_call_output", "call_id": i, "output": output}
    yield {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "."}],
    }


def table_rows(runs):
    return [
        {"episode_id": run.id, "step": tick, "tool": use.name, "reward": run.reward}
        | {
            "tool_error": use.error,
            "task_text": run.request,
            "arguments": json.dumps(use.arguments),
        }
        for run in runs
        for tick, turn in list(run.turns()) or [(0, [("", Use(""))])]
        for _, use in turn
    ]


def openai_chat(runs):
    return lines({"id": r.id, "messages": chat_messages(r), "reward": r.reward} for r in runs)


def openai_responses(runs):
    return lines(
        {"id": run.id, "request": {"input": run.request}, "reward": run.reward}
        | {"response": {"object": "response", "output": list(response_items(run))}}
        for run in runs
    )


def anthropic(runs):
    """A request log: each line repeats the conversation so far."""
    return lines(
        {"id": run.id, "request": {"messages": messages[:end]}}
        | {"response": messages[end] | {"type": "message", "stop_reason": "end_turn"}}
        | {"reward": run.reward if end == len(messages) - 1 else None}
        for run in runs
        for messages in [anthropic_messages(run)]
        for end in range(1, len(messages), 2)
    )


def tau_bench(runs):
    return json.dumps(
        [{"task_id": r.id, "trial": 0, "reward": r.reward, "traj": chat_messages(r)} for r in runs],
        indent=1,
    )


def claude_lines(run, **more):
    for place, message in enumerate(anthropic_messages(run)):
        blocks = message["content"]
        for part, content in enumerate([blocks] if place == 0 else [[block] for block in blocks]):
            said = {"role": message["role"], "content": content, "id": f"msg_{run.id}_{place}"}
            line = {"type": message["role"], "sessionId": run.id, "timestamp": run.iso(place)}
            yield line | {"uuid": f"{run.id}-{place}-{part}", "message": said} | more


def codex_lines(run, **meta):
    items = [("session_meta", {"id": run.id, **meta})]
    items.append(("event_msg", {"type": "user_message", "message": run.request}))
    items += [("response_item", item) for item in response_items(run)]
    for tick, (kind, payload) in enumerate(items):
        yield {"timestamp": run.iso(tick), "type": kind, "payload": payload}


def mcp_messages(run):
    yield {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}
    for _, turn in run.turns():
        for i, use in turn:
            params = {"name": use.name, "arguments": use.arguments}
            yield {"jsonrpc": "2.0", "id": i, "method": "tools/call", "params": params}
        for i, use in turn:
            yield {"jsonrpc": "2.0", "id": i, "result": {"content": [], "isError": use.error}}


def spans(run):
    """(id, kind, tick, content) in the order in which they end."""
    for tick, turn in run.turns():
        yield f"{run.id}-{tick}", "llm", tick, turn
        for i, use in turn:
            yield i, "tool", tick + 2, use
    yield f"{run.id}-last", "llm", 900, []
    yield run.id, "agent", 0, None


def gen_ai(run, span_id, kind, content):
    if kind == "agent":
        score = {"gen_ai.evaluation.name": "correct", "gen_ai.evaluation.score.value": run.reward}
        return {"gen_ai.operation.name": "invoke_agent"} | ({} if run.reward is None else score)
    if kind == "tool":
        call = {"gen_ai.tool.call.id": span_id, "gen_ai.tool.name": content.name}
        call["gen_ai.tool.call.arguments"] = json.dumps(content.arguments)
        return {"gen_ai.operation.name": "execute_tool"} | call
    parts = [
        {"type": "tool_call", "id": i, "name": u.name, "arguments": u.arguments} for i, u in content
    ]
    asked = [{"role": "user", "parts": [{"type": "text", "content": run.request}]}]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(asked),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
    }


def open_inference(run, span_id, kind, content):
    attributes = {"openinference.span.kind": kind.upper()}
    if kind == "tool":
        attributes |= {"tool.name": content.name, "input.value": json.dumps(content.arguments)}
    elif kind == "llm":
        asked, said = "llm.input_messages.0.message", "llm.output_messages.0.message"
        attributes |= {f"{asked}.role": "user", f"{asked}.content": run.request}
        attributes[f"{said}.role"] = "assistant"
        for n, call in enumerate(tool_calls(content)):
            prefix = f"{said}.tool_calls.{n}.tool_call"
            attributes[f"{prefix}.id"] = call["id"]
            attributes |= {f"{prefix}.function.{k}": v for k, v in call["function"].items()}
    return attributes


def flat_spans(runs, convention=gen_ai):
    return [
        {"trace_id": run.id, "span_id": span_id, "name": kind}
        | {"parent_span_id": None if kind == "agent" else run.id}
        | {"start_time": run.clock(tick) * 10**9, "end_time": run.clock(tick + 1) * 10**9}
        | {"status": {"code": "ERROR" if kind == "tool" and content.error else "OK"}}
        | {"attributes": convention(run, span_id, kind, content)}
        for run in runs
        for span_id, kind, tick, content in spans(run)
    ]


def otlp(flat, resources="resourceSpans", scopes="scopeSpans"):
    def wire(span):
        attributes = [
            {"key": key, "value": {"stringValue" if isinstance(v, str) else "doubleValue": v}}
            for key, v in span["attributes"].items()
        ]
        return {
            "traceId": span["trace_id"], "spanId": span["span_id"], "name": span["name"],
            "parentSpanId": span["parent_span_id"], "startTimeUnixNano": str(span["start_time"]),
            "endTimeUnixNano": str(span["end_time"]), "attributes": attributes,
            "status": {"code": 2 if span["status"]["code"] == "ERROR" else 0},
        }  # fmt: skip

    batches = (list(map(wire, flat[start : start + 7])) for start in range(0, len(flat), 7))
    return lines({resources: [{scopes: [{"spans": batch}]}]} for batch in batches)


def jaeger(runs):
    def wire(span):
        tags = span["attributes"] | {"error": span["status"]["code"] == "ERROR"}
        return {
            "traceID": span["trace_id"], "spanID": span["span_id"], "operationName": span["name"],
            "references": [{"spanID": span["parent_span_id"]}], "duration": 10**6,
            "startTime": span["start_time"] // 1000,
            "tags": [{"key": key, "value": value} for key, value in tags.items()],
        }  # fmt: skip

    data = [{"traceID": run.id, "spans": list(map(wire, flat_spans([run])))} for run in runs]
    return json.dumps({"data": data}, indent=1)


def phoenix(runs):
    def row(run, span_id, kind, tick, content):
        cells = {"context.trace_id": run.id, "context.span_id": span_id, "name": kind}
        cells |= {"span_kind": kind.upper(), "start_time": pd.Timestamp(run.iso(tick))}
        if kind == "tool":
            cells |= {"attributes.tool.name": content.name}
            cells |= {"attributes.input.value": json.dumps(content.arguments)}
            cells |= {"status_code": "ERROR" if content.error else "OK"}
        elif kind == "llm":
            calls = [{"tool_call.id": i, "tool_call.function.name": u.name} for i, u in content]
            asked = {"message.role": "user", "message.content": run.request}
            said = {"message.role": "assistant", "message.tool_calls": calls}
            cells["attributes.llm.input_messages"] = [asked]
            cells["attributes.llm.output_messages"] = [said]
        return cells

    return pd.DataFrame([row(run, *span) for run in runs for span in spans(run)])


def observations(run):
    for span_id, kind, tick, content in spans(run):
        row = {"id": span_id, "traceId": run.id, "startTime": run.iso(tick), "type": "SPAN"}
        if kind == "tool":
            row |= {"type": "TOOL", "name": content.name, "input": json.dumps(content.arguments)}
            row |= {"level": "ERROR" if content.error else "DEFAULT"}
        elif kind == "llm":
            row |= {"type": "GENERATION", "input": json.dumps(chat_messages(run)[:2])}
            row |= {"output": json.dumps({"role": "assistant", "tool_calls": tool_calls(content)})}
        yield row


def score(run, **more):
    row = {"id": f"score-{run.id}", "traceId": run.id, "name": "correct", "value": run.reward}
    return row | {"dataType": "NUMERIC"} | more


def langfuse(runs):
    return lines(
        {"id": r.id, "observations": list(observations(r)), "scores": [score(r)]} for r in runs
    )


def langsmith_runs(run):
    for span_id, kind, tick, content in spans(run):
        row = {"id": span_id, "trace_id": run.id, "name": kind, "run_type": kind}
        row |= {"start_time": run.iso(tick), "end_time": run.iso(tick + 1), "parent_run_id": run.id}
        if kind == "tool":
            row |= {"name": content.name, "inputs": content.arguments}
            row |= {"error": "ValueError()" if content.error else None}
        elif kind == "llm":
            calls = [{"id": i, "name": u.name, "args": u.arguments} for i, u in content]
            said = {"lc": 1, "id": ["schema", "AIMessage"], "kwargs": {"tool_calls": calls}}
            row |= {"inputs": {"messages": [[{"type": "human", "content": run.request}]]}}
            row |= {"outputs": {"generations": [[{"message": said}]]}}
        else:
            row |= {"run_type": "chain", "parent_run_id": None}
            row |= {"feedback_stats": {"correct": {"n": 1, "avg": run.reward}}}
        yield row


def workbook(runs):
    content = io.BytesIO()
    pd.DataFrame(table_rows(runs)).to_excel(content, index=False)
    return content.getvalue()


def each(writer):
    return lambda runs: lines(record for run in runs for record in writer(run))


NATIVE = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "tau-bench": tau_bench,
    "claude-code": each(claude_lines),
    "codex": each(codex_lines),
    "mcp": each(mcp_messages),
    "otel": lambda runs: otlp(flat_spans(runs)),
    "otel tempo": lambda runs: otlp(flat_spans(runs), "batches", "instrumentationLibrarySpans"),
    "otel jaeger": jaeger,
    "otel flat": lambda runs: json.dumps(flat_spans(runs), indent=1),
    "openinference": lambda runs: otlp(flat_spans(runs, open_inference)),
    "openinference csv": lambda runs: phoenix(runs).to_csv(),
    "openinference lines": lambda runs: phoenix(runs).to_json(
        orient="records", lines=True, date_format="iso"
    ),
    "openinference parquet": lambda runs: phoenix(runs).to_parquet(),
    "langfuse": langfuse,
    "langfuse csv": lambda runs: as_csv([row for run in runs for row in observations(run)]),
    "langsmith": each(langsmith_runs),
}
TABLES = {
    "table": lambda runs: as_csv(table_rows(runs)),
    "table parquet": lambda runs: pd.DataFrame(table_rows(runs)).to_parquet(),
    "table xlsx": workbook,
}
