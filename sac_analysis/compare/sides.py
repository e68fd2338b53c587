"""The two sides of a comparison: two values of a label, two periods or two logs."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.compare.contrast import Sample
from sac_analysis.errors import SacError
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.spread import Values
from sac_analysis.features.usage import Usage
from sac_analysis.logs.log import Log, during
from sac_analysis.terms import LONGEST_TEXT
from sac_analysis.words import code, listing

TIME = "time"
MOST_VALUES = 200  # a label with more is an id
MOST_REQUESTS, OTHER_REQUESTS = 200, 5  # read to see whether two logs mean the same by an id
EVEN = 0.8  # see `as_suites`
_WORD = re.compile(r"[^\W\d_]+")
_LIKELY = ("variant", "version", "prompt", "experiment", "config", "model")
_BASELINE = re.compile(
    r"(?i)(?<![a-z])(base|baseline|before|control|old|main|all|full|none)(?![a-z])"
)


@dataclass(frozen=True, eq=False)
class Side:
    name: str
    usage: Usage  # of the whole log
    episodes: Bools  # (E,) those on this side
    groups: dict[str, Ints]  # (E,) by "task", and "user" or "day"; numbered alike on both sides
    ids_clash: bool = False  # the other log gives this one's task ids to other requests

    @cached_property
    def tasks(self) -> Ints:
        return pd.unique(self.groups["task"][self.episodes])

    def only(self, episodes: Bools) -> Side:
        return replace(self, episodes=self.episodes & episodes)

    def having(self, label: str, values: list[str]) -> Side:
        return self.only(self.usage.log.label(label).isin(values).to_numpy())

    def sample(self, values: Values) -> Sample:
        """This side's rows of ``values``, which has one for each episode of the log."""
        rows, weights = np.flatnonzero(self.episodes), self.usage.weights(self.episodes)
        return Sample(values[rows], weights[rows], {u: g[rows] for u, g in self.groups.items()})


def split_log(usage: Usage, by: str, a: str, b: str) -> tuple[Side, Side]:
    """``by`` is a label; or "time", with periods written ``START..END``."""
    timed = by.casefold() in (TIME, "timestamp") and by not in usage.log.labels
    (a, first), (b, second) = (
        _period(usage.log, value) if timed else _value(usage.log, by, value) for value in (a, b)
    )
    if (first & second).any():
        raise SacError(f"{code(a)} and {code(b)} share episodes. Choose sides that do not.")
    groups = usage.evidence.groups
    return Side(a, usage, first, groups), Side(b, usage, second, groups)


def two_logs(a: Usage, b: Usage) -> tuple[Side, Side]:
    """Tasks are matched by id or request, users by name and days by date.

    Episode ids say nothing, as both logs may count from 1. So may task ids, and they are then
    set aside.
    """
    tasks = [_first_runs(usage) for usage in (a, b)]
    clash = _ids_clash(*tasks)
    task_a, task_b = _numbered_alike(*(_task_names(runs, by_id=not clash) for runs in tasks))
    first, second = {"task": task_a[a.task]}, {"task": task_b[b.task]}
    for unit, named in (("user", _user_names), ("day", _dates)):
        if unit in a.evidence.groups | b.evidence.groups:
            first[unit], second[unit] = _numbered_alike(named(a), named(b))
    names = (a.log.name, b.log.name)
    if names[0] == names[1]:
        names = (f"{names[0]} (A)", f"{names[1]} (B)")
    return (
        Side(names[0], a, np.ones(a.n_episodes, dtype=bool), first, clash),
        Side(names[1], b, np.ones(b.n_episodes, dtype=bool), second, clash),
    )


def mostly_shared(a: Side, b: Side, share: float = 0.5) -> bool:
    """Whether this share of the smaller side's tasks is on both sides."""
    return bool(np.isin(a.tasks, b.tasks).sum() >= share * min(len(a.tasks), len(b.tasks)))


def as_suites(a: Side, b: Side) -> tuple[Side, Side]:
    """With each request as a task, if the sides are runs of one suite that has no task ids.

    They are if they share nearly all requests and ran each about as often, so that to weigh
    requests equally changes little. Requests that keep recurring, as in traffic, are never shared.
    """
    if (a.usage.evidence.suite and b.usage.evidence.suite) or not mostly_shared(a, b):
        return a, b
    texts = (side.usage.log.episodes["task_text"] for side in (a, b))
    suites = []
    for side, task in zip((a, b), _numbered_alike(*(t.mask(t == "") for t in texts)), strict=True):
        runs = np.unique(task[side.episodes], return_counts=True)[1]
        if runs.sum() ** 2 < EVEN * len(runs) * (runs @ runs):  # Kish's effective number
            return a, b
        evidence = replace(side.usage.evidence, suite=True, task=renumbered(task))
        usage = replace(side.usage, evidence=evidence)
        suites.append(replace(side, usage=usage, groups=side.groups | {"task": task}))
    return (suites[0], suites[1]) if mostly_shared(suites[0], suites[1], EVEN) else (a, b)


def comes_after(log: Log, other: Log, otherwise: bool) -> bool:
    """Whether ``log`` is side B: by when the two ran, else by a name such as "baseline"."""
    own, others = (each.episodes["time"].median() for each in (log, other))
    if pd.notna(own) and pd.notna(others) and own != others:
        return bool(own > others)
    is_baseline = [bool(_BASELINE.search(each.name)) for each in (log, other)]
    return is_baseline[1] if is_baseline[0] != is_baseline[1] else otherwise


def splitting_labels(log: Log) -> dict[str, list[str]]:
    """Labels that could give two sides, likeliest first, each with its values."""
    found = {str(name): sorted(values.unique()) for name, values in log.labels.items()}
    rank = {name: place for place, name in enumerate(_LIKELY)}
    names = sorted(found, key=lambda name: rank.get(name.casefold(), len(rank)))
    return {name: found[name] for name in names if 1 < len(found[name]) <= MOST_VALUES}


def likely_sides(log: Log, label: str) -> tuple[str, str]:
    """The two commonest values. A is the one that ran earlier, else one named like a baseline."""
    values = log.label(label)
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    named = counts.index[(counts > 0) & (counts.index != "")]
    pair = named[:2] if len(named) > 1 else counts.index[:2]
    a, b = sorted(pair, key=lambda value: (not _BASELINE.search(value), value))
    first, second = (log.episodes["time"][values == value] for value in (a, b))
    return (b, a) if second.quantile(0.9) < first.median() else (a, b)


def _period(log: Log, value: str) -> tuple[str, Bools]:
    since, dots, until = value.partition("..")
    if not dots:
        raise SacError(
            f"{code(value)} is not a period. Write START..END, and leave out either for no "
            "limit: ..2026-10-26 is all before that day, and 2026-10-26.. all the rest."
        )
    limits = [f"{word} {time}" for word, time in (("from", since), ("before", until)) if time]
    return ", ".join(limits), during(log.episodes["time"], since, until)


def _value(log: Log, by: str, value: str) -> tuple[str, Bools]:
    label = log.label(by)
    if not (episodes := (label == value).to_numpy()).any():
        values = listing(sorted(label.unique()), 12)
        raise SacError(f"No episode has {code(by)} equal to {code(value)}. Its values: {values}.")
    return value, episodes


def _numbered_alike(a: pd.Series, b: pd.Series) -> tuple[Ints, Ints]:
    """Equal names get equal numbers, and each missing name one of its own."""
    codes = pd.factorize(pd.concat([a, b]))[0]
    codes = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
    return codes[: len(a)], codes[len(a) :]


def _user_names(usage: Usage) -> pd.Series:
    if usage.evidence.user is None:
        return pd.Series(index=range(usage.n_episodes), dtype=str)
    return usage.log.label(usage.evidence.user_label).astype(str).where(usage.evidence.named)


def _dates(usage: Usage) -> pd.Series:
    time = usage.evidence.time
    return pd.Series(np.nan if time is None else np.floor(time), range(usage.n_episodes))


def _first_runs(usage: Usage) -> pd.DataFrame:
    """A row for each task, in the order of their numbers."""
    first = np.unique(usage.task, return_index=True)[1]
    return usage.log.episodes[["task_id", "task_text"]].iloc[first]


def _task_names(tasks: pd.DataFrame, by_id: bool) -> pd.Series:
    """Missing where a task has neither an id nor a request of its own."""
    has_id = (tasks["task_id"] != "") & by_id
    names = ("id " + tasks["task_id"]).where(has_id, "text " + tasks["task_text"])
    return names.mask((names == "text ") | names.duplicated(keep=False))


def _ids_clash(a: pd.DataFrame, b: pd.DataFrame) -> bool:
    """Whether most ids that both logs have stand for different requests.

    A simulated user words a task anew in each run. So two requests also count as the same if they
    share more words with each other than the first does with those of several other tasks.
    """
    a, b = (tasks[(tasks != "").all(axis="columns")] for tasks in (a, b))
    both = a.merge(b, on="task_id")
    both = both.sample(min(len(both), MOST_REQUESTS), random_state=0)
    first, second = (
        [set(_WORD.findall(text[:LONGEST_TEXT].casefold())) for text in both[column]]
        for column in ("task_text_x", "task_text_y")
    )

    def likeness(shift: int) -> Floats:
        pairs = zip(first, second[shift:] + second[:shift], strict=True)
        return np.array([len(x & y) / max(len(x | y), 1) for x, y in pairs])

    others = [likeness(shift) for shift in range(1, min(len(both), OTHER_REQUESTS + 1))]
    alike = likeness(0) > np.max([np.zeros(len(both)), *others], axis=0)
    same = alike | (both["task_text_x"] == both["task_text_y"]).to_numpy()
    return bool(2 * same.sum() < len(both))
