import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import sac_analysis as sac
from sac_analysis.diagnostics.conditions.on_problem import witness
from sac_analysis.simulate.agents import simulate_outcomes
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.path import fit_at
from tests.logs_by_hand import log


def test_pulls_on_outcomes_match_the_closed_form_of_the_fit_on_the_set_alone():
    simulated = simulate_outcomes(Scenario(tools=8, active=3, redundancy=0.6), 1000)
    problem, true, lam = simulated.problem, simulated.truth.support, 0.05
    fit, given = fit_at(problem, lam), true[:2]
    calls = problem.used.toarray() - problem.used.mean(axis=0)
    inside, signs = calls[:, given], np.sign(fit.theta[given, 0])
    theta = np.linalg.solve(inside.T @ inside, inside.T @ problem.reward - 1000 * lam * signs)
    pulls = abs(calls.T @ (problem.reward - inside @ theta)) / 1000 / lam
    found = sac.diagnose(problem, fit, tools=given).witness
    outside = np.setdiff1d(range(8), given)
    assert found.pulls == pytest.approx(dict(zip(outside, pulls[outside], strict=True)), abs=0.01)
    assert (found.status, found.tools[0], found.vanished) == ("fails", true[2], ())
    assert found.closest == pytest.approx(pulls[true[2]], abs=0.01)


def test_pulls_on_choices_keep_the_other_tools_on_offer():
    shares, lam = np.array([0.5, 0.3, 0.15, 0.05]), 0.02
    used = np.repeat(np.eye(4), (200 * shares).astype(int), axis=0)
    problem = sac.ChoiceProblem(np.ones((200, 1)), used, references=12)

    def scores(theta):
        return np.concatenate([[theta[0], 0, theta[1]], np.zeros(13)])

    def objective(theta):
        return logsumexp(scores(theta)) - shares[[0, 2]] @ theta + lam * theta.sum()

    pulls = abs(softmax(scores(minimize(objective, [1, 1]).x))[:4] - shares) / lam
    found = witness(problem, fit_at(problem, lam), 0, tools=[2, 0])
    assert found.pulls == pytest.approx({1: pulls[1], 3: pulls[3]}, abs=0.01)


def test_a_supplied_set_holds_if_true_and_names_an_idle_member():
    simulated = simulate_outcomes(Scenario(tools=20, active=3), 1000)
    problem, true = simulated.problem, simulated.truth.support
    fit, idle = fit_at(problem, 0.1), np.setdiff1d(range(20), true)[0]
    assert witness(problem, fit, 0, tools=true).status == "holds"
    found = witness(problem, fit, 0, tools=[*true, idle])
    assert (found.status, found.vanished, found.closest < 1) == ("fails", (idle,), True)
    for tools in ([], [20], [-1], ["a"], [0.5]):
        with pytest.raises(sac.SacError, match="column numbers"):
            witness(problem, fit, 0, tools=tools)


def test_a_study_takes_the_set_by_name():
    episodes = [["s/a"], ["s/b"]] * 100 + [["s/c"]]
    study = sac.Study(log(episodes, reward=[1, 0.6] * 100 + [0.8]), lam=0.1)
    assert study.witness(["a", "b"])["status"] == "holds"
    found = study.witness("s/[ac]")
    assert (found["status"], list(found["vanished"])) == ("fails", ["s/c"])
    assert found["pulls"]["s/b"] > 1
    assert study.witness("c", "outcome")["status"] == "fails"
    with pytest.raises(sac.SacError, match="one or more"):
        study.witness([])
