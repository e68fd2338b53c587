"""What should I fix first?"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.bill.results import ToolCosts
from sac_analysis.findings.finding import Finding, Findings
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Code, Details, Section, Sections, Table, Text
from sac_analysis.words import code, count, dollars, listing, percent

if TYPE_CHECKING:
    from sac_analysis.scan import Scanned
    from sac_analysis.study import Study

MOST_OPEN = 5
MOST_BARS = 12
_KINDS = {"server": "server", "skill": "skill", "agent": "sub-agent"}


def headline(findings: Findings) -> str:
    if findings:
        return f"{count(len(findings), 'finding')}{', largest first' * (len(findings) > 1)}."
    nothing = "Nothing worth changing" + ", as far as this log can show" * bool(findings.unchecked)
    if not findings.checked:
        return f"{nothing}."
    *others, last = findings.checked
    return f"{nothing}: no {', '.join(others)}{' or ' * bool(others)}{last} stood out."


def finding_blocks(finding: Finding) -> list[Block]:
    """All but its title: the evidence, the action, and one click below, the runs and the limits."""
    action = finding.action
    undo = f"To undo it: {action.undo[0].lower()}{action.undo[1:]}" if action.undo else ""
    return [
        Text(finding.evidence),
        Text(action.text, "notice"),
        *([Code(action.paste, action.language)] if action.paste else []),
        Text(" ".join(filter(None, [certainty(finding), _runs(finding), undo])), "aside"),
    ]


def _runs(finding: Finding) -> str:
    if finding.pairs:
        bad, good = finding.pairs[0]
        return f"Compare the failing run {code(bad)} with {code(good)}."
    shown = finding.episodes and finding.kind != "loading"
    return f"See the run {code(finding.episodes[0])}." if shown else ""


def certainty(finding: Finding) -> str:
    """The limits of its size, and how often chance would give such a finding."""
    size, sentences = finding.size, []
    if size.low < size.high < np.inf:
        limits = f"{np.floor(size.low):,.0f} to {np.ceil(size.high):,.0f}"
        if finding.unit == "dollar":
            limits = f"{dollars(size.low)} to {dollars(size.high)}"
        sentences.append(f"Size: {finding.worth} (95% interval: {limits}).")
    if finding.p_value is not None:
        sentences.append(
            f"Chance alone would show this in {percent(max(finding.p_value, 1e-9))} of logs."
        )
    return " ".join(sentences)


def findings_section(findings: Findings) -> Section:
    cards: list[Block] = []
    for place, finding in enumerate(findings, 1):
        title = f"{place}. {finding.title} ({finding.worth})"
        if place <= MOST_OPEN:
            cards.append(Details(title, finding_blocks(finding), open=True))
        else:
            cards += [Text(title), Details("Evidence and action", finding_blocks(finding))]
    if any(finding.unit == "failed episode" for finding in findings):
        cards.append(Text("These go with failures, but only a rerun can show a cause.", "aside"))
    if findings.unchecked:
        cards.append(Text(" ".join(findings.unchecked), "aside"))
    return Section(headline(findings), cards)


def costs_section(costs: ToolCosts) -> Section:
    table = costs.table
    if table.empty:
        return Section("The log has no results' sizes, so it cannot show what each tool costs.")
    first = table.iloc[0]
    answer = (
        f"{code(first['tool'])} returns {percent(first['share'])} of the result tokens that the "
        "model reads. The log has no priced token usage."
    )
    if costs.bill:
        answer = (
            f"Tools' results cost {dollars(table['cost'].sum())} of {dollars(costs.bill)}, and "
            f"those of {code(first['tool'])} {dollars(first['cost'])}."
        )
    headers = {"tool": "Tool", "calls": "Calls", "tokens": "Tokens returned", "share": "Share"}
    frame = _priced(table).rename(columns=headers)
    caption = (
        "A result is paid for when it joins the prompt, and again at each later turn until a "
        "compaction. The rest of the bill is prompts, definitions and the model's own output."
    )
    top = table[:MOST_BARS]
    targets = [{"tool": tool} for tool in top["tool"]]
    chart = Chart("Where the money went", partial(draw_costs, top), targets=targets)
    return Section(answer, [chart, Table("Each tool's results", frame, caption, ["Share"])])


def _priced(table: pd.DataFrame) -> pd.DataFrame:
    if table["cost"].isna().all():
        return table.drop(columns="cost")
    return table.assign(cost=table["cost"].round(2)).rename(columns={"cost": "Cost ($)"})


def draw_costs(table: pd.DataFrame) -> go.Figure:
    priced = table["cost"].notna().any()
    chart = charts.figure("Dollars" if priced else "Share of result tokens read")
    amounts = table["cost" if priced else "share"].to_numpy()
    hover = "$%{x:,.2f}<extra></extra>" if priced else "%{x:.0%}<extra></extra>"
    chart.add_bar(x=amounts, y=np.arange(len(table)), orientation="h", hovertemplate=hover)
    chart.update_xaxes(tickformat="$,~f" if priced else ".0%")
    charts.name_rows(chart, table["tool"])
    return chart


def use_section(use: pd.DataFrame) -> Section:
    if use.empty:
        return Section("The log names no server, skill or sub-agent.")
    parts, blocks = [], []
    for kind, noun in _KINDS.items():
        own = use[use["kind"] == kind].drop(columns="kind")
        if own.empty:
            continue
        used = int((own["calls"] > 0).sum())
        parts.append(f"{used:,} of " * (used < len(own)) + count(len(own), noun))
        frame = _priced(own.astype({"offered": "Int64"})).dropna(axis="columns", how="all")
        frame = frame.rename(columns=lambda name: name.replace("_", " ").capitalize())
        blocks.append(Table(f"{noun.capitalize()}s", frame.rename(columns={"Name": noun.title()})))
    *others, last = parts
    return Section(f"The agent used {', '.join(others)}{' and ' * bool(others)}{last}.", blocks)


def scan_sections(scanned: Scanned) -> list[Section]:
    """One agent's part of a scan: what was read, the findings, the use and the money."""
    study, agent, cost = scanned.study, scanned.agent, scanned.cost_usd
    log, folders = study.log, listing(agent.folders, 2)
    size = f"{count(len(log.episodes), 'session')} and {count(len(log.calls), 'call')}"
    worth = f", worth {dollars(cost)} at API prices" if cost else ""
    asides = [f"From {folders}. To open a run: {code('sac show FOLDER RUN')}."]
    if runs := [f"{code(run)} ({dollars(paid)})" for run, paid in scanned.costliest.items()]:
        asides.append(f"The costliest: {', '.join(runs)}.")
    if unpriced := scanned.spending.unpriced_models:
        asides.append(f"No price is known for {listing(unpriced)}, which the totals leave out.")
    if len(log.unreadable):
        asides.append(f"Some calls could not be read: {code('sac inspect FOLDER')} says which.")
    return [
        Section(f"{agent.name}: {size}{worth}.", [Text(" ".join(asides), "aside")]),
        findings_section(replace(study.findings(), unchecked=())),
        use_section(study.use()),
        costs_section(study.tool_costs()),
    ]


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    page = {"Findings": study.step(lambda s: findings_section(s.findings()))}
    if "result_size" in study.log.calls:
        page["Cost by tool"] = study.step(lambda s: costs_section(s.tool_costs()))
    return page
