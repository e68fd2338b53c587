"""Each feature through the API and the CLI, in a process of its own, and the commands' targets."""

from __future__ import annotations

import csv
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

Row = dict[str, Any]
SAC = [sys.executable, "-m", "sac_analysis"]
UNIT = [sys.executable, "-c", "import pandas, duckdb"]
RUNS = 3  # of which the median counts
_MEGABYTE = 1 << (20 if sys.platform == "darwin" else 10)  # in the units of ru_maxrss


def timed_process(command: list[str], home: str) -> tuple[float, float]:
    """Seconds and peak megabytes of a command that must succeed."""
    start = time.perf_counter()
    process = subprocess.Popen(
        command,
        env=os.environ | {"SAC_HOME": home},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / _MEGABYTE


def through_api(folder: Path) -> list[Row]:
    """In reading order, so each feature's time is what it adds to those before it."""
    command = [sys.executable, "-m", "benchmarks.features", str(folder)]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


def through_cli(folder: Path) -> Iterator[Row]:
    """Start-up included. Each command finds the results of those before it."""
    with tempfile.TemporaryDirectory() as home:
        commands = {
            "import": ["import", str(folder), "--name", "log"],
            "analyze": ["analyze", "log"],
            "findings": ["findings", "log"],
            "export": ["export", "log", "--to", "csv"],
            "diagnose": ["diagnose", "log"],
            "report": ["analyze", "log", "--report", f"{home}/report.html"],
        }
        for name, arguments in commands.items():
            seconds, peak = timed_process(SAC + arguments, home)
            yield {"feature": name, "seconds": seconds, "peak MB": peak}


def targets(folders: Sequence[Path]) -> Iterator[Row]:
    """The commands' rows in the table of targets. One is met only if it is on every log."""
    limits = {
        "A repeated command, the slowest of 14": 1.5,
        "A saved verdict in another form, such as its first export": 1.5,
        "First verdict on a real log's dataset": 3,
        "First `sac diagnose` on it": 8,
    }
    measured = {folder.name: _in_units(folder) for folder in folders}
    for place, (work, limit) in enumerate(limits.items()):
        row = {"work": work, "figure": "", "target": f"{limit} units", "met": None}
        if not measured:
            yield row | {"against": "skipped: ../shared/logs is absent"}
            continue
        units = {log: figures[place] for log, (_, figures) in measured.items()}
        missed = [f"`{log}` ({figure:.1f})" for log, figure in units.items() if figure > limit]
        figure = f"{min(units.values()):.1f} to {max(units.values()):.1f} units"
        if 0 < len(missed) < len(units):
            figure += f"; over on {', '.join(missed)}"
        unit = median(unit for unit, _ in measured.values())
        yield row | {"figure": figure, "against": f"a unit: {unit:.2f} s", "met": not missed}


def _in_units(folder: Path) -> tuple[float, list[float]]:
    """The unit's seconds, and the figure of each row of `targets` on this log."""
    with tempfile.TemporaryDirectory() as home:

        def seconds(name: str, *options: str) -> float:
            return timed_process([*SAC, name, "log", *options], home)[0]

        def unsaved(name: str) -> float:
            for results in Path(home).glob("datasets/log/*.results"):
                shutil.rmtree(results)
            return seconds(name)

        timed_process([*SAC, "import", str(folder), "--name", "log"], home)
        rounds = [
            (
                timed_process(UNIT, home)[0],
                unsaved("analyze"),
                seconds("export", "--to", "csv"),
                unsaved("diagnose"),
            )
            for _ in range(RUNS)
        ]
        unit, verdict, export, diagnosis = map(median, zip(*rounds, strict=True))
        repeats = []
        for command in _repeatable(folder):
            for form in ([], ["--json"]):
                _, *again = (seconds(*command, *form) for _ in range(1 + RUNS))
                repeats.append(median(again))
    return unit, [figure / unit for figure in (max(repeats), export, verdict, diagnosis)]


def _repeatable(folder: Path) -> list[list[str]]:
    """Each command that saves its output, with what it needs on this log."""
    with (folder / "traces.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    first, second, *_ = dict.fromkeys(row["task_id"] for row in rows)
    return [
        ["analyze"], ["findings"], ["diagnose"], ["inspect"], ["export", "--to", "csv"],
        ["show", rows[0]["episode_id"]], ["compare", "--by", "task_id", first, second],
    ]  # fmt: skip


def import_against_duckdb(folder: Path) -> Iterator[Row]:
    """``sac import`` beside DuckDB loading the same CSV with no checks; then an addition."""
    with tempfile.TemporaryDirectory() as home:
        more = Path(home, "more.csv")
        with (folder / "traces.csv").open() as rows:
            header, *lines = islice(rows, 100_001)
        more.write_text(header + "".join(f"new-{line}" for line in lines))
        load = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.argv[2], sys.argv[3:])"
        query = "CREATE TABLE calls AS FROM read_csv(?)"
        commands = {
            "DuckDB": [sys.executable, "-c", load, f"{home}/bare", query, f"{folder}/traces.csv"],
            "sac import": [*SAC, "import", str(folder), "--name", "log"],
            "adding 1%": [*SAC, "import", str(more), "--name", "log"],
        }
        for name, command in commands.items():
            seconds, peak = timed_process(command, home)
            yield {"loader": name, "seconds": seconds, "peak MB": peak}


def on_one_core_and_all(folder: Path) -> Row:
    """The hundred half-sample refits behind Stability."""
    import sac_analysis as sac

    seconds = []
    for cores in (os.cpu_count(), 1, os.cpu_count()):  # the first starts the worker processes
        study = sac.Study(sac.read(folder))
        study.sweep()
        with patch.dict(os.environ, LOKY_MAX_CPU_COUNT=str(cores)):
            start = time.perf_counter()
            study.half_samples()
        seconds.append(time.perf_counter() - start)
    first, one, every = seconds
    times = {"one core": one, "all cores, starting them": first, "all cores": every}
    return {"log": folder.name, **times, "speedup": one / every}


def _measure(folder: str) -> None:
    import sac_analysis as sac

    def timed(feature: str, work: Callable[[], Any]) -> Any:
        start, result = time.perf_counter(), work()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MEGABYTE
        row = {"feature": feature, "seconds": time.perf_counter() - start, "peak MB": peak}
        print(json.dumps(row), flush=True)
        return result

    study = sac.Study(timed("read", lambda: sac.read(folder)))
    timed("Verdict", study.verdict)
    timed("Findings", study.findings)
    from sac_analysis.report.pages import path, registry, router

    for page, sections in {"Path": path.sections, **registry.DIAGNOSIS}.items():
        timed(page, lambda of=sections: [step.attempt() for step in of(study).values()])
    timed("Router", study.step(router.conversation_section).attempt)
    timed("report", study.report)


if __name__ == "__main__":
    _measure(sys.argv[1])
