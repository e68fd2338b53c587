"""Lists the tools of the servers in an MCP configuration. This starts the user's programs."""

import logging
import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Tool

from sac_analysis.errors import SacError
from sac_analysis.logs.catalog.mcp_config import Connection, Server
from sac_analysis.logs.files.json_values import Json
from sac_analysis.logs.privacy import names_a_secret

_AT_ONCE = 8
_RANDOM = re.compile(r"(?=\D*\d)(?=[^a-zA-Z]*[a-zA-Z])[\w+=-]{16,}")
_SHORTEST_SECRET = 6


@dataclass
class Listing:
    server: Server
    tools: list[Json] = field(default_factory=list)  # name, description, inputSchema, server
    hidden: int = 0  # tools that the configuration filters out
    failure: str = ""  # in our words, since a server's may quote a secret


def list_tools(servers: Sequence[Server], timeout: float) -> list[Listing]:
    """A listing for each server, which has ``timeout`` seconds to start and answer."""
    listings = [Listing(server) for server in servers]

    async def fill_all() -> None:
        turns = anyio.Semaphore(_AT_ONCE)
        async with anyio.create_task_group() as group:
            for listing in listings:
                group.start_soon(_fill, listing, turns, timeout)

    with _without_logging():
        anyio.run(fill_all)
    return listings


@contextmanager
def _without_logging() -> Iterator[None]:
    """The SDK logs addresses and whatever a server writes."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)


async def _fill(listing: Listing, turns: anyio.Semaphore, timeout: float) -> None:
    server, statuses = listing.server, list[int]()
    try:
        connection = server.connection()
        async with turns:
            with anyio.fail_after(timeout):
                tools = await _ask(connection, statuses)
    except Exception as error:  # Whatever one server does, the others are still listed.
        listing.failure = _cause(_first(error), statuses, timeout)
        return
    secrets = _secrets(connection)
    listing.tools = [
        {
            "name": tool.name,
            "description": _without(secrets, tool.description or ""),
            "inputSchema": _without(secrets, tool.input_schema),
            "server": server.name,
        }
        | server.meta(tool.meta or {})
        for tool in tools
        if server.offers(tool.name)
    ]
    listing.hidden = len(tools) - len(listing.tools)


async def _ask(connection: Connection, statuses: list[int]) -> list[Tool]:
    if connection.command:
        try:
            return await _pages(_program(connection))
        except Exception as error:
            if isinstance(_first(error), OSError | SacError):
                raise
        # Servers on the Python SDK before 1.9.4 exit at the probe for the newer protocol.
        return await _pages(_program(connection), mode="legacy")
    if connection.transport != "sse":
        try:
            return await _pages(_streamable(connection, statuses))
        except Exception:
            # The protocol's way to find a server that only speaks the older SSE transport.
            if connection.transport or not {400, 404, 405} & set(statuses):
                raise
    return await _pages(sse_client(connection.url, connection.headers))


@asynccontextmanager
async def _program(connection: Connection) -> AsyncIterator[Any]:
    parameters = StdioServerParameters(
        command=connection.command,
        args=connection.arguments,
        env=connection.environment,
        cwd=connection.folder,
    )
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        async with stdio_client(parameters, errlog=nowhere) as streams:
            yield streams


@asynccontextmanager
async def _streamable(connection: Connection, statuses: list[int]) -> AsyncIterator[Any]:
    async def note(response: httpx2.Response) -> None:
        statuses.append(response.status_code)

    hooks = {"response": [note]}
    async with (
        httpx2.AsyncClient(headers=connection.headers, timeout=None, event_hooks=hooks) as http,
        streamable_http_client(connection.url, http_client=http) as streams,
    ):
        yield streams


async def _pages(transport: Any, mode: str = "auto") -> list[Tool]:
    tools: dict[str, Tool] = {}
    cursors: list[str | None] = [None]
    async with Client(transport, mode=mode, cache=None) as client:
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursors[-1])
            tools |= {tool.name: tool for tool in page.tools}
            if not page.next_cursor:
                break
            if page.next_cursor in cursors:
                raise SacError("its list of tools goes round in circles")
            cursors.append(page.next_cursor)
    return list(tools.values())


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _cause(error: BaseException, statuses: list[int], timeout: float) -> str:
    if isinstance(error, httpx2.HTTPStatusError):
        statuses = [error.response.status_code]
    if isinstance(error, SacError):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"it did not answer within {timeout:g} seconds"
    if {401, 403} & set(statuses):
        return "it wants a login; give it a token in the entry's headers"
    if statuses and statuses[-1] >= 400:
        return f"it answered with HTTP status {statuses[-1]}"
    if isinstance(error, httpx2.TransportError):
        return "its address could not be reached"
    if isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError):
        return "its program, folder or envFile is missing or not permitted"
    return "it stopped, or did not answer as an MCP server; run it yourself to see why"


def _secrets(connection: Connection) -> list[str]:
    """Values that are named as secrets or look random, longest first."""
    arguments = connection.arguments
    named = [*connection.environment.items(), *connection.headers.items(), ("", connection.url)]
    named += [(flag, value) for flag, value in zip(["", *arguments], arguments, strict=False)]
    found = set()
    for name, value in named:
        if names_a_secret(name, loosely=True) and not name.startswith("/"):
            found |= {value, value.rpartition(" ")[2]}
        found.update(re.findall(r"://[^/:@]*:([^/@]+)@", value))
        pairs = re.findall(r"([\w-]+)=([^&\s]+)", value)
        found.update(given for key, given in pairs if names_a_secret(key, loosely=True))
        found.update(filter(_RANDOM.fullmatch, re.split(r"[\s/:?&@]", value)))
    return sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)


def _without(secrets: list[str], value: Any) -> Any:
    """Some servers put their connection string in a description or a default."""
    if isinstance(value, dict):
        return {key: _without(secrets, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(secrets, item) for item in value]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, "[secret]")
    return value
