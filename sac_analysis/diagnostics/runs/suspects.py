"""Episodes whose outcome looks corrupt (outliers and outages), and what changes without them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.diagnostics.runs.flags import worse_outcomes
from sac_analysis.errors import Lacks
from sac_analysis.features.outcome import outcome_design
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.features.usage import Usage, agent_codes
from sac_analysis.selection.noise import theoretical_lam
from sac_analysis.selection.robust import TOLERATE, suspect_rows
from sac_analysis.solver.path import fit_at

OUTAGE_LEVEL = 0.01  # the share of logs that chance alone gives such a streak of failures
MOST_LISTED = 1_000


@dataclass(frozen=True, eq=False)
class Suspects:
    """Each holds episode numbers."""

    outliers: Ints  # a reward that neither the tools nor the noise explains
    outages: Ints  # in a streak of failures too long for chance

    @property
    def episodes(self) -> Ints:
        return np.union1d(self.outliers, self.outages)


@dataclass(frozen=True)
class Findings:
    mean_outcome: float
    selected: tuple[str, ...]  # by the outcome model, at q = 1 and its theoretical λ
    flagged: tuple[str, ...]  # as going with a worse outcome


@dataclass(frozen=True, eq=False)
class Robustness:
    episodes: int  # with an outcome
    suspects: int
    listed: pd.DataFrame  # id, reward, time and reason of the first suspects
    timed: bool  # the log has times, so outages were looked for
    graded: bool  # rewards take over two values, so outliers were looked for
    with_suspects: Findings | None
    without_suspects: Findings | None

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"listed": self.listed.astype(object).where(self.listed.notna(), None)}


def find_suspects(usage: Usage, seed: int) -> Suspects:
    known = np.flatnonzero(usage.has_outcome)
    if len(np.unique(usage.reward[known])) <= 2:
        return Suspects(known[:0], _outages(usage))
    reward, used = usage.reward[known], usage.used[known]
    problem = OutcomeProblem(np.ones((len(known), 1)), used, reward, tasks=usage.cluster[known])
    # Outliers would inflate the λ that is used to find them.
    winsorised = np.clip(reward, *np.quantile(reward, [TOLERATE, 1 - TOLERATE]))
    lam = theoretical_lam(replace(problem, reward=winsorised), seed)
    return Suspects(known[suspect_rows(problem, lam, seed=seed)], _outages(usage))


def without_suspects(usage: Usage, suspects: Suspects) -> Usage:
    kept = np.ones(usage.n_episodes, dtype=bool)
    kept[suspects.episodes] = False
    return usage if kept.all() else usage.take(kept)


def robustness(usage: Usage, suspects: Suspects, seed: int) -> Robustness:
    known, found = usage.has_outcome, suspects.episodes
    if not known.any():
        raise Lacks(
            "With a reward column, this would list episodes whose outcomes look corrupt, or that "
            "ran during an outage."
        )
    first = found[:MOST_LISTED]
    listed = usage.log.episodes.iloc[first][["id", "reward", "time"]].reset_index(drop=True)
    listed["reason"] = np.where(np.isin(first, suspects.outliers), "outlier", "outage")
    return Robustness(
        episodes=int(known.sum()),
        suspects=len(found),
        listed=listed,
        timed=bool(_timed(usage).any()),
        graded=len(np.unique(usage.reward[known])) > 2,
        with_suspects=_findings(usage, seed) if len(found) else None,
        without_suspects=_findings(without_suspects(usage, suspects), seed) if len(found) else None,
    )


def _findings(usage: Usage, seed: int) -> Findings:
    mean = usage.mean(usage.reward, usage.has_outcome).estimate
    try:
        design = outcome_design(usage, seed=seed)
    except Lacks:
        return Findings(mean, (), ())
    problem = design.problem
    selected = fit_at(problem, theoretical_lam(problem, seed)).support
    flagged = [] if design.contrast == "none" else [w.tool for w in worse_outcomes(problem)]
    return Findings(mean, tuple(usage.ids[selected]), tuple(usage.ids[flagged]))


def _timed(usage: Usage) -> Bools:
    return usage.log.episodes["time"].notna().to_numpy() & usage.has_outcome


def _outages(usage: Usage) -> Ints:
    """Unbroken streaks of failures in time order. A task counts once in a streak."""
    rows = np.flatnonzero(_timed(usage))
    failed, task = usage.success[rows] == 0, usage.task[rows]
    if failed.all():
        return rows[:0]
    streak = np.cumsum(~failed)
    groups = (agent_codes(usage.log), usage.task, usage.evidence.user)
    chance = np.max([_rate(group[rows], failed) for group in groups if group is not None], axis=0)
    counted = failed & ~pd.Index(streak * usage.n_tasks + task).duplicated(keep="last")
    minus_log_p = np.bincount(streak, np.where(counted, -np.log(np.maximum(chance, 1e-300)), 0))
    return rows[failed & (minus_log_p > np.log(len(rows) / OUTAGE_LEVEL))[streak]]


def _rate(group: Ints, failed: Bools) -> Floats:
    """The leave-one-out failure rate of each episode's group, shrunk towards the log's rate."""
    return (np.bincount(group, failed)[group] - failed + failed.mean()) / np.bincount(group)[group]
