"""Is this the only right list? Sections for the keep list, outcomes and suspect episodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.diagnostics.conditions.beta_min import Effects
from sac_analysis.diagnostics.conditions.on_log import Checked, Point, TuningFree, point_of
from sac_analysis.diagnostics.runs.suspects import Findings, Robustness
from sac_analysis.features.outcome import OutcomeDesign
from sac_analysis.features.usage import Usage
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    STATUS_WORDS,
    Block,
    Chart,
    Details,
    Section,
    Sections,
    Table,
    Text,
)
from sac_analysis.report.pages.compare import Units
from sac_analysis.report.pages.condition_cards import Cards, mathematics, supporting_checks
from sac_analysis.words import count, listing, number, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

ROWS = ("Told apart", "No look-alike", "Clear of noise")
_STATUS_MARKERS = {
    "holds": (charts.BLUE, "circle"),
    "undecided": (charts.GREY, "diamond"),
    "fails": (charts.ORANGE, "x"),
    "not_applicable": (charts.GREY, "circle-open"),
}

_USAGE_DESIGN = (
    "Curvature and incoherence take H from which good episodes called which tools, with tools that "
    "always come together counting as one for incoherence. The bounds use the choice model's own H."
)
_OUTCOME_DESIGN = "H is that of the outcome model, with the effects of task and model removed."

_SUSPECT_REASONS = {
    "outlier": "Its reward is far from what its tools explain",
    "outage": "In a streak of failures too long for chance",
}


def path_chart(found: Checked, points: Sequence[Point]) -> Details:
    caption = "The same three conditions for stricter and more lenient penalties."
    draw = partial(_draw_path, statuses_along(found, points), found.selected)
    return Details("With fewer or more tools", [Chart("", draw, caption)])


def statuses_along(found: Checked, points: Sequence[Point]) -> pd.DataFrame:
    """A row for each condition at each size of selection, the chosen size included."""
    by_size = {p.selected: p for p in [*points, point_of(found.lam, found.selected, found)]}
    rows = [
        (size, row, status, f"λ = {number(point.lam)}: {measure}")
        for size, point in sorted(by_size.items())
        for row, (status, measure) in enumerate(zip(point.statuses, _measures(point), strict=True))
        if size
    ]
    return pd.DataFrame(rows, columns=["tools", "row", "status", "measure"])


def _measures(point: Point) -> tuple[str, str, str]:
    return (
        f"{percent(point.kept)} of curvature kept" if np.isfinite(point.kept) else "not measured",
        f"score {point.incoherence:.2f}" if np.isfinite(point.incoherence) else "not measured",
        f"{count(point.weak, 'tool')} in doubt",
    )


def _draw_path(table: pd.DataFrame, chosen: int) -> go.Figure:
    chart, sizes = charts.figure("Tools selected"), np.unique(table["tools"])
    for status, (colour, symbol) in _STATUS_MARKERS.items():
        if len(part := table[table["status"] == status]):
            chart.add_scatter(
                x=np.searchsorted(sizes, part["tools"]),
                y=part["row"],
                mode="markers",
                marker={"color": colour, "symbol": symbol, "size": 16},
                name=STATUS_WORDS[status][2:],
                customdata=part["measure"],
                hovertemplate="%{customdata}<extra></extra>",
                showlegend=True,
            )
    ticks = [f"<b>{size:,} (now)</b>" if size == chosen else f"{size:,}" for size in sizes]
    chart.update_xaxes(tickvals=list(range(len(sizes))), ticktext=ticks, zeroline=False)
    charts.name_rows(chart, ROWS)
    return chart.update_layout(height=240)


def effects_chart(effects: Effects, ids: np.ndarray, varying: bool) -> Chart:
    caption = (
        "Bars are 95% intervals; they do not allow for the tools having been picked as "
        "the strongest. These are associations, and no tool is dropped because of them."
    )
    if np.isinf(effects.margin).any():
        caption += " A point has no bar where its effect cannot be told from another tool's."
    if varying:
        caption = f"Effects vary by request; each is the mean where it is called. {caption}"
    order = np.argsort(-np.abs(effects.signed), kind="stable")[: charts.TOP_ROWS]
    table = pd.DataFrame(
        {
            "tool": ids[effects.tool[order]],
            "effect": effects.signed[order],
            "margin": effects.margin[order],
        }
    )
    draw = partial(_draw_effects, table.sort_values("effect", ascending=False))
    return Chart("How the outcome differs where a tool is called", draw, caption)


def _draw_effects(table: pd.DataFrame) -> go.Figure:
    chart = charts.figure("Change in outcome")
    chart.add_scatter(
        x=table["effect"],
        y=np.arange(len(table)),
        error_x={"array": table["margin"].replace(np.inf, 0), "color": charts.GREY},
        mode="markers",
        marker={"color": np.where(table["effect"] > 0, charts.BLUE, charts.ORANGE), "size": 11},
        hovertemplate="%{x:.3g}<extra></extra>",
    )
    chart.update_xaxes(rangemode="tozero", zeroline=True, zerolinecolor=charts.GREY)
    charts.name_rows(chart, table["tool"])
    return chart


def keep_section(usage: Usage, found: Checked, points: Sequence[Point]) -> Section:
    if not found.selected:
        return Section(
            "The keep list holds no tool that the path chose, so there is none to check."
        )
    tools, doubts = count(found.selected, "kept tool"), _doubts(found)
    answer = (
        f"Another list may fit as well: {len(doubts)} of 3 conditions "
        f"{'is' if len(doubts) == 1 else 'are'} in doubt."
        if doubts
        else f"The log singles out the {tools}: no condition is in doubt."
    )
    scope = "The Verdict's coverage and risk are measured directly, and stand either way."
    if found.checked < found.selected:
        scope += f" The first {found.checked:,} kept tools are checked."
    if found.sampled:
        scope += f" The checks read a random sample of {count(found.tasks, 'task')}."
    return Section(
        answer,
        [
            Text(scope, "aside"),
            *Cards(found, usage.ids, keeping=True).cards(),
            path_chart(found, points),
            supporting_checks(found, usage.ids),
            mathematics(found, _USAGE_DESIGN),
        ],
    )


def outcome_section(
    design: OutcomeDesign, found: Checked, points: Sequence[Point], sqrt_lasso: TuningFree
) -> Section:
    ids, effects = design.usage.ids, found.beta_min.effects
    context = [
        Text(_detectable_effect(design, found)),
        Text(_sqrt_lasso_sentence(sqrt_lasso), "aside"),
    ]
    along: list[Block] = [path_chart(found, points)] if points or found.selected else []
    details: list[Block] = [Text(design.comparison, "aside"), mathematics(found, _OUTCOME_DESIGN)]
    if effects is None:
        answer = "No tool's effect on the outcome is large enough for this log to single it out."
        return Section(answer, [*context, *along, *details], quiet=True)
    doubts = _doubts(found)
    answer = f"The outcome is tied to {count(found.selected, 'tool')}"
    answer += f", but {doubts[0]}." if doubts else ", and no condition is in doubt."
    chart = effects_chart(effects, ids, varying=found.features.scale > 0)
    cards = Cards(found, ids, keeping=False).cards()
    checks = [*cards, *along, supporting_checks(found, ids), *details]
    return Section(answer, [chart, Details("The conditions for these tools", [*context, *checks])])


def _doubts(found: Checked) -> list[str]:
    weak = len(found.beta_min.tools)
    reasons = (
        "some cannot be told apart",
        "a tool that was left out could pass for them",
        f"the evidence for {'each' if weak == found.selected else f'{weak:,}'} is thin",
    )
    measured = (True, bool(found.incoherence.mimics), True)
    return [
        reason
        for reason, status, known in zip(reasons, found.statuses, measured, strict=True)
        if known and status in ("fails", "undecided")
    ]


def _detectable_effect(design: OutcomeDesign, found: Checked) -> str:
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


def _sqrt_lasso_sentence(sqrt_lasso: TuningFree) -> str:
    changes = [
        f"{verb} {listing(tools)}"
        for verb, tools in (("also selects", sqrt_lasso.added), ("leaves out", sqrt_lasso.removed))
        if tools
    ]
    if not changes:
        return "A second, tuning-free fit, which needs no noise level, agrees."
    leads = " It is less strict, so take its extra tools as leads to test." * bool(sqrt_lasso.added)
    return f"A second, tuning-free fit, which needs no noise level, {' and '.join(changes)}.{leads}"


def suspects_section(found: Robustness, set_aside: bool) -> Section:
    before, after = found.with_suspects, found.without_suspects
    if before is None or after is None:
        looked = found.graded or found.timed
        answer = (
            "No outcome looks corrupt." if looked else "This log cannot show a corrupt outcome."
        )
        return Section(answer, [Text(_suspects_scope(found), "aside")], quiet=True)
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
    blocks: list[Block] = [
        Text(step, "notice"),
        *_suspects_effect(before, after),
        _suspects_table(found),
    ]
    return Section(answer, [*blocks, Text(_suspects_scope(found), "aside")])


def _suspects_scope(found: Robustness) -> str:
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


def _suspects_effect(before: Findings, after: Findings) -> Iterator[Block]:
    for side, found in (("With them", before), ("Without them", after)):
        yield Text(
            f"{side}, the outcome averages {number(found.mean_outcome)}, is tied to "
            f"{listing(found.selected, 6) or 'no tool'}, and is worse with "
            f"{listing(found.flagged, 6) or 'none'}."
        )


def _suspects_table(found: Robustness) -> Table:
    frame = found.listed.assign(reason=found.listed["reason"].map(_SUSPECT_REASONS))
    frame = frame.set_axis(["Episode", "Reward", "Time", "Why"], axis=1).dropna(axis=1, how="all")
    caption = f"The first {len(frame):,}." if len(frame) < found.suspects else ""
    return Table("The episodes", frame, caption)


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    return {
        "Conditions of the keep list": study.step(
            lambda s: keep_section(s.usage(), s.choice_conditions(), s.choice_path_conditions())
        ),
        "Tools and outcomes": study.step(
            lambda s: outcome_section(
                s.outcome_design(),
                s.outcome_conditions(),
                s.outcome_path_conditions(),
                s.tuning_free(),
            )
        ),
        "Suspect episodes": study.step(lambda s: suspects_section(s.robust(), s.setting.robust)),
    }
