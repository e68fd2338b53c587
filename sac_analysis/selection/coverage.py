"""Coverage of episodes that a fit did not see, for a list of each size.

A list of k tools is scored by each fold's first k entrants. Scoring at equal λ would flatter it,
since folds admit rare tools that the full fit leaves out. Held-out users and periods are scored by
the k most called tools of the rest: the path ranks tools much the same, and counting needs no fit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.incidence import largest_first
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval
from sac_analysis.selection.holdout import Holdout, holdouts
from sac_analysis.selection.sweep import Sweep

TELLING = 0.9  # ways of holding out are compared at the size with this coverage, or the best


def list_lengths(usage: Usage, order: Ints, free: Ints | None = None) -> Floats:
    """(M,) from 1 down the order; 0 for ``free`` tools and built-ins; infinite for the rest."""
    lengths = np.full(usage.n_tools, np.inf)
    lengths[order] = np.arange(1, len(order) + 1)
    lengths[usage.builtin] = 0
    if free is not None:
        lengths[free] = 0
    return lengths


def longest(lengths: Floats, used: csr_array) -> Floats:
    """The greatest length among each row's tools. Every row must have one."""
    return np.maximum.reduceat(lengths[used.indices], used.indptr[:-1])


@dataclass(frozen=True, eq=False)
class Curve:
    """Coverage by the size of the list, under one way of holding episodes out."""

    usage: Usage
    needed: Floats  # (E,) the shortest held-out list that serves each episode
    tested: Bools  # (E,)
    by_size: Floats  # (called tools + 1,) entry k is the coverage of a list of k
    holdout: Holdout | None = None  # None for folds by task

    @property
    def unit(self) -> str:
        return self.holdout.unit if self.holdout else "task"

    def at(self, size: int) -> Interval:
        served = self.needed <= size
        if self.holdout:
            return self.holdout.share(self.usage, served)
        return self.usage.share(served, self.tested)


@dataclass(frozen=True, eq=False)
class Coverage:
    curves: tuple[Curve, ...]  # by task first
    leading: Curve  # by task, unless new users or later periods are served clearly worse
    tasks: int
    short: bool  # traffic of under a week, which promises nothing

    @property
    def by_size(self) -> Floats:
        return self.leading.by_size

    def at(self, size: int) -> Interval:
        """The leading curve's interval, down to the lowest lower end of any."""
        low = 0.0 if self.short else min(curve.at(size).low for curve in self.curves)
        return replace(self.leading.at(size), low=low)


def sizes_needed(
    usage: Usage, sweep: Sweep, free: Ints | None = None, by_frequency: bool = False
) -> Floats:
    """(E,) the shortest list, ranked without the episode's task, that holds all its tools.

    Infinite where no other task calls one of them. ``free`` tools and built-ins are always there.
    """
    has_calls = np.diff(usage.used.indptr) > 0
    needed = np.where(has_calls, np.inf, 0.0)
    for fold in sweep.folds:
        order = fold.by_frequency if by_frequency else fold.ranking.order
        episodes = np.flatnonzero(usage.episodes_of(fold.tasks) & has_calls)
        needed[episodes] = longest(list_lengths(usage, order, free), usage.used[episodes])
    return needed


def held_out_coverage(
    usage: Usage,
    sweep: Sweep,
    free: Ints | None = None,
    by_frequency: bool = False,
    episodes: Bools | None = None,
) -> Coverage:
    """Over ``episodes``: by default the good ones with a call, under an offer still made."""
    episodes = usage.scored if episodes is None else episodes
    if (episodes & usage.current).any():
        episodes = episodes & usage.current
    most = len(sweep.ranking.order)

    def curve(needed: Floats, tested: Bools, holdout: Holdout | None = None) -> Curve:
        weights = usage.weights(tested)
        gained = np.bincount(np.minimum(needed, most + 1).astype(np.int64), weights, most + 2)
        by_size = np.minimum(np.cumsum(gained[:-1]) / weights.sum(), 1)
        return Curve(usage, needed, tested, by_size, holdout)

    by_task = curve(sizes_needed(usage, sweep, free, by_frequency), episodes)
    others = [
        curve(_sizes_needed_in(usage, holdout, free), holdout.tested, holdout)
        for holdout in holdouts(usage, episodes)
    ]
    size = int(np.searchsorted(by_task.by_size, min(TELLING, by_task.by_size[-1])))
    worse = [other for other in others if other.at(size).high < by_task.by_size[size] - 1e-9]
    leading = min(worse, key=lambda other: other.by_size[size], default=by_task)
    tasks = len(usage.tasks_in(episodes))
    return Coverage((by_task, *others), leading, tasks, usage.evidence.short)


def _sizes_needed_in(usage: Usage, holdout: Holdout, free: Ints | None) -> Floats:
    needed = np.full(usage.n_episodes, np.inf)
    for train, test in holdout.splits:
        order = largest_first(usage.weights(train & usage.scored) @ usage.used)
        needed[test] = longest(list_lengths(usage, order, free), usage.used[test])
    return needed
