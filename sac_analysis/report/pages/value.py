"""What does pruning cost?"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
import plotly.graph_objects as go

from sac_analysis.diagnostics.value.gap import Utility, ValueBound
from sac_analysis.diagnostics.value.replay import Replay
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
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
from sac_analysis.words import HELD_OUT, at_least, at_most, count, number, percent, rounded

if TYPE_CHECKING:
    from sac_analysis.study import Study


def cut_section(replay: Replay) -> Section:
    kept = replay.lists.iloc[replay.chosen]
    show, lower = (percent, at_least) if replay.is_rate else (number, number)
    worst = replay.worst_outcome[replay.chosen]
    name, keeping = _outcome_name(replay), f"Keeping only {count(kept['tools'], 'tool')}"
    answer = f"{keeping} leaves {percent(1 - kept['untouched'])} of episodes short of a tool."
    if replay.has_outcomes and kept["gap"]:
        points = f"{number(max(round(100 * kept['gap'], 1), 0.1))} points of success"
        cost = points if replay.is_rate else f"{number(kept['gap'])} of the mean outcome"
        answer = f"{keeping} puts about {cost} at risk."
    metrics = [
        Metric(
            "Episodes untouched",
            percent(kept["untouched"]),
            f"{at_least(kept['untouched_low'])} to {at_most(kept['untouched_high'])} "
            + HELD_OUT[replay.held_out]
            + ". Unlike coverage, this counts failed episodes too" * replay.has_outcomes,
        ),
        Metric(
            f"{name} after the cut",
            f"{show(worst)} to {show(replay.outcome)}",
            f"as low as {lower(replay.lowest_outcome)} with sampling error",
        ),
    ]
    if replay.spent["tokens"]:
        share = percent(kept["tokens"] / replay.spent["tokens"])
        note = f"{share} of the definitions sent over an episode's turns; estimated"
        metrics.append(Metric("Tokens saved per episode", f"{kept['tokens']:,.0f}", note))
    return Section(
        answer,
        [
            Chart(
                "The value gap, with a shorter or longer list",
                partial(_draw_cut, replay),
                "An episode is touched if it called a tool that the list leaves out.",
            ),
            Metrics(metrics),
            *_limits(replay),
        ],
    )


def _outcome_name(replay: Replay) -> str:
    if not replay.has_outcomes:
        return "Episodes that work"
    return "Success" if replay.is_rate else "Mean outcome"


def _limits(replay: Replay) -> Iterator[Block]:
    yield Text(
        "This is the cost of removing all but the kept tools. A deferred tool is loaded when "
        "needed, so with deferral expect the top of the range. A replay cannot see the agent "
        "behave differently: with fewer tools it may find another way, or do better than it does "
        "now. Run some tasks with the short list, and open Compare.",
        "aside",
    )
    if not replay.has_outcomes:
        yield Text("The log has no `reward`, so every episode is taken to have worked.", "aside")
    if replay.short:
        yield Text("The log spans under a week, so other days may need other tools.", "notice")
    if replay.sampled:
        yield Text(f"Measured on a sample of {count(replay.tasks, 'task')}.", "aside")


def _along(replay: Replay, y: str, height: int = 360) -> go.Figure:
    chart = charts.figure("Tools kept", y, height)
    charts.mark(chart, replay.lists["tools"][replay.chosen], "The keep list")
    chart.update_xaxes(rangemode="tozero", tickformat=",d")
    return chart


def _line(
    chart: go.Figure, replay: Replay, values: pd.Series, name: str, colour: str, dash: str = "solid"
) -> None:
    chart.add_scatter(
        x=replay.lists["tools"],
        y=values,
        name=name,
        mode="lines",
        line={"color": colour, "dash": dash},
        hovertemplate="%{y} with %{x:,} tools<extra></extra>",
    )


def _draw_cut(replay: Replay) -> go.Figure:
    lists, tools = replay.lists, replay.lists["tools"].to_numpy()
    chart = _along(replay, "" if replay.is_rate else "Mean outcome")
    name = _outcome_name(replay)
    if replay.is_rate:
        low, high = (lists[f"untouched_{end}"].to_numpy() for end in ("low", "high"))
        chart.add_trace(charts.band(tools, low, high))
        _line(chart, replay, lists["untouched"], "Episodes untouched", charts.BLUE)
        chart.update_yaxes(tickformat=".0%", range=[0, 1.02])
    if replay.has_outcomes:
        low, high = (replay.outcome - lists[f"gap_{end}"].to_numpy() for end in ("high", "low"))
        chart.add_trace(charts.band(tools, low, high, charts.ORANGE))
        level = pd.Series(replay.outcome, lists.index)
        _line(chart, replay, level, f"{name} if nothing changes", charts.ORANGE, "dot")
        _line(chart, replay, replay.worst_outcome, "If every touched episode fails", charts.ORANGE)
    return chart


def utility_section(replay: Replay, utility: Utility) -> Section:
    assumed = Text(_assumed(replay, utility), "aside")
    table = Details("Every list", [_lists_table(replay, utility)])
    if not utility.lists["saved"].any():
        return Section(_break_even(replay), [assumed, table])
    chart = Chart(
        "Gain over leaving every tool in",
        partial(_draw_utility, replay, utility),
        "Net utility is the worth of the outcome, less what the episode spent. As logged it is "
        f"{_money(utility.uncut)} an episode.",
    )
    priced = utility.prices.call or utility.prices.second
    if not utility.token_price and replay.spent["tokens"] and not (priced or utility.unprofitable):
        return Section(_break_even(replay), [assumed, chart, table])
    blocks = [*_kept_gain(replay, utility), chart, assumed, *_best_tools(replay, utility), table]
    return Section(_best(replay, utility), blocks)


def _break_even(replay: Replay) -> str:
    kept = replay.lists.iloc[replay.chosen]
    if not kept["tokens"]:
        if replay.spent["tokens"]:
            return "The keep list holds every tool on offer, so it saves nothing."
        return "Give a price for calls, or add a catalog and a price for tokens, to weigh the cut."
    unit = "a success" if replay.is_rate else "a unit of reward"
    if not kept["gap"]:
        return f"The cut saves {kept['tokens']:,.0f} tokens an episode, and touched no success."
    return (
        f"At worst, the cut pays only if {unit} is worth under "
        f"{rounded(replay.break_even_tokens)} input tokens."
    )


def _best(replay: Replay, utility: Utility) -> str:
    if utility.unprofitable:
        return "At these prices the agent's tools cost more than they earn, whichever are kept."
    if utility.best is None:
        return "At these prices, no cut pays if the episodes that it touches fail. Defer instead."
    best, gain = replay.lists.iloc[utility.best], utility.lists.iloc[utility.best]
    doubt = "" if gain["gain_low"] > 0 else ", though that is within sampling error"
    if utility.best == replay.chosen:
        which = "the keep list"
    elif best["on_path"]:
        which = f"the one at λ = {number(best['lam'])}"
    else:
        which = "every tool that a good run called"
    return (
        f"The best list is {which}: {count(best['tools'], 'tool')}. At worst it gains "
        f"{_money(1000 * gain['gain'])} in 1,000 episodes{doubt}."
    )


def _money(amount: float) -> str:
    return f"{'−' * bool(amount < 0)}${number(abs(amount))}"


def _best_tools(replay: Replay, utility: Utility) -> Iterator[Block]:
    if utility.best is not None:
        frame = pd.DataFrame({"Tool": replay.tools_of(utility.best)})
        yield Details("The tools of the best list", [Table("", frame)])


def _kept_gain(replay: Replay, utility: Utility) -> Iterator[Block]:
    kept = 1000 * utility.lists.iloc[replay.chosen]
    yield Text(
        f"In 1,000 episodes the keep list saves {_money(kept['saved'])} and puts outcomes worth "
        f"{_money(kept['saved'] - kept['gain'])} at risk: a net {_money(kept['gain'])} at worst "
        f"(95% interval {_money(kept['gain_low'])} to {_money(kept['gain_high'])})."
    )


def _assumed(replay: Replay, utility: Utility) -> str:
    prices, spent = utility.prices, replay.spent
    unit = "A success" if replay.is_rate else "A unit of reward"
    rates = {
        "a million tokens": utility.token_price,
        "a call": prices.call,
        "a second": prices.second,
    }
    given = [f"{name} costs {_money(rate)}" for name, rate in rates.items() if rate]
    costs = ", ".join(given) or "no price is set for tokens, calls or time"
    parts = [f"{unit} is worth {_money(prices.success)}; {costs}."]
    if spent["cost"]:
        parts.append(
            f"The log's `cost` column adds {_money(spent['cost'])} an episode. It names no "
            "currency, so $ stands for whichever it is in: give the prices in that one."
        )
    if spent["tokens"]:
        parts.append(
            "Definitions are charged at every turn; with prompt caching, give the cached price."
        )
    elif utility.token_price:
        parts.append("There is no catalog of definitions, so no tokens can be counted.")
    if prices.second and not spent["seconds"]:
        parts.append("The log has no `latency_ms`, so no time can be counted.")
    return " ".join(parts)


def _lists_table(replay: Replay, utility: Utility) -> Table:
    lists, worst = replay.lists, f"{_outcome_name(replay)} at worst"
    frame = pd.DataFrame(
        {
            "Tools kept": lists["tools"],
            "λ": lists["lam"].where(lists["on_path"]),
            "Untouched": lists["untouched"],
            worst: replay.worst_outcome,
            "Tokens saved": lists["tokens"].round().astype(int),
            "Net utility at worst": utility.lists["net"],
        }
    )
    return Table("", frame, "Means per episode.", percent=["Untouched", *[worst] * replay.is_rate])


def _draw_utility(replay: Replay, utility: Utility) -> go.Figure:
    chart, money = _along(replay, "Gain in 1,000 episodes ($)"), 1000 * utility.lists
    tools = replay.lists["tools"].to_numpy()
    chart.add_trace(
        charts.band(
            tools, money["gain_low"].to_numpy(), money["gain_high"].to_numpy(), charts.ORANGE
        )
    )
    _line(chart, replay, money["saved"], "If no outcome changes", charts.ORANGE, "dot")
    _line(chart, replay, money["gain"], "If every touched episode fails", charts.ORANGE)
    if utility.best is not None:
        charts.mark(chart, tools[utility.best], "Best at these prices", charts.BLUE, "dot")
    chart.update_yaxes(hoverformat=",.3~r")
    return chart


def bound_section(replay: Replay, theory: ValueBound) -> Section:
    gap = number(replay.lists["gap"][replay.chosen])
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
    blocks = [*_bound(replay, theory), loss]
    if theory.bound is None or not theory.says_something:
        return Section(answer, blocks, quiet=True)
    return Section(answer, [Details("The bound, and the gap in held-out loss", blocks)])


def _bound(replay: Replay, theory: ValueBound) -> Iterator[Block]:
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
        partial(_draw_bound, replay, theory),
        "μ is held at the keep list's value.",
    )


def _lambda_chart(theory: ValueBound, y: str) -> go.Figure:
    chart = charts.figure(y=y, height=320)
    charts.lambda_axis(chart)
    charts.mark(chart, theory.path["lam"][theory.index], "The keep list")
    charts.mark(chart, theory.theoretical_lam, "Theoretical λ", charts.PURPLE, "dot")
    return chart


def _draw_bound(replay: Replay, theory: ValueBound) -> go.Figure:
    chart = _lambda_chart(theory, "Fall in mean outcome")
    path, lists = theory.path[theory.path["bound"] > 0], replay.lists[replay.lists["gap"] > 0]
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
    """The page, in reading order."""
    return {
        "The cost of the cut": study.step(lambda s: cut_section(s.replay())),
        "At your prices": study.step(lambda s: utility_section(s.replay(), s.utility())),
        "Beside the theory": study.step(lambda s: bound_section(s.replay(), s.value_bound())),
    }
