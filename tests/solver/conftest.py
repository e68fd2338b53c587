"""Small problems with every feature, and their losses written out by brute force."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp

from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem

KINDS = [
    "softmax",
    "sets",
    "merged",
    "offers",
    "budget",
    "budget-offers",
    "outcome",
    "weighted",
    "task",
    "task-model",
    "three-factors",
    "collinear",
    "signed",
]


def make(kind, seed=0, rows=24, tools=5, width=3):
    rng = np.random.default_rng(seed)
    context = np.column_stack([np.ones(rows), rng.standard_normal((rows, width - 1))])
    weights = rng.random(rows) * (np.arange(rows) != 1)
    used = rng.random((rows, tools)) < np.linspace(0.7, 0.1, tools)
    if KINDS.index(kind) >= KINDS.index("outcome"):
        return _outcome(kind, rng, context, used, weights)
    context[rows // 2 :] = context[: rows - rows // 2]
    if kind == "softmax":
        called = np.minimum(rng.geometric(0.5, rows), tools) - 1
        return ChoiceProblem(context, csr_array(np.eye(tools)[called]))
    used[0], used[-1] = True, False
    if kind == "sets":
        return ChoiceProblem(context, csr_array(used))
    if kind == "merged":
        shares = (used + 0.0 + rng.permuted(used, axis=1)) / 2
        return ChoiceProblem(context, csr_array(shares), weights, references=2)
    offers = np.vstack([np.ones(tools), rng.random((3, tools)) < 0.6])
    offer = rng.integers(4, size=rows)
    offered = {"offers": csr_array(offers), "offer": offer, "references": np.array([0, 2, 0, 1])}
    if kind != "offers":
        used &= used.cumsum(axis=1) <= 2
    if kind == "budget":
        return ChoiceProblem(context, csr_array(used), references=1, budget=3)
    budget = None if kind == "offers" else 2
    return ChoiceProblem(
        context, csr_array(used * offers[offer]), weights, budget=budget, **offered
    )


def _outcome(kind, rng, context, used, weights):
    rows = len(context)
    reward = used[:, 0] + context[:, -1] * (1 + used[:, -1]) + rng.standard_normal(rows) / 3
    factors = {"task": [5], "task-model": [2, 6], "three-factors": [4, 2, 3]}.get(kind, [])
    effects = tuple(7 * rng.integers(levels, size=rows) for levels in factors)
    if kind == "collinear":
        context[:, -1], used[:, -1] = 2 * context[:, 0], used[:, 0]
    if kind == "signed":
        used = used * rng.standard_normal(used.shape)
    weights = None if kind == "outcome" else weights
    return OutcomeProblem(
        context, csr_array(used), reward, weights, effects, signed=kind == "signed"
    )


def sets_of(problem, row):
    """(n, M) every set that a row of a choice problem could have called."""
    offer = 0 if problem.offer is None else problem.offer[row]
    tools = range(problem.n_tools) if problem.offers is None else problem.offers[[offer]].indices
    references = np.broadcast_to(problem.references, len(problem.n_offered))[offer]
    size = round(problem.used[[row]].sum())
    sizes = [size] if problem.budget is None else range(problem.budget + 1)
    sets = [s for b in sizes for s in combinations([*tools, *[-1] * references], b)]
    return np.array([[j in members for j in range(problem.n_tools)] for members in sets], float)


def unpenalised(problem):
    """(T, n) the context beside a column for each level of each factor."""
    dummies = [codes[:, None] == np.unique(codes) for codes in problem.effects]
    return np.hstack([problem.context, *dummies])


def brute(problem, theta):
    """Each row's loss, and the gradient of their weighted mean."""
    scores, used, shares = problem.context @ theta.T, problem.used.toarray(), problem.shares
    called = (used * scores).sum(axis=1)
    if isinstance(problem, OutcomeProblem):
        left, free, root = problem.reward - called, unpenalised(problem), np.sqrt(shares)
        left -= free @ np.linalg.lstsq(free * root[:, None], left * root, rcond=1e-10)[0]
        return left**2 / 2, -(used.T * shares * left) @ problem.context
    totals, chances = np.zeros(len(used)), np.zeros(used.shape)
    for row in range(len(used)):
        sets = sets_of(problem, row)
        totals[row] = logsumexp(sets @ scores[row])
        chances[row] = np.exp(sets @ scores[row] - totals[row]) @ sets
    return totals - called, ((chances - used).T * shares) @ problem.context


def violation(theta, gradient, lam):
    """The worst block's distance from optimality, in units of λ."""
    worst = 0.0
    for block, slope in zip(theta, gradient, strict=True):
        size = np.linalg.norm(block)
        gap = np.linalg.norm(slope + lam * block / size) if size else np.linalg.norm(slope) - lam
        worst = max(worst, gap / lam)
    return worst


@pytest.fixture(scope="session")
def small():
    return SimpleNamespace(
        kinds=KINDS,
        make=make,
        sets_of=sets_of,
        unpenalised=unpenalised,
        brute=brute,
        violation=violation,
    )


@pytest.fixture(params=KINDS)
def problem(request):
    return make(request.param)
