"""Intervals and tests, all at 95% confidence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, betaincinv, stdtrit, xlogy

from sac_analysis.arrays import Floats, Ints

LEVEL = 0.05
Z = 1.959964  # two-sided
Z_ONE_SIDED = 1.644854
FEWEST_DEGREES = 3  # of freedom: a dominant group widens an interval, and does not empty it


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float


def wilson_limits(share: Floats, n: float) -> tuple[Floats, Floats]:
    """Wilson's limits for means of n values in [0, 1]; cautious where they are not all 0 or 1."""
    centre = share + Z**2 / (2 * n)
    spread = Z * np.sqrt(np.maximum(share * (1 - share), 0) / n + Z**2 / (4 * n**2))
    scale = 1 + Z**2 / n
    return np.clip((centre - spread) / scale, 0, share), np.clip(
        (centre + spread) / scale, share, 1
    )


def wilson(share: float, n: float) -> Interval:
    share = min(max(share, 0.0), 1.0)
    low, high = wilson_limits(np.array(share), n)
    return Interval(float(share), float(low), float(high))


def upper_limit(hits: ArrayLike, n: ArrayLike) -> Floats:
    """The one-sided Clopper–Pearson limit for ``hits`` of n."""
    misses = np.subtract(n, hits)
    return np.where(misses > 1e-9, betaincinv(np.add(hits, 1), misses, 1 - LEVEL), 1.0)


def sign_test(gained: Ints | int, lost: Ints | int) -> Floats:
    """The exact two-sided p-value of as uneven a split by the toss of a coin."""
    return np.minimum(2 * bdtr(np.minimum(gained, lost), np.add(gained, lost), 0.5), 1)


def mean_interval(values: Floats) -> Interval:
    """Student's interval for the mean of independent values; unbounded for a single one."""
    n, mean = len(values), float(np.mean(values))
    half = stdtrit(n - 1, 1 - LEVEL / 2) * np.std(values, ddof=1) / np.sqrt(n) if n > 1 else np.inf
    return Interval(mean, mean - float(half), mean + float(half))


def clustered_variance(values: Floats, weights: Floats, groups: Ints) -> tuple[float, float]:
    """The cluster jackknife (CR3) variance of a weighted mean, and its degrees of freedom.

    Those are Satterthwaite's, as if each group moved as one: one less than the number of groups
    where these weigh the same, and fewer where a few dominate. One group gives (inf, 0).
    """
    weights = weights / weights.sum()
    size = np.bincount(groups, weights)
    if (count := np.count_nonzero(size)) < 2:
        return np.inf, 0.0
    residual = np.bincount(groups, weights * (values - weights @ values))
    variance = np.square(residual / (1 - size)).sum() * (count - 1) / count
    degrees = np.sum(size**2) ** 2 / np.sum(size**4) - 1
    return float(variance), max(float(degrees), min(int(count) - 1, FEWEST_DEGREES))


def clustered_interval(values: Floats, weights: Floats, groups: Ints) -> Interval:
    """Student's interval for a weighted mean of values that are independent only between groups."""
    mean = float(np.average(values, weights=weights))
    variance, degrees = clustered_variance(values, weights, groups)
    half = float(stdtrit(max(degrees, 1), 1 - LEVEL / 2) * np.sqrt(variance))
    return Interval(mean, mean - half, mean + half)


def effective_size(values: Floats, weights: Floats, groups: Ints, tasks: int) -> float:
    """Korn and Graubard's effective sample size for a share, at most the number of ``tasks``."""
    share = float(np.average(values, weights=weights))
    variance, degrees = clustered_variance(values, weights, groups)
    return float(korn_graubard(np.array(share), np.array(variance), degrees, tasks))


def korn_graubard(share: Floats, variance: Floats, degrees: ArrayLike, tasks: ArrayLike) -> Floats:
    """How many independent tasks would give a share this variance, known from so few groups."""
    tasks = np.maximum(tasks, 1)
    full, own = (
        stdtrit(np.maximum(n, FEWEST_DEGREES), 1 - LEVEL / 2) for n in (tasks - 1, degrees)
    )
    binomial = share * (1 - share) * tasks / np.maximum(tasks - 1, 1) * (full / own) ** 2
    varies = (variance > 1e-18) & (tasks > 1)
    size = np.where(varies, binomial / np.where(varies, variance, 1), tasks)
    return np.where(size > tasks * (1 - 1e-9), tasks, np.maximum(size, 1))


def likelihood_ratio(hits: Floats, n: ArrayLike, other_hits: Floats, other_n: ArrayLike) -> Floats:
    """G, twice the log-likelihood gained by giving each group a share of its own.

    It is about χ² with one degree of freedom, and unlike a z-score stays so for a rare tool in a
    small group.
    """
    together = _log_likelihood(hits + other_hits, np.add(n, other_n))
    return 2 * (_log_likelihood(hits, n) + _log_likelihood(other_hits, other_n) - together)


def _log_likelihood(hits: Floats, n: ArrayLike) -> Floats:
    misses = np.maximum(np.subtract(n, hits), 0)
    return xlogy(hits, hits) + xlogy(misses, misses) - xlogy(n, n)
