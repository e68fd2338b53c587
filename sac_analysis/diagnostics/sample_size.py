"""The log's length against the theory's, the error bounds, and the features' scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.features.problems import Problem
from sac_analysis.selection.noise import Noise
from sac_analysis.solver.fit import Fit
from sac_analysis.status import Status

TOO_FEW, ENOUGH = 1.0, 3.0  # tasks over k log M; simulated recovery rises between the two
MOST_ROWS = 20_000


@dataclass(frozen=True)
class SampleSize:
    """The bounds use the searched μ, so they are optimistic."""

    status: Status
    tasks_ratio: float = np.nan  # T / (k log M), with T in tasks
    rows_ratio: float = np.nan  # and in the model's own rows
    error_bound: float = np.nan  # on ‖θ̂ − θ‖₂,₂: 4 λ √k / μ
    sum_bound: float = np.nan  # on ‖θ̂ − θ‖₁,₂: 16 λ k / μ
    informative: bool = False  # the first bound is smaller than θ̂ itself
    tasks_for_unit_error: float = np.nan

    def tasks_for(self, error: float) -> float:
        """The tasks that bring the first bound down to ``error``, at the theoretical λ."""
        return self.tasks_for_unit_error / error**2


@dataclass(frozen=True)
class Features:
    largest_norm: float  # of ψ
    scale: float  # sub-Gaussian, the largest along ψ's principal axes


def sample_size(problem: Problem, fit: Fit, mu: float, noise: Noise) -> SampleSize:
    if not (k := len(fit.support)):
        return SampleSize("not_applicable")
    unit = k * np.log(max(problem.n_tools, 2))
    ratio, per_lam = noise.tasks / unit, 4 * np.sqrt(k) / mu if mu else np.inf
    # The theorem needs λ to be at least the theoretical one.
    error_bound = float(per_lam * max(fit.lam, noise.lam))
    return SampleSize(
        status="holds" if ratio >= ENOUGH else "fails" if ratio < TOO_FEW else "undecided",
        tasks_ratio=float(ratio),
        rows_ratio=float(problem.n_rows / unit),
        error_bound=error_bound,
        sum_bound=float(4 * np.sqrt(k) * error_bound),
        informative=bool(error_bound < np.linalg.norm(fit.blocks)),
        tasks_for_unit_error=float(noise.tasks * (float(per_lam) * noise.lam) ** 2),
    )


def features(problem: Problem) -> Features:
    context = problem.context
    largest = np.sqrt(np.einsum("ta,ta->t", context, context).max())
    some = context[:: 1 + len(context) // MOST_ROWS]
    some = some - some.mean(axis=0)
    along = some @ np.linalg.eigh(some.T @ some)[1]
    # Each even moment of a sub-Gaussian variable is at most that of a normal one of its scale.
    normal_moments = {2: 1, 4: 3, 6: 15, 8: 105}
    scales = [(np.mean(along**p, axis=0).max() / m) ** (1 / p) for p, m in normal_moments.items()]
    return Features(float(largest), float(max(scales)))
