"""Every timing, as Markdown tables: ``python -m benchmarks [PART...] [--rows ROWS...]``."""

from __future__ import annotations

import argparse
import compileall
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import dashboard, features, large_log, router, scan, solver, transcripts
from benchmarks.features import SAC, Row, timed_process
from sac_analysis.report.blocks import Section, Table
from sac_analysis.report.markdown import document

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


def grown() -> Iterator[Path]:
    """A log of a usual size, and then with ten times its episodes, tools or calls."""
    usual = {"episodes": 2_000, "tools": 200, "calls": 10}
    tenfold = {f"10 × the {name}": usual | {name: 10 * size} for name, size in usual.items()}
    for name, sizes in {"usual": usual, **tenfold}.items():
        large_log.write(folder := Path(SCRATCH.name, name), **sizes)
        yield folder


def by_log(measure: Callable[[Path], Iterable[Row]], folders: Iterable[Path]) -> Iterator[Row]:
    """A row a log: seconds for each feature, and the most memory that any took."""
    for folder in folders:
        rows = list(measure(folder))
        peaks = [row["peak MB"] for row in rows if "peak MB" in row]
        seconds = {row["feature"]: row["seconds"] for row in rows}
        yield {"log": folder.name, **seconds, **({"peak MB": max(peaks)} if peaks else {})}


ROWS: dict[str, Callable[[], Iterable[Row]]] = {
    "commands": lambda: features.targets(REAL),
    "scan": scan.scans,
    "addition": lambda: [scan.addition(large(1_000_000))],
    "router": lambda: apart(router.targets),
    "dashboard": dashboard.targets,
}


def targets(names: Iterable[str]) -> Iterator[str]:
    """The lines of the table of targets, each as soon as it is measured."""
    yield "| Work | Figure | Peer or unit | Target | Result |\n|---|---|---|---|---|"
    for name in names:
        for row in ROWS[name]():
            result = "skipped" if row["met"] is None else "met" if row["met"] else "missed"
            cells = [row[column] for column in ("work", "figure", "against", "target")]
            yield f"| {' | '.join(cells)} | {result} |"


def start_up() -> Iterator[Row]:
    runs = [timed_process([*SAC, "--help"], SCRATCH.name)[0] for _ in range(5)]
    yield {"feature": "sac --help", "seconds": statistics.median(runs)}
    yield dashboard.fresh_install()


PARTS: dict[str, Callable[[], Iterable[Row]]] = {
    "start": start_up,
    "api": lambda: by_log(features.through_api, [EXAMPLE, *REAL]),
    "growth": lambda: by_log(features.through_api, grown()),
    "dashboard": lambda: by_log(dashboard.run, [EXAMPLE]),
    "large-api": lambda: by_log(features.through_api, map(large, (100_000, 1_000_000))),
    "large-cli": lambda: by_log(features.through_cli, map(large, (100_000, 1_000_000))),
    "cores": lambda: [apart(features.on_one_core_and_all, log) for log in (EXAMPLE, *REAL)],
    "transcripts": transcripts.run,
    "router": lambda: apart(router.run, [100_000]),
    "solver": solver.run,
}


def main() -> None:
    parts = ["targets", *PARTS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Every timing.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="of the targets")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(parts):
        parser.error(f"no part {unknown.pop()}. The parts are {', '.join(parts)}.")
    for package in (ROOT / "sac_analysis", ROOT / "dashboard"):
        compileall.compile_dir(package, quiet=1)  # as installing does
    timed_process([*SAC, "diagnose", str(EXAMPLE)], SCRATCH.name)  # compiles the kernels
    found = f"{len(REAL)} real logs in ../shared" if REAL else "../shared is absent: no real logs"
    for part in given.parts or parts:
        if part == "targets":
            for line in targets(given.rows):
                print(line, flush=True)
        else:
            table = Table("", pd.DataFrame(PARTS[part]()))
            print(document({part: Section(found, [table])}), flush=True)


if __name__ == "__main__":
    main()
