"""A scripted model on loopback that speaks Responses, Chat Completions and Anthropic's Messages.

It knows which calls each request needs. It makes one only if it can see the tool's definition,
and otherwise searches. Usage comes from a prefix cache, at four bytes a token.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, pairwise
from typing import NamedTuple

from tests.router.integrations.rig import prompts, replies
from tests.router.integrations.rig.world import TOOLS

DONE, STUCK = "Done.", "I have no tool for that."
APIS = {"/v1/responses": "responses", "/v1/chat/completions": "chat", "/v1/messages": "messages"}
LEAST_CACHED = 1024  # tokens
LOOKBACK = 20  # blocks before a breakpoint, on Anthropic


class Usage(NamedTuple):
    input: int
    cache_write: int
    cache_read: int
    output: int

    @property
    def prompt(self):
        return self.input + self.cache_write + self.cache_read

    @property
    def cost(self):
        """In uncached input tokens, at the usual ratios of prices."""
        return self.input + 1.25 * self.cache_write + 0.1 * self.cache_read + 5 * self.output


class Exchange(NamedTuple):
    raw: bytes
    body: dict
    prompt: prompts.Prompt
    opening: str  # the conversation's first request
    call: tuple | None
    usage: Usage

    @property
    def searched(self):
        return self.call is not None and "search" in self.call[0]


class ScriptedModel:
    """``url`` is Anthropic's base URL; OpenAI's is ``url + "/v1"``."""

    def __init__(self):
        self.needs, self.exchanges, self.refusals = {}, [], []
        self.thinks = False  # on Anthropic's API, unless it streams
        self._cached, self._stored, self._lock = set(), {}, threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def learn(self, *conversations):
        """Each is a list of `world.Request`."""
        self.needs |= {text: calls for requests in conversations for text, calls in requests}

    def of(self, conversation):
        return [each for each in self.exchanges if each.opening == conversation[0].text]

    def cost(self, conversation):
        return sum(each.usage.cost for each in self.of(conversation))

    def kept_prefix(self, conversation):
        """Whether each of its prompts began with the whole of the one before, byte for byte."""
        blocks = [each.prompt.blocks for each in self.of(conversation)]
        assert len(blocks) > 1
        return all(new[: len(old)] == old for old, new in pairwise(blocks))

    def reply(self, api, raw, betas):
        with self._lock:
            body, number = json.loads(raw), len(self.exchanges)
            whole = body | {"input": self._input(body)} if api == "responses" else body
            prompt = getattr(prompts, api)(whole, betas)
            prompts.require(not prompt.unanswered, "A tool call has no result.")
            asked = [e[1] for e in prompt.events if e[0] == "user" and e[1] in self.needs]
            prompts.require(asked, "The scripted model has learnt none of these requests.")
            call, text = self.decide(prompt, asked[-1])
            usage = self._usage(api, body["model"], prompt, len(json.dumps(call or text)) // 4 + 20)
            self.exchanges.append(Exchange(raw, body, prompt, asked[0], call, usage))
            reply, events = getattr(replies, api)(body["model"], number, call, text, usage)
            if self.thinks:
                thought = {"type": "thinking", "thinking": "Hm.", "signature": prompt.signature}
                reply["content"].insert(0, thought)
            if api == "responses":
                self._stored[reply["id"]] = whole["input"] + reply["output"]
                self._stored[body.get("conversation")] = self._stored[reply["id"]]
            return events if body.get("stream") else reply

    def _input(self, body):
        """With what the server keeps of the conversation."""
        items = body["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        earlier = body.get("previous_response_id") or body.get("conversation")
        return self._stored.get(earlier, []) + items if earlier else items

    def decide(self, prompt, request):
        start = max(i for i, event in enumerate(prompt.events) if event == ("user", request))
        calls = [event[1:] for event in prompt.events[start:] if event[0] == "call"]
        made = [arguments.get("name", name) for name, arguments in calls]
        left = [need for need in self.needs[request] if not any(m.endswith(need) for m in made)]
        if not left:
            return None, DONE
        need, arguments = left[0], {"number": 17}
        if name := next((name for name in prompt.tools if name.endswith(need)), None):
            return (name, arguments if need in TOOLS else {}), None
        dispatcher = next((name for name in prompt.tools if name.endswith("call_tool")), None)
        if dispatcher and (name := _defined_in(prompt.texts, need)):
            return (dispatcher, {"name": name, "arguments": arguments}), None
        search = next((name for name in prompt.tools if "search" in name), None)
        for query in (need.replace("_", " "), need):
            if search and (search, {"query": query}) not in calls:
                return (search, {"query": query}), None
        return None, STUCK

    def _usage(self, api, model, prompt, output):
        keys = list(accumulate(prompt.blocks, lambda *pair: hash(pair), initial=model))
        sizes = [n // 4 for n in accumulate(map(len, prompt.blocks), initial=0)]
        ends = readable = range(len(keys))
        if api == "messages":
            ends = prompt.breakpoints
            readable = [n for end in ends for n in range(max(end - LOOKBACK, 0), end + 1)]
        ends = [n for n in ends if sizes[n] >= LEAST_CACHED]
        read = max((sizes[n] for n in readable if keys[n] in self._cached), default=0)
        written = max((sizes[n] for n in ends), default=0) - read if api == "messages" else 0
        self._cached.update(keys[n] for n in ends)
        return Usage(sizes[-1] - read - written, written, read, output)


def _defined_in(texts, need):
    """The tool's name in a text that holds its name, its description and its arguments."""
    for text in texts:
        words = [word for word in prompts.NAME.findall(text) if word.endswith(need)]
        tool = TOOLS.get(need)
        if words and (not tool or (tool["description"] in text and "time_zone" in text)):
            return words[0]
    return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw, model = self.rfile.read(int(self.headers["Content-Length"])), self.server.model
        api = APIS[self.path.partition("?")[0]]
        try:
            status, reply = 200, model.reply(api, raw, self.headers.get("anthropic-beta", ""))
        except prompts.Refused as refusal:
            model.refusals.append(str(refusal))
            error = {"type": "invalid_request_error", "message": str(refusal)}
            status, reply = 400, {"type": "error", "error": error}
        kind, text = "application/json", json.dumps(reply)
        if isinstance(reply, list):
            names = [f"event: {event['type']}\n" if "type" in event else "" for event in reply]
            lines = [f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(names, reply, strict=True)]
            kind, text = "text/event-stream", "".join(lines)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
