"""A router's file: a plain zip of one JSON document and some NumPy arrays. It holds no code."""

from __future__ import annotations

import io
import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from sac_analysis.errors import SacError
from sac_analysis.router.loading import Loading
from sac_analysis.router.signals import Knowledge
from sac_analysis.router.tools import Tool, Tools
from sac_analysis.words import code

Saved = TypeVar("Saved")
FORMAT, VERSION = "sac-router", 2
_DOCUMENT = "router.json"
# What zipfile, json, NumPy and the router's own parts raise on content that is not as written.
_DAMAGE = (
    zipfile.BadZipFile, ArithmeticError, AttributeError, EOFError, LookupError, MemoryError,
    OSError, RuntimeError, TypeError, ValueError,
)  # fmt: skip


def encode(router: Any) -> bytes:
    """The same router gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        document = {"format": FORMAT, "version": VERSION, "router": _write(router, "", archive)}
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
    return buffer.getvalue()


@contextmanager
def decoded(kind: type[Saved], path: str | Path) -> Iterator[Saved]:
    """The file's content as a ``kind``. An error in the caller's checks also counts as damage."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise SacError(f"Could not read {code(path)}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive, np.errstate(all="raise", under="ignore"):
            document = _document(archive, path)
            parts = document["router"]
            if document["version"] == 1:  # which had no rule for conversations
                knowledge = _read(Knowledge, parts["knowledge"], archive)
                parts = parts | {"knowledge": knowledge, "loading": Loading.usual(knowledge)}
            yield _read(kind, parts, archive)
    except _DAMAGE as error:
        raise SacError(
            f"{code(path)} is not a router file, or it is damaged. Make it again with "
            f"{code('sac router')}."
        ) from error


def _document(archive: zipfile.ZipFile, path: str | Path) -> Any:
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("compressed, so it could unpack to any size")
    document = json.loads(archive.read(_DOCUMENT))
    if document["format"] != FORMAT or document["version"] < 1:
        raise ValueError("another format")
    if document["version"] > VERSION:
        raise SacError(
            f"{code(path)} comes from a newer release of SAC (router format "
            f"{code(document['version'])}; this one reads up to {VERSION}). Upgrade SAC."
        )
    return document


def _write(value: Any, name: str, archive: zipfile.ZipFile) -> Any:
    """The value as JSON, in which each array is the name of its member of the archive."""
    if isinstance(value, np.ndarray):
        member = f"{name[1:].removeprefix('knowledge/')}.npy"
        with archive.open(zipfile.ZipInfo(member), "w", force_zip64=True) as file:
            np.lib.format.write_array(file, value, allow_pickle=False)
        return member
    if is_dataclass(value):
        parts = ((part.name, getattr(value, part.name)) for part in fields(value))
        return {key: _write(part, f"{name}/{key}", archive) for key, part in parts}
    return value


def _read(kind: Any, value: Any, archive: zipfile.ZipFile) -> Any:
    """What is built depends on the router's own annotations, never on a name in the file."""
    if is_dataclass(value):
        return value
    if get_origin(kind) in (Union, UnionType):
        kind = NoneType if value is None else get_args(kind)[0]
    if kind is Tools:
        return Tools([Tool(*row) for row in value["rows"]])
    if isinstance(kind, type) and is_dataclass(kind):
        parts = get_type_hints(kind).items()
        return kind(**{name: _read(part, value[name], archive) for name, part in parts})
    if kind is float and not math.isfinite(value):
        raise ValueError("not a number")
    if isinstance(value, str) and kind is not str and value.endswith(".npy"):
        array = np.lib.format.read_array(io.BytesIO(archive.read(value)), allow_pickle=False)
        if not np.isfinite(array).all():
            raise ValueError("not numbers")
        return array
    return value
