"""Other labels in which two sides differ, which could pass for the effect of the change."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sac_analysis.decide.sides import Side
from sac_analysis.diagnostics.shares import likelihood_ratio
from sac_analysis.errors import SacError
from sac_analysis.words import code

LEAST_GAP = 0.1  # in one value's share of a side
LEAST_EVIDENCE = 9.0  # as a likelihood ratio: three standard errors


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
