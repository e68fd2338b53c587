"""A router fitted to a log, with its cut-off set on held-out tasks, and the evidence for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools
from sac_analysis.decide.router_examples import Examples
from sac_analysis.decide.router_trial import FREQUENCY, ROUNDING, ROUTER, Trial, try_methods
from sac_analysis.decide.router_weights import Weighting
from sac_analysis.errors import SacError
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval, wilson
from sac_analysis.routing.measured import Measured, Obstacle
from sac_analysis.routing.router import Router
from sac_analysis.routing.scoring import Scoring
from sac_analysis.routing.tools import Tools
from sac_analysis.selection.keep import definition_tokens, matching
from sac_analysis.words import count

FEWEST_TASKS = 9  # below this no cut-off can be trusted, and every tool is shown
HIGHEST_CUTOFF = 0.75  # hiding a tool that is this likely would only throw coverage away
LEAST_SLACK = 0.95
COMPARED_AT = np.linspace(0.6, 0.95, 8)  # one coverage alone would be noisy
CLEARLY_WORSE = 1.05
CURVE = np.linspace(0.5, 1, 51)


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
