"""Do the Stability page's intervals cover? ``python -m benchmarks.claims.stability [logs]``"""

from __future__ import annotations

import sys
from functools import cache

import numpy as np
import pandas as pd

import sac_analysis as sac
from benchmarks.claims.populations import population, print_table, sampled
from sac_analysis.diagnostics.runs.substitutes import find_substitutes
from sac_analysis.diagnostics.stability import stability_index
from sac_analysis.intervals import Interval
from sac_analysis.logs.log import Log
from sac_analysis.selection.half_samples import Sampler, Samples

SHORT = 5  # tools
GOOD = 2 / 3  # the populations' share of tasks with a good run
CASES = {  # the population's arguments, and the tasks in a log
    "15 tools, 60 tasks": ((15, 1.2), 60),
    "60 tools, 300 tasks": ((60, 1.5), 300),
    "400 tools, 150 tasks": ((400, 0.9), 150),
    "25 tools, 100 tasks, with requests": ((25, 1.5, 1, True), 100),
}


@cache
def _whole(log: Log) -> sac.Study:
    return sac.Study(log)


@cache
def _sampler(log: Log) -> Sampler:
    return Sampler(_whole(log).design(), _whole(log).sweep())


@cache
def truth(log: Log, tasks: int, pairs: int = 200) -> Samples:
    """What independent samples of this many tasks show."""
    return _sampler(log).draw(tasks, pairs, 0, "The truth")[1]


def _holds(interval: Interval | None, value: float) -> float:
    return np.nan if interval is None else float(interval.low <= value <= interval.high)


def selection_trial(log: Log, tasks: int, seed: int) -> dict[str, float]:
    study = sampled(log, tasks, seed)
    halved, size = study.half_samples(), study.keep().size
    # Logs differ a little in their tasks with a good run; the truth is for the usual number.
    true = truth(log, round(GOOD * tasks / 2)).agreement
    return {
        f"Index covered, {SHORT} tools": _holds(stability_index(halved, SHORT), true.index[SHORT]),
        "Index covered, keep list": _holds(study.stability().index, true.index[size]),
    }


def extrapolation_trial(log: Log, tasks: int, seed: int) -> dict[str, float]:
    curve = sampled(log, tasks, seed).learning_curve()
    true, far = truth(log, 4 * round(GOOD * tasks), 100), curve.extrapolated.iloc[-1]
    return {
        "Error in coverage": abs(far["coverage"] - true.coverage[curve.size]),
        "Error in agreement": abs(far["overlap"] - true.agreement.overlap[curve.size]),
    }


def rerun_trial(log: Log, tasks: int, seed: int) -> dict[str, float]:
    study, true = sampled(log, tasks, seed), _whole(log).repeatability()
    found = study.repeatability()
    return {
        "Jaccard covered": _holds(found.jaccard, true.jaccard.estimate),
        "pass^4 covered": _holds(found.outcomes.pass_k[3], true.outcomes.pass_k[3].estimate),
        "A tool blamed beyond chance": found.outcomes.tools["clear"].any(),
        "False substitutes": bool(find_substitutes(study.usage(), None).pairs),
    }


def run(trial, arguments: tuple, tasks: int, logs: int) -> pd.Series:
    """The mean over logs."""
    log = population(*arguments)
    return pd.DataFrame([trial(log, tasks, seed) for seed in range(logs)]).astype(float).mean()


if __name__ == "__main__":
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 50  # logs a row
    print_table((name, run(selection_trial, *case, n)) for name, case in CASES.items())
    print_table(
        (f"{t} tasks × 4 runs", run(rerun_trial, (30, 1.2, 4), t, 2 * n)) for t in (30, 300)
    )
    counted = list(CASES.items())[:-1]
    print_table((name, run(extrapolation_trial, *case, n // 5)) for name, case in counted)
