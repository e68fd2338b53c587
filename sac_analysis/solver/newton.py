"""Quasi-Newton descent for the sum of block norms, which learns the loss as it follows the path."""

from __future__ import annotations

import math
from itertools import permutations

import numpy as np

from sac_analysis.arrays import Floats
from sac_analysis.solver import newton_kernels as kernels
from sac_analysis.solver.curvature import Curvature
from sac_analysis.solver.protocols import Loss

_MOST_STEPS = 5_000
_MOST_FAILURES = 50  # in a row, which means that rounding has the upper hand
_PATIENCE = 2  # Failed steps in a row before the remembered moves are dropped.
_FREE = 3  # Steps at one λ that count as good progress.
_RENT = 1.5  # Measuring the blocks' shapes costs about this many steps for each column of context.
_PAST = 3  # Solutions that the next is extrapolated from.


class QuasiNewton:
    """Starts each λ from the extrapolated path, and needs the loss's gradient but not its value."""

    def __init__(self, loss: Loss) -> None:
        self._loss, self._model = loss, Curvature(loss.moments, loss.reach)
        self._past = np.zeros((_PAST, 2, loss.width, 0))  # solutions, each with its gradient
        self._solved: list[float] = []  # log λ of those solutions, newest first
        self._damping, self._overdue = 1.0, 0
        self.blocks: Floats = np.zeros((0, loss.width))
        self.gradient: Floats = self.blocks

    def extend(self, blocks: Floats, gradient: Floats) -> None:
        new = self._model.extend(blocks, gradient)
        self._past = np.concatenate([self._past, [new] * _PAST], axis=3)
        self._point, self._trial = self._model.point, np.empty(self._past.shape[1:])
        self._x, self._g = self._trial
        self._sums = np.empty((2, self._past.shape[3]))
        self._trace: Floats = np.empty(0)  # Unknown until the next pass.

    def descend(self, lam: float, tolerance: float) -> float:
        if not len(self._loss.tools):
            return 0.0
        worst, failures = self._begin(lam), 0
        for steps in range(_MOST_STEPS):
            if worst <= tolerance or failures > _MOST_FAILURES:
                break
            if steps >= _FREE:
                self._fall_behind()
            change = self._propose(lam)
            if failures > _PATIENCE or not change < 0:
                self._model.forget()
                change = self._propose(lam)
            excess, trace = self._evaluate(lam)
            # The trapezoid rule stays exact where a difference of two losses is rounding noise.
            change += 0.5 * self._model.learn(self._trial)
            if change < 0 or excess <= tolerance:
                self._point[:], self._trace, worst, failures = self._trial, trace, excess, 0
                self._damping = max(0.8 * self._damping, 1.0)
            else:
                self._damping, failures = 2 * self._damping, failures + 1
        if failures:
            self._trial[0], self._damping = self._point[0], 1.0
            self._evaluate(lam)
        self._remember(lam)
        return worst

    def _begin(self, lam: float) -> float:
        """Extrapolate the solution and its gradient, and step from there before the first pass."""
        if not len(self._trace):
            self._trial[0] = self._point[0]
        else:
            weights = _extrapolation(self._solved, math.log(lam))
            past = self._past[: len(weights)]
            guess = np.dot(weights, past.reshape(len(past), -1)).reshape(past.shape[1:])
            if self._loss.reach < math.inf:  # A tool that has just leapt in follows no polynomial.
                np.copyto(guess, self._point, where=self._model.leapt(past[-1, 0], past[0, 0]))
            self._point[:] = guess
            self._propose(lam)
        worst, self._trace = self._evaluate(lam)
        self._point[:] = self._trial
        return worst

    def _remember(self, lam: float) -> None:
        if self._solved[:1] != [math.log(lam)]:
            self._solved = [math.log(lam), *self._solved[: _PAST - 1]]
            self._past[1:] = self._past[:-1]
        self._past[0] = self._point

    def _propose(self, lam: float) -> float:
        return self._model.propose(self._trace, self._damping, lam, self._x)

    def _evaluate(self, lam: float) -> tuple[float, Floats]:
        """Make a pass at the trial; return its worst excess in units of λ, and the traces."""
        x, g = self._x, self._g
        self.blocks = self._model.blocks(x)
        self.gradient, trace = self._loss.gradient(self.blocks)
        self._model.read(self.gradient, g)
        return kernels.worst_excess(x, g, lam, self._sums) / lam, trace

    def _fall_behind(self) -> None:
        """Measure the blocks' shapes anew once slow progress has cost as much as that would."""
        self._overdue += 1
        if self._loss.width > 1 and self._overdue >= _RENT * self._loss.width:
            self._overdue, blocks = 0, self._model.blocks(self._point[0])
            live = np.flatnonzero(blocks.any(axis=1))
            self._model.reshape(live, self._loss.curvature(blocks)[live], self._past)


def _extrapolation(past: list[float], at: float) -> list[float]:
    """Lagrange's weights on as many past solutions as lead up to ``at`` in like steps."""
    n = 1
    while n < len(past) and 0 < (at - past[0]) / (past[n - 1] - past[n]) < 2.5:
        n += 1
    weights = [1.0] * n
    for i, j in permutations(range(n), 2):
        weights[i] *= (at - past[j]) / (past[i] - past[j])
    return weights
