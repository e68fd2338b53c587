"""A fit's loss and derivatives on any problem with the same tools and context width."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem, Problem
from sac_analysis.solver.choice import ChoiceLoss, Sets, sizes_summed
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.nuisance import Design, Nuisance
from sac_analysis.solver.path import loss_of

_CELLS = 1_000_000  # Numbers in one temporary table.


def loss(problem: Problem, fit: Fit) -> float:
    """The objective without its penalty."""
    return float(problem.shares @ row_losses(problem, fit))


def row_losses(problem: Problem, fit: Fit) -> Floats:
    """(T,) each row's loss, before weighting."""
    if isinstance(problem, OutcomeProblem):
        return residuals(problem, fit) ** 2 / 2
    called = called_scores(problem, fit)
    choice = ChoiceLoss(problem)
    choice.admit(fit.support)
    return choice.log_sums(fit.blocks_for(problem)) - called


def gradient(problem: Problem, fit: Fit) -> Floats:
    """(M, q) the loss's gradient; for outcomes, with the unpenalised terms at their best."""
    blocks, smooth = fit.blocks_for(problem), loss_of(problem)
    smooth.admit(fit.support)
    smooth.gradient(blocks)
    return smooth.full_gradient()


def residuals(problem: OutcomeProblem, fit: Fit) -> Floats:
    """(T,) the reward less the fit's prediction.

    The fit's own baseline is used, so that held-out rows stay held out. A fit without one, and
    any problem with ``effects`` (whose levels are new), has those terms fitted to these rows.
    """
    residual = problem.reward - called_scores(problem, fit)
    if fit.baseline is None or problem.effects:
        return profile_out(problem, residual)
    return residual - problem.context @ fit.baseline


def profile_out(problem: OutcomeProblem, values: Floats) -> Floats:
    """(T,) or (T, n) values, less their weighted fit on the context and ``effects``.

    To do this many times, keep a `Nuisance` and call its ``remove``.
    """
    return Nuisance(problem).remove(np.asarray(values, dtype=np.float64))


def inclusion(problem: ChoiceProblem, fit: Fit) -> tuple[Floats, Floats]:
    """The chance of being in a row's set: (T, k) for the support, (T,) for an offered zero tool."""
    chances = np.empty((problem.n_rows, len(fit.support) + 1))
    for tile in _tiles(problem, fit):
        chances[tile.rows] = tile.chances().T
    return chances[:, :-1], chances[:, -1]


def hessian(problem: Problem, fit: Fit, tools: Ints | None = None) -> Floats:
    """(len(tools) × q, k × q) the Hessian's blocks between ``tools`` and the support.

    ``tools`` is the support by default, and may hold zero tools. In the choice model, zero tools
    that are in the same offers have the same blocks, so one of them is enough.
    """
    tools = fit.support if tools is None else np.asarray(tools, dtype=np.int64)
    k, q = fit.blocks_for(problem).shape
    if not (k and len(tools)):
        return np.zeros((len(tools) * q, k * q))
    if isinstance(problem, ChoiceProblem):
        return _choice_hessian(merged_rows(problem), fit, tools).reshape(len(tools) * q, k * q)
    nuisance, design = Nuisance(problem), Design(problem.used, problem.context)
    return nuisance.products(*(nuisance.columns(design.of(some)) for some in (tools, fit.support)))


def merged_rows(problem: ChoiceProblem) -> ChoiceProblem:
    """One row for each context, offer and size of set, which is all that the Hessian reads."""
    keys = [problem.sizes, *problem.context.view(np.int64).T]
    keys += [] if problem.offer is None else [problem.offer]
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.append(True, np.diff(np.array(keys)[:, order]).any(axis=0)))
    first = order[starts]
    weights = np.zeros(problem.n_rows)
    weights[first] = np.add.reduceat(problem.shares[order], starts)
    return replace(problem, weights=weights).take(first)


def _choice_hessian(problem: ChoiceProblem, fit: Fit, tools: Ints) -> Floats:
    k, q, shares = len(fit.support), problem.width, problem.shares
    left, right = np.tril_indices(q)  # Each block is symmetric.
    triangles, place = np.zeros((k, len(tools), len(left))), np.full(problem.n_tools, k)
    place[fit.support] = np.arange(k)
    for tile in _tiles(problem, fit):
        psi, chances = problem.context[tile.rows], tile.chances()
        outer = shares[tile.rows, None] * psi[:, left] * psi[:, right]
        offered = _offered(problem, tile.rows, tools)
        for i in np.flatnonzero(chances[:k].any(axis=1)).tolist():
            # Each chance is a mixture over whether i is in the set, so doubling i's odds gives
            # the covariances exactly.
            rows = slice(None) if chances[i].all() else np.flatnonzero(chances[i])
            covariance = (tile.chances(doubled=i) - chances)[:, rows] * (1 + chances[i, rows])
            triangles[i] += (covariance[place[tools]] * offered[:, rows]) @ outer[rows]
    entry = np.empty((q, q), np.int64)
    entry[left, right] = entry[right, left] = np.arange(len(left))
    return triangles[:, :, entry].transpose(1, 2, 0, 3)


class _Tile:
    """Some rows of a choice problem, with a score for each tool of the support."""

    def __init__(self, problem: ChoiceProblem, fit: Fit, rows: slice, sizes: Ints) -> None:
        self.rows = rows
        self._offered = _offered(problem, rows, fit.support)
        scores = fit.blocks_for(problem) @ problem.context[rows].T
        self._scores = np.vstack([np.where(self._offered, scores, -np.inf), np.zeros(len(sizes))])
        total = problem.n_offered[0 if problem.offer is None else problem.offer[rows]]
        self._zeros = (total - self._offered.sum(axis=0)).astype(np.float64)
        mass = np.zeros((max(sizes.max(), 1) + 1, len(sizes)))
        mass[sizes, np.arange(len(sizes))] = 1
        self._sets = Sets(mass, None if problem.budget is None else sizes, np.zeros(len(sizes)))

    def chances(self, doubled: int | None = None) -> Floats:
        """(k + 1, n) for the support and then a zero tool, with one tool's odds doubled."""
        z = self._scores.copy()
        if doubled is not None:
            z[doubled] += np.log(2)
        self._sets.include(z, self._zeros, np.zeros(len(z)))
        z[:-1] *= self._offered
        z[-1] *= self._zeros > 0
        return z


def _tiles(problem: ChoiceProblem, fit: Fit) -> Iterator[_Tile]:
    sizes = sizes_summed(problem)
    step = 1 + _CELLS // ((len(fit.support) + 1) * (sizes.max() + 1) + problem.width**2)
    for low in range(0, problem.n_rows, step):
        yield _Tile(problem, fit, slice(low, low + step), sizes[low : low + step])


def _offered(problem: ChoiceProblem, rows: slice, tools: Ints) -> np.ndarray:
    """(len(tools), n) whether each tool is on offer in each row."""
    if problem.offers is None or problem.offer is None:
        return np.ones((len(tools), len(problem.context[rows])), dtype=bool)
    offers, offer = np.unique(problem.offer[rows], return_inverse=True)
    return np.ascontiguousarray(problem.offers[offers][:, tools].toarray()[offer].T > 0)


def called_scores(problem: Problem, fit: Fit) -> Floats:
    """(T,) the summed scores of the tools that each row called."""
    blocks = fit.blocks_for(problem)
    return np.einsum("ta,ta->t", problem.used[:, fit.support] @ blocks, problem.context)
