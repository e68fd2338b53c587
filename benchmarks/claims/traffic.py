"""Do the promises hold on dependent traffic? ``python -m benchmarks.claims.traffic [logs]``

Each shape generates a log without task ids, and the future that follows it. The truth is counted
on that future. Sizes, tails and the strength of the dependence are drawn anew for each log.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import sac_analysis as sac
from benchmarks.claims.populations import print_table

TOOLS, RISK, FUTURE = 120, 0.05, 6000
START = pd.Timestamp("2026-03-02", tz="UTC")
CATALOG = [{"name": f"t{tool}", "server": f"s{tool % 6}"} for tool in range(TOOLS)]
_WORDS = np.array(
    ["".join(w) for w in np.random.default_rng(0).choice([*"bdegiklmnoru"], (5000, 6))]
)
Shape = Callable[[np.random.Generator], tuple[pd.DataFrame, pd.DataFrame]]


def _frequencies(rng: np.random.Generator, tail: tuple[float, float] = (1.2, 2.2)) -> np.ndarray:
    frequency = np.arange(1.0, TOOLS + 1) ** -rng.uniform(*tail)
    frequency[rng.integers(40, TOOLS) :] = 0
    return frequency / frequency.sum()


def _episodes(rng: np.random.Generator, count: int, frequency: np.ndarray) -> pd.DataFrame:
    """Each calls tools ``a`` and ``b``, for a request of its own."""
    a, b = rng.choice(TOOLS, (2, count), p=frequency)
    texts = [" ".join(words) for words in rng.choice(_WORDS, (count, 6))]
    return pd.DataFrame({"a": a, "b": b, "task_text": texts})


def _timed(rng: np.random.Generator, log: pd.DataFrame) -> pd.DataFrame:
    return log.assign(day=np.sort(rng.uniform(0, rng.uniform(8, 60), len(log))))


def steady(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Independent episodes from 1 to 300 users who are alike."""
    frequency, count = _frequencies(rng), rng.integers(400, 2000)
    users = rng.integers(rng.choice([1, 3, 12, 300]), size=count)
    log = _episodes(rng, count, frequency).assign(user_id=users)
    return _timed(rng, log), _episodes(rng, FUTURE, frequency)


def schedules(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A few scheduled prompts are 30% to 90% of the episodes."""
    frequency, share = _frequencies(rng), rng.uniform(0.3, 0.9)
    jobs = _episodes(rng, rng.integers(1, 10), np.full(TOOLS, 1 / TOOLS))

    def mixed(count: int) -> pd.DataFrame:
        fixed = jobs.sample(int(share * count), replace=True, random_state=rng)
        rest = _episodes(rng, count - len(fixed), frequency)
        return pd.concat([fixed, rest]).sample(frac=1, random_state=rng)

    return _timed(rng, mixed(rng.integers(600, 2500))), mixed(FUTURE)


def retries(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each task is tried about three times in a row, reworded, or with no request logged."""
    frequency = _frequencies(rng)
    tasks = _episodes(rng, rng.integers(50, 500), frequency)
    log = tasks.loc[tasks.index.repeat(rng.geometric(1 / 3, len(tasks)))]
    again = np.where(log.index.duplicated(), "Please try again: ", "")
    texts = (again + log["task_text"]).to_numpy() if rng.random() < 0.5 else ""
    return log.assign(task_text=texts), _episodes(rng, FUTURE, frequency)


def habits(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """5 to 200 unequally busy users, each with five tools of their own. The future has others."""
    frequency = _frequencies(rng, (1.0, 2.5))

    def of(users: int, count: int) -> pd.DataFrame:
        own, busy = rng.choice(TOOLS, (users, 5), p=frequency), rng.lognormal(0, 0.7, users)
        user = rng.choice(users, count, p=busy / busy.sum())
        a, b = own[user, rng.integers(5, size=(2, count))]
        return _episodes(rng, count, frequency).assign(a=a, b=b, user_id=user)

    return _timed(rng, of(int(np.exp(rng.uniform(1.7, 5.3))), 1200)), of(FUTURE, FUTURE)


def projects(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Projects with three tools of their own last five days, and are 20% to 90% of the work."""
    frequency, span, share = _frequencies(rng), rng.integers(14, 60), rng.uniform(0.2, 0.9)
    daily = 4  # projects that start each day
    own = rng.choice(TOOLS, ((span + 12) * daily, 3), p=_frequencies(rng, (0.8, 2.0)))

    def on(days: np.ndarray) -> pd.DataFrame:
        log = _episodes(rng, len(days), frequency).assign(day=days)
        project = (days * daily).astype(int) + rng.integers(5 * daily, size=len(days))
        tools = own[project, rng.integers(3, size=(2, len(days)))]
        log[["a", "b"]] = np.where(rng.random(len(days)) < share, tools, log[["a", "b"]].T).T
        return log

    return on(np.sort(rng.uniform(0, span, 1200))), on(rng.uniform(span, span + 7, FUTURE))


SHAPES: dict[str, Shape] = {
    "Steady": steady,
    "Scheduled prompts": schedules,
    "Retries": retries,
    "Users with habits": habits,
    "Passing projects": projects,
}


def read(episodes: pd.DataFrame) -> sac.Log:
    table = episodes.assign(episode_id=np.arange(len(episodes)))
    if "day" in table:
        table["timestamp"] = START + pd.to_timedelta(table.pop("day"), "D").dt.round("s")
    calls = table.melt(table.columns.drop(["a", "b"]), value_name="number").drop(columns="variable")
    number = calls.pop("number")
    calls = calls.assign(tool="t" + number.astype(str), server="s" + (number % 6).astype(str))
    return sac.read(calls, catalog=CATALOG)


def trial(shape: Shape, seed: int) -> dict[str, float]:
    past, future = shape(np.random.default_rng(seed))
    verdict = sac.Study(read(past), risk=RISK, offered_throughout=True).verdict()
    called = verdict.table["verdict"].to_numpy()[future[["a", "b"]].to_numpy()]
    risk, served = (called == "drop").any(axis=1).mean(), (called == "keep").all(axis=1).mean()
    uncalled = ~np.isin(future[["a", "b"]], past[["a", "b"]])
    return {
        "Dropping was safe": uncalled.any(axis=1).mean() <= RISK / 2,
        "Something was dropped": verdict.counts["drop"] > 0,
        "Risk above the limit": risk > RISK,
        "Risk above the stated bound": risk > verdict.drop_risk,
        "Coverage below the promise": served < verdict.coverage.low,
        "Mean promise": verdict.coverage.low,
        "Mean coverage": served,
    }


def run(shape: Shape, logs: int) -> pd.Series:
    """The share of logs in which each thing happened, and two means."""
    return pd.DataFrame([trial(shape, seed) for seed in range(logs)]).mean()


if __name__ == "__main__":
    logs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print_table((name, run(shape, logs)) for name, shape in SHAPES.items())
