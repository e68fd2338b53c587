"""Progress reports and cancellation for long work.

Library code calls `advance`. A caller that wants to hear of it installs a listener with
`listening`, and cancels by raising `Cancelled` from that listener.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float, float], None]
_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


def advance(label: str, done: float = 0, total: float = 1) -> None:
    """Tell the listener, if any, that ``done`` of ``total`` units of ``label`` are finished."""
    if listener := _listener.get():
        listener(label, done, total)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send this thread's progress to ``listener(label, done, total)``; None silences it."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
