"""An episode's steps as set-valued actions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.incidence import combined, indicator, row_hashes, row_of_entries
from sac_analysis.features.usage import Usage

HISTORY_TOOLS = 8  # the busiest tools get a history column each; the others share one


@dataclass(frozen=True, eq=False)
class Steps:
    """A row stands for one episode's distinct sets of one size (and, if asked, one history)."""

    episode: Ints  # (T,)
    count: Ints  # (T,) how many sets the row stands for
    used: csr_array  # (T, M) the share of them that hold each tool
    history: Floats  # (T, h); h is 0 unless asked for


def build_steps(usage: Usage, history: bool = False) -> Steps:
    """A set that an episode repeats counts once. Off-catalog calls are left out."""
    sets, episode, failed = _sets(usage)
    hashes, size = row_hashes(sets), np.diff(sets.indptr)
    distinct = np.flatnonzero(~pd.Index(combined(hashes, episode)).duplicated())
    # With history no two steps share a context, so none are merged.
    key = distinct if history else episode[distinct].astype(np.int64) << 32 | size[distinct]
    row = pd.factorize(key)[0]
    count = np.bincount(row)
    member = np.empty(len(count), dtype=np.int64)
    member[row] = distinct
    totals = indicator(row, distinct, (len(count), len(size))) @ sets
    used = csr_array(diags_array(1 / count, shape=(len(count),) * 2) @ totals)
    used.sort_indices()
    past = _history(sets, episode, failed)[member] if history else np.zeros((len(count), 0))
    return Steps(episode[member], count, used, past)


def _sets(usage: Usage) -> tuple[csr_array, Ints, Floats]:
    """Each step's tools, its episode, and whether one of its calls failed."""
    calls = usage.log.calls
    known = calls["tool"].to_numpy() < usage.n_tools
    episode, step, tool, error = (
        calls[name].to_numpy()[known] for name in ("episode", "step", "tool", "error")
    )
    starts = (np.diff(episode, prepend=-1) != 0) | (np.diff(step, prepend=-1) != 0)
    row, n_steps = np.cumsum(starts, dtype=np.int32) - 1, int(starts.sum())
    failed = np.zeros(n_steps, dtype=np.float32)
    failed[row[error == 1]] = 1
    return indicator(row, tool, (n_steps, usage.n_tools)), episode[starts], failed


def _history(sets: csr_array, episode: Ints, failed: Floats) -> Floats:
    """The previous step's tools and whether it failed; all 0 at an episode's first step."""
    busiest = np.argsort(-sets.sum(axis=0), kind="stable")[:HISTORY_TOOLS]
    column = np.full(sets.shape[1], len(busiest))
    column[busiest] = np.arange(len(busiest))
    own = np.zeros((len(episode), len(busiest) + 2), dtype=np.float32)
    own[row_of_entries(sets), column[sets.indices]] = 1
    own[:, -1] = failed
    return np.roll(own, 1, axis=0) * (np.diff(episode, prepend=-1) == 0)[:, None]
