"""Arithmetic on (k, q) tables that hold a block for each of k tools."""

import numpy as np

from sac_analysis.arrays import Floats

TINY = 1e-300  # Added to a divisor that may be 0 where its dividend is.


def norms(blocks: Floats) -> Floats:
    """(k,) the length of each block."""
    return np.sqrt(np.einsum("ja,ja->j", blocks, blocks))


def shrink(blocks: Floats, by: float | Floats) -> Floats:
    """Each block shortened by an amount, down to exactly zero: the tool penalty's proximal map."""
    sizes = norms(blocks)
    return blocks * (np.maximum(sizes - by, 0) / (sizes + TINY))[:, None]
