"""``excludeTools`` for each of Gemini CLI's MCP servers. It matches them exactly."""

from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.servers import by_server, dropped_on_servers, server_draft
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import listing


def write(verdict: Verdict) -> Draft:
    dropped = dropped_on_servers(verdict)
    expands = dropped["name"].str.contains("$", regex=False)
    spared = dropped.loc[expands, "id"].tolist()
    note = (
        f"No rule is written for {listing(spared)}: Gemini CLI reads $ in its settings as an "
        "environment variable, which could name another tool."
    )
    servers = {name: {"excludeTools": own} for name, own in by_server(dropped[~expands]).items()}
    return server_draft(verdict, to_json({"mcpServers": servers}), [note] if spared else [], spared)


TARGET = Target(
    "Gemini CLI",
    "sac-gemini.json",
    "json",
    "In `.gemini/settings.json` or `~/.gemini/settings.json`, add each `excludeTools` to the "
    "entry that the server already has, keeping any names that are there.",
    write,
)
