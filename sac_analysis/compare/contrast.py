"""The difference between two sides' means, with the interval that decides whether it is real."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack
from scipy.special import chdtrc, stdtrit

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.incidence import membership
from sac_analysis.features.spread import (
    Grouped,
    Noise,
    PerMeasure,
    Values,
    clustered_error,
    group_noise,
)
from sac_analysis.intervals import LEVEL, Interval, likelihood_ratio, sign_test

Estimates = list[tuple[PerMeasure, Noise]]  # of one difference; the most cautious decides


@dataclass(frozen=True, eq=False)
class Sample:
    """One side's episodes."""

    values: Values
    weights: Floats
    groups: dict[str, Ints]  # by "task", and "user" or "day"; numbered alike on both sides

    @property
    def mean(self) -> PerMeasure:
        return self.weights @ self.values / self.weights.sum()

    @property
    def tasks(self) -> int:
        return len(pd.unique(self.groups["task"]))

    def task_means(self) -> Values:
        """In the order of the tasks' numbers."""
        task = pd.factorize(self.groups["task"], sort=True)[0]
        return csr_array(membership(task) * (1 / np.bincount(task)[task])) @ self.values


@dataclass(frozen=True)
class Contrast:
    a: float
    b: float
    tasks_a: int
    tasks_b: int
    difference: Interval  # B less A
    p_value: float  # where paired, the sign test's, which decides nothing
    interval_p_value: float  # under 0.05 where the interval excludes zero
    detectable: float  # the smallest true difference that this much data would show 4 times in 5
    limited_by: str  # "task", "user" or "day": the grouping that gives the widest interval
    too_few: dict[str, int] = field(default_factory=dict)  # users or days, to show how they vary
    gained: int | None = None  # tasks, where paired
    lost: int | None = None

    @property
    def direction(self) -> int:
        """1 or −1 where the interval lies above or below zero, else 0."""
        return int(self.difference.low > 0) - int(self.difference.high < 0)


def paired(a: Floats, b: Floats) -> Contrast:
    """Student's interval for the same tasks' means, after adding one task won and one lost.

    Without those two (Bonett and Price's adjustment) the interval is too short where few tasks
    differ, and has no width where none does.
    """
    change = np.where(np.isclose(a, b, rtol=1e-12, atol=0), 0, b - a)
    gained, lost = int((change > 0).sum()), int((change < 0).sum())
    low, high = _range(a, b)
    reach = np.abs(change).max() or high - low
    padded = np.append(change, [reach, -reach])
    noise = Noise("task", padded.std(ddof=1) / np.sqrt(len(padded)), len(padded) - 1)
    estimates = [(padded.mean(), noise)]
    difference, detectable, unit = _interval(b.mean() - a.mean(), estimates, low, high)
    return Contrast(
        a=float(a.mean()),
        b=float(b.mean()),
        tasks_a=len(a),
        tasks_b=len(b),
        difference=difference,
        p_value=float(sign_test(gained, lost)),
        interval_p_value=float(_p_value(estimates)),
        detectable=detectable,
        limited_by=unit,
        gained=gained,
        lost=lost,
    )


def unpaired(a: Sample, b: Sample) -> Contrast:
    """The widest of the intervals with errors clustered by task, by user and by day."""
    low, high = _range(a.values, b.values)
    estimates, too_few = _estimates(a, b, np.array([low, high]))
    difference, detectable, unit = _interval(b.mean - a.mean, estimates, low, high)
    p_value = float(_p_value(estimates))
    return Contrast(
        a=float(a.mean),
        b=float(b.mean),
        tasks_a=a.tasks,
        tasks_b=b.tasks,
        difference=difference,
        p_value=p_value,
        interval_p_value=p_value,
        detectable=detectable,
        limited_by=unit,
        too_few=too_few,
    )


def share_p_values(a: Sample, b: Sample, is_paired: bool) -> Floats:
    """For each 0/1 column of the samples, the two-sided p-value of the change in its share."""
    if is_paired:  # McNemar's test, for shares of a task's runs as well as 0 and 1
        change = b.task_means() - a.task_means()
        return chdtrc(1, change.sum(axis=0) ** 2 / np.maximum((change**2).sum(axis=0), 1e-12))
    ends = csr_array(np.outer([0.0, 1.0], np.ones(a.values.shape[1])))
    # Student's t overstates the evidence of a share near 0 on a small side; the G-test does not.
    evidence = likelihood_ratio(a.mean * a.tasks, a.tasks, b.mean * b.tasks, b.tasks)
    return np.maximum(_p_value(_estimates(a, b, ends)[0]), chdtrc(1, np.maximum(evidence, 0)))


def _estimates(a: Sample, b: Sample, ends: Values) -> tuple[Estimates, dict[str, int]]:
    """Those of every grouping; and the number of groups, where that is too small to measure."""
    estimates, too_few = [_by_task(a, b, ends)], {}
    for unit in (unit for unit in a.groups if unit != "task"):
        first, second = _grouped(a, b, unit)
        noises, enough = group_noise(unit, first.spread, second.spread, first.overlap(second))
        estimates += [(second.mean - first.mean, noise) for noise in noises]
        if not enough:
            too_few[unit] = len(first.share)
    return estimates, too_few


def _by_task(a: Sample, b: Sample, ends: Values) -> tuple[PerMeasure, Noise]:
    """Welch's t over tasks, after adding one with the worst value and one with the best to a side.

    That is Agresti and Caffo's adjustment, for the same reason as in `paired`.
    """

    def padded(side: Sample, new_tasks: list[int]) -> Sample:
        join = vstack if isinstance(ends, csr_array) else np.concatenate
        weights = np.append(side.weights, [side.weights.sum() / side.tasks] * 2)
        tasks = np.append(side.groups["task"], new_tasks)
        return Sample(join([side.values, ends]), weights, {"task": tasks})

    first, second = _grouped(padded(a, [-1, -2]), padded(b, [-3, -4]), "task")
    sides, shared = (first.spread, second.spread), first.overlap(second)
    total = sides[0].clustered + sides[1].clustered
    welch = 1 / sum((side.clustered / total) ** 2 / side.freedom for side in sides)
    noise = Noise("task", clustered_error(*sides, shared), welch / (1 + shared.likeness))
    return second.mean - first.mean, noise


def _grouped(a: Sample, b: Sample, unit: str) -> tuple[Grouped, Grouped]:
    codes, groups = pd.factorize(np.append(a.groups[unit], b.groups[unit]))
    first, second = np.split(codes, [len(a.weights)])
    return (
        Grouped(a.values, a.weights, first, len(groups)),
        Grouped(b.values, b.weights, second, len(groups)),
    )


def _range(a: Values, b: Values) -> tuple[float, float]:
    """Where every value is the same, the range of a success rate stands in."""
    low, high = float(min(a.min(), b.min())), float(max(a.max(), b.max()))
    return (low, high) if low < high else (min(low, 0.0), max(high, 1.0))


def _p_value(estimates: Estimates) -> PerMeasure:
    fell, rose = (
        np.max([noise.chance_below(sign * centre) for centre, noise in estimates], axis=0)
        for sign in (1, -1)
    )
    return np.minimum(2 * np.minimum(fell, rose), 1)


def _interval(
    mean: float, estimates: Estimates, low: float, high: float
) -> tuple[Interval, float, str]:
    """One that holds all the estimates' intervals; the detectable difference; the widest's unit."""
    centre, error, freedom = np.array([(c, n.error, n.freedom) for c, n in estimates]).T
    half = stdtrit(freedom, 1 - LEVEL / 2) * error
    most = 1 if 0 <= low <= high <= 1 else np.inf  # two shares cannot differ by more
    limits = np.clip([min(*(centre - half), mean), max(*(centre + half), mean)], -most, most)
    detectable = max(noise.detectable(LEVEL / 2) for _, noise in estimates)
    return Interval(float(mean), *limits.tolist()), detectable, estimates[half.argmax()][1].unit
