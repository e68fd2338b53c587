"""The fit that shrinks each tool and then each server, at the level of the noise."""

from __future__ import annotations

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import Problem
from sac_analysis.features.usage import membership
from sac_analysis.intervals import LEVEL
from sac_analysis.selection.noise import gradient_draws, relaxed, theoretical_lam
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.grouped import fit_grouped
from sac_analysis.solver.path import fit_at

_HALVINGS = 10


def fit_servers(problem: Problem, servers: Ints, seed: int = 0) -> Fit:
    """Both penalties at twice the level at which noise alone lets in no server, 19 times in 20."""
    plain = theoretical_lam(problem, seed)
    draws = gradient_draws(problem, relaxed(problem, fit_at(problem, plain / 2)), seed)
    levels = [entry_levels(np.linalg.norm(batch, axis=2), servers) for batch in draws]
    # No server enters later than its strongest tool would at half the plain λ.
    lam = max(2 * float(np.quantile(np.concatenate(levels), 1 - LEVEL)), plain / 2)
    return fit_grouped(problem, servers, lam, lam)


def entry_levels(norms: Floats, servers: Ints) -> Floats:
    """(n,) the λ at which a first server enters, for (n, M) lengths of gradient blocks.

    A server enters once its tools' excess over λ is itself longer than λ.
    """
    high = norms.max(axis=1)
    low = high / 2
    near = np.flatnonzero((norms > low[:, None]).any(axis=0))
    norms = norms[:, near]
    member = membership(servers[near], servers.max() + 1).T
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        excess = np.maximum(norms - middle[:, None], 0) ** 2 @ member
        enters = excess.max(axis=1) > middle**2
        low, high = np.where(enters, middle, low), np.where(enters, high, middle)
    return high
