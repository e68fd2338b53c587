"""Comparing, checking and drift."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from sac_analysis.cache import Step
from sac_analysis.compare.check import Check, check, load_verdict
from sac_analysis.compare.comparison import Comparison, Held, compare
from sac_analysis.compare.sides import Side, split_log, two_logs
from sac_analysis.diagnostics.drift.changes import MOST_TASKS, Changes, Drift, find_changes
from sac_analysis.diagnostics.drift.online import Online, learn_online
from sac_analysis.diagnostics.drift.timeline import Timeline, spans_time, timeline
from sac_analysis.logs.log import during
from sac_analysis.settings import Settings
from sac_analysis.study.core import Core, Sections
from sac_analysis.study.verdict import VerdictSteps
from sac_analysis.verdict.verdict import Verdict, with_earlier_use


class ChangeSteps(VerdictSteps):
    def compare(self, by: str, a: str, b: str, hold: Held | None = None) -> Comparison:
        """B against A: two values of the label ``by``, or with "time" two ``START..END`` periods.

        ``hold`` fixes other labels: ``{"model": "gpt-4"}``, or None for all that both sides have.
        """
        return compare(self.sides(by, a, b)(), hold)

    def compare_with(self, other: Core, hold: Held | None = None) -> Comparison:
        """Another study's log against this one."""
        return compare(self.sides_with(other)(), hold)

    def sides(self, by: str, a: str, b: str) -> Step[tuple[Side, Side]]:
        return self.usage.then(split_log, by, a, b)

    def sides_with(self, other: Core) -> Step[tuple[Side, Side]]:
        return self.usage.then(two_logs, other.usage)

    def check(self, against: str | Path) -> Check:
        """Whether the verdict saved in this JSON file still holds on this log."""
        return check(self.usage(), load_verdict(against))

    @property
    def timeline(self) -> Step[Timeline]:
        return self.usage.then(timeline, self.settings.seed, MOST_TASKS)

    @property
    def changes(self) -> Step[Changes]:
        """When the use of tools changed, and which rose and fell."""
        return self.step(find_changes, self.usage, self.timeline, self.settings.seed)

    @property
    def online(self) -> Step[Online]:
        """The choice model learnt in time order, with its variation and regret."""
        return self.step(learn_online, self.timeline, self.design, self.keep, self.settings.seed)

    @property
    def drift(self) -> Step[Drift]:
        return self.changes.then(Drift, self.online.optional)

    @property
    def verdict_since_change(self) -> Step[Verdict | None]:
        """The verdict on the episodes from the last change onward; None without a change."""
        return self.step(self._verdict_since, self.changes.optional, self.settings)

    def _verdict_since(self, changes: Changes | None, _: Settings) -> Verdict | None:
        """The settings are an argument so that they name the result."""
        if changes is None or not changes.found:
            return None
        # A level of success found from the recent rewards alone could count failures as good.
        usage = self.usage()
        recent = self.replace(success_at=usage.success_at if usage.has_outcome.any() else None)
        since = changes.found[-1].time.isoformat()
        recent.log = self.log.take(during(self.log.episodes["time"], since))
        verdict = recent.verdict()
        if not self.settings.hard_cut:
            verdict = with_earlier_use(verdict, usage.called)
        return replace(verdict, basis=replace(verdict.basis, success_rule=usage.success_rule))

    def drift_sections(self) -> Sections:
        from sac_analysis.report.pages.drift import changes_section, online_section, since_section

        sections = {"Changes": self.changes.then(changes_section)}
        if not spans_time(self.log):  # say once what the log lacks
            return sections
        since = self.changes.then(since_section, self.verdict, self.verdict_since_change)
        online = self.usage.then(online_section, self.timeline, self.online)
        return sections | {"The verdict since then": since, "Learning online": online}
