"""The optimality check for the solver's benchmark, which shares no code with the solver."""

import numpy as np

from benchmarks.solver_problems import Data

LIMIT = 1e-3


def lengths(blocks: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ja,ja->j", blocks, blocks))[:, None]


def excess(theta: np.ndarray, gradient: np.ndarray, lam: float) -> float:
    """The worst block's distance from optimality, in units of λ."""
    sizes = lengths(theta)
    left = lengths(gradient + lam * theta / np.where(sizes > 0, sizes, 1))
    return float(np.max(left / lam - (sizes == 0)))


def gradient_at(data: Data, theta: np.ndarray) -> np.ndarray:
    """(M, q); a choice problem's sets must all be of one size."""
    context, used, live = data.context, data.used, theta.any(axis=1)
    if data.reward is not None:
        left = data.reward - np.einsum("ta,ta->t", used[:, live] @ theta[live], context)
        left -= context @ np.linalg.solve(context.T @ context, context.T @ left)
        return used.T @ (context * -left[:, None]) / len(context)
    # Newton's identities on the power sums of the odds, which are exact enough for small sets.
    size, zeros = used[[0]].nnz, np.count_nonzero(~live)
    odds = np.vstack([np.exp(theta[live] @ context.T), np.ones(len(context))])
    powers = [(odds[:-1] ** i).sum(axis=0) + zeros for i in range(1, size + 1)]
    sums = [np.ones(len(context))]
    for b in range(1, size + 1):
        sums.append(sum((-1) ** i * powers[i] * sums[b - 1 - i] for i in range(b)) / b)
    chances = sum(-((-odds) ** (i + 1)) * sums[size - 1 - i] for i in range(size)) / sums[size]
    expected = (chances @ context)[np.where(live, np.cumsum(live) - 1, -1)]
    return (expected - used.T @ context) / len(context)
