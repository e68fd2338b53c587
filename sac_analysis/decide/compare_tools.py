"""Which tools' use differs between two sides."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import chdtri

from sac_analysis.decide.sides import Side
from sac_analysis.diagnostics.shares import likelihood_ratio
from sac_analysis.features.usage import indicator
from sac_analysis.intervals import LEVEL


def moved_tools(a: Side, b: Side, is_paired: bool) -> pd.DataFrame:
    """A row for each name that either side called, off-catalog ones too; clear changes first.

    Columns: id; a and b, the shares of episodes that call it, tasks weighed equally; and clear,
    whether the change stands after allowing for the number of tools.
    """
    ids = pd.Index(pd.concat([side.usage.log.tools["id"] for side in (a, b)]).unique())
    first, second = _use_by_task(a, ids), _use_by_task(b, ids)
    (hits_a, n_a), (hits_b, n_b) = ((use.sum(axis=0), use.shape[0]) for use in (first, second))
    if is_paired:  # McNemar's statistic, for shares of runs as well as 0 and 1
        evidence = (hits_b - hits_a) ** 2 / np.maximum(((second - first) ** 2).sum(axis=0), 1e-12)
    else:
        evidence = likelihood_ratio(hits_a, n_a, hits_b, n_b)
    called = hits_a + hits_b > 0
    clear = evidence > chdtri(1, LEVEL / max(called.sum(), 1))
    table = pd.DataFrame({"id": ids, "a": hits_a / n_a, "b": hits_b / n_b, "clear": clear})[called]
    order = np.lexsort((-(table["b"] - table["a"]).abs(), ~table["clear"]))
    return table.iloc[order].reset_index(drop=True)


def _use_by_task(side: Side, ids: pd.Index) -> csr_array:
    """(the side's tasks by key, ids) the share of each task's runs that call each tool."""
    usage, calls = side.usage, side.usage.log.calls
    tool = ids.get_indexer(usage.log.tools["id"])[calls["tool"].to_numpy()]
    used = indicator(calls["episode"].to_numpy(), tool, (usage.n_episodes, len(ids)))
    episodes = np.flatnonzero(side.episodes)
    keys, row = np.unique(side.keys[usage.task[episodes]], return_inverse=True)
    weights = usage.weights(side.episodes)[episodes]
    return csr_array((weights, (row, episodes)), shape=(len(keys), usage.n_episodes)) @ used
