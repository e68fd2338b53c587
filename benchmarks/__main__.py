"""Every timing, as Markdown tables: ``python -m benchmarks [PART...]``."""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import dashboard, features, large_log, router, solver, transcripts
from benchmarks.features import SAC, Row, timed_process

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "data" / "examples" / "assistant"
REAL = sorted(path.parent for path in ROOT.parent.glob("shared/logs/*/traces.csv"))
SCRATCH = tempfile.TemporaryDirectory()


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, since each child's peak memory starts at this one's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


@cache
def large(episodes: int) -> Path:
    folder = Path(SCRATCH.name, f"{episodes:,} episodes")
    apart(large_log.write, folder, episodes, episodes // 10, 1)
    return folder


def by_log(measure: Callable[[Path], Iterable[Row]], folders: Iterable[Path]) -> Iterator[Row]:
    """A row a log: seconds for each feature, and the most memory that any took."""
    for folder in folders:
        rows = list(measure(folder))
        peaks = [row["peak MB"] for row in rows if "peak MB" in row]
        seconds = {row["feature"]: row["seconds"] for row in rows}
        yield {"log": folder.name, **seconds, **({"peak MB": max(peaks)} if peaks else {})}


def start_up() -> Iterator[Row]:
    runs = [timed_process([*SAC, "--help"], SCRATCH.name)[0] for _ in range(5)]
    yield {"feature": "sac --help", "seconds": statistics.median(runs)}
    yield dashboard.fresh_install()


PARTS: dict[str, Callable[[], Iterable[Row]]] = {
    "start": start_up,
    "api": lambda: by_log(features.through_api, [EXAMPLE, *REAL]),
    "cli": lambda: by_log(features.through_cli, [EXAMPLE, *REAL]),
    "dashboard": lambda: by_log(dashboard.run, [EXAMPLE]),
    "large-api": lambda: by_log(features.through_api, map(large, (100_000, 1_000_000))),
    "large-cli": lambda: by_log(features.through_cli, map(large, (100_000, 1_000_000))),
    "large-dashboard": lambda: by_log(dashboard.run, [large(1_000_000)]),
    "import": lambda: features.import_against_duckdb(large(1_000_000)),
    "cores": lambda: [apart(features.on_one_core_and_all, log) for log in (EXAMPLE, *REAL)],
    "transcripts": transcripts.run,
    "router": lambda: apart(router.run),
    "solver": solver.run,
}


def main(parts: list[str]) -> None:
    from sac_analysis.report.blocks import Section, Table
    from sac_analysis.report.markdown import document

    if unknown := set(parts) - set(PARTS):
        sys.exit(f"No part {unknown.pop()}. The parts are {', '.join(PARTS)}.")
    found = f"{len(REAL)} real logs in ../shared" if REAL else "../shared is absent: no real logs"
    timed_process([*SAC, "diagnose", str(EXAMPLE)], SCRATCH.name)  # compiles the kernels
    for part in parts or PARTS:
        table = Table("", pd.DataFrame(PARTS[part]()))
        print(document({part: Section(found, [table])}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
