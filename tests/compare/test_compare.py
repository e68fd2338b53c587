import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse import csr_array

import sac_analysis as sac
from benchmarks.claims.change import TRAFFIC, interval_trial, shares, traffic_trial
from benchmarks.claims.change import unpaired_tasks as unpaired
from sac_analysis.compare.contrast import paired
from sac_analysis.compare.sides import comes_after, likely_sides
from sac_analysis.features.spread import Grouped
from sac_analysis.intervals import Interval, likelihood_ratio
from sac_analysis.report.pages.compare import Units, compare_section
from tests.logs_by_hand import sentences

BY_VARIANT = ("variant", "all_tools", "task_toolkits_only")


def runs(tasks, reward, tool="find", **labels):
    return pd.DataFrame({"task_id": tasks, "reward": reward, "tool": tool, **labels})


def study(*parts):
    rows = pd.concat(parts, ignore_index=True)
    return sac.Study(sac.read(rows.assign(episode_id=rows.index)))


def traffic(successes, size=50, tool="find", **labels):
    """Episodes without task ids, of which so many succeed."""
    return pd.DataFrame({"reward": (np.arange(size) < successes) * 1, "tool": tool, **labels})


def days(successes, first=0, **labels):
    start = pd.Timestamp("2026-03-02") + pd.Timedelta(days=first)
    times = pd.date_range(start, periods=len(successes))
    return [traffic(n, timestamp=time, **labels) for n, time in zip(successes, times, strict=True)]


def by_variant(*parts):
    return study(*parts).compare("variant", "a", "b")


def limits(interval):
    return interval.low, interval.high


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
    assert "`task_toolkits_only` costs an estimated" in claude and "less, and at worst" in claude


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


def test_a_single_shared_task_shows_no_difference():
    found = by_variant(runs([0], [0], variant="a"), runs([0], [1], variant="b")).summary()
    assert (found["tasks"], found["gained"], found["finding"]) == (1, 1, "no_difference_shown")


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
    times = pd.date_range("2026-01-01", periods=40)
    found = study(runs(range(40), [1] * 10 + [0] * 30, timestamp=times))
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


def test_two_logs_are_ordered_by_time_then_by_name():
    def log(name, **columns):
        return replace(study(runs(range(3), 1, **columns)).log, name=name)

    early, late = log("new", timestamp="2026-01-01"), log("old", timestamp="2026-02-01")
    assert (comes_after(late, early, False), comes_after(early, late, True)) == (True, False)
    assert not comes_after(log("baseline"), log("trial"), True)
    assert [comes_after(log("x"), log("y"), default) for default in (True, False)] == [True, False]


def test_the_interval_decides_where_the_sign_test_sees_nothing():
    """Of 100 tasks run 4 times, 15 break altogether and 20 gain one run."""
    before = np.array([4] * 15 + [3] * 20 + [3] * 65)
    after = np.array([0] * 15 + [4] * 20 + [3] * 65)
    comparison = by_variant(
        *(
            runs(range(100), (passed > run) * 1, variant=variant)
            for variant, passed in (("a", before), ("b", after))
            for run in range(4)
        )
    )
    found = comparison.summary()
    assert (found["finding"], found["gained"], found["lost"]) == ("worse", 20, 15)
    assert found["p_value"] == pytest.approx(stats.binomtest(15, 35).pvalue)
    padded = stats.ttest_1samp([-1] * 16 + [0.25] * 20 + [0] * 65 + [1], 0)
    assert limits(found["difference"]) == pytest.approx(padded.confidence_interval())
    assert "Undo the change" in words(comparison)


def test_many_tiny_losses_do_not_outvote_large_gains():
    after = [1.0] * 25 + [0.49] * 75
    comparison = by_variant(
        runs(range(100), 0.5, variant="a"), runs(range(100), after, variant="b")
    )
    assert comparison.summary()["finding"] == "better"
    assert "p =" not in repr(compare_section(comparison))


def test_limits_are_rounded_outward():
    assert Units(True).span(Interval(0.1, 0.03599, 0.16001)) == "+3.5 to +16.1 points"
    assert Units(True).span(Interval(0, -0.00001, 0.07)) == "−0.1 to +7.0 points"
    assert Units(False).span(Interval(0, -1234.1, -0.012349)) == "−1,235 to −0.0123"
    after = [0] * 4 + [1] * 4 + [0] * 16 + [1] * 16
    before = [1] * 4 + [0] * 4 + [0] * 16 + [1] * 16
    comparison = by_variant(
        runs(range(40), before, variant="a"), runs(range(40), after, variant="b")
    )
    assert comparison.outcome.difference.low == pytest.approx(-0.15390, abs=1e-5)
    assert "at worst it loses 15.4 points" in words(comparison)


def test_ids_that_stand_for_other_requests_do_not_pair_two_logs():
    def suite(requests):
        return study(runs(range(30), [1, 0] * 15, task_text=requests))

    ours, theirs = np.reshape(sentences(60), (2, 30))
    other = suite(ours).compare_with(suite(theirs))
    assert (other.paired, other.tasks) == (False, 60)
    assert "same task ids to different requests" in words(other)
    numbered = [suite([f"{text} {i}" for i in range(30)]) for text in ("Old job", "New job")]
    assert not numbered[0].compare_with(numbered[1]).paired
    reworded = suite(ours).compare_with(suite([f"Hello, could you {text}?" for text in ours]))
    assert (reworded.paired, reworded.outcome.gained) == (True, 0)
    renumbered = suite(ours).compare_with(suite(ours[::-1]))
    assert (renumbered.paired, renumbered.outcome.gained) == (True, 15)


def test_a_simulated_users_wordings_still_pair(shared):
    log = sac.read(shared / "logs" / "tau_bench")
    first = ~log.episodes["task_id"].duplicated().to_numpy()
    assert sac.Study(log.take(first)).compare_with(sac.Study(log.take(~first))).paired


def test_a_suite_without_ids_is_paired_by_its_requests():
    texts = sentences(40)
    a = runs("", [0] * 10 + [1] * 30, task_text=texts, variant="a")
    b = runs("", [1] * 38 + [0] * 2, task_text=texts, variant="b")
    for comparison in (by_variant(a, b), study(a).compare_with(study(b))):
        found = comparison.summary()
        assert [found[key] for key in ("paired", "tasks", "gained", "lost")] == [True, 40, 10, 2]
    # One request that is a third of a side must weigh that much.
    busy = by_variant(a, b, *[b.tail(1)] * 20)
    assert (busy.paired, busy.outcome.b) == (False, pytest.approx(38 / 60))


def test_traffic_weighs_episodes_equally():
    def side(variant, works):
        nightly = traffic(90 * works, 90, task_text="Nightly report", variant=variant)
        return pd.concat([nightly, traffic(5, 10, task_text=sentences(10), variant=variant)])

    rows = pd.concat([side("a", True), side("b", False)]).sample(frac=1, random_state=0)
    found = by_variant(rows).summary()
    assert (found["a"], found["b"], found["finding"]) == (
        pytest.approx(0.95),
        pytest.approx(0.05),
        "worse",
    )


WEEK, NEXT = np.array([45, 25, 35, 20, 40, 30, 50]), np.array([30, 18, 42, 22, 35, 15, 27])


def test_equal_days_give_students_interval_for_their_means():
    found = by_variant(*days(WEEK, variant="a"), *days(WEEK[::-1] - 8, 7, variant="b"))
    expected = stats.ttest_ind((WEEK - 8) / 50, WEEK / 50)
    assert limits(found.outcome.difference) == pytest.approx(
        [*expected.confidence_interval()], abs=2e-3
    )
    assert found.outcome.p_value == pytest.approx(expected.pvalue, rel=0.02)
    assert "four times as many days" in words(found)


def test_days_on_both_sides_are_paired_also_between_two_logs():
    a, b = days(WEEK, variant="a"), days(NEXT, variant="b")
    expected = stats.ttest_rel(NEXT / 50, WEEK / 50).confidence_interval()
    for found in (by_variant(*a, *b), study(*a).compare_with(study(*b))):
        assert limits(found.outcome.difference) == pytest.approx(expected)
    assert by_variant(*a, *days(WEEK - 8, variant="b")).outcome.direction == -1


def test_users_are_matched_by_name_between_two_logs():
    def log(successes, names):
        return study(*(traffic(n, user_id=name) for n, name in zip(successes, names, strict=True)))

    before = log(WEEK, "abcdefg")
    assert before.compare_with(log(WEEK - 8, "abcdefg")).outcome.direction == -1
    assert before.compare_with(log(WEEK - 8, "hijklmn")).outcome.direction == 0


def test_one_new_day_is_held_against_the_spread_of_earlier_days():
    found = by_variant(*days(WEEK, variant="a"), *days([20], 7, variant="b")).outcome
    prediction = stats.t.ppf(0.975, 6) * np.std(WEEK / 50, ddof=1) * np.sqrt(1 + 1 / 7)
    assert found.difference.high - found.difference.estimate == pytest.approx(prediction, rel=0.02)
    assert (found.direction, found.too_few) == (0, {})


def test_too_few_groups_narrow_the_headline_and_do_not_veto():
    found = by_variant(*days([45], variant="a", user="u"), *days([20], 1, variant="b", user="u"))
    assert "`b` did worse than `a`, for this one user and these 2 days only" in words(found)
    assert found.summary()["too_few"] == {"user": 1, "day": 2}
    shared_days = by_variant(*days([45, 35], variant="a"), *days([25, 28], variant="b"))
    assert (shared_days.outcome.direction, shared_days.outcome.too_few) == (-1, {"day": 2})
    two_a_side = by_variant(*days([45, 35], variant="a"), *days([25, 28], 2, variant="b"))
    assert (two_a_side.outcome.direction, two_a_side.outcome.too_few) == (0, {})


def test_a_few_episodes_after_midnight_are_not_a_second_day():
    late = [
        traffic(n, 1, timestamp=pd.Timestamp(f"2026-04-0{n + 1}"), variant=v)
        for n, v in enumerate("ab")
    ]
    found = by_variant(*days([45], variant="a"), *days([20], 1, variant="b"), *late).outcome
    assert (found.direction, found.too_few) == (-1, {"day": 4})


def test_a_suite_is_paired_whenever_it_ran():
    a = runs(range(70), 1, variant="a", timestamp=pd.date_range("2026-01-01", periods=70, freq="h"))
    b = a.assign(variant="b", reward=[0] * 10 + [1] * 60, timestamp=pd.Timestamp("2026-02-01"))
    found = by_variant(a, b)
    assert (found.paired, found.outcome.direction, found.outcome.too_few) == (True, -1, {})


def test_one_users_habits_are_neither_a_moved_tool_nor_a_difference_in_labels():
    def side(variant, odd_users):
        return [
            traffic(25, variant=variant, user_id=f"{variant}{k}", tool=habit, plan=habit)
            for k, habit in enumerate(["rare"] * odd_users + ["find"] * (8 - odd_users))
        ]

    one, most = (by_variant(*side("a", 0), *side("b", n)) for n in (1, 7))
    assert (one.moved["clear"].any(), one.mismatches) == (False, [])
    assert (most.moved["clear"].all(), [m.label for m in most.unfair]) == (True, ["plan"])


@pytest.mark.parametrize(("tools", "clear"), [(3, True), (4, False)])
def test_a_moved_tool_allows_for_the_number_of_tools(tools, clear):
    """Six tasks take up a tool: McNemar's p is 0.0143, between 0.05/4 and 0.05/3."""
    usual = [f"t{task % (tools - 1)}" for task in range(30)]
    rows = pd.concat([runs(range(30), 1, usual, variant=variant) for variant in "ab"])
    rows = rows.assign(episode_id=range(60))
    rows = pd.concat([rows, rows.tail(6).assign(tool="new")])
    moved = sac.Study(sac.read(rows)).compare("variant", "a", "b").moved
    assert dict(zip(moved["id"], moved["clear"], strict=True))["new"] == clear


def test_a_small_side_that_misses_a_common_tool_shows_no_move():
    """None of 12 episodes calls a tool that 20% of others do: one time in 15, by chance."""
    tools = np.where(np.random.default_rng(0).permutation(1000) < 200, "get", "find")
    found = by_variant(traffic(0, 1000, tools, variant="a"), traffic(0, 12, variant="b"))
    assert not found.moved["clear"].any()


@pytest.mark.parametrize(("lost", "named"), [(6, False), (10, True)])
def test_a_group_against_the_trend_allows_for_the_number_of_groups(lost, named):
    kinds = [*np.repeat(list("pqrst"), 20), *["chat"] * 20]
    before = runs(range(120), [0] * 100 + [1] * 20, variant="a", kind=kinds)
    after = before.assign(variant="b", reward=[1] * (120 - lost) + [0] * lost)
    found = by_variant(before, after)
    assert found.groups["kind"]["chat"].direction == -1
    assert found.exceptions == ({"kind": ["chat"]} if named else {})


@pytest.mark.parametrize("shape", TRAFFIC)
def test_intervals_cover_on_dependent_traffic(shape):
    """The limits are those that 200 trials at the claimed rates pass 99 times in 100."""
    found = shares([traffic_trial(TRAFFIC[shape], seed) for seed in range(200)])["mean"]
    assert found["Covers"] >= 0.91
    assert found["False difference"] <= 0.09
    assert found["Check: false alarm"] <= 0.04
    assert found["Fall found"] >= (0.1 if "a side" in shape else 0.65)


def test_few_independent_tasks_get_welchs_interval_with_two_added_to_each_side():
    a, b = [1, 0, 0, 0], [1] * 15 + [0] * 15
    expected = stats.ttest_ind([*b, 0, 1], [*a, 0, 1], equal_var=False).confidence_interval()
    assert limits(unpaired(np.array(a, float), np.array(b, float)).difference) == pytest.approx(
        [*expected]
    )


@given(st.lists(st.integers(10, 80), min_size=2, max_size=6), st.integers(0, 9))
def test_the_spread_of_unequal_groups_agrees_with_its_matrix_form(sizes, seed):
    group = np.repeat(np.arange(len(sizes)), sizes)
    values, n = np.random.default_rng(seed).random(len(group)), len(group)
    found = Grouped(values, np.ones(n), group, len(sizes)).spread
    share = np.array(sizes) / n
    between = np.diag(share) - np.outer(share, share)
    assert found.freedom == pytest.approx(np.trace(between) ** 2 / np.trace(between @ between))
    cr2 = 0
    for own, size in enumerate(sizes):
        scales, axes = np.linalg.eigh(np.eye(size) - 1 / n)
        cr2 += (axes / np.sqrt(scales) @ axes.T @ (values[group == own] - values.mean())).sum() ** 2
    assert found.clustered == pytest.approx(cr2 / n**2)
    columns = Grouped(csr_array(values[:, None]), np.ones(n), group, len(sizes)).spread
    for name in ("clustered", "between", "within"):
        assert getattr(columns, name) == pytest.approx([getattr(found, name)])
