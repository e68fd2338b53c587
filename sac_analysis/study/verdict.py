"""The verdict and the path, from the evidence that the other steps gather."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sac_analysis.cache import Step
from sac_analysis.diagnostics.drift.timeline import rising_tools
from sac_analysis.diagnostics.runs.substitutes import Substitutes
from sac_analysis.diagnostics.stability import Stability
from sac_analysis.diagnostics.structure import Synergies
from sac_analysis.report.blocks import Section
from sac_analysis.study.core import Sections
from sac_analysis.study.structure import StructureSteps
from sac_analysis.verdict.off_catalog import off_catalog
from sac_analysis.verdict.reasons import example_requests, tool_facts, tool_index
from sac_analysis.verdict.unused import judge_unused
from sac_analysis.verdict.verdict import Verdict, decide, with_cut_warnings, with_stability

if TYPE_CHECKING:
    from sac_analysis.report.pages.path import PathView


class VerdictSteps(StructureSteps):
    @property
    def recent_use(self) -> Step[dict[int, str]]:
        """A sentence for each tool whose use has clearly risen lately."""
        return self.usage.then(rising_tools, self.settings.seed)

    @property
    def verdict(self) -> Step[Verdict]:
        s, stray = self.settings, self.usage.then(off_catalog)
        unused = self.usage.then(
            judge_unused, stray, s.risk, s.offered_throughout, s.dismiss_off_catalog
        )
        evidence = (self.usage.then(tool_facts), unused, stray, self.flags, self.recent_use)
        verdict = self.step(decide, self.usage, self.sweep, self.keep, *evidence, s)
        if not s.hard_cut:
            return verdict
        return verdict.then(_warned, self.pairs.optional, self.substitutes.optional)

    @property
    def resampled_verdict(self) -> Step[Verdict]:
        """The verdict with each tool's selection probability, which takes a hundred refits."""
        return self.verdict.then(_resampled, self.stability.optional)

    def path_view(self, model: str = "choice") -> Step[PathView]:
        """The "choice" or the "outcome" model along λ."""
        from sac_analysis.report.pages.path import choice_view, outcome_view

        if model == "outcome":
            return self.usage.then(outcome_view, self.outcome)
        markers = (self.held_out_loss.optional, self.choice_noise.optional)
        return self.usage.then(choice_view, self.sweep, self.keep, *markers)

    def verdict_sections(self) -> Sections:
        from sac_analysis.report.pages.verdict import verdict_section

        return {"Verdict": self.resampled_verdict.then(verdict_section)}

    def path_sections(self) -> Sections:
        from sac_analysis.report.pages.path import path_section

        return {"Pruning path": self.path_view().then(path_section)}

    def tool_section(self, tool: str) -> Section:
        """One tool's evidence, with its substitutes if those are known by now."""
        from sac_analysis.report.pages.verdict import tool_section

        index = tool_index(self.usage(), tool)
        known = self.substitutes.optional() if self.substitutes.ready else None
        pairs = known.pairs if known else ()
        stand_ins = [pair.sentence for pair in pairs if index in (pair.first, pair.second)]
        return tool_section(self.verdict(), index, example_requests(self.usage(), index), stand_ins)


def _warned(verdict: Verdict, synergies: Synergies | None, found: Substitutes | None) -> Verdict:
    stand_ins = [(pair.first, pair.second) for pair in found.pairs] if found else []
    return with_cut_warnings(verdict, synergies.pairs if synergies else [], stand_ins)


def _resampled(verdict: Verdict, stability: Stability | None) -> Verdict:
    if stability is None:
        return verdict
    return with_stability(verdict, stability.probability, stability.sentence)
