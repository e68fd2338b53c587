"""Generated runs, as further agents, harnesses and frameworks write them.

Every model turn reads 60 new and 40 cached tokens and writes 10. A result is "fine" or "broke".
"""

from tests.logs.formats.writers import each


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


AGENTS = {
    "gemini": each(gemini_lines),
    "qwen-code": each(qwen_lines),
}
