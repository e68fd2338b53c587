"""What the log itself says of each tool, before any model."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sac_analysis.errors import Lacks
from sac_analysis.features.usage import Usage, indicator, row_of_entries
from sac_analysis.selection.keep import definition_tokens
from sac_analysis.words import code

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
