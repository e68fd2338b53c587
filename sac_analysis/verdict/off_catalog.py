"""Calls that name no catalog tool: invented names, or real tools spelt past recognition.

`logs.catalog.names` has matched every spelling that can mean only one tool. What is left may still
be some tool, so this errs the other way: a tool that merely resembles a called name is not dropped.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from rapidfuzz import fuzz, process

from sac_analysis.features.usage import Usage
from sac_analysis.logs.catalog.names import Spellings, folded

MOST_MATCHED = 200  # the busiest names get a nearest real name
_QUALIFIER = re.compile(r".*(?:__|[/.:])(?=.)")
_PUNCTUATION = re.compile(r"[\W_]+")
_SERVER_LAST = re.compile(r"_mcp_.*|\s*[(@].*")
_MOST_WORDS = 12  # in a name that follows a prefix


@dataclass(frozen=True, eq=False)
class OffCatalog:
    table: pd.DataFrame  # id, calls, failed, nearest; busiest first
    working: pd.DataFrame  # id, server, name of those with a call that did not fail
    namesakes: dict[int, str]  # a never-called tool -> a called id that may mean it
    task_share: float  # of tasks with a call, those with an off-catalog call that did not fail


def off_catalog(usage: Usage) -> OffCatalog:
    calls = usage.log.calls
    outside = calls[calls["tool"].to_numpy() >= usage.n_tools]
    worked = outside["error"].to_numpy() != 1
    counts = pd.Series(~worked).groupby(outside["tool"].to_numpy()).agg(["size", "sum"])
    counts = counts.sort_values("size", ascending=False, kind="stable")
    named = usage.log.tools.iloc[counts.index]
    table = pd.DataFrame(
        {
            "id": named["id"].to_numpy(),
            "calls": counts["size"].to_numpy(),
            "failed": counts["sum"].to_numpy(),
            "nearest": _nearest(usage, named),
        }
    )
    tasks = np.unique(usage.task[outside["episode"].to_numpy()[worked]])
    active = len(np.union1d(tasks, usage.tasks_in(usage.counted)))
    working = named.loc[counts["sum"] < counts["size"], ["id", "server", "name"]]
    namesakes = _homonyms(usage) | _twins(usage) | _namesakes(usage, named, working)
    return OffCatalog(table, working, namesakes, len(tasks) / max(active, 1))


def plain_name(name: str) -> str:
    """Without case or punctuation."""
    return _PUNCTUATION.sub("", name).casefold() or name


def _short_forms(name: str) -> set[str]:
    """``store.find`` may be ``find``."""
    return {plain_name(name), plain_name(_QUALIFIER.sub("", name))}


def _endings(name: str) -> set[str]:
    """So may ``store_find`` and ``find_mcp_store``."""
    forms = (_PUNCTUATION.split(form) for form in (name, _SERVER_LAST.sub("", name)))
    return {plain_name("".join(words[-n:])) for words in forms for n in range(1, _MOST_WORDS)}


def _twins(usage: Usage) -> dict[int, str]:
    """Uncalled tools with a called one of the same name, on the same server or where one has none.

    The tool may be listed twice, or a client may have cleaned both names to one.
    """
    tools = usage.tools.loc[~usage.builtin, ["id", "server", "name"]]
    tools = tools.assign(name=tools["name"].map(folded))
    tools = tools[tools["name"].duplicated(keep=False)]
    called: dict[str, dict[str, str]] = {}
    for tool in tools[usage.called[tools.index]].itertuples():
        called.setdefault(tool.name, {})[plain_name(tool.server)] = tool.id
    twins = {}
    for tool in tools[~usage.called[tools.index]].itertuples():
        by_server = called.get(tool.name, {})
        servers = (plain_name(tool.server), "") if tool.server else by_server
        if twin := next(filter(None, map(by_server.get, servers)), None):
            twins[tool.Index] = twin
    return twins


def _homonyms(usage: Usage) -> dict[int, str]:
    """Uncalled tools that would be logged under the same name as a called one was.

    ``git_status`` is the tool of that name, and also a gateway's name for ``status`` of ``git``.
    """
    called = usage.tools[usage.called & ~usage.builtin]
    logged = called["logged_name"].mask(called["server"] == "", called["name"])
    ids = set(called["id"])
    spelt = [*zip(logged, called["id"], strict=True), *usage.log.matched.items()]
    spelt = [(spelling, tool) for spelling, tool in spelt if spelling and tool in ids]
    idle = usage.tools[~usage.called & (usage.tools["server"] != "")]
    if not spelt or idle.empty:
        return {}
    spellings = Spellings(idle)
    return {idle.index[row]: tool for name, tool in spelt for row in spellings.spelt_as(name)}


def _namesakes(usage: Usage, named: pd.DataFrame, working: pd.DataFrame) -> dict[int, str]:
    """Uncalled tools that an off-catalog name may mean. The busiest such name is given."""
    if named.empty:
        return {}
    rarest_first = list(named[["id", "server", "name"]][::-1].itertuples())
    seen = {form: tool.id for tool in working[::-1].itertuples() for form in _endings(tool.name)}
    seen |= {form: tool.id for tool in rarest_first for form in _short_forms(tool.name)}
    resembling = {
        tool: seen[form]
        for tool, name in usage.tools.loc[~usage.called, "name"].items()
        for form in sorted(_short_forms(name) & seen.keys())
    }
    spellings = Spellings(usage.tools)
    return resembling | {
        row: tool.id
        for tool in rarest_first
        for row in spellings.meant_by(tool.server, tool.name)
        if not usage.called[row]
    }


def _nearest(usage: Usage, named: pd.DataFrame) -> list[str]:
    if named.empty or not usage.n_tools:
        return [""] * len(named)
    nearest, real = [], usage.tools["name"].str.casefold().tolist()
    for tool in named.head(MOST_MATCHED).itertuples():
        close = process.extract(tool.name.casefold(), real, scorer=fuzz.ratio, limit=5)
        # Between equally close names, the server decides.
        best = max(close, key=lambda hit: (hit[1], fuzz.ratio(tool.id, usage.ids[hit[2]])))
        nearest.append(usage.ids[best[2]])
    return nearest + [""] * (len(named) - len(nearest))
