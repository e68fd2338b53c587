"""How the keep list's stability and coverage grow with the number of tasks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats
from sac_analysis.errors import Lacks
from sac_analysis.features.usage import Usage
from sac_analysis.selection.coverage import held_out_coverage
from sac_analysis.selection.half_samples import FEWEST_TASKS, HalfSamples, Samples
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.sweep import Sweep, covered
from sac_analysis.words import count

MEASURES = ("overlap", "index", "coverage")
AHEAD = (1, 2, 4)  # times the log's own size


@dataclass(frozen=True, eq=False)
class LearningCurve:
    measured: pd.DataFrame  # by number of tasks; a column for each of `MEASURES`
    extrapolated: pd.DataFrame  # the same, at `AHEAD`
    size: int  # of the list, without pins


def learning_curve(
    samples: list[Samples], halved: HalfSamples, usage: Usage, sweep: Sweep, keep: KeepSet
) -> LearningCurve:
    if len(samples) < 2:
        raise Lacks(
            f"{count(halved.all_tasks, 'task')} are too few to show a trend. With "
            f"{4 * FEWEST_TASKS} or more, this shows what more logs would add."
        )
    k = keep.size
    measured = pd.DataFrame(
        [(s.agreement.overlap[k], s.agreement.index[k], s.coverage[k]) for s in samples],
        index=[s.tasks for s in samples],
        columns=MEASURES,
    ).dropna(axis=1)
    ahead = halved.all_tasks * np.array(AHEAD)
    extrapolated = {
        name: extrapolate(measured.index.to_numpy(), values.to_numpy(), ahead)
        for name, values in measured.items()
    }
    ceiling = max(_best_coverage(usage, sweep, k), measured["coverage"].iloc[-1])
    extrapolated["coverage"] = np.minimum(extrapolated["coverage"], ceiling)
    return LearningCurve(measured, pd.DataFrame(extrapolated, index=ahead), k)


def _best_coverage(usage: Usage, sweep: Sweep, size: int) -> float:
    """What the best list of this size would cover, which no amount of logging can pass.

    The list flatters its own tasks by about as much as it falls short on held-out ones.
    """
    own = usage.task_means(covered(usage, sweep.ranking.order[:size]), usage.scored).mean()
    return float(own + held_out_coverage(usage, sweep).by_size[size]) / 2


def extrapolate(tasks: Floats, values: Floats, ahead: Floats) -> Floats:
    """On from the last two values, never downward, by the lower of two rules.

    One is a straight line in 1/√tasks, as errors of ranking shrink. In the other, the distance to
    1 falls as a power of the tasks, as the share of unseen tools does.
    """
    (fewer, more), (before, last) = tasks[-2:], values[-2:]
    if last <= before:
        return np.full(len(ahead), last)
    line = last + (last - before) * (more**-0.5 - ahead**-0.5) / (fewer**-0.5 - more**-0.5)
    steps = np.log(ahead / more) / np.log(more / fewer)
    return np.minimum(line, 1 - (1 - last) * ((1 - last) / (1 - before)) ** steps)
