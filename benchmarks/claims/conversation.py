"""Do a router's conversations search no more than it promised? On generated logs.

python -m benchmarks.claims.conversation [logs]
"""

from __future__ import annotations

import sys
from itertools import groupby

import numpy as np
import pandas as pd

import sac_analysis as sac
from benchmarks.claims import router as generated
from benchmarks.claims.populations import print_table
from sac_analysis.router.router import Router

KINDS = ("30 tasks", "100 tasks", "steady", "habits", "turnover")


def searches(router: Router, traces: pd.DataFrame) -> np.ndarray:
    """Of each episode, by an agent that searches by name for each tool that it lacks."""
    found = []
    for _, run in groupby(traces.itertuples(), lambda call: call.episode_id):
        chat, calls, count = router.conversation(), list(run), 0
        chat.request(calls[0].task_text)
        for call in calls:
            if call.tool not in chat.loaded:
                chat.search(call.tool)
                count += 1
            chat.called([call.tool])
        found.append(count)
    return np.array(found)


def trial(kind: str, seed: int, episodes: int = 600, fresh: int = 400) -> pd.Series:
    """Traffic is followed by a week of new users, and a suite by new tasks."""
    rng = np.random.default_rng([1, seed])
    if kind.endswith("tasks"):
        router = sac.Study(generated.generated_log(int(kind.split()[0]), seed)).router()
        future = generated.generated(fresh, rng)
    else:
        router = generated.traffic_study(kind, episodes, seed).router()
        future = generated.traffic(kind, fresh, rng, future=True)
    expected, made = router.expected, searches(router, future)
    assert expected is not None
    return pd.Series(
        {
            "searched": np.mean(made > 0),
            "stated": expected.missed,
            "promised": expected.missed_high,
            "over the promised share": np.mean(made > 0) > expected.missed_high,
            "over the promised searches": made.mean() > expected.searches_high,
        },
        dtype=float,
    )


def main(logs: int = 100) -> None:
    print_table(
        (kind, pd.DataFrame([trial(kind, seed) for seed in range(logs)]).mean()) for kind in KINDS
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
