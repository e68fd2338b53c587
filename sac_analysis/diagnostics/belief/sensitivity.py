"""What belief error does to the keep list: as measured, and as Theorems 5 and 6 bound it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.diagnostics.belief.routing import Routing
from sac_analysis.diagnostics.belief.states import DIRECTIONS, BeliefModel, Misreading, States
from sac_analysis.diagnostics.value.gap import ValueBound
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.contexts import normalised
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL
from sac_analysis.selection.half_samples import HalfSamples, quick_order
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.resample import each
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import norms

REFIT_ERRORS = (0.5, 1.0, 1.5, 2.0)
SHIFT_ERRORS = (0.1, *REFIT_ERRORS)
Orders = dict[tuple[str, float], Ints]  # by direction and error; ("", 0) is the log as it is


@dataclass(frozen=True, eq=False)
class Flips:
    counts: pd.DataFrame  # by belief error, the tools that join or leave; a column a direction
    noise: float  # as many change in one half-sample of twenty, with no belief error
    tools: pd.DataFrame  # those beyond noise, first to flip first: id, joins, error, direction
    size: int


@dataclass(frozen=True, eq=False)
class GradientShift:
    shifts: pd.DataFrame  # by belief error, the largest block norm; a column a direction
    lam: float

    @property
    def slope(self) -> float:
        """C_∇: the least constant for which every shift is at most C_∇ ε."""
        return float(self.shifts.div(self.shifts.index, axis=0).to_numpy().max())

    @property
    def level(self) -> float | None:
        """Theorem 6's λ / (4 C_∇); None where belief error does not move the gradient."""
        return self.lam / (4 * self.slope) if self.slope > 1e-12 else None


def misread_orders(model: BeliefModel, states: States, seed: int) -> Orders:
    """The order of entry, refitted on contexts with each belief error."""
    cases = [("", 0.0), *product(DIRECTIONS, REFIT_ERRORS)]
    contexts, misreading = _whole_log(model, states)
    moved = [contexts, *(misreading.contexts(*case) for case in cases[1:])]
    work = partial(_refit, model.design, model.sweep.lambdas)
    return dict(zip(cases, each(work, moved, seed, "Refitting on misread tasks"), strict=True))


def flips(model: BeliefModel, orders: Orders, halved: HalfSamples, keep: KeepSet) -> Flips:
    """Tools that join or leave the list under error, and in at most 5% of half-samples."""
    usage, size = model.design.usage, keep.size
    clean = np.isin(halved.tools, orders["", 0.0][:size])
    movable = ~usage.builtin[halved.tools] & ~np.isin(halved.tools, keep.pinned)
    by_chance = ((halved.places < size) != clean) & movable
    settled = by_chance.mean(axis=0) <= LEVEL
    counts, rows = pd.DataFrame(0, [0.0, *REFIT_ERRORS], DIRECTIONS), []
    for error, direction in product(REFIT_ERRORS, DIRECTIONS):
        flipped = (np.isin(halved.tools, orders[direction, error][:size]) != clean) & movable
        counts.loc[error, direction] = flipped.sum()
        for j in np.flatnonzero(flipped & settled):
            rows.append((usage.ids[halved.tools[j]], not clean[j], error, direction))
    tools = pd.DataFrame(rows, columns=["id", "joins", "error", "direction"]).drop_duplicates("id")
    return Flips(counts, float(np.quantile(by_chance.sum(axis=1), 1 - LEVEL)), tools, size)


def gradient_shift(model: BeliefModel, states: States, keep: KeepSet) -> GradientShift:
    """At the keep list's fit, which stands in for the true parameter."""
    design, fit = model.design, model.sweep.ranking.path[keep.index]
    contexts, misreading = _whole_log(model, states)
    clean = gradient(design.problem(contexts=contexts), fit)

    def shift(direction: str, error: float) -> float:
        moved = gradient(design.problem(contexts=misreading.contexts(direction, error)), fit)
        return float(norms(moved - clean).max())

    shifts = {name: [shift(name, error) for error in SHIFT_ERRORS] for name in DIRECTIONS}
    return GradientShift(pd.DataFrame(shifts, SHIFT_ERRORS), keep.lam)


def _whole_log(model: BeliefModel, states: States) -> tuple[Floats, Misreading]:
    contexts, fit = model.design.contexts(), model.sweep.ranking.path[model.policy]
    return contexts, Misreading(model.design, states, contexts, fit, np.arange(len(contexts)))


def _refit(design: ChoiceDesign, lambdas: Floats, contexts: Floats, _: np.random.Generator) -> Ints:
    return quick_order(design.problem(contexts=contexts), lambdas)


@dataclass(frozen=True)
class MeasuredError:
    """‖b̂ − b‖₁ over the episodes that log both."""

    mean: float
    largest: float  # the theory's ε_b
    episodes: int


@dataclass(frozen=True)
class BeliefBound:
    """Theorem 5: the value gap is at most ``learning`` + C_bel ε, plus what cannot be measured."""

    learning: float | None  # Theorem 3's bound
    reward_lipschitz: float  # L_r
    largest_reward: float  # R_max
    gamma: float
    transition_lipschitz: float  # L_P
    outcome_range: float

    @property
    def reward_slope(self) -> float:
        return self.reward_lipschitz / (1 - self.gamma)

    @property
    def transition_slope(self) -> float:
        return self.gamma * self.largest_reward * self.transition_lipschitz / (1 - self.gamma) ** 2

    @property
    def slope(self) -> float:
        """C_bel."""
        return self.reward_slope + self.transition_slope

    @property
    def vacuous_from(self) -> float:
        """The error at which the bound reaches the whole range of outcomes."""
        room = self.outcome_range - (self.learning or 0)
        return 0.0 if room <= 0 else room / self.slope if self.slope else np.inf


@dataclass(frozen=True, eq=False)
class Belief:
    states: States
    routing: Routing | None  # None where the policy covers too little to break
    flips: Flips | None  # None where the log is too small to tell flips from noise
    shift: GradientShift
    bound: BeliefBound | None  # None without outcomes that vary
    measured: MeasuredError | None

    def summary(self) -> dict[str, Any]:
        routing = self.routing
        return {
            "states": len(self.states.names),
            "states_from": self.states.source,
            "tools_shown": routing.shown if routing else None,
            "coverage": routing.clean if routing else None,
            "breaking_point": routing.breaking if routing else None,
            "lost_first": routing.lost["id"].head(10).tolist() if routing else None,
            "theoretical_level": self.shift.level,
            "gradient_slope": self.shift.slope,
            "first_to_flip": self.flips.tools["id"].head(10).tolist() if self.flips else None,
            "bound_slope": self.bound.slope if self.bound else None,
            "measured_error": vars(self.measured) if self.measured else None,
        }


def measured_error(usage: Usage) -> MeasuredError | None:
    """From the ``belief_*`` and ``true_belief_*`` columns. A state that one lacks is 0 there."""
    held, true = (
        usage.log.numbers.filter(regex=f"^{prefix}").rename(columns=lambda c, p=prefix: c[len(p) :])
        for prefix in ("belief_", "true_belief_")
    )
    both = held.notna().any(axis=1) & true.notna().any(axis=1)
    if not both.any():
        return None
    held, true = (normalised(part.to_numpy(float)) for part in held[both].align(true[both], axis=1))
    error = abs(held - true).sum(axis=1)
    return MeasuredError(float(error.mean()), float(error.max()), len(error))


def belief_bound(
    usage: Usage,
    model: BeliefModel,
    states: States,
    value: ValueBound | None,
    gamma: float,
    transition_lipschitz: float,
) -> BeliefBound | None:
    """L_r is half the spread of the states' mean outcomes, since beliefs differ by up to 2."""
    own = model.design.usage
    known = own.has_outcome
    if not known.any() or not np.ptp(own.reward[known]):
        return None
    weights = states.beliefs.T * own.weights(known)
    weights = weights[weights.any(axis=1)]
    means = weights @ np.nan_to_num(own.reward) / weights.sum(axis=1)
    return BeliefBound(
        learning=value.bound if value else None,
        reward_lipschitz=float(np.ptp(means) / 2),
        largest_reward=float(np.nanmax(abs(usage.reward))),
        gamma=gamma,
        transition_lipschitz=transition_lipschitz,
        outcome_range=float(np.nanmax(usage.reward) - np.nanmin(usage.reward)),
    )
