"""A cheaper way to load the tools, in the words that the Value page uses too."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from sac_analysis.bill.ways import LARGER, Bill, Ways, loading_of, takes_router
from sac_analysis.bill.workload import routed
from sac_analysis.clients.client import CAN_DEFER
from sac_analysis.features.usage import Usage
from sac_analysis.findings.finding import Action, Finding, examples
from sac_analysis.intervals import Interval
from sac_analysis.words import count, hint, money, number, percent

_NEXT_STEP = {
    "all": "Take `defer_loading` off your tools' definitions.",
    "drop": "Take the config for your client from the Verdict.",
    "search": "Turn on the client's tool search, and let no server load up front.",
    "keep": "Take the config for your client from the Verdict.",
    "cheapest": "Choose the cheapest list on the Value page, then take its config from the Verdict."
    + hint("sac export SOURCE --cheapest --to TARGET"),
    "router": "Take the line of code for your framework from the Router page." + hint("sac router"),
}


def change(ways: Ways) -> str:
    """The recommended way, as an order."""
    tools = ways.priced[ways.advice].tools or 0
    listed = f"Load {count(tools, 'tool')} and let the agent search for the rest"
    return {
        "all": "Load every tool up front",
        "drop": "Drop the unused tools",
        "router": "Use the router",
        "search": "Let the agent search for its tools",
    }.get(ways.advice, listed if tools else "Let the agent search for its tools")


def next_step(ways: Ways) -> str:
    """How to apply the recommended way."""
    advice, client = ways.advice, ways.bill.client
    if advice == "search" and loading_of(client).kind == CAN_DEFER:  # no list has been priced yet
        advice = "cheapest"
    unknown = not client and advice in ("keep", "cheapest")
    return "Your client must have tool search. " * unknown + _NEXT_STEP[advice]


def sources(bill: Bill) -> str:
    """What the sizes in a replay rest on."""
    prompts = "the log's own usage" if bill.work.measured else "assumed sizes of prompts"
    if bill.defined:
        return prompts
    return f"{prompts} and an assumed {bill.work.definition:.0f} tokens a tool"


def if_larger(share: float | None) -> str:
    """A sentence on a `Bill.share_if_larger`; empty where the log has usage."""
    if share is None:
        return ""
    effect = f"{percent(abs(share))} {'less' if share > 0 else 'more'}"
    return f"The log has no token usage: with prompts {LARGER} times as large, that is {effect}."


def share_range(share: float, larger: float | None) -> str:
    """Such as "about 65%"; or without usage, "about 61% to 79%", from a `Bill.share_if_larger`."""
    shares = sorted(max(own, 0) for own in (share, larger) if own is not None)
    return "about " + " to ".join(dict.fromkeys(map(percent, shares)))


def evidence(ways: Ways) -> str:
    """What the recommended way costs beside the logged one."""
    logged, way = ways.priced["logged"], ways.priced[ways.advice]
    before, after, low, high = (
        money(1000 * amount, ways.bill.work.prices.currency)
        for amount in (logged.cost, way.cost, way.saving.low, way.saving.high)
    )
    more = way.searches - logged.searches
    return (
        f"1,000 episodes would cost {after} instead of {before} (a saving of {low} to {high})"
        + f", with {number(round(more, 2))} more turns an episode for searches" * (more >= 0.005)
        + "."
    )


def loading(usage: Usage, ways: Ways) -> Iterator[Finding]:
    """The recommended way, unless that is to change nothing, or a router is in service.

    It is in service if it routed one of the latest tenth of the episodes. Compare measures it.
    """
    if ways.advice == "logged" or routed(usage.log)[usage.n_episodes * 9 // 10 :].any():
        return
    work, share, way = ways.bill.work, ways.share(ways.advice), ways.priced[ways.advice]
    saving = np.array(list(vars(way.saving).values())) * ways.bill.episodes
    cut = share_range(share, way.share_if_larger)
    routable = takes_router(ways.bill.client) and (usage.log.episodes["task_text"] != "").any()
    yield Finding(
        "loading",
        f"Loading the tools another way would cut the bill by {cut}.",
        f"{evidence(ways)} It is priced from {sources(ways.bill)}."
        + " The Value page also prices a router, which may save more." * bool(routable),
        Action(f"{change(ways)}. {next_step(ways)}", undo="Put your earlier config back."),
        Interval(*saving.tolist()),
        "dollar" if work.prices.currency else "money",
        share,
        tools=ways.best_list if ways.advice == "cheapest" else (),
        episodes=examples(usage, work.episodes),
        assumed=ways.bill.assumed,
    )
