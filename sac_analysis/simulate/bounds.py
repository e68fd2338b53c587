"""Both sides of Theorems 3, 5 and 6, in the world of `pomdp`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sac_analysis.arrays import Floats
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.selection.resample import each
from sac_analysis.simulate.agents import draw_sets
from sac_analysis.simulate.beliefs import contexts
from sac_analysis.simulate.pomdp import World
from sac_analysis.simulate.trials import is_exact, told_lambda
from sac_analysis.solver.blocks import norms
from sac_analysis.solver.evaluate import gradient, hessian
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at

STEPS = 2_000
ERRORS = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0])
SHOWN_ERROR = 0.2  # at which Theorem 5's two sides are set side by side
_SHOWN = int(np.searchsorted(ERRORS, SHOWN_ERROR))


@dataclass(frozen=True)
class Sides:
    name: str
    gap: float
    bound: float
    ratio: float
    held: float  # the share of runs in which the gap was within the bound


@dataclass(frozen=True, eq=False)
class Bounds:
    """A row for each run, and a column for each of `ERRORS`."""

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


def check_bounds(world: World, runs: int, seed: int, steps: int = STEPS) -> Bounds:
    rows = each(partial(_run, world), [steps] * runs, seed, "Testing the bounds")
    return Bounds(world, world.value(world.truth.theta), *map(np.array, zip(*rows, strict=True)))


def _run(world: World, steps: int, rng: np.random.Generator) -> tuple[Floats | float, ...]:
    """Learn from independent steps of the true policy, at the beliefs that it visits."""
    truth, theta = world.truth, world.truth.theta
    visits = np.maximum(world.visits(theta), 0)
    at = rng.choice(len(visits), steps, p=visits / visits.sum())
    context = contexts(world.beliefs)[at]
    problem = ChoiceProblem(context, draw_sets(context @ truth.blocks.T, truth, 1, False, rng))
    misread = [replace(problem, context=contexts(world.misread(error))[at]) for error in ERRORS]

    lam = told_lambda(problem, truth)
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
