"""What the unchanged policy still covers, on held-out tasks, when the kind of task is misread."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.diagnostics.belief.states import DIRECTIONS, BeliefModel, Misreading, States
from sac_analysis.diagnostics.value.replay import TaskTotals
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.evidence import Grouping, renumbered
from sac_analysis.features.incidence import largest_first, membership
from sac_analysis.features.usage import Usage
from sac_analysis.selection.holdout import Holdout
from sac_analysis.selection.resample import FOLDS, each, folds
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
    unit: str  # what was held out: "task", "user" or "day"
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
    usage, policies = model.design.usage, held_out_policies(model, seed)
    work = partial(_tools_needed, model.design, states)
    parts = each(work, policies, seed, "Misreading held-out tasks")
    episodes, similar, needs = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    tested = np.isin(np.arange(usage.n_episodes), episodes)
    weights, tools = usage.weights(tested)[episodes], len(model.sweep.ranking.order)
    # (directions, errors, tools + 1) coverage by the number of tools shown
    lengths = np.minimum(needs, tools + 1).astype(np.int64)
    counts = np.apply_along_axis(np.bincount, -1, lengths, weights, tools + 2)
    curves = np.cumsum(counts[..., :-1], axis=-1) / weights.sum()
    clean, unit = curves[0, 0], _held_out_by(usage).unit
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

    low, high = _limits(usage, policies, served.reshape(-1, len(episodes)))
    coverage, by_error = table(curves[..., shown]), served[DIRECTIONS.index("similar")]
    return Routing(
        shown=shown,
        tools=tools,
        reachable=float(clean[-1]),
        coverage=coverage,
        low=table(low),
        high=table(high),
        needed=table(np.maximum(enough, shown)),
        by_state=_by_state(states, episodes, similar, weights, by_error[0], by_error[-1]),
        lost=_lost_tools(model.design, states, policies, coverage, shown, tested),
        unit=unit,
        tasks=len(usage.tasks_in(tested)),
        sampled=len(episodes) < usage.scored.sum(),
    )


def _limits(usage: Usage, policies: list[Policy], served: Bools) -> tuple[Floats, Floats]:
    """95% limits for each row of ``served``, whose columns are the policies' episodes in turn.

    As in Value's replay, the length of the list was chosen on these same tasks. Where blocks of
    days were held out, the limits also allow for the next such block being unlike them.
    """
    episodes, every = np.concatenate([p.episodes for p in policies]), np.arange(usage.n_episodes)
    tested = np.isin(every, episodes)
    by_task = membership(renumbered(usage.task[episodes])) * usage.weights(tested)[episodes]
    _, low, high = TaskTotals(usage, tested).shares("served", by_task @ served.T).values()
    if _held_out_by(usage).unit != "day":
        return low, high
    blocks = Holdout("period", tuple((p.train, np.isin(every, p.episodes)) for p in policies))

    def predicted_low(rows: Bools) -> Floats:
        by_episode = (np.bincount(episodes, row, len(every)) for row in rows)
        return np.array([blocks.share(usage, values).low for values in by_episode])

    return np.minimum(low, predicted_low(served)), np.maximum(high, 1 - predicted_low(~served))


@dataclass(frozen=True, eq=False)
class Policy:
    """A fit, and the episodes that it is scored on."""

    fit: Fit
    tools: Ints  # that it saw called, in order of entry; no other is ever shown
    train: Bools  # (E,)
    episodes: Ints


def _held_out_by(usage: Usage) -> Grouping:
    """The unit of resampling; but days for any traffic that spans weeks, as its work moves on."""
    evidence = usage.evidence
    if usage.resampled_by.unit != "task" or evidence.suite or evidence.weeks is None:
        return usage.resampled_by
    assert evidence.day is not None
    first = np.unique(usage.task, return_index=True)[1]
    days = Grouping("day", evidence.day[first][usage.task])
    return days if len(np.unique(days.group[usage.scored])) >= FOLDS else usage.resampled_by


def held_out_policies(model: BeliefModel, seed: int) -> list[Policy]:
    """The sweep's folds by task; or policies refitted on folds of users, or on blocks of days."""
    design, usage = model.design, model.design.usage
    grouping = _held_out_by(usage)
    if grouping.unit == "task":
        fitted = [(fold.tasks, fold.ranking) for fold in model.sweep.folds]
    else:
        groups = np.unique(grouping.group[usage.scored])
        dealt = folds(groups, seed)
        if grouping.unit == "day":  # in blocks, as neighbouring days are alike too
            dealt = np.array_split(groups, len(dealt))
        held_out = [usage.tasks_in(np.isin(grouping.group, part)) for part in dealt]
        work = partial(_refit, design, model.sweep.lambdas[: model.policy + 1])
        fitted = each(work, held_out * (len(held_out) > 1), seed, "Fitting on held-out groups")
    if not fitted:
        raise Lacks(f"All good runs are of one {grouping.unit}, so none can be held out.")
    rng, runs = np.random.default_rng(seed), np.bincount(usage.task, usage.scored)
    policies = []
    for held, ranking in fitted:
        test, order = usage.episodes_of(held), ranking.order
        tasks = usage.draw_tasks(test & usage.scored, len(held), rng)
        tasks = tasks[np.cumsum(runs[tasks]) - runs[tasks] <= MOST_CELLS // len(order)]
        episodes = np.flatnonzero(usage.episodes_of(tasks) & usage.scored)
        tools = order if usage.builtin[order].all() else order[~usage.builtin[order]]
        policies.append(Policy(ranking.path[model.policy], tools, ~test, episodes))
    return policies


def _refit(
    design: ChoiceDesign, lambdas: Floats, held_out: Ints, _: np.random.Generator
) -> tuple[Ints, Ranking]:
    problem = design.problem(~design.usage.episodes_of(held_out))
    return held_out, rank(problem, fit_path(problem, lambdas))


class _Scorer:
    """One policy's scores on its held-out episodes, under any belief error."""

    def __init__(self, design: ChoiceDesign, states: States, policy: Policy) -> None:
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
    design: ChoiceDesign, states: States, policy: Policy, _: np.random.Generator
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
    policies: list[Policy],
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
