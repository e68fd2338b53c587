"""The episodes that native readers yield, packed into columns as they come."""

import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import inf, isfinite, nan
from operator import attrgetter
from sys import intern
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack, vstack

from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.catalog.names import name_table, positions, text
from sac_analysis.logs.files.values import as_datetimes
from sac_analysis.logs.formats.registry import read_episodes
from sac_analysis.logs.options import Ambiguous, Options
from sac_analysis.logs.privacy import as_text, digests
from sac_analysis.logs.records import Call, Episode, SourceFile, SourceInfo, UserMessage
from sac_analysis.logs.store.contents import EVENTS, OPTIONAL, Contents, offer_matrix, stacked
from sac_analysis.logs.store.reduction import argument_column, reduced_calls
from sac_analysis.words import code, hint, listing

_BATCH = 60_000  # calls, turns and messages
_TEXTS = ("id", "task_id", "task_text", "origin")
_STEP = attrgetter("step")
_MOST_TOKENS = 1 << 40  # Sums of such counts still fit 64 bits.


def read_native(
    files: Mapping[str, Sequence[SourceFile]], options: Options, catalog: pd.DataFrame
) -> Contents:
    """The result's catalog is ``catalog`` followed by the definitions that the log holds."""
    info, packer = SourceInfo(), Packer(options.keep_content)
    for episode in read_episodes(
        files,
        info,
        catalog=catalog["id"][catalog["given"]].tolist(),
        logged=catalog["id"][~catalog["given"]].tolist(),
        dispatch=options.dispatch,
        keep_content=options.keep_content,
    ):
        packer.add(episode)
    return described(packer.contents(options.score, info.notes), info, catalog, files)


def described(
    contents: Contents, info: SourceInfo, catalog: pd.DataFrame, formats: Iterable[str]
) -> Contents:
    """A `Packer`'s contents, with what is known only when all files are read."""
    contents = _with_loaded_servers(contents, catalog["id"][catalog["given"]].tolist())
    catalog = catalogs.joined([catalog, catalogs.from_definitions(info.definitions)])
    return replace(
        contents,
        episodes=contents.episodes.assign(scanned=np.int32(len(catalog))),
        catalog=catalog,
        mentioned=frozenset(text(info.mentioned)),
        unreadable=tuple(info.unreadable),
        formats=contents.formats or tuple(sorted(formats)),
        notes=tuple(text(info.notes)),
    )


def _with_loaded_servers(contents: Contents, listed: Sequence[str]) -> Contents:
    """Offer an undeferred server in a project's sessions from its first call to its last.

    Its tools are those that were called, and those of the ``listed`` ids that bear its name.
    """
    loaded, episodes = contents.episodes["loaded"], contents.episodes.drop(columns="loaded")
    called = loaded[loaded.fillna("") != ""].str.split("\n").explode()
    if called.empty:
        return replace(contents, episodes=episodes)
    tools = pd.concat([text(called.unique()), text(listed)], ignore_index=True)
    servers = [name.removeprefix("mcp__").partition("__")[0] for name in called.unique()]
    servers += [re.sub(r"[^a-zA-Z0-9_-]", "_", tool.partition("/")[0]) for tool in listed]
    server_of = pd.factorize(text(servers))[0]
    start = episodes["time"].to_numpy("datetime64[us]").astype(np.int64)
    project = pd.factorize(contents.labels.get("project", pd.Series("", episodes.index)))[0]
    in_use = np.zeros((len(episodes), server_of.max() + 1), dtype=bool)
    uses = pd.Series(start[called.index])
    uses = uses.groupby([project[called.index], server_of[positions(tools, called)]])
    for (own, server), first, last in uses.agg(["min", "max"]).itertuples():
        in_use[:, server] |= (project == own) & (first <= start) & (start <= last)
    rows = np.flatnonzero(in_use.any(axis=1) & loaded.notna().to_numpy())
    # Each of these episodes gets an offer of its own. Row -1 stands for having had none.
    offer, n_offers = episodes["offer"].to_numpy().copy(), contents.offers.shape[0]
    earlier = vstack([contents.offers, csr_array((1, len(contents.names)), dtype=bool)], "csr")
    added = vstack(
        [csr_array((n_offers, len(tools)), dtype=bool), csr_array(in_use[rows])[:, server_of]]
    )
    offers = hstack([earlier[np.append(np.arange(n_offers), offer[rows])], added], "csr")
    offer[rows] = n_offers + np.arange(len(rows))
    names = pd.concat([contents.names, name_table(tools)], ignore_index=True)
    return replace(contents, episodes=episodes.assign(offer=offer), names=names, offers=offers)


class _Request(UserMessage):
    """An episode's first message. Its text is left out where it is the episode's own."""


class Packer:
    """`add` each episode, then take the `contents`."""

    def __init__(self, keep_content: bool) -> None:
        self.keep_content = keep_content
        self.texts: dict[str, list[str]] = defaultdict(list, {name: [] for name in _TEXTS})
        self.times, self.ends, self.offer = array("d"), array("d"), array("i")
        # For each table, the events not yet packed, their episodes and their steps.
        self.waiting: dict[str, tuple[list[Any], list[int], list[int]]] = {}
        self.batches: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self.n_waiting = 0
        self.names: dict[tuple[str, str, bool], int] = defaultdict(count().__next__)
        self.offers: dict[tuple[str, ...], int] = {}
        self.scores: dict[str, dict[int, float]] = defaultdict(dict)
        self.labels: dict[str, dict[int, str]] = defaultdict(dict)
        self.formats: set[str] = set()
        self.loaded: list[str | None] = []

    def add(self, episode: Episode) -> None:
        number, steps = len(self.times), sorted({call.step for call in episode.calls})
        found: dict[str, Sequence[Any]] = {table: getattr(episode, table) for table in EVENTS}
        if first := episode.request:
            said = "" if first.text == episode.task_text else first.text
            found["messages"] = [
                _Request(first.id, first.step, said, first.time),
                *episode.messages,
            ]
        for table in EVENTS:
            own = sorted(found[table], key=_STEP if table == "calls" else _step_and_time)
            events, episodes, numbers = self.waiting.setdefault(table, ([], [], []))
            events += own
            episodes += [number] * len(own)
            numbers += [bisect_left(steps, event.step) for event in own]
            self.n_waiting += len(own)
        if self.n_waiting > _BATCH:
            self._pack()
        for column in _TEXTS:
            self.texts[column].append(getattr(episode, column))
        self.texts["expected_tool"].append("\n".join(episode.expected_tools))
        self.texts["invocable"].append(intern("\n".join(sorted(set(episode.invocable)))))
        times = (call.time for call in episode.calls if call.time is not None)
        self.times.append(min(times, default=nan) if episode.time is None else episode.time)
        self.ends.append(episode.session_end or nan)
        offered = episode.offered
        self.offer.append(
            -1 if offered is None else self.offers.setdefault(offered, len(self.offers))
        )
        for score, value in episode.scores.items():
            if isfinite(value):
                self.scores[score][number] = value
        for label, said in episode.labels.items():
            self.labels[label][number] = said
        self.formats.add(episode.format)
        self.loaded.append(None if episode.loaded is None else "\n".join(episode.loaded))

    def contents(self, score: str | None, notes: list[str]) -> Contents:
        """The tables, for `described` to finish. ``notes`` gains how the ``score`` was chosen."""
        episodes = self.episode_table(self.outcomes(score, notes))
        return Contents(
            episodes=episodes.assign(tabular=False, loaded=pd.array(self.loaded, dtype="str")),
            **self.event_tables(),
            names=self.name_table(),
            labels=self.label_table(),
            numbers=pd.DataFrame(index=episodes.index),
            offers=self.offer_table(),
            formats=tuple(sorted(self.formats)),
        )

    def outcomes(self, score: str | None, notes: list[str]) -> np.ndarray:
        known = sorted(self.scores)
        if score and not known:
            notes.append(f"The log has no scores, so {code(score)} gave no outcome.")
        if score and known and score not in known:
            question = f"The log has these scores: {listing(known, 12)}. Which is the outcome?"
            fix = f"Name one.{hint(f'--score {known[0]}')}"
            raise Ambiguous(question, fix, "score", [*known, ""])
        if score is None and len(known) > 1:
            notes.append(
                f"The log has several scores ({listing(known, 12)}), so none is the outcome. To "
                f"use one, read the log again and name that score.{hint('--score NAME')}"
            )
        chosen = known[0] if len(known) == 1 and score is None else score or ""
        reward = np.full(len(self.times), nan)
        if values := self.scores.get(chosen):
            reward[list(values)] = list(values.values())
            if chosen != "reward":
                notes.append(f"The score {code(chosen)} is the outcome.")
        return reward

    def episode_table(self, reward: np.ndarray) -> pd.DataFrame:
        said = {name: text(v) for name, v in self.texts.items() if name in _TEXTS[:3] or any(v)}
        return pd.DataFrame(said).assign(
            reward=reward,
            time=as_datetimes(np.asarray(self.times)),
            session_end=as_datetimes(np.asarray(self.ends)),
            offer=np.asarray(self.offer, dtype=np.int32),
        )

    def event_tables(self) -> dict[str, Any]:
        self._pack()
        return {table: stacked(self.batches.pop(table), table) for table in EVENTS}

    def name_table(self) -> pd.DataFrame:
        """The called names, and after them the offered ones."""
        rows = [*self.names, *((name, "", False) for name in self._offered_names())]
        return name_table([r[0] for r in rows], [r[1] for r in rows], [r[2] for r in rows])

    def offer_table(self) -> csr_array:
        numbers = {name: i for i, name in enumerate(self._offered_names(), len(self.names))}
        offer = np.repeat(np.arange(len(self.offers)), [len(names) for names in self.offers] or 0)
        name = np.fromiter((numbers[name] for names in self.offers for name in names), np.int32)
        return offer_matrix(offer, name, (len(self.offers), len(self.names) + len(numbers)))

    def label_table(self) -> pd.DataFrame:
        rows = range(len(self.times))
        labels = {
            name: text(said.get(row, "") for row in rows).astype("category")
            for name, said in zip(text(self.labels), self.labels.values(), strict=True)
        }
        return pd.DataFrame(labels, index=pd.RangeIndex(len(rows)))

    def _pack(self) -> None:
        for table in EVENTS:
            events, episodes, steps = self.waiting.pop(table, ([], [], []))
            columns = {"episode": np.array(episodes, np.int32), "step": np.array(steps, np.int32)}
            if table == "calls":
                batch = reduced_calls(
                    pd.DataFrame(columns | self._calls(events)), self.keep_content
                )
            else:
                batch = pd.DataFrame(columns | _fields(events, table, OPTIONAL[table]))
            self.batches[table].append(batch)
        self.n_waiting = 0

    def _calls(self, calls: list[Call]) -> dict[str, Any]:
        names = self.names
        columns = {
            "name": np.array([names[c.name, c.server, c.builtin] for c in calls], np.int32),
            "error": _numbers(calls, "error").astype(np.float32),
            "latency_ms": _numbers(calls, "latency_ms"),
            "cost": _numbers(calls, "cost"),
            **_fields(
                calls, "calls", ("id", "time", "declined", "result_size", "invokes", "thread")
            ),
            "arguments": argument_column([digests(call.arguments) for call in calls]),
            "error_text": text(call.error_text for call in calls),
        }
        if self.keep_content:
            columns["argument_text"] = text(as_text(call.arguments) for call in calls)
            columns["result_text"] = text(call.result or call.error_text for call in calls)
        return columns

    def _offered_names(self) -> list[str]:
        return sorted({name for names in self.offers for name in names})


def _step_and_time(event: Any) -> tuple[int, float]:
    return event.step, inf if event.time is None else event.time


def _numbers(events: Sequence[Any], name: str) -> np.ndarray:
    values = np.fromiter(map(attrgetter(name), events), np.float64, len(events))  # None is NaN
    return np.where(np.isinf(values), nan, values)


def _fields(events: Sequence[Any], table: str, names: Iterable[str]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name in names:
        dtype = OPTIONAL[table][name][0]
        if dtype == "str":
            columns[name] = text(map(attrgetter(name), events))
        elif name == "is_request":
            columns[name] = np.array([type(event) is _Request for event in events], dtype=bool)
        elif name == "time":
            columns[name] = as_datetimes(_numbers(events, name))
        else:
            columns[name] = np.clip(_numbers(events, name), 0, _MOST_TOKENS).astype(dtype)
    return columns
