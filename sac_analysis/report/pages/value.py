"""What does each way of loading cost, and what does pruning lose?"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
import plotly.graph_objects as go

from sac_analysis.diagnostics.value.cuts import Cuts
from sac_analysis.diagnostics.value.gap import Utility, ValueBound
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    Beside,
    Block,
    Chart,
    Details,
    Metric,
    Metrics,
    Section,
    Sections,
    Table,
    Text,
)
from sac_analysis.report.pages.ways import definitions_section, ways_section
from sac_analysis.words import HELD_OUT, at_least, at_most, count, money, number, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

WAYS, GAP, THEORY = "Ways of loading", "The value gap", "Beside the theory"


def gap_section(cuts: Cuts, utility: Utility) -> Section:
    """What lists of each length along λ save and lose, in money for 1,000 episodes."""
    cost = Chart(
        "What 1,000 episodes cost",
        partial(_draw_costs, cuts, utility),
        "Without search, an episode that needs another tool is stuck.",
    )
    gap = Chart(
        "The value gap: what removing the other tools gains or loses",
        partial(_draw_utility, cuts, utility),
        _stakes(cuts, utility),
    )
    in_points = Chart(
        "The value gap, in outcomes",
        partial(_draw_cut, cuts),
        "An episode is touched if it called a tool that the list leaves out.",
    )
    return Section(
        _break_even(cuts, utility),
        [
            Beside([[cost], [gap]]),
            _figures(cuts, utility),
            *_best(cuts, utility),
            *_limits(cuts),
            Details("Every list", [in_points, _lists_table(cuts, utility)]),
        ],
    )


def _break_even(cuts: Cuts, utility: Utility) -> str:
    kept, saved = cuts.lists.iloc[cuts.chosen], utility.lists["saved"][cuts.chosen]
    removing = f"Removing all but the {count(kept['tools'], 'kept tool')}"
    removing = removing if kept["tools"] else "Removing every tool"
    if saved <= 0:
        return f"{removing} saves nothing."
    gain = f"saves {money(1000 * saved, utility.currency)} in 1,000 episodes"
    if not cuts.has_outcomes:
        return f"{removing} {gain}, and leaves {percent(1 - kept['untouched'])} short of a tool."
    if not kept["gap"]:
        return f"{removing} {gain}, and touched no success."
    unit = "a success" if cuts.is_rate else "a unit of reward"
    worth = money(saved / kept["gap"], utility.currency)
    return f"{removing} pays if {unit} is worth under {worth}, even if every stuck episode fails."


def _figures(cuts: Cuts, utility: Utility) -> Metrics:
    kept, gain = cuts.lists.iloc[cuts.chosen], 1000 * utility.lists.iloc[cuts.chosen]
    show, lower = (percent, at_least) if cuts.is_rate else (number, number)
    net, low, high = (money(gain[f"gain{end}"], utility.currency) for end in ("", "_low", "_high"))
    untouched = Metric(
        "Episodes untouched",
        percent(kept["untouched"]),
        f"{at_least(kept['untouched_low'])} to {at_most(kept['untouched_high'])} "
        + HELD_OUT[cuts.held_out]
        + ". Unlike coverage, this counts failed episodes too" * cuts.has_outcomes,
    )
    outcome = Metric(
        f"{_outcome_name(cuts)} after the cut",
        f"{show(cuts.worst_outcome[cuts.chosen])} to {show(cuts.outcome)}",
        f"as low as {lower(cuts.lowest_outcome)} with sampling error",
    )
    worst = Metric("Net gain in 1,000 episodes, at worst", net, f"95% interval: {low} to {high}")
    return Metrics([untouched, outcome, worst])


def _outcome_name(cuts: Cuts) -> str:
    if not cuts.has_outcomes:
        return "Episodes that work"
    return "Success" if cuts.is_rate else "Mean outcome"


def _best(cuts: Cuts, utility: Utility) -> Iterator[Block]:
    """The list to cut down to, for a client that cannot search."""
    if utility.unprofitable and cuts.has_outcomes:
        worth = money(utility.stakes.success, utility.currency)
        yield Text(f"At {worth} a success, the tools cost more than they earn, whichever are kept.")
    elif utility.best is not None:
        tools, gain = cuts.tools_of(utility.best), utility.lists.iloc[utility.best]
        title = (
            f"Without search, cutting to {count(len(tools), 'tool')} gains most: "
            f"{money(1000 * gain['gain'], utility.currency)} in 1,000 episodes"
            + ", which is within sampling error"
            * bool(gain["gain_low"] <= 0)
        )
        yield Details(title, [Table("", pd.DataFrame({"Tool": tools}))])


def _limits(cuts: Cuts) -> Iterator[Block]:
    if cuts.short:
        yield Text("The log spans under a week, so other days may need other tools.", "notice")
    yield Text(
        "A replay cannot see the agent behave differently: with fewer tools it may find another "
        "way, or do better than it does now. Run some tasks with the short list, and open Compare."
        + " The log has no `reward`, so every episode is taken to have worked."
        * (not cuts.has_outcomes)
        + f" Measured on a sample of {count(cuts.tasks, 'task')}." * cuts.sampled,
        "aside",
    )


def _along(cuts: Cuts, y: str, height: int = 320) -> go.Figure:
    chart = charts.figure("Tools kept, as λ falls", y, height)
    charts.mark(chart, cuts.lists["tools"][cuts.chosen], "The keep list")
    chart.update_xaxes(rangemode="tozero", tickformat=",d")
    return chart


def _line(
    chart: go.Figure, cuts: Cuts, values: pd.Series, name: str, colour: str, dash: str = "solid"
) -> None:
    chart.add_scatter(
        x=cuts.lists["tools"],
        y=values,
        name=name,
        mode="lines",
        line={"color": colour, "dash": dash},
        customdata=cuts.lists["lam"],
        hovertemplate="%{y} with %{x:,} tools, λ = %{customdata:.3g}<extra></extra>",
    )


def _draw_cut(cuts: Cuts) -> go.Figure:
    lists, tools = cuts.lists, cuts.lists["tools"].to_numpy()
    chart = _along(cuts, "" if cuts.is_rate else "Mean outcome")
    name = _outcome_name(cuts)
    if cuts.is_rate:
        low, high = (lists[f"untouched_{end}"].to_numpy() for end in ("low", "high"))
        chart.add_trace(charts.band(tools, low, high))
        _line(chart, cuts, lists["untouched"], "Episodes untouched", charts.BLUE)
        chart.update_yaxes(tickformat=".0%", range=[0, 1.02])
    if cuts.has_outcomes:
        low, high = (cuts.outcome - lists[f"gap_{end}"].to_numpy() for end in ("high", "low"))
        chart.add_trace(charts.band(tools, low, high, charts.ORANGE))
        level = pd.Series(cuts.outcome, lists.index)
        _line(chart, cuts, level, f"{name} if nothing changes", charts.ORANGE, "dot")
        _line(chart, cuts, cuts.worst_outcome, "If every touched episode fails", charts.ORANGE)
    return chart


def _stakes(cuts: Cuts, utility: Utility) -> str:
    stakes, spent, price = utility.stakes, cuts.spent, partial(money, currency=utility.currency)
    unit = "A success" if cuts.is_rate else "A unit of reward"
    rates = {"a call": stakes.call, "a second": stakes.second}
    given = "".join(f"; {name} costs {price(rate)}" for name, rate in rates.items() if rate)
    parts = [f"{unit} is taken to be worth {price(stakes.success)}{given}."]
    if spent["cost"] and utility.currency:
        parts.append("The log's `cost` column counts once you give prices in its currency.")
    elif spent["cost"]:
        parts.append(f"The log's `cost` column adds {price(spent['cost'])} an episode.")
    if stakes.second and not spent["seconds"]:
        parts.append("The log has no `latency_ms`, so no time can be counted.")
    return " ".join(parts)


def _lists_table(cuts: Cuts, utility: Utility) -> Table:
    lists, worst = cuts.lists, f"{_outcome_name(cuts)} at worst"
    frame = pd.DataFrame(
        {
            "Tools kept": lists["tools"],
            "λ": lists["lam"].where(lists["on_path"]),
            "Untouched": lists["untouched"],
            worst: cuts.worst_outcome,
            "Cost with search": 1000 * utility.lists["with_search"],
            "Cost without": 1000 * utility.lists["removed"],
            "Net gain at worst": 1000 * utility.lists["gain"],
        }
    )
    shares = ["Untouched", *[worst] * cuts.is_rate]
    return Table("", frame, "Money is for 1,000 episodes.", percent=shares)


def _draw_costs(cuts: Cuts, utility: Utility) -> go.Figure:
    chart, costs = _along(cuts, ""), 1000 * utility.lists
    _line(chart, cuts, pd.Series(1000 * utility.logged, costs.index), "As logged", charts.GREY)
    _line(chart, cuts, costs["with_search"], "With search", charts.BLUE)
    _line(chart, cuts, costs["removed"], "Without", charts.ORANGE)
    chart.update_yaxes(tickformat=f"{utility.currency},.3~r", rangemode="tozero")
    return chart


def _draw_utility(cuts: Cuts, utility: Utility) -> go.Figure:
    chart, gains = _along(cuts, ""), 1000 * utility.lists
    low, high = (gains[f"gain_{end}"].to_numpy() for end in ("low", "high"))
    chart.add_trace(charts.band(cuts.lists["tools"].to_numpy(), low, high, charts.ORANGE))
    _line(chart, cuts, gains["saved"], "If no outcome changes", charts.ORANGE, "dot")
    _line(chart, cuts, gains["gain"], "If stuck episodes fail", charts.ORANGE)
    chart.update_yaxes(tickformat=f"{utility.currency},.3~r")
    return chart


def bound_section(cuts: Cuts, theory: ValueBound) -> Section:
    gap = number(cuts.lists["gap"][cuts.chosen])
    if theory.lipschitz is None:
        answer = "The theory's bound needs outcomes that vary, and this log has none."
    elif theory.curvature is None:
        answer = (
            "The theory's bound needs the model's curvature, which is not searched at this size."
        )
    elif theory.bound is None:
        answer = "The theory gives no bound here, since the model is flat in some direction."
    elif theory.says_something:
        answer = f"The theory bounds the gap at {number(theory.bound)}; at worst it measured {gap}."
    else:
        answer = "The theory's bound says nothing here, so rely on the measured gap."
    row = theory.path.iloc[theory.index]
    loss = Chart(
        "Held-out loss, over that of the best λ",
        partial(_draw_loss, theory),
        f"How much worse the pruned model predicts new tasks' calls: {number(row['loss_gap'])} "
        f"in log-loss a step at the keep list (95% interval {number(row['loss_gap_low'])} to "
        f"{number(row['loss_gap_high'])}).",
    )
    blocks = [*_bound(cuts, theory), loss]
    if theory.bound is None or not theory.says_something:
        return Section(answer, blocks, quiet=True)
    return Section(answer, [Details("The bound, and the gap in held-out loss", blocks)])


def _bound(cuts: Cuts, theory: ValueBound) -> Iterator[Block]:
    if theory.bound is None:
        return
    row = theory.path.iloc[theory.index]
    yield Text(
        f"Theorem 3 bounds the loss of value by 16·L·λ·k/μ = {number(theory.bound)}, where "
        f"outcomes span {number(theory.outcome_range)}. L = {number(theory.lipschitz)} is how "
        f"fast the outcome changes with one tool's weights{' (on a sample)' * theory.sampled}, "
        f"λ = {number(row['lam'])} is the penalty, k = {row['entrants']:,.0f} is the tools "
        f"in the model there, and μ = {number(theory.curvature)} is the curvature from "
        "Conditions. The bound is optimistic: μ is the least that a search found, and the "
        f"theorem needs λ to be at least the theoretical {number(theory.theoretical_lam)}."
    )
    yield Chart(
        "The bound beside the measured gap",
        partial(_draw_bound, cuts, theory),
        "μ is held at the keep list's value.",
    )


def _lambda_chart(theory: ValueBound, y: str) -> go.Figure:
    chart = charts.figure(y=y, height=320)
    charts.lambda_axis(chart)
    charts.mark(chart, theory.path["lam"][theory.index], "The keep list")
    charts.mark(chart, theory.theoretical_lam, "Theoretical λ", charts.PURPLE, "dot")
    return chart


def _draw_bound(cuts: Cuts, theory: ValueBound) -> go.Figure:
    chart = _lambda_chart(theory, "Fall in mean outcome")
    path, lists = theory.path[theory.path["bound"] > 0], cuts.lists[cuts.lists["gap"] > 0]
    chart.add_scatter(
        x=path["lam"], y=path["bound"], name="Theorem 3", mode="lines", line_color=charts.BLUE
    )
    chart.add_scatter(
        x=lists["lam"], y=lists["gap"], name="Measured, at worst", line_color=charts.ORANGE
    )
    chart.update_yaxes(type="log", dtick=1, exponentformat="none")
    return chart


def _draw_loss(theory: ValueBound) -> go.Figure:
    chart, path = _lambda_chart(theory, "Extra loss a step"), theory.path
    chart.add_trace(
        charts.band(*(path[name].to_numpy() for name in ("lam", "loss_gap_low", "loss_gap_high")))
    )
    chart.add_scatter(
        x=path["lam"], y=path["loss_gap"], name="Gap in loss", mode="lines", line_color=charts.BLUE
    )
    return chart


def sections(study: Study) -> Sections:
    """The page, in reading order. Only the first section waits for the router's fit."""
    return {
        WAYS: study.step(lambda s: ways_section(s.ways())),
        GAP: study.step(lambda s: gap_section(s.cuts(), s.utility())),
        "Where the bill goes": study.step(
            lambda s: definitions_section(s.definition_costs(), s.prices().currency)
        ),
        THEORY: study.step(lambda s: bound_section(s.cuts(), s.value_bound())),
    }
