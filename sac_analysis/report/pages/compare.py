"""Did my change help, and does the saved verdict still hold?"""

from __future__ import annotations

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.bill.ways import WORTH_CHANGING
from sac_analysis.compare.check import Check, Test
from sac_analysis.compare.comparison import BILLED, REPLAYED, SEARCHED, Comparison, Mismatch
from sac_analysis.compare.contrast import Contrast
from sac_analysis.compare.router_check import RouterCheck
from sac_analysis.intervals import Interval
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
from sac_analysis.words import at_most, code, count, hint, listing, money, number, percent

FEWEST_TASKS = 6  # fewer can hardly show anything

_SHOWN = ("no difference shown", "B is higher", "B is lower")
_TESTS = {  # what each is of, and what its failure says
    "dropped": ("dropped tools", "dropped tools are wanted too often"),
    "coverage": ("coverage", "coverage has fallen"),
    "outcome": ("the outcome", "the outcome has fallen"),
    "missed": ("misses", "it misses tools too often"),
    "searches": ("searches", "the agent searches too often"),
}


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

    def limits(self, interval: Interval) -> tuple[float, float]:
        """Its ends, rounded outward to the digits that `size` shows."""

        def rounded(value: float, way: str) -> float:
            exact = Decimal(f"{value:.12g}")
            digit = -3 if self.is_rate else min(exact.adjusted() - 2, 0)
            return float(exact.scaleb(-digit).to_integral_value(way).scaleb(digit))

        return rounded(interval.low, ROUND_FLOOR), rounded(interval.high, ROUND_CEILING)

    def span(self, interval: Interval) -> str:
        low, high = self.limits(interval)
        return f"{self.change(low).removesuffix(' points')} to {self.change(high)}"


def headline(comparison: Comparison) -> str:
    (a, b), outcome = map(code, comparison.names), comparison.outcome
    if outcome is None:
        if (cost := _cost(comparison)) and not comparison.unfair:
            return f"{b} {cost} than {a}. Without outcomes, the log cannot say which did better."
        return f"Without outcomes, the log cannot say whether {b} did better than {a}."
    units = Units(comparison.is_rate)
    levels = f"{units.name.lower()} went from {units.level(outcome.a)} to {units.level(outcome.b)}"
    if mixed := comparison.unfair:
        return (
            f"Not a fair comparison yet: from {a} to {b}, {levels}, but the sides also differ in "
            f"{listing([mismatch.label for mismatch in mixed])}."
        )
    scope = _and([_these(n, unit) for unit, n in outcome.too_few.items()])
    scope = f", for {scope} only" if scope else ""
    cost = f" {b} {_cost(comparison)}." * bool(_cost(comparison))
    if not outcome.direction:
        same = f"No difference is shown between {a} and {b}{scope}"
        return f"{same}: {levels}, which is within noise.{cost}"
    verb = "better" if outcome.direction > 0 else "worse"
    return f"{b} did {verb} than {a}{scope}: {levels}.{cost}"


def _these(n: int, unit: str) -> str:
    return f"this one {unit}" if n == 1 else f"these {count(n, unit)}"


def _and(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def advice(comparison: Comparison) -> list[Text]:
    found = [
        Text(_mismatch(mismatch, mismatch.label in comparison.held), "warning")
        for mismatch in comparison.mismatches
    ]
    if (outcome := comparison.outcome) is None:
        found.append(
            Text("Add a `reward` to both sides to see whether the change helped.", "notice")
        )
    elif not comparison.unfair:
        found.append(Text(_action(comparison, outcome), "notice"))
        found += [
            Text(
                f"The log has too few {unit}s to show how {unit}s differ, so others may give "
                f"another answer. Add more {unit}s before you rely on this one.",
                "aside",
            )
            for unit in outcome.too_few
        ]
    if comparison.ids_clash:
        clash = "The logs give the same task ids to different requests, so the ids were not used."
        found.append(Text(clash, "aside"))
    if not comparison.same_tasks:
        found.append(
            Text(
                "The sides ran different tasks, so this is unpaired, and an easier mix of tasks "
                "would look like a gain. For a sharper answer, run the same tasks on both, each "
                "with its `task_id`.",
                "aside",
            )
        )
    return found


def _mismatch(mismatch: Mismatch, held: bool) -> str:
    label, (a, b) = code(mismatch.label), map(percent, mismatch.shares)
    seen = f"The sides also differ in {label}: {code(mismatch.value)} is {a} of A and {b} of B."
    if not mismatch.shared:
        return f"{seen} They have no value of it in common, so its effect is part of this result."
    if held:
        return f"{seen} Both have the same values, but in another mix. Hold it fixed at one value."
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
    (low, high), cost = units.limits(outcome.difference), _cost(comparison)
    dearer = bool(cost and comparison.bill and comparison.bill.direction > 0)
    if dearer and not outcome.direction and REPLAYED in comparison.costs:
        cost, dearer = "", False  # assumed sizes are no ground for undoing a change
    if outcome.direction > 0:
        gain = f"{b} gains {units.size(low).removesuffix(' points')} to {units.size(high)}"
        if dearer:
            gain += f", but {cost}.{_exceptions(comparison)}"
            return f"Keep the change if it is worth its price: {gain}"
        gain += f", and {cost}" if cost else ""
        return f"Keep the change: {gain}.{_exceptions(comparison)}"
    if outcome.direction < 0:
        moved = comparison.moved
        fell = moved.loc[moved["clear"] & (moved["b"] < moved["a"]), "id"].tolist()
        return (
            f"Undo the change: {b} loses {units.size(high).removesuffix(' points')} to "
            f"{units.size(low)}."
            + (f" Start by asking why it calls {listing(fell)} less." if fell else "")
            + _exceptions(comparison)
        )
    if comparison.tasks < FEWEST_TASKS:
        return f"It takes more than {count(comparison.tasks, 'task')} to tell. Run more on both."
    worst = f"at worst it loses {units.size(min(low, 0))}"
    more = (
        f"This log can show a difference of about {units.size(outcome.detectable)}; half that "
        f"takes four times as many {outcome.limited_by}s."
    )
    if dearer:
        return f"Undo the change: {b} {cost}, and shows no gain for it. {more}"
    if cost:
        return f"{b} {cost}, and {worst}. Keep the change if you can accept that. {more}"
    return f"The outcome gives no reason to prefer {b}, and {worst}. {more}"


def _cost(comparison: Comparison) -> str:
    """Such as "costs 12% less"; empty where the difference is noise or trivial."""
    bill = comparison.bill
    if not (bill and bill.direction and bill.a) or abs(bill.b / bill.a - 1) < WORTH_CHANGING:
        return ""
    about = "an estimated " * (REPLAYED in comparison.costs)
    return (
        f"costs {about}{percent(abs(bill.b / bill.a - 1))} {'more' if bill.b > bill.a else 'less'}"
    )


def _bill(comparison: Comparison) -> list[Metric]:
    if (bill := comparison.bill) is None:
        return []
    a, b, low, high = (
        money(1000 * amount, comparison.prices.currency)
        for amount in (bill.a, bill.b, bill.difference.low, bill.difference.high)
    )
    basis = "By logged usage" if BILLED in comparison.costs else "From assumed sizes of prompts"
    if comparison.prices.currency and not comparison.prices.model:
        basis += ", at assumed prices"
    items = [Metric("Cost of 1,000 episodes", f"{a} → {b}", f"{basis}. B less A: {low} to {high}")]
    if searches := comparison.costs.get(SEARCHED):
        change = f"{number(searches.a)} → {number(searches.b)}"
        items.append(Metric("Searches an episode", change, "Each is one more turn of the model"))
    return items


def _exceptions(comparison: Comparison) -> str:
    return "".join(
        f" It is the other way round where {code(label)} is {listing(values)}."
        for label, values in comparison.exceptions.items()
    )


def compare_section(comparison: Comparison, with_options: bool = True) -> Section:
    units = Units(comparison.is_rate)
    blocks: list[Block] = [*advice(comparison), *command_line(comparison) * with_options]
    if outcome := comparison.outcome:
        rows = differences(comparison)
        caption = "Bars are 95% intervals. One that crosses zero shows no difference."
        blocks += [
            Chart(f"{units.name}: B minus A", partial(draw_differences, rows, units), caption),
            _figures(comparison, outcome, units),
        ]
    elif bill := _bill(comparison):
        blocks.append(Metrics(bill))
    blocks += _moved(comparison)
    blocks.append(Table("What an episode takes", _costs(comparison)))
    for label, groups in comparison.groups.items():
        blocks.append(Details(f"For each {code(label)}", [_group_table(groups, units)]))
    blocks.append(Details("How this was decided", [Text(s) for s in _method(comparison, units)]))
    return Section(headline(comparison), blocks)


def _figures(comparison: Comparison, outcome: Contrast, units: Units) -> Metrics:
    items = [
        Metric(f"{units.name}, A", units.level(outcome.a), code(comparison.names[0])),
        Metric(f"{units.name}, B", units.level(outcome.b), code(comparison.names[1])),
        Metric(
            "Difference",
            units.change(outcome.difference.estimate),
            f"95% interval: {units.span(outcome.difference)}",
        ),
    ]
    if comparison.paired:
        note = f"Of {count(comparison.tasks, 'task')} that both sides ran"
        items.append(Metric("Tasks gained / lost", f"{outcome.gained:,} / {outcome.lost:,}", note))
    return Metrics([*items, *_bill(comparison)[:1]])


def differences(comparison: Comparison) -> pd.DataFrame:
    """The overall difference, then that for each value of the likeliest other label."""
    contrasts = [("Overall", comparison.outcome)]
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
            *(
                comparison.prices.currency * (cost is comparison.bill) + number(x)
                for x in (cost.a, cost.b)
            ),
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
            "95% interval": units.span(found.difference),
            "Finding": _SHOWN[found.direction],
        }
        for value, found in groups.items()
    ]
    return Table("", pd.DataFrame(rows), "Among many rows, one may stand out by chance.")


def _method(comparison: Comparison, units: Units) -> list[str]:
    if comparison.paired:
        found = [
            f"Both sides ran {count(comparison.tasks, 'task')}, which are compared in pairs; "
            f"{comparison.left_out:,} that only one side ran are left out. Runs of one task are "
            "averaged, and each task counts once."
        ]
    else:
        found = [
            f"Each {'task' if comparison.suite else 'episode'} counts once. Episodes of one task, "
            "user or day may rise and fall together, so errors are clustered by each of those "
            "that the log has, and the widest interval is used."
        ]
    if outcome := comparison.outcome:
        widest = "" if comparison.paired else f"Here that is the one over {outcome.limited_by}s. "
        found.append(
            f"{widest}A difference is shown when the 95% interval excludes zero. This log would "
            f"show a true difference of {units.size(outcome.detectable)} four times in five, and "
            "may miss a smaller one."
        )
    found += [
        f"To hold {code(label)} fixed, only episodes with {listing(values, 6)} are used."
        for label, values in comparison.held.items()
    ]
    return [*found, "A tool has moved if its change stands after allowing for the number of tools."]


def check_section(check: Check | RouterCheck) -> Section:
    if isinstance(check, RouterCheck):
        return Section(_check_headline(check, "the router's promise"), _router_cards(check))
    blocks: list[Block] = [
        Card("Dropped tools", check.dropped.status, [Text(_dropped(check.dropped, check.suite))]),
        Card("Coverage", check.coverage.status, [Text(_coverage(check.coverage, check.suite))]),
        Card("Outcome", check.outcome.status, [Text(_outcome(check.outcome, check.suite))]),
    ]
    if check.unlisted:
        blocks.append(Text(f"Called, but not in the verdict: {listing(check.unlisted)}.", "aside"))
    if check.lacks_spread:
        blocks.append(
            Text(
                "An earlier version of SAC saved this verdict. It counted a repeated request once, "
                "and does not say how days and users differed. Export it again for a surer check.",
                "aside",
            )
        )
    return Section(_check_headline(check, "the verdict"), blocks)


def _router_cards(check: RouterCheck) -> list[Block]:
    missed, searches = check.missed, check.searches
    seen = (
        f"{percent(missed.observed or 0)} of {_size(missed, check.suite)} called a tool that the "
        f"router does not load for them, and it promised at most {at_most(missed.expected or 0)}."
    )
    if missed.tools:
        seen += f" Most missed: {listing([*missed.tools])}."
    searched = (
        f"Searches for each conversation were {number(searches.observed)} in "
        f"{_size(searches, check.suite)}, {'as recorded' if check.recorded else 'by replay'}, and "
        f"it promised at most {number(searches.expected)}."
    )
    blocks: list[Block] = [
        Card("Misses", missed.status, [Text(seen)]),
        Card("Searches", searches.status, [Text(searched)]),
    ]
    if not check.passed:
        blocks.append(Text("Fit the router again, on a log that includes this one."))
    return blocks


def _check_headline(check: Check | RouterCheck, subject: str) -> str:
    failed, held = (
        [name for name, test in check.tests.items() if test.status == status]
        for status in ("fails", "holds")
    )
    too_few = dict.fromkeys(unit for name in failed or held for unit in check.tests[name].too_few)
    scope = f", for these {_and([f'{unit}s' for unit in too_few])} only" if too_few else ""
    scope *= not check.suite  # its tasks are the same, whenever it runs
    if failures := [_TESTS[name][1] for name in failed]:
        answer = f"{subject.capitalize()} no longer holds{scope}: {_and(failures)}."
    elif held:
        answer = f"This log shows no break of {subject} beyond noise{scope}."
    else:
        answer = f"This log cannot check {subject}."
    if not check.blind:
        return answer
    tests = "that test" if len(check.blind) == 1 else "those tests"
    blind = _and([_TESTS[name][0] for name in check.blind])
    return f"{answer} It is blind to {blind}: {tests} could not have failed."


def _size(test: Test, suite: bool) -> str:
    return count(test.tasks, "task") if suite else count(test.episodes, "episode")


def _reach(test: Test, units: Units) -> str:
    """How much a test that did not fail could have seen."""
    if test.status == "undecided" or test.detectable is None:
        return "The two logs are too small, or too unlike, to show a fall."
    return f"A fall of under {units.size(test.detectable)} could be missed." * (
        test.detectable > 1e-6
    )


def _dropped(test: Test, suite: bool) -> str:
    if test.expected is None or test.observed is None:
        return "The verdict dropped nothing."
    seen = (
        f"{percent(test.observed)} of {_size(test, suite)} called a dropped tool, and the "
        f"verdict allowed {at_most(test.expected)}."
    )
    if test.status == "fails":
        return f"{seen} Bring back {listing([*test.tools])}."
    if test.status == "undecided":
        return (
            f"{seen} But this test is blind if the drop is deployed, since the agent cannot call "
            "what it is not shown; watch the outcome instead. It needs a log of several tasks "
            f"that shows these tools on offer.{hint('--offered FILE')}"
        )
    return f"{seen} That is within noise." if test.observed > test.expected else seen


def _coverage(test: Test, suite: bool) -> str:
    if test.expected is None or test.observed is None:
        return "This log has no good episode with a call."
    seen = (
        f"The kept tools serve {percent(test.observed)} of {_size(test, suite)} that went well, "
        f"against {percent(test.expected)} then."
    )
    if test.status == "fails":
        return f"{seen} They lack {listing([*test.tools])}: pin those, or make a new verdict."
    return f"{seen} {_reach(test, Units(is_rate=True))}".strip()


def _outcome(test: Test, suite: bool) -> str:
    if test.status == "not_applicable":
        return "The verdict's log had no outcomes."
    if test.observed is None:
        return "This log has no `reward`."
    seen = (
        f"The mean outcome is {number(test.observed)} in {_size(test, suite)}, against "
        f"{number(test.expected)} then."
    )
    if test.status == "fails":
        return f"{seen} `sac compare` shows what moved."
    return f"{seen} {_reach(test, Units(is_rate=False))}".strip()
