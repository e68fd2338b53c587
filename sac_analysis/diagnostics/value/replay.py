"""The log replayed with only the first k entrants on offer: what is lost, and what is not spent.

Each episode meets the list that was ranked without its task. An episode is *touched* if it called
a tool outside that list.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import stdtrit

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL, wilson_limits
from sac_analysis.selection.coverage import list_lengths, sizes_needed
from sac_analysis.selection.keep import KeepSet, definition_tokens
from sac_analysis.selection.sweep import Sweep

MOST_TASKS = 20_000
# The folds' lists are not the one that is kept, and its length was chosen on these same tasks.
# Plain 95% intervals therefore cover about 85% of the time; counting a task as this much, 95%.
WORTH = 0.4


@dataclass(frozen=True, eq=False)
class Replay:
    """Means are per episode, with tasks weighed equally.

    ``lists`` has a row for each length of list, shortest first. Columns: size (entrants), tools
    (with pins and built-ins), lam; untouched (the share of episodes with a call) and gap (the
    fall in mean outcome if every touched episode fails), each with ``_low`` and ``_high``; and
    the tokens, calls, seconds and cost that are saved, each with its ``_margin`` of error.
    """

    lists: pd.DataFrame
    chosen: int  # the keep list's row
    outcome: float  # as logged; 1 where the log has no outcomes
    is_rate: bool  # outcomes are 0 or 1
    has_outcomes: bool
    spent: dict[str, float]  # the same four, as logged
    tasks: int
    sampled: bool

    @property
    def worst_outcome(self) -> pd.Series:
        """For each list, the mean outcome if every touched episode fails."""
        return (self.outcome - self.lists["gap"]).clip(lower=0 if self.is_rate else None)

    @property
    def break_even_tokens(self) -> float:
        """Tokens that the keep list saves for each unit of outcome that it puts at risk."""
        kept = self.lists.iloc[self.chosen]
        return float(kept["tokens"] / kept["gap"]) if kept["gap"] else np.inf


def replay_cuts(usage: Usage, sweep: Sweep, keep: KeepSet, seed: int) -> Replay:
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
    with_calls = _Tally(usage, _narrowed(usage.counted, drawn), sizes)
    judged = _Tally(usage, _narrowed(~np.isnan(reward), drawn), sizes)

    needed, every = sizes_needed(usage, sweep, keep.pinned), np.arange(usage.n_episodes)
    floor = _failing_reward(usage, reward)
    span = float(np.nanmax(reward)) - floor or 1.0
    touched = with_calls.cut(every, needed, np.ones(len(every))).mean(axis=0)
    lost = judged.cut(every, needed, (reward - floor) / span).mean(axis=0)
    columns = {
        **_list_columns(usage, sweep, keep, sizes),
        **_with_limits("untouched", 1 - touched, with_calls.n_tasks),
        **_with_limits("gap", lost, judged.n_tasks, span),
    }
    saved, spent = _resources(usage, sweep, keep, judged)
    for name, by_task in saved.items():
        columns[name] = by_task.mean(axis=0)
        columns[f"{name}_margin"] = margins(by_task)
    return Replay(
        lists=pd.DataFrame(columns),
        chosen=int(np.searchsorted(sizes, keep.size)),
        outcome=judged.mean(every, reward),
        is_rate=bool(np.isin(reward[~np.isnan(reward)], (0, 1)).all()),
        has_outcomes=has_outcomes,
        spent=spent,
        tasks=judged.n_tasks,
        sampled=usage.n_tasks > MOST_TASKS,
    )


def margins(by_task: Floats) -> Floats:
    """The margin of error of each column's mean, from a row for each held-out task."""
    n = len(by_task)
    return stdtrit(max(n - 1, 1), 1 - LEVEL / 2) * by_task.std(axis=0) / np.sqrt(WORTH * n)


class _Tally:
    """Sums over some episodes, by task and by length of list."""

    def __init__(self, usage: Usage, episodes: Bools, sizes: Ints) -> None:
        tasks = usage.tasks_in(episodes)
        self.episodes, self.sizes, self.n_tasks = episodes, sizes, len(tasks)
        self.row, self.weights = np.searchsorted(tasks, usage.task), usage.weights(episodes)

    def mean(self, episode: Ints, amount: Floats) -> float:
        return float(np.nansum(self.weights[episode] * amount)) / self.n_tasks

    def cut(self, episode: Ints, needed: Floats, amount: Floats) -> Floats:
        """(tasks, lists) the amounts of the items that need a longer list than each."""
        own = self.episodes[episode]
        episode, weighted = episode[own], self.weights[episode[own]] * amount[own]
        return self.beyond(self.row[episode], needed[own], weighted, self.n_tasks)

    def beyond(self, row: Ints, needed: Floats, amount: Floats, n_rows: int) -> Floats:
        width = len(self.sizes) + 1
        cells = np.bincount(
            row * width + np.searchsorted(self.sizes, needed), amount, n_rows * width
        )
        return np.cumsum(cells.reshape(n_rows, width)[:, :0:-1], axis=1, dtype=float)[:, ::-1]


def _narrowed(episodes: Bools, drawn: Bools) -> Bools:
    """Episodes so rare that the sample misses them all are taken whole."""
    return episodes & drawn if (episodes & drawn).any() else episodes


def _failing_reward(usage: Usage, reward: Floats) -> float:
    lowest = float(np.nanmin(reward))
    return min(lowest, 0.0) if np.nanmax(reward) <= 1 or usage.good.all() else lowest


def _with_limits(name: str, shares: Floats, tasks: int, scale: float = 1.0) -> dict[str, Floats]:
    shares = np.clip(shares, 0, 1)
    low, high = wilson_limits(shares, WORTH * tasks)
    return {name: scale * shares, f"{name}_low": scale * low, f"{name}_high": scale * high}


def _list_columns(usage: Usage, sweep: Sweep, keep: KeepSet, sizes: Ints) -> dict[str, np.ndarray]:
    lengths = np.sort(list_lengths(usage, sweep.ranking.order, keep.pinned))
    index = np.minimum(np.searchsorted(sweep.ranking.entered, sizes), len(sweep.lambdas) - 1)
    tools = np.searchsorted(lengths, sizes, side="right")
    return {"size": sizes, "tools": tools, "lam": sweep.lambdas[index]}


def _resources(
    usage: Usage, sweep: Sweep, keep: KeepSet, tally: _Tally
) -> tuple[dict[str, Floats], dict[str, float]]:
    """What each task saves with each list, and what an episode spent as logged."""
    calls = usage.log.calls[tally.episodes[usage.log.calls["episode"].to_numpy()]]
    episode, tool = calls["episode"].to_numpy(), calls["tool"].to_numpy()
    needed, known = np.zeros(len(calls)), tool < usage.n_tools
    for fold in sweep.folds:
        own = usage.episodes_of(fold.tasks)[episode] & known
        needed[own] = list_lengths(usage, fold.ranking.order, keep.pinned)[tool[own]]
    amounts = {
        "calls": np.ones(len(calls)),
        "seconds": calls["latency_ms"].fillna(0).to_numpy(dtype=float) / 1000,
        "cost": calls["cost"].fillna(0).to_numpy(dtype=float),
    }
    turns = np.ones(usage.n_episodes)  # the last turn answers, and calls nothing
    np.maximum.at(turns, episode, calls["step"].to_numpy() + 2.0)
    lengths = list_lengths(usage, sweep.ranking.order, keep.pinned)
    saved_tokens, spent_tokens = _tokens(usage, lengths, turns, tally)
    saved = {name: tally.cut(episode, needed, amount) for name, amount in amounts.items()}
    spent = {name: tally.mean(episode, amount) for name, amount in amounts.items()}
    return {"tokens": saved_tokens, **saved}, {"tokens": spent_tokens, **spent}


def _tokens(usage: Usage, lengths: Floats, turns: Floats, tally: _Tally) -> tuple[Floats, float]:
    """Definitions on offer are sent again at every turn."""
    tokens, episodes = np.nan_to_num(definition_tokens(usage)), np.flatnonzero(tally.episodes)
    seen, offer = np.unique(usage.offer[episodes], return_inverse=True)
    offers = csr_array(np.ones((1, usage.n_tools))) if usage.offers is None else usage.offers[seen]
    row, tool = offers.nonzero()
    removed = tally.beyond(row, lengths[tool], tokens[tool], len(seen))
    sent = csr_array(
        ((tally.weights * turns)[episodes], (tally.row[episodes], offer)),
        shape=(tally.n_tasks, len(seen)),
    )
    return sent @ removed, float((sent @ (offers @ tokens)).mean())
