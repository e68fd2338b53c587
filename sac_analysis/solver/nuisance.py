"""Removing the outcome model's unpenalised terms, as an operator that keeps the design sparse."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack
from scipy.sparse.linalg import LinearOperator, cg

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import OutcomeProblem

_DENSE_LEVELS = 300  # Up to here, the smaller factors are solved for directly.


class Nuisance:
    """Weighted least squares on the context and on an intercept for each level of each factor."""

    def __init__(self, problem: OutcomeProblem) -> None:
        self._shares = problem.shares[:, None]
        self._factors = _Factors(problem.effects, problem.shares)
        self._context = self._factors.remove(problem.context)
        scale = np.einsum("t,ta,ta->a", problem.shares, problem.context, problem.context)
        self._inverse = _pseudo_inverse(self._context.T @ (self._shares * self._context), scale)

    def baseline(self, values: Floats) -> Floats:
        """(q, n) the context's coefficients for (T, n) values."""
        return self._inverse @ (self._context.T @ (self._shares * values))

    def remove(self, values: Floats) -> Floats:
        """What the fit leaves of (T,) or (T, n) values."""
        columns = self._factors.remove(values.reshape(len(values), -1))
        return (columns - self._context @ self.baseline(columns)).reshape(values.shape)


class _Factors:
    """The factor with most levels goes by subtracting means; the others are solved for after it."""

    def __init__(self, effects: tuple[Ints, ...], shares: Floats) -> None:
        self._shares = shares[:, None]
        self._dummies = sorted(map(_dummies, effects), key=lambda table: -table.shape[1])
        if not effects:
            return
        main = self._dummies[0]
        self._scale = 1 / np.maximum(main.T @ shares, 1e-300)[:, None]
        if len(effects) > 1:
            self._others = hstack(self._dummies[1:], format="csr")
            weighted = diags_array(shares) @ self._others
            self._own, self._cross = self._others.T @ weighted, main.T @ weighted
            self._inverse = None
            if self._others.shape[1] <= _DENSE_LEVELS:
                gram = self._own - self._cross.T @ self._cross.multiply(self._scale)
                self._inverse = _pseudo_inverse(gram.toarray(), self._own.diagonal())

    def remove(self, columns: Floats) -> Floats:
        if self._dummies:
            columns = self._centre(columns)
        if len(self._dummies) > 1:
            levels = self._solve(self._others.T @ (self._shares * columns), columns)
            columns = columns - self._centre(self._others @ levels)
        return columns

    def _centre(self, columns: Floats) -> Floats:
        main = self._dummies[0]
        return columns - main @ (self._scale * (main.T @ (self._shares * columns)))

    def _solve(self, sums: Floats, columns: Floats) -> Floats:
        if self._inverse is not None:
            return self._inverse @ sums
        own, cross, scale = self._own, self._cross, self._scale[:, 0]
        gram = LinearOperator(own.shape, lambda v: own @ v - cross.T @ (scale * (cross @ v)))
        jacobi = diags_array(1 / np.maximum(own.diagonal(), 1e-300))
        floors = 1e-13 * np.linalg.norm(self._others.T @ (self._shares * abs(columns)), axis=0)
        solved = [
            cg(gram, column, rtol=1e-11, atol=floor, M=jacobi)[0]
            for column, floor in zip(sums.T, floors, strict=True)
        ]
        return np.column_stack(solved)


def _dummies(codes: Ints) -> csr_array:
    levels = np.unique(codes, return_inverse=True)[1]
    return csr_array((np.ones(len(codes)), levels, np.arange(len(codes) + 1)))


def _pseudo_inverse(gram: Floats, scale: Floats) -> Floats:
    """An inverse that ignores directions which vanish next to ``scale``, each column's own size."""
    unit = np.divide(1, np.sqrt(scale), out=np.zeros(len(scale)), where=scale > 0)
    values, vectors = np.linalg.eigh(gram * unit * unit[:, None])
    kept = values > 1e-12
    vectors = vectors[:, kept] * unit[:, None]
    return (vectors / values[kept]) @ vectors.T
