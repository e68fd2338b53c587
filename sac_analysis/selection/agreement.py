"""How far the lists from two disjoint samples of tasks agree, for a list of each size.

A sample's ranking is held as *places*: for each of L tools, its position from 0, or L where the
sample never called it. The sample's list of k is the tools whose place is under k.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.selection.resample import halves

BOOTSTRAPS = 40
MOST_WORK = 200_000_000  # numbers that one bootstrap may touch


@dataclass(frozen=True, eq=False)
class Agreement:
    """Entry k of each array is for a list of k."""

    overlap: Floats  # the share of one sample's list that is in the other's
    index: Floats  # Nogueira's; NaN where every sample selects all tools or none


def agreement(places: Ints) -> Agreement:
    """From (2 × pairs, L) places, with the two samples of a pair in adjacent rows."""
    first, second = places[0::2], places[1::2]
    selected, shared = _mean_size(places), _mean_size(np.maximum(first, second))
    called = _mean_size(np.minimum(first, second))[-1]
    # An indicator's unbiased variance over a pair is ½ where the two differ, so the variances
    # sum to ``selected - shared``.
    by_chance = selected * (1 - selected / called)
    index = 1 - (selected - shared) / np.where(by_chance > 1e-9, by_chance, np.nan)
    return Agreement(np.divide(shared, selected, np.ones_like(shared), where=selected > 0), index)


def _mean_size(places: Ints) -> Floats:
    """(L + 1,) the mean number of places in a row that are under each k."""
    n_rows, n_tools = places.shape
    counts = np.bincount(places.ravel(), minlength=n_tools)[:n_tools]
    return np.append(0, np.cumsum(counts)) / n_rows


def places_by_calls(calls: Floats) -> Ints:
    """Places from (..., L) weighted counts of calls: most called first, ties in catalog order."""
    n_tools = calls.shape[-1]
    places = np.empty(calls.shape, dtype=np.int32)
    order = np.argsort(-calls.round(9), axis=-1, kind="stable")
    np.put_along_axis(places, order, np.arange(n_tools), axis=-1)
    places[calls <= 0] = n_tools
    return places


def bootstrap_index(
    calls: csr_array, size: int, most_pairs: int, _: int, rng: np.random.Generator
) -> Floats:
    """The index on one bootstrap of the rows of (tasks, L) ``calls``, ranking by frequency."""
    n_tasks, n_tools = calls.shape
    work = 2 * (calls.nnz + 40 * (n_tasks + n_tools))
    drawn = rng.integers(n_tasks, size=n_tasks)
    copies = [
        np.bincount(half[:size], minlength=n_tasks)
        for _ in range(int(np.clip(MOST_WORK // work, 1, most_pairs)))
        for half in halves(drawn, rng)
    ]
    return agreement(places_by_calls(np.array(copies, dtype=float) @ calls)).index
