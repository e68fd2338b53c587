"""Paths and uploads to files, and files to text. Folders are walked and archives unpacked."""

import gzip
import io
import lzma
import os
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from pathlib import Path, PurePosixPath
from typing import IO, Any, NoReturn

import webencodings
from backports import zstd
from backports.zstd import zipfile  # The standard library's reads no zstd members before 3.14.

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.records import SourceFile
from sac_analysis.words import code

_DAMAGE = (
    EOFError,
    zlib.error,
    zstd.ZstdError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    NotImplementedError,
    ValueError,
    OverflowError,
)
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\x28\xb5": zstd.open}  # by first bytes
_DEEPEST_PACKING = 3
_PIECE_BYTES = 1 << 18
_NOT_LOGS = ("__MACOSX", "__pycache__", "node_modules")
_GENERATED = {"CACHEDIR.TAG", "pyvenv.cfg"}  # These mark a cache and a virtual environment.


def uploaded(name: str, content: bytes) -> SourceFile:
    """A file that is already in memory."""
    return SourceFile(name, len(content), partial(io.BytesIO, content))


def files_in(source: str | os.PathLike[str] | SourceFile) -> Iterator[tuple[SourceFile, bool]]:
    """Each file, with whether the user named it rather than a folder or archive that holds it."""
    if isinstance(source, SourceFile):
        yield from _unpacked(source, named=True)
        return
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises on an unknown user)
    with reading(str(path)):
        if not path.exists() or not os.fspath(source):
            raise SacError(f"There is no file or folder {code(source)}. Check the path.")
        if path.is_dir():
            for inner in walk(path):
                yield from _held(inner)
        elif path.is_file():
            yield from _unpacked(on_disk(path), named=True)
        else:  # A pipe can be read only once.
            content = head(on_disk(path), limits.UPLOAD_BYTES + 1)
            if len(content) > limits.UPLOAD_BYTES:
                what = f"over {limits.size(limits.UPLOAD_BYTES)} of piped input"
                raise limits.exceeded(code(path), what, "Save it as a file first.")
            yield from _unpacked(uploaded(str(path), content), named=True)


def head(file: SourceFile, n_bytes: int = 4096) -> bytes:
    """At most the first ``n_bytes``. Memory is taken as they come, so that may be a limit."""
    pieces = []
    with reading(file.name), file.open() as stream:
        while n_bytes and (piece := stream.read(min(n_bytes, limits.MEGABYTE))):
            pieces.append(piece)
            n_bytes -= len(piece)
    return b"".join(pieces)


def text(file: SourceFile, errors: str = "strict", size: int = _PIECE_BYTES) -> Iterator[str]:
    """The file's text, ``size`` bytes at a time, by the WHATWG Encoding Standard's "decode"."""
    n_lines = 0
    with reading(file.name), file.open() as stream:
        blocks = iter(partial(stream.read, size), b"")
        try:
            for piece in webencodings.iter_decode(blocks, "utf-8", errors)[0]:
                yield piece
                n_lines += piece.count("\n")
        except UnicodeDecodeError as error:
            line = n_lines + error.object.count(b"\n", 0, error.start) + 1
            raise not_utf8(f"{code(file.name)}, line {line:,}") from error


def preview(file: SourceFile, size: int = _PIECE_BYTES) -> str:
    """The start of the file's text, to tell its format by."""
    return next(text(file, "replace", size), "")


def lines(file: SourceFile, errors: str = "strict") -> Iterator[str]:
    """The file's lines, each with its line break."""
    held: list[str] = []
    for piece in text(file, errors):
        check_line(file, sum(map(len, held)))
        held.append(piece)
        if "\n" in piece or "\r" in piece:
            *whole, last = io.StringIO("".join(held), newline="")
            held = [last]
            yield from whole
    yield from io.StringIO("".join(held), newline="")


def check_line(file: SourceFile, length: int) -> None:
    if length >= limits.LINE_BYTES:
        what = f"a line longer than {limits.size(limits.LINE_BYTES)}"
        raise limits.exceeded(code(file.name), what, "Remove that line, or export smaller batches.")


def not_utf8(place: str) -> SacError:
    return SacError(
        f"{place}: the text is not in the UTF-8 encoding. Save the file again as UTF-8."
    )


def is_workbook(file: SourceFile) -> bool:
    if not head(file, 4).startswith(b"PK"):
        return False
    with reading(file.name), file.open() as stream, zipfile.ZipFile(stream) as archive:
        return "xl/workbook.xml" in archive.namelist()


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the errors of the system, unpackers and decoders into ours."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise not_utf8(code(name)) from error
    except RecursionError as error:
        what = f"over {limits.NESTING} levels of JSON"
        raise limits.exceeded(code(name), what, "Remove or flatten that record.") from error
    except (OSError, *_DAMAGE) as error:
        if reason := getattr(error, "strerror", None):
            raise SacError(f"Could not read {code(name)}: {reason}.") from error
        raise SacError(
            f"{code(name)} is damaged or cut off ({code(error)}). Export or copy it again."
        ) from error


def on_disk(path: Path | str) -> SourceFile:
    name = str(path).encode(errors="replace").decode()
    with reading(name):
        status = os.stat(path)  # noqa: PTH116
    # As in git's index. An editor can restore the time of modification, but not that of change.
    state = (name, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    stamp = blake2b(repr(state).encode(), digest_size=12).hexdigest()
    return SourceFile(name, status.st_size, partial(_open, str(path)), stamp)


def _open(path: str) -> IO[bytes]:
    return open(path, "rb")  # noqa: PTH123 (text and functions are quick to send to a worker)


def _is_clutter(name: str) -> bool:
    return name.startswith(("._", "~$")) or name in (".git", ".venv", ".DS_Store", *_NOT_LOGS)


def walk(folder: Path) -> list[SourceFile]:
    """The files in and below a folder, still packed, in a fixed order. None is opened."""

    def refuse(error: OSError) -> None:
        with reading(error.filename):
            raise error

    found: list[SourceFile] = []
    visited: set[Path] = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        is_generated = visited and not _GENERATED.isdisjoint(names)
        if is_generated or (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not _is_clutter(name))
        start = str(Path(parent, "_"))[:-1]  # A Path for each file takes longer than its stat.
        paths = (start + name for name in sorted(names) if not _is_clutter(name))
        found += map(on_disk, filter(os.path.isfile, paths))
        _check_count(str(folder), len(found))
    return found


def _check_count(name: str, n_files: int) -> None:
    if n_files > limits.FILES:
        raise limits.exceeded(code(name), f"over {limits.FILES:,} files", "Import it in parts.")


def _unpacked(
    file: SourceFile, named: bool, depth: int = 0, room: int | None = None
) -> Iterator[tuple[SourceFile, bool]]:
    """``room`` is how far this file may swell: its share of what the outermost packing may."""
    start = head(file, 4)
    decompress = _COMPRESSIONS.get(start[:2])
    if not decompress and (start not in (b"PK\3\4", b"PK\5\6") or is_workbook(file)):
        yield file, named
        return
    if depth == _DEEPEST_PACKING:
        raise limits.exceeded(code(file.name), f"over {depth} layers of packing", "Unpack it.")
    if room is None:
        room = limits.room_to_unpack(file.size)
    if decompress:
        inner = replace(file, open=lambda: io.BufferedReader(_Unpacking(file, decompress, room)))
        yield from _unpacked(inner, named, depth + 1, room)
        return
    members = list(_members(file, room))
    total = sum(size for _, size in members) or 1
    for member, size in members:
        yield from _held(member, depth + 1, room * size // total)


def _held(
    file: SourceFile, depth: int = 0, room: int | None = None
) -> list[tuple[SourceFile, bool]]:
    """A file in a folder or archive. If it cannot be unpacked, it says why when it is opened."""
    try:
        return list(_unpacked(file, False, depth, room))
    except SacError as error:
        return [(replace(file, open=partial(_refuse, error)), False)]


def _refuse(error: SacError) -> NoReturn:
    raise error


def _members(file: SourceFile, room: int) -> Iterator[tuple[SourceFile, int]]:
    """Members with their unpacked sizes. Nothing goes to disk, so their paths are only names."""
    # One open archive serves all members: reading its index for each would be quadratic.
    with reading(file.name), ExitStack() as stack:
        archive = zipfile.ZipFile(stack.enter_context(file.open()))
        weakref.finalize(archive, stack.pop_all().close)
    entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
    _check_count(file.name, len(entries))
    if sum(entry.file_size for entry in entries) > room:
        raise too_large(file.name, room)
    for entry in entries:
        if entry.filename.endswith("/") or any(
            map(_is_clutter, PurePosixPath(entry.filename).parts)
        ):
            continue
        name = f"{file.name}/{entry.filename}"
        opener: Any = partial(archive.open, entry)
        if entry.flag_bits & 1:
            locked = SacError(f"{code(name)} needs a password. Unpack it and give the folder.")
            opener = partial(_refuse, locked)
        yield SourceFile(name, entry.compress_size, opener), entry.file_size


def too_large(name: str, room: int, fix: str = "Unpack it and give the result's path.") -> SacError:
    what = f"over {limits.size(room)} of content when unpacked"
    return limits.exceeded(code(name), what, fix)


class _Unpacking(io.RawIOBase):
    """A compressed file's content. Its size is not declared, so it is limited as it is read."""

    def __init__(self, file: SourceFile, decompress: Any, room: int) -> None:
        self._name, self._room, self._packed = file.name, room, file.open()
        self._stream = decompress(self._packed)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        n_read: int = self._stream.readinto(memoryview(buffer)[: 16 * limits.MEGABYTE])
        room = min(self._room, limits.room_to_unpack(self._packed.tell()))
        if self._stream.tell() > room:
            raise too_large(self._name, room)
        return n_read

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self.read(limits.MEGABYTE):  # The limit holds here too.
            pass
        return int(self._stream.seek(offset, whence))

    def close(self) -> None:
        self._packed.close()
        super().close()
