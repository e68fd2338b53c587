"""The one family of errors that the CLI and the dashboard show without a traceback."""


class SacError(Exception):
    """A problem that the user can fix; the message names the place, the cause and the fix."""


class Lacks(SacError):
    """The log cannot answer this question; the message says what is missing and what it gives."""


class Cancelled(SacError):
    """The user stopped the job."""
