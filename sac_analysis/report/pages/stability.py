"""Would other tasks give the same keep list, and what would more of them add?"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.arrays import Floats
from sac_analysis.diagnostics.stability import SURE, LearningCurve, Stability
from sac_analysis.features.usage import Usage
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    Block,
    Chart,
    Details,
    Section,
    Sections,
    Table,
    Text,
)
from sac_analysis.selection.half_samples import HalfSamples
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.sweep import Sweep
from sac_analysis.words import count, listing, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

MEASURE_NAMES = {
    "coverage": "Coverage of new tasks",
    "overlap": "Agreement of two lists",
    "index": "Stability index",
}
HEAT_ROWS = 18  # so that the chart fits on a laptop's first screen
WORTHWHILE = 0.03  # a gain that is worth collecting logs for


def selection_section(
    usage: Usage, sweep: Sweep, halved: HalfSamples, keep: KeepSet, found: Stability
) -> Section:
    word = "Yes" if found.overlap >= 0.9 else "Mostly" if found.overlap >= 0.7 else "No"
    heat = selection_heat(usage, sweep, halved, keep)
    rows = "" if len(heat) == len(halved.tools) else f"The {len(heat)} tools nearest the cut. "
    fixed = "Yes: the list holds only built-in and pinned tools, which are always kept."
    return Section(
        f"{word}: {found.sentence}." if keep.size or not len(keep.tools) else fixed,
        [
            Chart(
                "How often each tool is kept",
                partial(_draw_heat, heat, keep.lam),
                f"{rows}Solid blue: every random half of the log keeps the tool. A sharp edge "
                "means that the order of the tools is settled.",
            ),
            *_advice(usage, found),
            Details(
                "Every called tool, the stability index, and the method",
                [_table(usage, halved, keep, found), _index(found), _method(halved, found)],
            ),
        ],
    )


def selection_heat(usage: Usage, sweep: Sweep, halved: HalfSamples, keep: KeepSet) -> pd.DataFrame:
    """Selection probabilities: a row for each tool near the cut, and a column for each λ."""
    order, entered = sweep.ranking.order, sweep.ranking.entered.copy()
    entered[keep.index] = keep.size
    # Built-in tools are kept whatever their place, so they are drawn only if there are no others.
    places = np.flatnonzero(~usage.builtin[order] | usage.builtin[order].all())
    cut = int(np.searchsorted(places, keep.size))
    start = max(min(cut - 2 * HEAT_ROWS // 3, len(places) - HEAT_ROWS), 0)
    places = places[start : start + HEAT_ROWS]
    tools = order[places]
    shown = max(int(np.searchsorted(entered, places.max(initial=0) + 1)) + 3, keep.index + 2)
    chances = halved.chances_of(tools, entered[:shown])
    return pd.DataFrame(chances, usage.ids[tools], sweep.lambdas[:shown])


def _index(found: Stability) -> Text:
    if (index := found.index) is None:
        return Text("There is no stability index, as every half keeps all its tools, or none.")
    low = (
        " It is low because the list holds most of the tools that were called: any list that long "
        "would agree about as well. Only its last few places are in doubt."
    )
    return Text(
        f"The stability index is {index.estimate:.2f} ({index.low:.2f} to {index.high:.2f}), where "
        "1 is the same list and 0 is chance."
        + low
        * (index.estimate < 0.2 and found.overlap >= 0.7)
    )


def _advice(usage: Usage, found: Stability) -> Iterator[Block]:
    if found.overlap < 0.7:
        yield Text(
            f"{found.unit.title()}s differ too much for one fixed list. Defer tools rather than "
            "remove them, or let the Router choose for each request.",
            "notice",
        )
    elif len(found.shaky) or len(found.contenders):
        shaky = f"Kept by under {percent(SURE)} of halves"
        sides = {shaky: found.shaky, "Likeliest to join": found.contenders}
        named = [
            f"{side}: {listing(usage.ids[tools].tolist())}."
            for side, tools in sides.items()
            if len(tools)
        ]
        yield Text(" ".join([*named, "Pin any that you cannot do without."]))


def _table(usage: Usage, halved: HalfSamples, keep: KeepSet, found: Stability) -> Table:
    tools = halved.tools[np.argsort(-found.probability[halved.tools], kind="stable")]
    frame = pd.DataFrame(
        {
            "Tool": usage.ids[tools],
            "Kept": np.isin(tools, keep.tools),
            "Kept in halves": found.probability[tools],
        }
    )
    caption = "Kept in halves: how often a random half of the log keeps it."
    return Table("", frame, caption, percent=["Kept in halves"])


def _method(halved: HalfSamples, found: Stability) -> Text:
    samples, unit = halved.samples, halved.unit
    sampled = samples.groups < halved.all_groups // 2
    return Text(
        f"The {count(halved.all_groups, unit)} behind the list were split "
        f"{len(halved.places) // 2} times into two {'samples' if sampled else 'halves'} of "
        f"{samples.groups:,}, and each chose its own {count(found.size, 'tool')}, or all that it "
        f"called if fewer. So the figures describe a log of {count(found.tasks, 'task')}; the "
        "whole log is steadier. In the chart, a half keeps as many tools at each λ as the whole "
        "log does there. The index is Nogueira's, over called tools and without pins, with "
        f"a 95% interval from resampling {unit}s. It falls below 0 where the two sides mostly call "
        "different tools."
    )


def _draw_heat(heat: pd.DataFrame, lam: float) -> go.Figure:
    chart = charts.figure()
    chart.add_heatmap(
        z=heat.to_numpy(),
        x=_edges(heat.columns.to_numpy(dtype=float)),
        customdata=[[charts.label(tool, 80)] * heat.shape[1] for tool in heat.index],
        zmin=0,
        zmax=1,
        ygap=2,
        colorscale=[[0, "rgba(43,127,195,0.05)"], [1, charts.BLUE]],
        showscale=False,
        hovertemplate="%{customdata}<br>λ = %{x:.3g}<br>kept by %{z:.0%} of halves<extra></extra>",
    )
    charts.lambda_axis(chart)
    chart.update_xaxes(showgrid=False)
    charts.name_rows(chart, heat.index)
    charts.mark(chart, lam, "The keep list", charts.ORANGE)
    chart.update_layout(showlegend=True, height=max(200, 110 + 18 * len(heat)))
    return chart


def _edges(lambdas: Floats) -> Floats:
    half_step = np.sqrt(lambdas[0] / lambdas[1])
    return np.append(lambdas * half_step, lambdas[-1] / half_step)


def learning_section(curve: LearningCurve) -> Section:
    tasks, more = curve.extrapolated.index[[0, -1]]
    gain = curve.coverage_gain
    having = f"{more // tasks} times as many {curve.unit}s"
    answer = (
        f"With {having}, a list this long might cover {100 * gain:.0f} points more of new tasks."
        if gain >= WORTHWHILE
        else f"More logs would add little: with {having}, coverage would be about the same."
    )
    both = pd.concat([curve.measured, curve.extrapolated]).rename(columns=MEASURE_NAMES)
    both.insert(0, "Extrapolated", both.index >= tasks)
    shares = [MEASURE_NAMES["coverage"], MEASURE_NAMES["overlap"]]
    return Section(
        answer,
        [
            Chart(
                f"A list of {count(curve.size, 'tool')}, chosen from fewer or more {curve.unit}s",
                partial(_draw_learning, curve),
                "Solid lines are measured on samples of this log. Dotted lines are extrapolation, "
                "and can be 10 points off. Only tasks behind the list are counted.",
            ),
            Details(
                "The figures",
                [Table("", both.reset_index(names=f"{curve.unit.title()}s"), percent=shares)],
            ),
        ],
        quiet=gain < WORTHWHILE,
    )


def _draw_learning(curve: LearningCurve) -> go.Figure:
    chart = charts.figure(f"{curve.unit.title()}s in the log", height=340)
    ahead = pd.concat([curve.measured.tail(1), curve.extrapolated])
    for (column, name), colour in zip(MEASURE_NAMES.items(), charts.SERIES, strict=False):
        if column not in curve.measured or curve.measured[column].min() < 0:
            continue
        hover = f"%{{y:.0%}} at %{{x:,}} {curve.unit}s"
        shared = {"name": name, "legendgroup": name, "hovertemplate": hover}
        chart.add_scatter(
            x=curve.measured.index, y=curve.measured[column], line_color=colour, **shared
        )
        chart.add_scatter(
            x=ahead.index, y=ahead[column], mode="lines", showlegend=False,
            line={"color": colour, "dash": "dot"}, **shared,
        )  # fmt: skip
    charts.mark(chart, int(curve.extrapolated.index[0]), "This log")
    ticks = [*curve.measured.index, *curve.extrapolated.index]
    chart.update_xaxes(type="log", tickvals=ticks, tickformat=",")
    chart.update_yaxes(tickformat=".0%", range=[0, 1.03])
    return chart


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    return {
        "Would other tasks give the same list?": study.step(
            lambda s: selection_section(
                s.usage(), s.sweep(), s.half_samples(), s.keep(), s.stability()
            )
        ),
        "What would more logs add?": study.step(lambda s: learning_section(s.learning_curve())),
    }
