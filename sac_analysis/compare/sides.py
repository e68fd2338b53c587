"""The two sides of a comparison: two values of a label, two periods or two logs."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Ints
from sac_analysis.errors import SacError
from sac_analysis.features.usage import Usage
from sac_analysis.logs.log import Log, during
from sac_analysis.words import code, listing

TIME = "time"
MOST_VALUES = 200  # a label with more is an id
_LIKELY = ("variant", "version", "prompt", "experiment", "config", "model")
_BASELINE = re.compile(
    r"(?i)(?<![a-z])(base|baseline|before|control|old|main|all|full|none)(?![a-z])"
)


@dataclass(frozen=True, eq=False)
class Side:
    name: str
    usage: Usage  # of the whole log
    episodes: Bools  # (E,) those on this side
    keys: Ints  # (tasks,) equal on both sides for the same task

    def only(self, episodes: Bools) -> Side:
        return replace(self, episodes=self.episodes & episodes)

    @property
    def task_keys(self) -> Ints:
        """In the order of ``usage.task_means``."""
        return self.keys[self.usage.tasks_in(self.episodes)]

    def having(self, label: str, values: list[str]) -> Side:
        return self.only(self.usage.log.label(label).isin(values).to_numpy())


def split_log(usage: Usage, by: str, a: str, b: str) -> tuple[Side, Side]:
    """``by`` is a label; or "time", with periods written ``START..END``."""
    timed = by.casefold() in (TIME, "timestamp") and by not in usage.log.labels
    (a, first), (b, second) = (
        _period(usage.log, value) if timed else _value(usage.log, by, value) for value in (a, b)
    )
    if (first & second).any():
        raise SacError(f"{code(a)} and {code(b)} share episodes. Choose sides that do not.")
    keys = np.arange(usage.n_tasks)
    return Side(a, usage, first, keys), Side(b, usage, second, keys)


def two_logs(a: Usage, b: Usage) -> tuple[Side, Side]:
    """Tasks are matched by id or request. Episode ids say nothing, as both may count from 1."""
    codes = pd.factorize(pd.concat([_task_names(a), _task_names(b)]))[0]
    keys = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
    names = (a.log.name, b.log.name)
    if names[0] == names[1]:
        names = (f"{names[0]} (A)", f"{names[1]} (B)")
    return (
        Side(names[0], a, np.ones(a.n_episodes, dtype=bool), keys[: a.n_tasks]),
        Side(names[1], b, np.ones(b.n_episodes, dtype=bool), keys[a.n_tasks :]),
    )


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


def _task_names(usage: Usage) -> pd.Series:
    """Missing where a task has neither an id nor a request of its own."""
    first = usage.log.episodes.iloc[np.unique(usage.task, return_index=True)[1]]
    names = ("id " + first["task_id"]).where(first["task_id"] != "", "text " + first["task_text"])
    return names.mask((names == "text ") | names.duplicated(keep=False))
