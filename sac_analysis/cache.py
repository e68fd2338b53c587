"""Memoisation with dependency tracking: each result is computed once, on demand.

While a `cached` method runs, the settings that it reads are recorded, with those read by the
methods that it calls. Its result is reused whenever those settings have the same values (build
systems call this a verifying trace). So a changed setting recomputes only what depends on it.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import marshal
import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar, cast

from sac_analysis import codec
from sac_analysis.errors import Lacks

MOST_IN_MEMORY = 200
MOST_BYTES_ON_DISK = 2 << 30
LONGEST_HEADER = 10_000
# Results depend on their prices, random streams and rounding, and stored ones mix with fresh ones.
LIBRARIES = ("genai-prices", "numpy", "pandas", "scipy")
_DIGEST = "[0-9a-f]" * 32  # as a glob

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")
_reads: ContextVar[set[str] | None] = ContextVar("settings read", default=None)


class NotStored(UserWarning):
    """A `stored` result is not plain data. It is still right, but this fails any test."""


class Scope(NamedTuple):
    """Where an object keeps its results, and everything about it that they may depend on."""

    results: Results
    data: str  # identifies all that is not a setting
    settings: Mapping[str, Any]


class HasScope(Protocol):
    def _scope(self) -> Scope: ...


Owner = TypeVar("Owner", bound=HasScope)


def cached(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Keep a method's result in memory: for what is quick, or holds the log's own arrays."""
    return _memoised(method, store=False)


def stored(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Keep a method's result in memory, and on disk where its owner has a folder."""
    return _memoised(method, store=True)


def _memoised(method: Callable[..., Result], store: bool) -> Callable[..., Result]:
    @functools.wraps(method)
    def call(owner: HasScope, *arguments: Any, **keywords: Any) -> Result:
        return Step(call, owner, arguments, keywords)()

    call.store = store  # type: ignore[attr-defined]
    return call


def attempt(compute: Callable[[], Result]) -> Result | Lacks:
    """The result, or what the log lacks for it."""
    try:
        return compute()
    except Lacks as lack:
        return Lacks(*lack.args)  # without the traceback, which holds large arrays


def optional(compute: Callable[[], Result]) -> Result | None:
    """The result, or None where the log lacks what it needs."""
    result = attempt(compute)
    return None if isinstance(result, Lacks) else result


def depend_on(settings: Iterable[str]) -> None:
    """Record that the result being computed depends on the settings of these names."""
    if (reads := _reads.get()) is not None:
        reads.update(settings)


class Recording:
    """Stands for an object of settings, and records each one that is read."""

    def __init__(self, settings: object) -> None:
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        depend_on([name])
        return getattr(self._settings, name)


@dataclass(frozen=True, eq=False)
class Step(Generic[Result]):
    """``function(owner, *arguments, **keywords)``, not yet run. Call it for the result.

    An argument is a small value such as text or a number, another owner of results, or a tuple,
    list or dict of those.
    """

    function: Callable[..., Result]
    owner: HasScope
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self) -> Result:
        scope = self.owner._scope()
        entry = scope.results.get(self._name, scope.settings, self._compute, self._stores)
        depend_on(entry.reads)
        if isinstance(entry.value, Lacks):
            raise Lacks(*entry.value.args)
        return cast(Result, entry.value)

    def attempt(self) -> Result | Lacks:
        """The result, or what the log lacks for it."""
        return attempt(self)

    @property
    def ready(self) -> bool:
        """Whether calling it would return at once."""
        scope = self.owner._scope()
        return scope.results.recall(self._name, scope.settings) is not None

    @property
    def key(self) -> str:
        """Differs between any two steps whose results could differ."""
        return _digest(self._name, _identity(self.owner))

    @property
    def _stores(self) -> bool:
        return getattr(self.function, "store", False)

    @functools.cached_property
    def _name(self) -> str:
        """Identifies the call, apart from the settings."""
        function = inspect.unwrap(self.function)
        if function.__closure__:
            raise TypeError(f"{function.__qualname__} is a closure. Pass its inputs as arguments.")
        # Later versions of marshal's format also depend on reference counts.
        code = (function.__module__, marshal.dumps(function.__code__, 2))
        given = (self.arguments, self.keywords, function.__defaults__, function.__kwdefaults__)
        return _digest(code_version(), code, self.owner._scope().data, _identity(given))

    def _compute(self) -> _Entry:
        function, reads = inspect.unwrap(self.function), set[str]()
        token = _reads.set(reads)
        try:
            value = attempt(lambda: function(self.owner, *self.arguments, **self.keywords))
        finally:
            _reads.reset(token)
            depend_on(reads)  # even after an error, which the caller may turn into a result
        return _Entry(tuple(sorted(reads)), value)


class _Entry(NamedTuple):
    reads: tuple[str, ...]  # the settings that the value depends on
    value: Any


class Results:
    """Finished results, in memory and, given a folder, across restarts."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        if folder:  # Only now, so that late results do not bring back a deleted dataset's folder.
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._memory: OrderedDict[str, _Entry] = OrderedDict()
        self._traces: dict[str, set[tuple[str, ...]]] = {}  # the settings that each call has read
        self._locks: dict[str, threading.RLock] = {}
        self._guard = threading.Lock()

    def recall(self, name: str, settings: Mapping[str, Any]) -> _Entry | None:
        """The call's result under these settings, if it is in memory."""
        with self._guard:
            for reads in self._traces.get(name, ()):
                if (key := _key(name, reads, settings)) in self._memory:
                    self._memory.move_to_end(key)
                    return self._memory[key]
        return None

    def get(
        self, name: str, settings: Mapping[str, Any], compute: Callable[[], _Entry], store: bool
    ) -> _Entry:
        """The call's result. A second thread that makes the same call waits for the first."""
        if entry := self.recall(name, settings):
            return entry
        with self._locks.setdefault(name, threading.RLock()):
            entry = self.recall(name, settings) or (self._load(name, settings) if store else None)
            if entry is None:
                entry = compute()
                if store:
                    self._save(_key(name, entry.reads, settings), entry)
            with self._guard:
                self._traces.setdefault(name, set()).add(entry.reads)
                self._memory[_key(name, entry.reads, settings)] = entry
                while len(self._memory) > MOST_IN_MEMORY:
                    self._memory.popitem(last=False)
        return entry

    def saved(self, identity: str) -> Any:
        """What `save` wrote under this identity with this version of the code, or None."""
        entry = self._load(_digest(code_version(), identity), {})
        return entry and entry.value

    def save(self, identity: str, value: Any) -> None:
        """Keep plain data on disk that depends on no setting."""
        self._save(_key(_digest(code_version(), identity), (), {}), _Entry((), value))

    def _load(self, name: str, settings: Mapping[str, Any]) -> _Entry | None:
        """A file is a line of the settings read, a checksum, and the encoded value."""
        for file in filter(Path.is_file, self._folder.glob(f"{name}-*") if self._folder else ()):
            with suppress(OSError, ValueError), file.open("rb") as content:
                reads = tuple(content.readline(LONGEST_HEADER).decode().split())
                if file.stem == (key := _key(name, reads, settings)):
                    checksum, encoded = content.read(hashlib.sha256().digest_size), content.read()
                    if checksum == _checksum(key, encoded):
                        return _Entry(reads, codec.decode(encoded))
        return None

    def _save(self, key: str, entry: _Entry) -> None:
        if self._folder is None:
            return
        try:
            encoded = codec.encode(entry.value)
        except (codec.NotData, OverflowError, UnicodeError) as error:
            warnings.warn(NotStored(error), stacklevel=1)
            return
        header, path = " ".join(entry.reads).encode(), self._folder / f"{key}.result"
        with suppress(OSError):  # on a full disk the result is still right
            path.unlink(missing_ok=True)  # a link in its place must not be written through
            # No rename or fsync is needed: a file that is cut short fails its checksum.
            with open(path, "xb", opener=functools.partial(os.open, mode=0o600)) as content:
                content.writelines([header, b"\n", _checksum(key, encoded), encoded])
            ours = self._folder.glob(f"{_DIGEST}-{_DIGEST}.result")
            saved = [(file.lstat(), file) for file in ours]
            room = MOST_BYTES_ON_DISK
            for status, file in sorted(saved, key=lambda pair: -pair[0].st_mtime):
                if (room := room - status.st_size) < 0:
                    file.unlink()


def _checksum(key: str, encoded: bytes) -> bytes:
    return hashlib.sha256(key.encode() + encoded).digest()


def _key(name: str, reads: Iterable[str], settings: Mapping[str, Any]) -> str:
    return f"{name}-{_digest([(setting, settings.get(setting)) for setting in reads])}"


def _identity(value: Any) -> str:
    if hasattr(value, "_scope"):
        return repr(value._scope()[1:])
    if isinstance(value, Mapping):
        return f"dict{_identity(list(value.items()))}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_identity, value))})"
    if is_dataclass(value) or getattr(value, "shape", None):  # their reprs leave things out
        raise TypeError(f"The cache cannot identify a {type(value).__name__} as an argument.")
    return repr(value)


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def code_version() -> str:
    """Differs after any upgrade or edit of SAC or `LIBRARIES`. Old results then go unread."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    source = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return " ".join([source.hexdigest(), *map(version, LIBRARIES)])
