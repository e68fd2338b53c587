"""Chat messages in any provider's or framework's dialect, as one kind of message.

Covers OpenAI Chat and Responses, Anthropic, Gemini, Bedrock, LangChain, the AI SDK, and the
OpenTelemetry and OpenInference conventions. Tracing services store all of these as they come.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sac_analysis.logs.files.json_values import (
    Json,
    at,
    decoded,
    mapping,
    nested,
    objects,
    text,
    word,
)

_ROLES = {
    "human": "user", "humanmessage": "user", "ai": "assistant", "aimessage": "assistant",
    "aimessagechunk": "assistant", "model": "assistant", "function": "tool", "toolmessage": "tool",
    "developer": "system", "systemmessage": "system",
}  # fmt: skip
_KNOWN_ROLES = {"user", "assistant", "tool", "system"}
_WRAPPERS = ("messages", "choices", "generations", "candidates", "contents", "message", "output")
_CALLS = {
    "tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "server_tool_call",
    "function_call", "custom_tool_call", "mcp_call",
}  # fmt: skip
_RESULTS = ("tool_result", "tool-result", "_call_output", "_call_response")
_TEXTS = {"", "text", "input_text", "output_text"}
_ARGUMENTS = ("function.arguments", "custom.input", "arguments", "input", "args", "code", "action")


class Request(NamedTuple):
    """A model's request for a tool."""

    id: str
    name: str
    arguments: Any
    server: str = ""
    builtin: bool = False
    error: bool | None = None


class Result(NamedTuple):
    id: str
    error: bool | None
    content: Any


@dataclass(slots=True)
class Message:
    role: str  # user, assistant, tool or system
    text: str = ""
    requests: list[Request] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)  # definitions that came as a message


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
        if message.role == "user" and message.text:
            said.append(message.text)
    return "\n".join(said)


def failed(result: Json) -> bool | None:
    """Whether a tool's result says that it failed; None where its dialect has no way to."""
    if at(result, "is_error", "isError", "error") not in (None, False):
        return True
    status = word(result, "status", "kwargs.status")
    kind = word(result, "type")
    if kind.endswith("_tool_result") and word(result, "content.type").endswith("_error"):
        return True
    if status in ("error", "failed"):
        return True
    tells = status == "success" or kind.endswith("tool_result") or result.get("error") is False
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
        _append(_message(value, named or role), found)
    else:  # An item of the Responses API, or a content block on its own.
        message = Message("assistant")
        _add_part(value, message)
        if message.results and not message.requests:
            message.role = "tool"
        elif message.text:
            message.role = role
        if message.text or message.requests or message.results or message.tools:
            _append(message, found, is_item=True)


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
    if last and last.role == message.role == "assistant" and (is_item or not message.requests):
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
        return Message(role, results=[Result(call_id, failed(value), content)])
    if isinstance(content, str) and not (message.text or message.requests or message.results):
        message.text = text(content)
    _add_listed_calls(value, message)
    if role in ("user", "tool", "system"):  # Only the model calls tools.
        message.requests = []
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
    if kind in _CALLS or (not kind and "toolName" in part):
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
    elif kind in _TEXTS and (said := word(part, "text", "content")):
        message.text += f"\n{said}" if message.text else said


def _requests(call: Json) -> list[Request]:
    call_id = word(call, "call_id", "id", "toolCallId", "toolUseId")
    name = word(call, "function.name", "custom.name", "name", "toolName")
    arguments, kind = at(call, *_ARGUMENTS), word(call, "type")
    if name == "multi_tool_use.parallel" and (inner := objects(at(arguments, "tool_uses"))):
        names = [word(use, "recipient_name").removeprefix("functions.") for use in inner]
        return [Request(call_id, n, use) for n, use in zip(names, inner, strict=True) if n]
    server = word(call, "server_name", "server_label", "namespace")
    error = bool(failed(call)) if kind == "mcp_call" else None
    request = Request(call_id, name, arguments, server, kind.startswith("server_"), error)
    return [request] if name else []
