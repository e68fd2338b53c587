import os

import pandas as pd
import pytest

import sac_analysis as sac
from tests.router.integrations.rig import world
from tests.router.integrations.rig.model import ScriptedModel

# The frameworks read these as they are imported. Nothing may leave loopback.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    FASTMCP_CHECK_FOR_UPDATES="off",
    FASTMCP_SHOW_SERVER_BANNER="false",
    OTEL_SDK_DISABLED="true",
)


@pytest.fixture
def model(monkeypatch):
    """The scripted model, which every OpenAI or Anthropic client made in the test talks to."""
    with ScriptedModel() as scripted:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
            monkeypatch.setenv(name, f"{scripted.url}/v1")
        for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"):
            monkeypatch.setenv(name, scripted.url)
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(name, "dummy")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield scripted


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    return world.servers(tmp_path_factory.mktemp("servers"))


@pytest.fixture(scope="session")
def office(tmp_path_factory):
    """The file of a router for the world's tools."""
    rows = [
        (number, world.SERVER_OF[name], name, request.text)
        for number, (request, _) in enumerate(world.conversations(150))
        for name in request.calls
    ]
    traces = pd.DataFrame(rows, columns=["episode_id", "server", "tool", "task_text"])
    catalog = [tool | {"server": world.SERVER_OF[name]} for name, tool in world.TOOLS.items()]
    path = tmp_path_factory.mktemp("office") / "tools.router"
    sac.Study(sac.read(traces, catalog=catalog)).router().save(path)
    return path


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
