"""Which never-called tools are safe to drop, and what holds back each of the others."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.steps import row_hashes
from sac_analysis.features.usage import Usage, indicator, row_of_entries
from sac_analysis.intervals import LEVEL, Z_ONE_SIDED, upper_limit
from sac_analysis.verdict.off_catalog import OffCatalog


@dataclass(frozen=True)
class Novelty:
    """A task that alone calls some tool would have been a surprise had it come last."""

    tasks: float
    alone: float  # tasks that call an item which no other task calls
    paired: float  # of the rest, tasks that call an item which exactly two call

    @property
    def bound(self) -> float:
        """The 95% upper limit on the share of new tasks that call a never-called item.

        The Clopper–Pearson limit alone ignores that the set of unseen items is itself random;
        ``paired`` estimates that part of the variance.
        """
        share = self.alone / self.tasks
        sampling = upper_limit(self.alone, self.tasks) - share
        unseen = Z_ONE_SIDED * math.sqrt(self.paired) / self.tasks
        return min(1.0, share + math.hypot(sampling, unseen))

    def more_tasks_for(self, risk: float) -> int:
        """Roughly how many more tasks would bring the bound within ``risk``.

        Extrapolates by Chao's estimate of how fast surprises die out, which is optimistic where
        the tail is heavy: read it as "at least".
        """
        decay = 2 * max(self.paired, 1) / (self.tasks * max(self.alone, 1))
        more = 0
        while True:
            growth = (1 + more / self.tasks) * math.exp(-decay * more)
            later = Novelty(self.tasks + more, self.alone * growth, self.paired * growth)
            if later.bound <= risk:
                return more
            more = math.ceil(1.05 * more + 0.5)


def novelty(called: csr_array) -> Novelty:
    """``called`` is (tasks, items) 0/1, where an item is a tool or a server."""
    callers = called.sum(axis=0)
    alone = called @ (callers == 1).astype(float) > 0
    paired = (called @ (callers == 2).astype(float) > 0) & ~alone
    return Novelty(called.shape[0], int(alone.sum()), int(paired.sum()))


def risk_if_unused_in(tasks: np.ndarray) -> np.ndarray:
    """The 95% upper limit on the use of a tool that this many tasks saw and none called."""
    return np.where(tasks > 0, 1 - LEVEL ** (1 / np.maximum(tasks, 1)), 1.0)


def tasks_to_offer(risk: float) -> int:
    """The fewest tasks for which that limit is within ``risk``: 59 at 5%."""
    return math.ceil(math.log(LEVEL) / math.log1p(-risk))


class Doubt(IntEnum):
    """Why a never-called tool is not dropped. Where several hold, the first is given."""

    NONE = 0
    MENTIONED = 1  # named in another call's arguments
    NAMESAKE = 2  # a call under another id has its name
    UNSCANNED = 3  # joined the catalog after the arguments were read
    OFF_CATALOG = 4  # many tasks made off-catalog calls that worked
    THIN = 5  # the bound exceeds the risk
    MAYBE_NEW = 6  # its server is idle, and nothing shows that it was on offer
    SELDOM_OFFERED = 7


MAY_BE_IN_USE = (Doubt.MENTIONED, Doubt.NAMESAKE, Doubt.UNSCANNED, Doubt.OFF_CATALOG)


@dataclass(frozen=True, eq=False)
class Unused:
    doubt: Ints  # (M,) a Doubt; NONE for called tools too
    droppable: Bools  # (M,)
    idle_server: Bools  # (M,) its server is named, and none of that server's tools was called
    maybe_new: Bools  # (M,) that doubt holds, whether or not it is the first
    offered_tasks: Ints  # (M,) tasks with a call that are known to have seen it
    risk_needed: Floats  # (M,) the least risk at which the evidence would be enough
    tools: Novelty
    servers: Novelty
    tasks_to_offer: int

    def bound(self, dropped: Bools) -> float:
        """The upper limit on the share of new tasks that would call one of these."""
        if not dropped.any():
            return 0.0
        return self.servers.bound if self.idle_server[dropped].all() else self.tools.bound


def judge_unused(
    usage: Usage, stray: OffCatalog, risk: float, offered_throughout: bool, dismissed: bool
) -> Unused:
    own = ~usage.builtin
    server = pd.factorize(usage.tools["server"])[0]
    by_tool, by_server = (novelty(_by_task(usage, item)) for item in (np.arange(len(own)), server))
    busy = np.bincount(server, usage.called & own) > 0
    idle = ~busy[server] & (usage.tools["server"] != "").to_numpy()
    stated = _tasks_offered(usage, offered_throughout)
    # Where the log says nothing of offers, a server that is in use vouches for its tools.
    assumed = usage.offers is None and not offered_throughout
    offered = np.where(assumed & ~idle, int(by_tool.tasks), stated)
    # Servers are tested first and tools only if that passes, so one 5% level covers both.
    bound = np.where(idle, by_server.bound, max(by_server.bound, by_tool.bound))
    namesake = np.isin(np.arange(len(own)), list(stray.namesakes))
    doubts = {
        Doubt.MENTIONED: usage.tools["mentioned"].to_numpy(dtype=bool),
        Doubt.NAMESAKE: namesake,
        Doubt.UNSCANNED: usage.tools["unscanned"].to_numpy(dtype=bool),
        Doubt.OFF_CATALOG: np.full(len(own), stray.task_share > risk and not dismissed),
        Doubt.THIN: bound > risk,
        Doubt.MAYBE_NEW: idle & assumed,
        Doubt.SELDOM_OFFERED: offered < tasks_to_offer(risk),
    }
    never = ~usage.called & own
    doubt = np.select(list(doubts.values()), list(doubts), Doubt.NONE) * never
    return Unused(
        doubt=doubt,
        droppable=never & (doubt == Doubt.NONE),
        idle_server=idle,
        maybe_new=never & idle & assumed,
        offered_tasks=offered,
        risk_needed=np.where(idle & assumed, bound, np.maximum(bound, risk_if_unused_in(offered))),
        tools=by_tool,
        servers=by_server,
        tasks_to_offer=tasks_to_offer(risk),
    )


def _by_task(usage: Usage, item: Ints) -> csr_array:
    """(tasks with a call, items) 0/1, where ``item`` gives each tool's."""
    own = ~usage.builtin[usage.used.indices]
    task = usage.task[row_of_entries(usage.used)[own]]
    called = indicator(task, item[usage.used.indices[own]], (usage.n_tasks, item.max() + 1))
    return called[usage.tasks_in(usage.counted)]


def _tasks_offered(usage: Usage, throughout: bool) -> Ints:
    """(M,) tasks with a call in which the log, or the user, says that each tool was on offer."""
    if usage.offers is None:
        return np.full(usage.n_tools, len(usage.tasks_in(usage.counted)) * throughout)
    silent = usage.offers.shape[0] - 1
    episodes = usage.counted & ((usage.offer != silent) | throughout)
    saw = indicator(usage.task[episodes], usage.offer[episodes], (usage.n_tasks, silent + 1))
    # Tasks that saw the same lists are counted together, so nothing is tasks × tools.
    _, first, tasks = np.unique(row_hashes(saw), return_index=True, return_counts=True)
    return (tasks @ ((saw[first] @ usage.offers) > 0)).astype(np.int64)
