"""A log as an outcome problem: a row an episode, compared with episodes like it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.contexts import context_source
from sac_analysis.features.evidence import Grouping, renumbered
from sac_analysis.features.incidence import membership, row_hashes
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.features.usage import Usage, agent_codes
from sac_analysis.words import count

Contrast = Literal["reruns", "requests", "none"]

MOST_EPISODES = 50_000  # past this, the model is fitted on a random sample of whole tasks
MOST_REQUESTS = 20_000  # tasks that are sorted into kinds by their text
FEWEST_RERUN_TASKS = 5
RERUN_SHARE = 0.25  # with fewer episodes in rerun tasks, like requests use more of the log
TASKS_A_KIND, MOST_KINDS = 10, 100
EPISODES_AN_EFFECT, MOST_EFFECTS = 10, 500  # for users or days; the solver holds their square


@dataclass(frozen=True, eq=False)
class OutcomeDesign:
    usage: Usage  # of the episodes that are compared; row t of the problem is its episode t
    problem: OutcomeProblem  # q is 1; with a contrast, its first effect holds the like episodes
    contrast: Contrast
    allowed_for: tuple[str, ...]  # those of model, variant, user and day with fixed effects
    unit: str  # what the problem's clusters are: "task", "user" or "day"
    sampled: bool

    @property
    def comparison(self) -> str:
        """What is compared with what, as a sentence."""
        tasks = count(self.usage.n_tasks, "task")
        tasks = f"a random sample of {tasks}" if self.sampled else tasks
        names = " and ".join(
            filter(None, [", ".join(self.allowed_for[:-1]), *self.allowed_for[-1:]])
        )
        agent = f", allowing for {names}" if names else ""
        if self.contrast == "reruns":
            return f"Runs of the same task are compared with each other ({tasks}){agent}."
        if self.contrast == "requests":
            return (
                f"Too few reruns differ, so like requests are compared ({tasks}){agent}, "
                "which is weaker evidence: a tool may only mark the harder ones."
            )
        return (
            f"Without reruns or request text, all episodes are compared ({tasks}){agent}, "
            "so a tool may only mark the harder tasks."
        )


def outcome_design(
    usage: Usage, seed: int = 0, most_episodes: int = MOST_EPISODES
) -> OutcomeDesign:
    """The episodes that can be compared, with fixed effects for what else they differ in."""
    compared, contrast = _comparable(usage)
    usage = usage if compared.all() else usage.take(compared)
    tasks = usage.n_tasks
    most = max(tasks * most_episodes // usage.n_episodes, MOST_KINDS)
    usage = usage.sample(most if contrast != "requests" else min(most, MOST_REQUESTS), seed)
    _require_variation(usage, contrast)
    effects: list[Ints] = []
    if contrast != "none":
        effects.append(usage.task if contrast == "reruns" else _kinds(usage, seed))
    agent, absorbed = agent_codes(usage.log), _absorbed(usage)
    effects += [grouping.group for grouping in absorbed]
    # What a user's or a day's episodes share is gone once their own level is removed.
    units = tuple(grouping.unit for grouping in absorbed)
    by_task = usage.resampled_by.unit in ("task", *units)
    problem = OutcomeProblem(
        context=np.ones((usage.n_episodes, 1)),
        used=usage.used,
        reward=usage.reward,
        weights=usage.weights(np.ones(usage.n_episodes, dtype=bool)),
        effects=(*effects, agent) if agent.any() else tuple(effects),
        tasks=usage.task if by_task else usage.cluster,
    )
    allowed_for = ("model", "variant") * bool(agent.any()) + units
    unit = "task" if by_task else usage.resampled_by.unit
    return OutcomeDesign(usage, problem, contrast, allowed_for, unit, usage.n_tasks < tasks)


def _absorbed(usage: Usage) -> list[Grouping]:
    """Users and days, where each has enough episodes for a fixed effect of its own."""
    most = min(usage.n_episodes // EPISODES_AN_EFFECT, MOST_EFFECTS)
    groupings = usage.groupings(np.ones(usage.n_episodes, dtype=bool))[1:]
    return [grouping for grouping in groupings if grouping.group.max() < most]


def _comparable(usage: Usage) -> tuple[Bools, Contrast]:
    known = usage.has_outcome
    if not known.any():
        raise Lacks(
            "The log has no outcomes. With a reward column, this would show which tools go with "
            "success or failure."
        )
    rerun = known & (np.bincount(usage.task[known], minlength=usage.n_tasks)[usage.task] > 1)
    if not usage.evidence.suite:  # a retry that repeats the same calls compares nothing
        first = np.unique(usage.task, return_index=True)[1][usage.task]
        hashes = row_hashes(usage.used)
        rerun &= usage.episodes_of(usage.tasks_in(known & (hashes != hashes[first])))
    enough = len(usage.tasks_in(rerun)) >= FEWEST_RERUN_TASKS
    if enough and rerun.sum() >= RERUN_SHARE * known.sum():
        return rerun, "reruns"
    text, numbers = usage.log.episodes["task_text"], usage.log.numbers
    if (text != text.iloc[0]).any() or numbers.filter(regex="^(x|belief)_").shape[1]:
        return known, "requests"
    return (rerun, "reruns") if enough else (known, "none")


def _require_variation(usage: Usage, contrast: Contrast) -> None:
    group = usage.task if contrast == "reruns" else np.zeros(usage.n_episodes, dtype=int)
    first = np.unique(group, return_index=True)[1][group]
    which = "All runs of a task" if contrast == "reruns" else "All episodes"
    if (usage.reward == usage.reward[first]).all():
        raise Lacks(
            f"{which} have the same outcome, so no tool can be tied to success or failure. "
            "That takes both good and bad runs."
        )
    if not (usage.used != usage.used[first]).nnz:
        raise Lacks(
            f"{which} call the same tools, so no tool can be tied to success or failure. "
            "That takes runs with a tool and runs without it."
        )


def _kinds(usage: Usage, seed: int) -> Ints:
    """(E,) clusters of like requests, by k-means (Lloyd's algorithm) on the tasks' contexts.

    A request that recurs, such as a scheduled prompt, is a cluster of its own: among others, its
    tools would be blamed for its being harder.
    """
    source = context_source(usage.log)
    first = np.unique(usage.task, return_index=True)[1]
    points = source.fit(np.ones(usage.n_episodes, dtype=bool))[first]
    _, same, repeats = np.unique(points.round(9), axis=0, return_inverse=True, return_counts=True)
    kind, rest = MOST_KINDS + same, repeats[same] < TASKS_A_KIND
    if rest.any():
        kind[rest] = _k_means(points[rest], seed)
    return renumbered(kind)[usage.task]


def _k_means(points: Floats, seed: int) -> Ints:
    n = int(np.clip(len(points) // TASKS_A_KIND, 1, MOST_KINDS))
    centres = np.random.default_rng(seed).choice(points, n, replace=False)
    for _ in range(10):
        kind = np.argmin((centres**2).sum(axis=1) - 2 * points @ centres.T, axis=1)
        members = membership(kind)
        sizes = members.sum(axis=1)
        centres = (members @ points)[sizes > 0] / sizes[sizes > 0, None]
    return kind
