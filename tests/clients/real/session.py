"""Runs one client against a scripted model, in a network namespace that has only loopback.

Standard input is a JSON job: ``command``, ``environment``, ``port``, and ``script``, a list of the
calls that the model makes before it says "Done." Standard output is JSON too: the client's
``status`` and ``output``, and the ``requests`` that offered tools.
"""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 20


def messages_events(request, call, turn):
    """Anthropic's Messages API."""
    if call:
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["arguments"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "content": []}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def responses_events(request, call, turn):
    """OpenAI's Responses API. A call is an output item without its ids."""
    done = [{"type": "output_text", "text": "Done."}]
    item = {"type": "message", "role": "assistant", "content": done}
    item = call | {"call_id": f"call_{turn}"} if call else item
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    return [
        {"type": "response.created", "response": {"id": f"resp_{turn}"}},
        {"type": "response.output_item.done", "item": item | {"id": f"item_{turn}"}},
        {"type": "response.completed", "response": {"id": f"resp_{turn}", "usage": usage}},
    ]


def gemini_events(request, call, turn):
    """The Gemini API's streamGenerateContent."""
    part = {"text": "Done."}
    if call:
        part = {"functionCall": {"name": call["name"], "args": call["arguments"]}}
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    usage["totalTokenCount"] = INPUT_TOKENS + OUTPUT_TOKENS
    answer = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [answer], "usageMetadata": usage}]


APIS = {
    "/messages": messages_events,
    "/responses": responses_events,
    ":streamGenerateContent": gemini_events,
}


def scripted_model(port, script, requests):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            path = self.path.partition("?")[0]
            events = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
            if events is None:
                return self.send_error(404)
            request, turn, call = json.loads(body), len(requests), None
            if b'"tools":[{' in body:  # the others are chores, such as naming the session
                requests.append(request)
                call = script[turn] if turn < len(script) else None
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events(request, call, turn):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            return None

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this inside `unshare --net`, so that the client can reach nothing else.")
    job, requests = json.load(sys.stdin), []
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    model = scripted_model(job["port"], job["script"], requests)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    variables = [f"{name}={value}" for name, value in job["environment"].items()]
    done = subprocess.run(
        ["timeout", "--kill-after=5", "120", "env", "-i", *variables, *job["command"]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    json.dump({"status": done.returncode, "output": done.stdout, "requests": requests}, sys.stdout)


if __name__ == "__main__":
    main()
