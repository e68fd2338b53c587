"""Which never-called tools are safe to drop, and what holds back each of the others."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.evidence import Grouping, spans_a_week
from sac_analysis.features.usage import Usage
from sac_analysis.verdict.novelty import Exposure, Novelty
from sac_analysis.verdict.off_catalog import OffCatalog


class Doubt(IntEnum):
    """Why a never-called tool is not dropped. Where several hold, the first is its reason."""

    NONE = 0
    UNREADABLE = 1  # a call or a file that could not be read may have been it
    MENTIONED = 2  # named in another call's arguments
    NAMESAKE = 3  # a call under another id has its name
    UNSCANNED = 4  # joined the catalog after the arguments were read
    OFF_CATALOG = 5  # many tasks made off-catalog calls that worked
    SHORT = 6  # on offer to under a week of traffic
    THIN = 7  # the whole log's bound exceeds the risk
    MAYBE_NEW = 8  # its server is idle, and nothing shows that it was on offer
    SELDOM_OFFERED = 9  # the bound from the tasks that saw it exceeds the risk
    NEW_USERS = 10  # users have tools of their own
    NEW_WEEKS = 11  # weeks have


MAY_BE_IN_USE = (
    Doubt.UNREADABLE,
    Doubt.MENTIONED,
    Doubt.NAMESAKE,
    Doubt.UNSCANNED,
    Doubt.OFF_CATALOG,
)


@dataclass(frozen=True, eq=False)
class GroupRisk:
    """What a new user, or a new week, may call: an entry for each tool."""

    share: Floats  # that calls a tool (for an idle server's, a server) which no other group calls
    bound: Floats


@dataclass(frozen=True, eq=False)
class Unused:
    """Each array has an entry for each of the M tools."""

    doubts: Ints  # a bit for each `Doubt` that holds; 0 for called tools
    droppable: Bools
    idle_server: Bools  # its server is named, and none of that server's tools was called
    offered: Floats  # the tasks of a suite, or episodes of traffic, that are known to have seen it
    task_bound: Floats  # the upper limit from tasks
    users: GroupRisk
    weeks: GroupRisk
    tools: Novelty
    servers: Novelty

    @property
    def doubt(self) -> Ints:
        """The first `Doubt` that holds."""
        return np.select([self.has(doubt) for doubt in Doubt], list(Doubt), Doubt.NONE)

    @property
    def risk_needed(self) -> Floats:
        """The least risk at which the evidence would be enough."""
        return np.max([self.task_bound, self.users.bound, self.weeks.bound], axis=0)

    def has(self, *doubts: Doubt) -> Bools:
        """Whether any of these holds."""
        return self.doubts & sum(1 << doubt for doubt in doubts) > 0

    def bound(self, dropped: Bools) -> float:
        """The upper limit on the share of new tasks that would call one of these."""
        return float(self.risk_needed[dropped].max(initial=0))


def judge_unused(
    usage: Usage, off_catalog: OffCatalog, risk: float, offered_throughout: bool, dismissed: bool
) -> Unused:
    """The last three are settings; ``dismissed`` is ``dismiss_off_catalog``."""
    evidence, exposure = usage.evidence, Exposure(usage, offered_throughout)
    tool, server = np.arange(usage.n_tools), pd.factorize(usage.tools["server"])[0]
    busy = np.bincount(server, usage.called & ~usage.builtin) > 0
    idle = ~busy[server] & (usage.tools["server"] != "").to_numpy()

    def for_each_tool(of_servers: Floats, of_tools: Floats, place: Ints) -> Floats:
        # A new server is a new tool too, so the two tests are nested and share one 5% level.
        figures = (np.maximum(figure[0], figure[place]) for figure in (of_servers, of_tools))
        return np.where(idle, *figures)

    def group_risk(grouping: Grouping | None) -> GroupRisk:
        levels = zip(
            exposure.of_groups(grouping, server), exposure.of_groups(grouping, tool), strict=True
        )
        return GroupRisk(*(for_each_tool(a, b, exposure.place) for a, b in levels))

    by_server, server_bounds = exposure.novelty(server)
    by_tool, tool_bounds = exposure.novelty(tool)
    bound = for_each_tool(server_bounds, tool_bounds, exposure.place)
    thin = for_each_tool(server_bounds, tool_bounds, np.zeros_like(tool)) > risk
    users, weeks = group_risk(evidence.new_users), group_risk(evidence.weeks)
    short = np.zeros(len(tool), dtype=bool)
    if evidence.needs_a_week and evidence.time is not None:
        short = evidence.short | ~spans_a_week(exposure.span(evidence.time))[exposure.place]
    holds = {
        Doubt.UNREADABLE: usage.tools["unreadable"].to_numpy(dtype=bool),
        Doubt.MENTIONED: usage.tools["mentioned"].to_numpy(dtype=bool),
        Doubt.NAMESAKE: np.isin(tool, list(off_catalog.namesakes)),
        Doubt.UNSCANNED: usage.tools["unscanned"].to_numpy(dtype=bool),
        Doubt.OFF_CATALOG: np.full(len(tool), off_catalog.task_share > risk and not dismissed),
        Doubt.SHORT: short & (exposure.tasks > 0)[exposure.place],
        Doubt.THIN: thin,
        # Where the log says nothing of offers, a server that is in use vouches for its tools.
        Doubt.MAYBE_NEW: idle & (usage.offers is None and not offered_throughout),
        Doubt.SELDOM_OFFERED: (bound > risk) & ~thin,
        Doubt.NEW_USERS: users.bound > risk,
        Doubt.NEW_WEEKS: weeks.bound > risk,
    }
    never = ~usage.called & ~usage.builtin
    doubts = np.sum([held * (1 << int(doubt)) for doubt, held in holds.items()], axis=0) * never
    return Unused(
        doubts=doubts,
        droppable=never & (doubts == 0),
        idle_server=idle,
        offered=exposure.weight[exposure.place],
        task_bound=bound,
        users=users,
        weeks=weeks,
        tools=by_tool,
        servers=by_server,
    )
