"""Pairs of tools that stand in for each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import ndtr

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.contexts import likeness
from sac_analysis.features.incidence import largest_first, membership, row_of_entries
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL, sign_test
from sac_analysis.selection.half_samples import HalfSamples
from sac_analysis.words import code, count, percent

Basis = Literal["reruns", "resamples"]
MOST_TOOLS = 1_500  # the busiest are compared, pair by pair
MOST_PAIRS = 200
RARELY = 0.25  # substitutes meet in a run at most this often, relative to chance
RELATED, ALIKE = 0.3, 0.7  # likeness of descriptions that supports strong and weak evidence
ENOUGH_RUNS = 4  # good runs of one task, among which a substitute would have shown itself
BETTER = 0.01  # the p-value at which one tool of a pair does better; strict, as pairs are many
SWAPPED = 0.1  # the share of pairs of halves in which one tool must rank in place of the other


@dataclass(frozen=True)
class Substitute:
    first: int  # the more often called
    second: int
    ids: tuple[str, str]
    basis: Basis
    tasks: int  # in which one good run called only the first, and another only the second
    likeness: float | None  # of their names and descriptions; None where one has no description

    @property
    def sentence(self) -> str:
        names = f"{code(self.ids[0])} and {code(self.ids[1])}"
        alike = "their names are alike"
        if self.likeness is not None:
            alike = f"their descriptions are {percent(self.likeness)} alike"
        if self.basis == "resamples":
            return (
                f"{names} may stand in for each other: {alike}, no good run calls both, and "
                "which ranks higher depends on the tasks sampled."
            )
        support = f", and {alike}" if (self.likeness or 0) >= RELATED else ""
        return (
            f"{names} stand in for each other: in {count(self.tasks, 'task')}, one good run "
            f"used the first and another the second{support}."
        )


@dataclass(frozen=True)
class Substitutes:
    pairs: tuple[Substitute, ...]  # strongest evidence first
    compared: int  # tools
    called: int  # tools that good runs called; more than ``compared`` in a large log
    rerun_tasks: int  # with two or more good runs

    def summary(self) -> dict[str, Any]:
        pairs = [
            {"tools": list(p.ids), "basis": p.basis, "tasks": p.tasks, "likeness": p.likeness}
            for p in self.pairs
        ]
        return {"pairs": pairs, "tools_compared": self.compared}


def find_substitutes(usage: Usage, halved: HalfSamples | None) -> Substitutes:
    """A log too small for half-samples is judged by its reruns alone."""
    calls = usage.weights(usage.scored) @ usage.used * ~usage.builtin
    tools = largest_first(calls, MOST_TOOLS)
    described = usage.tools.iloc[tools]
    alike = likeness(described["name"] + " " + described["description"])
    runs = _Runs(usage.used[usage.scored][:, tools], usage.task[usage.scored])

    def pair(i: int, j: int, basis: Basis) -> Substitute:
        first, second = int(tools[i]), int(tools[j])
        ids = (usage.ids[first], usage.ids[second])
        known = described["description"].iloc[[i, j]].str.strip().ne("").all()
        similarity = float(alike[i, j]) if known else None
        return Substitute(first, second, ids, basis, runs.swaps(i, j), similarity)

    found = [pair(i, j, "reruns") for i, j in runs.replacing(alike >= RELATED)[:MOST_PAIRS]]
    found = [one for one in found if not _one_does_better(usage, one)]
    if halved is not None:
        places = halved.places[:, np.searchsorted(halved.tools, tools)]
        # One server's look-alikes, such as by_name and by_year, differ on purpose.
        server = described["server"].factorize()[0]
        plausible = (alike >= ALIKE) & (server[:, None] != server) & runs.untested()
        candidates = _best_first(alike * plausible)[:MOST_PAIRS]
        found += [pair(i, j, "resamples") for i, j in candidates if _ranks_swap(places, i, j)]
    return Substitutes(tuple(found), len(tools), int(np.count_nonzero(calls)), runs.rerun_tasks)


def _one_does_better(usage: Usage, pair: Substitute) -> bool:
    """A sign test over the tasks that tried each alone. Such a pair is a confusion instead."""
    first, second = usage.used[:, [pair.first, pair.second]].toarray().T > 0
    alone = [usage.has_outcome & only for only in (first & ~second, second & ~first)]
    both = usage.episodes_of(np.intersect1d(usage.tasks_in(alone[0]), usage.tasks_in(alone[1])))
    gain = np.subtract(*(usage.task_means(usage.reward, both & only) for only in alone))
    return bool(gain.any() and sign_test((gain > 0).sum(), (gain < 0).sum()) <= BETTER)


class _Runs:
    """Good runs, grouped by task."""

    def __init__(self, used: csr_array, task: Ints) -> None:
        _, task, runs = np.unique(task, return_inverse=True, return_counts=True)
        self.rerun_tasks = int(np.count_nonzero(runs > 1))
        self._ever_together = (used.T @ used).toarray() > 0
        rerun = np.flatnonzero(runs[task] > 1)
        self._used, self._task, self._runs = used[rerun].tocsc(), task[rerun], runs
        member = membership(self._task, len(runs))
        self._counts = csr_array(member @ self._used)  # (tasks, tools)

    def replacing(self, related: Bools) -> Ints:
        """Pairs that meet in a run far less often than if each task's runs chose independently.

        This is the Cochran–Mantel–Haenszel test. Half its level goes to the pairs with related
        descriptions, which are few, so that they need less evidence.
        """
        counts, spread = self._counts, self._counts.copy()
        runs = self._runs[row_of_entries(counts)]
        spread.data = counts.data * (runs - counts.data) / (runs * np.sqrt(runs - 1))
        expected = (counts.T @ diags_array(1 / self._runs) @ counts).toarray()
        variance = np.triu((spread.T @ spread).toarray(), 1)
        together, tested = (self._used.T @ self._used).toarray(), variance > 0
        shortfall = (expected - together - 0.5) / np.sqrt(np.where(tested, variance, np.inf))
        family = np.where(related, (tested & related).sum(), (tested & ~related).sum())
        clear = tested & (ndtr(-shortfall) * family <= LEVEL / 2)
        return _best_first(shortfall * (clear & (together <= RARELY * expected)))

    def untested(self) -> Bools:
        """Pairs never called together, whose tasks have too few reruns for that test."""
        often_rerun = (self._runs >= ENOUGH_RUNS) @ self._counts > 0
        return ~self._ever_together & ~(often_rerun[:, None] | often_rerun)

    def swaps(self, i: int, j: int) -> int:
        """Tasks with a run that called only tool i, and another that called only j."""
        first, second = (self._used[:, [tool]].indices for tool in (i, j))
        only_first, only_second = np.setdiff1d(first, second), np.setdiff1d(second, first)
        return len(np.intersect1d(self._task[only_first], self._task[only_second]))


def _ranks_swap(places: Ints, i: int, j: int) -> bool:
    ahead = np.sign(places[:, j] - places[:, i])
    return bool(np.mean(ahead[0::2] * ahead[1::2] < 0) >= SWAPPED)


def _best_first(strength: Floats) -> Ints:
    """(n, 2) the pairs i < j of positive strength."""
    pairs = np.argwhere(np.triu(strength, 1) > 0)
    return pairs[np.argsort(-strength[tuple(pairs.T)], kind="stable")]
