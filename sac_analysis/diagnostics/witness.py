"""The primal-dual witness: does this log select exactly a given set, and would other data?"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from sac_analysis.arrays import Ints
from sac_analysis.errors import SacError
from sac_analysis.features.problems import Problem
from sac_analysis.features.usage import largest_first
from sac_analysis.intervals import Interval, wilson
from sac_analysis.selection.resample import each
from sac_analysis.solver.blocks import norms
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at
from sac_analysis.solver.restricted import fit_restricted
from sac_analysis.status import Status

RESAMPLES = 20
MOST_BLAMED = 10


@dataclass(frozen=True)
class Witness:
    """Holds where it passes in clearly most resamples, and fails where in clearly few.

    ``closest``, ``pulls`` and ``vanished`` come from the whole log's fit on the set alone. They
    are evidence only for a set that this log did not choose.
    """

    status: Status
    passed: Interval | None = None  # the share of resamples
    resamples: int = 0
    tools: tuple[int, ...] = ()  # that enter or leave most often
    closest: float = np.nan  # the largest ‖∇_j‖/λ outside the set; it passes under 1
    pulls: dict[int, float] = field(default_factory=dict)  # all from 1 up, and the ten largest
    vanished: tuple[int, ...] = ()  # in the set, but with a block of zero


def witness(
    problem: Problem,
    fit: Fit,
    seed: int,
    resamples: int = RESAMPLES,
    tools: ArrayLike | None = None,
) -> Witness:
    """For the set ``tools``, by default the fit's support, at the fit's λ."""
    chosen = fit.support if tools is None else _checked(tools, problem.n_tools)
    if not len(chosen) or not resamples or not problem.clusters.any():
        return Witness("not_applicable")
    alone = fit_restricted(problem, chosen, fit)
    pulls = norms(gradient(problem, alone)) / fit.lam
    pulls[chosen] = 0
    strongest = largest_first(pulls, max(MOST_BLAMED, int(np.sum(pulls >= 1))))
    work = partial(_changes, problem, fit, chosen)
    changes = each(work, range(resamples), seed, "Resampling tasks")
    passed = wilson(sum(not len(changed) for changed in changes) / resamples, resamples)
    return Witness(
        status="holds" if passed.low > 0.5 else "fails" if passed.high < 0.5 else "undecided",
        passed=passed,
        resamples=resamples,
        tools=tuple(largest_first(np.bincount(np.concatenate(changes)), MOST_BLAMED).tolist()),
        closest=float(pulls.max()),
        pulls=dict(zip(strongest.tolist(), pulls[strongest].tolist(), strict=True)),
        vanished=tuple(np.setdiff1d(chosen, alone.support).tolist()),
    )


def _checked(tools: ArrayLike, n_tools: int) -> Ints:
    chosen = np.unique(np.asarray(tools))
    if chosen.dtype.kind not in "iu" or not len(chosen) or chosen[0] < 0 or chosen[-1] >= n_tools:
        raise SacError(f"tools must be one or more column numbers from 0 to {n_tools - 1}.")
    return chosen.astype(np.int64)


def _changes(problem: Problem, fit: Fit, chosen: Ints, _: int, rng: np.random.Generator) -> Ints:
    """The witness for a set passes just when it is the support, so a resample is refitted."""
    task = problem.clusters
    n = int(task.max()) + 1
    weights = problem.shares * np.bincount(rng.integers(n, size=n), minlength=n)[task]
    if not weights.any():
        return chosen
    drawn = replace(problem, weights=weights).take(np.flatnonzero(weights))
    return np.setxor1d(fit_at(drawn, fit.lam, fit, tolerance=0.01).support, chosen)
