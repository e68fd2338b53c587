"""Every client that SAC knows. A new one is a `Client` in its vendor's file, and a line here."""

from collections.abc import Iterable

from sac_analysis.clients import anthropic, google, mcp, openai

CLIENTS = {
    client.name: client
    for client in (
        openai.CHAT,
        openai.RESPONSES,
        openai.HOSTED_MCP,
        anthropic.API,
        anthropic.MCP_CONNECTOR,
        openai.AGENTS_SDK,
        anthropic.CLAUDE_CODE,
        openai.CODEX,
        google.GEMINI_CLI,
        mcp.TOOLS_LIST,
    )
}
MCP_SETTINGS = [*(client.settings for client in CLIENTS.values() if client.settings), mcp.EDITORS]


def builtin_ids(formats: Iterable[str]) -> list[str]:
    """The built-in tools of the clients that write logs in these formats.

    A call shows by its spelling whether its tool is built in; only uncalled tools need this list.
    """
    clients = (CLIENTS[name] for name in formats if name in CLIENTS)
    return [tool for client in clients for tool in client.builtins.split()]
