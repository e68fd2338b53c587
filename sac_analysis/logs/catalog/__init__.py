"""The tools on offer: their definitions, their names, and live MCP servers."""
