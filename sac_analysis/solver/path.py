"""Fitting a problem at one λ, or along many."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sac_analysis import progress
from sac_analysis.arrays import Floats
from sac_analysis.errors import SacError
from sac_analysis.features.problems import ChoiceProblem, Problem
from sac_analysis.solver.choice import ChoiceLoss
from sac_analysis.solver.fit import Fit, Path
from sac_analysis.solver.outcome import OutcomeLoss

TOLERANCE = 1e-3


def loss_of(problem: Problem) -> ChoiceLoss | OutcomeLoss:
    return ChoiceLoss(problem) if isinstance(problem, ChoiceProblem) else OutcomeLoss(problem)


def lambda_max(problem: Problem) -> float:
    """The least λ at which every block is zero; 0 where no tool explains anything."""
    gradient = loss_of(problem).full_gradient(np.empty((0, problem.width)))
    top = float(np.linalg.norm(gradient, axis=1).max())
    return top if top > 1e-14 or not isinstance(problem, ChoiceProblem) else 0.0


def lambda_grid(top: float, n: int = 50, ratio: float = 0.01) -> Floats:
    """n values from ``top`` down to ``ratio`` times it. A top of 0, where any λ does, becomes 1."""
    return (top or 1.0) * np.geomspace(1, ratio, n)


def fit_at(
    problem: Problem, lam: float, start: Fit | None = None, *, tolerance: float = TOLERANCE
) -> Fit:
    """The fit at one λ."""
    return fit_path(problem, [lam], start=start, tolerance=tolerance)[0]


def fit_path(
    problem: Problem,
    lambdas: ArrayLike | None = None,
    *,
    start: Fit | None = None,
    until: Callable[[Fit], bool] | None = None,
    servers: Sequence | np.ndarray | None = None,
    server_ratio: float = 1.0,
    tolerance: float = TOLERANCE,
) -> Path:
    """The fit at each λ, by default 50 from `lambda_max` down to a hundredth of it."""
    grid = lambda_grid(lambda_max(problem)) if lambdas is None else np.atleast_1d(lambdas)
    if not (np.isfinite(grid).all() and (grid > 0).all()):
        raise SacError("Each λ must be a finite number above 0.")
    loss, theta = loss_of(problem), np.zeros((problem.n_tools, problem.width))
    group = None if servers is None else np.unique(servers, return_inverse=True)[1]
    if start is not None:
        theta = start.theta
    fits = []
    for lam in grid.tolist():
        progress.advance("Fitting", len(fits), len(grid))
        fits.append(_solve(loss, theta, lam, group, server_ratio * lam, tolerance))
        if until and until(fits[-1]):
            break
    return Path(tuple(fits))


def _norms(x):  # type: ignore[no-untyped-def]
    return np.sqrt(np.einsum("ja,ja->j", x, x))[:, None]


def _shrink(x, by, norms):  # type: ignore[no-untyped-def]
    return x * np.maximum(1 - by / np.maximum(norms, 1e-300), 0)


def _server_norms(x, group):  # type: ignore[no-untyped-def]
    return np.sqrt(np.bincount(group, np.einsum("ja,ja->j", x, x)))[group, None]


def _violations(x, g, lam, group, mu):  # type: ignore[no-untyped-def]
    size = _norms(x)
    if group is not None:
        whole = _server_norms(x, group)
        g = g + mu * x / np.maximum(whole, 1e-300)
    left = np.where(size > 0, g + lam * x / np.maximum(size, 1e-300), _shrink(g, lam, _norms(g)))
    if group is not None:
        left = np.where(whole > 0, left, _shrink(left, mu, _server_norms(left, group)))
    return _norms(left)[:, 0] / lam


def _solve(loss, theta, lam, group, mu, tolerance):  # type: ignore[no-untyped-def]
    for rounds in range(60):
        tools = np.flatnonzero(theta.any(axis=1))
        loss.focus(tools)
        wrong = _violations(theta, loss.full_gradient(theta[tools]), lam, group, mu)
        if wrong.max() < 0.95 * tolerance or rounds == 59:
            break
        worst = np.argsort(-wrong)[: 2 * len(tools) + 100]
        tools = np.union1d(tools, worst[wrong[worst] > 0])
        loss.focus(tools)
        x = y = theta[tools]
        inner = None if group is None else group[tools]
        metric = loss.curvature(x).max(axis=1, keepdims=True)
        metric = np.maximum(metric, 1e-9 * metric.max() + 1e-300)
        if group is not None:
            metric[:] = metric.max()
        step, momentum, g = 0.5, 1.0, loss.gradient(y)
        for _ in range(300):
            step *= 1.1
            for _ in range(80):
                new = y - step / metric * g
                new = _shrink(new, step / metric * lam, _norms(new))
                if group is not None:
                    new = _shrink(new, step / metric * mu, _server_norms(new, inner))
                move, g_new = new - y, loss.gradient(new)
                if np.vdot(g_new - g, move) <= np.vdot(move, metric * move) / step:
                    break
                step /= 2
            if np.vdot(metric * move, new - x) < 0:
                momentum = 1.0
            following = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
            x, y, momentum = new, new + (momentum - 1) / following * (new - x), following
            if _violations(x, g_new, lam, inner, mu).max() < 0.9 * tolerance:
                break
            g = loss.gradient(y)
        theta[tools] = x
    worst, blocks = float(wrong.max()), theta[tools]
    return Fit(lam, tools, blocks, len(theta), worst, worst < tolerance, loss.baseline(blocks))
