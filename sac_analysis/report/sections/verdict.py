"""What can I remove, what does that save, and is it safe?"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.decide.savings import ALREADY_DEFERS, CAN_DEFER, CANNOT_DEFER, Saving
from sac_analysis.decide.verdict import VERDICTS, Verdict
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Metric, Metrics, Section, Table, Text
from sac_analysis.report.sections.advice import advice, command_line, headline, trust
from sac_analysis.words import code, count, number, percent, unmarked

MOST_SERVERS = 15
_HALVES = "Kept in halves"
_SAVINGS = {  # how each comes about, and for which client
    CAN_DEFER: ("with deferral", "loads tools on demand"),
    CANNOT_DEFER: ("by dropping alone", "always loads every tool"),
    ALREADY_DEFERS: ("by dropping alone", "already loads tools on demand"),
}


def verdict_section(verdict: Verdict) -> Section:
    top, rest = summary_section(verdict), detail_section(verdict)
    return Section(top.answer, [*top.blocks, *command_line(verdict), *rest.blocks])


def summary_section(verdict: Verdict) -> Section:
    """The answer, its three figures, how far to trust it, and what to do next."""
    return Section(headline(verdict), [_figures(verdict), Text(trust(verdict)), *advice(verdict)])


def detail_section(verdict: Verdict) -> Section:
    unit, with_calls = verdict.savings[0].unit, verdict.unused.tools.tasks
    shares = shares_by_server(verdict)
    rest = shares[MOST_SERVERS:].to_numpy().sum() / max(shares.to_numpy().sum(), 1)
    blocks: list[Block] = [
        Chart(
            f"Where the {'definition tokens' if unit == 'tokens' else 'tools'} are",
            partial(draw_shares, shares[:MOST_SERVERS], unit),
            f"The {MOST_SERVERS} largest of {len(shares):,} servers. The others hold "
            f"{percent(rest)} of the {unit}." * (len(shares) > MOST_SERVERS),
        ),
        Table(
            "Every tool",
            tool_table(verdict),
            "Keep: always loaded. Defer: available on demand. Drop: removed. Unknown: the log "
            "cannot say, so it is treated like defer."
            + f" {_HALVES}: how often a random half of the log keeps it." * bool(verdict.stability)
            + " Tasks without a call are not counted." * (with_calls < verdict.basis.tasks),
            percent=[_HALVES] if verdict.stability else [],
        ),
    ]
    if (verdict.table["server"] != "").any():
        blocks.append(Details("Totals per server", [Table("", _server_table(verdict))]))
    if len(stray := verdict.off_catalog.table):
        names = {"id": "Name", "calls": "Calls", "failed": "Failed", "nearest": "Nearest real name"}
        title = f"{count(len(stray), 'name')} outside the catalog"
        blocks.append(Details(title, [Table("", stray.rename(columns=names))]))
    blocks.append(Details("How this was decided", _method(verdict)))
    return Section("Each tool, and why", blocks)


def _figures(verdict: Verdict) -> Metrics:
    coverage, counts = verdict.coverage, verdict.counts
    items = [_saving(saving, verdict.client) for saving in verdict.savings]
    served = Metric(
        "Coverage",
        percent(coverage.estimate),
        f"Good episodes in new tasks that need only kept tools; at least {percent(coverage.low)}",
    )
    if verdict.keep.tasks < 2:
        served = Metric("Coverage", "Unknown", "It takes more than one task")
    risk = Metric(
        "Risk of a missing tool",
        f"≤ {percent(verdict.drop_risk)}" if counts["drop"] else "None",
        "Share of new tasks, at 95% confidence" if counts["drop"] else "Nothing is dropped",
    )
    return Metrics([*items, served, risk])


def _saving(saving: Saving, client: str | None) -> Metric:
    way, habit = _SAVINGS[saving.kind]
    who = f"{code(client)} {habit}" if client else f"If your client {habit}"
    return Metric(
        f"{saving.unit.capitalize()}, {way}",
        f"{number(saving.before)} → {number(saving.after)}",
        f"Per request{', estimated' * (saving.unit == 'tokens')}. {who}",
    )


def tool_table(verdict: Verdict) -> pd.DataFrame:
    """Keep first, and the busiest first within each verdict. Empty columns are left out."""
    table = verdict.table
    rank = table["verdict"].map({name: place for place, name in enumerate(VERDICTS)})
    table = table.iloc[np.lexsort((-table["tasks"], rank))]
    frame = pd.DataFrame(
        {
            "Tool": table["id"],
            "Verdict": table["verdict"],
            "Flags": [", ".join(flags).replace("_", " ") or None for flags in table["flags"]],
            "Calls": table["calls"],
            "Tokens": table["tokens"].round().astype("Int64"),
            _HALVES: table.get("selection_probability"),
            "Reason": table["reason"].map(
                {text: unmarked(text) for text in table["reason"].unique()}
            ),
        }
    )
    return frame.dropna(axis="columns", how="all")


def _server_table(verdict: Verdict) -> pd.DataFrame:
    servers = verdict.servers.sort_values("calls", ascending=False, kind="stable")
    servers = servers.assign(tokens=servers["tokens"].round().astype("Int64"))
    return servers.dropna(axis="columns", how="all").rename(columns=str.capitalize)


def shares_by_server(verdict: Verdict) -> pd.DataFrame:
    """Tokens (else tools) by server and verdict, the largest server first."""
    table = verdict.table
    size = table["tokens"].fillna(1)
    server = table["server"].replace("", "(no server)")
    shares = size.groupby([server, table["verdict"]]).sum().unstack(fill_value=0)
    return shares.loc[shares.sum(axis=1).sort_values(ascending=False, kind="stable").index]


def draw_shares(shares: pd.DataFrame, unit: str) -> go.Figure:
    chart = charts.figure("Definition tokens (estimated)" if unit == "tokens" else "Tools")
    for verdict in (name for name in VERDICTS if name in shares):
        chart.add_bar(
            x=shares[verdict].to_numpy(),
            y=np.arange(len(shares)),
            orientation="h",
            name=verdict,
            marker_color=charts.VERDICT_COLOURS[verdict],
            hovertemplate=f"%{{x:,.0f}} {unit}",
        )
    chart.update_layout(barmode="stack", showlegend=True, legend_traceorder="normal")
    charts.name_rows(chart, shares.index)
    return chart


def _method(verdict: Verdict) -> list[Block]:
    basis, keep, tools = verdict.basis, verdict.keep, verdict.unused.tools
    sentences = [
        f"The log has {count(basis.episodes, 'episode')} of {count(basis.tasks, 'task')}. "
        f"{count(basis.episodes_without_calls, 'episode')} called no catalog tool, and count for "
        "nothing here. Runs of one task count as one piece of evidence. A good episode is one that "
        f"succeeded or has no outcome. {basis.success_rule}",
        "A sparse model of which tools the agent calls was fitted with an ever weaker penalty λ, "
        f"and tools were ranked by when they entered. The first {keep.size:,} are kept (λ = "
        f"{number(keep.lam)}). Coverage comes from five-fold cross-validation over "
        f"{count(keep.tasks, 'task')}, and the promise is the lower end of a 95% Wilson "
        "interval. For a fixed list this ranking "
        "is much like ranking by call frequency, and no gain over that is claimed.",
        f"Of {count(tools.tasks, 'task')} with a call, {tools.alone:,} called a tool that no other "
        f"task did. From that, at most {percent(tools.bound)} of new tasks would call some "
        f"never-called tool, and at most {percent(verdict.unused.servers.bound)} an idle server. "
        f"Tools are dropped only where that is within {percent(verdict.settings.risk)}.",
        basis.outcome_note,
    ]
    if basis.simplified:
        sentences.append("The log is large, so the model used every episode but not its request.")
    return [Text(sentence) for sentence in sentences]
