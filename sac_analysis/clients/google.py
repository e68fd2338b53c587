"""Google: Gemini CLI."""

from sac_analysis.clients.client import (
    Client,
    Draft,
    McpSettings,
    Plan,
    as_json,
    by_server,
    is_listed,
    server_draft,
    setting,
)
from sac_analysis.words import listing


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
    needs_server=True,
    settings=McpSettings(
        files=(".gemini/settings.json", "~/.gemini/settings.json"),
        servers=lambda file: setting(file, "mcpServers"),
        is_off=lambda file, name: is_listed(name, setting(file, "mcp").get("excluded")),
        shown_key="includeTools",
        hidden_key="excludeTools",
    ),
)
