"""Are changes found where they are, and only there? ``python -m benchmarks.claims.drift [logs]``

Each generated log has 21 to 70 days of 20 to 60 episodes, and one kind of dependence. A planted
change falls between 25% and 75% of the way through, and hands the calls of the third busiest tool
to one that was never called.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import sac_analysis as sac

START = pd.Timestamp("2026-01-05", tz="UTC")  # a Monday
CATALOG = [f"t{tool}" for tool in range(60)]
USUAL = 1 / np.arange(1, 31) / (1 / np.arange(1, 31)).sum()  # of the first 30 tools
OLD, EXTRA, NEW = 2, 40, 59

Shape = Callable[[np.random.Generator, int, int], pd.DataFrame]


def independent(rng: np.random.Generator, days: int, daily: int) -> pd.DataFrame:
    """An episode a row: its time in days since `START`, and the two tools that it calls."""
    return _episodes(rng, rng.uniform(0, days, days * daily))


def _episodes(rng: np.random.Generator, day: np.ndarray, mix: np.ndarray = USUAL) -> pd.DataFrame:
    first, second = rng.choice(len(mix), (2, len(day)), p=mix)
    return pd.DataFrame({"day": np.sort(day), "first": first, "second": second})


def daily_mix(rng: np.random.Generator, days: int, daily: int, growth: float = 1) -> pd.DataFrame:
    sizes = rng.poisson(daily * growth ** np.linspace(-0.5, 0.5, days))
    return pd.concat(
        _episodes(rng, day + rng.random(size), rng.dirichlet(50 * USUAL))
        for day, size in enumerate(sizes)
    )


def weekly(rng: np.random.Generator, days: int, daily: int, on: tuple = (5, 6)) -> pd.DataFrame:
    """Half the episodes on some days of the week call one more tool."""
    log = independent(rng, days, daily)
    log["day"] += rng.integers(7)
    log.loc[(log["day"] // 1 % 7).isin(on) & (rng.random(len(log)) < 0.5), "second"] = EXTRA
    return log


def retries(rng: np.random.Generator, days: int, daily: int) -> pd.DataFrame:
    """Most requests run once, some a few times, and now and then one runs hundreds of times."""
    log = independent(rng, days, daily)
    return log.loc[log.index.repeat(np.minimum(rng.zipf(2.2, len(log)), 500))]


def busy_user(rng: np.random.Generator, days: int, daily: int) -> pd.DataFrame:
    """One user, with a tool of their own, doubles the traffic for ten days."""
    log = independent(rng, days, daily).assign(user_id=rng.integers(50, size=days * daily))
    stay = independent(rng, 10, daily).assign(user_id=50, second=EXTRA)
    stay["day"] += rng.choice([rng.integers(days - 10), days - 10])
    return pd.concat([log, stay])


def passing_users(rng: np.random.Generator, days: int, daily: int) -> pd.DataFrame:
    """About eight users at a time, each with habits of their own and a stay of two weeks."""
    stays = [
        _episodes(rng, first + 14 * rng.random(2 * daily), rng.dirichlet(20 * USUAL))
        for first in rng.uniform(-14, days, (days + 14) * 8 // 14)
    ]
    log = pd.concat(stay.assign(user_id=user) for user, stay in enumerate(stays))
    return log[log["day"].between(0, days)]


def suite(rng: np.random.Generator, days: int, daily: int) -> pd.DataFrame:
    """The same tasks each day. The first tool is the task's own, and the second varies."""
    tasks = independent(rng, 1, daily).assign(task_id=range(daily))
    return pd.concat(
        tasks.assign(day=tasks["day"] + day, second=rng.choice(30, daily, p=USUAL))
        for day in range(days)
    )


SHAPES: dict[str, Shape] = {
    "Independent episodes": independent,
    "Each day has its own mix": daily_mix,
    "The same, and traffic grows tenfold": lambda *given: daily_mix(*given, growth=10),
    "A weekend tool": weekly,
    "A Friday tool": lambda *given: weekly(*given, on=(4,)),
    "Retries": retries,
    "One busy user's stay": busy_user,
    "Users come and go": passing_users,
    "A suite, rerun daily": suite,
    "A suite of 300 tasks, run on four days": lambda rng, *_: suite(rng, 4, 300),
}


def swapped(log: pd.DataFrame, day: float) -> pd.DataFrame:
    later = log["day"] >= day
    return log.assign(
        **{name: log[name].mask(later & (log[name] == OLD), NEW) for name in ("first", "second")}
    )


def study(log: pd.DataFrame, catalog: list[str] = CATALOG) -> sac.Study:
    log = log.assign(
        episode_id=range(len(log)), timestamp=START + pd.to_timedelta(log["day"], "D")
    ).drop(columns="day")
    calls = log.melt(log.columns.drop(["first", "second"]), value_name="tool")
    calls = calls.assign(tool="t" + calls["tool"].astype(str)).drop(columns="variable")
    return sac.Study(sac.read(calls, catalog=catalog))


def trial(shape: Shape, seed: int) -> dict[str, bool]:
    rng = np.random.default_rng(seed)
    log = shape(rng, int(rng.integers(21, 71)), int(rng.integers(20, 61)))
    day = round(log["day"].min() + np.ptp(log["day"]) * rng.uniform(0.25, 0.75))
    steady, found = study(log), study(swapped(log, day)).changes().found
    time, slack = START + pd.Timedelta(days=day), pd.Timedelta(days=2)
    near = [c for c in found if abs(c.time - time) <= slack and CATALOG[NEW] in c.rose]
    return {
        "False change": bool(steady.changes().found),
        "False `rising`": bool(steady.recent_use()),
        "Found, within two days": bool(near),
        "A second change or a wrong tool": len(found) > 1
        or any({*c.rose, *c.fell} - {CATALOG[OLD], CATALOG[NEW]} for c in found),
    }


if __name__ == "__main__":
    logs = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    for number, (name, shape) in enumerate(SHAPES.items()):
        shares = pd.DataFrame([trial(shape, seed) for seed in range(logs)]).mean()
        if not number:
            print(f"| Log | {' | '.join(shares.index)} |\n|---|{'--:|' * len(shares)}")
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)
