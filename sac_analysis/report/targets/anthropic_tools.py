"""The ``tools`` array of Anthropic's Messages API, with deferral through tool search."""

import re

from sac_analysis.definitions import Entry
from sac_analysis.errors import Lacks
from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.functions import Function, array_functions
from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict

SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
MOST_DEFERRED = 10_000


def write(verdict: Verdict) -> Draft:
    functions, notes = array_functions(verdict, is_hosted, reserved=[SEARCH["name"]])
    tools = [_entry(function) for function in functions]
    searches = any(tool.get("type", "").startswith("tool_search_tool") for tool in tools)
    search = search_tools(sum(function.deferred for function in functions))
    return Draft(to_json({"tools": tools if searches else search + tools}), notes)


def is_hosted(entry: Entry) -> bool:
    """Anthropic's own tools have a dated type, such as ``web_search_20250305``."""
    return bool(re.search(r"_\d{8}$|^tool_search_tool", str(entry.get("type"))))


def search_tools(deferred: int) -> list[Entry]:
    """The entry that lets the model find this many deferred tools; none for none."""
    if deferred > MOST_DEFERRED:
        raise Lacks(
            f"Anthropic's API defers at most {MOST_DEFERRED:,} tools, and this verdict defers "
            f"{deferred:,}. Pick tools for each request with the Router instead."
        )
    return [SEARCH] if deferred else []


def _entry(function: Function) -> Entry:
    entry = function.written("anthropic")
    if not function.deferred:
        return entry
    entry.pop("cache_control", None)  # the API refuses it on a deferred tool
    return entry | {"defer_loading": True}


TARGET = Target(
    "Anthropic API",
    "sac-anthropic.json",
    "json",
    "Send this as `tools` in each Messages request, in place of your array.",
    write,
)
