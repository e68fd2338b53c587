"""A log's episodes in time order, with the units of evidence that a test for change needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.incidence import indicator
from sac_analysis.features.usage import Usage
from sac_analysis.logs.log import Log
from sac_analysis.words import code, count

FEWEST_EPISODES = 20
FEWEST_DAYS = 14  # fewer have too few distinct orders for a shuffle to show anything


@dataclass(frozen=True, eq=False)
class Timeline:
    """A row for each episode with a time and a call; a column for each of ``log.tools``."""

    episodes: Ints  # (n,) in time order
    times: pd.DatetimeIndex  # (n,)
    used: csr_array  # (n, tools) 0/1, off-catalog names included
    weights: Floats  # (n,) 1 in traffic; in a suite, a task's runs of one day share 1
    day: Ints  # (n,) numbered from 0 without gaps
    task: Ints  # (n,)
    user: Ints | None  # (n,)
    suite: bool

    def __len__(self) -> int:
        return len(self.episodes)

    @property
    def days(self) -> int:
        """The number of days that have an episode."""
        return int(self.day[-1]) + 1

    @cached_property
    def weekend(self) -> Bools:
        """(n,) on a Saturday or a Sunday, in UTC."""
        return self.times.day_of_week.to_numpy() >= 5

    @cached_property
    def _by_tool(self) -> csc_array:
        return csc_array(self.used)

    def calls(self, tool: int) -> Ints:
        """The rows that call a tool, in order."""
        start, end = self._by_tool.indptr[tool : tool + 2]
        return self._by_tool.indices[start:end]

    def shares(self, start: int, end: int) -> Floats:
        """(tools,) the weighted share of these rows that call each tool."""
        weights = self.weights[start:end]
        return weights @ self.used[start:end] / weights.sum()

    def between(self, start: int, end: int) -> Timeline:
        """The rows from ``start`` up to ``end``."""
        rows = slice(start, end)
        return Timeline(
            episodes=self.episodes[rows],
            times=self.times[rows],
            used=self.used[rows],
            weights=self.weights[rows],
            day=self.day[rows] - self.day[start],
            task=self.task[rows],
            user=None if self.user is None else self.user[rows],
            suite=self.suite,
        )

    def first_at(self, rows: Ints) -> Ints:
        """For each row, the first with the same time: nothing says how those are ordered."""
        return np.asarray(self.times.searchsorted(self.times[rows]))

    def when(self, row: int) -> str:
        """A row's time, as exactly as the log's length calls for."""
        time, short = self.times[row], self.times[-1] - self.times[0] < pd.Timedelta(days=7)
        return f"{time.day} {time:%b %Y}" + (f", {time:%H:%M} UTC" if short else "")


def spans_time(log: Log) -> bool:
    """A quick check, without which there is no timeline."""
    times = log.episodes["time"]
    return bool(times.count() >= FEWEST_EPISODES and times.min() < times.max())


def timeline(usage: Usage) -> Timeline:
    """The episodes of ``usage`` that have a time and a call. Raises `Lacks` with too few."""
    log, evidence, times = usage.log, usage.evidence, usage.log.episodes["time"]
    if evidence.day is None:
        raise Lacks(
            "This log has no times for most episodes, and the order of a file need not be the "
            f"order of events. With a {code('timestamp')} column, this would show which tools rose "
            "and fell, and when."
        )
    episode, tool = log.calls["episode"].to_numpy(), log.calls["tool"].to_numpy()
    used = indicator(episode, tool, (usage.n_episodes, len(log.tools)))
    episodes = np.flatnonzero(times.notna().to_numpy() & (np.diff(used.indptr) > 0))
    if len(episodes) < FEWEST_EPISODES:
        raise Lacks(
            f"It takes {FEWEST_EPISODES} episodes with both a time and a call to look for a "
            f"change, and this log has {count(len(episodes), 'episode')} with both."
        )
    ordered = pd.DatetimeIndex(times.iloc[episodes])
    if ordered[0] == ordered[-1]:
        raise Lacks(f"Every episode has the same {code('timestamp')}, so no change can be placed.")
    day = renumbered(evidence.day[episodes])
    task, weights = usage.task[episodes], np.ones(len(episodes))
    if evidence.suite:
        visit = pd.factorize(day * usage.n_tasks + task)[0]
        weights /= np.bincount(visit)[visit]
    user = None if evidence.user is None else evidence.user[episodes]
    return Timeline(episodes, ordered, used[episodes], weights, day, task, user, evidence.suite)
