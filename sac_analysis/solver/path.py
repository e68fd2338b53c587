"""Fitting a problem: at one λ, along many, on a given support, or with the server penalty."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sac_analysis import progress
from sac_analysis.arrays import Floats, Ints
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
    """Fit the group lasso, loss + λ Σ_j ‖θ_j‖, at each of several λ with warm starts.

    Args:
        problem: A `ChoiceProblem` or an `OutcomeProblem`.
        lambdas: Penalties above 0, fitted in this order. By default 50, from `lambda_max` down to a
            hundredth of it.
        start: A nearby fit to warm-start from.
        until: The path ends at the first fit for which this returns true.
        servers: A server label for each tool. Each server's blocks are then also penalised together
            (a sparse group lasso).
        server_ratio: The server penalty, as a multiple of λ.
        tolerance: A fit has converged when no block violates the KKT conditions by more than this
            many times λ.

    Returns:
        One `Fit` for each λ. Check ``converged``: a fit that did not is still returned.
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


def fit_grouped(problem: Problem, servers: ArrayLike, lam_server: float, lam_tool: float) -> Fit:
    """Fit the sparse group lasso, loss + lam_server Σ_s ‖θ_s‖ + lam_tool Σ_j ‖θ_j‖.

    Args:
        problem: A `ChoiceProblem` or an `OutcomeProblem`.
        servers: A server label for each tool; θ_s is all the blocks of server s.
        lam_server: The penalty on each server, at least 0.
        lam_tool: The penalty on each tool, at least 0. They cannot both be 0.

    Returns:
        A `Fit` whose ``lam`` is lam_tool, with its violation in units of the larger penalty.
    """
    lam = max(lam_server, lam_tool)
    if not (lam_server >= 0 and lam_tool >= 0 and 0 < lam < math.inf):
        raise SacError("lam_server and lam_tool must be finite and at least 0, and not both 0.")
    penalty = ServerPenalty(servers, problem.n_tools, lam_tool / lam, lam_server / lam)
    if not lam_server:
        return fit_at(problem, lam_tool)
    return replace(Follower(loss_of(problem), penalty).fit(lam, TOLERANCE), lam=lam_tool)


def fit_restricted(problem: Problem, tools: Ints, start: Fit) -> Fit:
    """The optimum over one or more ``tools`` at the λ of ``start``. The others stay on offer."""
    follower = _Confined(loss_of(problem), ToolPenalty())
    follower.start_at(tools, start.theta[tools])
    return follower.fit(start.lam, TOLERANCE)


class _Confined(Follower):
    """A path follower whose working set never grows."""

    def _solve(self, lam: float, tolerance: float) -> float:
        return self._descent.descend(lam, tolerance)


def lambda_max(
    problem: Problem, *, servers: ArrayLike | None = None, server_ratio: float = 1.0
) -> float:
    """The least λ at which every block is zero; 0 where no tool explains anything."""
    return Follower(loss_of(problem), _penalty(problem, servers, server_ratio)).top


def lambda_grid(top: float, n: int = 50, ratio: float = 0.01) -> Floats:
    """n geometric steps from ``top`` (or from 1, if that is 0) down to ``ratio`` times it."""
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
