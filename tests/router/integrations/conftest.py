import os

import pytest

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
