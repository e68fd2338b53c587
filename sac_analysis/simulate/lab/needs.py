"""How many episodes a catalog needs: simulated where that is quick, else calculated.

With independent calls the fit keeps tool j just when its mean gradient v_j θ_j plus normal noise
of variance σ² v_j / T is longer than λ, where v_j is the variance of its calls.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtr, chndtr

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import Lacks, SacError
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL
from sac_analysis.simulate.lab.recovery import STRIDE, TARGET, Curve, Experiment, trace_curve, trial
from sac_analysis.simulate.scenario import Scenario

_VAST = 1e4  # a noncentral χ² past this is slow to evaluate, and as good as a step

MOST_EPISODES, MOST_CALLS, MOST_TOOLS = 20_000, 600_000, 10_000  # in one run
USUAL_GAIN = 0.4  # of the reward's spread: 20 points of success where half the episodes succeed
RAREST = 0.01  # of a log's episodes: a tool that is called less has little effect to find
USUAL = Scenario(tools=100, active=5, width=2, effect=0.5, noise=0.3, calls=10)


@dataclass(frozen=True, eq=False)
class LongLog:
    """The large-sample formula for recovery. It ignores look-alike tools and belief error."""

    _scenario: Scenario
    _variances: Floats  # the distinct variances of tools' calls
    _tools: Ints  # how many have each
    _odds: Floats  # the chance that a true tool is one of those

    @classmethod
    def of(cls, scenario: Scenario) -> LongLog:
        variances = scenario.call_chances * (1 - scenario.call_chances)
        distinct, kind = np.unique(variances[variances > 0], return_inverse=True)
        odds = np.bincount(kind, scenario.truth_odds[variances > 0]).astype(float)
        return cls(scenario, distinct, np.bincount(kind), odds)

    @cached_property
    def _level(self) -> float:
        """The square of the theoretical λ, in units of σ² / T."""
        most = (10 * self._scenario.width + 100) * self._variances[-1]
        return 4 * float(brentq(self._noise_within, 0, most))

    def found(self, episodes: float) -> float:
        """The chance that the fit finds a given true tool."""
        scenario, variances = self._scenario, self._variances
        # How often a true tool happens to be called, and in which contexts, varies too. With
        # contexts, the fourth moment of its effect is taken as if they were normal.
        fourth = 1 if scenario.width == 1 else 2.5
        spread = scenario.noise**2 + scenario.effect**2 * (fourth * (1 - 3 * variances) - variances)
        signal = episodes * variances * scenario.effect**2 / spread
        level = self._level * scenario.noise**2 / (variances * spread)
        shrink = np.minimum(_VAST / level, 1)
        missed = chndtr(level * shrink, scenario.width, np.minimum(signal * shrink, 2 * _VAST))
        tried = -np.expm1(-episodes * variances)
        return float(self._odds @ np.minimum(1 - missed, tried))

    def exact(self, episodes: float) -> float:
        """The chance that it finds them all. False tools are negligible at this λ."""
        return self.found(episodes) ** self._scenario.active

    def episodes_to_find(self, chance: float) -> float:
        """The episodes with which each true tool is found with this chance."""
        return float(np.exp(brentq(lambda log: self.found(np.exp(log)) - chance, -30, 90)))

    def _noise_within(self, squared: float) -> float:
        within = chdtr(self._scenario.width, squared / self._variances)
        return float(np.prod(within**self._tools)) - (1 - LEVEL)


@dataclass(frozen=True, eq=False)
class Need:
    experiment: Experiment
    episodes: float  # with which 9 runs in 10 find exactly the true tools
    basis: Literal["simulated", "calculated", "at least"]
    curve: Curve | None  # None where the logs would be too large to simulate
    formula: LongLog | None  # None for choices, with pairs, and without noise

    def summary(self) -> dict[str, Any]:
        curve = self.curve and {
            name: getattr(self.curve, name) for name in ("runs", "episodes", "exact", "found")
        }
        return {"episodes": round(self.episodes), "basis": self.basis, "curve": curve}


def episodes_needed(experiment: Experiment, runs: int, seed: int) -> Need:
    scenario = experiment.scenario
    if not scenario.active:
        raise SacError("Recovery needs at least one tool that matters.")
    most = int(min(MOST_CALLS / max(experiment.calls, 1), MOST_EPISODES))
    formula, guess = first_guess(experiment)
    if guess * STRIDE > most or scenario.tools > MOST_TOOLS:
        if formula is None:
            raise SacError(
                f"This takes a simulation, which is limited to {MOST_TOOLS:,} tools and "
                f"{MOST_CALLS:,} calls a log. Choose fewer tools or calls."
            )
        plain = not (scenario.redundancy or scenario.belief_error)
        return Need(experiment, guess, "calculated" if plain else "at least", None, formula)
    curve = trace_curve(partial(trial, experiment), scenario.active, guess, most, runs, seed)
    if (episodes := curve.episodes_for()) is None:
        return Need(experiment, float(curve.episodes[-1]), "at least", curve, formula)
    return Need(experiment, episodes, "simulated", curve, formula)


def first_guess(experiment: Experiment) -> tuple[LongLog | None, float]:
    """The formula where it applies, and the larger of its answer and 2 k log M."""
    scenario = experiment.scenario
    least = 2 * scenario.active * float(np.log(scenario.tools))
    if experiment.set_size or scenario.pairs or not scenario.noise:
        return None, least
    formula = LongLog.of(scenario)
    return formula, max(formula.episodes_to_find(TARGET ** (1 / scenario.active)), least)


def scenario_like(usage: Usage) -> Scenario:
    """A scenario with the log's tools, call frequencies and noise, and the default effects."""
    frequencies = np.bincount(usage.used.indices, minlength=usage.n_tools) / usage.n_episodes
    varying = np.sort(frequencies[(frequencies > 0) & (frequencies < 1)])
    if len(varying) < 2:
        raise Lacks(
            "Fewer than two of this log's tools are called in some episodes and not in others, so "
            "there is nothing to imitate. Set the Lab's catalog by hand."
        )
    rewards = usage.reward[usage.has_outcome]
    varied = len(np.unique(rewards)) > 1
    spread = float(rewards.std()) if varied else 0.5
    return Scenario(
        tools=usage.n_tools,
        active=min(USUAL.active, len(varying) // 2),
        effect=float(f"{USUAL_GAIN * spread:.2g}"),
        noise=float(f"{spread:.2g}"),
        frequencies=tuple(frequencies.tolist()),
        rarest=min(RAREST, float(varying[-2 * USUAL.active :][0])),
    )
