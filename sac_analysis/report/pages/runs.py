"""Where does the agent go wrong? Mix-ups, errors, flaky tasks, and tools that go in pairs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.arrays import Ints
from sac_analysis.diagnostics.runs.repeatability import Flakiness, Repeatability
from sac_analysis.logs.log import Log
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
from sac_analysis.report.pages import mistakes
from sac_analysis.report.pages.structure import pairs_step
from sac_analysis.words import at_least, at_most, code, count, listing, percent

if TYPE_CHECKING:
    from sac_analysis.study import Study

MOST_BARS = 12
VAGUE = 0.4  # an interval for a share that is wider than this says nothing


def repeatability_section(log: Log, found: Repeatability) -> Section:
    if not found.reruns:
        return _without_reruns(found)
    if found.outcomes is None:
        return Section(
            f"Two runs of one task share {percent(found.jaccard.estimate)} of their tools.",
            [
                Text(_agreement(found)),
                *_flipping(found),
                Text("With a `reward` on reruns, this also shows which tasks are flaky.", "aside"),
            ],
            quiet=found.jaccard.high - found.jaccard.low > VAGUE,
        )
    outcomes = found.outcomes
    agreement = [Text(_agreement(found)), *_flipping(found), *_tool_table(outcomes, _unit(found))]
    passes = Chart("", partial(_draw_passes, outcomes))
    return Section(
        _answer(found, outcomes),
        [
            *_cases(found),
            _metrics(found, outcomes),
            *_advice(log, outcomes, _unit(found)),
            Table(
                f"Flaky {_unit(found)}s, and two runs of each to compare",
                _flaky(log, found, outcomes),
                "Where several tools differ, the likeliest is named. Open a run to see them all.",
                private=["Request"],
            ),
            Details("What repeating a task does to the pass rate", [passes, *_swing(outcomes)]),
            Details("Which tools come and go between runs", agreement),
            *_never(log, found, outcomes),
        ],
        quiet=not outcomes.flaky and not len(outcomes.never),
    )


def _unit(found: Repeatability) -> str:
    """Runs are reruns only under one model and variant, so a task can count several times."""
    return "case" if found.agent_labels else "task"


def _answer(found: Repeatability, outcomes: Flakiness) -> str:
    once, always = outcomes.pass_k[0].estimate, outcomes.pass_k[-1].estimate
    rerun = count(outcomes.total, f"rerun {_unit(found)}")
    if not outcomes.flaky:
        return f"No task is flaky: the outcome never changed in {rerun}."
    return (
        f"{outcomes.flaky:,} of {rerun} {'is' if outcomes.flaky == 1 else 'are'} flaky. "
        f"A run passes {percent(once)} of the time, but {len(outcomes.pass_k)} in a row only "
        f"{percent(always)}."
    )


def _cases(found: Repeatability) -> Iterator[Block]:
    if labels := " and ".join(found.agent_labels).lower():
        yield Text(f"A case is one task under one {labels}.", "aside")


def _metrics(found: Repeatability, outcomes: Flakiness) -> Metrics:
    unit = _unit(found)
    return Metrics(
        [
            Metric("Always pass", count(outcomes.always, unit)),
            Metric("Flaky", count(outcomes.flaky, unit)),
            Metric("Never pass", count(len(outcomes.never), unit)),
            Metric(
                "Tools in common", percent(found.jaccard.estimate), "between two runs of a task"
            ),
        ]
    )


def _advice(log: Log, outcomes: Flakiness, unit: str) -> Iterator[Block]:
    if not outcomes.flaky:
        return
    yield Text(_first_step(log, outcomes, unit), "notice")
    if outcomes.same_tools:
        yield Text(
            f"In {count(outcomes.same_tools, f'flaky {unit}')}, a passing and a failing run called "
            "the same tools. Look at their arguments and replies: no change to the tool list "
            "will fix those."
        )


def _swing(outcomes: Flakiness) -> Iterator[Block]:
    if not outcomes.flaky or outcomes.swing is None:
        return
    yield Text(
        f"With nothing changed, the pass rate can move by {100 * outcomes.swing:.2g} points from "
        "one run of these tasks to the next. Run each task 4 times to halve that, and judge a "
        "change in Compare."
    )


def _first_step(log: Log, outcomes: Flakiness, unit: str) -> str:
    tasks = outcomes.tasks
    for tool in outcomes.tools.head(1).itertuples():
        extra = tool.failing > tool.passing if tool.clear else tool.extra >= tool.skipped
        side, cases = ("extra", tool.extra) if extra else ("skipped", tool.skipped)
        matches = tasks[[tool.id in named for named in tasks[side]]]
        if len(matches):
            bad, good = ("failing", "passing") if extra else ("passing", "failing")
            weight = "That is more than chance" if tool.clear else "That is a lead, not proof"
            fix = "when not to call it" if extra else "when it must be called"
            return (
                f"Start with {code(tool.id)}. In {count(cases, unit)}, every {bad} run called "
                f"it and no {good} run did. {weight}. {_compare(log, matches)} If the tool is the "
                f"cause, say in its description or the prompt {fix}."
            )
    return f"No one tool separates passing from failing runs. {_compare(log, tasks)}"


def _compare(log: Log, tasks: pd.DataFrame) -> str:
    passed, failed = (log.episodes["id"][tasks[side].iloc[0]] for side in ("passed", "failed"))
    return f"Read run {code(failed)}, which failed, beside {code(passed)}, which passed."


def _named(log: Log, found: Repeatability, episodes: Ints) -> pd.DataFrame:
    rows = log.episodes.iloc[episodes]
    table = pd.DataFrame({"Task": rows["task_id"].where(rows["task_id"] != "", rows["id"])})
    for name in found.agent_labels:
        table[name.capitalize()] = log.labels[name].iloc[episodes].astype(str)
    return table.assign(Request=rows["task_text"].str.slice(0, 300)).reset_index(drop=True)


def _flaky(log: Log, found: Repeatability, outcomes: Flakiness) -> pd.DataFrame:
    tasks, ids = outcomes.tasks, log.episodes["id"]
    table = _named(log, found, tasks["failed"].to_numpy())
    request = table.pop("Request")
    table["Passed"] = [f"{row.passes} of {row.runs}" for row in tasks.itertuples()]
    table["Passing run"] = ids.iloc[tasks["passed"]].to_numpy()
    table["Failing run"] = ids.iloc[tasks["failed"]].to_numpy()
    # One tool to a cell, so that it is a link: the one with the most evidence in the whole log.
    rank = {tool: place for place, tool in enumerate(outcomes.tools["id"])}
    for header, side in (
        ("Only failing runs call", "extra"),
        ("Only passing runs call", "skipped"),
    ):
        table[header] = [
            min(tools, key=lambda tool: rank.get(tool, len(rank)), default=None)
            for tools in tasks[side]
        ]
    return table.assign(Request=request)


def _never(log: Log, found: Repeatability, outcomes: Flakiness) -> Iterator[Block]:
    if len(outcomes.never):
        caption = "These fail every time, so a retry will not help: treat them as plain bugs."
        frame = _named(log, found, outcomes.never)
        frame.insert(1, "Failing run", log.episodes["id"].iloc[outcomes.never].to_numpy())
        table = Table("", frame, caption, private=["Request"])
        yield Details(
            f"{_unit(found).capitalize()}s that never pass ({len(outcomes.never):,})", [table]
        )


def _tool_table(outcomes: Flakiness, unit: str) -> Iterator[Block]:
    headers = {
        "id": "Tool",
        "extra": "Only in failing runs",
        "skipped": "Only in passing runs",
        "failing": "More in failing runs",
        "passing": "More in passing runs",
        "clear": "Beyond chance",
    }
    if len(outcomes.tools):
        yield Table(
            "Tools that differ between passing and failing runs",
            outcomes.tools.rename(columns=headers),
            f"Counts are of flaky {unit}s. Beyond chance: a sign test on the last two counts, "
            "corrected for the number of tools. A call can be a symptom of failure, not its cause.",
        )


def _agreement(found: Repeatability) -> str:
    jaccard = found.jaccard
    scale = (
        "" if np.isnan(found.unrelated) else f" Unrelated tasks share {percent(found.unrelated)}."
    )
    return (
        f"Of the tools that either run of a pair calls, both call {percent(jaccard.estimate)} "
        f"(the Jaccard index; 95% interval {at_least(jaccard.low)} to {at_most(jaccard.high)}, "
        f"from {count(found.tasks, 'task')}{', sampled' * found.sampled}). "
        f"In {percent(found.same_tools)} of pairs the tools are the same.{scale}"
    )


def _without_reruns(found: Repeatability) -> Section:
    same = f" by the same {' and '.join(found.agent_labels).lower()}" * bool(found.agent_labels)
    most = found.tools["id"].head(3).tolist()
    return Section(
        f"No task was run twice{same}. Runs with the most similar requests share "
        f"{percent(found.jaccard.estimate)} of their tools.",
        [
            Text(
                "That is only a stand-in for reruns, since similar requests may need different "
                "tools. To find flaky tasks, run each a few times under one "
                "`task_id`." + f" The tools that differ most: {listing(most)}." * bool(most)
            ),
            Details(
                "Agreement between similar requests", [Text(_agreement(found)), *_flipping(found)]
            ),
        ],
        quiet=True,
    )


def _flipping(found: Repeatability) -> Iterator[Block]:
    if len(found.tools):
        yield Chart("Tools that flip most", partial(_draw_flips, found.tools.head(MOST_BARS)))


def _draw_flips(tools: pd.DataFrame) -> go.Figure:
    chart = charts.figure("Share of pairs of runs")
    parts = (
        ("Only one run calls it", tools["flips"], charts.ORANGE),
        ("Both do", tools["either"] - tools["flips"], charts.BLUE),
    )
    for name, shares, colour in parts:
        chart.add_bar(x=shares, y0=0, orientation="h", name=name, marker_color=colour)
    chart.update_traces(hovertemplate="%{x:.1%}")
    chart.update_layout(barmode="stack", xaxis_tickformat=".0%", legend_traceorder="normal")
    charts.name_rows(chart, tools["id"])
    return chart


def _draw_passes(outcomes: Flakiness) -> go.Figure:
    chart = charts.figure("Runs of the same task", "Share of tasks", 320)
    runs = np.arange(1.0, len(outcomes.pass_k) + 1)
    lines = (
        ("Every run passes (pass^k)", outcomes.pass_k, charts.BLUE),
        ("At least one passes (pass@k)", outcomes.any_k, charts.ORANGE),
    )
    for name, intervals, colour in lines:
        estimate, low, high = np.array([(i.estimate, i.low, i.high) for i in intervals]).T
        chart.add_trace(charts.band(runs, low, high, colour))
        chart.add_scatter(
            x=runs, y=estimate, name=name, line_color=colour, hovertemplate="%{y:.1%}"
        )
    chart.update_xaxes(dtick=1)
    chart.update_yaxes(tickformat=".0%", range=[0, 1.02])
    return chart


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    return {
        "Mix-ups": study.step(lambda s: mistakes.confusions_section(s.slips())),
        "Skipped steps": study.step(lambda s: mistakes.skips_section(s.slips())),
        "Errors by cause": study.step(lambda s: mistakes.errors_section(s.log, s.error_causes())),
        "Flaky tasks": study.step(lambda s: repeatability_section(s.log, s.repeatability())),
        "Pairs and substitutes": pairs_step(study),
    }
