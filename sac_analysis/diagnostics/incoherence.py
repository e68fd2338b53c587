"""Incoherence: can a tool that was left out pass for the selected ones?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.arrays import Floats
from sac_analysis.diagnostics.geometry import Geometry, block_norms, unit_blocks
from sac_analysis.status import Status

MOST_MIMICS = 20
LINE = 1 - 1e-9  # an exact copy scores 1, give or take rounding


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


def incoherence(shape: Geometry) -> Incoherence:
    k, q = shape.k, shape.width
    if not k or k == shape.problem.n_tools:
        return Incoherence("not_applicable")
    if shape.singular:
        return Incoherence("undecided", 0.0, np.inf)
    examined = min(int(np.sum(shape.mimicry >= LINE)), MOST_MIMICS)
    worst = np.argsort(-shape.mimicry, kind="stable")[:MOST_MIMICS]
    mimics = [_mimic(shape, place) for place in worst]
    low, high = max(mimic.low for mimic in mimics), mimics[0].high
    mimics = sorted(mimics[: max(examined, 1)], key=lambda mimic: -mimic.low)
    at_fit = np.linalg.norm(
        (shape.regression @ unit_blocks(shape.fit.blocks).ravel()).reshape(-1, q), axis=1
    )
    return Incoherence(
        status="holds" if high < LINE else "fails" if low >= LINE else "undecided",
        low=low,
        high=high,
        at_fit=float(at_fit.max()),
        tools=tuple(mimic.tool for mimic in mimics[:examined]),
        mimics=tuple(mimics),
    )


def _mimic(shape: Geometry, place: int) -> Mimic:
    q, high = shape.width, float(shape.mimicry[place])
    row = shape.regression[place * q : (place + 1) * q]
    weights = block_norms(row, q)[0]
    order = np.argsort(-weights, kind="stable")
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
