"""Do the Value page's intervals cover? ``python -m benchmarks.claims.value [logs]``

The truth is the whole population, replayed with the keep list that the sampled log chose.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import sac_analysis as sac
from benchmarks.claims.populations import population, print_table, sampled
from sac_analysis.bill.prices import choose_prices
from sac_analysis.bill.replay import Way, replay
from sac_analysis.bill.workload import Workload, workload
from sac_analysis.diagnostics.value.gap import interval_of, loss_gaps
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.logs.log import Log
from sac_analysis.solver.evaluate import loss

PRICES = {"success_value": 2.0, "token_price": 30.0, "call_price": 0.01, "second_price": 0.02}
CASES = {  # the population's arguments, and the tasks in a log
    "15 tools, 60 tasks × 4 runs": ((15, 1.2, 4), 60),
    "60 tools, 300 tasks": ((60, 1.5), 300),
    "60 tools, 1,500 tasks": ((60, 1.5), 1500),
    "400 tools, 150 tasks": ((400, 0.9), 150),
}


def truth(log: Log, kept: np.ndarray) -> dict[str, float]:
    calls, n = log.calls, len(log.episodes)
    cut = calls[~calls["tool"].isin(kept)]
    touched = np.bincount(cut["episode"], minlength=n) > 0
    gap = np.mean(touched * log.episodes["reward"])
    tokens = log.tools["tokens"].drop(kept).sum() * (len(calls) / n + 1)
    spared = (
        PRICES["call_price"] * len(cut) + PRICES["second_price"] * cut["latency_ms"].sum() / 1000
    )
    saved = PRICES["token_price"] * tokens / 1e6 + spared / n
    return {
        "untouched": 1 - touched.mean(),
        "gap": gap,
        "gain": saved - PRICES["success_value"] * gap,
    }


@cache
def _whole(log: Log) -> ChoiceProblem:
    return sac.Study(log).design().problem()


def true_loss_gap(log: Log, study: sac.Study) -> float:
    """That of the folds' fits, on the population."""
    design, index, best = study.design(), study.keep().index, study.held_out_loss().best
    gaps = []
    for fold in study.sweep().folds:
        references = design.problem(~design.usage.episodes_of(fold.tasks)).references
        problem, path = replace(_whole(log), references=references), fold.ranking.path
        gaps.append(loss(problem, path[index]) - loss(problem, path[best]))
    return float(np.mean(gaps))


@cache
def _workload(log: Log) -> Workload:
    prices = choose_prices(log, token_price=PRICES["token_price"])
    return workload(sac.Study(log).usage(), np.arange(len(log.episodes)), prices)


def true_saving(log: Log, study: sac.Study) -> float:
    """Of the keep list with search, without the verdict's drops."""
    work, verdicts = _workload(log), study.verdict().table["verdict"].to_numpy()
    way = Way(verdicts == "keep", dropped=verdicts == "drop")
    return float(np.mean(replay(work, Way(~work.deferred)).cost - replay(work, way).cost))


def trial(log: Log, tasks: int, seed: int) -> dict[str, bool]:
    study = sampled(log, tasks, seed, **PRICES)
    cuts, keep = study.cuts(), study.keep()
    row = pd.concat([cuts.lists, study.utility().lists], axis=1).iloc[cuts.chosen]
    row = pd.concat([row, loss_gaps(study.design(), study.held_out_loss()).iloc[keep.index]])
    true = truth(log, keep.tools) | {"loss_gap": true_loss_gap(log, study)}
    names = {
        "untouched": "Untouched",
        "gap": "Value gap",
        "gain": "Net gain",
        "loss_gap": "Loss gap",
    }
    saving = study.plain_ways().priced["keep"].saving
    return {"Saving covered": saving.low <= true_saving(log, study) <= saving.high} | {
        f"{name} covered": interval.low - 1e-12 <= true[key] <= interval.high + 1e-12
        for key, name in names.items()
        for interval in [interval_of(row, key)]
    }


def run(arguments: tuple, tasks: int, logs: int) -> pd.Series:
    """The share of logs in which each interval held the truth."""
    log = population(*arguments)
    return pd.DataFrame([trial(log, tasks, seed) for seed in range(logs)]).mean()


if __name__ == "__main__":
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 50  # logs a row
    print_table((name, run(*case, n)) for name, case in CASES.items())
