"""The primal-dual witness on resampled tasks: would other data select exactly this set?"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sac_analysis.arrays import Ints
from sac_analysis.diagnostics.geometry import Status
from sac_analysis.features.problems import Problem
from sac_analysis.intervals import Interval, wilson
from sac_analysis.selection.resample import each
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at

RESAMPLES = 20
MOST_BLAMED = 10


@dataclass(frozen=True)
class Witness:
    """Holds where it passes in clearly most resamples, and fails where in clearly few."""

    status: Status
    passed: Interval | None = None  # the share of resamples
    resamples: int = 0
    closest: float = np.nan  # the largest ‖∇_j‖/λ outside the support, on the log itself
    tools: tuple[int, ...] = ()  # that enter or leave most often


def witness(problem: Problem, fit: Fit, seed: int, resamples: int = RESAMPLES) -> Witness:
    """The witness for S passes just when S is the support, so each resample is simply refitted."""
    if not len(fit.support) or not resamples or not problem.clusters.any():
        return Witness("not_applicable")
    changes = each(partial(_changes, problem, fit), range(resamples), seed, "Resampling tasks")
    passed = wilson(sum(not len(changed) for changed in changes) / resamples, resamples)
    tools, times = np.unique(np.concatenate(changes), return_counts=True)
    blamed = tools[np.argsort(-times, kind="stable")[:MOST_BLAMED]]
    pulls = np.delete(np.linalg.norm(gradient(problem, fit), axis=1), fit.support)
    return Witness(
        status="holds" if passed.low > 0.5 else "fails" if passed.high < 0.5 else "undecided",
        passed=passed,
        resamples=resamples,
        closest=float(pulls.max(initial=0) / fit.lam),
        tools=tuple(blamed.tolist()),
    )


def _changes(problem: Problem, fit: Fit, _: int, rng: np.random.Generator) -> Ints:
    task = problem.clusters
    n = int(task.max()) + 1
    weights = problem.shares * np.bincount(rng.integers(n, size=n), minlength=n)[task]
    if not weights.any():
        return fit.support
    drawn = replace(problem, weights=weights).take(np.flatnonzero(weights))
    return np.setxor1d(fit_at(drawn, fit.lam, fit, tolerance=0.01).support, fit.support)
