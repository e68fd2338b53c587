"""The outcome loss, a quadratic in the blocks once its unpenalised terms are profiled out."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.lazy import lazy_imports
from sac_analysis.solver.fit import norms
from sac_analysis.solver.nuisance import Columns, Design, Nuisance

with lazy_imports(globals()):
    from sac_analysis.solver import outcome_kernels as kernels

_SMALL_GRAM, _LARGEST_GRAM = 400_000, 16_000_000  # Numbers in it: always, and never, worth it.


class _Anchor(NamedTuple):
    """A point at which every tool's gradient is known."""

    blocks: Floats
    gradient: Floats  # (M, q)


class OutcomeLoss:
    """Steps use the working set's Gram matrix while that is cheaper than reading the rows."""

    reach = math.inf

    def __init__(self, problem: OutcomeProblem) -> None:
        self.n_tools, self.width = problem.n_tools, problem.width
        self._nuisance = nuisance = Nuisance(problem)
        self.moments: Floats = nuisance.moments
        self._all = Design(problem.used, problem.context)
        self._reward = nuisance.remove(problem.reward)
        self._base = nuisance.baseline(problem.reward)
        self.scale = math.sqrt(nuisance.shares @ problem.reward**2)
        self._lengths = np.sqrt(self._all.squares(nuisance.shares))
        self.tools: Ints = np.empty(0, np.int64)
        self._trace: Floats = np.empty(0)
        self._gram: Floats | None = np.empty((0, 0))
        # Reading a row or a call costs about as much as this many numbers of the Gram matrix.
        self._row_cost = 2 * (self.width + 2) * (1 + len(problem.effects))
        self._columns: Columns | None = None
        self._blocks: Floats = np.empty((0, self.width))  # the last point; its gradient is inside
        self._inside: Floats = self._blocks
        self._at_zero: Floats = self._blocks
        self._origin = self._all.pulls(-nuisance.shares * self._reward)
        self._anchors = [_Anchor(self._blocks, self._origin)] * 2
        # For each tool, the products near·near, near·far and far·far of its gradients at the
        # two anchors, and the length of its columns. All are 0 once it is admitted.
        self._terms = np.array([*[norms(self._origin) ** 2] * 3, self._lengths])

    def admit(self, tools: Ints) -> None:
        self.tools, self._terms[:, tools] = np.concatenate([self.tools, tools]), 0
        new = self._nuisance.columns(self._all.of(tools))
        self._columns = self._columns.beside(new) if self._columns else new
        self._design = self._columns.design
        self._at_zero, self._trace = self._origin[self.tools], self._lengths[self.tools] ** 2
        side, used = self._at_zero.size, self._design.used
        rows_cost = self._row_cost * (used.nnz + used.shape[0]) + _SMALL_GRAM
        if self._gram is None or side**2 > min(rows_cost, _LARGEST_GRAM):
            self._gram = None
            return
        gram = self._nuisance.products(new, self._columns)
        if old := len(self._gram):
            rows, gram = gram, np.empty((side, side))
            gram[old:], gram[:old, :old], gram[:old, old:] = rows, self._gram, rows[:, :old].T
        own = gram.diagonal().reshape(-1, self.width).sum(axis=1)
        self._gram, self._trace = gram, np.maximum(own, 1e-10 * self._trace)

    def gradient(self, blocks: Floats) -> tuple[Floats, Floats]:
        self._blocks = blocks
        if self._gram is None:
            self._inside = self._design.pulls(self._excess())
        else:
            self._inside = self._at_zero.copy()
            kernels.add_rows(self._gram, blocks.ravel(), self._inside.ravel())
        return self._inside, self._trace

    def curvature(self, blocks: Floats) -> Floats:
        k, q = blocks.shape
        if self._gram is not None:
            return self._gram.reshape(k, q, k, q)[range(k), :, range(k)]
        own = self._design.with_columns(self._all.context, self._nuisance.shares)
        return own.T.reshape(k, q, q)

    def full_gradient(self) -> Floats:
        if not self._blocks.any():
            return self._origin
        return self._all.pulls(self._excess())

    def candidates(self, level: float, batch: int) -> tuple[Ints, Floats]:
        nobody = self.tools[:0], self._inside[:0]
        if not self._may_exceed(level):
            return nobody
        gradient = self.full_gradient()
        self._anchors = [_Anchor(self._blocks, gradient), self._anchors[0]]
        near, cross, far, lengths = self._terms
        far[:] = near
        for term, anchor in zip((near, cross), self._anchors, strict=True):
            term[:] = np.einsum("ja,ja->j", gradient, anchor.gradient) * (lengths > 0)
        pulls = np.sqrt(near)
        wanted = int(np.count_nonzero(pulls > level))
        if not wanted:
            return nobody
        tools = np.flatnonzero(lengths)
        room = (level - pulls[tools]) / lengths[tools]  # how far the residual must move first
        wanted = min(max(wanted, batch), len(tools))
        nearest = np.argpartition(room, wanted - 1)[:wanted]
        tools = tools[nearest[np.argsort(room[nearest], kind="stable")]]
        return tools, gradient[tools]

    def baseline(self) -> Floats:
        if self._columns is None:
            return self._base
        return self._base - self._columns.baselines.dot(self._blocks.ravel())

    def _excess(self) -> Floats:
        """(T,) each row's share times its prediction less its reward."""
        nuisance = self._nuisance
        return nuisance.shares * (nuisance.remove(self._design.times(self._blocks)) - self._reward)

    def _may_exceed(self, level: float) -> bool:
        """Whether a proved bound lets an outside gradient pass a level; if not, no row is read.

        The gradient is affine, so it is known all along the line through the last two anchors.
        Off that line, a tool's moves by at most its columns' length times the residual's move.
        """
        near, far = self._anchors
        move, turn = self._from(near)
        far_move, far_turn = self._from(far)
        line, line_turn = far_move - move, far_turn - turn
        length = float(np.vdot(line, line_turn))
        along = min(max(float(np.vdot(move, line_turn)) / length, -10), 10) if length > 0 else 0.0
        off = math.sqrt(abs(np.vdot(move - along * line, turn - along * line_turn)))
        squares = np.dot([(1 + along) ** 2, -2 * along * (1 + along), along**2], self._terms[:3])
        return not (np.sqrt(abs(squares)) + off * self._terms[3]).max() <= level

    def _from(self, anchor: _Anchor) -> tuple[Floats, Floats]:
        """How the working set's blocks and gradients have changed since an anchor."""
        move = self._blocks.copy()
        move[: len(anchor.blocks)] -= anchor.blocks
        return move, self._inside - anchor.gradient[self.tools]
