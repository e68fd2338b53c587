"""Recovery from rewards in the limit of a long log, where it needs no simulation.

With independent calls the fit keeps tool j just when its mean gradient v_j θ_j plus normal noise
of variance σ² v_j / T is longer than λ, where v_j is the variance of its calls.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtr, chndtr

from sac_analysis.intervals import LEVEL
from sac_analysis.simulate.scenario import Scenario

_VAST = 1e4  # a noncentral χ² past this is slow to evaluate, and as good as a step


class LongLog:
    """It leaves out twins and belief error, which make recovery harder."""

    def __init__(self, scenario: Scenario) -> None:
        variances = scenario.call_chances * (1 - scenario.call_chances)
        self._variances, kind = np.unique(variances[variances > 0], return_inverse=True)
        self._tools = np.bincount(kind)
        self._odds = np.bincount(kind, scenario.truth_odds[variances > 0])
        self._scenario, widest = scenario, self._variances[-1]
        # The square of the theoretical λ, in units of σ² / T.
        self._level = 4 * brentq(self._noise_within, 0, (10 * scenario.width + 100) * widest)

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
        """The chance that it finds them all. At this λ, others next to never enter."""
        return self.found(episodes) ** self._scenario.active

    def episodes_to_find(self, chance: float) -> float:
        """The episodes with which each true tool is found with this chance."""
        return float(np.exp(brentq(lambda log: self.found(np.exp(log)) - chance, -30, 90)))

    def _noise_within(self, squared: float) -> float:
        within = chdtr(self._scenario.width, squared / self._variances)
        return float(np.prod(within**self._tools)) - (1 - LEVEL)
