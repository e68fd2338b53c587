"""One run as a sequence of calls, two runs aligned, and the runs that call a tool.

Nothing here needs a fitted model, so a run opens at once however large the log is.
"""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, pairwise, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from rapidfuzz.distance import Levenshtein

from sac_analysis.arrays import Bools, Ints
from sac_analysis.errors import Lacks, SacError
from sac_analysis.logs.log import Log
from sac_analysis.logs.store.datasets import kept_content
from sac_analysis.words import code, listing

MOST_LISTED = 200
MOST_EDITS = 8_192  # runs that differ in more calls are aligned a window at a time
Difference = Literal["none", "tool", "arguments", "error", "only_first", "only_second"]


class Call(NamedTuple):
    """What is compared of a call. None is unknown, and differs from nothing."""

    tool: str
    arguments: tuple[tuple[str, Hashable], ...] | None  # each name with its value's hash
    status: Literal["ok", "error", "declined"] | None


@dataclass(frozen=True, eq=False)
class Run:
    id: str
    episode: int  # its row in the log
    request: str
    reward: float  # NaN without an outcome
    outcome: str  # see `outcomes`
    labels: dict[str, str]
    calls: list[Call]
    details: pd.DataFrame  # the same calls, as rows of `Log.calls`
    content: list[tuple[str | None, str | None]]  # their arguments and results, if those were kept

    def values(self, call: int) -> dict[str, str]:
        """A call's arguments by name, as JSON. Those that are no object count as one, named ""."""
        if not self.content or (text := self.content[call][0]) is None:
            return {}
        with suppress(ValueError, RecursionError):
            if isinstance(given := json.loads(text), dict):
                return {name: json.dumps(own, ensure_ascii=False) for name, own in given.items()}
        return {"": text}

    def summary(self) -> dict[str, Any]:
        errors = {"ok": False, "error": True}
        calls = [
            {"step": int(step), "tool": call.tool, "error": errors.get(call.status or "")}
            for step, call in zip(self.details["step"], self.calls, strict=True)
        ]
        return {"id": self.id, "reward": self.reward, "calls": calls}


class Row(NamedTuple):
    """A line of an alignment: the index of a call in each run, or None for a gap."""

    first: int | None
    second: int | None
    difference: Difference
    arguments: tuple[str, ...] = ()  # the names of those that differ


@dataclass(frozen=True, eq=False)
class Alignment:
    """One run, or two with their calls matched up."""

    runs: tuple[Run, ...]
    rows: tuple[Row, ...]  # empty for one run

    @property
    def first_difference(self) -> int | None:
        """An index into ``rows``, and into both runs' calls, since they agree before it."""
        return next((at for at, row in enumerate(self.rows) if row.difference != "none"), None)

    def summary(self) -> dict[str, Any]:
        at = self.first_difference
        return {
            "runs": [run.summary() for run in self.runs],
            "first_difference": at,
            "differing_arguments": [] if at is None else list(self.rows[at].arguments),
        }


def show_runs(log: Log, episode: str, other: str | None = None) -> Alignment:
    """The run of this id, aligned with the ``other`` if one is given."""
    first = open_run(log, episode)
    if other is None:
        return Alignment((first,), ())
    second = open_run(log, other)
    return Alignment((first, second), tuple(align(first.calls, second.calls)))


def open_run(log: Log, episode_id: str) -> Run:
    found = np.flatnonzero(log.episodes["id"] == episode_id)
    if not len(found):
        known = listing(log.episodes["id"].head(2).tolist())
        raise SacError(f"This log has no run {code(episode_id)}. Its ids look like {known}.")
    at, of_call = int(found[0]), log.calls["episode"].to_numpy()
    start, end = np.searchsorted(of_call, np.array([at, at + 1], of_call.dtype))
    details, row = log.calls.iloc[start:end].reset_index(drop=True), log.episodes.iloc[at]
    labels = {name: value for name, value in log.labels.iloc[at].items() if value}
    about = (row["task_text"], float(row["reward"]), outcomes(log, found[:1])[0], labels)
    content = kept_content(log.dataset, episode_id) if log.dataset else []
    if len(content) != len(details):  # The dataset has changed since the log was read.
        content = []
    return Run(episode_id, at, *about, _calls(log, details), details, content)


def _calls(log: Log, rows: pd.DataFrame) -> list[Call]:
    tools = log.tools["id"].take(rows["tool"]).tolist()
    ended = [rows["declined"], rows["error"] == 0, rows["error"] == 1]
    statuses = np.select(ended, ["declined", "ok", "error"], "").tolist()
    return list(map(Call, tools, _arguments(rows), (status or None for status in statuses)))


def _arguments(rows: pd.DataFrame) -> list[tuple[tuple[str, Hashable], ...] | None]:
    if "arguments" not in rows or rows.empty:
        return [None] * len(rows)
    lists = pa.chunked_array(pa.array(rows["arguments"])).combine_chunks()
    names, hashes = (field.to_numpy(False).tolist() for field in lists.flatten().flatten())
    items = list(zip(names, hashes, strict=True))
    ends = np.cumsum([0, *lists.value_lengths().fill_null(0).to_numpy().tolist()]).tolist()
    return [
        tuple(items[start:end]) if known else None
        for (start, end), known in zip(pairwise(ends), rows["arguments"].notna(), strict=True)
    ]


def outcomes(log: Log, episodes: Ints) -> list[str]:
    """Each as "passed" or "failed" where the log's rewards are 0 or 1, else "scored 0.4" or ""."""
    reward = log.episodes["reward"].to_numpy()
    binary = ((reward == 0) | (reward == 1) | np.isnan(reward)).all()
    return [
        "" if np.isnan(value) else ("failed", "passed")[int(value)] if binary
        else f"scored {value:.3g}"
        for value in reward[episodes]
    ]  # fmt: skip


def align(first: Sequence[Call], second: Sequence[Call]) -> Iterator[Row]:
    """Match identical calls, and then, between those, calls of the same tool.

    Both passes minimise the Levenshtein distance; see `_edits`.
    """
    shared = 0
    for a, b in zip(first, second, strict=False):
        if _difference(a, b)[0] != "none":
            break
        yield Row(shared, shared, "none")
        shared += 1
    rest = (range(shared, len(first)), range(shared, len(second)))
    tools = ([call.tool for call in first], [call.tool for call in second])
    for same, these, those in _stretches(first, second, *rest):
        parts = [(same, these, those)] if same else _stretches(*tools, these, those)
        for _, left, right in parts:
            for i, j in zip_longest(left, right):
                if i is None or j is None:
                    yield Row(i, j, "only_second" if i is None else "only_first")
                else:
                    yield Row(i, j, *_difference(first[i], second[j]))


def _stretches(
    first: Sequence[Hashable], second: Sequence[Hashable], left: range, right: range
) -> Iterator[tuple[bool, range, range]]:
    """Cut the two ranges into stretches that are equal and stretches that are not."""
    codes: dict[Hashable, int] = {}
    a = [codes.setdefault(first[i], len(codes)) for i in left]
    b = [codes.setdefault(second[j], len(codes)) for j in right]
    for same, group in groupby(_edits(a, b), lambda edit: edit[0]):
        run = list(group)
        yield same, left[run[0][1] : run[-1][2]], right[run[0][3] : run[-1][4]]


def _edits(a: list[int], b: list[int]) -> Iterator[tuple[bool, int, int, int, int]]:
    """Whether a stretch is equal, with its start and end in ``a`` and then in ``b``.

    The best alignment takes time in proportion to length times edits. To keep that linear, two
    long runs with over `MOST_EDITS` are aligned in windows, whose second halves are redone.
    """
    shorter, size = sorted((len(a), len(b)))
    if shorter > MOST_EDITS and Levenshtein.distance(a, b, score_cutoff=MOST_EDITS) > MOST_EDITS:
        size = MOST_EDITS
    i = j = 0
    while i < len(a) or j < len(b):
        is_last = i + size >= len(a) and j + size >= len(b)
        edits = Levenshtein.opcodes(a[i : i + size], b[j : j + size], score_hint=32)
        trusted = [e for e in edits if is_last or max(e.src_start, e.dest_start) < size // 2]
        for e in trusted:
            yield e.tag == "equal", i + e.src_start, i + e.src_end, j + e.dest_start, j + e.dest_end
        i, j = i + trusted[-1].src_end, j + trusted[-1].dest_end


def _difference(a: Call, b: Call) -> tuple[Difference, tuple[str, ...]]:
    if a.tool != b.tool:
        return "tool", ()
    if a.arguments is not None and b.arguments is not None and a.arguments != b.arguments:
        return "arguments", tuple(sorted({name for name, _ in {*a.arguments} ^ {*b.arguments}}))
    return ("error" if a.status and b.status and a.status != b.status else "none"), ()


def reruns(log: Log, run: Run) -> Ints:
    """Other runs of the same task: another outcome first, then the most labels in common."""
    column = "task_id" if log.episodes["task_id"].iloc[run.episode] else "task_text"
    task = log.episodes[column].iloc[run.episode]
    found = np.flatnonzero(log.episodes[column] == task) if task else np.empty(0, np.int64)
    found = found[found != run.episode]
    unlike = (log.labels.iloc[found] != log.labels.iloc[run.episode]).sum(axis=1).to_numpy()
    same_outcome = log.episodes["reward"].to_numpy()[found] == run.reward
    return found[np.lexsort((unlike, same_outcome))][:MOST_LISTED]


class Listed(NamedTuple):
    """Some runs, those that went worst first."""

    table: pd.DataFrame  # episode, calls and errors of the first `MOST_LISTED`
    runs: int
    with_errors: int


def worst_runs(log: Log, tool: str | None = None) -> Listed:
    """Runs by their failed calls, then their reward. With a ``tool``, only its calls count."""
    episode, failed = log.calls["episode"].to_numpy(), log.calls["error"].to_numpy() == 1
    if tool is not None:
        own = _calls_of(log, tool)
        episode, failed = episode[own], failed[own]
    calls, errors = (
        np.bincount(e, minlength=len(log.episodes)) for e in (episode, episode[failed])
    )
    found = np.flatnonzero(calls)[::-1]
    order = np.lexsort((log.episodes["reward"].to_numpy()[found], -errors[found]))
    first = found[order[:MOST_LISTED]]
    table = pd.DataFrame({"episode": first, "calls": calls[first], "errors": errors[first]})
    return Listed(table, len(found), int(np.count_nonzero(errors)))


def _calls_of(log: Log, tool: str) -> Bools:
    found = np.flatnonzero(log.tools["id"] == tool)
    if not len(found):
        raise Lacks(f"This log has no tool {code(tool)}.")
    return np.asarray(log.calls["tool"].to_numpy() == found[0])
