"""Results that are computed once, on demand, and named by everything that went into them."""

from __future__ import annotations

import hashlib
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from sac_analysis.errors import Lacks, SacError
from sac_analysis.files import write_whole

Result = TypeVar("Result")
MOST_IN_MEMORY = 200
MOST_BYTES_ON_DISK = 2 << 30
_MISSING = object()


@cache
def _code_version() -> str:
    """Differs after any upgrade or edit, so that other code's results are never read."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class Results:
    """Finished results, in memory and, given a private folder, across restarts."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._memory: OrderedDict[str, Any] = OrderedDict()
        self._locks: dict[str, threading.Lock] = {}
        self._guard = threading.Lock()

    def holds(self, key: str) -> bool:
        return key in self._memory

    def get(self, key: str, compute: Callable[[], Any], save: bool) -> Any:
        """A second thread that wants the same result waits for the first."""
        with self._locks.setdefault(key, threading.Lock()):
            value = self._memory.get(key, _MISSING)
            if value is _MISSING and save:
                value = self._load(key)
            if value is _MISSING:
                value = compute()
                if save:
                    self._save(key, value)
            with self._guard:
                self._memory[key] = value
                self._memory.move_to_end(key)
                while len(self._memory) > MOST_IN_MEMORY:
                    self._memory.popitem(last=False)
        return value

    def _load(self, key: str) -> Any:
        if self._folder:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return pickle.loads((self._folder / f"{key}.result").read_bytes())
        return _MISSING

    def _save(self, key: str, value: Any) -> None:
        if self._folder is None:
            return
        with suppress(SacError, OSError):  # on a full disk the result is still right
            write_whole(self._folder / f"{key}.result", pickle.dumps(value), overwrite=True)
            saved = [(file.stat(), file) for file in self._folder.glob("*.result")]
            room = MOST_BYTES_ON_DISK
            for status, file in sorted(saved, key=lambda pair: -pair[0].st_mtime):
                if (room := room - status.st_size) < 0:
                    file.unlink()


@dataclass(frozen=True, eq=False)
class Step(Generic[Result]):
    """``function(*arguments)``, not yet run. Call it for the result.

    An argument is another step, which stands for its result, or a value that its ``repr``
    identifies. So a setting that changes renames just the results that depend on it.
    """

    results: Results = field(repr=False)
    function: Callable[..., Result]
    arguments: tuple[Any, ...]
    save: bool = True
    tolerant: bool = False  # a `Lacks` from an argument is passed on as that argument
    identity: str = ""  # tells apart steps whose function alone does not

    @cached_property
    def key(self) -> str:
        inputs = [a.key if isinstance(a, Step) else repr(a) for a in self.arguments]
        name = self.identity or f"{self.function.__module__}.{self.function.__qualname__}"
        return hashlib.sha256(repr((_code_version(), name, inputs)).encode()).hexdigest()[:32]

    @property
    def ready(self) -> bool:
        """Whether calling it would return at once."""
        return self.results.holds(self.key)

    def __call__(self) -> Result:
        result = self.attempt()
        if isinstance(result, Lacks):
            raise Lacks(*result.args)
        return result

    def attempt(self) -> Result | Lacks:
        """The result, or what the log lacks for it."""
        return self.results.get(self.key, self._compute, self.save)

    @property
    def optional(self) -> Step[Result | None]:
        """As an argument: None where the log lacks what this step needs."""
        return Step(self.results, _unless_lacking, (self,), save=False, tolerant=True)

    def then(self, function: Callable[..., Any], *arguments: Any) -> Step[Any]:
        """A quick step on this one's result, kept in memory only."""
        return Step(self.results, function, (self, *arguments), save=False)

    def _compute(self) -> Result | Lacks:
        try:
            return self.function(*map(self._value, self.arguments))
        except Lacks as lack:
            return Lacks(*lack.args)  # without the traceback, which holds large arrays

    def _value(self, argument: Any) -> Any:
        if not isinstance(argument, Step):
            return argument
        return argument.attempt() if self.tolerant else argument()


def _unless_lacking(result: Result | Lacks) -> Result | None:
    return None if isinstance(result, Lacks) else result
