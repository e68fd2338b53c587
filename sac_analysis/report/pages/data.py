"""Did you read my log correctly?"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.bill.prices import Spending, spending
from sac_analysis.logs.log import Log
from sac_analysis.logs.store.datasets import Dataset
from sac_analysis.logs.summary import Summary, summarize
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Metric, Metrics, Section, Table, Text
from sac_analysis.report.pages.compare import Units
from sac_analysis.words import code, count, dollars, listing, percent, unmarked

MOST_TOOLS = 15
MOST_NOTES = 8
SAMPLE_EPISODES = 10
SAMPLE_CALLS = 12


def data_section(log: Log) -> Section:
    summary, spent = summarize(log), spending(log)
    blocks: list[Block] = [_figures(log, summary, spent), *_cautions(summary), *_notes(summary)]
    if summary.calls:
        top = summary.called.head(MOST_TOOLS)
        targets = [{"tool": tool} for tool in top["id"]]
        blocks.append(Chart("The most called tools", partial(draw_calls, top), targets=targets))
    blocks += [
        *_spending(spent),
        _matches(summary),
        Details("Columns and labels, and what more would give", _found(summary)),
        Details("Calls by tool", [Table("", _tool_table(summary))]),
        Details("The first episodes, as read", [Table("", _sample(log), private=["Request"])]),
    ]
    return Section(_answer(summary), blocks)


def describe_dataset(dataset: Dataset) -> str:
    return dataset.problem or (
        f"{count(dataset.episodes, 'episode')}, {count(dataset.calls, 'call')}, "
        f"{count(dataset.tools, 'tool')}; imported {dataset.imported.astimezone():%Y-%m-%d %H:%M}"
    )


def _answer(summary: Summary) -> str:
    answer = f"Read {count(summary.episodes, 'episode')} with {count(summary.calls, 'call')}"
    n_known = int(summary.called["known"].sum())
    if summary.catalog_tools is None:
        return f"{answer} to {count(n_known, 'tool')}."
    return f"{answer}, which used {n_known:,} of {count(summary.catalog_tools, 'tool')}."


def _figures(log: Log, summary: Summary, spent: Spending) -> Metrics:
    knows_errors = summary.columns.set_index("column")["share"]["tool_error"] > 0
    failed = f"; {summary.failed_calls:,} failed" if knows_errors else ""
    failed += f"; {summary.declined_calls:,} declined" if summary.declined_calls else ""
    rewarded = summary.episodes_with_reward
    units = Units(bool(rewarded and log.episodes["reward"].dropna().isin((0, 1)).all()))
    tasks = Metric("Tasks", f"{summary.tasks:,}", "Runs of one task count once")
    outcome = []
    if summary.mean_reward is not None:
        over = f"Over {count(rewarded, 'episode')}"
        outcome.append(Metric(units.name, units.level(summary.mean_reward), over))
    return Metrics(
        [
            Metric(
                "Episodes",
                f"{summary.episodes:,}",
                f"{summary.episodes_without_calls:,} without a call",
            ),
            *[tasks] * (summary.tasks < summary.episodes),
            Metric("Calls", f"{summary.calls:,}", f"In {count(summary.steps, 'step')}{failed}"),
            *outcome,
            *([_cost(spent)] if len(spent.models) else []),
        ]
    )


def _cost(spent: Spending) -> Metric:
    tokens = count(sum(spent.usage.values()), "token")
    if spent.cost_usd is None:
        return Metric("Cost", "Unknown", f"{tokens}, without a price")
    value = "Over " * bool(spent.unpriced_models) + dollars(spent.cost_usd)
    return Metric("Cost", value, f"{tokens}, at list prices")


def _spending(spent: Spending) -> list[Block]:
    models = spent.models
    table = pd.DataFrame(
        {
            "Model": models["model"],
            "Turns": models["turns"],
            "Input": models["input"],
            "Cache writes": models["cache_write_5m"] + models["cache_write_1h"],
            "Cache reads": models["cache_read"],
            "Output": models["output"],
            "Cost": ["no price" if np.isnan(cost) else dollars(cost) for cost in models["cost"]],
        }
    )
    unpriced = spent.unpriced_models
    caption = f"No price is known for {listing(unpriced)}, which the cost leaves out."
    return [Table("Tokens and money", table, caption if unpriced else "")]


def _matches(summary: Summary) -> Table:
    table = pd.DataFrame(list(summary.matched_names.items()), columns=["In the log", "Read as"])
    return Table("Names that the catalog spells differently", table)


def _cautions(summary: Summary) -> list[Block]:
    blocks: list[Block] = []
    if summary.catalog_tools is None:
        text = "Without a catalog, tools that were never called cannot be seen, or dropped."
        blocks.append(Text(f"{text} Add the list of tools that the agent was given.", "notice"))
    blocks += [Text(found.sentence, "warning") for found in summary.unreadable[:MOST_NOTES]]
    stray = summary.off_catalog
    if len(gone := stray[stray["removed"]]):
        text = f"{count(gone['calls'].sum(), 'call')} went to tools that have left the catalog"
        blocks.append(Text(f"{text}: {listing(gone['id'].tolist())}."))
    if len(stray := stray[~stray["removed"]]):
        text = (
            f"{count(stray['calls'].sum(), 'call')} went to {count(len(stray), 'name')} outside "
            f"the catalog: {listing(stray['id'].tolist())}."
        )
        if len(stray) == len(summary.called[~summary.called["builtin"]]):
            text += " No call matches the catalog, which has "
            listed = summary.tools["id"][summary.tools["known"]].tolist()
            text += f"{listing(listed)}. Check that the two belong together."
        is_many = stray["calls"].sum() > summary.calls / 10
        blocks.append(Text(text, "warning" if is_many else "plain"))
    if n_late := int((summary.tools["unscanned"] & (summary.tools["calls"] == 0)).sum()):
        text = f"{count(n_late, 'unused tool')} joined the catalog after calls' arguments were "
        text += "searched, and cannot be dropped until the same files are imported again."
        blocks.append(Text(text, "notice"))
    return blocks


def _notes(summary: Summary) -> list[Block]:
    notes: list[Block] = [Text(note, "aside") for note in summary.notes]
    if len(notes) <= MOST_NOTES:
        return notes
    rest = notes[MOST_NOTES:]
    return [*notes[:MOST_NOTES], Details(count(len(rest), "more note"), rest)]


def _found(summary: Summary) -> list[Block]:
    columns = summary.columns
    found = [
        code(name) + ("" if share == 1 else f" (for {percent(share)})")
        for name, share in zip(columns["column"], columns["share"], strict=True)
        if share
    ]
    sentence = f"Besides its calls, the log has {', '.join(found) or 'nothing'}."
    if summary.period:
        sentence += " It runs from {:%Y-%m-%d} to {:%Y-%m-%d}.".format(*summary.period)
    absent = columns[columns["share"] == 0]
    table = pd.DataFrame({"Missing": absent["column"], "It would give": absent["gives"]})
    advice = "If the log has one of these under another name, map that column when you import."
    labels = Table("Labels to filter and compare by", _label_table(summary))
    return [Text(sentence), Table("What more would switch on", table, advice), labels]


def _label_table(summary: Summary) -> pd.DataFrame:
    rows = [(name, len(v), unmarked(listing(v, 5))) for name, v in summary.labels.items()]
    return pd.DataFrame(rows, columns=["Label", "Values", "The commonest"])


def _tool_table(summary: Summary) -> pd.DataFrame:
    tools = summary.tools
    kind = np.select([tools["builtin"], ~tools["known"]], ["built in", "outside the catalog"], "")
    return pd.DataFrame(
        {
            "Name": tools["id"],
            "Calls": tools["calls"],
            "Failed": tools["failed_calls"],
            "Kind": kind,
        }
    )


def _sample(log: Log) -> pd.DataFrame:
    episodes = log.episodes.head(SAMPLE_EPISODES)
    calls = log.calls.iloc[: log.calls["episode"].searchsorted(SAMPLE_EPISODES)]
    calls = calls.groupby("episode").head(SAMPLE_CALLS + 1)
    names = pd.Series(log.tools["id"].array.take(calls["tool"]), index=calls.index)
    names = names.mask(calls.groupby("episode").cumcount() == SAMPLE_CALLS, "…")
    steps = names.groupby([calls["episode"], calls["step"]]).agg(" + ".join)
    sample = pd.DataFrame(
        {
            "Episode": episodes["id"],
            "Outcome": episodes["reward"],
            "Calls": steps.groupby("episode").agg(" → ".join),
            "Request": episodes["task_text"].str[:200].replace("", None),
        }
    )
    return sample.dropna(axis="columns", how="all")


def draw_calls(tools: pd.DataFrame) -> go.Figure:
    chart = charts.figure("Calls")
    parts = {
        "Calls": (tools["calls"] - tools["failed_calls"], charts.BLUE),
        "Failed calls": (tools["failed_calls"], charts.ORANGE),
    }
    for name, (calls, colour) in parts.items():
        if calls.any():
            chart.add_bar(
                x=calls.to_numpy(),
                y=np.arange(len(tools)),
                orientation="h",
                name=name,
                marker_color=colour,
                hovertemplate="%{x:,}",
            )
    chart.update_layout(barmode="stack", legend_traceorder="normal")
    charts.name_rows(chart, tools["id"])
    return chart
