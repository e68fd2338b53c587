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


@dataclass(frozen=True, eq=False)
class OffCatalog:
    table: pd.DataFrame  # id, calls, failed, nearest; busiest first
    namesakes: dict[int, str]  # a never-called tool -> an off-catalog id with its name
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
    return OffCatalog(table, _namesakes(usage, named), len(tasks) / max(active, 1))


def _spellings(server: str, name: str) -> set[str]:
    """A name without case or punctuation, with and without whatever qualifies it."""
    forms = (name, _QUALIFIER.sub("", name), server + name)
    return {_PUNCTUATION.sub("", form).casefold() or form for form in forms}


def _namesakes(usage: Usage, named: pd.DataFrame) -> dict[int, str]:
    seen = {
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
