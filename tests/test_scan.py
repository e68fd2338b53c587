"""``sac scan`` on a home folder made for the test."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from sac_analysis import read
from sac_analysis.logs.store.datasets import datasets
from tests.dashboard.test_pages import APP, AppTest, finished
from tests.logs.formats.writers import NATIVE, Run, Use
from tests.logs_by_hand import sentences


def write(name, text):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def transcripts(kind, count, tool="mcp__my_shop__find"):
    return NATIVE[kind]([Run(n, [[Use(tool)]], text) for n, text in enumerate(sentences(count))])


def kept(sac_home):
    return [path for path in (sac_home / "scans").rglob("*") if path.is_file()]


@pytest.fixture
def scanned(sac_command, monkeypatch):
    monkeypatch.chdir(Path.home())

    def scan():
        status, output, errors = sac_command("scan", "--json")
        assert status == 0, errors
        return json.loads(output)

    return scan


def test_each_agent_is_found_and_nothing_is_started_or_written(scanned, sac_home):
    write(".claude/projects/shop/a.jsonl", transcripts("claude-code", 20))
    write(".codex/sessions/2027/a.jsonl", transcripts("codex", 5))
    starts = {"command": "touch", "args": [str(Path.home() / "started")], "env": {"KEY": "hunter2"}}
    servers = {"my.shop": starts, "idle": starts, "off": starts | {"disabled": True}}
    write(".claude.json", json.dumps({"mcpServers": servers}))
    before = {path: path.stat().st_mtime_ns for path in Path.home().rglob("*")}
    found = scanned()
    assert [(a["agent"], a["episodes"]) for a in found["agents"]] == [
        ("Claude Code", 20),
        ("Codex", 5),
    ]
    assert (found["episodes"], found["cost_usd"]) == (25, None)
    assert [(f["kind"], f["server"]) for f in found["findings"]] == [("idle_server", "idle")]
    assert "hunter2" not in json.dumps(found)
    assert {path: path.stat().st_mtime_ns for path in Path.home().rglob("*")} == before
    assert not datasets()


@pytest.mark.parametrize(("sessions", "packed"), [(5, False), (20, True)])
def test_a_few_sessions_or_an_unreadable_one_show_no_server_to_be_idle(scanned, sessions, packed):
    write(".claude/projects/shop/a.jsonl", transcripts("claude-code", sessions))
    if packed:
        write(".claude/projects/shop/b.jsonl.gz", "cut off")
    write(".claude.json", json.dumps({"mcpServers": {"idle": {"command": "x"}}}))
    assert scanned()["findings"] == []


@pytest.mark.parametrize("file", [".mcp.json", "~/.claude.json"])
@pytest.mark.parametrize(("sessions_here", "idle"), [(0, []), (2, []), (20, ["db"])])
def test_a_projects_server_is_judged_on_that_projects_sessions(
    scanned, monkeypatch, file, sessions_here, idle
):
    project, servers = Path.home() / "billing", {"mcpServers": {"db": {"command": "x"}}}
    lines = [json.loads(line) for line in transcripts("claude-code", 40).splitlines()]
    here = list(dict.fromkeys(line["sessionId"] for line in lines))[:sessions_here]
    for line in lines:
        line["cwd"] = str(project) if line["sessionId"] in here else str(Path.home() / "shop")
    write(".claude/projects/all/a.jsonl", "\n".join(map(json.dumps, lines)))
    project.mkdir()
    monkeypatch.chdir(project)
    document = servers if file == ".mcp.json" else {"projects": {str(project): servers}}
    Path(file).expanduser().write_text(json.dumps(document))
    found = scanned()["findings"]
    assert [f["server"] for f in found] == idle
    assert all("no call in 20 episodes" in f["text"] for f in found)


def test_settings_do_not_overrule_transcripts_that_show_a_server_to_be_new(scanned):
    lines = [json.loads(line) for line in transcripts("claude-code", 20).splitlines()]
    added = {"type": "deferred_tools_delta", "addedNames": ["mcp__new__read"], "removedNames": []}
    last = {name: lines[-1][name] for name in ("sessionId", "timestamp")}
    lines.append(last | {"type": "attachment", "uuid": "offer", "attachment": added})
    write(".claude/projects/shop/a.jsonl", "\n".join(map(json.dumps, lines)))
    write(".claude.json", json.dumps({"mcpServers": {"new": {"command": "x"}}}))
    assert scanned()["findings"] == []


def test_a_call_without_its_server_shows_no_server_to_be_idle(scanned):
    call = {"name": "mcp_shop_find", "args": {}, "status": "success"}
    for n, text in enumerate(sentences(20)):
        said = {"id": f"u{n}", "type": "user", "content": text}
        reply = {"id": f"g{n}", "type": "gemini", "toolCalls": [call | {"id": f"c{n}"}]}
        chat = {"sessionId": f"s{n}", "projectHash": "p", "messages": [said, reply]}
        write(f".gemini/tmp/p/chats/session-{n}.json", json.dumps(chat))
    write(".gemini/settings.json", json.dumps({"mcpServers": {"shop": {"command": "x"}}}))
    found = scanned()
    assert (found["episodes"], found["findings"]) == (20, [])


def test_an_agent_that_called_no_tool_stops_no_other(scanned):
    write(".claude/projects/shop/a.jsonl", transcripts("claude-code", 20))
    write(".codex/sessions/2027/a.jsonl", NATIVE["codex"]([Run(0, [], "hello there")]))
    found = scanned()
    assert (found["episodes"], "No episode called a tool" in found["unread"]["Codex"]) == (20, True)


def test_a_moved_folder_is_followed_and_a_broken_agent_stops_no_other(scanned, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(Path.home() / "work"))
    write("work/sessions/a.jsonl", transcripts("codex", 20))
    write("work/config.toml", '[mcp_servers.idle]\ncommand = "x"\n')
    write(".claude/projects/shop/a.jsonl", "not a transcript")
    found = scanned()
    assert (found["episodes"], list(found["unread"])) == (20, ["Claude Code"])
    assert [(f["agent"], f["server"]) for f in found["findings"]] == [("Codex", "idle")]


def test_an_emptied_home_says_where_it_looked_and_keeps_nothing(sac_command, scanned, sac_home):
    write(".claude/projects/a.jsonl", transcripts("claude-code", 2))
    assert (scanned()["episodes"], len(kept(sac_home))) == (2, 2)
    (Path.home() / ".claude/projects/a.jsonl").unlink()
    status, _, errors = sac_command("scan")
    assert not kept(sac_home)
    assert (status, "~/.claude" in errors, "sac findings" in errors) == (2, True, True)


def test_a_scan_that_fails_keeps_no_deleted_transcript(sac_command, scanned, sac_home):
    write(".claude/projects/a.jsonl", transcripts("claude-code", 2))
    scanned()
    garbled = transcripts("claude-code", 1).encode() + b'\n{"sessionId": "\xff"}\n'
    (Path.home() / ".claude/projects/a.jsonl").write_bytes(garbled)
    assert sac_command("scan")[0] == 2
    assert not kept(sac_home)


def test_the_output_is_repeated_until_a_transcript_or_a_setting_changes(scanned, sac_home):
    write(".claude/projects/a.jsonl", transcripts("claude-code", 20))
    first = scanned()
    program = """
import atexit, sys
from sac_analysis.cli.main import main
atexit.register(lambda: print("pandas" in sys.modules, file=sys.stderr))
main(["scan", "--json"])
"""
    again = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (json.loads(again.stdout), again.stderr) == (first, "False\n")
    write(".claude.json", json.dumps({"mcpServers": {"other": {"command": "x"}}}))
    assert "other" in [finding["server"] for finding in scanned()["findings"]]
    write(".claude/projects/a.jsonl", transcripts("claude-code", 3))
    assert scanned()["episodes"] == 3
    assert len(kept(sac_home)) == 2  # what was read, and the last output
    assert not any(path.stat().st_mode & 0o077 for path in sac_home.rglob("*"))


def test_real_transcripts_give_their_cost_and_idle_servers(shared, scanned, sac_command):
    zipfile.ZipFile(shared / "transcripts/oh_my_posh.zip").extractall(Path.home() / ".claude")
    found = scanned()
    assert (found["episodes"], found["cost_usd"]) == (41, pytest.approx(615.05, rel=0.02))
    idle = {f["server"] for f in found["findings"] if f["kind"] == "idle_server"}
    assert {"ccd_directory", "mcp-registry", "scheduled-tasks"} <= idle
    assert sac_command("scan")[1].startswith("Claude Code: 41 sessions and 4,025 calls")


def test_workers_give_the_same_scan_and_no_solver_or_database_is_loaded():
    for number, text in enumerate(sentences(30)):
        run = Run(number, [[Use("mcp__shop__find", error=True)]], text)
        write(f".claude/projects/shop/{number}.jsonl", NATIVE["claude-code"]([run]))
    program = """
import sys
from sac_analysis import scan
from sac_analysis.logs import incremental
scan._BYTES_TO_SHARE = incremental._LEAST_BYTES = 1
(found,) = scan.scan().agents
assert not {"numba", "duckdb"} & set(sys.modules)
print(found.study.log.fingerprint)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip() == read(Path.home() / ".claude/projects").fingerprint


def test_the_costliest_sessions_are_named(scanned, sac_command):
    lines = [json.loads(line) for line in transcripts("claude-code", 5).splitlines()]
    ids = list(dict.fromkeys(line["sessionId"] for line in lines))
    for name, millions in zip(ids, [2, 0, 4, 1, 3], strict=True):
        reply = next(one for one in lines if (one["sessionId"], one["type"]) == (name, "assistant"))
        usage = {"output_tokens": millions * 10**6}  # at $5 a million
        reply["message"] |= {"model": "claude-haiku-4-5", "usage": usage}
    write(".claude/projects/shop/a.jsonl", "\n".join(map(json.dumps, lines)))
    costliest = scanned()["agents"][0]["costliest_episodes"]
    assert list(costliest) == [ids[2], ids[4], ids[0]]
    assert list(costliest.values()) == pytest.approx([20, 15, 10])
    assert ids[2] in sac_command("scan")[1]


def test_one_click_on_the_data_page_saves_the_transcripts_once_and_reads_the_settings(sac_home):
    write(".claude/projects/shop/a.jsonl", transcripts("claude-code", 20))
    app = AppTest.from_file(str(APP), default_timeout=60).run()
    for server in ("first", "second"):
        entry = {"command": "x", "env": {"KEY": "hunter2"}}
        write(".claude.json", json.dumps({"mcpServers": {server: entry}}))
        finished(app.switch_page("views/data.py"))
        next(button for button in app.button if button.label == "Scan Claude Code").click()
        finished(app)
        assert [(saved.name, saved.episodes) for saved in datasets()] == [("claude-code", 20)]
        assert not any(button.label == "Scan Claude Code" for button in app.button)
        idle = [text.value for text in app.markdown if "is never used" in text.value]
        assert len(idle) == 1 and server in idle[0]
    assert not any(b"hunter2" in p.read_bytes() for p in sac_home.rglob("*") if p.is_file())
