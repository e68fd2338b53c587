"""Where a failing run differs from a passing run of the same task.

A run is the list of its tools, each at its first call. The tools that both runs call are anchors,
and each of the others lies in a gap between two anchors. This takes time linear in the runs'
lengths, for every pair of a log at once. `diagnostics.runs.alignment` shows one pair in full.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Ints
from sac_analysis.features.calls import Calls
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.incidence import indicator
from sac_analysis.features.usage import Usage

MOST_PARTNERS = 4  # runs of the other outcome that a run is aligned with
MOST_ENTRIES = 4_000_000  # past so many calls aligned, a run gets fewer partners
WIDEST_GAP = 3  # tools; in a wider gap nothing says which one stands for which
NOWHERE = -1  # the anchor at either end of a run


@dataclass(frozen=True, eq=False)
class Pairs:
    """A failing and a passing episode of one task, for each pair."""

    failing: Ints
    passing: Ints


@dataclass(frozen=True, eq=False)
class Differences:
    swaps: pd.DataFrame  # pair, called (by the failing run alone), wanted (by the passing one)
    # pair, tool, before, forward: only one run, the passing one if forward, calls the tool, and
    # the other goes straight to the tool that it comes before
    skips: pd.DataFrame
    differing: Ints  # for each pair, the tools that only one of its runs calls
    used: csr_array  # (E, tools) 0/1, for the episodes that are in a pair


def pair_runs(usage: Usage, calls: Calls) -> Pairs:
    """Every pair in a small task; in a large one, as many as give each run a few partners."""
    active = np.bincount(calls.episode, minlength=usage.n_episodes) > 0
    sides = [np.flatnonzero(active & (usage.success == outcome)) for outcome in (0, 1)]
    sides = [side[np.argsort(usage.task[side], kind="stable")] for side in sides]
    sizes = np.array([np.bincount(usage.task[side], minlength=usage.n_tasks) for side in sides])
    fewer, more = sizes.min(axis=0), sizes.max(axis=0)
    entries = calls.episode[fewer[usage.task[calls.episode]] > 0].size
    partners = np.clip(MOST_ENTRIES // max(entries, 1), 1, MOST_PARTNERS)
    task, nth = _spread(more * np.minimum(fewer, partners))
    turn, shift = nth % more[task], nth // more[task]
    failing_leads = sizes[0, task] == more[task]
    failing, passing = (
        side[(size.cumsum() - size)[task] + np.where(leads, turn, (turn + shift) % fewer[task])]
        for side, size, leads in zip(sides, sizes, (failing_leads, ~failing_leads), strict=True)
    )
    return Pairs(failing, passing)


def _spread(sizes: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes: each member's group, and its place in it."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    return group, np.arange(len(group)) - (sizes.cumsum() - sizes)[group]


def differences(usage: Usage, calls: Calls, pairs: Pairs) -> Differences:
    """The swaps and skips of each pair. Nothing here treats the two outcomes differently."""
    n_tools, paired = len(usage.log.tools), np.zeros(usage.n_episodes, dtype=bool)
    paired[pairs.failing] = paired[pairs.passing] = True
    rows = np.flatnonzero(paired[calls.episode])
    episode = calls.episode[rows].astype(np.int64)
    rows = rows[~pd.Index(episode * n_tools + calls.tool[rows]).duplicated()]
    used = indicator(calls.episode[rows], calls.tool[rows], (usage.n_episodes, n_tools))

    def own_tools(runs: Ints, others: Ints) -> pd.DataFrame:
        pair, nth = _spread(np.diff(used.indptr)[runs])
        call = rows[used.indptr[runs][pair] + nth]
        tool = calls.tool[call]
        shared = used[others[pair], tool] > 0 if len(tool) else np.zeros(0, dtype=bool)
        return _gaps(pair, tool, calls.step[call], shared, n_tools)

    bad, good = own_tools(pairs.failing, pairs.passing), own_tools(pairs.passing, pairs.failing)
    skips = [_skips(good, bad).assign(forward=True), _skips(bad, good).assign(forward=False)]
    differing = np.bincount(np.append(bad["pair"], good["pair"]), minlength=len(pairs.failing))
    swaps = _swaps(bad, good, n_tools)
    return Differences(swaps, pd.concat(skips, ignore_index=True), differing, used)


def _gaps(pair: Ints, tool: Ints, step: Ints, shared: Bools, n_tools: int) -> pd.DataFrame:
    """The tools that one run alone calls, with the anchors on either side."""
    own, anchors = np.flatnonzero(~shared), np.append(np.flatnonzero(shared), -1)
    at = np.searchsorted(anchors[:-1], own)

    def anchor(row: Ints) -> Ints:
        return np.where((row >= 0) & (pair[row] == pair[own]), tool[row], NOWHERE)

    before, start = anchor(anchors[at]), pair[own] * (n_tools + 1) + 1
    return pd.DataFrame(
        {
            "pair": pair[own],
            "tool": tool[own],
            "before": before,
            "earlier": (before != NOWHERE) & (step[own] < step[anchors[at]]),
            "opens": start + anchor(anchors[at - 1]),  # the gap, named by each of its ends
            "closes": start + before,
        }
    )


def _skips(own: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    straight = own["earlier"] & ~own["closes"].isin(other["closes"])
    return own.loc[straight, ["pair", "tool", "before"]]


def _swaps(bad: pd.DataFrame, good: pd.DataFrame, n_tools: int) -> pd.DataFrame:
    """Tools in the same gap, or the only ones that differ; each matched with one other at most.

    Of several candidates, the two tools that meet in the most pairs of the whole log are matched.
    """

    def candidates(key: str, widest: int) -> pd.DataFrame:
        left, right = (
            own[own.groupby(key)[key].transform("size") <= widest] for own in (bad, good)
        )
        called = pd.DataFrame({"key": left[key], "pair": left["pair"], "called": left["tool"]})
        wanted = pd.DataFrame({"key": right[key], "wanted": right["tool"]})
        return called.merge(wanted).drop(columns="key")

    gaps = (("opens", WIDEST_GAP), ("closes", WIDEST_GAP), ("pair", 1))
    swaps = pd.concat([candidates(*gap) for gap in gaps]).drop_duplicates(ignore_index=True)
    tools = np.sort(swaps[["called", "wanted"]].to_numpy(dtype=np.int64), axis=1)
    couple = renumbered(tools[:, 0] * n_tools + tools[:, 1])
    swaps, matched = swaps.iloc[np.lexsort((couple, -np.bincount(couple)[couple]))], []
    for _ in range(WIDEST_GAP):
        sides = [swaps["pair"] * n_tools + swaps[side] for side in ("called", "wanted")]
        best = ~sides[0].duplicated() & ~sides[1].duplicated()
        matched.append(swaps[best])
        swaps = swaps[~sides[0].isin(sides[0][best]) & ~sides[1].isin(sides[1][best])]
    return pd.concat(matched).sort_values("pair", kind="stable", ignore_index=True)
