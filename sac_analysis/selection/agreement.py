"""How far the lists from two disjoint samples of tasks agree, for a list of each size.

A sample's ranking is held as *places*: for each of L tools, its position from 0, or L where the
sample never called it. The sample's list of k is the tools whose place is under k.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.selection.resample import each, halves

RESAMPLES = 25  # of each kind
LEFT_OUT = 0.1  # the share of tasks that the jackknife leaves out
MOST_WORK = 100_000_000  # numbers that one resample may touch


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


def index_error(calls: csr_array, size: int, most_pairs: int, seed: int) -> Floats:
    """(L + 1,) the index's standard error, from resampling the rows of (tasks, L) ``calls``.

    Resamples rank by calls, which moves with the tasks as the order of entry does. A bootstrap
    repeats tasks, so it is too calm about rare tools; a jackknife is too calm about near ties.
    Even the larger of their errors falls short at a length chosen on the same tasks, so the two
    variances are added.
    """
    n_tasks, rng = calls.shape[0], np.random.default_rng(seed)
    work = 2 * (calls.nnz + 40 * sum(calls.shape))
    pairs = int(np.clip(MOST_WORK // work, 1, most_pairs))
    member = np.zeros((2 * pairs, n_tasks))
    for pair in member.reshape(pairs, 2, n_tasks):
        for row, half in zip(pair, halves(np.arange(n_tasks), rng), strict=True):
            row[half[:size]] = 1
    left_out = int(np.ceil(LEFT_OUT * n_tasks))
    kinds = [0] * RESAMPLES + [left_out] * RESAMPLES
    indices = each(partial(_resampled_index, calls, member), kinds, seed, "Resampling tasks")
    bootstrap, jackknife = np.reshape(indices, (2, RESAMPLES, -1)).std(axis=1, ddof=1)
    return np.hypot(bootstrap, jackknife * np.sqrt(n_tasks / left_out - 1))


def _resampled_index(
    calls: csr_array, member: Floats, left_out: int, rng: np.random.Generator
) -> Floats:
    """With so many tasks left out or, if none, with all drawn again with replacement."""
    n_tasks = calls.shape[0]
    if left_out:
        totals = (member * (rng.permutation(n_tasks) >= left_out)) @ calls
    else:
        totals = member @ calls[rng.integers(n_tasks, size=n_tasks)]
    return np.nan_to_num(agreement(places_by_calls(totals)).index, nan=1.0)
