"""SAC in the OpenAI Agents SDK, as a model provider.

The runner keeps every tool, so its filters, approvals and guardrails are untouched. Only what the
model is shown changes, and none of that enters a session or a run's state.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sac_analysis.clients import definitions
from sac_analysis.clients.definitions import Entry
from sac_analysis.errors import needs_extra
from sac_analysis.router.integrations import providers
from sac_analysis.router.integrations.offers import DISPATCH_TOOL, SEARCH, SEARCH_TOOL, Call
from sac_analysis.router.integrations.recording import part
from sac_analysis.router.integrations.routing import Chat, Routing
from sac_analysis.router.router import Router

with needs_extra("openai-agents"):
    import agents
    from agents import Agent, FunctionTool, Model, ModelProvider, ModelResponse, ModelSettings
    from agents.result import RunResultBase
    from agents.tool import DEFAULT_APPROVAL_REJECTION_MESSAGE, get_function_tool_origin
    from agents.tool_context import ToolContext

_KEPT_IDS = 50_000
# A server without a name is called by its URL, whose path may be its key.
_HOST = re.compile(r"://(?:[^/]*@)?([^/?#]*)")
# The runner tells a model which session, group or run it serves only through this setting.
_CACHE_KEY, _GENERATED, _OF_ONE_RUN = "prompt_cache_key", "agents-sdk:", "agents-sdk:run:"
# While an agent runs as a tool: the ids of the conversation and of the call that started it.
_CALLER = ContextVar[tuple[str | None, str]]("sac_caller", default=(None, ""))


class SacProvider(ModelProvider):
    """Routes and records the runs that have it as their ``RunConfig(model_provider=...)``.

    Args:
        agent: The agent to route, or several. Each gains the search tool, as do the agents in its
            ``handoffs``, and a model that it holds as an object is wrapped.
        router, record, shadow, share: As for `Routing`.
        provider: Where models come from, if not the SDK's default.
        adding: How tools join a conversation: "inline", "text" or "tools". By default, the first
            that the model accepts and that keeps its cache.
    """

    def __init__(
        self,
        agent: Agent[Any] | Iterable[Agent[Any]],
        router: Router | str | Path | None = None,
        *,
        record: str | Path | None = None,
        shadow: bool = False,
        share: float = 1.0,
        provider: ModelProvider | None = None,
        adding: providers.Adding | None = None,
    ) -> None:
        self.routing = Routing(router, record=record, shadow=shadow, share=share)
        self.adding, self._provider = adding, provider or agents.MultiProvider()
        self._conversations: dict[str, str] = {}  # by the ids in their latest reply
        waiting, seen = [agent] if isinstance(agent, Agent) else list(agent), set()
        while waiting:
            if id(each := waiting.pop()) not in seen:
                seen.add(id(each))
                self._equip(each)
                waiting += [target for target in each.handoffs if isinstance(target, Agent)]

    def conversation(self, result: RunResultBase) -> Chat:
        """The conversation of a run in this process, to record its ``outcome``."""
        output = [item for reply in result.raw_responses for item in reply.output]
        return self.routing.earlier(self._known(_ids(output)))

    def get_model(self, model_name: str | None) -> Model:
        return _RoutedModel(self._provider.get_model(model_name), self)

    async def aclose(self) -> None:
        await self._provider.aclose()

    def _equip(self, agent: Agent[Any]) -> None:
        if isinstance(model := agent.model, Model):
            agent.model = _RoutedModel(model._inner if type(model) is _RoutedModel else model, self)
        agent.tools = [tool for tool in agent.tools if tool.name != SEARCH]
        for tool in agent.tools:
            if isinstance(tool, FunctionTool) and _is_agent(tool):
                run = tool.on_invoke_tool
                tool.on_invoke_tool = _SubAgent(
                    run.run if isinstance(run, _SubAgent) else run, self
                )
        if self.routing.matcher and not self.routing.shadow:
            agent.tools.append(_function(SEARCH_TOOL, _search))
            agent.tool_use_behavior = _past_searches(agent.tool_use_behavior)

    def _known(self, ids: Sequence[str]) -> str | None:
        return next(filter(None, map(self._conversations.get, reversed(ids))), None)

    def _remember(self, chat: Chat, ids: Sequence[str], earlier: Sequence[str]) -> None:
        """Earlier ids are forgotten, so that a second branch from them is a new conversation."""
        kept = self._conversations
        for old in [*earlier, *(list(kept)[: _KEPT_IDS // 2] if len(kept) > _KEPT_IDS else ())]:
            kept.pop(old, None)
        kept.update(dict.fromkeys(ids, chat.id))


@dataclass
class _SubAgent:
    """Runs an agent as a tool within its caller's conversation, and so on its side of a trial."""

    run: Callable[[ToolContext[Any], str], Awaitable[Any]]
    sac: SacProvider

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        token = _CALLER.set((self.sac._known(_ids([context.tool_call])), context.tool_call_id))
        try:
            return await self.run(context, arguments)
        finally:
            _CALLER.reset(token)


class _Items(providers.Responses):
    """The SDK's input items, which have the form of OpenAI's Responses whatever the model."""

    ways: Any
    most_tools: Any

    def __init__(self, model: Model) -> None:
        if not isinstance(model, agents.OpenAIResponsesModel):
            # Adapters move a developer's message into the system prompt, which rewrites the cache.
            self.ways, self.most_tools = providers.CHAT.ways, providers.CHAT.most_tools
            self.dialect, self.text_role = providers.CHAT.dialect, "user"

    def results(self, item: Any) -> list[providers.Result]:
        return [
            result._replace(declined=result.content == DEFAULT_APPROVAL_REJECTION_MESSAGE)
            for result in super().results(item)
        ]

    def addition(self, entries: list[Entry]) -> Entry:
        shown = [definitions.definition(entry, entry["name"], self.dialect) for entry in entries]
        return super().addition(shown)


class _Turn:
    """One request to a model."""

    def __init__(self, model: _RoutedModel, given: Entry) -> None:
        self._sac, self._api, self._given = model._sac, _Items(model._inner), given
        self._name = str(getattr(model._inner, "model", ""))
        settings: ModelSettings = given["model_settings"]
        extra = dict(settings.extra_args or {})
        key = str(extra.get(_CACHE_KEY))
        key = key if key.startswith(_GENERATED) else ""
        if key and not getattr(model._inner, "_supports_default_prompt_cache_key", bool)():
            del extra[_CACHE_KEY]
            given["model_settings"] = replace(settings, extra_args=extra or None)

        previous = given.get("previous_response_id")
        self._earlier = [*filter(None, [previous]), *_ids(self._api.items(given))]
        lasting = given.get("conversation_id") or ("" if key.startswith(_OF_ONE_RUN) else key)
        known = lasting or self._sac._known(self._earlier) or key or uuid.uuid4().hex
        caller, call_id = _CALLER.get()
        chat = self._sac.routing.conversation(caller or known.removeprefix(_GENERATED))
        self._chat = chat.delegated(call_id) if caller else chat

        self._tools = [tool for tool in given["tools"] if tool.name != SEARCH]
        searches = len(self._tools) < len(given["tools"]) or self._sac.routing.shadow
        # A hosted tool is always shown. Its calls are not recorded, so neither is its offer.
        self._functions = [tool for tool in self._tools if isinstance(tool, FunctionTool)]
        self._entries = [_entry(tool, searches) for tool in self._functions]
        self._entries += [_handoff_entry(handoff) for handoff in given["handoffs"]]

    async def send(self, create: Callable[..., Awaitable[Any]]) -> Any:
        given = self._given
        request = {
            "model": self._name,
            "input": given["input"],
            "tools": self._entries,
            "tool_choice": {"name": given["model_settings"].tool_choice},
            "previous_response_id": given.get("previous_response_id"),
            "conversation": given.get("conversation_id"),
        }

        def routed(input: Any, tools: list[Entry], **_: Any) -> Awaitable[Any]:
            places = {definitions.inner(tool)["name"]: place for place, tool in enumerate(tools)}
            own = [_function(tool) for tool in (SEARCH_TOOL, DISPATCH_TOOL)]
            shown = [tool for tool in (*self._functions, *own) if tool.name in places]
            shown.sort(key=lambda tool: places[tool.name])
            shown += [tool for tool in self._tools if not isinstance(tool, FunctionTool)]
            unrouted = tools is self._entries
            return create(**given | {"input": input, "tools": self._tools if unrouted else shown})

        return await self._chat.send(self._api, routed, request, self._sac.adding, finish=False)

    def calls_in(self, output: list[Any]) -> list[Call]:
        return self._chat.calls_in(self._api, {"output": output})

    def finish(self, response_id: str | None, output: list[Any], usage: Any) -> None:
        ids = [*_ids(output), *filter(None, [response_id])]
        self._sac._remember(self._chat, ids, self._earlier)
        reply = {"id": ids[-1] if ids else "", "model": self._name, "usage": usage}
        self._chat.replied(reply, self.calls_in(output))


class _RoutedModel(Model):
    def __init__(self, inner: Model, sac: SacProvider) -> None:
        self._inner, self._sac = inner, sac
        # Model's defaults would hide the wrapped model's own settings, retries and clean-up.
        for name, method in vars(Model).items():
            if callable(method) and name not in vars(_RoutedModel):
                setattr(self, name, getattr(inner, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def _supports_default_prompt_cache_key(self) -> bool:
        return True  # `_Turn` takes it out again for a model that has no such setting.

    async def get_response(self, *args: Any, **given: Any) -> ModelResponse:
        turn = _Turn(self, _named(args) | given)
        response: ModelResponse = await turn.send(self._inner.get_response)
        turn.finish(response.response_id, response.output, response.usage)
        return response

    async def stream_response(self, *args: Any, **given: Any) -> AsyncIterator[Any]:
        turn, done = _Turn(self, _named(args) | given), []
        async with AsyncExitStack() as stack:

            async def opened(**arguments: Any) -> tuple[Any, AsyncIterator[Any]]:
                """A refusal comes with the first event, in time to try another way."""
                events = self._inner.stream_response(**arguments)
                if close := getattr(events, "aclose", None):
                    stack.push_async_callback(close)
                return await anext(events, None), events

            event, events = await turn.send(opened)
            while event is not None:
                if event.type == "response.output_item.done":
                    done.append(event.item)
                    turn.calls_in([event.item])  # for their real names
                elif event.type in ("response.completed", "response.incomplete"):
                    reply = event.response
                    turn.finish(_real(reply.id), reply.output or done, reply.usage)
                yield event
                event = await anext(events, None)


async def _search(context: ToolContext[Any], arguments: str) -> str:
    return Chat.search(providers.call_of("", {"name": SEARCH, "arguments": arguments}).query)


def _named(args: Sequence[Any]) -> Entry:
    names = "system_instructions input model_settings tools output_schema handoffs tracing"
    return dict(zip(names.split(), args, strict=False))


def _function(entry: Entry, run: Any = None) -> FunctionTool:
    schema = entry["inputSchema"]
    return FunctionTool(entry["name"], entry["description"], schema, run, strict_json_schema=False)


def _is_agent(tool: FunctionTool) -> bool:
    return bool(part(get_function_tool_origin(tool), "type") == "agent_as_tool")


def _entry(tool: FunctionTool, searchable: bool) -> Entry:
    # Text cannot carry a namespace, the callers that are allowed, or the provider's own deferral.
    special = tool.qualified_name != tool.name or tool.allowed_callers or tool.defer_loading
    server = part(get_function_tool_origin(tool), "mcp_server_name") or ""
    return {
        "name": tool.name,
        "server": url[1] if (url := _HOST.search(server)) else server,
        "description": tool.description,
        "parameters": tool.params_json_schema,
        "strict": tool.strict_json_schema,
        "pinned": bool(special or not searchable),
    }


def _handoff_entry(handoff: agents.Handoff[Any, Any]) -> Entry:
    about = {"description": handoff.tool_description, "parameters": handoff.input_json_schema}
    return {"name": handoff.tool_name, **about, "pinned": True}


def _ids(items: Iterable[Any]) -> list[str]:
    """What identifies the model's replies among these items. Some servers reuse a call's id."""
    found = (
        _real(part(item, "id")) or part(part(item, "provider_data"), "response_id")
        for item in items
    )
    return [key for key in found if key]


def _real(key: str | None) -> str | None:
    return None if key == agents.models.fake_id.FAKE_RESPONSES_ID else key


def _past_searches(behavior: Any) -> Any:
    """An agent that stops at a tool's result must not stop at a search's."""
    if behavior != "stop_on_first_tool" and not callable(behavior):
        return behavior

    def decide(context: Any, results: list[agents.FunctionToolResult]) -> Any:
        results = [result for result in results if result.tool.name != SEARCH]
        if results and callable(behavior):
            return behavior(context, results)
        return agents.ToolsToFinalOutputResult(
            bool(results), results[0].output if results else None
        )

    return decide
