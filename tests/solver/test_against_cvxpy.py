import cvxpy as cp
import numpy as np
import pytest

from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.solver.path import fit_at, fit_grouped, fit_path, lambda_max

SERVERS = np.array(["mail", "shop", "mail", "files", "shop"])


def solve(small, problem, lam_server, lam_tool):
    """The optimum by cvxpy, and the objective as a function of θ."""
    theta = cp.Variable((problem.n_tools, problem.width))
    scores = problem.context @ theta.T
    called = cp.sum(cp.multiply(problem.used.toarray(), scores), axis=1)
    if isinstance(problem, OutcomeProblem):
        free = small.unpenalised(problem)
        losses = (problem.reward - called - free @ cp.Variable(free.shape[1])) ** 2 / 2
    else:
        rows = range(problem.n_rows)
        losses = cp.hstack([cp.log_sum_exp(small.sets_of(problem, t) @ scores[t]) for t in rows])
        losses -= called
    penalty = lam_tool * cp.sum(cp.norm(theta, axis=1))
    penalty += lam_server * sum(cp.norm(theta[name == SERVERS], "fro") for name in set(SERVERS))
    program = cp.Problem(cp.Minimize(problem.shares @ losses + penalty))
    least = program.solve(solver=cp.CLARABEL)
    best = theta.value

    def gap(fit):
        theta.value = fit.theta
        return problem.shares @ small.brute(problem, fit.theta)[0] + penalty.value - least

    return best, gap


def test_the_tool_penalty_agrees(problem, small):
    lam = 0.1 * lambda_max(problem)
    best, gap = solve(small, problem, 0, lam)
    assert abs(gap(fit_at(problem, lam))) < 1e-6
    tight = fit_at(problem, lam, tolerance=1e-8)
    assert tight.converged
    used = problem.used.toarray()  # Twin tools may share their effect in any way.
    np.testing.assert_allclose(used @ tight.theta, used @ best, atol=2e-3)


@pytest.mark.parametrize("kind", ["softmax", "offers", "outcome", "task-model", "signed"])
@pytest.mark.parametrize(("server", "tool"), [(0.3, 0.1), (0.3, 0), (0.02, 0.2)])
def test_the_server_penalty_agrees(small, kind, server, tool):
    problem = small.make(kind)
    top = lambda_max(problem)
    best, gap = solve(small, problem, server * top, tool * top)
    fit = fit_grouped(problem, SERVERS, server * top, tool * top)
    assert fit.converged
    assert abs(gap(fit)) < 2e-6
    np.testing.assert_allclose(fit.theta, best, atol=5e-3)
    assert fit.support.tolist() == np.flatnonzero(np.linalg.norm(best, axis=1) > 1e-4).tolist()


def test_a_path_with_servers_starts_where_the_first_server_enters(small):
    problem, settings = small.make("sets"), {"servers": SERVERS, "server_ratio": 2.0}
    top = lambda_max(problem, **settings)
    above, below, last = fit_path(problem, top * np.array([1.001, 0.99, 0.1]), **settings)
    assert len(above.support) == 0 < len(below.support)
    assert abs(solve(small, problem, 2 * last.lam, last.lam)[1](last)) < 2e-6
