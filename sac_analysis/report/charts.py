"""What all charts share: colours that work in light and dark, axes, and safe labels."""

from __future__ import annotations

import html
from collections.abc import Iterable

import plotly.graph_objects as go

from sac_analysis.arrays import Floats
from sac_analysis.words import short_id

# Okabe and Ito's palette, which does not rely on red against green.
BLUE, ORANGE, SKY, PURPLE, TEAL, RUST, GREY = (
    "#2b7fc3", "#e69f00", "#56b4e9", "#cc79a7", "#009e73", "#d55e00", "#8a9099",
)  # fmt: skip
SERIES = (BLUE, ORANGE, TEAL, PURPLE, SKY, RUST)
VERDICT_COLOURS = {"keep": BLUE, "defer": SKY, "unknown": GREY, "drop": ORANGE}
PLOT_CONFIG = {"showSendToCloud": False, "displaylogo": False, "responsive": True}
TOP_ROWS = 30  # the most tools that a chart names


def label(text: object, longest: int = 48) -> str:
    """Users' text for a tick, a legend or ``customdata``: shortened, and never markup."""
    line = short_id(" ".join(str(text).split()))
    if len(line) > longest and len(name := line.partition("/")[2]) in range(1, longest - 1):
        line = f"…/{name}"  # a tool's name says more than its server's
    elif len(line) > longest:
        line = f"{line[: longest // 3]}…{line[len(line) - longest + longest // 3 + 1 :]}"
    # Plotly reads %{...} as a template and $...$ as mathematics.
    return html.escape(line, quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def figure(x: str = "", y: str = "", height: int = 380) -> go.Figure:
    """An empty chart with these axis titles."""
    return go.Figure(
        layout={
            "template": "none",
            "height": height,
            "colorway": SERIES,
            "margin": {"l": 10, "r": 10, "t": 40, "b": 10},
            "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0},
            "xaxis": {"title": x, "automargin": True},
            "yaxis": {"title": y, "automargin": True},
        }
    )


def name_rows(chart: go.Figure, names: Iterable[object]) -> None:
    """Label rows 0, 1, 2… from the top. Positions keep apart names that shorten to the same."""
    ticks = [label(name) for name in names]
    chart.update_yaxes(
        tickvals=list(range(len(ticks))), ticktext=ticks, range=[len(ticks) - 0.5, -0.5]
    )
    chart.update_yaxes(showgrid=False, zeroline=False)
    # On a phone, long names lose their start before the chart loses its width.
    chart.update_layout(height=max(200, 120 + 22 * len(ticks)), minreducedwidth=170)


def lambda_axis(chart: go.Figure) -> None:
    chart.update_xaxes(
        title="Penalty λ, strict to lenient",
        type="log",
        autorange="reversed",
        dtick=1,
        exponentformat="none",
    )


def mark(chart: go.Figure, x: float, name: str, colour: str = GREY, dash: str = "dash") -> None:
    """A vertical line, named in the legend so that close marks never overprint."""
    chart.add_shape(
        type="line", x0=x, x1=x, y0=0, y1=1, yref="paper", name=name, showlegend=True,
        line={"color": colour, "dash": dash, "width": 2},
    )  # fmt: skip


def band(x: Floats, low: Floats, high: Floats, colour: str = BLUE, **options: object) -> go.Scatter:
    """A shaded interval."""
    return go.Scatter(
        x=[*x, *x[::-1]], y=[*high, *low[::-1]], fill="toself", fillcolor=colour, opacity=0.18,
        mode="none", hoverinfo="skip", **{"showlegend": False, **options},
    )  # fmt: skip
