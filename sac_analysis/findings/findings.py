"""All the findings of a log, ranked. Those on slips, outcomes and changes are worded here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.bill.results import CallCosts
from sac_analysis.bill.ways import Ways
from sac_analysis.diagnostics.drift.changes import Changes
from sac_analysis.diagnostics.runs.flags import Flag, Flags, ToolTests
from sac_analysis.features.incidence import indicator
from sac_analysis.features.usage import Usage
from sac_analysis.findings import waste
from sac_analysis.findings.actions import Setup
from sac_analysis.findings.errors import error_findings
from sac_analysis.findings.finding import (
    MOST_OF_A_KIND,
    TRIVIAL,
    Action,
    Finding,
    Findings,
    callers,
    examples,
    in_tasks,
    ranked,
    recurs,
    total,
)
from sac_analysis.findings.loading import loading
from sac_analysis.findings.slips import Slips
from sac_analysis.verdict.unused import Unused
from sac_analysis.words import code, count, listing, percent, renamed, short_ids

LEAST_SLIPS = 0.005  # of the failed episodes
MOST_REVERSE = 2 / 3  # of the tasks with a slip, for those with its reverse
MOST_EDITED = 3  # descriptions that one action changes
USUAL = 2 / 3  # of the passing runs that call a tool, for a step before it to be its rule
LEAST_MOVE = 0.05  # in a tool's share of episodes


def find(
    usage: Usage,
    judged: Usage,
    slips: Slips,
    causes: pd.DataFrame,
    costs: CallCosts,
    use: pd.DataFrame,
    unused: Unused,
    tests: ToolTests,
    changes: Changes | None,
    rising: Mapping[int, str],
    ways: Ways,
    client: str | None,
) -> Findings:
    """``judged`` has the episodes whose outcomes are trusted, from which ``slips`` come."""
    setup = Setup(usage.log, client)
    routing = [*_confusions(judged, slips, setup), *_skips(judged, slips, setup)]
    explained = {finding.tools[0] for finding in routing if finding.kind == "confusion"}
    errors = list(error_findings(usage, causes, costs, tests.failing, setup))
    found = [
        *routing,
        *(f for f in _worse_outcomes(judged, tests, setup) if f.tools[0] not in explained),
        *errors,
        *_off_catalog(usage, explained | {finding.tools[0] for finding in errors}),
        *waste.large_results(usage, costs, setup),
        *waste.repeats(usage, costs, setup),
        *waste.idle_servers(usage, unused, costs, setup),
        *waste.idle_skills(usage, use, setup),
        *loading(usage, ways),
        *_changes(usage, changes, rising),
    ]
    checked, unchecked = _scope(usage, slips, changes)
    uncalled = unused.idle_server & ~usage.builtin & ~usage.tools["removed"]
    idle = usage.tools.loc[uncalled, "server"].unique().tolist()
    if idle and not any(finding.kind == "idle_server" for finding in found):
        checked = tuple(kind for kind in checked if kind != "idle servers")
        doubt = (
            f"The log cannot yet show that {count(len(idle), 'uncalled server')} can go: "
            f"{listing(idle)}. The verdict says what that would take."
        )
        unchecked = (doubt, *unchecked)
    short = short_ids(usage.log.tools["id"].tolist())
    return Findings(tuple(_renamed(own, short) for own in ranked(found)), checked, unchecked)


def _renamed(finding: Finding, names: Mapping[str, str]) -> Finding:
    """With these names in its sentences. Its ``tools`` stay ids."""
    title, evidence, advice = (
        renamed(text, names) for text in (finding.title, finding.evidence, finding.action.text)
    )
    action = replace(finding.action, text=advice)
    return replace(finding, title=title, evidence=evidence, action=action)


def _scope(
    usage: Usage, slips: Slips, changes: Changes | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    log = usage.log
    needs = {
        "confused or skipped tools": (
            slips.compared_tasks or "expected_tool" in log.episodes,
            "rerun tasks with a `reward`, or add an `expected_tool` column",
        ),
        "recurring errors": (log.calls["error"].notna().any(), "add a `tool_error` column"),
        "repeated calls": ("arguments" in log.calls, "log each call's arguments"),
        "large results": ("result_size" in log.calls, "log each call's result or its size"),
        "idle servers": (log.has_catalog, "add a catalog"),
        "a cheaper way to load tools": (True, ""),
        "changes over time": (
            changes is not None and (changes.suite or not changes.few_days),
            "log two weeks of episodes with their times",
        ),
    }
    return (
        tuple(kind for kind, (has, _) in needs.items() if has),
        tuple(f"To find {kind}, {need}." for kind, (has, need) in needs.items() if not has),
    )


def _worth_showing(usage: Usage, table: pd.DataFrame) -> Iterator[pd.Series]:
    least = LEAST_SLIPS * np.count_nonzero(usage.success == 0)
    shown = table["found"] & (table["episodes"] >= least)
    # In a large log, a slight lean is beyond chance too.
    lean = table["reverse_tasks"] <= MOST_REVERSE * table["tasks"]
    shown &= lean | (table.get("basis", "reruns") != "reruns")
    return (row for _, row in table[shown].iterrows())


def _slip(usage: Usage, row: pd.Series) -> dict[str, Any]:
    failing = row["failing"]
    lost = failing[usage.success[failing] == 0]
    size = total(usage, lost if len(lost) else failing)
    return {
        "size": size,
        "unit": "failed episode" if len(lost) else "episode",
        "share": size.estimate / usage.n_episodes,
        "episodes": tuple(bad for bad, _ in row["pairs"]),
        "pairs": tuple(pair for pair in row["pairs"] if pair[1]),
        "p_value": row["p_value"],
    }


def _reverse(row: pd.Series) -> str:
    return f"the reverse happened in {f'{row.reverse_tasks:,}' if row['reverse_tasks'] else 'none'}"


def _confusions(usage: Usage, slips: Slips, setup: Setup) -> Iterator[Finding]:
    ids = pd.Index(usage.log.tools["id"])
    for row in _worth_showing(usage, slips.confusions):
        called, wanted = ids.get_indexer([row["called"], row["wanted"]])
        tasks = count(row["tasks"], "task")
        evidence = {
            "reruns": f"In {tasks}, a failing run called the first where a passing run called "
            f"the second; {_reverse(row)}.",
            "expected": f"In {tasks} that expect the second, a run called the first instead.",
            "recovery": f"In {tasks}, the first failed or returned nothing, and the second "
            "followed at once and worked. That is weaker evidence than reruns with outcomes.",
        }[row["basis"]]
        yield Finding(
            "confusion",
            f"The agent calls {code(row['called'])} where it needs {code(row['wanted'])}.",
            evidence,
            _tell_apart(usage, setup, called, wanted),
            tools=(row["called"], row["wanted"]),
            server=setup.server(called),
            **_slip(usage, row),
        )


def _tell_apart(usage: Usage, setup: Setup, called: int, wanted: int) -> Action:
    if not setup.is_known(called):
        return setup.instruction("There is no tool named {}. Use {}.", called, wanted)
    outcomes = usage.success[callers(usage, called) & usage.has_outcome]
    if len(outcomes) and not outcomes.any() and not setup.is_builtin(called):
        wrong = code(setup.spoken(called))
        advice = f"No passing run calls {wrong}. Hide it, rerun the tasks and compare."
        return setup.hide([called], advice)
    sentence = "Before you call this, check whether {} fits the request better."
    return setup.description([called], sentence, wanted)


def _skips(usage: Usage, slips: Slips, setup: Setup) -> Iterator[Finding]:
    ids = pd.Index(usage.log.tools["id"])
    for row in _worth_showing(usage, slips.skips):
        first, *others = row["before"]
        skipped, *before = ids.get_indexer([row["skipped"], *row["before"]])
        yield Finding(
            "skipped",
            f"Failing runs skip {code(row['skipped'])} before {code(first)}"
            + (f" and {count(len(others), 'other tool')}." if others else "."),
            f"In {count(row['tasks'], 'task')}, a passing run called it and a failing run went "
            f"straight on; {_reverse(row)}.",
            _call_first(usage, setup, skipped, before),
            tools=(row["skipped"], first),
            server=setup.server(skipped),
            **_slip(usage, row),
        )


def _call_first(usage: Usage, setup: Setup, skipped: int, before: list[int]) -> Action:
    """An order goes only to tools that seldom do without the step, since it binds every call."""
    calls, shape = usage.log.calls, (usage.n_episodes, len(usage.log.tools))
    episode, tool = calls.loc[calls["tool"].isin(before), ["episode", "tool"]].to_numpy().T
    used, passed = indicator(episode, tool, shape), (usage.success > 0).astype(float)
    bound = (passed * callers(usage, skipped)) @ used >= USUAL * (passed @ used)
    if tools := [tool for tool in before if bound[tool]][:MOST_EDITED]:
        order = "Call {} first, unless you already have its result."
        return setup.description(tools, order, skipped)
    reminder = "Before you call this, check whether the request needs {} first."
    return setup.description(before[:1], reminder, skipped)


def _off_catalog(usage: Usage, explained: set[str]) -> Iterator[Finding]:
    """All such names together, since a model seldom invents the same one twice."""
    tools, calls = usage.log.tools, usage.log.calls
    outside = (~tools["known"] & ~tools["id"].isin(explained)).to_numpy()
    calls = calls[outside[calls["tool"].to_numpy()]]
    episodes = np.unique(calls["episode"])
    if len(episodes) < TRIVIAL * usage.n_episodes or not recurs(usage, episodes):
        return
    names = tools["id"].take(calls["tool"].value_counts().index).tolist()
    yield Finding(
        "off_catalog",
        "The agent calls tools that are not in the catalog.",
        f"{count(len(calls), 'call')} in {in_tasks(usage, episodes)} went to "
        f"{count(len(names), 'such name')}: {listing(names)}.",
        Action(
            "Add those that exist to the catalog. For the rest, look for the name in your prompt, "
            "and answer such a call with the nearest real names."
        ),
        total(usage, episodes),
        "episode",
        len(episodes) / usage.n_episodes,
        tools=tuple(names[:MOST_OF_A_KIND]),
        episodes=examples(usage, episodes),
    )


def flags_of_findings(
    usage: Usage,
    judged: Usage,
    tests: ToolTests,
    errors: Callable[[], tuple[pd.DataFrame, CallCosts]],
    client: str | None,
) -> Flags:
    """The findings on the tools that fail the ``tests``, as the verdict's flags.

    ``errors`` gives `find`'s causes and costs. Few logs need them here, and they take time.
    """
    setup, ids = Setup(usage.log, client), pd.Index(usage.log.tools["id"])
    flags = [
        (found.tools[0], Flag("worse_outcome", f"{found.evidence} {found.action.text}"))
        for found in _worse_outcomes(judged, tests, setup)
    ]
    if tests.failing:
        causes, costs = errors()
        causes = causes[causes["tool"].isin(ids[list(tests.failing)])]
        first: dict[str, Finding] = {}
        for found in error_findings(usage, causes, costs, tests.failing, setup):
            first.setdefault(found.tools[0], found)
        flags += [(tool, Flag("frequent_errors", found.text)) for tool, found in first.items()]
    by_tool: dict[int, tuple[Flag, ...]] = {}
    for tool, flag in flags:
        row = int(ids.get_loc(tool))
        by_tool[row] = (*by_tool.get(row, ()), flag)
    return Flags(by_tool, tests.note)


def _worse_outcomes(usage: Usage, tests: ToolTests, setup: Setup) -> Iterator[Finding]:
    for harm in tests.harms:
        tool, called = harm.tool, callers(usage, harm.tool)
        lost = np.flatnonzero(called & (usage.success == 0))
        # Only the failures beyond those of like runs go with the tool.
        excess = np.full(len(lost), min(harm.failures / max(len(lost), 1), 1))
        size = total(usage, lost, excess)
        yield Finding(
            "worse_outcome",
            f"Runs that call {code(usage.ids[tool])} do worse.",
            harm.evidence,
            Action(harm.advice),
            size,
            "failed episode",
            size.estimate / usage.n_episodes,
            tools=(usage.ids[tool],),
            server=setup.server(tool),
            episodes=examples(usage, lost if len(lost) else np.flatnonzero(called)),
        )


def _changes(usage: Usage, changes: Changes | None, rising: Mapping[int, str]) -> Iterator[Finding]:
    """The latest change, and tools that are rising apart from it. A client's own do not count."""
    tools = usage.log.tools
    ids, moved = pd.Index(tools["id"]), []
    if changes and changes.found:
        change = changes.found[-1]
        moves = change.moves.assign(move=(change.moves["after"] - change.moves["before"]).abs())
        moves = moves[~moves["id"].isin(ids[tools["builtin"]]) & (moves["move"] >= LEAST_MOVE)]
        moves = moves.sort_values("move", ascending=False, kind="stable")
        if moved := moves["id"].tolist():
            lead, after = moves.iloc[0], (usage.log.episodes["time"] >= change.time).to_numpy()
            rose, called = lead["after"] > lead["before"], callers(usage, ids.get_loc(lead["id"]))
            shown = np.flatnonzero(called & (after == rose))
            excess = lead["move"] * after.sum() / max(len(shown), 1)
            size = total(usage, shown, np.full(len(shown), excess))
            yield Finding(
                "change",
                f"The use of {code(lead['id'])} {'rose' if rose else 'fell'} on {change.when}.",
                f"It went from {percent(lead['before'])} to {percent(lead['after'])} of "
                f"{usage.evidence.scope.unit}s."
                + f" {listing(moved[1:])} moved with it."
                * (len(moved) > 1),
                Action(
                    "Find what was deployed then. If it was meant, choose your tools from the "
                    "episodes since, as the Drift tab of Compare does."
                ),
                size,
                "episode",
                size.estimate / usage.n_episodes,
                tools=tuple(moved),
                server=tools["server"].iloc[ids.get_loc(lead["id"])] or None,
                episodes=examples(usage, shown if rose else shown[::-1]),
                p_value=change.p_value,
            )
    for tool, sentence in rising.items():
        episodes = np.flatnonzero(callers(usage, tool))
        share = len(episodes) / usage.n_episodes
        if ids[tool] not in moved and not usage.builtin[tool] and share >= TRIVIAL / 10:
            yield Finding(
                "change",
                f"{code(ids[tool])} is in growing use.",
                sentence,
                Action(
                    "Pin it if the verdict does not keep it, since older episodes may outvote it."
                ),
                total(usage, episodes),
                "episode",
                share,
                tools=(ids[tool],),
                server=tools["server"].iloc[tool] or None,
                episodes=examples(usage, episodes[::-1]),
            )
