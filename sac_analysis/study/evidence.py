"""Stability, value and belief error."""

from __future__ import annotations

from sac_analysis.diagnostics.stability import Stability, selection_stability
from sac_analysis.diagnostics.substitutes import Substitutes, find_substitutes
from sac_analysis.results import Step
from sac_analysis.selection.half_samples import HalfSamples, half_samples
from sac_analysis.study.core import Core


class EvidenceSteps(Core):
    @property
    def half_samples(self) -> Step[HalfSamples]:
        """The order of entry on halves of the tasks. What is kept does not affect it."""
        return self.step(half_samples, self.design, self.sweep, self.settings.seed)

    @property
    def stability(self) -> Step[Stability]:
        """Whether other tasks of the same kind would give the same keep list."""
        return self.step(selection_stability, self.usage, self.half_samples, self.keep, save=False)

    @property
    def substitutes(self) -> Step[Substitutes]:
        """Pairs of tools that stand in for each other."""
        return self.step(find_substitutes, self.usage, self.half_samples.optional)
