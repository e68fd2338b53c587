"""Real files, and small ones of the kinds that broke other readers, against their true counts."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from sac_analysis import read
from sac_analysis.errors import SacError
from sac_analysis.logs.files import sources
from sac_analysis.logs.formats.messages import Tokens
from sac_analysis.logs.formats.registry import read_episodes, recognise
from sac_analysis.logs.records import SourceInfo
from sac_analysis.logs.summary import summarize

LISTED = Path(__file__).resolve().parents[4] / "shared/cases/expected.json"
CASES = json.loads(LISTED.read_text()) if LISTED.exists() else {}


def counts(path, expected):
    found = summarize(read(path)).to_dict()
    return {key: found[key] for key in expected}


def test_real_files(shared):
    for entry in json.loads((shared / "native/manifest.json").read_text())["files"]:
        path = shared / "native" / entry["path"]
        if entry["kind"] == "catalog":
            log = read(shared / "cases/csv_title_row.csv", catalog=path)
            assert log.n_tools == entry["tools"], path
            continue
        by_tool = {
            name.removeprefix("mcp__").replace("__", "/"): calls
            for name, calls in entry["calls_by_tool"].items()
        }
        expected = {"episodes": entry["episodes"], "calls": entry["calls"]}
        expected["calls_by_tool"] = by_tool
        assert counts(path, expected) == expected, path


@pytest.mark.parametrize("name", CASES or ["absent"])
def test_cases(shared, name):
    case = CASES[name]
    if "refuse" in case:
        with pytest.raises(SacError, match="|".join(case["refuse"])):
            read(shared / "cases" / name)
    else:
        assert counts(shared / "cases" / name, case["expect"]) == case["expect"]


def episodes_at(path):
    files = defaultdict(list)
    for file, _ in sources.files_in(path):
        files[recognise(file)].append(file)
    return list(read_episodes(files, SourceInfo(), catalog=(), dispatch={}))


@pytest.mark.parametrize("name", ["entire_cli", "oh_my_posh"])
def test_real_transcripts_give_their_true_totals(shared, name):
    true = json.loads((shared / f"transcripts/{name}.json").read_text())
    episodes = episodes_at(shared / f"transcripts/{name}.zip")
    calls = [call for episode in episodes for call in episode.calls]
    turns = [Tokens.of(turn) for episode in episodes for turn in episode.turns]
    failed, declined = sum(bool(c.error) for c in calls), sum(c.declined for c in calls)
    assert (len(calls), len(turns)) == (true["calls"], true["model_turns"])
    assert (failed + declined, declined) == (
        true["calls_marked_as_errors"],
        true["of_which_declined"],
    )
    given, short, long, cached, output = map(sum, zip(*turns, strict=True))
    assert [given, short + long, cached, output] == list(true["usage"].values())
    for tool, size in true["result_characters_by_tool"].items():
        assert sum(call.result_size or 0 for call in calls if call.name == tool) == size


def test_real_tau_bench_runs(shared):
    episodes = episodes_at(shared / "transcripts/tau_airline.json.gz")
    assert len({(episode.id, call.id) for episode in episodes for call in episode.calls}) == 1164
    assert episodes[0].expected_tools == ("book_reservation",)


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("agents-handoff", {"calls": 3, "off_catalog": {}}),
        ("agents-mcp-error", {"calls": 1, "failed_calls": 1}),
        ("langchain-handled-error", {"calls": 1, "failed_calls": 1}),
        ("codex-code-mode", {"steps": 4, "failed_calls": 2}),
        ("claude-fork-id", {"episodes": 1, "mean_reward": 1}),
        ("langfuse-v3-scores", {"episodes": 1, "mean_reward": 1}),
        ("langsmith-query", {"episodes": 1, "calls": 4, "failed_calls": 1}),
        ("litellm-operation", {"calls": 4, "catalog_tools": 4}),
        ("outcome-words", {"episodes_with_reward": 4, "mean_reward": 0.5}),
        ("phoenix-unknown-kind", {"episodes": 1}),
    ],
)
def test_logs_that_real_clients_wrote(shared, folder, expected):
    files = [path for path in (shared / "faults" / folder).iterdir() if path.suffix != ".txt"]
    assert counts(files, expected) == expected


@pytest.mark.parametrize("folder", ["claude-always-load", "claude-tools-used"])
def test_all_tools_that_claude_code_sent_are_on_offer(shared, folder):
    log = read(
        shared / "faults" / folder / "session.jsonl",
        catalog=shared / "faults" / folder / "catalog.json",
    )
    assert log.n_tools == 34
    assert log.offers is None or log.offers.nnz == 34
