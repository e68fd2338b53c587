"""The two objectives, as checked arrays. Tool j has a block θ_j of q numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError


class _Rows:
    """What both problems share: one context, set of tools, weight and task a row."""

    context: Floats
    used: csr_array
    weights: Floats | None
    tasks: Ints | None

    @property
    def n_rows(self) -> int:
        return int(self.used.shape[0])

    @property
    def n_tools(self) -> int:
        return int(self.used.shape[1])

    @property
    def width(self) -> int:
        """q, the length of a context and of a block."""
        return int(self.context.shape[1])

    @property
    def shares(self) -> Floats:
        """(T,) each row's share of the loss; they sum to 1."""
        if self.weights is None:
            return np.full(self.n_rows, 1 / self.n_rows)
        return self.weights / self.weights.sum()

    @property
    def clusters(self) -> Ints:
        """(T,) each row's task, numbered from 0 without gaps. Without tasks, a row is one."""
        if self.tasks is None:
            return np.arange(self.n_rows)
        return np.unique(self.tasks, return_inverse=True)[1]

    def _check(self) -> None:
        self.context = np.ascontiguousarray(self.context, dtype=np.float64)
        self.used = csr_array(self.used, dtype=np.float64)
        if self.context.ndim != 2 or len(self.context) != self.n_rows:
            raise SacError(
                f"context must be a (T, q) array with T = {self.n_rows}, the rows of used; "
                f"its shape is {self.context.shape}."
            )
        if not (self.n_rows and self.n_tools and self.width):
            raise SacError("A problem needs at least one row, one tool and one context column.")
        if not np.isfinite(self.context.sum()):
            raise SacError("context holds NaN or infinite values. Remove or fill those rows.")
        if not (self.used.has_canonical_format and self.used.data.all()):
            self.used = self.used.copy()
            self.used.sum_duplicates()
            self.used.eliminate_zeros()
        if self.used.nnz and not 0 < self.used.data.min() <= self.used.data.max() <= 1 + 1e-9:
            raise SacError("used must hold 1 where a row called a tool and 0 elsewhere.")
        if self.weights is not None:
            self.weights = self._per_row("weights", self.weights)
            if self.weights.min() < 0 or not self.weights.any():
                raise SacError("weights must be at least 0, and not all 0.")

    def _per_row(self, name: str, values: Floats) -> Floats:
        values = np.ascontiguousarray(values, dtype=np.float64)
        if values.shape != (self.n_rows,) or not np.isfinite(values.sum()):
            raise SacError(f"{name} must hold one finite number for each of {self.n_rows} rows.")
        return values


def _at(values: np.ndarray | None, rows: Ints) -> np.ndarray | None:
    return None if values is None else values[rows]


@dataclass(eq=False)
class ChoiceProblem(_Rows):
    """What the agent calls: the weighted mean of log e_b(exp z_t) − Σ_j used_tj z_tj.

    Here z_tj = ⟨θ_j, ψ_t⟩, b is the size of the row's set, and e_b is the elementary symmetric
    polynomial over the tools on offer. The loss is linear in ``used``, so one row may stand for
    several sets of one size: an entry is then the share of them that hold the tool.
    """

    context: Floats  # (T, q)
    used: csr_array  # (T, M); a row sums to its set's size
    weights: Floats | None = None  # (T,)
    offers: csr_array | None = None  # (n_offers, M) 0/1; None when all tools are always on offer
    offer: Ints | None = None  # (T,) each row's row of ``offers``
    references: int | Ints = 0  # further tools whose score is fixed at 0; one count, or one an offer
    budget: int | None = None  # sum over all sets of up to this size, in place of size b alone
    tasks: Ints | None = None  # (T,) for resampling; the loss ignores it

    def __post_init__(self) -> None:
        self._check()
        if (self.offers is None) != (self.offer is None):
            raise SacError("Give offers and offer together: the lists, and each row's list.")

    def take(self, rows: Ints) -> Self:
        """The same problem on some of its rows."""
        return replace(
            self,
            context=self.context[rows],
            used=self.used[rows],
            weights=_at(self.weights, rows),
            offer=_at(self.offer, rows),
            tasks=_at(self.tasks, rows),
        )


@dataclass(eq=False)
class OutcomeProblem(_Rows):
    """What goes with success: half the weighted mean of (y_t − ⟨b, ψ_t⟩ − Σ_j used_tj z_tj)².

    b is unpenalised, and so is one intercept for each level of each factor in ``effects``.
    """

    context: Floats  # (T, q)
    used: csr_array  # (T, M) 0/1
    reward: Floats  # (T,)
    weights: Floats | None = None  # (T,)
    effects: tuple[Ints, ...] = ()  # (T,) codes each, such as task and model
    tasks: Ints | None = None  # (T,) for resampling; the loss ignores it

    def __post_init__(self) -> None:
        self._check()
        self.reward = self._per_row("reward", self.reward)

    def take(self, rows: Ints) -> Self:
        """The same problem on some of its rows."""
        return replace(
            self,
            context=self.context[rows],
            used=self.used[rows],
            reward=self.reward[rows],
            weights=_at(self.weights, rows),
            effects=tuple(codes[rows] for codes in self.effects),
            tasks=_at(self.tasks, rows),
        )


Problem = ChoiceProblem | OutcomeProblem
