"""Send a request through an SDK, sync or async, and try another if the provider refuses it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Generator
from contextlib import AsyncExitStack, ExitStack
from typing import Any

from sac_analysis.clients.definitions import Entry

# Yields requests, and is sent each one's refusal, or None if it was answered.
Attempts = Generator[Entry, Exception | None, None]
Create = Callable[..., Any]

_REFUSED = (400, 422)  # The model did not run, so nothing was done or charged.
# Causes of a refusal that no way of adding tools would remove.
_UNRELATED = re.compile(
    r"context[ _](length|window|limit)|(prompt|input) is too long|credit balance|usage limit"
    r"|billing|content[ _](filter|policy|management)|usage polic|previous_response_not_found",
    re.IGNORECASE,
)


def first_answer(create: Create, attempts: Attempts, finish: Callable[[Any], None] | None) -> Any:
    """The first reply, or an awaitable of it if ``create`` is async. Else the last error.

    ``finish`` sees its body first.
    """

    def attempt(request: Entry) -> Any:
        try:
            reply = create(**request)
        except Exception as error:
            return again(error)
        return awaited(reply) if inspect.isawaitable(reply) else done(reply, body_of(reply))

    async def awaited(pending: Awaitable[Any]) -> Any:
        try:
            reply = await pending
        except Exception as error:
            return await again(error)
        body = body_of(reply)
        return done(reply, await body if inspect.isawaitable(body) else body)

    def again(error: Exception) -> Any:
        refused = getattr(error, "status_code", None) in _REFUSED
        if refused and not _UNRELATED.search(str(error)) and (request := following(error)):
            return attempt(request)
        raise error

    def body_of(reply: Any) -> Any:
        """An SDK's raw response keeps what it has parsed, so the caller gets the same object."""
        return reply.parse() if finish and hasattr(reply, "http_response") else reply

    def done(reply: Any, body: Any) -> Any:
        following(None)
        if finish:
            finish(body)
        return reply

    def following(error: Exception | None) -> Entry | None:
        try:
            return attempts.send(error)
        except StopIteration:
            return None

    return attempt(next(attempts))


class Stream:
    """Stands in for an SDK's ``stream(...)``, which sends its request when ``with`` enters it."""

    def __init__(self, create: Create, send: Callable[[Create], Any]) -> None:
        self._create, self._send = create, send
        self._open, self._aopen = ExitStack(), AsyncExitStack()

    def __enter__(self) -> Any:
        return self._send(lambda **sent: self._open.enter_context(self._create(**sent)))

    def __exit__(self, *error: Any) -> Any:
        return self._open.__exit__(*error)

    async def __aenter__(self) -> Any:
        enter = self._aopen.enter_async_context
        return await self._send(lambda **sent: enter(self._create(**sent)))

    async def __aexit__(self, *error: Any) -> Any:
        return await self._aopen.__aexit__(*error)
