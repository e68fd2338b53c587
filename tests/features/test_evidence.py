"""What is averaged and what is independent, on logs counted by hand and with a known truth."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, t

import sac_analysis as sac
from sac_analysis.features.usage import build_usage
from sac_analysis.intervals import clustered_interval, clustered_variance, effective_size, wilson
from sac_analysis.words import at_least, at_most
from tests.logs_by_hand import days, log, routine, sentences


def tasks_of(texts, **columns):
    return build_usage(log([["t"]] * len(texts), task_text=texts, **columns)).task


def test_a_task_is_its_id_else_its_request_else_its_episode():
    ids = ["a", "a", *[""] * 5]
    task = tasks_of(["one", "two", "Refund #17.", "refund 9a-f0", "other", "", ""], task_id=ids)
    assert pd.factorize(task)[0].tolist() == [0, 0, 1, 1, 2, 3, 4]


@pytest.mark.parametrize("apart", [False, True])
def test_a_reworded_retry_is_the_same_task(apart):
    first = sentences(100)
    again = [f"That failed, so please try again: {text}" for text in first]
    texts = first + again if apart else [x for pair in zip(first, again, strict=True) for x in pair]
    assert 100 <= len(set(tasks_of(texts))) <= (103 if apart else 100)


@pytest.mark.parametrize("requests", [4, 5, 6])
def test_requests_that_recur_throughout_count_by_episode_and_batches_do_not(requests):
    texts = sentences(requests)
    assert len(set(tasks_of([texts[i % requests] for i in range(300)]))) == 300
    assert len(set(tasks_of([texts[i * requests // 300] for i in range(300)]))) == requests


def test_a_burst_does_not_recur_and_a_shared_word_makes_no_duplicates():
    texts = sentences(100)
    assert len(set(tasks_of(["Sync the ledger"] * 45 + texts[:55]))) == 56
    halves = [" ".join([*a.split()[:4], *b.split()[4:]]) for a, b in pairwise(texts)]
    assert len(set(tasks_of(texts + halves))) == 199


def test_a_suite_that_lost_its_ids_is_still_one_task_a_request():
    models = np.repeat([f"m{i}" for i in range(40)], 20)
    assert len(set(tasks_of(sentences(20) * 40, model=models))) == 20


def test_a_template_counts_by_filling_and_a_daily_job_by_run():
    assert len(set(tasks_of([f"Refund order {n // 3}" for n in range(60)]))) == 20
    texts = sentences(70)
    texts[::10] = ["Daily report"] * 7
    assert len(set(tasks_of(texts))) == 64
    assert len(set(tasks_of(texts, timestamp=days(70, 7)))) == 70


def test_without_text_like_neighbours_are_one_task_only_beyond_chance():
    episodes = routine(list("abcdefghijklmnop"), 100)
    distinct = 1 + sum(set(a) != set(b) for a, b in pairwise(episodes))
    assert build_usage(log(episodes)).n_tasks == 100
    assert build_usage(log([tools for tools in episodes for _ in range(3)])).n_tasks == distinct


def test_a_job_that_began_lately_recurs_once_it_has_run_on_five_days():
    for length, tasks in ((4, 997), (5, 1000)):
        texts = sentences(1000)
        texts[-10 * length :: 10] = ["Daily report"] * length
        assert len(set(tasks_of(texts, timestamp=days(1000, 100)))) == tasks


def test_neighbours_that_keep_sharing_words_are_one_task():
    """As when a simulated user words each run anew. Shuffled, nothing shows the tasks."""
    topics, own = np.repeat(sentences(50), 4), sentences(200, seed=1)
    texts = [f"{topic[:13]} {rest}" for topic, rest in zip(topics, own, strict=True)]
    assert pd.factorize(tasks_of(texts))[0].tolist() == [i // 4 for i in range(200)]
    assert len(set(tasks_of(np.random.default_rng(0).permutation(texts)))) == 200


@pytest.mark.parametrize(("bursts", "apart", "tasks"), [(6, 1, 288), (6, 90, 300), (1, 1, 300)])
def test_rare_tools_that_come_in_bursts_are_one_task_each(bursts, apart, tasks):
    episodes = routine(list("abc"), 300)
    for burst in range(bursts):
        for call in range(3):
            episodes[20 * burst + apart * call].append(f"rare{burst}")
    assert build_usage(log(episodes, task_text=sentences(300))).n_tasks == tasks


def test_a_task_without_a_user_is_its_own_user():
    evidence = build_usage(
        log([["t"]] * 5, user_id=["a", "", "b", "", "a"], org_id=[""] * 5)
    ).evidence
    assert pd.factorize(evidence.user)[0].tolist() == [0, 1, 2, 3, 0]
    assert (evidence.user_label, evidence.scope.users) == ("user_id", 2)
    assert build_usage(log([["t"]] * 2, user_id=["a", ""])).evidence.scope.users == 0


@pytest.mark.parametrize(("others", "units"), [(5, ["task"]), (6, ["task", "user"])])
def test_a_user_who_is_nearly_all_of_the_log_narrows_the_promise(others, units):
    usage = build_usage(log([["t"]] * 100, user_id=["test"] * others + ["me"] * (100 - others)))
    assert [grouping.unit for grouping in usage.groupings(usage.counted)] == units
    assert usage.evidence.scope.new_users == ("user" in units)


@pytest.mark.parametrize(("used", "short"), [(3, True), (4, False)])
def test_a_few_days_far_apart_are_not_a_week(used, short):
    times = days(used, 28).repeat(10)
    assert build_usage(log([["t"]] * len(times), timestamp=times)).evidence.short == short


def test_a_suite_weighs_tasks_and_traffic_weighs_episodes():
    everything, rewards = np.ones(4, dtype=bool), np.array([1, 1, 1, 0])
    suite = build_usage(log([["t"]] * 4, task_id=list("aaab")))
    traffic = build_usage(log([["t"]] * 4, task_text=["cron"] * 3 + ["chat"]))
    assert suite.share(rewards, everything) == wilson(0.5, 2)
    assert traffic.mean(rewards, everything).estimate == 0.75


def test_work_with_built_in_tools_alone_counts():
    source = log([["Read"], ["s/find"], []])
    source.tools["builtin"] = source.tools["id"] == "Read"
    assert build_usage(source).counted.tolist() == [True, True, False]


def test_the_coarsest_label_of_users_is_taken_unless_one_is_named():
    source = log([["t"]] * 4, UserId=list("abcd"), tenant_id=list("xxyy"), team=list("pppq"))
    assert build_usage(source).evidence.user.tolist() == [0, 0, 1, 1]
    assert build_usage(source, user_label="team").evidence.user.tolist() == [0, 0, 0, 1]
    with pytest.raises(sac.SacError, match="no label"):
        build_usage(source, user_label="person")


def test_an_offer_that_stopped_is_not_current_and_concurrent_ones_are():
    offered = pd.DataFrame({"release": ["a", "b"], "tool": "t"}).assign(tool=["t", "u"])

    def current(releases):
        source = log([["t"]] * 40, ["t", "u"], offered, release=releases, timestamp=days(40, 10))
        return build_usage(source).current.sum()

    assert current(["a"] * 30 + ["b"] * 10) == 10
    assert current(["a", "b"] * 20) == 40


def test_users_are_resampled_only_where_they_have_habits():
    tools, users = [f"t{i}" for i in range(20)], [f"u{i % 10}" for i in range(400)]
    habits = [[tools[i % 10], tools[10 + i % 7]] for i in range(400)]
    columns = {"user_id": users, "task_text": sentences(400)}
    assert build_usage(log(habits, **columns)).resampled_by.unit == "user"
    assert build_usage(log(habits, **columns), same_users=True).resampled_by.unit == "task"
    assert build_usage(log(routine(tools, 400), **columns)).resampled_by.unit == "task"


@pytest.mark.parametrize("unit", ["user_id", "timestamp"])
def test_the_most_cautious_grouping_sets_each_interval(unit):
    group, rates = np.arange(600) // 100, np.array([0.9, 0.5, 0.7, 0.3, 0.8, 0.4])
    values, everything = np.arange(600) % 100 < 100 * rates[group], np.ones(600, dtype=bool)
    column = group if unit == "user_id" else days(600, 6)
    usage = build_usage(log([["t"]] * 600, **{unit: column}))
    variance = rates.var(ddof=1) / 6
    low = 0.6 - t.ppf(0.975, 5) * np.sqrt(variance)
    assert usage.mean(values, everything).low == pytest.approx(low)
    size = 0.6 * 0.4 / variance * (t.ppf(0.975, 599) / t.ppf(0.975, 5)) ** 2 * 600 / 599
    assert usage.share(values, everything).low == pytest.approx(wilson(0.6, size).low)


def test_equal_groups_give_students_interval_on_their_means():
    values, groups = np.random.default_rng(0).random(30), np.arange(30) // 5
    means = values.reshape(6, 5).mean(axis=1)
    assert clustered_variance(values, np.ones(30), groups) == pytest.approx(
        (means.var(ddof=1) / 6, 5)
    )
    found = clustered_interval(values, np.ones(30), groups)
    assert found.high == pytest.approx(means.mean() + t.ppf(0.975, 5) * means.std(ddof=1) / 6**0.5)


@pytest.mark.parametrize(("groups", "spread"), [(8, 0), (8, 0.8), (40, 1.2)])
def test_intervals_cover_on_unequal_groups_that_differ(groups, spread):
    rng, missed, trials = np.random.default_rng(1), np.zeros(2), 600
    for _ in range(trials):
        group = np.repeat(
            np.arange(groups), np.ceil(30 * rng.lognormal(0, spread, groups)).astype(int)
        )
        values = (rng.random(len(group)) < rng.beta(7, 3, groups)[group]).astype(float)
        ones = np.ones(len(group))
        share = wilson(values.mean(), effective_size(values, ones, group, len(group)))
        missed += [
            not i.low <= 0.7 <= i.high for i in (share, clustered_interval(values, ones, group))
        ]
    assert (missed <= binom.ppf(0.99, trials, 0.05)).all()


def test_limits_are_rounded_the_safe_way():
    assert [at_least(x) for x in (0.8951, 0.9, 0.9999, 0.0009)] == ["89%", "90%", "99.9%", "0%"]
    assert [at_most(x) for x in (0.0491, 0.05, 0.1201, 0.00001)] == ["5%", "5%", "13%", "0.1%"]
