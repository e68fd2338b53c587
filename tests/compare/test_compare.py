import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sac_analysis as sac
from benchmarks.claims.change import interval_trial, shares
from sac_analysis.compare.contrast import paired, unpaired
from sac_analysis.compare.sides import likely_sides
from sac_analysis.intervals import likelihood_ratio
from sac_analysis.report.pages.compare import compare_section

BY_VARIANT = ("variant", "all_tools", "task_toolkits_only")


def runs(tasks, reward, tool="find", **labels):
    return pd.DataFrame({"task_id": tasks, "reward": reward, "tool": tool, **labels})


def study(*parts):
    rows = pd.concat(parts, ignore_index=True)
    return sac.Study(sac.read(rows.assign(episode_id=rows.index)))


def words(comparison):
    section = compare_section(comparison)
    return " ".join([section.answer, *(getattr(block, "text", "") for block in section.blocks)])


@pytest.fixture(scope="module")
def workbench(shared):
    return sac.Study(sac.read(shared / "logs" / "workbench"))


def test_workbench_gives_the_known_figures_and_an_action(sac_command, shared, workbench):
    source = (shared / "logs" / "workbench", "--where", "model=gpt-4")
    status, out, _ = sac_command("compare", *source, "--by", *BY_VARIANT, "--json")
    found = json.loads(out)
    assert (status, found["tasks"], found["gained"], found["lost"]) == (0, 690, 102, 56)
    assert (found["a"], found["b"]) == pytest.approx((0.4261, 0.4928), abs=5e-5)
    assert found["p_value"] == pytest.approx(0.000315, abs=5e-7)
    assert "Keep the change" in words(workbench.compare(*BY_VARIANT, hold={"model": "gpt-4"}))
    claude = words(workbench.compare(*BY_VARIANT, hold={"model": "claude-2"}))
    assert claude.startswith("No difference is shown")
    assert "72% fewer definition tokens" in claude


def test_sides_that_differ_in_model_get_no_advice_until_it_is_held(workbench):
    mixed = workbench.compare(*BY_VARIANT)
    assert mixed.summary()["finding"] == "not_comparable"
    assert "`model`" in words(mixed)
    assert "the change" not in words(mixed)
    held = workbench.compare(*BY_VARIANT, hold={"model": None})
    assert held.held == {"model": ["claude-2", "gpt-4", "mistral-8x7B"]}
    assert held.outcome.a == pytest.approx(np.mean([0.4261, 0.2449, 0.1565]), abs=1e-4)
    assert held.summary()["finding"] == "better"
    assert likely_sides(workbench.log, "variant") == BY_VARIANT[1:]


def test_tests_and_intervals_agree_with_scipy():
    a, b = np.random.default_rng(0).normal([[0], [0.05]], 1, (2, 5000))
    found = paired(a, b)
    assert found.p_value == pytest.approx(stats.binomtest(int((b > a).sum()), 5000).pvalue)
    for contrast, test in ((found, stats.ttest_rel), (unpaired(a, b), stats.ttest_ind)):
        limits = contrast.difference.low, contrast.difference.high
        assert limits == pytest.approx(test(b, a).confidence_interval(), abs=3e-4)
    table = stats.chi2_contingency([[3, 17], [40, 60]], correction=False, lambda_=0)
    assert likelihood_ratio(3.0, 20, 40.0, 100) == pytest.approx(table.statistic)


def test_intervals_cover_and_differences_are_seldom_false():
    for name, share in shares([*map(interval_trial, range(1000))])["mean"].items():
        assert share >= 0.94 if "covers" in name else share <= 0.06


def test_the_detectable_difference_is_found_about_four_times_in_five():
    rng = np.random.default_rng(0)
    size = unpaired(*rng.normal(size=(2, 400))).detectable
    found = [unpaired(*rng.normal([[0], [size]], 1, (2, 400))).direction for _ in range(400)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.08)


@given(st.lists(st.tuples(*[st.sampled_from([-3, 0, 0.5, 1])] * 2), min_size=1, max_size=8))
def test_swapping_sides_mirrors_the_result_and_no_interval_is_empty(outcomes):
    a, b = np.array(outcomes, dtype=float).T
    for test in (paired, unpaired):
        forth, back = test(a, b), test(b, a)
        assert forth.difference.low == pytest.approx(-back.difference.high)
        assert forth.p_value == pytest.approx(back.p_value)
        assert forth.difference.low < forth.difference.high
        assert min(a.min(), b.min()) < 0 or forth.difference.high <= 1


def test_reruns_add_no_evidence():
    once = [
        runs(range(20), [0] * 20, variant="a"),
        runs(range(20), [1] * 3 + [0] * 17, variant="b"),
    ]
    single, many = (study(*once * n).compare("variant", "a", "b").outcome for n in (1, 10))
    assert (many.gained, many.p_value) == (single.gained, single.p_value) == (3, 0.25)


def test_a_few_shared_tasks_do_not_make_it_paired():
    found = study(runs(range(100), 0, variant="a"), runs(range(97, 200), 1, "get", variant="b"))
    comparison = found.compare("variant", "a", "b")
    assert (comparison.paired, comparison.tasks, comparison.outcome.gained) == (False, 200, None)
    assert "unpaired" in words(comparison)
    assert {m.id: (m.a, m.b) for m in comparison.moved.itertuples() if m.clear} == {
        "find": (1, 0),
        "get": (0, 1),
    }


def test_two_logs_pair_by_task_and_never_by_episode_id():
    first = runs(range(30), [1] * 10 + [0] * 20)
    second = runs(range(34, 4, -1), [0] * 20 + [1] * 10, "get")  # tasks 5 to 14 succeed
    comparison = study(first).compare_with(study(second))
    outcome = comparison.outcome
    assert (comparison.tasks, comparison.left_out, outcome.gained, outcome.lost) == (25, 10, 5, 0)
    nameless = [study(rows.drop(columns="task_id")) for rows in (first, second)]
    assert not nameless[0].compare_with(nameless[1]).paired


def test_periods_split_at_the_time_given():
    days = pd.date_range("2026-01-01", periods=40)
    found = study(runs(range(40), [1] * 10 + [0] * 30, timestamp=days))
    comparison = found.compare("time", "..2026-01-11", "2026-01-11..")
    assert (comparison.outcome.a, comparison.outcome.b, comparison.outcome.tasks_a) == (1, 0, 10)
    assert "Undo the change" in words(comparison)
    for a, message in (
        ("..2026-01-20", "share"),
        ("May..", "not a time"),
        ("..2020-01-01", "runs"),
    ):
        with pytest.raises(sac.SacError, match=message):
            found.compare("time", a, "2026-01-11..")


def test_without_outcomes_it_says_so_and_still_shows_the_tools(sac_command, tmp_path):
    path = tmp_path / "traces.csv"
    path.write_text("episode_id,tool,variant\n1,find,a\n2,,b\n")
    found = json.loads(sac_command("compare", path, "--by", "variant", "a", "b", "--json")[1])
    assert (found["a"], found["difference"], found["p_value"]) == (None, None, None)
    assert "Without outcomes" in sac_command("compare", path, "--with", path, "--details")[1]
    status, _, error = sac_command("compare", path, "--by", "variant", "a", "c")
    assert (status, "`a` and `b`" in error) == (2, True)
    assert sac_command("compare", path)[0] == 2


def test_a_group_that_goes_the_other_way_is_named():
    kinds = ["mail"] * 100 + ["chat"] * 20
    before = runs(range(120), [0] * 100 + [1] * 20, variant="a", kind=kinds)
    after = runs(range(120), [1] * 100 + [0] * 20, variant="b", kind=kinds)
    told = words(study(before, after).compare("variant", "a", "b"))
    assert "Keep the change" in told
    assert "the other way round where `kind` is `chat`" in told


@pytest.mark.parametrize(("a", "b", "days"), [("old", "new", 0), ("v1", "v2", 0), ("z", "y", 9)])
def test_the_default_sides_put_the_baseline_first(a, b, days):
    start = pd.Timestamp("2026-01-01")
    later = runs(range(3), 1, variant=b, timestamp=start + pd.Timedelta(days=days))
    log = study(later, runs(range(3), 1, variant=a, timestamp=start)).log
    assert likely_sides(log, "variant") == (a, b)
