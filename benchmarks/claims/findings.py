"""How often a planted confusion and a planted skip are found, and how often a false one is.

Run as ``python -m benchmarks.claims.findings``.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

import sac_analysis as sac

SEEDS = range(200)
CONFUSION, SKIP = ("confusion", "get_order", "find_order"), ("skipped", "check_stock", "reserve")
PLANS = (
    ("login", "find_order", "refund"),
    ("find_user", "find_order", "search", "notify"),
    ("find_item", "check_stock", "reserve", "notify"),
    ("login", "check_stock", "reserve"),
    ("search", "read_page", "notify"),
    ("login", "find_user", "search", "export"),
)
SUBSTITUTES = {"search": "lookup", "notify": "send_mail"}
EXTRAS = [f"extra_{number}" for number in range(12)]


@dataclass(frozen=True)
class World:
    """Hard tasks fail more often, wander more, and prefer the harmless substitutes."""

    tasks: int = 150
    runs: int = 4
    slip: float = 0.25  # the chance of each slip, in a run that could make it
    harm: float = 3.0  # log odds of success that a slip costs
    flailing: float = 0.0  # how far a run that goes badly also calls more tools
    weak_model: bool = False  # every other run is by a worse model, which loves the substitutes
    giving_up: float = 0.0  # the chance that a failing run stops halfway
    straying: float = 1.0  # a multiple of the usual number of stray calls


MUDDLED = World(flailing=1.0, weak_model=True, giving_up=0.3, straying=2)
WORLDS = {
    "150 tasks, 4 runs each": World(),
    "the same with a weak model, and failing runs that wander or stop": MUDDLED,
    "as the last, but the slips are harmless": replace(MUDDLED, harm=0),
    "60 tasks, 4 runs each": World(tasks=60),
}


def frame_of(world, seed):
    rng, rows = np.random.default_rng(seed), []
    for task in range(world.tasks):
        plan, hardness = PLANS[task % len(PLANS)], rng.normal()
        for run in range(world.runs):
            weak = world.weak_model and run % 2
            trouble = hardness + world.flailing * rng.normal()
            tools, slips = _run(world, plan, expit(hardness + 3 * weak - 1), trouble, rng)
            passed = rng.random() < expit(1.5 - trouble - 2 * weak - world.harm * slips)
            if not passed and rng.random() < world.giving_up:
                tools = tools[: (len(tools) + 1) // 2]
            rows += [(f"{task}.{run}", task, f"m{int(weak)}", int(passed), t) for t in tools]
    return pd.DataFrame(rows, columns=["episode_id", "task_id", "model", "reward", "tool"])


def _run(world, plan, substituting, trouble, rng):
    tools, slips = [], 0
    for tool in plan:
        if rng.random() < expit(trouble - 2) * world.straying:
            tools.append(EXTRAS[min(rng.geometric(0.3), len(EXTRAS)) - 1])
        if tool in (CONFUSION[2], SKIP[1]) and rng.random() < world.slip:
            tools += [CONFUSION[1]] * (tool == CONFUSION[2])
            slips += 1
        else:
            tools.append(SUBSTITUTES.get(tool, tool) if rng.random() < substituting else tool)
    return tools, slips


def slips_found(world, seed):
    findings = sac.Study(sac.read(frame_of(world, seed))).findings()
    return {(f.kind, *f.tools) for f in findings if f.kind in ("confusion", "skipped")}


def rates(world, seeds=SEEDS):
    """The shares of logs with both planted slips found, and with any other."""
    found = [slips_found(world, seed) for seed in seeds]
    planted = {CONFUSION, SKIP} if world.harm else set()
    both = np.mean([{CONFUSION, SKIP} <= own for own in found])
    return both, np.mean([bool(own - planted) for own in found])


if __name__ == "__main__":
    print("| Generated logs | Both found | A false one |\n|---|--:|--:|")
    for name, world in WORLDS.items():
        both, false = rates(world)
        print(f"| {name} | {f'{both:.1%}' if world.harm else ''} | {false:.1%} |", flush=True)
