"""The world's tools in one FastMCP server. As a program, its argument is SAC's options as JSON."""

import json
import sys

from fastmcp import FastMCP
from fastmcp.tools import Tool, ToolResult

from sac_analysis.router.integrations.fastmcp import add_sac
from tests.router.integrations.rig import world


class Generated(Tool):
    async def run(self, arguments):
        return ToolResult(f"Ran {self.name}.")


def office_server(**settings):
    """``settings`` has more of a tool's fields, under its name."""
    tools = [
        Generated(
            name=name,
            description=tool["description"],
            parameters=tool["inputSchema"],
            **{"annotations": {"read_only_hint": name.startswith("find")}} | settings.get(name, {}),
        )
        for name, tool in world.TOOLS.items()
    ]
    return FastMCP("office", tools=tools)


if __name__ == "__main__":
    server, options = office_server(), json.loads(sys.argv[1])
    if options.pop("named", False):
        options["conversation"] = lambda context: context.request_context.meta["conversation"]
    add_sac(server, hide=["*"], **options)
    server.run(show_banner=False, log_level="WARNING")
