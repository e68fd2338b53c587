"""What belief error does: as measured, and as Theorems 5 and 6 bound it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sac_analysis.diagnostics.belief_model import BeliefModel
from sac_analysis.diagnostics.belief_routing import Routing
from sac_analysis.diagnostics.belief_support import Flips, GradientShift
from sac_analysis.diagnostics.states import States
from sac_analysis.diagnostics.value import ValueBound
from sac_analysis.features.contexts import normalised
from sac_analysis.features.usage import Usage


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
