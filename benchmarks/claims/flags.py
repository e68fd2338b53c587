"""How often tools are flagged where none is harmful, and where one is.

Run as ``python -m benchmarks.claims.flags``.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from sac_analysis.diagnostics.runs.flags import screen_tools
from sac_analysis.diagnostics.runs.suspects import find_suspects
from sac_analysis.features.usage import build_usage
from sac_analysis.logs.log import Log

SEEDS = range(200)
TOOLS, HARMFUL = 40, 3
TOPICS = ("refund order", "book flight", "reset password", "sales report", "meeting room")


@dataclass(frozen=True)
class World:
    """Hard tasks call more tools and fail more often."""

    tasks: int = 200
    runs: int = 4
    ease: float = 0.0  # log odds of success on an average task
    flailing: float = 0.0  # how far a run that goes badly also calls more tools
    weak_model: bool = False  # every other run is by a worse model, with favourites of its own
    harm: float = 0.0  # log odds lost by calling the harmful tool


NULLS = {
    "4 runs a task": World(),
    "2 runs of 30 tasks": World(tasks=30, runs=2),
    "runs that go badly call more tools": World(flailing=1.0),
    "a weak model with its own favourites": World(weak_model=True),
    "success is rare": World(ease=-3.5),
    "failure is rare": World(ease=3.5),
    "no reruns; the text hides the difficulty": World(tasks=600, runs=1),
}
HARMS = {
    "4 runs a task": World(harm=2.0),
    "no reruns": World(tasks=600, runs=1, harm=2.0),
}


def usage_of(world, seed):
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(world.tasks), world.runs)
    weak = world.weak_model * (np.arange(len(task)) % 2)
    trouble = rng.normal(size=world.tasks)[task] + world.flailing * rng.normal(size=len(task))
    taste = -0.5 - np.log(np.arange(1, TOOLS + 1)) * 0.8 + np.outer(weak, rng.normal(size=TOOLS))
    used = rng.random((len(task), TOOLS)) < expit(taste + trouble[:, None])
    odds = world.ease - 1.5 * trouble - 2 * weak - world.harm * used[:, HARMFUL]
    topic = rng.integers(len(TOPICS), size=world.tasks)[task]
    texts = [f"{TOPICS[kind]} number {number}" for kind, number in zip(topic, task, strict=True)]
    reward = rng.random(len(task)) < expit(odds)
    return build_usage(log_of(used, reward, task, texts, weak, rng.random(used.sum()) < 0.05))


def log_of(used, reward, task, texts="", model=0, errors=0):
    """A log without the cost of reading one; an episode starts each minute."""
    (episode, tool), n = np.nonzero(used), len(used)
    names = [f"tool_{j}" for j in range(used.shape[1])]
    episodes = {
        "id": np.arange(n).astype(str),
        "task_id": task.astype(str),
        "task_text": texts,
        "reward": np.asarray(reward, dtype=float),
        "time": pd.date_range("2026-01-01", periods=n, freq="min", tz="UTC"),
        "offer": -1,
    }
    calls = {"episode": episode, "step": 0, "tool": tool, "error": np.float32(errors)}
    return Log(
        name="generated",
        fingerprint="",
        tools=pd.DataFrame({"id": names, "server": "", "known": True, "builtin": False}),
        episodes=pd.DataFrame(episodes),
        calls=pd.DataFrame(calls | {"latency_ms": np.nan, "cost": np.nan, "declined": False}),
        labels=pd.DataFrame({"model": np.broadcast_to(model, n)}),
        numbers=pd.DataFrame(index=range(n)),
        offers=None,
        has_catalog=True,
    )


def flagged(world, seeds):
    usages = (usage_of(world, seed) for seed in seeds)
    return [{harm.tool for harm in screen_tools(usage, usage).harms} for usage in usages]


def false_outages(world, seeds):
    return np.mean([len(find_suspects(usage_of(world, seed), 0).outages) > 0 for seed in seeds])


def main():
    print("| No tool matters | Logs with any flag | Logs with an outage |\n|---|--:|--:|")
    for name, world in NULLS.items():
        share = np.mean([bool(tools) for tools in flagged(world, SEEDS)])
        print(f"| {name} | {share:.1%} | {false_outages(world, SEEDS):.1%} |")
    print("\n| One tool is harmful | It is flagged | Another is |\n|---|--:|--:|")
    for name, world in HARMS.items():
        found = flagged(world, SEEDS)
        hit, other = np.mean([(HARMFUL in t, bool(t - {HARMFUL})) for t in found], axis=0)
        print(f"| {name} | {hit:.1%} | {other:.1%} |")


if __name__ == "__main__":
    main()
