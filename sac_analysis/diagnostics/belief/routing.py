"""What the unchanged policy still covers, on held-out tasks, when the kind of task is misread."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.diagnostics.belief.states import DIRECTIONS, BeliefModel, Misreading, States
from sac_analysis.diagnostics.value.cuts import TaskTotals
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.incidence import largest_first, membership
from sac_analysis.features.usage import Usage
from sac_analysis.selection.coverage import Curve, held_out_coverage
from sac_analysis.selection.resample import each
from sac_analysis.selection.sweep import Ranking, rank
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_path

ERRORS = np.linspace(0, 2, 21).round(1)
TARGET, BREAK = 0.9, 0.05
MOST_CELLS = 300_000  # held-out episodes × tools in one fold; past it, tasks are sampled


@dataclass(frozen=True, eq=False)
class Routing:
    """Held-out coverage when each request is shown the policy's top tools, by belief error."""

    shown: int  # top tools for each request
    tools: int  # that the policy ranks
    reachable: float  # coverage with all of those shown
    coverage: pd.DataFrame  # by belief error; a column for each of `DIRECTIONS`
    low: pd.DataFrame  # the same, for its 95% limits
    high: pd.DataFrame
    needed: pd.DataFrame  # the same, for the tools to show to stay within `BREAK` of no error
    by_state: pd.DataFrame  # state, episodes, clean, wrong (at ε = 2, most similar), mistaken_for
    lost: pd.DataFrame  # at the first break: id, share (of episodes that call it and lose it)
    unit: str  # what was held out: "task", "user" or "period"
    tasks: int
    sampled: bool  # not all held-out tasks were scored

    @property
    def clean(self) -> float:
        return float(self.coverage.iloc[0, 0])

    @property
    def breaking(self) -> dict[str, float | None]:
        """For each direction, the first error that loses `BREAK` of coverage."""
        return _breaking_points(self.coverage)

    @property
    def first_break(self) -> float | None:
        """The least breaking point of any direction."""
        return min((at for at in self.breaking.values() if at is not None), default=None)


def _breaking_points(coverage: pd.DataFrame) -> dict[str, float | None]:
    broken = coverage <= coverage.iloc[0, 0] - BREAK + 1e-9
    return {name: float(at.idxmax()) if at.any() else None for name, at in broken.items()}


def misread_routing(model: BeliefModel, states: States, seed: int) -> Routing:
    usage, ways = model.design.usage, _ways_to_hold_out(model, states, seed)
    unit, policies, episodes, similar, needs = ways[0]
    tested = np.isin(np.arange(usage.n_episodes), episodes)
    weights, tools = usage.weights(tested)[episodes], len(model.sweep.ranking.order)
    # (directions, errors, tools + 1) coverage by the number of tools shown
    lengths = np.minimum(needs, tools + 1).astype(np.int64)
    counts = np.apply_along_axis(np.bincount, -1, lengths, weights, tools + 2)
    curves = np.cumsum(counts[..., :-1], axis=-1) / weights.sum()
    clean = curves[0, 0]
    if clean[-1] < 2 * BREAK:
        raise Lacks(
            "Even with no belief error, the policy has the right tools for under a tenth of new "
            f"tasks, since nearly each calls a tool that no other {unit} does. There is no routing "
            f"to break. Add more {unit}s."
        )
    goal = TARGET if clean[-1] >= TARGET else TARGET * clean[-1]
    shown = int(np.searchsorted(clean, goal - 1e-9))
    enough = (curves > clean[shown] - BREAK + 1e-9).argmax(axis=-1)
    served = needs <= shown

    def table(values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values.reshape(len(DIRECTIONS), -1).T, ERRORS, DIRECTIONS)

    lows, highs = zip(*(_limits(usage, way, shown) for way in ways), strict=True)
    coverage, by_error = table(curves[..., shown]), served[DIRECTIONS.index("similar")]
    return Routing(
        shown=shown,
        tools=tools,
        reachable=float(clean[-1]),
        coverage=coverage,
        low=table(np.min(lows, axis=0)),
        high=table(np.max(highs, axis=0)),
        needed=table(np.maximum(enough, shown)),
        by_state=_by_state(states, episodes, similar, weights, by_error[0], by_error[-1]),
        lost=_lost_tools(model.design, states, policies, coverage, shown, tested),
        unit=unit,
        tasks=len(usage.tasks_in(tested)),
        sampled=any(policy.sampled for policy in policies),
    )


@dataclass(frozen=True, eq=False)
class _Policy:
    """A fit, and the episodes that it is scored on."""

    fit: Fit
    tools: Ints  # that it saw called, in order of entry; no other is ever shown
    train: Bools  # (E,)
    episodes: Ints
    sampled: bool  # those are only some of its held-out episodes


class _Way(NamedTuple):
    """One way of holding episodes out, with `_tools_needed` of all its policies in turn."""

    unit: str
    policies: list[_Policy]
    episodes: Ints
    similar: Ints
    needs: Floats


def _ways_to_hold_out(model: BeliefModel, states: States, seed: int) -> list[_Way]:
    """The Verdict's: first the one that gives its estimate, then any others by user or period."""
    if not model.sweep.folds:
        raise Lacks("All good runs are of one task, so none can be held out.")
    coverage = held_out_coverage(model.design.usage, model.sweep)
    others = [curve for curve in coverage.curves[1:] if curve is not coverage.leading]
    ways, work = [], partial(_tools_needed, model.design, states)
    for curve in (coverage.leading, *others):
        if len(policies := _policies(model, curve, seed)) > 1:
            parts = zip(*each(work, policies, seed, "Misreading held-out tasks"), strict=True)
            episodes, similar, needs = (np.concatenate(part, axis=-1) for part in parts)
            ways.append(_Way(curve.unit, policies, episodes, similar, needs))
    if not ways:
        raise Lacks(f"Too few {coverage.leading.unit}s have good runs for any to be held out.")
    return ways


def _policies(model: BeliefModel, curve: Curve, seed: int) -> list[_Policy]:
    """The sweep's own folds by task, or a new fit for each split by user or period."""
    design, usage = model.design, model.design.usage
    if curve.holdout:
        splits = [split for split in curve.holdout.splits if (split[0] & design.fitted).any()]
        work = partial(_refit, design, model.sweep.lambdas[: model.policy + 1])
        rankings = each(work, splits, seed, f"Fitting without some {curve.unit}s")
    else:
        tests = [usage.episodes_of(fold.tasks) for fold in model.sweep.folds]
        splits = [(~test, test & usage.scored) for test in tests]
        rankings = [fold.ranking for fold in model.sweep.folds]
    rng, policies = np.random.default_rng(seed), []
    for (train, test), ranking in zip(splits, rankings, strict=True):
        order, tasks = ranking.order, usage.draw_tasks(test, usage.n_tasks, rng)
        runs = np.bincount(usage.task[test], minlength=usage.n_tasks)[tasks]
        drawn = np.cumsum(runs) - runs <= MOST_CELLS // len(order)
        episodes = np.flatnonzero(usage.episodes_of(tasks[drawn]) & test)
        tools = order if usage.builtin[order].all() else order[~usage.builtin[order]]
        policies.append(_Policy(ranking.path[model.policy], tools, train, episodes, not all(drawn)))
    return policies


def _refit(
    design: ChoiceDesign, lambdas: Floats, split: tuple[Bools, Bools], _: np.random.Generator
) -> Ranking:
    problem = design.problem(split[0])
    return rank(problem, fit_path(problem, lambdas))


def _limits(usage: Usage, way: _Way, shown: int) -> tuple[Floats, Floats]:
    """95% limits of coverage with so many tools shown, for each direction and error in turn."""
    served = (way.needs <= shown).reshape(-1, len(way.episodes))
    split = np.full(usage.n_episodes, -1)
    for number, policy in enumerate(way.policies):
        split[policy.episodes] = number
    weights = usage.weights(split >= 0)[way.episodes]
    totals = (membership(renumbered(usage.task[way.episodes])) * weights) @ served.T
    tasks = TaskTotals(usage, split >= 0, split if way.unit == "period" else None)
    _, low, high = tasks.shares("served", totals).values()
    return low, high


class _Scorer:
    """One policy's scores on its held-out episodes, under any belief error."""

    def __init__(self, design: ChoiceDesign, states: States, policy: _Policy) -> None:
        contexts = design.contexts(policy.train)
        self.misreading = Misreading(design, states, contexts, policy.fit, policy.episodes)
        self.called = design.usage.used[policy.episodes][:, policy.tools].toarray() > 0
        self.offered = _offered(design, policy.episodes, policy.tools)
        # A first step has no history, so those columns are left out.
        self._blocks = policy.fit.theta[policy.tools, : contexts.shape[1]]

    def scores(self, direction: str, error: float) -> Floats:
        """(episodes, tools), with ties broken by the order of entry; -inf where not on offer."""
        scores = self.misreading.contexts(direction, error) @ self._blocks.T
        return np.where(self.offered, scores - 1e-9 * np.arange(len(self._blocks)), -np.inf)


def _tools_needed(
    design: ChoiceDesign, states: States, policy: _Policy, _: np.random.Generator
) -> tuple[Ints, Ints, Floats]:
    """The episodes, their most similar states, and how many top tools each needs to be shown.

    The last is (directions, errors, episodes), and infinite where the fit never saw a called tool.
    """
    usage, scorer = design.usage, _Scorer(design, states, policy)
    needs = np.empty((len(DIRECTIONS), len(ERRORS), len(policy.episodes)))
    for d, e in np.ndindex(needs.shape[:2]):
        scores = scorer.scores(DIRECTIONS[d], float(ERRORS[e]))
        lowest = np.where(scorer.called, scores, np.inf).min(axis=1, keepdims=True)
        needs[d, e] = (scores >= lowest).sum(axis=1)
    unseen = ~(usage.builtin | np.isin(np.arange(usage.n_tools), policy.tools))
    needs[..., usage.used[policy.episodes] @ unseen > 0] = np.inf
    return policy.episodes, scorer.misreading.towards["similar"], needs


def _lost_tools(
    design: ChoiceDesign,
    states: States,
    policies: list[_Policy],
    coverage: pd.DataFrame,
    shown: int,
    tested: Bools,
) -> pd.DataFrame:
    """Called tools that are shown with no error and not at the first break, most missed first."""
    usage, weights = design.usage, design.usage.weights(tested)
    breaks = [(at, name) for name, at in _breaking_points(coverage).items() if at is not None]
    share = np.zeros(usage.n_tools)
    for policy in policies if breaks else []:
        scorer, (error, direction) = _Scorer(design, states, policy), min(breaks)
        before, after = (
            np.argsort(np.argsort(-scorer.scores(direction, at))) < shown for at in (0, error)
        )
        share[policy.tools] += weights[policy.episodes] @ (scorer.called & before & ~after)
    tools = largest_first(share)
    return pd.DataFrame({"id": usage.ids[tools], "share": share[tools] / weights.sum()})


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
