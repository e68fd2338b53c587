"""How the chance of finding exactly the true tools grows with the log."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtri

from sac_analysis.arrays import Floats, Ints
from sac_analysis.selection.resample import each

Trial = Callable[[int, np.random.Generator], tuple[int, int]]  # episodes -> true and other tools
TARGET = 0.9
STRIDE = 1.2  # between neighbouring lengths of log
_SCOUTS = 2  # runs at each length while looking for the rise
_FEWEST, _MOST_POINTS = 8, 12


@dataclass(frozen=True, eq=False)
class Curve:
    active: int
    episodes: Ints  # (n,) increasing
    true: Ints  # (n, runs) true tools found
    others: Ints  # (n, runs) other tools found

    @property
    def runs(self) -> int:
        return int(self.true.shape[1])

    @property
    def exact(self) -> Floats:
        """(n,) the share of runs that found the true tools and no other."""
        return ((self.true == self.active) & (self.others == 0)).mean(axis=1)

    @property
    def found(self) -> Floats:
        return self.true.mean(axis=1) / self.active

    def episodes_for(self, chance: float = TARGET) -> float | None:
        """Where a probit in log T through all runs has this chance; None if they stay under it."""
        if self.exact.max() < chance:
            return None
        if self.exact.min() >= chance:
            return float(self.episodes[0])
        logs = np.log(self.episodes)

        def misfit(guess: Floats) -> float:
            score = ndtri(chance) + (logs - guess[0]) * guess[1]
            return float(-self.exact @ log_ndtr(score) - (1 - self.exact) @ log_ndtr(-score))

        limits = [(logs[0], logs[-1]), (0.1, 3 / np.log(STRIDE))]
        return float(np.exp(minimize(misfit, [logs.mean(), 3], bounds=limits).x[0]))


def trace_curve(trial: Trial, active: int, guess: float, most: int, runs: int, seed: int) -> Curve:
    """Runs at lengths of log around the rise, which is sought from ``guess`` up to ``most``."""

    def measure(lengths: Sequence[int], runs: int, stage: int) -> Curve:
        items = np.repeat(lengths, runs).tolist()
        counts = np.array(each(trial, items, 1000 * seed + stage, "Simulating agents"))
        return Curve(active, np.array(lengths), *counts.T.reshape(2, len(lengths), runs))

    length, stage = int(np.clip(guess, _FEWEST, most)), 100
    while length < most and not measure([length], _SCOUTS, stage).exact[0]:
        length, stage = min(2 * length, most), stage + 1
    curve = measure(_around(length, range(-3, 2), most), runs, 0)
    while len(curve.episodes) < _MOST_POINTS and (more := _further(curve, most)):
        curve = _joined(curve, measure(more, runs, len(curve.episodes)))
    return curve


def _around(length: int, strides: Sequence[int], most: int) -> list[int]:
    return sorted({int(np.clip(round(length * STRIDE**n), _FEWEST, most)) for n in strides})


def _further(curve: Curve, most: int) -> list[int]:
    """The next length at each end that has not flattened out."""
    below = _around(curve.episodes[0], [-2], most) if curve.exact[0] > 0.15 else []
    step = 1 if curve.exact[-1] > 0.5 else 2
    above = _around(curve.episodes[-1], [step], most) if curve.exact[-1] < 0.95 else []
    return [length for length in below + above if length not in curve.episodes]


def _joined(first: Curve, second: Curve) -> Curve:
    order = np.argsort(np.append(first.episodes, second.episodes))
    names = ("episodes", "true", "others")
    parts = (np.concatenate([getattr(first, n), getattr(second, n)])[order] for n in names)
    return Curve(first.active, *parts)
