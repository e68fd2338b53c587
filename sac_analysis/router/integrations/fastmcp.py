"""SAC in a FastMCP server: a transform that lists the fixed tools, and a record of calls.

A server sees no messages and no usage, and MCP forbids a list that varies by connection. So the
other tools are reached by search and called through a dispatcher.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sac_analysis.clients.definitions import Entry
from sac_analysis.errors import SacError, needs_extra
from sac_analysis.router.integrations.offers import (
    DISPATCH,
    DISPATCH_TOOL,
    SEARCH,
    SEARCH_TOOL,
    SERVER_SEARCH,
    Call,
    described,
)
from sac_analysis.router.integrations.routing import Chat, Routing
from sac_analysis.router.router import Router

with needs_extra("fastmcp"):
    from fastmcp import Context, FastMCP
    from fastmcp.apps.config import is_model_visible
    from fastmcp.exceptions import ToolError
    from fastmcp.server.dependencies import get_context
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.transforms import GetToolNext
    from fastmcp.server.transforms.catalog import CatalogTransform
    from fastmcp.tools import Tool, ToolResult
    from fastmcp.utilities.versions import VersionSpec
    from mcp.types import ToolAnnotations
    from pydantic import Json


def add_sac(
    server: FastMCP,
    router: Router | str | Path | None = None,
    *,
    record: str | Path | None = None,
    shadow: bool = False,
    hide: Iterable[str] = (),
    pin: Iterable[str] = (),
    conversation: Callable[[Context], object] | None = None,
) -> Routing:
    """Route and record a server's tools. Call it on the outermost one, after its other transforms.

    Args:
        router, record, shadow: As for `Routing`.
        hide: Globs of tools that may leave the list, besides those marked ``readOnlyHint``. A
            client's rules for their names then no longer apply. One marked ``destructiveHint``
            stays in any case.
        pin: Globs of tools that stay listed, and can only be called directly.
        conversation: Gives the id under which a call is recorded. By default it is that of the
            MCP session, or of the process over stdio.
    """
    if isinstance(hide, str) or isinstance(pin, str):
        raise SacError("Give a list of tools to hide or to pin, not one string.")
    routing = Routing(router, record=record, shadow=shadow)
    if routing.matcher:
        routing.use(routing.matcher.router.for_server())
    transform = _Transform(routing, list(hide), list(pin))
    server.add_transform(transform)
    if routing.recorder:
        server.add_middleware(_Recording(transform, conversation))
    return routing


class _Transform(CatalogTransform):
    def __init__(self, routing: Routing, hide: list[str], pin: list[str]) -> None:
        super().__init__()
        self.routing, self._hide, self._pin = routing, hide, pin
        self._own: dict[str, Tool] = {}
        if routing.matcher and not routing.shadow:
            # A client that asks before a tool which may destroy must ask before the dispatcher.
            hints = {"read_only_hint": False, "destructive_hint": True}
            self._own[SERVER_SEARCH] = _tool(
                SEARCH_TOOL | {"name": SERVER_SEARCH}, self._search, read_only_hint=True
            )
            self._own[DISPATCH] = _tool(DISPATCH_TOOL, self._dispatch, **hints)

    async def transform_tools(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        if not self._own:
            return tools
        entries = list(map(self.entry, tools))
        if entries and all(entry["pinned"] for entry in entries):
            self.routing.warn("No tool is marked readOnlyHint or named in hide=, so all are listed")
        if not (offer := self.routing.conversation().offer(entries, [])).routed:
            return tools
        fixed = set(offer.fixed)
        return [*(tool for tool in tools if tool.name in fixed), *self._own.values()]

    async def get_tool(
        self, name: str, call_next: GetToolNext, *, version: VersionSpec | None = None
    ) -> Tool | None:
        return self._own.get(name) or await call_next(name, version=version)

    async def allowed(self, context: Context) -> dict[str, Entry]:
        """What auth, visibility and middleware let this caller see."""
        return {tool.name: self.entry(tool) for tool in await self.get_tool_catalog(context)}

    def entry(self, tool: Tool) -> Entry:
        hints = tool.annotations or ToolAnnotations()
        hide, pin = (
            any(fnmatchcase(tool.name, glob) for glob in globs) for globs in (self._hide, self._pin)
        )
        pinned = (
            pin
            or hints.destructive_hint
            or not (hints.read_only_hint or hide)  # By MCP's default, it may be destructive.
            or not is_model_visible(tool)  # An app calls it.
            or tool.task_config.mode == "required"
        )
        about = {"description": tool.description, "inputSchema": tool.parameters}
        return {"name": tool.name, **about, "pinned": bool(pinned)}

    async def _search(self, query: str) -> ToolResult:
        allowed, chat = await self.allowed(get_context()), self.routing.conversation()
        listed = set(chat.offer(allowed.values(), []).fixed)
        found = chat.find(query)
        lines = [f"{name} is in your list already." for name in found if name in listed]
        if hidden := [allowed[name] for name in found if name not in listed]:
            lines.append(described(hidden))
        return ToolResult("\n".join([*lines, "If none fits, search again in other words."]))

    async def _dispatch(
        self, name: str, arguments: Entry | Json[Entry] | None = None
    ) -> ToolResult:
        """Some models write a nested object as JSON text."""
        context = get_context()
        if (entry := (await self.allowed(context)).get(name)) is None:
            raise ToolError(f"There is no tool {name!r}. Find one with {SERVER_SEARCH}.")
        if entry["pinned"]:
            raise ToolError(f"Call {name} directly, not through {DISPATCH}.")
        return await context.fastmcp.call_tool(name, arguments)


class _Recording(Middleware):
    """A transform does not see calls."""

    def __init__(self, transform: _Transform, key: Callable[[Context], object] | None) -> None:
        self._transform, self._key, self._process = transform, key, uuid.uuid4().hex

    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ToolResult]
    ) -> ToolResult:
        if (name := context.message.name) == DISPATCH:  # The call that it makes passes here too.
            return await call_next(context)
        name = SEARCH if name == SERVER_SEARCH else name
        chat, call = None, Call(uuid.uuid4().hex, name, error=True)
        with self._transform.routing.guarded("Could not record the call"):
            chat = await self._chat(context.fastmcp_context or get_context())
        try:
            result = await call_next(context)
            size = sum(len(getattr(block, "text", "")) for block in result.content)
            call = call._replace(error=result.is_error, size=size)
            return result
        finally:
            if chat:
                chat.called(call)

    async def _chat(self, context: Context) -> Chat:
        if self._key:
            key = self._key(context)
        else:  # Since MCP 2026-07-28 each request is a session, but stdio has only one client.
            key = self._process if context.transport == "stdio" else context.session_id
        chat = self._transform.routing.conversation(key)
        chat.offer((await self._transform.allowed(context)).values(), [])
        return chat


def _tool(entry: Entry, run: Callable[..., Any], **hints: Any) -> Tool:
    name, about, annotations = entry["name"], entry["description"], ToolAnnotations(**hints)
    tool = Tool.from_function(run, name=name, description=about, annotations=annotations)
    return tool.model_copy(update={"parameters": entry["inputSchema"]})
