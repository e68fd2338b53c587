"""The server penalty: shrink each tool, then each server."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sac_analysis.features.problems import Problem
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_path


def fit_grouped(
    problem: Problem, servers: Sequence | np.ndarray, lam_server: float, lam_tool: float
) -> Fit:
    """The fit under lam_server Σ_servers ‖θ_server‖ + lam_tool Σ_tools ‖θ_tool‖."""
    lam = max(lam_tool, 1e-4 * lam_server)
    return fit_path(problem, [lam], servers=servers, server_ratio=lam_server / lam)[0]
