"""The commands on data: import, undo, datasets, remove, inspect, sql and catalog."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sac_analysis.cli.options import SOURCE_HELP, Details, Force, Json, Seed, reading, uses
from sac_analysis.cli.printing import print_json, print_rows, print_section, say
from sac_analysis.errors import SacError
from sac_analysis.files import check_destination, write_whole
from sac_analysis.lazy import lazy_imports
from sac_analysis.words import code, count, listing

with lazy_imports(globals()):
    from sac_analysis.bill.prices import spending
    from sac_analysis.logs import sql as queries
    from sac_analysis.logs.catalog.mcp_config import read_servers
    from sac_analysis.logs.catalog.mcp_servers import list_tools
    from sac_analysis.logs.read import read
    from sac_analysis.logs.store.datasets import (
        datasets,
        import_dataset,
        remove_dataset,
        undo_import,
    )
    from sac_analysis.logs.summary import summarize
    from sac_analysis.report.pages.data import data_section, describe_dataset

CONFIG_HELP = "Such as .mcp.json, ~/.claude.json, .vscode/mcp.json or ~/.codex/config.toml."


def import_source(
    name: Annotated[str, Option(help="The dataset to create or add to.", show_default=False)],
    source: Annotated[list[str] | None, Argument(help=SOURCE_HELP, show_default=False)] = None,
    options: dict[str, Any] = uses(reading),
    keep_content: Annotated[
        bool, Option("--keep-content", help="Also save calls' arguments and results.")
    ] = False,
    without: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Take out a tool or a server, or say that an unreadable file holds no calls.",
        ),
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Save SOURCE as a dataset, or add it to the dataset of that name."""
    imported = import_dataset(
        source, name, **options, keep_content=keep_content, without=without or ()
    )
    if as_json:
        print_json(asdict(imported))
        return
    say(imported.sentence, "bold")
    for note in imported.notes:
        say(note, "dim")


def undo(
    name: Annotated[str, Argument(help="A saved dataset.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Put a saved dataset back as it was before its last import."""
    dataset = undo_import(name)
    if as_json:
        print_json({"dataset": asdict(dataset)})
    else:
        size = f"{count(dataset.episodes, 'episode')} and {count(dataset.calls, 'call')}"
        say(f"Undid the last import. {code(name)} has {size} again.")


def list_datasets(as_json: Json = False) -> None:
    """List the saved datasets."""
    if as_json:
        print_json({"datasets": [asdict(dataset) for dataset in datasets()]})
        return
    saved = datasets()
    for dataset in saved:
        say(f"{code(dataset.name)}: {describe_dataset(dataset)}")
    if not saved:
        say(f"No dataset is saved yet. Save one with {code('sac import SOURCE --name NAME')}.")


def remove(
    name: Annotated[str, Argument(help="A saved dataset.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Delete a saved dataset and its results. The files that it came from stay."""
    remove_dataset(name)
    if as_json:
        print_json({"removed": name})
    else:
        say(f"Removed {code(name)}.")


def inspect(
    source: Annotated[list[str], Argument(help=SOURCE_HELP, show_default=False)],
    options: dict[str, Any] = uses(reading),
    seed: Seed = 0,
    as_json: Json = False,
    details: Details = False,
) -> None:
    """Show what was found in SOURCE, what was skipped and what was assumed."""
    log = read(source, **options)
    if as_json:
        print_json(summarize(log).to_dict() | spending(log).to_dict())
        return
    print_section(data_section(log), details)


def sql(
    source: Annotated[list[str], Argument(help=SOURCE_HELP, show_default=False)],
    query: Annotated[str, Argument(help="One SELECT, in DuckDB's SQL.", show_default=False)],
    options: dict[str, Any] = uses(reading),
    as_json: Json = False,
) -> None:
    """Query the views calls, episodes, tools and turns. This only reads."""
    answer = queries.query(source, query, **options)
    if answer.is_cut:
        raise SacError(
            f"The answer has over {queries.MOST_ROWS:,} rows. Add a LIMIT, or open the "
            "dataset's file in DuckDB."
        )
    if as_json:
        print_json(answer.to_dict())
    else:
        print_rows(answer.columns, answer.rows)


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


COMMANDS = {
    "import": import_source,
    "undo": undo,
    "datasets": list_datasets,
    "remove": remove,
    "inspect": inspect,
    "sql": sql,
    "catalog": catalog,
}
