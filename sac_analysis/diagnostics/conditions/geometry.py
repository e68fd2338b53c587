"""The Hessian among the support S and the outside tools most correlated with it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.features.problems import ChoiceProblem, Problem
from sac_analysis.features.steps import row_hashes
from sac_analysis.solver.evaluate import hessian
from sac_analysis.solver.fit import Fit

MOST_INSIDE = 4_000  # k × q
MOST_OUTSIDE = 400  # columns for tools outside the support,
FEWEST_OUTSIDE = 80  # and on a long log, where each costs a pass over the rows
SINGULAR = 1e-9  # an eigenvalue of H_SS, once its diagonal is scaled to 1
_CELLS = 8_000_000


@dataclass(frozen=True, eq=False)
class Geometry:
    problem: Problem
    fit: Fit
    tools: Ints  # the support, then the outside tools most correlated with it, or most called
    matrix: Floats  # the Hessian among those
    complete: bool  # they stand for all tools
    inverse: Floats  # of H_SS, leaving out ``null``
    null: Floats  # (k q, n) the null space of H_SS
    irrepresentability: Floats  # (len(tools) − k,) Σ_i ‖A_ji‖₂, with the largest of all tools first

    @property
    def k(self) -> int:
        return len(self.fit.support)

    @property
    def width(self) -> int:
        return self.problem.width

    @property
    def singular(self) -> bool:
        return bool(self.null.size)

    @property
    def n_tasks(self) -> int:
        return int(self.problem.clusters.max()) + 1

    @cached_property
    def regression(self) -> Floats:
        """A = H_jS H_SS⁻¹, a block row for each outside tool."""
        inside = self.k * self.width
        return self.matrix[inside:, :inside] @ self.inverse

    @cached_property
    def unexplained(self) -> Floats:
        """Each outside tool's curvature for a constant effect, less what the support explains."""
        inside, q = self.k * self.width, self.width
        explained = np.einsum("jc,jc->j", self.regression[::q], self.matrix[inside::q, :inside])
        return np.maximum(self.matrix.diagonal()[inside::q] - explained, 0)


def geometry(problem: Problem, fit: Fit) -> Geometry:
    problem, fit = _at_full_rank(problem, fit)
    k, q = fit.blocks.shape
    if k * q > MOST_INSIDE:
        raise SacError(
            f"The support has {k:,} tools of {q} numbers each, and the conditions take at most "
            f"{MOST_INSIDE:,} numbers. Diagnose a fit at a larger λ."
        )
    inverse, null = inverted_hessian(problem, fit)
    calls = problem.shares @ problem.used
    others = _distinct_outside(problem, fit, calls)
    irrepresentability = _irrepresentability(problem, fit, others, inverse)
    columns = np.clip(_CELLS // 2 // problem.n_rows, FEWEST_OUTSIDE, MOST_OUTSIDE)
    room = max(int(columns) // q, 8)
    near = np.argsort(-irrepresentability, kind="stable")[: room // 2 if k else 0]
    busy = np.argsort(-calls[others], kind="stable")
    chosen = np.append(near, busy[~np.isin(busy, near)])[:room]
    tools = np.append(fit.support, others[chosen])
    everything = problem.n_tools - k if isinstance(problem, ChoiceProblem) else len(others)
    matrix = hessian_among(problem, fit, tools)
    complete = len(chosen) == everything
    return Geometry(
        problem, fit, tools, matrix, complete, inverse, null, irrepresentability[chosen]
    )


def padded(fit: Fit, tools: Ints) -> Fit:
    """The same fit with zero blocks for further ``tools``, so that derivatives cover them."""
    support = np.union1d(fit.support, tools)
    blocks = np.zeros((len(support), fit.blocks.shape[1]))
    blocks[np.searchsorted(support, fit.support)] = fit.blocks
    return replace(fit, support=support, blocks=blocks)


def hessian_among(problem: Problem, fit: Fit, tools: Ints) -> Floats:
    """The Hessian among ``tools``, which include the support, in their order."""
    wider, q = padded(fit, tools), problem.width
    order = (q * np.searchsorted(wider.support, tools)[:, None] + np.arange(q)).ravel()
    matrix = hessian(problem, wider)[np.ix_(order, order)]
    return (matrix + matrix.T) / 2


def redundant(null: Floats) -> Ints:
    """Columns of H_SS without which it is no longer singular."""
    return qr(null.T, mode="r", pivoting=True)[1][: null.shape[1]]


def unit_blocks(blocks: Floats) -> Floats:
    return blocks / np.maximum(np.linalg.norm(blocks, axis=-1, keepdims=True), 1e-300)


def block_norms(matrix: Floats, q: int) -> Floats:
    """The spectral norm of each q × q block."""
    if q == 1 or not matrix.size:
        return np.abs(matrix[::q, ::q])
    blocks = matrix.reshape(len(matrix) // q, q, -1, q).swapaxes(1, 2)
    return np.linalg.svd(blocks, compute_uv=False)[..., 0]


def inverted_hessian(problem: Problem, fit: Fit) -> tuple[Floats, Floats]:
    """The pseudo-inverse of H_SS, and a basis of its null space."""
    matrix, squares = hessian(problem, fit), problem.shares[:, None] * problem.context**2
    real = matrix.diagonal() > 1e-12 * (problem.used[:, fit.support].T @ squares).ravel()
    unit = 1 / np.sqrt(np.where(real, matrix.diagonal(), 1))
    values, vectors = np.linalg.eigh(matrix * np.outer(unit * real, unit * real))
    vectors, seen = vectors * unit[:, None], values > SINGULAR
    return (vectors[:, seen] / values[seen]) @ vectors[:, seen].T, vectors[:, ~seen]


def _at_full_rank(problem: Problem, fit: Fit) -> tuple[Problem, Fit]:
    """The same problem and fit, with collinear context columns projected out.

    Beliefs that sum to 1, for example, would make every block singular whatever the tools do.
    """
    gram = problem.context.T @ problem.context
    unit = 1 / np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(gram * unit * unit[:, None])
    seen = values > SINGULAR
    if seen.all() or not seen.any():
        return problem, fit
    span = np.linalg.qr(vectors[:, seen] / unit[:, None])[0]
    # Turned within the span, so that the constant stays first.
    basis = span @ np.linalg.svd(span[:1])[2].T
    basis[:, 0] *= np.sign(basis[0, 0]) or 1
    reduced = replace(fit, blocks=fit.blocks @ basis, baseline=None)
    return replace(problem, context=problem.context @ basis), reduced


def _distinct_outside(problem: Problem, fit: Fit, calls: Floats) -> Ints:
    """Tools outside the support, with one representative of those whose Hessian rows are equal."""
    outside = np.setdiff1d(np.arange(problem.n_tools), fit.support, assume_unique=True)
    if not isinstance(problem, ChoiceProblem):
        return np.append(outside[calls[outside] > 0], outside[calls[outside] == 0][:1])
    if problem.n_tools * problem.width <= MOST_OUTSIDE:
        return outside
    outside = outside[np.argsort(-calls[outside], kind="stable")]
    if problem.offers is None:
        return outside[:8]
    return outside[np.unique(row_hashes(problem.offers.T.tocsr())[outside], return_index=True)[1]]


def _irrepresentability(problem: Problem, fit: Fit, others: Ints, inverse: Floats) -> Floats:
    total, q = np.zeros(len(others)), problem.width
    step = 1 + _CELLS // max(len(inverse) * q, 1)
    for low in range(0, len(others) if len(inverse) else 0, step):
        rows = hessian(problem, fit, others[low : low + step]) @ inverse
        total[low : low + step] = block_norms(rows, q).sum(axis=1)
    return total
