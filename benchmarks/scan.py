"""``sac scan`` beside CodeBurn and ccusage, and adding to a large dataset.

    python -m benchmarks.scan [LARGE_LOG]

The peers are ``codeburn`` and ``ccusage`` from npm, found on PATH with ``node``. Each program gets
an empty environment and a home of its own; the peers also run without a network (``unshare``).
A first run has no cache, and a later one has whatever the first saved. The transcripts are in the
system's file cache for all. The gigabyte is copies of ``entire_cli`` under other ids.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.features import SAC, Row, import_against_duckdb

SOURCE = Path(__file__).resolve().parents[2] / "shared" / "transcripts" / "entire_cli.zip"
RUNS = 3  # of which the median counts
OFFLINE = ["unshare", "--map-root-user", "--net"]
COMMANDS = {
    "sac": [*SAC, "scan", "--json"],
    "codeburn": [*OFFLINE, "codeburn", "optimize", "--period", "all"],
    "ccusage": [*OFFLINE, "ccusage", "claude", "daily", "--offline", "--json"],
}
# CodeBurn's longest period is six months, so its clock is set to the transcripts' last day.
CLOCK = """const Real = Date, shift = Real.parse("2026-02-16T12:00:00Z") - Real.now();
globalThis.Date = class extends Real {
  constructor(...given) { given.length ? super(...given) : super(Real.now() + shift); }
  static now() { return Real.now() + shift; }
};"""
_ID = re.compile(rb'("(?:uuid|parentUuid|sessionId|id|tool_use_id|requestId)":"[^"]{16})[^"]{2}')


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} of CPU)"


class Home:
    """A user's folder with Claude Code's transcripts."""

    def __init__(self, folder: str) -> None:
        self.folder, self.projects = Path(folder), Path(folder, ".claude", "projects")
        (self.folder / "clock.js").write_text(CLOCK)
        self._copies = 0

    def add(self, most_files: int | None = None) -> int:
        """One more copy of the transcripts, or of the largest ones. Gives its bytes."""
        self._copies, size = self._copies + 1, 0
        with zipfile.ZipFile(SOURCE) as archive:
            files = [file for file in archive.infolist() if file.filename.endswith(".jsonl")]
            for file in sorted(files, key=lambda file: -file.file_size)[:most_files]:
                path = self.projects / f"copy-{self._copies}" / Path(file.filename).name
                path.parent.mkdir(parents=True, exist_ok=True)
                size += path.write_bytes(_ID.sub(rb"\g<1>%02x" % self._copies, archive.read(file)))
        return size

    def forget(self) -> None:
        """Delete every program's cache."""
        for name in (".cache", "sac"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def start(self, program: str, output: int) -> subprocess.Popen[str]:
        environment = {"HOME": str(self.folder), "SAC_HOME": str(self.folder / "sac")}
        environment["PATH"] = os.environ["PATH"]
        if program == "codeburn":
            environment["NODE_OPTIONS"] = f"--require {self.folder / 'clock.js'}"
        streams = {"stdout": output, "stderr": subprocess.DEVNULL, "text": True}
        return subprocess.Popen(COMMANDS[program], env=environment, cwd=self.folder, **streams)

    def run(self, program: str) -> Run:
        start, before = time.perf_counter(), sum(os.times()[2:4])
        process = self.start(program, subprocess.PIPE)
        output = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(f"{' '.join(COMMANDS[program])} failed")
        return Run(time.perf_counter() - start, sum(os.times()[2:4]) - before, output)

    def peak_megabytes(self) -> float:
        """Of a first scan with its workers, shared pages counted once. Sampling slows this run."""
        self.forget()
        process, peak = self.start("sac", subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                tree = [main := psutil.Process(process.pid), *main.children(recursive=True)]
                memory = [own.memory_full_info() for own in tree]
                peak = max(peak, sum(getattr(own, "pss", own.rss) for own in memory))
            time.sleep(0.02)
        return peak / 2**20

    def race(self, work: str, peer: str, times: float, before: Callable[[], object]) -> Row:
        """The row for being so many ``times`` as fast. ``before`` prepares each pair of runs."""
        absent, pairs = _why_absent(peer), []
        for _ in range(RUNS):
            before()
            pairs.append([self.run(program) for program in ("sac", peer)[: 1 if absent else 2]])
        ours, *others = (sorted(runs)[RUNS // 2] for runs in zip(*pairs, strict=True))
        target = "no slower" if times == 1 else f"{times}× faster"
        row = {"work": work, "figure": str(ours), "against": absent, "target": target, "met": None}
        if absent:
            return row
        if peer == "ccusage":
            costs = json.loads(pairs[-1][0].output)["cost_usd"], json.loads(pairs[-1][1].output)
            if abs(costs[0] - costs[1]["totals"]["totalCost"]) > 0.005:
                raise RuntimeError("SAC and ccusage disagree on the cost")
        ratio = median(theirs.seconds / own.seconds for own, theirs in pairs)
        against = f"{peer} {others[0]}; SAC is {ratio:.2f}× as fast"
        return row | {"against": against, "met": ratio >= times}


def _why_absent(peer: str) -> str:
    if missing := [name for name in ("node", peer, "unshare") if not shutil.which(name)]:
        return f"skipped: {missing[0]} is not on PATH"
    refused = subprocess.run([*OFFLINE, "true"], stderr=subprocess.DEVNULL).returncode
    return "skipped: unshare cannot take the network away here" if refused else ""


def scans() -> Iterator[Row]:
    """Rows for the table of targets."""
    if not SOURCE.exists():
        skipped = "skipped: ../shared/transcripts is absent"
        yield {"work": "`sac scan`", "figure": "", "against": skipped, "target": "", "met": None}
        return
    with tempfile.TemporaryDirectory() as folder:
        home = Home(folder)
        size = home.add()
        yield home.race("First `sac scan` of `entire_cli`", "codeburn", 2, home.forget)
        yield home.race(
            "`sac scan` of it again, which repeats its output", "codeburn", 2, lambda: None
        )
        while size < 10**9:
            size += home.add()
        yield home.race(f"First `sac scan` of {size / 1e9:.2f} GB", "ccusage", 1, home.forget)
        peak = home.peak_megabytes()
        memory = {"work": "Its memory, workers included", "figure": f"{peak:.0f} MB", "against": ""}
        yield memory | {"target": "under 500 MB", "met": peak < 500}
        again = "`sac scan` again, after one more transcript"
        yield home.race(again, "ccusage", 3, lambda: home.add(1))


def addition(large_log: Path) -> Row:
    """The row for adding 1% to a dataset of this log, which `large_log.write` made."""
    _, whole, added = import_against_duckdb(large_log)
    share, peak = added["seconds"] / whole["seconds"], added["peak MB"]
    return {
        "work": "Adding 1% to a dataset of 10 million calls",
        "figure": f"{added['seconds']:.2f} s, {peak:.0f} MB",
        "against": f"{share:.2f} of the import's {whole['seconds']:.1f} s",
        "target": "a fifth, under 1 GB",
        "met": share <= 0.2 and peak < 1000,
    }


def targets(large_log: Path) -> Iterator[Row]:
    """All of the above: work, figure, against, target, and met (None if skipped)."""
    yield from scans()
    yield addition(large_log)


if __name__ == "__main__":
    for row in targets(Path(sys.argv[1])) if sys.argv[1:] else scans():
        print(*row.values(), sep=" | ", flush=True)
