"""Beliefs over kinds of task, their errors, and the contexts that they give."""

from __future__ import annotations

import numpy as np
from scipy.linalg import helmert

from sac_analysis.arrays import Floats

_CONCENTRATION = 0.2  # of the Dirichlet: most beliefs lean clearly towards one kind


def draw_beliefs(n: int, kinds: int, rng: np.random.Generator) -> Floats:
    """(n, kinds) rows that sum to 1."""
    return rng.dirichlet(np.full(kinds, _CONCENTRATION), n)


def contexts(beliefs: Floats) -> Floats:
    """(n, kinds) a constant, then contrasts with unit variance under `draw_beliefs`."""
    kinds = beliefs.shape[1]
    contrasts = beliefs @ helmert(kinds).T * np.sqrt(kinds * (kinds * _CONCENTRATION + 1))
    return np.column_stack([np.ones(len(beliefs)), contrasts])
