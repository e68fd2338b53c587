"""What does belief error cost, and how tight are the theory's bounds?"""

from __future__ import annotations

from dataclasses import astuple
from functools import partial

import pandas as pd
import plotly.graph_objects as go

from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Table, Text
from sac_analysis.simulate.bounds import ERRORS, SHOWN_ERROR, STEPS, Bounds
from sac_analysis.words import number, percent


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
        _table(bounds),
        Text(
            "Theorem 6 promises the right tools up to a belief error of "
            f"{bounds.safe_error.mean():.2g}. They were found in 9 runs of 10 up to "
            f"{number(bounds.tolerated_error)}{tried}, since a tool's calls give it away whatever "
            "the belief."
        ),
        Details("The world and the formulas", _details(bounds)),
    ]
    return Section(answer, blocks)


def _table(bounds: Bounds) -> Table:
    columns = ["Bound on the reward lost", "Measured", "Bound", "Bound ÷ measured", "Held in"]
    return Table(
        "Both sides of each bound",
        pd.DataFrame(map(astuple, bounds.sides), columns=columns),
        f"Means of {len(bounds.gap)} runs. Theorem 3 is about learning from a finite log, and "
        f"Theorem 5 adds a belief error of {SHOWN_ERROR}. The true policy earns "
        f"{number(bounds.best_value)}, so a bound above that says nothing.",
        percent=["Held in"],
    )


def _details(bounds: Bounds) -> list[Text]:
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
