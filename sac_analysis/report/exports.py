"""The verdict as a file: a table, JSON, a document, or a client's config with what it saves."""

from __future__ import annotations

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sac_analysis.bill.savings import Saving
from sac_analysis.clients.client import (
    ALREADY_DEFERS,
    CAN_DEFER,
    Client,
    Draft,
    Loading,
    Plan,
    Tool,
)
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.errors import SacError
from sac_analysis.findings.loading import if_larger
from sac_analysis.report.markdown import document
from sac_analysis.report.pages.verdict import verdict_section
from sac_analysis.report.plain import to_json
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import code, count, listing, money, number, percent, unmarked

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_TEXT_COLUMNS = ["id", "server", "name", "verdict", "reason", "flags", "notes"]


@dataclass(frozen=True)
class Export:
    """A file's text, and what to tell whoever gets it."""

    text: str
    file_name: str
    language: str
    where: str  # a sentence on where the text goes
    notes: tuple[str, ...]  # what this client will save, then what it cannot express


@dataclass(frozen=True)
class Report:
    """An export for people or programs to read, which configures no client."""

    title: str
    file_name: str
    language: str
    where: str
    write: Callable[[Verdict], Draft]


def _spreadsheet(verdict: Verdict) -> Draft:
    table = verdict.summary()["tools"].assign(
        reason=verdict.table["reason"].map(unmarked),
        tokens=verdict.table["tokens"].round().astype("Int64"),
        flags=verdict.table["flags"].map(" ".join),
        notes=verdict.table["notes"].map(unmarked),
    )
    guarded = 0
    for column in _TEXT_COLUMNS:
        risky = table[column].str.match(_FORMULA)
        table[column] = table[column].mask(risky, "'" + table[column])
        guarded += risky.sum()
    note = (
        f"An apostrophe was put before {count(guarded, 'cell')} that a spreadsheet would run as a "
        "formula. The json export has the exact names."
    )
    text = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    return Draft(text, [note] if guarded else [])


_TARGETS: dict[str, Report | Client] = {
    "csv": Report(
        "CSV",
        "sac-verdict.csv",
        "csv",
        "Open this in a spreadsheet: it has a row for each tool, with its verdict and the reason.",
        _spreadsheet,
    ),
    "json": Report(
        "JSON",
        "sac-verdict.json",
        "json",
        "Keep this with your agent's code: `sac check` holds later logs against it.",
        lambda verdict: Draft(to_json(verdict.summary())),
    ),
    "markdown": Report(
        "Markdown",
        "sac-verdict.md",
        "markdown",
        "Paste this into the pull request or ticket that makes the cut.",
        lambda verdict: Draft(document({"Verdict": verdict_section(verdict)})),
    ),
    **CLIENTS,
}
TARGETS = {name: target.title for name, target in _TARGETS.items()}


def target_named(name: str) -> Report | Client:
    if name not in _TARGETS:
        raise SacError(f"{code(name)} is not a target. Choose from {listing(list(TARGETS), 99)}.")
    return _TARGETS[name]


def export(verdict: Verdict, target: str) -> Export:
    """Write a verdict for a target.

    Args:
        verdict: What to keep, defer and drop.
        target: One of `TARGETS`.

    Raises:
        Lacks: The target cannot hold this verdict without losing a tool.
    """
    chosen = target_named(target)
    if isinstance(chosen, Client):
        draft = chosen.write(_plan(verdict))
        notes = (*_effect(verdict, target, draft.spared), *draft.notes)
    else:
        draft = chosen.write(verdict)
        notes = (*verdict.warnings, *draft.notes)
    text = draft.text.removesuffix("\n") + "\n"
    return Export(text, chosen.file_name, chosen.language, chosen.where, notes)


def _plan(verdict: Verdict) -> Plan:
    tools = verdict.table[list(Tool._fields)].itertuples(index=False)
    working = verdict.off_catalog.working[["id", "server", "name"]].itertuples(index=False)
    return Plan([Tool(*row) for row in tools], [Tool(*row) for row in working])


def _effect(verdict: Verdict, client: str, spared: Sequence[str]) -> list[str]:
    """What a config will do in its client, as sentences."""
    table = verdict.table
    table = table.assign(verdict=table["verdict"].mask(table["id"].isin(spared), "keep"))
    saving = verdict.pricing.in_client(table, client)
    dropped = int((table["verdict"] == "drop").sum())
    waiting = int(table["verdict"].isin(["defer", "unknown"]).sum())
    deferred = waiting if saving.kind == CAN_DEFER else 0
    if not dropped and not deferred:
        found = ["This export changes nothing: it removes no tool and defers none."]
    else:
        found = [_saved(saving, dropped, deferred)]
    if saving.kind == ALREADY_DEFERS:
        found.append(
            "This client loads MCP tools on demand, so keep and defer need no rule, and a drop "
            "mainly keeps a tool out of the model's searches."
        )
        upfront = verdict.pricing.saving(table, Loading())
        if upfront.unit == "tokens" and upfront.share > 0:
            found.append(
                f"If {CLIENTS[client].loading.unless}, whole definitions are loaded, and this "
                f"saves about {count(upfront.before - upfront.after, 'token')} a request."
            )
    elif waiting and not deferred:
        found.append(
            f"This target cannot defer, so {count(waiting, 'deferred or unknown tool')} must stay "
            "loaded."
        )
    if verdict.touched is not None and dropped:
        found.append(f"This hard cut touches {percent(verdict.touched)} of tasks, which may fail.")
    return [*found, *verdict.warnings]


def _saved(saving: Saving, dropped: int, deferred: int) -> str:
    done = [("removes", dropped), ("defers", deferred)]
    change = " and ".join(f"{verb} {count(n, 'tool')}" for verb, n in done if n)
    if saving.after == saving.before:
        return f"It {change}. A request stays the same size, so this saves nothing."
    what = "tokens (estimated)" if saving.unit == "tokens" else "tools"
    if saving.unit == "tokens" and not saving.fixed:
        what = f"definition {what}"
    before, after = (
        money(1000 * c, saving.currency) for c in (saving.cost_before, saving.cost_after)
    )
    share = f"{percent(abs(saving.cost_share))} {'more' if saving.cost_share < 0 else 'less'}"
    cost = f"{after} instead of {before}, {share}" if after != before else f"{before} still"
    if saving.searches >= 0.005:
        cost += f", with {number(round(saving.searches, 2))} more searches an episode"
    larger = if_larger(saving.share_if_larger)
    own = f", of which prompts and built-in tools are about {number(saving.fixed)}"
    return (
        f"It {change}. 1,000 episodes then cost about {cost}. {larger}{' ' * bool(larger)}"
        f"A request starts with {number(saving.after)} {what} instead of {number(saving.before)}"
        f"{own * bool(saving.fixed)}."
    )
