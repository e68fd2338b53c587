"""What if the agent misreads the task?"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.cache import optional
from sac_analysis.diagnostics.belief.routing import BREAK, TARGET, Routing
from sac_analysis.diagnostics.belief.sensitivity import (
    BeliefBound,
    Flips,
    GradientShift,
    MeasuredError,
)
from sac_analysis.diagnostics.belief.states import BeliefModel, States
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    Block,
    Chart,
    Details,
    Section,
    Sections,
    Table,
    Text,
)
from sac_analysis.words import HELD_OUT, at_least, code, count, listing, number, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

DIRECTION_NAMES = {
    "random": "A random other kind",
    "similar": "The most similar kind",
    "worst": "The most misleading kind",
}
_COLOURS = dict(zip(DIRECTION_NAMES, (charts.BLUE, charts.TEAL, charts.ORANGE), strict=True))
_POINTS = f"{100 * BREAK:.0f} points"
WEAK = 0.5  # coverage below which belief error is the lesser worry
_AXIS = "Share of belief on a wrong kind of task"
_SHORT = (
    "The log spans under a week, so other days may bring other kinds of task, and break sooner."
)


def routing_section(
    model: BeliefModel, states: States, routing: Routing, measured: MeasuredError | None
) -> Section:
    first, lost = routing.first_break, routing.lost["id"].tolist()
    chart = Chart(
        f"Coverage when each request is shown {_shown(routing)}",
        partial(_draw_coverage, routing, measured),
        f"With no misreading, those tools cover {percent(routing.clean)} of held-out good "
        f"episodes. Routing breaks where that has fallen by {_POINTS}.{_out_of_reach(routing)}",
    )
    return Section(
        _answer(routing, first),
        [
            *[Text(f"Lost first: {listing(lost)}.")] * bool(lost),
            chart,
            *[Text(_SHORT, "notice")] * model.design.usage.evidence.short,
            *_advice(routing, first, measured),
            Text(_setting(model, states, routing, measured), "aside"),
            *_lost(routing),
            *[Details("Which kinds of task suffer", [_by_state(routing)])] * bool(routing.shown),
        ],
    )


def _answer(routing: Routing, first: float | None) -> str:
    if routing.clean < WEAK:
        return (
            f"Misreading is the lesser worry: even with none, routing covers only "
            f"{percent(routing.clean)} of new tasks."
        )
    if not routing.shown:
        return f"There is little to misread: {percent(routing.clean)} of runs need no routed tool."
    if first is None:
        return "Misreading costs little: every kind of task gets much the same tools."
    return f"Routing breaks once the agent is {_wrong(first)} wrong about the kind of task."


def _shown(routing: Routing) -> str:
    return f"its top {count(routing.shown, 'tool')}" if routing.shown else "only built-in tools"


def _wrong(error: float) -> str:
    """An error ε as the share of belief that is misplaced."""
    return percent(error / 2)


def _out_of_reach(routing: Routing) -> str:
    if routing.reachable >= TARGET:
        return ""
    return (
        f" No number of tools reaches {percent(TARGET)}, so the list is long enough for "
        f"{percent(TARGET)} of the {percent(routing.reachable)} that can be reached."
    )


def _advice(
    routing: Routing, first: float | None, measured: MeasuredError | None
) -> Iterator[Block]:
    if routing.clean < WEAK:
        yield Text(
            f"Most tasks call a tool that no other {routing.unit} does. Log more {routing.unit}s, "
            "or try the Router, which also reads descriptions.",
            "notice",
        )
        return
    if first is None:
        if 2 * routing.shown > routing.tools:
            yield Text(
                f"Each request is shown {routing.shown:,} of the {routing.tools:,} tools in use, "
                "and a router that shows fewer would be more sensitive."
            )
        return
    if measured:
        side = "past" if measured.mean >= first else "short of"
        yield Text(f"The agent's logged error averages {_wrong(measured.mean)}, {side} that point.")
    error = max(first, 1.0)
    yield Text(
        f"If you route tools by request, show {routing.needed.loc[error].max():,} instead of "
        f"{routing.shown:,} to withstand an error of {_wrong(error)}, and let the "
        "agent search for the rest. A fixed keep list does not depend on reading the request.",
        "notice",
    )


def _setting(
    model: BeliefModel, states: States, routing: Routing, measured: MeasuredError | None
) -> str:
    sources = {
        "beliefs": "the log's `belief_*` columns",
        "label": f"the values of {code(states.label)}",
        "clusters": "clusters of similar requests, each named for its most typical tool",
    }
    parts = [f"The {len(states.names)} kinds of task are {sources[states.source]}."]
    if routing.unit != "task":
        parts.append(f"Coverage is measured {HELD_OUT[routing.unit]}.")
    if measured:
        parts.append(
            f"Over {count(measured.episodes, 'episode')} with `true_belief_*`, the error averages "
            f"{_wrong(measured.mean)} and reaches {_wrong(measured.largest)}. The sweep adds error "
            "to the beliefs as logged."
        )
    else:
        parts.append(
            "This is a what-if, for an agent that picks its tools by the kind of task. Log "
            "`belief_*` and `true_belief_*` to see where your agent stands."
        )
    if model.sampled:
        usage = model.design.usage
        parts.append(
            f"The log is large, so this page uses {count(usage.n_episodes, 'sampled episode')} "
            f"and only the {count(usage.n_tools, 'most called tool')}."
        )
    elif routing.sampled:
        parts.append(f"Coverage is measured on a sample of {count(routing.tasks, 'task')}.")
    return " ".join(parts)


def _lost(routing: Routing) -> Iterator[Block]:
    if len(routing.lost):
        frame = routing.lost.set_axis(["Tool", "Episodes that lose it"], axis=1)
        caption = "At the breaking point: good episodes that call the tool and no longer see it."
        table = Table("", frame, caption, percent=["Episodes that lose it"])
        yield Details("Which tools are lost first", [table])


def _by_state(routing: Routing) -> Table:
    headers = {
        "state": "Kind of task",
        "episodes": "Good episodes",
        "clean": "Coverage",
        "mistaken_for": "Most similar kind",
        "wrong": "Coverage if taken for it",
    }
    frame = routing.by_state[list(headers)].rename(columns=headers)
    return Table("", frame, percent=[headers["clean"], headers["wrong"]])


def _over_error(y: str, height: int) -> go.Figure:
    chart, errors = charts.figure(_AXIS, y, height), [0, 0.5, 1, 1.5, 2]
    chart.update_xaxes(range=[0, 2.02], tickvals=errors, ticktext=list(map(_wrong, errors)))
    return chart


def _by_direction(table: pd.DataFrame, y: str, height: int = 320) -> go.Figure:
    chart = _over_error(y, height)
    for name, values in table.items():
        chart.add_scatter(
            x=table.index, y=values, name=DIRECTION_NAMES[name], line_color=_COLOURS[name],
            text=list(map(_wrong, table.index)), hovertemplate="%{y} at an error of %{text}",
        )  # fmt: skip
    chart.update_yaxes(rangemode="tozero")
    return chart


def _level(chart: go.Figure, y: float, name: str) -> None:
    line = {"color": charts.GREY, "dash": "dot"}
    chart.add_scatter(x=[0, 2], y=[y, y], name=name, mode="lines", line=line)


def _draw_coverage(routing: Routing, measured: MeasuredError | None) -> go.Figure:
    chart = _by_direction(routing.coverage, "Coverage of held-out tasks", 360)
    for name, values in routing.coverage.items():
        limits = (routing.low[name].to_numpy(), routing.high[name].to_numpy())
        chart.add_trace(
            charts.band(values.index.to_numpy(), *limits, _COLOURS[name]).update(opacity=0.1)
        )
    _level(chart, routing.clean - BREAK, "Broken below this")
    if measured:
        charts.mark(chart, measured.mean, "Logged error, mean", charts.PURPLE)
        charts.mark(chart, measured.largest, "Logged error, largest", charts.PURPLE, "dot")
    chart.update_yaxes(tickformat=".0%", range=[0, 1.02])
    return chart


def flips_section(found: Flips) -> Section:
    most, tools = int(found.counts.to_numpy().max()), found.tools
    chart = Chart(
        "Tools that join or leave the keep list",
        partial(_draw_flips, found),
        "The model is refitted as if every logged task had been misread. A flip is beyond noise "
        "if at most one half-sample in twenty makes it with no error at all.",
    )
    folded = Details("Changes to the list at each error", [chart])
    if tools.empty:
        moved = f"Misreading changes up to {count(most, 'tool')}, but only ones that sampling "
        answer = f"{moved}noise changes too." if most else "No misreading changes the keep list."
        return Section(answer, [chart], quiet=True)
    error = tools["error"].iloc[0]
    first = tools["id"][tools["error"] == error].tolist()
    frame = pd.DataFrame(
        {
            "Tool": tools["id"],
            "Change": np.where(tools["joins"], "joins", "leaves"),
            "First at error": tools["error"] / 2,
            "Mistaken for": tools["direction"].map(DIRECTION_NAMES),
        }
    )
    advice = "Pin those that leave, if you cannot do without them."
    return Section(
        f"Misreading moves {count(len(tools), 'tool')} in or out of the keep list beyond noise. "
        f"First, at an error of {_wrong(error)}: {listing(first)}.",
        [Table("", frame, advice, percent=["First at error"]), folded],
    )


def _draw_flips(found: Flips) -> go.Figure:
    chart = _by_direction(found.counts, "Tools changed")
    _level(chart, found.noise, "Sampling noise alone (95%)")
    chart.update_yaxes(range=[-0.1, 1.1 * max(found.noise, found.counts.to_numpy().max(), 4)])
    return chart


def theory_section(
    routing: Routing | None, shift: GradientShift, bound: BeliefBound | None
) -> Section:
    level, first = shift.level, routing.first_break if routing else None
    reach = "any error" if level is None or level >= 2 else f"errors up to {at_least(level / 2)}"
    answer = f"At best, the theory's guarantee for the keep list extends to {reach}."
    if routing:
        seen = "never broke" if first is None else f"broke at {_wrong(first)}"
        answer += f" As measured, routing {seen}."
    chart = Chart(
        "How far belief error moves the gradient",
        partial(_draw_shift, shift, first),
        f"Theorem 6 keeps the selection while the shift is under a quarter of the penalty λ = "
        f"{number(shift.lam)}. The shift grows by at most C = {number(shift.slope)} for each unit "
        "of ε, which gives the level λ/(4C). ε is the L1 distance between beliefs, so an error of "
        "100% is ε = 2. The theorem also needs the conditions for recovery: see Conditions.",
    )
    return Section(answer, [chart, *_value_bound(bound)], quiet=True)


def _draw_shift(shift: GradientShift, first: float | None) -> go.Figure:
    chart = _by_direction(
        shift.shifts.reindex([0, *shift.shifts.index], fill_value=0), "Largest shift for one tool"
    )
    _level(chart, shift.lam / 4, "λ/4")
    if shift.level is not None and shift.level <= 2:
        charts.mark(chart, shift.level, "Theoretical level", charts.PURPLE)
    if first is not None:
        charts.mark(chart, first, "Routing breaks", charts.RUST)
    return chart


def _value_bound(bound: BeliefBound | None) -> Iterator[Block]:
    if bound is None:
        yield Text("With a `reward` that varies, this also shows Theorem 5's bound.", "aside")
        return
    if bound.learning is None:
        reach = "Its learning term is unknown here (see Value), so only the belief terms are drawn."
    elif bound.vacuous_from == 0:
        reach = "It exceeds the range of outcomes at any error, so it says nothing here."
    elif bound.vacuous_from < 2:
        reach = f"Past an error of {_wrong(bound.vacuous_from)} it exceeds the range of outcomes."
    else:
        reach = "It stays within the range of outcomes."
    yield Chart(
        "Theorem 5's bound on lost value",
        partial(_draw_bound, bound),
        f"{reach} From the log: outcomes change by {number(bound.reward_lipschitz)} for each unit "
        f"of ε, and the largest is {number(bound.largest_reward)}. Your inputs: the discount "
        f"γ = {bound.gamma:g}, and {bound.transition_lipschitz:g} for how far an error carries "
        "into the next step. The bound is optimistic, and omits the error of fitting choices "
        "rather than value, which a log cannot show.",
    )


def _draw_bound(bound: BeliefBound) -> go.Figure:
    """The terms differ by orders of magnitude, so the axis is logarithmic and the least lowest."""
    chart, errors = _over_error("Lost value, at most", 320), np.linspace(0.02, 2, 100)
    terms = {
        "Misjudged outcome": bound.reward_slope * errors,
        "Error carried into later steps": bound.transition_slope * errors,
        "Learning from a finite log": np.full(len(errors), bound.learning or 0),
    }
    for name, values in sorted(terms.items(), key=lambda term: term[1][-1]):
        if values.any():
            chart.add_scatter(x=errors, y=values, name=name, stackgroup="terms", mode="lines")
    _level(chart, bound.outcome_range, "Range of outcomes")
    chart.update_yaxes(type="log", dtick=1, exponentformat="none")
    return chart


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    return {
        "When routing breaks": study.step(
            lambda s: routing_section(
                s.belief_model(), s.belief_states(), s.belief_routing(), s.belief_error()
            )
        ),
        "Whether the keep list changes": study.step(lambda s: flips_section(s.belief_flips())),
        "Beside the theory": study.step(
            lambda s: theory_section(optional(s.belief_routing), s.belief_shift(), s.belief_bound())
        ),
    }
