"""Which whole servers matter?"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.diagnostics.servers import MOST_TASKS, ServerOutcomes, ServerRanking
from sac_analysis.errors import Lacks
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Table, Text
from sac_analysis.words import count, listing, percent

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
        Details("Every server", [_table(table)]),
        Details("How servers are judged", [Text(_METHOD + sample)]),
    ]
    return Section(_answer(ranking), blocks)


def _answer(ranking: ServerRanking) -> str:
    keep, n, idle = ranking.keep, len(ranking.table), len(ranking.with_role("idle"))
    share, rest = percent(keep.coverage.estimate), ""
    if idle:
        rest = f" {count(idle, 'server')} {'was' if idle == 1 else 'were'} never called."
    if not keep.best_coverage:
        return f"The agent called {n - idle:,} of {n:,} servers, in too few tasks to rank them."
    if keep.basis != "target":
        return (
            f"No fixed list of servers serves {percent(keep.target)} of good episodes in new "
            f"tasks: {keep.size:,} of {n:,} serve {share}, and more add little.{rest}"
        )
    if keep.size == n:
        return f"All {n:,} servers are needed to serve {percent(keep.target)} of good episodes."
    serve = "serves" if keep.size == 1 else "serve"
    return f"{keep.size:,} of {n:,} servers {serve} {share} of good episodes in new tasks.{rest}"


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
            f"{percent(keep.coverage.low)} to {percent(keep.coverage.high)} of good episodes."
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


def _table(table: pd.DataFrame) -> Table:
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
