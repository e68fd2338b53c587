"""A Study of files, of a saved dataset or of the example, each with a place for its results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from sac_analysis.files import home
from sac_analysis.logs.read import read
from sac_analysis.logs.store import datasets as store
from sac_analysis.study.outputs import Study


def open_study(source: Sequence[str], **options: Any) -> Study:
    """Only a saved dataset's results are kept: reading files leaves nothing behind."""
    log, name = read(source, **options), store.saved_name(source)
    return Study(log, cache=store.results_folder(name) if name else None)


def dataset_for(source: Sequence[str], **options: Any) -> str:
    """The name of a dataset that holds just this data, saved now unless there is one."""
    if (name := store.saved_name(source)) and not any(options.values()):
        return name
    earlier = {dataset.version: dataset.name for dataset in store.datasets()}
    name = store.free_name(Path(source[0]).resolve().name)
    version = store.import_dataset(source, name, **options).dataset.version
    if version in earlier:
        store.remove_dataset(name)
    return earlier.get(version, name)


def dataset_study(name: str) -> Study:
    return Study(store.open_dataset(name), cache=store.results_folder(name))


def example_study() -> Study:
    """The generated example that ships with SAC."""
    cache = home() / "example-results"
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    cache.mkdir(mode=0o700, exist_ok=True)
    log = read(Path(str(files("sac_data") / "examples" / "assistant")))
    return Study(replace(log, name="generated example"), cache=cache)
