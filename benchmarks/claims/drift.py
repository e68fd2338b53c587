"""Are changes found where they are, and only there? ``python -m benchmarks.claims.drift [logs]``

Logs have 300 to 2,000 tasks, some with three identical reruns. A change falls between 20% and 80%
of the way through, and hands the calls of the third busiest tool to one that was never called.
"""

from __future__ import annotations

import sys

import numpy as np
import pandas as pd

import sac_analysis as sac
from benchmarks.claims.change import CATALOG, frequencies, generated_calls, print_shares

OLD, NEW = 2, len(CATALOG) - 1


def trial(seed: int) -> dict[str, bool]:
    rng = np.random.default_rng(seed)
    n, reruns = int(np.exp(rng.uniform(np.log(300), np.log(2000)))), rng.choice([1, 3])
    at, before = int(n * rng.uniform(0.2, 0.8)), frequencies(rng.uniform(1.0, 1.6))
    after = before.copy()
    after[[OLD, NEW]] = before[[NEW, OLD]]

    def study(later: np.ndarray) -> sac.Study:
        parts = ((range(at), before), (range(at, n), later))
        calls = pd.concat(generated_calls(rng, *part, reruns) for part in parts)
        return sac.Study(sac.read(calls, catalog=CATALOG), seed=seed)

    steady, found = study(before), study(after).changes().found
    near = [change for change in found if abs(change.position - at / n) <= 0.05]
    return {
        "No change: one is reported": bool(steady.changes().found),
        "No change: a tool is flagged as rising": bool(steady.recent_use()),
        "A change: placed within 5% of the log's length": bool(near),
        "A change: a second is reported": len(found) > 1,
        "A change: another tool is blamed": any(
            set(change.rose) - {CATALOG[NEW]} or set(change.fell) - {CATALOG[OLD]}
            for change in near
        ),
    }


if __name__ == "__main__":
    print_shares([trial(seed) for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 200)])
