"""Holding out users and later periods, since new tasks are not all that the future brings.

Cross-validation by task assumes that tomorrow's tasks are drawn like yesterday's. Where the log
has users or times, a promise is tested on those too, and the lowest result is the one given.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.evidence import WEEK
from sac_analysis.features.incidence import largest_first
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL, Interval
from sac_analysis.selection.resample import FOLDS

PERIODS = 4  # that are scored, each by a fit on what came before it
FEWEST_LATER_TASKS = 20


@dataclass(frozen=True, eq=False)
class Holdout:
    """Splits of the episodes. Each episode is tested in at most one."""

    unit: str  # "user" or "period"
    splits: tuple[tuple[Bools, Bools], ...]  # (train, test), each (E,)

    @property
    def tested(self) -> Bools:
        return np.any([test for _, test in self.splits], axis=0)

    def share(self, usage: Usage, served: np.ndarray) -> Interval:
        """The share of tested episodes that were ``served``, each by its own split's fit.

        For periods, the lower end also allows for the next one being unlike those scored: it is a
        prediction limit, from their variance beyond that of sampling (a random-effects model).
        """
        pooled = usage.share(served, self.tested)
        if self.unit != "period":
            return pooled
        shares = [np.average(served, weights=usage.weights(test)) for _, test in self.splits]
        tasks = np.array([len(usage.tasks_in(test)) for _, test in self.splits])
        predicted, _ = next_period(np.array(shares), tasks, np.array(pooled.estimate), LEVEL)
        return replace(pooled, low=min(float(predicted), pooled.low))


def next_period(shares: Floats, tasks: Ints, pooled: Floats, tail: float) -> tuple[Floats, Floats]:
    """Prediction limits for the next period's share.

    Args:
        shares: (periods, ...) each scored period's.
        tasks: (periods,) behind those.
        pooled: (...) the share over all of them.
        tail: The chance of falling beyond each limit.
    """
    sampling = pooled * (1 - pooled) * np.mean(1 / tasks)
    mean, observed, n = shares.mean(axis=0), shares.var(axis=0, ddof=1), len(shares)
    margin = stdtrit(n - 1, 1 - tail) * np.sqrt(np.maximum(observed - sampling, 0) + observed / n)
    return np.clip(mean - margin, 0, 1), np.clip(mean + margin, 0, 1)


def holdouts(usage: Usage, episodes: Bools) -> list[Holdout]:
    """The ways, besides by task, in which this log lets these episodes be held out."""
    found = [_by_user(usage, episodes), _later_periods(usage, episodes)]
    return [holdout for holdout in found if holdout and len(holdout.splits) > 1]


def _by_user(usage: Usage, episodes: Bools) -> Holdout | None:
    """Users are dealt into folds from the busiest down, so that the folds weigh much the same."""
    if (users := usage.evidence.new_users) is None:
        return None
    ranked = largest_first(np.bincount(users.group, usage.weights(episodes)))
    tests = [np.isin(users.group, ranked[start::FOLDS]) for start in range(FOLDS)]
    return Holdout("user", tuple((~test, test & episodes) for test in tests if test.any()))


def _later_periods(usage: Usage, episodes: Bools) -> Holdout | None:
    """Rolling-origin validation on the later half of the log, or on its last four weeks."""
    evidence = usage.evidence
    if evidence.weeks is None or evidence.time is None:
        return None
    time = evidence.time
    start = max(np.median(time[usage.counted]), time.max() - PERIODS * WEEK)
    rows: Ints = np.flatnonzero(episodes & (time >= start))
    if len(np.unique(usage.task[rows])) < FEWEST_LATER_TASKS:
        return None
    # A gap before a short period puts it as far from its fit as next week is from today.
    gap = np.clip((WEEK - np.ptp(time[rows]) / PERIODS) / 2, 0, evidence.span / 8)
    parts = np.array_split(rows[np.argsort(time[rows], kind="stable")], PERIODS)
    everyone = np.arange(usage.n_episodes)
    splits = [(time < time[part[0]] - gap, np.isin(everyone, part)) for part in parts]
    return Holdout("period", tuple(split for split in splits if split[0].any()))
