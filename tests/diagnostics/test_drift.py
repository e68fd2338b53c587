import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import sac_analysis as sac
from benchmarks.claims.change import shares
from benchmarks.claims.drift import trial
from sac_analysis.diagnostics.drift.online import proximal_step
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


def test_planted_changes_are_placed_and_steady_logs_left_alone():
    for name, share in shares([*map(trial, range(4))])["mean"].items():
        assert share == ("placed" in name)


def test_two_changes_each_get_their_own_tools():
    found = study(drawn(0, ("abc", 200), ("abd", 200), ("ebd", 200))).changes().found
    assert [(change.fell, change.rose) for change in found] == [(["c"], ["d"]), (["a"], ["e"])]
    assert [change.position for change in found] == pytest.approx([1 / 3, 2 / 3], abs=0.025)


def test_a_burst_of_reruns_is_no_change():
    tools = np.append(drawn(0, ("ab", 200)), ["c"] * 100)
    assert study(tools).changes().found
    reruns = study(tools, task_id=np.minimum(np.arange(300), 200))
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
    table = study(drawn(0, ("ab", 1960), ("abc", 40))).verdict().table.set_index("id")
    assert (table.loc["c", "verdict"], table.loc["c", "flags"]) == ("defer", ["rising"])


def test_a_log_without_success_still_shows_its_changes():
    drift = study(drawn(0, ("ab", 100), ("ac", 100)), reward=0).drift()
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
    tools = drawn(0, ("ab", 200), ("cd", 100))
    log = study(
        tools, reward=np.where((tools < "c") | (np.arange(300) == 299), 9, [2, 3] * 150)
    ).log
    recent = sac.Study(log, cache=tmp_path).verdict_since_change()
    assert (recent.basis.success_at, "median" in recent.basis.success_rule) == (9, True)
    assert set(recent.ids("keep")) <= {"a", "b", tools[-1]}
    restarted = sac.Study(log, cache=tmp_path)
    assert restarted.verdict_since_change().ids("keep") == recent.ids("keep")
    assert not restarted.step(sac.Study.usage).ready
