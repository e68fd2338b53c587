"""Deny rules for Claude Code. An allow rule would hide nothing, and skip the user's consent."""

import re

from sac_analysis.definitions import cleaned
from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.servers import dropped_on_servers, server_draft
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import listing

_ONE_TOOL = re.compile(r"mcp__.+__.+")  # without the last part, a rule denies a whole server


def write(verdict: Verdict) -> Draft:
    table = verdict.table
    spellings = table[["id", "server", "name", "logged_name"]].itertuples(index=False)
    names = {tool: _client_name(*spelling) for tool, *spelling in spellings}
    in_use = {names[tool] for tool in verdict.ids("keep", "defer", "unknown")}
    dropped = dropped_on_servers(verdict)["id"]
    rules = dict.fromkeys(names[tool] for tool in dropped if names[tool] not in in_use)
    clashing = [tool for tool in dropped if names[tool] in in_use]
    note = (
        f"No rule is written for {listing(clashing)}: as Claude Code spells names, it would also "
        "deny a tool that stays."
    )
    text = to_json({"permissions": {"deny": list(rules)}})
    return server_draft(verdict, text, [note] if clashing else [], clashing)


def _client_name(server: str, name: str, logged: str) -> str:
    """The client's own cleaning, which also leaves no glob or parenthesis in a rule."""
    whole = logged if _ONE_TOOL.fullmatch(logged) else f"mcp__{server}__{name}" if server else name
    return cleaned(whole)


TARGET = Target(
    "Claude Code",
    "sac-claude-code.json",
    "json",
    "Add these rules to `permissions.deny` in `.claude/settings.json`, or in "
    "`~/.claude/settings.json` for every project. Keep the rules that are there.",
    write,
)
