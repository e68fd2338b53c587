"""What a user leaves with: the report and the exports."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sac_analysis.study.change import ChangeSteps
from sac_analysis.study.core import Sections
from sac_analysis.study.router import RouterSteps

if TYPE_CHECKING:
    from sac_analysis.report.exports import Export


class Study(ChangeSteps, RouterSteps):
    """One log and its settings. ``Study(log, coverage=0.9).verdict().table`` is the short way."""

    def diagnosis(self) -> dict[str, Sections]:
        """The evidence behind the verdict, by page."""
        return {
            "Stability": self.stability_sections(),
            "Conditions": self.conditions_sections(),
            "Value": self.value_sections(),
            "Belief": self.belief_sections(),
            "Structure": self.structure_sections(),
            "Drift": self.drift_sections(),
        }

    def report(self, quote_requests: bool = False) -> str:
        """One HTML file that works offline. It holds no request unless asked to."""
        from sac_analysis.report.html import render

        verdict = self.verdict()
        chapters = {
            "Verdict": self.verdict_sections(),
            "Path": self.path_sections(),
            **self.diagnosis(),
        }
        answers = {
            chapter: {title: step.attempt() for title, step in sections.items()}
            for chapter, sections in chapters.items()
        }
        return render(verdict, self.log.notes, answers, quote_requests)

    def export(self, target: str) -> Export:
        """The verdict as a table, or as a client's configuration."""
        from sac_analysis.report.exports import export

        return export(self.verdict(), target)
