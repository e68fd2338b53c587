"""Sparse 0/1 matrices, such as which episode called which tool."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Ints


def indicator(rows: Ints, columns: Ints, shape: tuple[int, int]) -> csr_array:
    """A 0/1 matrix with a 1 at each (row, column), however often it is named."""
    matrix = csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape=shape)
    return matrix.astype(np.float64)


def membership(group: Ints, n_groups: int | None = None) -> csr_array:
    """(groups, items) 0/1, which sums the rows of whatever it multiplies by group."""
    n_groups = int(group.max()) + 1 if n_groups is None else n_groups
    return indicator(group, np.arange(len(group)), (n_groups, len(group)))


def largest_first(amounts: np.ndarray, most: int | None = None) -> Ints:
    """The places of the amounts above 0, with ties in their own order."""
    return np.argsort(-amounts, kind="stable")[: np.count_nonzero(amounts > 0)][:most]


def row_of_entries(matrix: csr_array) -> Ints:
    """The row of each stored entry, to go with ``matrix.indices``."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def row_hashes(matrix: csr_array) -> np.ndarray:
    """Equal for rows with the same columns, and otherwise different but for a 2⁻⁶⁴ chance."""
    keys = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    totals = np.zeros(matrix.nnz + 1, dtype=np.uint64)
    np.cumsum(keys[matrix.indices], out=totals[1:])
    return np.diff(totals[matrix.indptr])


def combined(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """One hash a row from several integer columns."""
    key = pd.util.hash_array(first)
    for column in others:
        key = pd.util.hash_array(key + column.astype(np.uint64))
    return key
