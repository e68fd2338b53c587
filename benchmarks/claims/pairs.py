"""Are planted pairs found, and no others, in memory that does not grow with M²?

``python -m benchmarks.claims.pairs [seeds]``
"""

from __future__ import annotations

import sys
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import sac_analysis as sac
from sac_analysis.selection.resample import each
from sac_analysis.simulate.agents import simulate_outcomes
from sac_analysis.simulate.scenario import Scenario

PLANTED = {  # scenario, episodes, and by how much the seeds are divided
    "Half of the tools an episode, 400 episodes": (Scenario(1000, 6, pairs=3), 400, 1),
    "50 tools an episode, 10,000 episodes": (Scenario(1000, 6, pairs=3, calls=50), 10_000, 4),
}


def planted_trial(scenario: Scenario, episodes: int, rng: np.random.Generator) -> dict[str, float]:
    drawn = simulate_outcomes(scenario, episodes, rng)
    fit, true = sac.fit_pairs(drawn.problem), set(drawn.truth.pairs)
    gains = [found.gain for found in fit.interactions if found.tools in true]
    return {
        "All found": true <= set(fit.pairs),
        "A false pair": bool(set(fit.pairs) - true),
        "Heredity": bool(fit.main.theta[np.ravel(fit.candidates).astype(int)].all()),
        "Interval covers": np.mean([g.low <= scenario.effect <= g.high for g in gains] or np.nan),
    }


def planted(scenario: Scenario, episodes: int, seeds: int) -> pd.Series:
    return pd.DataFrame(each(partial(planted_trial, scenario), [episodes] * seeds, 0, "")).mean()


def additive(rng: np.random.Generator) -> sac.OutcomeProblem:
    """Strong tools whose effects only add up."""
    return simulate_outcomes(Scenario(40, 6, redundancy=0.5), 400, rng).problem


def rare_success(rng: np.random.Generator) -> sac.OutcomeProblem:
    """Small cells of a skewed reward, where a normal approximation is at its worst."""
    used = csr_array(rng.random((600, 40)) < 0.12)
    return sac.OutcomeProblem(np.ones((600, 1)), used, rng.random(600) < 0.1)


def kinds_of_task(rng: np.random.Generator) -> sac.OutcomeProblem:
    """Tool 0 helps only in the tasks that always call tool 1, which is no pair."""
    task = np.repeat(np.arange(100), 6)
    used = rng.random((600, 20)) < rng.beta(1, 2, (100, 20))[task]
    used[:, 1] = task % 2
    chance = rng.uniform(0.1, 0.4, 100)[task] + 0.6 * used[:, 0] * (task % 2)
    reward = rng.random(600) < chance
    return sac.OutcomeProblem(np.ones((600, 1)), csr_array(used), reward, None, (task,), task)


def effects_by_task(rng: np.random.Generator) -> sac.OutcomeProblem:
    """A few tasks with many runs, each with its own habits and its own effect of each tool."""
    task = np.repeat(np.arange(15), 30)
    used = rng.random((450, 10)) < rng.beta(1, 1, (15, 10))[task]
    reward = (used * rng.standard_normal((15, 10))[task]).sum(axis=1) + rng.standard_normal(450)
    return sac.OutcomeProblem(np.ones((450, 1)), csr_array(used), reward, None, (task,), task)


def copied_runs(rng: np.random.Generator) -> sac.OutcomeProblem:
    """Each task's ten runs are copies, so there are 80 observations and not 800."""
    task = np.repeat(np.arange(80), 10)
    used = csr_array((rng.random((80, 15)) < 0.4)[task])
    return sac.OutcomeProblem(np.ones((800, 1)), used, rng.standard_normal(80)[task], tasks=task)


NO_PAIRS = {
    "Effects that add up, with look-alikes": additive,
    "One success in ten, small cells": rare_success,
    "A tool that helps in one kind of task": kinds_of_task,
    "Effects that differ by task": effects_by_task,
    "Reruns that are copies": copied_runs,
}


def false_alarms(draw: Callable[[np.random.Generator], sac.OutcomeProblem], seeds: int) -> float:
    problems = (draw(np.random.default_rng(seed)) for seed in range(seeds))
    return float(np.mean([bool(sac.fit_pairs(problem).pairs) for problem in problems]))


def peak_bytes(tools: int, episodes: int = 200) -> int:
    """Each tool is called half of the time, so that every pair occurs."""
    problem = simulate_outcomes(Scenario(tools, 2, pairs=1, noise=0.2), episodes).problem
    tracemalloc.start()
    sac.fit_pairs(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(seeds: int = 200) -> None:
    print("| 3 pairs among 1,000 tools | All found | A false pair | Heredity | Interval covers |")
    print("|---|--:|--:|--:|--:|")
    for name, (scenario, episodes, fewer) in PLANTED.items():
        shares = planted(scenario, episodes, seeds // fewer)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    print("\n| No pair matters | Logs with a pair |\n|---|--:|")
    for name, draw in NO_PAIRS.items():
        print(f"| {name} | {false_alarms(draw, seeds):.1%} |", flush=True)
    print("\n| Tools | Peak, MB | A number for each pair, MB |\n|--:|--:|--:|")
    for tools in (1_000, 4_000, 16_000):
        print(f"| {tools:,} | {peak_bytes(tools) / 1e6:,.0f} | {4 * tools**2 / 1e6:,.0f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
