"""Saved datasets.

A dataset is a folder whose highest-numbered ``.duckdb`` file is its data. An import writes the
next file under another name and renames it, so a reader sees the old data or the new, whenever
the import stops. Writers take turns through a lock, which the system frees if its holder dies.
"""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import duckdb
from filelock import FileLock, Timeout

from sac_analysis.errors import SacError
from sac_analysis.files import home
from sac_analysis.logs import database
from sac_analysis.logs.assembly import assemble, count_tools
from sac_analysis.logs.contents import Contents
from sac_analysis.logs.inputs import CatalogSource, Source, gather, items
from sac_analysis.logs.loading import load
from sac_analysis.logs.log import Log
from sac_analysis.logs.options import Options
from sac_analysis.progress import advance
from sac_analysis.words import code, count, listing

_SAFE_NAME = re.compile(r"\w([\w .+()-]*[\w)])?")
_LONGEST_NAME = 60
_T = TypeVar("_T")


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
    folder = _folder(name)
    options = Options(columns or {}, score, dispatch or {}, dates)
    copied = saved_name(source)
    inputs = gather(None if copied else source, catalog, offered, outcomes, options)
    with _locked(name):
        before, stored = open_contents(name) if _current(folder) else (None, None)
        contents, tally = load(inputs, stored, open_contents(copied)[1] if copied else None, where)
        notes = tuple(note for note in contents.notes if not stored or note not in stored.notes)
        del stored
        version = contents.fingerprint()
        changed = before is None or before.version != version
        if changed:
            _save(name, contents, version)
        return Imported(_latest(name, _describe), **vars(tally), changed=changed, notes=notes)


def datasets() -> list[Dataset]:
    """Every saved dataset, the latest first."""
    found = []
    for name in _names():
        try:
            found.append(_latest(name, _describe))
        except SacError as error:
            if path := _current(_folder(name)):  # Otherwise it has just been removed.
                found.append(
                    Dataset(name, 0, 0, 0, datetime.min.replace(tzinfo=UTC), path.stem, str(error))
                )
    return sorted(found, key=lambda dataset: dataset.imported, reverse=True)


def open_dataset(name: str) -> Log:
    dataset, contents = open_contents(name)
    return assemble(contents, name, dataset.version)


def open_contents(name: str) -> tuple[Dataset, Contents]:
    advance(f"Opening {code(name)}")
    return _latest(name, lambda path: (_describe(path), database.read(path)))


def remove_dataset(name: str) -> None:
    """Delete a dataset and its cached results."""
    folder = _folder(name)
    if not folder.is_dir():
        raise _no_such(name)
    with _locked(name):
        if folder.is_dir():  # One rename ends the dataset, however far the deletion then gets.
            shutil.rmtree(folder.rename(_workshop(name)))


def results_folder(name: str) -> Path:
    """A private folder for results on this dataset. It goes when the dataset changes or goes."""

    def made(path: Path) -> Path:
        folder = path.with_suffix(".results")
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    return _latest(name, made)


def saved_name(source: Source | None) -> str | None:
    """The dataset that ``source`` names. A file or folder of that name comes first."""
    given = items(source)
    if len(given) != 1 or not isinstance(given[0], str) or os.path.lexists(name := given[0]):
        return None
    if name in _names():
        return name
    if _SAFE_NAME.fullmatch(name):
        raise _no_such(name, "file, folder or saved dataset")
    return None


def free_name(file_name: str) -> str:
    """A name like the file's that no dataset has, so that two logs are never mixed by default."""
    stem = re.sub(r"(\.[A-Za-z]\w{0,6}){1,2}$", "", Path(file_name).name)
    stem = re.sub(r"[^\w.+-]+", "-", stem)[: _LONGEST_NAME - 6].strip(".+-") or "traces"
    taken = {name.casefold() for name in _names()}
    names = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name.casefold() not in taken)


def _folder(name: str) -> Path:
    if not _SAFE_NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise SacError(
            f"{code(name)} cannot name a dataset. Use up to {_LONGEST_NAME} letters, digits, "
            "spaces, dots, dashes and underscores, with a letter or digit at each end."
        )
    return home() / "datasets" / name


def _names() -> list[str]:
    found = {path.parent.name for path in (home() / "datasets").glob("*/*.duckdb")}
    return sorted(filter(_SAFE_NAME.fullmatch, found))


def _current(folder: Path) -> Path | None:
    with suppress(FileNotFoundError):
        return max(folder.glob("[0-9]*.duckdb"), default=None)
    return None


def _no_such(name: str, what: str = "saved dataset") -> SacError:
    saved = listing(_names(), 8) or "none"
    return SacError(f"There is no {what} called {code(name)}. Saved datasets: {saved}.")


def _latest(name: str, use: Callable[[Path], _T]) -> _T:
    """Use the dataset's file, or the next one if an import replaces it meanwhile."""
    folder = _folder(name)
    while path := _current(folder):
        try:
            return use(path)
        except (duckdb.Error, OSError) as error:
            if _current(folder) == path:
                raise SacError(
                    f"The dataset {code(name)} cannot be opened: {code(error)}. If a newer release "
                    "saved it, upgrade SAC. Otherwise remove it and import its source again."
                ) from error
    raise _no_such(name)


def _describe(path: Path) -> Dataset:
    return _description(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=1024)  # Every page lists the datasets, and opening a file takes a while.
def _description(path: Path, modified: int) -> Dataset:
    name, about = path.parent.name, database.read_about(path)
    if about is None:
        raise SacError(f"A newer release of SAC saved {code(name)}. Upgrade SAC to open it.")
    sizes = about["episodes"], about["calls"], about["tools"]
    return Dataset(name, *sizes, datetime.fromisoformat(about["imported"]), about["version"])


def _workshop(name: str) -> Path:
    """Where the lock's holder builds or dismantles a dataset, out of readers' sight."""
    return home() / "datasets" / ".work" / f"{name}.draft"


@contextmanager
def _locked(name: str) -> Iterator[None]:
    workshop = _workshop(name)
    try:
        for folder in (home(), workshop.parent.parent, workshop.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(workshop.with_suffix(".lock"), mode=0o600)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.25)
            except Timeout:
                advance(f"Waiting for another import into {code(name)}")
        try:
            shutil.rmtree(workshop, ignore_errors=True)  # What a killed process left.
            yield
        finally:
            shutil.rmtree(workshop, ignore_errors=True)
            lock.release()
    except (OSError, duckdb.Error) as error:
        reason = getattr(error, "strerror", None) or code(error)
        raise SacError(
            f"Could not write to {code(home())}: {reason}. Saved data is as it was. Free some "
            f"space, or set {code('SAC_HOME')} to another folder."
        ) from error


def _save(name: str, contents: Contents, version: str) -> None:
    folder, draft = _folder(name), _workshop(name) / "data.duckdb"
    about = {
        "episodes": len(contents.episodes),
        "calls": len(contents.calls),
        "tools": count_tools(contents),
        "imported": datetime.now(UTC).isoformat(),
        "version": version,
    }
    draft.parent.mkdir(mode=0o700)
    database.write(draft, contents, about)
    draft.chmod(0o600)
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    advance("Saving", 1, 1)  # The last moment to cancel.
    folder.mkdir(mode=0o700, exist_ok=True)
    current, earlier = _current(folder), list(folder.iterdir())
    number = int(current.name[:8]) + 1 if current else 1
    draft.rename(folder / f"{number:08}-{uuid.uuid4().hex[:12]}.duckdb")
    for path in earlier:
        with suppress(OSError):  # The next import tries again.
            shutil.rmtree(path) if path.is_dir() else path.unlink()
