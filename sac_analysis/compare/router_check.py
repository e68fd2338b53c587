"""Does a router still keep its promise on a new log? It needs no outcomes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.compare.check import MOST_BLAMED, Test, Tests, excess
from sac_analysis.errors import Lacks, SacError
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL
from sac_analysis.progress import advance
from sac_analysis.router.integrations.offers import LiveTool, Matcher
from sac_analysis.router.integrations.routing import fingerprint
from sac_analysis.router.router import Router
from sac_analysis.router.tools import Tool
from sac_analysis.words import code

MOST_REPLAYED = 5_000  # episodes; more are sampled
EACH_LEVEL = LEVEL / 2  # Bonferroni's correction
_ROUTED = ["routed", "all"]


@dataclass(frozen=True)
class RouterCheck(Tests):
    missed: Test  # the share of conversations that call a tool which was not loaded for them
    searches: Test  # their mean number of searches
    recorded: bool  # the searches are those that this router's conversations really made
    suite: bool  # means are over tasks, and not over episodes

    @property
    def tests(self) -> dict[str, Test]:
        return {"missed": self.missed, "searches": self.searches}


def check_router(usage: Usage, router: Router, seed: int = 0) -> RouterCheck:
    """Hold a log's misses and searches against the upper ends of ``router.expected``."""
    asked = (usage.log.episodes["task_text"] != "").to_numpy()
    server = router.for_server()
    served = fingerprint(server) in set(usage.log.labels.get("router", ()))
    if served or (not asked.any() and fingerprint(server) == fingerprint(router)):
        router, asked = server, np.ones_like(asked)  # A server sees no requests, and needs none.
    if (promise := router.expected) is None:
        raise SacError("This router was saved before routers made a promise. Fit it again.")
    if usage.evidence.same_users:
        usage = replace(usage, evidence=replace(usage.evidence, user=None))
    if not (asked & usage.counted).any():
        raise Lacks(f"A router is checked on episodes with a {code('task_text')} and a call.")
    rows = np.flatnonzero(asked & usage.counted)  # The promise is for episodes with a call.
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[:MOST_REPLAYED])
    replayed = np.zeros(usage.n_episodes, dtype=bool)
    replayed[rows] = True
    # The replay cannot know which tools an integration always shows, such as handoffs.
    served_well = _recorded(usage, router, "missed", ["shadow", *_ROUTED]) == 0
    searches, misses = _replay(usage, router, rows[~served_well[rows]])
    missed = excess(usage, searches > 0, replayed, promise.missed_high, EACH_LEVEL)
    real = _recorded(usage, router, "searches", _ROUTED)
    routed = asked & ((real > 0) | ((real == 0) & usage.counted))  # also one that found nothing
    if recorded := bool(routed.any()):
        searches, replayed = real, routed
    searched = excess(usage, searches, replayed, promise.searches_high, EACH_LEVEL)
    tasks = pd.DataFrame(misses, columns=["task", "tool"]).drop_duplicates()["tool"].value_counts()
    blamed = {str(tool): int(n) for tool, n in tasks.head(MOST_BLAMED).items()}
    return RouterCheck(replace(missed, tools=blamed), searched, recorded, usage.evidence.suite)


def _recorded(usage: Usage, router: Router, column: str, arms: list[str]) -> Floats:
    """(E,) NaN unless SAC's own record shows that this router had the episode, in these arms."""
    labels, episodes = usage.log.labels, usage.log.episodes
    if column not in episodes or not {"routing", "router"} <= set(labels):
        return np.full(usage.n_episodes, np.nan)
    served = labels["routing"].isin(arms) & (labels["router"] == fingerprint(router))
    return episodes[column].where(served).to_numpy(dtype=float)


def _replay(usage: Usage, router: Router, rows: Ints) -> tuple[Floats, list[tuple[int, str]]]:
    """(E,) the steps at which each episode would have searched; and each miss's task and tool.

    As in the router's promise, a search finds the tools that its step calls, and similar ones.
    """
    router, ids = _with_the_logs_tools(usage, router)

    @cache
    def allowed(offer: int) -> set[str]:
        tools = range(usage.n_tools) if usage.offers is None else usage.offers[[offer]].indices
        return {ids[tool] for tool in tools if tool in ids}

    log, searches, misses = usage.log, np.zeros(usage.n_episodes), []
    events: dict[int, dict[int, tuple[list[str], list[int]]]] = {row: {} for row in rows.tolist()}
    for side, (table, column) in enumerate([(log.messages, "text"), (log.calls, "tool")]):
        own = table.loc[table["episode"].isin(rows), ["episode", "step", column]]
        for episode, step, value in own.itertuples(index=False):
            events[episode].setdefault(step, ([], []))[side].append(value)
    for done, (episode, steps) in enumerate(events.items()):
        advance("Replaying conversations", done, len(events))
        reachable = allowed(0 if usage.offers is None else usage.offer[episode])
        chat = router.conversation(reachable)
        chat.request(log.episodes["task_text"].iat[episode])
        for _, (messages, tools) in sorted(steps.items()):
            for text in messages:
                chat.request(text)
            called = {ids[tool]: tool for tool in tools if ids.get(tool) in reachable}
            lacking = sorted(called.keys() - chat.loaded)
            for key in lacking:
                chat.search(key)
                misses.append((usage.task[episode], usage.ids[called[key]]))
            searches[episode] += bool(lacking)
            chat.called(list(called))
    return searches, misses


def _with_the_logs_tools(usage: Usage, router: Router) -> tuple[Router, dict[int, str]]:
    """The router as it would serve this log's tools, and its id for each but the built-in ones."""
    columns = ["id", "name", "server", "logged_name", "description", "definition"]
    tools = {
        place: Tool(*row)
        for place, row in enumerate(usage.tools[columns].itertuples(index=False))
        if not usage.builtin[place]
    }
    live = {
        p: LiveTool(tool.name, tool.server, tool.description, True) for p, tool in tools.items()
    }
    extended, ids = Matcher(router).match({live[p]: tool.entry for p, tool in tools.items()})
    found = {place: ids[tool] for place, tool in live.items()}
    if not any(key in router.places and usage.called[place] for place, key in found.items()):
        raise SacError(
            "No episode calls a tool that the router knows, so there is nothing to check. Make "
            "sure that both come from the same agent."
        )
    return extended, found
