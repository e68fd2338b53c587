"""How much of the future would call something that the log never saw called.

This is the Good–Turing estimate: a task that is alone in calling some tool would have been the
first to call it had it come last. The same holds for a user, and for a week.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.evidence import Grouping
from sac_analysis.features.incidence import indicator, row_hashes, row_of_entries
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL, Z_ONE_SIDED, korn_graubard, upper_limit

MARGIN = 2


@dataclass(frozen=True)
class Novelty:
    """The Good–Turing counts of a whole log, for tools or for servers."""

    tasks: int  # with a call
    size: float  # the independent tasks that they are worth
    singletons: float  # the share that calls an item which no other task calls
    doubletons: float  # the further share that calls an item which exactly two tasks call

    @property
    def bound(self) -> float:
        return float(unseen_bound(self.size, self.singletons, self.doubletons))

    def more_tasks_for(self, risk: float) -> int:
        """Roughly how many more tasks would bring the bound within ``risk``.

        Extrapolates by Chao's estimate of how fast new items stop appearing, which is optimistic
        where the tail is heavy: read it as "at least".
        """
        decay = 2 * max(self.doubletons * self.tasks, 1) / max(self.singletons * self.tasks, 1)
        more = 0
        while True:
            left, size = math.exp(-decay * more / self.tasks), self.size * (1 + more / self.tasks)
            if unseen_bound(size, self.singletons * left, self.doubletons * left) <= risk:
                return more
            more = math.ceil(1.05 * more + 0.5)


def unseen_bound(
    size: Floats | float, singletons: Floats | float, doubletons: Floats | float
) -> Floats:
    """The 95% upper limit on the share of new tasks that call a never-called item.

    The Clopper–Pearson limit alone ignores that the set of unseen items is itself random;
    ``doubletons`` estimates that part of the variance.
    """
    sampling = upper_limit(singletons * size, size) - singletons
    unseen = Z_ONE_SIDED * np.sqrt(doubletons / size)
    return np.minimum(singletons + np.hypot(sampling, unseen), 1)


def tasks_to_offer(risk: float) -> int:
    """The fewest tasks that can bring the bound within ``risk``: 59 at 5%."""
    return math.ceil(math.log(LEVEL) / math.log1p(-risk))


class Exposure:
    """Which tasks with a call were offered each tool. Those alone are evidence about it.

    Tools that the same tasks saw form a cohort. Each figure is for the whole log, then for each
    cohort; ``place`` gives a tool's position in it.
    """

    def __init__(self, usage: Usage, throughout: bool) -> None:
        """``throughout`` says that an episode with no stated offer saw every tool."""
        self._usage, self._tasks = usage, usage.tasks_in(usage.counted)
        self._episode_weights = usage.weights(usage.counted)
        self._weights = self._by_task(self._episode_weights)
        self._pattern, seen = self._patterns(throughout)
        seen_by = csr_array(seen.T)
        _, first, cohort = np.unique(row_hashes(seen_by), return_index=True, return_inverse=True)
        self._seen, self.place = seen_by[first], cohort + 1
        self.tasks = self._sum(np.ones(len(self._tasks))).round().astype(np.int64)
        self.weight = self._sum(self._weights)

    def novelty(self, item: Ints) -> tuple[Novelty, Floats]:
        """The whole log's counts, and each cohort's bound. ``item`` is each tool or its server."""
        called = self._called(self._usage.task, item)[self._tasks]
        callers = called.sum(axis=0)
        alone = called @ (callers == 1).astype(float) > 0
        paired = (called @ (callers == 2).astype(float) > 0) & ~alone
        singletons, doubletons = (self._share(self._weights * hit) for hit in (alone, paired))
        size = self._effective_size(alone, singletons)
        whole = Novelty(len(self._tasks), *(float(x[0]) for x in (size, singletons, doubletons)))
        return whole, np.where(self.tasks > 0, unseen_bound(size, singletons, doubletons), 1)

    def of_groups(self, grouping: Grouping | None, item: Ints) -> tuple[Floats, Floats]:
        """The share that calls an item which no other group calls though offered it; and its limit.

        Users and weeks are often too few for a confidence limit, so that is `MARGIN` times the
        share. Where they differ in their tools, it is at least the limit for the fewer tasks that
        the log is then worth. A single week also varies about that share, and the more so where a
        few such tools have many calls each, so its limit is a compound Poisson prediction limit.
        """
        usage = self._usage
        if grouping is None:
            return np.zeros(len(self.tasks)), np.zeros(len(self.tasks))
        comparable = ((self.span(grouping.group) > 0) | (self.tasks == 0))[self.place]
        unique = (self._called(grouping.group, item).sum(axis=0) == 1)[item] & ~usage.builtin
        unique &= comparable
        weights = self._episode_weights
        share = self._share(self._by_task(weights * (usage.used @ unique.astype(float) > 0)))
        limit, effect = MARGIN * share, usage.design_effect(grouping)
        if grouping.unit == "period":
            further = unique * np.maximum(weights @ usage.used - 1, 0)  # calls beside each one
            pairs = self._share(self._by_task(weights * (usage.used @ further)))
            variance = pairs / np.maximum(self.weight, 1) * (len(np.unique(grouping.group)) + 1)
            limit = np.maximum(limit, share + Z_ONE_SIDED * np.sqrt(variance))
        if effect > 1:
            limit = np.maximum(limit, unseen_bound(np.maximum(self.tasks / effect, 1), share, 0))
        return share, np.minimum(limit, 1) * (self.tasks > 0)

    def span(self, values: np.ndarray) -> Floats:
        """The greatest of (E,) values less the least, over the tasks that saw the tool."""
        counted = self._usage.counted
        pattern = self._pattern[np.searchsorted(self._tasks, self._usage.task[counted])]
        span = np.zeros(len(self.tasks))
        for signed in (values[counted], -values[counted]):
            by_pattern = np.full(self._seen.shape[1], -np.inf)
            np.maximum.at(by_pattern, pattern, signed.astype(float))
            by_cohort = np.full(self._seen.shape[0], -np.inf)
            np.maximum.at(by_cohort, row_of_entries(self._seen), by_pattern[self._seen.indices])
            span += np.append(signed.max(), by_cohort)
        return np.maximum(span, 0)

    def _patterns(self, throughout: bool) -> tuple[Ints, csr_array]:
        """Each task's row in a (patterns, M) 0/1 table, so that nothing is tasks × tools."""
        usage = self._usage
        if usage.offers is None and "edition" in usage.tools and not throughout:
            # A tool that joined a saved catalog was on offer only in the later editions.
            latest = np.zeros(usage.n_tasks, dtype=np.int64)
            np.maximum.at(latest, usage.task, usage.log.episodes["edition"] * usage.counted)
            editions, pattern = np.unique(latest[self._tasks], return_inverse=True)
            seen = editions[:, None] >= usage.tools["edition"].to_numpy()
            return pattern, csr_array(seen).astype(float)
        if usage.offers is None:
            return np.zeros(len(self._tasks), np.int64), csr_array(np.ones((1, usage.n_tools)))
        silent = usage.offers.shape[0] - 1
        episodes = usage.counted & ((usage.offer != silent) | throughout)
        saw = indicator(usage.task[episodes], usage.offer[episodes], (usage.n_tasks, silent + 1))
        saw = saw[self._tasks]
        _, first, pattern = np.unique(row_hashes(saw), return_index=True, return_inverse=True)
        return pattern, csr_array((saw[first] @ usage.offers) > 0).astype(float)

    def _called(self, group: Ints, item: Ints) -> csr_array:
        """(groups, items) 0/1, without built-in tools, which are never dropped."""
        used = self._usage.used
        own = ~self._usage.builtin[used.indices]
        shape = (group.max() + 1, item.max() + 1)
        return indicator(group[row_of_entries(used)[own]], item[used.indices[own]], shape)

    def _effective_size(self, hit: Bools, share: Floats) -> Floats:
        """Fewer than the tasks, where the ones that are ``hit`` hold more than their part."""
        squares, hit_squares = self._sum(self._weights**2), self._sum(self._weights**2 * hit)
        residuals = hit_squares * (1 - share) ** 2 + (squares - hit_squares) * share**2
        variance = residuals / np.maximum(self.weight, 1) ** 2
        return korn_graubard(share, variance, self.tasks - 1, self.tasks)

    def _by_task(self, values: Floats) -> Floats:
        return np.bincount(self._usage.task, values)[self._tasks].astype(float)

    def _sum(self, values: Floats) -> Floats:
        """Of a value for each task."""
        return np.append(values.sum(), self._seen @ np.bincount(self._pattern, values))

    def _share(self, weights: Floats) -> Floats:
        return self._sum(weights) / np.maximum(self.weight, 1)
