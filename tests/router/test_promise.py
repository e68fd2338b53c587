"""The router's cut-off and promise, where episodes depend on each other."""

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from benchmarks.claims import router as claims
from sac_analysis.report.pages.router import questions, router_section, summary_section
from tests.logs_by_hand import days, log, sentences

TOOLS = [f"shop/t{n}" for n in range(4)]


@pytest.mark.parametrize("kind", ["habits", "turnover"])
def test_new_users_and_the_next_week_are_not_overpromised(kind):
    found = claims.on_traffic(kind, seeds=2, episodes=300, fresh=150)
    assert found["below the promise"] == 0 and found["mean coverage"] > 0.88


def test_steady_traffic_keeps_a_useful_promise_and_says_what_it_covers():
    fit = claims.traffic_study("steady", 400, seed=0).router_fit()
    assert fit.router.measured.low > 0.8 and fit.router.measured.tools_shown < 30
    assert "of next week's episodes from users like these 10." in summary_section(fit).answer
    assert not questions(fit)


def test_the_same_users_need_fewer_tools_than_new_ones():
    study = claims.traffic_study("habits", 400, seed=0)
    new, same = study.router_fit(), study.replace(same_users=True).router_fit()
    assert same.router.measured.tools_shown < 0.7 * new.router.measured.tools_shown
    assert (new.limited_by, list(questions(new))) == ("user", ["same_users"])
    assert "from the same users" in summary_section(same).answer


def test_short_traffic_promises_nothing_until_it_is_said_to_be_typical():
    past = claims.generated(100, np.random.default_rng(0))
    study = sac.Study(
        sac.read(past.assign(timestamp=days(100, 2)[pd.factorize(past["episode_id"])[0]]))
    )
    fit = study.router_fit()
    assert (fit.router.measured.low, fit.router.measured.obstacle) == (0, "short_log")
    assert "no coverage is promised" in summary_section(fit).answer
    assert "--typical" in str(router_section(fit)) and "--typical" not in str(summary_section(fit))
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
