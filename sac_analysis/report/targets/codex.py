"""``disabled_tools`` for each of Codex's MCP servers. Codex matches them exactly."""

import tomli_w

from sac_analysis.report.targets.servers import by_server, dropped_on_servers, server_draft
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict


def write(verdict: Verdict) -> Draft:
    dropped = by_server(dropped_on_servers(verdict))
    servers = {server: {"disabled_tools": names} for server, names in dropped.items()}
    return server_draft(verdict, tomli_w.dumps({"mcp_servers": servers}))


TARGET = Target(
    "Codex",
    "sac-codex.toml",
    "toml",
    "In `~/.codex/config.toml`, add each `disabled_tools` to the table that the server already "
    "has, keeping any names that are there. Do not paste a second table: Codex would refuse it.",
    write,
)
