"""What a finding is, and the evidence that every kind of finding rests on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.usage import FEWEST_CLUSTERS, Usage
from sac_analysis.intervals import Interval, clustered_interval, effective_size, wilson
from sac_analysis.words import count, dollars, money, unmarked

Kind = Literal[
    "confusion",
    "skipped",
    "worse_outcome",
    "errors",
    "off_catalog",
    "repeats",
    "large_results",
    "idle_server",
    "idle_skills",
    "loading",
    "change",
]
Unit = Literal["failed episode", "dollar", "money", "call", "episode", "token", "unused name"]

EXAMPLES = 5
FEWEST_TASKS = 3  # what happens in fewer does not recur
MOST_OF_A_KIND = 10
FAILURE = 10  # in ranking, a failure weighs as much as the bill of so many episodes
LARGE = 0.25  # of the bill: worth acting on even if the assumptions behind it are well off
TRIVIAL = 0.01  # of the episodes, the bill or the calls


@dataclass(frozen=True)
class Action:
    text: str
    paste: str = ""  # a config or a sentence, ready to copy
    language: str | None = None  # of ``paste``
    undo: str = ""


@dataclass(frozen=True)
class Finding:
    """One thing to fix. Its texts are sentences in the sense of `words`."""

    kind: Kind
    title: str
    evidence: str
    action: Action
    size: Interval  # in this log, with the 95% limits for another log as long
    unit: Unit
    share: float  # the size, as a share of all the log's episodes, dollars, calls or tokens
    tools: tuple[str, ...] = ()
    server: str | None = None
    episodes: tuple[str, ...] = ()  # ids of example runs
    pairs: tuple[tuple[str, str], ...] = ()  # a failing run, and a passing run of the same task
    p_value: float | None = None  # corrected for the number of things tested
    assumed: bool = False  # its size rests on assumed sizes of prompts or definitions

    @property
    def text(self) -> str:
        return f"{self.title} {self.evidence} {self.action.text}"

    @property
    def worth(self) -> str:
        """Such as "31 failed episodes" or "$212"."""
        size = self.size.estimate
        if self.unit == "money":  # in the user's own currency
            return money(size, "")
        return dollars(size) if self.unit == "dollar" else count(size, self.unit)

    def summary(self) -> dict[str, Any]:
        action = vars(self.action) | {"text": unmarked(self.action.text)}
        texts = {name: unmarked(getattr(self, name)) for name in ("title", "evidence", "text")}
        return vars(self) | texts | {"action": action | {"undo": unmarked(self.action.undo)}}


@dataclass(frozen=True)
class Findings:
    """The findings of a log, best first. It can be indexed and iterated like a list."""

    items: tuple[Finding, ...]
    checked: tuple[str, ...]  # what was looked for, as phrases
    unchecked: tuple[str, ...]  # sentences: what the log lacks for the other kinds

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def summary(self) -> dict[str, Any]:
        """What ``sac findings --json`` prints."""
        return {
            "findings": [finding.summary() for finding in self],
            "checked": self.checked,
            "unchecked": [unmarked(sentence) for sentence in self.unchecked],
        }


def total(usage: Usage, episodes: Ints, amounts: Floats | None = None) -> Interval:
    """The number of these episodes, or the sum of an amount for each entry, with its limits.

    The limits are the widest of those from the log's tasks, users and days.
    """
    everything, n = np.ones(usage.n_episodes, dtype=bool), usage.n_episodes
    groups = [grouping.group for grouping in usage.groupings(everything)]
    values, ones = np.bincount(episodes, amounts, n).astype(float), np.ones(n)
    if amounts is None:
        values = np.minimum(values, 1)
        size = min(effective_size(values, ones, group, usage.n_tasks) for group in groups)
        share = wilson(values.mean(), size)
        return Interval(float(values.sum()), n * share.low, n * share.high)
    # Amounts are skewed, so the limits are set on the log scale.
    mean = max(float(values.mean()), 1e-300)
    groups = [group for group in groups if group.max() + 1 >= FEWEST_CLUSTERS] or groups[:1]
    half = max(clustered_interval(values, ones, group).high - mean for group in groups)
    factor = float(np.exp(min(half / mean, 20)))
    return Interval(n * mean, n * mean / factor, n * mean * factor)


def exactly(size: float) -> Interval:
    return Interval(size, size, size)


def recurs(usage: Usage, episodes: Ints) -> bool:
    """Whether these span several tasks, and are not one user's or one day's among many."""
    tasks, *others = usage.groupings(np.ones(usage.n_episodes, dtype=bool))
    return len(np.unique(tasks.group[episodes])) >= FEWEST_TASKS and all(
        np.ptp(other.group[episodes]) > 0 or other.group.max() + 1 < FEWEST_CLUSTERS
        for other in others
    )


def examples(usage: Usage, episodes: Ints) -> tuple[str, ...]:
    """The ids of the first of these episodes, one for each task."""
    return episode_ids(usage, episodes[one_per_task(usage, episodes)])


def one_per_task(usage: Usage, episodes: Ints) -> Ints:
    return np.flatnonzero(~pd.Index(usage.task[episodes]).duplicated())[:EXAMPLES]


def episode_ids(usage: Usage, episodes: Ints) -> tuple[str, ...]:
    ids = usage.log.episodes["id"].array  # For a few, `take` is slow: it joins Arrow's chunks.
    return tuple(ids[episode] for episode in episodes.tolist())


def callers(usage: Usage, tool: int) -> Bools:
    """(E,) called this row of ``log.tools``, which may be outside the catalog."""
    calls = usage.log.calls
    episodes = calls["episode"].to_numpy()[calls["tool"].to_numpy() == tool]
    return np.bincount(episodes, minlength=usage.n_episodes) > 0


def in_tasks(usage: Usage, episodes: Ints) -> str:
    return count(len(np.unique(usage.task[episodes])), "task")


def ranked(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Failed episodes and money by their share of the whole, then the rest by theirs."""

    def place(finding: Finding) -> tuple[int, float]:
        weights = {"failed episode": FAILURE, "dollar": 1, "money": 1}
        weight = finding.share * weights.get(finding.unit, 0)
        if finding.assumed and finding.share < LARGE:
            return 2, -finding.share
        if weight >= TRIVIAL:
            return 0, -weight
        return 2 if finding.kind.startswith("idle") else 1, -finding.share

    ordered = sorted(findings, key=place)
    kinds = pd.Series([finding.kind for finding in ordered], dtype=object)
    earlier = kinds.groupby(kinds).cumcount()
    return tuple(f for f, n in zip(ordered, earlier, strict=True) if n < MOST_OF_A_KIND)
