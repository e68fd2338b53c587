"""Complementary-pairs stability selection: the order of entry on disjoint halves of the log.

A sample's ranking is stored as *places*: for each of L tools, its rank from 0, or L where the
sample never called it. The sample's list of k is the tools whose place is under k. Agreement
between samples is measured by Nogueira's stability index, with a resampled standard error.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.selection.coverage import list_lengths, longest
from sac_analysis.selection.resample import each, halves
from sac_analysis.selection.sweep import Sweep, rank
from sac_analysis.solver.path import fit_path
from sac_analysis.words import count

RESAMPLES = 25  # for the bootstrap, and as many for the jackknife
LEFT_OUT = 0.1  # the share of groups that the jackknife leaves out
MOST_WORK = 100_000_000  # numbers that one resample may touch

PAIRS, SMALLER_PAIRS = 50, 10  # of half-samples, and of each smaller size
FEWEST_GROUPS = 4
MOST_REFITTED_TASKS = 2_000  # in one sample
MOST_SCORED_TASKS = 2_000
# Only the order of entry is wanted. It settles long before the coefficients do, and the last
# entrants, which cost most of a path, come in the order of their gradients.
TOLERANCE, ENTERED = 0.03, 0.8


@dataclass(frozen=True, eq=False)
class Agreement:
    """Entry k of each array is for a list of k."""

    overlap: Floats  # the share of one sample's list that is in the other's
    index: Floats  # Nogueira's; NaN where every sample selects all tools or none


def agreement(places: Ints) -> Agreement:
    """From (2 × pairs, L) places, with the two samples of a pair in adjacent rows."""
    first, second = places[0::2], places[1::2]
    selected, shared = _mean_size(places), _mean_size(np.maximum(first, second))
    called = _mean_size(np.minimum(first, second))[-1]
    # An indicator's unbiased variance over a pair is ½ where the two differ, so the variances
    # sum to ``selected - shared``.
    by_chance = selected * (1 - selected / called)
    index = 1 - (selected - shared) / np.where(by_chance > 1e-9, by_chance, np.nan)
    return Agreement(np.divide(shared, selected, np.ones_like(shared), where=selected > 0), index)


def _mean_size(places: Ints) -> Floats:
    """(L + 1,) the mean number of places in a row that are under each k."""
    n_rows, n_tools = places.shape
    counts = np.bincount(places.ravel(), minlength=n_tools)[:n_tools]
    return np.append(0, np.cumsum(counts)) / n_rows


def places_by_calls(calls: Floats) -> Ints:
    """Places from (..., L) weighted counts of calls: most called first, ties in catalog order."""
    n_tools = calls.shape[-1]
    places = np.empty(calls.shape, dtype=np.int32)
    order = np.argsort(-calls.round(9), axis=-1, kind="stable")
    np.put_along_axis(places, order, np.arange(n_tools), axis=-1)
    places[calls <= 0] = n_tools
    return places


def index_standard_error(calls: csr_array, size: int, most_pairs: int, seed: int) -> Floats:
    """(L + 1,) the standard error of Nogueira's index, by resampling the rows of ``calls``.

    Resamples rank tools by calls, a cheap proxy for the order of entry. The bootstrap
    underestimates the variance due to rare tools, and the delete-d jackknife that due to near ties.
    In simulations even the larger is too small at a length chosen on the same data, so the two
    variances are added.
    """
    n_groups, rng = calls.shape[0], np.random.default_rng(seed)
    work = 2 * (calls.nnz + 40 * sum(calls.shape))
    pairs = int(np.clip(MOST_WORK // work, 1, most_pairs))
    member = np.zeros((2 * pairs, n_groups))
    for pair in member.reshape(pairs, 2, n_groups):
        for row, half in zip(pair, halves(np.arange(n_groups), rng), strict=True):
            row[half[:size]] = 1
    left_out = int(np.ceil(LEFT_OUT * n_groups))
    kinds = [0] * RESAMPLES + [left_out] * RESAMPLES
    indices = each(partial(_resampled_index, calls, member), kinds, seed, "Resampling tasks")
    bootstrap, jackknife = np.reshape(indices, (2, RESAMPLES, -1)).std(axis=1, ddof=1)
    return np.hypot(bootstrap, jackknife * np.sqrt(n_groups / left_out - 1))


def _resampled_index(
    calls: csr_array, member: Floats, left_out: int, rng: np.random.Generator
) -> Floats:
    """The index on one jackknife sample or, where ``left_out`` is 0, one bootstrap sample."""
    n_groups = calls.shape[0]
    if left_out:
        totals = (member * (rng.permutation(n_groups) >= left_out)) @ calls
    else:
        totals = member @ calls[rng.integers(n_groups, size=n_groups)]
    return np.nan_to_num(agreement(places_by_calls(totals)).index, nan=1.0)


@dataclass(frozen=True, eq=False)
class Samples:
    """Agreement and coverage for pairs of samples of one size."""

    groups: int  # in each sample
    tasks: int  # in each sample, on average
    agreement: Agreement
    coverage: Floats  # (L + 1,) of a sample's list of each size, on tasks outside the sample


@dataclass(frozen=True, eq=False)
class HalfSamples:
    tools: Ints  # (L,) those that the fitted episodes called, in catalog order
    places: Ints  # (2 × pairs, L), as in `agreement`
    samples: Samples
    index_error: Floats  # (L + 1,) the standard error of the index
    unit: str  # the groups that were split: "task", "user" or "day"
    all_groups: int

    def chances(self, size: int) -> Floats:
        """(L,) the share of samples whose list of ``size`` holds each tool."""
        return (self.places < size).mean(axis=0)

    def chances_of(self, tools: Ints, sizes: Ints) -> Floats:
        """(tools, sizes) the same for some called tools, at several lengths of list."""
        return (self.places[:, np.searchsorted(self.tools, tools), None] < sizes).mean(axis=0)


def half_samples(design: ChoiceDesign, sweep: Sweep, seed: int, pairs: int = PAIRS) -> HalfSamples:
    sampler = Sampler(design, sweep)
    n, unit = len(sampler.groups), design.usage.resampled_by.unit
    if n < FEWEST_GROUPS:
        raise Lacks(
            f"The keep list rests on {count(n, unit)}, too few to split in half. With "
            f"{FEWEST_GROUPS} or more, this shows how often each tool would be kept again."
        )
    size = n // 2 if sampler.by_counting else min(n // 2, MOST_REFITTED_TASKS)
    places, samples = sampler.draw(size, pairs, seed, "Refitting on halves of the log")
    error = index_standard_error(sampler.calls, size, pairs, seed)
    return HalfSamples(sampler.tools, places, samples, error, unit, n)


def smaller_samples(
    design: ChoiceDesign, sweep: Sweep, halved: HalfSamples, seed: int
) -> list[Samples]:
    """Samples of a quarter and of a half of the half-samples' size, then those themselves."""
    sampler, largest = Sampler(design, sweep), halved.samples
    sizes = [size for size in (largest.groups // 4, largest.groups // 2) if size >= FEWEST_GROUPS]
    label = "Refitting on fewer tasks"
    return [*(sampler.draw(size, SMALLER_PAIRS, seed + size, label)[1] for size in sizes), largest]


def quick_order(problem: ChoiceProblem, lambdas: Floats) -> Ints:
    """The called tools in order of entry, from a loosely solved path that stops early."""
    enough = ENTERED * len(np.unique(problem.used.indices))
    path = fit_path(
        problem, lambdas, until=lambda fit: len(fit.support) >= enough, tolerance=TOLERANCE
    )
    return rank(problem, path).order


class Sampler:
    """Draws pairs of disjoint samples of ``usage.cluster``, and ranks the tools on each."""

    def __init__(self, design: ChoiceDesign, sweep: Sweep) -> None:
        self.design, self.lambdas = design, sweep.lambdas
        self.groups = np.unique(design.usage.cluster[design.fitted])
        self.n_tasks = len(design.usage.tasks_in(design.fitted))
        self.tools = np.sort(sweep.ranking.order)
        # With no context and one offer the loss treats all tools alike but for their weighted
        # calls, so the order of entry is exactly the order of those, and nothing need be fitted.
        self.by_counting = sweep.width == 1 and design.offers is None
        self.calls = _calls_by_group(design)[self.groups][:, self.tools]
        self._weights = design.usage.weights(design.usage.scored)

    def draw(self, size: int, pairs: int, seed: int, label: str) -> tuple[Ints, Samples]:
        drawn = each(partial(self._pair, size), range(pairs), seed, label)
        places = np.vstack([places for places, _ in drawn])
        covered = np.cumsum(sum(needs for _, needs in drawn))
        tasks = round(size * self.n_tasks / len(self.groups))
        tasks = tasks if self.by_counting else min(tasks, MOST_REFITTED_TASKS)
        coverage = covered[:-1] / max(covered[-1], 1e-300)
        return places, Samples(size, tasks, agreement(places), coverage)

    def _pair(self, size: int, _: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        first, second = halves(np.arange(len(self.groups)), rng)
        places = np.array([self._places(first[:size], rng), self._places(second[:size], rng)])
        return places, self._needs(places[0], second, rng) + self._needs(places[1], first, rng)

    def _episodes(self, rows: Ints, most_tasks: int, rng: np.random.Generator) -> Bools:
        """(E,) those of these groups, or of a random sample of their tasks."""
        usage = self.design.usage
        chosen = np.isin(usage.cluster, self.groups[rows[:most_tasks]], kind="table")
        return usage.episodes_of(usage.draw_tasks(chosen & self.design.fitted, most_tasks, rng))

    def _places(self, rows: Ints, rng: np.random.Generator) -> Ints:
        if self.by_counting:
            return places_by_calls(np.bincount(rows, minlength=len(self.groups)) @ self.calls)
        problem = self.design.problem(self._episodes(rows, MOST_REFITTED_TASKS, rng))
        order = quick_order(problem, self.lambdas)
        places = np.full(len(self.tools), len(self.tools), dtype=np.int32)
        places[np.searchsorted(self.tools, order)] = np.arange(len(order))
        return places

    def _needs(self, places: Ints, rows: Ints, rng: np.random.Generator) -> Floats:
        """(L + 2,) the weight of these groups' episodes by the shortest list that covers them."""
        usage = self.design.usage
        chosen = self._episodes(rows, MOST_SCORED_TASKS, rng) & usage.scored
        order = self.tools[np.argsort(places)[: np.count_nonzero(places < len(places))]]
        needed = longest(list_lengths(usage, order), usage.used[np.flatnonzero(chosen)])
        needed = np.minimum(needed, len(self.tools) + 1).astype(np.int64)
        return np.bincount(needed, self._weights[chosen], len(self.tools) + 2).astype(float)


def _calls_by_group(design: ChoiceDesign) -> csr_array:
    """(groups, M) calls, weighted as in the loss."""
    usage, steps = design.usage, design.steps
    weights = (usage.weights(design.fitted) * design.emphasis)[steps.episode] * steps.count
    entries = (usage.cluster[steps.episode], np.arange(len(weights)))
    return csr_array((weights, entries), shape=(usage.cluster.max() + 1, len(weights))) @ steps.used
