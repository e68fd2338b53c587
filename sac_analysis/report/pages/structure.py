"""Which whole servers matter, and which tools pay off together or stand in for each other?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from scipy.sparse.csgraph import connected_components

from sac_analysis.cache import Step, attempt
from sac_analysis.diagnostics.runs.substitutes import Substitute, Substitutes
from sac_analysis.diagnostics.structure import (
    MOST_TASKS,
    ServerOutcomes,
    ServerRanking,
    Synergies,
    Synergy,
)
from sac_analysis.errors import Lacks
from sac_analysis.features.incidence import indicator
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Sections, Table, Text
from sac_analysis.words import HELD_OUT, at_least, at_most, count, listing, number, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

_ROLES = {
    "needed": ("Needed for the target", charts.BLUE),
    "occasional": ("Called now and then", charts.SKY),
    "idle": ("Never called", charts.ORANGE),
}
_METHOD = (
    "Both models are refitted with a second penalty on each server's tools as a whole, "
    "λ Σ‖θ_server‖ + λ Σ‖θ_tool‖, so that a server enters or stays out as one. Servers are chosen "
    "as they enter the choice model, and a list is scored on tasks that its order was not learnt "
    "from. The outcome model is read at twice the λ at which noise alone lets in no server."
)

TOGETHER, STAND_IN, MAYBE = "Pay off together", "Stand in for each other", "May stand in"
_LINES = {
    TOGETHER: {"color": charts.BLUE, "width": 4},
    STAND_IN: {"color": charts.ORANGE, "width": 3, "dash": "dash"},
    MAYBE: {"color": charts.GREY, "width": 2, "dash": "dot"},
}
MOST_LINKS = charts.TOP_ROWS // 2
MOST_SENTENCES = 3


def servers_section(ranking: ServerRanking | Lacks, outcomes: ServerOutcomes | Lacks) -> Section:
    if isinstance(ranking, Lacks):
        raise ranking
    table = ranking.table
    shown = f" The first {charts.TOP_ROWS} are drawn." if len(table) > charts.TOP_ROWS else ""
    sample = f" Each order is learnt from a random {MOST_TASKS:,} tasks." if ranking.sampled else ""
    blocks = [
        *_advice(ranking),
        Chart(
            "",
            partial(draw_servers, table.head(charts.TOP_ROWS)),
            "A bar is the share of good episodes that would miss the server; beside it, how many "
            f"of its tools were ever called.{shown}",
        ),
        *_outcome_blocks(outcomes),
        Details("Every server", [_servers_table(table)]),
        Details("How servers are judged", [Text(_METHOD + sample)]),
    ]
    return Section(_servers_answer(ranking), blocks)


def _servers_answer(ranking: ServerRanking) -> str:
    keep, n, idle = ranking.keep, len(ranking.table), len(ranking.with_role("idle"))
    share, rest, where = percent(keep.coverage.estimate), "", HELD_OUT[keep.held_out]
    if idle:
        rest = f" {count(idle, 'server')} {'was' if idle == 1 else 'were'} never called."
    if not keep.best_coverage:
        return f"The agent called {n - idle:,} of {n:,} servers, in too few tasks to rank them."
    if keep.basis != "target":
        return (
            f"No fixed list of servers serves {percent(keep.target)} of good episodes "
            f"{where}: {keep.size:,} of {n:,} serve {share}, and more add little.{rest}"
        )
    if keep.size == n:
        return f"All {n:,} servers are needed to serve {percent(keep.target)} of good episodes."
    serve = "serves" if keep.size == 1 else "serve"
    return f"{keep.size:,} of {n:,} servers {serve} {share} of good episodes {where}.{rest}"


def _advice(ranking: ServerRanking) -> list[Block]:
    table, keep, sentences = ranking.table, ranking.keep, []
    if keep.best_coverage and keep.size < len(table):
        needed, unit = table[table["role"] == "needed"], "tools"
        if table["tokens"].notna().all():
            unit = "tokens"
        sentences.append(
            f"If your client can only switch whole servers, start with "
            f"{listing(list(needed['server']), 10)}: "
            f"{percent(needed[unit].sum() / table[unit].sum())} of the catalog's {unit}, for "
            f"{at_least(keep.coverage.low)} to {at_most(keep.coverage.high)} of good episodes."
            if keep.basis == "target"
            else "New tasks keep needing new servers, so choose tools per request: see the Router."
        )
    if idle := ranking.with_role("idle"):
        sentences.append(
            f"Never called: {listing(idle, 5)}. The Verdict says whether the log is long enough "
            "to drop them."
        )
    return [Text(" ".join(sentences))] if sentences else []


def _outcome_blocks(outcomes: ServerOutcomes | Lacks) -> list[Block]:
    if isinstance(outcomes, Lacks):
        return [Text(f"Servers were not tested against outcomes. {outcomes}", "aside")]
    if not outcomes.effects:
        finding = "No server is clearly tied to success or failure."
        return [Text(finding), Text(outcomes.comparison, "aside")]
    rows = [(e.server, *effect) for e in outcomes.effects for effect in e.tools.items()]
    frame = pd.DataFrame(rows, columns=["Server", "Tool", "Difference in reward when called"])
    servers = listing([effect.server for effect in outcomes.effects], 5)
    return [
        Text(f"Success and failure are tied to {servers}, through these tools."),
        Table(
            "",
            frame,
            f"{outcomes.comparison} This is an association, and no reason to remove a server: "
            "an agent in trouble also calls more tools.",
        ),
    ]


def _servers_table(table: pd.DataFrame) -> Table:
    frame = pd.DataFrame(
        {
            "Server": table["server"],
            "Role": table["role"].map(lambda role: _ROLES[role][0]),
            "Good episodes that call it": table["share"],
            "Tools": table["tools"],
            "Tools called": table["called"],
        }
    )
    if table["tokens"].notna().all():
        frame["Tokens (estimated)"] = table["tokens"].round().astype(int)
    return Table("", frame, percent=["Good episodes that call it"])


def draw_servers(table: pd.DataFrame) -> go.Figure:
    chart = charts.figure(x="Good episodes that call the server")
    for role, (name, colour) in _ROLES.items():
        rows = table.iloc[np.flatnonzero(table["role"] == role)]
        if len(rows):
            chart.add_bar(
                x=rows["share"], y=rows.index, orientation="h", name=name, marker_color=colour,
                text=[f"{r.called:,} of {r.tools:,}" for r in rows.itertuples()],
                textposition="outside", cliponaxis=False, showlegend=role != "idle",
                hovertemplate="%{x:.1%}<extra></extra>",
            )  # fmt: skip
    charts.name_rows(chart, table["server"])
    chart.update_xaxes(tickformat=".0%", range=[0, min(1.3 * table["share"].max(), 1.2)])
    chart.update_layout(barmode="overlay")
    return chart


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
    if not isinstance(substitutes, Lacks):
        blocks += _substitutes(substitutes)
    if isinstance(synergies, Lacks):
        blocks.append(Text(f"Pairs were not tested against outcomes. {synergies}", "aside"))
    else:
        blocks += _evidence(synergies)
    return Section(_pairs_answer(synergies, stand_ins), blocks, quiet=all(links["kind"] == MAYBE))


def _substitutes(found: Substitutes) -> Iterator[Block]:
    if len(found.pairs) > MOST_SENTENCES:
        frame = pd.DataFrame(
            [(*pair.ids, pair.tasks, pair.likeness) for pair in found.pairs],
            columns=["Tool", "Substitute", "Tasks with a swap", "Descriptions alike"],
        ).dropna(axis=1, how="all")
        shares = list(frame.columns.intersection(["Descriptions alike"]))
        yield Details("Every pair of substitutes", [Table("", frame, percent=shares)])
    if not found.rerun_tasks:
        yield Text(
            "No task has two good runs, so only look-alike tools on different servers can be "
            "found. Reruns that share a `task_id` would show which tools replace each other.",
            "aside",
        )
    if found.compared < found.called:
        yield Text(f"Only the {found.compared:,} most called tools were compared.", "aside")


def _pairs_answer(synergies: Synergies | Lacks, stand_ins: Sequence[Substitute]) -> str:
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
                _pairs_table("Pairs that pay off together", synergies.together),
                _pairs_table("Other pairs that interact", synergies.others, others),
            ],
        ),
    ]


def _pairs_table(title: str, pairs: Sequence[Synergy], caption: str = "") -> Table:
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


def sections(study: Study) -> Sections:
    """The servers, which the dashboard shows under the verdict."""
    step = study.step(lambda s: servers_section(attempt(s.servers), attempt(s.server_outcomes)))
    return {"Servers": step}


def pairs_step(study: Study) -> Step[Section]:
    """Shown on the Runs page."""
    return study.step(lambda s: pairs_section(attempt(s.pairs), attempt(s.substitutes)))
