"""Is the set of tools changing? Which tools rose and fell, and when."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Ints
from sac_analysis.diagnostics.drift_changes import Break, find_breaks
from sac_analysis.diagnostics.drift_online import Online
from sac_analysis.diagnostics.drift_timeline import Timeline
from sac_analysis.features.usage import Usage, largest_first

MOST_TASKS = 20_000
MOST_LINES, POINTS, LEAST_POINT = 6, 16, 25


@dataclass(frozen=True, eq=False)
class Change:
    time: pd.Timestamp  # of the first task after it
    when: str  # that, in words
    position: float  # the share of the tasks that came before
    p_value: float
    moves: pd.DataFrame  # id, before, after: shares of tasks between this change and its neighbours

    @property
    def rose(self) -> list[str]:
        return self.moves.loc[self.moves["after"] > self.moves["before"], "id"].tolist()

    @property
    def fell(self) -> list[str]:
        return self.moves.loc[self.moves["after"] < self.moves["before"], "id"].tolist()


@dataclass(frozen=True, eq=False)
class Changes:
    found: list[Change]  # in time order
    shares: pd.DataFrame  # by time; a column for each tool that moved most, else the busiest
    span: tuple[str, str]  # the first and the last time, in words
    tasks: int
    tasks_tested: int  # fewer where sampled


@dataclass(frozen=True, eq=False)
class Drift:
    changes: Changes
    online: Online | None  # None without enough good episodes

    def summary(self) -> dict[str, Any]:
        keys = ("time", "position", "p_value", "rose", "fell")
        online = self.online
        return {
            "tasks": self.changes.tasks,
            "tasks_tested": self.changes.tasks_tested,
            "changes": [{key: getattr(c, key) for key in keys} for c in self.changes.found],
            "variation": online and online.variation,
            "variation_shuffled": online and online.shuffled_variation,
            "regret": online and online.regret[-1],
            "regret_shuffled": online and online.shuffled_regret[-1],
        }


def find_changes(usage: Usage, line: Timeline, seed: int) -> Changes:
    breaks = find_breaks(line, seed)
    edges = [0, *(b.row for b in breaks), len(line)]
    found = [_change(usage, line, b, edges[i], edges[i + 2]) for i, b in enumerate(breaks)]
    tools = _charted(line, breaks)
    shares = _shares_over_time(line, tools, edges).set_axis(usage.ids[tools], axis="columns")
    return Changes(found, shares, (line.when(0), line.when(-1)), line.tasks, len(line))


def _change(usage: Usage, line: Timeline, found: Break, start: int, end: int) -> Change:
    row, used = found.row, line.used[:, found.tools]
    shares = {"before": used[start:row].mean(axis=0), "after": used[row:end].mean(axis=0)}
    moves = pd.DataFrame({"id": usage.ids[found.tools], **shares})
    return Change(line.times[row], line.when(row), row / len(line), found.p_value, moves)


def _charted(line: Timeline, breaks: list[Break]) -> Ints:
    """The clearest tool of each change, the latest first; then the second of each, and so on."""
    if not breaks:
        return largest_first(line.used.sum(axis=0), MOST_LINES - 2)
    tools = np.concatenate([b.tools for b in reversed(breaks)])
    ranks = np.concatenate([np.arange(len(b.tools)) for b in reversed(breaks)])
    return pd.unique(tools[np.argsort(ranks, kind="stable")])[:MOST_LINES]


def _shares_over_time(line: Timeline, tools: Ints, edges: list[int]) -> pd.DataFrame:
    """In groups of about as many tasks each, none of which straddles a change."""
    size, used = max(min(LEAST_POINT, len(line) // 4), len(line) // POINTS), line.used[:, tools]
    groups = [
        rows
        for start, end in pairwise(edges)
        for rows in np.array_split(np.arange(start, end), max((end - start) // size, 1))
    ]
    middles = line.times[[rows[len(rows) // 2] for rows in groups]]
    return pd.DataFrame([used[rows].mean(axis=0) for rows in groups], middles)
