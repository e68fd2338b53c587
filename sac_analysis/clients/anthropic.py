"""Anthropic: the Messages API, its MCP connector, and Claude Code."""

import re
from pathlib import Path

from sac_analysis.clients.client import (
    ALREADY_DEFERS,
    CAN_DEFER,
    Client,
    Draft,
    Function,
    Loading,
    McpSettings,
    Plan,
    Tool,
    Transcripts,
    array_functions,
    as_json,
    is_listed,
    server_draft,
    setting,
)
from sac_analysis.clients.definitions import Entry, cleaned
from sac_analysis.errors import Lacks
from sac_analysis.words import code, listing

SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
MOST_DEFERRED = 10_000
ALWAYS_LOAD = "anthropic/alwaysLoad"
_ONE_TOOL = re.compile(r"mcp__.+__.+")  # without the last part, a rule denies a whole server


def is_hosted(entry: Entry) -> bool:
    """Anthropic's own tools have a dated type, such as ``web_search_20250305``."""
    return bool(re.search(r"_\d{8}$|^tool_search_tool", str(entry.get("type"))))


def _tools_array(plan: Plan) -> Draft:
    functions, notes = array_functions(plan, is_hosted, reserved=[SEARCH["name"]])
    entries = {function.id: _entry(function) for function in functions}
    tools = list(entries.values())
    if not any(tool.get("type", "").startswith("tool_search_tool") for tool in tools):
        tools = _search_tools(sum(function.deferred for function in functions)) + tools
    notes += _move_breakpoints(plan, entries, tools[0] if len(tools) > len(entries) else None)
    return Draft(as_json({"tools": tools}), notes)


def _move_breakpoints(plan: Plan, entries: dict[str, Entry], first: Entry | None) -> list[str]:
    """Put each ``cache_control`` that lost its tool on the last loaded tool before it; and notes.

    A breakpoint caches all that precedes it, so without it every request would pay in full.
    """
    loaded, notes = first, []
    for tool in plan.tools:
        if tool.verdict == "keep":
            loaded = entries.get(tool.id, loaded)
        elif loaded is not None and (control := tool.entry.get("cache_control")):
            loaded.setdefault("cache_control", control)
            notes.append(
                f"The `cache_control` of {code(tool.id)} is now on {code(loaded.get('name'))}, "
                "the last tool before it that is loaded."
            )
    return notes


def _search_tools(deferred: int) -> list[Entry]:
    """The entry that lets the model find deferred tools, if there are any."""
    if deferred > MOST_DEFERRED:
        raise Lacks(
            f"Anthropic's API defers at most {MOST_DEFERRED:,} tools, and this verdict defers "
            f"{deferred:,}. Pick tools for each request with the Router instead."
        )
    return [dict(SEARCH)] if deferred else []


def _entry(function: Function) -> Entry:
    entry = function.written("anthropic")
    if not function.deferred:
        return entry
    entry.pop("cache_control", None)  # the API refuses it on a deferred tool
    return entry | {"defer_loading": True}


API = Client(
    name="anthropic",
    title="Anthropic API",
    file_name="sac-anthropic.json",
    language="json",
    where="Send its `tools` in each Messages request, in place of your array.",
    write=_tools_array,
    takes_router=True,
    loading=Loading(CAN_DEFER),
)


def _toolsets(plan: Plan) -> Draft:
    tools = [tool for tool in plan.tools if tool.server]
    configs: dict[str, Entry] = {tool.server: {} for tool in tools}
    for tool in tools:
        if tool.verdict != "keep":
            config = {"enabled": False} if tool.verdict == "drop" else {"defer_loading": True}
            configs[tool.server][tool.name] = config
    toolsets = [
        {"type": "mcp_toolset", "mcp_server_name": server, "configs": own}
        for server, own in configs.items()
    ]
    search = _search_tools(sum(tool.verdict in ("defer", "unknown") for tool in tools))
    return server_draft(plan, as_json({"tools": search + toolsets}))


MCP_CONNECTOR = Client(
    name="anthropic-mcp",
    title="Anthropic API, MCP connector",
    file_name="sac-anthropic-mcp.json",
    language="json",
    where="Merge each `configs` into the toolset of that server in `tools`, and add the search "
    "tool if there is one. Keep your `mcp_servers`, and whatever you have already switched off.",
    write=_toolsets,
    loading=Loading(CAN_DEFER),
    needs_server=True,
)


def _deny_rules(plan: Plan) -> Draft:
    """An allow rule would hide nothing, and would skip the user's consent."""
    in_use = set(map(_rule, plan.staying))
    dropped = {tool.id: _rule(tool) for tool in plan.dropped_on_servers}
    rules = dict.fromkeys(rule for rule in dropped.values() if rule not in in_use)
    clashing = [tool for tool, rule in dropped.items() if rule in in_use]
    note = (
        f"No rule is written for {listing(clashing)}: as Claude Code spells names, it would also "
        "deny a tool that stays."
    )
    text = as_json({"permissions": {"deny": list(rules)}})
    return server_draft(plan, text, [note] if clashing else [], clashing)


def _spell(server: str, name: str) -> str:
    return cleaned(f"mcp__{server}__{name}")


def _rule(tool: Tool) -> str:
    """The name as Claude Code cleans it, which also leaves no glob or parenthesis in a rule."""
    own = _spell(tool.server, tool.name) if tool.server else cleaned(tool.name)
    # The logged spelling can hold a plugin's prefix. One that lost its hyphens is Codex's.
    if _ONE_TOOL.fullmatch(tool.logged_name) and tool.logged_name != own.replace("-", "_"):
        return cleaned(tool.logged_name)
    return own


def _project(document: Entry) -> Entry:
    """The part of ``~/.claude.json`` that is for the current folder."""
    return setting(document, "projects", Path.cwd().as_posix())


CLAUDE_CODE = Client(
    name="claude-code",
    title="Claude Code",
    file_name="sac-claude-code.json",
    language="json",
    where="Add these rules to `permissions.deny` in `.claude/settings.json`, or in "
    "`~/.claude/settings.json` for every project. Keep the rules that are there.",
    write=_deny_rules,
    loading=Loading(
        ALREADY_DEFERS,
        deferred_as="name",
        own_tokens=12_300,
        always_key=ALWAYS_LOAD,
        unless="tool search is off, as it is with another provider's base URL",
    ),
    needs_server=True,
    spell=_spell,
    instructions="CLAUDE.md",
    plugin_command="claude plugin",
    builtins="""
        Agent AskUserQuestion Bash BashOutput CronCreate CronDelete CronList Edit EnterPlanMode
        EnterWorktree ExitPlanMode ExitWorktree Glob Grep KillShell LS LSP ListAgents
        ListMcpResourcesTool Monitor MultiEdit NotebookEdit NotebookRead Read ReadMcpResourceTool
        ReportFindings ScheduleWakeup SendMessage Skill SlashCommand Task TaskCreate TaskGet
        TaskList TaskOutput TaskStop TaskUpdate TodoWrite ToolSearch WebFetch WebSearch Workflow
        Write
    """,
    transcripts=Transcripts("Claude Code", ".claude", ("projects",), "CLAUDE_CONFIG_DIR"),
    settings=McpSettings(
        files=(".mcp.json", "~/.claude.json"),
        servers=lambda file: setting(file, "mcpServers") | setting(_project(file), "mcpServers"),
        is_off=lambda file, name: is_listed(name, _project(file).get("disabledMcpServers")),
        tool_meta=lambda entry: {ALWAYS_LOAD: True} if entry.get("alwaysLoad") is True else {},
    ),
)
