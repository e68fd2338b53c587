"""Google: Gemini CLI."""

import re

from sac_analysis.clients.client import (
    Client,
    Draft,
    Loading,
    McpSettings,
    Plan,
    Transcripts,
    as_json,
    by_server,
    is_listed,
    server_draft,
    setting,
)
from sac_analysis.clients.definitions import Entry
from sac_analysis.words import listing

_ILLEGAL = re.compile(r"[^A-Za-z0-9_.:-]")
_LONGEST_NAME = 63


def _spell(server: str, name: str) -> str:
    """``mcp_shop_find``. A long name loses its middle."""
    whole = _ILLEGAL.sub("_", "mcp_" + f"{server}_{name}".removeprefix("mcp_"))
    return whole if len(whole) <= _LONGEST_NAME else f"{whole[:30]}...{whole[-30:]}"


def _is_off(file: Entry, server: str) -> bool:
    """``mcp.allowed``, unless it is empty, switches off every server that it does not name."""
    allowed, excluded = (setting(file, "mcp").get(key) for key in ("allowed", "excluded"))
    left_out = bool(allowed) and not is_listed(server, allowed)
    return left_out or is_listed(server, excluded)


def _exclude_tools(plan: Plan) -> Draft:
    """Gemini CLI matches the servers' own names exactly."""
    dropped = plan.dropped_on_servers
    spared = [tool.id for tool in dropped if "$" in tool.name]
    note = (
        f"No rule is written for {listing(spared)}: Gemini CLI reads $ in its settings as an "
        "environment variable, which could name another tool."
    )
    excluded = by_server(tool for tool in dropped if "$" not in tool.name)
    servers = {server: {"excludeTools": names} for server, names in excluded.items()}
    return server_draft(plan, as_json({"mcpServers": servers}), [note] if spared else [], spared)


GEMINI_CLI = Client(
    name="gemini",
    title="Gemini CLI",
    file_name="sac-gemini.json",
    language="json",
    where="In `.gemini/settings.json` or `~/.gemini/settings.json`, add each `excludeTools` to the "
    "entry that the server already has, keeping any names that are there.",
    write=_exclude_tools,
    # It gives each tool one more parameter, wait_for_previous.
    loading=Loading(own_tokens=7_800, added_tokens=66),
    needs_server=True,
    spell=_spell,
    instructions="GEMINI.md",
    builtins="""
        activate_skill ask_user enter_plan_mode exit_plan_mode get_internal_docs glob
        google_web_search grep_search invoke_agent list_directory list_mcp_resources read_file
        read_many_files read_mcp_resource replace run_shell_command save_memory search_file_content
        update_topic web_fetch write_file write_todos
    """,
    transcripts=Transcripts("Gemini CLI", ".gemini", ("tmp/*/chats",)),
    settings=McpSettings(
        files=(".gemini/settings.json", "~/.gemini/settings.json"),
        servers=lambda file: setting(file, "mcpServers"),
        is_off=_is_off,
        shown_key="includeTools",
        hidden_key="excludeTools",
    ),
)
