"""Did a change help? Side B against side A, task by task where both ran the same tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats
from sac_analysis.decide.compare_labels import Mismatch, held_alike, mismatches, shared_labels
from sac_analysis.decide.compare_tools import moved_tools
from sac_analysis.decide.contrast import Contrast, paired, unpaired
from sac_analysis.decide.sides import Side
from sac_analysis.features.usage import Usage
from sac_analysis.selection.keep import definition_tokens

TOKENS, TOOLS = "Definition tokens on offer", "Tools on offer"
MOST_GROUPS = 12
Held = Mapping[str, str | None]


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
