"""What the unchanged policy still covers, on held-out tasks, when the kind of task is misread."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.diagnostics.belief.states import DIRECTIONS, BeliefModel, Misreading, States
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.intervals import wilson_limits
from sac_analysis.selection.resample import each
from sac_analysis.selection.sweep import Fold

ERRORS = np.linspace(0, 2, 21).round(1)
TARGET, BREAK = 0.9, 0.05
MOST_CELLS = 300_000  # held-out episodes × tools in one fold; past it, tasks are sampled


@dataclass(frozen=True, eq=False)
class Routing:
    shown: int  # top tools for each request
    tools: int  # that the policy ranks
    reachable: float  # coverage with all of those shown
    coverage: pd.DataFrame  # by belief error; a column for each of `DIRECTIONS`
    needed: pd.DataFrame  # the same, for the tools to show to stay within `BREAK` of no error
    by_state: pd.DataFrame  # state, episodes, clean, wrong (at ε = 2, most similar), mistaken_for
    tasks: int
    sampled: bool  # not all held-out tasks were scored

    @property
    def clean(self) -> float:
        return float(self.coverage.iloc[0, 0])

    @property
    def breaking(self) -> dict[str, float | None]:
        """For each direction, the first error that loses `BREAK` of coverage."""
        broken = self.coverage <= self.clean - BREAK + 1e-9
        return {name: float(at.idxmax()) if at.any() else None for name, at in broken.items()}

    @property
    def first_break(self) -> float | None:
        """The least breaking point of any direction."""
        return min((at for at in self.breaking.values() if at is not None), default=None)

    def limits(self, direction: str) -> tuple[Floats, Floats]:
        """The 95% limits of one direction's coverage, at each error."""
        return wilson_limits(self.coverage[direction].to_numpy().clip(0, 1), self.tasks)


def misread_routing(model: BeliefModel, states: States, seed: int) -> Routing:
    usage, work = model.design.usage, partial(_fold, model.design, states, model.policy)
    parts = each(work, model.sweep.folds, seed, "Misreading held-out tasks")
    episodes, similar, needs = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    weights = usage.weights(usage.scored)[episodes]
    tools = len(model.sweep.ranking.order)
    # (directions, errors, tools + 1) coverage by the number of tools shown
    lengths = np.minimum(needs, tools + 1).astype(np.int64)
    counts = np.apply_along_axis(np.bincount, -1, lengths, weights, tools + 2)
    curves = np.cumsum(counts[..., :-1], axis=-1) / weights.sum()
    clean = curves[0, 0]
    if clean[-1] < 2 * BREAK:
        raise Lacks(
            "Even with no belief error, the policy has the right tools for under a tenth of new "
            "tasks, since nearly each calls a tool that no other task does. There is no routing "
            "to break. Add more tasks of the same kinds."
        )
    goal = TARGET if clean[-1] >= TARGET else TARGET * clean[-1]
    shown = int(np.searchsorted(clean, goal - 1e-9))
    enough = (curves > clean[shown] - BREAK + 1e-9).argmax(axis=-1)
    right = needs[DIRECTIONS.index("similar")] <= shown
    return Routing(
        shown=shown,
        tools=tools,
        reachable=float(clean[-1]),
        coverage=pd.DataFrame(curves[..., shown].T, ERRORS, DIRECTIONS),
        needed=pd.DataFrame(np.maximum(enough, shown).T, ERRORS, DIRECTIONS),
        by_state=_by_state(states, episodes, similar, weights, right[0], right[-1]),
        tasks=round(weights.sum()),
        sampled=len(episodes) < usage.scored.sum(),
    )


def _fold(
    design: ChoiceDesign, states: States, policy: int, fold: Fold, rng: np.random.Generator
) -> tuple[Ints, Ints, Floats]:
    """Held-out episodes, their most similar states, and (directions, errors, episodes) the
    number of top tools that each needs. A tool that the fit never saw called is never shown.
    """
    usage, order, fit = design.usage, fold.ranking.order, fold.ranking.path[policy]
    tasks = usage.draw_tasks(usage.episodes_of(fold.tasks) & usage.scored, len(fold.tasks), rng)
    runs = np.bincount(usage.task[usage.scored], minlength=usage.n_tasks)[tasks]
    tasks = tasks[np.cumsum(runs) - runs <= MOST_CELLS // len(order)]
    episodes = np.flatnonzero(usage.episodes_of(tasks) & usage.scored)
    contexts = design.contexts(~usage.episodes_of(fold.tasks))
    misreading = Misreading(design, states, contexts, fit, episodes)

    order = order[~usage.builtin[order]] if not usage.builtin[order].all() else order
    used = usage.used[episodes]
    called = used[:, order].toarray() > 0
    unseen = used @ ~(usage.builtin | np.isin(np.arange(usage.n_tools), order)) > 0
    offered = _offered(design, episodes, order)
    blocks = fit.theta[order, : contexts.shape[1]]  # a first step has no history
    ties = 1e-9 * np.arange(len(order))  # equal scores go in order of entry
    needs = np.empty((len(DIRECTIONS), len(ERRORS), len(episodes)))
    for d, e in np.ndindex(needs.shape[:2]):
        scores = misreading.contexts(DIRECTIONS[d], float(ERRORS[e])) @ blocks.T - ties
        lowest = np.where(called, scores, np.inf).min(axis=1, keepdims=True)
        needs[d, e] = ((scores >= lowest) & offered).sum(axis=1)
    needs[..., unseen] = np.inf
    return episodes, misreading.towards["similar"], needs


def _offered(design: ChoiceDesign, episodes: Ints, tools: Ints) -> Bools:
    if design.offers is None:
        return np.ones((1, len(tools)), dtype=bool)
    return design.offers[:, tools][design.offer[episodes]].toarray() > 0


def _by_state(
    states: States, episodes: Ints, similar: Ints, weights: Floats, clean: Bools, wrong: Bools
) -> pd.DataFrame:
    """The states that lose most come first."""
    names, own = np.array(states.names, dtype=object), states.own[episodes]
    rows = [
        (
            names[state],
            int(rows.sum()),
            np.average(clean[rows], weights=weights[rows]),
            np.average(wrong[rows], weights=weights[rows]),
            names[np.bincount(similar[rows]).argmax()],
            weights[rows] @ (clean[rows] * 1.0 - wrong[rows]),
        )
        for state in np.unique(own)
        for rows in [own == state]
    ]
    table = pd.DataFrame(
        rows, columns=["state", "episodes", "clean", "wrong", "mistaken_for", "lost"]
    )
    return table.sort_values("lost", ascending=False, kind="stable").drop(columns="lost")
