"""Saved datasets: importing, listing, opening and removing."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from sac_analysis.errors import SacError
from sac_analysis.logs.inputs import CatalogSource, Source, gather, items
from sac_analysis.logs.loading import load
from sac_analysis.logs.log import Log
from sac_analysis.logs.options import Options
from sac_analysis.logs.store import database, dataset_files
from sac_analysis.logs.store.assembly import assemble, count_tools
from sac_analysis.logs.store.contents import Contents
from sac_analysis.progress import advance
from sac_analysis.words import code, count


@dataclass(frozen=True)
class Dataset:
    name: str
    episodes: int
    calls: int
    tools: int
    imported: datetime
    version: str  # changes whenever the content does
    problem: str = ""  # why it cannot be opened, if it cannot


@dataclass(frozen=True)
class Imported:
    """What an import did, in episodes."""

    dataset: Dataset
    added: int
    replaced: int  # grown, or with a new outcome or other detail
    unchanged: int
    same_id: int  # of those added, the ones that share an id with a different episode
    changed: bool  # also true where only the catalog or the offers changed
    notes: tuple[str, ...]

    @property
    def sentence(self) -> str:
        name, saved = code(self.dataset.name), self.dataset
        size = f"{count(saved.episodes, 'episode')}, {count(saved.calls, 'call')} and "
        size += count(saved.tools, "tool")
        if not self.changed:
            return f"Nothing changed: {name} already holds all of this. It has {size}."
        if self.added == saved.episodes:
            return f"Saved {name}: {size}."
        return (
            f"Added {count(self.added, 'episode')} to {name}, updated {self.replaced:,} and left "
            f"{self.unchanged:,} as they were. It now has {size}."
        )


def import_dataset(
    source: Source | None,
    name: str,
    *,
    catalog: CatalogSource | None = None,
    offered: Source | None = None,
    outcomes: Source | None = None,
    columns: Mapping[str, str] | None = None,
    score: str | None = None,
    dispatch: Mapping[str, str] | None = None,
    dates: str | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
) -> Imported:
    """Save ``source`` under ``name``, or add it to the dataset of that name; see `read`.

    Without a source, the catalog, offered table or outcomes are added to the dataset.
    """
    folder = dataset_files.folder_of(name)
    options = Options(columns or {}, score, dispatch or {}, dates)
    copied = saved_name(source)
    inputs = gather(None if copied else source, catalog, offered, outcomes, options)
    with dataset_files.locked(name):
        before, stored = open_contents(name) if dataset_files.current(folder) else (None, None)
        contents, tally = load(inputs, stored, open_contents(copied)[1] if copied else None, where)
        notes = tuple(note for note in contents.notes if not stored or note not in stored.notes)
        del stored
        version = contents.fingerprint()
        changed = before is None or before.version != version
        if changed:
            _save(name, contents, version)
        return Imported(
            dataset_files.latest(name, _describe), **vars(tally), changed=changed, notes=notes
        )


def datasets() -> list[Dataset]:
    """Every saved dataset, the latest first."""
    found = []
    for name in dataset_files.names():
        try:
            found.append(dataset_files.latest(name, _describe))
        except SacError as error:
            if path := dataset_files.current(
                dataset_files.folder_of(name)
            ):  # Otherwise it has just been removed.
                found.append(
                    Dataset(name, 0, 0, 0, datetime.min.replace(tzinfo=UTC), path.stem, str(error))
                )
    return sorted(found, key=lambda dataset: dataset.imported, reverse=True)


def open_dataset(name: str) -> Log:
    dataset, contents = open_contents(name)
    return assemble(contents, name, dataset.version)


def open_contents(name: str) -> tuple[Dataset, Contents]:
    advance(f"Opening {code(name)}")
    return dataset_files.latest(name, lambda path: (_describe(path), database.read(path)))


def remove_dataset(name: str) -> None:
    """Delete a dataset and its cached results."""
    dataset_files.remove(name)


def results_folder(name: str) -> Path:
    """A private folder for results on this dataset. It goes when the dataset changes or goes."""

    def made(path: Path) -> Path:
        folder = path.with_suffix(".results")
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    return dataset_files.latest(name, made)


def saved_name(source: Source | None) -> str | None:
    """The dataset that ``source`` names. A file or folder of that name comes first."""
    given = items(source)
    if len(given) != 1 or not isinstance(given[0], str) or os.path.lexists(name := given[0]):
        return None
    if name in dataset_files.names():
        return name
    if dataset_files.SAFE_NAME.fullmatch(name):
        raise dataset_files.no_such(name, "file, folder or saved dataset")
    return None


def free_name(file_name: str) -> str:
    """A name like the file's that no dataset has, so that two logs are never mixed by default."""
    stem = re.sub(r"(\.[A-Za-z]\w{0,6}){1,2}$", "", Path(file_name).name)
    stem = (
        re.sub(r"[^\w.+-]+", "-", stem)[: dataset_files.LONGEST_NAME - 6].strip(".+-") or "traces"
    )
    taken = {name.casefold() for name in dataset_files.names()}
    names = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name.casefold() not in taken)


def _describe(path: Path) -> Dataset:
    return _description(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=1024)  # Every page lists the datasets, and opening a file takes a while.
def _description(path: Path, _modified: int) -> Dataset:
    name, about = path.parent.name, database.read_about(path)
    if about is None:
        raise SacError(f"A newer release of SAC saved {code(name)}. Upgrade SAC to open it.")
    sizes = about["episodes"], about["calls"], about["tools"]
    return Dataset(name, *sizes, datetime.fromisoformat(about["imported"]), about["version"])


def _save(name: str, contents: Contents, version: str) -> None:
    about = {
        "episodes": len(contents.episodes),
        "calls": len(contents.calls),
        "tools": count_tools(contents),
        "imported": datetime.now(UTC).isoformat(),
        "version": version,
    }
    dataset_files.put(name, lambda draft: database.write(draft, contents, about))


def dataset_for(source: Sequence[str], **options: Any) -> str:
    """The name of a dataset that holds just this data, saved now unless there is one."""
    if (name := saved_name(source)) and not any(options.values()):
        return name
    earlier = {dataset.version: dataset.name for dataset in datasets()}
    name = free_name(Path(source[0]).resolve().name)
    version = import_dataset(source, name, **options).dataset.version
    if version in earlier:
        remove_dataset(name)
    return earlier.get(version, name)
