"""How much a mean owes to the tasks, users and days that a log happened to have.

Values are one number an episode, or a sparse matrix with a column for each of several measures.
Every result is then a number, or an array with an entry for each column.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.special import stdtr, stdtrit

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.evidence import several
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import FEWEST_DEGREES

Values: TypeAlias = Floats | csr_array
PerMeasure = Any  # a float, or an array of them

POWER = 0.8
MEASURABLE = 1.5  # degrees of freedom; two days on each side have 2, and two in all have 1


@dataclass(frozen=True)
class Spread:
    """What a test needs to know of one mean under one grouping. It names no group."""

    groups: int
    concentration: float  # the sum of the groups' squared shares of the weight
    freedom: float  # degrees of freedom; 0 for what is in effect one group
    clustered: PerMeasure  # the cluster-robust variance of the mean
    between: PerMeasure  # the variance between the groups' true means
    within: PerMeasure  # the variance that the mean would have if those were equal


@dataclass(frozen=True)
class Overlap:
    """What two means have in common through groups that are in both."""

    covariance: PerMeasure = 0.0
    concentration: float = 0.0  # the sum over groups of one share times the other
    likeness: float = 0.0  # the cosine between the shares; at 1, half the freedom is the same


@dataclass(frozen=True)
class Noise:
    """One estimate of a difference's standard error, for Student's t."""

    unit: str
    error: PerMeasure
    freedom: PerMeasure

    def chance_below(self, difference: PerMeasure) -> PerMeasure:
        """The one-sided p-value of a difference this low."""
        return stdtr(self.freedom, difference / np.maximum(self.error, 1e-150))

    def detectable(self, level: float) -> float:
        """The true difference that a one-sided test at this level shows four times in five."""
        return float(stdtrit(self.freedom, [1 - level, POWER]).sum() * self.error)


class Grouped:
    """Weighted values, summed within groups numbered below ``size``."""

    def __init__(self, values: Values, weights: Floats, group: Ints, size: int) -> None:
        self.values, self.weights, self.group = values, weights / weights.sum(), group
        columns = np.arange(len(group) + 1)
        self.totals = csc_array((self.weights, group, columns), (size, len(group))) @ values
        self.share = np.bincount(group, self.weights, size).astype(float)
        self.mean = self.weights @ values
        self.concentration = float(self.share @ self.share)
        self.several = several(self.share)

    @cached_property
    def spread(self) -> Spread:
        return Spread(
            int(np.count_nonzero(self.share)),
            self.concentration,
            _freedom(self.share),
            np.maximum(self._covariance(self), 0),
            *self._components(),
        )

    def overlap(self, other: Grouped) -> Overlap:
        common = float(self.share @ other.share)
        likeness = common / np.sqrt(self.concentration * other.concentration)
        return Overlap(self._covariance(other), common, likeness)

    def _covariance(self, other: Grouped) -> PerMeasure:
        """Of the two means, with Bell and McCaffrey's correction (CR2) for large groups."""
        if not (self.several and other.several):
            return 0 * self.mean
        scale = 1 / np.sqrt((1 - self.share) * (1 - other.share))
        # The product of the residuals is multiplied out, so that sparse totals stay sparse.
        return (
            scale @ (self.totals * other.totals)
            - other.mean * ((scale * other.share) @ self.totals)
            - self.mean * ((scale * self.share) @ other.totals)
            + self.mean * other.mean * (scale @ (self.share * other.share))
        )

    def _components(self) -> tuple[PerMeasure, PerMeasure]:
        """``between`` and ``within``, by one-way analysis of variance with random effects."""
        per_share = np.divide(1, self.share, out=np.zeros_like(self.share), where=self.share > 0)
        total = np.maximum(self.weights @ self.values**2 - self.mean**2, 0)
        of_groups = np.clip(per_share @ self.totals**2 - self.mean**2, 0, total)
        # The parts of the episodes' own variance that end up in the mean, and in the groups' means.
        in_mean, in_groups = self.weights @ self.weights, self.weights**2 @ per_share[self.group]
        own = total / max(1 - in_mean, 1e-9)
        if not self.several or in_groups > 1 - 1e-9:
            return 0 * own, own * in_mean
        own = np.minimum(own, (total - of_groups) / (1 - in_groups))
        between = (of_groups - own * (in_groups - in_mean)) / (1 - self.concentration)
        return np.maximum(between, 0), own * in_mean


def _freedom(share: Floats) -> float:
    """Satterthwaite's, of the variance between groups: one less than their number, if equal."""
    squares, cubes = share @ share, share @ share**2
    if not several(share):
        return 0.0
    return float((1 - squares) ** 2 / (squares - 2 * cubes + squares**2))


def spreads(usage: Usage, values: np.ndarray, episodes: Bools) -> dict[str, Spread]:
    """The spread of (E,) values over the chosen episodes, by each grouping; empty without any."""
    chosen, weights = values[episodes].astype(float), usage.weights(episodes)[episodes]
    return {
        unit: Grouped(chosen, weights, group[episodes], group.max() + 1).spread
        for unit, group in usage.evidence.groups.items()
        if episodes.any()
    }


def verdict_spreads(usage: Usage, kept: Bools) -> dict[str, dict[str, Spread]]:
    """Those of the outcome and of the coverage by the (M,) ``kept`` tools, for a later check."""
    return {
        "outcome": spreads(usage, usage.reward, usage.has_outcome),
        "coverage": spreads(usage, usage.covered(kept), usage.scored & usage.current),
    }


def group_noise(unit: str, a: Spread, b: Spread, shared: Overlap) -> tuple[list[Noise], bool]:
    """The noise that users or days put in a difference of means, and whether there were enough.

    A random-effects estimate lets a side of few groups borrow the other's spread, so that one new
    day is held against earlier ones. A cluster-robust one also sees groups that differ by side.
    In both, a group that weighs the same on each side cancels.
    """
    freedom = (a.freedom + b.freedom) / (1 + shared.likeness)
    both = a.concentration + b.concentration
    enough = freedom >= MEASURABLE
    imbalance = max(both - 2 * shared.concentration, 1e-9 * both)
    variance = a.within + b.within + np.maximum(a.between, b.between) * imbalance
    # Only the part that does not cancel rests on the few groups.
    degrees = (freedom if enough else FEWEST_DEGREES) * (both / imbalance) ** 2
    found = [Noise(unit, np.sqrt(variance), degrees)] if freedom else []
    if enough:
        found.append(Noise(unit, clustered_error(a, b, shared), freedom))
    return found, enough


def clustered_error(a: Spread, b: Spread, shared: Overlap) -> PerMeasure:
    """The cluster-robust standard error of the difference between two means."""
    return np.sqrt(np.maximum(a.clustered + b.clustered - 2 * shared.covariance, 0))
