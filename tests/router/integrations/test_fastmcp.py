"""Real FastMCP servers, with the Agents SDK and the scripted model as their client."""

import json
import os
import sys
from statistics import mean

import pytest
from agents import Agent, RunConfig, Runner
from agents.mcp import MCPServerStdio
from fastmcp import Client, FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.exceptions import ToolError
from fastmcp.server.middleware import Middleware

import sac_analysis as sac
from sac_analysis.router.conversation import Conversation
from sac_analysis.router.integrations.fastmcp import add_sac
from sac_analysis.router.integrations.offers import DISPATCH, SERVER_SEARCH
from sac_analysis.router.integrations.openai_agents import SacProvider
from tests.router.integrations.rig import fastmcp_server, world
from tests.router.integrations.rig.fastmcp_server import office_server
from tests.router.integrations.rig.model import DONE
from tests.router.integrations.rig.rollout import SIZE

pytestmark = pytest.mark.anyio
RARE = "find_spreadsheet"
DEFINED = world.TOOLS[RARE]["description"]


async def listed(client):
    return [tool.name for tool in await client.list_tools()]


async def search(client, query):
    return (await client.call_tool(SERVER_SEARCH, {"query": query})).content[0].text


async def dispatch(client, name):
    result = await client.call_tool(DISPATCH, {"name": name, "arguments": {"number": 987654321}})
    return result.content[0].text


async def test_from_no_logs_to_proof(model, tmp_path, pytestconfig):
    """A server has one list for all, so the two sides are two servers."""

    async def serve(stage, conversations, **options):
        model.learn(*conversations)
        model.exchanges.clear()
        options = json.dumps(options | {"record": tmp_path / stage}, default=str)
        command = {"command": sys.executable, "args": ["-m", fastmcp_server.__name__, options]}
        command |= {"cwd": pytestconfig.rootpath, "env": dict(os.environ)}

        def meta(call):
            return {"conversation": f"{stage}{call.run_context.context}"}

        async with MCPServerStdio(command, True, "office", 60, tool_meta_resolver=meta) as server:
            agent = Agent("assistant", instructions=world.INSTRUCTIONS, mcp_servers=[server])
            for number, requests in enumerate(conversations):
                history = []
                for request in requests:
                    history.append({"role": "user", "content": request.text})
                    result = await Runner.run(agent, history, context=number)
                    assert result.final_output == DONE
                    history = result.to_input_list()
        log = sac.read(tmp_path / stage)
        wanted = [name for each in conversations for request in each for name in request.calls]
        assert list(log.tools["id"][log.calls["tool"]]) == wanted
        searches = sum(each.searched for each in model.exchanges)
        assert log.episodes["searches"].sum() == searches
        assert log.n_tools == len(world.TOOLS) and all(map(model.kept_prefix, conversations))
        cost, count = mean(map(model.cost, conversations)), len(conversations)
        print(f"\n{stage}: {count} conversations, cost {cost:.0f}, {searches / count:.2f} searches")
        return log, list(model.exchanges[0].prompt.tools)

    path = tmp_path / "tools.router"
    log, tools = await serve("record", world.conversations(SIZE), named=True)
    assert tools == list(world.TOOLS) and len(log.episodes) == SIZE
    router = sac.Study(log).router()
    router.save(path)
    fixed = router.conversation().fixed

    trial = [*world.conversations(SIZE // 2, seed=1), world.VAGUE]
    control, tools = await serve("shadow", trial, router=path, shadow=True, named=True)
    assert tools == list(world.TOOLS)
    missed = [any(set(request.calls) - set(fixed) for request in each) for each in trial]
    assert list(control.episodes["missed"]) == missed

    routed, tools = await serve("routed", trial, router=path, named=True)
    assert tools == [*fixed, SERVER_SEARCH, DISPATCH]
    assert list(routed.episodes["missed"]) == missed
    shares = [log.episodes["loaded"].mean() * len(world.TOOLS) for log in (control, routed)]
    assert shares == pytest.approx([len(world.TOOLS), len(fixed)], abs=0.1)
    checks = [sac.Study(log).check(path) for log in (control, routed)]
    assert [check.recorded for check in checks] == [False, True]
    assert checks[0].missed.observed == checks[1].missed.observed > 0
    assert checks[1].searches.expected == router.for_server().expected.searches_high
    assert sac.Study(control).compare_with(sac.Study(routed)).summary()["per_episode"]


async def test_over_stdio_a_process_is_one_conversation(tmp_path, pytestconfig):
    arguments = ["-m", fastmcp_server.__name__, json.dumps({"record": str(tmp_path)})]
    stdio = StdioTransport(
        sys.executable, arguments, dict(os.environ), str(pytestconfig.rootpath), keep_alive=False
    )
    async with Client(stdio) as client:
        for name in ("find_order", RARE):
            await client.call_tool(name, {"number": 1})
    assert list(sac.read(tmp_path).calls["episode"]) == [0, 0]


async def test_a_hidden_tool_is_found_called_and_recorded_without_its_arguments(office, tmp_path):
    server = office_server()
    add_sac(server, office, record=tmp_path, conversation=lambda context: "one")
    async with Client(server) as client, Client(server) as other:
        before = await listed(client)
        assert RARE not in before and DEFINED in await search(client, "look up one spreadsheet")
        assert await dispatch(client, RARE) == f"Ran {RARE}."
        assert await listed(client) == await listed(other) == before
    log = sac.read(tmp_path)
    assert list(log.tools["id"][log.calls["tool"]]) == [RARE] and not log.calls["error"].any()
    text = "".join(file.read_text() for file in tmp_path.iterdir())
    assert "987654321" not in text and "look up one s" not in text


class Withhold(Middleware):
    async def on_list_tools(self, context, call_next):
        return [tool for tool in await call_next(context) if tool.name != RARE]


@pytest.mark.parametrize("rule", ["auth", "disabled before", "disabled after", "middleware", "app"])
async def test_what_the_caller_may_not_see_is_neither_found_nor_dispatched(rule, office):
    fields = {
        "auth": {"auth": lambda context: False},
        "app": {"meta": {"ui": {"visibility": ["app"]}}},
    }
    server = office_server(**{RARE: fields.get(rule, {})})
    if rule == "disabled before":
        server.disable(names={RARE})
    add_sac(server, office)
    if rule == "disabled after":
        server.disable(names={RARE})
    if rule == "middleware":
        server.add_middleware(Withhold())
    async with Client(server) as client:
        assert RARE not in await search(client, RARE)
        with pytest.raises(ToolError, match="no tool"):
            await dispatch(client, RARE)
        assert (RARE in await listed(client)) == (rule == "app")


async def test_middleware_sees_a_dispatched_call_and_its_refusal_is_recorded(office, tmp_path):
    class Refuse(Middleware):
        async def on_call_tool(self, context, call_next):
            if context.message.name == RARE:
                raise ToolError("Not today.")
            return await call_next(context)

    server = office_server()
    add_sac(server, office, record=tmp_path)
    server.add_middleware(Refuse())
    async with Client(server) as client:
        with pytest.raises(ToolError, match="Not today"):
            await dispatch(client, RARE)
    assert list(sac.read(tmp_path).calls["error"]) == [True]


@pytest.mark.parametrize(
    ("hints", "options"),
    [
        (None, {}),
        ({"destructive_hint": False}, {}),
        ({"destructive_hint": True}, {"hide": ["*"]}),
        ({"read_only_hint": True}, {"pin": ["find_s*"]}),
    ],
)
async def test_the_dispatcher_does_not_get_round_a_clients_approval(hints, options, office):
    server = office_server(**{RARE: {"annotations": hints}})
    add_sac(server, office, **options)
    async with Client(server) as client:
        tools = {tool.name: tool for tool in await client.list_tools()}
        assert RARE in tools and tools[DISPATCH].annotations.destructive_hint
        with pytest.raises(ToolError, match="directly"):
            await dispatch(client, RARE)


async def test_a_server_that_marks_nothing_lists_all_and_is_told(office, caplog):
    server = office_server(**{name: {"annotations": None} for name in world.TOOLS})
    add_sac(server, office)
    async with Client(server) as client:
        assert await listed(client) == list(world.TOOLS) and "hide=" in caplog.text


async def test_a_failing_router_lists_all_tools(office, tmp_path, monkeypatch):
    monkeypatch.setattr(Conversation, "__init__", lambda *_: 1 / 0)
    for router in (office, tmp_path / "absent.router"):
        add_sac(server := office_server(), router)
        async with Client(server) as client:
            assert await listed(client) == list(world.TOOLS)


async def test_mounted_servers(office):
    server = FastMCP("gateway")
    server.mount(office_server(), namespace="office")
    add_sac(server, office)
    async with Client(server) as client:
        assert f"office_{RARE}" in await search(client, DEFINED)
        assert await dispatch(client, f"office_{RARE}") == f"Ran {RARE}."


async def test_the_dispatcher_takes_arguments_as_json_text(office):
    add_sac(server := office_server(), office)
    async with Client(server) as client:
        result = await client.call_tool(DISPATCH, {"name": RARE, "arguments": '{"number": 1}'})
        assert result.content[0].text == f"Ran {RARE}."
        with pytest.raises(ToolError, match="JSON"):
            await client.call_tool(DISPATCH, {"name": RARE, "arguments": '{"number": '})


async def test_an_agent_with_sac_reaches_what_a_server_with_sac_hides(
    model, office, tmp_path, pytestconfig
):
    model.learn(world.VAGUE)
    arguments = ["-m", fastmcp_server.__name__, json.dumps({"router": str(office)})]
    command = {"command": sys.executable, "args": arguments, "env": dict(os.environ)}
    async with MCPServerStdio(command | {"cwd": pytestconfig.rootpath}, True, "s", 60) as server:
        for router, prefixed in [(None, False), (office, False), (office, True)]:
            options = {"include_server_in_tool_names": prefixed}
            agent = Agent("assistant", mcp_servers=[server], mcp_config=options)
            config = RunConfig(model_provider=SacProvider(agent, router, record=tmp_path))
            result = await Runner.run(agent, world.VAGUE[0].text, run_config=config)
            assert result.final_output == DONE and model.exchanges[-3].searched
