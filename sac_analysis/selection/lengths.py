"""How long a list must be, down some order of tools, to hold a tool or an episode's tools."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.usage import Usage


def list_lengths(usage: Usage, order: Ints, free: Ints | None = None) -> Floats:
    """(M,) from 1 down the order; 0 for ``free`` tools and built-ins; infinite for the rest."""
    lengths = np.full(usage.n_tools, np.inf)
    lengths[order] = np.arange(1, len(order) + 1)
    lengths[usage.builtin] = 0
    if free is not None:
        lengths[free] = 0
    return lengths


def longest(lengths: Floats, used: csr_array) -> Floats:
    """The greatest length among each row's tools. Every row must have one."""
    return np.maximum.reduceat(lengths[used.indices], used.indptr[:-1])
