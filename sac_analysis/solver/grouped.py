"""The server penalty at one pair of levels: shrink each tool, then each server."""

from __future__ import annotations

import math
from dataclasses import replace

from numpy.typing import ArrayLike

from sac_analysis.errors import SacError
from sac_analysis.features.problems import Problem
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.follow import Follower
from sac_analysis.solver.path import TOLERANCE, fit_at, loss_of
from sac_analysis.solver.penalties import ServerPenalty


def fit_grouped(problem: Problem, servers: ArrayLike, lam_server: float, lam_tool: float) -> Fit:
    """The fit under lam_server Σ_s ‖θ_s‖ + lam_tool Σ_j ‖θ_j‖, with a server's label for each tool.

    Its ``lam`` is lam_tool, and its violation is in units of the larger level.
    """
    lam = max(lam_server, lam_tool)
    if not (lam_server >= 0 and lam_tool >= 0 and 0 < lam < math.inf):
        raise SacError("lam_server and lam_tool must be finite and at least 0, and not both 0.")
    penalty = ServerPenalty(servers, problem.n_tools, lam_tool / lam, lam_server / lam)
    if not lam_server:
        return fit_at(problem, lam_tool)
    return replace(Follower(loss_of(problem), penalty).fit(lam, TOLERANCE), lam=lam_tool)
