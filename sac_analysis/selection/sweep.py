"""The choice model's path on the whole log and on each fold, with the order of entry."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from sac_analysis import progress
from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.incidence import largest_first
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.features.usage import Usage
from sac_analysis.lazy import lazy_imports
from sac_analysis.selection.resample import each, folds
from sac_analysis.solver.fit import Fit, Path, norms

with lazy_imports(globals()):  # Those who only name a `Sweep` need no numba.
    from sac_analysis.solver.evaluate import gradient
    from sac_analysis.solver.path import fit_path, lambda_grid, lambda_max

POINTS, RATIO = 50, 0.01  # the usual grid
STRETCHES = 4  # it may go on at the same spacing to RATIO ** STRETCHES
ENOUGH = 0.99  # and does, until the support covers this share of the episodes that it was fitted on


@dataclass(frozen=True, eq=False)
class Ranking:
    path: Path
    order: Ints  # every tool that the fit's episodes called, first entrant first
    entered: Ints  # (n_lambdas,) how many of them have entered by each λ


@dataclass(frozen=True, eq=False)
class Fold:
    tasks: Ints  # held out
    ranking: Ranking  # fitted on the other tasks
    by_frequency: Ints  # the baseline's order, from the same tasks


@dataclass(frozen=True, eq=False)
class Sweep:
    ranking: Ranking
    folds: tuple[Fold, ...]  # empty where a single task leaves nothing to hold out
    width: int  # q
    simplified: bool  # q is 1 because the log is large

    @property
    def lambdas(self) -> Floats:
        return self.ranking.path.lambdas


def sweep_choice(design: ChoiceDesign, seed: int) -> Sweep:
    usage, problem = design.usage, design.problem()
    progress.advance("Fitting the path")
    grid = lambda_grid(lambda_max(problem), STRETCHES * (POINTS - 1) + 1, RATIO**STRETCHES)
    weights = usage.weights(usage.scored)

    def far_enough(fit: Fit) -> bool:
        if fit.lam > grid[POINTS - 1]:
            return False
        return bool(np.average(usage.covered(fit.support), weights=weights) >= ENOUGH)

    ranking = rank(problem, fit_path(problem, grid, until=far_enough))
    work = partial(_fit_fold, design, ranking.path.lambdas)
    fitted = each(work, _held_out_tasks(usage, seed), seed, "Checking on held-out tasks")
    return Sweep(ranking, tuple(fitted), problem.width, design.source is None)


def nearest(lambdas: Floats, lam: float) -> int:
    """The place of the λ whose ratio to ``lam`` is closest to 1."""
    return int(np.argmin(np.abs(np.log(lambdas) - np.log(lam))))


def entry_order(path: Path) -> tuple[Ints, Ints]:
    """Tools by the λ at which they enter, then by their norm there; and how many by each λ."""
    entry, strength = np.full(path[0].n_tools, len(path)), np.zeros(path[0].n_tools)
    for index in reversed(range(len(path))):
        fit = path[index]
        entry[fit.support], strength[fit.support] = index, fit.norms
    reached = np.flatnonzero(entry < len(path))
    order = reached[np.lexsort((-strength[reached], entry[reached]))]
    return order, np.searchsorted(entry[order], np.arange(len(path)), side="right")


def rank(problem: ChoiceProblem, path: Path) -> Ranking:
    """Called tools in order of entry. Those that the path does not reach follow, nearest first."""
    called = np.bincount(problem.used.indices, minlength=problem.n_tools) > 0
    order, entered = entry_order(path)
    entered = np.append(0, np.cumsum(called[order]))[entered]
    waiting = np.setdiff1d(np.flatnonzero(called), order, assume_unique=True)
    if len(waiting):
        pull = norms(gradient(problem, path[-1])[waiting])
        waiting = waiting[np.argsort(-pull, kind="stable")]
    return Ranking(path, np.append(order[called[order]], waiting), entered)


def _held_out_tasks(usage: Usage, seed: int) -> list[Ints]:
    """Tasks that count for coverage are dealt evenly; the others ride along."""
    scored = usage.tasks_in(usage.scored)
    if len(scored) < 2:
        return []
    dealt = folds(scored, seed)
    others = np.setdiff1d(np.arange(usage.n_tasks), scored, assume_unique=True)
    return [np.append(part, others[i :: len(dealt)]) for i, part in enumerate(dealt)]


def _fit_fold(design: ChoiceDesign, lambdas: Floats, tasks: Ints, _: np.random.Generator) -> Fold:
    usage = design.usage
    train = ~usage.episodes_of(tasks)
    problem = design.problem(train)
    by_frequency = largest_first(usage.weights(train & usage.scored) @ usage.used)
    return Fold(tasks, rank(problem, fit_path(problem, lambdas)), by_frequency)
