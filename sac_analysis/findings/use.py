"""The use and cost of each server, skill and sub-agent."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from sac_analysis.arrays import Floats
from sac_analysis.bill.prices import token_prices
from sac_analysis.bill.results import CallCosts
from sac_analysis.features.calls import Calls, last_until
from sac_analysis.features.usage import Usage
from sac_analysis.logs.log import TOKENS, Log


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
