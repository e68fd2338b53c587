"""Generated runs, as further agents, harnesses and frameworks write them.

Every model turn reads 60 new and 40 cached tokens and writes 10. A result is "fine" or "broke".
"""

from functools import partial

from tests.logs.formats.writers import each, tool_calls


def said(use):
    return "broke" if use.error else "fine"


def response(call_id, use):
    content = {"error" if use.error else "output": said(use)}
    return {"functionResponse": {"id": call_id, "name": use.name, "response": content}}


def gemini_lines(run):
    yield {"sessionId": run.id, "projectHash": "ab", "startTime": run.iso(0), "kind": "main"}
    for n, words in enumerate(["<session_context>\nLinux\n</session_context>", run.request]):
        user = {"id": f"{run.id}u{n}", "type": "user", "content": [{"text": words}]}
        yield user | {"timestamp": run.iso(0)}
    for tick, turn in run.turns():
        reply = {"id": f"{run.id}r{tick}", "timestamp": run.iso(tick), "type": "gemini"}
        yield (reply := reply | {"content": "", "model": "m"})
        reply = reply | {"tokens": {"input": 100, "cached": 40, "output": 7, "thoughts": 3}}
        calls = [{"id": i, "name": use.name, "args": use.arguments} for i, use in turn]
        yield reply | {"toolCalls": [call | {"status": "scheduled"} for call in calls]}
        ends = (
            {"status": "error" if use.error else "success", "result": [response(i, use)]}
            for i, use in turn
        )
        yield reply | {"toolCalls": [call | end for call, end in zip(calls, ends, strict=True)]}
        yield {"$set": {"lastUpdated": run.iso(tick)}}


def qwen_lines(run):
    def line(tick, kind, parts, **more):
        ids = {"uuid": f"{run.id}-{tick}", "sessionId": run.id, "timestamp": run.iso(tick)}
        message = {"role": "model" if kind == "assistant" else "user", "parts": parts}
        return ids | {"type": kind, "cwd": "/src/app", "message": message, **more}

    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 10}
    usage |= {"thoughtsTokenCount": 3, "totalTokenCount": 110}
    yield line(0, "user", [{"text": run.request}])
    for tick, turn in run.turns():
        calls = [{"functionCall": {"id": i, "name": u.name, "args": u.arguments}} for i, u in turn]
        yield line(tick, "assistant", calls, model="m", usageMetadata=usage)
        for n, (i, use) in enumerate(turn, 1):
            end = {"callId": i, "status": "error" if use.error else "success"}
            yield line(tick + n, "tool_result", [response(i, use)], toolCallResult=end)


def copilot_event(run, tick, kind, **data):
    ids = {"id": f"{run.id}-{tick}-{kind}", "parentId": None, "timestamp": run.iso(tick)}
    return ids | {"type": kind, "data": data}


def copilot_shutdown(run, tick, n):
    usage = {"inputTokens": 100 * n, "cacheReadTokens": 40 * n, "outputTokens": 10 * n}
    metrics = {"m": {"requests": {"count": n}, "usage": usage}}
    return copilot_event(run, tick, "session.shutdown", modelMetrics=metrics)


def copilot_lines(run):
    event = partial(copilot_event, run)
    yield event(0, "session.start", sessionId=run.id, selectedModel="m")
    yield event(0, "user.message", content=run.request)
    for tick, turn in run.turns():
        asked = [{"toolCallId": i, "name": u.name, "arguments": u.arguments} for i, u in turn]
        yield event(tick, "assistant.message", toolRequests=asked, outputTokens=10)
        for i, use in turn:
            yield event(tick, "tool.execution_start", toolCallId=i, toolName=use.name)
            end = {"error": {"message": "broke"}} if use.error else {"result": {"content": "fine"}}
            yield event(tick, "tool.execution_complete", toolCallId=i, success=not use.error, **end)
    yield copilot_shutdown(run, 99, len(run.steps))


def cursor_lines(run):
    time = "<timestamp>Monday, Mar 2, 2026, 9:05 PM (UTC-6)</timestamp>"
    said = {"type": "text", "text": f"{time}\n<user_query>\n{run.request}\n</user_query>"}
    yield {"role": "user", "message": {"content": [said]}}
    for uses in run.steps:
        calls = [{"type": "tool_use", "name": u.name, "input": u.arguments} for u in uses]
        yield {"role": "assistant", "message": {"content": calls}}
    yield {"type": "turn_ended", "status": "success"}


def cursor_stream(run):
    def event(kind, **more):
        return {"type": kind, "session_id": run.id, **more}

    yield event("system", subtype="init", apiKeySource="login", model="m")
    yield event("user", message={"content": [{"type": "text", "text": run.request}]})
    for tick, turn in run.turns():
        for i, use in turn:
            call = {"args": {"toolName": use.name, "args": use.arguments}}
            end = {"success": {"content": [{"text": {"text": said(use)}}], "isError": use.error}}
            for subtype, held in (("started", call), ("completed", call | {"result": end})):
                ids = {"call_id": i, "model_call_id": f"{run.id}-{tick}"}
                yield event("tool_call", subtype=subtype, tool_call={"mcpToolCall": held}, **ids)
    n = len(run.steps)
    usage = {"inputTokens": 60 * n, "cacheReadTokens": 40 * n, "outputTokens": 10 * n}
    yield event("result", subtype="success", usage=usage)


def openclaw_lines(run):
    def entry(tick, role, content, **more):
        message = {"role": role, "content": content, **more}
        return {
            "type": "message",
            "id": f"{tick:08}",
            "timestamp": run.iso(tick),
            "message": message,
        }

    usage = {"input": 60, "output": 10, "cacheRead": 40, "cacheWrite": 0}
    yield {"type": "session", "id": run.id, "timestamp": run.iso(0), "cwd": "/src/app"}
    yield entry(0, "user", run.request)
    for tick, turn in run.turns():
        calls = [{"type": "toolCall", "id": i, "name": u.name, "arguments": {}} for i, u in turn]
        yield entry(tick, "assistant", calls, model="m", usage=usage)
        for n, (i, use) in enumerate(turn, 1):
            content = [{"type": "text", "text": said(use)}]
            yield entry(tick + n, "toolResult", content, toolCallId=i, isError=use.error)


def inspect_log(run, epoch=1):
    usage = {"input_tokens": 60, "input_tokens_cache_read": 40, "output_tokens": 10}
    events = []
    for tick, turn in run.turns():
        calls = [{"id": i, "function": u.name, "arguments": u.arguments} for i, u in turn]
        reply = {"id": f"r{tick}", "role": "assistant", "tool_calls": calls}
        output = {"choices": [{"message": reply}], "usage": usage}
        tools = [{"name": name, "description": "attachment://2"} for name in "abcd"]
        events.append({"event": "model", "model": "m", "tools": tools, "output": output})
        for call, (_, use) in zip(calls, turn, strict=True):
            end = {"error": {"type": "unknown", "message": "broke"}} if use.error else {}
            events.append({"event": "tool", "result": "attachment://1", **call, **end})
    sample = {"id": run.number, "epoch": epoch, "target": "", "events": events}
    sample["messages"] = [{"role": "user", "content": run.request}]
    sample["scores"] = {"match": {"value": "C" if run.reward else "I"}}
    sample["attachments"] = {"1": "fine", "2": "Does a job."}
    yield {"eval": {"task": "t", "run_id": "r", "model": "m"}, "samples": [sample]}


def atif_trajectory(run):
    steps = [{"source": "user", "message": run.request}]
    metrics = {"prompt_tokens": 100, "cached_tokens": 40, "completion_tokens": 10}
    for tick, turn in run.turns():
        calls = [{"tool_call_id": i, "function_name": u.name, "arguments": {}} for i, u in turn]
        results = [
            {"source_call_id": i, "content": said(u), "extra": {"tool_result_is_error": u.error}}
            for i, u in turn
        ]
        step = {"source": "agent", "timestamp": run.iso(tick), "metrics": metrics}
        steps.append(step | {"tool_calls": calls, "observation": {"results": results}})
    agent = {"name": "desk", "model_name": "m"}
    yield {"schema_version": "ATIF-v1.7", "session_id": run.id, "agent": agent, "steps": steps}


def pydantic_messages(run):
    usage = {"input_tokens": 100, "cache_read_tokens": 40, "output_tokens": 10}
    prompt = {"part_kind": "user-prompt", "content": run.request, "timestamp": run.iso(0)}
    yield {"kind": "request", "parts": [prompt]}
    for tick, turn in run.turns():
        parts = [{"tool_call_id": i, "tool_name": use.name} for i, use in turn]
        calls = [part | {"part_kind": "tool-call", "args": "{}"} for part in parts]
        yield {"kind": "response", "parts": calls, "usage": usage, "timestamp": run.iso(tick)}
        ends = [
            part | {"part_kind": "retry-prompt" if u.error else "tool-return", "content": said(u)}
            for part, (_, u) in zip(parts, turn, strict=True)
        ]
        yield {"kind": "request", "parts": ends}


def ai_sdk_ui(run):
    parts = []
    for _, turn in run.turns():
        parts.append({"type": "step-start"})
        for i, use in turn:
            failure = {"state": "output-error", "errorText": "broke"}
            end = failure if use.error else {"state": "output-available", "output": "fine"}
            parts.append({"type": f"tool-{use.name}", "toolCallId": i, "input": {}, **end})
    user = {"role": "user", "parts": [{"type": "text", "text": run.request}]}
    yield {"id": run.id, "messages": [user, {"role": "assistant", "parts": parts}]}


def ai_sdk_model(run):
    messages = [{"role": "user", "content": run.request}]
    for _, turn in run.turns():
        calls = [{"type": "tool-call", "toolCallId": i, "toolName": u.name} for i, u in turn]
        outputs = [{"type": "error-text" if u.error else "text", "value": said(u)} for _, u in turn]
        ends = [
            c | {"type": "tool-result", "output": o} for c, o in zip(calls, outputs, strict=True)
        ]
        messages += [{"role": "assistant", "content": calls}, {"role": "tool", "content": ends}]
    yield {"messages": messages}


def litellm_rows(run):
    """Newest first, each with a session id of its own, as the proxy lists them."""
    history, rows = [{"role": "user", "content": run.request}], []
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    usage["prompt_tokens_details"] = {"cached_tokens": 40}
    for tick, turn in run.turns():
        reply, own = {"role": "assistant", "tool_calls": tool_calls(turn)}, f"{run.id}-{tick}"
        row = {"request_id": own, "session_id": own, "call_type": "acompletion", "spend": 0.1}
        row["proxy_server_request"] = {"model": "m", "messages": list(history)}
        row["response"] = {"id": own, "choices": [{"message": reply}], "usage": usage}
        rows.append(row | {"startTime": run.iso(tick), "messages": {}})
        history += [reply, *({"role": "tool", "tool_call_id": i, "content": "x"} for i, _ in turn)]
    return rows[::-1]


AGENTS = {
    "gemini": each(gemini_lines),
    "qwen-code": each(qwen_lines),
    "copilot-cli": each(copilot_lines),
    "cursor transcript": each(cursor_lines),
    "cursor stream": each(cursor_stream),
    "openclaw": each(openclaw_lines),
    "inspect-ai": each(inspect_log),
    "atif": each(atif_trajectory),
    "pydantic-ai": each(lambda run: [{"messages": list(pydantic_messages(run))}]),
    "ai-sdk ui": each(ai_sdk_ui),
    "ai-sdk model": each(ai_sdk_model),
    "litellm": each(litellm_rows),
}
