"""The choice model along λ: its held-out loss, and what each fixed list would cover and cost."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.usage import Usage
from sac_analysis.selection.coverage import Coverage, held_out_coverage
from sac_analysis.selection.keep import KeepSet, definition_tokens
from sac_analysis.selection.resample import each
from sac_analysis.selection.sweep import Fold, Sweep
from sac_analysis.solver.evaluate import row_losses

MOST_BAND_EPISODES = 4_000_000  # summed over the sizes at which the band is exact
MOST_TASKS = 1_000  # scored in each fold


@dataclass(frozen=True, eq=False)
class HeldOutLoss:
    lambdas: Floats
    tasks: Ints  # that were scored, in increasing order
    by_task: Floats  # (tasks, n_lambdas) each one's part of the mean loss a step

    @property
    def mean(self) -> Floats:
        return self.by_task.sum(axis=0)

    @property
    def best(self) -> int:
        """The index of the cross-validated λ."""
        return int(np.argmin(self.mean))


def held_out_loss(design: ChoiceDesign, sweep: Sweep, seed: int) -> HeldOutLoss:
    if not sweep.folds:
        raise Lacks("With a single task nothing can be held out. Add runs of other tasks.")
    parts = each(partial(_score, design), sweep.folds, seed, "Scoring held-out tasks")
    tasks, totals, steps = (np.concatenate(part) for part in zip(*parts, strict=True))
    order = np.argsort(tasks)
    return HeldOutLoss(sweep.lambdas, tasks[order], totals[order] / steps.sum())


def _score(
    design: ChoiceDesign, fold: Fold, rng: np.random.Generator
) -> tuple[Ints, Floats, Floats]:
    """Some held-out tasks, each one's summed loss at each λ, and its weight in steps."""
    usage = design.usage
    train = ~usage.episodes_of(fold.tasks)
    tasks = usage.draw_tasks(design.fitted & ~train, MOST_TASKS, rng)
    problem = design.problem(usage.episodes_of(tasks), train=train)
    episodes = design.steps.episode[design.rows(usage.episodes_of(tasks))]
    tasks, task = np.unique(usage.task[episodes], return_inverse=True)
    weights = np.asarray(problem.weights)
    totals = [np.bincount(task, row_losses(problem, fit) * weights) for fit in fold.ranking.path]
    return tasks, np.column_stack(totals), np.bincount(task, weights).astype(float)


def path_profile(usage: Usage, sweep: Sweep, keep: KeepSet) -> pd.DataFrame:
    """For each λ, the list that the Verdict would keep: with pins and built-ins, within budget.

    Columns: lam, entrants, tools, tokens (per episode; NaN without definitions), held-out
    coverage with its low and high limits, and that of as many tools ranked by frequency.
    """
    order, pinned = sweep.ranking.order, keep.pinned
    entered = np.minimum(sweep.ranking.entered, keep.allowed)
    curve = held_out_coverage(usage, sweep, pinned)
    baseline = held_out_coverage(usage, sweep, pinned, by_frequency=True)
    low, high = _band(curve, entered, keep.size, MOST_BAND_EPISODES // usage.n_episodes)
    always = usage.builtin.copy()
    always[pinned] = True

    def total(size: Floats) -> Floats:
        running = np.append(0, np.cumsum((size * ~always)[order]))
        return running[entered] + (size * always).sum()

    return pd.DataFrame(
        {
            "lam": sweep.lambdas,
            "entrants": entered,
            "tools": total(np.ones(usage.n_tools)).astype(int),
            "tokens": total(definition_tokens(usage) * usage.offered_share),
            "coverage": curve.by_size[entered],
            "low": low,
            "high": high,
            "by_frequency": baseline.by_size[entered],
        }
    )


def _band(curve: Coverage, sizes: Ints, kept: int, most: int) -> tuple[Floats, Floats]:
    """The limits at each size. Each takes a pass over the log, so past ``most`` some interpolate.

    Those of the ``kept`` size are the Verdict's own.
    """
    exact = np.unique(sizes)
    if len(exact) > (most := max(most, 6)):
        exact = np.union1d(exact[np.linspace(0, len(exact) - 1, most).astype(int)], kept)
    limits = np.array([(found.low, found.high) for found in map(curve.at, exact)])
    margins = limits - curve.by_size[exact, None]
    low, high = (curve.by_size[sizes] + np.interp(sizes, exact, side) for side in margins.T)
    return np.clip(low, 0, 1) * (not curve.short), np.clip(high, 0, 1)
