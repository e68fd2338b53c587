"""Every condition for trusting one fit's support."""

from __future__ import annotations

from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from sac_analysis.diagnostics.beta_min import BetaMin, choice_beta_min, outcome_beta_min
from sac_analysis.diagnostics.curvature import Curvature, curvature
from sac_analysis.diagnostics.geometry import Geometry, geometry
from sac_analysis.diagnostics.hessian_stability import HessianStability, hessian_stability
from sac_analysis.diagnostics.incoherence import Incoherence, incoherence
from sac_analysis.diagnostics.sample_size import Features, SampleSize, features, sample_size
from sac_analysis.diagnostics.witness import Witness, witness
from sac_analysis.features.problems import ChoiceProblem, Problem
from sac_analysis.selection.noise import Noise, noise_at, relaxed
from sac_analysis.solver.fit import Fit
from sac_analysis.status import Status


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


def diagnose(
    problem: Problem, fit: Fit, seed: int = 0, *, tools: ArrayLike | None = None
) -> Conditions:
    """Plug-in estimates of the conditions under which the fit's support is the true one.

    Given ``tools``, the witness is for that set in place of the support.
    """
    tested = witness(problem, fit, seed, tools=tools)
    shape, noise = geometry(problem, fit), noise_at(problem, relaxed(problem, fit), seed)
    main = main_conditions(shape, noise)
    size = sample_size(problem, fit, main.curvature.high, noise)
    return completed(main, shape, tested, size, noise, features(problem), seed)


def main_conditions(shape: Geometry, noise: Noise) -> MainConditions:
    curved, problem, fit = curvature(shape), shape.problem, shape.fit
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
