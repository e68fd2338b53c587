"""Which tools pay off together, and which stand in for each other?"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from scipy.sparse.csgraph import connected_components

from sac_analysis.diagnostics.substitutes import Substitute, Substitutes
from sac_analysis.diagnostics.synergy import Synergies, Synergy
from sac_analysis.errors import Lacks
from sac_analysis.features.usage import indicator
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Table, Text
from sac_analysis.words import count, listing, number

TOGETHER, STAND_IN, MAYBE = "Pay off together", "Stand in for each other", "May stand in"
_LINES = {
    TOGETHER: {"color": charts.BLUE, "width": 4},
    STAND_IN: {"color": charts.ORANGE, "width": 3, "dash": "dash"},
    MAYBE: {"color": charts.GREY, "width": 2, "dash": "dot"},
}
MOST_LINKS = charts.TOP_ROWS // 2
MOST_SENTENCES = 3


def pairs_section(synergies: Synergies | Lacks, substitutes: Substitutes | Lacks) -> Section:
    together = () if isinstance(synergies, Lacks) else synergies.together
    stand_ins = () if isinstance(substitutes, Lacks) else substitutes.pairs
    if isinstance(synergies, Lacks) and not stand_ins:
        raise Lacks(f"No pair of tools could be tested. {synergies}")
    links = pd.DataFrame(
        [(*pair.ids, TOGETHER) for pair in together]
        + [(*pair.ids, STAND_IN if pair.basis == "reruns" else MAYBE) for pair in stand_ins],
        columns=["first", "second", "kind"],
    )
    blocks: list[Block] = [_graph(links)] if len(links) else []
    blocks += [Text(_sentence(pair)) for pair in together[:MOST_SENTENCES]]
    blocks += [Text(pair.sentence) for pair in stand_ins[:MOST_SENTENCES]]
    if isinstance(synergies, Lacks):
        blocks.append(Text(f"Pairs were not tested against outcomes. {synergies}", "aside"))
    else:
        blocks += _evidence(synergies)
    return Section(_answer(synergies, stand_ins), blocks)


def _answer(synergies: Synergies | Lacks, stand_ins: Sequence[Substitute]) -> str:
    sentences = []
    if not isinstance(synergies, Lacks):
        found = synergies.together
        if len(found) == 1:
            sentences.append(f"{listing(found[0].ids)} pay off together: keep both.")
        elif found:
            sentences.append(f"{len(found):,} pairs of tools pay off together: keep each whole.")
        else:
            sentences.append("No pair of tools clearly pays off together.")
    if stand_ins:
        seen = sum(pair.basis == "reruns" for pair in stand_ins)
        sentences.append(
            f"In {count(seen, 'pair')}, one tool stands in for the other: keep at least one."
            if seen
            else f"In {count(len(stand_ins), 'pair')} of look-alikes, one tool may stand in for "
            "the other; no rerun shows it."
        )
    return " ".join(sentences)


def _sentence(pair: Synergy) -> str:
    neither, first, second, both = map(number, _rounded(pair.rewards))
    return (
        f"{listing(pair.ids)}: the reward averages {both} with both, {first} with the first "
        f"alone, {second} with the second alone and {neither} with neither."
    )


def _rounded(values: Sequence[float]) -> list[float]:
    """To two figures of the largest."""
    return [round(value, 1 - int(np.floor(np.log10(np.abs(values).max())))) for value in values]


def _evidence(synergies: Synergies) -> list[Block]:
    searched = "" if synergies.complete else " Only pairs with a promising tool were searched."
    method = (
        "The gain is the reward with both tools, less the sum of what each adds alone, allowing "
        "for the other tools. Each pair is a group of the outcome model that holds its own effect "
        "and a copy of both tools' effects, so it enters only with them. A pair that enters is "
        "refitted without the penalty, on like runs that differ in both tools, and tested by task. "
        "The p-value is corrected for all pairs; the 95% interval is for that pair alone."
    )
    others = "Their effects do not add up, but calling both is not the best case."
    return [
        Text(
            f"{count(synergies.tested, 'pair')} could be tested: that takes runs with both tools, "
            f"each alone, and neither.{searched} {synergies.comparison} A finding is an "
            "association.",
            "aside",
        ),
        Details(
            "How pairs are judged",
            [
                Text(method),
                _table("Pairs that pay off together", synergies.together),
                _table("Other pairs that interact", synergies.others, others),
            ],
        ),
    ]


def _table(title: str, pairs: Sequence[Synergy], caption: str = "") -> Table:
    rows = [
        (*p.ids, *p.rewards, p.gain.estimate, p.gain.low, p.gain.high, p.p_value, p.tasks)
        for p in pairs
    ]
    columns = ["Tool", "With", "Neither", "First alone", "Second alone", "Both"]
    columns += ["Gain", "From", "To", "p-value", "Tasks with both"]
    return Table(title, pd.DataFrame(rows, columns=columns), caption)


def _graph(links: pd.DataFrame) -> Chart:
    """The strongest links of each kind."""
    turn = links.groupby("kind").cumcount().sort_values(kind="stable")
    shown = links.loc[np.sort(turn.index[:MOST_LINKS])]
    caption = f"The strongest {len(shown)} of {len(links):,}." if len(shown) < len(links) else ""
    return Chart("", partial(draw_links, shown), caption)


def arrange(links: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """The tools with linked ones side by side, and (links, 2) the rows that each link joins."""
    ends, tools = pd.factorize(links[["first", "second"]].to_numpy().ravel())
    ends = ends.reshape(-1, 2)
    graph = indicator(ends[:, 0], ends[:, 1], (len(tools), len(tools)))
    order = np.argsort(connected_components(graph, directed=False)[1], kind="stable")
    return list(tools[order]), np.argsort(order)[ends]


def draw_links(links: pd.DataFrame) -> go.Figure:
    """A tool a row, joined by arcs, so that no name is ever drawn over another."""
    chart, (tools, rows) = charts.figure(), arrange(links)
    angle, widest = np.linspace(0, np.pi, 25), np.sqrt(np.ptp(rows, axis=1).max())
    for kind, line in _LINES.items():
        x: list[float | None] = []
        y: list[float | None] = []
        for start, end in rows[links["kind"] == kind]:
            x += [*(np.sqrt(abs(end - start)) * np.sin(angle)), None]
            y += [*((start + end) / 2 + (end - start) / 2 * np.cos(angle)), None]
        if x:
            chart.add_scatter(x=x, y=y, mode="lines", line=line, name=kind, hoverinfo="skip")
    chart.add_scatter(
        x=[0] * len(tools), y=list(range(len(tools))), mode="markers", showlegend=False,
        marker={"size": 11, "color": charts.GREY}, hoverinfo="skip", cliponaxis=False,
    )  # fmt: skip
    charts.name_rows(chart, tools)
    chart.update_xaxes(visible=False, range=[-0.25, max(1.1 * widest, 6)], fixedrange=True)
    chart.update_layout(showlegend=True, height=80 + 32 * len(tools))
    return chart
