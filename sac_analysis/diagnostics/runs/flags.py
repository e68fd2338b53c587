"""Which tools go with a worse outcome, or often return errors.

Each such tool gets a finding, and the verdict repeats that finding as a flag.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betainc, ndtri

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.incidence import membership, row_of_entries
from sac_analysis.features.outcome import OutcomeDesign, outcome_design
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL, effective_size
from sac_analysis.lazy import lazy_imports
from sac_analysis.words import code, count, number

with lazy_imports(globals()):
    from sac_analysis.solver.nuisance import Nuisance

FEWEST_CALLING_TASKS = 5  # a tool that fewer tasks call cannot pass, so it is not counted as a test
MOST_CANDIDATES = 20
MOST_SIZES = 40  # distinct numbers of tools an episode that get an effect of their own
_SCREEN = -1.0  # a first score above this is far from any threshold

MOST_EPISODES = 500_000
FREQUENT_ERRORS = 0.25  # a tool is flagged from this share of failed calls,
USUAL_ERRORS = 0.1  # if its tasks also show that the share is above this one
FEWEST_TASKS = 3
NEEDED = 0.15  # where this share of its tasks seems to need a tool, removing it is bad advice


@dataclass(frozen=True)
class WorseOutcome:
    tool: int
    change: float  # in the outcome, where the tool is called
    tasks: int  # clusters of the problem that call it


def worse_outcomes(problem: OutcomeProblem) -> list[WorseOutcome]:
    """Tools whose calls go with a worse outcome, most significant first.

    Each gets a one-sided, cluster-robust score test with a Bonferroni correction, so at most 5% of
    logs without such a tool get one. The first of ``problem.effects`` groups the episodes that are
    alike.

    A tool must also pass among episodes that call as many tools, since hard tasks and failing runs
    call more of every tool. It is left out if a more significant tool explains it.
    """
    plain = _Contrast(problem)
    callers = (plain.by_task @ problem.used > 0).sum(axis=0)
    tested = np.flatnonzero(callers >= FEWEST_CALLING_TASKS)
    critical = ndtri(LEVEL / max(len(tested), 1))
    candidates = [tool for tool in plain.screen(tested) if plain.test(tool)[0] < critical]
    if not candidates:
        return []
    sized = _Contrast(replace(problem, effects=(*problem.effects, _sizes(problem))))
    scores = {tool: sized.test(tool)[0] for tool in candidates}
    found: list[int] = []
    for tool in sorted(
        (tool for tool in scores if scores[tool] < critical), key=scores.__getitem__
    ):
        if not found or plain.test(tool, given=found)[0] < ndtri(LEVEL / len(candidates)):
            found.append(tool)
    return [WorseOutcome(tool, plain.test(tool)[1], int(callers[tool])) for tool in found]


def _sizes(problem: OutcomeProblem) -> Ints:
    sizes = np.diff(problem.used.indptr)
    return sizes * MOST_SIZES // max(int(sizes.max()), MOST_SIZES)


class _Contrast:
    """Score tests of one tool at a time, with the problem's fixed effects projected out."""

    def __init__(self, problem: OutcomeProblem) -> None:
        self._used, self._shares = problem.used, problem.shares
        self._nuisance = Nuisance(problem)
        self._outcome = self._nuisance.remove(problem.reward)
        if abs(self._outcome).max() < 1e-9 * abs(problem.reward).max():
            self._outcome[:] = 0  # the effects explain everything, and rounding is no evidence
        self.by_task, like = membership(problem.clusters), problem.effects[0]
        spread = np.bincount(like, self._outcome**2) / np.maximum(np.bincount(like) - 1, 1)
        self._variance = spread[like]
        self._columns: dict[int, Floats] = {}

    def screen(self, tools: Ints) -> list[int]:
        """The most suspect of ``tools``, by a score that takes one pass for all of them."""
        parts = self.by_task.multiply(self._shares * self._outcome).tocsr() @ self._used
        score = (parts.sum(axis=0) / np.sqrt(parts.power(2).sum(axis=0) + 1e-300))[tools]
        order = np.argsort(score, kind="stable")[:MOST_CANDIDATES]
        return tools[order[score[order] < _SCREEN]].tolist()

    def test(self, tool: int, given: list[int] | None = None) -> tuple[float, float]:
        """The tool's standard score, and the change in outcome that goes with it."""
        called, outcome = self._column(tool), self._outcome
        if given:
            others = np.column_stack([self._column(other) for other in given])
            weighted = others.T * self._shares
            rest = called - others @ np.linalg.lstsq(weighted @ others, weighted @ called)[0]
            # Of two tools that nearly always come together, neither clears the other.
            if self._shares @ rest**2 > 0.05 * (self._shares @ called**2):
                called = rest
        weighted = self._shares * called
        spread, parts = weighted @ called, self.by_task @ (weighted * outcome)
        if spread < 1e-18 or not parts.any():
            return 0.0, 0.0
        # Either variance alone is too small for a rare tool: the first where success is rare,
        # the second where failure is.
        error = np.sqrt(max(parts @ parts, weighted**2 @ self._variance))
        return float(parts.sum() / error), float(parts.sum() / spread)

    def _column(self, tool: int) -> Floats:
        if tool not in self._columns:
            unit = np.zeros(self._used.shape[1])
            unit[tool] = 1
            self._columns[tool] = self._nuisance.remove(self._used @ unit)
        return self._columns[tool]


@dataclass(frozen=True)
class Harm:
    """A `WorseOutcome` in words."""

    tool: int
    evidence: str
    advice: str
    failures: float  # failed episodes beyond those of like runs without the tool


@dataclass(frozen=True)
class ToolTests:
    """The clearest come first."""

    harms: tuple[Harm, ...]
    failing: tuple[int, ...]  # tools that often return errors
    note: str  # how outcomes were tested, or why they were not


@dataclass(frozen=True)
class Flag:
    name: Literal["worse_outcome", "frequent_errors"]
    sentence: str  # its finding's evidence and action


@dataclass(frozen=True)
class Flags:
    by_tool: dict[int, tuple[Flag, ...]]
    note: str  # see `ToolTests`


def screen_tools(usage: Usage, for_outcomes: Usage, seed: int = 0) -> ToolTests:
    """Errors are counted in ``usage``, and outcomes compared in its ``for_outcomes`` episodes."""
    harms, note = _harms(for_outcomes, seed)
    return ToolTests(tuple(harms), _often_failing(usage), note)


def _harms(usage: Usage, seed: int) -> tuple[list[Harm], str]:
    untested = "Tools were not tested against outcomes."
    try:
        design = outcome_design(usage, seed=seed, most_episodes=MOST_EPISODES)
    except Lacks as lack:
        return [], f"{untested} {lack}"
    if design.contrast == "none":
        return [], (
            f"{untested} Without reruns (task_id) or request text (task_text), a harmful tool "
            "cannot be told from one that hard tasks need."
        )
    found = [_harm(design, worse) for worse in worse_outcomes(design.problem)]
    return found, f"Each tool was tested for going with a worse outcome. {design.comparison}"


def _harm(design: OutcomeDesign, worse: WorseOutcome) -> Harm:
    usage = design.usage
    if np.isin(usage.reward, (0, 1)).all():
        gap = f"succeed {count(-100 * max(worse.change, -1), 'point')} less often"
    else:
        gap = f"score {number(-worse.change)} lower"
    others = "other runs of the same task" if design.contrast == "reruns" else "like requests"
    found = (
        f"Runs that call {code(usage.ids[worse.tool])} {gap} than {others} "
        f"({count(worse.tasks, design.unit)})."
    )
    advice = (
        "Read a few of those runs, since the call may be only a symptom. If their tasks can do "
        "without it, hide it and rerun them."
    )
    called = usage.used[:, [worse.tool]].toarray()[:, 0] > 0
    if (dependent := _tasks_in_need(usage, called)) >= NEEDED * len(usage.tasks_in(called)):
        found += f" Yet {count(dependent, 'task')} succeeded only in runs that called it."
        advice = "Look for runs that call it when they should not."
    # The change in reward, as a share of what a failure loses against a success.
    step = np.ptp([usage.reward[usage.success == side].mean() for side in np.unique(usage.success)])
    return Harm(worse.tool, found, advice, -worse.change * called.sum() / (step or np.inf))


def _tasks_in_need(usage: Usage, called: Bools) -> int:
    """Tasks that were run both with and without the tool, and succeeded only with it."""
    only_with = np.setdiff1d(usage.task[called & usage.good], usage.task[~called & usage.good])
    return int(np.isin(only_with, usage.task[~called]).sum())


def _often_failing(usage: Usage) -> tuple[int, ...]:
    """An exact binomial test of each tool's error rate, at its effective sample size.

    So one task's retries, one user's expired key or one bad day cannot flag a tool.
    """
    calls = usage.log.calls
    error, tool = calls["error"].to_numpy(dtype=float), calls["tool"].to_numpy()
    failing = np.bincount(tool[error == 1], minlength=len(usage.log.tools)) >= FEWEST_TASKS
    failing[usage.n_tools :] = False
    rows = np.flatnonzero(failing[tool] & ~np.isnan(error))
    place = (tool[rows], calls["episode"].to_numpy()[rows])
    # Failed calls add up in the real part and all calls in the imaginary part.
    cells = csr_array((error[rows] + 1j, place), shape=(usage.n_tools, usage.n_episodes))
    rates = cells.data.real / cells.data.imag
    tested = np.count_nonzero(np.bincount(usage.used.indices) >= FEWEST_TASKS)
    weights, groupings = usage.weights(usage.counted), usage.groupings(usage.counted)
    found = []
    owner, weight = row_of_entries(cells), weights[cells.indices]
    shares = np.bincount(owner, rates * weight) / np.maximum(np.bincount(owner, weight), 1e-300)
    for tool in np.flatnonzero(shares >= FREQUENT_ERRORS).tolist():
        own = slice(*cells.indptr[tool : tool + 2])
        episodes, rate, share = cells.indices[own], rates[own], shares[tool]
        if (tasks := len(np.unique(usage.task[episodes]))) < FEWEST_TASKS:
            continue
        groups = [renumbered(grouping.group[episodes]) for grouping in groupings]
        size = min(effective_size(rate, weights[episodes], g, tasks) for g in groups if g.any())
        p_value = betainc(share * size, (1 - share) * size + 1, USUAL_ERRORS)
        if p_value * tested < LEVEL:
            found.append((p_value, tool))
    return tuple(tool for _, tool in sorted(found))
