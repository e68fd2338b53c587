"""Path following with a working set, and a KKT check of every tool outside it.

On the working set, the tool penalty is minimised by `QuasiNewton` and the server penalty by FISTA.
"""

from __future__ import annotations

import math

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.solver.fit import Fit, norms
from sac_analysis.solver.newton import QuasiNewton
from sac_analysis.solver.penalties import ToolPenalty
from sac_analysis.solver.protocols import Descent, Loss, Penalty

_MOST_STEPS = 20_000  # of FISTA, at one λ
_STRIDE = 2.5  # A larger change of λ is made in several steps,
_ROUGH = 0.05  # each solved to this tolerance.
_MARGIN = 0.98  # Leaves room for the rounding of whoever checks the fit.
_SMALL = 512  # With no more unknowns than this, a working set is not worth growing by stages.
_ROUNDING = 1e-12  # A gradient this small, next to the data, is no evidence.


class ProximalGradient:
    """FISTA with a step for each tool, backtracking and restarts."""

    def __init__(self, loss: Loss, penalty: Penalty) -> None:
        self._loss, self._penalty, self._step = loss, penalty, 1.0
        self._least = 1e-12 * float(np.trace(loss.moments)) or 1.0
        self.blocks: Floats = np.zeros((0, loss.width))
        self.gradient: Floats = self.blocks

    def extend(self, blocks: Floats, gradient: Floats) -> None:
        self.blocks = np.concatenate([self.blocks, blocks])

    def descend(self, lam: float, tolerance: float) -> float:
        ahead, momentum = self.blocks, 1.0
        self.gradient, trace = self._loss.gradient(ahead)
        slope, worst = self.gradient, self._worst(lam)
        for steps in range(_MOST_STEPS):
            if worst <= tolerance:
                break
            if steps:
                slope, trace = self._loss.gradient(ahead)
            before, metric = self.blocks, np.maximum(trace, max(self._least, 1e-9 * trace.max()))
            self._step_from(ahead, slope, metric, lam)
            worst, move = self._worst(lam), self.blocks - before
            if np.vdot(metric[:, None] * (self.blocks - ahead), move) < 0:
                momentum = 1.0
            following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
            ahead, momentum = self.blocks + (momentum - 1) / following * move, following
        return worst

    def _step_from(self, point: Floats, slope: Floats, metric: Floats, lam: float) -> None:
        """One proximal step, with backtracking on the quadratic upper bound."""
        self._step = min(1.1 * self._step, 1e3)
        for _ in range(100):
            scaled = metric / self._step
            target = point - slope / scaled[:, None]
            self.blocks = self._penalty.prox(self._loss.tools, target, scaled, lam)
            self.gradient, move = self._loss.gradient(self.blocks)[0], self.blocks - point
            if np.vdot(self.gradient - slope, move) <= np.vdot(scaled[:, None] * move, move):
                return
            self._step /= 2

    def _worst(self, lam: float) -> float:
        excess = self._penalty.excess(self._loss.tools, self.blocks, self.gradient, lam)
        return float(excess.max(initial=0)) / lam


class Follower:
    """Holds the optimum at one λ, and moves it to the next."""

    def __init__(self, loss: Loss, penalty: Penalty) -> None:
        self._loss, self._penalty = loss, penalty
        self._descent: Descent = (
            QuasiNewton(loss) if penalty == ToolPenalty() else ProximalGradient(loss, penalty)
        )
        self._order, self._ones = np.empty(0, np.int64), np.ones(loss.width)
        small = loss.n_tools * loss.width <= _SMALL
        self._first_batch = loss.n_tools if small else max(32, 128 // loss.width)
        loss.gradient(self._descent.blocks)
        self.top = self._lam = _top(loss, penalty)

    def start_at(self, tools: Ints, blocks: Floats) -> None:
        """Warm-start from these blocks, in place of zero at λ_max."""
        if len(tools):
            self._admit(tools, blocks, np.zeros(blocks.shape))
            self._lam = 0.0  # The λ that these blocks suit is unknown.

    def fit(self, lam: float, tolerance: float) -> Fit:
        self._approach(min(lam, 2 * self.top))
        worst = self._solve(lam, _MARGIN * tolerance)
        loss, blocks = self._loss, self._descent.blocks
        live = self._order[np.dot(abs(blocks), self._ones).take(self._order) > 0]
        support, blocks = loss.tools.take(live), blocks.take(live, axis=0)
        return Fit(lam, support, blocks, loss.n_tools, worst, worst < tolerance, loss.baseline())

    def _approach(self, goal: float) -> None:
        """Solve at intermediate penalties until the target λ is within one stride."""
        start, self._lam = self._lam, goal
        span = math.log(goal) - math.log(start) if start and goal else 0
        strides = math.ceil(abs(span) / math.log(_STRIDE))
        for stride in range(1, strides):
            if not self._solve(start * math.exp(span * stride / strides), _ROUGH) <= _ROUGH:
                break

    def _solve(self, lam: float, tolerance: float) -> float:
        """Descend and admit tools in turn, until none outside the working set should move.

        The set at most doubles at a time, so that a poor start does not bring in every tool.
        """
        loss, descent = self._loss, self._descent
        while True:
            inside = descent.descend(lam, tolerance)
            k = len(loss.tools)
            if k == loss.n_tools:
                return inside
            batch = max(k, self._first_batch)
            tools, gradient = loss.candidates(lam * self._penalty.tool_weight, batch)
            if not len(tools):
                return inside
            excess = self._penalty.excess(
                np.concatenate([loss.tools, tools]),
                np.concatenate([descent.blocks, np.zeros(gradient.shape)]),
                np.concatenate([descent.gradient, gradient]),
                lam,
            )
            worst = max(inside, float(excess.max()) / lam)
            if not worst > max(tolerance, inside):
                return worst
            ranked = np.argsort(-excess[k:], kind="stable")[:batch]
            self._admit(tools[ranked], np.zeros((len(ranked), loss.width)), gradient[ranked])

    def _admit(self, tools: Ints, blocks: Floats, gradient: Floats) -> None:
        self._loss.admit(tools)
        self._descent.extend(blocks, gradient)
        self._order = np.argsort(self._loss.tools)


def _top(loss: Loss, penalty: Penalty) -> float:
    """The least λ at which zero is the optimum, for a loss whose last point was zero."""
    pulls = norms(loss.full_gradient())
    if pulls.max() <= _ROUNDING * loss.scale * math.sqrt(np.trace(loss.moments)):
        return 0.0
    if penalty == ToolPenalty():
        return float(pulls.max())
    tools, zeros = np.arange(len(pulls)), np.zeros((len(pulls), 1))
    low, high = 0.0, float(np.linalg.norm(pulls))
    for _ in range(45):
        middle = (low + high) / 2
        moves = penalty.excess(tools, zeros, pulls[:, None], middle).any()
        low, high = (middle, high) if moves else (low, middle)
    return high
