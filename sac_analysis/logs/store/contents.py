"""A dataset as it is stored: calls by their logged names, with the catalog beside them."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.api.types import union_categoricals
from scipy.sparse import block_diag, csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.catalog.names import arrow

NO_ARGUMENTS = np.iinfo(np.int32).max
_BATCH = 1 << 18


@dataclass(frozen=True, eq=False)
class Contents:
    """Names are matched to the catalog only when a `Log` is built, so a catalog can come later.

    ``episodes``: a Log's columns, where ids may repeat, and
        scanned (how many catalog rows existed when its calls' arguments were searched),
        tabular (it came from a table),
        origin (see `Episode`; only where some source has one).
    ``calls``: a Log's columns, with ``name``, a row of ``names``, in place of ``tool``.
    """

    episodes: pd.DataFrame
    calls: pd.DataFrame
    names: pd.DataFrame  # see `name_table`
    labels: pd.DataFrame
    numbers: pd.DataFrame
    offers: csr_array  # (n_offers, len(names))
    catalog: pd.DataFrame = field(default_factory=catalogs.empty)  # rows are only ever appended
    mentioned: frozenset[str] = frozenset()
    formats: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> Contents:
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))

    def starts(self) -> Ints:
        """Episode ``e`` has the calls from ``starts[e]`` up to ``starts[e + 1]``."""
        episode = self.calls["episode"].to_numpy()
        return np.searchsorted(episode, np.arange(len(self.episodes) + 1, dtype=episode.dtype))

    def calls_of(self, episodes: Ints) -> pd.DataFrame:
        """These episodes' calls, with the episodes numbered from 0 in this order."""
        starts = self.starts()
        lengths = np.diff(starts)[episodes]
        rows = np.repeat(starts[episodes] - (np.cumsum(lengths) - lengths), lengths)
        rows += np.arange(len(rows))
        table = {column: self.calls[column].to_numpy()[rows] for column in self.calls}
        table["episode"] = np.repeat(np.arange(len(episodes), dtype=np.int32), lengths)
        return pd.DataFrame(table, copy=False)

    def take(self, episodes: Ints) -> Contents:
        if np.array_equal(episodes, np.arange(len(self.episodes))):
            return self
        return replace(
            self,
            calls=self.calls_of(episodes),
            episodes=self.episodes.take(episodes).reset_index(drop=True),
            labels=self.labels.take(episodes).reset_index(drop=True),
            numbers=self.numbers.take(episodes).reset_index(drop=True),
        )

    def fingerprint(self) -> str:
        """The same for the same data, once `tidy`, whatever the files were called."""
        digest = hashlib.sha256(repr((sorted(self.mentioned), self.formats)).encode())
        offers = pd.DataFrame(dict(zip("ab", self.offers.nonzero(), strict=True)), dtype=np.int32)
        tables = self.episodes, self.calls, self.names, self.labels, self.numbers, self.catalog
        for table in (*tables, offers):
            digest.update(repr((list(table.columns), len(table))).encode())
            for _, column in table.items():
                for buffer in _buffers(column):
                    digest.update(buffer)
        return digest.hexdigest()


def call_table(
    episode: Ints, step: Ints, name: Ints, error: Floats, latency_ms: Floats, cost: Floats
) -> pd.DataFrame:
    whole = {"episode": episode, "step": step, "name": name}
    return pd.DataFrame(
        {column: values.astype(np.int32, copy=False) for column, values in whole.items()}
        | {"error": error.astype(np.float32, copy=False), "latency_ms": latency_ms, "cost": cost},
        copy=False,
    )


def offer_matrix(offer: Ints, name: Ints, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(offer), dtype=bool), (offer, name)), shape=shape)


def step_numbers(episode: Ints, opens_step: np.ndarray) -> Ints:
    """Steps from 0 within each episode, for calls in order."""
    opens_episode = np.diff(episode, prepend=np.int32(-1)) != 0
    steps = np.cumsum(opens_step | opens_episode, dtype=np.int32)
    return steps - np.maximum.accumulate(np.where(opens_episode, steps, 0))


def concatenate(parts: Sequence[Contents]) -> Contents:
    """All the parts' episodes, one after the other."""
    if len(parts) == 1:
        return parts[0]
    episodes, calls = [], []
    n_episodes = n_names = n_offers = 0
    for part in parts:
        offer = part.episodes["offer"]
        episodes.append(part.episodes.assign(offer=offer.where(offer < 0, offer + n_offers)))
        calls.append(
            part.calls.assign(
                episode=part.calls["episode"] + n_episodes, name=part.calls["name"] + n_names
            )
        )
        n_episodes += len(part.episodes)
        n_names += len(part.names)
        n_offers += part.offers.shape[0]
    return Contents(
        episodes=pd.concat(episodes, ignore_index=True).fillna({"origin": ""}),
        calls=pd.concat(calls, ignore_index=True),
        names=pd.concat([part.names for part in parts], ignore_index=True),
        labels=_all_labels([part.labels for part in parts], n_episodes),
        numbers=pd.concat([part.numbers for part in parts], ignore_index=True),
        offers=csr_array(block_diag([part.offers for part in parts], dtype=bool)),
        catalog=catalogs.joined([part.catalog for part in parts if len(part.catalog)]),
        mentioned=frozenset().union(*(part.mentioned for part in parts)),
        formats=tuple(sorted({name for part in parts for name in part.formats})),
    ).noting(*(note for part in parts for note in part.notes))


def _all_labels(tables: Sequence[pd.DataFrame], n_episodes: int) -> pd.DataFrame:
    """``Model`` in one file and ``model`` in the next are one label."""
    headers: dict[str, str] = {}
    for table in tables:
        for header in table:
            headers.setdefault(header.casefold(), header)
    tables = [table.rename(columns=str.casefold) for table in tables]
    joined = {
        header: union_categoricals([_label(table, key) for table in tables])
        for key, header in headers.items()
    }
    return pd.DataFrame(joined, index=pd.RangeIndex(n_episodes))


def _label(table: pd.DataFrame, column: str) -> pd.Categorical:
    if column in table:
        return table[column].array
    return pd.Categorical.from_codes(np.zeros(len(table), dtype=np.int8), [""])


def tidy(contents: Contents) -> Contents:
    """The one form of this data: episodes in time order, names and offers once each and sorted."""
    order = np.argsort(contents.episodes["time"].to_numpy("datetime64[us]"), kind="stable")
    contents = distinct(contents.take(order))
    labels = {name: _sorted_label(column) for name, column in contents.labels.items()}
    return replace(contents, labels=pd.DataFrame(labels, index=contents.episodes.index))


def _sorted_label(column: pd.Series) -> pd.Series:
    used = np.bincount(column.cat.codes, minlength=len(column.cat.categories)) > 0
    return column.cat.set_categories(column.cat.categories[used].sort_values())


def distinct(contents: Contents) -> Contents:
    """The same episodes, in which equal names, and equal offers, have equal numbers."""
    offer = contents.episodes["offer"].to_numpy()
    in_use = pd.unique(offer[offer >= 0])
    offers, called = contents.offers[in_use].tocoo(), contents.calls["name"].to_numpy()
    used = np.zeros(len(contents.names), dtype=bool)
    used[called] = used[offers.col] = True
    names = contents.names[used].sort_values(list(contents.names.columns))
    is_first = ~names.duplicated().to_numpy()
    name_number = np.zeros(len(used), dtype=np.int32)
    name_number[names.index] = np.cumsum(is_first) - 1
    matrix = offer_matrix(offers.row, name_number[offers.col], (len(in_use), int(is_first.sum())))
    row_number, _ = pd.factorize(np.diff(running_hash(matrix.indices)[matrix.indptr]))
    offer_number = np.full(contents.offers.shape[0] + 1, -1, dtype=np.int32)
    offer_number[in_use] = row_number
    return replace(
        contents,
        names=names[is_first].reset_index(drop=True),
        calls=contents.calls.assign(name=name_number[called]),
        episodes=contents.episodes.assign(offer=offer_number[offer]),
        offers=matrix[np.unique(row_number, return_index=True)[1]],
    )


def running_hash(values: np.ndarray) -> np.ndarray:
    """``result[j] - result[i]`` is a 64-bit hash of the multiset ``values[i:j]``."""
    sums = np.zeros(len(values) + 1, dtype=np.uint64)
    for start in range(0, len(values), _BATCH):  # Hashing makes several copies of its input.
        batch = values[start : start + _BATCH].astype(np.uint64) + np.uint64(1)
        sums[start + 1 : start + 1 + _BATCH] = pd.util.hash_array(batch)
    return np.cumsum(sums, out=sums)


def _buffers(column: pd.Series) -> list[memoryview]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _buffers(column.cat.codes) + _buffers(column.cat.categories.to_series())
    if isinstance(column.dtype, pd.StringDtype):
        texts = arrow(column)
        lengths = pc.binary_length(texts).to_numpy()
        if not lengths.any():
            return []
        _, offsets, data = texts.buffers()
        start = np.frombuffer(offsets, np.int64)[texts.offset]
        return [lengths.data, memoryview(data)[start : start + lengths.sum()]]
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return [column.to_numpy("datetime64[us]").astype(np.int64).data]
    values = np.ascontiguousarray(column.to_numpy())
    if values.dtype.kind == "f":  # NaN has many bit patterns.
        known = ~np.isnan(values)
        return [np.packbits(known).data, values[known].data]
    return [values.data]
