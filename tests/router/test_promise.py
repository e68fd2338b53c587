"""The router's cut-off and promise, where episodes depend on each other."""

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from benchmarks.claims import router as claims
from sac_analysis.report.pages.router import questions, select_section
from sac_analysis.router.fit.calibration import Trial, _need
from sac_analysis.selection.holdout import Holdout
from tests.logs_by_hand import days, log, sentences

TOOLS = [f"shop/t{n}" for n in range(4)]


@pytest.mark.parametrize("kind", ["habits", "turnover"])
def test_new_users_and_the_next_week_are_not_overpromised(kind):
    found = claims.on_traffic(kind, seeds=2, episodes=300, fresh=150)
    assert found["below the promise"] == 0 and found["mean coverage"] > 0.88


def test_steady_traffic_keeps_a_useful_promise_and_says_what_it_covers():
    fit = claims.traffic_study("steady", 400, seed=0).router_fit()
    assert fit.router.measured.low > 0.8 and fit.router.measured.tools_shown < 30
    assert "of next week's episodes from users like these 10." in select_section(fit).answer
    assert not questions(fit)


def test_the_same_users_need_fewer_tools_than_new_ones():
    study = claims.traffic_study("habits", 400, seed=0)
    new, same = study.router_fit(), study.replace(same_users=True).router_fit()
    assert same.router.measured.tools_shown < 0.7 * new.router.measured.tools_shown
    assert (new.limited_by, list(questions(new))) == ("user", ["same_users"])
    assert "from the same users" in select_section(same).answer


def test_short_traffic_promises_nothing_until_it_is_said_to_be_typical():
    past = claims.generated(100, np.random.default_rng(0))
    study = sac.Study(
        sac.read(past.assign(timestamp=days(100, 2)[pd.factorize(past["episode_id"])[0]]))
    )
    fit = study.router_fit()
    assert (fit.router.measured.low, fit.router.measured.obstacle) == (0, "short_log")
    assert "no coverage is promised" in select_section(fit).answer
    assert "--typical" in str(select_section(fit)) and "--typical" not in str(
        select_section(fit, True)
    )
    assert study.replace(typical=True).router().measured.low > 0.7


def served_by_one_pin(episodes, **columns):
    """With room for one tool, and that pinned, coverage is the share that calls it alone."""
    return sac.Study(log(episodes, TOOLS, **columns), pins="shop/t0", max_tools=1).router()


def test_a_task_weighs_one_in_a_suite_and_an_episode_does_in_traffic():
    """Twenty tasks run once and are served. One runs in twenty wordings, and is not."""
    episodes = [["shop/t0"]] * 20 + [["shop/t1"]] * 20
    texts = sentences(20) + [f"{sentences(1, seed=1)[0]} {n}" for n in range(20)]
    order = [*range(20, 40), *range(20)]
    columns = {"task_text": [texts[n] for n in order]}
    episodes = [episodes[n] for n in order]
    suite = served_by_one_pin(episodes, task_id=[str(min(n, 20)) for n in order], **columns)
    assert suite.measured.coverage == pytest.approx(20 / 21 * 21 / 22)
    traffic = sac.Study(log(episodes, TOOLS, **columns), pins="shop/t0", max_tools=1)
    assert traffic.usage().n_tasks == 21
    assert traffic.router_fit().misses["episodes"].sum() == 20
    assert traffic.router().measured.high > 0.5 > traffic.router().measured.coverage > 0.2


def trial_of(needed, holdout=None):
    """An episode for each of these scores of its hardest tool."""
    n, one = len(needed), np.ones((len(needed), 1))
    each = np.arange(n)
    return Trial(np.array([1]), one, one, each, each, np.full(n, 1 / n), needed, each * 0, holdout)


def usage_of(n, **columns):
    return sac.Study(log([["shop/t0"]] * n, task_text=sentences(n), **columns)).usage()


def test_the_cutoff_leaves_room_for_one_more_miss():
    """90.5% of 99 tasks and one more is 91, and the 91st highest of 1 to 99 is 9."""
    need = _need(usage_of(99), trial_of(np.arange(1, 100) / 200), 0.905)
    assert need.cutoff == pytest.approx(0.95 * 9 / 200)


def test_misses_that_are_all_one_users_count_as_about_one():
    usage = usage_of(100, user_id=[f"user-{n // 10}" for n in range(100)])
    needed = np.where(usage.evidence.user == 0, 0.1, 0.5)
    assert 5 < trial_of(needed).sample_size(usage, 0.3) <= 10
    spread = np.where(usage.log.episodes["id"].str.endswith("0"), 0.1, 0.5)
    assert trial_of(spread).sample_size(usage, 0.3) == 100


def test_one_bad_period_in_four_lowers_the_promise_to_the_prediction_limit():
    period, served = np.arange(200) // 50, np.arange(200) >= 20
    holdout = Holdout("period", tuple((period < k, period == k) for k in range(4)))
    found = trial_of(served / 2, holdout).interval(usage_of(200), 0.3, size=200)
    # Shares of 0.6, 1, 1 and 1 have mean 0.9 and variance 0.04; Student's t(3) is 2.353.
    error = np.sqrt(0.04 - 0.9 * 0.1 / 50 + 0.04 / 4)
    assert found.low == pytest.approx(0.9 - 2.353 * error, abs=1e-3)


def test_episodes_under_an_offer_that_ended_are_not_scored():
    episodes, release = [["shop/t1"]] * 30 + [["shop/t0"]] * 30, ["old"] * 30 + ["new"] * 30
    offered = pd.DataFrame({"release": ["old", "old", "new"], "tool": [*TOOLS[:2], TOOLS[0]]})
    columns = {"task_text": sentences(60), "timestamp": days(60, 2), "release": release}
    measured = served_by_one_pin(episodes, offered=offered, **columns).measured
    assert (measured.tasks, measured.coverage) == (30, pytest.approx(30 / 31))
