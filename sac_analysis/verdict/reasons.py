"""What the log says of each tool, and one plain reason for its verdict."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.errors import Lacks
from sac_analysis.features.evidence import Scope
from sac_analysis.features.incidence import indicator, row_of_entries
from sac_analysis.features.usage import Usage
from sac_analysis.selection.keep import KeepSet, definition_tokens
from sac_analysis.verdict.off_catalog import OffCatalog
from sac_analysis.verdict.unused import Doubt, Unused
from sac_analysis.words import code, count

_FROM_CATALOG = ["id", "server", "name", "logged_name", "description", "definition", "builtin"]


def tool_facts(usage: Usage) -> pd.DataFrame:
    """A row for each known tool, in catalog order. ``errors`` is NaN where the log never says."""
    size, episode = usage.n_tools, row_of_entries(usage.used)
    tool, error = (usage.log.calls[name].to_numpy() for name in ("tool", "error"))
    by_task = indicator(usage.task[episode], usage.used.indices, (usage.n_tasks, size))
    times = usage.log.episodes["time"]
    latest = np.full(size, -1)
    timed = times.notna().to_numpy()[episode]
    np.maximum.at(latest, usage.used.indices[timed], episode[timed])  # episodes are in time order
    errors = np.bincount(tool[error == 1], minlength=size)[:size]
    return usage.tools[_FROM_CATALOG].assign(
        calls=np.bincount(tool, minlength=size)[:size],
        tasks=np.bincount(by_task.indices, minlength=size),
        episodes=np.bincount(usage.used.indices, minlength=size),
        errors=np.nan if np.isnan(error).all() else errors,
        last_used=times.array.take(latest, allow_fill=True),
        tokens=definition_tokens(usage),
        offered_share=usage.offered_share,
    )


def tool_index(usage: Usage, tool: str) -> int:
    found = np.flatnonzero(usage.ids == tool)
    if not len(found):
        raise Lacks(f"{code(tool)} is not a catalog tool of this log, so it has no evidence here.")
    return int(found[0])


def reasons(
    table: pd.DataFrame, keep: KeepSet, unused: Unused, off_catalog: OffCatalog, scope: Scope
) -> list[str]:
    """A sentence for each row. It counts a suite's tasks, or traffic's episodes."""
    facts = table[["verdict", "builtin"]].assign(
        pinned=np.isin(np.arange(len(table)), keep.pinned),
        used=table[f"{scope.unit}s"],
        offered=unused.offered.round(),
        doubt=unused.doubt,
        droppable=unused.droppable,
        idle=unused.idle_server,
        namesake=pd.Series(off_catalog.namesakes, dtype="str"),
    )
    # Most tools share their reason with many others, so each is written once.
    kind = facts.groupby(list(facts), dropna=False, sort=False).ngroup()
    written = [_reason(tool, scope.unit) for tool in facts[~kind.duplicated()].itertuples()]
    return [written[index] for index in kind]


def _reason(tool: Any, unit: str) -> str:
    if tool.builtin:
        return "Built into the client, which always loads it."
    if tool.pinned:
        return "Pinned by you."
    offered = count(tool.offered, unit)
    if tool.used:
        # A log may state the offer of only some episodes.
        use = f"{tool.used:,} of {offered}" if tool.used <= tool.offered else count(tool.used, unit)
        return (
            f"Called in {use}"
            + {
                "keep": ".",
                "drop": ", but outside the budget that you made a hard cut.",
                "defer": "; good runs need others more.",
            }[tool.verdict]
        )
    if tool.droppable:
        return f"Never called in {offered}{', nor was anything on its server' * tool.idle}."
    if tool.verdict == "drop":
        return "Never called, and outside the budget that you made a hard cut."
    return {
        Doubt.UNREADABLE: "Some calls could not be read, and may have been this one.",
        Doubt.MENTIONED: "Named in another call's arguments, so it may be used through that tool.",
        Doubt.NAMESAKE: f"Never called by this id, but {code(tool.namesake)} was, and may be it.",
        Doubt.UNSCANNED: "Joined the catalog after the import, so calls through other tools would "
        "not show. Import the source again with this catalog.",
        Doubt.OFF_CATALOG: "Never called by this id, but many calls match no catalog tool, and "
        "some may be this one.",
        Doubt.SHORT: "Never called, but on offer to under a week of traffic.",
        Doubt.THIN: "Never called, but the log has too few tasks to be sure.",
        Doubt.MAYBE_NEW: "Its whole server is idle, and nothing shows that it was on offer.",
        Doubt.SELDOM_OFFERED: f"Never called, but on offer in only {offered}, too few to be sure.",
        Doubt.NEW_USERS: "Never called, but each user has tools of their own, as a new one may.",
        Doubt.NEW_WEEKS: "Never called, but each week brings tools of its own, as the next may.",
    }[tool.doubt]
