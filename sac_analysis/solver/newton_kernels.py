"""Compiled steps of the quasi-Newton method, in the order in which they run.

Vectors are (q, k), a column a tool, so that every loop runs along the tools. Each column is in the
eigenbasis of its tool's Hessian block, which leaves the penalty as it is.
``sums`` is (4, k) scratch, whose first two lines pass between kernels.
"""

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.solver.compiled import kernel

_TINY = 1e-300


@kernel
def solve_blocks(
    x: Floats, g: Floats, curve: Floats, lam: float, unit: Floats, sums: Floats
) -> None:
    """Solve for each block alone, exactly, under its diagonal curvature.

    unit gets each solution's direction, or 0 where it is zero; sums[0] is 1 for the others, and
    sums[1] the penalty's curvature across their direction, λ / size.
    """
    q, k = x.shape
    for a in range(q):
        for j in range(k):
            pull = curve[a, j] * x[a, j] - g[a, j]
            sums[0, j] = (sums[0, j] if a else 0.0) + pull * pull
            sums[1, j] = (sums[1, j] if a else 0.0) + x[a, j] * x[a, j]
    for j in range(k):
        sums[0, j], sums[1, j] = sums[0, j] > lam * lam * (1 + 1e-12), np.sqrt(sums[1, j])
    for _ in range(20):  # Newton's method for the size at which the direction has length 1.
        for a in range(q):
            for j in range(k):
                share = sums[0, j] / (curve[a, j] * sums[1, j] + lam)
                unit[a, j] = part = (curve[a, j] * x[a, j] - g[a, j]) * share
                sums[2, j] = (sums[2, j] if a else _TINY) + part * part
                sums[3, j] = (sums[3, j] if a else _TINY) + part * part * share * curve[a, j]
        unsettled = 0
        for j in range(k):
            length = np.sqrt(sums[2, j])
            size = sums[1, j] + sums[2, j] * (length - 1) / sums[3, j]
            sums[1, j], sums[2, j] = size if size > 0 else 0.0, 1 / length
            unsettled += sums[0, j] * (abs(length - 1) + (size <= 0)) > 1e-4
        if not unsettled:
            break
    for j in range(k):
        sums[1, j] = sums[0, j] * lam / sums[1, j] if sums[1, j] > 0 else 0.0
    for a in range(q):
        for j in range(k):
            unit[a, j] *= sums[2, j]


@kernel
def two_loops(
    moves: Floats,
    turns: Floats,
    order: Ints,
    curve: Floats,
    lam: float,
    unit: Floats,
    sums: Floats,
    bent: Floats,
    weights: Floats,
) -> None:
    """bent[0] gets L-BFGS's step on the blocks that are not zero, where the objective is smooth.

    moves and turns are (n, q × k): the point and its gradient, then the remembered moves, newest
    first in ``order``, with their changes of the loss's gradient. bent gets the penalty's too.
    """
    (q, k), cells = curve.shape, moves.shape[1]
    for i in range(len(order) + 1):
        radial = 0.0 if i else lam
        for a in range(q):
            for j in range(k):
                along = unit[a, j] * moves[i, np.uint64(a * k + j)]
                sums[2, j] = (sums[2, j] if a else 0.0) + along
        for a in range(q):
            for j in range(k):
                at = np.uint64(a * k + j)
                across = moves[i, at] - unit[a, j] * sums[2, j]
                bent[i, at] = sums[0, j] * turns[i, at] + sums[1, j] * across + radial * unit[a, j]
    for i in order:
        curved = along = 0.0
        for cell in range(cells):
            curved += moves[i, cell] * bent[i, cell]
            along += moves[i, cell] * bent[0, cell]
        weights[0, i] = 1 / curved if curved > _TINY else 0.0
        weights[1, i] = along = along * weights[0, i]
        for cell in range(cells):
            bent[0, cell] -= along * bent[i, cell]
    for a in range(q):  # Divide each block by its own Hessian, as Sherman and Morrison do.
        for j in range(k):
            share = unit[a, j] / (curve[a, j] + sums[1, j])
            sums[2, j] = (sums[2, j] if a else 0.0) + share * bent[0, np.uint64(a * k + j)]
            sums[3, j] = (sums[3, j] if a else _TINY) + share * unit[a, j] * curve[a, j]
    for a in range(q):
        for j in range(k):
            at, radial = np.uint64(a * k + j), unit[a, j] * sums[1, j] * sums[2, j] / sums[3, j]
            bent[0, at] = (bent[0, at] + radial) / (curve[a, j] + sums[1, j])
    for age in range(len(order) - 1, -1, -1):
        i, along = order[age], 0.0
        for cell in range(cells):
            along += bent[i, cell] * bent[0, cell]
        along = weights[1, i] - along * weights[0, i]
        for cell in range(cells):
            bent[0, cell] += along * moves[i, cell]


@kernel
def place(
    x: Floats,
    g: Floats,
    step: Floats,
    lam: float,
    unit: Floats,
    shape: Floats,
    reach: float,
    sums: Floats,
    trial: Floats,
) -> float:
    """trial = x − step; returns the objective's change if the loss were linear.

    A block that would pass through zero stops there, and none moves further than ``reach``, as
    ``shape`` measures it.
    """
    (q, k), change = x.shape, 0.0
    for a in range(q):
        for j in range(k):
            sums[3, j] = (sums[3, j] if a else 0.0) + unit[a, j] * (x[a, j] - step[a, j])
    for a in range(q):
        for j in range(k):
            step[a, j] = part = step[a, j] if sums[3, j] > 0 else x[a, j]
            sums[2, j] = (sums[2, j] if a else _TINY) + shape[a, j] * part * part
    for j in range(k):
        allowed = reach / np.sqrt(sums[2, j])
        sums[2, j] = allowed if allowed < 1 else 1.0
    for a in range(q):
        for j in range(k):
            old, part = x[a, j], step[a, j] * sums[2, j]
            trial[a, j] = new = old - part
            change -= part * g[a, j]
            sums[0, j] = (sums[0, j] if a else 0.0) + new * new
            sums[1, j] = (sums[1, j] if a else 0.0) - part * (new + old)
    for j in range(k):  # A difference of squares keeps its digits when the step is tiny.
        sizes = np.sqrt(sums[0, j]) + np.sqrt(abs(sums[0, j] - sums[1, j]))
        change += lam * sums[1, j] / (sizes + _TINY)
    return change


@kernel
def rotate(basis: Floats, vector: Floats, back: bool, out: Floats) -> None:
    """out[:, j] is vector[:, j] in the eigenbasis basis[:, :, j], or brought back from it."""
    q, k = vector.shape
    for a in range(q):
        for b in range(q):
            row, column = (a, b) if back else (b, a)
            for j in range(k):
                out[a, j] = (out[a, j] if b else 0.0) + basis[row, column, j] * vector[b, j]


@kernel
def remember(trial: Floats, slot: int, moves: Floats, turns: Floats) -> float:
    """Store the move from the point to a (2, q × k) trial; return it times its turn."""
    curved = 0.0
    for cell in range(trial.shape[1]):
        moves[slot, cell] = trial[0, cell] - moves[0, cell]
    for cell in range(trial.shape[1]):
        turns[slot, cell] = trial[1, cell] - turns[0, cell]
        curved += moves[slot, cell] * turns[slot, cell]
    return curved


@kernel
def worst_excess(x: Floats, g: Floats, lam: float, sums: Floats) -> float:
    """The largest distance of a block from optimality, at x with gradient g."""
    q, k = x.shape
    for a in range(q):
        for j in range(k):
            sums[0, j] = (sums[0, j] if a else 0.0) + x[a, j] * x[a, j]
    for j in range(k):
        sums[0, j] = lam / np.sqrt(sums[0, j]) if sums[0, j] > 0 else 0.0
    for a in range(q):
        for j in range(k):
            left = g[a, j] + sums[0, j] * x[a, j]
            sums[1, j] = (sums[1, j] if a else 0.0) + left * left
    worst = 0.0
    for j in range(k):
        excess = np.sqrt(sums[1, j]) - (0.0 if sums[0, j] > 0 else lam)
        worst = excess if excess > worst or excess != excess else worst
    return worst
