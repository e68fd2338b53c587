"""The router and three simpler methods on held-out tasks, and the cut-off that those give."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis import progress
from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval, wilson
from sac_analysis.router import hashing
from sac_analysis.router.fit.examples import Examples
from sac_analysis.router.fit.weights import Weighting
from sac_analysis.router.router import Measured, Obstacle, Router
from sac_analysis.router.scoring import Scoring, priorities
from sac_analysis.router.signals import Signals
from sac_analysis.router.tools import Tools
from sac_analysis.selection.keep import definition_tokens, matching
from sac_analysis.words import count

ROUTER, FREQUENCY, BM25, NEAREST = "Router", "Most called", "BM25", "Nearest tasks"
NEAREST_TASKS = 10
EXACT_RANKS, RANK_STEP = 600, 1.01  # past these, tools shown are counted to the next 1%
ROUNDING = 1e-9

FEWEST_TASKS = 9  # below this no cut-off can be trusted, and every tool is shown
HIGHEST_CUTOFF = 0.75  # hiding a tool that is this likely would only throw coverage away
LEAST_SLACK = 0.95
COMPARED_AT = np.linspace(0.6, 0.95, 8)  # one coverage alone would be noisy
CLEARLY_WORSE = 1.05
CURVE = np.linspace(0.5, 1, 51)


@dataclass(frozen=True, eq=False)
class Trial:
    """One method on n held-out requests and their good episodes."""

    ranks: Ints  # (r,) numbers of tools, from 1 to M
    levels: Floats  # (n, r) the level of each request's tool at that rank
    tokens: Floats  # (n, r) in its tools up to that rank
    request: Ints  # (episodes,) row of ``levels``
    weight: Floats  # (episodes,) summing to 1, with tasks weighed equally
    needed: Floats  # (episodes,) the lowest level of a tool that it called; below 0: never shown
    hardest: Ints  # (episodes,) that tool

    def cutoff(self, coverage: float) -> float:
        """The highest cut-off that reaches this coverage, or that comes nearest."""
        order = np.argsort(-self.needed, kind="stable")
        reachable = order[self.needed[order] >= 0]
        if not len(reachable):
            return 0.0
        at = int(self.weight[reachable].cumsum().searchsorted(coverage - ROUNDING))
        return float(self.needed[reachable[min(at, len(reachable) - 1)]])

    def coverage(self, cutoff: float) -> float:
        return min(float(self.weight @ (self.needed >= cutoff)), 1.0)

    def shown(self, cutoff: float) -> Ints:
        """(n,) tools shown to each request."""
        return self.ranks[self._last(cutoff)]

    def mean_shown(self, cutoff: float) -> float:
        return float(self._shares @ self.shown(cutoff))

    def mean_tokens(self, cutoff: float) -> float:
        return float(self._shares @ self.tokens[np.arange(len(self.tokens)), self._last(cutoff)])

    def tools_for(self, coverage: float) -> float:
        """Mean tools shown at the best cut-off for this coverage; NaN if none reaches it."""
        cutoff = self.cutoff(coverage)
        return self.mean_shown(cutoff) if self.coverage(cutoff) > coverage - ROUNDING else np.nan

    def _last(self, cutoff: float) -> Ints:
        return (self.levels >= cutoff).sum(axis=1) - 1

    @cached_property
    def _shares(self) -> Floats:
        return np.bincount(self.request, self.weight).astype(float)


def try_methods(
    examples: Examples, weighting: Weighting, pinned: Bools, most: int | None, tokens: Floats
) -> dict[str, Trial]:
    """Every method shows the pins, and at ``most`` so many tools."""
    requests, row = np.unique(examples.request, return_inverse=True)
    ranks, results = _ranks(len(pinned)), defaultdict(list)
    for done, request in enumerate(requests):
        progress.advance("Trying the router on held-out tasks", done, len(requests))
        signals, without = examples.held_out(request)
        scoring = weighting.held_out[examples.task[request]]
        methods = {
            ROUTER: scoring.scores(signals),
            **_baselines(examples, request, signals, without),
        }
        needs = _needs(examples, request)
        for name, values in methods.items():
            strangeness = scoring.strangeness(signals) if name == ROUTER else 0
            levels = priorities(values, strangeness, pinned, most)
            hardest = np.array([tools[levels[tools].argmin()] for tools in needs])
            order = np.argsort(-levels)
            ladder = levels[order[ranks - 1]], tokens[order].cumsum()[ranks - 1].astype(np.float32)
            results[name].append((ladder[0][None], ladder[1][None], levels[hardest], hardest))
    weight, trials = examples.weight / examples.weight.sum(), {}
    for name, parts in results.items():
        levels, spent, needed, hardest = map(np.concatenate, zip(*parts, strict=True))
        trials[name] = Trial(ranks, levels, spent, row, weight, needed, hardest)
    return trials


def _needs(examples: Examples, request: int) -> list[Ints]:
    """The tools of each good episode of the request."""
    episodes = examples.episodes(request)
    starts = examples.needs.indptr[episodes.start : episodes.stop + 1]
    return np.split(examples.needs.indices[starts[0] : starts[-1]], starts[1:-1] - starts[0])


def _baselines(
    examples: Examples, request: int, signals: Signals, without: Ints
) -> dict[str, Floats]:
    """Ties go to the more called tool, and then to the earlier."""
    knowledge = examples.knowledge
    shares = knowledge.call_shares(without)[0].astype(float).round(7)
    frequency = shares + np.linspace(1e-8, 0, len(shares))
    words = np.array(hashing.features(examples.texts[request])[0], dtype=np.uint32)
    nearest = signals.neighbours.requests[:NEAREST_TASKS]
    similarity = signals.neighbours.similarity[:NEAREST_TASKS]
    votes = knowledge.memory.called.combine(nearest, similarity / (similarity.sum() or 1))
    return {
        FREQUENCY: frequency,
        BM25: knowledge.descriptions.match(words, np.ones(len(words))).words + 1e-4 * frequency,
        NEAREST: votes + 1e-4 * frequency,
    }


def _ranks(n_tools: int) -> Ints:
    steps = max(np.log(n_tools / EXACT_RANKS) / np.log(RANK_STEP), 0)
    spaced = np.round(EXACT_RANKS * RANK_STEP ** np.arange(np.ceil(steps) + 1)).astype(int)
    return np.unique(np.minimum(np.append(np.arange(1, EXACT_RANKS), spaced), n_tools))


@dataclass(frozen=True, eq=False)
class Candidate:
    """A router that lacks only its cut-off, so that a new target costs no new fit."""

    scoring: Scoring
    pinned: Bools  # (M,) with the built-ins
    max_tools: int | None  # with the built-ins
    trials: dict[str, Trial]
    curves: pd.DataFrame  # mean tools shown: a row for each coverage, a column for each method
    by_frequency: bool  # the requests' words did not help, so they are not used


@dataclass(frozen=True, eq=False)
class RouterFit:
    router: Router
    by_frequency: bool
    curves: pd.DataFrame
    at_target: dict[str, float]  # mean tools that each method shows; NaN if it falls short
    most_shown: int  # to one held-out request
    tokens_shown: float  # mean for a request; NaN without definitions
    tools_offered: float  # mean for an episode of the log
    tokens_offered: float
    misses: pd.DataFrame  # request, tool, episodes: held-out requests that lacked a tool
    remembered_tasks: int
    logged_tasks: int
    sampled: bool  # it was measured on a sample of those

    def summary(self) -> dict[str, Any]:
        """For ``--json``."""
        measured = self.router.measured
        return {
            "tools": self.router.tools,
            "target": measured.target,
            "in_reach": measured.in_reach,
            "coverage": Interval(measured.coverage, measured.low, measured.high),
            "tasks": measured.tasks,
            "cutoff": self.router.cutoff,
            "tools_per_request": {"before": self.tools_offered, "after": measured.tools_shown},
            "tokens": {"before": self.tokens_offered, "after": self.tokens_shown},
            "methods": self.at_target,
            "by_frequency": self.by_frequency,
        }


def try_router(
    usage: Usage,
    examples: Examples,
    weighting: Weighting,
    pins: Sequence[str],
    max_tools: int | None,
) -> Candidate:
    pinned = usage.builtin.copy()
    pinned[matching(usage, pins)] = True
    most = None if max_tools is None else max_tools + int(usage.builtin.sum())
    if most is not None and pinned.sum() > most:
        raise SacError(
            f"The pins alone are {count((pinned & ~usage.builtin).sum(), 'tool')}, over the limit "
            f"of {max_tools:,}. Raise the limit or pin fewer tools."
        )
    conditions = (pinned, most, definition_tokens(usage))
    trials = try_methods(examples, weighting, *conditions)
    by_frequency = False
    if _enough(examples) and _is_worse(trials[ROUTER], trials[FREQUENCY]):
        # That baseline breaks ties by catalog order, which a router does not, so try the real one.
        plain = try_methods(examples, weighting.by_frequency(), *conditions)
        if by_frequency := _is_worse(trials[ROUTER], plain[ROUTER]):
            weighting, trials = weighting.by_frequency(), plain
    curves = {name: [trial.tools_for(share) for share in CURVE] for name, trial in trials.items()}
    table = pd.DataFrame(curves, index=CURVE)
    return Candidate(weighting.scoring, pinned, most, trials, table, by_frequency)


def calibrate(usage: Usage, examples: Examples, candidate: Candidate, target: float) -> RouterFit:
    trial, knowledge = candidate.trials[ROUTER], examples.knowledge
    cutoff, measured = _cutoff(trial, target, examples)
    rows = list(knowledge.tools.rows)
    for tool in np.flatnonzero(candidate.pinned):
        rows[tool] = rows[tool]._replace(pinned=True)
    knowledge = replace(knowledge, tools=Tools(rows))
    return RouterFit(
        router=Router(knowledge, candidate.scoring, cutoff, candidate.max_tools, measured),
        by_frequency=candidate.by_frequency,
        curves=candidate.curves,
        at_target={name: other.tools_for(target) for name, other in candidate.trials.items()},
        most_shown=int(trial.shown(cutoff).max()),
        tokens_shown=trial.mean_tokens(cutoff),
        tools_offered=float(usage.offered_share.sum()),
        tokens_offered=float(usage.offered_share @ definition_tokens(usage)),
        misses=_misses(usage, examples, trial, cutoff),
        remembered_tasks=round(knowledge.memory.n_tasks),
        logged_tasks=examples.logged_tasks,
        sampled=bool(examples.task[examples.tried[-1]] + 1 < examples.logged_tasks),
    )


def _tasks(examples: Examples) -> int:
    return round(examples.weight.sum())


def _enough(examples: Examples) -> bool:
    return _tasks(examples) >= FEWEST_TASKS


def _is_worse(trial: Trial, other: Trial) -> bool:
    """Whether it shows clearly more tools for the same coverage, over the range that both reach."""
    ratios = np.array([trial.tools_for(share) / other.tools_for(share) for share in COMPARED_AT])
    return bool(np.nansum(np.log(ratios / CLEARLY_WORSE)) > 0)


def _cutoff(trial: Trial, target: float, examples: Examples) -> tuple[float, Measured]:
    """Conformal risk control: the target must hold even if the next task is missed."""
    tasks = _tasks(examples)
    wanted = target * (tasks + 1) / tasks
    # The final fit has one task more, which shifts scores a little. Without some slack, all the
    # tools that tie at the cut-off could fall under it together.
    slack = min(tasks / (tasks + 2), LEAST_SLACK)
    cutoff = min(trial.cutoff(wanted) * slack, HIGHEST_CUTOFF) if _enough(examples) else 0.0
    reached = trial.coverage(cutoff)
    # These tasks chose the cut-off, so their own coverage would flatter it by that one task.
    coverage = wilson(reached * tasks / (tasks + 1) if cutoff else reached, tasks)
    obstacle: Obstacle | None = None
    if reached < min(wanted, 1) - ROUNDING:
        obstacle = "max_tools"
    elif wanted > 1 + ROUNDING or not _enough(examples):
        obstacle = "few_tasks"
    shown = trial.mean_shown(cutoff)
    limits = (coverage.estimate, coverage.low, coverage.high)
    return cutoff, Measured(target, *limits, shown, tasks, obstacle)


def _misses(usage: Usage, examples: Examples, trial: Trial, cutoff: float) -> pd.DataFrame:
    missed = np.flatnonzero(trial.needed < cutoff)
    requests = [examples.texts[request] for request in examples.request[missed]]
    table = pd.DataFrame({"request": requests, "tool": usage.ids[trial.hardest[missed]]})
    return table.value_counts().rename("episodes").reset_index()
