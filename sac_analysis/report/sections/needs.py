"""How many episodes does a catalog like mine need?"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.arrays import Floats
from sac_analysis.intervals import wilson_limits
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Table, Text
from sac_analysis.simulate.needs import Need
from sac_analysis.simulate.recovery import TARGET, Curve
from sac_analysis.words import count, number, percent

_METHOD = (
    "Each run draws a new truth and a new log, and fits it at the theoretical λ, estimated from "
    "that log alone. The answer is where a probit curve through all runs reaches 90%. The formula "
    "is the same fit in the limit of a long log, without look-alikes or belief error: a tool is "
    "found when its mean gradient plus normal noise is longer than λ. True tools are drawn "
    "among the called ones, the busier ones more often."
)


def about(value: float) -> str:
    """Two significant figures, which is all that a few dozen runs can tell."""
    return f"{float(f'{value:.2g}'):,.0f}"


def need_section(need: Need, logged: int | None = None) -> Section:
    blocks = [
        *_against_log(need, logged),
        *_obstacle(need),
        Chart("", partial(draw_need, need, logged), _caption(need)),
        Details("How this is worked out", _details(need)),
    ]
    return Section(_answer(need), blocks)


def _answer(need: Need) -> str:
    scenario = need.experiment.scenario
    tools = "the tool" if scenario.active == 1 else f"the {scenario.active:,} tools"
    verb = "the agent favours" if need.experiment.set_size else "change the outcome"
    verb = verb.replace("change", "changes") if scenario.active == 1 else verb
    amount = "More than" if need.basis == "at least" else "About"
    return (
        f"{amount} {about(need.episodes)} episodes to single out {tools} that {verb} "
        f"among {scenario.tools:,}, nine times in ten."
    )


def _against_log(need: Need, logged: int | None) -> list[Block]:
    if logged is None:
        return []
    scenario, has = need.experiment.scenario, f"Your log has {count(logged, 'episode')}"
    if logged >= need.episodes and need.basis != "at least":
        status = f"{has}, which is enough."
    elif need.formula is None:
        status = f"{has}."
    else:
        status = (
            f"{has}, which would find {percent(round(need.formula.found(logged), 2))} of such "
            f"tools; half of them take about {about(need.formula.episodes_to_find(0.5))}."
        )
    return [
        Text(
            f"{status} This supposes that a call of such a tool moves the reward by "
            f"{number(scenario.effect)}; twice the effect needs a quarter of the episodes."
        ),
        Text(
            "This is about naming every tool that affects the outcome, down to one that is called "
            f"in {percent(scenario.rarest)} of episodes. The Verdict rests on which tools are "
            "called, and needs far fewer episodes.",
            "aside",
        ),
    ]


def _obstacle(need: Need) -> list[Block]:
    if need.basis != "at least":
        return []
    if need.curve is None:
        cause = "That is without look-alikes and belief error, in a log too large to simulate here."
    elif need.curve.others[-1].mean() > 1 - TARGET and need.curve.found[-1] > 0.5:
        cause = (
            "Useless tools keep getting in with the true ones. Runs in which look-alikes are "
            "called apart would help more than a longer log."
        )
    else:
        cause = "That is the longest log simulated here, and true tools were still being missed."
    return [Text(cause, "notice")]


def _caption(need: Need) -> str:
    if need.curve is None:
        return "Calculated by formula, since logs this large take too long to simulate."
    return f"Each point is {need.curve.runs} simulated logs; the band is its 95% interval."


def _details(need: Need) -> list[Block]:
    scenario = need.experiment.scenario
    unit = scenario.active * np.log(scenario.tools)
    blocks: list[Block] = [
        Text(_METHOD),
        Text(
            f"With k = {scenario.active:,} true tools among M = {scenario.tools:,}, the theory's "
            f"unit k log M is {number(unit)} episodes; the answer is "
            f"{number(need.episodes / unit)} times that."
        ),
    ]
    return blocks + ([_table(need.curve)] if need.curve else [])


def _table(curve: Curve) -> Table:
    shares = {"Runs that are exactly right": curve.exact, "True tools found": curve.found}
    others = {"Other tools found, a run": curve.others.mean(axis=1)}
    frame = pd.DataFrame({"Episodes": curve.episodes, **shares, **others})
    return Table("", frame, percent=list(shares))


def draw_need(need: Need, logged: int | None) -> go.Figure:
    chart = charts.figure(x="Episodes in the log", y="Chance")
    exact, found = "Exactly the true tools", "A given true tool is found"
    if curve := need.curve:
        span = curve.episodes[[0, -1]].astype(float)
        chart.add_trace(charts.band(curve.episodes * 1.0, *wilson_limits(curve.exact, curve.runs)))
        _line(chart, curve.episodes * 1.0, curve.exact, exact, charts.BLUE, "lines+markers")
        _line(chart, curve.episodes * 1.0, curve.found, found, charts.TEAL, "lines+markers")
    if formula := need.formula:
        if not curve:
            span = np.array([formula.episodes_to_find(0.02), 2 * need.episodes])
        lengths = np.geomspace(span[0], span[1], 60)
        exactly = np.array([formula.exact(n) for n in lengths])
        if curve:
            _line(chart, lengths, exactly, "Exactly, by formula", charts.GREY, dash="dot")
        else:
            _line(chart, lengths, exactly, exact, charts.BLUE)
            _line(chart, lengths, np.array([formula.found(n) for n in lengths]), found, charts.TEAL)
    if need.basis != "at least":
        charts.mark(chart, need.episodes, "9 times in 10", charts.BLUE)
    if logged:
        charts.mark(chart, logged, "Your log", charts.ORANGE, "solid")
    ends = [*span, logged or span[0]]
    wide = max(ends) > 10 * min(ends)
    chart.update_xaxes(type="log" if wide else "linear", dtick=1 if wide else None, tickformat=",d")
    chart.update_yaxes(tickformat=".0%", range=[-0.02, 1.04])
    return chart


def _line(
    chart: go.Figure, x: Floats, y: Floats, name: str, colour: str, mode: str = "lines", **line: str
) -> None:
    hover = "%{y:.0%} with %{x:,.0f} episodes"
    chart.add_scatter(
        x=x, y=y, name=name, mode=mode, line={"color": colour, **line}, hovertemplate=hover
    )
