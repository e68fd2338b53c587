"""What happens as I prune harder?"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.arrays import Floats, Ints
from sac_analysis.cache import optional
from sac_analysis.features.usage import Usage
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Sections, Table, Text
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.profile import HeldOutLoss, path_profile
from sac_analysis.selection.sweep import Sweep, entry_order
from sac_analysis.solver.fit import Fit, Path
from sac_analysis.words import HELD_OUT, count, number, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

_MARKS = {
    "Chosen": (charts.RUST, "solid"),
    "Cross-validated": (charts.TEAL, "dash"),
    "Theoretical": (charts.PURPLE, "dot"),
}


@dataclass(frozen=True, eq=False)
class PathView:
    """Everything that the page shows at any λ, so that moving along the path fits nothing."""

    path: Path
    ids: np.ndarray
    order: Ints  # tools, first entrant first
    entered: Ints  # how many of them by each λ
    marks: dict[str, float]  # λ by name
    start: int  # where the slider begins
    profile: pd.DataFrame | None = None  # the choice model's coverage and tokens
    keep: KeepSet | None = None
    always: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # pins and built-ins

    def tools_at(self, index: int) -> Ints:
        """The list at one λ: the slider, the answer and the table all count this."""
        if self.keep is None:
            support = self.path[index].support
            return self.order[np.isin(self.order, support)]
        entrants = self.order[: min(self.entered[index], self.keep.allowed)]
        return np.append(self.always, entrants[~np.isin(entrants, self.always)])

    @cached_property
    def labels(self) -> list[str]:
        """For each step of the slider."""
        return [
            f"λ = {number(lam)}, {count(len(self.tools_at(index)), 'tool')}"
            for index, lam in enumerate(self.path.lambdas)
        ]

    @cached_property
    def norms(self) -> Floats:
        """(n_lambdas, shown tools) for the first entrants, and some later ones if many follow."""
        return np.array([_norms_at(fit, self.shown) for fit in self.path])

    @cached_property
    def shown(self) -> Ints:
        reached = self.order[: self.entered[-1]]
        if len(reached) <= charts.TOP_ROWS:
            return reached
        first = charts.TOP_ROWS // 2
        later = np.geomspace(first, len(reached) - 1, charts.TOP_ROWS - first).round().astype(int)
        return reached[np.union1d(np.arange(first), later)]

    @cached_property
    def figure(self) -> dict[str, Any]:
        return draw_path(self).to_dict()


def _norms_at(fit: Fit, tools: Ints) -> Floats:
    norms = np.zeros(fit.n_tools)
    norms[fit.support] = fit.norms
    return norms[tools]


def choice_view(
    usage: Usage, sweep: Sweep, keep: KeepSet, loss: HeldOutLoss | None, noise: Any
) -> PathView:
    marks = {"Chosen": keep.lam}
    if loss is not None:
        marks["Cross-validated"] = float(loss.lambdas[loss.best])
    if noise is not None:
        marks["Theoretical"] = noise.lam
    ranking, profile = sweep.ranking, path_profile(usage, sweep, keep)
    return PathView(
        ranking.path,
        usage.ids,
        ranking.order,
        ranking.entered,
        marks,
        keep.index,
        profile,
        keep,
        always=np.union1d(keep.pinned, np.flatnonzero(usage.builtin)),
    )


def outcome_view(usage: Usage, outcome: Any) -> PathView:
    path = outcome.path
    order, entered = entry_order(path)
    marks = {"Cross-validated": outcome.cross_validated_lam, "Theoretical": outcome.theoretical_lam}
    start = max(int(np.sum(path.lambdas >= outcome.theoretical_lam)) - 1, 0)
    return PathView(path, usage.ids, order, entered, marks, start)


def path_section(view: PathView, index: int | None = None) -> Section:
    index = view.start if index is None else index
    fit, tools = view.path[index], view.tools_at(index)
    entry = np.searchsorted(view.entered, pd.Index(view.order).get_indexer(tools), side="right")
    always = np.isin(tools, view.always)
    table = pd.DataFrame(
        {
            "Tool": view.ids[tools],
            "Enters at λ": np.where(always, np.nan, view.path.lambdas[np.where(always, 0, entry)]),
            "Weight": _norms_at(fit, tools),
        }
    )
    of_many = len(view.shown) < view.entered[-1]
    blocks: list[Block] = [
        Chart(
            "",
            partial(_with_cursor, view, fit.lam),
            "In the lowest panel, each line is a tool; hover for its name."
            + (f" {len(view.shown)} of {view.entered[-1]:,} tools are drawn." if of_many else ""),
        ),
        Table(
            "The tools that are in, the first to go at the top",
            table[::-1],
            "Pinned and built-in tools are in at every λ." * bool(always.any()),
        ),
        Details("What the markers mean, and how exact the fit is", _details(view, index)),
    ]
    return Section(_answer(view, index), blocks)


def _answer(view: PathView, index: int) -> str:
    if view.profile is None or view.keep is None:
        found = len(view.path[index].support)
        noisy = view.path.lambdas[index] < view.marks["Theoretical"]
        return (
            f"Here the outcome is tied to {count(found, 'tool') if found else 'no tool'}"
            + (", but past the theoretical λ noise alone lets tools in. " if noisy else ". ")
            + "This model flags tools and never drops one."
        )
    row = view.profile.iloc[index]
    cost = (
        "" if np.isnan(row["tokens"]) else f", for about {number(row['tokens'])} tokens a request"
    )
    answer = (
        f"Here the list has {count(row['tools'], 'tool')}, which serve "
        f"{percent(row['coverage'])} of good episodes {HELD_OUT[view.keep.held_out]}{cost}."
    )
    if view.entered[index] > view.keep.allowed:
        answer += " The budget keeps out the other tools that have entered."
    if index != view.keep.index or row["tools"] == len(view.keep.tools):
        return answer
    return f"{answer} Several enter at once, and the Verdict keeps {len(view.keep.tools):,}."


def _details(view: PathView, index: int) -> list[Block]:
    fit = view.path[index]
    meanings = {
        "Chosen": "where the last tool that the Verdict keeps comes in. Tools that enter at the "
        "same point but are not needed for the target are deferred",
        "Cross-validated": "where the model best predicts held-out tasks",
        "Theoretical": "the weakest penalty at which noise alone would let in no tool",
    }
    blocks: list[Block] = [
        Text(f"{name}: λ = {number(lam)}, {meanings[name]}.") for name, lam in view.marks.items()
    ]
    state = "converged" if fit.converged else "did not converge"
    return [
        *blocks,
        Text(
            f"The fit at λ = {number(fit.lam)} {state}: its worst optimality violation is "
            f"{fit.violation:.1e} of λ, against a limit of 0.001."
        ),
    ]


def _with_cursor(view: PathView, lam: float) -> go.Figure:
    """The drawn path with a band at ``lam``. It was validated once, which is most of the cost."""
    cursor = {
        "type": "rect", "x0": lam * 1.03, "x1": lam / 1.03, "y0": 0, "y1": 1, "yref": "paper",
        "fillcolor": charts.ORANGE, "opacity": 0.45, "line": {"width": 0},
        "name": "This λ", "showlegend": True,
    }  # fmt: skip
    layout = view.figure["layout"] | {"shapes": [*view.figure["layout"].get("shapes", ()), cursor]}
    return go.Figure({"data": view.figure["data"], "layout": layout}, _validate=False)


def draw_path(view: PathView) -> go.Figure:
    chart, lambdas = charts.figure(y="Weight ‖θ‖"), view.path.lambdas
    for place, tool in enumerate(view.shown):
        chart.add_scatter(
            x=lambdas,
            y=view.norms[:, place],
            mode="lines",
            # Hues a golden angle apart never repeat; muted, they are not the legend's.
            line={"width": 1.4, "color": f"hsl({137.5 * place % 360:.0f}, 35%, 58%)"},
            name=charts.label(view.ids[tool]),
            showlegend=False,
            hovertemplate="%{fullData.name}: %{y:.3g}<extra></extra>",
        )
    charts.lambda_axis(chart)
    for name, lam in view.marks.items():
        if lam > 0:
            charts.mark(chart, lam, name, *_MARKS[name])
    chart.update_layout(showlegend=True)
    if view.profile is not None and view.keep is not None:
        _draw_profile(chart, view.profile, view.keep.target)
    return chart


def _draw_profile(chart: go.Figure, profile: pd.DataFrame, target: float) -> None:
    """Coverage and cost in panels of their own, over the same λ axis."""
    lam, tools = profile["lam"].to_numpy(), profile["tools"].to_numpy()
    cost = "tools" if profile["tokens"].isna().all() else "tokens"
    low, high = profile["low"].to_numpy(), profile["high"].to_numpy()
    chart.add_trace(charts.band(lam, low, high, yaxis="y2"))
    lines = [
        (profile["coverage"], "Held-out coverage", {"color": charts.BLUE}),
        (profile["by_frequency"], "Ranked by frequency", {"color": charts.GREY, "dash": "dot"}),
        (np.full(len(lam), target), "Target", {"color": charts.SKY, "width": 1}),
    ]
    for values, name, line in lines:
        chart.add_scatter(
            x=lam, y=np.asarray(values), yaxis="y2", mode="lines", name=name, line=line,
            customdata=tools, hovertemplate="%{y:.1%} with %{customdata:,} tools",
        )  # fmt: skip
    chart.add_scatter(
        x=lam, y=profile[cost].to_numpy(), yaxis="y3", mode="lines", showlegend=False,
        line={"color": charts.GREY}, fill="tozeroy",
        hovertemplate=f"%{{y:,.0f}} {cost}<extra></extra>",
    )  # fmt: skip
    chart.update_layout(
        height=540,
        yaxis={"domain": [0, 0.36]},
        yaxis2={
            "domain": [0.64, 1],
            "title": "Coverage",
            "tickformat": ".0%",
            "range": [0, 1.02],
        },
        yaxis3={
            "domain": [0.42, 0.58],
            "title": cost.capitalize(),
            "rangemode": "tozero",
            "nticks": 3,
        },
    )
    chart.update_yaxes(automargin=True)


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    return {"Pruning path": study.step(lambda s: path_section(path_view(s)))}


def path_view(study: Study, model: str = "choice") -> PathView:
    """The "choice" or the "outcome" model along λ."""
    if model == "outcome":
        return outcome_view(study.usage(), study.outcome())
    fitted = (study.usage(), study.sweep(), study.keep())
    return choice_view(*fitted, optional(study.held_out_loss), optional(study.choice_noise))
