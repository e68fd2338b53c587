"""Comparing, checking and drift."""

from __future__ import annotations

from sac_analysis.diagnostics.drift_timeline import rising_tools
from sac_analysis.results import Step
from sac_analysis.study.core import Core


class ChangeSteps(Core):
    @property
    def recent_use(self) -> Step[dict[int, str]]:
        """A sentence for each tool whose use has clearly risen lately."""
        return self.usage.then(rising_tools, self.settings.seed)
