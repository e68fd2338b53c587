"""Adding episodes to others: which are the same, which have grown, and which only share an id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Ints
from sac_analysis.logs.store.contents import (
    NO_ARGUMENTS,
    Contents,
    concatenate,
    distinct,
    running_hash,
)
from sac_analysis.words import count, listing

Field = tuple[str, str]  # a table of `Contents`, and a column
_FIELDS = ("task_id", "task_text", "reward", "time", "offer")


@dataclass
class Tally:
    """What became of the episodes that were added to the first part's."""

    added: int = 0
    replaced: int = 0  # grown, or with a new outcome or other detail
    unchanged: int = 0
    same_id: int = 0  # of those added, the ones that share an id with another episode


def merge(parts: Sequence[Contents]) -> tuple[Contents, Tally]:
    """Each episode once, in the place where it first stood."""
    whole = concatenate(parts)
    ends = np.cumsum([len(part.episodes) for part in parts])
    if len(parts) == 1 or (ids := _identities(whole.episodes)).is_unique:
        return whole, Tally(added=int(ends[-1] - ends[0]))
    merger = _Merger(distinct(whole), ids)
    for start, end in pairwise(ends):
        merger.add(np.arange(start, end))
    return merger.result(), merger.tally


def _identities(episodes: pd.DataFrame) -> pd.Series:
    """Each episode's id, or for a copy that of its original."""
    ids = episodes["id"]
    if "origin" not in episodes:
        return ids
    return ids.groupby(episodes["origin"]).transform("first").where(episodes["origin"] != "", ids)


class _Merger:
    def __init__(self, whole: Contents, ids: pd.Series) -> None:
        self.whole, self.tally = whole, Tally()
        episodes, calls, starts = whole.episodes, whole.calls, whole.starts()
        self.ids = pd.factorize(ids)[0]
        self.repeats = ids.duplicated().to_numpy()
        self.stands = np.ones(len(episodes), dtype=bool)
        self.reused: list[int] = []
        self.scanned = episodes["scanned"].to_numpy().copy()
        # Each field as numbers, -1 where unknown, and the row from which an episode takes it.
        fields: dict[Field, pd.Series] = {("episodes", name): episodes[name] for name in _FIELDS}
        fields |= {("labels", name): column for name, column in whole.labels.items()}
        fields |= {("numbers", name): column for name, column in whole.numbers.items()}
        self.values = {name: _codes(column) for name, column in fields.items()}
        self.source = {name: np.arange(len(episodes)) for name in fields}
        self.calls_source = np.arange(len(episodes))
        self.starts, self.lengths = starts[:-1], np.diff(starts)
        self.hashes = running_hash(_placed_tools(whole))
        self.details = np.zeros(len(episodes), dtype=np.int64)
        for name in ("error", "latency_ms", "cost"):
            self.details += np.bincount(calls["episode"][calls[name].notna()], None, len(episodes))

    def add(self, rows: Ints) -> None:
        if not self.repeats[rows].any():
            self.tally.added += len(rows)
            return
        pairs = self._pairs(rows)
        shared = pairs["new"].unique()
        old, new = self._matches(pairs["old"].to_numpy(), pairs["new"].to_numpy())
        if len(new) < len(shared) / 2:
            # This file counts from 1 again, so a likeness is chance unless the times agree too.
            dated = np.minimum(*self._both(("episodes", "time"), old, new)) >= 0
            old, new = old[dated], new[dated]
        n_changed = int(self._absorb(old, new).sum())
        self.stands[new] = False
        self.reused += np.setdiff1d(shared, new).tolist()
        self.tally.added += len(rows) - len(new)
        self.tally.replaced += n_changed
        self.tally.unchanged += len(new) - n_changed
        self.tally.same_id = len(self.reused)

    def result(self) -> Contents:
        whole, rows = self.whole, np.flatnonzero(self.stands)

        def gathered(table: pd.DataFrame, kind: str) -> pd.DataFrame:
            picked = {}
            for name, column in table.items():
                source = self.source.get((kind, name))
                picked[name] = column.array.take(rows if source is None else source[rows])
            return pd.DataFrame(picked, index=pd.RangeIndex(len(rows)))

        merged = replace(
            whole,
            episodes=gathered(whole.episodes.assign(scanned=self.scanned), "episodes"),
            labels=gathered(whole.labels, "labels"),
            numbers=gathered(whole.numbers, "numbers"),
            calls=whole.calls_of(self.calls_source[rows]),
        )
        if not self.reused:
            return merged
        examples = listing(whole.episodes["id"].take(self.reused[:3]).tolist())
        return merged.noting(
            f"{count(len(self.reused), 'episode')} had the id of a different, earlier episode "
            f"(such as {examples}). Both were kept."
        )

    def _pairs(self, rows: Ints) -> pd.DataFrame:
        earlier = np.flatnonzero(self.stands[: rows[0]])
        old = pd.DataFrame({"id": self.ids[earlier], "old": earlier})
        return pd.DataFrame({"id": self.ids[rows], "new": rows}).merge(old, on="id")

    def _matches(self, old: Ints, new: Ints) -> tuple[Ints, Ints]:
        """The pairs that are one episode: one's calls start the other's, and no fact differs."""
        stored = self.calls_source[old]
        common = np.minimum(self.lengths[stored], self.lengths[new])
        same = self._hash(stored, common) == self._hash(new, common)
        tabular = self.whole.episodes["tabular"].to_numpy()[new]
        differences = np.abs(self.lengths[stored] - self.lengths[new])
        for name in self.values:
            before, after = self._both(name, old, new)
            clash = (before != after) & (before >= 0) & (after >= 0)
            differences += clash
            if name[0] == "episodes" and name[1] in ("task_id", "task_text", "time"):
                same &= ~clash
            elif name[0] == "labels":  # A transcript's labels can change as it grows.
                same &= ~(clash & tabular)
        pairs = pd.DataFrame({"old": old, "new": new, "differences": differences})[same]
        pairs = pairs.sort_values(["differences", "old"], ascending=[True, False])
        pairs = pairs.drop_duplicates("new").drop_duplicates("old")
        return pairs["old"].to_numpy(), pairs["new"].to_numpy()

    def _absorb(self, old: Ints, new: Ints) -> Bools:
        """Let the stored episodes take what is new. Says which of them changed."""
        stored = self.calls_source[old]
        growth = self.lengths[new] - self.lengths[stored]
        changed = (growth > 0) | (growth == 0) & (self.details[new] > self.details[stored])
        self.calls_source[old[changed]] = new[changed]
        self.scanned[old] = _scanned(self.scanned[old], self.scanned[new], growth)
        for name in self.values:
            before, after = self._both(name, old, new)
            takes = (after >= 0) & (after != before) & ((growth >= 0) | (before < 0))
            self.source[name][old[takes]] = new[takes]
            changed |= takes
        return changed

    def _both(self, name: Field, old: Ints, new: Ints) -> tuple[Ints, Ints]:
        return self.values[name][self.source[name][old]], self.values[name][new]

    def _hash(self, rows: Ints, lengths: Ints) -> np.ndarray:
        return self.hashes[self.starts[rows] + lengths] - self.hashes[self.starts[rows]]


def _placed_tools(whole: Contents) -> Ints:
    """One number for each call's tool and its place in the episode."""
    keys = np.arange(len(whole.calls))
    keys -= whole.starts()[whole.calls["episode"]]
    keys <<= 32
    keys |= pd.factorize(whole.names["id"])[0][whole.calls["name"]]
    return keys


def _scanned(old: Ints, new: Ints, growth: Ints) -> Ints:
    """A second reading counts as a new search only if it had arguments, and all of the calls."""
    return np.where((growth < 0) | (new == NO_ARGUMENTS), old, new)


def _codes(column: pd.Series) -> Ints:
    unknown = column < 0 if column.name == "offer" and column.dtype.kind == "i" else column == ""
    return np.where(unknown, -1, pd.factorize(column)[0])
