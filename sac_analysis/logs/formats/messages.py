"""Chat messages in any provider's or framework's dialect, as one kind of message.

Covers OpenAI Chat and Responses, Anthropic, Gemini, Bedrock, LangChain, the AI SDK, and the
OpenTelemetry and OpenInference conventions. Tracing services store all of these as they come.
"""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from sac_analysis.logs.files.json_values import (
    Json,
    at,
    decoded,
    mapping,
    nested,
    number,
    objects,
    parse,
    text,
    word,
)
from sac_analysis.logs.records import Turn

_ROLES = {
    "human": "user", "humanmessage": "user", "ai": "assistant", "aimessage": "assistant",
    "aimessagechunk": "assistant", "model": "assistant", "function": "tool", "toolmessage": "tool",
    "developer": "system", "systemmessage": "system", "toolresult": "tool",
}  # fmt: skip
_KNOWN_ROLES = {"user", "assistant", "tool", "system"}
_WRAPPERS = ("messages", "choices", "generations", "candidates", "contents", "message", "output")
_CALLS = {
    "tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "server_tool_call",
    "function_call", "custom_tool_call", "mcp_call",
}  # fmt: skip
_RESULTS = ("tool_result", "tool-result", "_call_output", "_call_response")
# The kinds of output of a tool in the AI SDK, and whether each is a failure.
_OUTPUTS = {
    "text": False, "json": False, "content": False, "error-text": True, "error-json": True,
    "execution-denied": None,
}  # fmt: skip
_TEXTS = {"", "text", "input_text", "output_text"}
_ARGUMENTS = ("function.arguments", "custom.input", "arguments", "input", "args", "code", "action")
_CALL_LIKE = re.compile(r"(tool|function)[-_ ]?(call|use|invocation|request)$", re.IGNORECASE)
# What a client or a wrapper puts around the user's words, in a tag that says so.
_INJECTED = re.compile(
    r"\s*<(system[-_ ]?(?:reminder|instructions?|prompt|message)|(?:user|developer)_instructions"
    r"|environment_(?:context|details)|ide_\w+)>",
    re.IGNORECASE,
)
_MOST_TOKENS = 10**12  # More is damage, and would overflow a sum.

# Where each dialect keeps its counts. Anthropic and Bedrock leave the cache out of the input.
_INPUT = (
    "prompt_tokens", "promptTokens", "input_tokens", "inputTokens", "promptTokenCount",
    "prompt_token_count", "prompt", "input",
)  # fmt: skip
_OUTPUT = (
    "completion_tokens", "completionTokens", "output_tokens", "outputTokens",
    "candidatesTokenCount", "candidates_token_count", "completion", "output",
)  # fmt: skip
_THOUGHTS = ("thoughtsTokenCount", "thoughts_token_count")  # Gemini counts them apart.
_READ_APART = ("cache_read_input_tokens", "cacheReadInputTokens", "cacheRead")
_WRITE_APART = ("cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWrite")
_READ = (
    "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens",
    "input_token_details.cache_read", "prompt_details.cache_read", "cache_read.input_tokens",
    "cached_input_tokens", "cachedInputTokens", "inputTokenDetails.cacheReadTokens",
    "cachedContentTokenCount", "cached_content_token_count", "cache_read_tokens",
    "prompt_cache_hit_tokens",
)  # fmt: skip
_WRITE = (
    "input_token_details.cache_creation", "prompt_details.cache_write",
    "cache_creation.input_tokens", "inputTokenDetails.cacheWriteTokens", "cache_write_tokens",
    "prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens",
    "cache_write_input_tokens",
)  # fmt: skip
_WRITE_1H = (
    "cache_creation.ephemeral_1h_input_tokens", "input_token_details.ephemeral_1h_input_tokens",
)  # fmt: skip


class Request(NamedTuple):
    """A model's request for a tool."""

    id: str
    name: str
    arguments: Any
    server: str = ""
    builtin: bool = False
    error: bool | None = None


class Result(NamedTuple):
    """What came back from a tool."""

    id: str
    error: bool | None  # None where the log cannot say
    content: Any  # text, content blocks or any JSON, decoded or `msgspec.Raw`
    declined: bool = False  # Clients' stock refusals are also recognised by their words.


Count = int | float | str | None  # of tokens, which a program in between may write as 7.0 or "7"


class Tokens(NamedTuple):
    """A turn's disjoint token counts, in the order of `Turn`."""

    input: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    cache_read: int = 0
    output: int = 0

    @staticmethod
    def counted(
        given: Any, output: Any, read: Any = 0, write: Any = 0, hour: Any = 0, whole: bool = False
    ) -> "Tokens":
        """From a log's values. ``hour`` is part of ``write``; a ``whole`` input holds the cache."""
        for count in (given, output, read, write, hour):
            if type(count) is not int or not 0 <= count < _MOST_TOKENS:
                given, output, read, write, hour = map(_count, (given, output, read, write, hour))
                break
        write = max(write, hour)
        if whole and given >= read + write:
            given -= read + write
        return Tokens(given, write - hour, hour, read, output)

    @staticmethod
    def of(turn: Turn) -> "Tokens":
        return Tokens(
            turn.input, turn.cache_write_5m, turn.cache_write_1h, turn.cache_read, turn.output
        )


def _count(value: Any) -> int:
    if type(value) is not int:
        value = int(number(value) or 0) if value else 0
    return value if 0 < value < _MOST_TOKENS else 0


def tokens_in(usage: Any, whole: bool = False) -> Tokens | None:
    """The counts in a usage object of any provider or framework; None if it has none.

    ``whole`` says that the input includes the cache, even where the keys are Anthropic's.
    """
    usage = mapping(usage)
    given, output = at(usage, *_INPUT), at(usage, *_OUTPUT)
    if given is None and output is None:
        return None
    whole = whole or "prompt_tokens" in usage or at(usage, *_READ_APART, *_WRITE_APART) is None
    output = _count(output) + _count(at(usage, *_THOUGHTS))
    read, write = at(usage, *_READ_APART, *_READ), at(usage, *_WRITE_APART, *_WRITE)
    return Tokens.counted(given, output, read, write, at(usage, *_WRITE_1H), whole)


class Reply(NamedTuple):
    """What a model's response says of itself."""

    id: str
    model: str
    tokens: Tokens


def reply_in(response: Json) -> Reply | None:
    """None unless a response, or a saved message, gives its usage."""
    tokens = tokens_in(at(response, "usage", "usage_metadata", "usageMetadata"))
    if tokens is None:
        return None
    model = word(response, "model", "modelVersion", "model_name", "response_metadata.model_name")
    return Reply(word(response, "id", "responseId"), model, tokens)


@dataclass(slots=True)
class Message:
    role: str  # user, assistant, tool or system
    text: str = ""
    requests: list[Request] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)  # definitions that came as a message
    reply: Reply | None = None


def read_messages(value: Any, role: str = "") -> list[Message]:
    """The messages in a list, a request or a response. ``role`` is that of any that name none."""
    found: list[Message] = []
    _collect(decoded(value), role, found)
    return found


def first_request(messages: list[Message]) -> str:
    """What the user asked before any call."""
    said: list[str] = []
    for message in messages:
        if message.requests or (said and message.role == "assistant"):
            break
        if message.role == "user" and (words := user_words(message.text)):
            said.append(words)
    return "\n".join(said)


def user_words(said: str) -> str:
    """A message without the tagged instructions that a client or a wrapper put before it."""
    start = 0
    while (tag := _INJECTED.match(said, start)) and (end := said.find(f"</{tag[1]}>", start)) > 0:
        start = end + len(tag[1]) + 3
    return said[start:].lstrip() if start else said


def value_of(value: Any) -> Any:
    """A value that may still be `msgspec.Raw`, decoded."""
    if type(value) is not msgspec.Raw:
        return value
    try:
        return msgspec.json.decode(value) if value else None
    except ValueError:
        return parse(bytes(value).decode(errors="replace"))


def result_text(content: Any) -> str:
    """A result as the model reads it. Images and other media count as nothing."""
    if type(content := value_of(content)) is str:
        return content
    if isinstance(content, dict) and isinstance(inner := content.get("content"), list):
        content = inner or content.get("structuredContent") or ""  # an MCP result
    elif isinstance(content, dict) and content.get("type") == "text":
        content = [content]
    if isinstance(content, str) or content is None:
        return content or ""
    if isinstance(content, list) and all(isinstance(b, dict) and "type" in b for b in content):
        return "".join(said for block in content if isinstance(said := block.get("text"), str))
    return as_json(content).decode()


def as_json(value: Any) -> bytes:
    """Any decoded value as JSON text."""
    try:
        return msgspec.json.encode(value)
    except (ValueError, TypeError, OverflowError):
        return json.dumps(value, default=str, skipkeys=True).encode()


@lru_cache(256)
def looks_like_call(kind: str) -> bool:
    """Whether a block's type, perhaps of a dialect unknown here, says that it is a call."""
    return bool(_CALL_LIKE.search(kind))


def failed(result: Json) -> bool | None:
    """Whether a tool's result says that it failed; None where its dialect has no way to."""
    if at(result, "is_error", "isError", "error") not in (None, False):
        return True
    status = word(result, "status", "kwargs.status", "data.status")
    kind = word(result, "type")
    if kind.endswith("_tool_result") and word(result, "content.type").endswith("_error"):
        return True
    if status in ("error", "failed"):
        return True
    tells = status == "success" or kind.endswith("tool_result") or result.get("error") is False
    tells = tells or result.get("isError") is False
    return False if tells else None


def _collect(value: Any, role: str, found: list[Message]) -> None:
    if isinstance(value, list):
        for item in value:
            _collect(item, role, found)
    elif isinstance(value, str) and role:
        found.append(Message(role, text(value)))
    elif isinstance(value, dict):
        _collect_object(nested(value) if "message.role" in value else value, role, found)


def _collect_object(value: Json, role: str, found: list[Message]) -> None:
    named = _role(value)
    if "lc" in value or (named and "data" in value):  # LangChain's two ways to save a message
        value = mapping(at(value, "kwargs", "data"))
    is_item = word(value, "type").endswith(("_call", "tool_search_output", *_RESULTS))
    if not named and not is_item and (inner := at(value, *_WRAPPERS)) is not None:
        _collect(decoded(inner), role, found)
    elif named or ("type" not in value and at(value, "content", "tool_calls", "parts", "text")):
        for step in _steps(value):
            _append(_message(step, named or role), found)
    else:  # An item of the Responses API, or a content block on its own.
        message = Message("assistant")
        _add_part(value, message)
        if message.results and not message.requests:
            message.role = "tool"
        elif message.text:
            message.role = role
        if message.text or message.requests or message.results or message.tools:
            _append(message, found, is_item=True)


def _steps(value: Json) -> list[Json]:
    """The AI SDK's UI keeps all of the model's turns since the user's last words as one message."""
    if "parts" not in value and "toolInvocations" not in value:
        return [value]
    steps: list[list[Json]] = [[]]
    parts = objects(value.get("parts"))
    for part in parts or objects(value.get("toolInvocations")):
        is_next = steps[-1] and part.get("step") != steps[-1][-1].get("step")
        if is_next or part.get("type") == "step-start":
            steps.append([])
        steps[-1].append(part)
    if not any("toolCallId" in p or "toolInvocation" in p for step in steps for p in step):
        return [value]
    return [{"content": step} for step in steps if step]


def _role(value: Json) -> str:
    name = value.get("role") or value.get("type")
    if "lc" in value and isinstance(path := value.get("id"), list) and path:
        name = path[-1]
    name = text(name).lower()
    if name == "function" and "role" not in value:
        return ""
    name = _ROLES.get(name, name)
    return name if name in _KNOWN_ROLES or value.get("role") else ""


def _append(message: Message, found: list[Message], is_item: bool = False) -> None:
    """Items with no tool output between them are one turn of the model."""
    last = found[-1] if found else None
    continues = is_item or not (message.requests or message.reply)
    if last and last.role == message.role == "assistant" and continues:
        last.text += message.text
        last.requests += message.requests
        last.tools += message.tools
    else:
        found.append(message)


def _message(value: Json, role: str) -> Message:
    message, content = Message(role), at(value, "content", "parts", "contents", "text")
    call_id = word(value, "tool_call_id", "toolCallId", "id")
    if role == "tool" and not call_id and at(content, "function.name"):
        return Message("system", tools=[mapping(content)])  # how Langfuse logs LangChain's tools
    if not isinstance(content, str) or (role != "tool" and content.startswith('[{"')):
        for part in objects(at(content, "parts") or content) or [mapping(content)]:
            if "message_content" in part or "message_content.type" in part:
                part = mapping(nested(part).get("message_content"))
            _add_part(part, message)
    if role == "tool" and not message.results:
        return Message(role, results=[Result(call_id, failed(value), content or "")])
    if isinstance(content, str) and not (message.text or message.requests or message.results):
        message.text = text(content)
    _add_listed_calls(value, message)
    if role in ("user", "tool", "system"):  # Only the model calls tools.
        message.requests = []
    else:
        message.reply = reply_in(value)
    return message


def _add_listed_calls(value: Json, message: Message) -> None:
    """LangChain writes a call up to three times: in the content, parsed, and as it came."""
    listed = objects(value.get("tool_calls")) + objects(value.get("invalid_tool_calls"))
    listed = listed or objects(at(value, "toolCalls", "additional_kwargs.tool_calls"))
    listed = listed or objects([at(value, "function_call", "additional_kwargs.function_call")])
    in_content = {request[:2] for request in message.requests}
    for entry in map(nested, listed):
        requests = _requests(mapping(entry.get("tool_call")) or entry)
        message.requests += [request for request in requests if request[:2] not in in_content]


def _add_part(part: Json, message: Message) -> None:
    kind = word(part, "type")
    if "toolInvocation" in part or ("toolCallId" in part and "state" in part):
        _add_ui_part(mapping(part.get("toolInvocation")) or part, message)
    elif kind == "tool-result" and word(part, "output.type") in _OUTPUTS:
        ending, content = word(part, "output.type"), at(part, "output.value", "output.reason")
        declined = ending == "execution-denied"
        message.results.append(
            Result(word(part, "toolCallId"), _OUTPUTS[ending], content, declined)
        )
    elif kind in _CALLS or (not kind and "toolName" in part):
        message.requests += _requests(part)
    elif kind.endswith("_call") and (call_id := word(part, "call_id", "id")):  # a hosted tool
        name, error = kind.removesuffix("_call"), part.get("status") == "failed"
        message.requests.append(Request(call_id, name, at(part, *_ARGUMENTS), "", True, error))
    elif kind.endswith(_RESULTS):
        call_id = word(part, "tool_use_id", "call_id", "toolCallId", "id")
        content = at(part, "content", "output", "response", "result")
        message.results.append(Result(call_id, failed(part), content))
    elif kind in ("mcp_list_tools", "tool_search_output"):
        server = {"server": label} if (label := word(part, "server_label")) else {}
        message.tools += [tool | server for tool in objects(part.get("tools"))]
    elif call := mapping(at(part, "function_call", "functionCall", "toolUse")):
        message.requests += _requests(call)
    elif result := mapping(at(part, "function_response", "functionResponse", "toolResult")):
        message.results.append(Result(word(result, "id", "toolUseId"), failed(result), result))
    elif looks_like_call(kind):
        message.requests += _requests(part)
    elif kind in _TEXTS and (said := word(part, "text", "content")):
        message.text += f"\n{said}" if message.text else said


def _add_ui_part(part: Json, message: Message) -> None:
    """A call of the AI SDK's UI with its result. Its type is ``tool-NAME`` or ``dynamic-tool``."""
    call_id, state = word(part, "toolCallId"), word(part, "state")
    name = word(part, "toolName") or word(part, "type").partition("tool-")[2]
    given, hosted = at(part, "input", "args", "rawInput"), _is_hosted(part)
    message.requests.append(Request(call_id, name, given, builtin=hosted))
    declined = state == "output-denied" or at(part, "approval.approved") is False
    if declined or state in ("result", "output-available", "output-error"):
        content = at(part, "errorText", "output", "result")
        error = state == "output-error" or at(content, "isError") is True
        message.results.append(Result(call_id, error, content, declined))


def _is_hosted(part: Json) -> bool:
    """The AI SDK also says ``providerExecuted`` of the MCP calls that a provider makes."""
    is_dynamic = part.get("dynamic") or part.get("type") == "dynamic-tool"
    return part.get("providerExecuted") is True and not is_dynamic


def _requests(call: Json) -> list[Request]:
    call_id = word(call, "call_id", "id", "toolCallId", "toolUseId")
    name = word(call, "function.name", "custom.name", "name", "toolName", "tool_name")
    arguments, kind = at(call, *_ARGUMENTS), word(call, "type")
    if name == "multi_tool_use.parallel" and (inner := objects(at(arguments, "tool_uses"))):
        names = [word(use, "recipient_name").removeprefix("functions.") for use in inner]
        return [Request(call_id, n, use) for n, use in zip(names, inner, strict=True) if n]
    server = word(call, "server_name", "server_label", "namespace")
    error = bool(failed(call)) if kind == "mcp_call" else None
    builtin = kind.startswith("server_") or _is_hosted(call)
    return [Request(call_id, name, arguments, server, builtin, error)]
