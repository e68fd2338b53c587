from dataclasses import replace

import numpy as np
import pytest

import sac_analysis as sac
from benchmarks.claims import flags as claims
from sac_analysis.diagnostics.runs.suspects import find_suspects
from tests import logs_by_hand as by_hand


def flags_of(*arguments, **options):
    return sac.Study(claims.log_of(*arguments, **options)).flags()


@pytest.mark.parametrize("name", claims.NULLS)
def test_hard_tasks_that_call_more_tools_get_none_flagged(name):
    assert sum(map(bool, claims.flagged(claims.NULLS[name], range(8)))) <= 1


@pytest.mark.parametrize("name", claims.HARMS)
def test_a_harmful_tool_is_flagged(name):
    assert claims.flagged(claims.HARMS[name], range(2)) == [{claims.HARMFUL}] * 2


def test_a_companion_of_the_harmful_tool_is_cleared_and_the_gap_is_stated():
    rng = np.random.default_rng(0)
    used = rng.random((4000, 12)) < 0.3
    used[:, 1] = np.where(rng.random(4000) < 0.7, used[:, 0], used[:, 1])
    found = flags_of(used, 5 - 2 * used[:, 0] + rng.normal(0, 0.01, 4000), np.arange(4000) // 4)
    assert list(found.by_tool) == [0]
    assert "`tool_0` score 2 lower than other runs of the same task" in found.by_tool[0][0].sentence


def test_without_reruns_or_requests_outcomes_are_not_tested():
    used = np.random.default_rng(0).random((300, 5)) < 0.5
    found = flags_of(used, ~used[:, 0], np.arange(300))
    assert not found.by_tool
    assert "not tested" in found.note


def test_errors_are_counted_by_task():
    used = np.zeros((60, 3), dtype=bool)
    used[:, 0], used[:20, 1], used[20:, 2] = True, True, True
    task = np.append(np.zeros(20, dtype=int), np.arange(1, 41))
    episode, tool = np.nonzero(used)
    errors = (tool == 1) | ((tool == 2) & (episode % 2 == 0))
    found = flags_of(used, np.ones(60), task, errors=errors)
    assert list(found.by_tool) == [2]
    assert "20 of its 40 calls, in 20 tasks" in found.by_tool[2][0].sentence


@pytest.mark.parametrize(("said", "flagged"), [("No such seat", True), ("Exit code 1", False)])
def test_a_flag_is_its_finding_and_there_is_none_without_one(said, flagged):
    rows = by_hand.frame([["book", "pay"]] * 40)
    fails = (rows["tool"] == "book") & (np.arange(80) < 50)
    errors = np.where(fails, np.where(np.arange(80), said, "Disk full"), "")
    study = sac.Study(sac.read(rows.assign(tool_error=fails, error=errors)))
    texts = [found.text for found in study.findings()]
    assert len(texts) == flagged
    assert [own[0].sentence for own in study.flags().by_tool.values()] == texts


def test_an_outage_is_found_and_chance_streaks_are_not():
    usage = claims.usage_of(claims.World(tasks=600, runs=1, ease=1), 0)
    assert not len(find_suspects(usage, 0).episodes)
    reward = usage.reward.copy()
    reward[199:241] = [1, *[0] * 40, 1]
    assert find_suspects(replace(usage, reward=reward), 0).outages.tolist() == [*range(200, 240)]


@pytest.mark.parametrize(("tools", "flagged"), [(1, [0]), (3, [])])
def test_the_error_test_is_corrected_for_the_tools_tested(tools, flagged):
    """4 or more errors in 12 have a chance of 2.6% at a rate of 10%."""
    used = np.ones((12, tools), dtype=bool)
    episode, tool = np.nonzero(used)
    found = flags_of(used, np.ones(12), np.arange(12), errors=(tool == 0) & (episode < 4))
    assert list(found.by_tool) == flagged
