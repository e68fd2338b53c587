"""What can I remove, what does that save, and is it safe?"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.bill.savings import Saving
from sac_analysis.bill.ways import Bill
from sac_analysis.cache import optional
from sac_analysis.clients.client import CAN_DEFER
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    Block,
    Chart,
    Code,
    Details,
    Metric,
    Metrics,
    Section,
    Sections,
    Table,
    Text,
)
from sac_analysis.report.pages.verdict_advice import (
    about_servers,
    advice,
    answer,
    command_line,
    future,
    promise,
    trust,
)
from sac_analysis.verdict.reasons import tool_index
from sac_analysis.verdict.verdict import VERDICTS, Verdict
from sac_analysis.words import at_least, at_most, code, count, money, number, percent, unmarked

if TYPE_CHECKING:
    from sac_analysis.study import Study

MOST_SERVERS = 15
_HALVES = "Kept in halves"


def verdict_section(verdict: Verdict) -> Section:
    top, rest = summary_section(verdict), [*server_blocks(verdict), *tool_blocks(verdict)]
    return Section(top.answer, [*top.blocks, *command_line(verdict), *rest])


def summary_section(verdict: Verdict) -> Section:
    """The answer, servers first; its figures; and what to do next."""
    promised = " ".join(filter(None, [promise(verdict), trust(verdict)]))
    blocks: list[Block] = [*[Text(promised)] * bool(promised), _figures(verdict), *advice(verdict)]
    return Section(answer(verdict), blocks)


def server_blocks(verdict: Verdict) -> list[Block]:
    """Which whole servers can go, and where the tokens are."""
    shares, sentence = shares_by_server(verdict), about_servers(verdict)
    if shares.empty:
        return []
    unit = "tools" if verdict.table["tokens"].isna().all() else "tokens"
    rest = shares[MOST_SERVERS:].to_numpy().sum() / max(shares.to_numpy().sum(), 1)
    chart = Chart(
        f"Where the {'definition tokens' if unit == 'tokens' else 'tools'} are",
        partial(draw_shares, shares[:MOST_SERVERS], unit),
        f"The {MOST_SERVERS} largest of {len(shares):,} servers. The others hold "
        f"{percent(rest)} of the {unit}." * (len(shares) > MOST_SERVERS),
    )
    if not verdict.table["server"].any():
        return [chart]
    totals = Details("Totals per server", [Table("", _server_table(verdict))])
    return [*[Text(sentence)] * bool(sentence), chart, totals]


def tool_blocks(verdict: Verdict) -> list[Block]:
    """Each tool's verdict and reason. Built-in tools, which no config removes, are folded away."""
    with_calls, builtin = verdict.unused.tools.tasks, verdict.table["builtin"]
    blocks: list[Block] = [
        Table(
            "Every tool" + " but the built-in ones" * bool(builtin.any()),
            tool_table(verdict.table[~builtin]),
            "Keep: always loaded. Defer: loaded on demand. Drop: removed. Unknown: the log "
            "cannot say, so it is treated like defer."
            + f" {_HALVES}: how often a random half of the log keeps it." * bool(verdict.stability)
            + " Tasks without a call are not counted." * (with_calls < verdict.basis.tasks),
            percent=[_HALVES] if verdict.stability and not builtin.all() else [],
        ),
    ]
    if builtin.any():
        own = tool_table(verdict.table[builtin]).filter(["Tool", "Flags", "Calls"])
        title = f"{count(len(own), 'built-in tool')}, always kept"
        blocks.append(Details(title, [Table("", own)]))
    if len(names := verdict.off_catalog.table):
        headers = {
            "id": "Name",
            "calls": "Calls",
            "failed": "Failed",
            "nearest": "Nearest real name",
        }
        title = f"{count(len(names), 'name')} outside the catalog"
        blocks.append(Details(title, [Table("", names.rename(columns=headers))]))
    blocks.append(Details("How this was decided", _method(verdict)))
    return blocks


def _figures(verdict: Verdict) -> Metrics:
    coverage, counts = verdict.coverage, verdict.counts
    savings = [own for own in verdict.savings if counts["drop"] or own.kind == CAN_DEFER]
    items = [_saving(saving, verdict.pricing.bill) for saving in savings or verdict.savings]
    served = Metric(
        "Coverage",
        percent(coverage.estimate),
        "Good episodes that need only kept tools. "
        + (
            "Under a week of traffic promises nothing"
            if verdict.scope.short
            else f"At least {at_least(coverage.low)} of {future(verdict.scope)}, judging by "
            + count(verdict.keep.tasks, "task")
        ),
    )
    if verdict.keep.tasks < 2:
        served = Metric("Coverage", "Unknown", "It takes more than one task")
    risk = Metric(
        "Risk of a missing tool",
        f"≤ {at_most(verdict.drop_risk)}",
        f"Share of new {verdict.scope.unit}s, at 95% confidence",
    )
    return Metrics([*items, served, *[risk] * bool(counts["drop"])])


def _saving(saving: Saving, bill: Bill) -> Metric:
    defers = saving.kind == CAN_DEFER
    habit = "loads tools on demand" if defers else "always loads every tool"
    who = f"in {CLIENTS[bill.client].title}" if bill.client else f"if your client {habit}"
    changes = saving.cost_after != saving.cost_before
    who = "at assumed sizes, " * (bill.assumed if changes else not bill.work.measured) + who
    costs = (
        money(1000 * cost, saving.currency) for cost in (saving.cost_before, saving.cost_after)
    )
    sizes = map(number, (saving.before, saving.after))
    cost, size = (" → ".join(dict.fromkeys(both)) for both in (costs, sizes))
    note = f"For 1,000 episodes {who}. {saving.unit.capitalize()} loaded: {size}"
    way = ", with deferral" if defers else ", by dropping alone"
    return Metric("Cost" + way * (changes or not bill.client), cost, note)


def tool_table(table: pd.DataFrame) -> pd.DataFrame:
    """Keep first, and the busiest first within each verdict. Empty columns are left out."""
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
    servers = verdict.servers[verdict.servers["server"] != ""]
    servers = servers.sort_values("calls", ascending=False, kind="stable")
    servers = servers.assign(tokens=servers["tokens"].round().astype("Int64"))
    return servers.dropna(axis="columns", how="all").rename(columns=str.capitalize)


def shares_by_server(verdict: Verdict) -> pd.DataFrame:
    """Tokens (else tools) by server and verdict, the largest server first. No built-ins."""
    table = verdict.table[~verdict.table["builtin"]]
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
    basis, keep, scope, tools = verdict.basis, verdict.keep, verdict.scope, verdict.unused.tools
    weighing = (
        "It has task ids, so each task weighs the same."
        if scope.suite
        else "It has no task ids, so each episode weighs the same, and the retries of a request "
        "are taken for one task."
    )
    others = ["users"] * scope.new_users + ["weeks"] * scope.next_week
    groups = " and ".join(others)
    sentences = [
        f"The log has {count(basis.episodes, 'episode')} of {count(basis.tasks, 'task')}. "
        f"{weighing} {count(basis.episodes_without_calls, 'episode')} called no known tool, and "
        "count for nothing here. A good episode is one that succeeded or has no outcome. "
        f"{basis.success_rule}",
        "A sparse model of which tools the agent calls was fitted with an ever weaker penalty λ, "
        f"and tools were ranked by when they entered. The first {keep.size:,} are kept (λ = "
        f"{number(keep.lam)}); ranking by call frequency would give much the same list. Coverage "
        f"comes from five-fold cross-validation over {count(keep.tasks, 'task')}"
        + f", and from held-out {groups}" * bool(others)
        + ". The promise is the lowest end of a 95% Wilson interval with clustered errors.",
        f"Of {count(tools.tasks, 'task')} with a call, {percent(tools.singletons)} called a tool "
        f"that no other task did (the Good–Turing estimate). So at most {at_most(tools.bound)} of "
        f"new {scope.unit}s would call some never-called tool, and at most "
        f"{at_most(verdict.unused.servers.bound)} an idle server. Tools are dropped only where "
        f"that is within {percent(verdict.settings.risk)}"
        + f", and so is the like bound for new {groups}" * bool(others)
        + ". The risk ignores how much a rare task matters: pin any tool that must stay.",
        "Costs come from the replay on the Value page, which states its prices and assumptions.",
        basis.outcome_note,
    ]
    if basis.simplified:
        sentences.append("The log is large, so the model used every episode but not its request.")
    return [Text(sentence) for sentence in sentences]


def tool_section(verdict: Verdict, tool: int, substitutes: Sequence[str]) -> Section:
    row = verdict.table.iloc[tool]
    figures = [Metric("Calls", f"{row['calls']:,}"), Metric("Tasks", f"{row['tasks']:,}")]
    if pd.notna(row["errors"]):
        figures.append(Metric("Failed calls", f"{row['errors']:,}"))
    if pd.notna(row["last_used"]):
        figures.append(Metric("Last use", f"{row['last_used']:%Y-%m-%d}"))
    if pd.notna(row["tokens"]):
        figures.append(Metric("Tokens", number(row["tokens"])))
    blocks: list[Block] = [Text(row["reason"]), Metrics(figures)]
    if row["notes"]:
        blocks.append(Text(row["notes"], "warning"))
    blocks += [Text(sentence) for sentence in substitutes]
    if row["description"]:
        blocks.append(Details("Its description", [Code(row["description"])]))
    return Section(f"{code(row['id'])}: {row['verdict']}", blocks)


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    return {"Verdict": study.step(lambda s: verdict_section(s.resampled_verdict()))}


def tool_evidence(study: Study, tool: str) -> Section:
    """One tool's evidence, with its substitutes if those are known by now."""
    index, substitutes = tool_index(study.usage(), tool), study.step(type(study).substitutes)
    known = optional(substitutes) if substitutes.ready else None
    pairs = known.pairs if known else ()
    stand_ins = [pair.sentence for pair in pairs if index in (pair.first, pair.second)]
    return tool_section(study.verdict(), index, stand_ins)
