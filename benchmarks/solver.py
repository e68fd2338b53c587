"""The path solver against adelie and plain FISTA: `python -m benchmarks.solver [CASE...]`.

Each fits 50 values of λ, from λ_max to a hundredth of it, to within 0.001 λ of optimality, in a
process of its own on one thread. uv installs adelie, unless ADELIE_PYTHON names a Python with it.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.solver_check import LIMIT, gradient_at, lengths
from benchmarks.solver_problems import CASES

UNRIVALLED = ("choice-l", "choice-xl", "sets-l")  # The rivals need T × M, and one call a row.
_ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL")}
_UV = [
    "uv",
    "run",
    "--no-project",
    "--isolated",
    "-p",
    "3.11",
    "--with",
    "adelie==1.1.52",
    "python",
]


def run(
    cases: Sequence[str] = tuple(CASES), seed: int = 0, rivals: bool = True
) -> list[dict[str, Any]]:
    """A row a case, in CPU seconds. ``speedup`` is over the faster rival."""
    return [_case(name, seed, rivals and name not in UNRIVALLED) for name in cases]


def _write(name: str, seed: int, file: str) -> dict[str, int]:
    data = CASES[name](np.random.default_rng(seed))
    (rows, tools), width = data.used.shape, data.context.shape[1]
    top = lengths(gradient_at(data, np.zeros((tools, width)))).max()
    data.save(file, top * np.geomspace(1, 0.01, 50))
    return {"rows": rows, "tools": tools, "width": width}


def _case(name: str, seed: int, rivals: bool) -> dict[str, Any]:
    names = [] if not rivals else ["adelie"] if "outcome" in name else ["adelie", "fista"]
    # Generated in a process apart, since a contestant's peak memory starts at this one's.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        shape = pool.submit(_write, name, seed, file := f"{folder}/problem.npz").result()
        ours, *others = (_contestant(who, file) for who in ["product", *names])
    if not ours["violation"] <= LIMIT:
        raise RuntimeError(f"The solver missed the optimum on {name}.")
    row = {"case": name, **shape, **ours}
    row |= {f"{who}_seconds": other["seconds"] for who, other in zip(names, others, strict=True)}
    if others:
        row["speedup"] = min(other["seconds"] for other in others) / ours["seconds"]
        row["adelie_settings"] = others[0]["settings"]
    return row


def _contestant(name: str, file: str) -> dict[str, Any]:
    python = [sys.executable]
    if name == "adelie":
        python = [own] if (own := os.environ.get("ADELIE_PYTHON")) else _UV
    command = [*python, "-m", "benchmarks.solver_contestants", name, file]
    root = Path(__file__).resolve().parents[1]
    output = subprocess.check_output(command, cwd=root, env=os.environ | _ONE_THREAD)
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        cells = run([case])[0].items()
        print(", ".join(f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in cells))
