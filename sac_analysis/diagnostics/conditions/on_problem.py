"""The recovery conditions for one fit of one problem.

`diagnose` gathers curvature, incoherence and beta-min, and adds the supporting checks: the
primal-dual witness, the sample size with its error bounds, and the scale of the context.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from sac_analysis.arrays import Ints
from sac_analysis.diagnostics.conditions.beta_min import BetaMin, choice_beta_min, outcome_beta_min
from sac_analysis.diagnostics.conditions.curvature import Curvature, curvature
from sac_analysis.diagnostics.conditions.geometry import Geometry, geometry
from sac_analysis.diagnostics.conditions.incoherence import (
    HessianStability,
    Incoherence,
    hessian_stability,
    incoherence,
)
from sac_analysis.errors import SacError
from sac_analysis.features.incidence import largest_first
from sac_analysis.features.problems import ChoiceProblem, Problem
from sac_analysis.intervals import Interval, wilson
from sac_analysis.selection.noise import Noise, noise_at, relaxed
from sac_analysis.selection.resample import each
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import Fit, norms
from sac_analysis.solver.path import fit_at, fit_restricted
from sac_analysis.words import Status

RESAMPLES = 20  # for the witness
MOST_BLAMED = 10  # tools that it names
TOO_FEW, ENOUGH = 1.0, 3.0  # tasks over k log M; simulated recovery rises between the two
MOST_ROWS = 20_000  # that the context's scale is estimated from


@dataclass(frozen=True)
class Witness:
    """The primal-dual witness. It holds if it passes in significantly over half of resamples.

    ``closest``, ``pulls`` and ``vanished`` come from the whole log's fit restricted to the set.
    They are evidence only for a set that this log did not choose.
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
    """The tools that enter or leave in one cluster bootstrap; the witness passes if none do."""
    task = problem.clusters
    n = int(task.max()) + 1
    weights = problem.shares * np.bincount(rng.integers(n, size=n), minlength=n)[task]
    if not weights.any():
        return chosen
    drawn = replace(problem, weights=weights).take(np.flatnonzero(weights))
    return np.setxor1d(fit_at(drawn, fit.lam, fit, tolerance=0.01).support, chosen)


@dataclass(frozen=True)
class SampleSize:
    """The bounds use the searched μ, so they are optimistic."""

    status: Status
    tasks_ratio: float = np.nan  # T / (k log M), with T in tasks
    rows_ratio: float = np.nan  # and in the model's own rows
    error_bound: float = np.nan  # on ‖θ̂ − θ‖₂,₂: 4 λ √k / μ
    sum_bound: float = np.nan  # on ‖θ̂ − θ‖₁,₂: 16 λ k / μ
    informative: bool = False  # the first bound is smaller than θ̂ itself
    tasks_for_unit_error: float = np.nan

    def tasks_for(self, error: float) -> float:
        """The tasks that bring the first bound down to ``error``, at the theoretical λ."""
        return self.tasks_for_unit_error / error**2


@dataclass(frozen=True)
class Features:
    largest_norm: float  # of ψ
    scale: float  # sub-Gaussian, the largest along ψ's principal axes


def sample_size(problem: Problem, fit: Fit, mu: float, noise: Noise) -> SampleSize:
    if not (k := len(fit.support)):
        return SampleSize("not_applicable")
    unit = k * np.log(max(problem.n_tools, 2))
    ratio, per_lam = noise.tasks / unit, 4 * np.sqrt(k) / mu if mu else np.inf
    # The theorem needs λ to be at least the theoretical one.
    error_bound = float(per_lam * max(fit.lam, noise.lam))
    return SampleSize(
        status="holds" if ratio >= ENOUGH else "fails" if ratio < TOO_FEW else "undecided",
        tasks_ratio=float(ratio),
        rows_ratio=float(problem.n_rows / unit),
        error_bound=error_bound,
        sum_bound=float(4 * np.sqrt(k) * error_bound),
        informative=bool(error_bound < np.linalg.norm(fit.blocks)),
        tasks_for_unit_error=float(noise.tasks * (float(per_lam) * noise.lam) ** 2),
    )


def features(problem: Problem) -> Features:
    context = problem.context
    largest = np.sqrt(np.einsum("ta,ta->t", context, context).max())
    some = context[:: 1 + len(context) // MOST_ROWS]
    some = some - some.mean(axis=0)
    along = some @ np.linalg.eigh(some.T @ some)[1]
    # Each even moment of a sub-Gaussian variable is at most that of a normal one of its scale.
    normal_moments = {2: 1, 4: 3, 6: 15, 8: 105}
    scales = [(np.mean(along**p, axis=0).max() / m) ** (1 / p) for p, m in normal_moments.items()]
    return Features(float(largest), float(max(scales)))


@dataclass(frozen=True, eq=False)
class MainConditions:
    """Each has a ``status``, and the ``tools`` to blame as the problem's column numbers."""

    curvature: Curvature
    incoherence: Incoherence
    beta_min: BetaMin

    @property
    def statuses(self) -> tuple[Status, Status, Status]:
        return self.curvature.status, self.incoherence.status, self.beta_min.status


@dataclass(frozen=True, eq=False)
class Conditions(MainConditions):
    hessian_stability: HessianStability
    witness: Witness
    size: SampleSize
    noise: Noise
    features: Features

    @property
    def tasks_for_recovery(self) -> float:
        """The tasks at which the sample-size check would hold."""
        return ENOUGH * self.noise.tasks / self.size.tasks_ratio

    @property
    def tasks_for_half_error(self) -> float:
        """The tasks at which the error bound would fall to half the length of θ."""
        effects = self.beta_min.effects
        wanted = float(np.linalg.norm(effects.size)) / 2 if effects else 0.0
        return self.size.tasks_for(wanted) if wanted else np.inf


def diagnose(
    problem: Problem, fit: Fit, seed: int = 0, *, tools: ArrayLike | None = None
) -> Conditions:
    """Estimate the conditions under which a fit's support is the true one.

    Args:
        problem: A `ChoiceProblem` or an `OutcomeProblem`.
        fit: A fit of that problem, with at most 4,000 numbers in its support.
        seed: For the bootstrap and the half-samples.
        tools: Column numbers. The primal-dual witness is then for this set, not the support.

    Returns:
        Plug-in estimates of curvature (restricted strong convexity), incoherence and beta-min, and
            the supporting checks. Each has a ``status``; the three name the ``tools`` to blame.
    """
    tested = witness(problem, fit, seed, tools=tools)
    shape, noise = geometry(problem, fit), noise_at(problem, relaxed(problem, fit), seed)
    main = main_conditions(shape, noise)
    size = sample_size(problem, fit, main.curvature.high, noise)
    return completed(main, shape, tested, size, noise, features(problem), seed)


def main_conditions(shape: Geometry, noise: Noise, bounds: bool = True) -> MainConditions:
    curved, problem, fit = curvature(shape, bounds), shape.problem, shape.fit
    if isinstance(problem, ChoiceProblem):
        beta_min = choice_beta_min(problem, fit, fit.support, curved.high, noise.lam)
    else:
        beta_min = outcome_beta_min(shape, curved.high, noise.lam)
    return MainConditions(curved, incoherence(shape), beta_min)


def completed(
    main: MainConditions,
    shape: Geometry,
    resampled: Witness,
    size: SampleSize,
    noise: Noise,
    scale: Features,
    seed: int,
) -> Conditions:
    """The main conditions with their supporting checks, and incoherence's sampling error."""
    stability = hessian_stability(shape, main.incoherence, seed)
    measured = replace(main.incoherence, error=stability.incoherence_error)
    return Conditions(
        main.curvature, measured, main.beta_min, stability, resampled, size, noise, scale
    )
