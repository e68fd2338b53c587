"""Where the money goes: what each tool's results cost, and the use of servers, skills and agents.

A result is written to the prompt once, and read again at each later turn of its thread until the
context is compacted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from sac_analysis.arrays import Floats, Ints
from sac_analysis.bill.prices import token_prices
from sac_analysis.clients.definitions import BYTES_PER_TOKEN
from sac_analysis.features.calls import Calls, first_after, last_until
from sac_analysis.features.usage import Usage
from sac_analysis.logs.log import TOKENS, Log

SHRUNK = 0.8  # a prompt under this share of the last one was compacted, whatever the log says
MEASURABLE = 4_000  # characters of results that outweigh whatever else joined the prompt
FEWEST_MEASURED = 10


@dataclass(frozen=True, eq=False)
class CallCosts:
    """Arrays with an entry for each call. Dollars are 0 where there is no price."""

    tokens: Floats  # of its result, estimated
    reads: Floats  # the turns, or without those the steps, whose prompt holds its result
    result: Floats  # dollars for those
    turn: Floats  # its part of the dollars of the turn that made it
    context: Ints  # equal for the calls of one thread between two compactions
    bill: float  # of the whole log
    carried: Floats  # (E,) dollars for one token in every prompt of an episode


@dataclass(frozen=True, eq=False)
class ToolCosts:
    """``table``: tool, calls, tokens (of results), cost (NaN unpriced), share; dearest first.

    The share is of the bill; without prices, of all the tokens of results that the model read.
    """

    table: pd.DataFrame
    bill: float | None


def call_costs(log: Log) -> CallCosts:
    calls = Calls(log)
    size, zeros = np.nan_to_num(calls.size), np.zeros(len(calls))
    if not log.turns[list(TOKENS)].to_numpy().any():
        last = pd.Series(calls.step).groupby(calls.thread).transform("max").to_numpy()
        reads, free = last - calls.step + 1.0, np.zeros(len(log.episodes))
        return CallCosts(size / BYTES_PER_TOKEN, reads, zeros, zeros, calls.thread, 0.0, free)
    turns = _Turns(log, calls)
    reader = first_after(turns.thread, turns.step, calls.thread, calls.step)
    maker = last_until(turns.thread, turns.step, calls.thread, calls.step)
    read = (reader >= 0) & ~turns.compacted[reader]
    tokens = size * turns.tokens_per_character(reader[read], size[read])
    # Clients cut long results, so those of a step cannot have added more than the prompt grew.
    claimed = np.bincount(reader[read], tokens[read], len(turns.step))
    added = np.minimum(claimed, turns.growth)
    tokens *= np.where(read, (added / np.maximum(claimed, 1e-9))[reader], 1)
    # Clients also clear old results, so those held cannot be more than the rest of the prompt.
    held = pd.Series(added).groupby(turns.last).cumsum().to_numpy() - added
    kept = np.minimum((turns.prompt - turns.growth) / np.maximum(held, 1), 1)
    later, made = np.cumsum(turns.carry * kept), maker >= 0
    price = turns.fresh[reader] + later[turns.last[reader]] - later[reader]
    siblings = np.bincount(maker[made], minlength=len(turns.step))
    return CallCosts(
        tokens=tokens,
        reads=(turns.last[reader] - reader + 1.0) * read,
        result=tokens * price * read,
        turn=turns.cost[maker] / np.maximum(siblings[maker], 1) * made,
        context=np.where(made, turns.last[maker], -1 - calls.thread),
        bill=float(turns.cost.sum()),
        carried=np.bincount(turns.episode, turns.carry, len(log.episodes)).astype(float),
    )


class _Turns:
    """The turns that used tokens, in order within each thread."""

    def __init__(self, log: Log, calls: Calls) -> None:
        tokens, thread = log.turns[list(TOKENS)].to_numpy(dtype=float), calls.threads(log.turns)
        order = np.argsort(thread, kind="stable")
        spent = tokens.any(axis=1)[order]
        rows, marks = order[spent], log.turns["after_compaction"].to_numpy()[order].cumsum()[spent]
        tokens, prices = tokens[rows], np.nan_to_num(token_prices(log)[rows])
        self.thread, self.step = thread[rows], log.turns["step"].to_numpy()[rows]
        self.episode, self.cost = log.turns["episode"].to_numpy()[rows], (tokens * prices).sum(1)
        new, cached, self.output = tokens[:, :3].sum(axis=1), tokens[:, 3], tokens[:, 4]
        self.prompt = prompt = new + cached
        before, opens = np.roll(prompt, 1), np.diff(self.thread, prepend=-2) != 0
        self.compacted = ~opens & ((np.diff(marks, prepend=0) > 0) | (prompt < SHRUNK * before))
        starts = opens | self.compacted
        self.last = (np.append(np.flatnonzero(starts)[1:], len(rows)) - 1)[np.cumsum(starts) - 1]
        self.growth = np.maximum(np.where(opens, prompt, prompt - before), 0)
        # Dollars for a token that joins the prompt here, and for one that was there before.
        paid = (tokens * prices)[:, :3].sum(axis=1)
        uncached = np.where(new > 0, paid / np.maximum(new, 1), prices[:, 3])
        # The cache holds the start of the prompt, and what joins it too if another run sent that.
        missed = np.minimum(new / np.maximum(self.growth, 1), 1)
        hit = np.minimum(cached / np.maximum(np.where(starts, prompt, prompt - self.growth), 1), 1)
        self.fresh = missed * uncached + (1 - missed) * prices[:, 3]
        self.carry = hit * prices[:, 3] + (1 - hit) * uncached

    def tokens_per_character(self, reader: Ints, size: Floats) -> float:
        """By how much the prompt grew after large results; a quarter where there are few."""
        added = np.bincount(reader, size, len(self.step))
        large = np.flatnonzero(added >= MEASURABLE)
        if len(large) < FEWEST_MEASURED:
            return 1 / BYTES_PER_TOKEN
        rates = (self.growth[large] - self.output[large - 1]) / added[large]
        return float(np.clip(np.median(rates), 1 / 8, 1))


def tool_costs(log: Log, costs: CallCosts) -> ToolCosts:
    tool, n_tools = log.calls["tool"].to_numpy(), len(log.tools)
    amount = np.bincount(tool, costs.result if costs.bill else costs.tokens * costs.reads, n_tools)
    table = pd.DataFrame(
        {
            "tool": log.tools["id"],
            "calls": np.bincount(tool, minlength=n_tools),
            "tokens": np.bincount(tool, costs.tokens, n_tools).round().astype(np.int64),
            "cost": amount if costs.bill else np.nan,
            "share": amount / (costs.bill or amount.sum() or 1),
        }
    )
    table = table[table["tokens"] > 0].sort_values("share", ascending=False, ignore_index=True)
    return ToolCosts(table, costs.bill or None)


def use_table(usage: Usage, costs: CallCosts) -> pd.DataFrame:
    """A row for each server, skill and sub-agent that was used or on offer; busiest first.

    Columns: kind, name, offered (episodes; NaN where the log does not say), episodes, calls,
    errors, last_used, and cost: that of its results and of the turns that it took itself.
    """
    log, calls = usage.log, Calls(usage.log)
    server = ("server:" + log.tools["server"]).astype("category").take(calls.tool)
    events = pd.DataFrame(
        {
            "name": server.array,
            "episode": calls.episode,
            "errors": calls.failed,
            "cost": costs.result,
        }
    )
    parts = [events[events["name"] != "server:"], _typed_commands(log)]
    if "invokes" in log.calls:
        own = events.assign(name=log.calls["invokes"], cost=costs.result + _delegated(log, calls))
        parts.append(own[own["name"] != ""])
    table = pd.concat([_totals(log, part) for part in parts]).groupby(level=0)
    table = table.agg(dict.fromkeys(_SUMS, "sum") | {"last_used": "max"})
    offered = _offered(usage)
    table = table.reindex(table.index.union(offered.index)).assign(offered=offered)
    table = table.fillna(dict.fromkeys(_SUMS, 0)).astype(dict.fromkeys(_SUMS[:3], np.int64))
    parted = [name.partition(":") for name in table.index]
    kinds, names = (pd.array([own[at] for own in parted], dtype="str") for at in (0, 2))
    # A skill's text joins the prompt outside its call's result, so its cost is not known.
    priced = np.asarray(kinds != "skill") & bool(costs.bill)
    table = table.assign(kind=kinds, name=names, cost=table["cost"].where(priced))
    columns = ["kind", "name", "offered", *_SUMS[:3], "last_used", "cost"]
    return table.sort_values("calls", ascending=False, kind="stable", ignore_index=True)[columns]


_SUMS = ["episodes", "calls", "errors", "cost"]


def _totals(log: Log, events: pd.DataFrame) -> pd.DataFrame:
    totals = events.groupby("name", observed=True).agg(
        episodes=("episode", "nunique"),
        calls=("episode", "size"),
        errors=("errors", "sum"),
        cost=("cost", "sum"),
        latest=("episode", "max"),
    )
    times = log.episodes["time"].array.take(totals.pop("latest").to_numpy(dtype=np.int64))
    return totals.assign(last_used=times).set_axis(totals.index.astype(str))


def _invocable(log: Log) -> pd.Series:
    """The episodes in which each skill and sub-agent was on offer."""
    if "invocable" not in log.episodes:
        return pd.Series(dtype=float, index=pd.Index([], dtype=str))
    names = pa.chunked_array(pa.array(log.episodes["invocable"])).combine_chunks().flatten()
    return names.to_pandas().value_counts().astype(float)


def _offered(usage: Usage) -> pd.Series:
    server = usage.tools["server"]
    episodes = usage.offered_share * usage.n_episodes if usage.offers is not None else np.nan
    servers = pd.Series(episodes, server.index).round().groupby("server:" + server).max()
    return pd.concat([servers.drop("server:", errors="ignore"), _invocable(usage.log)])


def _typed_commands(log: Log) -> pd.DataFrame:
    """A user who types /review uses that skill without any call."""
    listed, found = _invocable(log).index, []
    requests = pd.DataFrame({"episode": log.episodes.index, "text": log.episodes["task_text"]})
    for said in (requests, log.messages):
        said = said[said["text"].str.startswith("/")]
        name = "skill:" + said["text"].str.extract(r"^/(\S+)", expand=False)
        found.append(pd.DataFrame({"name": name, "episode": said["episode"]})[name.isin(listed)])
    return pd.concat(found).assign(errors=False, cost=0.0)


def _delegated(log: Log, calls: Calls) -> Floats:
    """For each call, the dollars of the sub-agent's turns that it started.

    A thread goes to the latest call for a sub-agent before it. Calls of one step share evenly.
    """
    turns, amounts = log.turns, np.zeros(len(calls))
    own = (turns["thread"] != "").to_numpy()
    starts = np.flatnonzero(log.calls["invokes"].str.startswith("agent:"))
    if not own.any() or not len(starts):
        return amounts
    cost = np.nansum(token_prices(log) * turns[list(TOKENS)].to_numpy(), axis=1)
    threads = turns.assign(cost=cost)[own].groupby(["episode", "thread"], observed=True)
    threads = threads.agg(step=("step", "min"), cost=("cost", "sum")).reset_index()
    episode, step = calls.episode[starts], calls.step[starts]
    caller = last_until(episode, step, threads["episode"].to_numpy(), threads["step"].to_numpy())
    spent = np.bincount(caller[caller >= 0], threads["cost"][caller >= 0], len(starts))
    amounts[starts] = pd.Series(spent).groupby([episode, step]).transform("mean")
    return amounts
