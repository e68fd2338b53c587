from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import chisquare

from sac_analysis.errors import SacError
from sac_analysis.simulate.agents import catalog, simulate_choices, simulate_outcomes, traces
from sac_analysis.simulate.scenario import Scenario


@pytest.mark.parametrize("as_written", [False, True])
def test_sets_follow_the_gibbs_policy(as_written):
    drawn = simulate_choices(Scenario(6, 2, effect=0.3), 20_000, size=3, as_written=as_written)
    sets = [s for b in (range(4) if as_written else [3]) for s in combinations(range(6), b)]
    odds = np.exp([drawn.truth.theta[list(s)].sum() for s in sets])
    used = drawn.problem.used
    seen = Counter(tuple(row) for row in np.split(used.indices, used.indptr[1:-1]))
    assert chisquare([seen[s] for s in sets], 20_000 * odds / odds.sum()).pvalue > 0.01


@pytest.mark.parametrize("chances", [(0.5, 0.9, 0.2, 0.0), (0.3, 0.01, 0.02, 0.0)])
def test_tools_are_called_as_often_as_asked(chances):
    used = simulate_outcomes(Scenario(4, 1, frequencies=chances), 40_000).problem.used
    assert used.mean(axis=0) == pytest.approx(chances, abs=0.008)


def test_without_noise_the_reward_is_the_truth():
    drawn = simulate_outcomes(Scenario(30, 4, width=3, noise=0, pairs=2), 200)
    used, truth = drawn.problem.used.toarray(), drawn.truth
    together = np.column_stack([used[:, i] * used[:, j] for i, j in truth.pairs])
    blocks = used @ truth.theta + together @ truth.pair_blocks
    assert drawn.problem.reward == pytest.approx((blocks * drawn.problem.context).sum(axis=1))


def test_twins_contexts_and_belief_errors_have_the_stated_sizes():
    scenario = Scenario(20, 3, width=3, redundancy=0.7, belief_error=0.4)
    drawn = simulate_outcomes(scenario, 20_000)
    correlation = np.corrcoef(drawn.problem.used.toarray().T)
    assert correlation[drawn.truth.support, drawn.truth.twins] == pytest.approx(0.7, abs=0.02)
    assert abs(drawn.beliefs - drawn.true_beliefs).sum(axis=1) == pytest.approx(0.4)
    context = simulate_outcomes(Scenario(20, 3, width=3), 20_000).problem.context
    assert context.T @ context / 20_000 == pytest.approx(np.eye(3), abs=0.03)


def test_traces_hold_every_episode_and_mark_the_truth():
    drawn = simulate_outcomes(Scenario(32, 6, calls=1.5, active_servers=2, pairs=1), 300)
    tools, table = catalog(drawn.truth), traces(drawn)
    assert list(tools.index[tools["name"].str.startswith("TRUE")]) == list(drawn.truth.support)
    assert sum(server.startswith("TRUE") for server in set(tools["server"])) == 2
    assert table["episode_id"].nunique() == 300
    calls = table["tool"].value_counts().reindex(tools["name"], fill_value=0)
    assert list(calls) == list(drawn.problem.used.sum(axis=0))


@pytest.mark.parametrize(
    "wrong", [{"active": 200}, {"noise": np.nan}, {"calls": 256}, {"belief_error": 1}, {"pairs": 3}]
)
def test_a_scenario_that_cannot_be_is_refused(wrong):
    with pytest.raises(SacError, match=next(iter(wrong))):
        Scenario(**wrong)


def test_true_tools_are_never_rarer_than_asked():
    chances = (0.5, 0.009, 0.01, 0.009, 1.0, 0.0)
    scenario = Scenario(6, 2, frequencies=chances, rarest=0.01)
    assert list(simulate_outcomes(scenario, 5).truth.support) == [0, 2]
    with pytest.raises(SacError, match="Only 2 tools"):
        simulate_outcomes(Scenario(6, 3, frequencies=chances, rarest=0.01), 5)
