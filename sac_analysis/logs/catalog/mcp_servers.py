"""Lists the tools of the servers in an MCP configuration. This starts the user's programs."""

import json
import logging
import os
import re
import tomllib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Tool

from sac_analysis.clients.registry import CLIENTS, MCP_SETTINGS
from sac_analysis.errors import SacError
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.json_values import Json, at, mapping, text, word
from sac_analysis.words import code

_ADDRESSES = ("httpUrl", "url", "serverUrl")
# A file does not say which client it is for, so every client's keys count in each.
_SHOWN_KEYS = [client.shown_key for client in MCP_SETTINGS if client.shown_key]
_HIDDEN_KEYS = [client.hidden_key for client in MCP_SETTINGS if client.hidden_key]
_ALWAYS_KEYS = [c.loading.always_key for c in CLIENTS.values() if c.loading.always_key]
_PROJECT_FILES = [Path(file) for c in MCP_SETTINGS for file in c.files if not file.startswith("~")]
_CLIENT_FOLDERS = {file.parent.name for file in _PROJECT_FILES} - {""}
_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}|(?:^|(?<= ))\$([A-Z_]\w*)$")
_RUNNER = re.compile(r"(npx|bunx|uvx|node|python[\d.]*)(\.\w+)?")
_PACKAGE = re.compile(r"@?[\w./\\-]+(@[\w.]+)?")

_AT_ONCE = 8
_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|cookie", re.IGNORECASE)
_RANDOM = re.compile(r"(?=\D*\d)(?=[^a-zA-Z]*[a-zA-Z])[\w+=-]{16,}")
_SHORTEST_SECRET = 6


@dataclass(frozen=True)
class Connection:
    """How to reach a server. Any part may be a secret, so none shows in its repr."""

    command: str = field(default="", repr=False)
    arguments: list[str] = field(default_factory=list, repr=False)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    folder: Path | None = field(default=None, repr=False)
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    transport: str = ""  # as the entry names it, if it does


@dataclass(frozen=True)
class Server:
    name: str
    entry: Json = field(repr=False)
    workspace: Path
    enabled: bool
    expands: bool  # Codex takes ${NAME} literally

    @property
    def action(self) -> str:
        """What listing it does, without the arguments and paths in which secrets travel."""
        if not (command := word(self.entry, "command")):
            host = re.match(r"\w+://(?:[^/]*@)?([^/?#]*)", word(self.entry, *_ADDRESSES))
            return f"connects to {code(host[1]) if host else 'its address'}"
        program = re.split(r"[/\\]", command)[-1] if Path(command).exists() else command.split()[0]
        given = [item for item in _texts(self.entry.get("args")) if item not in ("-y", "-m")]
        if _RUNNER.fullmatch(program) and given and given[0][:1] != "-":
            program += f" {given[0]}" if _PACKAGE.fullmatch(given[0]) else ""
        return f"starts {code(program.partition('=')[0])}"

    def offers(self, tool: str) -> bool:
        """Whether the configuration lets the model see this tool."""
        allowed = at(self.entry, *_SHOWN_KEYS)
        hidden = _texts(at(self.entry, *_HIDDEN_KEYS))
        return tool not in hidden and (allowed is None or tool in _texts(allowed))

    def meta(self, own: Json) -> Json:
        """``_meta`` for a tool that has this of its own: only what says how a client loads it."""
        meta = {key: own[key] for key in _ALWAYS_KEYS if own.get(key) is True}
        for client in MCP_SETTINGS:
            meta |= client.tool_meta(self.entry)
        return {"_meta": meta} if meta else {}

    def connection(self) -> Connection:
        """With variables filled in; SacError says what is missing."""
        entry = self.entry
        if command := word(entry, "command"):
            arguments = [self._filled(item, bare=False) for item in _texts(entry.get("args"))]
            folder = self.workspace / os.path.expanduser(self._filled(word(entry, "cwd")))  # noqa: PTH111
            return Connection(self._filled(command), arguments, self._environment(), folder)
        url = self._filled(word(entry, *_ADDRESSES))
        if urlsplit(url).scheme not in ("http", "https"):
            raise SacError("its entry has neither a command nor an http or https address")
        transport = "http" if "httpUrl" in entry else word(entry, "type", "transport")
        return Connection(url=url, headers=self._headers(), transport=transport)

    def _environment(self) -> dict[str, str]:
        passed = _texts(self.entry.get("env_vars"))
        found = {name: os.environ[name] for name in passed if name in os.environ}
        if file := word(self.entry, "envFile"):
            lines = (self.workspace / self._filled(file)).read_text(encoding="utf-8-sig")
            pairs = re.findall(r"""(?m)^(?:export )?(\w+) *= *(["']?)(.*?)\2 *$""", lines)
            found |= {name: value for name, _, value in pairs}
        return found | self._table(self.entry.get("env"))

    def _headers(self) -> dict[str, str]:
        headers = self._table(at(self.entry, "headers", "http_headers"))
        for header, name in mapping(self.entry.get("env_http_headers")).items():
            headers |= {header: os.environ[name]} if name in os.environ else {}
        if name := word(self.entry, "bearer_token_env_var"):
            headers["Authorization"] = f"Bearer {self._variable(name, None)}"
        return headers

    def _table(self, given: Any) -> dict[str, str]:
        return {name: self._filled(_spelt(value)) for name, value in mapping(given).items()}

    def _filled(self, value: str, bare: bool = True) -> str:
        def fill(match: re.Match[str]) -> str:
            if match[1]:
                return self._variable(match[1], match[2])
            return os.environ.get(match[3], match[0]) if bare else match[0]

        return _VARIABLE.sub(fill, value) if self.expands else value

    def _variable(self, name: str, default: str | None) -> str:
        known = {"workspaceFolder": str(self.workspace), "userHome": str(Path.home())}
        known |= {"CLAUDE_PROJECT_DIR": str(self.workspace), "pathSeparator": os.sep}
        if name.startswith("input:"):
            name = re.sub(r"\W", "_", name.removeprefix("input:")).upper()
        if (value := os.environ.get(name) or known.get(name, default)) is None:
            raise SacError(f"it needs the environment variable {code(name)}, which is not set")
        return value


def read_servers(path: Path) -> list[Server]:
    document, is_toml = _document(path)
    workspace = _workspace(path)
    listed = next(filter(None, (client.servers(document) for client in MCP_SETTINGS)), None)
    bare = {name: entry for name, entry in document.items() if at(entry, "command", *_ADDRESSES)}
    servers = []
    for name, entry in (listed or bare).items():
        entry = mapping(entry)
        off = any(client.is_off(document, name) for client in MCP_SETTINGS)
        enabled = not (off or entry.get("disabled") or entry.get("enabled") is False)
        servers.append(Server(text(name), entry, workspace, enabled, not is_toml))
    if not servers:
        hint = " For one project's, run this in its folder." if "projects" in document else ""
        raise SacError(
            f"{code(path)} lists no MCP servers under {code('mcpServers')}, {code('servers')} or "
            f"{code('mcp_servers')}.{hint}"
        )
    return servers


def _document(path: Path) -> tuple[Json, bool]:
    """Parsers quote what they trip over, so only the line is passed on."""
    source = "".join(sources.text(sources.on_disk(path)))
    try:
        plain = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), source)
        if not plain.lstrip().startswith("{"):
            return tomllib.loads(source), True
        return json.loads(_LAST_COMMA.sub(lambda match: match[1] or "", plain)), False
    except (ValueError, RecursionError) as error:
        line = re.search(r"line \d+", str(error))
        place = f"{code(path)}, {line[0]}," if line else code(path)
        raise SacError(f"{place} is not valid JSON or TOML. Mend it.") from None


def _workspace(path: Path) -> Path:
    """Where the client would run: the project that holds the file, or else here."""
    folder = path.absolute().parent
    if folder.name in _CLIENT_FOLDERS and folder.parent != Path.home():
        return folder.parent
    return folder if Path(path.name) in _PROJECT_FILES else Path.cwd()


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _texts(value: Any) -> list[str]:
    return [_spelt(item) for item in value] if isinstance(value, list) else []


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
        if _SECRET_NAME.search(name) and not name.startswith("/"):
            found |= {value, value.rpartition(" ")[2]}
        found.update(re.findall(r"://[^/:@]*:([^/@]+)@", value))
        pairs = re.findall(r"([\w-]+)=([^&\s]+)", value)
        found.update(given for key, given in pairs if _SECRET_NAME.search(key))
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
