"""Is this the only right list? One section for the keep list, and one for outcomes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sac_analysis.diagnostics.second_opinion import TuningFree
from sac_analysis.diagnostics.trust import Checked, Point
from sac_analysis.features.outcome import OutcomeDesign
from sac_analysis.features.usage import Usage
from sac_analysis.report.blocks import Block, Section, Text
from sac_analysis.report.sections.compare_advice import Units
from sac_analysis.report.sections.condition_cards import Cards
from sac_analysis.report.sections.condition_charts import effects_chart, path_chart
from sac_analysis.report.sections.condition_details import mathematics, supporting_checks
from sac_analysis.words import count, listing

_USAGE_DESIGN = (
    "Curvature and incoherence take H from which good episodes called which tools, with tools that "
    "always come together counting as one for incoherence. The bounds use the choice model's own H."
)
_OUTCOME_DESIGN = "H is that of the outcome model, with the effects of task and model removed."


def keep_section(usage: Usage, found: Checked, points: Sequence[Point]) -> Section:
    if not found.selected:
        return Section(
            "The keep list holds no tool that the path chose, so there is none to check."
        )
    tools, doubts = count(found.selected, "kept tool"), _doubts(found)
    answer = (
        f"The log does not single out the {tools}: {doubts}."
        if doubts
        else f"The log singles out the {tools}: no condition is in doubt."
    )
    scope = (
        "These conditions ask whether this exact list is the only right one. The Verdict's "
        "coverage and drop risk are measured directly, and stand either way."
    )
    if found.checked < found.selected:
        scope += f" The first {found.checked:,} kept tools are checked."
    if found.sampled:
        scope += f" The checks read a random sample of {count(found.tasks, 'task')}."
    return Section(
        answer,
        [
            Text(scope, "aside"),
            *Cards(usage.ids, keeping=True).of(found),
            path_chart(found, points),
            supporting_checks(found, usage.ids),
            mathematics(found, _USAGE_DESIGN),
        ],
    )


def outcome_section(
    design: OutcomeDesign, found: Checked, points: Sequence[Point], second: TuningFree
) -> Section:
    ids, effects = design.usage.ids, found.beta_min.effects
    context = [Text(_reach(design, found)), Text(_second_opinion(second), "aside")]
    along: list[Block] = [path_chart(found, points)] if points or found.selected else []
    details: list[Block] = [Text(design.comparison, "aside"), mathematics(found, _OUTCOME_DESIGN)]
    if effects is None:
        answer = "No tool's effect on the outcome is large enough for this log to single it out."
        return Section(answer, [*context, *along, *details])
    doubts = _doubts(found)
    answer = f"The outcome is tied to {count(found.selected, 'tool')}, " + (
        f"but {doubts}." if doubts else "and no condition is in doubt."
    )
    chart = effects_chart(effects, ids, varying=found.features.scale > 0)
    cards = Cards(ids, keeping=False).of(found)
    return Section(
        answer, [chart, *context, *cards, *along, supporting_checks(found, ids), *details]
    )


def _doubts(found: Checked) -> str:
    weak = len(found.beta_min.tools)
    reasons = (
        "some cannot be told apart",
        "a tool that was left out could pass for them",
        f"the evidence for {'each' if weak == found.selected else f'{weak:,}'} is thin",
    )
    measured = (True, bool(found.incoherence.mimics), True)
    doubts = [
        reason
        for reason, status, known in zip(reasons, found.statuses, measured, strict=True)
        if known and status in ("fails", "undecided")
    ]
    return ", and ".join(filter(None, [", ".join(doubts[:-1]), *doubts[-1:]]))


def _reach(design: OutcomeDesign, found: Checked) -> str:
    """The smallest effect that the log could detect, since a weaker tool is never selected."""
    sizes = list(found.beta_min.detectable_by_tool.values())
    if not sizes:
        return "No other tool's use varies enough to be judged."
    best, typical, span = min(sizes), found.beta_min.detectable, np.ptp(design.problem.reward)
    size = Units(bool(np.isin(design.usage.reward, (0, 1)).all())).size
    limit = f"The log is only sure to show one that moves the outcome by {size(best)} or more"
    if best > span:
        limit = "The log is too short for any effect to be sure of showing here"
    elif typical > span:
        limit += ", and most are tried too seldom to judge"
    elif typical > 1.2 * best:
        limit += f", or by {size(typical)} for a typical tool"
    return (
        f"{'Other tools' if found.selected else 'Tools'} may still matter. {limit}. "
        "The Verdict's flags test one tool at a time, and can see smaller harms. To see more, "
        "rerun tasks with and without a tool."
    )


def _second_opinion(second: TuningFree) -> str:
    changes = [
        f"{verb} {listing(tools)}"
        for verb, tools in (("also selects", second.added), ("leaves out", second.removed))
        if tools
    ]
    if not changes:
        return "A second, tuning-free fit, which needs no noise level, agrees."
    leads = " It is less strict, so take its extra tools as leads to test." * bool(second.added)
    return f"A second, tuning-free fit, which needs no noise level, {' and '.join(changes)}.{leads}"
