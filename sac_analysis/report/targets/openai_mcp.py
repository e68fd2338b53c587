"""Tool lists for MCP servers that OpenAI's Responses API calls itself."""

import pandas as pd

from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.servers import by_server, dropped_on_servers, server_draft
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict


def write(verdict: Verdict) -> Draft:
    # The catalog may be out of date, so a name outside it that worked is allowed too.
    table = pd.concat([verdict.table, verdict.off_catalog.working.assign(verdict="defer")])
    trimmed = table["server"].isin(dropped_on_servers(verdict)["server"])
    # An emptied server gets no entry, as an empty list might be read as no filter at all.
    tools = [
        {"type": "mcp", "server_label": server, "allowed_tools": names}
        for server, names in by_server(table[trimmed & (table["verdict"] != "drop")]).items()
    ]
    note = (
        "This API has no list of tools to hide, only one of tools to show, so a tool that a server "
        "adds later stays hidden. If you already have such a list, keep only the names in both."
    )
    return server_draft(verdict, to_json({"tools": tools}), [note] if tools else [])


TARGET = Target(
    "OpenAI Responses, hosted MCP",
    "sac-openai-mcp.json",
    "json",
    "Copy each `allowed_tools` into your entry with that `server_label`, and remove the entries "
    "of servers on which nothing is left. Keep your URLs and approval settings.",
    write,
)
