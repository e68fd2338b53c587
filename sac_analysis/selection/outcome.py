"""The outcome model's path, with its theoretical and cross-validated λ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sac_analysis import progress
from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import Lacks, SacError
from sac_analysis.features.contexts import ContextSource, context_source
from sac_analysis.features.outcome import OutcomeDesign
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.intervals import mean_interval
from sac_analysis.selection.noise import theoretical_lam
from sac_analysis.selection.resample import each, folds
from sac_analysis.solver.evaluate import row_losses
from sac_analysis.solver.fit import Fit, Path
from sac_analysis.solver.path import fit_at, fit_path, lambda_grid, lambda_max

POINTS, RATIO = 40, 0.02
FOLD_STRIDE = 3  # folds are fitted at every third λ
MOST_ACTIVE = 300  # the path stops once this many tools are in, far into the noise
WIDE_TASKS = (40, 5_000)  # the sizes of log on which effects that vary by request are tried
WIDE_COLUMNS = 8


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
    if design.usage.n_tasks < 2 or not (top := lambda_max(problem)):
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
    path = fit_path(problem, grid, until=lambda fit: _crowded(fit) and fit.lam <= needed)
    start = path[int(np.argmin(np.abs(path.lambdas - lam)))]
    return OutcomeModel(path, lam, validated, fit_at(problem, lam, start), contexts)


def _crowded(fit: Fit) -> bool:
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
    """(tasks, n_lambdas) how far the tools lowered each task's loss while it was held out."""
    work = partial(_score_fold, design.problem, source, lambdas)
    dealt = folds(np.arange(design.usage.n_tasks), seed)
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
    path = fit_path(problem.take(np.flatnonzero(~held)), lambdas, until=_crowded, tolerance=0.01)
    test, weights = problem.take(np.flatnonzero(held)), problem.shares[held]
    empty = Fit.zero(problem, path[0].lam)
    # Every fit gets the held-out rows' own baseline, so that only the tools are compared.
    losses = [row_losses(test, replace(fit, baseline=None)) for fit in (empty, *path)]
    gains = [np.bincount(test.clusters, (losses[0] - own) * weights) for own in losses[1:]]
    return np.column_stack(gains + gains[-1:] * (len(lambdas) - len(path)))


def require_outcomes(problem: object, function: str) -> None:
    if not isinstance(problem, OutcomeProblem):
        raise SacError(f"{function} works on rewards, so it needs an OutcomeProblem.")
