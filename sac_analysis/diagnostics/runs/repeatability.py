"""Whether the agent does the same thing when it reruns a task, and which tasks are flaky."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import comb

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.contexts import likeness
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.incidence import indicator, membership
from sac_analysis.features.steps import combined, row_hashes
from sac_analysis.features.usage import Usage, agent_codes, agent_labels
from sac_analysis.intervals import LEVEL, Interval, Z, sign_test, wilson

MOST_RUNS = 10  # the largest k of pass^k
MOST_LISTED = 2_000

MOST_PAIRS, MOST_PARTNERS = (
    1_000_000,
    200,
)  # past these, a run is paired with a sample of its reruns
MOST_REQUESTS = 2_000  # compared with each other where there are no reruns


@dataclass(frozen=True, eq=False)
class Runs:
    used: csr_array  # (E, all tools) 0/1; an invented name is a choice too
    labels: tuple[str, ...]  # those of model and variant that vary
    agent: Ints  # (E,) one number for each model and variant
    task: Ints  # (E,) see `_rerun_tasks`
    group: Ints  # (E,) one number for each task and agent
    sizes: Ints  # (groups,)


def group_runs(usage: Usage) -> Runs:
    log, agent = usage.log, agent_codes(usage.log)
    task = _rerun_tasks(usage)
    _, group, sizes = np.unique(
        agent * (task.max() + 1) + task, return_inverse=True, return_counts=True
    )
    episode, tool = log.calls["episode"].to_numpy(), log.calls["tool"].to_numpy()
    used = indicator(episode, tool, (usage.n_episodes, len(log.tools)))
    return Runs(used, agent_labels(log), agent, task, group, sizes)


def _rerun_tasks(usage: Usage) -> Ints:
    """(E,) tasks; but in traffic, all episodes of a request that recurs word for word are one.

    Those of a scheduled prompt each count as evidence, and yet they are reruns of each other.
    """
    if usage.evidence.suite:
        return usage.task
    text = usage.log.episodes["task_text"]
    alone = (np.bincount(usage.task)[usage.task] == 1) & (text != "").to_numpy()
    return renumbered(np.where(alone, usage.n_tasks + pd.factorize(text, sort=True)[0], usage.task))


def _share_of_sets(usage: Usage, values: Floats, episodes: Bools, disjoint: float) -> Interval:
    """`Usage.share` for a mean over sets of runs, which is a U-statistic.

    The sets overlap, so the sample size is at most the number of ``disjoint`` ones (Hoeffding).
    """
    share = np.average(values[episodes], weights=usage.weights(episodes)[episodes])
    return wilson(float(share), min(usage.sample_size(values, episodes), disjoint))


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
    suite: bool

    @property
    def total(self) -> int:
        return self.always + len(self.never) + self.flaky

    @property
    def swing(self) -> float | None:
        """Two runs of a suite give pass rates this far apart, or less, 95% of the time."""
        if not self.suite:
            return None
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
    counted, sizes = enough[runs.group] & usage.has_outcome, range(1, most + 1)
    if usage.evidence.suite:  # each model and variant has an equal part of a task
        counted = np.isin(np.arange(usage.n_episodes), example[enough])

    def all_of(hits: Floats, k: int) -> Floats:
        """The unbiased estimate of the chance that k runs are all among the ``hits``."""
        return comb(hits, k) / comb(np.maximum(tries, k), k)

    def interval(by_group: Floats, k: int) -> Interval:
        return _share_of_sets(usage, by_group[runs.group], counted, (tries[enough] // k).sum())

    flaky = (passes > 0) & (fails > 0)
    passed, failed = passed & flaky[runs.group], failed & flaky[runs.group]
    # (groups, tools) the share of passing runs that call a tool, less that of failing runs.
    rate_gap = _shares(runs, passed, passes) - _shares(runs, failed, fails)
    rate_gap.data = rate_gap.data.round(9)
    rate_gap.eliminate_zeros()
    kind = combined(row_hashes(runs.used), runs.group)
    return Flakiness(
        pass_k=tuple(interval(all_of(passes, k), k) for k in sizes),
        any_k=tuple(interval(1 - all_of(fails, k), k) for k in sizes),
        always=int(np.count_nonzero(rerun & (fails == 0))),
        never=example[rerun & (passes == 0)],
        flaky=int(flaky.sum()),
        same_tools=len(np.unique(runs.group[passed & np.isin(kind, kind[failed])])),
        tasks=_flaky_tasks(usage, runs, rate_gap, passes, fails),
        tools=_separating_tools(usage, rate_gap, runs.task[example]),
        suite=usage.evidence.suite,
    )


def _shares(runs: Runs, episodes: Bools, totals: Floats) -> csr_array:
    rows = np.flatnonzero(episodes)
    group = runs.group[rows]
    shape = (len(totals), len(episodes))
    return csr_array((1 / totals[group], (group, rows)), shape=shape) @ runs.used


def _flaky_tasks(
    usage: Usage, runs: Runs, rate_gap: csr_array, passes: Floats, fails: Floats
) -> pd.DataFrame:
    """Those where a tool separates passing from failing runs first, then the most evenly split.

    Columns: passed and failed (an episode of each), passes, runs, and the ids of the tools in
    every passing run and no failing one (skipped), or the reverse (extra).
    """
    separated = (abs(rate_gap) == 1).sum(axis=1) > 0
    groups = np.flatnonzero(passes * fails)
    groups = groups[np.lexsort((-(passes * fails)[groups], ~separated[groups]))][:MOST_LISTED]
    ids, rows = usage.log.tools["id"].to_numpy(dtype=object), rate_gap[groups].tolil()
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


def _separating_tools(usage: Usage, rate_gap: csr_array, task: Ints) -> pd.DataFrame:
    """Tools that differ between passing and failing runs, the strongest evidence first.

    Columns: id; the tasks in which it is extra or skipped, as in `_flaky_tasks`; those in which
    it is merely commoner in failing or in passing runs; and clear, where a sign test on these
    last two survives correction for the number of tools.
    """
    member = membership(task)
    by_task = member @ rate_gap
    passing, failing = (by_task > 1e-9).sum(axis=0), (by_task < -1e-9).sum(axis=0)
    extra, skipped = ((member @ (rate_gap == side) > 0).sum(axis=0) for side in (-1, 1))
    p_value = sign_test(passing, failing)
    tested = np.flatnonzero(passing + failing)
    clear = p_value * len(tested) <= LEVEL
    table = pd.DataFrame({"id": usage.log.tools["id"], "extra": extra, "skipped": skipped})
    table = table.assign(failing=failing, passing=passing, clear=clear)
    order = np.lexsort((p_value[tested], -abs(extra - skipped)[tested], ~clear[tested]))
    return table.iloc[tested[order]]


@dataclass(frozen=True, eq=False)
class Repeatability:
    reruns: bool  # False where the most similar requests stand in for them
    jaccard: Interval  # of the tool sets of two runs
    same_tools: float  # the share of pairs with equal sets
    unrelated: float  # the Jaccard of two runs of different tasks, for scale
    tasks: int
    sampled: bool
    tools: pd.DataFrame  # id; either (share of pairs with a call); flips (with a call in just one)
    outcomes: Flakiness | None  # None without reruns that have outcomes
    agent_labels: tuple[str, ...]  # those of model and variant that vary

    def summary(self) -> dict[str, Any]:
        outcomes = self.outcomes
        return {
            "jaccard": self.jaccard.estimate if self.reruns else None,
            "pass_k": [each.estimate for each in outcomes.pass_k] if outcomes else [],
            "similar_request_jaccard": None if self.reruns else self.jaccard.estimate,
            "tasks": self.tasks,
            "flaky_tasks": outcomes.flaky if outcomes else None,
        }


def agent_repeatability(usage: Usage, seed: int) -> Repeatability:
    """Two runs are reruns if they share a task, a model and a variant."""
    if not len(usage.log.calls):
        raise Lacks("No episode called a tool, so there are no choices to compare.")
    runs, rng = group_runs(usage), np.random.default_rng(seed)
    reruns = bool((runs.sizes > 1).any())
    if reruns:
        first, second, sampled = _rerun_pairs(runs, rng)
    else:
        first, second, sampled = _similar_pairs(usage, runs, rng)
    # A run keeps its own weight, whatever its number of partners.
    partners = np.bincount(first, minlength=usage.n_episodes)
    weights = usage.weights(partners > 0)[first] / partners[first]
    both, either = _overlap(runs.used[first], runs.used[second])
    jaccard, paired = _jaccard(both, either), partners > 0
    by_episode = np.bincount(first, jaccard / partners[first], usage.n_episodes).astype(float)
    disjoint = (runs.sizes // 2).sum() if reruns else max(paired.sum() // 2, 1)
    return Repeatability(
        reruns=reruns,
        jaccard=_share_of_sets(usage, by_episode, paired, disjoint),
        same_tools=float(np.average(jaccard == 1, weights=weights)),
        unrelated=_unrelated(usage, runs, rng),
        tasks=len(np.unique(runs.task[paired])),
        sampled=sampled,
        tools=_flipping_tools(usage, both, either, weights / weights.sum()),
        outcomes=flakiness(usage, runs),
        agent_labels=runs.labels,
    )


def _rerun_pairs(runs: Runs, rng: np.random.Generator) -> tuple[Ints, Ints, bool]:
    """Pairs of reruns: in a shuffled cycle of its group, each run is paired with the next ones."""
    episodes = rng.permutation(np.flatnonzero(runs.sizes[runs.group] > 1))
    episodes = episodes[np.argsort(runs.group[episodes], kind="stable")]
    group = runs.group[episodes]
    start, size = np.searchsorted(group, group), runs.sizes[group]
    partners = np.minimum(size - 1, np.clip(MOST_PAIRS // len(episodes), 1, MOST_PARTNERS))
    position = np.repeat(np.arange(len(episodes)), partners)
    ahead = np.arange(len(position)) - np.searchsorted(position, position) + 1
    other = start[position] + (position - start[position] + ahead) % size[position]
    return episodes[position], episodes[other], bool((partners < size - 1).any())


def _similar_pairs(usage: Usage, runs: Runs, rng: np.random.Generator) -> tuple[Ints, Ints, bool]:
    """Each episode, and the same agent's episode with the most similar request."""
    text, texts = pd.factorize(usage.log.episodes["task_text"], sort=True)
    written = np.flatnonzero(texts != "")
    chosen = np.sort(rng.permutation(written)[:MOST_REQUESTS])
    alike = likeness(texts[chosen])
    episodes = np.flatnonzero(np.isin(text, chosen))
    pairs = [np.empty((2, 0), dtype=np.int64)]
    shuffled = rng.permutation(episodes)
    for _, members in pd.Series(shuffled).groupby(runs.agent[shuffled]):
        own = members.to_numpy()[:MOST_REQUESTS]
        rows = np.searchsorted(chosen, text[own])
        among = alike[np.ix_(rows, rows)]
        np.fill_diagonal(among, 0)
        pairs.append(np.array([own, own[among.argmax(axis=1)]])[:, among.max(axis=1) > 0])
    first, second = np.hstack(pairs)
    if not len(first):
        raise Lacks(
            "No task was run twice by the same model and variant, and no two requests are alike. "
            "With reruns that share a `task_id`, or with `task_text`, this shows how often the "
            "agent picks the same tools, and which tasks pass on one run and fail on the next."
        )
    return first, second, len(chosen) < len(written)


def _overlap(first: csr_array, second: csr_array) -> tuple[csr_array, csr_array]:
    """For each pair of rows, the tools in both and the tools in either."""
    return first.minimum(second), first.maximum(second)


def _jaccard(both: csr_array, either: csr_array) -> Floats:
    """Two empty sets count as equal."""
    shared, total = np.diff(both.indptr), np.diff(either.indptr)
    return np.where(total > 0, shared / np.maximum(total, 1), 1.0)


def _unrelated(usage: Usage, runs: Runs, rng: np.random.Generator) -> float:
    first, second = rng.integers(usage.n_episodes, size=(2, 20_000))
    apart = runs.task[first] != runs.task[second]
    jaccard = _jaccard(*_overlap(runs.used[first[apart]], runs.used[second[apart]]))
    return float(jaccard.mean()) if apart.any() else np.nan


def _flipping_tools(
    usage: Usage, both: csr_array, either: csr_array, shares: Floats
) -> pd.DataFrame:
    table = pd.DataFrame(
        {"id": usage.log.tools["id"], "either": shares @ either, "flips": shares @ (either - both)}
    )
    return table[table["flips"] > 0].sort_values("flips", ascending=False, kind="stable")
