"""The router on held-out tasks, users and periods, and the cut-off that serves them all.

Three simpler methods are tried on the held-out tasks too, for comparison.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sac_analysis import progress
from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.features.evidence import Scope
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval, wilson
from sac_analysis.router import hashing
from sac_analysis.router.fit.examples import Examples, Needs
from sac_analysis.router.fit.weights import Weighting
from sac_analysis.router.loading import Loading
from sac_analysis.router.router import Measured, Obstacle, Router
from sac_analysis.router.scoring import Scoring, priorities
from sac_analysis.router.tools import Tools
from sac_analysis.selection.holdout import Holdout, holdouts
from sac_analysis.selection.keep import definition_tokens, matching
from sac_analysis.terms import terms
from sac_analysis.words import count

ROUTER, FREQUENCY, BM25, NEAREST = "Router", "Most called", "BM25", "Nearest tasks"
NEAREST_TASKS = 10
EXACT_RANKS, RANK_STEP = 600, 1.01  # past these, tools shown are counted to the next 1%
ROUNDING = 1e-9
MOST_HELD_OUT = 1_000  # episodes of held-out users, and as many of later periods
Outcome = tuple[Floats, Floats, Floats, Ints]  # a request's part of levels, tokens, needed, hardest

FEWEST_TASKS = 9  # below this no cut-off can be trusted, and every tool is shown
HIGHEST_CUTOFF = 0.75  # hiding a tool that is this likely would only throw coverage away
LEAST_SLACK = 0.95
TELLING = 0.9  # a coverage at which enough episodes are missed to show whether misses cluster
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
    episode: Ints  # (episodes,) place in the log
    weight: Floats  # (episodes,) those of `Usage.weights`, scaled to sum to 1
    needed: Floats  # (episodes,) the lowest level of a tool that it called; below 0: never shown
    hardest: Ints  # (episodes,) that tool
    holdout: Holdout | None = None  # None where each request's own task was held out

    @property
    def unit(self) -> str:
        return self.holdout.unit if self.holdout else "task"

    def interval(self, usage: Usage, cutoff: float, size: float) -> Interval:
        """Coverage of new episodes, from a trial worth ``size`` independent tasks."""
        # These episodes chose the cut-off, so their own coverage would flatter it by one task.
        found = wilson(self.coverage(cutoff) * (size / (size + 1) if cutoff else 1), size)
        if self.holdout is None:
            return found
        low = self.holdout.share(usage, self._marked(usage, self.needed >= cutoff)).low
        return replace(found, low=min(found.low, low))

    def sample_size(self, usage: Usage, cutoff: float) -> float:
        """How many independent tasks its coverage at this cut-off is worth."""
        served = self._marked(usage, self.needed >= cutoff)
        return usage.sample_size(served, self._marked(usage, self.weight > 0))

    def cutoff(self, coverage: float) -> float:
        """The highest cut-off that reaches this coverage, or that comes nearest."""
        order = np.argsort(-self.needed, kind="stable")
        reachable = order[(self.needed[order] >= 0) & (self.weight[order] > 0)]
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

    def _marked(self, usage: Usage, values: Bools) -> Bools:
        """(E,) these values at their episodes."""
        return np.bincount(self.episode[values], minlength=usage.n_episodes) > 0

    def _last(self, cutoff: float) -> Ints:
        return (self.levels >= cutoff).sum(axis=1) - 1

    @cached_property
    def _shares(self) -> Floats:
        return np.bincount(self.request, self.weight).astype(float)


@dataclass(frozen=True, eq=False)
class Rules:
    """What every method obeys, for M tools."""

    pinned: Bools  # (M,) always shown, as the built-ins are
    most: int | None  # for one request, with the built-ins
    tokens: Floats  # (M,) of each definition

    @cached_property
    def ranks(self) -> Ints:
        return _ranks(len(self.pinned))

    def outcome(self, scores: Floats, strangeness: float, needs: Needs) -> Outcome:
        """Of one request, whose episodes called the tools in the rows of ``needs``."""
        levels = priorities(scores, strangeness, self.pinned, self.most)
        episode = np.arange(len(needs.indptr) - 1).repeat(np.diff(needs.indptr))
        lowest_first = np.lexsort((levels[needs.indices], episode))
        hardest = needs.indices[lowest_first[needs.indptr[:-1]]]
        order, at = np.argsort(-levels), self.ranks - 1
        tokens = self.tokens[order].cumsum()[at].astype(np.float32)
        return levels[order[at]][None], tokens[None], levels[hardest], hardest

    def trial(self, outcomes: list[Outcome], episode: Ints, weights: Floats) -> Trial:
        """``episode`` lists the outcomes' episodes, and ``weights`` are those of the whole log."""
        request = np.arange(len(outcomes)).repeat([len(outcome[-1]) for outcome in outcomes])
        levels, tokens, needed, hardest = map(np.concatenate, zip(*outcomes, strict=True))
        weight = weights[episode] / weights[episode].sum()
        return Trial(self.ranks, levels, tokens, request, episode, weight, needed, hardest)


def try_tasks(usage: Usage, examples: Examples, weighting: Weighting, rules: Rules) -> Trial:
    """The router on each tried request, as if that request's task were new."""
    requests, outcomes = np.unique(examples.request), []
    for done, request in enumerate(requests):
        progress.advance("Trying the router on held-out tasks", done, len(requests))
        signals, scoring = examples.held_out(request), weighting.held_out[examples.task[request]]
        scores, strangeness = scoring.scores(signals), scoring.strangeness(signals)
        outcomes.append(rules.outcome(scores, strangeness, examples.needs_of(request)))
    return rules.trial(outcomes, examples.episode, usage.weights(examples.scored))


def try_baseline(usage: Usage, examples: Examples, rules: Rules, name: str) -> Trial:
    """One of the simpler methods, on the same requests as `try_tasks`."""
    requests, outcomes = np.unique(examples.request), []
    for done, request in enumerate(requests):
        progress.advance("Trying simpler methods", done, len(requests))
        scores = _baseline(name, examples, request)
        outcomes.append(rules.outcome(scores, 0, examples.needs_of(request)))
    return rules.trial(outcomes, examples.episode, usage.weights(examples.scored))


def try_text_baselines(usage: Usage, examples: Examples, candidate: Candidate) -> dict[str, Trial]:
    """The methods that are only there for comparison, so that a fit need not wait for them."""
    rules = Rules(candidate.pinned, candidate.max_tools, definition_tokens(usage))
    return {name: try_baseline(usage, examples, rules, name) for name in (BM25, NEAREST)}


def try_holdout(
    usage: Usage, examples: Examples, scoring: Scoring, rules: Rules, holdout: Holdout, seed: int
) -> Trial | None:
    """The router on a sample of each split's test episodes, remembering only its training ones.

    The dozen weights of ``scoring`` stay those of the whole log. None without two such splits.
    """
    rng, texts = np.random.default_rng(seed), usage.log.episodes["task_text"]
    share = min(MOST_HELD_OUT / holdout.tested.sum(), 1)
    outcomes, episodes, splits = [], [], []
    for done, (train, test) in enumerate(holdout.splits):
        if not (train & examples.usable).any():
            continue
        knowledge = examples.knowing_only(usage, train, seed)
        # A tool that was never called scores lower in a longer log, such as the whole one.
        shorter = (knowledge.memory.n_tasks + 1) / (examples.knowledge.memory.n_tasks + 1)
        shrink = min(shorter**scoring.power_of_frequency, 1)
        drawn = rng.choice(np.flatnonzero(test), math.ceil(share * test.sum()), replace=False)
        for text, rows in pd.Series(drawn).groupby(texts.iloc[drawn].to_numpy()):
            label = f"Trying the router on held-out {holdout.unit}s"
            progress.advance(label, done, len(holdout.splits))
            signals, needs = knowledge.signals(text), usage.used[rows.to_numpy()]
            scores, strangeness = scoring.scores(signals), scoring.strangeness(signals)
            outcomes.append(
                rules.outcome(scores * shrink, strangeness, Needs(needs.indptr, needs.indices))
            )
            episodes.append(rows.to_numpy())
        splits.append((train, np.bincount(drawn, minlength=len(test)) > 0))
    if len(splits) < 2:
        return None
    sampled = replace(holdout, splits=tuple(splits))
    trial = rules.trial(outcomes, np.concatenate(episodes), usage.weights(sampled.tested))
    return replace(trial, holdout=sampled)


def _baseline(name: str, examples: Examples, request: int) -> Floats:
    """(M,) scores. Ties go to the more called tool, and then to the earlier."""
    knowledge, without = examples.knowledge, examples.remembered(examples.task[request])
    shares = knowledge.call_shares(without)[0].astype(float).round(7)
    frequency = shares + np.arange(len(shares))[::-1] * (1e-8 / len(shares))
    if name == FREQUENCY:
        return frequency
    if name == BM25:
        words = np.array(hashing.features(terms(examples.texts[request]))[0], dtype=np.uint32)
        return knowledge.descriptions.match(words, np.ones(len(words))).words + 1e-4 * frequency
    near = examples.held_out(request).neighbours
    nearest, similarity = near.requests[:NEAREST_TASKS], near.similarity[:NEAREST_TASKS]
    votes = knowledge.memory.called.combine(nearest, similarity / (similarity.sum() or 1))
    return votes + 1e-4 * frequency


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
    trials: dict[str, Trial]  # the router and the most called tools, on held-out tasks
    holdouts: list[Trial]  # the router on held-out users and later periods, where the log has those
    by_frequency: bool  # the requests' words did not help, so they are not used


@dataclass(frozen=True, eq=False)
class RouterFit:
    router: Router
    scope: Scope
    limited_by: str  # the held-out unit that needs the lowest cut-off: "task", "user" or "period"
    shown_by_task: float  # mean tools at the cut-off that held-out tasks alone would need
    by_frequency: bool
    methods: Callable[[], dict[str, Trial]]  # each on held-out tasks; slow at its first call
    tokens_shown: float  # mean for a request; NaN without definitions
    tools_offered: float  # mean for an episode of the log
    tokens_offered: float
    misses: pd.DataFrame  # request, tool, episodes: held-out requests that lacked a tool
    remembered_tasks: int
    logged_tasks: int
    sampled: bool  # it was measured on a sample of those

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Mean tools shown: a row for each coverage, and a column for each method."""
        trials = self.methods().items()
        return pd.DataFrame({name: [*map(t.tools_for, CURVE)] for name, t in trials}, index=CURVE)

    @cached_property
    def at_target(self) -> dict[str, float]:
        """Mean tools that each method shows at the target; NaN if it falls short."""
        target = self.router.measured.target
        return {name: trial.tools_for(target) for name, trial in self.methods().items()}

    def summary(self) -> dict[str, Any]:
        """For ``--json``."""
        measured = self.router.measured
        return {
            "tools": self.router.tools,
            "fixed": self.router.conversation().fixed,
            "expected": self.router.expected,
            "target": measured.target,
            "in_reach": measured.in_reach,
            "coverage": Interval(measured.coverage, measured.low, measured.high),
            "tasks": measured.tasks,
            "scope": self.scope,
            "limited_by": self.limited_by,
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
    seed: int,
) -> Candidate:
    """Everything that is measured before the target is known."""
    pinned = usage.builtin.copy()
    pinned[matching(usage, pins)] = True
    most = None if max_tools is None else max_tools + int(usage.builtin.sum())
    if most is not None and pinned.sum() > most:
        raise SacError(
            f"The pins alone are {count((pinned & ~usage.builtin).sum(), 'tool')}, over the limit "
            f"of {max_tools:,}. Raise the limit or pin fewer tools."
        )
    rules = Rules(pinned, most, definition_tokens(usage))
    trial = try_tasks(usage, examples, weighting, rules)
    most_called, by_frequency = try_baseline(usage, examples, rules, FREQUENCY), False
    if _tasks(usage, trial) >= FEWEST_TASKS and _is_worse(trial, most_called):
        # That baseline breaks ties by catalog order, which a router does not, so try the real one.
        plain = try_tasks(usage, examples, weighting.by_frequency(), rules)
        if by_frequency := _is_worse(trial, plain):
            weighting, trial = weighting.by_frequency(), plain
    held = [
        try_holdout(usage, examples, weighting.scoring, rules, holdout, seed)
        for holdout in holdouts(usage, examples.scored)
    ]
    others = [trial for trial in held if trial]
    trials = {ROUTER: trial, FREQUENCY: most_called}
    return Candidate(weighting.scoring, pinned, most, trials, others, by_frequency)


def calibrate(
    usage: Usage,
    examples: Examples,
    candidate: Candidate,
    loading: Loading,
    target: float,
    baselines: Callable[[], dict[str, Trial]] = dict,
) -> RouterFit:
    """The router with the lowest of the cut-offs that its trials need, and their lowest promise.

    ``baselines`` is called only if the comparison with other methods is asked for.
    """
    by_task, knowledge = candidate.trials[ROUTER], examples.knowledge
    needs = [_need(usage, trial, target) for trial in (by_task, *candidate.holdouts)]
    binding = min(needs, key=lambda need: need.cutoff)
    trial, cutoff, measured = (
        binding.trial,
        binding.cutoff,
        _measured(usage, needs, binding, target),
    )
    rows = list(knowledge.tools.rows)
    for tool in np.flatnonzero(candidate.pinned):
        rows[tool] = rows[tool]._replace(pinned=True)
    knowledge = replace(knowledge, tools=Tools(rows))
    return RouterFit(
        router=Router(knowledge, candidate.scoring, cutoff, candidate.max_tools, measured, loading),
        scope=usage.evidence.scope,
        limited_by=trial.unit,
        shown_by_task=by_task.mean_shown(needs[0].cutoff),
        by_frequency=candidate.by_frequency,
        methods=lambda: candidate.trials | baselines(),
        tokens_shown=trial.mean_tokens(cutoff),
        tools_offered=float(usage.offered_share.sum()),
        tokens_offered=float(usage.offered_share @ definition_tokens(usage)),
        misses=_misses(usage, trial, cutoff),
        remembered_tasks=round(knowledge.memory.n_tasks),
        logged_tasks=examples.logged_tasks,
        sampled=bool(examples.task[examples.tried[-1]] + 1 < examples.logged_tasks),
    )


def _tasks(usage: Usage, trial: Trial) -> int:
    return len(np.unique(usage.task[trial.episode[trial.weight > 0]]))


def _is_worse(trial: Trial, other: Trial) -> bool:
    """Whether it shows clearly more tools for the same coverage, over the range that both reach."""
    ratios = np.array([trial.tools_for(share) / other.tools_for(share) for share in COMPARED_AT])
    return bool(np.nansum(np.log(ratios / CLEARLY_WORSE)) > 0)


class _Need(NamedTuple):
    trial: Trial
    size: float  # the independent tasks that the trial is worth
    wanted: float  # the coverage that it must reach; over 1 if it is too small for the target
    cutoff: float


def _need(usage: Usage, trial: Trial, target: float) -> _Need:
    """Conformal risk control: the target must hold even if one more independent task is missed."""
    # Where every episode is served, nothing shows which of them rise and fall together.
    size = min(trial.sample_size(usage, trial.cutoff(share)) for share in (target, TELLING))
    wanted, tasks = target * (size + 1) / size, _tasks(usage, trial)
    # The final fit has one task more, which shifts scores a little. Without some slack, all the
    # tools that tie at the cut-off could fall under it together.
    slack = min(tasks / (tasks + 2), LEAST_SLACK)
    cutoff = min(trial.cutoff(wanted) * slack, HIGHEST_CUTOFF) if tasks >= FEWEST_TASKS else 0.0
    return _Need(trial, size, wanted, cutoff)


def _measured(usage: Usage, needs: list[_Need], binding: _Need, target: float) -> Measured:
    """The lowest of the trials' coverages at the cut-off. The first trial is by task."""
    cutoff, tasks = binding.cutoff, _tasks(usage, needs[0].trial)
    intervals = [need.trial.interval(usage, cutoff, need.size) for need in needs]
    lowest = min(intervals, key=lambda interval: interval.estimate)
    low = 0.0 if usage.evidence.short else min(interval.low for interval in intervals)
    obstacle: Obstacle | None = None
    if any(need.trial.coverage(cutoff) < min(need.wanted, 1) - ROUNDING for need in needs):
        obstacle = "max_tools"
    elif target * (tasks + 1) / tasks > 1 + ROUNDING or tasks < FEWEST_TASKS:
        obstacle = "few_tasks"
    elif usage.evidence.short:
        obstacle = "short_log"
    elif any(need.wanted > 1 + ROUNDING for need in needs):
        obstacle = "few_groups"
    shown = binding.trial.mean_shown(cutoff)
    return Measured(target, lowest.estimate, low, lowest.high, shown, tasks, obstacle)


def _misses(usage: Usage, trial: Trial, cutoff: float) -> pd.DataFrame:
    missed = (trial.needed < cutoff) & (trial.weight > 0)
    requests = usage.log.episodes["task_text"].iloc[trial.episode[missed]].tolist()
    table = pd.DataFrame({"request": requests, "tool": usage.ids[trial.hardest[missed]]})
    return table.value_counts().rename("episodes").reset_index()
