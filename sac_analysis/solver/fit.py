"""What the solver returns, and arithmetic on its (k, q) tables of blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import overload

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.features.problems import Problem

TINY = 1e-300  # Added to a divisor that may be 0 where its dividend is.


def norms(blocks: Floats) -> Floats:
    """(k,) the length of each block."""
    return np.sqrt(np.einsum("ja,ja->j", blocks, blocks))


def shrink(blocks: Floats, by: float | Floats) -> Floats:
    """Group soft-thresholding, the tool penalty's proximal map: each block shortened by ``by``."""
    sizes = norms(blocks)
    return blocks * (np.maximum(sizes - by, 0) / (sizes + TINY))[:, None]


@dataclass(frozen=True, eq=False)
class Fit:
    """The solution at one λ, with its largest violation of the KKT conditions."""

    lam: float
    support: Ints  # (k,) the tools whose block is not zero, in increasing order
    blocks: Floats  # (k, q) their blocks
    n_tools: int
    violation: float = 0.0  # the worst block's distance from optimality, in units of λ
    converged: bool = True  # whether that is under the tolerance
    baseline: Floats | None = None  # (q,) the outcome model's b

    @classmethod
    def zero(cls, problem: Problem, lam: float) -> Fit:
        """Every block zero, as a point to start from or to evaluate at."""
        return cls(lam, np.empty(0, np.int64), np.empty((0, problem.width)), problem.n_tools)

    @property
    def theta(self) -> Floats:
        """(M, q) every tool's block, built on each use."""
        theta = np.zeros((self.n_tools, self.blocks.shape[1]))
        theta[self.support] = self.blocks
        return theta

    @property
    def norms(self) -> Floats:
        """(k,) the length of each block in the support."""
        return np.linalg.norm(self.blocks, axis=1)

    def blocks_for(self, problem: Problem) -> Floats:
        """A copy of the blocks, after checking that their shape matches the problem's."""
        if (self.n_tools, self.blocks.shape[1]) != (problem.n_tools, problem.width):
            raise SacError(
                f"The fit has {self.n_tools} tools and {self.blocks.shape[1]} context columns, "
                f"but the problem has {problem.n_tools} and {problem.width}."
            )
        return np.array(self.blocks, dtype=np.float64, order="C")


@dataclass(frozen=True, eq=False)
class Path:
    """One fit for each λ, in the order asked for."""

    fits: tuple[Fit, ...]

    @property
    def lambdas(self) -> Floats:
        return np.array([fit.lam for fit in self.fits])

    def __len__(self) -> int:
        return len(self.fits)

    def __iter__(self) -> Iterator[Fit]:
        return iter(self.fits)

    @overload
    def __getitem__(self, index: int) -> Fit: ...
    @overload
    def __getitem__(self, index: slice) -> Path: ...
    def __getitem__(self, index: int | slice) -> Fit | Path:
        return Path(self.fits[index]) if isinstance(index, slice) else self.fits[index]
