"""Calls that name no catalog tool: invented names, or real tools spelt another way."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from rapidfuzz import fuzz, process

from sac_analysis.features.usage import Usage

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
    stray = calls[calls["tool"].to_numpy() >= usage.n_tools]
    worked = stray["error"].to_numpy() != 1
    counts = pd.Series(~worked).groupby(stray["tool"].to_numpy()).agg(["size", "sum"])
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
    tasks = np.unique(usage.task[stray["episode"].to_numpy()[worked]])
    active = len(np.union1d(tasks, usage.tasks_in(usage.counted)))
    working = named.loc[counts["sum"] < counts["size"], ["id", "server", "name"]]
    namesakes = _twins(usage) | _namesakes(usage, named, working)
    return OffCatalog(table, working, namesakes, len(tasks) / max(active, 1))


def _spellings(server: str, name: str) -> set[str]:
    """A name without case or punctuation, with and without whatever qualifies it."""
    forms = (name, _QUALIFIER.sub("", name), server + name)
    return set(map(plain_name, forms))


def plain_name(name: str) -> str:
    """Without case or punctuation."""
    return _PUNCTUATION.sub("", name).casefold() or name


def _endings(name: str) -> set[str]:
    """What may be left without a client's additions: ``mcp_shop_find``, ``find_mcp_shop``."""
    forms = (_PUNCTUATION.split(form) for form in (name, _SERVER_LAST.sub("", name)))
    return {plain_name("".join(words[-n:])) for words in forms for n in range(1, _MOST_WORDS)}


def _twins(usage: Usage) -> dict[int, str]:
    """Tools that are listed twice, where the calls went to the other entry.

    One of the two lacks its server, or is known only from calls that spell the server otherwise.
    """
    tools = usage.tools.loc[~usage.builtin, ["id", "server", "name", "definition"]]
    tools = tools[tools["name"].duplicated(keep=False)]
    called = usage.called[tools.index]
    some = {tool.name: tool.id for tool in tools[called].itertuples()}
    loose = {
        (plain_name(tool.server), tool.name): tool.id
        for tool in tools[called].itertuples()
        if not (tool.server and tool.definition)
    }
    twins = {
        tool.Index: loose.get(("", tool.name)) or loose.get((plain_name(tool.server), tool.name))
        if tool.server
        else some.get(tool.name)
        for tool in tools[~called].itertuples()
    }
    return {tool: twin for tool, twin in twins.items() if twin}


def _namesakes(usage: Usage, named: pd.DataFrame, working: pd.DataFrame) -> dict[int, str]:
    seen = {form: tool.id for tool in working[::-1].itertuples() for form in _endings(tool.name)}
    seen |= {
        spelling: tool.id
        for tool in named[["id", "server", "name"]][::-1].itertuples()
        for spelling in _spellings(tool.server, tool.name)
    }
    if not seen:
        return {}
    return {
        tool.Index: seen[spelling]
        for tool in usage.tools.loc[~usage.called, ["server", "name"]].itertuples()
        for spelling in sorted(_spellings(tool.server, tool.name) & seen.keys())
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
