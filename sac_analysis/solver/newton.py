"""Quasi-Newton descent (block Hessians plus L-BFGS) for the sum of block norms."""

from __future__ import annotations

import math
from itertools import permutations

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.lazy import lazy_imports
from sac_analysis.solver.protocols import Loss

with lazy_imports(globals()):
    from sac_analysis.solver import newton_kernels as kernels

_DRIFT = 1.2  # The change of a block's trace at which remembered moves are rescaled.
_MEMORY = 16  # Moves remembered.
_SLOTS = np.tile(np.arange(_MEMORY, 0, -1), 2)  # A slice of this lists them, newest first.
_LEAST = 1e-14  # The smallest eigenvalue of a shape, whose trace is 1.
_SKEW = 0.1  # Squared correlation, summed for a column, up to which a block counts as diagonal.
_MIX = 3e-3  # The share of the pooled shape in a tool's own, which keeps it of full rank.

_MOST_STEPS = 5_000
_MOST_FAILURES = 50  # in a row, which means that rounding has the upper hand
_PATIENCE = 2  # Failed steps in a row before the remembered moves are dropped.
_FREE = 3  # Steps at one λ that count as good progress.
_RENT = 1.5  # Measuring the blocks' shapes costs about this many steps for each column of context.
_PAST = 3  # Solutions that the next is extrapolated from.


class Curvature:
    """Works on (q, k) vectors, each tool's column in the eigenbasis of its own block.

    A block is its trace, which every pass gives, times a shape that is seldom measured; until then
    the shape is that of the context's ``moments``. The remembered pairs hold the loss alone, and
    the penalty's Hessian is added exactly at each step, so they outlive a change of λ.
    """

    def __init__(self, moments: Floats, reach: float) -> None:
        q, scale = len(moments), float(np.trace(moments)) or 1.0
        self._pooled, self._reach = moments / scale, reach / math.sqrt(scale)
        values, self._pooled_basis = np.linalg.eigh(self._pooled)
        self._pooled_shape = np.maximum(values, _LEAST)[:, None]
        self._shape, self._basis = np.zeros((q, 0)), np.zeros((q, q, 0))
        self._pairs = np.zeros((2, 1 + _MEMORY, q, 0))  # the point, then each move; their gradients
        self._least = 1e-16 * scale
        self._trace: Floats = np.empty(0)
        self._scaled_to: Floats = np.empty(0)  # the traces that the remembered moves suit
        self._weights = np.zeros((2, 1 + _MEMORY))
        self.forget()

    def extend(self, blocks: Floats, gradient: Floats) -> Floats:
        """Take in n more tools at these (n, q) values; return their (2, q, n) part of the point."""
        n = len(blocks)
        self._shape = np.hstack([self._shape, self._pooled_shape.repeat(n, 1)])
        self._basis = np.dstack([self._basis, self._pooled_basis[..., None].repeat(n, 2)])
        self._pairs = np.concatenate([self._pairs, np.zeros((*self._pairs.shape[:3], n))], axis=3)
        self._scaled_to = np.append(self._scaled_to, np.ones(n))
        self.point = self._pairs[:, 0]
        self.point[..., -n:] = (np.stack([blocks, gradient]) @ self._pooled_basis).swapaxes(1, 2)
        bent, self._unit = np.empty(self._pairs.shape[1:]), np.empty(self._shape.shape)
        flat = (stack.reshape(len(bent), -1) for stack in (*self._pairs, bent))
        self._views, self._sums = (*self.point, bent[0], *flat), np.empty((4, bent.shape[2]))
        return self.point[..., -n:]

    def blocks(self, vector: Floats) -> Floats:
        """(k, q) blocks in the context's own coordinates."""
        kernels.rotate(self._basis, vector, True, self._unit)
        return self._unit.T.copy()

    def read(self, blocks: Floats, vector: Floats) -> None:
        """The inverse of `blocks`: from context coordinates to the eigenbases."""
        kernels.rotate(self._basis, blocks.T.copy(), False, vector)

    def reshape(self, tools: Ints, own: Floats, vectors: Floats) -> None:
        """Take some tools' shapes from their (n, q, q) blocks; turn (..., q, k) vectors to suit."""
        own = own / (np.trace(own, axis1=1, axis2=2)[:, None, None] + 1e-300)
        basis = np.ascontiguousarray(self._basis[:, :, tools].transpose(2, 0, 1))
        own = basis.swapaxes(1, 2) @ (own + _MIX * self._pooled) @ basis
        diagonal = np.maximum(own.diagonal(axis1=1, axis2=2), _LEAST)
        self._shape[:, tools] = diagonal.T
        skew = (own**2 / diagonal[:, None] / diagonal[:, :, None]).sum(axis=(1, 2)) / len(own.T) - 1
        stale = skew > _SKEW  # A basis that still nearly diagonalises its block is kept.
        tools, (values, turn) = tools[stale], np.linalg.eigh(own[stale])
        self._shape[:, tools] = np.maximum(values.T, _LEAST)
        self._trace = np.empty(0)  # The next step must combine it with the new shapes.
        self._basis[:, :, tools] = (basis[stale] @ turn).transpose(1, 2, 0)
        for stack in (self._pairs, vectors):
            flat = stack.reshape(-1, *self._shape.shape)
            turned = np.ascontiguousarray(flat[:, :, tools].transpose(2, 0, 1)) @ turn
            flat[:, :, tools] = turned.transpose(1, 2, 0)

    def forget(self) -> None:
        self._order, self._newest = _SLOTS[:0], 0

    def learn(self, trial: Floats) -> float:
        """Store the L-BFGS pair (s, y) of the move from the point to a trial; return s·y."""
        self._newest = slot = self._newest % _MEMORY + 1
        self._order = _SLOTS[_MEMORY - slot :][: min(len(self._order) + 1, _MEMORY)]
        return kernels.remember(trial.reshape(2, -1), slot, *self._views[3:5])

    def leapt(self, old: Floats, new: Floats) -> Bools:
        """(k,) whether a tool left zero by so large a step that its curvature is stale."""
        return ~old.any(axis=0) & ((self._shape * new * new).sum(axis=0) > (self._reach / 4) ** 2)

    def propose(self, trace: Floats, damping: float, lam: float, trial: Floats) -> float:
        """Step from the point to a trial; return the objective's change were the loss linear.

        Each block is first solved alone, which says which are zero. L-BFGS corrects the others.
        """
        x, g, step, moves, turns, bent = self._views
        shape, unit, sums = self._shape, self._unit, self._sums
        if trace is not self._trace:
            self._rescale(trace)
        curve = self._curve if damping == 1 else damping * self._curve
        kernels.solve_blocks(x, g, curve, lam, unit, sums)
        kernels.two_loops(moves, turns, self._order, curve, lam, unit, sums, bent, self._weights)
        return kernels.place(x, g, step, lam, unit, shape, self._reach, sums, trial)

    def _rescale(self, trace: Floats) -> None:
        """Rescale the L-BFGS pairs to the new block traces."""
        self._trace, floored = trace, trace + self._least
        self._curve, growth = self._shape * floored, floored / self._scaled_to
        if not 1 / _DRIFT < growth.min() <= growth.max() < _DRIFT:
            self._pairs[0, 1:] /= growth.clip(0.1, 10)
            self._scaled_to = floored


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
                self._remeasure_if_slow()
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
        """Evaluate the trial; return its worst KKT violation in units of λ, and the traces."""
        x, g = self._x, self._g
        self.blocks = self._model.blocks(x)
        self.gradient, trace = self._loss.gradient(self.blocks)
        self._model.read(self.gradient, g)
        return kernels.worst_excess(x, g, lam, self._sums) / lam, trace

    def _remeasure_if_slow(self) -> None:
        """Recompute the block Hessians once slow progress has cost as much as that would."""
        self._overdue += 1
        if self._loss.width > 1 and self._overdue >= _RENT * self._loss.width:
            self._overdue, blocks = 0, self._model.blocks(self._point[0])
            live = np.flatnonzero(blocks.any(axis=1))
            self._model.reshape(live, self._loss.curvature(blocks)[live], self._past)


def _extrapolation(past: list[float], at: float) -> list[float]:
    """Lagrange weights that extrapolate to ``at`` from recent, evenly spaced solutions."""
    n = 1
    while n < len(past) and 0 < (at - past[0]) / (past[n - 1] - past[n]) < 2.5:
        n += 1
    weights = [1.0] * n
    for i, j in permutations(range(n), 2):
        weights[i] *= (at - past[j]) / (past[i] - past[j])
    return weights
