"""Comparing, checking and drift."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import TYPE_CHECKING

from sac_analysis.decide.check import Check, check
from sac_analysis.decide.compare import Comparison, Held, compare
from sac_analysis.decide.saved_verdict import load_verdict
from sac_analysis.decide.sides import Side, split_log, two_logs
from sac_analysis.diagnostics.drift import MOST_TASKS, Changes, Drift, find_changes
from sac_analysis.diagnostics.drift_timeline import Timeline, rising_tools, timeline
from sac_analysis.logs.periods import during
from sac_analysis.results import Step
from sac_analysis.study.core import Core, Sections

if TYPE_CHECKING:
    from sac_analysis.decide.verdict import Verdict
    from sac_analysis.diagnostics.drift_online import Online


class ChangeSteps(Core):
    if TYPE_CHECKING:

        @property
        def verdict(self) -> Step[Verdict]: ...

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
    def recent_use(self) -> Step[dict[int, str]]:
        """A sentence for each tool whose use has clearly risen lately."""
        return self.usage.then(rising_tools, self.settings.seed)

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
        from sac_analysis.diagnostics.drift_online import learn_online

        return self.step(learn_online, self.timeline, self.design, self.keep, self.settings.seed)

    @property
    def drift(self) -> Step[Drift]:
        return self.changes.then(Drift, self.online.optional)

    @property
    def verdict_since_change(self) -> Step[Verdict | None]:
        """The verdict on the episodes from the last change onward; None without a change."""

        def decide(changes: Changes, _settings: object) -> Verdict | None:
            if not changes.found:
                return None
            recent = copy.copy(self)
            times, since = self.log.episodes["time"], changes.found[-1].time.isoformat()
            recent.log = self.log.take(during(times, since))
            return recent.verdict()

        return self.changes.then(decide, self.settings)

    def drift_sections(self) -> Sections:
        from sac_analysis.report.sections.drift import changes_section, since_section
        from sac_analysis.report.sections.drift_online import online_section

        sections = {"Changes": self.changes.then(changes_section)}
        if self.timeline.optional() is None:  # say once what the log lacks
            return sections
        since = self.changes.then(since_section, self.verdict, self.verdict_since_change)
        online = self.usage.then(online_section, self.timeline, self.online)
        return sections | {"The verdict since then": since, "Learning online": online}
