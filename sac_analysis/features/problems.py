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

    def _check(self, signed: bool = False) -> None:
        self.context, self.used = _plain(self.context), _tidy("used", self.used)
        if self.context.ndim != 2 or len(self.context) != self.n_rows:
            raise SacError(
                f"context must be a (T, q) array with T = {self.n_rows}, the rows of used; "
                f"its shape is {self.context.shape}."
            )
        if not (self.n_rows and self.n_tools and self.width):
            raise SacError("A problem needs at least one row, one tool and one context column.")
        if not np.isfinite(self.context.sum()):
            raise SacError("context holds NaN or infinite values. Remove or fill those rows.")
        values = self.used.data
        if signed and not np.isfinite(values.sum()):
            raise SacError("used holds NaN or infinite values. Remove or fill those rows.")
        if not signed and len(values) and not 0 < values.min() <= values.max() <= 1 + 1e-9:
            raise SacError("used must hold 1 where a row called a tool and 0 elsewhere.")
        if self.tasks is not None:
            self.tasks = self._codes("tasks", self.tasks)
        if self.weights is not None:
            self.weights = self._per_row("weights", self.weights)
            if self.weights.min() < 0 or not self.weights.any():
                raise SacError("weights must be at least 0, and not all 0.")

    def _per_row(self, name: str, values: Floats) -> Floats:
        values = _plain(values)
        if values.shape != (self.n_rows,) or not np.isfinite(values.sum()):
            raise SacError(f"{name} must hold one finite number for each of {self.n_rows} rows.")
        return values

    def _codes(self, name: str, codes: Ints) -> Ints:
        if np.shape(codes) != (self.n_rows,):
            raise SacError(f"{name} must hold one code for each of {self.n_rows} rows.")
        return np.asarray(codes)


def _plain(values: np.ndarray, kind: type = np.float64) -> np.ndarray:
    """A writable C-ordered array, since numba compiles a kernel again for each other layout."""
    return np.require(values, kind, ["C", "W", "E"])


def _tidy(name: str, table: csr_array) -> csr_array:
    """Sorted rows without repeats or stored zeros. The caller's table is left as it was."""
    table = csr_array(table, dtype=np.float64)
    if table.ndim != 2:
        raise SacError(
            f"{name} must be a table with a row for each set and a column for each tool."
        )
    if not (table.has_canonical_format and table.data.all()):
        table = table.copy()
        table.sum_duplicates()
        table.eliminate_zeros()
    return table


def _at(values: np.ndarray | None, rows: Ints) -> np.ndarray | None:
    return None if values is None else values[rows]


@dataclass(eq=False)
class ChoiceProblem(_Rows):
    """Which tools the agent calls: a conditional logit over sets of tools.

    The loss is the weighted mean of log e_b(exp z_t) − Σ_j used_tj z_tj. Here z_tj = ⟨θ_j, ψ_t⟩, b
    is the size of the row's set, and e_b is the elementary symmetric polynomial over the tools on
    offer. For b = 1 it is the softmax loss.

    Args:
        context: (T, q) the features ψ of each row, usually with a constant first.
        used: (T, M) sparse, 1 where a row called a tool. A row may stand for several sets of one
            size: an entry is then the share of them that hold the tool.
        weights: (T,) each row's weight, at least 0. Equal by default.
        offers: (n_offers, M) 0/1, each distinct list of tools on offer. By default all tools.
        offer: (T,) each row's row of ``offers``.
        references: How many further tools, never called, have a score fixed at 0: one count, or one
            for each offer. They anchor the scale, as softmax ignores a common shift.
        budget: Normalise over all sets of up to this size, in place of those of size b.
        tasks: (T,) codes of rows that are not independent. Resampling and standard errors keep them
            together; the loss ignores them.
    """

    context: Floats
    used: csr_array
    weights: Floats | None = None
    offers: csr_array | None = None
    offer: Ints | None = None
    references: int | Ints = 0
    budget: int | None = None
    tasks: Ints | None = None

    def __post_init__(self) -> None:
        self._check()
        if (self.offers is None) != (self.offer is None):
            raise SacError("Give offers and offer together: the lists, and each row's list.")
        self._check_sizes()
        if self.offers is not None:
            self._check_offers()
        references = np.asarray(self.references)
        n_offers = 1 if self.offers is None else self.offers.shape[0]
        if references.shape not in ((), (n_offers,)) or (references != abs(references) // 1).any():
            raise SacError("references must be a count of at least 0, or one count for each offer.")

    @property
    def sizes(self) -> Ints:
        """(T,) the size of each row's set."""
        return np.rint(self._row_sums()).astype(np.int64)

    @property
    def n_offered(self) -> Ints:
        """(n_offers,) tools in each offer, references included; one count without offers."""
        tools = [self.n_tools] if self.offers is None else np.diff(self.offers.indptr)
        return np.add(tools, self.references).astype(np.int64)

    def _row_sums(self) -> Floats:
        return self.used @ np.ones(self.n_tools)

    def _check_sizes(self) -> None:
        sums = self._row_sums()
        if abs(sums - np.rint(sums)).max() > 1e-6:
            raise SacError("Each row of used must sum to a whole number, the size of its set.")
        if self.budget is not None and self.budget < round(sums.max()):
            raise SacError(
                f"budget is {self.budget}, but a row calls {sums.max():.0f} tools. Raise it."
            )

    def _check_offers(self) -> None:
        self.offers = offers = _tidy("offers", self.offers)
        self.offer = offer = _plain(np.asarray(self.offer), np.int64)
        if offers.shape[1] != self.n_tools or (offers.data != 1).any():
            raise SacError(f"offers must hold 0 or 1 for each of {self.n_tools} tools.")
        if offer.shape != (self.n_rows,) or not 0 <= offer.min() <= offer.max() < offers.shape[0]:
            raise SacError(
                f"offer must hold a row number of offers for each of {self.n_rows} rows."
            )
        rows = np.repeat(np.arange(self.n_rows), np.diff(self.used.indptr))
        if len(rows) and not (within := offers[offer[rows], self.used.indices]).all():
            at = within.argmin()
            raise SacError(
                f"Row {rows[at]} calls tool {self.used.indices[at]}, which its offer lacks. "
                "Add the tool to that offer."
            )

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
    """Which tools go with success: weighted least squares with fixed effects.

    The loss is half the weighted mean of (y_t − ⟨b, ψ_t⟩ − Σ_j used_tj ⟨θ_j, ψ_t⟩)², with b
    unpenalised.

    Args:
        context: (T, q) the features ψ of each row, usually with a constant first.
        used: (T, M) sparse, 1 where a row called a tool.
        reward: (T,) the outcome y.
        weights: (T,) each row's weight, at least 0. Equal by default.
        effects: Factors, such as task and model, as (T,) codes. Each level gets an unpenalised
            intercept.
        tasks: (T,) codes of rows that are not independent. Resampling and standard errors keep them
            together; the loss ignores them.
        signed: Allow any real numbers in ``used``, such as contrasts.
    """

    context: Floats
    used: csr_array
    reward: Floats
    weights: Floats | None = None
    effects: tuple[Ints, ...] = ()
    tasks: Ints | None = None
    signed: bool = False

    def __post_init__(self) -> None:
        self._check(self.signed)
        self.reward = self._per_row("reward", self.reward)
        self.effects = tuple(self._codes("effects", codes) for codes in self.effects)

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
