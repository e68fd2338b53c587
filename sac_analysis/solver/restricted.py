"""The fit in which only some tools may leave zero."""

from __future__ import annotations

from sac_analysis.arrays import Ints
from sac_analysis.features.problems import Problem
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.follow import Follower
from sac_analysis.solver.path import TOLERANCE, loss_of
from sac_analysis.solver.penalties import ToolPenalty


def fit_restricted(problem: Problem, tools: Ints, start: Fit) -> Fit:
    """The optimum over one or more ``tools`` at the λ of ``start``. The others stay on offer."""
    follower = _Confined(loss_of(problem), ToolPenalty())
    follower.start_at(tools, start.theta[tools])
    return follower.fit(start.lam, TOLERANCE)


class _Confined(Follower):
    """Never adds to the working set that it starts with."""

    def _solve(self, lam: float, tolerance: float) -> float:
        return self._descent.descend(lam, tolerance)
