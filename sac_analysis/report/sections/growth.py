"""What does a larger catalog cost?"""

from __future__ import annotations

from functools import partial

import pandas as pd
import plotly.graph_objects as go

from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Table, Text
from sac_analysis.simulate.growth import BASE, ERROR_EPISODES, FEW_CALLS, Growth, Transition
from sac_analysis.words import number

_FITS = {
    "dense": ("Dense: every tool gets a weight", charts.ORANGE),
    "sparse": ("Sparse", charts.BLUE),
    "refitted": ("Sparse, refitted on the tools found", charts.TEAL),
}


def growth_section(growth: Growth) -> Section:
    sizes = [one.scenario.tools for one in growth.often]
    often, seldom = (f[-1].halfway / f[0].halfway for f in (growth.often, growth.seldom))
    rise, tools = growth.errors.iloc[-1] / growth.errors.iloc[0], growth.errors.index
    answer = (
        f"A catalog {sizes[-1] // sizes[0]} times as large takes {often:.1f} times the episodes "
        f"if every tool is tried often, and {seldom:.0f} times if an episode tries {FEW_CALLS}."
    )
    blocks: list[Block] = [
        Chart(
            "A tool has to be tried before it can be judged",
            partial(draw_transitions, growth.often, growth.seldom),
            f"k = {BASE.active} of M tools matter. Solid lines, where each tool is called in half "
            "of the episodes, fall together as the theory says. Dashed lines, with "
            f"{FEW_CALLS} calls an episode, do not.",
        ),
        Chart(
            "Assuming that few tools matter keeps the error down",
            partial(draw_errors, growth.errors),
            f"With {ERROR_EPISODES:,} episodes, from {tools[0]} to {tools[-1]} tools the dense "
            f"fit's error grows {rise['dense']:.0f} times, and the sparse fit's "
            f"{rise['sparse']:.1f} times.",
        ),
        Details("The settings and the figures", [Text(_settings(growth)), _table(growth)]),
    ]
    return Section(answer, blocks)


def _settings(growth: Growth) -> str:
    return (
        f"True effects are {number(BASE.effect)} and the noise is {number(BASE.noise)}; each point "
        f"is {growth.often[0].curve.runs} runs. λ is the least that the theory allows: twice the "
        "largest gradient block at the truth. The dense fit is ridge regression with the best "
        "penalty for a truth of this length. Error is the squared distance to the true effects."
    )


def _table(growth: Growth) -> Table:
    rows = [
        (calls, one.scenario.tools, round(one.halfway), one.halfway / one.unit)
        for calls, found in (("half of the tools", growth.often), (str(FEW_CALLS), growth.seldom))
        for one in found
    ]
    columns = ["Calls an episode", "Tools", "Episodes for half of the runs", "In units of k log M"]
    return Table("", pd.DataFrame(rows, columns=columns))


def draw_transitions(often: list[Transition], seldom: list[Transition]) -> go.Figure:
    chart = charts.figure("Episodes ÷ (k log M)", "Runs that find exactly the true tools")
    for found, dash in ((often, "solid"), (seldom, "dash")):
        for one, colour in zip(found, charts.SERIES, strict=False):
            chart.add_scatter(
                x=one.curve.episodes / one.unit, y=one.curve.exact, customdata=one.curve.episodes,
                name=f"M = {one.scenario.tools:,}", showlegend=found is often, mode="lines",
                line={"color": colour, "dash": dash}, legendgroup=colour,
                hovertemplate="%{y:.0%} with %{customdata:,} episodes",
            )  # fmt: skip
    chart.update_xaxes(type="log", dtick="D2", tickformat=",", minorloglabels="complete")
    chart.update_yaxes(tickformat=".0%", range=[-0.02, 1.04])
    return chart


def draw_errors(errors: pd.DataFrame) -> go.Figure:
    chart = charts.figure("Tools in the catalog", "Squared error of the fitted effects")
    for column, (name, colour) in _FITS.items():
        chart.add_scatter(x=errors.index, y=errors[column], name=name, line={"color": colour})
    chart.update_xaxes(type="log", tickvals=list(errors.index), tickformat=",")
    chart.update_yaxes(type="log", dtick=1, exponentformat="none")
    return chart
