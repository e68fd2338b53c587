"""The choice model's loss on held-out tasks along λ, and the λ that it favours."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from sac_analysis.arrays import Floats
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.selection.resample import each
from sac_analysis.selection.sweep import Fold, Sweep
from sac_analysis.solver.evaluate import row_losses

MOST_TASKS = 1_000  # scored in each fold


@dataclass(frozen=True, eq=False)
class HeldOutLoss:
    lambdas: Floats
    by_task: Floats  # (scored tasks, n_lambdas) loss per step, scaled so that its mean is the loss

    @property
    def mean(self) -> Floats:
        return self.by_task.mean(axis=0)

    @property
    def best(self) -> int:
        """The index of the cross-validated λ."""
        return int(np.argmin(self.mean))


def held_out_loss(design: ChoiceDesign, sweep: Sweep, seed: int) -> HeldOutLoss:
    if not sweep.folds:
        raise Lacks("With a single task nothing can be held out. Add runs of other tasks.")
    parts = each(partial(_score, design), sweep.folds, seed, "Scoring held-out tasks")
    totals, steps = (np.concatenate(part) for part in zip(*parts, strict=True))
    return HeldOutLoss(sweep.lambdas, totals / steps.mean())


def _score(design: ChoiceDesign, fold: Fold, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Each held-out task's summed loss at each λ, and its weight in steps."""
    usage = design.usage
    train = ~usage.episodes_of(fold.tasks)
    tasks = usage.draw_tasks(design.fitted & ~train, MOST_TASKS, rng)
    problem = design.problem(usage.episodes_of(tasks), train=train)
    task, weights = problem.clusters, np.asarray(problem.weights)
    totals = [np.bincount(task, row_losses(problem, fit) * weights) for fit in fold.ranking.path]
    return np.column_stack(totals), np.bincount(task, weights).astype(float)
