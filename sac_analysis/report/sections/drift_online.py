"""What would a model that learns as the log arrives have kept?"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.diagnostics.drift_online import Online
from sac_analysis.diagnostics.drift_timeline import Timeline
from sac_analysis.features.usage import Usage
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Metric, Metrics, Section, Text
from sac_analysis.words import count, number


def online_section(usage: Usage, line: Timeline, online: Online) -> Section:
    weights = pd.DataFrame(online.norms, line.times[online.rows], usage.ids[online.tools])
    figures = [
        Metric(
            "Variation: how far the best fit moves",
            number(online.variation),
            f"{number(online.shuffled_variation)} with the tasks shuffled, from noise alone",
        ),
        Metric(
            "Regret: the loss from learning as you go",
            number(online.regret[-1]),
            f"{number(online.shuffled_regret[-1])} with the tasks shuffled",
        ),
    ]
    method = (
        f"The model of which tools are called, without the request, starts empty and takes "
        f"{count(len(online.rows), 'proximal gradient step')} through {online.tasks[-1]:,} good "
        f"tasks (step size {number(online.step_size)}, λ = {number(online.lam)}). It is also "
        f"refitted on each of {online.windows} windows. Variation sums the distance from each "
        "refit to the next. Regret sums the learner's loss on tasks that it has not yet seen, "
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
        [Details("Each tool's weight over time, variation and regret", details)],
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
    chart = charts.figure("Good tasks seen", "Regret")
    chart.add_scatter(x=online.tasks, y=online.regret, name="In time order", mode="lines")
    chart.add_scatter(
        x=online.tasks, y=online.shuffled_regret, name="Shuffled", mode="lines",
        line={"color": charts.GREY, "dash": "dash"},
    )  # fmt: skip
    return chart
