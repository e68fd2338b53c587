"""Keep, defer, drop or unknown for each tool, with how sure that is."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats
from sac_analysis.bill.savings import Pricing, Saving
from sac_analysis.errors import SacError
from sac_analysis.features.evidence import Scope
from sac_analysis.features.spread import Spread, verdict_spreads
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval, upper_limit
from sac_analysis.selection.coverage import held_out_coverage
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.sweep import Sweep
from sac_analysis.settings import Settings, changed
from sac_analysis.verdict.off_catalog import OffCatalog
from sac_analysis.verdict.reasons import reasons
from sac_analysis.verdict.unused import MAY_BE_IN_USE, Doubt, Unused
from sac_analysis.words import code, listing

if TYPE_CHECKING:
    from sac_analysis.diagnostics.runs.flags import Flags

VERDICTS = ("keep", "defer", "unknown", "drop")
_EXPORTED = ["id", "server", "name", "verdict", "reason", "calls", "tasks", "tokens", "flags"]


@dataclass(frozen=True)
class Basis:
    """The log that a verdict rests on."""

    name: str
    fingerprint: str
    episodes: int
    tasks: int
    episodes_without_calls: int
    has_catalog: bool
    simplified: bool  # the log is large, so the model ignored the requests
    success_at: float
    success_rule: str
    outcome: Interval | None  # the weighted mean reward
    outcome_tasks: int
    outcome_note: str  # how tools were tested against outcomes


@dataclass(frozen=True, eq=False)
class NextDrop:
    tools: Bools
    risk: float  # the setting that would do, given the answers
    answers: tuple[str, ...]  # the settings that the user would have to switch on


@dataclass(frozen=True, eq=False)
class Verdict:
    """``table`` has a row for each known tool, in catalog order.

    Its columns are id, verdict, reason, flags (names), notes (their sentences), those of
    `tool_facts`, and, once resampled, selection_probability.
    """

    table: pd.DataFrame
    keep: KeepSet
    drop_risk: float  # upper limit on the share of new tasks that would call a dropped tool
    touched: float | None  # under a hard cut, the share of held-out tasks that it touches
    unused: Unused
    off_catalog: OffCatalog
    pricing: Pricing
    savings: tuple[Saving, ...]
    basis: Basis
    scope: Scope
    settings: Settings
    spread: dict[str, dict[str, Spread]]  # for a later check
    warnings: tuple[str, ...] = ()
    stability: str = ""  # a clause on whether another log would give this list, once resampled

    @property
    def client(self) -> str | None:
        return self.pricing.bill.client

    @property
    def coverage(self) -> Interval:
        return self.keep.coverage

    @property
    def reachable(self) -> bool:
        """Whether any fixed list reaches the coverage target."""
        return self.keep.best_coverage >= self.keep.target - 1e-9

    @property
    def counts(self) -> dict[str, int]:
        found = self.table["verdict"].value_counts()
        return {verdict: int(found.get(verdict, 0)) for verdict in VERDICTS}

    def ids(self, *verdicts: str) -> list[str]:
        return self.table.loc[self.table["verdict"].isin(verdicts), "id"].tolist()

    @property
    def servers(self) -> pd.DataFrame:
        """Totals for each server: tools by verdict, calls and tokens."""
        marks = {verdict: self.table["verdict"] == verdict for verdict in VERDICTS}
        columns = self.table[["server", "calls", "tokens"]].assign(tools=1, **marks)
        totals = columns.groupby("server", as_index=False).sum(min_count=1)
        return totals[["server", "tools", *VERDICTS, "calls", "tokens"]]

    def summary(self) -> dict[str, Any]:
        """What ``sac analyze --json`` prints, and ``sac check`` reads."""
        saving, names = self.savings[0], self.off_catalog.table
        measured = saving.unit == "tokens"
        extra = [name for name in ("selection_probability",) if name in self.table]
        return {
            "counts": self.counts,
            "coverage": self.coverage,
            "coverage_target": self.keep.target,
            "coverage_target_reachable": self.reachable,
            "coverage_tasks": self.keep.tasks,
            "drop_risk": self.drop_risk,
            "risk": self.settings.risk,
            "scope": self.scope,
            "more_tasks_needed": self.more_tasks,
            "tokens": {
                "before": saving.before if measured else None,
                "after": saving.after if measured else None,
            },
            "client": self.client,
            "savings": self.savings,
            "lambda": self.keep.lam,
            "warnings": self.warnings,
            "log": self.basis,
            "spread": self.spread,
            "settings": changed(self.settings),
            "off_catalog": dict(zip(names["id"], names["calls"].tolist(), strict=True)),
            "servers": self.servers,
            "tools": self.table[_EXPORTED + extra],
        }

    def held_by(self, *doubts: Doubt) -> Bools:
        """Which tools are unknown for one of these reasons, among others."""
        return self.unused.has(*doubts) & (self.table["verdict"] == "unknown").to_numpy()

    @property
    def next_drop(self) -> NextDrop | None:
        """The unknown tools that are nearest to being dropped, with what that would take.

        Answers about the log come free, so a higher risk is asked for only where they do not do.
        """
        unused, risk = self.unused, self.settings.risk
        waiting = self.held_by(*Doubt) & ~unused.has(*MAY_BE_IN_USE)
        if not waiting.any():
            return None
        least = float(unused.task_bound[waiting].min())
        risk = risk if least <= risk else min(math.ceil(1000 * least + 1e-6) / 1000, 1)
        tools = waiting & (unused.task_bound <= risk)
        answers = {
            "offered_throughout": unused.has(Doubt.MAYBE_NEW)[tools].any(),
            "same_users": unused.users.bound[tools].max() > risk,
            "typical": ((unused.weeks.bound > risk) | unused.has(Doubt.SHORT))[tools].any(),
        }
        return NextDrop(tools, risk, tuple(name for name in answers if answers[name]))

    @property
    def more_tasks(self) -> int:
        """At least about this many more tasks would settle the tools that thin evidence holds."""
        thin = self.held_by(Doubt.THIN)
        if not thin.any():
            return 0
        idle = self.unused.idle_server[thin].all()
        levels = [self.unused.servers] + [self.unused.tools] * (not idle)
        return max(level.more_tasks_for(self.settings.risk) for level in levels)


def decide(
    usage: Usage,
    sweep: Sweep,
    keep: KeepSet,
    facts: pd.DataFrame,
    unused: Unused,
    off_catalog: OffCatalog,
    flags: Flags,
    rising: Mapping[int, str],
    pricing: Pricing,
    settings: Settings,
) -> Verdict:
    kept = np.zeros(usage.n_tools, dtype=bool)
    kept[keep.tools] = True
    dropped = unused.droppable & ~kept
    drop_risk, touched = unused.bound(dropped), None
    if settings.hard_cut:
        dropped = ~kept & ~unused.has(*MAY_BE_IN_USE)
        touched, drop_risk = _hard_cut_risk(usage, sweep, keep, settings)
    verdicts = np.select([kept, dropped, usage.called], ["keep", "drop", "defer"], "unknown")
    table = facts.assign(verdict=verdicts, **_flag_columns(kept, flags, rising))
    table["reason"] = reasons(table, keep, unused, off_catalog, usage.evidence.scope)
    first = ["id", "verdict", "reason", "calls", "tasks", "tokens", "flags"]
    table = table[[*first, *table.columns.difference(first, sort=False)]]
    return Verdict(
        table=table,
        keep=keep,
        drop_risk=drop_risk,
        touched=touched,
        unused=unused,
        off_catalog=off_catalog,
        pricing=pricing,
        savings=pricing.savings(table),
        basis=_basis(usage, sweep, flags),
        scope=usage.evidence.scope,
        settings=settings,
        spread=verdict_spreads(usage, kept),
        warnings=_filter_warnings(usage, dropped),
    )


def with_stability(verdict: Verdict, probability: Floats, clause: str) -> Verdict:
    table = verdict.table.assign(selection_probability=probability)
    return replace(verdict, table=table, stability=clause)


def with_earlier_use(verdict: Verdict, called: Bools) -> Verdict:
    """The verdict on a recent period, deferring what was ``called`` only before it."""
    table = verdict.table.copy()
    earlier = called & table["verdict"].isin(["drop", "unknown"]).to_numpy()
    table.loc[earlier, ["verdict", "reason"]] = ["defer", "Called only before the change."]
    risk = verdict.unused.bound((table["verdict"] == "drop").to_numpy())
    return replace(verdict, table=table, drop_risk=risk, savings=verdict.pricing.savings(table))


def with_cut_warnings(
    verdict: Verdict, pairs: list[tuple[int, int]], substitutes: list[tuple[int, int]]
) -> Verdict:
    """Say where a hard cut splits tools that work together, or removes both stand-ins."""
    dropped = (verdict.table["verdict"] == "drop").to_numpy()
    ids = verdict.table["id"]
    warnings = [
        f"This cut separates {code(ids[i])} from {code(ids[j])}, which only pay off together. "
        "Pin both, or raise the budget."
        for i, j in pairs
        if dropped[i] != dropped[j]
    ] + [
        f"This cut removes both {code(ids[i])} and {code(ids[j])}, which stand in for each other. "
        "Pin one of them."
        for i, j in substitutes
        if dropped[i] and dropped[j]
    ]
    return replace(verdict, warnings=(*verdict.warnings, *warnings))


def _filter_warnings(usage: Usage, dropped: Bools) -> tuple[str, ...]:
    if not usage.log.filters:
        return ()
    named = " and ".join(
        code(f"{label}={' or '.join(values)}") for label, values in usage.log.filters
    )
    warning = f"This verdict is only for runs that match the filter {named}."
    if used := [tool for tool in usage.ids[dropped] if tool in usage.log.filtered_out]:
        warning += f" Episodes that it leaves out do call {listing(used)}, which this drops."
    return (warning,)


def _hard_cut_risk(
    usage: Usage, sweep: Sweep, keep: KeepSet, settings: Settings
) -> tuple[float, float]:
    """The share of held-out tasks with any run that the cut touches, and its upper limit."""
    if settings.max_tools is None and settings.max_tokens is None:
        raise SacError("A hard cut needs a budget: set the most tools or the most tokens to keep.")
    coverage = held_out_coverage(usage, sweep, keep.pinned, episodes=usage.counted)
    by_task, *others = coverage.curves
    missed = by_task.tested & (by_task.needed > keep.size)
    if usage.evidence.suite:
        missed = usage.episodes_of(usage.tasks_in(missed))
    touched = usage.share(missed, by_task.tested).estimate
    size = usage.sample_size(missed, by_task.tested)
    limits = [1 - other.at(keep.size).low for other in others] + [float(coverage.short)]
    return touched, max([float(upper_limit(touched * size, size)), *limits])


def _flag_columns(kept: Bools, flags: Flags, rising: Mapping[int, str]) -> dict[str, list[Any]]:
    found: dict[int, list[tuple[str, str]]]
    found = {tool: [(f.name, f.sentence) for f in own] for tool, own in flags.by_tool.items()}
    for tool, sentence in rising.items():
        if not kept[tool]:
            found.setdefault(tool, []).append(("rising", sentence))
    marks = [found.get(tool, ()) for tool in range(len(kept))]
    return {
        "flags": [[name for name, _ in own] for own in marks],
        "notes": [" ".join(sentence for _, sentence in own) for own in marks],
    }


def _basis(usage: Usage, sweep: Sweep, flags: Flags) -> Basis:
    rewards = usage.task_rewards
    return Basis(
        name=usage.log.name,
        fingerprint=usage.log.fingerprint,
        episodes=usage.n_episodes,
        tasks=usage.n_tasks,
        episodes_without_calls=int((~usage.counted).sum()),
        has_catalog=usage.log.has_catalog,
        simplified=sweep.simplified,
        success_at=usage.success_at,
        success_rule=usage.success_rule,
        outcome=usage.mean(usage.reward, usage.has_outcome) if len(rewards) else None,
        outcome_tasks=len(rewards),
        outcome_note=flags.note,
    )
