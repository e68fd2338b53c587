"""Episodes whose outcomes look corrupt, and what changes without them."""

from __future__ import annotations

import pandas as pd

from sac_analysis.diagnostics.suspects import Findings, Robustness
from sac_analysis.report.blocks import Block, Section, Table, Text
from sac_analysis.words import count, listing, number, unmarked

_REASONS = {
    "outlier": "Its reward is far from what its tools explain",
    "outage": "In a streak of failures too long for chance",
}


def suspects_section(found: Robustness, set_aside: bool) -> Section:
    before, after = found.with_suspects, found.without_suspects
    if before is None or after is None:
        looked = found.graded or found.timed
        answer = (
            "No outcome looks corrupt." if looked else "This log cannot show a corrupt outcome."
        )
        return Section(answer, [Text(_scope(found), "aside")])
    same = (before.selected, set(before.flagged)) == (after.selected, set(after.flagged))
    answer = (
        f"The outcome looks corrupt in {count(found.suspects, 'episode')} of {found.episodes:,}. "
        f"Without them, {'the same' if same else 'other'} tools are tied to the outcome."
    )
    step = (
        "They are set aside: the flags and the outcome model leave them out."
        if set_aside
        else "They still count. If they are wrong, set them aside with the `robust` setting, "
        "which is the switch under Conditions."
    )
    blocks: list[Block] = [Text(step, "notice"), _changes(before, after), _listed(found)]
    return Section(answer, [*blocks, Text(_scope(found), "aside")])


def _scope(found: Robustness) -> str:
    rewards = (
        "Rewards were checked for values that neither the tools nor the noise explain."
        if found.graded
        else "Rewards take at most two values, so none can stand out."
    )
    outages = (
        "Outages were looked for, as streaks of failures in time."
        if found.timed
        else "With a timestamp column, outages would be looked for."
    )
    return f"{rewards} {outages}"


def _changes(before: Findings, after: Findings) -> Table:
    def column(findings: Findings) -> list[str]:
        lists = (findings.selected, findings.flagged)
        return [number(findings.mean_outcome), *(unmarked(listing(x, 6)) or "none" for x in lists)]

    rows = ["Mean outcome", "Tied to the outcome", "Flagged for a worse outcome"]
    frame = pd.DataFrame({"Finding": rows, "With them": column(before), "Without": column(after)})
    return Table("What changes", frame)


def _listed(found: Robustness) -> Table:
    frame = found.listed.assign(reason=found.listed["reason"].map(_REASONS))
    frame = frame.set_axis(["Episode", "Reward", "Time", "Why"], axis=1).dropna(axis=1, how="all")
    caption = f"The first {len(frame):,}." if len(frame) < found.suspects else ""
    return Table("The episodes", frame, caption)
