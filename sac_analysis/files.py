"""Where SAC keeps things, and how it writes a file whole or not at all."""

import os
import tempfile
from pathlib import Path

from platformdirs import user_data_path

from sac_analysis.errors import SacError
from sac_analysis.words import code


def home() -> Path:
    """``SAC_HOME``, or the user's data folder."""
    return Path(os.environ.get("SAC_HOME") or user_data_path("sac", appauthor=False))


def refuse_existing(path: Path) -> None:
    """Raise unless ``path`` is free. Commands call this before long work as well."""
    if not path.parent.is_dir():
        raise SacError(f"Could not write {code(path)}: its folder does not exist.")
    if path.exists():
        raise SacError(f"{code(path)} exists. Choose another name, or pass --force to replace it.")


def write_whole(path: str | Path, content: str | bytes, *, overwrite: bool = False) -> None:
    """Write a private file under a temporary name, then switch the name."""
    path = Path(path)
    if not overwrite:
        refuse_existing(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".sac-", dir=path.parent) as folder:
            handle, draft = tempfile.mkstemp(dir=folder)
            with os.fdopen(handle, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(handle)
            Path(draft).replace(path)
    except OSError as error:
        raise SacError(
            f"Could not write {code(path)}: {error.strerror}. Nothing was changed."
        ) from error
