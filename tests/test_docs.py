"""The docs' commands and snippets run, their links lead somewhere, and nothing is left out."""

import csv
import json
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from sac_analysis.cli.main import build
from sac_analysis.settings import Settings
from sac_analysis.simulate.example import example_files
from tests.logs import paged_server
from tests.logs.formats.agent_writers import AGENTS
from tests.logs.formats.writers import NATIVE, Run, Use

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "data/examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LOGS = {
    ".claude/projects/a.jsonl": "claude-code",
    ".codex/sessions/a.jsonl": "codex",
    "spans.jsonl": "otel",
    "spans.csv": "openinference csv",
    "langfuse-export/a.json": "langfuse",
    "runs.jsonl": "langsmith",
    "requests.jsonl": "anthropic",
    "results/airline.json": "tau-bench",
    "traffic.jsonl": "mcp",
}


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def users_files():
    """What the docs suppose that a reader has, with a small copy of the example."""
    example = example_files(0, 400)
    files = {f"data/examples/assistant/{file}": text for file, text in example.items()}
    files |= {"traces.csv": example["traces.csv"], "tools.json": example["catalog.json"]}
    runs = [Run(n, [[Use("mcp__shop__find")]], f"Find order {n}", 1.0) for n in range(12)]
    files |= {file: NATIVE[kind](runs) for file, kind in LOGS.items()}
    files["logs/task.json"] = AGENTS["inspect-ai"]([replace(r, steps=[[Use("a")]]) for r in runs])
    for run in runs:
        trial = {"trial_name": run.id, "task_name": run.request, "agent_info": {}}
        files[f"jobs/my-job/{run.id}/result.json"] = json.dumps(trial)
        files[f"jobs/my-job/{run.id}/agent/trajectory.json"] = AGENTS["atif"]([run])
    server = {"command": sys.executable, "args": [paged_server.__file__, "plain", "find"]}
    files[".claude.json"] = files[".mcp.json"] = json.dumps({"mcpServers": {"shop": server}})
    entries = (f"{key} = {json.dumps(value)}" for key, value in server.items())
    files[".codex/config.toml"] = "\n".join(["[mcp_servers.shop]", *entries])
    span = next(csv.DictReader(files["spans.csv"].splitlines()))["context.span_id"]
    files["scores.csv"] = f"span_id,annotation_name,annotator_kind,result.score\n{span},ok,CODE,1\n"
    return files


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=name)
def test_commands_and_snippets_run(page, users_files, sac_command, tmp_path, monkeypatch):
    if page.name == "integrations.md":
        pytest.skip("its snippets need a model, so tests/router/integrations runs them")
    for file, text in users_files.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text, "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    ran = 0
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "python" and "import sac_analysis" in text:  # others call outside services
            exec(text, {})
            ran += 1
        for line in text.splitlines() if language == "sh" else ():
            program, *words = shlex.split(line.removeprefix("uv run ").replace("~", "."), True)
            if program == "sac" and words:  # the browser tests start the dashboard
                if "-o" in words and Path(output := words[words.index("-o") + 1]).is_file():
                    Path(output).unlink()
                status, _, errors = sac_command(*words)
                assert status == 0, f"{line}\n{errors}"
                ran += 1
    assert ran or page.name == "performance.md"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_has_every_command_and_setting():
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    wanted = [f"`sac {command.name}" for command in build().registered_commands]
    wanted += [f"`{setting}`" for setting in Settings.__struct_fields__]
    assert [word for word in wanted if word not in text] == []
