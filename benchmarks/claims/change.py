"""Do Compare's intervals cover, and does the check cry wolf?

``python -m benchmarks.claims.change [trials]``
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

import sac_analysis as sac
from sac_analysis.compare.check import EACH_LEVEL, SavedVerdict, check, fall_noises
from sac_analysis.compare.contrast import Sample, paired, unpaired
from sac_analysis.features.spread import Grouped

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


def independent(values: np.ndarray, first_task: int = 0) -> Sample:
    """A side on which each value is a task of its own."""
    return Sample(values, np.ones(len(values)), {"task": first_task + np.arange(len(values))})


def unpaired_tasks(a: np.ndarray, b: np.ndarray):
    return unpaired(independent(a), independent(b, len(a)))


def interval_trial(seed: int) -> dict[str, bool]:
    rng = np.random.default_rng(seed)
    n, reruns = rng.choice([8, 30, 200]), rng.choice([1, 4])
    rate, gain = rng.choice([0.05, 0.5, 0.9]), rng.choice([0, 0.1])

    def outcomes(ease: np.ndarray) -> np.ndarray:
        return rng.binomial(reruns, ease) / reruns

    ease, others = (rng.beta(2 * rate, 2 * (1 - rate), size) for size in (n, 3 * n))
    found, truth = {}, gain * (1 - rate)
    for name, test, second in (("Paired", paired, ease), ("Unpaired", unpaired_tasks, others)):
        contrast = test(outcomes(ease), outcomes(second + gain * (1 - second)))
        interval = contrast.difference
        found[f"{name} interval covers the truth"] = interval.low <= truth <= interval.high
        if not gain:
            found[f"{name}: a difference is shown where there is none"] = contrast.direction != 0
    return found


@dataclass(frozen=True)
class Traffic:
    """A shape of generated traffic. Each day and each user shifts the chance of success."""

    days: tuple[int, int] = (7, 7)  # on side A and on side B
    tasks_a_day: int = 150
    day_noise: float = 0.05
    uneven_days: float = 0.0  # the standard deviation of the logarithm of a day's size
    weekend: float = 0.0  # how much less often a task succeeds at a weekend, which is also quieter
    users: int = 0  # on each side, with sizes by Zipf's law
    user_noise: float = 0.1
    heavy_user: float = 0.0  # the first user's share, where that is not to follow the law
    same_days: bool = False
    same_users: bool = False
    most_runs: int = 1  # a task is tried up to so many times, each with the same outcome

    def sides(self, rng: np.random.Generator, fall: float) -> tuple[Sample, Sample]:
        by_day = rng.normal(0, self.day_noise, sum(self.days))
        by_user = rng.normal(0, self.user_noise, 2 * self.users)
        start, sides = rng.integers(7), []
        for side, count in enumerate(self.days):
            days = np.arange(count) + side * self.days[0] * (not self.same_days)
            weekend = (days + start) % 7 >= 5
            sizes = rng.lognormal(0, self.uneven_days, count) / (
                1 + 2 * weekend * bool(self.weekend)
            )
            place = rng.choice(count, count * self.tasks_a_day, p=sizes / sizes.sum())
            groups = {"task": 10**6 * side + np.arange(len(place)), "day": days[place]}
            chance = 0.65 - side * fall + by_day[days[place]] - self.weekend * weekend[place]
            if self.users:
                first = side * self.users * (not self.same_users)
                groups["user"] = first + rng.choice(self.users, len(place), p=self._user_shares())
                chance += by_user[groups["user"]]
            runs = rng.integers(1, self.most_runs + 1, len(place))
            success = np.repeat(rng.random(len(place)) < chance, runs).astype(float)
            groups = {unit: np.repeat(group, runs) for unit, group in groups.items()}
            sides.append(Sample(success, np.ones(len(success)), groups))
        return sides[0], sides[1]

    def _user_shares(self) -> np.ndarray:
        sizes = 1 / np.arange(1, self.users + 1)
        if self.heavy_user:
            sizes[0] = sizes[1:].sum() * self.heavy_user / (1 - self.heavy_user)
        return sizes / sizes.sum()


FALL = 0.2
TRAFFIC = {
    "A week against the next": Traffic(),
    "Days of very unequal size": Traffic(uneven_days=1),
    "Weekends 15 points worse": Traffic(weekend=0.15),
    "Two days a side": Traffic(days=(2, 2)),
    "One day after 14": Traffic(days=(14, 1)),
    "Both sides on the same 7 days": Traffic(same_days=True, day_noise=0.1),
    "Tasks retried up to 8 times": Traffic(tasks_a_day=30, most_runs=8, day_noise=0),
    "20 users a side": Traffic(users=20, day_noise=0),
    "20 a side, one with 70% of it": Traffic(users=20, heavy_user=0.7, day_noise=0),
    "The same 20, one with 70%": Traffic(users=20, heavy_user=0.7, same_users=True),
    "Other users and other days": Traffic(users=20, user_noise=0.06),
}


def traffic_trial(shape: Traffic, seed: int) -> dict[str, bool]:
    """Compare, and the check's test of the outcome, without a change and with one."""
    rng = np.random.default_rng(seed)
    alike, apart = shape.sides(rng, 0), shape.sides(rng, FALL)
    found = unpaired(*apart)
    return {
        "Covers": found.difference.low <= -FALL <= found.difference.high,
        "False difference": unpaired(*alike).direction != 0,
        "Fall found": found.direction < 0,
        "Check: false alarm": _check_fails(*alike),
        "Check: fall found": _check_fails(*apart),
    }


def _check_fails(a: Sample, b: Sample) -> bool:
    then, now = (
        {
            unit: Grouped(side.values, side.weights, group - group.min(), np.ptp(group) + 1).spread
            for unit, group in side.groups.items()
        }
        for side in (a, b)
    )
    return all(
        noise.chance_below(b.mean - a.mean) < EACH_LEVEL for noise in fall_noises(then, now)[0]
    )


def print_traffic(trials: int) -> None:
    rows = {
        name: shares([traffic_trial(shape, seed) for seed in range(trials)])["mean"]
        for name, shape in TRAFFIC.items()
    }
    table = pd.DataFrame(rows).T
    print(f"| | {' | '.join(table)} |\n|---|{'--:|' * table.shape[1]}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in row)} |")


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
    print()
    print_traffic(5 * n)
