"""The frameworks' snippets run as printed, and a missing extra is named."""

import asyncio
import importlib
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import Agent, RunConfig, Runner, function_tool
from fastmcp import Client
from langchain.agents import create_agent

import sac_analysis as sac
from sac_analysis.router.integrations import SNIPPETS
from sac_analysis.router.integrations.offers import DISPATCH, SERVER_SEARCH
from tests.router.integrations.rig import world
from tests.router.integrations.rig.fastmcp_server import office_server

ASKED = world.Request("See to that", ["water_plants"])


def water_plants() -> str:
    """Water the garden."""
    return "Watered."


@pytest.fixture
def run(model, office, tmp_path, monkeypatch):
    model.learn([ASKED])
    shutil.copy(office, tmp_path)
    monkeypatch.chdir(tmp_path)

    def snippet(name, **given):
        with ThreadPoolExecutor() as pool:  # `run_sync` takes over its thread's event loop.
            pool.submit(exec, SNIPPETS[name], given).result()
        return given

    yield snippet
    log = sac.read("sac-logs")
    assert len(log.calls) == 1 and log.episodes["searches"].sum() == 1


def test_openai_agents(run):
    agent = Agent("assistant", tools=[function_tool(water_plants)])
    run("OpenAI Agents SDK", agent=agent, request=ASKED.text, Runner=Runner, RunConfig=RunConfig)


def test_langchain(run):
    given = run(
        "LangChain", create_agent=create_agent, model="openai:gpt-5.4", tools=[water_plants]
    )
    given["agent"].invoke({"messages": ASKED.text})


def test_fastmcp(run):
    async def use(server):
        async with Client(server) as client:
            await client.call_tool(SERVER_SEARCH, {"query": "find_room"})
            await client.call_tool(DISPATCH, {"name": "find_room"})

    asyncio.run(use(run("FastMCP", mcp=office_server())["mcp"]))


@pytest.mark.parametrize(
    ("extra", "package"),
    [("openai-agents", "agents"), ("langchain", "langchain"), ("fastmcp", "fastmcp")],
)
def test_a_missing_extra_is_named(extra, package, monkeypatch):
    module = f"sac_analysis.router.integrations.{extra.replace('-', '_')}"
    monkeypatch.delitem(sys.modules, module, raising=False)
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"sac-analysis\[{extra}\]"):
        importlib.import_module(module)
