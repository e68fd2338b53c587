from dataclasses import replace
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse import csr_array

import sac_analysis as sac
from benchmarks.claims import pairs as claims
from sac_analysis.selection import pairs as pair_search
from sac_analysis.simulate.agents import simulate_choices, simulate_outcomes
from sac_analysis.simulate.scenario import Scenario


def test_planted_pairs_are_found_among_a_thousand_tools():
    rates = claims.planted(Scenario(1000, 4, pairs=2, calls=100), 4000, seeds=1)
    assert (rates["All found"], rates["A false pair"], rates["Heredity"]) == (1, 0, 1)


def test_the_gain_s_interval_covers():
    rates = claims.planted(Scenario(12, 6, pairs=3), 300, seeds=20)
    assert 0.88 <= rates["Interval covers"] < 1


@pytest.mark.parametrize("draw", claims.NO_PAIRS.values())
def test_no_pair_is_made_up(draw):
    assert claims.false_alarms(draw, 8) == 0


def test_the_fit_is_the_optimum_over_all_pairs():
    problem = simulate_outcomes(Scenario(6, 3, pairs=1, calls=2.5), 200, 1).problem
    fit, x = sac.fit_pairs(problem), problem.used.toarray()
    pairs, unit = list(combinations(range(6), 2)), x / x.std(axis=0)
    own, copies = cp.Variable(6), cp.Variable((len(pairs), 3))
    columns, to_tools = [], np.zeros((6, len(pairs), 3))
    for place, (i, j) in enumerate(pairs):
        base, product = np.column_stack([np.ones(200), x[:, i], x[:, j]]), x[:, i] * x[:, j]
        through = np.linalg.lstsq(base, product)[0]
        left = product - base @ through
        columns += [unit[:, i], unit[:, j], left / left.std()]
        to_tools[[i, j], place, [0, 1]] = 1 / x.std(axis=0)[[i, j]]
        to_tools[[i, j], place, 2] = -through[1:] / left.std()
    predicted = cp.Variable() + unit @ own + np.column_stack(columns) @ cp.vec(copies, "C")
    penalty = cp.norm1(own) + np.sqrt(3) * cp.sum(cp.norm(copies, axis=1))
    loss = cp.sum_squares(problem.reward - predicted) / 400
    cp.Problem(cp.Minimize(loss + fit.main.lam * penalty)).solve(cp.CLARABEL)
    entered = [p for p, copy in zip(pairs, copies.value, strict=True) if abs(copy).max() > 1e-3]
    assert sorted(fit.candidates) == entered != []
    theta = own.value / x.std(axis=0) + (to_tools * copies.value).sum(axis=(1, 2))
    assert fit.main.theta[:, 0] == pytest.approx(theta, abs=2e-3)


@pytest.mark.parametrize("scale", [1e-4, -1, 1e4])
def test_the_reward_s_unit_does_not_matter(scale):
    drawn = simulate_outcomes(Scenario(30, 4, pairs=2), 400)
    fit = sac.fit_pairs(replace(drawn.problem, reward=scale * drawn.problem.reward + 3))
    assert fit.pairs == list(drawn.truth.pairs)


def test_blocks_that_depend_on_the_context_are_exact_without_noise():
    drawn = simulate_outcomes(Scenario(20, 4, width=3, pairs=2, noise=0), 500)
    blocks = [found.block for found in sac.fit_pairs(drawn.problem).interactions]
    assert np.array(blocks) == pytest.approx(drawn.truth.pair_blocks, abs=1e-5)


def test_tools_that_are_worthless_alone_are_found_by_a_partial_search(monkeypatch):
    monkeypatch.setattr(pair_search, "MOST_VISITS", 200_000)
    rng = np.random.default_rng(0)
    used = rng.random((500, 100)) < 0.4
    reward = (used[:, 90] & used[:, 7]) + 1.0 * (used[:, 90] & used[:, 50]) + rng.random(500)
    fit = sac.fit_pairs(sac.OutcomeProblem(np.ones((500, 1)), csr_array(used), reward))
    assert (fit.pairs, fit.complete, fit.tested) == ([(7, 90), (50, 90)], False, 4950)


def test_memory_grows_with_the_tools_and_not_with_their_square(monkeypatch):
    monkeypatch.setattr(pair_search, "MOST_VISITS", 2_000_000)
    claims.peak_bytes(20, 60)  # compiles
    assert claims.peak_bytes(4000, 60) < min(5 * claims.peak_bytes(1000, 60), 4 * 4000**2)


@pytest.mark.parametrize(
    ("used", "reward"),
    [([[1]], [1]), (np.zeros((30, 3)), range(30)), (np.ones((30, 2)), range(30)),
     (np.eye(2)[np.arange(40) % 2], np.full(40, 7))],
)  # fmt: skip
def test_logs_with_nothing_to_find(used, reward):
    problem = sac.OutcomeProblem(np.ones((len(reward), 1)), csr_array(used), reward)
    assert sac.fit_pairs(problem).pairs == []


def test_choices_are_refused():
    with pytest.raises(sac.SacError, match="OutcomeProblem"):
        sac.fit_pairs(simulate_choices(Scenario(10, 2), 20).problem)
