"""One run as a sequence of calls, two runs aligned, and the runs that call a tool.

Nothing here needs a fitted model, so a run opens at once however large the log is.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein

from sac_analysis.arrays import Bools, Ints
from sac_analysis.errors import Lacks, SacError
from sac_analysis.logs.log import Log
from sac_analysis.words import code, listing

MOST_LISTED = 200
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
    return Run(episode_id, at, *about, list(_calls(log, details)), details)


def _calls(log: Log, rows: pd.DataFrame) -> Iterator[Call]:
    tools = log.tools["id"].take(rows["tool"]).tolist()
    given = rows["arguments"].tolist() if "arguments" in rows else [None] * len(rows)
    for tool, listed, error, declined in zip(
        tools, given, rows["error"], rows["declined"], strict=True
    ):
        arguments = None
        if isinstance(listed, list | np.ndarray):
            arguments = tuple((each["name"], each["hash"]) for each in listed)
        status: Any = "declined" if declined else {0: "ok", 1: "error"}.get(error)
        yield Call(tool, arguments, status)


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

    Both passes minimise the Levenshtein distance. RapidFuzz searches a band that widens only as
    far as the runs differ, in linear memory.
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
    edits = Levenshtein.opcodes(a, b, score_hint=32)
    for same, group in groupby(edits, lambda edit: edit.tag == "equal"):
        run = list(group)
        start, end = run[0], run[-1]
        yield same, left[start.src_start : end.src_end], right[start.dest_start : end.dest_end]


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
