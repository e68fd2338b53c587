"""Did my change help?"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.decide.compare import Comparison
from sac_analysis.decide.contrast import Contrast
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Metric, Metrics, Section, Table, Text
from sac_analysis.report.sections.compare_advice import Units, advice, command_line, headline
from sac_analysis.words import code, count, listing, number

_SHOWN = ("no difference shown", "B is higher", "B is lower")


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
