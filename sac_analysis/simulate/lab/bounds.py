"""Both sides of Theorems 3, 5 and 6, in a small POMDP where values are computed exactly.

The task is of one of two hidden kinds, so a belief is one number and a fine grid holds them all.
At each step the agent gets a noisy hint of the kind, updates its belief by Bayes' rule, and calls
one tool. A tool that suits the kind earns 1 and may finish the task; a new task is of either kind.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import softmax

from sac_analysis.arrays import Floats
from sac_analysis.diagnostics.belief.states import mistaken
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.selection.resample import each
from sac_analysis.simulate.agents import contexts, draw_sets
from sac_analysis.simulate.lab.recovery import is_exact, oracle_lambda
from sac_analysis.simulate.scenario import Truth
from sac_analysis.solver.evaluate import gradient, hessian
from sac_analysis.solver.fit import Fit, norms
from sac_analysis.solver.path import fit_at

_GRID = 201  # beliefs
_SUITS = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]])  # sort of tool × kind of task

STEPS = 2_000  # that a policy is learnt from
ERRORS = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0])
SHOWN_ERROR = 0.2  # at which Theorem 5's two sides are set side by side
_SHOWN = int(np.searchsorted(ERRORS, SHOWN_ERROR))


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


@dataclass(frozen=True)
class Sides:
    name: str
    gap: float
    bound: float
    ratio: float
    held: float  # the share of runs in which the gap was within the bound


@dataclass(frozen=True, eq=False)
class Bounds:
    """Results with a row for each run, and a column for each of `ERRORS`."""

    world: World
    best_value: float  # of the true policy on true beliefs
    gap: Floats  # (runs, errors) what the learnt policy earns less, acting on mistaken beliefs
    by_distance: Floats  # (runs,) L_V ‖θ̂ − θ*‖₁,₂
    by_penalty: Floats  # (runs,) 16 L_V λ k / μ
    exact: Floats  # (runs, errors) 1 where a fit on mistaken beliefs finds just the true tools
    safe_error: Floats  # (runs,) λ / (4 C_∇)

    @property
    def learning_gap(self) -> Floats:
        return self.gap[:, 0]

    @property
    def belief_gap(self) -> Floats:
        """(errors,) the mean loss that belief error adds."""
        return (self.gap - self.gap[:, :1]).mean(axis=0)

    @property
    def belief_bound(self) -> Floats:
        return self.world.belief_constant * ERRORS

    @property
    def belief_term(self) -> Sides:
        """Theorem 5's second term at `SHOWN_ERROR`."""
        added = self.gap[:, _SHOWN] - self.learning_gap
        return _sides("Theorem 5, belief term", added, self.belief_bound[_SHOWN])

    @property
    def exponent(self) -> float:
        """The power of the error that `belief_gap` follows; 1 is a straight line."""
        return float(np.polyfit(np.log(ERRORS[1:]), np.log(self.belief_gap[1:]), 1)[0])

    @property
    def tolerated_error(self) -> float:
        """The largest error tried up to which 90% of the fits are exact."""
        holds = np.logical_and.accumulate(self.exact.mean(axis=0) >= 0.9)
        return float(ERRORS[holds].max(initial=0))

    @property
    def sides(self) -> list[Sides]:
        """Each bound beside what it bounds, as means over the runs."""
        gap, total = self.learning_gap, self.by_penalty + self.belief_bound[_SHOWN]
        return [
            _sides("Theorem 3, from the fit's true error", gap, self.by_distance),
            _sides("Theorem 3, from λ", gap, self.by_penalty),
            self.belief_term,
            _sides("Theorem 5, both terms", self.gap[:, _SHOWN], total),
        ]

    def summary(self) -> dict[str, Any]:
        safe = {"proved": float(self.safe_error.mean()), "measured": self.tolerated_error}
        return {"exponent": self.exponent, "bounds": self.sides, "safe_belief_error": safe}


def _sides(name: str, gap: Floats, bound: Floats) -> Sides:
    measured, allowed = float(np.mean(gap)), float(np.mean(bound))
    return Sides(name, measured, allowed, allowed / measured, float(np.mean(gap <= bound)))


def check_bounds(world: World, runs: int, seed: int) -> Bounds:
    rows = each(partial(_run, world), [STEPS] * runs, seed, "Testing the bounds")
    return Bounds(world, world.value(world.truth.theta), *map(np.array, zip(*rows, strict=True)))


def _run(world: World, steps: int, rng: np.random.Generator) -> tuple[Floats | float, ...]:
    """Learn from independent steps of the true policy, at the beliefs that it visits."""
    truth, theta = world.truth, world.truth.theta
    visits = np.maximum(world.visits(theta), 0)
    at = rng.choice(len(visits), steps, p=visits / visits.sum())
    context = contexts(world.beliefs)[at]
    problem = ChoiceProblem(context, draw_sets(context @ truth.blocks.T, truth, 1, False, rng))
    misread = [replace(problem, context=contexts(world.misread(error))[at]) for error in ERRORS]

    lam = oracle_lambda(problem, truth)
    fits = [fit_at(seen, lam) for seen in misread]
    learnt, ideal = fits[0].theta, Fit(lam, truth.support, truth.blocks, world.tools)
    segment = [theta + share * (learnt - theta) for share in (0, 0.5, 1)]
    sensitivity = max(_largest_block(world.value_gradient(point)) for point in segment)
    # The cone holds the support's flattest direction, so this μ can only flatter the bound.
    curvature = np.linalg.eigvalsh(hessian(problem, ideal))[0]
    pulls = [gradient(seen, ideal) for seen in misread]
    shift = max(_largest_block(p - pulls[0]) / e for p, e in zip(pulls, ERRORS, strict=True) if e)
    return (
        world.value(theta) - np.array([world.value(learnt, error) for error in ERRORS]),
        sensitivity * norms(learnt - theta).sum(),
        16 * sensitivity * lam * world.active / curvature,
        np.array([is_exact(fit, truth) for fit in fits], dtype=float),
        lam / (4 * shift),
    )


def _largest_block(blocks: Floats) -> float:
    return float(norms(blocks).max())
