"""Whether other tasks would give the same keep list, and what more tasks would add."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL, Interval
from sac_analysis.selection.coverage import held_out_coverage
from sac_analysis.selection.half_samples import FEWEST_GROUPS, HalfSamples, Samples
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.sweep import Sweep
from sac_analysis.words import count, percent

SURE = 0.8  # a tool is settled if this share of half-samples agree with the whole log about it

MEASURES = ("overlap", "index", "coverage")
AHEAD = (1, 2, 4)  # times the log's own size


@dataclass(frozen=True, eq=False)
class Stability:
    index: Interval | None  # Nogueira's; None where every half selects all tools or none
    overlap: float  # the share of one half's list that is in the other's
    probability: Floats  # (M,) the share of halves that keep each tool; 1 for pins and built-ins
    shaky: Ints  # kept, but often not by a half; least often first
    contenders: Ints  # not kept, but often by a half; most often first
    size: int  # of the list, without pins
    tasks: int  # in each half
    unit: str  # what was split in half: "task", "user" or "day"

    @property
    def sentence(self) -> str:
        """The agreement between halves, as a clause for the Verdict."""
        halves = "separate halves of the " + ("log" if self.unit == "task" else f"{self.unit}s")
        if self.overlap == 1:
            return f"{halves} give the same keep list"
        return f"{halves} agree on {percent(self.overlap)} of the keep list"

    def summary(self) -> dict[str, Any]:
        unknown = dict.fromkeys(("estimate", "low", "high"))
        return {
            **(vars(self.index) if self.index else unknown),
            "identical": self.index is None,
            "overlap": self.overlap,
            "list_size": self.size,
            "tasks_per_half": self.tasks,
            "split_by": self.unit,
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
        unit=halved.unit,
    )


def stability_index(halved: HalfSamples, size: int) -> Interval | None:
    index = float(halved.samples.agreement.index[size])
    if np.isnan(index):
        return None
    margin = float(stdtrit(halved.all_groups - 1, 1 - LEVEL / 2) * halved.index_error[size])
    return Interval(index, max(index - margin, -1.0), min(index + margin, 1.0))


@dataclass(frozen=True, eq=False)
class LearningCurve:
    measured: pd.DataFrame  # by the number of ``unit``s; a column for each of `MEASURES`
    extrapolated: pd.DataFrame  # the same, at `AHEAD`
    size: int  # of the list, without pins
    unit: str  # "task", "user" or "day"

    @property
    def coverage_gain(self) -> float:
        """The extrapolated rise in coverage from this log to the largest of `AHEAD`."""
        return float(np.ptp(self.extrapolated["coverage"]))


def learning_curve(
    samples: list[Samples], halved: HalfSamples, usage: Usage, sweep: Sweep, keep: KeepSet
) -> LearningCurve:
    if len(samples) < 2:
        raise Lacks(
            f"{count(halved.all_groups, halved.unit)} are too few to show a trend. With "
            f"{4 * FEWEST_GROUPS} or more, this shows what more logs would add."
        )
    k = keep.size
    measured = pd.DataFrame(
        [(s.agreement.overlap[k], s.agreement.index[k], s.coverage[k]) for s in samples],
        index=[s.groups for s in samples],
        columns=MEASURES,
    ).dropna(axis=1)
    ahead = halved.all_groups * np.array(AHEAD)
    extrapolated = {
        name: extrapolate(measured.index.to_numpy(), values.to_numpy(), ahead)
        for name, values in measured.items()
    }
    ceiling = max(_best_coverage(usage, sweep, k), measured["coverage"].iloc[-1])
    extrapolated["coverage"] = np.minimum(extrapolated["coverage"], ceiling)
    return LearningCurve(measured, pd.DataFrame(extrapolated, index=ahead), k, halved.unit)


def _best_coverage(usage: Usage, sweep: Sweep, size: int) -> float:
    """The coverage of the best possible list of this size: a ceiling for extrapolation.

    In-sample coverage is too high by about as much as held-out coverage is too low, so this is
    their mean.
    """
    own = usage.share(usage.covered(sweep.ranking.order[:size]), usage.scored).estimate
    return float(own + held_out_coverage(usage, sweep).by_size[size]) / 2


def extrapolate(tasks: Floats, values: Floats, ahead: Floats) -> Floats:
    """Extrapolate from the last two values, never downward, by the lower of two models.

    One is linear in 1/√tasks, as ranking errors are. In the other the distance to 1 is a power law
    in tasks, as the share of unseen tools is.
    """
    (fewer, more), (before, last) = tasks[-2:], values[-2:]
    if last <= before:
        return np.full(len(ahead), last)
    line = last + (last - before) * (more**-0.5 - ahead**-0.5) / (fewer**-0.5 - more**-0.5)
    steps = np.log(ahead / more) / np.log(more / fewer)
    return np.minimum(line, 1 - (1 - last) * ((1 - last) / (1 - before)) ** steps)
