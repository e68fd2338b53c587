"""Progress and cancellation for long work, without threading a callback through every call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float, float], None]
_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


def advance(label: str, done: float = 0, total: float = 1) -> None:
    """Say how far the work is. The listener may raise `Cancelled` here."""
    if listener := _listener.get():
        listener(label, done, total)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send this thread's progress to ``listener(label, done, total)``."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
