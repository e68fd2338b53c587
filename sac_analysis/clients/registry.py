"""Every client that SAC knows. A new one is a `Client` in its vendor's file, and a line here."""

from collections.abc import Iterable

from sac_analysis.clients import anthropic, google, mcp, openai
from sac_analysis.clients.client import Transcripts
from sac_analysis.errors import SacError
from sac_analysis.words import code, listing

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
TRANSCRIPTS = [
    *(client.transcripts for client in CLIENTS.values() if client.transcripts),
    # SAC reads these agents' logs, and writes no config for them.
    Transcripts("Qwen Code", ".qwen", ("projects",)),
    Transcripts("Copilot CLI", ".copilot", ("session-state",)),
    Transcripts("Cursor", ".cursor", ("projects/*/agent-transcripts",)),
    Transcripts("OpenClaw", ".openclaw", ("agents/*/sessions",)),
]
_SPELLERS = [client.spell for client in CLIENTS.values() if client.spell]


def client_for(given: str | None, formats: tuple[str, ...]) -> str | None:
    """The user's choice, else the client that wrote a log of these formats."""
    if given is not None and given not in CLIENTS:
        raise SacError(f"{code(given)} is not a client. Choose from {listing(list(CLIENTS), 20)}.")
    logged = formats[0] if len(formats) == 1 else None
    # MCP traffic looks the same whichever client sent it.
    return given or (logged if logged in CLIENTS and logged != "mcp" else None)


def client_spellings(server: str, name: str) -> set[str]:
    """What each client calls a server's tool, after cleaning and shortening."""
    return {spell(server, name) for spell in _SPELLERS}


def gateway_spellings(server: str, name: str) -> set[str]:
    """The ways in which gateways join a server's name to its tool's."""
    return {form.format(server, name) for form in mcp.GATEWAY_SPELLINGS}


def builtin_ids(formats: Iterable[str]) -> list[str]:
    """The built-in tools of the clients that write logs in these formats.

    A call shows by its spelling whether its tool is built in; only uncalled tools need this list.
    """
    clients = (CLIENTS[name] for name in formats if name in CLIENTS)
    return [tool for client in clients for tool in client.builtins.split()]
