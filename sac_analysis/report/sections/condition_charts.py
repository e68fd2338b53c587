"""The conditions along the path, and the outcome model's effects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.diagnostics.effects import Effects
from sac_analysis.diagnostics.trust import Checked, Point, point_of
from sac_analysis.intervals import Z
from sac_analysis.report import charts
from sac_analysis.report.blocks import STATUS_WORDS, Chart, Details
from sac_analysis.words import count, number, percent

ROWS = ("Told apart", "No look-alike", "Clear of noise")
_STYLES = {
    "holds": (charts.BLUE, "circle"),
    "undecided": (charts.GREY, "diamond"),
    "fails": (charts.ORANGE, "x"),
    "not_applicable": (charts.GREY, "circle-open"),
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
    for status, (colour, symbol) in _STYLES.items():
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
        "Bars are 95% intervals over tasks; they do not allow for the tools having been picked as "
        "the strongest. These are associations, and no tool is dropped because of them."
    )
    if varying:
        caption = f"Effects vary by request; each is the mean where it is called. {caption}"
    order = np.argsort(-np.abs(effects.signed), kind="stable")[: charts.TOP_ROWS]
    table = pd.DataFrame(
        {
            "tool": ids[effects.tool[order]],
            "effect": effects.signed[order],
            "margin": Z * effects.signed_error[order],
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
