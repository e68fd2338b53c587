import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr, softmax

import sac_analysis as sac
from benchmarks.claims import lab as claims
from sac_analysis.simulate.agents import contexts, simulate_outcomes
from sac_analysis.simulate.lab import growth
from sac_analysis.simulate.lab.bounds import World, check_bounds
from sac_analysis.simulate.lab.needs import USUAL, episodes_needed, first_guess
from sac_analysis.simulate.lab.recovery import Experiment, trace_curve
from sac_analysis.simulate.scenario import Scenario


@pytest.mark.parametrize("guess", [20, 1000, 3000])
def test_a_known_curve_is_found_from_any_guess(guess):
    def trial(episodes, rng):
        return int(rng.random() < ndtr(4 * np.log(episodes / 1000))), 0

    curve = trace_curve(trial, 1, guess, 10_000, runs=100, seed=0)
    assert curve.episodes_for(0.9) == pytest.approx(1000 * np.exp(1.2816 / 4), rel=0.07)


def test_the_formula_agrees_with_the_fit():
    experiment = Experiment(Scenario(20, 3, effect=0.4, calls=4))
    episodes = first_guess(experiment)[1]
    assert claims.recovery_at(experiment, episodes, 30) > 0.75
    assert claims.recovery_at(experiment, episodes / 2, 20) < 0.3


def test_a_twin_that_is_always_there_cannot_be_told_apart(monkeypatch):
    monkeypatch.setattr("sac_analysis.simulate.lab.needs.MOST_EPISODES", 500)
    need = episodes_needed(Experiment(Scenario(20, 5, redundancy=1)), 4, 0)
    assert (need.basis, need.episodes) == ("at least", 500)


@pytest.mark.parametrize("change", [{"tools": 10**6, "noise": 1e-9}, {"effect": 1e-6}])
def test_a_log_too_large_to_simulate_is_calculated(change):
    scenario = replace(USUAL, **change)
    need = episodes_needed(Experiment(scenario), 4, 0)
    assert need.basis == "calculated"
    assert need.episodes > scenario.tools / scenario.calls  # a tool has to be tried


def test_curves_coincide_only_where_tools_are_tried_often():
    small, large = growth.transitions((64, 512), 12, 0)
    assert small.halfway / small.unit == pytest.approx(large.halfway / large.unit, rel=0.3)
    (seldom,) = growth.transitions((512,), 6, 0, calls=5)
    assert seldom.halfway > 6 * large.halfway


def test_dense_error_grows_and_sparse_error_barely_does():
    errors = growth.errors((16, 256), 8, 0)
    rise = errors.iloc[1] / errors.iloc[0]
    assert rise["dense"] > 12 and rise["sparse"] < 3
    assert errors["dense"].iloc[1] == pytest.approx(4 * 0.25**2 * 256 / (1000 - 256), rel=0.15)


def test_ridge_solves_its_normal_equations():
    problem = simulate_outcomes(Scenario(30), 20).problem
    x = problem.used.toarray() - problem.used.mean(axis=0)
    exact = np.linalg.solve(x.T @ x + 2 * np.eye(30), x.T @ problem.reward)
    assert growth.ridge(problem, 2) == pytest.approx(exact, abs=1e-3)


def test_the_value_is_what_an_agent_with_a_filter_earns():
    world, n, rng = World(tools=10, gamma=0.8), 20_000, np.random.default_rng(0)
    first, belief, total = rng.random(n) < 0.5, np.full(n, 0.5), 0
    for step in range(35):
        said = np.where(first == (rng.random(n) < 0.75), 0.75, 0.25)
        belief = belief * said / (belief * said + (1 - belief) * (1 - said))
        acted = belief + np.where(belief <= 0.5, 0.1, -0.1)
        policy = softmax(contexts(np.column_stack([acted, 1 - acted])) @ world.truth.theta.T, 1)
        tool = (policy.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)
        suits = np.array([(tool < 4) & (tool % 2 == kind) for kind in (0, 1)])
        hit, renewal = np.where(first, *suits), np.where(suits, 0.5, 0.1)
        total += 0.8**step * hit.mean()
        first = np.where(rng.random(n) < np.where(hit, 0.5, 0.1), rng.random(n) < 0.5, first)
        belief = belief * (1 - renewal[0] / 2) + (1 - belief) * renewal[1] / 2
    assert world.value(world.truth.theta, 0.2) == pytest.approx(total, abs=0.02)


def test_the_policy_gradient_is_the_value_s_slope():
    world = World(tools=8)
    theta, move = world.truth.theta, 1e-5 * np.random.default_rng(0).standard_normal((8, 2))
    slope = (world.value(theta + move) - world.value(theta - move)) / 2
    assert np.vdot(world.value_gradient(theta), move) == pytest.approx(slope, rel=1e-5)


def test_the_gap_is_linear_in_belief_error_and_within_its_bounds():
    bounds = check_bounds(World(), 3, 0)
    assert bounds.exponent == pytest.approx(1, abs=0.1)
    assert all(sides.held == 1 and sides.ratio > 1 for sides in bounds.sides)
    assert bounds.tolerated_error > bounds.safe_error.max()


def test_theorem_5_fails_for_a_policy_on_a_knife_s_edge():
    # Each step is right 55% of the time, then 45%; the bound allows half of the error of 0.11.
    assert claims.knife_edge_ratio() == pytest.approx(0.055 / 0.1, rel=0.01)


def test_the_command_gives_the_same_answer_as_text_and_as_json(sac_command):
    options = ("lab", "--tools", 20, "--active", 2, "--kinds", 1, "--runs", 4)
    episodes = json.loads(sac_command(*options, "--json")[1])["episodes"]
    assert f"About {float(f'{episodes:.2g}'):.0f} episodes" in sac_command(*options)[1]
    code, _, error = sac_command("lab", "--tools", 8)
    assert code == 2 and "active must be" in error


def test_a_saved_log_shows_its_truth_and_can_be_imitated(sac_command):
    options = ("--tools", 24, "--active", 2, "--kinds", 1, "--calls", 8, "--pairs", 1)
    name = json.loads(sac_command("lab", *options, "--save", 800, "--json")[1])["dataset"]
    study = sac.Study(sac.read(name))
    (pair,) = study.pairs().together
    assert all("TRUE_tool" in tool and "pairs_with" in tool for tool in pair.ids)
    assert all(effect.server.startswith("TRUE") for effect in study.server_outcomes().effects)
    like = study.like_my_log()
    assert like.frequencies == pytest.approx([1 / 3] * 24, abs=0.06)
    assert "Your log has 800 episodes" in sac_command("lab", name, "--effect", 0.01)[1]
