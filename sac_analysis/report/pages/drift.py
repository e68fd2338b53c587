"""Is the set of tools changing?"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.diagnostics.drift.changes import LEVEL, MOST_CHANGES, MOST_MOVED, Change, Changes
from sac_analysis.diagnostics.drift.online import Online
from sac_analysis.diagnostics.drift.significance import FEWEST_WEEKDAYS, MOST_TOOLS
from sac_analysis.diagnostics.drift.timeline import FEWEST_DAYS, Timeline, spans_time
from sac_analysis.features.usage import Usage
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    Block,
    Chart,
    Details,
    Metric,
    Metrics,
    Section,
    Sections,
    Table,
    Text,
)
from sac_analysis.report.pages.verdict_advice import headline
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import count, listing, number, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study


def changes_section(changes: Changes) -> Section:
    title = "Tools that moved" if _shown(changes) else "The busiest tools"
    blocks: list[Block] = [
        *_notices(changes),
        Chart(f"{title}, over time", partial(draw_shares, changes)),
        Table(
            "What rose and fell",
            _moves(changes),
            f"Shares of {_unit(changes)}s, between this change and the ones next to it. At most "
            f"{MOST_MOVED} tools are named for each change.",
            percent=["Before", "After"],
        ),
        Details("How this was tested", [Text(sentence) for sentence in _method(changes)]),
    ]
    return Section(_answer(changes), blocks)


def _shown(changes: Changes) -> list[Change]:
    return [changes.unconfirmed] if changes.unconfirmed else changes.found


def _unit(changes: Changes) -> str:
    return "task" if changes.suite else "episode"


def _answer(changes: Changes) -> str:
    days = count(changes.days, "day")
    if changes.found:
        last, n = changes.found[-1], len(changes.found)
        times = f" {'at least ' if n == MOST_CHANGES else ''}{n} times, last" if n > 1 else ""
        return f"Tool use changed{times} around {last.when}: {_rose_and_fell(last)}."
    if shift := changes.unconfirmed:
        return (
            f"Around {shift.when}, {_rose_and_fell(shift)}. With only {days} of use, that may "
            "not last."
        )
    seen = f"{count(changes.episodes, 'episode')} from {changes.span[0]} to {changes.span[1]}"
    if changes.few_days:
        return f"No change is shown in {seen}, but with only {days} of use one could be missed."
    return f"No lasting change is shown in {seen}."


def _rose_and_fell(change: Change) -> str:
    moves = (("rose", change.rose), ("fell", change.fell))
    return ", and ".join(f"{listing(ids, 2)} {verb}" for verb, ids in moves if ids)


def _notices(changes: Changes) -> list[Block]:
    if not changes.found:
        limit = (
            f"It takes {FEWEST_DAYS} days of use to tell any but the plainest change from a "
            f"weekend or an unusual day: log {count(FEWEST_DAYS - changes.days, 'more day')}."
            if changes.few_days
            else f"A change in the last few of these {changes.days:,} days of use may not show yet."
        )
        return [Text(limit, "aside")]
    moves = changes.found[-1].moves
    if unknown := moves.loc[~moves["known"] & (moves["after"] > moves["before"]), "id"].tolist():
        advice = (
            f"In growing use, but not in the catalog: {listing(unknown)}. Add any that is a real "
            "tool, or no verdict can keep it."
        )
        return [Text(advice, "notice")]
    return []


def _moves(changes: Changes) -> pd.DataFrame:
    rows = [
        (
            move.id,
            "rose" if move.after > move.before else "fell",
            change.when,
            move.before,
            move.after,
        )
        for change in reversed(_shown(changes))
        for move in change.moves.itertuples()
    ]
    return pd.DataFrame(rows, columns=["Tool", "Use", "Around", "Before", "After"])


def draw_shares(changes: Changes) -> go.Figure:
    chart = charts.figure("Time (UTC)", f"Share of {_unit(changes)}s that call it")
    for tool, shares in changes.shares.items():
        chart.add_scatter(
            x=shares.index, y=shares.to_numpy(), name=charts.label(tool), mode="lines+markers",
            hovertemplate="%{y:.1%}",
        )  # fmt: skip
    mark_changes(chart, changes.found)
    chart.update_yaxes(tickformat=".0%", rangemode="tozero")
    chart.update_layout(showlegend=True)
    return chart


def mark_changes(chart: go.Figure, found: list[Change]) -> None:
    for place, change in enumerate(found):
        charts.mark(chart, change.time, "Change")
        chart.update_shapes(selector=place, showlegend=not place)


def _method(changes: Changes) -> list[str]:
    measure = (
        f"For up to {MOST_TOOLS} tools, in the catalog or not, and each place to cut the log, a "
        f"likelihood ratio measures how much the tool's share of {_unit(changes)}s differs across "
        "the cut."
    )
    test = (
        "These are too few days to shuffle. So a change is reported only where the same tasks were "
        f"run on both sides of the cut, or each side has {FEWEST_WEEKDAYS} weekdays, and they "
        f"differ by more than chance at {percent(LEVEL)}."
        if changes.few_days
        else "Episodes of one day are alike, so whole days are shuffled: weekdays with weekdays, "
        "and weekend days with weekend days. A change is reported when shuffling gives as clear a "
        f"one at most {percent(LEVEL)} of the time."
    )
    groups = (
        "A difference that comes from a few tasks or users arriving or leaving does not count. "
        "Each side of a change is searched again, so a slow trend shows as one change or a few."
    )
    return [measure, test, groups]


def since_section(changes: Changes, whole: Verdict, recent: Verdict | None) -> Section:
    if recent is None:
        return Section("With no change shown, the Verdict on the whole log stands.")
    last = changes.found[-1]
    frame = pd.DataFrame(
        {
            "Tool": whole.table["id"],
            "On the whole log": whole.table["verdict"],
            "Since the change": recent.table["verdict"],
            "Tasks since": recent.table["tasks"],
        }
    )
    was, now = (frame[name] == "keep" for name in ("On the whole log", "Since the change"))
    moved = frame["Tool"].isin(pd.concat([change.moves["id"] for change in changes.found]))
    frame = frame.iloc[np.lexsort((-frame["Tasks since"], was == now, ~moved))]
    steps = [
        f"{verb} {listing(ids)}"
        for verb, mask in (("start loading", now & ~was), ("stop loading", was & ~now))
        if (ids := frame.loc[mask & moved, "Tool"].tolist())
    ]
    advice = (
        f"If the change is here to stay, {', and '.join(steps)}."
        if steps
        else "The change does not call for other tools to be kept than on the whole log."
    )
    differ = frame[frame["On the whole log"] != frame["Since the change"]]
    blocks: list[Block] = [
        Text(advice, "notice"),
        Text(headline(recent)),
        Table("Verdicts that differ", differ),
        Text(
            f"This rests on {count(recent.basis.tasks, 'task')} of {whole.basis.tasks:,}, so it is "
            "less sure. Only a hard cut drops a tool that was called before the change.",
            "aside",
        ),
    ]
    how = f"differs for {count(len(differ), 'tool')}" if len(differ) else "is the same"
    return Section(f"Judged on the episodes since {last.when}, the verdict {how}.", blocks)


def online_section(usage: Usage, line: Timeline, online: Online) -> Section:
    weights = pd.DataFrame(online.norms, line.times[online.rows], usage.ids[online.tools])
    figures = [
        Metric(
            "Variation: how far the best fit moves",
            number(online.variation),
            f"{number(online.shuffled_variation)} with the log shuffled, from noise alone",
        ),
        Metric(
            "Regret: the loss from learning as you go",
            number(online.regret[-1]),
            f"{number(online.shuffled_regret[-1])} with the log shuffled",
        ),
    ]
    method = (
        f"The model of which tools are called, without the request, starts empty and takes "
        f"{count(len(online.rows), 'proximal gradient step')} through {online.episodes[-1]:,} "
        f"good episodes (step size {number(online.step_size)}, λ = {number(online.lam)}). It is "
        f"also refitted on each of {online.windows} windows. Variation sums the distance from each "
        "refit to the next. Regret sums the learner's loss on episodes not yet seen, "
        "less the loss of their window's refit. Both sum over all tools, so a change in a few can "
        "be lost in their noise; the permutation test is the one to go by."
    )
    details: list[Block] = [
        Metrics(figures),
        Chart("Regret so far", partial(draw_regret, online), "A bend upward follows a change."),
        Text(method),
    ]
    if len(online.tools):
        caption = "A row is blank while the tool is out of the list. Rare tools come and go."
        details.insert(
            0, Chart("Each tool's weight over time", partial(draw_weights, weights), caption)
        )
    return Section(
        f"A model that learns as the log arrives holds on to {count(online.steady, 'tool')} "
        "throughout the last quarter of it.",
        details,
        quiet=True,
    )


def draw_weights(weights: pd.DataFrame) -> go.Figure:
    weights = weights[~weights.index.duplicated(keep="last")]
    chart = charts.figure("Time (UTC)")
    chart.add_heatmap(
        x=weights.index,
        y=np.arange(weights.shape[1]),
        z=weights.where(weights > 0).to_numpy().T,
        zmin=0,
        colorscale=[(0, "rgba(43, 127, 195, 0.12)"), (1, charts.BLUE)],
        colorbar={"title": "Weight", "thickness": 12},
        hovertemplate="%{z:.2f}<extra></extra>",
        hoverongaps=False,
        ygap=2,
    )
    chart.update_xaxes(showgrid=False)
    charts.name_rows(chart, weights.columns)
    return chart


def draw_regret(online: Online) -> go.Figure:
    chart = charts.figure("Good episodes seen", "Regret")
    chart.add_scatter(x=online.episodes, y=online.regret, name="In time order", mode="lines")
    chart.add_scatter(
        x=online.episodes, y=online.shuffled_regret, name="Shuffled", mode="lines",
        line={"color": charts.GREY, "dash": "dash"},
    )  # fmt: skip
    return chart


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    changes = {"Changes": study.step(lambda s: changes_section(s.changes()))}
    if not spans_time(study.log):  # say once what the log lacks
        return changes
    return changes | {
        "The verdict since then": study.step(
            lambda s: since_section(s.changes(), s.verdict(), s.verdict_since_change())
        ),
        "Learning online": study.step(
            lambda s: online_section(s.usage(), s.timeline(), s.online())
        ),
    }
