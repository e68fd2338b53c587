"""Saved datasets: importing, undoing, listing, opening and removing."""

import json
import os
import re
import shlex
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from sac_analysis.errors import SacError
from sac_analysis.logs.inputs import CatalogSource, Inputs, Source, gather, items
from sac_analysis.logs.loading import joined, load, masking_errors, revised, source_names
from sac_analysis.logs.log import Log
from sac_analysis.logs.options import Options
from sac_analysis.logs.store import dataset_files, merging
from sac_analysis.logs.store.assembly import assemble
from sac_analysis.logs.store.contents import Contents, tidy
from sac_analysis.logs.store.database import FORMAT_VERSION, Database, connect
from sac_analysis.logs.store.migration import read_format_1
from sac_analysis.progress import advance
from sac_analysis.words import code, count, hint

_MOST_DOUBTS = 8
_NOT_RERUNS = (
    "If those were corrections and not new runs, they now count twice. Undo this import, and give "
    "corrected outcomes as a table of outcomes."
)
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{16}")


@dataclass(frozen=True)
class Dataset:
    name: str
    episodes: int
    calls: int
    tools: int
    imported: datetime
    version: str  # changes whenever the content does
    problem: str = ""  # why it cannot be opened, if it cannot
    can_undo: bool = False  # whether `undo_import` has an earlier state to go back to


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


@masking_errors()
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
    keep_content: bool = False,
    without: Sequence[str] = (),
) -> Imported:
    """Save ``source`` under ``name``, or add it to the dataset of that name; see `read`.

    Without a source, the catalog, offered table or outcomes are added to the dataset.
    ``without`` takes tools, or whole servers, out of its catalog. Given the name of a file that
    could not be read, it says that the file holds no calls.
    """
    folder = dataset_files.folder_of(name)
    options = Options(columns or {}, score, dispatch or {}, dates, keep_content)
    copied = saved_name(source)
    inputs = gather(None if copied else source, catalog, offered, outcomes, options)
    copy = open_contents(copied, whole=True) if copied else None
    with dataset_files.locked(name):
        if path := dataset_files.current(folder):
            dataset_files.latest(name, _describe)  # Refuses what it cannot add to.
            path = _upgraded(name, path)
        draft = dataset_files.draft(name, path)
        with connect(draft, read_only=False) as database:
            sources = source_names([source, catalog, offered, outcomes])
            tally, notes, changed = _import(database, inputs, sources, copy, where, items(without))
        if changed:
            dataset_files.put(name, draft, undoable=True)
        saved = dataset_files.latest(name, _describe)
    return Imported(
        saved, tally.added, tally.replaced, tally.unchanged, tally.same_id, changed, notes
    )


def _import(
    database: Database,
    inputs: Inputs,
    sources: Sequence[str],
    copy: Contents | None,
    where: Mapping[str, str | Sequence[str]] | None,
    without: Sequence[str],
) -> tuple[merging.Tally, tuple[str, ...], bool]:
    """Bring a draft up to date. Gives the tally, the new notes, and whether anything changed."""
    number, stored = database.next_import(), database.catalog()
    is_first = not database.about["formats"]
    key, options, version = dataset_files.hash_key(), inputs.options, uuid.uuid4().hex
    mapping = json.dumps([dict(options.columns), dict(options.dispatch)], sort_keys=True)
    dismissed = database.dismiss(without)
    if new := load(inputs, stored, copy, where, is_saved=not is_first):
        new = replace(new, episodes=new.episodes.assign(imported=np.int32(number)))
        new = revised(new, stored, inputs, number, without, copy, dismissed)
        dismissed |= database.dismiss(_mended(database, inputs, new))
        if is_first:  # So that the same files give the same version.
            version = assemble(new, "").fingerprint + "+" * options.keep_content
        remapped = database.value("SELECT count(*) FROM stored.imports WHERE mapping <> ?", mapping)
        tally = merging.add(
            database,
            new,
            None if copy else key,
            remapped=remapped > 0,
            offers_given=bool(inputs.offered),
        )
        new = new.noting(*tally.notes(), *_other_key(database, key))
    else:
        new = joined(database.read(events=()), inputs)
        new = revised(new, stored, inputs, number, without, dismissed=dismissed)
        n_changed = database.revise_episodes(new) if inputs.offered or inputs.outcomes else 0
        tally = merging.Tally(replaced=n_changed, unchanged=len(new.episodes) - n_changed)
    notes = tuple(note for note in new.notes if note not in database.about["notes"])
    news = [tally.added, tally.replaced, database.keep_patterns(), database.describe(new, number)]
    if changed := any(news) or bool(dismissed):
        now = datetime.now(UTC)
        record = (
            number,
            now,
            sources,
            mapping if tally.added or inputs.traces else None,
            tally.added,
            tally.replaced,
            list(notes),
        )
        database.run("INSERT INTO stored.imports VALUES (?, ?, ?, ?, ?, ?, ?)", *record)
        database.publish(new.catalog, imported=now.isoformat(), version=version)
    doubts = [
        f"{found.sentence} The dataset keeps this doubt until you take it out."
        + hint(f"--without {shlex.quote(found.source)}")
        for found in new.unreadable[:_MOST_DOUBTS]
    ]
    way_back = [_NOT_RERUNS] if tally.same_id else []
    return tally, (*doubts, *notes, *way_back), changed


def _mended(database: Database, inputs: Inputs, new: Contents) -> list[str]:
    """The files that could not be read before, and now were: finished, perhaps, or unpacked.

    Only a random id in its name shows that a file is the same, and not next week's export.
    """

    def stem(name: str) -> str:
        return Path(name).name.partition(".")[0]

    whole = {stem(file.name) for files in inputs.native.values() for file in files}
    whole -= {stem(found.source) for found in new.unreadable}
    saved = (found.source for found in database.unreadable())
    return [name for name in saved if stem(name) in whole and _RANDOM_ID.search(stem(name))]


def _other_key(database: Database, key: str) -> list[str]:
    check = sha256(key.encode()).hexdigest()[:16]
    note = (
        "Earlier imports were made under another home's key, so arguments before and after this "
        "import always count as different."
    )
    return [note] if database.about.setdefault("key", check) != check else []


def undo_import(name: str) -> Dataset:
    """Put a dataset back as it was before its last import. This goes back one import only."""
    dataset_files.latest(name, _describe)
    with dataset_files.locked(name):
        previous = dataset_files.latest(name, dataset_files.previous)
        if not previous.exists():
            raise SacError(
                f"{code(name)} has no earlier state to go back to: only the last of several "
                "imports can be undone. To start again, remove the dataset."
            )
        dataset_files.put(name, previous, undoable=False)
        return dataset_files.latest(name, _describe)


def datasets() -> list[Dataset]:
    """Every saved dataset, the latest first."""
    found = []
    dataset_files.sweep()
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
    return replace(assemble(open_contents(name), name), dataset=name)


def kept_content(name: str, episode_id: str) -> list[tuple[str | None, str | None]]:
    """The arguments and result of each of an episode's calls; empty if the dataset keeps none."""

    def content(path: Path) -> list[Any]:
        if not _keeps_content(path, path.stat().st_mtime_ns):
            return []
        with connect(path) as database:
            sql = "SELECT arguments, result FROM calls WHERE episode_id = ? ORDER BY position"
            return database.rows(sql, episode_id)

    # A log that was read from it outlives a dataset that is removed.
    return dataset_files.latest(name, content) if name in dataset_files.names() else []


@lru_cache(maxsize=64)
def _keeps_content(path: Path, _modified: int) -> bool:
    sql = "SELECT 1 FROM stored.calls WHERE coalesce(argument_text, result_text) NOT NULL LIMIT 1"
    with connect(path) as database:
        return database.format_version == FORMAT_VERSION and bool(database.rows(sql))


def open_contents(name: str, *, whole: bool = False) -> Contents:
    """Unless ``whole``, without what only merging needs, and without calls' content."""

    def current(path: Path) -> Contents | None:
        with connect(path) as database:
            return database.read(whole=whole) if database.format_version == FORMAT_VERSION else None

    def old(path: Path) -> Contents:
        with connect(path) as database:
            return read_format_1(database)

    advance(f"Opening {code(name)}")
    if not (contents := dataset_files.latest(name, current)) and upgrade(name):
        contents = dataset_files.latest(name, current)
    return tidy(contents or dataset_files.latest(name, old))


def upgrade(name: str) -> bool:
    """Rewrite a dataset of an older format, if its home can be written. Says if it is current."""
    if dataset_files.latest(name, _format_version) < FORMAT_VERSION:
        with suppress(SacError), dataset_files.locked(name):
            dataset_files.latest(name, lambda path: _upgraded(name, path))
    return dataset_files.latest(name, _format_version) == FORMAT_VERSION


def _upgraded(name: str, path: Path) -> Path | None:
    """The dataset's file in today's format. Hold the lock."""
    if _format_version(path) == FORMAT_VERSION:
        return path
    with connect(path) as old:
        contents, about = read_format_1(old), old.about
    draft = dataset_files.draft(name)
    with connect(draft, read_only=False) as database:
        record = datetime.fromisoformat(about["imported"]), len(contents.episodes)
        database.run("INSERT INTO stored.imports VALUES (0, ?, [], '[{}, {}]', ?, 0, [])", *record)
        database.fill(contents, imported=about["imported"], version=about["version"])
    dataset_files.put(name, draft, undoable=False)
    return dataset_files.current(path.parent)


def remove_dataset(name: str) -> None:
    """Delete a dataset and its cached results."""
    dataset_files.remove(name)


def saved_name(source: Source | None) -> str | None:
    """The dataset that ``source`` names, if any."""
    given = items(source)
    if len(given) != 1 or not isinstance(given[0], str):
        return None
    if dataset_files.is_named(name := given[0]):
        return name
    if dataset_files.SAFE_NAME.fullmatch(name) and not os.path.lexists(name):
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
    about = _about(path, path.stat().st_mtime_ns)[1]
    sizes = about["episodes"], about["calls"], about["tools"]
    imported, can_undo = (
        datetime.fromisoformat(about["imported"]),
        dataset_files.previous(path).exists(),
    )
    return Dataset(path.parent.name, *sizes, imported, about["version"], can_undo=can_undo)


def _format_version(path: Path) -> int:
    return _about(path, path.stat().st_mtime_ns)[0]


@lru_cache(maxsize=1024)  # Every page lists the datasets, and opening a file takes a while.
def _about(path: Path, _modified: int) -> tuple[int, dict[str, Any]]:
    with connect(path) as database:
        if database.format_version > FORMAT_VERSION:
            name = code(path.parent.name)
            raise SacError(f"A newer release of SAC saved {name}. Upgrade SAC to open it.")
        return database.format_version, database.about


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
