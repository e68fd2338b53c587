"""The theoretical λ: the least penalty at which noise alone selects no tool.

It is twice the 95% quantile of the gradient's largest block norm, estimated by a Gaussian
multiplier bootstrap with one multiplier for each cluster of rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.incidence import membership
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem, Problem
from sac_analysis.intervals import LEVEL
from sac_analysis.selection.sweep import Sweep, nearest
from sac_analysis.solver.evaluate import inclusion, residuals
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.nuisance import Nuisance
from sac_analysis.solver.path import fit_at, lambda_max

DRAWS = 200
MOST_ROWS = 60_000  # past this, whole tasks are sampled and the result is scaled by √n
LEAST_SHARE = 1e-4  # of λ_max; where a fit is exact, λ stops here
_CELLS = 4_000_000  # numbers in one temporary table


@dataclass(frozen=True)
class Noise:
    lam: float  # twice the 95% quantile of the centred gradient's largest block norm
    sigma: float  # the σ_g that it implies: λ = 2 σ_g √(log M / tasks)
    tasks: int  # independent ones


def theoretical_lam(problem: Problem, seed: int = 0) -> float:
    """The theoretical λ of any problem. It is above 0 even where there is no noise."""
    top = lambda_max(problem)
    if not top:
        return 1.0
    fit = Fit.zero(problem, top)
    lam = noise_at(problem, fit, seed).lam
    # The tools' effects must not count as noise, so the fit and λ are estimated in turn.
    for _ in range(8):
        fit = fit_at(problem, max(lam / 2, LEAST_SHARE * top), fit)
        last, lam = lam, noise_at(problem, relaxed(problem, fit), seed).lam
        if lam > 0.9 * last or lam < LEAST_SHARE * top:
            break
    return max(lam, LEAST_SHARE * top)


def relaxed(problem: Problem, fit: Fit) -> Fit:
    """The relaxed lasso: an outcome fit's support, refitted at a twentieth of the penalty."""
    if isinstance(problem, ChoiceProblem) or not len(fit.support):
        return fit
    inside = replace(problem, used=problem.used[:, fit.support])
    start = replace(fit, support=np.arange(len(fit.support)), n_tools=len(fit.support))
    refit = fit_at(inside, fit.lam / 20, start, tolerance=0.1)
    return replace(fit, support=fit.support[refit.support], blocks=refit.blocks, baseline=None)


def choice_noise(design: ChoiceDesign, sweep: Sweep, seed: int) -> Noise:
    """The choice model's theoretical λ, measured at the path's fit nearest to it."""
    usage, path = design.usage, sweep.ranking.path
    tasks = usage.tasks_in(design.fitted)
    most = max(len(tasks) * MOST_ROWS // len(design.rows()), 2)
    some = usage.draw_tasks(design.fitted, most, seed)
    problem = design.problem(usage.episodes_of(some), train=design.fitted)
    # The noise between users or days does not shrink with more of their tasks.
    scale = np.sqrt(len(some) / len(tasks)) if usage.resampled_by.unit == "task" else 1.0
    lam = path[0].lam
    for _ in range(2):
        fit = path[nearest(path.lambdas, lam)]
        lam = noise_at(problem, fit, seed).lam * scale
        lam = max(lam, LEAST_SHARE * path[0].lam)
    independent = len(tasks) / usage.design_effect(usage.resampled_by)
    return _noise(lam, max(round(independent), 1), problem.n_tools)


def noise_at(problem: Problem, fit: Fit, seed: int = 0) -> Noise:
    """The theoretical λ, from the residuals of this fit."""
    tasks = int(problem.clusters.max()) + 1
    return _noise(2 * upper_quantile(gradient_draws(problem, fit, seed)), tasks, problem.n_tools)


def _noise(lam: float, tasks: int, n_tools: int) -> Noise:
    return Noise(float(lam), float(lam / 2 * np.sqrt(tasks / np.log(max(n_tools, 2)))), tasks)


def upper_quantile(draws: Iterator[Floats]) -> float:
    """The 95% quantile of the largest block norm in batches of (n, M, q) gradients."""
    largest = [np.einsum("nja,nja->nj", batch, batch).max(axis=1) for batch in draws]
    return float(np.sqrt(np.quantile(np.concatenate(largest), 1 - LEVEL)))


def gradient_draws(problem: Problem, fit: Fit, seed: int = 0) -> Iterator[Floats]:
    """`DRAWS` draws of the gradient's sampling error at ``fit``, in batches of (n, M, q)."""
    rng = np.random.default_rng(seed)
    problem, share = _sampled(problem, rng)
    if isinstance(problem, OutcomeProblem):
        draws = _outcome_draws(problem, fit, rng)
    else:
        draws = _choice_draws(problem, fit, rng)
    return (batch * np.sqrt(share) for batch in draws)


def normal_batches(problem: Problem, group: Ints, rng: np.random.Generator) -> Iterator[Floats]:
    """(T, n) standard normal draws that are equal within each ``group``, `DRAWS` in all."""
    step = 1 + _CELLS // (problem.width * max(problem.n_rows, problem.n_tools))
    for done in range(0, DRAWS, step):
        yield rng.standard_normal((min(step, DRAWS - done), group.max() + 1)).T[group]


def weighted_sums(problem: Problem, values: Floats) -> Floats:
    """(n, M, q) each tool's weighted sum of (T, n) values times the context."""
    return _blocks(problem.used.T @ _times_context(problem, values), problem.width)


def _times_context(problem: Problem, values: Floats) -> Floats:
    weighted = problem.shares[:, None] * problem.context
    return (values[:, :, None] * weighted[:, None]).reshape(len(values), -1)


def _blocks(sums: Floats, width: int) -> Floats:
    return sums.reshape(len(sums), -1, width).transpose(1, 0, 2)


def _sampled(problem: Problem, rng: np.random.Generator) -> tuple[Problem, float]:
    task = problem.clusters
    n = int(task.max()) + 1
    most = max(n * MOST_ROWS // problem.n_rows, min(n, DRAWS))
    if most >= n:
        return problem, 1.0
    return problem.take(np.flatnonzero(rng.permutation(n)[task] < most)), most / n


def _outcome_draws(problem: OutcomeProblem, fit: Fit, rng: np.random.Generator) -> Iterator[Floats]:
    nuisance, task = Nuisance(problem), problem.clusters
    # Residuals understate the noise by the degrees of freedom that the fit used.
    used_freedom = min(len(fit.support) * problem.width / problem.n_rows, 0.5)
    residual = residuals(problem, replace(fit, baseline=None))[:, None] / np.sqrt(1 - used_freedom)
    for multipliers in normal_batches(problem, task, rng):
        yield weighted_sums(problem, nuisance.remove(multipliers * residual))


def _choice_draws(problem: ChoiceProblem, fit: Fit, rng: np.random.Generator) -> Iterator[Floats]:
    inside, outside = inclusion(problem, fit)
    offer = np.zeros(problem.n_rows, dtype=int) if problem.offer is None else problem.offer
    by_offer = membership(offer, len(problem.n_offered))
    for multipliers in normal_batches(problem, problem.clusters, rng):
        spread = _times_context(problem, multipliers - problem.shares @ multipliers)
        expected = by_offer.multiply(outside) @ spread
        if problem.offers is None:
            expected = np.repeat(expected, problem.n_tools, axis=0)
        else:
            expected = problem.offers.T @ expected
        expected[fit.support] = inside.T @ spread
        yield _blocks(expected - problem.used.T @ spread, problem.width)
