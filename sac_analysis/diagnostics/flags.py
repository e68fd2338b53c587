"""What the Verdict points out about a tool: a worse outcome, or frequent errors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betainc

from sac_analysis.diagnostics.worse_outcome import WorseOutcome, worse_outcomes
from sac_analysis.errors import Lacks
from sac_analysis.features.outcome import OutcomeDesign, outcome_design
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL
from sac_analysis.words import code, count, number, percent

MOST_EPISODES = 500_000
FREQUENT_ERRORS = 0.25  # a tool is flagged from this share of failed calls,
USUAL_ERRORS = 0.1  # if its tasks also show that the share is above this one
FEWEST_TASKS = 3
NEEDED = 0.15  # where this share of its tasks seems to need a tool, removing it is bad advice


@dataclass(frozen=True)
class Flag:
    name: Literal["worse_outcome", "frequent_errors"]
    sentence: str


@dataclass(frozen=True)
class Flags:
    by_tool: dict[int, tuple[Flag, ...]]  # the clearest findings first
    note: str  # how outcomes were tested, or why they were not


def flag_tools(usage: Usage, trusted: Usage, seed: int = 0) -> Flags:
    """Errors are counted in ``usage``, and outcomes compared in its ``trusted`` episodes."""
    found, note = _outcome_flags(trusted, seed)
    by_tool: dict[int, tuple[Flag, ...]] = {}
    for tool, flag in [*found, *_error_flags(usage)]:
        by_tool[tool] = (*by_tool.get(tool, ()), flag)
    return Flags(by_tool, note)


def _outcome_flags(usage: Usage, seed: int) -> tuple[list[tuple[int, Flag]], str]:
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
    found = [
        (worse.tool, Flag("worse_outcome", _worse_sentence(design, worse)))
        for worse in worse_outcomes(design.problem)
    ]
    return found, f"Each tool was tested for going with a worse outcome. {design.comparison}"


def _worse_sentence(design: OutcomeDesign, worse: WorseOutcome) -> str:
    usage = design.usage
    if np.isin(usage.reward, (0, 1)).all():
        gap = f"succeed {count(-100 * max(worse.change, -1), 'point')} less often"
    else:
        gap = f"score {number(-worse.change)} lower"
    others = "other runs of the same task" if design.contrast == "reruns" else "like requests"
    found = (
        f"Runs that call {code(usage.ids[worse.tool])} {gap} than {others} "
        f"({count(worse.tasks, 'task')})."
    )
    if (needy := _tasks_in_need(usage, worse.tool)) >= NEEDED * worse.tasks:
        return (
            f"{found} Yet {count(needy, 'task')} succeeded only in runs that called it, so look "
            "for runs that call it when they should not."
        )
    return (
        f"{found} It may be a symptom, not the cause: read a few of those runs, and if their tasks "
        "can do without it, rerun them without it."
    )


def _tasks_in_need(usage: Usage, tool: int) -> int:
    """Tasks that were run both with and without the tool, and succeeded only with it."""
    called = usage.used[:, [tool]].toarray()[:, 0] > 0
    only_with = np.setdiff1d(usage.task[called & usage.good], usage.task[~called & usage.good])
    return int(np.isin(only_with, usage.task[~called]).sum())


def _error_flags(usage: Usage) -> Iterator[tuple[int, Flag]]:
    """Each task counts once, so that one run's retries cannot flag a tool."""
    calls = usage.log.calls
    error, tool = calls["error"].to_numpy(dtype=float), calls["tool"].to_numpy()
    failing = np.bincount(tool[error == 1], minlength=len(usage.log.tools)) >= FEWEST_TASKS
    failing[usage.n_tools :] = False
    rows = np.flatnonzero(failing[tool] & ~np.isnan(error))
    place = (usage.task[calls["episode"].to_numpy()[rows]], tool[rows])
    # Failed calls add up in the real part and all calls in the imaginary part.
    cells = csr_array((error[rows] + 1j, place), shape=(usage.n_tasks, usage.n_tools))
    tasks = np.bincount(cells.indices, minlength=usage.n_tools)
    failed = np.bincount(cells.indices, cells.data.real / cells.data.imag, usage.n_tools)
    suspects = np.flatnonzero((tasks >= FEWEST_TASKS) & (failed >= FREQUENT_ERRORS * tasks))
    chance = betainc(failed[suspects], (tasks - failed)[suspects] + 1, USUAL_ERRORS)
    tested = np.count_nonzero(np.bincount(usage.used.indices) >= FEWEST_TASKS)
    totals = cells.sum(axis=0)
    for tool in suspects[np.argsort(chance)[: np.sum(chance * tested < LEVEL)]].tolist():
        sentence = (
            f"{code(usage.ids[tool])} returned an error in "
            f"{percent(totals[tool].real / totals[tool].imag)} of "
            f"{count(totals[tool].imag, 'call')}, over {count(tasks[tool], 'task')}. "
            "Check the tool, and whether its description tells the agent how to call it."
        )
        yield tool, Flag("frequent_errors", sentence)
