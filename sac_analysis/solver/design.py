"""The outcome model's design: for each of some tools, the columns used_tj ψ_t. It is never formed."""

from __future__ import annotations

import numpy as np
from scipy.sparse import bsr_array, csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.solver import outcome_kernels as kernels
from sac_analysis.solver.blocks import symmetric

_CELLS = 1_000_000  # Numbers in one temporary table.


class Design:
    """X, of shape (T, n × q), from a (T, n) table of tools and a (T, q) context."""

    def __init__(self, used: csr_array, context: Floats) -> None:
        self.used, self.context = used, context
        # Unsigned indices spare the kernels a test for negative ones.
        tools = np.require(used.indices, np.int32, "CW").view(np.uint32)
        self._table = used.indptr.astype(np.uint64), tools, np.require(used.data, None, "CW")

    def of(self, tools: Ints) -> Design:
        """The design of some of these tools, in the order given."""
        return Design(self.used[:, tools], self.context)

    def times(self, blocks: Floats) -> Floats:
        """(T,) X θ, for (n, q) blocks."""
        out = np.empty(len(self.context))
        kernels.effects(*self._table, self.context, blocks, out)
        return out

    def pulls(self, values: Floats) -> Floats:
        """(n, q) Xᵀ values."""
        out = np.zeros((self.used.shape[1], self.context.shape[1]))
        kernels.add_pulls(*self._table, self.context, values, out)
        return out

    def squares(self, shares: Floats) -> Floats:
        """(n,) the trace of each tool's own block of XᵀWX."""
        ptr, tools, data = self._table
        lengths = np.einsum("ta,ta->t", self.context, self.context)[:, None]
        out = np.zeros((self.used.shape[1], 1))
        kernels.add_pulls(ptr, tools, data * data, lengths, shares, out)
        return out[:, 0]

    def products(self, other: Design, shares: Floats) -> Floats:
        """(n × q, n' × q) XᵀWX' for another design on the same context."""
        (rows, n), m, q = self.used.shape, other.used.shape[1], self.context.shape[1]
        if 40 * self.used.nnz * other.used.nnz > rows * rows * n * m > 0:  # Dense enough for BLAS.
            step = 1 + _CELLS // ((n + m) * q)
            parts = (slice(low, low + step) for low in range(0, rows, step))
            return sum((self._dense(part).T * shares[part]) @ other._dense(part) for part in parts)
        out = np.zeros((n, m, q * (q + 1) // 2))
        kernels.add_products(*self._table, *other._table, self.context, shares, out)
        return symmetric(out, q).transpose(0, 2, 1, 3).reshape(n * q, m * q)

    def with_columns(self, columns: Floats, shares: Floats) -> Floats:
        """(p, n × q) columnsᵀWX, for (T, p) columns."""
        out = np.zeros((self.used.shape[1], self.context.shape[1] * columns.shape[1]))
        kernels.add_outers(*self._table, self.context, columns, shares, out)
        return out.reshape(len(out) * self.context.shape[1], columns.shape[1]).T

    def matrix(self) -> csr_array:
        """X itself, as a sparse matrix."""
        used, q = self.used, self.context.shape[1]
        blocks = used.data[:, None] * np.repeat(self.context, np.diff(used.indptr), axis=0)
        shape = (used.shape[0], used.shape[1] * q)
        return bsr_array((blocks[:, None], used.indices, used.indptr), shape=shape).tocsr()

    def _dense(self, rows: slice) -> Floats:
        used = self.used if rows.stop - rows.start >= len(self.context) else self.used[rows]
        return (used.toarray()[:, :, None] * self.context[rows, None]).reshape(used.shape[0], -1)
