from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import sac_analysis as sac
from benchmarks.claims import value as claims
from sac_analysis.diagnostics.value import cuts
from sac_analysis.diagnostics.value.gap import policy_gradients
from sac_analysis.report.markdown import document
from sac_analysis.report.pages.value import gap_section, sections
from tests import logs_by_hand as by_hand

TOOLS = [f"tool{number:02}" for number in range(12)]
EPISODES = by_hand.routine(TOOLS[:10], 60)
REWARD = np.random.default_rng(1).integers(4, size=60) / 3


@pytest.fixture(scope="module")
def study():
    columns = {"reward": REWARD, "cost": [0.01] * 60, "latency_ms": [2000] * 60}
    return sac.Study(by_hand.log(EPISODES, TOOLS, **columns), coverage=0.6, pins="tool09")


def cut_calls(study, size):
    """Each episode's calls outside the list that was ranked without it."""
    usage, lists = study.usage(), {}
    for fold in study.sweep().folds:
        lists |= dict.fromkeys(fold.tasks, (*usage.ids[fold.ranking.order[:size]], "tool09"))
    calls = zip(EPISODES, usage.task, strict=True)
    return np.array([sum(tool not in lists[task] for tool in tools) for tools, task in calls])


def test_the_replay_matches_a_count_by_hand(study):
    order = study.sweep().ranking.order
    for row in study.cuts().lists.itertuples():
        cut, kept = cut_calls(study, row.size), {*order[: row.size], 9}
        assert row.tools == len(kept)
        assert row.untouched == pytest.approx(np.mean(cut == 0))
        assert row.gap == pytest.approx(np.mean((cut > 0) * REWARD))
        assert (row.calls, row.seconds, row.cost) == pytest.approx(
            cut.mean() * np.array([1, 2, 0.01])
        )


def test_net_utility_is_reward_less_costs_at_the_prices(study):
    priced = study.replace(success_value=5, token_price=100, call_price=0.1, second_price=0.02)
    assert study.cuts() is priced.cuts()
    tokens, keep = study.log.tools["tokens"], study.keep()
    cut, per_call = cut_calls(study, keep.size), 0.1 + 2 * 0.02 + 0.01
    loaded = tokens[keep.tools].sum()
    prompts = 2500 + 3000 + 3500  # of the three turns, each with the definitions
    net = 5 * REWARD * (cut == 0) - per_call * (2 - cut) - 1e-4 * (prompts + 3 * loaded)
    assert priced.utility().lists["net"][study.cuts().chosen] == pytest.approx(net.mean())
    assert priced.utility().uncut == pytest.approx(
        5 * REWARD.mean() - 2 * per_call - 1e-4 * (prompts + 3 * tokens.sum())
    )


def test_a_cost_column_is_never_added_to_dollars_nor_shown_as_dollars(study):
    own = study.replace(token_price=3, cached_price=0.3)  # the assumed prices, in its currency
    spared = study.cuts().lists["cost"].to_numpy()
    assert own.utility().lists["saved"].to_numpy() == pytest.approx(
        study.utility().lists["saved"] + spared
    )
    assert spared.any()
    for priced, signed in ((study, True), (own, False)):
        page = document({title: step() for title, step in sections(priced).items()})
        assert ("$" in page) == signed


def test_dearer_tokens_make_the_best_list_shorter(study):
    uncut = len(study.cuts().lists)
    priced = [study.replace(token_price=price).utility() for price in np.geomspace(1, 1e6, 40)]
    best = [0 if at.unprofitable else uncut if at.best is None else at.best for at in priced]
    assert best == sorted(best, reverse=True)
    assert best[0] >= uncut - 1
    assert best[-1] == 0


def test_the_best_list_is_the_one_that_its_lambda_or_its_name_gives():
    episodes = [*by_hand.routine(TOOLS[:3], 1500), *[["tool10"], ["tool11"]] * 3]
    suite = by_hand.log(episodes, TOOLS, task_id=range(len(episodes)))
    study, seen = sac.Study(suite, coverage=0.6), set()
    for price in np.geomspace(1, 3000, 12):
        if best := study.replace(token_price=price).value().summary()["best"]:
            if best["lam"] is not None:
                kept = study.usage().ids[study.replace(lam=best["lam"]).keep().tools]
                assert sorted(kept) == sorted(best["ids"])
            assert best["tools"] == len(best["ids"]) > 0
            seen.add((best["tools"], best["lam"] is None))
    assert {(5, True), (3, False)} <= seen  # the path stops before the two rare tools


def test_tools_that_cost_more_than_they_earn_have_no_best_list(study):
    dear = study.replace(pins=(), token_price=1e6)
    assert dear.value().summary()["best"] is None
    assert "cost more than they earn" in repr(gap_section(dear.cuts(), dear.utility()))


def test_the_lowest_success_shown_is_the_lower_limit_rounded_down():
    """No episode of 100 is touched. Wilson's upper limit for 0 of 40 is z² / (40 + z²) = 8.8%."""
    study = sac.Study(by_hand.log([["a"]] * 100, reward=[1] * 99 + [0.0]))
    found = study.cuts()
    assert found.lowest_outcome == pytest.approx(0.99 - 1.96**2 / (40 + 1.96**2), abs=1e-4)
    lists = found.lists.assign(untouched_low=0.8951, gap_high=0.0949)
    metrics = repr(gap_section(replace(found, lists=lists), study.utility()).blocks[1])
    assert "89% to 100%" in metrics
    assert "as low as 89%" in metrics


def test_only_tools_on_offer_save_tokens():
    offered = pd.DataFrame({"team": ["x", "x", "y"], "tool": ["a", "idle", "a"]})
    log = by_hand.log([["a"]] * 8, ["a", "idle"], offered, team=list("xyyy") * 2)
    study = sac.Study(log, token_price=1e6)
    saved = study.utility().lists["saved"][study.cuts().chosen]
    assert saved == pytest.approx(2 * log.tools["tokens"][1] / 4)


def test_a_sample_of_tasks_widens_the_interval(study, monkeypatch):
    monkeypatch.setattr(cuts, "MOST_TASKS", 15)
    some = cuts.replay_cuts(study.usage(), study.sweep(), study.keep(), 0)
    widths = [(r.lists["gap_high"] - r.lists["gap_low"])[0] for r in (some, study.cuts())]
    assert (some.sampled, some.tasks) == (True, 15)
    assert widths[0] > 1.5 * widths[1]


def test_the_policy_gradient_matches_finite_differences(study):
    fit, references = study.sweep().ranking.path[12], study.design().problem().references

    def objective(scores):
        chance = log_softmax(np.append(scores, np.zeros(references)))
        each = [sum(chance[TOOLS.index(tool)] for tool in set(tools)) for tools in EPISODES]
        return np.mean((REWARD - REWARD.mean()) * each)

    scores = fit.theta[:, 0]
    slopes = [(objective(scores + h) - objective(scores - h)) / 2e-5 for h in 1e-5 * np.eye(12)]
    found = policy_gradients(study.design(), study.sweep(), 0)[12]
    assert found == pytest.approx(np.abs(slopes).max(), rel=1e-5)


def test_the_bound_is_theorem_3_and_says_when_it_is_empty(study):
    theory, keep = study.value().theory, study.keep()
    selected = study.sweep().ranking.entered[keep.index]
    assert theory.bound == pytest.approx(
        16 * theory.lipschitz * keep.lam * selected / theory.curvature
    )
    assert not theory.says_something
    assert replace(theory, outcome_range=2 * theory.bound).says_something


def test_the_intervals_cover():
    assert claims.run((15, 1.2), 60, 60).min() >= 53 / 60  # the 1% quantile, at 95% coverage
