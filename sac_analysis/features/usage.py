"""Which episode called which tool, with the weights and groups that make it evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.features.evidence import (
    Evidence,
    Grouping,
    episode_days,
    find_users,
    is_suite,
    renumbered,
    several,
)
from sac_analysis.features.incidence import indicator, membership, row_of_entries
from sac_analysis.features.tasks import find_tasks
from sac_analysis.intervals import Interval, clustered_interval, effective_size, wilson
from sac_analysis.logs.log import Log
from sac_analysis.words import code

FEWEST_CLUSTERS = 4  # fewer cannot be resampled
DEPENDENT = 1.5  # a smaller design effect may be noise
RETIRED = 5  # uses that an offer would have had since its last, were it still made

AGENT_LABELS = ("model", "variant")


@dataclass(frozen=True, eq=False)
class Usage:
    """E episodes and the M known tools. Off-catalog calls are only in ``log``."""

    log: Log
    used: csr_array  # (E, M) 0/1
    evidence: Evidence
    reward: Floats  # (E,) NaN without an outcome
    success_at: float  # the least reward that is a success; NaN without outcomes
    success_rule: str  # that assumption, as a sentence

    @property
    def n_episodes(self) -> int:
        return int(self.used.shape[0])

    @property
    def n_tools(self) -> int:
        return int(self.used.shape[1])

    @property
    def task(self) -> Ints:
        """(E,) numbered from 0 without gaps."""
        return self.evidence.task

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
        """(E,) called a catalog tool or a built-in one."""
        return np.diff(self.used.indptr) > 0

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
        # A client's own tools are always on offer, though its lists may leave them all out.
        n, unlisted = stated.shape[0], np.flatnonzero(self.builtin & (stated.sum(axis=0) == 0))
        rows = (
            row_of_entries(stated),
            np.arange(n).repeat(len(unlisted)),
            np.full(self.n_tools, n),
        )
        tools = (stated.indices, np.tile(unlisted, n), np.arange(self.n_tools))
        return indicator(np.concatenate(rows), np.concatenate(tools), (n + 1, self.n_tools))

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

    @cached_property
    def current(self) -> Bools:
        """(E,) ran under an offer that is still made. Only timed traffic shows otherwise."""
        if self.offers is None or self.evidence.time is None or self.evidence.suite:
            return np.ones(self.n_episodes, dtype=bool)
        ends = np.zeros(self.offers.shape[0], dtype=np.int64)  # episodes are in time order
        np.maximum.at(ends, self.offer, np.arange(1, self.n_episodes + 1))
        share = np.bincount(self.offer, minlength=len(ends)) / np.maximum(ends, 1)
        return (share * (self.n_episodes - ends) < RETIRED)[self.offer]

    def weights(self, episodes: Bools) -> Floats:
        """(E,) 0 unless chosen. An episode weighs 1; in a suite, a task's runs share 1."""
        return self._shared_by_task(episodes) if self.evidence.suite else episodes.astype(float)

    def groupings(self, episodes: Bools) -> list[Grouping]:
        """Tasks; then users, and the days of traffic, where these episodes have `several`."""
        weights = self.weights(episodes)
        return [
            Grouping(unit, group)
            for unit, group in self.evidence.groups.items()
            if unit == "task" or several(np.bincount(group, weights))
            if unit != "day" or not self.evidence.suite
        ]

    def mean(self, values: np.ndarray, episodes: Bools) -> Interval:
        """The weighted mean of (E,) values, with the widest of the groupings' intervals."""
        values, weights = values[episodes].astype(float), self.weights(episodes)[episodes]
        intervals = [
            clustered_interval(values, weights, grouping.group[episodes])
            for grouping in self.groupings(episodes)
        ]
        return min(intervals, key=lambda interval: interval.low)

    def share(self, values: np.ndarray, episodes: Bools) -> Interval:
        """As `mean`, for values in [0, 1]: Wilson's interval at the `sample_size`."""
        share = np.average(values[episodes], weights=self.weights(episodes)[episodes])
        return wilson(float(share), self.sample_size(values, episodes))

    def sample_size(self, values: np.ndarray, episodes: Bools) -> float:
        """How many independent tasks these values in [0, 1] are worth, by the worst grouping."""
        values, weights = values[episodes].astype(float), self.weights(episodes)[episodes]
        tasks = len(self.tasks_in(episodes))
        return min(
            effective_size(values, weights, grouping.group[episodes], tasks)
            for grouping in self.groupings(episodes)
        )

    @cached_property
    def resampled_by(self) -> Grouping:
        """Tasks; or users or days, if the use of tools varies clearly more between those.

        Each task lies within one group: that of its first episode.
        """
        tasks, *others = self.groupings(self.counted)
        first = np.unique(self.task, return_index=True)[1]
        nested = [
            Grouping(other.unit, renumbered(other.group[first])[self.task])
            for other in others
            if other.unit == "day" or self.evidence.new_users
        ]
        nested = [g for g in nested if len(np.unique(g.group[self.counted])) >= FEWEST_CLUSTERS]
        return max([tasks, *nested], key=self.design_effect)

    @property
    def cluster(self) -> Ints:
        """(E,) each episode's group in ``resampled_by``."""
        return self.resampled_by.group

    def design_effect(self, grouping: Grouping) -> float:
        """How many times more the use of tools varies between these groups than tasks explain.

        It is 1 unless that is clear.
        """
        if grouping.unit == "task" or not np.ptp(grouping.group[self.counted]):
            return 1.0
        between, chance = (self._variance_of_use(group) for group in (grouping.group, self.task))
        return between / chance if between > DEPENDENT * chance > 1e-12 else 1.0

    def _variance_of_use(self, group: Ints) -> float:
        """The cluster-robust variances of all tools' shares of episodes, summed."""
        weights = self.weights(self.counted)
        member = membership(group) * (weights / weights.sum())
        totals, size = csr_array(member @ self.used), member.sum(axis=1)
        mean = totals.sum(axis=0)
        squares = totals.power(2).sum(axis=1) - 2 * size * (totals @ mean) + size**2 * (mean @ mean)
        return float((squares / np.maximum(1 - size, 1e-9)).sum())

    def _shared_by_task(self, episodes: Bools) -> Floats:
        runs = np.bincount(self.task[episodes], minlength=self.n_tasks)
        return episodes / np.maximum(runs, 1)[self.task]

    def tasks_in(self, episodes: Bools) -> Ints:
        """The tasks that have one of these episodes."""
        return np.flatnonzero(np.bincount(self.task[episodes], minlength=self.n_tasks))

    def draw_tasks(self, episodes: Bools, most: int, seed: int | np.random.Generator) -> Ints:
        """At most so many of ``tasks_in(episodes)``, in a random order."""
        return np.random.default_rng(seed).permutation(self.tasks_in(episodes))[:most]

    def covered(self, tools: Ints | Bools) -> Bools:
        """(E,) called nothing but these tools and the client's own."""
        outside = ~self.builtin
        outside[tools] = False
        return self.used @ outside.astype(float) == 0

    def episodes_of(self, tasks: Ints) -> Bools:
        """(E,) belongs to one of these tasks."""
        chosen = np.zeros(self.n_tasks, dtype=bool)
        chosen[tasks] = True
        return chosen[self.task]

    def task_means(self, values: np.ndarray, episodes: Bools) -> Floats:
        """The mean of (E,) values over the chosen episodes, for each of ``tasks_in(episodes)``."""
        weighted = np.where(episodes, values, 0) * self._shared_by_task(episodes)
        totals = np.bincount(self.task, weighted, self.n_tasks)
        return totals[self.tasks_in(episodes)].astype(float)

    def take(self, episodes: Bools) -> Usage:
        """Some of the episodes, with the same tools and the same rule for success."""
        return replace(
            self,
            log=self.log.take(episodes),
            used=self.used[episodes],
            evidence=self.evidence.take(episodes),
            reward=self.reward[episodes],
        )

    def sample(self, most_tasks: int, seed: int) -> Usage:
        """This usage if it is small enough, else a random sample of whole tasks."""
        if self.n_tasks <= most_tasks:
            return self
        tasks = np.random.default_rng(seed).choice(self.n_tasks, most_tasks, replace=False)
        return self.take(self.episodes_of(tasks))


def build_usage(
    log: Log,
    success_at: float | None = None,
    aliases: Sequence[tuple[str, str]] = (),
    user_label: str | None = None,
    same_users: bool = False,
    typical: bool = False,
) -> Usage:
    """The arguments are the settings of the same names."""
    log = _with_aliases(log, aliases) if aliases else log
    episode, tool = log.calls["episode"].to_numpy(), log.calls["tool"].to_numpy()
    known = tool < log.n_tools
    used = indicator(episode[known], tool[known], (len(log.episodes), log.n_tools))
    reward = log.episodes["reward"].to_numpy(dtype=float)
    (user_label, user), time = find_users(log, user_label), episode_days(log)
    task = find_tasks(log, used, agent_codes(log), None if user is None else user + 1, time)
    named = np.zeros(len(task), dtype=bool) if user is None else user >= 0
    user = None if user is None else renumbered(np.where(named, user, len(task) + task))
    evidence = Evidence(is_suite(log), task, user, user_label, named, time, same_users, typical)
    return Usage(log, used, evidence, reward, *_success(reward, success_at))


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
