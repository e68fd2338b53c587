"""Accelerated proximal gradient descent, for any penalty that has a proximal map."""

from __future__ import annotations

import math

import numpy as np

from sac_analysis.arrays import Floats
from sac_analysis.solver.protocols import Loss, Penalty

_MOST_STEPS = 20_000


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
        """Take the longest step along which the loss curves no more than the metric says."""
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
