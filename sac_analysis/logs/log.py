"""A dataset in memory. Nothing after this knows which format it came from."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Ints
from sac_analysis.errors import SacError
from sac_analysis.logs.records import Unreadable
from sac_analysis.words import code, listing

TOKENS = ("input", "cache_write_5m", "cache_write_1h", "cache_read", "output")


@cache
def no_turns() -> pd.DataFrame:
    columns = {"model": "str"} | dict.fromkeys(TOKENS, "int64")
    return _no_events(columns | {"thread": "str", "after_compaction": "bool"})


@cache
def no_messages() -> pd.DataFrame:
    return _no_events({"text": "str"})


def _no_events(columns: Mapping[str, str]) -> pd.DataFrame:
    types = {"episode": "int32", "step": "int32", "time": "datetime64[us, UTC]", **columns}
    return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in types.items()})


def during(times: pd.Series, since: str = "", until: str = "") -> Bools:
    """From ``since`` up to, but without, ``until``. Each is ISO 8601, or empty for no limit."""
    mask = times.notna().to_numpy()
    if not mask.any():
        raise SacError(f"This log has no times, so it has no periods. Add a {code('timestamp')}.")
    if since:
        mask = np.logical_and(mask, (times >= _moment(since)).to_numpy())
    if until:
        mask = np.logical_and(mask, (times < _moment(until)).to_numpy())
    if not mask.any():
        raise SacError(
            f"No episode falls in {code(f'{since}..{until}')}. The log runs from "
            f"{times.min():%Y-%m-%d %H:%M} to {times.max():%Y-%m-%d %H:%M} UTC."
        )
    return mask


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise SacError(
            f"{code(text)} is not a time. Write it as 2026-10-26 or 2026-10-26T14:30."
        ) from error
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _values(wanted: str | Sequence[str]) -> list[str]:
    return [str(value) for value in (wanted if pd.api.types.is_list_like(wanted) else [wanted])]


@dataclass(frozen=True, eq=False)
class Log:
    """Every table has a plain 0..n-1 index, and the tables refer to each other by it.

    ``tools``: catalog tools first, in catalog order, then built-ins, then off-catalog names.
        id, name, server ("" if unknown), logged_name (the client's spelling, else ""),
        description ("" if none), definition (the catalog entry as JSON text, else ""),
        tokens (estimate, NaN without a definition),
        known (False for an off-catalog name; without a catalog every called tool is known),
        builtin (the client's own tool: known, never dropped),
        mentioned (named in another call's arguments),
        unscanned (some source's arguments were read before the user listed this tool),
        unreadable (a call or file that could not be read may have been this tool),
        removed (it has left the catalog, so it is here only if it was called).
    ``episodes``: in time order where known, else in file order.
        id, task_id ("" if none), task_text ("" if none), reward (NaN if none),
        time (UTC, NaT if none), offer (row of ``offers``; -1 where nothing says).
        Only where the log has them: expected_tool (a list of ids), invocable (a list of the
        skills and sub-agents on offer); and in SAC's own record, searches (for a tool; these are
        not among ``calls``), missed (1 if it called a tool that the router had not loaded, or
        in shadow mode would not have) and loaded (the mean share of its offer in a request).
    ``calls``: sorted by episode, then step.
        episode, step (from 0 within the episode), tool, error (1, 0 or NaN),
        latency_ms, cost (NaN if unknown), declined (refused by the user; its error is NaN).
        Only where the log has them: time, result_size (characters), invokes, thread (see
        `records.Call`), error_pattern ("" unless it recurs in three tasks), arguments (a list
        of {name, hash}, sorted by name; hashes compare only within one Log).
    ``turns`` (requests to a model) and ``messages`` (the user's later ones): sorted by episode,
        then step, with the fields of `records.Turn` and `records.UserMessage` but their ids.

    Where a tool was added to a saved dataset's catalog, ``tools`` and ``episodes`` both have
    ``edition``: the tool can have been on offer only in episodes of at least its own.
    """

    name: str
    fingerprint: str  # hex digest of the content; the same data gives the same digest
    tools: pd.DataFrame
    episodes: pd.DataFrame
    calls: pd.DataFrame
    labels: pd.DataFrame  # a row an episode; categorical text, "" where absent
    numbers: pd.DataFrame  # a row an episode; x_*, belief_* and true_belief_*; NaN where absent
    offers: csr_array | None  # (n_offers, len(tools)) 0/1; None when nothing says what was offered
    has_catalog: bool
    formats: tuple[str, ...] = ()  # such as "table", "claude-code", "codex"
    notes: tuple[str, ...] = ()  # what was skipped or assumed, as sentences
    filtered_out: frozenset[str] = frozenset()  # ids called in episodes that `where` left out
    filters: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each label and values given to `where`
    turns: pd.DataFrame = field(default_factory=no_turns)
    messages: pd.DataFrame = field(default_factory=no_messages)
    unreadable: tuple[Unreadable, ...] = ()
    matched: Mapping[str, str] = field(default_factory=dict)  # a log's other spelling -> tool id
    dataset: str = ""  # the saved dataset that it came from, which may have its calls' content

    @property
    def n_tools(self) -> int:
        """M: the known tools, which are the first rows of ``tools``."""
        return int(self.tools["known"].sum())

    def label(self, column: str) -> pd.Series:
        """A label's value in each episode. The column's letter case does not matter."""
        for name in self.labels.columns:
            if name.casefold() == column.casefold():
                return self.labels[name]
        if column.casefold() == "task_id":
            return self.episodes["task_id"]
        found = listing(list(self.labels.columns), 12) or "none"
        which = f"The log {code(self.name)}" if self.name else "This log"
        raise SacError(f"{which} has no label {code(column)}. Its labels: {found}.")

    def where(self, filters: Mapping[str, str | Sequence[str]]) -> Log:
        """The episodes in which each label has the given value, or one of the given values.

        ``since`` and ``until`` take a time, unless a label has that name.
        """
        if not filters:
            return self
        mask = self.matching(filters)
        others = pd.unique(self.calls["tool"].to_numpy()[~mask[self.calls["episode"].to_numpy()]])
        filtered_out = self.filtered_out.union(self.tools["id"].take(others).tolist())
        named = tuple((label, tuple(_values(wanted))) for label, wanted in filters.items())
        return replace(self.take(mask), filtered_out=filtered_out, filters=self.filters + named)

    def matching(self, filters: Mapping[str, str | Sequence[str]]) -> Bools:
        """Which episodes `where` keeps."""
        mask = np.ones(len(self.episodes), dtype=bool)
        for column, wanted in filters.items():
            mask &= self._having(column, _values(wanted))
        if not mask.any():
            raise SacError(f"No episode passes the filters on {listing(list(filters))} at once.")
        return mask

    def _having(self, column: str, values: list[str]) -> Bools:
        if column in ("since", "until") and column not in self.labels:
            periods = [during(self.episodes["time"], **{column: value}) for value in values]
            return np.any(periods, axis=0)
        label = self.label(column)
        if not (mask := label.isin(values).to_numpy()).any():
            raise SacError(
                f"No episode is left with {code(column)} equal to {listing(values)}. "
                f"Its values are {listing(sorted(label.unique()), 12)}."
            )
        return mask

    def take(self, mask: Bools) -> Log:
        """Some of the episodes, with the same tools."""
        number = np.cumsum(mask, dtype=np.int32) - 1

        def own(events: pd.DataFrame) -> pd.DataFrame:
            events = events[mask[events["episode"].to_numpy()]].reset_index(drop=True)
            return events.assign(episode=number[events["episode"].to_numpy()])

        digest = hashlib.sha256(self.fingerprint.encode() + np.packbits(mask).tobytes())
        return replace(
            self,
            fingerprint=digest.hexdigest(),
            calls=own(self.calls),
            turns=own(self.turns),
            messages=own(self.messages),
            episodes=self.episodes[mask].reset_index(drop=True),
            labels=self.labels[mask].reset_index(drop=True),
            numbers=self.numbers[mask].reset_index(drop=True),
        )


def are_totals(turns: Ints, real_steps: bool = False) -> bool:
    """Whether usage is by episode, from the number of turns in each that has several steps.

    A resumed episode may have two totals, so most decide it. Without ``real_steps`` it takes nine
    in ten, or all but one, since what looks like several steps may be one request's parallel calls.
    """
    others = int((turns > 1).sum())
    return 2 * others < len(turns) and (real_steps or others <= max(len(turns) / 10, 1))
