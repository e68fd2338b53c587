import json
from pathlib import Path

import jsonschema
import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.simulate.example import FILES, TRUTH, example_files

COMMITTED = Path(__file__).parents[2] / "data" / "examples" / "assistant"


@pytest.fixture(scope="module")
def calls():
    table = pd.read_csv(COMMITTED / "traces.csv", parse_dates=["timestamp"])
    return table.assign(id=table["server"] + "/" + table["tool"])


@pytest.fixture(scope="module")
def runs(calls):
    """A row an episode: its reward and labels, and whether it called each tool."""
    called = pd.crosstab(calls["episode_id"], calls["id"]) > 0
    return calls.groupby("episode_id").first().join(called, how="inner")


def test_the_command_regenerates_the_committed_files(sac_command, tmp_path):
    assert sac_command("simulate", "-o", tmp_path / "new")[0] == 0
    for name in FILES:
        assert (tmp_path / "new" / name).read_text() == (COMMITTED / name).read_text()


def test_nothing_is_written_over_a_file_without_force(sac_command, tmp_path):
    (tmp_path / "offered.csv").write_text("mine")
    status, _, error = sac_command("simulate", "-o", tmp_path, "--episodes", 5)
    assert (status, "--force" in error) == (2, True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    assert sac_command("simulate", "-o", tmp_path, "--episodes", 5, "--force")[0] == 0
    assert pd.read_csv(tmp_path / "traces.csv")["episode_id"].nunique() == 5


def test_another_seed_gives_another_log():
    assert example_files(1, 20)["traces.csv"] != example_files(2, 20)["traces.csv"]


def test_the_catalog_is_valid_and_mostly_idle(calls):
    tools = json.loads((COMMITTED / "catalog.json").read_text())["tools"]
    for tool in tools[::10]:
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
    ids, called = {f"{t['server']}/{t['name']}" for t in tools}, set(calls["id"].dropna())
    assert (len(ids), len(ids - called)) == (300, 251)
    assert called - ids == {invented for _, invented in TRUTH.invented}
    assert {t["server"] for t in tools} - set(calls["server"]) == set(TRUTH.idle_servers)


def test_the_planted_effects_have_their_stated_size(runs):
    policy = runs[runs["domain"] == "policy"].groupby(TRUTH.harmful)["reward"].mean()
    assert policy[True] - policy[False] == pytest.approx(TRUTH.harmful_effect, abs=0.1)
    queries = runs[runs["warehouse/run_query"]]
    by_count = queries.groupby(queries[list(TRUTH.pair)].sum(axis=1))["reward"].mean()
    assert by_count[2] - by_count[1] == pytest.approx(TRUTH.pair_effect, abs=0.1)
    assert by_count[1] == pytest.approx(by_count[0], abs=0.1)


def test_the_confusion_and_the_error_are_as_stated_and_found(calls, runs):
    sales = runs[runs["crm/search_accounts"] | runs["crm/find_company"]]
    by_slip = sales.groupby(TRUTH.confusion[0])["reward"].mean()
    assert by_slip[True] - by_slip[False] == pytest.approx(TRUTH.confusion_effect, abs=0.1)
    zoneless = calls["error_text"].str.contains("time zone", na=False)
    assert zoneless.sum() / runs[TRUTH.failing].sum() == pytest.approx(0.4, abs=0.1)
    found = [(f.kind, f.tools) for f in sac.Study(sac.read(COMMITTED)).findings()]
    assert ("confusion", TRUTH.confusion) in found
    assert ("errors", (TRUTH.failing,)) in found


def test_substitutes_and_the_drift_are_as_stated(calls, runs):
    for first, second in TRUTH.substitutes:
        assert not (runs[first] & runs[second]).any()
        assert min(runs[first].sum(), runs[second].sum()) > 50
    times = calls.groupby("id")["timestamp"]
    assert times.max()[TRUTH.fell] < TRUTH.change <= times.min()[TRUTH.rose]
