import json
import socket
import sys
import threading
from pathlib import Path

import psutil
import pytest
import uvicorn
from mcp.server import MCPServer

from sac_analysis import read
from sac_analysis.cli.main import main
from sac_analysis.errors import SacError
from sac_analysis.logs.catalog.mcp_config import read_servers
from sac_analysis.logs.catalog.mcp_servers import list_tools
from tests.logs import paged_server

SECRET = "sk-live-4f9a8b7c6d5e"


def paged(*names, mode="plain", **more):
    return {"command": sys.executable, "args": [paged_server.__file__, mode, *names], **more}


def saved(folder, content, name="mcp.json"):
    path = Path(folder, name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps({"mcpServers": content}))
    return path


def sac(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def test_a_real_server_is_listed_page_by_page_beside_failing_ones(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    environment = {"SHOP_TOKEN": "${MY_TOKEN}", "SHOP_REGION": "${NO_REGION:-north}"}
    leaking = f"import sys; print('{SECRET}'); sys.exit('{SECRET}')"
    servers = {
        "absent": {"command": "no-such-program", "args": ["--key", SECRET]},
        "shop": paged(*"abcde", env=environment, excludeTools=["d"]),
        "crashes": {"command": sys.executable, "args": ["-c", leaking]},
        "circular": paged(*"abc", mode="circular"),
        "unset": paged("a", env={"KEY": "${NO_SUCH_VARIABLE}"}),
        "off": paged("z", disabled=True),
    }
    output = tmp_path / "catalog.json"
    assert sac("catalog", saved(tmp_path, servers), "-o", output, "--timeout", 120) == 0
    tools = json.loads(output.read_text())["tools"]
    assert [tool["name"] for tool in tools] == list("abce")
    assert tools[0] == {
        "name": "a",
        "description": "Uses [secret] in north",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}},
        "server": "shop",
    }
    said = "".join(capfd.readouterr())
    assert SECRET not in said
    assert "Traceback" not in said
    assert "`absent`: starts `no-such-program`" in said
    for name in ("absent", "crashes", "circular", "unset"):
        assert f"`{name}` failed" in said
    assert "NO_SUCH_VARIABLE" in said
    assert "circles" in said
    log = read(saved(tmp_path, "episode_id,tool\n1,a\n", "log.csv"), catalog=output)
    assert list(log.tools["id"]) == ["shop/a", "shop/b", "shop/c", "shop/e"]


def test_a_silent_server_is_given_up_and_stopped(tmp_path):
    before = set(psutil.Process().children())
    entry = {"command": sys.executable, "args": ["-c", "import time; time.sleep(600)"]}
    (found,) = list_tools(read_servers(saved(tmp_path, {"slow": entry})), timeout=0.2)
    assert "did not answer within 0.2 seconds" in found.failure
    assert set(psutil.Process().children()) <= before


@pytest.fixture
def serve():
    running = []

    def start(app):
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        running.append((server, thread))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    yield start
    for server, thread in running:
        server.should_exit = True
        thread.join()


def test_remote_servers_of_both_transports_and_one_that_wants_a_login(tmp_path, serve):
    inner = paged_server.build(list("abc")).streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] != "http" or (b"authorization", b"Bearer t0ken") in scope["headers"]:
            return await inner(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    older = MCPServer("older")
    older.add_tool(lambda: "", name="ping")
    url = serve(guarded) + "/mcp"
    servers = {
        "new": {"type": "http", "url": url, "headers": {"Authorization": "Bearer t0ken"}},
        "locked": {"url": url},
        "old": {"url": serve(older.sse_app()) + "/sse"},
    }
    new, locked, old = list_tools(read_servers(saved(tmp_path, servers)), timeout=60)
    assert [tool["name"] for tool in new.tools] == list("abc")
    assert "login" in locked.failure
    assert [tool["name"] for tool in old.tools] == ["ping"]


def test_vs_code_comments_inputs_and_env_file(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "k")
    (tmp_path / ".env").write_text('# note\nexport A="one two"\nB=2\n')
    content = """{ // servers
      "servers": {"shop": {"command": "node", /* local */ "envFile": "${workspaceFolder}/.env",
        "args": ["${workspaceFolder}/a.js", "http://x//y,]",],
        "env": {"K": "${input:api-key}"}},}}"""
    (server,) = read_servers(saved(tmp_path / ".vscode", content))
    connection = server.connection()
    assert connection.arguments == [f"{tmp_path}/a.js", "http://x//y,]"]
    assert connection.environment == {"A": "one two", "B": "2", "K": "k"}
    assert connection.folder == tmp_path


def test_codex_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t")
    content = """
        [mcp_servers.shop]
        command = "shop"
        args = ["${LITERAL}"]
        env_vars = ["TOKEN"]
        enabled_tools = ["find"]
        [mcp_servers.wiki]
        url = "https://wiki.example/mcp"
        bearer_token_env_var = "TOKEN"
        enabled = false
    """
    shop, wiki = read_servers(saved(tmp_path, content, "config.toml"))
    assert shop.connection().arguments == ["${LITERAL}"]
    assert shop.connection().environment == {"TOKEN": "t"}
    assert (shop.offers("find"), shop.offers("purge"), wiki.enabled) == (True, False, False)
    assert wiki.connection().headers == {"Authorization": "Bearer t"}


def test_only_this_project_of_claude_json_is_started(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    projects = {
        tmp_path.as_posix(): {"mcpServers": {"here": {"command": "b"}}},
        "/elsewhere": {"mcpServers": {"there": {"command": "c"}}},
    }
    content = json.dumps({"mcpServers": {"user": {"command": "a"}}, "projects": projects})
    assert [server.name for server in read_servers(saved(tmp_path, content))] == ["user", "here"]


@pytest.mark.parametrize(
    ("entry", "action"),
    [
        ({"command": "npx", "args": ["-y", "@acme/shop", SECRET]}, "starts `npx @acme/shop`"),
        ({"command": "shop", "args": [SECRET]}, "starts `shop`"),
        ({"command": f"shop --key {SECRET}"}, "starts `shop`"),
        ({"url": f"https://me:{SECRET}@shop.example/{SECRET}"}, "connects to `shop.example`"),
    ],
)
def test_what_is_announced_holds_no_secret(tmp_path, entry, action):
    (server,) = read_servers(saved(tmp_path, {"shop": entry}))
    assert server.action == action
    assert SECRET not in repr(server) + repr(server.connection())


@pytest.mark.parametrize("content", ["", "{}", "[1]", f'{{"key": {SECRET}}}', f"a = {SECRET}"])
def test_a_bad_configuration_is_refused_without_being_quoted(tmp_path, content):
    with pytest.raises(SacError) as refusal:
        read_servers(saved(tmp_path, content))
    assert SECRET not in str(refusal.value)


def test_nothing_is_overwritten_or_written_empty(tmp_path):
    config = saved(tmp_path, {"absent": {"command": "no-such-program"}})
    existing = saved(tmp_path, "mine", "catalog.json")
    assert sac("catalog", config, "-o", existing) == 2
    assert sac("catalog", config, "-o", existing, "--force") == 2
    assert sac("catalog", config, "-o", config, "--force") == 2
    assert existing.read_text() == "mine"


def test_gemini_cli_starts_only_the_servers_that_it_allows(tmp_path):
    servers = {name: {"command": "x"} for name in ("shop", "crm", "wiki")}
    settings = {"mcpServers": servers, "mcp": {"allowed": ["crm", "wiki"], "excluded": ["wiki"]}}
    found = read_servers(saved(tmp_path, json.dumps(settings)))
    assert [server.name for server in found if server.enabled] == ["crm"]
    found = read_servers(saved(tmp_path, json.dumps(settings | {"mcp": {"allowed": []}})))
    assert all(server.enabled for server in found)


def test_a_server_that_exits_at_an_unknown_method_is_asked_the_old_way(tmp_path):
    strict = f"""
import json, runpy, sys
result = runpy.run_path({str(Path(__file__).parents[1] / "clients/real/server.py")!r})["result"]
tools = [{{"name": "find", "inputSchema": {{"type": "object"}}}}]
for message in map(json.loads, sys.stdin):
    if "id" in message:
        found = result(message["method"], None, tools, "old") or sys.exit(1)
        print(json.dumps({{"jsonrpc": "2.0", "id": message["id"], "result": found}}), flush=True)
"""
    entry = {"command": sys.executable, "args": ["-c", strict]}
    (found,) = list_tools(read_servers(saved(tmp_path, {"old": entry})), timeout=60)
    assert [tool["name"] for tool in found.tools] == ["find"]
