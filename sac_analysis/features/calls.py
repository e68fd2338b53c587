"""A log's calls as arrays, with what follows each in its own conversation."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.incidence import combined
from sac_analysis.logs.log import Log


class Calls:
    """Every array has an entry for each row of ``log.calls``."""

    def __init__(self, log: Log) -> None:
        self.log, calls = log, log.calls
        self.episode, self.step, self.tool = (
            calls[name].to_numpy() for name in ("episode", "step", "tool")
        )
        self.failed: Bools = calls["error"].to_numpy() == 1
        self.declined: Bools = calls["declined"].to_numpy(dtype=bool)

    def __len__(self) -> int:
        return len(self.tool)

    @cached_property
    def size(self) -> Floats:
        """Of the result, in characters; NaN where unknown."""
        if "result_size" not in self.log.calls:
            return np.full(len(self), np.nan)
        return self.log.calls["result_size"].to_numpy(dtype=float)

    @cached_property
    def thread(self) -> Ints:
        """A number for each conversation: an episode's main one, or a sub-agent's."""
        return self.threads(self.log.calls)

    def threads(self, events: pd.DataFrame) -> Ints:
        """The same numbers for the rows of another table; -1 for a sub-agent without calls."""
        episode = events["episode"].to_numpy().astype(np.int64)
        if "thread" not in events:
            return episode
        own = (events["thread"] != "").to_numpy()
        if not own.any():
            return episode
        place = self._sub_agents.get_indexer(self._sub_agent_keys(events[own]))
        episode[own] = np.where(place < 0, -1, len(self.log.episodes) + place)
        return episode

    @cached_property
    def _sub_agents(self) -> pd.Index:
        calls = self.log.calls
        if "thread" not in calls:
            return pd.Index([], dtype=np.uint64)
        return pd.Index(pd.unique(self._sub_agent_keys(calls[calls["thread"] != ""])))

    @staticmethod
    def _sub_agent_keys(events: pd.DataFrame) -> np.ndarray:
        names = pd.util.hash_pandas_object(events["thread"], index=False).to_numpy()
        return combined(names, events["episode"].to_numpy())

    def following(self, rows: Ints, same_tool: bool = False) -> Ints:
        """For these calls, the first call of a later step in the same thread; -1 if none."""
        hit = np.bincount(self.episode[rows], minlength=len(self.log.episodes)) > 0
        near = np.flatnonzero(hit[self.episode])

        def group(which: Ints) -> Ints:
            return self.thread[which] * len(self.log.tools) + self.tool[which] * same_tool

        place = first_after(group(near), self.step[near], group(rows), self.step[rows])
        return np.where(place < 0, -1, near[place])

    @cached_property
    def _arguments(self) -> pa.ListArray:
        column = pa.array(self.log.calls["arguments"])
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column

    @cached_property
    def has_arguments(self) -> Bools:
        if "arguments" not in self.log.calls:
            return np.zeros(len(self), dtype=bool)
        return self.log.calls["arguments"].notna().to_numpy()

    def arguments(self, rows: Ints) -> pd.DataFrame:
        """An argument a row: call (its place in ``rows``), name, and a hash of name and value."""
        lists = self._arguments.take(rows)
        items, call = lists.flatten(), lists.value_parent_indices().to_numpy()
        name = pd.Series(items.field("name").dictionary_encode().to_pandas())
        named = pd.util.hash_pandas_object(name, index=False).to_numpy()
        value = combined(named, items.field("hash").to_numpy())
        return pd.DataFrame({"call": call, "name": name, "hash": value})

    def signatures(self, rows: Ints) -> np.ndarray:
        """Equal for calls of one tool with the same arguments."""
        arguments, sums = self.arguments(rows), np.zeros(len(rows), dtype=np.uint64)
        np.add.at(sums, arguments["call"].to_numpy(), arguments["hash"].to_numpy())
        return combined(sums, self.tool[rows])


def first_after(group: Ints, step: Ints, own_group: Ints, own_step: Ints) -> Ints:
    """For each own (group, step), the first event of that group at a later step; -1 if none."""
    return _neighbour(group, step, own_group, own_step, 0)


def last_until(group: Ints, step: Ints, own_group: Ints, own_step: Ints) -> Ints:
    """As `first_after`, but the last event at that step or an earlier one."""
    return _neighbour(group, step, own_group, own_step, -1)


def _neighbour(group: Ints, step: Ints, own_group: Ints, own_step: Ints, offset: int) -> Ints:
    if not len(group):
        return np.full(len(own_group), -1)
    steps = int(max(step.max(), own_step.max(initial=0))) + 1
    key = group.astype(np.int64) * steps + step
    order = np.argsort(key, kind="stable")
    at = np.searchsorted(key[order], own_group.astype(np.int64) * steps + own_step, side="right")
    found = np.append(order, -1)[at + offset]
    return np.where(group[found] == own_group, found, -1)
