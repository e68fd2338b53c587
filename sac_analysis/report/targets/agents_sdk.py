"""Static tool filters for the OpenAI Agents SDK."""

from sac_analysis.report.targets.servers import by_server
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict

_MODULE = '''"""Hides the tools that the agent does without. Written by SAC."""

from agents.mcp import create_static_tool_filter

BLOCKED = {{{entries}}}
TOOL_FILTERS = {{
    server: create_static_tool_filter(blocked_tool_names=names) for server, names in BLOCKED.items()
}}
'''


def write(verdict: Verdict) -> Draft:
    blocked = by_server(verdict.table[verdict.table["verdict"] == "drop"])
    lines = []
    for server, names in blocked.items():
        lines += [f"    {server!r}: [", *(f"        {name!r}," for name in names), "    ],"]
    note = (
        "Tools that have no server in the catalog are under the key `''`. Give that filter to "
        "their server, or leave them out of the agent's `tools` if they are functions."
    )
    entries = "\n".join(["", *lines, ""]) if lines else ""
    return Draft(_MODULE.format(entries=entries), [note] if "" in blocked else [])


TARGET = Target(
    "OpenAI Agents SDK",
    "sac_tool_filters.py",
    "python",
    "Save this beside your agent, and pass `tool_filter=TOOL_FILTERS.get(name)` to each MCP "
    "server. If a server already has a filter, add its `BLOCKED` names to that instead.",
    write,
)
