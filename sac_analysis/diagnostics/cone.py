"""A search for the flattest direction in the cone ‖v outside S‖₁,₂ ≤ 3 ‖v in S‖₁,₂."""

from __future__ import annotations

import numpy as np

from sac_analysis.arrays import Floats

OPENING = 3.0
_WORK = 4e8  # multiplications that one search may take
_PATIENCE = 15


def project(vectors: Floats, k: int, q: int) -> Floats:
    """The nearest point of the cone to each column. The support is the first k blocks."""
    blocks = vectors.reshape(-1, q, vectors.shape[1])
    norms = np.sqrt(np.einsum("jan,jan->jn", blocks, blocks))
    # Outside norms shrink by τ and inside norms grow by 3τ, until the two sides meet.
    excess = np.cumsum(-np.sort(-norms[k:], axis=0), axis=0) - OPENING * norms[:k].sum(axis=0)
    shared_by = np.arange(1, len(excess) + 1)[:, None] + k * OPENING**2
    tau = (excess / shared_by).max(axis=0, initial=0)
    wanted = np.vstack([norms[:k] + OPENING * tau, np.maximum(norms[k:] - tau, 0)])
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
