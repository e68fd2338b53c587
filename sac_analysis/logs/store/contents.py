"""Episodes in memory, as readers make them and a dataset stores them: calls by logged name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals
from scipy.sparse import block_diag, csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.log import TOKENS, no_messages, no_turns
from sac_analysis.logs.records import Unreadable

NO_ARGUMENTS = np.iinfo(np.int32).max
ARGUMENTS = pa.list_(pa.struct([("name", pa.string()), ("hash", pa.uint64())]))
_BATCH = 1 << 18
_TEXT, _TIME = ("str", ""), ("datetime64[us, UTC]", pd.NaT)
_FLAG, _NUMBER = ("bool", False), ("float64", np.nan)

# A column that no row has a value for is left out. Each has a type, and a value for "none".
OPTIONAL: dict[str, dict[str, tuple[Any, Any]]] = {
    "episodes": {
        "origin": _TEXT,
        "session_end": _TIME,
        "outcome": _NUMBER,
        "expected_tool": _TEXT,
        "invocable": _TEXT,
        "identified": _FLAG,
        "imported": ("int32", 0),
    },
    "calls": {
        "latency_ms": _NUMBER,  # A Log has these two in any case.
        "cost": _NUMBER,
        "id": _TEXT,
        "time": _TIME,
        "logged_step": _NUMBER,
        "declined": _FLAG,
        "result_size": _NUMBER,
        "invokes": _TEXT,
        "thread": _TEXT,
        "pattern": ("uint64", 0),
        "error_pattern": _TEXT,
        "arguments": (pd.ArrowDtype(ARGUMENTS), None),
        "argument_text": _TEXT,
        "result_text": _TEXT,
    },
    "turns": {"id": _TEXT, "time": _TIME, "model": _TEXT}
    | dict.fromkeys(TOKENS, ("int64", 0))
    | {"thread": _TEXT, "after_compaction": _FLAG},
    "messages": {"id": _TEXT, "time": _TIME, "text": _TEXT, "is_request": _FLAG},
}
EVENTS = ("calls", "turns", "messages")  # the tables whose rows belong to episodes


@dataclass(frozen=True, eq=False)
class Contents:
    """Names are matched to the catalog only when a `Log` is built, so a catalog can come later.

    ``episodes`` and the `EVENTS` have a Log's columns, and those of `OPTIONAL` that the source
    has; schema.sql explains them. Events are sorted by episode. ``calls`` has ``name``, a row of
    ``names``, in place of ``tool``. Episodes' ids may repeat, and they also have ``scanned``
    and ``tabular``.
    """

    episodes: pd.DataFrame
    calls: pd.DataFrame
    names: pd.DataFrame  # see `name_table`
    labels: pd.DataFrame
    numbers: pd.DataFrame
    offers: csr_array  # (n_offers, len(names))
    turns: pd.DataFrame = field(default_factory=no_turns)
    messages: pd.DataFrame = field(default_factory=no_messages)
    catalog: pd.DataFrame = field(default_factory=catalogs.empty)  # rows are only ever appended
    mentioned: frozenset[str] = frozenset()
    unreadable: tuple[Unreadable, ...] = ()
    formats: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> Contents:
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))

    def with_tables(self, tables: Mapping[str, Any]) -> Contents:
        return replace(self, **tables)

    def take(self, episodes: Ints) -> Contents:
        """These episodes, numbered from 0 in this order."""
        if np.array_equal(episodes, np.arange(len(self.episodes))):
            return self
        tables = {
            name: getattr(self, name).take(episodes).reset_index(drop=True)
            for name in ("episodes", "labels", "numbers")
        }
        for name in EVENTS:
            tables[name] = _events_of(getattr(self, name), episodes, len(self.episodes))
        return self.with_tables(tables)


def starts(episode: Ints, n_episodes: int) -> Ints:
    """Episode ``e`` has the events from ``starts[e]`` up to ``starts[e + 1]``."""
    return np.searchsorted(episode, np.arange(n_episodes + 1, dtype=episode.dtype))


def _events_of(events: pd.DataFrame, episodes: Ints, n_episodes: int) -> pd.DataFrame:
    if not len(events):
        return events
    first = starts(events["episode"].to_numpy(), n_episodes)
    lengths = np.diff(first)[episodes]
    rows = np.repeat(first[episodes] - (np.cumsum(lengths) - lengths), lengths)
    rows += np.arange(len(rows))
    table = {"episode": np.repeat(np.arange(len(episodes), dtype=np.int32), lengths)}
    table |= {name: column.array.take(rows) for name, column in events.items() if name != "episode"}
    return pd.DataFrame(table, copy=False)


def as_frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(
        self_destruct=True,
        split_blocks=True,
        types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_list(kind) else None,
    )


def filled(frame: pd.DataFrame, table: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """``frame`` with these optional columns, or all of them, blank where it lacks them."""
    blanks = {
        name: pd.Series(blank, frame.index, dtype)
        for name, (dtype, blank) in OPTIONAL[table].items()
        if name not in frame and (columns is None or name in columns)
    }
    return frame.assign(**blanks) if blanks else frame


def has_value(column: pd.Series, table: str) -> pd.Series:
    blank = OPTIONAL[table][str(column.name)][1]
    return column.notna() if pd.isna(blank) else column != blank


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
    """All the parts' episodes, one after the other, without a catalog."""
    if len(parts) == 1:
        return parts[0]
    pieces: dict[str, list[pd.DataFrame]] = {table: [] for table in OPTIONAL}
    n_episodes = n_names = n_offers = 0
    for part in parts:
        offer = part.episodes["offer"]
        pieces["episodes"].append(
            part.episodes.assign(offer=offer.where(offer < 0, offer + n_offers))
        )
        for table in EVENTS:
            events = getattr(part, table)
            if table == "calls":
                events = events.assign(name=events["name"] + n_names)
            if len(events) or not pieces[table]:
                pieces[table].append(events.assign(episode=events["episode"] + n_episodes))
        n_episodes += len(part.episodes)
        n_names += len(part.names)
        n_offers += part.offers.shape[0]
    return Contents(
        **{table: stacked(frames, table) for table, frames in pieces.items()},
        names=pd.concat([part.names for part in parts], ignore_index=True),
        labels=_all_labels([part.labels for part in parts], n_episodes),
        numbers=pd.concat([part.numbers for part in parts], ignore_index=True),
        offers=csr_array(block_diag([part.offers for part in parts], dtype=bool)),
        mentioned=frozenset().union(*(part.mentioned for part in parts)),
        unreadable=tuple(found for part in parts for found in part.unreadable),
        formats=tuple(sorted({name for part in parts for name in part.formats})),
    ).noting(*(note for part in parts for note in part.notes))


def stacked(frames: Sequence[pd.DataFrame], table: str) -> pd.DataFrame:
    columns = list({name for frame in frames for name in frame})
    return pd.concat([filled(frame, table, columns) for frame in frames], ignore_index=True)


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
    contents = distinct(contents.take(time_order(contents.episodes)))
    labels = {name: _sorted_label(column) for name, column in contents.labels.items()}
    return replace(contents, labels=pd.DataFrame(labels, index=contents.episodes.index))


def time_order(episodes: pd.DataFrame) -> Ints:
    """Ties keep their order, or go by id where calls have ids: such files may come in any order."""
    time = episodes["time"].to_numpy("datetime64[us]")
    if "identified" not in episodes:
        return np.argsort(time, kind="stable")
    tied = (episodes["identified"] & episodes["time"].duplicated(keep=False)) & ~np.isnat(time)
    rank = np.zeros(len(time), dtype=np.int64)
    rank[tied] = pd.factorize(episodes["id"][tied], sort=True)[0]
    return np.lexsort((rank, time))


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
    row_number, _ = pd.factorize(np.diff(_running_hash(matrix.indices)[matrix.indptr]))
    offer_number = np.full(contents.offers.shape[0] + 1, -1, dtype=np.int32)
    offer_number[in_use] = row_number
    return replace(
        contents,
        names=names[is_first].reset_index(drop=True),
        calls=contents.calls.assign(name=name_number[called]),
        episodes=contents.episodes.assign(offer=offer_number[offer]),
        offers=matrix[np.unique(row_number, return_index=True)[1]],
    )


def _running_hash(values: np.ndarray) -> np.ndarray:
    """``result[j] - result[i]`` is a 64-bit hash of the multiset ``values[i:j]``."""
    sums = np.zeros(len(values) + 1, dtype=np.uint64)
    for start in range(0, len(values), _BATCH):  # Hashing makes several copies of its input.
        batch = values[start : start + _BATCH].astype(np.uint64) + np.uint64(1)
        sums[start + 1 : start + 1 + _BATCH] = pd.util.hash_array(batch)
    return np.cumsum(sums, out=sums)
