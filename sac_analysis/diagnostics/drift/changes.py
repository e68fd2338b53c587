"""When the use of tools changed, which tools rose and fell, and which are rising now."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis import intervals, progress
from sac_analysis.arrays import Floats, Ints
from sac_analysis.diagnostics.drift.online import Online
from sac_analysis.diagnostics.drift.significance import MOST_CUTS, Confirmation, Scan
from sac_analysis.diagnostics.drift.timeline import FEWEST_DAYS, Timeline, timeline
from sac_analysis.errors import Lacks
from sac_analysis.features.incidence import largest_first
from sac_analysis.features.usage import Usage
from sac_analysis.words import code, percent

# Neighbouring days are more alike than shuffled ones, so the level is stricter than elsewhere.
LEVEL = 0.01
MOST_CHANGES = 5
MOST_MOVED = 50  # tools that are checked against tasks and users, for each change
LATELY = (0.02, 0.05, 0.1, 0.2, 0.4)  # shares of the days, counted from the end
LEAST_SHARE, LEAST_RISE = 0.005, 2  # a smaller rise would not change what to keep
MOST_LINES, POINTS, LEAST_POINT = 6, 16, 25  # of the chart


@dataclass(frozen=True, eq=False)
class Change:
    time: pd.Timestamp  # of the first episode after it
    when: str  # that, in words
    position: float  # the share of the episodes that came before
    p_value: float
    # id, known (False off the catalog), and its share before and after, up to the next changes
    moves: pd.DataFrame

    @property
    def rose(self) -> list[str]:
        return self.moves.loc[self.moves["after"] > self.moves["before"], "id"].tolist()

    @property
    def fell(self) -> list[str]:
        return self.moves.loc[self.moves["after"] < self.moves["before"], "id"].tolist()


@dataclass(frozen=True, eq=False)
class Changes:
    found: list[Change]  # in time order
    unconfirmed: Change | None  # a shift that too few days cannot tell from an ordinary day's mix
    shares: pd.DataFrame  # by time; a column for each tool that moved most, else the busiest
    span: tuple[str, str]  # the first and the last time, in words
    episodes: int  # with a time and a call
    tasks: int
    days: int  # that have such an episode
    suite: bool

    @property
    def few_days(self) -> bool:
        """Too few to shuffle, so only a plain change, or one in a suite's tasks, is found."""
        return self.days < FEWEST_DAYS


@dataclass(frozen=True, eq=False)
class Drift:
    changes: Changes
    online: Online | None  # None without enough good episodes

    def summary(self) -> dict[str, Any]:
        def plain(change: Change) -> dict[str, Any]:
            keys = ("time", "position", "p_value", "rose", "fell")
            return {key: getattr(change, key) for key in keys}

        changes, online = self.changes, self.online
        return {
            "episodes": changes.episodes,
            "tasks": changes.tasks,
            "days": changes.days,
            "changes": [plain(change) for change in changes.found],
            "unconfirmed": changes.unconfirmed and plain(changes.unconfirmed),
            "variation": online and online.variation,
            "variation_shuffled": online and online.shuffled_variation,
            "regret": online and online.regret[-1],
            "regret_shuffled": online and online.shuffled_regret[-1],
        }


@dataclass(frozen=True, eq=False)
class _Break:
    row: int  # the first of the timeline after the change
    tools: Ints  # whose use changed there, the clearest first
    p_value: float
    score: float  # the clearest tool's evidence, as a multiple of its threshold
    lasting: bool


def find_changes(usage: Usage, line: Timeline, seed: int) -> Changes:
    """The changes in ``line``, the timeline of ``usage``. ``seed`` fixes the shuffles."""
    breaks = _segment(line, seed)
    edges = [0, *(b.row for b in breaks), len(line)]
    names = usage.log.tools[["id", "known"]]
    changes = []
    for b, start, end in zip(breaks, edges, edges[2:], strict=False):
        before, after = line.shares(start, b.row)[b.tools], line.shares(b.row, end)[b.tools]
        moves = names.iloc[b.tools].reset_index(drop=True).assign(before=before, after=after)
        time, when = line.times[b.row], line.when(b.row)
        changes.append(Change(time, when, b.row / len(line), b.p_value, moves))
    lasting, tools = all(b.lasting for b in breaks), _charted(line, breaks)
    shares = _shares_over_time(line, tools, edges)
    return Changes(
        found=changes if lasting else [],
        unconfirmed=None if lasting else changes[0],
        shares=shares.set_axis(names["id"].iloc[tools].tolist(), axis="columns"),
        span=(line.when(0), line.when(-1)),
        episodes=len(line),
        tasks=len(pd.unique(line.task)),
        days=line.days,
        suite=line.suite,
    )


def _segment(line: Timeline, seed: int) -> list[_Break]:
    """Binary segmentation: the clearest break is taken, then each side is searched again."""
    tested: dict[tuple[int, int], _Break | None] = {}

    def search(start: int, end: int) -> _Break | None:
        if (start, end) not in tested:
            progress.advance("Looking for changes", len(tested), 3 * MOST_CHANGES)
            best = _clearest_break(line.between(start, end), line.days >= FEWEST_DAYS, seed)
            tested[start, end] = best and replace(best, row=start + best.row)
        return tested[start, end]

    first = search(0, len(line))
    if first is None or not first.lasting:
        return [first] if first else []
    found = [first]
    while len(found) < MOST_CHANGES:
        spans = pairwise([0, *sorted(b.row for b in found), len(line)])
        if not (candidates := [b for span in spans if (b := search(*span)) and b.lasting]):
            break
        found.append(max(candidates, key=lambda b: b.score))
    # A neighbouring change pulls a break out of place and lends it tools, so each is placed again.
    found.sort(key=lambda b: b.row)
    settled: list[_Break] = []
    for old, end in zip(found, [*(b.row for b in found[1:]), len(line)], strict=True):
        again = search(settled[-1].row if settled else 0, end)
        settled.append(again if again and again.lasting else old)
    return sorted({b.row: b for b in settled}.values(), key=lambda b: b.row)


def _clearest_break(line: Timeline, by_day: bool, seed: int) -> _Break | None:
    scan = Scan(line, by_day)
    every_cut = np.arange(1, len(scan.starts))
    if not len(every_cut) or not len(scan.tools):
        return None
    # The last days are all tried, since a recent change matters most.
    cuts = np.union1d(_spread(every_cut), every_cut[-7:])
    thresholds, p_values = scan.test(cuts, LEVEL, seed)
    scores, level = scan.ratios(cuts) / thresholds, LEVEL / len(scan.tools)
    checks: dict[int, Confirmation] = {}

    def check(row: int) -> Confirmation:
        return checks.setdefault(row, Confirmation(line, row, by_day, level))

    for lead in largest_first(scores.max(axis=0) - 1, MOST_MOVED):
        at = scores[:, lead].argmax()
        row = int(scan.starts[cuts[at]])
        if not check(row).widespread(scan.tools[lead]):
            checks.clear()  # each holds arrays as long as the log
            continue
        passed = largest_first(scores[at] - 1, MOST_MOVED)
        moved = [j for j in passed if check(row).widespread(scan.tools[j])] or [lead]
        ratios = scan.ratios(every_cut)[:, moved].sum(axis=1)
        row = _exact_row(line, scan.starts, every_cut[_median(ratios)], scan.tools[moved])
        lasting = [j for j in moved if check(row).lasting(scan.tools[j])]
        tools = scan.tools[lasting or moved]
        return _Break(row, tools, float(p_values[lead]), scores[at, lead], bool(lasting))
    return None


def _spread(cuts: Ints) -> Ints:
    return cuts[np.linspace(0, len(cuts) - 1, min(MOST_CUTS, len(cuts))).round().astype(int)]


def _median(ratios: Floats) -> int:
    """The median cut, weighted by likelihood. The peak would hug some tool's last call."""
    weight = np.cumsum(np.exp((ratios - ratios.max()) / 2))
    return int(np.searchsorted(weight, weight[-1] / 2))


def _exact_row(line: Timeline, starts: Ints, cut: int, tools: Ints) -> int:
    """Where these tools changed, within the periods on either side of a cut."""
    edges = np.append(starts, len(line))
    rows = np.unique(line.first_at(np.arange(edges[cut - 1], edges[cut + 1])))[1:]
    sizes, ratios = np.append(0, np.cumsum(line.weights)), np.zeros(len(rows))
    for tool in tools:
        calls = line.calls(tool)
        hits = np.append(0, np.cumsum(line.weights[calls]))
        before, n = hits[np.searchsorted(calls, rows)], sizes[rows]
        ratios += intervals.likelihood_ratio(before, n, hits[-1] - before, sizes[-1] - n)
    return int(rows[_median(ratios)])


def _charted(line: Timeline, breaks: list[_Break]) -> Ints:
    """The clearest tool of each change, the latest first; then the second of each, and so on."""
    if not breaks:
        return largest_first(line.shares(0, len(line)), MOST_LINES - 2)
    tools = np.concatenate([b.tools for b in reversed(breaks)])
    ranks = np.concatenate([np.arange(len(b.tools)) for b in reversed(breaks)])
    return pd.unique(tools[np.argsort(ranks, kind="stable")])[:MOST_LINES]


def _shares_over_time(line: Timeline, tools: Ints, edges: list[int]) -> pd.DataFrame:
    """In groups of about as many episodes each, none of which straddles a change."""
    size = max(min(LEAST_POINT, len(line) // 4), len(line) // POINTS)
    groups = [
        rows
        for start, end in pairwise(edges)
        for rows in np.array_split(np.arange(start, end), max((end - start) // size, 1))
    ]
    middles = line.times[[rows[len(rows) // 2] for rows in groups]]
    return pd.DataFrame([line.shares(rows[0], rows[-1] + 1)[tools] for rows in groups], middles)


def rising_tools(usage: Usage, seed: int) -> dict[int, str]:
    """A sentence for each known tool whose use has clearly risen lately, by its index.

    Empty where the log cannot tell. ``seed`` fixes the shuffles.
    """
    try:
        line = timeline(usage)
    except Lacks:
        return {}
    by_day = line.days >= FEWEST_DAYS
    scan = Scan(line, by_day)
    periods = len(scan.starts)
    if periods < 2 or not len(scan.tools):
        return {}
    cuts = np.unique([periods - max(round(periods * share), 1) for share in LATELY])
    rows = scan.starts[cuts].tolist()
    before = np.array([line.shares(0, row)[scan.tools] for row in rows])
    now = np.array([line.shares(row, len(line))[scan.tools] for row in rows])
    large = (now >= LEAST_SHARE) & (now >= LEAST_RISE * before) & (scan.tools < usage.n_tools)
    if not large.any():
        return {}
    thresholds, _ = scan.test(cuts, intervals.LEVEL, seed, rises=True)
    scores = large * scan.ratios(cuts, rises=True) / thresholds
    checks = [Confirmation(line, row, by_day, LEVEL / len(scan.tools)) for row in rows]
    found = {}
    for j in largest_first(scores.max(axis=0) - 1, MOST_MOVED):
        at, tool = scores[:, j].argmax(), int(scan.tools[j])
        if checks[at].lasting(tool) and checks[at].widespread(tool):
            found[tool] = (
                f"{code(usage.ids[tool])} is rising: {percent(now[at, j])} of "
                f"{'tasks' if line.suite else 'episodes'} have called it since "
                f"{line.when(rows[at])}, against {percent(before[at, j])} before."
            )
    return found
