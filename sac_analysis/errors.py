"""The one family of errors that the CLI and the dashboard show without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class SacError(Exception):
    """A problem that the user can fix; the message names the place, the cause and the fix."""


class Lacks(SacError):
    """The log cannot answer this question; the message says what is missing and what it gives."""


class Cancelled(SacError):
    """The user stopped the job."""


class MissingExtra(SacError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"This needs SAC's {extra} extra: install sac-analysis[{extra}], or in a checkout run "
            f"uv sync --extra {extra}. ({error})"
        ) from error
