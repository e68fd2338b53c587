"""The Model Context Protocol itself: ``tools/list``, gateways' names and editors' settings."""

import re

from sac_analysis.clients.client import (
    Client,
    Draft,
    McpSettings,
    Plan,
    as_json,
    setting,
    staying_functions,
)
from sac_analysis.clients.definitions import Entry
from sac_analysis.words import listing

# How gateways and agent frameworks tell apart the tools of several servers.
GATEWAY_SPELLINGS = (
    *("{0}" + mark + "{1}" for mark in ("_", "__", "___", ".", "-", "/", ":")),
    "mcp_{0}_{1}",
    "mcp_{0}__{1}",
    "mcp__{0}__{1}",
    "{1}_mcp_{0}",
)
_ADVISED_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_HEAD = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def _list_results(plan: Plan) -> Draft:
    functions, notes = staying_functions(plan)
    tools: dict[str, list[Entry]] = {tool.server: [] for tool in plan.tools if not tool.builtin}
    for function in functions:
        tools.setdefault(function.server, []).append(function.written("mcp"))
    if odd := [f.id for f in functions if not _ADVISED_NAME.fullmatch(f.name)]:
        notes.append(
            f"MCP advises against a name like that of {listing(odd)}. It is kept as it is, since "
            "the server knows it by no other."
        )
    results = {server: {**_HEAD, "tools": own} for server, own in tools.items()}
    if len(results) == 1:
        return Draft(as_json(*results.values()), notes)
    return Draft(as_json(results), [*notes, "Each server's result is under that server's name."])


TOOLS_LIST = Client(
    name="mcp",
    title="MCP tools/list",
    file_name="sac-tools-list.json",
    language="json",
    where="Have your MCP server, or a gateway in front of it, answer `tools/list` with this "
    "result.",
    write=_list_results,
)

# VS Code, Cursor, Cline and others. SAC lists their servers, and writes no config for them.
EDITORS = McpSettings(
    files=(".vscode/mcp.json", ".cursor/mcp.json"),
    servers=lambda file: setting(file, "servers") or setting(file, "mcp", "servers"),
    hidden_key="disabledTools",
)
