"""``sac catalog``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sac_analysis.cli.options import Force, Json
from sac_analysis.errors import SacError
from sac_analysis.words import code, count, listing

CONFIG_HELP = "Such as .mcp.json, ~/.claude.json, .vscode/mcp.json or ~/.codex/config.toml."


def catalog(
    config: Annotated[Path, Argument(metavar="MCP_CONFIG", help=CONFIG_HELP, show_default=False)],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    timeout: Annotated[float, Option(min=0.1, help="Seconds to wait for each server.")] = 30,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """List the tools of the servers in an MCP configuration. This starts their programs."""
    from sac_analysis.cli.printing import print_json, say
    from sac_analysis.files import check_destination, write_whole
    from sac_analysis.logs.mcp_config import read_servers
    from sac_analysis.logs.mcp_servers import list_tools

    servers = read_servers(config)
    if output and output.exists() and output.samefile(config):
        raise SacError(f"{code(output)} is the configuration itself. Choose another name.")
    if output:
        check_destination(output, force)
    for server in servers:
        action = server.action if server.enabled else "switched off, so left out"
        say(f"{code(server.name)}: {action}.", "dim", error=True)
    listings = list_tools([server for server in servers if server.enabled], timeout)
    failed = {found.server.name: found.failure for found in listings if found.failure}
    for found in listings:
        hidden = f", without {found.hidden:,} that the configuration hides" if found.hidden else ""
        outcome = (
            f"failed: {found.failure}"
            if found.failure
            else f"has {count(len(found.tools), 'tool')}"
        )
        say(f"{code(found.server.name)} {outcome}{hidden}.", error=True)
    if not (tools := [tool for found in listings for tool in found.tools]):
        raise SacError(f"No server in {code(config)} listed a tool. Nothing was written.")
    if output:
        write_whole(output, json.dumps({"tools": tools}, indent=1) + "\n", overwrite=force)
        missing = f" It lacks the tools of {listing(list(failed))}." if failed else ""
        say(f"Wrote {count(len(tools), 'tool')} to {code(output)}.{missing}", error=as_json)
    if as_json or not output:
        print_json({"tools": tools} | ({"failed": failed} if as_json else {}))


COMMANDS = {"catalog": catalog}
