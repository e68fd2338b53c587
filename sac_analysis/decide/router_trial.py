"""The router and three simpler methods on held-out tasks, at every cut-off at once."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sac_analysis import progress
from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.decide.router_examples import Examples
from sac_analysis.decide.router_weights import Weighting
from sac_analysis.routing import hashing
from sac_analysis.routing.scoring import priorities
from sac_analysis.routing.signals import Signals

ROUTER, FREQUENCY, BM25, NEAREST = "Router", "Most called", "BM25", "Nearest tasks"
NEAREST_TASKS = 10
EXACT_RANKS, RANK_STEP = 600, 1.01  # past these, tools shown are counted to the next 1%
ROUNDING = 1e-9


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
