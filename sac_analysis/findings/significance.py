"""One-sided tests of whether something goes with failure."""

from __future__ import annotations

from functools import reduce

import numpy as np
import pandas as pd
from scipy.special import betainc, ndtr

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.usage import Usage, agent_codes
from sac_analysis.findings.differences import Pairs
from sac_analysis.intervals import likelihood_ratio

MOST_RUNS = 12  # of a task, with a slip and again without it, that the exact test takes
MOST_EXACT = 300  # tasks; past so many, their sum is as good as normal
ROUNDS = 200


class WithinTasks:
    """Tests that compare runs of the same task, so that a hard task is no evidence.

    A weak agent fails more whatever it calls, so each run has its agent's odds of failing.
    """

    def __init__(self, usage: Usage, pairs: Pairs) -> None:
        agent, task = agent_codes(usage.log), usage.task[pairs.failing]
        self._usage = usage
        self._odds = _failure_odds(agent[pairs.failing], agent[pairs.passing], agent.max() + 1)
        self._odds = self._odds[agent]
        bad, good = self._odds[pairs.failing], self._odds[pairs.passing]
        self._weight = good / (bad + good) / np.bincount(task)[task]
        paired = np.bincount(pairs.failing, minlength=usage.n_episodes) > 0
        groups = [grouping.group[pairs.failing] for grouping in usage.groupings(paired)]
        self._groups = [(group, len(np.unique(group))) for group in groups]
        # The most that a task is worth, in tosses of a coin. One agent's reruns are exchangeable,
        # but of several agents, each may do the same in all its runs of a task.
        self.tosses = 1 if agent.any() else 2

    def sign_test(self, pairs: Ints, sign: Ints) -> float:
        """On the net weight of these pairs in each group, at Kish's effective number of groups.

        The most cautious of tasks, users and days speaks.
        """
        worst = 0.0
        for place, (group, n_groups) in enumerate(self._groups):
            net = np.bincount(group[pairs], self._weight[pairs] * sign)
            if net.sum() <= 1e-12:
                return 1.0
            votes = net * np.abs(net).sum() / (net @ net)
            p_value = betainc(votes[votes > 0].sum(), 1 - votes[votes < 0].sum(), 0.5)
            # A few users or days could never pass, so it is enough that half of them agree.
            if place == 0 or p_value > 0.5 ** (n_groups / 2):
                worst = max(worst, float(p_value))
        return worst

    def exact_test(self, slipped: Bools, sound: Bools) -> float:
        """The exact Cochran–Mantel–Haenszel test that the ``slipped`` runs fail more often.

        It is conditional on how many of these runs fail in each task.
        """
        usage = self._usage
        slipped, sound = slipped & usage.has_outcome, sound & usage.has_outcome
        tasks = np.intersect1d(usage.tasks_in(slipped), usage.tasks_in(sound), assume_unique=True)
        if not len(tasks):
            return 1.0
        both = usage.episodes_of(tasks)
        sides = [self._first_runs(side & both) for side in (slipped, sound)]
        (ways, failures), (other_ways, other_failures) = map(self._ways_to_fail, sides)
        counts = np.arange(ways.shape[1])
        rest = (failures + other_failures)[:, None] - counts
        possible = (rest >= 0) & (rest < other_ways.shape[1])
        chance = ways * np.take_along_axis(other_ways, rest * possible, axis=1) * possible
        chance /= chance.sum(axis=1, keepdims=True)
        chance, failures = (own[chance.max(axis=1) < 1] for own in (chance, failures))
        if len(chance) <= MOST_EXACT:
            return float(reduce(np.convolve, chance, np.ones(1))[failures.sum() :].sum())
        mean = chance @ counts
        variance = (chance @ counts**2 - mean**2).sum()
        return float(ndtr((mean.sum() + 0.5 - failures.sum()) / np.sqrt(variance)))

    def _first_runs(self, episodes: Bools) -> Ints:
        runs = np.flatnonzero(episodes)
        return runs[_place_in_group(self._usage.task[runs]) < MOST_RUNS]

    def _ways_to_fail(self, runs: Ints) -> tuple[Floats, Ints]:
        """For each task, the odds that exactly k of these runs fail; and how many did."""
        task = renumbered(self._usage.task[runs])
        place = _place_in_group(task)
        odds = np.zeros((task.max() + 1, place.max() + 1))
        odds[task, place] = self._odds[runs]
        ways = np.zeros((len(odds), odds.shape[1] + 1))
        ways[:, 0] = 1
        for run in odds.T:
            ways[:, 1:] += ways[:, :-1] * run[:, None]
        return ways, np.bincount(task, self._usage.success[runs] == 0).astype(np.int64)


def _place_in_group(group: Ints) -> Ints:
    return pd.Series(group).groupby(group).cumcount().to_numpy()


def _failure_odds(failing: Ints, passing: Ints, agents: int) -> Floats:
    """Each agent's odds of failing a task, up to a factor: a Bradley–Terry fit to the pairs.

    By Hunter's MM algorithm, with one drawn match against an average agent as a prior.
    """
    match, count = np.unique(failing * agents + passing, return_counts=True)
    first, second = np.divmod(match, agents)
    between = first != second
    first, second, count = first[between], second[between], count[between]
    odds, failures = np.ones(agents), np.bincount(first, count, agents) + 0.5
    for _ in range(ROUNDS):
        met = count / (odds[first] + odds[second])
        exposure = np.bincount(first, met, agents) + np.bincount(second, met, agents)
        odds = failures / (exposure + 1 / (odds + 1))
    return odds


def more_often(usage: Usage, hit: Bools, these: Bools, those: Bools) -> float:
    """A one-sided G-test that ``hit`` is commoner in these episodes than in those.

    Each side counts for its effective number of tasks, by the most cautious grouping.
    """
    if not these.any() or not those.any():
        return 1.0
    (share, n), (other, m) = (
        (np.average(hit[side], weights=usage.weights(side)[side]), usage.sample_size(hit, side))
        for side in (these, those)
    )
    score = np.sqrt(max(float(likelihood_ratio(np.array(share * n), n, np.array(other * m), m)), 0))
    return float(ndtr(-score)) if share > other else 1.0
