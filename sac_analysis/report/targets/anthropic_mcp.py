"""Toolsets for Anthropic's MCP connector, which can express every verdict."""

from typing import Any

from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.anthropic_tools import search_tools
from sac_analysis.report.targets.servers import server_draft
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict


def write(verdict: Verdict) -> Draft:
    table = verdict.table[verdict.table["server"] != ""]
    configs: dict[str, dict[str, Any]] = {server: {} for server in table["server"]}
    for tool in table[table["verdict"] != "keep"].itertuples():
        hidden = tool.verdict == "drop"
        configs[tool.server][tool.name] = {"enabled": False} if hidden else {"defer_loading": True}
    toolsets = [
        {"type": "mcp_toolset", "mcp_server_name": server, "configs": own}
        for server, own in configs.items()
    ]
    search = search_tools(int(table["verdict"].isin(["defer", "unknown"]).sum()))
    return server_draft(verdict, to_json({"tools": search + toolsets}))


TARGET = Target(
    "Anthropic API, MCP connector",
    "sac-anthropic-mcp.json",
    "json",
    "Merge each `configs` into the toolset of that server in `tools`, and add the search tool if "
    "there is one. Keep your `mcp_servers`, and whatever you have already switched off.",
    write,
)
