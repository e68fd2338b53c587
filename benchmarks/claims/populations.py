"""Large generated logs that stand for all the tasks an agent could get.

A trial samples some tasks from one of them, so the truth is what the whole population shows.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np
import pandas as pd

import sac_analysis as sac
from sac_analysis.logs.log import Log

TASKS, KINDS = 10_000, 4


@cache
def population(tools: int, decay: float, runs: int = 1, text: bool = False) -> Log:
    """Each kind of task has its own tools' frequencies, and each task its own chance of success.

    A task wants 1 + Poisson(2) tools. Each run calls the first, and each other one with chance
    0.8, independently, so no tool stands in for another and none affects the outcome.
    """
    rng = np.random.default_rng(tools)
    frequency = np.arange(1.0, tools + 1) ** -decay * rng.gamma(2, size=(KINDS, tools))
    cumulative = np.cumsum(frequency / frequency.sum(axis=1, keepdims=True), axis=1)
    kind, chance = rng.integers(KINDS, size=TASKS), rng.beta(2, 1, TASKS)
    task = np.repeat(np.arange(TASKS), 1 + rng.poisson(2, TASKS))
    tool = (cumulative[kind[task]] < rng.random((len(task), 1))).sum(axis=1)
    first = np.diff(task, prepend=-1) > 0
    logs = []
    for run in range(runs):
        calls = pd.DataFrame({"episode_id": task * runs + run, "task_id": task, "tool": tool})
        calls["reward"] = (rng.random(TASKS) < chance)[task].astype(int)
        calls["latency_ms"] = rng.exponential(500, len(task))
        if text:
            calls["task_text"] = np.array(["billing", "travel", "hiring", "support"])[kind[task]]
        logs.append(calls[first | (rng.random(len(task)) < 0.8)])
    catalog = [{"name": str(j), "description": "a tool " * (5 + j % 20)} for j in range(tools)]
    return sac.read(pd.concat(logs), catalog=catalog)


def sampled(log: Log, tasks: int, seed: int, **settings: object) -> sac.Study:
    """A study of some of the population's tasks."""
    task, names = pd.factorize(log.episodes["task_id"])
    chosen = np.random.default_rng(seed).choice(len(names), tasks, replace=False)
    return sac.Study(log.take(np.isin(task, chosen)), seed=seed, **settings)


def print_table(rows: Iterable[tuple[str, pd.Series]]) -> None:
    """A Markdown table of shares, a row at a time, and then their means."""
    done = []
    for name, row in rows:
        if not done:
            print(f"\n| | {' | '.join(row.index)} |\n|---|{'--:|' * len(row)}")
        _print_row(name, row)
        done.append(row)
    _print_row("All", pd.DataFrame(done).mean())


def _print_row(name: str, row: pd.Series) -> None:
    print(f"| {name} | {' | '.join(f'{value:.1%}' for value in row)} |", flush=True)
