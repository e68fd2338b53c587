"""How the chance of finding exactly the true tools grows with the log."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtri

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import Problem
from sac_analysis.intervals import wilson_limits
from sac_analysis.selection.noise import LEAST_SHARE, theoretical_lam
from sac_analysis.selection.resample import each
from sac_analysis.simulate.agents import Seed, Simulated, simulate_choices, simulate_outcomes
from sac_analysis.simulate.scenario import Scenario, Truth
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import Fit, norms
from sac_analysis.solver.path import fit_at, lambda_max

Trial = Callable[[int, np.random.Generator], tuple[int, int]]  # episodes -> true and other tools
TARGET = 0.9
STRIDE = 1.2  # between neighbouring lengths of log
_SCOUTS = 2  # runs at each length while looking for the rise
_FEWEST, _MOST_POINTS = 8, 12


@dataclass(frozen=True)
class Experiment:
    """Without a ``set_size`` the fit learns from rewards; with one, from the agent's choices."""

    scenario: Scenario
    set_size: int | None = None
    as_written: bool = False  # sets of any size up to ``set_size``
    told: bool = False  # λ comes from the truth, as in the theory, and not from the log

    @property
    def calls(self) -> float:
        """Tools an episode, on average."""
        return self.set_size or float(self.scenario.call_chances.sum())

    def draw(self, episodes: int, seed: Seed) -> Simulated:
        if self.set_size is None:
            return simulate_outcomes(self.scenario, episodes, seed)
        return simulate_choices(
            self.scenario, episodes, seed, size=self.set_size, as_written=self.as_written
        )


def trial(experiment: Experiment, episodes: int, rng: np.random.Generator) -> tuple[int, int]:
    """How many true tools the fit finds, and how many others."""
    drawn = experiment.draw(episodes, rng)
    if experiment.told:
        lam = oracle_lambda(drawn.problem, drawn.truth)
    else:
        lam = theoretical_lam(drawn.problem, int(rng.integers(2**32)))
    true = np.isin(fit_at(drawn.problem, lam).support, drawn.truth.support)
    return int(true.sum()), int((~true).sum())


def oracle_lambda(problem: Problem, truth: Truth) -> float:
    """The least λ that the theory allows: twice the longest block of the gradient at the truth."""
    pull = gradient(problem, Fit(1.0, truth.support, truth.blocks, problem.n_tools))
    lam = 2 * float(norms(pull).max())
    return lam if lam > 1e-10 else LEAST_SHARE * lambda_max(problem) or 1.0


def is_exact(fit: Fit, truth: Truth) -> bool:
    return np.array_equal(fit.support, truth.support)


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

    @property
    def exact_limits(self) -> tuple[Floats, Floats]:
        """Wilson's 95% limits of `exact`."""
        return wilson_limits(self.exact, self.runs)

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
    """Simulate at log lengths that bracket the rise in recovery, from ``guess`` up to ``most``."""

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
    """The next length to try at each end of the curve that has not yet flattened."""
    below = _around(curve.episodes[0], [-2], most) if curve.exact[0] > 0.15 else []
    step = 1 if curve.exact[-1] > 0.5 else 2
    above = _around(curve.episodes[-1], [step], most) if curve.exact[-1] < 0.95 else []
    return [length for length in below + above if length not in curve.episodes]


def _joined(first: Curve, second: Curve) -> Curve:
    order = np.argsort(np.append(first.episodes, second.episodes))
    names = ("episodes", "true", "others")
    parts = (np.concatenate([getattr(first, n), getattr(second, n)])[order] for n in names)
    return Curve(first.active, *parts)
