"""What an export will really do in its client, as sentences."""

from __future__ import annotations

from collections.abc import Sequence

from sac_analysis.verdict.savings import ALREADY_DEFERS, CAN_DEFER, Saving, saving_for
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import count, number, percent


def effect(verdict: Verdict, client: str, spared: Sequence[str]) -> list[str]:
    table = verdict.table
    table = table.assign(verdict=table["verdict"].mask(table["id"].isin(spared), "keep"))
    saving = saving_for(table, client)
    dropped = int((table["verdict"] == "drop").sum())
    waiting = int(table["verdict"].isin(["defer", "unknown"]).sum())
    deferred = waiting if saving.kind == CAN_DEFER else 0
    if not dropped and not deferred:
        found = ["This export changes nothing: it removes no tool and defers none."]
    else:
        found = [_saved(saving, dropped, deferred)]
    if deferred:
        found.append("The search tool, and each tool that it finds, add to that.")
    elif saving.kind == ALREADY_DEFERS:
        found.append(
            "By default this client loads MCP tools on demand, so an unused one costs its name at "
            "most, and keep and defer need no rule."
        )
    elif waiting:
        found.append(
            f"This target cannot defer, so {count(waiting, 'deferred or unknown tool')} must stay "
            "loaded."
        )
    if verdict.touched is not None and dropped:
        found.append(f"This hard cut touches {percent(verdict.touched)} of tasks, which may fail.")
    return [*found, *verdict.warnings]


def _saved(saving: Saving, dropped: int, deferred: int) -> str:
    what = "definition tokens (estimated)" if saving.unit == "tokens" else "tools"
    done = [("removes", dropped), ("defers", deferred)]
    return (
        f"It {' and '.join(f'{verb} ' + count(n, 'tool') for verb, n in done if n)}. A request "
        f"then starts with {number(saving.after)} {what} instead of {number(saving.before)}"
        + (f": {percent(saving.share)} fewer." if saving.share > 0 else ", which saves nothing.")
    )
