"""Which episode called which tool, with the task as the unit of evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.logs.log import Log
from sac_analysis.words import code

SHARED_TEXT = 0.2  # a text in over this share of episodes is a scheduled prompt, not a task

AGENT_LABELS = ("model", "variant")


def indicator(rows: Ints, columns: Ints, shape: tuple[int, int]) -> csr_array:
    """A 0/1 matrix with a 1 at each (row, column), however often it is named."""
    matrix = csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape=shape)
    return matrix.astype(np.float64)


def membership(group: Ints, n_groups: int | None = None) -> csr_array:
    """(groups, items) 0/1, which sums the rows of whatever it multiplies by group."""
    n_groups = int(group.max()) + 1 if n_groups is None else n_groups
    return indicator(group, np.arange(len(group)), (n_groups, len(group)))


def largest_first(amounts: np.ndarray, most: int | None = None) -> Ints:
    """The places of the amounts above 0, with ties in their own order."""
    return np.argsort(-amounts, kind="stable")[: np.count_nonzero(amounts > 0)][:most]


def row_of_entries(matrix: csr_array) -> Ints:
    """The row of each stored entry, to go with ``matrix.indices``."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


@dataclass(frozen=True, eq=False)
class Usage:
    """E episodes and the M known tools. Off-catalog calls are only in ``log``."""

    log: Log
    used: csr_array  # (E, M) 0/1
    task: Ints  # (E,) numbered from 0 without gaps, whatever the order of the file
    reward: Floats  # (E,) NaN without an outcome
    success_at: float  # the least reward that is a success; NaN without outcomes
    success_rule: str  # that assumption, as a sentence

    @property
    def n_episodes(self) -> int:
        return int(self.used.shape[0])

    @property
    def n_tools(self) -> int:
        return int(self.used.shape[1])

    @cached_property
    def n_tasks(self) -> int:
        return int(self.task.max(initial=-1)) + 1

    @cached_property
    def tools(self) -> pd.DataFrame:
        """The known rows of ``log.tools``."""
        return self.log.tools.iloc[: self.n_tools]

    @cached_property
    def ids(self) -> np.ndarray:
        """(M,) each tool's id."""
        return self.tools["id"].to_numpy(dtype=object)

    @cached_property
    def builtin(self) -> Bools:
        return self.tools["builtin"].to_numpy(dtype=bool)

    @cached_property
    def called(self) -> Bools:
        """(M,) called in some episode."""
        return np.bincount(self.used.indices, minlength=self.n_tools) > 0

    @cached_property
    def has_outcome(self) -> Bools:
        return ~np.isnan(self.reward)

    @cached_property
    def task_rewards(self) -> Floats:
        """The mean reward of each task that has an outcome."""
        return self.task_means(self.reward, self.has_outcome)

    @cached_property
    def success(self) -> Floats:
        """(E,) 1, 0, or NaN without an outcome."""
        return np.where(self.has_outcome, self.reward >= self.success_at, np.nan)

    @cached_property
    def good(self) -> Bools:
        """(E,) succeeded, or has no outcome."""
        return self.success != 0

    @cached_property
    def counted(self) -> Bools:
        """(E,) called a catalog tool. Built-ins count only in a log that calls nothing else."""
        own = self.used @ (~self.builtin).astype(float) > 0
        return own if own.any() else np.diff(self.used.indptr) > 0

    @cached_property
    def scored(self) -> Bools:
        """(E,) the episodes over which coverage is taken: good and counted."""
        return self.good & self.counted

    @cached_property
    def offers(self) -> csr_array | None:
        """(n_offers + 1, M) 0/1; the last row is every tool, for episodes where nothing says."""
        if self.log.offers is None:
            return None
        stated = csr_array(self.log.offers[:, : self.n_tools])
        return indicator(
            np.append(row_of_entries(stated), np.full(self.n_tools, stated.shape[0])),
            np.append(stated.indices, np.arange(self.n_tools)),
            (stated.shape[0] + 1, self.n_tools),
        )

    @cached_property
    def offer(self) -> Ints:
        """(E,) each episode's row of ``offers``; all 0 without them."""
        n_offers = 1 if self.offers is None else self.offers.shape[0]
        return self.log.episodes["offer"].to_numpy().astype(np.int64) % n_offers

    @cached_property
    def offered_share(self) -> Floats:
        """(M,) the share of episodes in which each tool was on offer."""
        if self.offers is None:
            return np.ones(self.n_tools)
        episodes = np.bincount(self.offer, minlength=self.offers.shape[0])
        return episodes @ self.offers / self.n_episodes

    def weights(self, episodes: Bools) -> Floats:
        """(E,) each task's chosen episodes share a weight of 1; the others get 0."""
        runs = np.bincount(self.task[episodes], minlength=self.n_tasks)
        return episodes / np.maximum(runs, 1)[self.task]

    def tasks_in(self, episodes: Bools) -> Ints:
        """The tasks that have one of these episodes."""
        return np.flatnonzero(np.bincount(self.task[episodes], minlength=self.n_tasks))

    def draw_tasks(self, episodes: Bools, most: int, seed: int | np.random.Generator) -> Ints:
        """At most so many of ``tasks_in(episodes)``, in a random order."""
        return np.random.default_rng(seed).permutation(self.tasks_in(episodes))[:most]

    def episodes_of(self, tasks: Ints) -> Bools:
        """(E,) belongs to one of these tasks."""
        chosen = np.zeros(self.n_tasks, dtype=bool)
        chosen[tasks] = True
        return chosen[self.task]

    def task_means(self, values: np.ndarray, episodes: Bools) -> Floats:
        """The mean of (E,) values over the chosen episodes, for each of ``tasks_in(episodes)``."""
        weighted = np.where(episodes, values, 0) * self.weights(episodes)
        totals = np.bincount(self.task, weighted, self.n_tasks)
        return totals[self.tasks_in(episodes)].astype(float)

    def take(self, episodes: Bools) -> Usage:
        """Some of the episodes, with the same tools and the same rule for success."""
        return replace(
            self,
            log=self.log.take(episodes),
            used=self.used[episodes],
            task=np.unique(self.task[episodes], return_inverse=True)[1],
            reward=self.reward[episodes],
        )

    def sample(self, most_tasks: int, seed: int) -> Usage:
        """This usage if it is small enough, else a random sample of whole tasks."""
        if self.n_tasks <= most_tasks:
            return self
        tasks = np.random.default_rng(seed).choice(self.n_tasks, most_tasks, replace=False)
        return self.take(self.episodes_of(tasks))


def build_usage(
    log: Log, success_at: float | None = None, aliases: Sequence[tuple[str, str]] = ()
) -> Usage:
    """``aliases`` pairs an off-catalog name with the id of the tool that it stands for."""
    log = _with_aliases(log, aliases) if aliases else log
    episode, tool = log.calls["episode"].to_numpy(), log.calls["tool"].to_numpy()
    known = tool < log.n_tools
    used = indicator(episode[known], tool[known], (len(log.episodes), log.n_tools))
    reward = log.episodes["reward"].to_numpy(dtype=float)
    return Usage(
        log,
        used,
        _by_content(_tasks(log.episodes), used, log),
        reward,
        *_success(reward, success_at),
    )


def _with_aliases(log: Log, aliases: Sequence[tuple[str, str]]) -> Log:
    ids, target = pd.Index(log.tools["id"]), np.arange(len(log.tools), dtype=np.int32)
    for logged, real in aliases:
        source, goal = ids.get_indexer([logged, real])
        if source < log.n_tools:
            raise SacError(f"{code(logged)} is not an off-catalog name in this log.")
        if not 0 <= goal < log.n_tools:
            raise SacError(f"{code(real)} is not the id of a catalog tool. Write server/tool.")
        target[source] = goal
    return replace(log, calls=log.calls.assign(tool=target[log.calls["tool"].to_numpy()]))


def _tasks(episodes: pd.DataFrame) -> Ints:
    """By task id, else by identical request text, else an episode is its own task."""
    task = np.full(len(episodes), -1)
    for column in ("task_id", "task_text", "id"):
        rows = np.flatnonzero((task < 0) & (episodes[column] != "").to_numpy())
        codes = pd.factorize(episodes[column].iloc[rows], sort=True)[0]
        if column == "task_text":
            own = np.bincount(codes)[codes] <= max(SHARED_TEXT * len(episodes), 1)
            rows, codes = rows[own], codes[own]
        task[rows] = codes + task.max(initial=-1) + 1
    return np.unique(task, return_inverse=True)[1]


def _by_content(task: Ints, used: csr_array, log: Log) -> Ints:
    """Renumbered by the tools that they call, so that splits do not hang on how ids are spelt."""
    keys = pd.util.hash_array(log.tools["id"].to_numpy(dtype=object))
    content = np.zeros(task.max(initial=-1) + 1, dtype=np.uint64)
    np.add.at(content, task[row_of_entries(used)], keys[used.indices])
    place = np.empty(len(content), dtype=np.int64)
    place[np.argsort(content, kind="stable")] = np.arange(len(content))
    return place[task]


def _success(reward: Floats, given: float | None) -> tuple[float, str]:
    known = reward[~np.isnan(reward)]
    if not len(known):
        return np.nan, "The log has no outcomes, so every episode counts as good."
    if given is not None:
        level, why = given, "as you set"
    elif known.min() >= 0 and known.max() <= 1:
        level, why = 0.5, "since all rewards lie between 0 and 1"
    elif len(np.unique(known)) == 2:
        level, why = float(known.max()), "the higher of the two values in the log"
    elif np.median(known) == known.min() < known.max():
        level, why = float(known[known > known.min()].min()), "since most runs have the lowest"
    else:
        level, why = float(np.median(known)), "the median of the log"
    return level, f"Success is a reward of at least {level:g}, {why}."


def agent_labels(log: Log) -> tuple[str, ...]:
    """Those of model and variant that vary."""
    return tuple(
        name
        for name, values in log.labels.items()
        if name.casefold() in AGENT_LABELS and values.nunique() > 1
    )


def agent_codes(log: Log) -> Ints:
    """(E,) a number for each combination of them, from 0 without gaps."""
    agent = np.zeros(len(log.episodes), dtype=np.int64)
    for name in agent_labels(log):
        codes, values = pd.factorize(log.labels[name], sort=True)
        agent = pd.factorize(agent * len(values) + codes, sort=True)[0]
    return agent
