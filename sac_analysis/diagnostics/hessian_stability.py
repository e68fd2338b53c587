"""How far the Hessian, and incoherence with it, moves between half-samples of the tasks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.diagnostics.geometry import Geometry, block_norms, unit_blocks
from sac_analysis.diagnostics.incoherence import Incoherence, worst_directions
from sac_analysis.selection.resample import halves
from sac_analysis.solver.evaluate import hessian
from sac_analysis.status import Status

HALVES = 12
MOST_OUTSIDE = 20  # the tools nearest to the support
FEWEST_TASKS = 4


@dataclass(frozen=True)
class HessianStability:
    status: Status
    eta: float = np.nan  # the median distance of a half-sample's Hessian from the whole log's
    allowed: float = np.nan  # (α/4) κ/(1 + κ), under which incoherence is sure to carry over
    incoherence_error: float = np.nan
    tools: tuple[int, ...] = ()  # the one whose row moves most


def hessian_stability(shape: Geometry, found: Incoherence, seed: int) -> HessianStability:
    """A half differs from the whole about as much as the whole differs from the truth."""
    if not found.mimics or shape.n_tasks < FEWEST_TASKS:
        return HessianStability("not_applicable")
    problem, q, n = shape.problem, shape.width, shape.k * shape.width
    tools, task = shape.tools[: shape.k + MOST_OUTSIDE], problem.clusters
    whole, rng = shape.matrix[: len(tools) * q, :n], np.random.default_rng(seed)
    # To first order, the worst row A_j u moves by (δH_jS − A_j δH_SS) H_SS⁻¹ u.
    row = shape.regression[:q]
    worst = worst_directions(row)
    outer, inner = unit_blocks(row @ worst), shape.inverse @ worst
    distances, shifts = [], []
    for _ in range(HALVES):
        half = np.isin(task, halves(np.arange(shape.n_tasks), rng)[0])
        change = hessian(problem.take(np.flatnonzero(half)), shape.fit, tools) - whole
        distances.append(block_norms(change, q).sum(axis=1))
        shifts.append(outer @ (change[n : n + q] - row @ change[:n]) @ inner)
    kappa = 1 / np.linalg.eigvalsh(shape.inverse)[-1]
    allowed = float(max(1 - found.high, 0) / 4 * kappa / (1 + kappa))
    largest = np.max(distances, axis=1)
    status: Status = (
        "holds" if largest.max() <= allowed else "fails" if largest.min() > allowed else "undecided"
    )
    restless = () if status == "holds" else (int(tools[np.mean(distances, axis=0).argmax()]),)
    error = float(np.sqrt(np.mean(np.square(shifts))))
    return HessianStability(status, float(np.median(largest)), allowed, error, restless)
