"""Whether a tool's share differs across a cut in time by more than days, tasks and users do.

`Scan` is a max-statistic permutation test over whole days. `Groups` then checks that a difference
is not the work of a few tasks or users. A cut is the first row of the timeline after a change.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri, stdtr

from sac_analysis.arrays import Floats, Ints
from sac_analysis.diagnostics.drift.timeline import Timeline
from sac_analysis.features.incidence import largest_first, row_of_entries

MOST_TOOLS = 500  # those whose share varies most from period to period are tested
FEWEST_CALLS = 5
MOST_CUTS = 40
SHUFFLES = 399
# A tool's evidence is measured against this quantile of its own shuffles. Otherwise one bursty
# tool would set the threshold for all.
OWN_QUANTILE = 0.975
FEWEST_WEEKDAYS = 3  # on each side of a change in traffic that is too short to shuffle
FULL_DAY = 0.8  # no day outweighs this quantile of the days, so that a flood hides nothing


class Scan:
    """The evidence for a change in each tested tool at each cut between periods.

    ``by_day`` makes the periods days, which can be shuffled. Otherwise they are equal slices of
    the episodes, and the scores only propose cuts for `Groups` to judge.
    """

    def __init__(self, line: Timeline, by_day: bool) -> None:
        n, self.by_day = len(line), by_day
        if by_day:
            self.starts = np.flatnonzero(np.diff(line.day, prepend=-1))
        else:
            self.starts = np.unique(line.first_at(np.arange(MOST_CUTS) * n // MOST_CUTS))
        period = np.searchsorted(self.starts, np.arange(n), side="right") - 1
        sizes = np.bincount(period, line.weights).astype(float)
        self.sizes = np.minimum(sizes, np.quantile(sizes, FULL_DAY)) if by_day else sizes
        weights = line.weights * (self.sizes / sizes)[period]
        hits = csr_array((weights, (period, np.arange(n)))) @ line.used
        self.tools = _most_varied(hits, self.sizes, line.used.sum(axis=0))
        self.hits = hits[:, self.tools].toarray()
        weekend = by_day & line.weekend[self.starts]
        self.kinds = [np.flatnonzero(kind) for kind in (~weekend, weekend) if kind.any()]
        self.expected = np.empty_like(self.hits)
        for kind in self.kinds:
            share = self.hits[kind].sum(axis=0) / self.sizes[kind].sum()
            self.expected[kind] = np.outer(self.sizes[kind], share)

    def ratios(self, cuts: Ints, place: Ints | None = None, rises: bool = False) -> Floats:
        """(cuts, tools) the likelihood ratio G of the calls on each side against those expected.

        ``cuts`` count periods, ``place`` moves each period to another place, and ``rises`` gives
        0 to a tool that fell.
        """
        place = np.arange(len(self.sizes)) if place is None else place
        before = (place < cuts[:, None]).astype(float)
        n, hits, expected = before @ self.sizes[:, None], before @ self.hits, before @ self.expected
        total, all_hits = self.sizes.sum(), self.hits.sum(axis=0)
        ratios = _deviance(hits, expected, n) + _deviance(
            all_hits - hits, all_hits - expected, total - n
        )
        return np.where(hits < expected, ratios, 0) if rises else ratios

    def test(
        self, cuts: Ints, level: float, seed: int, rises: bool = False
    ) -> tuple[Floats, Floats]:
        """(tools,) the ratio that each must exceed at one of ``cuts``, and its p-value.

        Both allow for trying every tool at every cut. Weekdays trade places with weekdays, and
        weekend days with weekend days.
        """
        largest = [self.ratios(cuts, rises=rises).max(axis=0)]
        if not self.by_day:
            limit = ndtri(level / 2 / len(self.tools)) ** 2
            p_values = 2 * len(self.tools) * ndtr(-np.sqrt(np.maximum(largest[0], 0)))
            return np.full(len(self.tools), limit), np.minimum(p_values, 1)
        rng, place = np.random.default_rng(seed), np.arange(len(self.sizes))
        for _ in range(SHUFFLES):
            for kind in self.kinds:
                place[kind] = rng.permutation(kind)
            largest.append(self.ratios(cuts, place, rises).max(axis=0))
        scale = np.maximum(np.quantile(largest, OWN_QUANTILE, axis=0), 1)
        scores = np.array(largest) / scale
        chance = np.sort(scores[1:].max(axis=1))[::-1] + 1e-9  # a tie is no evidence
        p_values = (1 + (chance[:, None] >= scores[0]).sum(axis=0)) / (1 + SHUFFLES)
        return scale * chance[round(level * (1 + SHUFFLES)) - 1], p_values


def _most_varied(hits: csr_array, sizes: Floats, calls: Floats) -> Ints:
    """By Poisson deviance. It ignores the order of the periods, so it does not bias the test."""
    expected = sizes[row_of_entries(hits)] * hits.sum(axis=0)[hits.indices] / sizes.sum()
    deviance = np.bincount(hits.indices, hits.data * np.log(hits.data / expected), len(calls))
    return largest_first((1 + deviance) * (calls >= FEWEST_CALLS), MOST_TOOLS)


def _deviance(hits: Floats, expected: Floats, n: Floats) -> Floats:
    def term(seen: Floats, due: Floats) -> Floats:
        return seen * np.log(np.maximum(seen, 1e-9) / np.maximum(due, 1e-9))

    return 2 * (term(hits, expected) + term(n - hits, n - expected))


class Groups:
    """The tasks, users or days of a timeline, on either side of a cut.

    Each test takes a tool and gives a two-sided p-value.
    """

    def __init__(self, line: Timeline, groups: Ints, cut: int) -> None:
        self.line, self.group = line, pd.factorize(groups)[0]
        self.count = int(self.group.max()) + 1
        self.side = 2 * self.group + (np.arange(len(line)) >= cut)
        self.sizes = self._sums(slice(None), line.weights)

    def _sums(self, rows: Ints | slice, weights: Floats) -> Floats:
        """(2, groups) before and after the cut."""
        sums = np.bincount(self.side[rows], weights[rows], 2 * self.count)
        return sums.astype(float).reshape(-1, 2).T

    @cached_property
    def _visits(self) -> tuple[Floats, Floats]:
        """Weights that make a group's day count once, as retries are not independent; and sums."""
        visit = pd.factorize(self.side * self.line.days + self.line.day)[0]
        weights = 1 / np.bincount(visit)[visit]
        return weights, self._sums(slice(None), weights)

    def within(self, tool: int, without_largest: bool = False) -> float:
        """Did the same groups change? The Cochran–Mantel–Haenszel test, stratified by group.

        ``without_largest`` leaves out the group that changed most, unless it is most of the log
        on both sides.
        """
        weights, sizes = self._visits
        hits = self._sums(self.line.calls(tool), weights)
        n = sizes.sum(axis=0)
        share = hits.sum(axis=0) / n
        excess = hits[1] - sizes[1] * share
        variance = sizes[0] * sizes[1] * share * (1 - share) / np.maximum(n - 1, 1)
        if without_largest:
            largest = np.argmax(excess * np.sign(excess.sum()))
            if (self.sizes[:, largest] < self.sizes.sum(axis=1) / 2).any():
                excess[largest] = variance[largest] = 0
        return float(2 * ndtr(-abs(excess.sum()) / np.sqrt(max(variance.sum(), 1e-9))))

    def across(self, tool: int) -> float:
        """Is the difference large beside the spread of groups? A delete-one jackknife t-test."""
        hits = self._sums(self.line.calls(tool), self.line.weights)
        all_hits, total = hits.sum(axis=1, keepdims=True), self.sizes.sum(axis=1, keepdims=True)
        if (np.count_nonzero(self.sizes, axis=1) < 2).any():
            return 1.0
        before, after = (all_hits - hits) / (total - self.sizes)
        variance = (self.count - 1) * np.var(after - before)
        return _student(np.diff(all_hits / total, axis=0).item(), variance, self.count - 1)

    def pooled(self, tool: int, among: Ints | slice = slice(None)) -> float:
        """Student's two-sample test on the shares of the groups ``among``. A side may have one."""
        hits = self._sums(self.line.calls(tool), self.line.weights)
        sides = zip(hits[:, among], self.sizes[:, among], strict=True)
        before, after = (h[n > 0] / n[n > 0] for h, n in sides)
        df = len(before) + len(after) - 2
        spread = (len(before) * before.var() + len(after) * after.var()) / df
        variance = spread * (1 / len(before) + 1 / len(after))
        return _student(after.mean() - before.mean(), variance, df)


def _student(difference: float, variance: float, df: int) -> float:
    return float(2 * stdtr(df, -abs(difference) / np.sqrt(max(variance, 1e-18))))


class Confirmation:
    """Which differences across one cut the tasks and users bear out, each at ``level``."""

    FEWEST_DAYS = 6  # from here on, the days of a short log have a spread to measure

    def __init__(self, line: Timeline, cut: int, by_day: bool, level: float) -> None:
        self.line, self.cut, self.by_day, self.level = line, cut, by_day, level

    @cached_property
    def _tasks(self) -> Groups:
        return Groups(self.line, self.line.task, self.cut)

    @cached_property
    def _users(self) -> Groups | None:
        users = None if self.line.user is None else Groups(self.line, self.line.user, self.cut)
        return users if users and users.count > 1 else None

    def widespread(self, tool: int) -> bool:
        """It is more than a few tasks or users that came or went, or one user who changed."""
        users = self._users
        if users and min(users.within(tool, True), users.across(tool)) > self.level:
            return False
        if self.by_day and not self.line.suite:  # a task of traffic lies within a day
            return True
        return min(self._tasks.within(tool), self._tasks.across(tool)) <= self.level

    def lasting(self, tool: int) -> bool:
        """It is more than one day's mix.

        Days were shuffled; or a suite's own tasks changed; or the weekdays on one side are plainly
        unlike those on the other, allowing for the choice of the day to cut at.
        """
        if self.by_day:
            return True
        days = Groups(self.line, self.line.day, self.cut)
        if not self.line.suite:
            weekdays = np.unique(days.group[~self.line.weekend])
            enough = np.count_nonzero(days.sizes[:, weekdays], axis=1).min() >= FEWEST_WEEKDAYS
            return bool(enough) and days.pooled(tool, weekdays) <= self.level / days.count
        if self._tasks.within(tool) > self.level:
            return False
        return days.count < self.FEWEST_DAYS or days.pooled(tool) <= self.level
