"""Tasks in time order, and the tools whose use has risen lately."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import bdtrc

from sac_analysis.arrays import Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL
from sac_analysis.logs.log import Log
from sac_analysis.words import code, count, percent

FEWEST_TASKS = 20
LATELY = (0.02, 0.05, 0.1, 0.2, 0.4)  # shares of the tasks, counted from the end
LEAST_SHARE, LEAST_RISE = 0.005, 2  # a smaller rise would not change what to keep


@dataclass(frozen=True, eq=False)
class Timeline:
    """One run of each task, drawn at random, so that rows are independent.

    Always drawing the first would miss a change between reruns of a fixed set of tasks.
    """

    episodes: Ints  # (n,) in time order
    times: pd.DatetimeIndex  # (n,)
    used: csr_array  # (n, M) 0/1
    tasks: int  # that have a time and a call; more than n where sampled

    def __len__(self) -> int:
        return len(self.episodes)

    def first_at(self, rows: Ints) -> Ints:
        """For each row, the first with the same time: nothing says how those are ordered."""
        return np.asarray(self.times.searchsorted(self.times[rows]))

    def when(self, row: int) -> str:
        """A row's time, as exactly as the log's length calls for."""
        time, short = self.times[row], self.times[-1] - self.times[0] < pd.Timedelta(days=7)
        return f"{time.day} {time:%b %Y}" + (f", {time:%H:%M} UTC" if short else "")


def spans_time(log: Log) -> bool:
    """At a glance: without this, there is no timeline."""
    times = log.episodes["time"]
    return bool(times.count() >= FEWEST_TASKS and times.min() < times.max())


def timeline(usage: Usage, seed: int, most_tasks: int | None = None) -> Timeline:
    """Of the tasks with a time and a call to a catalog tool."""
    times = usage.log.episodes["time"]
    if times.isna().all():
        raise Lacks(
            "This log has no times, and the order of a file need not be the order of events. With "
            f"a {code('timestamp')} column, this would show which tools rose and fell, and when."
        )
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(np.flatnonzero(times.notna().to_numpy() & usage.counted))
    drawn = np.full(usage.n_tasks, -1)
    drawn[usage.task[shuffled]] = shuffled
    drawn = rng.permutation(drawn[drawn >= 0])
    episodes = np.sort(drawn[:most_tasks])
    line = Timeline(
        episodes, pd.DatetimeIndex(times.iloc[episodes]), usage.used[episodes], len(drawn)
    )
    if len(line) < FEWEST_TASKS:
        raise Lacks(
            f"Only {count(len(line), 'task')} here have both a time and a call, and it takes "
            f"{FEWEST_TASKS} to look for a change. Reruns of a task count once."
        )
    if line.times[0] == line.times[-1]:
        raise Lacks(f"Every task has the same {code('timestamp')}, so no change can be placed.")
    return line


def rising_tools(usage: Usage, seed: int) -> dict[int, str]:
    """A sentence for each tool whose use has clearly risen lately; none where that is unknown."""
    try:
        line = timeline(usage, seed)
    except Lacks:
        return {}
    n, totals = len(line), line.used.sum(axis=0)
    starts = np.unique(line.first_at(np.array([n - max(int(n * s), 1) for s in LATELY])))
    best: dict[int, float] = {}
    limit, found = LEVEL / (np.count_nonzero(totals) * len(LATELY)), {}
    for start in starts[starts > 0].tolist():
        late = line.used[start:].sum(axis=0)
        now, before = late / (n - start), (totals - late) / start
        for tool in np.flatnonzero((now >= LEAST_SHARE) & (now >= LEAST_RISE * before)).tolist():
            # Without a change, each of a tool's tasks is as likely to be late as any other task.
            chance = bdtrc(int(late[tool]) - 1, int(totals[tool]), 1 - start / n)
            if chance < best.get(tool, limit):
                best[tool] = chance
                found[tool] = (
                    f"{code(usage.ids[tool])} is rising: {percent(now[tool])} of tasks have called "
                    f"it since {line.when(start)}, against {percent(before[tool])} before. Older "
                    "data may outvote it, so pin it or see Drift."
                )
    return found
