from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, logit

import sac_analysis as sac
from benchmarks.claims import conditions as claims
from sac_analysis.diagnostics.conditions.beta_min import choice_beta_min
from sac_analysis.diagnostics.conditions.curvature import _dominant_tools, curvature, project
from sac_analysis.diagnostics.conditions.geometry import geometry
from sac_analysis.diagnostics.conditions.incoherence import incoherence
from sac_analysis.simulate.agents import simulate_choices, simulate_outcomes
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at


def correlated(seed, rows, tools, width):
    """A problem whose tools go together, a fit on its first two, and its Hessian by definition."""
    rng = np.random.default_rng(seed)
    used = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, tools)) > rng.normal(size=(rows, tools))
    context = np.column_stack([np.ones(rows), rng.normal(size=(rows, width - 1))])
    design = (used[:, :, None] * context[:, None]).reshape(rows, -1)
    design -= context @ np.linalg.lstsq(context, design)[0]
    problem = sac.OutcomeProblem(context, csr_array(used), rng.normal(size=rows))
    fit = Fit(0.1, np.arange(2), rng.normal(size=(2, width)), tools)
    return problem, fit, design.T @ design / rows


@pytest.mark.parametrize("tools", [12, 600])
def test_incoherence_is_the_matrix_formula_at_width_one(tools):
    problem, fit, hessian = correlated(0, 80, tools, 1)
    rows = hessian[2:, :2] @ np.linalg.inv(hessian[:2, :2])
    found = incoherence(geometry(problem, fit))
    assert found.low == found.high == pytest.approx(abs(rows).sum(axis=1).max())
    assert found.at_fit == pytest.approx(abs(rows @ np.sign(fit.blocks[:, 0])).max())
    assert found.mimics[0].tool == 2 + abs(rows).sum(axis=1).argmax()


@pytest.mark.parametrize(("tools", "references"), [(20, 0), (20, 15), (5000, 0)])
def test_choice_incoherence_has_its_closed_form(tools, references):
    problem = simulate_choices(Scenario(tools=tools, active=3), 600).problem
    problem = replace(problem, references=references)
    fit = fit_at(problem, 0.05)
    found, k = sac.diagnose(problem, fit), len(fit.support)
    assert found.incoherence.low == pytest.approx(k / (tools + references - k))
    assert found.incoherence.high == pytest.approx(found.incoherence.low)
    assert found.beta_min.status == "holds"


@pytest.mark.parametrize("seed", range(3))
def test_incoherence_bracket_holds_the_brute_force_value(seed):
    problem, fit, hessian = correlated(seed, 60, 5, 2)
    rows = (hessian[4:, :4] @ np.linalg.inv(hessian[:4, :4])).reshape(3, 2, 4)
    a, b = np.reshape(np.meshgrid(*[np.linspace(0, 2 * np.pi, 300)] * 2), (2, -1))
    brute = np.linalg.norm(rows @ [np.cos(a), np.sin(a), np.cos(b), np.sin(b)], axis=1).max()
    found = incoherence(geometry(problem, fit))
    assert found.low == pytest.approx(brute, rel=1e-3)
    assert brute <= found.high


@pytest.mark.parametrize(("seed", "tools", "width"), [(0, 6, 1), (1, 14, 1), (2, 4, 2)])
def test_curvature_bracket_holds_the_brute_force_value(seed, tools, width):
    problem, fit, hessian = correlated(seed, 40, tools, width)

    def room(v):
        norms = np.linalg.norm(v.reshape(-1, width), axis=1)
        return 3 * norms[:2].sum() - norms[2:].sum()

    def quotient(v):
        value = v @ hessian @ v / (v @ v)
        return value, 2 * (hessian @ v - value * v) / (v @ v)

    starts = np.random.default_rng(seed).normal(size=(12, len(hessian)))
    cone = {"type": "ineq", "fun": room}
    ends = [minimize(quotient, v, jac=True, constraints=cone, tol=1e-10) for v in starts]
    brute = min(end.fun for end in ends if room(end.x) > -1e-6)
    found = curvature(geometry(problem, fit))
    assert 0 < found.low <= brute * (1 + 1e-6)
    assert found.high == pytest.approx(brute, rel=0.02)
    assert found.high <= np.linalg.eigvalsh(hessian[: 2 * width, : 2 * width])[0]


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 3))
def test_projection_lands_on_the_nearest_point_of_the_cone(seed, k, q):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(12 * q, 30)) * np.repeat([0.2] * k + [1] * (12 - k), q)[:, None]
    moved = project(points, k, q)
    norms = np.linalg.norm(moved.reshape(12, q, -1), axis=1)
    assert (norms[k:].sum(axis=0) <= 3 * norms[:k].sum(axis=0) + 1e-9).all()
    distances = np.linalg.norm(points[:, :, None] - moved[:, None], axis=0)
    assert (distances.diagonal() <= distances.min(axis=1) + 1e-9).all()


def test_tools_that_are_always_called_together_are_a_finding():
    problem, fit, _ = correlated(0, 200, 6, 1)
    problem = claims.with_column(problem, 1, problem.used.toarray()[:, 0])
    found = sac.diagnose(problem, fit)
    assert found.statuses == ("fails", "undecided", "fails")
    assert (found.curvature.high, found.curvature.singular) == (0, True)
    assert (found.curvature.pairs[0].tools, found.curvature.pairs[0].together) == ((0, 1), 1)


def test_a_tool_that_every_episode_calls_is_blamed_alone():
    problem, fit, _ = correlated(0, 200, 6, 1)
    assert sac.diagnose(claims.with_column(problem, 1, 1), fit).curvature.tools == (1,)


def test_context_columns_that_sum_to_zero_are_no_fault_of_a_tool():
    problem = simulate_outcomes(Scenario(tools=20, active=3, width=2), 1000).problem
    doubled = replace(problem, context=problem.context @ [[1, 0, 0], [0, 0.5**0.5, -(0.5**0.5)]])
    plain, found = (sac.diagnose(p, fit_at(p, 0.06)) for p in (problem, doubled))
    assert found.statuses == ("holds", "holds", "holds")
    assert found.incoherence.high == pytest.approx(plain.incoherence.high)
    assert found.beta_min.effects.signed == pytest.approx(plain.beta_min.effects.signed)
    assert found.beta_min.detectable == pytest.approx(plain.beta_min.detectable, rel=0.01)


def test_an_empty_support_has_no_conditions_but_a_detectable_effect():
    problem = simulate_outcomes(Scenario(tools=20, active=0), 400).problem
    found = sac.diagnose(problem, fit_at(problem, 0.2))
    assert set(found.statuses) == {"not_applicable"}
    # A tool that half of the episodes call has a curvature of a quarter.
    assert found.beta_min.detectable == pytest.approx(4 * (0.2 + found.noise.lam / 2), rel=0.01)


def test_debiased_effects_are_least_squares():
    simulated = simulate_outcomes(Scenario(tools=20, active=3), 500)
    problem, true = simulated.problem, simulated.truth.support
    design = np.column_stack([problem.used[:, true].toarray(), problem.context])
    effects = sac.diagnose(problem, fit_at(problem, 0.1)).beta_min.effects
    assert effects.signed == pytest.approx(np.linalg.lstsq(design, problem.reward)[0][:3])


def test_the_signed_effect_is_the_one_where_the_tool_is_called():
    rng = np.random.default_rng(0)
    kind = rng.uniform(-1, 1, 2000)
    used = np.column_stack([kind > 0.5, np.ones(2000)]) * (rng.random((2000, 2)) < 0.5)
    reward = used[:, 0] * (1 - 4 * kind) + rng.normal(0, 0.1, 2000)
    problem = sac.OutcomeProblem(np.column_stack([np.ones(2000), kind]), csr_array(used), reward)
    effects = sac.diagnose(problem, fit_at(problem, 0.02)).beta_min.effects
    assert effects.signed == pytest.approx([1 - 4 * 0.75], abs=0.05)


def test_a_blend_that_is_selected_in_place_of_the_true_tools_is_doubted():
    simulated = simulate_outcomes(Scenario(tools=30, active=3, calls=3), 1500)
    problem, true = simulated.problem, simulated.truth.support
    blend = np.setdiff1d(range(30), true)[0]
    problem = claims.with_column(problem, blend, problem.used[:, true].sum(axis=1) > 0)
    found = sac.diagnose(problem, fit_at(problem, 0.12))
    assert found.statuses[1:] == ("holds", "undecided")
    assert (found.beta_min.tools, set(found.beta_min.rivals)) == ((blend,), set(true))


def test_the_witness_passes_for_the_true_set_and_names_what_another_lacks():
    simulated = simulate_outcomes(Scenario(tools=20, active=3), 1000)
    fit = fit_at(simulated.problem, 0.1)
    short = replace(fit, support=fit.support[:2], blocks=fit.blocks[:2])
    assert sac.diagnose(simulated.problem, fit).witness.status == "holds"
    found = sac.diagnose(simulated.problem, short).witness
    assert (found.status, found.tools) == ("fails", (fit.support[2],))
    assert found.closest > 1


def test_a_tool_enters_the_choice_model_just_past_the_detectable_odds():
    def problem(share):
        shares = np.array([0.5, 0.3, share, *np.full(40, (0.2 - share) / 40)])
        return sac.ChoiceProblem(np.ones((43, 1)), np.eye(43), weights=shares, references=100)

    fit = fit_at(problem(0), 0.02)
    least = choice_beta_min(problem(0), fit, fit.support, 1.0, noise_lam=0).detectable
    zero = 1 / (np.exp(fit.blocks).sum() + 141)
    for factor in (0.98, 1.02):
        found = fit_at(problem(expit(logit(zero) + factor * least)), 0.02)
        assert (2 in found.support) == (factor > 1)


def test_incoherence_error_is_that_of_a_regression_slope():
    scenario = Scenario(tools=6, active=1, redundancy=0.6)
    problems = [simulate_outcomes(scenario, 400, seed).problem for seed in range(4)]
    errors = [
        sac.diagnose(problem, fit_at(problem, 0.15)).incoherence.error for problem in problems
    ]
    assert np.mean(errors) == pytest.approx(np.sqrt((1 - 0.6**2) / 400), rel=0.25)


@pytest.mark.parametrize("name", claims.PLANTED)
def test_each_condition_blames_what_was_planted(name):
    assert claims.planted(claims.PLANTED[name], range(2)) == (1, 2)


def test_the_conditions_predict_a_right_selection():
    right = {"all hold": [], "one fails": []}
    for (_, finding), scores in claims.predictions(range(8)).items():
        right.get(finding, []).extend(scores[:, 0])
    assert np.mean(right["all hold"]) >= 0.75 > 0.25 > np.mean(right["one fails"])


def test_lanczos_and_the_dense_eigensolver_give_the_same_curvature(monkeypatch):
    rng = np.random.default_rng(0)
    context = np.column_stack([np.ones(400), rng.standard_normal((400, 2))])
    problem = sac.OutcomeProblem(context, rng.random((400, 30)) < 0.2, rng.standard_normal(400))
    shape = geometry(problem, sac.fit_path(problem)[8])
    dense = curvature(shape)
    monkeypatch.setattr("sac_analysis.diagnostics.conditions.curvature._DENSE", 5)
    found = curvature(shape)
    assert shape.k > 4
    assert (found.kept, found.high) == pytest.approx((dense.kept, dense.high), rel=1e-3)
    assert curvature(shape, bounds=False).kept == found.kept


def test_a_curvature_that_rounds_below_zero_still_blames_the_flat_tool():
    shape = SimpleNamespace(matrix=np.diag([-4e-16, -4e-16, 0]), width=1, tools=np.array([7, 8, 9]))
    assert _dominant_tools(shape, np.array([1.0, 0])) == [7]
