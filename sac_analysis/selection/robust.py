"""A fit robust to corrupt rewards: median-of-means finds the outliers, then a refit omits them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from sac_analysis.arrays import Bools, Floats
from sac_analysis.errors import SacError
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.intervals import LEVEL
from sac_analysis.selection.outcome import require_outcomes
from sac_analysis.solver.evaluate import residuals
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at

TOLERATE = 0.1  # the share of bad rows that blocks are sized for
CLEAN_BLOCKS = 0.6  # the share of blocks that then hold none of them; it must be over a half
ROUNDS, SHUFFLES = 4, 40
SELDOM = 0.1
FEWEST_ROWS = 20
FEWEST_CALLS = 5  # for a tool's own rows to show what is normal for it


def fit_robust(
    problem: OutcomeProblem, lam: float, *, tolerate: float = TOLERATE, seed: int = 0
) -> Fit:
    """Fit the group lasso without the rows that median-of-means marks as outliers.

    Args:
        problem: An `OutcomeProblem`. Rewards with only two values have no outliers.
        lam: The penalty, above 0.
        tolerate: The largest share of rows that may be corrupt, above 0 and under a half.
        seed: For shuffling rows into blocks.

    Returns:
        The ordinary `Fit` on the remaining rows. `suspect_rows` lists the others.
    """
    suspect = suspect_rows(problem, lam, tolerate=tolerate, seed=seed)
    return fit_at(problem.take(np.flatnonzero(~suspect)), lam)


def suspect_rows(
    problem: OutcomeProblem, lam: float, *, tolerate: float = TOLERATE, seed: int = 0
) -> Bools:
    """(T,) the outliers, with the arguments of `fit_robust`.

    A row is one if its random blocks seldom have a loss under the median, and its residual is too
    large for normal noise.
    """
    require_outcomes(problem, "fit_robust")
    if not 0 < tolerate < 0.5:
        raise SacError("tolerate is a share of the rows, above 0 and under a half.")
    # Of two values, such as pass and fail, the rarer is no outlier.
    if problem.n_rows < FEWEST_ROWS or len(np.unique(problem.reward)) <= 2:
        return np.zeros(problem.n_rows, dtype=bool)
    # A bad reward would spread to the other runs of its task through the task's own level.
    problem = replace(problem, effects=(), weights=None)
    rng = np.random.default_rng(seed)
    size = int(np.clip(np.log(CLEAN_BLOCKS) / np.log1p(-tolerate), 1, problem.n_rows // 10))
    fit = None
    residual: Floats = problem.reward - np.median(problem.reward)
    for _ in range(ROUNDS):
        fit = fit_at(problem.take(np.flatnonzero(_lower_half(residual, size, rng))), lam, fit)
        residual = residuals(problem, fit)
    suspect = np.mean([_lower_half(residual, size, rng) for _ in range(SHUFFLES)], axis=0) < SELDOM
    while suspect.any():
        fit = fit_at(problem.take(np.flatnonzero(~suspect)), lam, fit)
        remaining = suspect & _beyond_noise(problem, residuals(problem, fit), suspect)
        if (remaining == suspect).all():
            break
        suspect = remaining
    return suspect


def _lower_half(residual: Floats, size: int, rng: np.random.Generator) -> Bools:
    """(T,) in a block whose mean loss is at most the median, after a fresh shuffle."""
    block = rng.permutation(len(residual)) // size
    losses = np.bincount(block, np.minimum(np.abs(residual), 1e150) ** 2) / np.bincount(block)
    return (losses <= np.median(losses))[block]


def _beyond_noise(problem: OutcomeProblem, residual: Floats, suspect: Bools) -> Bools:
    """(T,) residuals past a Bonferroni normal limit, unless a rare tool explains them."""
    scale = max(np.sqrt(np.mean(residual[~suspect] ** 2)), np.std(problem.reward[~suspect]) / 5)
    limit = -ndtri(LEVEL / 2 / len(residual)) * scale
    beyond = np.abs(residual) > limit
    # A rare tool with a large effect looks like corruption, but its rows agree with each other.
    calls, odd = problem.used.sum(axis=0), beyond @ problem.used
    columns = problem.used[:, np.flatnonzero((calls >= FEWEST_CALLS) & (odd > 0.4 * calls))].tocsc()
    for rows in np.split(columns.indices, columns.indptr[1:-1]) if columns.nnz else []:
        agree = np.abs(residual[rows] - np.median(residual[rows])) <= limit
        if agree.mean() > 0.8:
            beyond[rows[agree]] = False
    return beyond
