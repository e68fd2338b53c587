"""Where SAC keeps things, and how it writes a file whole or not at all."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path

from sac_analysis.errors import SacError
from sac_analysis.words import code, hint


def home() -> Path:
    """``SAC_HOME``, or the user's data folder."""
    return Path(os.environ.get("SAC_HOME") or user_data_path("sac", appauthor=False))


def check_destination(path: Path, overwrite: bool) -> None:
    """Raise unless ``path`` can be written. Commands call this before long work as well."""
    with _writing(path):
        if not path.parent.is_dir():
            raise SacError(f"Could not write {code(path)}: its folder does not exist.")
        if path.is_dir():
            raise SacError(f"{code(path)} is a folder. Give the name of a file in it.")
        if not path.is_file():
            return
        if not overwrite:
            raise SacError(
                f"{code(path)} exists. Choose another name, or replace it.{hint('--force')}"
            )
        if not path.stat().st_mode & stat.S_IWUSR:
            raise SacError(f"{code(path)} is read-only. Choose another name, or make it writable.")


def write_whole(path: str | Path, content: str | bytes, *, overwrite: bool = False) -> None:
    """Write a private file under a temporary name, then switch the name.

    A link is followed. A pipe or a device, such as ``/dev/stdout``, is written to and not replaced.
    """
    path, data = Path(path), content.encode() if isinstance(content, str) else content
    check_destination(path, overwrite)
    with _writing(path):
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        real = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(prefix=".sac-", dir=real.parent) as folder:
            handle, draft = tempfile.mkstemp(dir=folder)
            with os.fdopen(handle, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(handle)
            Path(draft).replace(real)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SacError(
            f"Could not write {code(path)}: {error.strerror}. Nothing was changed."
        ) from error
