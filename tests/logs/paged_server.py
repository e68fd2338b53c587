"""A real MCP server that lists its tools two to a page. Arguments: a mode, then tools' names."""

import os
import sys

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server


def build(names, circular=False):
    async def list_tools(context, params):
        start = int(params.cursor) if params and params.cursor else 0
        about = f"Uses {os.environ.get('SHOP_TOKEN')} in {os.environ.get('SHOP_REGION')}"
        schema = {"type": "object", "properties": {"id": {"type": "string"}}}
        page = names[start : start + 2]
        tools = [types.Tool(name=name, description=about, input_schema=schema) for name in page]
        following = str(start + 2) if start + 2 < len(names) else None
        return types.ListToolsResult(tools=tools, next_cursor="0" if circular else following)

    return Server("paged", on_list_tools=list_tools)


async def serve(server):
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


if __name__ == "__main__":
    print("starting with", os.environ.get("SHOP_TOKEN"), file=sys.stderr)
    anyio.run(serve, build(sys.argv[2:], circular=sys.argv[1] == "circular"))
