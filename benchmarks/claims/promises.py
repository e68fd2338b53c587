"""Do the verdict's two promises hold? ``python -m benchmarks.claims.promises [logs]``

A task makes 1 + Poisson(m) independent draws from known frequencies, so a set of tools with total
frequency p serves a share p·exp(−m(1 − p)) of all tasks. That is the truth that is compared.
"""

from __future__ import annotations

import sys

import numpy as np
import pandas as pd

import sac_analysis as sac

RISK = 0.05


def trial(seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    tasks, size = int(np.exp(rng.uniform(np.log(40), np.log(3000)))), int(rng.choice([60, 300]))
    extra, reruns = rng.uniform(0.5, 4), rng.choice([1, 3])
    frequency = np.arange(1.0, size + 1) ** -rng.uniform(1.0, 3.0)
    frequency[int(size * rng.uniform(0.2, 1)) :] = 0
    frequency /= frequency.sum()
    servers = np.array([f"s{(tool + rng.integers(20)) // 20}" for tool in range(size)])
    names = np.array([f"t{tool}" for tool in range(size)])

    task = np.repeat(np.arange(tasks), 1 + rng.poisson(extra, tasks))
    tool = rng.choice(size, len(task), p=frequency)
    calls = pd.DataFrame({"task_id": task, "server": servers[tool], "tool": names[tool]})
    if seed % 4 == 0:  # a request that hints at the first tool, so that contexts matter
        calls["task_text"] = "use " + calls.groupby("task_id")["tool"].transform("first")
    runs = pd.concat(calls.assign(episode_id=task * reruns + run) for run in range(reruns))
    catalog = [{"name": n, "server": s} for n, s in zip(names, servers, strict=True)]
    study = sac.Study(
        sac.read(runs, catalog=catalog), risk=RISK, offered_throughout=True, seed=seed
    )
    verdict = study.verdict()

    def served(tools: np.ndarray) -> float:
        share = frequency[tools].sum()
        return float(share * np.exp(-extra * (1 - share)))

    decided = verdict.table["verdict"].to_numpy()
    risk = 1 - served(decided != "drop")
    return {
        "Something was dropped": (decided == "drop").any(),
        "True risk above the limit": risk > RISK,
        "True risk above the stated bound": risk > verdict.drop_risk + 1e-12,
        "True coverage below the stated lower end": served(decided == "keep")
        < verdict.coverage.low,
        "True coverage above the interval": served(decided == "keep")
        > verdict.coverage.high + 1e-9,
    }


def run(logs: int) -> pd.Series:
    """The share of logs in which each thing happened."""
    return pd.DataFrame([trial(seed) for seed in range(logs)]).mean()


if __name__ == "__main__":
    logs = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print(f"| Of {logs} generated logs | Share |\n|---|--:|")
    for name, share in run(logs).items():
        print(f"| {name} | {share:.1%} |")
