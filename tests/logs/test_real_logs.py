"""Real logs and known hard cases give their published counts."""

import json

import pandas as pd
import pytest

from benchmarks import large_log
from sac_analysis.logs.read import read
from sac_analysis.logs.summary import summarize


@pytest.mark.parametrize(
    ("name", "counts", "success"),
    [
        ("tau_bench", (200, 50, 14, 14, 0, 1164), 0.420),
        ("agentdojo", (2756, 97, 69, 63, 0, 9740), 0.576),
        ("workbench", (5520, 690, 27, 97, 70, 14121), 0.237),
        # Their published counts put 1 and 2 more names outside the catalog. Those are its own
        # tools, called with the server's name in front.
        ("livemcpbench", (95, 95, 527, 124, 1, 531), 0.705),
        ("toolbench", (600, 600, 2127, 1143, 31, 2331), None),
    ],
)
def test_counts(shared, name, counts, success):
    found = summarize(read(shared / "logs" / name))
    tools = found.catalog_tools, len(found.called), len(found.off_catalog)
    assert (found.episodes, found.tasks, *tools, found.calls) == counts
    assert found.mean_reward == pytest.approx(success, abs=5e-4)


def test_offers_by_domain(shared):
    log = read(shared / "logs" / "agentdojo")
    sizes = log.offers.sum(axis=1)[log.episodes["offer"]]
    expected = {"banking": 11, "slack": 11, "travel": 28, "workspace": 24}
    assert set(zip(log.labels["domain"], sizes, strict=True)) == set(expected.items())


def test_table_cases(shared):
    cases = json.loads((shared / "cases" / "expected.json").read_text())
    expected = {name: case["expect"] for name, case in cases.items() if name.startswith("csv_")}
    assert len(expected) == 4
    for name, counts in expected.items():
        found = summarize(read(shared / "cases" / name)).to_dict()
        assert {key: found[key] for key in counts} == counts


def test_catalogs(shared):
    sizes = {"mcp_tools_list_git": 12, "openai_tools_stock": 2, "anthropic_tools_neon": 14}
    for name, size in (sizes | {"openai_responses_tools_workplace": 27}).items():
        catalog = shared / "native" / "catalogs" / f"{name}.json"
        log = read(pd.DataFrame({"episode_id": ["a"], "tool": ""}), catalog=catalog)
        assert log.tools["tokens"].count() == log.n_tools == size


def test_the_generated_log_agrees_with_pandas(tmp_path):
    large_log.write(tmp_path, episodes=300, tools=200, seed=1)
    rows, found = pd.read_csv(tmp_path / "traces.csv"), summarize(read(tmp_path))
    by_tool = (rows["server"] + "/" + rows["tool"]).value_counts().to_dict()
    assert found.to_dict()["calls_by_tool"] == by_tool
    assert found.steps == len(rows[["episode_id", "step"]].drop_duplicates())
    assert found.mean_reward == pytest.approx(rows.groupby("episode_id")["reward"].first().mean())
    assert (found.episodes, found.catalog_tools, len(found.off_catalog)) == (300, 200, 0)
