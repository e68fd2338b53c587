"""Coverage of tasks that a fit did not see, for a list of each size.

A list of k tools is scored by each fold's first k entrants. Scoring at equal λ would flatter it,
since folds admit rare tools that the full fit leaves out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval, wilson
from sac_analysis.selection.sweep import Sweep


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
class Coverage:
    by_size: Floats  # (called tools + 1,) entry k is the held-out coverage of a list of k
    tasks: int

    def at(self, size: int) -> Interval:
        return wilson(self.by_size[size], self.tasks)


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
    usage: Usage, sweep: Sweep, free: Ints | None = None, by_frequency: bool = False
) -> Coverage:
    """Over good episodes with a call, with tasks weighed equally."""
    longest, tasks = len(sweep.ranking.order), len(usage.tasks_in(usage.scored))
    needed = np.minimum(sizes_needed(usage, sweep, free, by_frequency), longest + 1)
    gained = np.bincount(needed.astype(np.int64), usage.weights(usage.scored), longest + 2)
    return Coverage(np.minimum(np.cumsum(gained[:-1]) / tasks, 1), tasks)
