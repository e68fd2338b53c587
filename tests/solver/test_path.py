import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from sac_analysis import progress
from sac_analysis.errors import Cancelled, SacError
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem
from sac_analysis.solver import evaluate
from sac_analysis.solver.path import fit_at, fit_grouped, fit_path, lambda_grid, lambda_max


def assert_optimal(small, problem, fit, gradient=None):
    gradient = small.brute(problem, fit.theta)[1] if gradient is None else gradient
    assert fit.converged
    assert small.violation(fit.theta, gradient, fit.lam) == pytest.approx(fit.violation, abs=1e-6)
    assert fit.violation < 1e-3
    assert fit.norms.all() and (np.diff(fit.support) > 0).all()


def test_the_default_path_is_optimal_and_starts_where_the_first_tool_enters(problem, small):
    path = fit_path(problem)
    np.testing.assert_allclose(path.lambdas, lambda_grid(lambda_max(problem)))
    assert len(path[0].support) == 0 < len(fit_at(problem, 0.99 * path[0].lam).support)
    for fit in path[::7]:
        assert_optimal(small, problem, fit)


@given(
    st.data(),
    st.tuples(st.integers(0, 999), st.integers(1, 12), st.integers(1, 6), st.integers(1, 4)),
    st.lists(st.sampled_from([1e9, 1, 0.7, 0.3, 0.1, 0.01, 1e-3]), min_size=1, max_size=4),
    st.sampled_from([1e-3, 1, 1e3]),
)
def test_any_small_problem_is_solved_at_lambdas_in_any_order(small, data, shape, ratios, scale):
    problem = small.make(data.draw(st.sampled_from(small.kinds)), *shape)
    problem = replace(problem, context=scale * problem.context)
    grid = (lambda_max(problem) or scale) * np.array(ratios)
    path = fit_path(problem, grid)
    assert path.lambdas.tolist() == grid.tolist()
    for fit in path:
        assert_optimal(small, problem, fit)


@pytest.mark.parametrize(
    ("rows", "tools", "width", "density"), [(3000, 400, 3, 5), (60, 300, 1, 150)]
)
def test_no_skipped_tool_should_have_entered(small, rows, tools, width, density):
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(3, tools + 3) if density < 10 else np.ones(tools)
    used = rng.random((rows, tools)) < density * popularity / popularity.sum()
    context = np.column_stack([np.ones(rows), rng.standard_normal((rows, width - 1))])
    reward = used[:, 2:40:4] @ rng.standard_normal(10) + rng.standard_normal(rows)
    problem = OutcomeProblem(context, csr_array(used), reward)
    for fit in fit_path(problem):
        assert_optimal(small, problem, fit)


def test_a_support_too_wide_for_a_gram_matrix(small):
    rng = np.random.default_rng(0)
    used, task = csr_array(rng.random((900, 500)) < 0.006), rng.integers(100, size=900)
    context = np.column_stack([np.ones(900), rng.random(900)])
    problem = OutcomeProblem(context, used, rng.standard_normal(900), effects=(task,))
    fit = fit_at(problem, 0.02 * lambda_max(problem))
    assert len(fit.support) > 350
    assert_optimal(small, problem, fit)


def test_frequencies_over_six_orders_of_magnitude_match_the_closed_form():
    shares = np.geomspace(1, 1e-6, 3000)
    shares /= shares.sum()
    problem = ChoiceProblem(np.ones((1, 1)), csr_array(shares[None]), references=30_000)
    for fit in fit_path(problem, lambda_grid(lambda_max(problem), 20, 1e-6))[1:]:
        odds = np.exp(fit.theta[:, 0])
        chances = odds / (odds.sum() + 30_000)
        expected = np.maximum(shares - fit.lam, chances.min())
        np.testing.assert_allclose(chances, expected, rtol=0, atol=1e-3 * fit.lam)


def test_many_tiles_offers_and_batches_of_tools(small):
    rng = np.random.default_rng(0)
    offers, offer = rng.random((40, 150)) < 0.2, np.minimum(rng.integers(400, size=2000), 39)
    used = offers[offer] & (rng.random((2000, 150)) < 0.08)
    context = np.column_stack([np.ones(2000), rng.random((2000, 3))])
    problem = ChoiceProblem(context, csr_array(used), None, csr_array(offers), offer, references=50)
    fit = fit_path(problem, lambda_grid(lambda_max(problem), 10, 0.002))[-1]
    inside, outside = evaluate.inclusion(problem, fit)
    chances = offers[offer] * outside[:, None]
    chances[:, fit.support] = inside
    assert len(fit.support) > 100
    assert_optimal(small, problem, fit, (chances - used).T @ context / 2000)


def test_a_start_from_other_data_reaches_the_same_optimum(small):
    for kind in ("offers", "task"):
        problem, start = small.make(kind), fit_at(small.make(kind, seed=5), 1e-3)
        for lam in (0.02, 50.0):
            assert_optimal(small, problem, fit_at(problem, lam, start))


def test_until_stops_at_the_first_fit_that_meets_it(small):
    path = fit_path(small.make("sets"), until=lambda fit: len(fit.support) >= 2)
    assert len(path[-2].support) < 2 <= len(path[-1].support)


def test_a_tolerance_that_cannot_be_met_is_reported(problem):
    fit = fit_at(problem, 0.1 * lambda_max(problem), tolerance=1e-30)
    assert not fit.converged
    assert 0 < fit.violation < 1e-6


def test_nothing_to_explain_gives_empty_fits():
    context, used = np.ones((4, 1)), csr_array(np.eye(4))
    for problem in (
        OutcomeProblem(context, used, np.full(4, 0.7)),
        OutcomeProblem(context, used, np.arange(4.0), effects=(np.arange(4),)),
        ChoiceProblem(context, used),
        ChoiceProblem(context, csr_array((4, 4))),
        ChoiceProblem(0 * context, used),
    ):
        assert lambda_max(problem) == 0
        assert all(fit.converged and not len(fit.support) for fit in fit_path(problem))


def test_a_path_is_repeatable_small_and_leaves_its_problem_alone(small):
    problem = small.make("softmax", rows=5000)
    before, path = pickle.dumps(problem.used.toarray()), pickle.dumps(fit_path(problem))
    assert path == pickle.dumps(fit_path(problem))
    assert len(path) < 30_000
    assert before == pickle.dumps(problem.used.toarray())


def test_a_path_can_be_cancelled(small):
    def listener(label, done, total):
        if done == 3:
            raise Cancelled

    with progress.listening(listener), pytest.raises(Cancelled):
        fit_path(small.make("sets"))


@pytest.mark.parametrize("lambdas", [[], [0], [0.1, -1], [np.nan], [np.inf], [[0.1]], "high"])
def test_bad_lambdas_are_refused(small, lambdas):
    with pytest.raises(SacError, match="finite numbers above 0"):
        fit_path(small.make("sets"), lambdas)


def test_bad_server_settings_are_refused(small):
    with pytest.raises(SacError, match="one label for each of 5 tools"):
        fit_grouped(small.make("sets"), [0, 1], 0.1, 0.1)
    with pytest.raises(SacError, match="not both 0"):
        fit_grouped(small.make("sets"), range(5), 0, 0)


def test_a_tool_barely_past_the_tolerance_still_enters():
    rng = np.random.default_rng(0)
    called = rng.integers(1500, size=3000)
    used = csr_array((np.ones(3000), called, np.arange(3001)))
    context = np.column_stack([np.ones(3000), rng.integers(4, size=3000)])
    problem = ChoiceProblem(context, used, rng.random(3000), references=4500)
    grid = lambda_grid(lambda_max(problem), 60, 0.1)
    for tolerance in (0.01, 0.02, 0.04, 0.08):
        assert all(fit.converged for fit in fit_path(problem, grid, tolerance=tolerance))
