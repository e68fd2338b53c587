"""Which tools should this conversation see?"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
import plotly.graph_objects as go

from sac_analysis.bill.ways import Ways
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.findings.loading import change
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    Block,
    Chart,
    Code,
    Details,
    Metric,
    Metrics,
    Section,
    Table,
    Text,
)
from sac_analysis.report.pages.verdict_advice import ANSWERS, future
from sac_analysis.report.pages.ways import answer, ways_table
from sac_analysis.router.conversation import Conversation
from sac_analysis.router.fit.calibration import ROUTER, RouterFit
from sac_analysis.router.integrations import SNIPPETS
from sac_analysis.router.router import Router
from sac_analysis.words import at_least, code, count, listing, money, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

CLEARLY_FEWER = 2 / 3  # of the tools shown, for new users or periods to be worth a question
FILE_NAME = "tools.router"
OWN_LOOP = "Your own loop"
SELECT = "One list for a whole request, with no search"
EVENTS = {"request": "The user says", "called": "The agent calls", "search": "The agent searches"}


def conversation_section(study: Study) -> Section:
    """Whether to deploy the router, and what its conversations cost."""
    fit, ways = study.router_fit(), study.ways()
    method = Details("The other ways, and how it works", [ways_table(ways), *_method(fit)])
    return Section(_advice(fit.router, ways), [_figures(fit.router, ways), method])


def _advice(router: Router, ways: Ways) -> str:
    if "router" not in ways.priced:
        fixed = count(len(router.conversation().fixed), "fixed tool")
        return (
            f"The log has no requests, so this router is {fixed} and a search, as an MCP server "
            f"needs. With a {code('task_text')} column it also loads what each message needs."
        )
    if ways.advice == "router" or ways.bill.routed:
        return answer(ways)
    if (client := ways.bill.client) and not ways.priced["router"].available:
        return f"{CLIENTS[client].title} cannot take a router, which is for agents that you write."
    simpler = "Change nothing" if ways.advice == "logged" else change(ways)
    return f"A router would not save clearly more than a simpler way. {simpler}."


def _figures(router: Router, ways: Ways) -> Metrics:
    fixed, figures = len(router.conversation().fixed), []
    if "router" in ways.priced and ways.advice != "router":  # or else the answer says it
        before, after = (
            money(1000 * ways.priced[name].cost, ways.bill.work.prices.currency)
            for name in ("logged", "router")
        )
        note = "As logged, and routed" + ", at assumed sizes" * ways.bill.assumed
        figures.append(Metric("1,000 episodes", f"{before} → {after}", note))
    note = "In the cached prefix. The others are added as they become likely, or found by search"
    figures.append(Metric("Fixed tools", f"{fixed:,} of {len(router.tools):,}", note))
    if expected := router.expected:
        note = f"On held-out tasks. The router promises at most {percent(expected.missed_high)}"
        figures.append(Metric("Conversations that search", percent(expected.missed), note))
    return Metrics(figures)


def played(router: Router, events: Sequence[tuple[str, str]]) -> tuple[Conversation, list[Block]]:
    """A conversation after these `EVENTS`, each with its text, and what each one loaded."""
    chat = router.conversation()
    lines: list[Block] = [Text(f"It starts with {listing(chat.fixed, 8) or 'only the search'}.")]
    for event, text in events:
        before = len(chat.loaded)
        getattr(chat, event)([text] if event == "called" else text)
        added = listing(chat.loaded[before:], 12) or "nothing new"
        lines.append(Text(f"{EVENTS[event]} {code(text)}. That adds {added}."))
    loaded = f"It now has {len(chat.loaded):,} of {count(len(router.tools), 'tool')}."
    return chat, [*lines, Text(loaded, "aside")] if events else lines


def snippets() -> dict[str, Code]:
    """How to use the router, by framework."""
    own = """\
import sac_analysis as sac

router = sac.load_router("tools.router")  # once, at start-up
chat = router.conversation()
prefix = chat.fixed  # the ids that every conversation starts with
added = chat.request(message)  # ids to append, at each message of the user
added = chat.called(ids_called)  # and after each step
found = chat.search("send a receipt")  # the body of the agent's search tool
"""
    texts = SNIPPETS | {OWN_LOOP: own}
    return {title: Code(text.rstrip(), "python") for title, text in texts.items()}


def select_section(fit: RouterFit, buttons: bool = False) -> Section:
    """What `Router.select` shows and promises. Without ``buttons``, options answer `questions`."""
    target = fit.router.measured.target
    chart = Chart(
        "Tools shown against coverage",
        partial(draw_curves, fit.curves, target),
        "On tasks of your log that each method had not seen; lower is better. Most called is one "
        "fixed list. BM25 searches the tool descriptions. Nearest tasks copies the 10 most "
        "similar requests.",
    )
    misses = fit.misses.set_axis(["Request", "Tool", "Episodes"], axis="columns")
    missed = Table(
        "Requests that it missed",
        misses[["Tool", "Episodes", "Request"]],
        "Held-out requests, each with the lowest-scoring tool that a good run called. Pin a "
        "tool that must never be missed, or put these words in its description.",
        private=["Request"],
    )
    options = [
        Text(f"{statement}? Then add {code('--' + setting.replace('_', '-'))}.")
        for setting, statement in questions(fit).items()
        if not buttons
    ]
    return Section(_headline(fit), [*_caveats(fit), *options, chart, missed])


def draw_curves(curves: pd.DataFrame, target: float) -> go.Figure:
    chart = charts.figure("Coverage", "Tools shown for a request (log scale)")
    dashes = ("solid", "dash", "dot", "dashdot")
    for (method, tools), dash in zip(curves.items(), dashes, strict=True):
        chart.add_scatter(
            x=curves.index.to_numpy(),
            y=tools.to_numpy(),
            name=method,
            mode="lines",
            line={"dash": dash, "width": 4 if method == ROUTER else 2},
            hovertemplate="%{y:,.1f} tools",
        )
    charts.mark(chart, target, "Your target", dash="solid")
    chart.update_xaxes(tickformat=".0%")
    ticks = [step * 10**power for power in range(6) for step in (1, 2, 5)]
    chart.update_yaxes(type="log", tickvals=ticks, tickformat=",d")
    chart.update_layout(hovermode="x unified")
    return chart


def _headline(fit: RouterFit) -> str:
    measured, tools = fit.router.measured, len(fit.router.tools)
    if not fit.router.cutoff and fit.router.max_tools is None:
        return "The log has too few tasks to leave a tool out, so the router shows them all."
    shown = f"`select` shows about {_rounded(measured.tools_shown)} of {count(tools, 'tool')}"
    if fit.scope.short:
        return f"{shown}. The log spans less than a week, so no coverage is promised."
    return f"{shown}. That serves at least {at_least(measured.low)} of {future(fit.scope)}."


def costly(fit: RouterFit, unit: str) -> bool:
    """Whether serving new users, or later periods, takes clearly more tools than new tasks do."""
    shown = fit.router.measured.tools_shown
    return fit.limited_by == unit and fit.shown_by_task < CLEARLY_FEWER * shown


def questions(fit: RouterFit) -> dict[str, str]:
    """The settings that would settle a doubt, each with the statement that it makes."""
    open_ = {"same_users": costly(fit, "user"), "typical": fit.scope.short}
    return {setting: ANSWERS[setting] for setting, asked in open_.items() if asked}


def _caveats(fit: RouterFit) -> list[Block]:
    measured, by_task = fit.router.measured, _rounded(fit.shown_by_task)
    found: list[Block] = [] if measured.in_reach else [Text(measured.caveat, "warning")]
    if costly(fit, "user"):
        sentence = (
            "Users need different tools, so a new user is shown many. If no other users will "
            f"come, say so: about {by_task} tools may then do."
        )
        found.append(Text(sentence))
    elif costly(fit, "period"):
        sentence = (
            f"Requests change over time, so the router shows more tools than the {by_task} that "
            "logged requests need. Fit it again every week."
        )
        found.append(Text(sentence))
    return found


def _method(fit: RouterFit) -> list[Block]:
    router = fit.router
    sentences = [
        "Each tool is scored from what similar past requests called, how often it is called, how "
        "well its description and its server match the request, and what is called among tools "
        "described like it. A logistic regression weighs these, fitted on signals that leave out "
        "the request's own task.",
        "At each message and after each step, a second one turns that score, and what tends to "
        "follow the last call, into the chance that a tool is the next new one. The tool is "
        "added once that chance times the cost of a search outweighs the cost of carrying it. "
        "That threshold and the fixed tools are chosen by replaying the bill on held-out tasks.",
        "The figures assume that the agent makes the same calls when it sees fewer tools, and "
        "that a search finds its tool. Route a random share and use Compare for the true effect.",
    ]
    if fit.by_frequency:
        sentences.append(
            "Here that did worse than call frequency, so the router uses frequency alone."
        )
    if fit.remembered_tasks < fit.logged_tasks:
        sentences.append(
            f"It remembers a random {fit.remembered_tasks:,} of {count(fit.logged_tasks, 'task')}."
        )
    weights = pd.Series(router.scoring.weights).rename({"kin": "similar tools"})
    weights = weights.rename(lambda name: name.replace("_", " "))
    table = weights.rename_axis("Signal").rename("Weight").reset_index()
    return [*map(Text, sentences), Table("Weights in the log-odds of a call", table)]


def _rounded(tools: float) -> str:
    return f"{tools:,.0f}" if tools >= 10 else f"{tools:.1f}".removesuffix(".0")
