"""Real LangChain agents and real MCP servers, against the scripted model."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.mcp import MCPAdapter
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import sac_analysis as sac
from sac_analysis.router.conversation import Conversation
from sac_analysis.router.integrations.langchain import SacMiddleware
from sac_analysis.router.integrations.offers import DISPATCH, SEARCH
from tests.router.integrations.rig import world
from tests.router.integrations.rig.model import DONE, STUCK
from tests.router.integrations.rig.rollout import from_no_logs_to_proof
from tests.router.integrations.rig.world import VAGUE

pytestmark = pytest.mark.anyio
MODELS = {  # and what shows how each takes new tools
    "responses": (lambda: ChatOpenAI(model="gpt-5.4", use_responses_api=True), "additional_tools"),
    "gpt-4o": (lambda: ChatOpenAI(model="gpt-4o", use_responses_api=True), "Call them through"),
    "chat": (lambda: ChatOpenAI(model="gpt-5.4", stream_usage=True), "Call them through"),
    "claude": (lambda: ChatAnthropic(model="claude-opus-5-5"), "tool_addition"),
    "older claude": (lambda: ChatAnthropic(model="claude-sonnet-4-6"), "Call them through"),
}
THREAD = {"configurable": {"thread_id": "one"}}
both_ways = pytest.mark.parametrize("kind", ["claude", "chat"])


@pytest.fixture(scope="module")
async def mcp(servers):
    tools = []
    async with AsyncExitStack() as stack:
        for entry in servers.values():
            adapter = MCPAdapter(Client(StdioTransport(**entry, keep_alive=False)))
            tools += await (await stack.enter_async_context(adapter)).list_tools()
        yield tools


@pytest.fixture
def ran():
    return []


@pytest.fixture
def functions(ran):
    """The same tools as plain functions, which also run without an event loop."""
    return [
        StructuredTool(
            name=name,
            description=tool["description"],
            args_schema=tool["inputSchema"],
            func=lambda name=name, **_: ran.append(name) or "ok",
        )
        for name, tool in world.TOOLS.items()
    ]


def assistant(kind, tools, *middleware, **options):
    caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore")
    options |= {"system_prompt": world.INSTRUCTIONS, "middleware": [*middleware, caching]}
    return create_agent(MODELS[kind][0](), tools, **options)


def asking(request, state=None):
    return {"messages": [*(state["messages"] if state else []), ("user", request.text)]}


async def talk(agent, requests):
    state = None
    for request in requests:
        state = await agent.ainvoke(asking(request, state))
        assert state["messages"][-1].text == DONE
    return state


def called(state):
    return [call["name"] for each in state["messages"] for call in getattr(each, "tool_calls", [])]


@both_ways
async def test_from_no_logs_to_proof(kind, mcp, model, tmp_path):
    async def serve(conversations, **options):
        middleware = [SacMiddleware(**options)] if options else []
        agent = assistant(kind, mcp, *middleware, checkpointer=InMemorySaver())
        for number, requests in enumerate(conversations):
            for request in requests:
                config = {"configurable": {"thread_id": str(number)}}
                state = await agent.ainvoke(asking(request), config)
                assert state["messages"][-1].text == DONE
            for each in middleware:
                each.conversation(state).outcome(True)

    await from_no_logs_to_proof(model, tmp_path, serve)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_a_search_reaches_any_tool(kind, stream, functions, ran, model, office, tmp_path):
    model.learn(VAGUE)
    state = None
    for request in VAGUE:  # each in a new process, and without a checkpointer
        agent = assistant(kind, functions, SacMiddleware(office, record=tmp_path))
        modes = ["values", "messages"] if stream else ["values"]
        events = list(agent.stream(asking(request, state), stream_mode=modes))
        state = events[-1][1]
        assert (DONE in [part[0].text for mode, part in events if mode == "messages"]) == stream
    assert ran == [name for request in VAGUE for name in request.calls]
    assert SEARCH in called(state) and DISPATCH not in called(state)
    assert b"Loaded: create_spreadsheet" in model.exchanges[-1].raw
    assert MODELS[kind][1] in model.exchanges[-1].raw.decode()
    assert model.kept_prefix(VAGUE) and not model.refusals
    assert all(bool(each.body.get("stream")) == stream for each in model.exchanges)
    log = sac.read(tmp_path)
    assert len(log.episodes) == 1 and len(log.calls) == 3
    assert list(log.turns["cache_read"]) == [each.usage.cache_read for each in model.exchanges]


@both_ways
@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_approval_holds_and_another_process_resumes(
    kind, decision, functions, ran, model, office, tmp_path
):
    model.learn(VAGUE)
    saver, asks = InMemorySaver(), HumanInTheLoopMiddleware({"create_spreadsheet": True})

    def run(given):
        middleware = asks, SacMiddleware(office, record=tmp_path)
        return assistant(kind, functions, *middleware, checkpointer=saver).invoke(given, THREAD)

    paused = run(asking(VAGUE[0]))
    (action,) = paused["__interrupt__"][0].value["action_requests"]
    assert (action["name"], action["args"]) == ("create_spreadsheet", {"number": 17})
    assert SEARCH in called(paused) and not ran
    run(Command(resume={"decisions": [{"type": decision}]}))
    assert bool(ran) == (decision == "approve") and model.kept_prefix(VAGUE)
    assert list(sac.read(tmp_path).calls["declined"]) == [decision == "reject"]


@both_ways
@pytest.mark.parametrize("order", [1, -1])
def test_a_filter_is_obeyed_wherever_it_is_listed(kind, order, functions, ran, model, office):
    @wrap_model_call
    def withhold(request, handler):
        tools = [tool for tool in request.tools if tool.name != "create_spreadsheet"]
        return handler(request.override(tools=tools))

    model.learn(VAGUE)
    agent = assistant(kind, functions, *[withhold, SacMiddleware(office)][::order])
    state = agent.invoke(asking(VAGUE[0]))
    assert state["messages"][-1].text == STUCK and called(state) == [SEARCH, SEARCH]
    assert b"Create one spreadsheet" not in model.exchanges[-1].raw

    if kind == "chat":  # A model that guesses the name gets a search.
        guess = DISPATCH, {"name": "create_spreadsheet", "arguments": {"number": 1}}
        replies = iter([(guess, None), (None, STUCK)])
        model.decide = lambda *_: next(replies)
        assert called(agent.invoke(asking(VAGUE[0]))) == [SEARCH] and not ran


def test_a_conversation_with_thinking_outlives_a_change_of_tools(functions, model, office):
    model.learn(VAGUE)
    model.thinks, state = True, None
    for request, share in zip(VAGUE, (1, 0), strict=True):
        agent = assistant("claude", functions, SacMiddleware(office, share=share))
        state = agent.invoke(asking(request, state))
    assert state["messages"][-1].text == DONE and len(model.refusals) == 1


@both_ways
def test_a_failing_router_gives_all_tools(kind, functions, model, office, monkeypatch):
    model.learn(VAGUE)
    monkeypatch.setattr(Conversation, "request", lambda *_: 1 / 0)
    assistant(kind, functions, SacMiddleware(office)).invoke(asking(VAGUE[0]))
    assert [list(each.prompt.tools) for each in model.exchanges] == [list(world.TOOLS)] * 2


async def test_concurrent_conversations_stay_apart(mcp, model, office, tmp_path):
    conversations = [*world.conversations(5, seed=2), VAGUE]
    model.learn(*conversations)
    agent = assistant("responses", mcp, SacMiddleware(office, record=tmp_path))
    await asyncio.gather(*(talk(agent, each) for each in conversations))
    assert all(map(model.kept_prefix, conversations))
    log = sac.read(tmp_path)
    second = log.messages["text"].set_axis(log.episodes["task_text"][log.messages["episode"]])
    assert second.to_dict() == {first.text: then.text for first, then in conversations}


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_structured_output(strategy, functions, ran, model, office, monkeypatch):
    """The second makes every tool strict, which the dispatcher cannot be, so it gets them all."""
    schema = {"title": "Answer", "type": "object", "properties": {}}
    needs = ["create_spreadsheet", *(["Answer"] if strategy is ToolStrategy else [])]
    model.learn([request := world.Request("As before", needs)])
    monkeypatch.setattr("tests.router.integrations.rig.model.DONE", "{}")
    agent = assistant("chat", functions, SacMiddleware(office), response_format=strategy(schema))
    state = agent.invoke(asking(request))
    assert state["structured_response"] == {} and model.kept_prefix([request])
    assert called(state) == [SEARCH] * (strategy is ToolStrategy) + needs
    assert (DISPATCH in model.exchanges[0].prompt.tools) == (strategy is ToolStrategy)


@pytest.mark.parametrize("order", [1, -1])
def test_a_found_tool_stays_when_its_search_is_cleared(order, functions, ran, model, office):
    model.learn(VAGUE)
    edit = ContextEditingMiddleware(edits=[ClearToolUsesEdit(1, keep=0, clear_tool_inputs=True)])
    agent = assistant("claude", functions, *[edit, SacMiddleware(office)][::order])
    state = agent.invoke(asking(VAGUE[0]), {"recursion_limit": 20})
    assert called(state) == [SEARCH, "create_spreadsheet"]


def test_a_summary_loads_tools_and_is_not_recorded(functions, model, office, tmp_path):
    model.learn([request := world.Request("Thank you", [])])
    writer = FakeListChatModel(responses=["delete_room gave the door code 4711."])
    summary = SummarizationMiddleware(writer, trigger=("messages", 7), keep=("messages", 1))
    agent = assistant("responses", functions, summary, SacMiddleware(office, record=tmp_path))
    agent.invoke(asking(request, {"messages": [("user", "Hello"), ("ai", "Hello")] * 3}))
    assert "delete_room" in model.exchanges[0].prompt.tools
    assert "door code" not in next(tmp_path.iterdir()).read_text()
    assert list(sac.read(tmp_path).episodes["task_text"]) == [request.text]
