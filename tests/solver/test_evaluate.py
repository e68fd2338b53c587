import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp

from sac_analysis.errors import SacError
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem
from sac_analysis.solver import evaluate
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at


def some_fit(problem, support=(0, 2, 3), scale=1.0):
    blocks = scale * np.random.default_rng(1).standard_normal((len(support), problem.width))
    return Fit(1.0, np.array(support, dtype=int), blocks, problem.n_tools)


@pytest.mark.parametrize("support", [(), (0, 2, 3), (0, 1, 2, 3, 4)])
@pytest.mark.parametrize("scale", [1, 60, 2000])
def test_loss_and_gradient_match_enumeration(problem, small, support, scale):
    fit = some_fit(problem, support, scale)
    losses, gradient = small.brute(problem, fit.theta)
    np.testing.assert_allclose(evaluate.row_losses(problem, fit), losses, 1e-8, 1e-10 * scale)
    np.testing.assert_allclose(evaluate.gradient(problem, fit), gradient, atol=1e-11 * scale)
    assert evaluate.loss(problem, fit) == pytest.approx(problem.shares @ losses)


def test_hessian_matches_differences_of_the_enumerated_gradient(problem, small):
    fit = some_fit(problem)
    columns = []
    for step in 1e-5 * np.eye(fit.blocks.size).reshape(-1, *fit.blocks.shape):
        up, down = (replace(fit, blocks=fit.blocks + move).theta for move in (step, -step))
        columns.append((small.brute(problem, up)[1] - small.brute(problem, down)[1]) / 2e-5)
    expected = np.stack(columns, axis=-1)
    for tools in (None, [4, 2, 1]):
        rows = expected[fit.support if tools is None else tools].reshape(-1, fit.blocks.size)
        np.testing.assert_allclose(evaluate.hessian(problem, fit, tools), rows, atol=1e-8)


def test_an_empty_support_has_an_empty_hessian(problem):
    assert evaluate.hessian(problem, Fit.zero(problem, 1.0)).shape == (0, 0)
    assert evaluate.hessian(problem, Fit.zero(problem, 1.0), [1]).shape == (3, 0)


@pytest.mark.parametrize("kind", ["softmax", "sets", "offers", "budget-offers"])
def test_inclusion_matches_enumeration(small, kind):
    problem = small.make(kind)
    fit = some_fit(problem)
    inside, outside = evaluate.inclusion(problem, fit)
    for row, scores in enumerate(problem.context @ fit.theta.T):
        sets = small.sets_of(problem, row)
        chances = np.exp(sets @ scores - logsumexp(sets @ scores)) @ sets
        np.testing.assert_allclose(inside[row], chances[fit.support], atol=1e-12)
        if sets[:, 1].any():
            assert outside[row] == pytest.approx(chances[1])


def test_a_set_of_hundreds_matches_the_closed_form():
    strong, weak, size, score = 150, 100_000, 300, 9.0
    used = csr_array((np.ones(size), np.arange(size), [0, size]), shape=(1, strong + weak))
    problem = ChoiceProblem(np.ones((1, 1)), used)
    fit = Fit(1.0, np.arange(strong), np.full((strong, 1), score), strong + weak)
    counts = np.arange(strong + 1)
    terms = score * counts + [
        math.log(math.comb(strong, r) * math.comb(weak, size - r)) for r in range(strong + 1)
    ]
    mean = np.exp(terms - logsumexp(terms)) @ counts
    inside, outside = evaluate.inclusion(problem, fit)
    assert evaluate.loss(problem, fit) == pytest.approx(logsumexp(terms) - strong * score)
    np.testing.assert_allclose(inside, mean / strong)
    np.testing.assert_allclose(outside, (size - mean) / weak)


def test_two_factors_with_many_levels_are_removed_exactly():
    rng = np.random.default_rng(0)
    rows, effects = 4000, (rng.integers(700, size=4000), rng.integers(600, size=4000))
    used = csr_array(rng.random((rows, 2)) < 0.3)
    problem = OutcomeProblem(np.ones((rows, 1)), used, rng.random(rows), rng.random(rows), effects)
    explained = rng.random(700)[effects[0]] + rng.random(600)[effects[1]]
    left = evaluate.profile_out(problem, np.column_stack([problem.reward, explained]))
    for codes in effects:
        np.testing.assert_allclose(np.bincount(codes, problem.shares * left[:, 0]), 0, atol=1e-12)
    np.testing.assert_allclose(left[:, 1], 0, atol=1e-6)
    columns = evaluate.profile_out(problem, used.toarray())
    hessian = evaluate.hessian(problem, some_fit(problem, (0, 1)))
    np.testing.assert_allclose(hessian, (columns.T * problem.shares) @ columns, atol=1e-10)


def test_held_out_rows_are_scored_with_the_fitted_baseline(small):
    problem = small.make("outcome")
    fit = fit_at(problem, 0.05)
    np.testing.assert_allclose(
        evaluate.row_losses(problem, fit), small.brute(problem, fit.theta)[0]
    )
    shifted = replace(problem, reward=problem.reward + 3)
    np.testing.assert_allclose(
        evaluate.residuals(shifted, fit), evaluate.residuals(problem, fit) + 3
    )


def test_a_fit_of_another_shape_is_refused(small):
    with pytest.raises(SacError, match="5 tools and 3 context columns"):
        evaluate.loss(small.make("sets", tools=4), some_fit(small.make("sets")))
