"""Whether two groups of tasks call a tool equally often."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from sac_analysis.arrays import Floats


def likelihood_ratio(hits: Floats, n: ArrayLike, other_hits: Floats, other_n: ArrayLike) -> Floats:
    """G, twice the log-likelihood gained by giving each group a share of its own.

    It is about χ² with one degree of freedom, and unlike a z-score stays so for a rare tool in a
    small group.
    """
    together = _log_likelihood(hits + other_hits, np.add(n, other_n))
    return 2 * (_log_likelihood(hits, n) + _log_likelihood(other_hits, other_n) - together)


def _log_likelihood(hits: Floats, n: ArrayLike) -> Floats:
    misses = np.maximum(np.subtract(n, hits), 0)
    return xlogy(hits, hits) + xlogy(misses, misses) - xlogy(n, n)
