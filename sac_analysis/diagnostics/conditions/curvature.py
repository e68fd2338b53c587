"""Restricted strong convexity (RSC): can the log tell the selected tools' effects apart?

The constant μ is the least Rayleigh quotient vᵀHv/‖v‖² over the cone ‖v outside S‖₁,₂ ≤ 3 ‖v in
S‖₁,₂. That minimum is intractable, so it is bracketed: from above by projected gradient descent,
and from below by a Schur complement.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, eigh
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigsh

from sac_analysis.arrays import Floats, Ints
from sac_analysis.diagnostics.conditions.geometry import Geometry, redundant
from sac_analysis.words import Status

CONE_FACTOR = 3.0
_WORK = 4e8  # multiplications that one search may take
_PATIENCE = 15  # steps without progress that end a search
_STARTS = 4  # starting points of each kind
_DENSE = 400  # numbers in the support up to which a full eigensolver is as quick
FLAT = 0.1  # a direction that keeps this share of its curvature is never flat, in any log
MOST_PAIRS = 200  # of nearly collinear tools, to report


def project(vectors: Floats, k: int, q: int) -> Floats:
    """The nearest point of the cone to each column. The support is the first k blocks."""
    blocks = vectors.reshape(-1, q, vectors.shape[1])
    norms = np.sqrt(np.einsum("jan,jan->jn", blocks, blocks))
    # Outside norms shrink by τ and inside norms grow by 3τ, until the two sides meet.
    excess = np.cumsum(-np.sort(-norms[k:], axis=0), axis=0) - CONE_FACTOR * norms[:k].sum(axis=0)
    shared_by = np.arange(1, len(excess) + 1)[:, None] + k * CONE_FACTOR**2
    tau = (excess / shared_by).max(axis=0, initial=0)
    wanted = np.vstack([norms[:k] + CONE_FACTOR * tau, np.maximum(norms[k:] - tau, 0)])
    moved = blocks * (wanted / np.maximum(norms, 1e-300))[:, None]
    moved[:, 0] = np.where(norms > 0, moved[:, 0], wanted)
    return moved.reshape(vectors.shape)


def flattest(
    matrix: Floats, starts: Floats, k: int, q: int, metric: Floats | None = None
) -> tuple[float, Floats]:
    """The least vᵀHv / vᵀBv found from these starts by projected descent, and its v.

    B is the identity or, given (k, q, q) blocks as ``metric``, those on the support alone.
    """
    step = 1 / _largest_eigenvalue(matrix)
    now = before = project(starts, k, q)
    best, direction, stalled = np.inf, now[:, 0], 0
    for _ in range(int(np.clip(_WORK / (matrix.size * starts.shape[1]), 30, 1000))):
        point = project(now + 0.85 * (now - before), k, q)
        curved, measured = matrix @ point, _measure(point, metric)
        length = np.maximum(np.einsum("dn,dn->n", point, measured), 1e-300)
        values = np.einsum("dn,dn->n", point, curved) / length
        stalled = 0 if values.min() < best * (1 - 1e-4) else stalled + 1
        if values.min() < best:
            best, direction = float(values.min()), point[:, values.argmin()]
        if stalled > _PATIENCE or best < 1e-12 * (1 / step if metric is None else 1):
            break
        moved = project(point - step * (curved - values * measured), k, q)
        size = np.maximum(np.linalg.norm(moved, axis=0), 1e-300)
        before, now = now / size, moved / size
    return max(best, 0.0), direction


def _measure(vectors: Floats, metric: Floats | None) -> Floats:
    if metric is None:
        return vectors
    (k, q, _), measured = metric.shape, np.zeros_like(vectors)
    measured[: k * q] = (metric @ vectors[: k * q].reshape(k, q, -1)).reshape(k * q, -1)
    return measured


def _largest_eigenvalue(matrix: Floats) -> float:
    """By power iteration, with a margin so that it errs upwards."""
    vector: Floats = np.random.default_rng(0).random(len(matrix))
    for _ in range(20):
        vector = matrix @ (vector / np.linalg.norm(vector))
    return 1.2 * float(np.linalg.norm(vector))


@dataclass(frozen=True)
class Pair:
    """Two tools whose calls the log can hardly tell apart. The first is in the support."""

    tools: tuple[int, int]
    together: float  # the share of the rows with either that have both
    tasks: int  # that call either


@dataclass(frozen=True)
class Curvature:
    """μ lies between ``low`` (proved) and ``high`` (found by search).

    The status uses a scale-free version: ``kept`` is the least share of its own curvature that a
    change in the support retains when other tools may offset it.
    """

    status: Status
    low: float = np.nan
    high: float = np.nan
    kept: float = np.nan
    noise: float = np.nan  # a direction that keeps less is flat
    proved: bool = False  # rather than only searched
    singular: bool = False
    tools: tuple[int, ...] = ()  # to blame
    pairs: tuple[Pair, ...] = ()


def curvature(shape: Geometry, bounds: bool = True) -> Curvature:
    """Without ``bounds``, only what decides the status is found, in half the time."""
    if not shape.k:
        return Curvature("not_applicable")
    # The largest of M² sample correlations is off by about this much.
    noise = min(2 * np.sqrt(np.log(max(shape.problem.n_tools, 2)) / shape.n_tasks), FLAT)
    if shape.singular:
        low = high = kept = proved_kept = 0.0
        direction = _sparsest_null_vector(shape.null)
    else:
        high, kept, direction = _upper_bounds(shape, bounds)
        low, proved_kept = _lower_bounds(shape) if bounds else (np.nan, 0.0)
    if kept >= noise:
        return Curvature("holds", min(low, high), high, kept, noise, bool(proved_kept >= noise))
    pairs = _pairs(shape, noise)
    blamed = [tool for pair in pairs for tool in pair.tools] or _dominant_tools(shape, direction)
    tools = tuple(dict.fromkeys(blamed))
    return Curvature("fails", min(low, high), high, kept, noise, True, shape.singular, tools, pairs)


def _own_blocks(shape: Geometry) -> Floats:
    """(k, q, q) each selected tool's block with itself."""
    k, q, inside = shape.k, shape.width, np.arange(shape.k)
    return shape.matrix[: k * q, : k * q].reshape(k, q, k, q)[inside, :, inside]


def _upper_bounds(shape: Geometry, of_mu: bool) -> tuple[float, float, Floats]:
    """Upper bounds on μ and on ``kept`` by search, and the flattest direction found."""
    k, q, matrix, own = shape.k, shape.width, shape.matrix, _own_blocks(shape)
    lowest = [_lowest_eigenvectors(shape, metric) for metric in (None, block_diag(*own))]
    alone = np.pad(np.hstack(lowest), ((0, len(matrix) - k * q), (0, 0)))
    alone /= np.linalg.norm(alone, axis=0)
    random = np.random.default_rng(0).standard_normal((len(matrix), 2 * _STARTS))
    starts = np.hstack([alone, _offsets(shape), random / np.sqrt(len(matrix))])
    kept, direction = flattest(matrix, starts, k, q, own)
    if not of_mu:
        return np.nan, kept, direction
    # Weight on a tool that is seldom called lengthens v at little cost.
    diluted = np.column_stack([alone, direction])
    diluted[k * q :][np.argsort(matrix.diagonal()[k * q :])[:1]] += CONE_FACTOR * np.sqrt(k)
    high, _ = flattest(matrix, np.column_stack([starts, direction, diluted]), k, q)
    return high, kept, direction


def _lowest_eigenvectors(shape: Geometry, metric: Floats | None) -> Floats:
    """Of H_SS against a metric. A large one's come by shift-invert Lanczos iteration."""
    n = len(shape.inverse)
    inside = shape.matrix[:n, :n]
    if n <= _DENSE:
        return eigh(inside, metric, subset_by_index=[0, min(_STARTS, n) - 1])[1]
    start = np.random.default_rng(0).random(n)
    sparse = None if metric is None else csr_array(metric)
    return eigsh(inside, _STARTS, sparse, sigma=0, v0=start, OPinv=shape.inverse, tol=1e-6)[1]


def _offsets(shape: Geometry) -> Floats:
    """Starting points: each best-explained outside tool, less its regression on the support."""
    inside, q = shape.k * shape.width, shape.width
    own = shape.matrix.diagonal()[inside::q]
    share = np.divide(shape.unexplained, own, out=np.ones(len(own)), where=own > 0)
    best = q * np.argsort(share, kind="stable")[: 2 * _STARTS]
    starts = np.zeros((len(shape.matrix), len(best)))
    starts[:inside] = -shape.regression[best].T
    starts[inside + best, np.arange(len(best))] = 1
    return starts


def _lower_bounds(shape: Geometry) -> tuple[float, float]:
    """Lower bounds on μ and on ``kept``, from the Schur complement of the outside tools."""
    if not shape.complete:
        return 0.0, 0.0
    n, matrix = shape.k * shape.width, shape.matrix
    across = matrix[n:, :n]
    left = (
        matrix[:n, :n] - across.T @ np.linalg.pinv(matrix[n:, n:], 1e-12, hermitian=True) @ across
    )
    # In the cone, ‖v‖² is at most (1 + 9k) ‖v in S‖².
    within = np.linalg.eigvalsh(left)[0] / (1 + CONE_FACTOR**2 * shape.k)
    kept = eigh(left, block_diag(*_own_blocks(shape)), eigvals_only=True)[0]
    return float(max(np.linalg.eigvalsh(matrix)[0], within, 0)), float(kept)


def _sparsest_null_vector(null: Floats) -> Floats:
    """A null vector of H_SS that involves few tools."""
    null = np.linalg.solve(null[redundant(null)].T, null.T).T
    return null[:, np.argmin((np.abs(null) > 1e-6 * np.abs(null).max(axis=0)).sum(axis=0))]


def _dominant_tools(shape: Geometry, direction: Floats) -> list[int]:
    """The tools that carry most of a direction, the heaviest first."""
    # Rounding can put a curvature of zero just below it.
    scale = np.maximum(shape.matrix.diagonal()[: len(direction)], 0)
    mass = (direction**2 * (scale + 1e-9 * scale.max() + 1e-300)).reshape(-1, shape.width).sum(1)
    order = np.argsort(-(mass / mass.max()).round(6), kind="stable")  # Twins tie.
    return shape.tools[order[mass[order] >= mass.max() / 10]].tolist()


def _pairs(shape: Geometry, noise: float) -> tuple[Pair, ...]:
    """Nearly collinear pairs of tools, those that most tasks call first."""
    q, k, problem = shape.width, shape.k, shape.problem
    constant = shape.matrix[::q, ::q]
    own = constant.diagonal()
    varies = own > 1e-12 * own.max()
    explained = constant[:k] ** 2 / np.maximum(np.outer(own[:k], own), 1e-300)
    flat = np.triu((1 - explained < noise) & np.outer(varies[:k], varies), 1)
    first, second = np.nonzero(flat)
    busiest = np.argsort(-own[first], kind="stable")[:MOST_PAIRS]
    columns, task = problem.used.tocsc(), problem.clusters

    def pair(i: int, j: int) -> Pair:
        rows: Ints = columns[:, [i, j]].indices
        either = len(np.unique(rows))
        return Pair((i, j), len(rows) / max(either, 1) - 1, len(np.unique(task[rows])))

    tools = shape.tools.tolist()
    found = [pair(tools[first[at]], tools[second[at]]) for at in busiest]
    return tuple(sorted(found, key=lambda pair: -pair.tasks))
