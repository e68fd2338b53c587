import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sac_analysis as sac
from benchmarks.claims.change import check_trial, shares

CATALOG = [{"server": "shop", "name": name} for name in ("find", "refund", "purge")]


def traces(find=196, refund=4, purge=0, success=0.8, server="shop"):
    tools = ["find"] * find + ["refund"] * refund + ["purge"] * purge
    reward = np.arange(len(tools)) % 10 < 10 * success
    frame = pd.DataFrame({"server": server, "tool": tools, "reward": reward.astype(int)})
    return frame.assign(episode_id=frame.index)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    study = sac.Study(sac.read(traces(), catalog=CATALOG))
    assert study.verdict().table["verdict"].tolist() == ["keep", "defer", "drop"]
    path = tmp_path_factory.mktemp("check") / "verdict.json"
    path.write_text(study.export("json").text)
    return path


def checked(saved, rows, **options):
    return sac.Study(sac.read(rows, **options)).check(saved)


@pytest.mark.parametrize(
    ("change", "status", "said"),
    [
        ({}, 0, "no break"),
        ({"purge": 30}, 1, "Bring back `shop/purge`"),
        ({"refund": 40}, 1, "They lack `shop/refund`"),
        ({"success": 0.5}, 1, "the outcome has fallen"),
        ({"success": 1.0}, 0, "no break"),
    ],
)
def test_the_exit_code_and_the_reason(sac_command, saved, tmp_path, change, status, said):
    traces(**change).to_csv(path := tmp_path / "new.csv", index=False)
    code, out, _ = sac_command("check", path, "--against", saved)
    assert (code, said in out) == (status, True)
    code, out, _ = sac_command("check", path, "--against", saved, "--json")
    assert (code, json.loads(out)["passed"]) == (status, status == 0)


def test_dropped_tools_get_an_exact_test_however_they_are_spelt(saved):
    exact = stats.binomtest(20, 220, 0.05, alternative="greater").pvalue
    for options in ({}, {"catalog": CATALOG[:2]}):
        for server in ("shop", ""):
            found = checked(saved, traces(purge=20, server=server), **options).dropped
            assert (found.status, found.p_value) == ("fails", pytest.approx(exact))


@pytest.mark.parametrize("spelling", ["mcp_shop_purge", "shop.Purge"])
def test_a_clients_spelling_of_a_dropped_tool_is_seen_without_a_catalog(saved, spelling):
    rows = traces(purge=20, server="").replace({"tool": {"purge": spelling}})
    assert checked(saved, rows).dropped.status == "fails"


def test_it_says_when_it_cannot_see_dropped_tools(saved):
    def status(offered):
        table = pd.DataFrame({"variant": "a", "tool": offered})
        rows = traces().assign(variant="a")
        return checked(saved, rows, catalog=CATALOG, offered=table).dropped.status

    assert status(["find", "refund", "purge"]) == "holds"
    assert status(["find", "refund"]) == "undecided"
    assert checked(saved, traces()).dropped.status == "undecided"


def test_invented_names_are_no_fall_in_coverage_but_new_catalog_tools_are(saved):
    rows = pd.concat([traces(), traces().head(60).assign(tool="other")])
    assert checked(saved, rows).passed
    assert checked(saved, rows, catalog=CATALOG).unlisted == ["shop/other"]
    grown = [*CATALOG, {"server": "shop", "name": "other"}]
    assert checked(saved, rows, catalog=grown).coverage.status == "fails"


def test_a_tiny_or_unscored_log_is_undecided_and_a_failed_one_fails(saved):
    one = checked(saved, traces(1, 0, success=0))
    assert (one.passed, one.coverage.status, one.outcome.status) == (True, "undecided", "undecided")
    assert checked(saved, traces().drop(columns="reward")).outcome.status == "undecided"
    assert not checked(saved, traces(success=0)).passed


def test_bad_input_is_not_a_failed_check(sac_command, saved, tmp_path):
    traces().to_csv(path := tmp_path / "new.csv", index=False)
    (tmp_path / "other.json").write_text('{"tools": []}')
    for against in (path, tmp_path / "other.json", tmp_path / "absent.json"):
        assert sac_command("check", path, "--against", against)[0] == 2
    (wide := tmp_path / "wide.json").write_text(saved.read_text(), encoding="utf-16")
    assert sac_command("check", path, "--against", wide)[0] == 0
    with pytest.raises(sac.SacError, match="nothing to check"):
        checked(saved, traces().assign(tool="other"))


def test_it_catches_planted_changes_and_raises_no_false_alarm():
    for name, share in shares([*map(check_trial, range(3))])["mean"].items():
        assert share == name.startswith("Caught")
