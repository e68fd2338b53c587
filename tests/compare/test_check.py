import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sac_analysis as sac
from benchmarks.claims.change import check_trial, shares
from sac_analysis.report.pages.compare import check_section
from tests.logs_by_hand import sentences

CATALOG = [{"server": "shop", "name": name} for name in ("find", "refund", "purge")]


def traces(find=196, refund=4, purge=0, success=0.8, server="shop"):
    tools = ["find"] * find + ["refund"] * refund + ["purge"] * purge
    reward = np.arange(len(tools)) % 10 < 10 * success
    frame = pd.DataFrame({"server": server, "tool": tools, "reward": reward.astype(int)})
    return frame.assign(episode_id=frame.index, task_id=frame.index)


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


@pytest.mark.parametrize(("hits", "status"), [(17, "holds"), (18, "fails")])
def test_each_test_gets_a_third_of_the_level(saved, hits, status):
    """Of 200 at a risk of 5%, 17 or more have p = 0.024, and 18 or more p = 0.012."""
    assert checked(saved, traces(200 - hits, 0, hits), catalog=CATALOG).dropped.status == status


def test_blind_tests_are_named_and_fail_a_strict_check(sac_command, saved, tmp_path):
    traces().drop(columns="reward").to_csv(path := tmp_path / "new.csv", index=False)
    command = ("check", path, "--against", saved)
    status, out, _ = sac_command(*command)
    assert status == 0
    assert "It is blind to dropped tools and the outcome" in " ".join(out.split())
    status, out, _ = sac_command(*command, "--strict", "--json")
    found = json.loads(out)
    assert (status, found["passed"], found["blind"]) == (1, False, ["dropped", "outcome"])
    traces(purge=1).to_csv(path, index=False)
    assert sac_command(*command, "--strict")[0] == 0
    assert check_section(checked(saved, traces(1, 0))).answer.startswith("This log cannot check")


def test_a_deployed_drop_passes_a_strict_check_while_the_outcome_is_watched(saved):
    def passes(rows, catalog):
        return checked(saved, rows, catalog=catalog).summary(strict=True)["passed"]

    assert passes(traces(), CATALOG[:2])
    assert not passes(traces().drop(columns="reward"), CATALOG[:2])
    assert not passes(traces(), CATALOG)


def test_a_log_too_small_to_show_even_total_failure_is_blind(saved):
    assert [checked(saved, traces(n, 0)).outcome.status for n in (3, 30)] == ["undecided", "holds"]


def groups(successes, column="timestamp", first=0, deferred=0):
    """Traffic in days, or from users, of 50 episodes each."""
    place, row = np.divmod(np.arange(50 * len(successes)), 50)
    names = pd.Timestamp("2026-03-02") + pd.to_timedelta(first + place, "D")
    return pd.DataFrame(
        {
            "episode_id": range(len(row)),
            "task_text": sentences(len(row)),
            "server": "shop",
            "tool": np.where(
                row < np.broadcast_to(deferred, len(successes))[place], "refund", "find"
            ),
            "reward": (row < np.array(successes)[place]) * 1,
            column: names if column == "timestamp" else [f"person{first + k}" for k in place],
        }
    )


def save(rows, folder):
    path = folder / "verdict.json"
    path.write_text(sac.Study(sac.read(rows, catalog=CATALOG)).export("json").text)
    return path


WEEK = np.array([45, 25, 35, 20, 40, 30, 50, 35])


@pytest.mark.parametrize("column", ["timestamp", "user_id"])
def test_the_outcome_is_tested_on_the_means_of_days_or_users(tmp_path, column):
    path = save(groups(WEEK, column), tmp_path)
    found = checked(path, groups(WEEK - 8, column, first=8)).outcome
    expected = stats.ttest_ind(WEEK - 8, WEEK, alternative="less").pvalue
    assert (found.status, found.p_value) == ("holds", pytest.approx(expected, rel=0.02))
    assert checked(path, groups(WEEK - 20, column, first=8)).outcome.status == "fails"
    assert "person" not in path.read_text()


def test_the_same_users_differences_are_no_noise(tmp_path):
    path = save(groups(WEEK, "user_id"), tmp_path)
    later = sac.Study(sac.read(groups(WEEK - 8, "user_id")), same_users=True)
    assert later.check(path).outcome.status == "fails"


def test_one_new_day_is_held_against_the_saved_days(tmp_path):
    path = save(groups([50] * 8, deferred=[0, 0, 12, 0, 0, 0, 12, 0]), tmp_path)
    found = [checked(path, groups([50], first=8, deferred=n)).coverage.status for n in (12, 30)]
    assert found == ["holds", "fails"]


def test_one_day_against_one_day_narrows_the_headline(tmp_path):
    found = checked(save(groups([45]), tmp_path), groups([20], first=1))
    assert check_section(found).answer.startswith(
        "The verdict no longer holds, for these days only"
    )


def test_one_users_calls_to_a_dropped_tool_are_one_piece_of_evidence(saved):
    rows = groups([40] * 8, "user_id")
    for wanted, status in ((rows.index < 50, "holds"), (rows.index % 8 == 0, "fails")):
        found = checked(saved, rows.assign(tool=np.where(wanted, "purge", "find"))).dropped
        assert (found.observed, found.status) == (pytest.approx(0.125), status)


def test_a_verdict_saved_without_a_spread_is_checked_like_for_like():
    """The first release wrote this file, of 200 requests (80% good) and 5 that failed 40 times."""
    path = Path(__file__).with_name("verdict_without_spread.json")

    def log(success=0.8, nightly=200, refund=4):
        rows = traces(200 - refund, refund, success=success).assign(task_text=sentences(200))
        jobs = traces(nightly, 0, success=0)
        jobs["task_text"] = [f"Nightly {'abcde'[k % 5]}" for k in range(nightly)]
        rows = pd.concat([rows, jobs], ignore_index=True).drop(columns="task_id")
        return rows.assign(episode_id=rows.index)

    same = checked(path, log())
    assert (same.passed, same.outcome.observed) == (True, pytest.approx(160 / 205))
    assert (same.coverage.status, same.outcome.status) == ("holds", "undecided")
    assert "Export it again" in repr(check_section(same))
    assert checked(path, log(nightly=5)).outcome.status == "holds"
    assert checked(path, log(success=0.5)).outcome.status == "fails"
    assert checked(path, log(refund=40)).coverage.status == "fails"
    # The new log's days stand in for those that the file does not have.
    assert checked(path, groups(WEEK - 2)).outcome.status == "holds"
    assert checked(path, groups([33] * 8)).outcome.status == "fails"


def test_one_tasks_retries_of_a_dropped_tool_are_not_many_tasks(saved):
    def status(wanted):
        rows = traces(180, 0, 20).drop(columns="task_id").assign(task_text=sentences(180) + wanted)
        return checked(saved, rows).dropped.status

    assert status(["Purge the old orders"] * 20) == "holds"
    assert status(sentences(20, seed=1)) == "fails"


def test_the_saved_spread_of_coverage_is_of_the_good_episodes(saved):
    """Of the 160 good tasks, 2 call the deferred tool."""
    spread = json.loads(saved.read_text())["spread"]["coverage"]["task"]
    assert spread["groups"] == 160
    assert spread["clustered"] == pytest.approx(stats.sem([0] * 2 + [1] * 158) ** 2)


def test_held_out_coverage_is_unsure_even_if_the_kept_tools_served_their_own_log(saved, tmp_path):
    verdict = json.loads(saved.read_text())
    verdict["coverage"]["estimate"] = 0.3
    verdict["spread"]["coverage"]["task"] |= {"concentration": 0.1, "freedom": 9, "clustered": 0}
    (path := tmp_path / "thin.json").write_text(json.dumps(verdict))
    error = np.sqrt(0.3 * 0.7 * (1 / 10 + 1 / 160))
    found = checked(path, traces(0, 200)).coverage
    assert found.p_value == pytest.approx(stats.t.cdf(-0.3 / error, 9))
