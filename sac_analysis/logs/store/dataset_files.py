"""Where datasets lie on disk, and how one is switched whole.

A dataset is a folder whose highest-numbered ``.duckdb`` file is its data. An import writes the
next file under another name and renames it, so a reader sees the old data or the new, whenever
the import stops. Writers take turns through a lock, which the system frees if its holder dies.
The file before the last import stays as ``.previous``, so that the import can be undone.
"""

import os
import re
import secrets
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sac_analysis.errors import SacError
from sac_analysis.files import home, write_whole
from sac_analysis.lazy import lazy_imports
from sac_analysis.progress import advance
from sac_analysis.words import code, listing

with lazy_imports(globals()):
    import duckdb
    from filelock import FileLock, Timeout

SAFE_NAME = re.compile(r"\w([\w .+()-]*[\w)])?")
LONGEST_NAME = 60
_T = TypeVar("_T")


def folder_of(name: str) -> Path:
    if not SAFE_NAME.fullmatch(name) or len(name) > LONGEST_NAME:
        raise SacError(
            f"{code(name)} cannot name a dataset. Use up to {LONGEST_NAME} letters, digits, "
            "spaces, dots, dashes and underscores, with a letter or digit at each end."
        )
    return home() / "datasets" / name


def names() -> list[str]:
    found = {path.parent.name for path in (home() / "datasets").glob("*/*.duckdb")}
    return sorted(filter(SAFE_NAME.fullmatch, found))


def is_named(text: str) -> bool:
    """Whether a source is a dataset's name. A file or folder of that name comes first."""
    return not os.path.lexists(text) and text in names()


def current(folder: Path) -> Path | None:
    with suppress(FileNotFoundError):
        return max(folder.glob("[0-9]*.duckdb"), default=None)
    return None


def no_such(name: str, what: str = "saved dataset") -> SacError:
    saved = listing(names(), 8) or "none"
    return SacError(f"There is no {what} called {code(name)}. Saved datasets: {saved}.")


def latest(name: str, use: Callable[[Path], _T]) -> _T:
    """Use the dataset's file, or the next one if an import replaces it meanwhile."""
    folder = folder_of(name)
    while path := current(folder):
        try:
            return use(path)
        except (duckdb.Error, OSError) as error:
            if current(folder) == path:
                raise SacError(
                    f"The dataset {code(name)} cannot be opened: {code(error)}. Check that you may "
                    "read its folder. If the file is damaged, import its source under a new name."
                ) from error
    raise no_such(name)


def stamp(name: str) -> str:
    """Differs whenever the dataset may have changed, and in any copy of it. Opens nothing."""
    return latest(name, lambda path: f"{path.absolute()} {path.stat().st_ctime_ns}")


def results_folder(name: str) -> Path:
    """A private folder for results on this dataset. It goes when the dataset changes or goes."""

    def made(path: Path) -> Path:
        folder = path.with_suffix(".results")
        with suppress(OSError):  # In a read-only home, results are computed each time.
            folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    return latest(name, made)


def _workshop(name: str) -> Path:
    """Where the lock's holder builds or dismantles a dataset, out of readers' sight."""
    return home() / "datasets" / ".work" / f"{name}.draft"


def _make_folders() -> None:
    for folder in (home(), *reversed(_workshop("").parents[:2])):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextmanager
def locked(name: str) -> Iterator[None]:
    workshop = _workshop(name)
    try:
        _make_folders()
        lock = FileLock(workshop.with_suffix(".lock"), mode=0o600)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.25)
            except Timeout:
                advance(f"Waiting for another import into {code(name)}")
        try:
            shutil.rmtree(workshop, ignore_errors=True)  # What a killed process left.
            sweep()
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


def sweep() -> None:
    """Delete the drafts of imports that were killed, which are those whose lock is free."""
    for workshop in _workshop("").parent.glob("*.draft"):
        with suppress(OSError), FileLock(workshop.with_suffix(".lock"), timeout=0, mode=0o600):
            shutil.rmtree(workshop)


def draft(name: str, start: Path | None = None) -> Path:
    """Where to write the dataset's next file, at first a copy of ``start``. Hold the lock."""
    path = _workshop(name) / "data.duckdb"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    if start:
        shutil.copyfile(start, path)
    return path


def put(name: str, path: Path, *, undoable: bool) -> None:
    """Make this the dataset's file. If ``undoable``, the one before stays. Hold the lock."""
    folder = folder_of(name)
    path.chmod(0o600)
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    advance("Saving", 1, 1)  # The last moment to cancel.
    folder.mkdir(mode=0o700, exist_ok=True)
    newest, earlier = current(folder), list(folder.iterdir())
    number = int(newest.name[:8]) + 1 if newest else 1
    new = path.rename(folder / f"{number:08}-{uuid.uuid4().hex[:12]}.duckdb")
    for old in earlier:
        with suppress(OSError):  # The next import tries again.
            if old == newest and undoable:
                old.rename(previous(new))
            elif old.name[:8].isdigit():
                shutil.rmtree(old) if old.is_dir() else old.unlink()


def previous(path: Path) -> Path:
    return path.with_suffix(".previous")


def hash_key() -> str:
    """The key of this home's hashes. It lies outside the datasets, so a copied one lacks it."""
    path = home() / "hash.key"
    if not path.exists():
        _make_folders()
        with FileLock(_workshop("").parent / "hash.key.guard", mode=0o600):
            if not path.exists():
                write_whole(path, secrets.token_hex(16))
    return path.read_bytes().hex()[:64]


def remove(name: str) -> None:
    folder = folder_of(name)
    if not folder.is_dir():
        raise no_such(name)
    with locked(name):
        if folder.is_dir():  # One rename ends the dataset, however far the deletion then gets.
            shutil.rmtree(folder.rename(_workshop(name)))
