"""The verdict by MCP server, for clients that filter each server's tools by their raw names."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from sac_analysis.report.targets.target import Draft
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import count, listing


def by_server(tools: pd.DataFrame) -> dict[str, list[str]]:
    """The raw names of these rows of a verdict's table, in catalog order."""
    names: dict[str, list[str]] = {}
    for server, name in zip(tools["server"], tools["name"], strict=True):
        names.setdefault(server, []).append(name)
    return names


def dropped_on_servers(verdict: Verdict) -> pd.DataFrame:
    table = verdict.table
    return table[(table["verdict"] == "drop") & (table["server"] != "")]


def server_draft(
    verdict: Verdict, text: str, notes: Sequence[str] = (), spared: Sequence[str] = ()
) -> Draft:
    """Adds what every such client shares: tools without a server, and servers left empty."""
    table, notes = verdict.table, list(notes)
    homeless = table[(table["server"] == "") & (table["verdict"] != "keep")]
    if len(homeless):
        notes.append(
            f"This client names a tool by its server, and the catalog gives none for "
            f"{count(len(homeless), 'tool')}, so no rule covers "
            f"{listing(homeless['id'].tolist())}. Give each entry a `server`, or list them with "
            "`sac catalog`."
        )
    emptied = (table["verdict"] == "drop").groupby(table["server"], sort=False).all()
    in_use = {"", *verdict.off_catalog.working["server"]}
    if idle := [server for server in emptied.index[emptied] if server not in in_use]:
        notes.append(f"Nothing is left on {listing(idle, 10)}, which you can disconnect.")
    return Draft(text, notes, [*spared, *homeless["id"]])
