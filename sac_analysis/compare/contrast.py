"""The difference between two sides' means over tasks, with its interval."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from sac_analysis.arrays import Floats
from sac_analysis.intervals import LEVEL, Interval, sign_test

POWER = 0.8


@dataclass(frozen=True)
class Contrast:
    a: float
    b: float
    tasks_a: int
    tasks_b: int
    difference: Interval  # B less A
    p_value: float
    detectable: float  # the smallest true difference that this many tasks would show 4 times in 5
    gained: int | None = None  # tasks, where paired
    lost: int | None = None

    @property
    def direction(self) -> int:
        """1 or −1 where both the test and the interval show a difference, else 0."""
        if self.p_value >= LEVEL:
            return 0
        return int(self.difference.low > 0) - int(self.difference.high < 0)


def paired(a: Floats, b: Floats) -> Contrast:
    """An exact sign test, and Student's interval after adding one task won and one lost.

    Without those two (Bonett and Price's adjustment) the interval is too short where few tasks
    differ, and has no width where none does.
    """
    change = np.where(np.isclose(a, b, rtol=1e-12, atol=0), 0, b - a)
    gained, lost = int((change > 0).sum()), int((change < 0).sum())
    low, high = _range(a, b)
    reach = np.abs(change).max() or high - low
    padded = np.append(change, [reach, -reach])
    error = padded.std(ddof=1) / np.sqrt(len(padded))
    difference, detectable = _interval(a, b, padded.mean(), error, len(padded) - 1)
    p_value = float(sign_test(gained, lost))
    means = float(a.mean()), float(b.mean())
    return Contrast(*means, len(a), len(b), difference, p_value, detectable, gained, lost)


def unpaired(a: Floats, b: Floats) -> Contrast:
    """Welch's test and interval, after adding the worst and the best outcome to each side.

    That is Agresti and Caffo's adjustment, for the same reason as in `paired`.
    """
    padded = [np.append(side, _range(a, b)) for side in (a, b)]
    sizes = np.array([len(side) for side in padded])
    variances = np.array([side.var(ddof=1) for side in padded]) / sizes
    error, centre = np.sqrt(variances.sum()), padded[1].mean() - padded[0].mean()
    freedom = 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
    difference, detectable = _interval(a, b, centre, error, freedom)
    p_value = 2 * float(stdtr(freedom, -abs(centre) / error))
    return Contrast(
        float(a.mean()), float(b.mean()), len(a), len(b), difference, p_value, detectable
    )


def _range(a: Floats, b: Floats) -> tuple[float, float]:
    """Where every value is the same, the range of a success rate stands in."""
    low, high = float(min(a.min(), b.min())), float(max(a.max(), b.max()))
    return (low, high) if low < high else (min(low, 0.0), max(high, 1.0))


def _interval(
    a: Floats, b: Floats, centre: float, error: float, freedom: float
) -> tuple[Interval, float]:
    """And the detectable difference. Two shares cannot differ by more than 1."""
    mean, half = b.mean() - a.mean(), stdtrit(freedom, 1 - LEVEL / 2) * error
    low, high = _range(a, b)
    most = 1 if 0 <= low <= high <= 1 else np.inf
    limits = np.clip([min(centre - half, mean), max(centre + half, mean)], -most, most)
    return Interval(float(mean), *limits.tolist()), float(half + stdtrit(freedom, POWER) * error)
