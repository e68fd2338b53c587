"""What the log says of each tool, and one plain reason for its verdict."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sac_analysis.errors import Lacks
from sac_analysis.features.usage import Usage, indicator, row_of_entries
from sac_analysis.selection.keep import KeepSet, definition_tokens
from sac_analysis.verdict.off_catalog import OffCatalog
from sac_analysis.verdict.unused import Doubt, Unused
from sac_analysis.words import code, count

EXAMPLES = 5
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


def example_requests(usage: Usage, tool: int) -> pd.DataFrame:
    """The latest distinct requests that led to this tool, with their outcomes."""
    episodes = row_of_entries(usage.used)[usage.used.indices == tool][::-1][:1000]
    rows = usage.log.episodes.iloc[episodes]
    rows = rows[rows["task_text"] != ""].drop_duplicates("task_text")
    return rows[["task_text", "id", "reward"]].head(EXAMPLES)


def reasons(table: pd.DataFrame, keep: KeepSet, unused: Unused, stray: OffCatalog) -> list[str]:
    total, pinned = int(unused.tools.tasks), set(keep.pinned.tolist())
    rows = zip(table["verdict"], table["tasks"].tolist(), table["builtin"].tolist(), strict=True)
    written: dict[tuple[object, ...], str] = {}  # most tools share their reason with many others
    found = []
    for tool, (verdict, tasks, builtin) in enumerate(rows):
        if builtin:
            found.append("Built into the client, which always loads it.")
        elif tool in pinned:
            found.append("Pinned by you.")
        elif tasks:
            found.append(_called(verdict, tasks, total))
        else:
            facts = (unused.doubt, unused.offered_tasks, unused.idle_server)
            key = (verdict, stray.namesakes.get(tool), *(fact[tool] for fact in facts))
            if key not in written:
                written[key] = _never_called(tool, verdict, unused, stray)
            found.append(written[key])
    return found


def _called(verdict: str, tasks: int, total: int) -> str:
    use = f"Called in {tasks:,} of {count(total, 'task')}"
    if verdict == "keep":
        return f"{use}."
    if verdict == "drop":
        return f"{use}, but outside the budget that you made a hard cut."
    return f"{use}; good runs need others more."


def _never_called(tool: int, verdict: str, unused: Unused, stray: OffCatalog) -> str:
    doubt = unused.doubt[tool]
    if unused.droppable[tool]:
        server = ", nor was anything on its server" if unused.idle_server[tool] else ""
        return f"Never called in {count(unused.offered_tasks[tool], 'task')}{server}."
    if verdict == "drop":
        return "Never called, and outside the budget that you made a hard cut."
    if doubt == Doubt.NAMESAKE:
        return f"Never called by this id, but {code(stray.namesakes[tool])} was, and may be it."
    if doubt == Doubt.THIN:
        return f"Never called, but too few tasks ({unused.tools.tasks:,.0f}) to be sure."
    if doubt == Doubt.SELDOM_OFFERED:
        offered = count(unused.offered_tasks[tool], "task")
        return f"Never called, but on offer in only {offered}; it takes {unused.tasks_to_offer:,}."
    return {
        Doubt.MENTIONED: "Named in another call's arguments, so it may be used through that tool.",
        Doubt.UNSCANNED: "Joined the catalog after the import, so calls through other tools would "
        "not show. Import the source again with this catalog.",
        Doubt.OFF_CATALOG: "Never called by this id, but many calls match no catalog tool, and "
        "some may be this one.",
        Doubt.MAYBE_NEW: "Its whole server is idle, and nothing shows that it was on offer.",
    }[doubt]
