"""Send a request through an SDK, sync or async, and try another if the provider refuses it."""

from __future__ import annotations

import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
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
    """The first reply, to await or to enter if what ``create`` gives is. Else the last error.

    ``finish`` sees its body first.
    """

    def attempt(request: Entry) -> Any:
        try:
            reply = create(**request)
        except Exception as error:
            return again(error)
        if inspect.isawaitable(reply):
            return awaited(reply)
        if _is_unsent(reply):
            return entered(reply) if hasattr(reply, "__enter__") else async_entered(reply)
        return done(reply, body_of(reply))

    async def awaited(pending: Awaitable[Any]) -> Any:
        try:
            reply = await pending
        except Exception as error:
            return await again(error)
        return await async_done(reply)

    @contextmanager
    def entered(unsent: Any) -> Iterator[Any]:
        with ExitStack() as stack:
            try:
                reply = stack.enter_context(unsent)
            except Exception as error:
                reply = stack.enter_context(again(error))
            else:
                done(reply, body_of(reply))
            yield reply

    @asynccontextmanager
    async def async_entered(unsent: Any) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            try:
                reply = await stack.enter_async_context(unsent)
            except Exception as error:
                reply = await stack.enter_async_context(again(error))
            else:
                await async_done(reply)
            yield reply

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

    async def async_done(reply: Any) -> Any:
        body = body_of(reply)
        return done(reply, await body if inspect.isawaitable(body) else body)

    def following(error: Exception | None) -> Entry | None:
        try:
            return attempts.send(error)
        except StopIteration:
            return None

    return attempt(next(attempts))


def _is_unsent(reply: Any) -> bool:
    """Whether an SDK sends the request only on ``with``. An open stream has a ``close``."""
    is_context = isinstance(reply, AbstractContextManager | AbstractAsyncContextManager)
    return is_context and not hasattr(reply, "close")
