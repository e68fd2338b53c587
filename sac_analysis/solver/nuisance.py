"""The outcome model's sparse design, and the projection that removes its unpenalised terms.

By the Frisch–Waugh–Lovell theorem, residualising the reward and every column on the context and the
fixed effects leaves the tools' coefficients unchanged.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import bsr_array, csc_array, csr_array, diags_array, hstack

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.lazy import lazy_imports

with lazy_imports(globals()):
    from scipy.sparse.linalg import LinearOperator, cg

    from sac_analysis.solver import outcome_kernels as kernels

_CELLS = 1_000_000  # Numbers in one temporary table.
_DENSE_LEVELS = 500  # Up to here, the smaller factors are solved for directly.
_ILL = 1e4  # The context is orthonormalised past about this condition number.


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


class Columns(NamedTuple):
    """A design, with its cached products with the unpenalised terms."""

    design: Design
    sums: Floats  # (p, n × q) each column's weighted products with the context
    baselines: Floats  # (q, n × q) each column's baseline

    def beside(self, other: Columns) -> Columns:
        """These columns, and then another's."""
        return Columns(
            self.design.beside(other.design),
            np.hstack([self.sums, other.sums]),
            np.hstack([self.baselines, other.baselines]),
        )


class Nuisance:
    """Weighted least squares on the context and on an intercept for each level of each factor."""

    def __init__(self, problem: OutcomeProblem) -> None:
        self.shares = shares = problem.shares
        self._factors = _Factors(problem.effects, shares) if problem.effects else None
        context: Floats = problem.context
        self.moments = gram = (context.T * shares) @ context
        if self._factors:
            context = self._factors.remove(context)
            gram = (context.T * shares) @ context
        root = _inverse_root(gram, self.moments.diagonal())
        self._inverse: Floats = root @ root.T
        self._to_baseline: Floats = self._inverse
        if self._inverse.diagonal() @ self.moments.diagonal() > _ILL:
            # Nearly dependent columns would cost twice their digits in every product.
            context = context @ root
            self._inverse = np.linalg.inv((context.T * shares) @ context)
            self._to_baseline = root @ self._inverse
        self._context = context

    def remove(self, values: Floats) -> Floats:
        """The residuals of (T,) or (T, n) values from that fit."""
        if self._factors:
            values = self._factors.remove(values.reshape(len(values), -1)).reshape(values.shape)
        return values - self._context @ (self._inverse @ self._sums(values))

    def baseline(self, values: Floats) -> Floats:
        """(q,) or (q, n) the context's coefficients in that fit."""
        return self._to_baseline @ self._sums(values)

    def columns(self, design: Design) -> Columns:
        sums = design.with_columns(self._context, self.shares)
        return Columns(design, sums, self._to_baseline @ sums)

    def products(self, left: Columns, right: Columns) -> Floats:
        """The weighted products of two designs' columns, as `remove` would leave them."""
        products = left.design.products(right.design, self.shares)
        explained = self._inverse @ right.sums
        for low in range(0, len(products), 64):  # By parts, to need no second matrix.
            products[low : low + 64] -= left.sums.T[low : low + 64] @ explained
        if self._factors:
            products -= self._factors.explained(left.design.matrix(), right.design.matrix())
        return products

    def _sums(self, values: Floats) -> Floats:
        return self._context.T @ (values.T * self.shares).T


class _Factors:
    """Fixed effects: the factor with most levels by demeaning, the others by least squares."""

    def __init__(self, effects: tuple[Ints, ...], shares: Floats) -> None:
        self._main, *others = sorted(map(_dummies, effects), key=lambda table: -table.shape[1])
        weights = diags_array(shares)
        self._sums = (weights @ self._main).T
        self._means = diags_array(1 / np.maximum(self._sums.sum(axis=1), 1e-300)) @ self._sums
        self._others = hstack(others, format="csr") if others else None
        if self._others is not None:
            self._other_sums = (weights @ self._others).T
            self._cross = self._other_sums @ self._main
            self._own, self._shifts = self._other_sums @ self._others, self._means @ self._others
            self._inverse = None
            if self._own.shape[0] <= _DENSE_LEVELS:
                gram = (self._own - self._cross @ self._shifts).toarray()
                root = _inverse_root(gram, self._own.diagonal())
                self._inverse = root @ root.T

    def remove(self, columns: Floats) -> Floats:
        centred = self._centre(columns)
        if self._others is None:
            return centred
        levels = self._solve(self._other_sums @ centred, columns)
        return centred - self._centre(self._others @ levels)

    def explained(self, left: csr_array, right: csr_array) -> Floats:
        """The part of leftᵀ W right that `remove` takes away."""
        means = self._means @ right
        explained = ((self._sums @ left).T @ means).toarray()
        if self._others is not None:
            sums = (self._other_sums @ left - self._cross @ (self._means @ left)).toarray()
            explained += (
                (self._other_sums @ right - self._cross @ means).T.dot(self._solve(sums, left)).T
            )
        return explained

    def _centre(self, columns: Floats) -> Floats:
        return columns - self._main @ (self._means @ columns)

    def _solve(self, sums: Floats, columns: Floats | csr_array) -> Floats:
        """The smaller factors' intercepts, from their sums of the centred columns."""
        if self._inverse is not None:
            return self._inverse @ sums
        own, cross, shifts = self._own, self._cross, self._shifts
        gram = LinearOperator(own.shape, lambda v: own @ v - cross @ (shifts @ v), dtype=float)
        jacobi = diags_array(1 / np.maximum(own.diagonal(), 1e-300))
        noise = 1e-14 * (self._other_sums.sum(axis=0) @ abs(columns))
        levels = np.empty_like(sums)
        for i, floor in enumerate(noise):
            levels[:, i] = cg(gram, sums[:, i], rtol=1e-11, atol=floor, M=jacobi)[0]
        return levels


def _dummies(codes: Ints) -> csr_array:
    levels = np.unique(codes, return_inverse=True)[1]
    return csr_array((np.ones(len(codes)), levels, np.arange(len(codes) + 1)))


def _inverse_root(gram: Floats, scale: Floats) -> Floats:
    """R with RᵀGR = I, less directions that vanish next to ``scale``, each column's own size."""
    unit = np.divide(1, np.sqrt(scale), out=np.zeros(len(scale)), where=scale > 0)
    values, vectors = np.linalg.eigh(gram * unit * unit[:, None])
    kept = values > 1e-12
    return vectors[:, kept] * unit[:, None] / np.sqrt(values[kept])
