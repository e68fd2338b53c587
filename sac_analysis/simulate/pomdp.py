"""A small partly observed world in which a policy's value is computed, not sampled.

The task is of one of two hidden kinds, so a belief is one number and a fine grid holds them all.
At each step the agent gets a noisy hint of the kind, updates its belief by Bayes' rule, and calls
one tool. A tool that suits the kind earns 1 and may finish the task; a new task is of either kind.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sac_analysis.arrays import Floats
from sac_analysis.diagnostics.states import mistaken
from sac_analysis.simulate.beliefs import contexts
from sac_analysis.simulate.scenario import Truth

_GRID = 201
_SUITS = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]])  # sort of tool × kind of task


@dataclass(frozen=True)
class World:
    tools: int = 200
    active: int = 4  # the first tools; they suit the two kinds in turn, and the rest suit neither
    gamma: float = 0.9
    accuracy: float = 0.75  # of a hint
    renewal: tuple[float, float] = (0.5, 0.1)  # the chance of a new task after a hit, and a miss
    sharpness: float = 1.0  # how strongly the true policy follows its belief

    @cached_property
    def truth(self) -> Truth:
        support = np.arange(self.active)
        level = np.full(self.active, np.log(self.tools / self.active) + 1)
        blocks = np.column_stack([level, self.sharpness * (1 - 2 * (support % 2))])
        return Truth(support, blocks, np.arange(self.tools), support[:0], (), blocks[:0])

    @cached_property
    def beliefs(self) -> Floats:
        """(grid, 2) every belief, from certainty of the second kind to certainty of the first."""
        first = np.linspace(0, 1, _GRID)
        return np.column_stack([first, 1 - first])

    @property
    def belief_constant(self) -> float:
        """Theorem 5's L_r / (1 − γ) + γ R_max L_P / (1 − γ)², with R_max = 1 and L_r = ½.

        L_P is that of the next hidden kind. The next belief takes a few values that move with
        the present one, so its own distribution has no such constant.
        """
        transition = max(abs(moves[0, 0] - moves[1, 0]) for moves in self._kind_moves)
        return float(0.5 / (1 - self.gamma) + self.gamma * transition / (1 - self.gamma) ** 2)

    def misread(self, error: float) -> Floats:
        """(grid, 2) each belief moved by ``error`` towards the kind that it finds less likely."""
        return mistaken(self.beliefs, error, self.beliefs.argmin(axis=1))

    def value(self, theta: Floats, error: float = 0.0) -> float:
        """The discounted reward of an agent that acts on beliefs with this error."""
        policy = self._policy(theta, error) @ self._sorts
        return float(self.visits(theta, error) @ (policy * self._rewards).sum(axis=1))

    def visits(self, theta: Floats, error: float = 0.0) -> Floats:
        """(grid,) the discounted number of steps spent at each true belief."""
        start = self._after_hint(np.array([0.5]))[0]
        return np.linalg.solve(self._flow(self._policy(theta, error) @ self._sorts).T, start)

    def value_gradient(self, theta: Floats) -> Floats:
        """(M, 2) the exact policy gradient."""
        policy = self._policy(theta, 0.0)
        sorts = policy @ self._sorts
        values = np.linalg.solve(self._flow(sorts), (sorts * self._rewards).sum(axis=1))
        advantage = self._rewards + self.gamma * (self._belief_moves @ values).T - values[:, None]
        pull = self.visits(theta)[:, None] * policy * (advantage @ self._sorts.T)
        return pull.T @ contexts(self.beliefs)

    def _policy(self, theta: Floats, error: float) -> Floats:
        return softmax(contexts(self.misread(error)) @ theta.T, axis=1)

    def _flow(self, policy: Floats) -> Floats:
        return np.eye(_GRID) - self.gamma * np.einsum("ba,abc->bc", policy, self._belief_moves)

    @cached_property
    def _sorts(self) -> Floats:
        """(M, 3) whether each tool suits the first kind, the second, or neither."""
        tools = np.arange(self.tools)
        return np.eye(3)[np.where(tools < self.active, tools % 2, 2)]

    @cached_property
    def _rewards(self) -> Floats:
        return self.beliefs @ _SUITS.T

    @cached_property
    def _kind_moves(self) -> Floats:
        """(sort, kind, next kind)"""
        renewed = np.where(_SUITS > 0, *self.renewal)[:, :, None]
        return (1 - renewed) * np.eye(2) + renewed / 2

    @cached_property
    def _belief_moves(self) -> Floats:
        """(sort, belief, next belief). The agent does not see its rewards."""
        return np.array([self._after_hint(self.beliefs @ m[:, 0]) for m in self._kind_moves])

    def _after_hint(self, prior: Floats) -> Floats:
        """(n, grid) where each chance of the first kind goes, shared between grid neighbours."""
        moves = np.zeros((len(prior), _GRID))
        for likelihood in (self.accuracy, 1 - self.accuracy):
            chance = prior * likelihood + (1 - prior) * (1 - likelihood)
            distance = abs((prior * likelihood / chance)[:, None] - self.beliefs[:, 0])
            moves += chance[:, None] * np.maximum(1 - distance * (_GRID - 1), 0)
        return moves
