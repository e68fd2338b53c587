"""What docs/integrations.md and the Router page tell people to run."""

import re
import shlex
from pathlib import Path

import pytest

from sac_analysis import Routing
from sac_analysis.router.integrations import SNIPPETS
from sac_analysis.router.integrations.offers import SEARCH
from tests.router.integrations.rig import world
from tests.router.integrations.test_providers import ClaudeAgent, ResponsesAgent
from tests.router.integrations.test_routing import Call, converse

PAGE = (Path(__file__).resolve().parents[3] / "docs/integrations.md").read_text("utf-8")


@pytest.mark.parametrize("title", SNIPPETS)
def test_the_page_has_each_snippet(title):
    assert f"```python\n{SNIPPETS[title]}```" in PAGE


@pytest.mark.parametrize(
    ("title", "kind"), [("Anthropic API", ClaudeAgent), ("OpenAI API", ResponsesAgent)]
)
def test_the_plain_snippets_run(title, kind, model, office, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tools.router").write_bytes(office.read_bytes())
    model.learn([asked := world.request("find", "order")])
    agent, messages = kind(), [{"role": "user", "content": asked.text}]
    names = {"client": agent.client, "model": agent.model, "tools": agent.tools, "handlers": {}}
    exec(SNIPPETS[title], names := names | {"messages": messages, "conversation_id": 1})
    assert agent.read(names["reply"])[1][0][1] == "find_order"
    assert SEARCH in model.exchanges[0].prompt.tools and list(Path("sac-logs").iterdir())
    assert "delete a room" in names["handlers"][SEARCH](query="delete a room")


def test_the_four_steps_run(sac_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = re.findall(r"^\| \d\. .*? \| `(.*?)` \| `sac (.*?)` \|$", PAGE, re.MULTILINE)
    assert len(steps) == 4
    for seed, (line, command) in enumerate(steps):
        routing = eval(line, {"Routing": Routing})
        for number, (request, _) in enumerate(world.conversations(40, seed)):
            chat = routing.conversation(number)
            converse(chat, request.text, *([Call(name, name)] for name in request.calls))
            chat.outcome(True)
        status, _, errors = sac_command(*shlex.split(command))
        assert status == 0, errors
