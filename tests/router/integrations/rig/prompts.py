"""Each API's request as one sequence of blocks, or the refusal that the real API would give."""

import json
import re
from dataclasses import dataclass, field

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# Models that take no tools in mid-conversation, by LangChain's model profiles.
NO_ADDITIONS = ("gpt-4o", "claude-haiku-4", "claude-sonnet-4", "claude-opus-4-5")
BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


class Refused(Exception):
    """A 400."""


def require(condition, message):
    if not condition:
        raise Refused(message)


@dataclass
class Prompt:
    blocks: list = field(default_factory=list)  # as JSON, in the order that the cache sees them
    breakpoints: list = field(default_factory=list)  # numbers of blocks, on Anthropic only
    tools: dict = field(default_factory=dict)  # what can be called, by name
    texts: list = field(default_factory=list)  # all that the model can read, but for tools
    events: list = field(default_factory=list)  # ("user", text) and ("call", name, arguments)
    unanswered: set = field(default_factory=set)

    def add(self, block):
        """The order of a block's own keys never reaches the model; that within them does."""
        plain = {key: block[key] for key in sorted(block) if key != "cache_control"}
        self.blocks.append(json.dumps(plain))
        if block.get("cache_control"):
            self.breakpoints.append(len(self.blocks))

    @property
    def signature(self):
        """A thinking block is only taken back after the very prompt that it answered."""
        return str(hash(tuple(self.blocks)))

    def define(self, tool, schema_key):
        name = tool.get("name", "")
        require(NAME.fullmatch(name), f"Invalid tool name {name!r}.")
        require(name not in self.tools, f"Tool names must be unique: {name}.")
        require(tool.get(schema_key, {}).get("type") == "object", f"{name} needs {schema_key}.")
        self.tools[name] = tool

    def say(self, role, content):
        require(not self.unanswered or role == "assistant", "A tool call has no result.")
        for text in _texts(content):
            self.texts.append(text)
            if role == "user":
                self.events.append(("user", text))

    def call(self, call_id, name, arguments):
        self.unanswered.add(call_id)
        self.events.append(("call", name, arguments))

    def answer(self, call_id, content):
        require(call_id in self.unanswered, f"No tool call has the id {call_id}.")
        self.unanswered.remove(call_id)
        self.texts += _texts(content)


def _texts(content):
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or [] if "text" in part]


def chat(body, betas):
    prompt = Prompt()
    require(body.get("tools") != [], "tools is an empty array.")
    require(len(body.get("tools", [])) <= 128, "tools has more than 128 entries.")
    for tool in body.get("tools", []):
        require(set(tool) == {"type", "function"}, f"Unknown keys in a tool: {list(tool)}.")
        prompt.define(tool["function"], "parameters")
        prompt.add(tool)
    for message in body["messages"]:
        prompt.add(message)
        if message["role"] == "tool":
            prompt.answer(message["tool_call_id"], message["content"])
            continue
        prompt.say(message["role"], message.get("content"))
        for call in message.get("tool_calls") or []:
            function = call["function"]
            prompt.call(call["id"], function["name"], json.loads(function["arguments"]))
    return prompt


def responses(body, betas):
    prompt, tools = Prompt(), body.get("tools", [])
    searches = any(tool["type"] == "tool_search" for tool in tools)
    for tool in tools:
        if tool.get("defer_loading"):
            require(searches, "A deferred tool needs tool_search.")
            prompt.add({key: tool.get(key) for key in ("name", "description")})
            continue
        if tool["type"] == "function":
            prompt.define(tool, "parameters")
        prompt.add(tool)
    prompt.add({"instructions": body.get("instructions")})
    for item in body["input"]:
        prompt.add(item)
        kind = item.get("type", "message")
        if kind == "message":
            prompt.say(item["role"], item["content"])
        elif kind == "function_call":
            prompt.call(item["call_id"], item["name"], json.loads(item["arguments"]))
        elif kind == "function_call_output":
            prompt.answer(item["call_id"], item["output"])
        else:
            require(kind == "additional_tools", f"Unknown input item {kind}.")
            require(not body["model"].startswith(NO_ADDITIONS), f"{kind} is not supported.")
            require(item.get("role") == "developer" and item["tools"], f"Invalid {kind}.")
            for tool in item["tools"]:
                require({"parameters", "strict"} <= set(tool), "A function lacks a required key.")
                prompt.define(tool, "parameters")
    return prompt


def messages(body, betas):
    prompt, tools = Prompt(), body.get("tools", [])
    deferred = {tool["name"]: tool for tool in tools if tool.get("defer_loading")}
    require(not tools or len(deferred) < len(tools), "Every tool is deferred.")
    require(not any("cache_control" in t for t in deferred.values()), "A deferred tool is cached.")

    def load(name):
        require(name in deferred or name in prompt.tools, f"Tool reference {name} not found.")
        if name not in prompt.tools:
            prompt.define(deferred[name], "input_schema")
            prompt.add(deferred[name])

    def add_tool(tool):
        if tool["type"] == "tool_definition":
            require("inline-tools-2026-09-15" in betas, "tool_definition needs its beta.")
            prompt.define(tool["definition"], "input_schema")
        else:
            require("tool-changes-2026" in betas or "inline-tools" in betas, "It needs its beta.")
            load(tool["name"])

    for tool in tools:
        if tool["name"] not in deferred:
            if tool.get("type", "custom") == "custom":
                prompt.define(tool, "input_schema")
            prompt.add(tool)
    for block in _blocks(body.get("system", [])):
        require(block["type"] == "text", "system takes only text.")
        prompt.add(block)
    before = None
    for message in body["messages"]:
        role = message["role"]
        if role == "system":
            require(not body["model"].startswith(NO_ADDITIONS), "Unexpected role system.")
            require(before == "user", "A system turn must follow a user turn.")
        require(before != "system" or role == "assistant", "A system turn precedes the model's.")
        before = role
        for block in _blocks(message["content"]):
            if block["type"] == "tool_use":
                prompt.call(block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                parts = _blocks(block.get("content", []))
                prompt.answer(block["tool_use_id"], parts)
                names = [part["tool_name"] for part in parts if part["type"] == "tool_reference"]
                require(len(names) in (0, len(parts)), "Tool references cannot be mixed with text.")
                for name in names:
                    load(name)
            elif block["type"] == "tool_addition":
                require(role == "system", "tool_addition belongs in a system turn.")
                add_tool(block["tool"])
            elif block["type"] == "thinking":
                require(block["signature"] == prompt.signature, BOUND)
            else:
                require(block["type"] == "text", f"Unexpected block {block['type']}.")
                prompt.say(role, [block])
            prompt.add({"role": role, **block})
    if body.get("cache_control"):
        prompt.breakpoints.append(len(prompt.blocks))
    require(len(prompt.breakpoints) <= 4, "At most 4 blocks may have cache_control.")
    return prompt


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
