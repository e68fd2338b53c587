"""Does the saved verdict still hold?"""

from __future__ import annotations

from sac_analysis.decide.check import Check, Test
from sac_analysis.report.blocks import Block, Card, Section, Text
from sac_analysis.words import count, listing, number, percent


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
