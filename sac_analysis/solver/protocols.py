"""What the solver asks of a loss, a penalty and a method of descent."""

from __future__ import annotations

from typing import Protocol

from sac_analysis.arrays import Floats, Ints


class Loss(Protocol):
    """A smooth convex function of the blocks of a working set of k tools; the others are zero."""

    n_tools: int
    width: int
    tools: Ints  # (k,) the working set, in order of arrival
    moments: Floats  # (q, q) the mean of ψψᵀ
    scale: float  # the size of what is predicted, which sets the size of rounding errors
    reach: float  # how far scores may move before the curvature is out of date

    def admit(self, tools: Ints) -> None:
        """Add to the working set."""

    def gradient(self, blocks: Floats) -> tuple[Floats, Floats]:
        """(k, q) the gradient, and (k,) about the trace of each tool's own Hessian block."""

    def curvature(self, blocks: Floats) -> Floats:
        """(k, q, q) about each tool's own Hessian block."""

    def full_gradient(self) -> Floats:
        """(M, q) every tool's gradient, at the blocks last given to `gradient`."""

    def candidates(self, level: float, batch: int) -> tuple[Ints, Floats]:
        """Tools outside the working set, with their gradients at those same blocks.

        They are all whose gradient is longer than ``level``, if any; then those likely to
        follow, up to ``batch`` in all.
        """

    def baseline(self) -> Floats | None:
        """(q,) the unpenalised coefficients at those same blocks, if the loss has any."""


class Penalty(Protocol):
    """λ times a norm of the blocks."""

    tool_weight: float  # a zero block whose gradient is within this many λ stays zero

    def prox(self, tools: Ints, blocks: Floats, metric: Floats, lam: float) -> Floats:
        """The x that minimises ½ Σ_j metric_j ‖x_j − blocks_j‖² plus the penalty."""

    def excess(self, tools: Ints, blocks: Floats, gradient: Floats, lam: float) -> Floats:
        """(k,) each block's distance from the condition for an optimum."""


class Descent(Protocol):
    """Minimises a loss plus a penalty over the loss's working set."""

    blocks: Floats  # (k, q) the point reached, which is the last that the loss has seen
    gradient: Floats  # (k, q) the loss's gradient there

    def extend(self, blocks: Floats, gradient: Floats) -> None:
        """Take in the tools that the loss has just admitted."""

    def descend(self, lam: float, tolerance: float) -> float:
        """Move until the worst excess is under ``tolerance`` × λ; return it in units of λ."""
