"""The real Agents SDK and real MCP servers, against the scripted model."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

import agents
import openai
import pytest
from agents import Agent, RunConfig, Runner, RunState, SQLiteSession, function_tool
from agents.mcp import MCPServerStdio, create_static_tool_filter

import sac_analysis as sac
from sac_analysis.router.conversation import Conversation
from sac_analysis.router.integrations.offers import DISPATCH, SEARCH
from sac_analysis.router.integrations.openai_agents import SacProvider
from tests.router.integrations.rig import replies, world
from tests.router.integrations.rig.model import DONE, STUCK
from tests.router.integrations.rig.rollout import from_no_logs_to_proof
from tests.router.integrations.rig.world import VAGUE

pytestmark = pytest.mark.anyio
both_apis = pytest.mark.parametrize("api", ["responses", "chat"])


@asynccontextmanager
async def connected(servers, **options):
    async with AsyncExitStack() as stack:
        yield [
            await stack.enter_async_context(MCPServerStdio(entry, True, name, **options))
            for name, entry in servers.items()
        ]


@pytest.fixture(scope="module")
async def mcp(servers):
    async with connected(servers) as running:
        yield running


def assistant(mcp, api="responses", **options):
    model = "gpt-5.4"
    if api == "chat":
        model = agents.OpenAIChatCompletionsModel(model, openai.AsyncOpenAI())
    options = {"name": "assistant", "model": model} | options
    return Agent(instructions=world.INSTRUCTIONS, mcp_servers=mcp, **options)


async def run(agent, provider, input, stream=False, **options):
    config = RunConfig(model_provider=provider) if provider else None
    if not stream:
        return await Runner.run(agent, input, run_config=config, **options)
    result = Runner.run_streamed(agent, input, run_config=config, **options)
    events = [event async for event in result.stream_events()]
    assert DISPATCH not in str([e.item.raw_item for e in events if hasattr(e, "item")])
    return result


async def talk(agent, provider, requests, stream=False):
    history = []
    for request in requests:
        result = await run(agent, provider, [*history, user(request)], stream)
        assert result.final_output == DONE
        history = result.to_input_list()
    return result


def user(request):
    return {"role": "user", "content": request.text}


def called(result):
    return [item["name"] for item in result.to_input_list() if "arguments" in item]


@both_apis
async def test_from_no_logs_to_proof(api, mcp, model, tmp_path):
    async def serve(conversations, **options):
        agent = assistant(mcp, api)
        provider = SacProvider(agent, **options) if options else None
        for number, requests in enumerate(conversations):
            session = SQLiteSession(str(number))
            for request in requests:
                result = await run(agent, provider, request.text, session=session)
                assert result.final_output == DONE
            session.close()
            if provider:
                provider.conversation(result).outcome(True)

    await from_no_logs_to_proof(model, tmp_path, serve)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("api", "name", "way"),
    [
        ("responses", None, '"additional_tools"'),
        ("chat", None, "Call them through"),
        ("responses", "gpt-4o", "Call them through"),  # which refuses the first way
    ],
)
async def test_a_search_reaches_any_tool(api, name, way, stream, mcp, model, office, tmp_path):
    model.learn(VAGUE)
    agent = assistant(mcp, api, **({"model": name} if name else {}))
    result = await talk(agent, SacProvider(agent, office, record=tmp_path), VAGUE, stream)
    assert SEARCH in called(result) and DISPATCH not in called(result)
    assert way in model.exchanges[-1].raw.decode() and way not in json.dumps(result.to_input_list())
    assert len(model.refusals) == bool(name) and (name or model.kept_prefix(VAGUE))
    log = sac.read(tmp_path)
    assert len(log.episodes) == 1 and len(log.calls) == 3
    assert list(log.turns["cache_read"]) == [each.usage.cache_read for each in model.exchanges]


@both_apis
@pytest.mark.parametrize("approve", [True, False])
async def test_approval_holds_and_another_process_resumes(
    api, approve, servers, model, office, tmp_path
):
    model.learn(VAGUE)
    async with connected(servers, require_approval={"create_spreadsheet": "always"}) as mcp:
        agent = assistant(mcp, api)
        paused = await run(agent, SacProvider(agent, office, record=tmp_path), VAGUE[0].text)
        assert [each.name for each in paused.interruptions] == ["create_spreadsheet"]
        assert SEARCH in called(paused) and "two lamps" not in json.dumps(paused.to_input_list())

        agent = assistant(mcp, api)
        provider = SacProvider(agent, office, record=tmp_path)
        state = await RunState.from_string(agent, paused.to_state().to_string())
        (state.approve if approve else state.reject)(state.get_interruptions()[0])
        result = await run(agent, provider, state)
    assert ("two lamps" in json.dumps(result.to_input_list())) == approve
    assert model.kept_prefix(VAGUE)
    log = sac.read(tmp_path)
    assert len(log.episodes) == 1 and list(log.calls["declined"]) == [not approve]


@both_apis
async def test_a_function_tool_keeps_its_approval_and_its_guardrail(api, mcp, model, office):
    ran = []

    @agents.tool_input_guardrail
    def never(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Blocked.")

    @function_tool(needs_approval=True, tool_input_guardrails=[never])
    def water_plants() -> str:
        """Water the garden."""
        ran.append(True)

    model.learn([request := world.Request("See to that", ["water_plants"])])
    agent = assistant(mcp, api, tools=[water_plants])
    provider = SacProvider(agent, office)
    paused = await run(agent, provider, request.text)
    assert called(paused) == [SEARCH, "water_plants"]
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    result = await run(agent, provider, state)
    assert not ran and result.to_input_list()[-2]["output"] == "Blocked."


@both_apis
async def test_a_filtered_tool_is_never_found(api, servers, model, office):
    model.learn(VAGUE)
    blocked = create_static_tool_filter(blocked_tool_names=["create_spreadsheet"])
    async with connected(servers, tool_filter=blocked) as mcp:
        agent = assistant(mcp, api)
        result = await run(agent, SacProvider(agent, office), VAGUE[0].text)
    assert result.final_output == STUCK and called(result) == [SEARCH, SEARCH]
    assert b"Create one spreadsheet" not in model.exchanges[-1].raw


@both_apis
async def test_a_failing_router_gives_all_tools(api, mcp, model, office, monkeypatch):
    model.learn(VAGUE)
    monkeypatch.setattr(Conversation, "request", lambda *_: 1 / 0)
    agent = assistant(mcp, api)
    await talk(agent, SacProvider(agent, office), VAGUE)
    assert all(list(each.prompt.tools) == list(world.TOOLS) for each in model.exchanges)


@both_apis
async def test_handoffs(api, mcp, model, office, tmp_path):
    model.learn([request := world.Request("As before", ["to_files", "create_spreadsheet"])])
    files = assistant(mcp[3:], api, name="files")
    triage = assistant(mcp[:3], api, handoffs=[files])
    files.handoffs.append(triage)
    result = await talk(triage, SacProvider(triage, office, record=tmp_path), [request])
    assert result.last_agent is files
    assert called(result) == ["transfer_to_files", SEARCH, "create_spreadsheet"]
    assert len(sac.read(tmp_path).episodes) == 1


@pytest.mark.parametrize(
    ("api", "stream", "options"),
    [
        ("chat", False, {}),
        ("chat", True, {}),
        ("responses", True, {}),
        ("responses", False, {"auto_previous_response_id": True}),
    ],
)
async def test_an_agent_that_is_a_tool_is_in_its_callers_conversation(
    api, stream, options, mcp, model, office, monkeypatch, tmp_path
):
    model.learn(VAGUE, asked := [world.Request("Ask, then tidy up", ["ask", "delete_room"])])
    inner, decide = assistant(mcp, api), model.decide
    outer = assistant(mcp, api, tools=[inner.as_tool("ask", "Ask the assistant.")])

    def delegating(prompt, request):
        call, text = decide(prompt, request)
        if call and call[1].get("name", call[0]) == "ask":
            call[1].get("arguments", call[1]).update(input=VAGUE[0].text)
        return call, text

    monkeypatch.setattr(model, "decide", delegating)
    SacProvider([outer, inner])  # The later provider takes over.
    provider = SacProvider([outer, inner], office, record=tmp_path)
    result = await run(outer, provider, asked[0].text, stream, **options)
    provider.conversation(result).outcome(True)
    assert model.of(VAGUE)[0].searched and model.kept_prefix(VAGUE) and model.kept_prefix(asked)
    log = sac.read(tmp_path)
    assert list(log.episodes["reward"]) == [1] and len(log.turns) == len(model.exchanges)
    assert list(log.tools["name"][log.calls["tool"]]) == [
        "ask",
        "create_spreadsheet",
        "delete_room",
    ]


@pytest.mark.parametrize("joined_by", ["session", "group_id"])
async def test_each_turn_in_another_process(joined_by, mcp, model, office, tmp_path):
    model.learn(VAGUE)
    session, history = SQLiteSession("one") if joined_by == "session" else None, []
    for request in VAGUE:
        agent = assistant(mcp, "chat")
        provider = SacProvider(agent, office, record=tmp_path)
        config = RunConfig(model_provider=provider, group_id=None if session else "one")
        given = [*history, user(request)]
        result = await Runner.run(agent, given, run_config=config, session=session)
        history = [] if session else result.to_input_list()
    log = sac.read(tmp_path)
    assert len(log.episodes) == 1 and len(log.calls) == 3 and model.kept_prefix(VAGUE)


async def test_concurrent_conversations_stay_apart(mcp, model, office, tmp_path, monkeypatch):
    def same_id(*given, chat=replies.chat):  # Some servers number a conversation's calls.
        whole, events = chat(*given)
        for call in whole["choices"][0]["message"].get("tool_calls", ()):
            call["id"] = f"call_{len(model.exchanges[-1].prompt.events)}"
        return whole, events

    monkeypatch.setattr(replies, "chat", same_id)
    conversations = [*world.conversations(5, seed=2), VAGUE]
    model.learn(*conversations)
    agent = assistant(mcp, "chat")
    provider = SacProvider(agent, office, record=tmp_path)
    await asyncio.gather(*(talk(agent, provider, each) for each in conversations))
    assert all(map(model.kept_prefix, conversations))
    log = sac.read(tmp_path)
    second = log.messages["text"].set_axis(log.episodes["task_text"][log.messages["episode"]])
    assert second.to_dict() == {first.text: then.text for first, then in conversations}


@pytest.mark.parametrize("kept", ["previous_response_id", "conversation_id"])
async def test_a_history_that_openai_keeps(kept, mcp, model, office, tmp_path):
    model.learn(VAGUE)
    agent = assistant(mcp)
    provider = SacProvider(agent, office, record=tmp_path)
    options = {kept: "conv_1"} if kept == "conversation_id" else {"auto_previous_response_id": True}
    for request in VAGUE:
        result = await run(agent, provider, request.text, **options)
        assert result.final_output == DONE
        if kept == "previous_response_id":
            options = {kept: result.last_response_id}
    assert model.kept_prefix(VAGUE) and not model.refusals
    assert len(sac.read(tmp_path).episodes) == 1


async def test_the_outcome_of_an_unknown_result_makes_no_episode(mcp, model, tmp_path, caplog):
    model.learn(VAGUE)
    result = await run(agent := assistant(mcp), None, VAGUE[0].text)
    SacProvider(agent, record=tmp_path).conversation(result).outcome(True)
    assert not list(tmp_path.iterdir()) and "not recorded" in caplog.text


async def test_a_forced_tool_is_listed_and_a_search_is_no_final_output(mcp, model, office):
    model.learn(VAGUE)
    settings = agents.ModelSettings(tool_choice="delete_room")
    agent = assistant(mcp, tool_use_behavior="stop_on_first_tool", model_settings=settings)
    result = await run(agent, SacProvider(agent, office), VAGUE[0].text)
    assert called(result) == [SEARCH, "create_spreadsheet"] and "two lamps" in result.final_output
    assert "delete_room" in model.exchanges[0].prompt.tools


async def test_a_hosted_tool_is_shown_and_never_looks_unused(mcp, model, office, tmp_path):
    model.learn(VAGUE)
    agent = assistant(mcp, tools=[agents.WebSearchTool()])
    await run(agent, SacProvider(agent, office, record=tmp_path), VAGUE[0].text)
    assert all(each.body["tools"][-1]["type"] == "web_search" for each in model.exchanges)
    assert sac.read(tmp_path).n_tools == len(world.TOOLS)


async def test_run_sync_with_a_provider_of_ones_own(model, office):
    model.learn([request := world.Request("See to that", ["water_plants"])])
    tool = function_tool(lambda: "Watered.", name_override="water_plants")
    agent = assistant([], tools=[tool])
    own = agents.OpenAIProvider(use_responses=False)
    config = RunConfig(model_provider=SacProvider(agent, office, provider=own))
    result = await asyncio.to_thread(Runner.run_sync, agent, request.text, run_config=config)
    assert called(result)[-1] == "water_plants"
    assert "messages" in model.exchanges[0].body


async def test_a_server_that_is_named_by_its_url_is_recorded_by_its_host(servers, model, tmp_path):
    model.learn([request := world.Request("Hello", [])])
    name = agents.mcp.MCPServerStreamableHttp({"url": "http://127.0.0.1:1/s/hunter2/mcp"}).name
    async with connected({name: next(iter(servers.values()))}) as mcp:
        agent = assistant(mcp)
        await run(agent, SacProvider(agent, record=tmp_path), request.text)
    assert "hunter2" not in next(tmp_path.iterdir()).read_text()
    assert set(sac.read(tmp_path).tools["server"]) == {"127.0.0.1:1"}
