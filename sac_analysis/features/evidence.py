"""What a log is evidence of: what is averaged, and which episodes are independent.

With task ids a log is a *suite*, and tasks weigh equally. Without, it is *traffic*, and episodes
weigh equally. In both, the episodes of one task, one user or one day may rise and fall together.
Every statistic takes its weights and its groups from here.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.logs.log import Log

WEEK = 7
FEWEST_DAYS = 4  # of use: however far apart fewer are, they have not seen a week's work
ONE_GROUP = 0.9  # the concentration from which a log is in effect one group: about 95% of it
_USER_LABEL = re.compile(
    r"(end)?user(id|name|email)?|(tenant|customer|account|org|organi[sz]ation|person)id|tenant"
)


@dataclass(frozen=True, eq=False)
class Grouping:
    """One way in which episodes depend on each other."""

    unit: str  # "task", "user", "day" or "period"
    group: Ints  # (E,) each episode's


@dataclass(frozen=True)
class Scope:
    """What a promise from this log covers."""

    suite: bool
    users: int  # 0 where the log names none, or one in only some episodes
    new_users: bool  # it was tested on held-out users; otherwise it is for these alone
    days: float | None  # that the log spans
    next_week: bool  # it was tested across weeks
    short: bool  # traffic of under a week, which promises nothing

    @property
    def unit(self) -> str:
        """What weighs 1 in every share."""
        return "task" if self.suite else "episode"


@dataclass(frozen=True, eq=False)
class Evidence:
    """The groups of E episodes, each numbered from 0 without gaps."""

    suite: bool
    task: Ints
    user: Ints | None  # None where no label names users; a task without one is its own user
    user_label: str
    named: Bools  # has a value of that label
    time: Floats | None  # days since 1970; None where most episodes have no time
    same_users: bool = False  # the user says that the future has no other users
    typical: bool = False  # the user says that the logged period is like any other

    @cached_property
    def day(self) -> Ints | None:
        """Calendar days, in UTC."""
        return None if self.time is None else renumbered(np.floor(self.time))

    @cached_property
    def span(self) -> float:
        """Days from the first episode to the last, or the days of use if few; 0 without times."""
        if self.time is None or self.day is None:
            return 0.0
        used = self.day.max() + 1
        return float(min(np.ptp(self.time), used if used < FEWEST_DAYS else np.inf))

    @property
    def groups(self) -> dict[str, Ints]:
        """Each episode's "task", and its "user" and "day" where the log has those."""
        groups = {"task": self.task, "user": self.user, "day": self.day}
        return {unit: group for unit, group in groups.items() if group is not None}

    @cached_property
    def n_users(self) -> int:
        """Those that the log names."""
        return 0 if self.user is None else len(pd.unique(self.user[self.named]))

    @cached_property
    def new_users(self) -> Grouping | None:
        """The users, where there are several and a promise has to hold for others too."""
        if self.user is None or self.n_users < 2 or self.same_users:
            return None
        return Grouping("user", self.user) if several(np.bincount(self.user)) else None

    @cached_property
    def weeks(self) -> Grouping | None:
        """Equal periods of a week or a little more; halves where there are not two weeks."""
        if self.time is None or self.typical or not spans_a_week(self.span):
            return None
        return Grouping("period", part_of_range(self.time, max(2, int(self.span // WEEK))))

    @property
    def needs_a_week(self) -> bool:
        """Whether this is timed traffic, which must span a week to have seen a week's work."""
        return self.time is not None and not (self.suite or self.typical)

    @property
    def short(self) -> bool:
        return self.needs_a_week and not spans_a_week(self.span)

    @property
    def scope(self) -> Scope:
        return Scope(
            suite=self.suite,
            users=self.n_users if self.n_users > 1 or self.named.all() else 0,
            new_users=self.new_users is not None,
            days=None if self.time is None else self.span,
            next_week=self.weeks is not None,
            short=self.short,
        )

    def take(self, episodes: Bools) -> Evidence:
        return replace(
            self,
            task=renumbered(self.task[episodes]),
            user=None if self.user is None else renumbered(self.user[episodes]),
            named=self.named[episodes],
            time=None if self.time is None else self.time[episodes],
        )


def renumbered(values: np.ndarray) -> Ints:
    """Each value's rank among the distinct ones."""
    return pd.factorize(values, sort=True)[0]


def several(sizes: Floats | Ints) -> bool:
    """Whether groups of these sizes can show how groups differ: no one is nearly all of them."""
    return bool(np.square(sizes).sum() < ONE_GROUP * sizes.sum() ** 2)


def part_of_range(values: np.ndarray, count: int) -> Ints:
    """Which of so many equal parts of the values' range each one is in."""
    place = (values - values.min()) / (np.ptp(values) or 1)
    return np.minimum(place * count, count - 1).astype(np.int64)


def spans_a_week(days: float | Floats) -> Bools:
    """From the first episode to the last, a whole week's export spans a little under 7 days."""
    return np.greater(days, WEEK - 1)


def is_suite(log: Log) -> bool:
    return bool((log.episodes["task_id"] != "").mean() >= 0.5)


def episode_days(log: Log) -> Floats | None:
    """(E,) days since 1970. An episode without a time joins the earliest."""
    times = log.episodes["time"]
    if times.notna().mean() < 0.5:
        return None
    days = (times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return days.fillna(days.min()).to_numpy(dtype=float)


def find_users(log: Log, label: str | None = None) -> tuple[str, Ints | None]:
    """The label that names users or tenants, and each episode's: −1 where it is empty.

    Of several such labels, the one with the fewest values (but not one alone) is the most cautious.
    """
    if label is None:
        sizes = {
            name: values[values != ""].nunique()
            for name, values in log.labels.items()
            if _USER_LABEL.fullmatch(re.sub(r"[\W_]", "", name).casefold().removeprefix("metadata"))
        }
        sizes = {name: size for name, size in sizes.items() if size}
        if not sizes:
            return "", None
        label = min(sizes, key=lambda name: (sizes[name] < 2, sizes[name], name))
    values = log.label(label)
    return label, pd.factorize(values.where(values != ""), sort=True)[0]
