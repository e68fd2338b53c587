"""Did my change help, and does the saved verdict still hold?"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.compare.check import Check, Test
from sac_analysis.compare.comparison import TOKENS, TOOLS, Comparison, Mismatch
from sac_analysis.compare.contrast import Contrast
from sac_analysis.intervals import LEVEL
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    Block,
    Card,
    Chart,
    Details,
    Metric,
    Metrics,
    Section,
    Table,
    Text,
)
from sac_analysis.words import code, count, listing, number, percent

WORTH_SAVING = 0.05
FEWEST_TASKS = 6  # a sign test on fewer can show nothing

_SHOWN = ("no difference shown", "B is higher", "B is lower")


@dataclass(frozen=True)
class Units:
    """A success rate is in percent and points; any other reward is as it was logged."""

    is_rate: bool

    @property
    def name(self) -> str:
        return "Success" if self.is_rate else "Mean outcome"

    @property
    def scale(self) -> int:
        return 100 if self.is_rate else 1

    def level(self, value: float) -> str:
        return f"{value:.1%}" if self.is_rate else number(value)

    def size(self, value: float) -> str:
        return f"{100 * abs(value):.1f} points" if self.is_rate else number(abs(value))

    def change(self, value: float) -> str:
        return ("−" if value < 0 else "+") + self.size(value)

    def span(self, low: float, high: float) -> str:
        return f"{self.change(low).removesuffix(' points')} to {self.change(high)}"


def headline(comparison: Comparison) -> str:
    (a, b), outcome = map(code, comparison.names), comparison.outcome
    if outcome is None:
        return f"Without outcomes, the log cannot say whether {b} did better than {a}."
    units = Units(comparison.is_rate)
    levels = f"{units.name.lower()} went from {units.level(outcome.a)} to {units.level(outcome.b)}"
    if mixed := comparison.unfair:
        return (
            f"Not a fair comparison yet: from {a} to {b}, {levels}, but the sides also differ in "
            f"{listing([mismatch.label for mismatch in mixed])}."
        )
    if not outcome.direction:
        return f"No difference is shown between {a} and {b}: {levels}, which is within noise."
    return f"{b} did {'better' if outcome.direction > 0 else 'worse'} than {a}: {levels}."


def advice(comparison: Comparison) -> list[Text]:
    found = [Text(_mismatch(mismatch), "warning") for mismatch in comparison.mismatches]
    if comparison.outcome is None:
        found.append(
            Text("Add a `reward` to both sides to see whether the change helped.", "notice")
        )
    elif not comparison.unfair:
        found.append(Text(_action(comparison, comparison.outcome), "notice"))
    if not comparison.paired:
        found.append(
            Text(
                "The sides ran different tasks, so this is unpaired, and an easier mix of tasks "
                "would look like a gain. Run the same tasks on both for a sharper answer.",
                "aside",
            )
        )
    return found


def _mismatch(mismatch: Mismatch) -> str:
    label, (a, b) = code(mismatch.label), map(percent, mismatch.shares)
    seen = f"The sides also differ in {label}: {code(mismatch.value)} is {a} of A and {b} of B."
    if not mismatch.shared:
        return f"{seen} They have no value of it in common, so its effect is part of this result."
    return f"{seen} Hold it fixed, at the values that both have or at one of them."


def command_line(comparison: Comparison) -> list[Text]:
    """The options that follow the advice, for readers who have no buttons."""
    return [
        Text(
            f"On the command line, that is {code(f'--hold {mismatch.label}')} or "
            f"{code(f'--where {mismatch.label}=…')}.",
            "aside",
        )
        for mismatch in comparison.unfair
    ]


def _action(comparison: Comparison, outcome: Contrast) -> str:
    b, units = code(comparison.names[1]), Units(comparison.is_rate)
    low, high, saving = outcome.difference.low, outcome.difference.high, _saving(comparison)
    if outcome.direction > 0:
        gain = f"{b} gains {units.size(low).removesuffix(' points')} to {units.size(high)}"
        gain += f", and {saving}" if saving else ""
        return f"Keep the change: {gain}.{_exceptions(comparison, 1)}"
    if outcome.direction < 0:
        moved = comparison.moved
        fell = moved.loc[moved["clear"] & (moved["b"] < moved["a"]), "id"].tolist()
        return (
            f"Undo the change: {b} loses {units.size(high).removesuffix(' points')} to "
            f"{units.size(low)}."
            + (f" Start by asking why it calls {listing(fell)} less." if fell else "")
            + _exceptions(comparison, -1)
        )
    if comparison.tasks < FEWEST_TASKS:
        return f"It takes more than {count(comparison.tasks, 'task')} to tell. Run more on both."
    worst = f"at worst it loses {units.size(min(low, 0))}"
    more = (
        f"These tasks can show a difference of about {units.size(outcome.detectable)}; half that "
        "takes four times as many."
    )
    if saving:
        return f"{b} {saving}, and {worst}. Keep the change if you can accept that. {more}"
    return f"The outcome gives no reason to prefer {b}, and {worst}. {more}"


def _saving(comparison: Comparison) -> str:
    for name, what in ((TOKENS, "definition tokens"), (TOOLS, "tools")):
        if (cost := comparison.costs.get(name)) and cost.b < (1 - WORTH_SAVING) * cost.a:
            return f"is offered {percent(1 - cost.b / cost.a)} fewer {what}"
    return ""


def _exceptions(comparison: Comparison, direction: int) -> str:
    """Where a group clearly went the other way, allowing for how many there are."""
    tests = sum(map(len, comparison.groups.values()))
    return "".join(
        f" It is the other way round where {code(label)} is {listing(values)}."
        for label, groups in comparison.groups.items()
        if (
            values := [
                value
                for value, found in groups.items()
                if found.direction == -direction and found.p_value * tests < LEVEL
            ]
        )
    )


def compare_section(comparison: Comparison, with_options: bool = True) -> Section:
    units = Units(comparison.is_rate)
    blocks: list[Block] = [*advice(comparison), *command_line(comparison) * with_options]
    if outcome := comparison.outcome:
        rows = differences(comparison)
        caption = "Bars are 95% intervals. One that crosses zero shows no difference."
        blocks += [
            _figures(comparison, outcome, units),
            Chart(f"{units.name}: B minus A", partial(draw_differences, rows, units), caption),
        ]
    blocks += _moved(comparison)
    blocks.append(Table("What an episode takes", _costs(comparison)))
    for label, groups in comparison.groups.items():
        blocks.append(Details(f"For each {code(label)}", [_group_table(groups, units)]))
    blocks.append(Details("How this was decided", [Text(s) for s in _method(comparison, units)]))
    return Section(headline(comparison), blocks)


def _figures(comparison: Comparison, outcome: Contrast, units: Units) -> Metrics:
    low, high = outcome.difference.low, outcome.difference.high
    items = [
        Metric(f"{units.name}, A", units.level(outcome.a), code(comparison.names[0])),
        Metric(f"{units.name}, B", units.level(outcome.b), code(comparison.names[1])),
        Metric(
            "Difference",
            units.change(outcome.difference.estimate),
            f"95% interval: {units.span(low, high)}",
        ),
    ]
    if comparison.paired:
        note = f"Of {count(comparison.tasks, 'task')} that both sides ran"
        items.append(Metric("Tasks gained / lost", f"{outcome.gained:,} / {outcome.lost:,}", note))
    return Metrics(items)


def differences(comparison: Comparison) -> pd.DataFrame:
    """The overall difference, then that for each value of the likeliest other label."""
    contrasts = [("All tasks", comparison.outcome)]
    for label, groups in list(comparison.groups.items())[:1]:
        contrasts += [(f"{label}: {value or '(none)'}", found) for value, found in groups.items()]
    return pd.DataFrame([{"name": name, **vars(c.difference)} for name, c in contrasts if c])


def draw_differences(rows: pd.DataFrame, units: Units) -> go.Figure:
    chart = charts.figure(f"A is better ← {'points' if units.is_rate else 'reward'} → B is better")
    estimate, low, high = (units.scale * rows[name] for name in ("estimate", "low", "high"))
    chart.add_scatter(
        x=estimate,
        y=np.arange(len(rows)),
        mode="markers",
        marker={"size": [14] + [9] * (len(rows) - 1), "color": charts.BLUE},
        error_x={"array": high - estimate, "arrayminus": estimate - low, "color": charts.BLUE},
        hovertemplate="%{x:+.3g}<extra></extra>",
    )
    reach = 1.1 * max(high.max(), -low.min())
    chart.update_xaxes(range=[-reach, reach], zeroline=False)
    chart.add_vline(0, line={"color": charts.GREY, "width": 2})
    charts.name_rows(chart, rows["name"])
    return chart


def _moved(comparison: Comparison) -> list[Block]:
    moved = comparison.moved
    frame = moved.set_axis(["Tool", "A", "B", "Beyond noise"], axis="columns")
    frame.insert(3, "Change", frame["B"] - frame["A"])
    table = partial(Table, percent=["A", "B", "Change"])
    caption = "The share of episodes that call each tool."
    everything = Details("Every tool's use", [table("", frame, caption)])
    if not moved["clear"].any():
        return [Text("No tool's use moved by more than noise."), everything]
    clear = frame[frame["Beyond noise"]].drop(columns="Beyond noise")
    return [table("Tools whose use moved", clear, caption), everything]


def _costs(comparison: Comparison) -> pd.DataFrame:
    rows = [
        (
            name,
            number(cost.a),
            number(cost.b),
            _SHOWN[cost.direction] if cost.a != cost.b else "same",
        )
        for name, cost in comparison.costs.items()
    ]
    return pd.DataFrame(rows, columns=["Mean for an episode", "A", "B", "Finding"])


def _group_table(groups: dict[str, Contrast], units: Units) -> Table:
    rows = [
        {
            "Value": value,
            "A": units.level(found.a),
            "B": units.level(found.b),
            "Difference": units.change(found.difference.estimate),
            "95% interval": units.span(found.difference.low, found.difference.high),
            "p": found.p_value,
            "Finding": _SHOWN[found.direction],
        }
        for value, found in groups.items()
    ]
    return Table("", pd.DataFrame(rows), "Among many rows, one may stand out by chance.")


def _method(comparison: Comparison, units: Units) -> list[str]:
    found = ["Runs of one task are averaged, and each task counts once."]
    if comparison.paired:
        found.append(
            f"Both sides ran {count(comparison.tasks, 'task')}, which are compared one by one; "
            f"{comparison.left_out:,} that only one side ran are left out. A difference is shown "
            "when an exact sign test on the tasks gained and lost is under 0.05 and the interval "
            "for the mean difference excludes zero."
        )
    else:
        found.append("The sides' means over tasks are compared by Welch's test.")
    if outcome := comparison.outcome:
        found.append(
            f"p = {number(outcome.p_value)}. This many tasks would show a true difference of "
            f"{units.size(outcome.detectable)} four times in five, and may miss a smaller one."
        )
    found += [
        f"To hold {code(label)} fixed, only episodes with {listing(values, 6)} are used."
        for label, values in comparison.held.items()
    ]
    return [*found, "A tool has moved if its change stands after allowing for the number of tools."]


def check_section(check: Check) -> Section:
    parts = (
        ("Dropped tools", check.dropped, _dropped, "dropped tools are wanted too often"),
        ("Coverage", check.coverage, _coverage, "coverage has fallen"),
        ("Outcome", check.outcome, _outcome, "the outcome has fallen"),
    )
    blocks: list[Block] = [
        Card(title, test.status, [Text(describe(test))]) for title, test, describe, _ in parts
    ]
    if check.unlisted:
        blocks.append(Text(f"Called, but not in the verdict: {listing(check.unlisted)}.", "aside"))
    if failed := [reason for _, test, _, reason in parts if test.status == "fails"]:
        return Section(f"The verdict no longer holds: {', and '.join(failed)}.", blocks)
    blind = sum(test.status == "undecided" for _, test, _, _ in parts)
    caveat = f" It cannot decide {blind} of the 3 tests." if blind else ""
    return Section(f"This log shows no break of the verdict beyond noise.{caveat}", blocks)


def _dropped(test: Test) -> str:
    if test.expected is None or test.observed is None:
        return "The verdict dropped nothing."
    seen = (
        f"{percent(test.observed)} of {count(test.tasks, 'task')} called a dropped tool, and the "
        f"verdict allowed {percent(test.expected)}."
    )
    if test.status == "fails":
        return f"{seen} Bring back {listing([*test.tools])}."
    if test.status == "undecided":
        return (
            f"{seen} But this test is blind if the drop is deployed, since the agent cannot call "
            "what it is not shown; watch the outcome instead. It sees in a log of several tasks "
            "that shows these tools on offer (--offered)."
        )
    return f"{seen} That is within noise." if test.observed > test.expected else seen


def _coverage(test: Test) -> str:
    if test.status == "undecided" or test.expected is None or test.observed is None:
        return "It takes good episodes with calls, from two tasks or more in each log."
    seen = (
        f"The kept tools serve {percent(test.observed)} of good episodes in "
        f"{count(test.tasks, 'task')}, against {percent(test.expected)} then."
    )
    if test.status == "fails":
        return f"{seen} They lack {listing([*test.tools])}: pin those, or make a new verdict."
    return seen


def _outcome(test: Test) -> str:
    if test.status == "not_applicable":
        return "The verdict's log had no outcomes."
    if test.status == "undecided":
        return "It takes a `reward` in two tasks or more in each log."
    seen = (
        f"The mean outcome is {number(test.observed)} in {count(test.tasks, 'task')}, against "
        f"{number(test.expected)} then."
    )
    return f"{seen} `sac compare --with` shows what moved." if test.status == "fails" else seen
