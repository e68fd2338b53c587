import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import chi2_contingency, norm, t, ttest_ind

import sac_analysis as sac
from benchmarks.claims import drift as generated
from sac_analysis.diagnostics.drift.online import proximal_step
from sac_analysis.diagnostics.drift.significance import Groups, Scan
from sac_analysis.diagnostics.drift.timeline import Timeline
from sac_analysis.report.blocks import Chart
from sac_analysis.report.pages import drift as drift_page
from sac_analysis.report.plain import to_json
from sac_analysis.simulate.example import DAYS, TRUTH
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at

EXAMPLE = Path(__file__).parents[2] / "data" / "examples" / "assistant"


def study(tools, **columns):
    """An episode for each tool named, an hour apart."""
    times = pd.date_range("2026-01-01", periods=len(tools), freq="h")
    rows = {"episode_id": range(len(tools)), "tool": tools, "timestamp": times, **columns}
    return sac.Study(sac.read(pd.DataFrame(rows)))


def days(n, daily):
    """From a Monday on."""
    return pd.date_range("2026-01-05", periods=n).repeat(daily)


def drawn(seed, *periods):
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.choice(list(tools), n) for tools, n in periods])


@pytest.fixture(scope="module")
def example():
    return sac.Study(sac.read(EXAMPLE, columns={"task_text": ""}))  # quicker without requests


def test_the_examples_drift_is_found_and_changes_the_verdict(example):
    (change,) = example.changes().found
    assert (change.rose, change.fell) == ([TRUTH.rose], [TRUTH.fell])
    assert abs(change.time - TRUTH.change) < pd.Timedelta(days=0.05 * DAYS)
    assert [example.usage().ids[tool] for tool in example.recent_use()] == [TRUTH.rose]
    assert TRUTH.fell in example.verdict().ids("keep")
    assert TRUTH.fell in example.verdict_since_change().ids("defer")
    assert example.verdict_since_change().ids("drop") == example.verdict().ids("drop")
    assert json.loads(to_json(example.drift().summary()))["changes"][0]["rose"] == [TRUTH.rose]


def test_the_sections_draw_and_advise(example):
    sections = [step() for step in drift_page.sections(example).values()]
    assert f"stop loading `{TRUTH.fell}`" in sections[1].blocks[0].text
    drawings = [b.figure for s in sections for b in s.blocks if isinstance(b, Chart)]
    assert {trace.name for trace in drawings[0].data} == {TRUTH.rose, TRUTH.fell}


@pytest.mark.parametrize("shape", generated.SHAPES)
def test_on_dependent_traffic_a_swap_is_placed_and_nothing_else_is_found(shape):
    trials = pd.DataFrame([generated.trial(generated.SHAPES[shape], seed) for seed in range(3)])
    assert trials["Found, within two days"].sum() >= 2
    assert trials["False change"].sum() <= 1


def test_the_shuffle_holds_its_level_when_each_day_has_its_own_mix():
    p_values = []
    for seed in range(30):
        log = generated.daily_mix(np.random.default_rng(seed), 21, 20)
        scan = Scan(generated.study(log).timeline(), by_day=True)
        p_values.append(scan.test(np.arange(1, 21), 0.01, seed)[1].min())
    assert 0.35 < np.mean(p_values) < 0.65  # uniform; the mean's standard error is 0.05


def test_the_statistics_match_a_hand_count():
    # Three users call once a day for four days. Of the last two days, "b" takes 2, 1 and 1.
    times, b = days(4, 3), 1
    used = csr_array(np.eye(2)[[0, 0, 1, 0, 0, 0, 1, 1, 1, 1, 0, 0]])
    rows = np.arange(12)
    line = Timeline(rows, times, used, np.ones(12), rows // 3, rows, None, suite=False)
    users = Groups(line, np.arange(12) % 3, cut=6)
    # Excess calls after the cut: 1, 1/2 and 0. Hypergeometric variances: 1/3, 1/4 and 1/3.
    assert users.within(b) == pytest.approx(2 * norm.sf(1.5 / np.sqrt(11 / 12)))
    assert users.within(b, without_largest=True) == pytest.approx(
        2 * norm.sf(0.5 / np.sqrt(7 / 12))
    )
    # The users' differences are 1, 1/2 and 0, so the standard error is 1/2 over √3.
    assert users.across(b) == pytest.approx(2 * t.sf(np.sqrt(3), 2))
    assert Groups(line, line.day, 6).pooled(b) == pytest.approx(ttest_ind([1, 0], [3, 1]).pvalue)
    g = chi2_contingency([[1, 5], [4, 2]], correction=False, lambda_="log-likelihood").statistic
    assert Scan(line, by_day=True).ratios(np.array([2]))[0] == pytest.approx([g, g])


def test_retries_add_no_evidence_that_a_task_changed():
    def p_value(retries):
        tools = np.repeat(list("aaaaab" * 2 + "bbbbba" * 2), retries)
        tasks = np.repeat(np.arange(24) % 6, retries)
        line = study(tools, task_id=tasks, timestamp=days(4, 6 * retries)).timeline()
        return Groups(line, line.task, 12 * retries).within(0)

    assert p_value(5) == pytest.approx(p_value(1))


def test_a_suites_tasks_weigh_equally_however_often_each_runs():
    tasks = np.concatenate([range(10)] * 10 + [[*range(10), *[0] * 20]] * 10)
    times = days(20, 1).repeat([10] * 10 + [30] * 10)
    changes = study(np.where(tasks, "a", "b"), task_id=tasks, timestamp=times).changes()
    assert changes.found == []
    assert np.average(changes.shares["b"]) < 0.2  # 1 task in 10, but 22 episodes in 40


def test_a_handful_of_new_users_with_a_tool_of_their_own_is_no_change():
    rng = np.random.default_rng(0)
    log = generated.independent(rng, 40, 50).assign(user_id=rng.integers(200, size=2000))
    guests = (log["day"] > 20) & (rng.random(2000) < 0.1)
    log.loc[guests, "second"] = generated.EXTRA
    for users, changes in ((8, 0), (30, 1)):
        log.loc[guests, "user_id"] = 200 + np.arange(guests.sum()) % users
        assert len(generated.study(log).changes().found) == changes


def test_the_online_learners_noise_includes_each_days_own_mix():
    rng = np.random.default_rng(0)
    tools = [rng.choice(list("abcdef"), 100, p=rng.dirichlet(np.ones(6))) for _ in range(20)]
    online = study(np.concatenate(tools), timestamp=days(20, 100)).online()
    assert online.variation == pytest.approx(online.shuffled_variation, rel=0.4)


def test_one_flooded_day_hides_no_change():
    log = generated.independent(np.random.default_rng(0), 40, 30)
    flood = pd.DataFrame({"day": np.linspace(30, 30.9, 20_000), "first": 41, "second": 42})
    (change,) = generated.study(generated.swapped(pd.concat([log, flood]), 20)).changes().found
    assert (change.rose, change.fell) == (["t59"], ["t2"])


def test_a_weekend_tool_that_is_swapped_is_found():
    log = generated.weekly(np.random.default_rng(0), 70, 20)
    log.loc[(log["day"] > 35) & (log["second"] == generated.EXTRA), "second"] = generated.NEW
    (change,) = generated.study(log).changes().found
    assert (change.rose, change.fell) == (["t59"], ["t40"])


def test_one_users_new_habit_is_no_change_unless_they_are_most_of_the_log():
    tools = drawn(0, ("ab", 1000))
    for users, changes in ((np.arange(1000) % 4, 0), (np.arange(1000) % 4 // 3, 1)):
        habit = (users == 0) & (np.arange(1000) >= 750)
        found = study(np.where(habit, "c", tools), user_id=users)
        assert (len(found.changes().found), len(found.recent_use())) == (changes, changes)


def test_many_new_users_with_a_new_tool_are_a_change():
    (change,) = (
        study(drawn(0, ("ab", 400), ("ac", 400)), user_id=np.arange(800) // 5).changes().found
    )
    assert (change.rose, change.fell) == (["c"], ["b"])


def test_a_tool_outside_the_catalog_is_seen_and_named():
    log = generated.swapped(generated.independent(np.random.default_rng(0), 30, 30), 20)
    found = generated.study(log, generated.CATALOG[:-1])
    assert (found.changes().found[0].rose, found.recent_use()) == (["t59"], {})
    assert "not in the catalog: `t59`" in drift_page.changes_section(found.changes()).blocks[0].text


def test_a_few_days_of_traffic_say_what_they_cannot_show():
    found = study(drawn(0, ("ab", 120), ("ac", 48)))
    changes, section = found.changes(), drift_page.changes_section(found.changes())
    assert (changes.found, changes.unconfirmed.rose, found.recent_use()) == ([], ["c"], {})
    assert "only 7 days" in section.answer
    assert "log 7 more days" in section.blocks[0].text
    assert (
        "could be missed"
        in drift_page.changes_section(study(drawn(0, ("ab", 168))).changes()).answer
    )


@pytest.mark.parametrize(("before", "after", "found"), [(3, 6, 1), (2, 7, 0), (5, 4, 0)])
def test_a_plain_change_in_a_short_log_takes_three_weekdays_a_side(before, after, found):
    tools = drawn(0, ("ab", 200 * before), ("ac", 200 * after))
    assert len(study(tools, timestamp=days(before + after, 200)).changes().found) == found


def test_a_short_log_whose_days_differ_anyway_shows_no_change():
    shares = np.repeat([0.1, 0.5, 0.2, 0.3, 0.2, 0.8, 0.4, 0.9, 0.5, 0.8], 200)
    tools = np.where(np.random.default_rng(0).random(2000) < shares, "a", "b")
    changes = study(tools, timestamp=days(10, 200)).changes()
    assert changes.unconfirmed
    assert not changes.found


def test_two_runs_of_a_suite_are_compared_task_by_task():
    first = drawn(0, ("abc", 90))
    tools, tasks = np.append(first, np.where(first == "c", "d", first)), np.arange(180) % 90
    for times in (days(2, 90), pd.date_range("2026-01-01", periods=180, freq="s")):
        (change,) = study(tools, task_id=tasks, timestamp=times).changes().found
        assert (change.rose, change.fell) == (["d"], ["c"])
    assert not study(tools, task_id=range(180), timestamp=days(2, 90)).changes().found


def test_a_short_suite_whose_days_differ_anyway_shows_no_change():
    shares = np.repeat([0.1, 0.5, 0.2, 0.3, 0.8, 0.4, 0.9, 0.5], 100)
    tools = np.where(np.random.default_rng(0).random(800) < shares, "a", "b")
    assert not study(tools, task_id=np.arange(800) % 100, timestamp=days(8, 100)).changes().found


def test_under_a_week_since_a_change_drops_nothing():
    log = generated.swapped(generated.independent(np.random.default_rng(0), 40, 100), 35)
    found = generated.study(log)
    assert found.replace(typical=True).verdict_since_change().ids("drop")
    assert "t59" in found.verdict_since_change().ids("keep")
    assert not found.verdict_since_change().ids("drop")


def test_two_changes_each_get_their_own_tools():
    found = study(drawn(0, ("abc", 200), ("abd", 200), ("ebd", 200))).changes().found
    assert [(change.fell, change.rose) for change in found] == [(["c"], ["d"]), (["a"], ["e"])]
    assert [change.position for change in found] == pytest.approx([1 / 3, 2 / 3], abs=0.025)


def test_a_burst_of_reruns_is_no_change():
    tools = np.append(drawn(0, ("ab", 600)), ["c"] * 200)
    assert study(tools, task_id=range(800)).changes().found
    reruns = study(tools, task_id=np.minimum(np.arange(800), 600))
    assert (reruns.changes().found, reruns.recent_use()) == ([], {})


def test_a_change_between_reruns_of_fixed_tasks_is_found():
    (change,) = study(["a"] * 600 + ["b"] * 400, task_id=np.arange(1000) % 50).changes().found
    assert change.time == pytest.approx(
        pd.Timestamp("2026-01-26", tz="UTC"), abs=pd.Timedelta(hours=50)
    )


def test_file_order_is_never_read_as_time():
    tools = ["a"] * 100 + ["b"] * 100
    for times, message in ((None, "no times"), ("2026-01-01", "same")):
        found = study(tools, timestamp=times)
        (section,) = drift_page.sections(found).values()
        assert message in str(section.attempt())
        assert found.recent_use() == {}
    within_days = study(tools[50:150] * 2, timestamp=["2026-01-01"] * 100 + ["2026-01-02"] * 100)
    assert (within_days.changes().found, within_days.recent_use()) == ([], {})


def test_a_tool_in_recent_use_is_flagged_in_the_verdict():
    table = study(drawn(0, ("ab", 1900), ("aaabbbc", 100))).verdict().table.set_index("id")
    assert (table.loc["c", "verdict"], table.loc["c", "flags"]) == ("defer", ["rising"])


def test_a_log_without_success_still_shows_its_changes():
    drift = study(drawn(0, ("ab", 300), ("ac", 300)), reward=0).drift()
    assert (len(drift.changes.found), drift.online) == (1, None)


def test_proximal_steps_follow_the_formula_and_reach_the_solvers_fit():
    used = csr_array(np.eye(4)[[0] * 7 + [1] * 2 + [2]])
    problem = sac.ChoiceProblem(np.ones((10, 1)), used)
    fit = proximal_step(problem, Fit(0.1, np.empty(0, int), np.empty((0, 1)), 4), 2.0)
    # From zero the gradient is 1/4 less each share: −0.45, 0.05, 0.15 and 0.25.
    assert fit.theta[:, 0] == pytest.approx([0.7, 0, -0.1, -0.3])
    for _ in range(100):
        fit = proximal_step(problem, fit, 2.0)
    assert fit.theta == pytest.approx(fit_at(problem, 0.1).theta, abs=0.01)


def test_variation_and_regret_stand_above_noise_only_after_a_change():
    steady = study(drawn(0, ("abc", 800))).online()
    changed = study(drawn(0, ("abc", 400), ("def", 400))).online()
    assert steady.variation == pytest.approx(steady.shuffled_variation, rel=0.5)
    assert changed.regret[-1] > 1.3 * changed.shuffled_regret[-1]
    assert changed.variation > steady.variation + 6  # six tools move by more than 1 each
    assert changed.steady >= 3


def test_the_sections_compute_nothing_until_asked():
    found = study(drawn(0, ("ab", 100)))
    assert len(drift_page.sections(found)) == 3
    assert not found.step(sac.Study.usage).ready


def test_the_verdict_since_a_change_keeps_the_whole_logs_level_of_success(tmp_path):
    tools = drawn(0, ("ab", 400), ("cd", 200))
    log = study(
        tools, reward=np.where((tools < "c") | (np.arange(600) == 599), 9, [2, 3] * 300)
    ).log
    recent = sac.Study(log, cache=tmp_path).verdict_since_change()
    assert (recent.basis.success_at, "median" in recent.basis.success_rule) == (9, True)
    assert set(recent.ids("keep")) <= {"a", "b", tools[-1]}
    restarted = sac.Study(log, cache=tmp_path)
    assert restarted.verdict_since_change().ids("keep") == recent.ids("keep")
    assert not restarted.step(sac.Study.usage).ready
