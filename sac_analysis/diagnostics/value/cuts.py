"""The log with only the first k entrants on offer: what is lost, and which calls are spared.

This is cross-validation: each episode is replayed with a list that was ranked without it. An
episode is *touched* if it called a tool outside that list.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.bill.ways import WORTH
from sac_analysis.errors import Lacks
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.incidence import largest_first, membership
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL, clustered_interval, effective_size, wilson_limits
from sac_analysis.selection.coverage import list_lengths, longest
from sac_analysis.selection.holdout import holdouts, next_period
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.sweep import Sweep

MOST_TASKS = 20_000


@dataclass(frozen=True, eq=False)
class Cuts:
    """Means are per episode, weighted by `Usage.weights`.

    ``lists`` has a row for each length of list, shortest first. Columns: size (entrants), tools
    (with pins and built-ins), lam (the first λ by which they have entered), on_path (that λ gives
    exactly this list); untouched (the share of episodes with a call) and gap (the fall in mean
    outcome if every touched episode fails), each with ``_low`` and ``_high``; and the
    calls, seconds and cost that are saved, each with its ``_margin`` of error.
    """

    lists: pd.DataFrame
    chosen: int  # the keep list's row
    outcome: float  # as logged; 1 where the log has no outcomes
    is_rate: bool  # outcomes are 0 or 1
    has_outcomes: bool
    spent: dict[str, float]  # the same three, as logged
    tasks: int
    sampled: bool
    held_out: str  # what the estimates hold out: "task", "user" or "period"
    short: bool  # traffic of under a week, which says nothing of the rest of one
    ids: np.ndarray  # of every tool that a list may hold
    lengths: Floats  # for each of those, the least size of a list that holds it

    def tools_of(self, row: int) -> list[str]:
        """The ids in one of ``lists``."""
        return list(self.ids[self.lengths <= self.lists["size"][row]])

    @property
    def worst_outcome(self) -> pd.Series:
        """For each list, the mean outcome if every touched episode fails."""
        return (self.outcome - self.lists["gap"]).clip(lower=0 if self.is_rate else None)

    @property
    def lowest_outcome(self) -> float:
        """The lower 95% limit of the keep list's `worst_outcome`."""
        lowest = float(self.outcome - self.lists["gap_high"][self.chosen])
        return max(lowest, 0.0) if self.is_rate else lowest


def replay_cuts(usage: Usage, sweep: Sweep, keep: KeepSet, seed: int) -> Cuts:
    if not sweep.folds:
        raise Lacks(
            "Only one task has a good run with a call, so nothing can be held out. With more, "
            "this shows what a shorter tool list would cost and save."
        )
    order, entered = sweep.ranking.order, sweep.ranking.entered
    sizes = np.unique([*entered, keep.size, len(order)])
    has_outcomes = bool(usage.has_outcome.any())
    reward = usage.reward if has_outcomes else np.ones(usage.n_episodes)
    drawn = usage.episodes_of(np.random.default_rng(seed).permutation(usage.n_tasks)[:MOST_TASKS])
    known, floor = ~np.isnan(reward), _failing_reward(usage, reward)
    span = float(np.nanmax(reward)) - floor or 1.0
    every, lengths = np.arange(usage.n_episodes), list_lengths(usage, order, keep.pinned)

    def losses(way: str, splits: _Splits) -> dict[str, Floats]:
        needed, tested = _sizes_needed(usage, splits)
        period = np.argmax([test for test, _ in splits], axis=0) if way == "period" else None
        with_calls = _Tally(usage, _narrowed(usage.counted, tested, drawn), sizes, period)
        judged = _Tally(usage, _narrowed(known, tested, drawn), sizes, period)
        touched = with_calls.cut(every, needed, np.ones(len(every)))
        lost = judged.cut(every, needed, (reward - floor) / span)
        untouched = with_calls.tasks.weights[:, None] - touched
        return with_calls.tasks.shares("untouched", untouched) | judged.tasks.shares(
            "gap", lost, span
        )

    # As for the Verdict's coverage: one way of holding out gives the estimate, the worst the limit.
    ways = _ways_to_hold_out(usage, sweep, keep.pinned)
    unit = keep.held_out if keep.held_out in ways else "task"
    by_way = {name: losses(name, splits) for name, splits in ways.items()}
    columns = _list_columns(sweep, lengths, sizes) | by_way[unit]
    columns["untouched_low"] = np.min([way["untouched_low"] for way in by_way.values()], axis=0)
    columns["gap_high"] = np.max([way["gap_high"] for way in by_way.values()], axis=0)
    if later := by_way.get("period"):  # the next period may also be a better one
        columns["untouched_high"] = np.maximum(columns["untouched_high"], later["untouched_high"])
        columns["gap_low"] = np.minimum(columns["gap_low"], later["gap_low"])
    judged = _Tally(usage, _narrowed(known, drawn), sizes)
    saved, spent = _resources(usage, ways[unit], lengths, judged)
    for name, by_task in saved.items():
        columns[name] = judged.tasks.means(by_task)
        columns[f"{name}_margin"] = judged.tasks.margins(by_task)
    listed = np.argsort(lengths, kind="stable")[: np.isfinite(lengths).sum()]
    return Cuts(
        lists=pd.DataFrame(columns),
        chosen=int(np.searchsorted(sizes, keep.size)),
        outcome=judged.mean(every, reward),
        is_rate=bool(np.isin(reward[known], (0, 1)).all()),
        has_outcomes=has_outcomes,
        spent=spent,
        tasks=judged.n_tasks,
        sampled=usage.n_tasks > MOST_TASKS,
        held_out=unit,
        short=usage.evidence.short,
        ids=usage.ids[listed],
        lengths=lengths[listed],
    )


# For each split, its (E,) test episodes and the (M,) `list_lengths` learnt from its training ones.
_Splits = list[tuple[Bools, Floats]]


def _ways_to_hold_out(usage: Usage, sweep: Sweep, pinned: Ints) -> dict[str, _Splits]:
    """By task; and by user and by period where the log has them, with tools ranked by calls."""
    orders = {"task": [(usage.episodes_of(f.tasks), f.ranking.order) for f in sweep.folds]}
    for holdout in holdouts(usage, np.ones(usage.n_episodes, dtype=bool)):
        orders[holdout.unit] = [
            (test, largest_first(usage.weights(train & usage.scored) @ usage.used))
            for train, test in holdout.splits
        ]
    return {
        unit: [(test, list_lengths(usage, order, pinned)) for test, order in splits]
        for unit, splits in orders.items()
    }


def _sizes_needed(usage: Usage, splits: _Splits) -> tuple[Floats, Bools]:
    """(E,) the shortest list that leaves each episode untouched, and which were tested."""
    needed = np.where(usage.counted, np.inf, 0.0)
    for test, lengths in splits:
        rows = np.flatnonzero(test & usage.counted)
        needed[rows] = longest(lengths, usage.used[rows])
    return needed, np.any([test for test, _ in splits], axis=0)


class TaskTotals:
    """Means and 95% limits from (tasks, n) weighted totals, by the most cautious grouping.

    This is `Usage.mean` and `Usage.share` for many columns, with `WORTH` applied to the tasks.
    Rows are ``usage.tasks_in(episodes)``, and a task is in the groups of its first episode. Given
    each episode's held-out ``period``, the limits of shares also hold for the next period.
    """

    def __init__(self, usage: Usage, episodes: Bools, period: Ints | None = None) -> None:
        rows = np.flatnonzero(episodes)
        _, first, task = np.unique(usage.task[rows], return_index=True, return_inverse=True)
        self.weights: Floats = np.bincount(task, usage.weights(episodes)[rows]).astype(float)
        others = (renumbered(way.group[rows[first]]) for way in usage.groupings(episodes)[1:])
        self._groupings = [(np.arange(len(first)), WORTH), *((g, 1.0) for g in others if g.any())]
        self._period = None if period is None else renumbered(period[rows[first]])

    def means(self, totals: Floats) -> Floats:
        return totals.sum(axis=0) / self.weights.sum()

    def margins(self, totals: Floats) -> Floats:
        """Half the width of each mean's interval; the mean itself if there is a single task."""
        if len(totals) < 2:
            return abs(self.means(totals))

        def margin(values: Floats, groups: Ints, worth: float) -> float:
            interval = clustered_interval(values, self.weights, groups)
            return float((interval.high - interval.estimate) / np.sqrt(worth))

        columns = totals.T / self.weights
        return np.array([max(margin(c, *way) for way in self._groupings) for c in columns])

    def shares(self, name: str, totals: Floats, scale: float = 1.0) -> dict[str, Floats]:
        """The means of values in [0, 1] and Wilson's limits, times ``scale``, as named columns."""
        n, shares = len(totals), np.clip(self.means(totals), 0, 1)
        sizes = [
            min(worth * effective_size(c, self.weights, g, n) for g, worth in self._groupings)
            for c in totals.T / self.weights
        ]
        low, high = np.transpose([wilson_limits(*at) for at in zip(shares, sizes, strict=True)])
        if self._period is not None and self._period.any():
            member = membership(self._period)
            by_period = (member @ totals) / (member @ self.weights)[:, None]
            lowest, highest = next_period(by_period, np.bincount(self._period), shares, LEVEL / 2)
            low, high = np.minimum(low, lowest), np.maximum(high, highest)
        return {name: scale * shares, f"{name}_low": scale * low, f"{name}_high": scale * high}


class _Tally:
    """Weighted sums over some episodes, by task and by length of list."""

    def __init__(
        self, usage: Usage, episodes: Bools, sizes: Ints, period: Ints | None = None
    ) -> None:
        tasks = usage.tasks_in(episodes)
        self.episodes, self.sizes, self.n_tasks = episodes, sizes, len(tasks)
        self.row, self.weights = np.searchsorted(tasks, usage.task), usage.weights(episodes)
        self.tasks = TaskTotals(usage, episodes, period)

    def mean(self, episode: Ints, amount: Floats) -> float:
        return float(np.nansum(self.weights[episode] * amount) / self.weights.sum())

    def cut(self, episode: Ints, needed: Floats, amount: Floats) -> Floats:
        """(tasks, lists) the amounts of the items that need a longer list than each."""
        own = self.episodes[episode]
        episode, weighted = episode[own], self.weights[episode[own]] * amount[own]
        width = len(self.sizes) + 1
        cell = self.row[episode] * width + np.searchsorted(self.sizes, needed[own])
        cells = np.bincount(cell, weighted, self.n_tasks * width).reshape(-1, width)
        return np.cumsum(cells[:, :0:-1], axis=1, dtype=float)[:, ::-1]


def _narrowed(episodes: Bools, *filters: Bools) -> Bools:
    """The episodes that pass each filter in turn. One that would leave none is skipped."""
    for chosen in filters:
        episodes = episodes & chosen if (episodes & chosen).any() else episodes
    return episodes


def _failing_reward(usage: Usage, reward: Floats) -> float:
    lowest = float(np.nanmin(reward))
    return min(lowest, 0.0) if np.nanmax(reward) <= 1 or usage.good.all() else lowest


def _list_columns(sweep: Sweep, lengths: Floats, sizes: Ints) -> dict[str, np.ndarray]:
    entered = sweep.ranking.entered
    index = np.minimum(np.searchsorted(entered, sizes), len(entered) - 1)
    tools = np.searchsorted(np.sort(lengths), sizes, side="right")
    on_path = entered[index] == sizes
    return {"size": sizes, "tools": tools, "lam": sweep.lambdas[index], "on_path": on_path}


def _resources(
    usage: Usage, splits: _Splits, lengths: Floats, tally: _Tally
) -> tuple[dict[str, Floats], dict[str, float]]:
    """What each task saves with each list, and what an episode spent as logged."""
    calls = usage.log.calls[tally.episodes[usage.log.calls["episode"].to_numpy()]]
    episode, tool = calls["episode"].to_numpy(), calls["tool"].to_numpy()
    needed, known = np.zeros(len(calls)), tool < usage.n_tools
    needed[known] = lengths[tool[known]]  # for episodes before the first tested period
    for test, held_out_lengths in splits:
        own = test[episode] & known
        needed[own] = held_out_lengths[tool[own]]
    amounts = {
        "calls": np.ones(len(calls)),
        "seconds": calls["latency_ms"].fillna(0).to_numpy(dtype=float) / 1000,
        "cost": calls["cost"].fillna(0).to_numpy(dtype=float),
    }
    saved = {name: tally.cut(episode, needed, amount) for name, amount in amounts.items()}
    spent = {name: tally.mean(episode, amount) for name, amount in amounts.items()}
    return saved, spent
