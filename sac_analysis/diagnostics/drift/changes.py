"""When the use of tools changed, by a permutation test, and which tools rose and fell."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.diagnostics.drift.online import Online
from sac_analysis.diagnostics.drift.timeline import Timeline
from sac_analysis.features.usage import Usage, largest_first, row_of_entries
from sac_analysis.intervals import likelihood_ratio
from sac_analysis.selection.resample import each

MOST_TOOLS = 500  # the busiest are tested
MOST_CHANGES = 5
PLACES = 40  # tried by the test; a change that it finds is then placed exactly
SHORTEST = 5  # tasks on either side of a change
SHUFFLES, BATCHES = 50, 4
# Real traffic comes in bursts that shuffling ignores, so the level is stricter than elsewhere.
LEVEL = 0.01

MOST_TASKS = 20_000
MOST_LINES, POINTS, LEAST_POINT = 6, 16, 25


@dataclass(frozen=True, eq=False)
class Break:
    row: int  # the first of the timeline after the change
    tools: Ints  # whose use changed there, the clearest first
    p_value: float
    threshold: float  # the likelihood ratio that shuffled orders exceed at `LEVEL`
    evidence: float  # the largest likelihood ratio


def find_breaks(line: Timeline, seed: int) -> list[Break]:
    """In time order. The clearest is taken first, and then each side of it is searched again."""
    busiest = largest_first(line.used.sum(axis=0), MOST_TOOLS)
    stretch = partial(_Stretch, line, csr_array(line.used[:, busiest]))
    found: list[Break] = []
    tested: dict[tuple[int, int], Break | None] = {}
    while len(found) < MOST_CHANGES:
        spans = list(pairwise([0, *sorted(b.row for b in found), len(line)]))
        tested |= {span: stretch(*span).test(seed) for span in spans if span not in tested}
        if not (candidates := [b for span in spans if (b := tested[span])]):
            break
        found.append(max(candidates, key=lambda b: b.evidence))
    # A neighbouring change pulls a break out of place and lends it tools, so each is placed again.
    found.sort(key=lambda b: b.row)
    ends = [*(b.row for b in found[1:]), len(line)]
    settled: list[Break] = []
    for first, end in zip(found, ends, strict=False):
        again = stretch(settled[-1].row if settled else 0, end).place(
            first.p_value, first.threshold
        )
        settled += [again] if again else []
    return [replace(b, tools=busiest[b.tools]) for b in settled]


class _Stretch:
    """The rows from ``start`` up to ``end``. A cut is a number of those rows."""

    def __init__(self, line: Timeline, used: csr_array, start: int, end: int) -> None:
        own = used[start:end]
        self.start, self.n, self.totals = start, end - start, own.sum(axis=0)
        self.rows, self.tools = row_of_entries(own), own.indices
        cuts = np.unique(line.first_at(np.arange(start, end))) - start
        self.cuts = cuts[(cuts >= SHORTEST) & (cuts <= self.n - SHORTEST)]

    def test(self, seed: int) -> Break | None:
        if not len(self.cuts):
            return None
        batches = each(self._shuffled, range(BATCHES), seed, "Looking for changes")
        chance, observed = np.sort(np.concatenate(batches))[::-1], self._largest(self.rows)
        p_value = (1 + int(np.sum(chance >= observed - 1e-9))) / (1 + len(chance))
        if p_value > LEVEL:
            return None
        return self.place(p_value, chance[int(LEVEL * (1 + len(chance))) - 1])

    def place(self, p_value: float, threshold: float) -> Break | None:
        """Where the tools that pass the threshold changed, if any does."""
        if not len(self.cuts):
            return None
        changed = self._ratios(self.rows, _spread(self.cuts)).max(axis=0) > threshold
        cut = self._likeliest_cut(np.flatnonzero(changed))
        ratios = self._ratios(self.rows, np.array([cut]))[0]
        tools = np.argsort(-ratios, kind="stable")[: np.count_nonzero(ratios > threshold)]
        if not (changed.any() and len(tools)):
            return None
        return Break(self.start + cut, tools, p_value, threshold, ratios.max())

    def _likeliest_cut(self, tools: Ints) -> int:
        """The median cut, weighted by likelihood. The peak would hug some tool's last call."""
        total = np.zeros(len(self.cuts))
        for tool in tools:
            before = np.searchsorted(self.rows[self.tools == tool], self.cuts).astype(float)
            after = self.totals[tool] - before
            total += likelihood_ratio(before, self.cuts, after, self.n - self.cuts)
        weight = np.cumsum(np.exp((total - total.max()) / 2))
        return int(self.cuts[np.searchsorted(weight, weight[-1] / 2)])

    def _shuffled(self, _: int, rng: np.random.Generator) -> list[float]:
        return [self._largest(rng.permutation(self.n)[self.rows]) for _ in range(SHUFFLES)]

    def _largest(self, rows: Ints) -> float:
        return float(self._ratios(rows, _spread(self.cuts)).max())

    def _ratios(self, rows: Ints, cuts: Ints) -> Floats:
        """(cuts, tools) the evidence that a tool's share differs before and after each cut."""
        width = len(self.totals)
        part = np.cumsum(np.bincount(cuts, minlength=self.n))[rows]
        counts = np.bincount(part * width + self.tools, minlength=(len(cuts) + 1) * width)
        before = counts.reshape(-1, width).cumsum(axis=0)[:-1].astype(float)
        return likelihood_ratio(before, cuts[:, None], self.totals - before, self.n - cuts[:, None])


def _spread(cuts: Ints) -> Ints:
    return cuts[np.linspace(0, len(cuts) - 1, min(PLACES, len(cuts))).round().astype(int)]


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
