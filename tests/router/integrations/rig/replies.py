"""A reply in each API's form: the whole of it, and its stream of events.

``call`` is a name and arguments, or None where the model says ``text``.
"""

import json


def chat(model, number, call, text, usage):
    message = {"role": "assistant", "content": None if call else text}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [{"id": f"call_{number}", "type": "function", "function": function}]
    counts = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.prompt + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read},
    }
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": model}
    end = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    whole = head | {"object": "chat.completion", "choices": [end | {"message": message}]}
    delta = message | ({"tool_calls": [message["tool_calls"][0] | {"index": 0}]} if call else {})
    chunks = [
        {"choices": [{"index": 0, "delta": delta}]},
        {"choices": [end | {"delta": {}}]},
        {"choices": [], "usage": counts},
    ]
    events = [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]
    return whole | {"usage": counts}, events


def responses(model, number, call, text, usage):
    if call:
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
        item |= {"name": call[0], "arguments": json.dumps(call[1])}
        empty = item | {"arguments": ""}
        delta = {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
    else:
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        empty = item | {"content": []}
        delta = {"type": "response.output_text.delta", "delta": text, "content_index": 0}
    item["status"] = "completed"
    counts = {
        "input_tokens": usage.prompt,
        "output_tokens": usage.output,
        "total_tokens": usage.prompt + usage.output,
        "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    begun = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": model}
    begun |= {"output": [], "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    whole = begun | {"status": "completed", "output": [item], "usage": counts}
    events = [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.added", "output_index": 0, "item": empty},
        delta | {"output_index": 0, "item_id": item["id"]},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": i} for i, event in enumerate(events)]


def messages(model, number, call, text, usage):
    if call:
        empty = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": {}}
        block = empty | {"input": call[1]}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        empty, block = {"type": "text", "text": ""}, {"type": "text", "text": text}
        delta = {"type": "text_delta", "text": text}
    counts = {
        "input_tokens": usage.input,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "output_tokens": usage.output,
    }
    begun = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    begun |= {"content": [], "usage": counts}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    return begun | stop | {"content": [block]}, [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": counts},
        {"type": "message_stop"},
    ]
