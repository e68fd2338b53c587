"""Episodes grouped into reruns: the same task, model and variant."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.agents import agent_codes, agent_labels
from sac_analysis.features.usage import Usage, indicator
from sac_analysis.intervals import Interval, wilson


@dataclass(frozen=True, eq=False)
class Runs:
    used: csr_array  # (E, all tools) 0/1; an invented name is a choice too
    labels: tuple[str, ...]  # those of model and variant that vary
    agent: Ints  # (E,) one number for each model and variant
    group: Ints  # (E,) one number for each task and agent
    sizes: Ints  # (groups,)


def group_runs(usage: Usage) -> Runs:
    log, agent = usage.log, agent_codes(usage.log)
    _, group, sizes = np.unique(
        agent * usage.n_tasks + usage.task, return_inverse=True, return_counts=True
    )
    episode, tool = log.calls["episode"].to_numpy(), log.calls["tool"].to_numpy()
    used = indicator(episode, tool, (usage.n_episodes, len(log.tools)))
    return Runs(used, agent_labels(log), agent, group, sizes)


def share_interval(values: Floats, weights: Floats) -> Interval:
    """The mean of values in [0, 1], where each task's weights sum to 1."""
    return wilson(float(np.average(values, weights=weights)), round(weights.sum()))
