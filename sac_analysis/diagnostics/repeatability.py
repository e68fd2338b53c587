"""Whether the agent does the same thing when it gets the same task."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.diagnostics.flaky import Flakiness, flakiness
from sac_analysis.diagnostics.runs import Runs, group_runs, share_interval
from sac_analysis.errors import Lacks
from sac_analysis.features.texts import likeness
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval

MOST_PAIRS, MOST_PARTNERS = 1_000_000, 200  # past these, a run meets a sample of its reruns
MOST_REQUESTS = 2_000  # compared with each other where there are no reruns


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
    # Each first run has an equal share of its task, whatever its number of partners.
    partners = np.bincount(first, minlength=usage.n_episodes)
    weights = usage.weights(partners > 0)[first] / partners[first]
    both, either = _overlap(runs.used[first], runs.used[second])
    jaccard = _jaccard(both, either)
    return Repeatability(
        reruns=reruns,
        jaccard=share_interval(jaccard, weights),
        same_tools=float(np.average(jaccard == 1, weights=weights)),
        unrelated=_unrelated(usage, runs, rng),
        tasks=round(weights.sum()),
        sampled=sampled,
        tools=_flipping_tools(usage, both, either, weights / weights.sum()),
        outcomes=flakiness(usage, runs),
        agent_labels=runs.labels,
    )


def _rerun_pairs(runs: Runs, rng: np.random.Generator) -> tuple[Ints, Ints, bool]:
    """Each group's runs sit in a shuffled ring, and each meets those that follow it."""
    episodes = rng.permutation(np.flatnonzero(runs.sizes[runs.group] > 1))
    episodes = episodes[np.argsort(runs.group[episodes], kind="stable")]
    group = runs.group[episodes]
    start, size = np.searchsorted(group, group), runs.sizes[group]
    partners = np.minimum(size - 1, np.clip(MOST_PAIRS // len(episodes), 1, MOST_PARTNERS))
    seat = np.repeat(np.arange(len(episodes)), partners)
    ahead = np.arange(len(seat)) - np.searchsorted(seat, seat) + 1
    other = start[seat] + (seat - start[seat] + ahead) % size[seat]
    return episodes[seat], episodes[other], bool((partners < size - 1).any())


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
    apart = usage.task[first] != usage.task[second]
    jaccard = _jaccard(*_overlap(runs.used[first[apart]], runs.used[second[apart]]))
    return float(jaccard.mean()) if apart.any() else np.nan


def _flipping_tools(
    usage: Usage, both: csr_array, either: csr_array, shares: Floats
) -> pd.DataFrame:
    table = pd.DataFrame(
        {"id": usage.log.tools["id"], "either": shares @ either, "flips": shares @ (either - both)}
    )
    return table[table["flips"] > 0].sort_values("flips", ascending=False, kind="stable")
