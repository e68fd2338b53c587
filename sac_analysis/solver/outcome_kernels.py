"""Compiled loops of the outcome loss. A table of tools comes as a CSR matrix's three arrays."""

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.solver.compiled import kernel


@kernel
def effects(
    ptr: Ints, tools: Ints, data: Floats, context: Floats, blocks: Floats, out: Floats
) -> None:
    """out[t] = Σ_j used_tj ⟨θ_j, ψ_t⟩."""
    for t in range(len(context)):
        total = 0.0
        for at in range(ptr[t], ptr[t + 1]):
            for a in range(context.shape[1]):
                total += data[at] * blocks[tools[at], a] * context[t, a]
        out[t] = total


@kernel
def add_pulls(
    ptr: Ints, tools: Ints, data: Floats, context: Floats, values: Floats, out: Floats
) -> None:
    """out[j] += Σ_t used_tj values_t ψ_t."""
    for t in range(len(context)):
        for at in range(ptr[t], ptr[t + 1]):
            j, value = tools[at], data[at] * values[t]
            for a in range(context.shape[1]):
                out[j, a] += value * context[t, a]


@kernel
def add_outers(
    ptr: Ints, tools: Ints, data: Floats, left: Floats, right: Floats, shares: Floats, out: Floats
) -> None:
    """out[j] += Σ_t w_t used_tj left_t right_tᵀ, flattened."""
    p, outer = right.shape[1], np.empty(out.shape[1])
    for t in range(len(left)):
        for a in range(left.shape[1] if ptr[t] < ptr[t + 1] else 0):
            for b in range(p):
                outer[np.uint64(a * p + b)] = shares[t] * left[t, a] * right[t, b]
        for at in range(ptr[t], ptr[t + 1]):
            j, value = tools[at], data[at]
            for cell in range(len(outer)):
                out[j, cell] += value * outer[cell]


@kernel
def add_products(
    ptr: Ints,
    tools: Ints,
    data: Floats,
    other_ptr: Ints,
    others: Ints,
    other_data: Floats,
    context: Floats,
    shares: Floats,
    out: Floats,
) -> None:
    """out[i, j] += Σ_t w_t used_ti other_tj ψ_t ψ_tᵀ, as its flattened lower triangle."""
    q, outer = context.shape[1], np.empty(out.shape[2])
    for t in range(len(context)):
        if ptr[t] == ptr[t + 1] or other_ptr[t] == other_ptr[t + 1]:
            continue
        cell = 0
        for a in range(q):
            for b in range(a + 1):
                outer[cell] = shares[t] * context[t, a] * context[t, b]
                cell += 1
        for at in range(ptr[t], ptr[t + 1]):
            for other in range(other_ptr[t], other_ptr[t + 1]):
                i, j, both = tools[at], others[other], data[at] * other_data[other]
                for cell in range(len(outer)):
                    out[i, j, cell] += both * outer[cell]


@kernel
def unfold(triangles: Floats, out: Floats) -> None:
    """out[i, :, j, :] is the symmetric matrix whose lower triangle is triangles[i, j]."""
    n, q, m, _ = out.shape
    for i in range(n):
        for j in range(m):
            cell = 0
            for a in range(q):
                for b in range(a + 1):
                    out[i, a, j, b] = out[i, b, j, a] = triangles[i, j, cell]
                    cell += 1


@kernel
def add_rows(matrix: Floats, factors: Floats, out: Floats) -> None:
    """out += factors @ matrix, reading only the rows whose factor is not zero."""
    for i in range(len(factors)):
        factor = factors[i]
        for j in range(len(out) if factor != 0 else 0):
            out[j] += factor * matrix[i, j]
