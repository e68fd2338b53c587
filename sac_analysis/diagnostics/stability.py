"""Whether other tasks of the same kind would give the same keep list."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval, Z
from sac_analysis.selection.half_samples import HalfSamples
from sac_analysis.selection.keep import KeepSet
from sac_analysis.words import percent

SURE = 0.8  # a tool is settled if this share of half-samples agree with the whole log about it


@dataclass(frozen=True, eq=False)
class Stability:
    index: Interval | None  # Nogueira's; None where every half selects all tools or none
    overlap: float  # the share of one half's list that is in the other's
    probability: Floats  # (M,) the share of halves that keep each tool; 1 for pins and built-ins
    shaky: Ints  # kept, but often not by a half; least often first
    contenders: Ints  # not kept, but often by a half; most often first
    size: int  # of the list, without pins
    tasks: int  # in each half
    all_tasks: int

    @property
    def sentence(self) -> str:
        """A clause for the line on how far to trust the verdict."""
        if self.overlap == 1:
            return "separate halves of the log give the same keep list"
        return f"separate halves of the log agree on {percent(self.overlap)} of the keep list"

    def summary(self) -> dict[str, Any]:
        unknown = dict.fromkeys(("estimate", "low", "high"))
        return {
            **(vars(self.index) if self.index else unknown),
            "identical": self.index is None,
            "overlap": self.overlap,
            "list_size": self.size,
            "tasks_per_half": self.tasks,
        }


def selection_stability(usage: Usage, halved: HalfSamples, keep: KeepSet) -> Stability:
    """Each half keeps as many entrants as the whole log does."""
    probability = np.zeros(usage.n_tools)
    probability[halved.tools] = halved.chances(keep.size)
    probability[keep.pinned] = probability[usage.builtin] = 1
    kept = np.isin(np.arange(usage.n_tools), keep.tools)
    shaky = np.flatnonzero(kept & (probability < SURE))
    contenders = np.flatnonzero(~kept & (1 - probability < SURE - 1e-9))
    return Stability(
        index=stability_index(halved, keep.size),
        overlap=float(halved.samples.agreement.overlap[keep.size]),
        probability=probability,
        shaky=shaky[np.argsort(probability[shaky], kind="stable")],
        contenders=contenders[np.argsort(-probability[contenders], kind="stable")],
        size=keep.size,
        tasks=halved.samples.tasks,
        all_tasks=halved.all_tasks,
    )


def stability_index(halved: HalfSamples, size: int) -> Interval | None:
    index = float(halved.samples.agreement.index[size])
    if np.isnan(index):
        return None
    margin = Z * float(halved.spread[size])
    return Interval(index, max(index - margin, -1.0), min(index + margin, 1.0))
