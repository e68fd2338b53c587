"""Claude Code, Codex and Gemini CLI themselves, against a scripted model and without a network.

Each runs twice: as it is, and with SAC's export in its settings.
"""

import json
import os
import re
import tomllib
from types import SimpleNamespace

import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.logs.catalog.mcp_config import read_servers
from sac_analysis.logs.catalog.mcp_servers import list_tools
from tests.clients.real import drivers
from tests.clients.real.session import INPUT_TOKENS

LONG = "summarize_open_orders_for_every_warehouse_and_region"
USED = [
    ("shop", "find_order"),
    ("shop", "cancel"),
    ("shop", "admin.reset"),
    ("shop", f"{LONG}_by_month"),
    ("my-crm.v2", "look-up"),
]
IDLE = [
    *(("shop", name) for name in ("find", "admin.list", "get-user", "a/b", f"{LONG}_by_year")),
    *(("shop", f"report_{number}") for number in range(20)),
    ("my-crm.v2", "cancel"),
]
ARGUMENTS = {"q": "17"}


def definition(name):
    about = {"type": "string", "description": "What to look for, in plain words."}
    return {
        "name": name,
        "description": "Reads the back office's records, and returns those that match as JSON.",
        "inputSchema": {"type": "object", "properties": {"q": about}, "required": ["q"]},
        "annotations": {"readOnlyHint": True},  # or Codex would ask before a call
    }


def claude_code_script(names):
    search = {"name": "ToolSearch", "arguments": {"query": "select:" + ",".join(names)}}
    return [search, *gemini_script(names)]


def codex_script(names):
    """Codex's model calls tools from JavaScript, and sees their names only by asking."""
    lines = ["text(ALL_TOOLS.map(tool => tool.name).join(' '))"]
    lines += [f"text(await tools.{name}({json.dumps(ARGUMENTS)}))" for name in names]
    return [{"type": "custom_tool_call", "name": "exec", "input": line} for line in lines]


def gemini_script(names):
    return [{"name": name, "arguments": ARGUMENTS} for name in names]


REAL = {
    "claude-code": (drivers.claude_code, claude_code_script, ".claude/projects"),
    "codex": (drivers.codex, codex_script, ".codex/sessions"),
    "gemini": (drivers.gemini, gemini_script, ".gemini/tmp"),
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    if reason := drivers.missing():
        (pytest.fail if os.environ.get("SAC_REQUIRE_CLIENTS") else pytest.skip)(reason)
    tools = {}
    for server, name in USED + IDLE:
        tools.setdefault(server, []).append(definition(name))
    return drivers.server_entries(tmp_path_factory.mktemp("servers"), tools)


def catalog_of(servers, folder):
    """As ``sac catalog`` lists them."""
    drivers.write(path := folder / "mcp.json", json.dumps({"mcpServers": servers}))
    return [tool for found in list_tools(read_servers(path), 60) for tool in found.tools]


def before_and_after(client, servers, folder, script):
    drive, _, transcripts = REAL[client]
    catalog = catalog_of(servers, folder)
    calls = [(task, *tool) for task in range(200) for tool in USED]
    log = sac.read(pd.DataFrame(calls, columns=["episode_id", "server", "tool"]), catalog=catalog)
    study = sac.Study(log, client=client)
    assert sorted(study.verdict().ids("drop")) == sorted(map("/".join, IDLE))
    made = study.export(client)
    config = (tomllib if made.language == "toml" else json).loads(made.text)
    # A request holds the folder's path, so the two are of one length.
    return SimpleNamespace(
        client=client,
        catalog=catalog,
        saving=study.verdict().savings[0],
        before=drive(folder / "home0", servers, {}, script),
        after=drive(folder / "home1", servers, config, script),
        transcripts=folder / "home1" / transcripts,
    )


@pytest.fixture(scope="module", params=list(REAL))
def met(request, servers, tmp_path_factory):
    client = request.param
    script = REAL[client][1]([CLIENTS[client].spell(*tool) for tool in USED])
    return before_and_after(client, servers, tmp_path_factory.mktemp("client"), script)


def tokens(request):
    """By SAC's own measure: a quarter of the bytes."""
    text = json.dumps(request, separators=(",", ":"), ensure_ascii=False)
    return len(text.replace("\\n", "\n").encode()) / 4


def test_the_export_hides_what_it_names_and_nothing_else(met):
    def seen(requests):
        # Codex shows them in its answer to the first call.
        text = json.dumps(requests[met.client == "codex"]).replace("\\n", " ")
        return set(re.findall(r"mcp_+(?:shop|my.crm.v2)_[\w.-]+", text))

    def spelt(tools):
        return {CLIENTS[met.client].spell(*tool) for tool in tools}

    assert seen(met.before) == spelt(USED + IDLE)
    assert seen(met.after) == spelt(USED)


def test_the_stated_saving_is_the_real_one(met):
    before, after = tokens(met.before[0]), tokens(met.after[0])
    assert met.saving.before - met.saving.after == pytest.approx(before - after, rel=0.2, abs=0)
    assert met.saving.share == pytest.approx(1 - after / before, rel=0.2, abs=0)
    assert met.saving.before == pytest.approx(before, rel=0.1)


def test_the_clients_own_transcript_is_read_back(met):
    log = sac.read(met.transcripts, catalog=met.catalog)
    assert (log.formats, len(log.episodes)) == ((met.client,), 1)
    tools = log.tools.iloc[log.calls["tool"]]
    on_servers = ~tools["builtin"].to_numpy()
    assert tools["id"][on_servers].tolist() == ["/".join(tool) for tool in USED]
    assert (log.calls["error"][on_servers] == 1).tolist() == [name == "cancel" for _, name in USED]
    assert tools["known"].all()
    assert log.turns["input"].sum() == INPUT_TOKENS * len(met.after)


def test_a_server_that_claude_code_always_loads_saves_whole_definitions(servers, tmp_path):
    always = drivers.merged(servers, {"shop": {"alwaysLoad": True}})
    met = before_and_after("claude-code", always, tmp_path, [])
    real = tokens(met.before[0]) - tokens(met.after[0])
    assert met.saving.before - met.saving.after == pytest.approx(real, rel=0.2)
    assert real > 50 * len(IDLE)
