"""The ``tools`` array of OpenAI's Responses API, with deferral through tool search."""

from sac_analysis.definitions import Entry
from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.anthropic_tools import is_hosted
from sac_analysis.report.targets.functions import Function, array_functions
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict

SEARCH = "tool_search"


def write(verdict: Verdict) -> Draft:
    functions, notes = array_functions(verdict, _is_own, reserved=[SEARCH])
    tools = [_entry(function) for function in functions]
    if any("defer_loading" in tool for tool in tools):
        notes.append("Deferring needs a model that supports tool search.")
        if all(tool["type"] != SEARCH for tool in tools):
            tools.insert(0, {"type": SEARCH})
    return Draft(to_json({"tools": tools}), notes)


def _is_own(entry: Entry) -> bool:
    """Hosted and free-form tools of this API. An MCP entry holds credentials and approvals."""
    is_mcp = str(entry.get("type")).startswith("mcp")
    return "type" in entry and not (is_mcp or "custom" in entry or is_hosted(entry))


def _entry(function: Function) -> Entry:
    entry = function.written("openai-responses")
    can_defer = entry["type"] in ("function", "custom")
    return entry | {"defer_loading": True} if function.deferred and can_defer else entry


TARGET = Target(
    "OpenAI Responses",
    "sac-openai-responses.json",
    "json",
    "Send this as `tools` in each Responses request, in place of your array.",
    write,
)
