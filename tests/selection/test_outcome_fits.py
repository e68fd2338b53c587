from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import norm

import sac_analysis as sac
from benchmarks.claims import conditions, robust, tuning_free
from sac_analysis.selection import noise
from sac_analysis.selection.outcome import pivotal_lam
from sac_analysis.selection.robust import suspect_rows
from sac_analysis.simulate.agents import simulate_choices, simulate_outcomes
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import Fit


@pytest.mark.parametrize("most_rows", [noise.MOST_ROWS, 1000])
def test_theoretical_lam_is_the_normal_quantile_however_strong_the_tools(most_rows, monkeypatch):
    monkeypatch.setattr(noise, "MOST_ROWS", most_rows)
    problem = simulate_outcomes(Scenario(tools=50, effect=20, noise=2), 3000).problem
    quantile = norm.ppf((1 + 0.95 ** (1 / 50)) / 2) * 2 * 0.5 / np.sqrt(3000)
    assert noise.theoretical_lam(problem) == pytest.approx(2 * quantile, rel=0.12)


def test_copies_of_a_task_are_no_new_evidence():
    problem = simulate_outcomes(Scenario(tools=30), 500).problem
    tasks = np.repeat(np.arange(500), 4)
    copied = replace(problem.take(tasks), tasks=tasks)
    assert noise.theoretical_lam(copied) == pytest.approx(noise.theoretical_lam(problem), rel=0.05)


def test_choice_noise_matches_the_gradient_between_logs():
    scenario = Scenario(tools=20, active=3, width=2)
    truth = simulate_choices(scenario, 10).truth
    fit = Fit(1.0, truth.support, truth.blocks, 20)
    problems = [simulate_choices(scenario, 400, seed, truth, size=2).problem for seed in range(150)]
    largest = [np.linalg.norm(gradient(problem, fit), axis=1).max() for problem in problems]
    expected = 2 * np.quantile(largest, 0.95)
    assert noise.noise_at(problems[0], fit).lam == pytest.approx(expected, rel=0.15)


def test_noise_and_intervals_cover():
    assert conditions.coverage(range(60)).min() >= 53 / 60  # the 1% quantile, at 95% coverage


@pytest.mark.parametrize("name", tuning_free.SCENARIOS)
def test_tuning_free_ignores_scale_and_nearly_matches_a_known_sigma(name):
    same, ratio = tuning_free.trial(tuning_free.SCENARIOS[name], 0)
    assert same
    assert ratio < 2


def test_tuning_free_minimises_the_square_root_objective():
    import cvxpy as cp

    problem = simulate_outcomes(Scenario(tools=12, active=2), 200).problem
    theta, baseline = cp.Variable(12), cp.Variable()
    root_loss = cp.norm(problem.reward - baseline - problem.used.toarray() @ theta) / np.sqrt(400)
    penalty = pivotal_lam(problem) / np.sqrt(2) * cp.norm1(theta)
    cp.Problem(cp.Minimize(root_loss + penalty)).solve()
    assert sac.fit_sqrt(problem).theta[:, 0] == pytest.approx(theta.value, abs=3e-3)


def test_rewards_without_noise_or_without_variation():
    simulated = simulate_outcomes(Scenario(tools=12, active=2, noise=0), 200)
    constant = replace(simulated.problem, reward=np.ones(200))
    for fit in (sac.fit_sqrt, lambda p: sac.fit_robust(p, noise.theoretical_lam(p))):
        assert fit(simulated.problem).theta == pytest.approx(simulated.truth.theta, abs=0.01)
        assert not len(fit(constant).support)


@pytest.mark.parametrize(
    ("share", "values"), [*robust.CORRUPTIONS.values(), (0.02, [1e6]), (0.08, [-20])]
)
def test_the_robust_fit_recovers_what_outliers_hide(share, values):
    plain, resistant = robust.trial(share, values, 0)
    assert resistant[0]
    assert plain[0] == (not share)


def test_only_corrupt_rows_are_suspect_not_those_of_a_rare_strong_tool():
    problem = simulate_outcomes(Scenario(tools=20, active=2), 1000).problem
    used, reward = problem.used.toarray(), problem.reward.copy()
    used = np.column_stack([used, np.arange(1000) < 15])
    reward[:15] += 30
    reward[500:510] = 100
    suspect = suspect_rows(replace(problem, used=csr_array(used), reward=reward), 0.06)
    assert np.flatnonzero(suspect).tolist() == [*range(500, 510)]


def test_a_choice_problem_is_refused():
    with pytest.raises(sac.SacError, match="OutcomeProblem"):
        sac.fit_sqrt(simulate_choices(Scenario(), 10).problem)
