"""Which files are taken for what, and which leave a doubt."""

import gzip
import json
import lzma
import random

import pandas as pd
import pytest
from backports import zstd

from sac_analysis.errors import SacError
from sac_analysis.logs.files.sources import on_disk
from sac_analysis.logs.inputs import gather
from sac_analysis.logs.options import Options
from sac_analysis.logs.read import read
from sac_analysis.logs.side_files import is_output
from sac_analysis.logs.store.datasets import dataset_for, import_dataset, undo_import
from tests.logs import sessions
from tests.logs.formats.agent_writers import AGENTS
from tests.logs.formats.reading import steps
from tests.logs.formats.writers import NATIVE, Run, phoenix

CALLS = "episode_id,tool\na,find\n"
TRACES = pd.DataFrame({"episode_id": ["a"], "tool": "find"})

DOUBTFUL = {
    "old.csv.xz": lzma.compress(CALLS.encode()),
    "old.csv.gz": gzip.compress(CALLS.encode())[:-12],
    "old.jsonl.zst": zstd.compress(b'{"a": 1}\n')[:-3],
    "old.zip": b"PK\3\4 and no more",
    "old.parquet": TRACES.to_parquet()[:-9],
    "calls.sqlite": b"SQLite format 3\0" + bytes(99),
    "events.jsonl": '{"did": "refund"}\n',
    "events.json": '{"steps": [{"did": "refund"}]}',
    "cut.json": '[{"role": "user", "content": "Hel',
    "agent.log": "12:00 ran refund\n",
    "stdout.txt": "tool_call: refund\n",
    "week2.csv": "Lauf;Werkzeug\n1;refund\n",
}
HARMLESS = {
    "README.md": "Each tool_call is a row.\n",
    "LICENSE": "Permission is granted.\n",
    "notes.txt": "Ask about Friday, and, if so, why\n",
    "logo.png": b"\x89PNG\0\xff",
    "settings.local.json": '// Mine\n{"hooks": {"PreToolUse": [{"matcher": "Bash"}]}}',
    ".mcp.json": '{"mcpServers": {"git": {"command": "x"}}}',
    "config.toml": "[[hooks]]\ntool_name = 'x'\n",
    "state.json": '{"theme": "dark"}',
    "history.jsonl": '{"display": "hello"}\n',
    "empty.jsonl": "",
    "session/tool-results/1.json": '[{"type": "text", "text": "Found."}]',
}


@pytest.mark.parametrize("name", DOUBTFUL | HARMLESS)
def test_only_a_file_that_may_hold_calls_is_a_doubt(write, tmp_path, name):
    write(CALLS)
    write((DOUBTFUL | HARMLESS)[name], name)
    inputs = gather(tmp_path, None, None, None, Options())
    assert len(inputs.traces) == len(inputs.skipped) == 1
    doubts = read(tmp_path).unreadable
    assert [doubt.source for doubt in doubts] == [name] * (name in DOUBTFUL)
    assert not any(str(tmp_path) in doubt.reason for doubt in doubts)


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_file_of_text_is_a_doubt_only_if_it_names_a_tool(write, tmp_path, name):
    write(CALLS)
    write(DOUBTFUL[name], name)
    is_text = isinstance(DOUBTFUL[name], str)
    assert bool(read(tmp_path, catalog=["find", "idle"]).unreadable) != is_text
    names_it = not is_text or "refund" in DOUBTFUL[name]
    assert bool(read(tmp_path, catalog=["find", "shop/refund"]).unreadable) == names_it


def test_a_name_far_into_an_unknown_log_is_found_across_two_pieces(write, tmp_path):
    write(CALLS)
    write("x" * ((1 << 18) - 4) + " refund", "agent.log")
    assert read(tmp_path, catalog=["find", "refund"]).unreadable


HOMES = {
    ".claude": ("claude-code", "projects/app/1.jsonl"),
    ".codex": ("codex", "sessions/2026/01/02/rollout-1.jsonl"),
    ".gemini": ("gemini", "tmp/app/chats/session-1.jsonl"),
}
SIDE_FILES = {
    "debug/1.txt": "tool_call: refund\n",
    "log/tui.log": "12:00 ran refund\n",
    "state_5.sqlite": b"SQLite format 3\0" + bytes(99),
    "file-history/1/abc@v1": CALLS,
    "plugins/cache/tools.json": '[{"name": "other", "input_schema": {}}]',
    "plugins/cache/tools-broken.json": '{"a": ',
    "projects/app/1/tool-results/2.jsonl": '{"episode_id": "z", "tool": "find"}\n',
    "tmp/app/checkpoint-x.json": NATIVE["openai-chat"]([Run(7, steps("find"))]),
}


@pytest.mark.parametrize("home", HOMES)
def test_of_a_clients_folder_only_the_transcripts_are_read(write, tmp_path, monkeypatch, home):
    kind, place = HOMES[home]
    transcript = write((NATIVE | AGENTS)[kind]([Run(0, steps("find"))]), f"{home}/{place}")
    for name, content in SIDE_FILES.items():
        write(content, f"{home}/{name}")
    monkeypatch.chdir(tmp_path / home)
    for source in (tmp_path, "."):
        log = read(source, catalog=["find", "refund"])
        assert (len(log.episodes), log.n_tools, log.unreadable) == (1, 2, ())
    transcript.with_name("old.jsonl.xz").write_bytes(DOUBTFUL["old.csv.xz"])
    assert [doubt.source for doubt in read(".", catalog=["find"]).unreadable] == ["old.jsonl.xz"]


def test_logs_that_only_lie_inside_a_clients_folder_are_read(write, tmp_path):
    write(NATIVE["claude-code"]([Run(0, steps("find"))]), ".claude/projects/app/1.jsonl")
    own = write(CALLS, ".claude/worktrees/app/logs/calls.csv").parent
    assert len(read([tmp_path / ".claude/projects", own]).episodes) == 2


def test_a_harbor_trials_other_files_are_no_doubt(write, tmp_path):
    write(AGENTS["atif"]([Run(0, steps("find"))]), "trial/agent/trajectory.json")
    write('{"trial_name": "t", "task_name": "t", "agent_info": {}}', "trial/result.json")
    for name in ("job.log", "trial/trial.log", "trial/agent/stdout.txt"):
        write("tool_call: find\n", name)
    assert not read(tmp_path, catalog=["find"]).unreadable


def test_caches_and_environments_are_not_searched(write, tmp_path):
    write(CALLS)
    for marker in ("env/pyvenv.cfg", ".mypy_cache/CACHEDIR.TAG"):
        write("", marker).with_name("data.csv").write_text("episode_id,tool\nb,find\n")
    assert len(read(tmp_path).episodes) == 1


def test_results_saved_beside_the_log_are_no_doubt(write, tmp_path, sac_command):
    rows = [f"{n},{n % 2},find,Find order {n},{n % 3 > 0}\n" for n in range(60)]
    write("episode_id,variant,tool,task_text,reward\n" + "".join(rows), "logs/calls.csv")
    write("tool\nfind\nidle\n", "logs/catalog.csv")
    folder = tmp_path / "logs"
    for name, (command, *rest) in {
        "verdict.json": ["analyze", "--json"],
        "findings.json": ["findings", "--json"],
        "diagnosis.json": ["diagnose", "--json"],
        "check.json": ["check", "--against", str(folder / "verdict.json"), "--json"],
        "comparison.json": ["compare", "--by", "variant", "0", "1", "--json"],
        "verdict.csv": ["export", "--to", "csv"],
    }.items():
        status, printed, errors = sac_command(command, str(folder), *rest)
        assert status == 0, errors
        assert is_output(on_disk(write(printed, f"logs/{name}"))), name
    assert sac_command("router", str(folder), "-o", str(folder / "tools.router"))[0] == 0
    assert not read(folder).unreadable


def test_a_datasets_doubt_stays_until_the_user_answers_it(write, tmp_path):
    log = write(CALLS, "logs/calls.csv")
    write(DOUBTFUL["calls.sqlite"], "logs/cache.db")
    first = import_dataset(log.parent, "shop", catalog=["find", "idle"])
    assert "`--without cache.db`" in first.notes[0]
    import_dataset(log, "shop")
    assert read("shop").tools["unreadable"].all()
    assert import_dataset(None, "shop", without=["cache.db"]).changed
    assert not read("shop").tools["unreadable"].any()
    import_dataset(log.parent, "shop", without="cache.db")
    assert not read("shop").unreadable
    undo_import("shop")
    assert read("shop").unreadable


def test_a_folder_of_only_damaged_files_says_what_is_wrong(write, tmp_path):
    write(DOUBTFUL["old.csv.gz"], "old.csv.gz")
    with pytest.raises(SacError, match=r"old\.csv\.gz` is damaged"):
        read(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "Shopping list\nBuy more milk\nCall the bank\n",
        "numpy>=2\npandas\n",
        CALLS,
        {"name": "site", "version": "2.0.0", "description": "A site"},
        {"name": "site", "type": "module", "scripts": {"test": "jest"}},
        {"compilerOptions": {"strict": True}, "include": ["src"]},
        [{"id": 1, "name": "ada", "email": "ada@example.org"}],
        [{"type": "user", "uuid": "1", "message": {"role": "user"}}],
        {"messages": [{"tool_calls": [{"function": {"name": "find", "arguments": "{}"}}]}]},
        ["Where is my order?", "Refund it!"],
    ],
)
def test_what_is_no_catalog_is_refused(write, content):
    path = write(content if isinstance(content, str) else json.dumps(content), "given")
    with pytest.raises(SacError, match="catalog"):
        read(TRACES, catalog=path)


@pytest.mark.parametrize(
    "content",
    [
        "tool\nSearch the web\nRead a file\n",
        "find\nWeb search\n",
        '{"shop": ["find", "pay"]}',
        '[{"name": "find"}, {"type": "web_search"}]',
        json.dumps([{"name": n, "server": "shop", "owner": "ops"} for n in ("find", "pay")]),
        json.dumps([{"name": n, "description": "Mine.", "version": 2} for n in ("find", "pay")]),
        '{"name": "find", "description": "Finds.", "owner": "ops"}\n{"name": "pay"}',
    ],
)
def test_a_sparse_catalog_is_still_one(write, content):
    assert read(TRACES, catalog=write(content, "given")).n_tools == 2


def test_an_idle_tool_may_have_been_called_in_an_unreadable_file(write, tmp_path):
    write(CALLS)
    assert not read(tmp_path, catalog=["find", "idle"]).tools["unreadable"].any()
    write(DOUBTFUL["old.csv.xz"], "old.csv.xz")
    assert read(tmp_path, catalog=["find", "idle"]).tools["unreadable"][1]


def test_text_in_an_encoding_that_it_does_not_declare_is_refused(write):
    for encoding in ("utf-16-le", "utf-32"):
        with pytest.raises(SacError, match="UTF-8"):
            read(write(CALLS.encode(encoding)))


@pytest.mark.parametrize("column", ["episode_id", "tool", "task_text", "arguments", "spans"])
def test_parquet_text_that_is_not_utf8_is_refused(write, column):
    table = TRACES.assign(**{column: "spoilt"})
    if column == "spans":
        table = phoenix([Run(0, steps("spoilt"))])
    content = table.to_parquet(compression=None).replace(b"spoilt", b"\xff\xfeoilt")
    with pytest.raises(SacError, match="not in the UTF-8"):
        read(write(content, "log.parquet"))


@pytest.mark.parametrize(("name", "n_tools"), [("products.csv", 2), ("tools.csv", 3)])
def test_an_unrelated_table_of_names_does_not_join_the_catalog(write, tmp_path, name, n_tools):
    write(CALLS)
    write("name,description,price\nkettle,Boils water.,20\n", name)
    log = read(tmp_path, catalog=["find", "idle"])
    assert (log.n_tools, log.unreadable) == (n_tools, ())


def test_opening_a_folder_again_after_moving_a_file_away_ends_the_doubt(write):
    folder = [str(write(CALLS, "logs/calls.csv").parent)]
    stray = write(DOUBTFUL["calls.sqlite"], "logs/cache.db")
    assert read(dataset_for(folder, catalog=["find", "idle"])).unreadable
    stray.unlink()
    assert not read(dataset_for(folder, catalog=["find", "idle"])).unreadable


def test_several_scores_give_no_outcome_until_one_is_named(write):
    (trace,), *_ = sessions.traces(random.Random(0), 0)
    scores = {"hallucination": 0.25, "solved": 1}
    trace["scores"] = [{"id": n, "name": n, "value": v, "source": "API"} for n, v in scores.items()]
    path = write(json.dumps(trace), "trace.json")
    log = read(path)
    assert log.episodes["reward"].isna().all()
    assert any("`hallucination`" in n and "--score NAME" in n for n in log.notes)
    assert read(path, score="solved").episodes["reward"].tolist() == [1]
    with pytest.raises(SacError, match="has these scores"):
        read(path, score="helped")
