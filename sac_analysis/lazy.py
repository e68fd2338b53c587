"""Imports that wait until their names are used, as ``lazy import`` does from Python 3.15 (PEP 810).

    with lazy_imports(globals()):
        from sac_analysis.router.fit import calibration

Type checkers and linters see ordinary imports. Functions get the real object, never a proxy, since
Python looks for a missing global in the module's ``__builtins__``, which imports it. Module-level
statements, such as decorators and default values, cannot use the names. Nor can the annotations
of a class's fields, or a lambda or nested function that is sent to another process.
"""

import builtins
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

_recording = threading.Lock()


class _Import(NamedTuple):
    """``from module import name``, or without a name ``import module``."""

    module: str
    name: str = ""

    def run(self) -> Any:
        found = __import__(self.module, fromlist=[self.name] if self.name else [])
        return getattr(found, self.name) if self.name else found


class _Builtins(dict[str, Any]):
    """Python's built-in names, and a module's lazy ones."""

    def __init__(self, namespace: dict[str, Any], imports: dict[str, _Import]) -> None:
        super().__init__(vars(builtins))
        self._namespace, self._imports = namespace, imports

    def __missing__(self, name: str) -> Any:
        return self._namespace.setdefault(name, self._imports[name].run())

    def attribute(self, name: str) -> Any:
        if name not in self._imports:
            raise AttributeError(f"module {self._namespace['__name__']!r} has no {name!r}")
        return self[name]


@contextmanager
def lazy_imports(namespace: dict[str, Any]) -> Iterator[None]:
    """Defer the imports in this block. A module has one, above its functions and classes.

    Args:
        namespace: The module's ``globals()``. Write a submodule as ``from package import module``.
    """

    def record(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) < 4 or arguments[1] is not namespace:  # another thread's import
            return eager(*arguments, **keywords)
        module, _, _, names, *_ = arguments
        if not names:
            return _Import(module)
        return SimpleNamespace(**{name: _Import(module, name) for name in names})

    with _recording:
        eager, builtins.__import__ = builtins.__import__, record
        try:
            yield
        finally:
            builtins.__import__ = eager
        lazy = [name for name, value in namespace.items() if isinstance(value, _Import)]
        names = _Builtins(namespace, {name: namespace.pop(name) for name in lazy})
    namespace.update(__builtins__=names, __getattr__=names.attribute)
