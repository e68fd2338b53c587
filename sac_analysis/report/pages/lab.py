"""The Lab: how many episodes a catalog needs, what a larger one costs, and how tight bounds are."""

from __future__ import annotations

from dataclasses import astuple
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.arrays import Floats
from sac_analysis.cache import Step
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Sections, Table, Text
from sac_analysis.simulate.lab.bounds import ERRORS, SHOWN_ERROR, STEPS, Bounds
from sac_analysis.simulate.lab.growth import BASE, ERROR_EPISODES, FEW_CALLS, Growth, Transition
from sac_analysis.simulate.lab.needs import Need
from sac_analysis.simulate.lab.recovery import TARGET, Curve
from sac_analysis.words import count, number, percent, rounded

if TYPE_CHECKING:
    from sac_analysis.simulate.lab.experiments import Lab

_NEED_METHOD = (
    "Each run draws a new truth and a new log, and fits it at the theoretical λ, estimated from "
    "that log alone. The answer is where a probit curve through all runs reaches 90%. The formula "
    "is the same fit in the limit of a long log, without look-alikes or belief error: a tool is "
    "found when its mean gradient plus normal noise is longer than λ. True tools are drawn "
    "among the called ones, the busier ones more often."
)

_FITS = {
    "dense": ("Dense: every tool gets a weight", charts.ORANGE),
    "sparse": ("Sparse", charts.BLUE),
    "refitted": ("Sparse, refitted on the tools found", charts.TEAL),
}


def need_section(need: Need, logged: int | None = None) -> Section:
    blocks = [
        *_against_log(need, logged),
        *_obstacle(need),
        Chart("", partial(draw_need, need, logged), _need_caption(need)),
        Details("How this is worked out", _need_details(need)),
    ]
    return Section(_need_answer(need), blocks)


def _need_answer(need: Need) -> str:
    scenario = need.experiment.scenario
    tools = "the tool" if scenario.active == 1 else f"the {scenario.active:,} tools"
    verb = "the agent favours" if need.experiment.set_size else "change the outcome"
    verb = verb.replace("change", "changes") if scenario.active == 1 else verb
    amount = "More than" if need.basis == "at least" else "About"
    return (
        f"{amount} {rounded(need.episodes)} episodes to single out {tools} that {verb} "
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
            f"tools; half of them take about {rounded(need.formula.episodes_to_find(0.5))}."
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


def _need_caption(need: Need) -> str:
    if need.curve is None:
        return "Calculated by formula, since logs this large take too long to simulate."
    return f"Each point is {need.curve.runs} simulated logs; the band is its 95% interval."


def _need_details(need: Need) -> list[Block]:
    scenario = need.experiment.scenario
    unit = scenario.active * np.log(scenario.tools)
    blocks: list[Block] = [
        Text(_NEED_METHOD),
        Text(
            f"With k = {scenario.active:,} true tools among M = {scenario.tools:,}, the theory's "
            f"unit k log M is {number(unit)} episodes; the answer is "
            f"{number(need.episodes / unit)} times that."
        ),
    ]
    return blocks + ([_need_table(need.curve)] if need.curve else [])


def _need_table(curve: Curve) -> Table:
    shares = {"Runs that are exactly right": curve.exact, "True tools found": curve.found}
    others = {"Other tools found, a run": curve.others.mean(axis=1)}
    frame = pd.DataFrame({"Episodes": curve.episodes, **shares, **others})
    return Table("", frame, percent=list(shares))


def draw_need(need: Need, logged: int | None) -> go.Figure:
    chart = charts.figure(x="Episodes in the log", y="Chance")
    exact, found = "Exactly the true tools", "A given true tool is found"
    if curve := need.curve:
        span = curve.episodes[[0, -1]].astype(float)
        chart.add_trace(charts.band(curve.episodes * 1.0, *curve.exact_limits))
        _chance_line(chart, curve.episodes * 1.0, curve.exact, exact, charts.BLUE, "lines+markers")
        _chance_line(chart, curve.episodes * 1.0, curve.found, found, charts.TEAL, "lines+markers")
    if formula := need.formula:
        if not curve:
            span = np.array([formula.episodes_to_find(0.02), 2 * need.episodes])
        lengths = np.geomspace(span[0], span[1], 60)
        exactly = np.array([formula.exact(n) for n in lengths])
        if curve:
            _chance_line(chart, lengths, exactly, "Exactly, by formula", charts.GREY, dash="dot")
        else:
            _chance_line(chart, lengths, exactly, exact, charts.BLUE)
            _chance_line(
                chart, lengths, np.array([formula.found(n) for n in lengths]), found, charts.TEAL
            )
    if need.basis != "at least":
        charts.mark(chart, need.episodes, "9 times in 10", charts.BLUE)
    if logged:
        charts.mark(chart, logged, "Your log", charts.ORANGE, "solid")
    ends = [*span, logged or span[0]]
    wide = max(ends) > 10 * min(ends)
    chart.update_xaxes(type="log" if wide else "linear", dtick=1 if wide else None, tickformat=",d")
    chart.update_yaxes(tickformat=".0%", range=[-0.02, 1.04])
    return chart


def _chance_line(
    chart: go.Figure, x: Floats, y: Floats, name: str, colour: str, mode: str = "lines", **line: str
) -> None:
    hover = "%{y:.0%} with %{x:,.0f} episodes"
    chart.add_scatter(
        x=x, y=y, name=name, mode=mode, line={"color": colour, **line}, hovertemplate=hover
    )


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
        Details(
            "The settings and the figures", [Text(_growth_settings(growth)), _growth_table(growth)]
        ),
    ]
    return Section(answer, blocks)


def _growth_settings(growth: Growth) -> str:
    return (
        f"True effects are {number(BASE.effect)} and the noise is {number(BASE.noise)}; each point "
        f"is {growth.often[0].curve.runs} runs. λ is the least that the theory allows: twice the "
        "largest gradient block at the truth. The dense fit is ridge regression with the best "
        "penalty for a truth of this length. Error is the squared distance to the true effects."
    )


def _growth_table(growth: Growth) -> Table:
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


def bounds_section(bounds: Bounds) -> Section:
    term = bounds.belief_term
    answer = (
        f"An agent that puts {50 * SHOWN_ERROR:.0f} points of belief on the wrong kind of task "
        f"loses {percent(term.gap / bounds.best_value)} of its reward here. "
        f"The theory's bound is {term.ratio:.0f} times that."
    )
    tried = " (the most tried)" if bounds.tolerated_error == ERRORS[-1] else ""
    blocks: list[Block] = [
        Chart(
            "",
            partial(draw_gap, bounds),
            "Belief error is the summed difference between two beliefs, so moving 10 points from "
            "one kind to the other is an error of 0.2. On these axes, parallel lines grow at the "
            f"same rate: the loss goes as the error to the power {bounds.exponent:.2f}.",
        ),
        _bounds_table(bounds),
        Text(
            "Theorem 6 promises the right tools up to a belief error of "
            f"{bounds.safe_error.mean():.2g}. They were found in 9 runs of 10 up to "
            f"{number(bounds.tolerated_error)}{tried}, since a tool's calls give it away whatever "
            "the belief."
        ),
        Details("The world and the formulas", _bounds_details(bounds)),
    ]
    return Section(answer, blocks)


def _bounds_table(bounds: Bounds) -> Table:
    columns = ["Bound on the reward lost", "Measured", "Bound", "Bound ÷ measured", "Held in"]
    return Table(
        "Both sides of each bound",
        pd.DataFrame(map(astuple, bounds.sides), columns=columns),
        f"Means of {len(bounds.gap)} runs. Theorem 3 is about learning from a finite log, and "
        f"Theorem 5 adds a belief error of {SHOWN_ERROR}. The true policy earns "
        f"{number(bounds.best_value)}, so a bound above that says nothing.",
        percent=["Held in"],
    )


def _bounds_details(bounds: Bounds) -> list[Text]:
    world = bounds.world
    return [
        Text(
            f"A task is of one of two hidden kinds. At each step the agent gets a hint that is "
            f"right {percent(world.accuracy)} of the time, updates its belief by Bayes' rule, and "
            f"calls one of {world.tools} tools, of which {world.active // 2} suit each kind and "
            f"earn 1. A policy is learnt from {STEPS:,} steps and then acts on beliefs that are "
            "pushed towards the less likely kind. Values are solved for on a grid of beliefs, "
            f"with a discount γ of {world.gamma}."
        ),
        Text(
            "Theorem 3: the gap is at most L_V ‖θ̂ − θ*‖₁,₂, which is at most 16 L_V λ k / μ. L_V "
            "is the longest block of the policy gradient between the two policies, and μ the least "
            "curvature on the true tools, which flatters the bound. Theorem 5 adds "
            "(L_r / (1 − γ) + γ R_max L_P / (1 − γ)²) ε, with L_r and L_P the rates at which the "
            "reward and the next kind change with the belief. Theorem 6 asks for ε ≤ λ / (4 C), "
            "with C the rate at which belief error moves the gradient."
        ),
    ]


def draw_gap(bounds: Bounds) -> go.Figure:
    chart = charts.figure("Belief error", "Reward lost to it")
    lines = [
        ("Measured", bounds.belief_gap, {"color": charts.BLUE}),
        ("Theorem 5's bound", bounds.belief_bound, {"color": charts.ORANGE, "dash": "dash"}),
        (
            "All there is to lose",
            0 * ERRORS + bounds.best_value,
            {"color": charts.GREY, "width": 1},
        ),
    ]
    for name, values, line in lines:
        mode = "lines+markers" if name == "Measured" else "lines"
        chart.add_scatter(x=ERRORS[1:], y=values[1:], name=name, line=line, mode=mode)
    chart.update_xaxes(type="log", tickvals=ERRORS[1:])
    chart.update_yaxes(type="log", dtick=1)
    return chart


def need_sections(lab: Lab, logged: int | None = None) -> Sections:
    """``logged`` is the length of the log that the experiment imitates."""
    return {"Episodes needed": Step(lambda lab, n: need_section(lab.need(), n), lab, (logged,))}


def theory_sections(lab: Lab) -> Sections:
    """The tests of the theory."""
    return {
        "Larger catalogs": Step(lambda lab: growth_section(lab.growth()), lab),
        "Belief error": Step(lambda lab: bounds_section(lab.bounds()), lab),
    }
