"""Which tools should this request see?"""

from __future__ import annotations

import json
import math
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
import plotly.graph_objects as go

from sac_analysis.clients.definitions import CHAT_LIMIT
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
from sac_analysis.report.pages.verdict_advice import ANSWERS, future
from sac_analysis.router.fit.calibration import FREQUENCY, ROUTER, RouterFit
from sac_analysis.router.router import Router
from sac_analysis.words import at_least, code, count, number, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

CLEARLY_FEWER = 2 / 3  # of a fixed list's tools, for a router to be worth deploying
FILE_NAME = "tools.router"


def router_section(fit: RouterFit) -> Section:
    """For the terminal, where a question is answered by an option."""
    top, rest = summary_section(fit), evidence_section(fit)
    return Section(top.answer, [*top.blocks, *command_line(fit), *rest.blocks])


def command_line(fit: RouterFit) -> list[Text]:
    """The options that answer the `questions`, for readers who have no buttons."""
    return [
        Text(f"{statement}? Then add {code('--' + setting.replace('_', '-'))}.")
        for setting, statement in questions(fit).items()
    ]


def summary_section(fit: RouterFit) -> Section:
    """The answer, its figures, and what to do next."""
    return Section(_headline(fit), [_figures(fit), *_advice(fit)])


def evidence_section(fit: RouterFit) -> Section:
    target = fit.router.measured.target
    chart = Chart(
        "Tools shown against coverage",
        partial(draw_curves, fit.curves, target),
        "On tasks of your log that each method had not seen; lower is better. Most called is one "
        "fixed list. BM25 searches the tool descriptions. Nearest tasks copies the 10 most "
        "similar requests.",
    )
    methods = pd.DataFrame({"Method": list(fit.at_target), "Tools": list(fit.at_target.values())})
    misses = fit.misses.set_axis(["Request", "Tool", "Episodes"], axis="columns")
    blocks: list[Block] = [
        chart,
        Table(
            f"Tools that each method shows for {percent(target)} coverage",
            methods.dropna(),
            "Each at its best cut-off. Only the router's figure includes showing more to strange "
            "requests, and its own cut-off adds a margin for new tasks.",
        ),
        Table(
            "Requests that it missed",
            misses[["Tool", "Episodes", "Request"]],
            "Held-out requests, each with the lowest-scoring tool that a good run called. Pin a "
            "tool that must never be missed, or put these words in its description.",
            private=["Request"],
        ),
        Details("How the router works", _method(fit)),
    ]
    return Section("How it compares", blocks)


def request_section(router: Router, request: str) -> Section:
    """What one request is shown, and why."""
    explanation = router.explain(request)
    rows = [(c.id, c.shown, c.score, c.why) for c in explanation.choices]
    table = pd.DataFrame(rows, columns=["Tool", "Shown", "Score", "Why"])
    caption = f"A familiar request sees a tool from a score of {number(router.cutoff)}."
    if not table["Shown"].all():
        caption += " The last rows are the nearest misses."
    blocks: list[Block] = [Table("", table, caption)]
    if explanation.unfamiliar:
        blocks.insert(0, Text("It is unlike the log's requests, so it gets more tools.", "notice"))
    shown, tools = table["Shown"].sum(), count(len(router.tools), "tool")
    return Section(f"This request sees {shown:,} of {tools}.", blocks)


def snippet(fit: RouterFit, path: str = FILE_NAME) -> Code:
    lines = [
        "import sac_analysis as sac",
        "",
        f"router = sac.load_router({json.dumps(path, ensure_ascii=False)})  # once, at start-up",
        "ids = router.select(request)  # once an episode, on its first request",
    ]
    if not math.isnan(fit.tokens_shown):  # the catalog has definitions
        lines.append('tools = router.definitions(request, "anthropic")  # or "openai-chat", "mcp"')
    return Code("\n".join(lines), "python")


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
    shown = f"Show each request about {_rounded(measured.tools_shown)} of {count(tools, 'tool')}"
    if (saved := 1 - fit.tokens_shown / fit.tokens_offered) > 0:
        shown += f": {percent(saved)} fewer definition tokens"
        if round(fit.tools_offered) < tools:
            shown += f" than the {count(fit.tools_offered, 'tool')} that it gets now"
    if fit.scope.short:
        return f"{shown}. The log spans less than a week, so no coverage is promised."
    return f"{shown}. That serves at least {at_least(measured.low)} of {future(fit.scope)}."


def _figures(fit: RouterFit) -> Metrics:
    measured = fit.router.measured
    tools = Metric(
        "Tools per request",
        f"{_rounded(fit.tools_offered)} → {_rounded(measured.tools_shown)}",
        f"On average; at most {fit.most_shown:,}",
    )
    tokens = Metric(
        "Tokens per request",
        f"{number(fit.tokens_offered)} → {number(fit.tokens_shown)}",
        "Estimated from the definitions",
    )
    interval = f"{at_least(measured.low)} to {percent(measured.high)} of good episodes"
    served = Metric(
        "Coverage",
        percent(measured.coverage),
        "Of good episodes in the logged period only"
        if fit.scope.short
        else f"{interval}, from {count(measured.tasks, 'held-out task')}",
    )
    return Metrics([tools, served] if math.isnan(fit.tokens_shown) else [tools, tokens, served])


def costly(fit: RouterFit, unit: str) -> bool:
    """Whether serving new users, or later periods, takes clearly more tools than new tasks do."""
    shown = fit.router.measured.tools_shown
    return fit.limited_by == unit and fit.shown_by_task < CLEARLY_FEWER * shown


def questions(fit: RouterFit) -> dict[str, str]:
    """The settings that would settle a doubt, each with the statement that it makes."""
    open_ = {"same_users": costly(fit, "user"), "typical": fit.scope.short}
    return {setting: ANSWERS[setting] for setting, asked in open_.items() if asked}


def _advice(fit: RouterFit) -> list[Block]:
    router, measured = fit.router, fit.router.measured
    advice: list[Block] = [] if measured.in_reach else [Text(measured.caveat, "warning")]
    if not router.cutoff:
        return advice
    own, fixed = fit.at_target[ROUTER], fit.at_target[FREQUENCY]
    if costly(fit, "user"):
        sentence = (
            "Users need different tools, so a new user is shown many. If no other users will "
            f"come, say so: about {_rounded(fit.shown_by_task)} tools may then do."
        )
    elif costly(fit, "period"):
        sentence = (
            "Requests change over time, so the router shows more tools than the "
            f"{_rounded(fit.shown_by_task)} that logged requests need. Fit it again every week."
        )
    elif fit.by_frequency or own > CLEARLY_FEWER * fixed:
        sentence = (
            f"A fixed list of {count(fixed, 'tool')} does about as well, and is simpler. Use the "
            "Verdict's list instead."
            if not math.isnan(fixed)
            else "The words of the requests do not help here. Use the Verdict's list instead."
        )
    elif measured.tools_shown >= fit.tools_offered:
        sentence = (
            f"Your agent already narrows the catalog to {count(fit.tools_offered, 'tool')} for an "
            "episode, which is fewer than the router needs. Keep that."
        )
    else:
        beside = "" if math.isnan(fixed) else f" A fixed list would need {count(fixed, 'tool')}."
        sentence = (
            "Deploy the router in the code that calls your model, and give the agent a way to "
            f"search for a tool that it was not shown.{beside}"
        )
        if fit.most_shown > CHAT_LIMIT:
            sentence += (
                f" Some requests get over the {CHAT_LIMIT} tools that OpenAI's Chat Completions "
                "takes; if you use it, set that limit to see what it costs."
            )
    return [*advice, Text(sentence)]


def _method(fit: RouterFit) -> list[Block]:
    router = fit.router
    sentences = [
        "Each tool is scored from what similar past requests called, how often it is called, how "
        "well its description and its server match the request, and what is called among tools "
        "described like it. A logistic regression weighs these, fitted on signals that leave out "
        "the request's own task.",
        f"The cut-off, {number(router.cutoff)}, is just under the highest that reaches the "
        "target even if one more task were missed: on held-out tasks and, where the log has them, "
        "on held-out users and later periods. The lowest of those coverages is promised. "
        f"Each {fit.scope.unit} weighs the same, and the interval is Wilson's at 95%, widened "
        "where the episodes of a task, user or day fail together. It assumes that the agent "
        "would call the same tools when it sees fewer; check that with Compare once deployed.",
        "The saving is in tokens sent. A prompt cache holds within an episode, but episodes with "
        "different tools do not share one, so the bill falls less if most tokens are cached now.",
    ]
    if fit.by_frequency:
        sentences.append(
            "Here that did worse than call frequency, so the router uses frequency alone."
        )
    if fit.remembered_tasks < fit.logged_tasks:
        sentences.append(
            f"It remembers a random {fit.remembered_tasks:,} of {count(fit.logged_tasks, 'task')}."
        )
    sentences.append(
        f"It was measured on {router.measured.tasks:,} of the log's "
        f"{count(fit.logged_tasks, 'task')} with a request and a call: those with a good episode"
        + (", in a random sample." if fit.sampled else ".")
    )
    weights = pd.Series(router.scoring.weights).rename({"kin": "similar tools"})
    weights = weights.rename(lambda name: name.replace("_", " "))
    table = weights.rename_axis("Signal").rename("Weight").reset_index()
    return [*map(Text, sentences), Table("Weights in the log-odds of a call", table)]


def _rounded(tools: float) -> str:
    return f"{tools:,.0f}" if tools >= 10 else f"{tools:.1f}".removesuffix(".0")


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    return {"Router": study.step(lambda s: router_section(s.router_fit()))}
