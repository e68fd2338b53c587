"""Tasks that pass on one run and fail on the next, and what differs between those runs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import comb

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.diagnostics.runs import Runs, share_interval
from sac_analysis.features.steps import combined, row_hashes
from sac_analysis.features.usage import Usage, membership
from sac_analysis.intervals import LEVEL, Interval, Z, sign_test

MOST_RUNS = 10  # the largest k of pass^k
MOST_LISTED = 2_000


@dataclass(frozen=True, eq=False)
class Flakiness:
    """Here a task is one task as run by one model and variant."""

    pass_k: tuple[Interval, ...]  # the chance that k runs all pass, from k = 1
    any_k: tuple[Interval, ...]  # the chance that at least one of k does
    always: int  # tasks that passed every time
    flaky: int  # that did both
    never: Ints  # an episode of each task that failed every time
    same_tools: int  # flaky tasks in which a passing and a failing run called the same tools
    tasks: pd.DataFrame  # see `_flaky_tasks`
    tools: pd.DataFrame  # see `_separating_tools`

    @property
    def total(self) -> int:
        return self.always + len(self.never) + self.flaky

    @property
    def swing(self) -> float:
        """Two runs of every task give pass rates this far apart, or less, 95% of the time."""
        variance = self.pass_k[0].estimate - self.pass_k[1].estimate  # the mean of p (1 − p)
        return min(Z * float(np.sqrt(2 * max(variance, 0) / self.total)), 1.0)


def flakiness(usage: Usage, runs: Runs) -> Flakiness | None:
    passed, failed = usage.success == 1, usage.success == 0
    passes, fails = (
        np.bincount(runs.group, rows, len(runs.sizes)).astype(float) for rows in (passed, failed)
    )
    tries = passes + fails
    if not (rerun := tries > 1).any():
        return None
    example = np.unique(runs.group, return_index=True)[1]
    # Every k is taken over the same tasks, so that the curve can only fall.
    most = int(min(np.quantile(tries[rerun], 0.5, method="lower"), MOST_RUNS))
    enough = tries >= most
    task = usage.task[example[enough]]
    weights, sizes = 1 / np.bincount(task)[task], range(1, most + 1)

    def all_of(hits: Floats, k: int) -> Floats:
        return comb(hits[enough], k) / comb(tries[enough], k)

    flaky = (passes > 0) & (fails > 0)
    passed, failed = passed & flaky[runs.group], failed & flaky[runs.group]
    # (groups, tools) the share of passing runs that call a tool, less that of failing runs.
    lean = _shares(runs, passed, passes) - _shares(runs, failed, fails)
    lean.data = lean.data.round(9)
    lean.eliminate_zeros()
    kind = combined(row_hashes(runs.used), runs.group)
    return Flakiness(
        pass_k=tuple(share_interval(all_of(passes, k), weights) for k in sizes),
        any_k=tuple(share_interval(1 - all_of(fails, k), weights) for k in sizes),
        always=int(np.count_nonzero(rerun & (fails == 0))),
        never=example[rerun & (passes == 0)],
        flaky=int(flaky.sum()),
        same_tools=len(np.unique(runs.group[passed & np.isin(kind, kind[failed])])),
        tasks=_flaky_tasks(usage, runs, lean, passes, fails),
        tools=_separating_tools(usage, lean, usage.task[example]),
    )


def _shares(runs: Runs, episodes: Bools, totals: Floats) -> csr_array:
    rows = np.flatnonzero(episodes)
    group = runs.group[rows]
    shape = (len(totals), len(episodes))
    return csr_array((1 / totals[group], (group, rows)), shape=shape) @ runs.used


def _flaky_tasks(
    usage: Usage, runs: Runs, lean: csr_array, passes: Floats, fails: Floats
) -> pd.DataFrame:
    """The most telling first: those where a tool parts the runs, then the most evenly split.

    Columns: passed and failed (an episode of each), passes, runs, and the ids of the tools in
    every passing run and no failing one (skipped), or the reverse (extra).
    """
    parted = (abs(lean) == 1).sum(axis=1) > 0
    groups = np.flatnonzero(passes * fails)
    groups = groups[np.lexsort((-(passes * fails)[groups], ~parted[groups]))][:MOST_LISTED]
    ids, rows = usage.log.tools["id"].to_numpy(dtype=object), lean[groups].tolil()
    table = pd.DataFrame({"passes": passes[groups], "runs": (passes + fails)[groups]}).astype(int)
    for column, outcome in (("passed", 1), ("failed", 0)):
        episodes = np.flatnonzero(usage.success == outcome)
        found, first = np.unique(runs.group[episodes], return_index=True)
        table[column] = episodes[first[np.searchsorted(found, groups)]]
    for column, side in (("skipped", 1), ("extra", -1)):
        table[column] = [
            [ids[tool] for tool, value in zip(tools, values, strict=True) if value == side]
            for tools, values in zip(rows.rows, rows.data, strict=True)
        ]
    return table


def _separating_tools(usage: Usage, lean: csr_array, task: Ints) -> pd.DataFrame:
    """The most telling first.

    Columns: id; the tasks in which it is extra or skipped, as in `_flaky_tasks`; those in which
    it is merely commoner in failing or in passing runs; and clear, where a sign test on these
    last two survives correction for the number of tools.
    """
    member = membership(task, usage.n_tasks)
    by_task = member @ lean
    passing, failing = (by_task > 1e-9).sum(axis=0), (by_task < -1e-9).sum(axis=0)
    extra, skipped = ((member @ (lean == side) > 0).sum(axis=0) for side in (-1, 1))
    p_value = sign_test(passing, failing)
    tested = np.flatnonzero(passing + failing)
    clear = p_value * len(tested) <= LEVEL
    table = pd.DataFrame({"id": usage.log.tools["id"], "extra": extra, "skipped": skipped})
    table = table.assign(failing=failing, passing=passing, clear=clear)
    order = np.lexsort((p_value[tested], -abs(extra - skipped)[tested], ~clear[tested]))
    return table.iloc[tested[order]]
