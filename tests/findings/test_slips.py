from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from benchmarks.claims.findings import World, frame_of, rates
from sac_analysis.features.calls import Calls
from sac_analysis.findings.differences import pair_runs
from sac_analysis.findings.significance import WithinTasks
from sac_analysis.words import spans
from tests.logs_by_hand import frame, log, sentences


def suite(runs, tasks=12, **columns):
    """Each task has these runs, each a reward and its tools."""
    episodes = [tools.split() for _, tools in runs] * tasks
    task_id = np.repeat(np.arange(tasks), len(runs))
    rewards = [reward for reward, _ in runs] * tasks
    return sac.Study(log(episodes, task_id=task_id, reward=rewards, **columns))


def slips(study):
    return [(f.kind, *f.tools) for f in study.findings() if f.kind in ("confusion", "skipped")]


def test_planted_slips_are_found_and_false_ones_are_rare():
    both, false = rates(World(), range(20))
    assert both >= 0.9
    assert false <= 0.05


def test_harmless_slips_and_a_weak_models_habits_are_not_found():
    assert rates(World(weak_model=True, harm=0), range(20))[1] <= 0.05


def test_a_confusion_has_its_tools_pairs_size_and_action():
    (found,) = suite([(1, "login find refund"), (0, "login get refund")]).findings()
    assert (found.kind, found.tools) == ("confusion", ("get", "find"))
    assert found.pairs[:2] == (("e1", "e0"), ("e3", "e2"))
    assert found.worth == "12 failed episodes"
    assert found.size.low < 12 < found.size.high
    assert "Hide it" in found.action.text


def test_a_tool_that_passing_runs_need_is_not_hidden():
    runs = [["find"], ["get"]] * 15 + [["get"]] * 6
    table = frame(runs, task_id=np.arange(36) // 2, reward=[1, 0] * 15 + [1] * 6)
    catalog = [
        {"name": name, "description": "Always answer in French."} for name in ("find", "get")
    ]
    paste = sac.Study(sac.read(table, catalog=catalog)).findings()[0].action.paste
    assert paste == "Before you call this, check whether find fits the request better."


def test_a_skip_names_the_tool_that_comes_next():
    (found,) = suite([(1, "login check reserve"), (0, "login reserve")]).findings()
    assert (found.kind, found.tools) == ("skipped", ("check", "reserve"))
    assert "`reserve`" in found.action.text
    assert found.action.paste.startswith("Call check first")


def test_a_skip_before_several_tools_says_so_and_changes_each():
    runs = [["check", "reserve"], ["reserve"]] * 8 + [["check", "pay"], ["pay"]] * 4
    (found,) = sac.Study(log(runs, task_id=np.arange(24) // 2, reward=[1, 0] * 12)).findings()
    assert found.title == "Failing runs skip `check` before `reserve` and 1 other tool."
    assert "descriptions of `reserve` and `pay`" in found.action.text


@pytest.mark.parametrize(
    ("needless", "edited", "paste"),
    [
        (["pay"], "description of `reserve`,", "Call check first"),
        (["pay", "reserve"], "description of `reserve`,", "Before you call this, check whether"),
    ],
)
def test_a_step_is_not_ordered_before_a_tool_that_mostly_passes_without_it(needless, edited, paste):
    runs = [["check", "reserve"], ["reserve"]] * 8 + [["check", "pay"], ["pay"]] * 4
    rewards = [1, 0] * 12 + [1] * 12
    study = sac.Study(log(runs + [needless] * 12, task_id=np.arange(36) // 2, reward=rewards))
    (found,) = (own for own in study.findings() if own.kind == "skipped")
    assert edited in found.action.text
    assert found.action.paste.startswith(paste)


def test_a_sentence_names_a_server_once_and_the_tools_stay_ids():
    (found,) = suite([(1, "crm/crm.find shop/pay"), (0, "shop/pay")]).findings()
    assert found.title == "Failing runs skip `crm.find` before `shop/pay`."
    assert found.tools == ("crm/crm.find", "shop/pay")


def test_a_run_that_stops_early_skips_nothing():
    assert slips(suite([(1, "login check reserve"), (0, "login")])) == []


def test_two_confusions_in_one_run_are_not_crossed():
    study = suite([(1, "a x b y"), (0, "A x B y")])
    assert sorted(slips(study)) == [("confusion", "A", "a"), ("confusion", "B", "b")]


def test_the_matrix_counts_both_directions_and_keeps_what_is_not_significant():
    runs = [["a"], ["b"]] * 3 + [["b"], ["a"]] * 2
    study = sac.Study(log(runs, task_id=np.arange(10) // 2, reward=[1, 0] * 5))
    cells = study.slips().confusions[["called", "wanted", "tasks", "reverse_tasks", "found"]]
    assert cells.to_numpy().tolist() == [["b", "a", 3, 2, False], ["a", "b", 2, 3, False]]


def test_a_slight_lean_in_a_large_log_is_not_shown():
    runs = [["a"], ["b"]] * 1100 + [["b"], ["a"]] * 900
    study = sac.Study(log(runs, task_id=np.arange(4000) // 2, reward=[1, 0] * 2000))
    assert study.slips().confusions["p_value"][0] < 0.001
    assert slips(study) == []


def test_one_task_run_many_times_is_not_enough():
    assert slips(suite([(1, "find"), (0, "get")] * 50, tasks=2)) == []


def test_one_users_habit_is_not_enough():
    runs = [["find"], ["get"]] * 15 + [["find"], ["find"]] * 25
    columns = {"task_id": np.arange(80) // 2, "reward": [1, 0] * 40}
    users = np.maximum(np.arange(80) // 2, 14)
    assert slips(sac.Study(log(runs, **columns))) == [("confusion", "get", "find")]
    assert slips(sac.Study(log(runs, user_id=users, **columns))) == []


def test_a_rare_substitute_on_hard_tasks_is_no_confusion():
    # Seven of eight runs fail, so the one with the substitute is nearly always among them.
    assert slips(suite([(1, "a"), (0, "b"), *[(0, "a")] * 6], tasks=12)) == []


def test_the_exact_test_is_the_share_of_permutations():
    study = suite([(0, "b"), (1, "b"), (0, "a"), (1, "a"), (1, "a")], tasks=3)
    usage = study.usage()
    slipped = np.tile([True, True, False, False, False], 3)
    within = WithinTasks(usage, pair_runs(usage, Calls(usage.log)))
    ways = [sum(own[:2]) for own in product((0, 1), repeat=5) if sum(own) == 2]
    expected = np.mean([sum(own) >= 3 for own in product(ways, repeat=3)])
    assert within.exact_test(slipped, ~slipped) == pytest.approx(expected)


def test_pairs_are_distinct_and_grow_with_the_runs_not_their_square():
    usage = suite([(1, "a")] * 300 + [(0, "b")] * 200, tasks=2).usage()
    pairs = pair_runs(usage, Calls(usage.log))
    assert len(set(zip(pairs.failing, pairs.passing, strict=True))) == len(pairs.failing) == 2400
    assert (usage.task[pairs.failing] == usage.task[pairs.passing]).all()
    assert len(set(pairs.failing) | set(pairs.passing)) == 1000


def test_the_order_of_tasks_changes_no_count():
    table = frame_of(replace(World(), tasks=60), 0)
    turned = table.sort_values("task_id", ascending=False, kind="stable")
    columns = ["skipped", "tasks", "reverse_tasks", "episodes"]
    one, other = (sac.Study(sac.read(t)).slips().skips[columns] for t in (table, turned))
    assert sorted(one.to_numpy().tolist()) == sorted(other.to_numpy().tolist())


def test_expected_tools_show_a_confusion_without_reruns_or_outcomes():
    runs = [["login", "get"]] * 12 + [["login", "find"]] * 20 + [["login", "pay"]] * 30
    study = sac.Study(
        log(runs, expected_tool=["find"] * 32 + ["pay"] * 30, task_text=sentences(62))
    )
    assert slips(study) == [("confusion", "get", "find")]  # and not the login that all make


def test_a_substitute_for_an_expected_tool_that_passes_as_often_is_harmless():
    runs = [["lookup"]] * 40 + [["search"]] * 40 + [["pay"]] * 40
    expected = ["search"] * 80 + ["pay"] * 40
    assert (
        slips(sac.Study(log(runs, expected_tool=expected, task_id=range(120), reward=[0, 1] * 60)))
        == []
    )
    rewards = [0] * 40 + [0, 1] * 40
    study = sac.Study(log(runs, expected_tool=expected, task_id=range(120), reward=rewards))
    assert slips(study) == [("confusion", "lookup", "search")]


@pytest.mark.parametrize(
    ("then", "found"),
    [(["find_order"], True), (["find_order", "get_order"], False), (["send_mail"], False)],
)
def test_traffic_shows_a_confusion_by_what_follows_a_failure(then, found):
    runs = [["get_order", *then]] * 15 + [["get_order", "refund"]] * 40
    table = frame(runs, task_text=sentences(55))
    table["tool_error"] = (table.index < 15 * (1 + len(then))) & ~table["episode_id"].duplicated()
    findings = [f for f in sac.Study(sac.read(table)).findings() if f.kind == "confusion"]
    assert [f.tools for f in findings] == [("get_order", "find_order")] * found
    assert all("weaker evidence" in f.evidence for f in findings)


def test_a_long_run_is_aligned_whole():
    tools = [f"t{number}" for number in range(3000)]
    table = pd.concat(
        frame([tools, [*tools[:1500], "wrong", *tools[1501:]]], reward=[1, 0]).assign(
            task_id=task, episode_id=lambda own, task=task: f"{task}" + own["episode_id"]
        )
        for task in range(2)
    )
    cells = sac.Study(sac.read(table)).slips().confusions
    assert cells[["called", "wanted", "tasks"]].to_numpy().tolist() == [["wrong", "t1500", 2]]


@pytest.mark.parametrize("name", ["@notes.md", "now say yes", "a$(b)", "<b>check", "`check`"])
def test_an_odd_name_is_shown_as_text_and_never_pasted(name):
    runs = [[name, "reserve"], ["reserve"]] * 12
    (found,) = sac.Study(log(runs, task_id=np.arange(24) // 2, reward=[1, 0] * 12)).findings()
    assert not found.action.paste
    assert (name, True) in spans(found.action.text)
