"""A fit's loss and derivatives on any problem with the same tools and context width."""

from __future__ import annotations

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem, Problem
from sac_analysis.solver import choice_kernels
from sac_analysis.solver.choice import ChoiceLoss
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.nuisance import Nuisance
from sac_analysis.solver.path import loss_of

_CELLS = 1_000_000  # Numbers in one temporary table.


def loss(problem: Problem, fit: Fit) -> float:
    """The objective without its penalty."""
    return float(problem.shares @ row_losses(problem, fit))


def row_losses(problem: Problem, fit: Fit) -> Floats:
    """(T,) each row's loss, before weighting."""
    if isinstance(problem, OutcomeProblem):
        return residuals(problem, fit) ** 2 / 2
    called = _called_scores(problem, fit)
    choice = ChoiceLoss(problem)
    choice.focus(fit.support)
    return choice.log_sums(_blocks(problem, fit)) - called


def gradient(problem: Problem, fit: Fit) -> Floats:
    """(M, q) the loss's gradient; for outcomes, with the unpenalised terms at their best."""
    blocks, smooth = _blocks(problem, fit), loss_of(problem)
    smooth.focus(fit.support)
    return smooth.full_gradient(blocks)


def residuals(problem: OutcomeProblem, fit: Fit) -> Floats:
    """(T,) the reward less the fit's prediction.

    The fit's own baseline is used, so that held-out rows stay held out. A fit without one, and
    any problem with ``effects`` (whose levels are new), has those terms fitted to these rows.
    """
    left = problem.reward - _called_scores(problem, fit)
    if fit.baseline is None or problem.effects:
        return profile_out(problem, left)
    return left - problem.context @ fit.baseline


def profile_out(problem: OutcomeProblem, values: Floats) -> Floats:
    """(T,) or (T, n) values, less their weighted fit on the context and ``effects``.

    To do this many times, keep a `Nuisance` and call its ``remove``.
    """
    return Nuisance(problem).remove(np.asarray(values, dtype=np.float64))


def inclusion(problem: ChoiceProblem, fit: Fit) -> tuple[Floats, Floats]:
    """The chance of being in each row's set: (T, k) for the support, (T,) for an offered zero tool."""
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
    k, q = _blocks(problem, fit).shape
    blocks = np.zeros((len(tools), q, k, q))
    if isinstance(problem, OutcomeProblem):
        _add_outcome_hessian(problem, fit, tools, blocks)
    else:
        _add_choice_hessian(problem, fit, tools, blocks)
    return blocks.reshape(len(tools) * q, k * q)


def _add_outcome_hessian(problem: OutcomeProblem, fit: Fit, tools: Ints, blocks: Floats) -> None:
    nuisance, across = Nuisance(problem), problem.used[:, tools].T
    inside, weighted = problem.used[:, fit.support].tocsc(), problem.shares[:, None]
    for i in range(len(fit.support)):
        columns = weighted * nuisance.remove(inside[:, [i]].toarray() * problem.context)
        for a in range(problem.width):
            blocks[:, a, i] = across @ (problem.context[:, [a]] * columns)


def _add_choice_hessian(problem: ChoiceProblem, fit: Fit, tools: Ints, blocks: Floats) -> None:
    k, q, shares = len(fit.support), problem.width, problem.shares
    place = np.full(problem.n_tools, k)
    place[fit.support] = np.arange(k)
    for tile in _tiles(problem, fit):
        psi, chances = problem.context[tile.rows], tile.chances()
        outer = np.einsum("t,ta,tb->tab", shares[tile.rows], psi, psi).reshape(len(psi), -1)
        offered = _offered(problem, tile.rows, tools)
        for i in np.flatnonzero(chances[:k].any(axis=1)):
            # Each chance is a mixture over whether i is in the set, so doubling i's odds gives
            # the covariances exactly.
            covariance = (tile.chances(doubled=i) - chances) * (1 + chances[i])
            blocks[:, :, i] += ((covariance[place[tools]] * offered) @ outer).reshape(-1, q, q)


class _Tile:
    """Some rows of a choice problem, with a score for each tool of the support."""

    def __init__(self, problem: ChoiceProblem, fit: Fit, rows: slice, sizes: Ints) -> None:
        self.rows, self._budget = rows, problem.budget is not None
        self._offered = _offered(problem, rows, fit.support)
        scores = _blocks(problem, fit) @ problem.context[rows].T
        self._scores = np.vstack([np.where(self._offered, scores, -np.inf), np.zeros(len(sizes))])
        total = problem.n_offered[0 if problem.offer is None else problem.offer[rows]]
        self._zeros = (total - self._offered.sum(axis=0)).astype(np.float64)
        self._mass = np.zeros((sizes.max() + 1, len(sizes)))
        self._mass[0 if self._budget else sizes, np.arange(len(sizes))] = 1

    def chances(self, doubled: int | None = None) -> Floats:
        """(k + 1, n) for the support and then a zero tool, with one tool's odds doubled."""
        z, mass = self._scores.copy(), self._mass.copy()
        if doubled is not None:
            z[doubled] += np.log(2)
        take = np.empty((len(z) * len(mass), z.shape[1]))
        choice_kernels.include(z, self._zeros, mass, self._budget, np.empty_like(mass), take)
        z[:-1] *= self._offered
        z[-1] *= self._zeros > 0
        return z


def _tiles(problem: ChoiceProblem, fit: Fit):  # type: ignore[no-untyped-def]
    sizes = problem.sizes
    if problem.budget is not None:
        sizes = np.full(problem.n_rows, min(problem.budget, problem.n_offered.max()))
    step = 1 + _CELLS // ((len(fit.support) + 1) * (sizes.max() + 1) + problem.width**2)
    for low in range(0, problem.n_rows, step):
        yield _Tile(problem, fit, slice(low, low + step), sizes[low : low + step])


def _offered(problem: ChoiceProblem, rows: slice, tools: Ints) -> np.ndarray:
    """(len(tools), n) whether each tool is on offer in each row."""
    if problem.offers is None or problem.offer is None:
        return np.ones((len(tools), len(problem.context[rows])), dtype=bool)
    offers, offer = np.unique(problem.offer[rows], return_inverse=True)
    return np.ascontiguousarray(problem.offers[offers][:, tools].toarray()[offer].T > 0)


def _called_scores(problem: Problem, fit: Fit) -> Floats:
    blocks = _blocks(problem, fit)
    return np.einsum("ta,ta->t", problem.used[:, fit.support] @ blocks, problem.context)


def _blocks(problem: Problem, fit: Fit) -> Floats:
    if (fit.n_tools, fit.blocks.shape[1]) != (problem.n_tools, problem.width):
        raise SacError(
            f"The fit has {fit.n_tools} tools and {fit.blocks.shape[1]} context columns, "
            f"but the problem has {problem.n_tools} and {problem.width}."
        )
    return np.ascontiguousarray(fit.blocks, dtype=np.float64)
