import numpy as np
import pytest

from benchmarks import solver_contestants as contestants
from benchmarks import solver_problems as problems
from benchmarks.solver_check import gradient_at
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem


@pytest.mark.parametrize("size", [1, 3, None])
def test_the_benchmarks_own_gradient_matches_enumeration(small, size):
    rng = np.random.default_rng(0)
    if size:
        data = problems.narrow(8, 14, 3, rng, size)
        problem = ChoiceProblem(data.context, data.used)
    else:
        problem = OutcomeProblem(*(data := problems.outcome(50, 40, 3, rng)))
    theta = rng.standard_normal((problem.n_tools, 3)) * (rng.random((problem.n_tools, 1)) < 0.5)
    expected = small.brute(problem, theta)[1]
    np.testing.assert_allclose(gradient_at(data, theta), expected, atol=1e-9)


def test_the_solver_and_its_plain_rival_find_one_path():
    data = problems.wide(1000, 20, 4, np.random.default_rng(0))
    lambdas = np.geomspace(0.1, 0.01, 5)
    ours, theirs = contestants.product(data, lambdas)(4), contestants.fista(data, lambdas)(4)
    assert ours.any()
    np.testing.assert_allclose(ours, theirs, atol=0.01)
