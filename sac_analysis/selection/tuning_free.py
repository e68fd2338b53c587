"""The square-root estimator: a λ for the outcome model that needs no noise level."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sac_analysis.arrays import Floats
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.selection.noise import LEAST_SHARE, normal_batches, pulls, upper_quantile
from sac_analysis.selection.outcome import require_outcomes
from sac_analysis.solver.evaluate import loss
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.nuisance import Nuisance
from sac_analysis.solver.path import fit_at, lambda_max

MARGIN = 1.1  # over the pivotal quantile, so that shrinkage does not let noise in
MOST_ROUNDS = 500


def fit_sqrt(problem: OutcomeProblem, seed: int = 0) -> Fit:
    """The minimum of √loss + λ_sn Σ‖θ_j‖. Scaling the reward scales it and keeps its support.

    It is the ordinary fit at ``fit.lam`` = 2 λ_sn √loss, so the two are updated in turn.
    """
    require_outcomes(problem, "fit_sqrt")
    top, pivot = lambda_max(problem), pivotal_lam(problem, seed)
    fit = fit_at(problem, 2 * top or 1.0)
    for _ in range(MOST_ROUNDS if top else 0):
        lam = max(pivot * np.sqrt(2 * loss(problem, fit)), LEAST_SHARE * top)
        if abs(lam / fit.lam - 1) < 1e-3:
            return fit
        fit = fit_at(problem, lam, fit)
    return replace(fit, converged=not top)


def pivotal_lam(problem: OutcomeProblem, seed: int = 0) -> float:
    """λ for each unit of the residuals' root mean square. It depends on the design alone."""
    return MARGIN * upper_quantile(_scores(problem, np.random.default_rng(seed)))


def _scores(problem: OutcomeProblem, rng: np.random.Generator) -> Iterator[Floats]:
    nuisance = Nuisance(problem)
    for noise in normal_batches(problem, np.arange(problem.n_rows), rng):
        left = nuisance.remove(noise)
        yield pulls(problem, left / np.maximum(np.sqrt(problem.shares @ left**2), 1e-12))
