"""Which whole servers matter, and which tools pay off together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.incidence import indicator, largest_first, row_of_entries
from sac_analysis.features.outcome import OutcomeDesign
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval
from sac_analysis.lazy import lazy_imports
from sac_analysis.selection.keep import KeepSet, choose_keep, definition_tokens
from sac_analysis.selection.noise import relaxed
from sac_analysis.selection.outcome import fit_servers
from sac_analysis.selection.pair_tests import Interaction, Pair, where_both_vary
from sac_analysis.selection.resample import each
from sac_analysis.selection.sweep import Fold, Ranking, Sweep, rank
from sac_analysis.solver.evaluate import profile_out
from sac_analysis.solver.path import fit_path, lambda_grid, lambda_max
from sac_analysis.words import code

with lazy_imports(globals()):
    from sac_analysis.selection.pairs import LEAST_IN_CELL, fit_pairs

MOST_TASKS = 10_000  # in one fit; coverage is still taken over every held-out task
POINTS, RATIO = 20, 0.005
NO_SERVER = "(no server)"


@dataclass(frozen=True, eq=False)
class Grouping:
    names: np.ndarray  # (G,) of the servers
    server: Ints  # (M,) each tool's; G for the client's own tools


@dataclass(frozen=True, eq=False)
class ServerRanking:
    """``table`` has a row a server, by role and then by share.

    server, role ("needed", "occasional" or "idle"), share (of good episodes that call it),
    tools, called (how many of its tools), tokens (NaN without definitions).
    """

    table: pd.DataFrame
    keep: KeepSet  # of servers
    sampled: bool

    def with_role(self, role: str) -> list[str]:
        return list(self.table.loc[self.table["role"] == role, "server"])

    def summary(self) -> dict[str, Any]:
        roles = {role: self.with_role(role) for role in ("needed", "idle")}
        return {**roles, "servers": len(self.table), "coverage": self.keep.coverage}


@dataclass(frozen=True)
class ServerEffect:
    server: str
    tools: dict[str, float]  # by id, the difference in reward that goes with a call; largest first


@dataclass(frozen=True)
class ServerOutcomes:
    effects: tuple[ServerEffect, ...]  # of the servers that entered
    comparison: str


def group_tools(usage: Usage) -> Grouping:
    named = usage.tools["server"].replace("", NO_SERVER).where(~usage.builtin)
    server, names = pd.factorize(named)
    if set(names) <= {NO_SERVER}:
        raise Lacks(
            "The log does not say which server each tool is on. With a server column, or servers "
            "in the catalog, this would show which whole servers the agent needs."
        )
    if len(names) == 1:
        raise Lacks(f"All tools are on one server, {code(names[0])}, so there are none to compare.")
    return Grouping(np.asarray(names, dtype=object), np.where(server < 0, len(names), server))


def sweep_servers(design: ChoiceDesign, groups: Grouping, tools: Sweep, seed: int) -> Sweep:
    """The order in which servers enter the choice model, on the whole log and the same folds."""
    held_out = [np.empty(0, np.int64), *(fold.tasks for fold in tools.folds)]
    whole, *folds = each(partial(_fit_fold, design, groups), held_out, seed, "Ranking servers")
    return Sweep(whole.ranking, tuple(folds), width=1, simplified=True)


def _fit_fold(
    design: ChoiceDesign, groups: Grouping, held_out: Ints, rng: np.random.Generator
) -> Fold:
    usage = design.usage
    train = design.fitted & ~usage.episodes_of(held_out)
    sample = usage.episodes_of(usage.draw_tasks(train, MOST_TASKS, rng))
    problem = design.problem(sample, contexts=np.ones((usage.n_episodes, 1)))
    grid = lambda_grid(lambda_max(problem, servers=groups.server), POINTS, RATIO)
    ranking = rank(problem, fit_path(problem, grid, servers=groups.server, tolerance=0.01))
    by_frequency = largest_first(_shares(_by_server(usage, groups), train)[:-1])
    order, first = np.unique(groups.server[ranking.order], return_index=True)
    first = first[order < len(groups.names)]
    order = pd.unique(np.append(groups.server[ranking.order[np.sort(first)]], by_frequency))
    entered = np.searchsorted(np.sort(first), ranking.entered)
    return Fold(held_out, Ranking(ranking.path, order, entered), by_frequency)


def rank_servers(usage: Usage, groups: Grouping, sweep: Sweep, target: float) -> ServerRanking:
    """The shortest prefix of the order of entry whose held-out coverage reaches the target."""
    if not len(sweep.ranking.order):
        raise Lacks("Good episodes call only the client's own tools, so no server can be ranked.")
    servers, n = _by_server(usage, groups), len(groups.names)
    keep = choose_keep(servers, sweep, target)
    role = np.where(servers.called, "occasional", "idle").astype(object)
    role[keep.tools] = "needed"
    total = partial(np.bincount, groups.server, minlength=n + 1)
    table = pd.DataFrame(
        {
            "server": servers.ids,
            "role": role,
            "share": _shares(servers, usage.scored),
            "tools": total(),
            "called": total(usage.called).astype(int),
            "tokens": total(definition_tokens(usage)),
        }
    )[:n]
    order = np.lexsort((-table["tools"], -table["share"], role[:n] == "idle", role[:n] != "needed"))
    table = table.iloc[order].reset_index(drop=True)
    return ServerRanking(table, keep, len(usage.tasks_in(usage.scored)) > MOST_TASKS)


def server_outcomes(design: OutcomeDesign, groups: Grouping, seed: int) -> ServerOutcomes:
    fit = relaxed(design.problem, fit_servers(design.problem, groups.server, seed))
    found: dict[int, dict[str, float]] = {}
    for place in np.argsort(-fit.norms, kind="stable"):
        tool = fit.support[place]
        effects = found.setdefault(groups.server[tool], {})
        effects[design.usage.ids[tool]] = float(fit.blocks[place, 0])
    found.pop(len(groups.names), None)
    named = (ServerEffect(groups.names[server], tools) for server, tools in found.items())
    return ServerOutcomes(tuple(named), design.comparison)


def _by_server(usage: Usage, groups: Grouping) -> Usage:
    """The same episodes with servers for tools. The last stands for the client's own tools."""
    n, names = len(groups.names), [*groups.names, ""]
    spellings = dict.fromkeys(("id", "name", "logged_name"), names)
    tools = pd.DataFrame({**spellings, "builtin": np.arange(n + 1) == n})
    calls = (row_of_entries(usage.used), groups.server[usage.used.indices])
    used: csr_array = indicator(*calls, (usage.n_episodes, n + 1))
    return replace(usage, log=replace(usage.log, tools=tools), used=used)


def _shares(usage: Usage, episodes: np.ndarray) -> Floats:
    weights = usage.weights(episodes)
    return weights @ usage.used / weights.sum()


@dataclass(frozen=True)
class Synergy:
    tools: Pair
    ids: tuple[str, str]
    gain: Interval  # the reward with both, beyond the sum of what each adds alone
    p_value: float  # corrected for the number of pairs
    rewards: tuple[float, ...]  # with neither, the first, the second and both, among like runs
    tasks: int  # with such a run that called both

    @property
    def pays_off(self) -> bool:
        """A positive interaction in which calling both is also the best of the four cells.

        Two tools that each ruin a run interact positively too, as a run cannot fail twice.
        """
        return self.gain.estimate > 0 and self.rewards[3] > max(self.rewards[:3])


@dataclass(frozen=True)
class Synergies:
    together: tuple[Synergy, ...]  # largest gain first
    others: tuple[Synergy, ...]  # their effects do not add up, but both is not the best case
    tested: int
    complete: bool
    comparison: str

    @property
    def pairs(self) -> list[Pair]:
        """The tool indices of the pairs that pay off together."""
        return [found.tools for found in self.together]

    def summary(self) -> dict[str, Any]:
        pairs = [{"tools": p.ids, "gain": p.gain, "p_value": p.p_value} for p in self.together]
        return {"together": pairs, "tested": self.tested}


def find_synergies(design: OutcomeDesign, seed: int) -> Synergies:
    fit = fit_pairs(design.problem, seed)
    if not fit.tested:
        raise Lacks(
            f"A pair needs at least {LEAST_IN_CELL} episodes with both tools, with each alone, and "
            "with neither, and no two tools in this log have that."
        )
    found = [_describe(design, interaction) for interaction in fit.interactions]
    found.sort(key=lambda one: -abs(one.gain.estimate))
    together = tuple(one for one in found if one.pays_off)
    others = tuple(one for one in found if not one.pays_off)
    return Synergies(together, others, fit.tested, fit.complete, design.comparison)


def _describe(design: OutcomeDesign, found: Interaction) -> Synergy:
    """The four rewards are adjusted for task and agent, and average to those runs' mean."""
    problem = design.problem.take(where_both_vary(design.problem, [found.tools]).nonzero()[0])
    first, second = problem.used[:, found.tools].toarray().T
    cells = np.eye(4)[(first + 2 * second).astype(int)]
    left = profile_out(problem, np.column_stack([cells[:, 1:], problem.reward]))
    left *= np.sqrt(problem.shares)[:, None]
    rewards = np.append(0, np.linalg.lstsq(left[:, :3], left[:, 3])[0])
    rewards += problem.shares @ (problem.reward - cells @ rewards)
    rewards = np.clip(rewards, problem.reward.min(), problem.reward.max())
    ids = tuple(design.usage.ids[list(found.tools)])
    tasks = len(np.unique(problem.clusters[cells[:, 3] > 0]))
    return Synergy(found.tools, ids, found.gain, found.p_value, tuple(rewards.tolist()), tasks)


@dataclass(frozen=True, eq=False)
class Structure:
    """A part is None where the log lacks what it needs."""

    servers: ServerRanking | None
    server_outcomes: ServerOutcomes | None
    pairs: Synergies | None

    def summary(self) -> dict[str, Any]:
        return {
            "servers": self.servers and self.servers.summary(),
            "server_outcomes": self.server_outcomes and self.server_outcomes.effects,
            "pairs": self.pairs and self.pairs.summary(),
        }
