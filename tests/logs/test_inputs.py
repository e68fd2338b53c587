"""Which files are taken for what, and which leave a doubt."""

import gzip
import json
import lzma

import pandas as pd
import pytest
from backports import zstd

from sac_analysis.errors import SacError
from sac_analysis.logs.inputs import gather
from sac_analysis.logs.options import Options
from sac_analysis.logs.read import read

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
    assert [doubt.source for doubt in inputs.unreadable] == [name] * (name in DOUBTFUL)
    assert not any(str(tmp_path) in doubt.reason for doubt in inputs.unreadable)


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
