"""Did a change help? Side B against side A: outcomes, other labels, and the tools that moved."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import chdtri

from sac_analysis.arrays import Floats
from sac_analysis.compare.contrast import Contrast, paired, unpaired
from sac_analysis.compare.sides import Side
from sac_analysis.errors import SacError
from sac_analysis.features.usage import Usage, indicator
from sac_analysis.intervals import LEVEL, likelihood_ratio
from sac_analysis.selection.keep import definition_tokens
from sac_analysis.words import code

LEAST_GAP = 0.1  # in one value's share of a side
LEAST_EVIDENCE = 9.0  # as a likelihood ratio: three standard errors

TOKENS, TOOLS = "Definition tokens on offer", "Tools on offer"
MOST_GROUPS = 12
Held = Mapping[str, str | None]


@dataclass(frozen=True)
class Mismatch:
    label: str
    value: str  # the one whose shares differ most
    shares: tuple[float, float]
    shared: list[str]  # the values that both sides have


def mismatches(a: Side, b: Side) -> list[Mismatch]:
    found, sizes = [], np.array([len(a.task_keys), len(b.task_keys)])
    for label in _other_labels(a, b):
        tasks = _tasks_by_value(a, b, label)
        shares = tasks / sizes
        gap = (shares["a"] - shares["b"]).abs()
        evidence = likelihood_ratio(tasks["a"], sizes[0], tasks["b"], sizes[1])
        if (clear := (gap >= LEAST_GAP) & (evidence >= LEAST_EVIDENCE)).any():
            value = gap[clear].idxmax()
            found.append(Mismatch(label, value, tuple(shares.loc[value]), _shared(tasks)))
    return found


def shared_labels(a: Side, b: Side) -> dict[str, list[str]]:
    """For each label, the values that both sides have."""
    return {label: _shared(_tasks_by_value(a, b, label)) for label in _other_labels(a, b)}


def held_alike(
    sides: tuple[Side, Side], label: str, value: str | None
) -> tuple[tuple[Side, Side], list[str]]:
    """The episodes with this value, or with any that both sides have; and the values kept."""
    values = [v for v in _shared(_tasks_by_value(*sides, label)) if value in (None, v)]
    if not values:
        raise SacError(f"The sides share no such value of {code(label)}, so it cannot be held.")
    return (sides[0].having(label, values), sides[1].having(label, values)), values


def _other_labels(a: Side, b: Side) -> list[str]:
    """Those of both logs, but for one that just names the sides."""
    return [
        label
        for label in a.usage.log.labels.columns.intersection(b.usage.log.labels.columns)
        if not all((s.usage.log.labels[label][s.episodes] == s.name).all() for s in (a, b))
    ]


def _tasks_by_value(a: Side, b: Side, label: str) -> pd.DataFrame:
    columns = {}
    for name, side in (("a", a), ("b", b)):
        values = side.usage.log.label(label).astype("category").cat
        tasks = np.bincount(values.codes, side.usage.weights(side.episodes), len(values.categories))
        columns[name] = pd.Series(tasks, values.categories)
    return pd.DataFrame(columns).fillna(0)


def _shared(tasks: pd.DataFrame) -> list[str]:
    return tasks.index[(tasks > 0).all(axis="columns")].tolist()


def moved_tools(a: Side, b: Side, is_paired: bool) -> pd.DataFrame:
    """A row for each name that either side called, off-catalog ones too; clear changes first.

    Columns: id; a and b, the shares of episodes that call it, tasks weighed equally; and clear,
    whether the change stands after allowing for the number of tools.
    """
    ids = pd.Index(pd.concat([side.usage.log.tools["id"] for side in (a, b)]).unique())
    first, second = _use_by_task(a, ids), _use_by_task(b, ids)
    (hits_a, n_a), (hits_b, n_b) = ((use.sum(axis=0), use.shape[0]) for use in (first, second))
    if is_paired:  # McNemar's statistic, for shares of runs as well as 0 and 1
        evidence = (hits_b - hits_a) ** 2 / np.maximum(((second - first) ** 2).sum(axis=0), 1e-12)
    else:
        evidence = likelihood_ratio(hits_a, n_a, hits_b, n_b)
    called = hits_a + hits_b > 0
    clear = evidence > chdtri(1, LEVEL / max(called.sum(), 1))
    table = pd.DataFrame({"id": ids, "a": hits_a / n_a, "b": hits_b / n_b, "clear": clear})[called]
    order = np.lexsort((-(table["b"] - table["a"]).abs(), ~table["clear"]))
    return table.iloc[order].reset_index(drop=True)


def _use_by_task(side: Side, ids: pd.Index) -> csr_array:
    """(the side's tasks by key, ids) the share of each task's runs that call each tool."""
    usage, calls = side.usage, side.usage.log.calls
    tool = ids.get_indexer(usage.log.tools["id"])[calls["tool"].to_numpy()]
    used = indicator(calls["episode"].to_numpy(), tool, (usage.n_episodes, len(ids)))
    episodes = np.flatnonzero(side.episodes)
    keys, row = np.unique(side.keys[usage.task[episodes]], return_inverse=True)
    weights = usage.weights(side.episodes)[episodes]
    return csr_array((weights, (row, episodes)), shape=(len(keys), usage.n_episodes)) @ used


@dataclass(frozen=True, eq=False)
class Comparison:
    names: tuple[str, str]
    paired: bool
    tasks: int  # compared; where not paired, those of either side
    left_out: int  # tasks that only one side ran, where paired
    outcome: Contrast | None  # None without outcomes on both sides
    is_rate: bool  # every reward is 0 or 1
    costs: dict[str, Contrast]  # what an episode takes, by name
    moved: pd.DataFrame  # see `moved_tools`
    mismatches: list[Mismatch]  # other labels in which the sides differ
    held: dict[str, list[str]]  # labels held alike, and the values that this kept
    groups: dict[str, dict[str, Contrast]]  # the outcome for each value of another label

    @property
    def unfair(self) -> list[Mismatch]:
        """Those that a filter would take out. A label with no value in common is the change."""
        return [mismatch for mismatch in self.mismatches if mismatch.shared]

    def summary(self) -> dict[str, Any]:
        """What ``sac compare --json`` prints."""
        keys = ("a", "b", "gained", "lost", "p_value", "difference", "detectable")
        shown = ("no_difference_shown", "better", "worse")
        finding = shown[self.outcome.direction] if self.outcome else None
        return {
            "sides": self.names,
            "paired": self.paired,
            "tasks": self.tasks,
            **{key: getattr(self.outcome, key, None) for key in keys},
            "finding": "not_comparable" if self.unfair else finding,
            "also_differs_in": [mismatch.label for mismatch in self.mismatches],
            "held": self.held,
            "by_label": self.groups,
            "per_episode": self.costs,
            "moved": self.moved[self.moved["clear"]].drop(columns="clear"),
        }


def compare(sides: tuple[Side, Side], hold: Held | None = None) -> Comparison:
    """``hold`` fixes other labels: each at a value, or with None at those that both sides have."""
    held = {}
    for label, value in (hold or {}).items():
        sides, held[label] = held_alike(sides, label, value)
    scored = _where_known(sides, [side.usage.reward for side in sides])
    a, b = scored if all(side.episodes.any() for side in scored) else sides
    is_paired, either = _mostly_shared(a, b), len(np.union1d(a.task_keys, b.task_keys))
    a, b = _on_shared_tasks(a, b) if is_paired else (a, b)
    tasks = len(a.task_keys) if is_paired else either
    rewards = np.concatenate([side.usage.reward[side.episodes] for side in (a, b)])
    outcome = _contrast((a, b), is_paired, _reward)
    costs = {name: _contrast((a, b), is_paired, values) for name, values in _COSTS.items()}
    return Comparison(
        names=(a.name, b.name),
        paired=is_paired,
        tasks=tasks,
        left_out=either - tasks,
        outcome=outcome,
        is_rate=bool(np.isin(rewards, (0, 1)).all()),
        costs={name: found for name, found in costs.items() if found and (found.a or found.b)},
        moved=moved_tools(a, b, is_paired),
        mismatches=mismatches(a, b),
        held=held,
        groups=dict(_groups(a, b, is_paired)) if outcome else {},
    )


def _mostly_shared(a: Side, b: Side) -> bool:
    """Pairing on a few repeated requests would throw away nearly all of the evidence."""
    shared = len(np.intersect1d(a.task_keys, b.task_keys, assume_unique=True))
    return 2 * shared >= min(len(a.task_keys), len(b.task_keys))


def _on_shared_tasks(a: Side, b: Side) -> tuple[Side, Side]:
    in_b, in_a = np.isin(a.keys, b.task_keys), np.isin(b.keys, a.task_keys)
    return a.only(in_b[a.usage.task]), b.only(in_a[b.usage.task])


def _where_known(sides: tuple[Side, Side], values: list[Floats]) -> tuple[Side, Side]:
    return sides[0].only(~np.isnan(values[0])), sides[1].only(~np.isnan(values[1]))


def _contrast(
    sides: tuple[Side, Side], is_paired: bool, measure: Callable[[Usage], Floats]
) -> Contrast | None:
    """``measure`` gives a value for each episode, NaN where unknown."""
    values = [measure(side.usage) for side in sides]
    sides = _where_known(sides, values)
    sides = _on_shared_tasks(*sides) if is_paired else sides
    if not all(side.episodes.any() for side in sides):
        return None
    a, b = (
        side.usage.task_means(own, side.episodes)[np.argsort(side.task_keys)]
        for side, own in zip(sides, values, strict=True)
    )
    return paired(a, b) if is_paired else unpaired(a, b)


def _groups(a: Side, b: Side, is_paired: bool) -> Iterator[tuple[str, dict[str, Contrast]]]:
    for label, values in shared_labels(a, b).items():
        if 1 < len(values) <= MOST_GROUPS:
            found = {
                value: _contrast(
                    (a.having(label, [value]), b.having(label, [value])), is_paired, _reward
                )
                for value in values
            }
            yield label, {value: contrast for value, contrast in found.items() if contrast}


def _reward(usage: Usage) -> Floats:
    return usage.reward


def _on_offer(usage: Usage, size: Floats) -> Floats:
    if not usage.log.has_catalog:
        return np.full(usage.n_episodes, np.nan)
    totals = np.array([size.sum()]) if usage.offers is None else usage.offers @ size
    return totals[usage.offer]


def _total(usage: Usage, column: str) -> Floats:
    """Unknown for an episode that made calls and has a value for none of them."""
    episode, values = (usage.log.calls[name].to_numpy() for name in ("episode", column))
    known, size = ~np.isnan(values), usage.n_episodes
    unknown = (np.bincount(episode[known], minlength=size) == 0) & (_calls(usage) > 0)
    return np.where(
        unknown | ~known.any(), np.nan, np.bincount(episode[known], values[known], size)
    )


def _calls(usage: Usage) -> Floats:
    return np.bincount(usage.log.calls["episode"], minlength=usage.n_episodes).astype(float)


_COSTS: dict[str, Callable[[Usage], Floats]] = {
    TOKENS: lambda usage: _on_offer(usage, definition_tokens(usage)),
    TOOLS: lambda usage: _on_offer(usage, np.ones(usage.n_tools)),
    "Calls": _calls,
    "Failed calls": lambda usage: _total(usage, "error"),
    "Seconds in tools": lambda usage: _total(usage, "latency_ms") / 1000,
    "Cost": lambda usage: _total(usage, "cost"),
}
