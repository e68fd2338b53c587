"""SAC in LangChain's ``create_agent``, as middleware.

The agent keeps every tool, and its state holds each call under the tool's own name, so approvals
and limits are untouched. Only what the model is shown changes.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from sac_analysis.clients import definitions
from sac_analysis.clients.definitions import Entry
from sac_analysis.errors import needs_extra
from sac_analysis.router.integrations import providers
from sac_analysis.router.integrations.offers import SEARCH, SEARCH_TOOL, Call, Summary
from sac_analysis.router.integrations.recording import part
from sac_analysis.router.integrations.routing import Chat, Routing
from sac_analysis.router.router import Router

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
    from langchain_core.runnables import Runnable
    from langchain_core.tools import BaseTool, StructuredTool
    from langchain_core.utils.function_calling import convert_to_openai_tool

_CONVERSATION = "sac_conversation"  # in a reply's metadata, which is never sent to a model
_NATIVE = {"anthropic": providers.ANTHROPIC, "openai": providers.RESPONSES}


class SacMiddleware(AgentMiddleware):
    """Routes and records an agent. List it after any middleware that replaces the model.

    Args:
        router, record, shadow, share: As for `Routing`.
        adding: How tools join a conversation: "inline", "text" or "tools". By default, the first
            that the model accepts and that keeps its cache.
    """

    def __init__(
        self,
        router: Router | str | Path | None = None,
        *,
        record: str | Path | None = None,
        shadow: bool = False,
        share: float = 1.0,
        adding: providers.Adding | None = None,
    ) -> None:
        self.routing = Routing(router, record=record, shadow=shadow, share=share)
        self.adding, about = adding, SEARCH_TOOL["description"]
        search = StructuredTool.from_function(_search, name=SEARCH, description=about)
        self.tools = [search] if self.routing.matcher and not shadow else []

    def conversation(self, state: Mapping[str, Any]) -> Chat:
        """The conversation of an agent's result, to record its ``outcome``."""
        return self.routing.earlier(_conversation_id(state["messages"]))

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        return handler(self._routed(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await handler(self._routed(request))

    def _routed(self, request: ModelRequest) -> ModelRequest:
        thread = part(part(request.runtime, "execution_info"), "thread_id")
        key = thread or _conversation_id(request.state["messages"]) or uuid.uuid4().hex
        tools = [tool for tool in request.tools if part(tool, "name") != SEARCH]
        model: Any = _RoutedModel(request, self.routing.conversation(key), self.adding)
        return request.override(model=model, tools=tools)


class _RoutedModel:
    """A proxy for a chat model, which routes when the agent binds its tools.

    That is after all other middleware, so one that withholds a tool or checks a call is obeyed
    wherever it stands in the list.
    """

    def __init__(self, request: ModelRequest, chat: Chat, adding: providers.Adding | None) -> None:
        self._model, self._turn = request.model, (request, chat, adding)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # Other middleware asks which provider it is.
        return type(self._model)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> _Turn:
        return _Turn(*self._turn, tools, settings)


class _Turn(Runnable[Any, AIMessage]):
    """One request to a model. Only the agent's own tools can be held back."""

    def __init__(
        self,
        request: ModelRequest,
        chat: Chat,
        adding: providers.Adding | None,
        tools: Sequence[Any],
        settings: Entry,
    ) -> None:
        self._model, self._tools, self._settings = (model := request.model), tools, settings
        self._chat, self._adding = chat, adding
        self._api = _Messages(model, bool(settings.get("strict")), request.state["messages"])
        own = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        self._entries = [_entry(tool, own, settings.get("strict")) for tool in tools]
        self._name = str(part(model, "model_name") or part(model, "model") or "")

    def invoke(self, input: Any, config: Any = None, **options: Any) -> AIMessage:
        return self._finish(self._send("invoke", input, config, options))

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> AIMessage:
        return self._finish(await self._send("ainvoke", input, config, options))

    def _send(self, method: str, messages: Any, config: Any, options: Entry) -> Any:
        given = {id(entry): tool for entry, tool in zip(self._entries, self._tools, strict=True)}

        def create(messages: Any, tools: list[Entry], **_: Any) -> Any:
            shown = [given.get(id(tool)) or definitions.inner(tool) for tool in tools]
            bound = self._model.bind_tools(shown, **self._settings)
            return getattr(bound, method)(convert_to_messages(messages), config, **options)

        choice = self._settings.get("tool_choice")
        request = {"model": self._name, "messages": messages, "tools": self._entries}
        request["tool_choice"] = {"name": choice} if isinstance(choice, str) else choice
        return self._chat.send(self._api, create, request, self._adding, finish=False)

    def _finish(self, reply: AIMessage) -> AIMessage:
        about = reply.response_metadata
        about[_CONVERSATION] = self._chat.id
        model = about.get("model_name") or self._name
        facts = {"id": about.get("id") or reply.id, "model": model, "usage": reply.usage_metadata}
        self._chat.replied(facts, self._chat.calls_in(self._api, reply))
        return reply


class _Messages(providers.Api):
    """LangChain's messages. Most providers take a system message only at the start."""

    text_role = "user"

    def __init__(self, model: Any, strict: bool, state: Sequence[Any]) -> None:
        # Middleware may clear a search's query in a request, but not in the agent's state.
        calls = (call for item in state for call in super(_Messages, self).calls(item))
        self._queries = {call.id: call.query for call in calls if call.query}
        self._native = None
        if part(part(model, "profile"), "mid_conversation_tools"):
            self._native = _NATIVE.get(model.get_lc_namespace()[-1])
        # A strict schema cannot leave the dispatcher's arguments open.
        fits = {"inline": self._native is not None, "text": not strict, "tools": True}
        self.ways = tuple(way for way in providers.RESPONSES.ways if fits[way])

    def is_reply(self, item: Any) -> bool:
        return isinstance(item, AIMessage)

    def said(self, item: Any) -> str:
        if part(item, "type") != "human":
            return ""
        is_summary = item.additional_kwargs.get("lc_source") == "summarization"
        return Summary(item.text) if is_summary else str(item.text)

    def output(self, reply: Any) -> list[Any]:
        return [reply]

    def uses(self, item: Any) -> list[Any]:
        return list(part(item, "tool_calls") or ())

    def calls(self, item: Any) -> list[Call]:
        return [
            call._replace(query=call.query or self._queries.get(call.id, ""))
            for call in super().calls(item)
        ]

    def results(self, item: Any) -> list[providers.Result]:
        if part(item, "type") != "tool":
            return []
        declined = item.text.startswith("User rejected the tool call")  # HumanInTheLoopMiddleware
        return [providers.Result(item.tool_call_id, item.status == "error", item.content, declined)]

    def copied(self, item: Any, texts: Mapping[str, str]) -> Any:
        return item.model_copy(update={"content": providers.plain(item.content, texts)}, deep=True)

    def rewrite(self, item: Any, call: Any, name: str, arguments: Entry) -> None:
        """A provider's content blocks repeat a call, and some adapters send those."""
        call.update(name=name, args=arguments)
        values = {"name": name, "input": arguments, "args": arguments}
        values["arguments"] = json.dumps(arguments, ensure_ascii=False)
        for block in item.content:
            if isinstance(block, dict) and call["id"] == block.get("call_id", block.get("id")):
                block.update({key: value for key, value in values.items() if key in block})
                block.pop("partial_json", None)

    def addition(self, entries: list[Entry]) -> Entry:
        assert self._native is not None
        shown = [definitions.definition(e, e["name"], self._native.dialect) for e in entries]
        added = self._native.addition(shown)
        return {"role": "system", "content": added.get("content", [added])}


def _search(query: str = "") -> str:
    return Chat.search(query)


def _entry(tool: Any, own: Collection[str], strict: bool | None) -> Entry:
    if not isinstance(tool, BaseTool):
        return {}  # The provider's own is always shown. Its calls are not recorded, nor its offer.
    entry = definitions.inner(convert_to_openai_tool(tool, strict=strict))
    server = part(part(part(tool.metadata, "mcp"), "server"), "name")
    # Text cannot carry the provider's own deferral, or the callers that are allowed.
    special = set(tool.extras or ()) - {"cache_control"}
    return {**entry, "server": server, "pinned": bool(special) or tool.name not in own}


def _conversation_id(messages: Sequence[BaseMessage]) -> str | None:
    found = (message.response_metadata.get(_CONVERSATION) for message in reversed(messages))
    return next(filter(None, found), None)
