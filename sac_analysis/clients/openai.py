"""OpenAI: Chat Completions, Responses and its hosted MCP, the Agents SDK, and Codex."""

import tomli_w

from sac_analysis.clients import anthropic
from sac_analysis.clients.client import (
    ALREADY_DEFERS,
    CAN_DEFER,
    Client,
    Draft,
    Function,
    Loading,
    McpSettings,
    Plan,
    Transcripts,
    array_functions,
    as_json,
    by_server,
    server_draft,
    setting,
)
from sac_analysis.clients.definitions import CHAT_LIMIT, Entry, cleaned
from sac_analysis.errors import Lacks
from sac_analysis.words import hint

SEARCH = "tool_search"
_FILTERS_MODULE = '''"""Hides the tools that the agent does without. Written by SAC."""

from agents.mcp import create_static_tool_filter

BLOCKED = {{{entries}}}
TOOL_FILTERS = {{
    server: create_static_tool_filter(blocked_tool_names=names) for server, names in BLOCKED.items()
}}
'''


def _chat_array(plan: Plan) -> Draft:
    functions, notes = array_functions(plan, is_own=lambda entry: "custom" in entry)
    if len(functions) > CHAT_LIMIT:
        raise Lacks(
            f"Chat Completions takes at most {CHAT_LIMIT} tools and cannot defer, but "
            f"{len(functions):,} must stay available. Use OpenAI Responses, which can defer; "
            "pick tools for each request with the Router; or accept losing some tasks with a hard "
            f"cut to {CHAT_LIMIT} tools.{hint(f'--max-tools {CHAT_LIMIT} --hard-cut')}"
        )
    tools = [function.written("openai-chat") for function in functions]
    return Draft(as_json({"tools": tools}), notes)


CHAT = Client(
    name="openai-chat",
    title="OpenAI Chat Completions",
    file_name="sac-openai-chat.json",
    language="json",
    where="Send its `tools` in each Chat Completions request, in place of your array.",
    write=_chat_array,
    takes_router=True,
)


def _responses_array(plan: Plan) -> Draft:
    functions, notes = array_functions(plan, _is_responses_tool, reserved=[SEARCH])
    tools = [_responses_entry(function) for function in functions]
    if any("defer_loading" in tool for tool in tools):
        notes.append("Deferring needs a model that supports tool search.")
        if all(tool["type"] != SEARCH for tool in tools):
            tools.insert(0, {"type": SEARCH})
    return Draft(as_json({"tools": tools}), notes)


def _is_responses_tool(entry: Entry) -> bool:
    """Hosted and free-form tools of this API. An MCP entry holds credentials and approvals."""
    is_mcp = str(entry.get("type")).startswith("mcp")
    return "type" in entry and not (is_mcp or "custom" in entry or anthropic.is_hosted(entry))


def _responses_entry(function: Function) -> Entry:
    entry = function.written("openai-responses")
    can_defer = entry["type"] in ("function", "custom")
    return entry | {"defer_loading": True} if function.deferred and can_defer else entry


RESPONSES = Client(
    name="openai-responses",
    title="OpenAI Responses",
    file_name="sac-openai-responses.json",
    language="json",
    where="Send its `tools` in each Responses request, in place of your array.",
    write=_responses_array,
    takes_router=True,
    loading=Loading(CAN_DEFER, deferred_as="name and description"),
)


def _allowed_tools(plan: Plan) -> Draft:
    trimmed = by_server(plan.dropped_on_servers)
    # The catalog may be out of date, so a name outside it that worked is allowed too.
    allowed = [tool for tool in (*plan.staying, *plan.off_catalog) if tool.server in trimmed]
    # An emptied server gets no entry, as an empty list might be read as no filter at all.
    tools = [
        {"type": "mcp", "server_label": server, "allowed_tools": names}
        for server, names in by_server(allowed).items()
    ]
    note = (
        "This API has no list of tools to hide, only one of tools to show, so a tool that a server "
        "adds later stays hidden. If you already have such a list, keep only the names in both."
    )
    return server_draft(plan, as_json({"tools": tools}), [note] if tools else [])


HOSTED_MCP = Client(
    name="openai-mcp",
    title="OpenAI Responses, hosted MCP",
    file_name="sac-openai-mcp.json",
    language="json",
    where="Copy each `allowed_tools` into your entry with that `server_label`, and remove the "
    "entries of servers on which nothing is left. Keep your URLs and approval settings.",
    write=_allowed_tools,
    needs_server=True,
)


def _tool_filters(plan: Plan) -> Draft:
    blocked = by_server(plan.dropped)
    lines = []
    for server, names in blocked.items():
        lines += [f"    {server!r}: [", *(f"        {name!r}," for name in names), "    ],"]
    note = (
        "Tools that have no server in the catalog are under the key `''`. Give that filter to "
        "their server, or leave them out of the agent's `tools` if they are functions."
    )
    entries = "\n".join(["", *lines, ""]) if lines else ""
    return Draft(_FILTERS_MODULE.format(entries=entries), [note] if "" in blocked else [])


AGENTS_SDK = Client(
    name="agents-sdk",
    title="OpenAI Agents SDK",
    file_name="sac_tool_filters.py",
    language="python",
    where="Save this beside your agent, and pass `tool_filter=TOOL_FILTERS.get(name)` to each MCP "
    "server. If a server already has a filter, add its `BLOCKED` names to that instead.",
    write=_tool_filters,
    takes_router=True,
)


def _disabled_tools(plan: Plan) -> Draft:
    """Codex matches the servers' own names exactly."""
    dropped = by_server(plan.dropped_on_servers)
    servers = {server: {"disabled_tools": names} for server, names in dropped.items()}
    return server_draft(plan, tomli_w.dumps({"mcp_servers": servers}))


CODEX = Client(
    name="codex",
    title="Codex",
    file_name="sac-codex.toml",
    language="toml",
    where="In `~/.codex/config.toml`, add each `disabled_tools` to the table that the server "
    "already has, keeping any names that are there. Do not paste a second table: Codex would "
    "refuse it.",
    write=_disabled_tools,
    loading=Loading(ALREADY_DEFERS, own_tokens=11_800, unless="Codex does not know your model"),
    needs_server=True,
    spell=lambda server, name: cleaned(f"mcp__{server}__{name}").replace("-", "_"),
    instructions="AGENTS.md",
    builtins="""
        apply_patch exec_command list_mcp_resource_templates list_mcp_resources read_mcp_resource
        request_user_input shell shell_command spawn_agent tool_search update_plan view_image
        web_search write_stdin
    """,
    transcripts=Transcripts("Codex", ".codex", ("sessions", "archived_sessions"), "CODEX_HOME"),
    settings=McpSettings(
        files=("~/.codex/config.toml", ".codex/config.toml"),
        servers=lambda file: setting(file, "mcp_servers"),
        shown_key="enabled_tools",
        hidden_key="disabled_tools",
    ),
)
