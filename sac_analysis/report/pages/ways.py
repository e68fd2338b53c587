"""The ways of loading tools side by side, which open the Value page."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.bill.replay import QUERY
from sac_analysis.bill.turns import CACHE_SECONDS, STEP
from sac_analysis.bill.ways import LARGER, WORTH_CHANGING, Bill, Ways
from sac_analysis.bill.workload import FOUND
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.findings.loading import change, if_larger, next_step, sources
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Table, Text
from sac_analysis.words import code, count, listing, money, percent

MOST_BARS = 15
METHOD = "Assumptions, and the cheapest list"
BY_BUTTON = ("drop", "keep", "cheapest", "router")
_HEADERS = ["Way", "Tools fixed", "1,000 episodes", "Saves", "Extra turns", "Left without a tool"]
_TITLES = {
    "logged": "As logged",
    "all": "All tools",
    "drop": "Unused tools dropped",
    "search": "Search alone",
    "keep": "Keep list, with search",
    "cheapest": "Cheapest list, with search",
    "router": "The router",
    "keep_only": "Keep list, without search",
}


def ways_section(ways: Ways, with_buttons: bool = False) -> Section:
    """A page ``with_buttons`` has those for the next step and the `method`, and a chart."""
    larger = if_larger(ways.priced[ways.advice].share_if_larger) * (ways.advice != "logged")
    said = [larger, _best_list(ways), _runner_up(ways)]
    if ways.advice != "logged" and not (with_buttons and ways.advice in BY_BUTTON):
        said.append(next_step(ways))
    table, words = ways_table(ways), [Text(" ".join(filter(None, said)))] * any(said)
    if with_buttons:
        return Section(answer(ways), [Chart("", partial(draw_ways, ways), table.caption), *words])
    return Section(answer(ways), [table, *words, Details(METHOD, method(ways))])


def method(ways: Ways) -> list[Block]:
    blocks: list[Block] = [Text(sentence) for sentence in _method(ways.bill)]
    if ways.best_list:
        blocks.append(Table("The cheapest list", pd.DataFrame({"Tool": ways.best_list})))
    return blocks


def answer(ways: Ways) -> str:
    price = partial(money, currency=ways.bill.work.prices.currency)
    logged, way = (price(1000 * ways.priced[name].cost) for name in ("logged", ways.advice))
    if ways.bill.routed:
        return "These episodes already ran with a router. Compare measures it against a control."
    if ways.advice == "logged":
        where = f" in {CLIENTS[client].title}" if (client := ways.bill.client) else ""
        return f"Change nothing: no other way clearly saves {percent(WORTH_CHANGING)}{where}."
    cost = f"1,000 episodes would cost {way} instead of {logged}"
    basis = "at assumed sizes, " * ways.bill.assumed
    return f"{change(ways)}: {basis}{cost}, {percent(ways.share(ways.advice))} less."


def _best_list(ways: Ways) -> str:
    named = ways.advice == "cheapest" or (ways.advice == "keep" and "cheapest" not in ways.priced)
    return f"The list: {listing(ways.best_list, 5)}." * bool(named and ways.best_list)


def _runner_up(ways: Ways) -> str:
    """Why a way that looks cheaper is not the one recommended."""
    costs = {name: way.cost for name, way in ways.priced.items() if way.available}
    name = min(costs, key=costs.__getitem__)
    more = 1 - costs[name] / (costs[ways.advice] or 1)
    if name == ways.advice or more < 0.01:
        return ""
    why = "too little for a change" if more < WORTH_CHANGING else "but that is too uncertain"
    title = _title(ways, name).replace(", with search", " with search")
    return f"{title} would save {percent(more)}{' more' * (ways.advice != 'logged')}, {why}."


def _titles(ways: Ways) -> dict[str, str]:
    """Of the ways to show. The recommended one is ticked, and those out of reach are starred."""
    names = [name for name in _TITLES if name in ways.priced]
    empty = [name for name in names if _is_search_alone(ways, name)]
    shown = ways.advice if ways.advice in empty else "search"
    titles = {name: _title(ways, name) for name in names if name == shown or name not in empty}
    if not ways.bill.work.deferred.any():
        titles["logged"] = _TITLES["all"] if ways.bill.routed else "As logged: all tools"
    return {
        name: "✓ " * _advised(ways, name) + title + " *" * _out_of_reach(ways, name)
        for name, title in titles.items()
    }


def _is_search_alone(ways: Ways, name: str) -> bool:
    """So is a list that holds only built-in tools."""
    alone = ways.priced.get("search")
    searches = name in ("search", "keep", "cheapest")
    return searches and alone is not None and ways.priced[name].tools == alone.tools


def _title(ways: Ways, name: str) -> str:
    return _TITLES["search" if _is_search_alone(ways, name) else name]


def _advised(ways: Ways, name: str) -> bool:
    return name == ways.advice and not ways.bill.routed


def ways_table(ways: Ways) -> Table:
    """A row for each way, with the recommended one marked."""
    price, titles, rows = partial(money, currency=ways.bill.work.prices.currency), _titles(ways), []
    for name, title in titles.items():
        way = ways.priced[name]
        saves, low, high = (price(1000 * amount) for amount in vars(way.saving).values())
        saves += f" ({low} to {high})" * bool(np.isfinite(way.saving.low) and low != high)
        tools = "by request" if way.tools is None else f"{way.tools:,}"
        cells = (tools, price(1000 * way.cost), saves * (name != "logged"))
        rows.append((title, *cells, round(way.searches, 2), way.stranded))
    caption = f"{_prices(ways.bill)} Extra turns are an episode's searches."
    work = ways.bill.work
    if (small := np.mean((work.turns.prefix == 0) & (work.turns.read > 0))) >= WORTH_CHANGING:
        caption += f" {percent(small)} of the prompts are too small to have held the catalog."
    if len(set(work.offer)) > 1:
        caption += " An episode loads only the tools that were on offer to it."
    if ways.bill.client and any(_out_of_reach(ways, name) for name in titles):
        caption += f" * SAC cannot set this up in {CLIENTS[ways.bill.client].title}."
    marked = [at for at, name in enumerate(titles) if _advised(ways, name)]
    frame = pd.DataFrame(rows, columns=_HEADERS)
    return Table("", frame, caption, _HEADERS[-1:], marked=marked, whole=True)


def draw_ways(ways: Ways) -> go.Figure:
    """A bar of money for each way, labelled with its extra turns and its stranded episodes."""
    titles, currency = _titles(ways), ways.bill.work.prices.currency
    priced, chart = [ways.priced[name] for name in titles], charts.figure("Cost of 1,000 episodes")
    labels = [f"<b>{charts.label(money(1000 * way.cost, currency))}</b>" for way in priced]
    # The axis makes room for its names, while a narrow screen would cut off a bar's long label.
    names = [
        charts.label(title)
        + f"<br><i>{way.searches:.2f} extra turns</i>" * (way.searches >= 0.005)
        + f"<br><i>{charts.label(percent(way.stranded))} left without a tool</i>"
        * bool(way.stranded)
        for title, way in zip(titles.values(), priced, strict=True)
    ]
    colours = [
        charts.BLUE if _advised(ways, name) else charts.ORANGE if way.stranded else charts.GREY
        for name, way in zip(titles, priced, strict=True)
    ]
    costs = [1000 * way.cost for way in priced]
    chart.add_bar(
        x=costs, y=np.arange(len(costs)), orientation="h", marker_color=colours, text=labels,
        textposition="outside", cliponaxis=False, hoverinfo="skip",
    )  # fmt: skip
    chart.update_xaxes(tickformat=f"{currency},.3~r", range=[0, 1.4 * max(costs) or 1])
    charts.name_rows(chart, titles.values())
    chart.update_layout(height=70 + 38 * len(costs), margin_t=5, yaxis_ticktext=names)
    return chart


def _out_of_reach(ways: Ways, name: str) -> bool:
    priced = ways.priced
    as_a_list = name == "search" and "keep" in priced and priced["keep"].available
    usable = priced[name].available or as_a_list or name == "keep_only"
    return bool(ways.bill.client) and not (usable or ways.bill.routed)


def _prices(bill: Bill) -> str:
    prices, price = bill.work.prices, partial(money, currency=bill.work.prices.currency)
    rates = f"{price(prices.input)} for a million input tokens, " + (
        f"{price(prices.read)} cached" if prices.read != prices.input else "with no cache discount"
    )
    sizes = sources(bill)
    if not prices.currency:
        return f"From {sizes}, at your prices: {rates}."
    if not prices.model:
        return f"From {sizes}, at assumed prices: {rates}."
    if prices.logged and bill.work.measured:
        return f"From {sizes}, at each model's list prices; for {code(prices.model)}, {rates}."
    return f"From {sizes}, at the prices of {code(prices.model)}: {rates}."


def _method(bill: Bill) -> list[str]:
    work, n = bill.work, len(bill.weights)
    sample = f"A sample of {n:,} of the " if n < bill.episodes else "The "
    sizes = (
        f"The log has no token usage, so a system prompt is taken as "
        f"{work.system:,.0f} tokens, and a step as {STEP} or its results' size. "
        f"The cache expires after {CACHE_SECONDS // 60} minutes, and the model's answers are left "
        "out. With larger prompts, a search costs more and every saving is a smaller share, so "
        f"the advice is checked at {LARGER} times these sizes too."
    )
    return [
        f"{sample}{count(bill.episodes, 'episode')} made the same calls under each way, with lists "
        "ranked without their tasks. Savings have 95% intervals, which take the assumptions as "
        f"true. A way is recommended if it saves {percent(WORTH_CHANGING)} of the bill beyond "
        "noise, and leaves no episode without a tool. A drop has the risk that the Verdict states.",
        "The sizes of prompts and the cache hits are the log's own." if work.measured else sizes,
        f"A search is one more turn over the whole context, with a query of {QUERY} tokens. It "
        f"always finds its tool, and loads {FOUND - 1} similar ones too. A tool with no "
        f"definition counts as the median one, or as {work.definition:.0f} tokens if none has any.",
    ]


def definitions_section(costs: pd.DataFrame, currency: str) -> Section:
    """``costs`` is from `definition_costs`."""
    if costs.empty:
        return Section("No tool's definition is in the prompts as logged.", quiet=True)
    costs, share = costs.assign(cost=1000 * costs["cost"]), costs["share"].sum()
    answer = (
        f"Tools' definitions are about {percent(share)} of the bill above. The dearest is that of "
        f"{code(costs['tool'][0])}: {money(costs['cost'][0], currency)} in 1,000 episodes."
    )
    chart = Chart("Each definition, in 1,000 episodes", partial(_draw, costs[:MOST_BARS], currency))
    table = costs.round({"tokens": 0}).rename(columns=str.capitalize)
    every = Details("Every tool", [Table("", table, percent=["Share"])])
    return Section(answer, [chart, every], quiet=share < WORTH_CHANGING)


def _draw(costs: pd.DataFrame, currency: str) -> go.Figure:
    chart, hover = charts.figure(), "%{x}<extra></extra>"
    chart.add_bar(x=costs["cost"], y=costs.index, orientation="h", hovertemplate=hover)
    chart.update_xaxes(tickformat=f"{currency},.3~r")
    charts.name_rows(chart, costs["tool"])
    return chart
