"""The outcome loss, with its unpenalised terms profiled out."""

from __future__ import annotations

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.solver.nuisance import Nuisance


class OutcomeLoss:
    def __init__(self, problem: OutcomeProblem) -> None:
        self.n_tools, self.width = problem.n_tools, problem.width
        self._problem, self._nuisance = problem, Nuisance(problem)
        self._weighted = problem.context * problem.shares[:, None]
        self._columns = problem.used.tocsc()
        self._reward = self._nuisance.remove(problem.reward)
        if abs(self._reward).max() <= 1e-11 * abs(problem.reward).max():
            self._reward[:] = 0
        self.focus(np.empty(0, np.int64))

    def focus(self, tools: Ints) -> None:
        self._used = self._columns[:, tools]
        self._across = self._used.T

    def _effect(self, blocks: Floats) -> Floats:
        return np.einsum("ta,ta->t", self._used @ blocks, self._problem.context)

    def _pull(self, blocks: Floats) -> Floats:
        excess = self._nuisance.remove(self._effect(blocks)) - self._reward
        return self._weighted * excess[:, None]

    def gradient(self, blocks: Floats) -> Floats:
        return self._across @ self._pull(blocks)

    def curvature(self, blocks: Floats) -> Floats:
        return self._across @ (self._weighted * self._problem.context)

    def full_gradient(self, blocks: Floats) -> Floats:
        return self._columns.T @ self._pull(blocks)

    def baseline(self, blocks: Floats) -> Floats:
        return self._nuisance.baseline((self._problem.reward - self._effect(blocks))[:, None])[:, 0]
