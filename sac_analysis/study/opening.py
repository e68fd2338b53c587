"""A Study of files, of a saved dataset or of the example, each with a place for its results."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from sac_analysis.files import home
from sac_analysis.logs.read import read
from sac_analysis.logs.store import datasets, open_dataset, results_folder
from sac_analysis.study.outputs import Study


def open_study(source: Sequence[str], **options: Any) -> Study:
    """Only a saved dataset's results are kept: reading files leaves nothing behind."""
    log = read(source[0] if len(source) == 1 else source, **options)
    saved = len(source) == 1 and any(dataset.name == source[0] for dataset in datasets())
    if saved and not Path(source[0]).exists():
        return Study(log, cache=results_folder(source[0]))
    return Study(log)


def dataset_study(name: str) -> Study:
    return Study(open_dataset(name), cache=results_folder(name))


def example_study() -> Study:
    """The generated example that ships with SAC."""
    cache = home() / "example-results"
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Study(read(Path(str(files("sac_data") / "examples" / "assistant"))), cache=cache)
