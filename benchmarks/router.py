"""Time to fit, load and use a router: ``python -m benchmarks.router [TOOLS...]``.

The generated catalog has 40-word descriptions and the requests have 20 words, all drawn from a
vocabulary with the long tail of real text.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sac_analysis as sac
from sac_analysis.logs.log import Log

WORDS, REQUESTS, SERVER_SIZE = 30_000, 300, 20


def generated(n_tools: int, n_tasks: int, seed: int = 0) -> tuple[Log, list[str]]:
    """A log in which a request quotes a few words of one of its three tools; and new requests."""
    rng = np.random.default_rng(seed)
    syllables = [a + b for a in "bcdfghklmnprstvw" for b in ("a", "e", "i", "o", "u", "an", "er")]
    words = np.array(["".join(rng.choice(syllables, rng.integers(1, 5))) for _ in range(WORDS)])

    def drawn(n: int, *shape: int) -> np.ndarray:
        return (n ** rng.random(shape)).astype(int) - 1  # Zipf's law

    about = words[drawn(WORDS, n_tools, 40)]
    names = np.array([f"{row[0]}_{row[1]}_{tool}" for tool, row in enumerate(about)])
    catalog = [
        {"name": name, "server": f"s{tool // SERVER_SIZE}", "description": " ".join(about[tool])}
        for tool, name in enumerate(names.tolist())
    ]
    first = drawn(n_tools, n_tasks + REQUESTS)
    said = np.hstack([about[first, :6], words[drawn(WORDS, len(first), 14)]])
    texts = [" ".join(row) for row in said]
    task = np.arange(n_tasks).repeat(3)
    tools = (first[task] + np.tile([0, 1, 3], n_tasks)) % n_tools
    traces = {"episode_id": task, "tool": names[tools], "task_text": [texts[t] for t in task]}
    return sac.read(pd.DataFrame(traces), catalog=catalog), texts[n_tasks:]


def run(sizes: tuple[int, ...] = (1_000, 100_000), tasks: int = 10_000) -> list[dict[str, Any]]:
    """A row a catalog size, in CPU time. ``route_ms`` is the mean of `select` on new requests."""
    return [_measure(n_tools, tasks) for n_tools in sizes]


def _measure(n_tools: int, tasks: int) -> dict[str, Any]:
    log, requests = generated(n_tools, tasks)
    fitted, fit_seconds = _timed(lambda: sac.Study(log).router())
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(path := Path(folder) / "benchmark.router")
        router, load_seconds = _timed(lambda: sac.load_router(path))
        megabytes = path.stat().st_size / 1e6
    shown, seconds = _timed(lambda: [len(router.select(request)) for request in requests])
    return {
        "case": f"router, {n_tools:,} tools and {tasks:,} tasks",
        "route_ms": 1000 * seconds / len(requests),
        "tools_shown": float(np.mean(shown)),
        "fit_seconds": fit_seconds,
        "load_seconds": load_seconds,
        "file_megabytes": megabytes,
    }


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


if __name__ == "__main__":
    for row in run(tuple(map(int, sys.argv[1:])) or (1_000, 100_000)):
        print(", ".join(f"{k} {v:.2f}" if isinstance(v, float) else v for k, v in row.items()))
