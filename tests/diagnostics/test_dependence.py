"""The diagnostics on traffic whose episodes share users, days or requests."""

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from benchmarks.claims import dependence as claims
from benchmarks.claims.traffic import habits, retries, schedules
from tests import logs_by_hand as by_hand

USER = np.arange(400) % 10
OWN_TOOL = [["shared"] if n // 10 % 2 else [f"own{user}"] for n, user in enumerate(USER)]


@pytest.fixture(scope="module")
def ten_users():
    """Half of each user's episodes call a tool that nobody else does."""
    return sac.Study(by_hand.log(OWN_TOOL, user_id=USER, x_1=np.arange(400) // 10 % 2))


def trials(trial):
    shapes = [habits] * 4 + [retries, schedules]
    return pd.DataFrame([trial(shape, seed) for seed, shape in enumerate(shapes)]).astype(float)


@pytest.mark.parametrize("trial", [claims.value_trial, claims.belief_trial])
def test_intervals_cover_and_are_not_too_wide(trial):
    found = trials(trial)
    assert (found.iloc[:, :2] != 1).to_numpy().sum() <= 1  # a refused log is a miss too
    assert found.iloc[:, 2].mean() < 0.3


def test_only_a_harmful_tool_is_flagged():
    false, selected, harmful = trials(claims.flags_trial).sum()
    assert false + selected == 0
    assert harmful >= 4


def test_value_and_belief_are_for_new_users(ten_users):
    replay, routing = ten_users.cuts(), ten_users.belief().routing
    assert replay.held_out == routing.unit == "user"
    assert replay.lists["untouched"].iloc[-1] == pytest.approx(0.5)
    assert routing.reachable == pytest.approx(0.5)
    assert ten_users.replace(same_users=True).cuts().lists["untouched"].iloc[-1] == 1


def test_belief_is_tested_on_later_periods_as_the_verdict_is():
    """Half the work needs a tool that is new every 3 days. Days either side of it would know it."""
    day = np.arange(560) // 20
    episodes = [["shared"] if n % 2 else [f"project{d // 3}"] for n, d in enumerate(day)]
    times = pd.Timestamp("2026-03-02", tz="UTC") + pd.to_timedelta(np.arange(560) / 20, "D")
    study = sac.Study(by_hand.log(episodes, timestamp=times, x_1=np.arange(560) % 2))
    routing = study.belief().routing
    assert routing.unit == study.keep().held_out == "period"
    assert routing.low.iloc[0, 0] <= 0.5 <= routing.reachable < 0.6


def test_value_allows_for_the_next_period_being_unlike_the_last_four():
    """In each of those, 0, 10, 0 and 30 of 100 episodes call a tool of their own."""
    new = np.concatenate([np.arange(100) % 10 < tenths for tenths in (0, 0, 0, 0, 0, 1, 0, 3)])
    episodes = [[f"new{n}" if is_new else "usual"] for n, is_new in enumerate(new)]
    times = pd.Timestamp("2026-03-02", tz="UTC") + pd.to_timedelta(np.arange(800) * 0.06, "D")
    study = sac.Study(by_hand.log(episodes, timestamp=times))
    replay = study.cuts()
    low, variance = replay.lists["untouched_low"][replay.chosen], 0.02  # of 1, 0.9, 1 and 0.7
    assert low == pytest.approx(0.9 - 3.182 * np.sqrt(1.25 * variance - 0.09 / 100), abs=1e-3)
    assert low < study.keep().coverage.low  # which is one-sided


def test_halves_are_of_users(ten_users):
    stability = ten_users.stability()
    own = np.char.startswith(ten_users.usage().ids.astype(str), "own")
    assert stability.probability[own].max() == pytest.approx(0.5)
    assert "halves of the users" in stability.sentence


def test_a_tool_of_two_users_is_weak_evidence_and_one_of_all_is_not():
    episodes = [["shared"] if n // 10 % 2 else [f"own{user // 2}"] for n, user in enumerate(USER)]
    study = sac.Study(by_hand.log(episodes, user_id=USER))
    found = study.choice_conditions()
    assert set(study.usage().ids[list(found.beta_min.tools)]) == {f"own{k}" for k in range(5)}
    assert found.noise.tasks < 40


def test_a_scheduled_prompt_weighs_as_much_as_its_traffic():
    job = np.arange(200) % 4 > 0
    own = [chr(97 + n % 26) * (n // 26 + 2) for n in range(200)]
    texts = np.where(job, "run the nightly report", own).tolist()
    episodes = [["report"] if j else [f"rare{n}"] for n, j in enumerate(job)]
    study = sac.Study(by_hand.log(episodes, task_text=texts, reward=np.arange(200) % 4 != 1))
    assert study.cuts().lists["untouched"].iloc[-1] == pytest.approx(0.75)
    assert study.cuts().outcome == pytest.approx(0.75)
    once = study.repeatability().outcomes.pass_k[0]
    assert once.estimate == pytest.approx(2 / 3)
    assert 0.1 < once.high - once.low < 0.2  # as for 150 runs


@pytest.mark.parametrize(("failing", "flagged"), [(USER < 3, False), (np.arange(400) < 120, True)])
def test_errors_of_a_few_users_do_not_flag_a_tool(failing, flagged):
    log = by_hand.log([["a", "b", "c", "d"]] * 400, user_id=USER, tool_error=failing)
    assert bool(sac.Study(log).flags().by_tool) == flagged
