"""Do Compare's intervals cover, and does the check cry wolf?

``python -m benchmarks.claims.change [trials]``
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

import sac_analysis as sac
from sac_analysis.compare.check import SavedVerdict, check
from sac_analysis.compare.contrast import paired, unpaired

CATALOG = [f"t{tool}" for tool in range(120)]
REAL = Path(__file__).resolve().parents[3] / "shared" / "logs"


def frequencies(tail: float) -> np.ndarray:
    """Of the catalog's tools; the last 80 are never called."""
    frequency = np.arange(1.0, len(CATALOG) + 1) ** -tail * (np.arange(len(CATALOG)) < 40)
    return frequency / frequency.sum()


def generated_calls(
    rng: np.random.Generator, tasks: range, frequency: np.ndarray, reruns: int, success: float = 0.7
) -> pd.DataFrame:
    """A task an hour. Its reruns, minutes apart, call the same tools and share its difficulty."""
    place = np.repeat(np.arange(len(tasks)), 1 + rng.poisson(2, len(tasks)))
    task, tool = np.array(tasks)[place], rng.choice(CATALOG, len(place), p=frequency)
    ease = rng.beta(2 * success, 2 * (1 - success), len(tasks))
    return pd.concat(
        pd.DataFrame(
            {
                "episode_id": task * reruns + run,
                "task_id": task,
                "tool": tool,
                "reward": (rng.random(len(tasks)) < ease)[place].astype(int),
                "timestamp": pd.Timestamp("2026-01-01") + pd.to_timedelta(60 * task + run, "min"),
            }
        )
        for run in range(reruns)
    )


def interval_trial(seed: int) -> dict[str, bool]:
    rng = np.random.default_rng(seed)
    n, reruns = rng.choice([8, 30, 200]), rng.choice([1, 4])
    rate, gain = rng.choice([0.05, 0.5, 0.9]), rng.choice([0, 0.1])

    def outcomes(ease: np.ndarray) -> np.ndarray:
        return rng.binomial(reruns, ease) / reruns

    ease, others = (rng.beta(2 * rate, 2 * (1 - rate), size) for size in (n, 3 * n))
    found, truth = {}, gain * (1 - rate)
    for test, second in ((paired, ease), (unpaired, others)):
        contrast = test(outcomes(ease), outcomes(second + gain * (1 - second)))
        name, interval = test.__name__.capitalize(), contrast.difference
        found[f"{name} interval covers the truth"] = interval.low <= truth <= interval.high
        if not gain:
            found[f"{name}: a difference is shown where there is none"] = contrast.direction != 0
    return found


def saved(study: sac.Study) -> SavedVerdict:
    return msgspec.json.decode(study.export("json").text, type=SavedVerdict)


def check_trial(seed: int) -> dict[str, bool]:
    rng = np.random.default_rng(seed)
    frequency, reruns = frequencies(rng.uniform(1.2, 2.5)), rng.choice([1, 3])

    def study(tasks: int, frequency: np.ndarray, success: float = 0.7) -> sac.Study:
        calls = generated_calls(rng, range(tasks), frequency, reruns, success)
        return sac.Study(sac.read(calls, catalog=CATALOG), seed=seed)

    first = study(600, frequency)
    verdict, kept = saved(first), first.verdict().keep.tools
    to_dropped, to_deferred = 0.95 * frequency, 0.9 * frequency
    to_dropped[-1] += 0.05
    to_deferred[np.setdiff1d(np.arange(40), kept)[0]] += 0.1

    def result(*arguments: object):
        return check(study(*arguments).usage(), verdict)

    found = {
        "False alarm, on as large a log": not result(600, frequency).passed,
        "False alarm, on 5 to 50 tasks": not result(rng.integers(5, 51), frequency).passed,
        "Caught: 10% of calls go to a deferred tool": not result(300, to_deferred).passed,
        "Caught: success falls from 70% to 55%": not result(300, frequency, 0.55).passed,
    }
    if verdict.tools[-1].verdict == "drop":
        found["Caught: 5% of calls go to a dropped tool"] = not result(300, to_dropped).passed
    return found


def halves_trials(folder: Path, trials: int) -> Iterator[dict[str, bool]]:
    """Random halves of a real log's tasks. Requests are left out, to fit a verdict quickly."""
    usage = sac.Study(sac.read(folder, columns={"task_text": ""})).usage()
    for seed in range(trials):
        half = (np.random.default_rng(seed).permutation(usage.n_tasks) % 2 == 0)[usage.task]
        verdict = saved(sac.Study(usage.log.take(half)))
        yield {
            f"False alarm, halves of {folder.name}": not check(usage.take(~half), verdict).passed
        }


def shares(trials: list[dict[str, bool]]) -> pd.DataFrame:
    """For each event, its share of the trials in which it could happen, and their number."""
    return pd.DataFrame(trials).astype(float).agg(["mean", "count"]).T


def print_shares(trials: list[dict[str, bool]]) -> None:
    print("| | Share | Trials |\n|---|--:|--:|")
    for name, (share, n) in shares(trials).iterrows():
        print(f"| {name} | {share:.1%} | {n:,.0f} |")


if __name__ == "__main__":
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    trials = [*map(interval_trial, range(20 * n)), *map(check_trial, range(n))]
    for name in ("tau_bench", "workbench", "livemcpbench") if REAL.is_dir() else ():
        trials += halves_trials(REAL / name, n)
    print_shares(trials)
