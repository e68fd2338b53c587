"""``sac scan`` on a home folder made for the test."""

import json
import zipfile
from pathlib import Path

import pytest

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


def test_a_moved_folder_is_followed_and_a_broken_agent_stops_no_other(scanned, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(Path.home() / "work"))
    write("work/sessions/a.jsonl", transcripts("codex", 20))
    write("work/config.toml", '[mcp_servers.idle]\ncommand = "x"\n')
    write(".claude/projects/shop/a.jsonl", "not a transcript")
    found = scanned()
    assert (found["episodes"], list(found["unread"])) == (20, ["Claude Code"])
    assert [(f["agent"], f["server"]) for f in found["findings"]] == [("Codex", "idle")]


def test_an_empty_home_says_where_it_looked(sac_command):
    status, _, errors = sac_command("scan")
    assert (status, "~/.claude" in errors, "sac findings" in errors) == (2, True, True)


def test_real_transcripts_give_their_cost_and_idle_servers(shared, scanned, sac_command):
    zipfile.ZipFile(shared / "transcripts/oh_my_posh.zip").extractall(Path.home() / ".claude")
    found = scanned()
    assert (found["episodes"], found["cost_usd"]) == (41, pytest.approx(615.05, rel=0.02))
    idle = {f["server"] for f in found["findings"] if f["kind"] == "idle_server"}
    assert {"ccd_directory", "mcp-registry", "scheduled-tasks"} <= idle
    assert sac_command("scan")[1].startswith("Claude Code: 41 sessions and 4,025 calls")


def test_one_click_on_the_data_page_saves_the_transcripts_once():
    write(".claude/projects/shop/a.jsonl", transcripts("claude-code", 20))
    app = AppTest.from_file(str(APP), default_timeout=60).run()
    for _ in range(2):
        finished(app.switch_page("views/data.py"))
        next(button for button in app.button if button.label == "Scan Claude Code").click()
        finished(app)
        assert [(saved.name, saved.episodes) for saved in datasets()] == [("claude-code", 20)]
        assert not any(button.label == "Scan Claude Code" for button in app.button)
