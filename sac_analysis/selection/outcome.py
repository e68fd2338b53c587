"""Fitting the outcome model, with λ chosen from the data.

`fit_outcome` finds the theoretical and the cross-validated λ. `fit_sqrt` is the square-root lasso,
which needs no noise level, and `fit_servers` adds a penalty on whole servers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sac_analysis import progress
from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import Lacks, SacError
from sac_analysis.features.contexts import ContextSource, context_source
from sac_analysis.features.incidence import membership
from sac_analysis.features.outcome import OutcomeDesign
from sac_analysis.features.problems import OutcomeProblem, Problem
from sac_analysis.intervals import LEVEL, mean_interval
from sac_analysis.selection.noise import (
    LEAST_SHARE,
    gradient_draws,
    normal_batches,
    relaxed,
    theoretical_lam,
    upper_quantile,
    weighted_sums,
)
from sac_analysis.selection.resample import each, folds
from sac_analysis.solver.evaluate import called_scores, loss, profile_out
from sac_analysis.solver.fit import Fit, Path
from sac_analysis.solver.nuisance import Nuisance
from sac_analysis.solver.path import fit_at, fit_grouped, fit_path, lambda_grid, lambda_max

POINTS, RATIO = 40, 0.02  # the grid of λ: its length, and its last value over its first
FOLD_STRIDE = 3  # folds are fitted at every third λ
MOST_ACTIVE = 300  # the path stops once this many tools are in, far into the noise
WIDE_TASKS = (40, 5_000)  # the sizes of log on which effects that vary by request are tried
WIDE_COLUMNS = 8

MARGIN = 1.1  # over the pivotal quantile, so that shrinkage does not let noise in
MOST_ROUNDS = 500  # of the square-root lasso
_HALVINGS = 10  # in the bisection for the λ at which a server enters


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    path: Path
    theoretical_lam: float
    cross_validated_lam: float
    fit: Fit  # at the theoretical λ
    contexts: Floats | None  # (E, q) where cross-validation prefers q above 1


def fitted_problem(design: OutcomeDesign, model: OutcomeModel) -> OutcomeProblem:
    """The problem that the model's fits belong to."""
    if model.contexts is None:
        return design.problem
    return replace(design.problem, context=model.contexts)


def fit_outcome(design: OutcomeDesign, seed: int) -> OutcomeModel:
    progress.advance("Fitting the outcome model")
    problem, contexts = design.problem, None
    if not problem.clusters.any() or not (top := lambda_max(problem)):
        raise Lacks(
            "No tool's use varies with the outcome across tasks, so there is nothing to fit. "
            "That takes several tasks, with good and bad runs that call different tools."
        )
    lam, source = theoretical_lam(problem, seed), _wider_source(design)
    # Width is judged at half the theoretical λ, the least that keeps noise out.
    if source is not None and _wider_is_better(design, source, lam / 2, seed):
        contexts = source.fit(np.ones(problem.n_rows, dtype=bool))[:, :WIDE_COLUMNS]
        problem = replace(problem, context=contexts)
        lam, top = theoretical_lam(problem, seed), lambda_max(problem)
    coarse = lambda_grid(top, POINTS, RATIO)[::FOLD_STRIDE]
    gains = _held_out(design, None if contexts is None else source, coarse, seed)
    validated = float(coarse[np.argmax(gains.sum(axis=0))])
    needed = min(lam, validated)
    grid = lambda_grid(top, POINTS, min(RATIO, needed / top))
    path = fit_path(problem, grid, until=lambda fit: _too_many_active(fit) and fit.lam <= needed)
    start = path[int(np.argmin(np.abs(path.lambdas - lam)))]
    return OutcomeModel(path, lam, validated, fit_at(problem, lam, start), contexts)


def _too_many_active(fit: Fit) -> bool:
    return len(fit.support) >= MOST_ACTIVE


def _wider_source(design: OutcomeDesign) -> ContextSource | None:
    if not WIDE_TASKS[0] <= design.usage.n_tasks <= WIDE_TASKS[1]:
        return None
    source = context_source(design.usage.log)
    varies = source.terms.shape[0] > 1 or source.numeric.size or source.beliefs.size
    return source if varies else None


def _wider_is_better(design: OutcomeDesign, source: ContextSource, lam: float, seed: int) -> bool:
    narrow, wide = (_held_out(design, s, np.array([lam]), seed)[:, 0] for s in (None, source))
    return mean_interval(wide - narrow).low > 0


def _held_out(
    design: OutcomeDesign, source: ContextSource | None, lambdas: Floats, seed: int
) -> Floats:
    """(clusters, n_lambdas) how far the tools lowered each cluster's held-out loss."""
    work = partial(_score_fold, design.problem, source, lambdas)
    dealt = folds(np.unique(design.problem.clusters), seed)
    return np.concatenate(each(work, dealt, seed, "Checking outcomes on held-out tasks"))


def _score_fold(
    problem: OutcomeProblem,
    source: ContextSource | None,
    lambdas: Floats,
    tasks: Ints,
    _: np.random.Generator,
) -> Floats:
    held = np.isin(problem.clusters, tasks)
    if source is not None:
        problem = replace(problem, context=source.fit(~held)[:, :WIDE_COLUMNS])
    path = fit_path(
        problem.take(np.flatnonzero(~held)), lambdas, until=_too_many_active, tolerance=0.01
    )
    test, weights = problem.take(np.flatnonzero(held)), problem.shares[held]
    left = [test.reward, *(test.reward - called_scores(test, fit) for fit in path)]
    # Every fit gets the held-out rows' own baseline, so that only the tools are compared.
    losses = profile_out(test, np.column_stack(left)).T ** 2 / 2
    gains = [np.bincount(test.clusters, (losses[0] - own) * weights) for own in losses[1:]]
    return np.column_stack(gains + gains[-1:] * (len(lambdas) - len(path)))


def require_outcomes(problem: object, function: str) -> None:
    if not isinstance(problem, OutcomeProblem):
        raise SacError(f"{function} works on rewards, so it needs an OutcomeProblem.")


def fit_sqrt(problem: OutcomeProblem, seed: int = 0) -> Fit:
    """Fit the square-root group lasso, √loss + λ_sn Σ_j ‖θ_j‖, which needs no noise level.

    It equals the ordinary fit at λ = 2 λ_sn √loss, so the two are updated in turn. Scaling the
    reward scales the coefficients and keeps the support.

    Args:
        problem: An `OutcomeProblem`.
        seed: For simulating the pivotal score, whose 95% quantile sets λ_sn.

    Returns:
        A `Fit` whose ``lam`` is that of the equivalent ordinary fit.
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
        residual = nuisance.remove(noise)
        yield weighted_sums(
            problem, residual / np.maximum(np.sqrt(problem.shares @ residual**2), 1e-12)
        )


def fit_servers(problem: Problem, servers: Ints, seed: int = 0) -> Fit:
    """The sparse group lasso, at twice the 95% quantile of the λ at which noise admits a server."""
    plain = theoretical_lam(problem, seed)
    draws = gradient_draws(problem, relaxed(problem, fit_at(problem, plain / 2)), seed)
    levels = [entry_levels(np.linalg.norm(batch, axis=2), servers) for batch in draws]
    # No server enters later than its strongest tool would at half the plain λ.
    lam = max(2 * float(np.quantile(np.concatenate(levels), 1 - LEVEL)), plain / 2)
    return fit_grouped(problem, servers, lam, lam)


def entry_levels(norms: Floats, servers: Ints) -> Floats:
    """(n,) the λ at which a first server enters, for (n, M) norms of gradient blocks.

    By bisection: a server enters once its soft-thresholded gradient is longer than λ.
    """
    high = norms.max(axis=1)
    low = high / 2
    near = np.flatnonzero((norms > low[:, None]).any(axis=0))
    norms = norms[:, near]
    member = membership(servers[near], servers.max() + 1).T
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        excess = np.maximum(norms - middle[:, None], 0) ** 2 @ member
        enters = excess.max(axis=1) > middle**2
        low, high = np.where(enters, middle, low), np.where(enters, high, middle)
    return high
