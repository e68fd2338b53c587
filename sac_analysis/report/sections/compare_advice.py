"""A comparison in words: the answer, and what to do about it."""

from __future__ import annotations

from dataclasses import dataclass

from sac_analysis.decide.compare import TOKENS, TOOLS, Comparison
from sac_analysis.decide.compare_labels import Mismatch
from sac_analysis.decide.contrast import Contrast
from sac_analysis.intervals import LEVEL
from sac_analysis.report.blocks import Text
from sac_analysis.words import code, count, listing, number, percent

WORTH_SAVING = 0.05
FEWEST_TASKS = 6  # a sign test on fewer can show nothing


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
