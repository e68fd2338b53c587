"""The outcome model's design: the columns used_tj ψ_t for each of some tools, as an operator."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.sparse import bsr_array, csc_array, csr_array, hstack

from sac_analysis.arrays import Floats, Ints
from sac_analysis.solver import outcome_kernels as kernels

_CELLS = 1_000_000  # Numbers in one temporary table.


class Design:
    """X, of shape (T, n × q), from a (T, n) table of tools and a (T, q) context."""

    def __init__(self, used: csr_array, context: Floats) -> None:
        self.used, self.context = used, context

    @cached_property
    def _table(self) -> tuple[Ints, Ints, Floats]:
        """Unsigned indices spare the kernels a test for negative ones."""
        tools = np.require(self.used.indices, np.int32, ["C", "W"]).view(np.uint32)
        return self.used.indptr.astype(np.uint64), tools, np.require(self.used.data, None, ["W"])

    @cached_property
    def _across(self) -> csc_array:
        return self.used.T

    def of(self, tools: Ints) -> Design:
        """The design of some of these tools, in the order given."""
        return Design(self.used[:, tools], self.context)

    def beside(self, other: Design) -> Design:
        """These tools, and then another design's."""
        return Design(hstack([self.used, other.used], format="csr"), self.context)

    def times(self, blocks: Floats) -> Floats:
        """(T,) X θ, for (n, q) blocks."""
        if self.context.shape[1] == 1:  # SciPy's loops beat a kernel's inner loop of one.
            return (self.used @ blocks[:, 0]) * self.context[:, 0]
        out = np.empty(len(self.context))
        kernels.effects(*self._table, self.context, blocks, out)
        return out

    def pulls(self, values: Floats) -> Floats:
        """(n, q) Xᵀ values."""
        if self.context.shape[1] == 1:
            return (self._across @ (values * self.context[:, 0]))[:, None]
        out = np.zeros((self.used.shape[1], self.context.shape[1]))
        kernels.add_pulls(*self._table, self.context, values, out)
        return out

    def squares(self, shares: Floats) -> Floats:
        """(n,) the trace of each tool's own block of XᵀWX."""
        used, lengths = self.used, np.einsum("ta,ta->t", self.context, self.context)
        squared = csc_array((used.data**2, used.indices, used.indptr), shape=used.shape[::-1])
        return squared @ (shares * lengths)

    def products(self, other: Design, shares: Floats) -> Floats:
        """(n × q, n' × q) XᵀWX' for another design on the same context."""
        (rows, n), m, q = self.used.shape, other.used.shape[1], self.context.shape[1]
        if 40 * self.used.nnz * other.used.nnz > rows * rows * n * m > 0:  # Dense enough for BLAS.
            step = 1 + _CELLS // ((n + m) * q)
            parts = (slice(low, low + step) for low in range(0, rows, step))
            terms = ((self._dense(part).T * shares[part]) @ other._dense(part) for part in parts)
            return sum(terms, np.zeros((n * q, m * q)))
        out: Floats = np.zeros((n, m, q * (q + 1) // 2))
        kernels.add_products(*self._table, *other._table, self.context, shares, out)
        if q > 1:
            triangles, out = out, np.empty((n, q, m, q))
            kernels.unfold(triangles, out)
        return out.reshape(n * q, m * q)

    def with_columns(self, columns: Floats, shares: Floats) -> Floats:
        """(p, n × q) columnsᵀWX, for (T, p) columns."""
        if self.context.shape[1] == 1:
            return (self._across @ (columns * self.context * shares[:, None])).T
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
