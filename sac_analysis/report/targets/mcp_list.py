"""What each MCP server should answer to ``tools/list``."""

import re

from sac_analysis.definitions import Entry
from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.functions import staying
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import listing

_ADVISED_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_HEAD = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def write(verdict: Verdict) -> Draft:
    functions, notes = staying(verdict)
    servers = verdict.table.loc[~verdict.table["builtin"], "server"]
    tools: dict[str, list[Entry]] = {server: [] for server in servers}
    for function in functions:
        tools.setdefault(function.server, []).append(function.written("mcp"))
    if odd := [f.id for f in functions if not _ADVISED_NAME.fullmatch(f.name)]:
        notes.append(
            f"MCP advises against a name like that of {listing(odd)}. It is kept as it is, since "
            "the server knows it by no other."
        )
    results = {server: {**_HEAD, "tools": own} for server, own in tools.items()}
    if len(results) == 1:
        return Draft(to_json(*results.values()), notes)
    return Draft(to_json(results), [*notes, "Each server's result is under that server's name."])


TARGET = Target(
    "MCP tools/list",
    "sac-tools-list.json",
    "json",
    "Have your MCP server, or a gateway in front of it, answer `tools/list` with this result.",
    write,
)
