"""Mutual incoherence (the irrepresentable condition), and the stability of the Hessian.

Incoherence fails where a tool outside the support is so well explained by the selected ones that
the lasso cannot tell them apart. The Hessian's stability (Lemma 2) says whether the measured value
would carry over to other data.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.arrays import Floats
from sac_analysis.diagnostics.conditions.geometry import Geometry, block_norms, unit_blocks
from sac_analysis.selection.resample import halves
from sac_analysis.solver.evaluate import hessian
from sac_analysis.words import Status

MOST_MIMICS = 20
LIMIT = 1 - 1e-9  # an exact copy scores 1, give or take rounding

HALVES = 12  # half-samples that the Hessian is compared on
MOST_OUTSIDE = 20  # the tools nearest to the support
FEWEST_TASKS = 4  # to draw half-samples from


@dataclass(frozen=True)
class Mimic:
    """A tool outside the support, and the selected tools that together resemble it."""

    tool: int
    low: float
    high: float
    like: tuple[int, ...]  # the heaviest first
    instead: bool  # it is called where they are not, rather than along with them


@dataclass(frozen=True)
class Incoherence:
    """The worst norm of H_jS H_SS⁻¹ lies from ``low`` to ``high``. It should be under 1."""

    status: Status
    low: float = np.nan
    high: float = np.nan
    at_fit: float = np.nan  # in the fitted directions alone
    error: float = np.nan  # its standard error over tasks, where that was measured
    tools: tuple[int, ...] = ()  # to blame
    mimics: tuple[Mimic, ...] = ()  # the worst first; the closest one where the condition holds

    @property
    def borderline(self) -> bool:
        """The limit of 1 is within two standard errors."""
        return self.high + 2 * self.error >= 1


def incoherence(shape: Geometry) -> Incoherence:
    k, q = shape.k, shape.width
    if not k or k == shape.problem.n_tools:
        return Incoherence("not_applicable")
    if shape.singular:
        return Incoherence("undecided", 0.0, np.inf)
    examined = min(int(np.sum(shape.irrepresentability >= LIMIT)), MOST_MIMICS)
    worst = np.argsort(-shape.irrepresentability, kind="stable")[:MOST_MIMICS]
    mimics = [_mimic(shape, place) for place in worst]
    low, high = max(mimic.low for mimic in mimics), mimics[0].high
    mimics = sorted(mimics[: max(examined, 1)], key=lambda mimic: -mimic.low)
    at_fit = np.linalg.norm(
        (shape.regression @ unit_blocks(shape.fit.blocks).ravel()).reshape(-1, q), axis=1
    )
    return Incoherence(
        status="holds" if high < LIMIT else "fails" if low >= LIMIT else "undecided",
        low=low,
        high=high,
        at_fit=float(at_fit.max()),
        tools=tuple(mimic.tool for mimic in mimics[:examined]),
        mimics=tuple(mimics),
    )


def _mimic(shape: Geometry, place: int) -> Mimic:
    q, high = shape.width, float(shape.irrepresentability[place])
    row = shape.regression[place * q : (place + 1) * q]
    weights = block_norms(row, q)[0]
    order = np.argsort(-weights.round(9), kind="stable")  # Rounding error must not break ties.
    against = shape.matrix[(shape.k + place) * q, q * order] < 0
    like = shape.tools[order[(weights[order] >= weights.max() / 2) & (against == against[0])]]
    low = high if q == 1 else min(float(np.linalg.norm(row @ worst_directions(row))), high)
    return Mimic(
        int(shape.tools[shape.k + place]), low, high, tuple(like.tolist()), bool(against[0])
    )


def worst_directions(row: Floats) -> Floats:
    """(k q,) unit blocks u that make ‖A_j u‖ large, by alternating maximisation."""
    q = len(row)
    random = np.random.default_rng(0).standard_normal((8, q))
    outer = np.vstack([np.linalg.svd(row, full_matrices=False)[0].T, random])
    for _ in range(40):
        inner = unit_blocks((outer @ row).reshape(len(outer), -1, q)).reshape(len(outer), -1)
        outer = inner @ row.T
    return inner[np.argmax(np.linalg.norm(outer, axis=1))]


@dataclass(frozen=True)
class HessianStability:
    status: Status
    eta: float = np.nan  # the median distance of a half-sample's Hessian from the whole log's
    allowed: float = np.nan  # (α/4) κ/(1 + κ), under which incoherence is sure to carry over
    incoherence_error: float = np.nan
    tools: tuple[int, ...] = ()  # the one whose row moves most


def hessian_stability(shape: Geometry, found: Incoherence, seed: int) -> HessianStability:
    """Estimate the Hessian's sampling error by its distance from that of random half-samples."""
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
    most_variable = () if status == "holds" else (int(tools[np.mean(distances, axis=0).argmax()]),)
    error = float(np.sqrt(np.mean(np.square(shifts))))
    return HessianStability(status, float(np.median(largest)), allowed, error, most_variable)
