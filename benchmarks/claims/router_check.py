"""Does the check of a router cry wolf, and what does it catch?

``python -m benchmarks.claims.router_check [trials] [FOLDER...]``
"""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

import sac_analysis as sac
from sac_analysis.compare.check import excess
from sac_analysis.compare.router_check import EACH_LEVEL

MISSED, SEARCHES = 0.1, 0.15  # the promise


class Shape(NamedTuple):
    tasks: int
    retries: int = 1
    users: int = 0
    days: int = 0


SHAPES = {
    "600 independent conversations": Shape(600),
    "40 conversations": Shape(40),
    "150 tasks, each tried 4 times": Shape(150, retries=4),
    "600 from 20 users who differ": Shape(600, users=20),
    "600 on 7 days that differ": Shape(600, days=7),
}


def rejections(name: str, times: float, trials: int) -> list[bool]:
    """Whether each generated log fails, where the truth is so many ``times`` the promise.

    A user's or a day's chance of a miss has a standard deviation of half its mean.
    """
    shape, rng = SHAPES[name], np.random.default_rng(0)
    task = np.arange(shape.tasks).repeat(shape.retries)
    groups = shape.users or shape.days or shape.tasks
    group = task * groups // shape.tasks
    table = pd.DataFrame({"episode_id": range(len(task)), "tool": "a"})
    if shape.users:
        table["user_id"] = [f"user {n}" for n in group]
    if shape.days:
        table["timestamp"] = pd.Timestamp("2026-01-05") + pd.to_timedelta(group, "D")
    usage = sac.Study(sac.read(table)).usage()
    usage = replace(usage, evidence=replace(usage.evidence, task=task))
    every, found = np.ones(len(task), dtype=bool), []
    for _ in range(trials):
        chance = times * MISSED * rng.gamma(4, 1 / 4, groups)[group]
        missed = rng.random(shape.tasks)[task] < chance
        searches = missed * rng.geometric(MISSED / SEARCHES, shape.tasks)[task].astype(float)
        tests = [(missed, MISSED), (searches, SEARCHES)]
        found.append(
            any(excess(usage, v, every, most, EACH_LEVEL).status == "fails" for v, most in tests)
        )
    return found


def halves(folder: str, trials: int) -> list[bool]:
    """Whether a router fitted on a random half of a real log's tasks fails on the other."""
    usage, found = sac.Study(sac.read(folder)).usage(), []
    for seed in range(trials):
        half = (np.random.default_rng(seed).permutation(usage.n_tasks) % 2 == 0)[usage.task]
        router = sac.Study(usage.log.take(half)).router()
        found.append(not sac.Study(usage.log.take(~half)).check(router).passed)
    return found


if __name__ == "__main__":
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("| Log | At the promise | 1.5 times it | Twice it |\n|---|--:|--:|--:|")
    for name in SHAPES:
        shares = (f"{np.mean(rejections(name, times, n)):.1%}" for times in (1, 1.5, 2))
        print(f"| {name} | {' | '.join(shares)} |")
    for folder in sys.argv[2:]:
        print(f"False alarms on halves of {folder}: {sum(halves(folder, 10))} of 10")
