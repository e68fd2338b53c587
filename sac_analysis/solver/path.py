"""Fitting a problem at one λ, or along many."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sac_analysis import progress
from sac_analysis.arrays import Floats
from sac_analysis.errors import SacError
from sac_analysis.features.problems import ChoiceProblem, Problem
from sac_analysis.solver.choice import ChoiceLoss
from sac_analysis.solver.fit import Fit, Path
from sac_analysis.solver.follow import Follower
from sac_analysis.solver.outcome import OutcomeLoss
from sac_analysis.solver.penalties import ServerPenalty, ToolPenalty
from sac_analysis.solver.protocols import Loss, Penalty

TOLERANCE = 1e-3


def fit_path(
    problem: Problem,
    lambdas: ArrayLike | None = None,
    *,
    start: Fit | None = None,
    until: Callable[[Fit], bool] | None = None,
    servers: ArrayLike | None = None,
    server_ratio: float = 1.0,
    tolerance: float = TOLERANCE,
) -> Path:
    """The fit at each λ, in the order given; by default 50, from `lambda_max` to a hundredth of it.

    ``start`` is a nearby fit to begin from. The path ends early at the first fit for which
    ``until`` is true. With ``servers``, a label for each tool, each server's blocks are also
    penalised together, at ``server_ratio`` × λ. A fit has converged when no block is further than
    ``tolerance`` × λ from optimality.
    """
    if not 0 < tolerance < math.inf:
        raise SacError(f"tolerance must be a number above 0, not {tolerance}.")
    follower = Follower(loss_of(problem), _penalty(problem, servers, server_ratio))
    grid = lambda_grid(follower.top) if lambdas is None else _checked(lambdas)
    if start is not None:
        follower.start_at(start.support, start.blocks_for(problem))
    fits: list[Fit] = []
    for lam in grid.tolist():
        progress.advance("Fitting", len(fits), len(grid))
        fits.append(follower.fit(lam, tolerance))
        if until and until(fits[-1]):
            break
    return Path(tuple(fits))


def fit_at(
    problem: Problem, lam: float, start: Fit | None = None, *, tolerance: float = TOLERANCE
) -> Fit:
    """The fit at one λ."""
    return fit_path(problem, [lam], start=start, tolerance=tolerance)[0]


def lambda_max(
    problem: Problem, *, servers: ArrayLike | None = None, server_ratio: float = 1.0
) -> float:
    """The least λ at which every block is zero; 0 where no tool explains anything."""
    return Follower(loss_of(problem), _penalty(problem, servers, server_ratio)).top


def lambda_grid(top: float, n: int = 50, ratio: float = 0.01) -> Floats:
    """n values from ``top`` down to ``ratio`` times it. A top of 0, where any λ does, becomes 1."""
    return (top or 1.0) * np.geomspace(1, ratio, n)


def loss_of(problem: Problem) -> Loss:
    return ChoiceLoss(problem) if isinstance(problem, ChoiceProblem) else OutcomeLoss(problem)


def _penalty(problem: Problem, servers: ArrayLike | None, ratio: float) -> Penalty:
    if not 0 <= ratio < math.inf:
        raise SacError(f"server_ratio must be a number of at least 0, not {ratio}.")
    if servers is None or not ratio:
        return ToolPenalty()
    return ServerPenalty(servers, problem.n_tools, 1.0, ratio)


def _checked(lambdas: ArrayLike) -> Floats:
    try:
        grid = np.atleast_1d(np.asarray(lambdas, dtype=np.float64))
    except (TypeError, ValueError):
        grid = np.empty(0)
    if grid.ndim != 1 or not len(grid) or not 0 < grid.min() <= grid.max() < math.inf:
        raise SacError(
            "lambdas must be one or more finite numbers above 0. Leave it out for the usual grid."
        )
    return grid
