"""The ways of loading tools side by side, and the one to recommend.

Every way is replayed on the same sample of episodes, so its difference from another is paired.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.bill.prices import Prices
from sac_analysis.bill.replay import Way, prefix_tokens, replay
from sac_analysis.bill.workload import ANY_API, Workload, routed, with_usage, workload
from sac_analysis.clients.client import ALREADY_DEFERS, CAN_DEFER, Loading
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.features.evidence import renumbered
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval, Z, clustered_interval

if TYPE_CHECKING:
    from sac_analysis.selection.sweep import Sweep

MOST_EPISODES, MOST_CALLS, FEWEST_EPISODES = 3_000, 50_000, 200  # in the sample
WORTH_CHANGING = 0.05  # of the bill
LARGER = 4  # times the assumed size of prompts, at which advice is checked too
SIZES = 32  # of lists that are tried
# The folds' lists are not the one that is kept, and its length was chosen on these same tasks.
# Plain 95% intervals over tasks therefore cover about 85% of the time. They cover 95% with the
# sample size multiplied by this.
WORTH = 0.4


@dataclass(frozen=True, eq=False)
class Bill:
    """A sample of a log's episodes, ready to be replayed, with the weights and groups of a mean."""

    work: Workload
    weights: Floats
    groups: tuple[Ints, ...]  # tasks; and users and days, where the log has several
    episodes: int  # of which it is a sample
    client: str | None
    defined: bool  # the catalog defines some tool, so that their sizes are not all assumed
    routed: bool  # a router already chose these episodes' tools

    @property
    def as_logged(self) -> Way:
        return Way(~self.work.deferred)

    @property
    def assumed(self) -> bool:
        """Whether the sizes of prompts, or of definitions, are assumed."""
        return not (self.work.measured and self.defined)

    def share_if_larger(self, way: Way, before: Way) -> float | None:
        """Of the bill, that a way saves with prompts `LARGER` times as large; None with usage."""
        if self.work.measured:
            return None
        turns = self.work.turns
        turns = replace(turns, prompt=LARGER * turns.prompt, cost=LARGER * turns.cost)
        new, old = (
            self.mean(replay(replace(self.work, turns=turns), w).cost) for w in (way, before)
        )
        return 1 - new / old if old else 0.0

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def interval(self, values: Floats) -> Interval:
        """The widest of the groupings' intervals for the mean, with `WORTH` applied to tasks."""
        found = [clustered_interval(values, self.weights, group) for group in self.groups]
        mean, (tasks, *others) = found[0].estimate, (own.high - own.estimate for own in found)
        # A rare search skews the mean, so this adds Wilson's shift, z²/2n, of the tasks' range.
        totals, sizes = (np.bincount(self.groups[0], self.weights * v) for v in (values, 1))
        shift = float(Z**2 / (2 * len(sizes)) * np.ptp(totals / sizes))
        half = max([tasks / WORTH**0.5 + shift, *others])
        return Interval(mean, mean - half, mean + half)


def loading_of(client: str | None) -> Loading:
    return CLIENTS[client].loading if client else ANY_API


def takes_router(client: str | None) -> bool:
    return not client or CLIENTS[client].takes_router


def sample_bill(
    usage: Usage, prices: Prices, client: str | None, seed: int, among: Ints | None = None
) -> Bill:
    """The episodes on which ways of loading are priced.

    They ran under an offer that is still made and without a router, where the log has such
    episodes. If most of those have logged usage, the others are left out.

    Args:
        usage: The whole log.
        prices: From `choose_prices`.
        client: One of `CLIENTS`, if it is known.
        seed: Of the sample, where the log is large.
        among: Rows of the only episodes to take.
    """
    chosen = np.full(usage.n_episodes, among is None)
    chosen[[] if among is None else among] = True
    with_router, measured = routed(usage.log), with_usage(usage.log)
    for wanted in (usage.current, ~with_router):
        chosen = chosen & wanted if (chosen & wanted).any() else chosen
    if measured[chosen].mean() >= 0.5:
        chosen &= measured
    rows, calls = np.flatnonzero(chosen), len(usage.log.calls) / usage.n_episodes
    size = int(np.clip(MOST_CALLS / max(calls, 1), FEWEST_EPISODES, MOST_EPISODES))
    rows = np.sort(np.random.default_rng(seed).choice(rows, min(size, len(rows)), replace=False))
    work = workload(usage, rows, prices, loading_of(client), cache_by_offer=True)
    return Bill(
        work=_without_searches(work) if work.measured and work.deferred.any() else work,
        weights=usage.weights(chosen)[rows],
        groups=tuple(renumbered(way.group[rows]) for way in usage.groupings(chosen)),
        episodes=int(chosen.sum()),
        client=client,
        defined=bool(usage.tools["tokens"].notna().any()),
        routed=bool(with_router[rows].all()),
    )


def _without_searches(work: Workload) -> Workload:
    """Logged costs hold the searches for deferred tools, which each way replaces by its own."""
    turns, way = work.turns, Way(~work.deferred)
    own, carried = (np.bincount(turns.episode, part) for part in (turns.cost, turns.prefix))
    logged = own + carried * work.on_offer(prefix_tokens(work, way).T)[:, 0]
    searches = np.divide(replay(work, way).cost - logged, own, np.zeros(len(own)), where=own > 0)
    cost = turns.cost * np.maximum(1 - searches, 0)[turns.episode]
    return replace(work, turns=replace(turns, cost=cost))


@dataclass(frozen=True, eq=False)
class Lists:
    """Fixed lists of any length: the first entrants of the path, as ranked without each task."""

    order: Ints  # on the whole log
    orders: tuple[Ints, ...]  # in each fold
    fold: Ints  # (E,) the one that holds out each episode
    always: Bools  # (M,) pins and built-ins

    def way(self, size: int, search: bool = True, dropped: Bools | None = None) -> Way:
        fixed = np.tile(self.always, (len(self.orders), 1))
        for own, order in zip(fixed, self.orders, strict=True):
            own[order[:size]] = True
        return Way(fixed, search=search, fold=self.fold, dropped=dropped)

    def tools(self, size: int) -> Ints:
        """The list that a user would load."""
        entrants = self.order[:size]
        return np.append(entrants, np.setdiff1d(np.flatnonzero(self.always), entrants))

    def fixed(self, size: int) -> Bools:
        """(M,) the same, as a mask."""
        fixed = self.always.copy()
        fixed[self.order[:size]] = True
        return fixed

    def sizes(self, most: int) -> Ints:
        """Every short length, and ever fewer of the long ones."""
        return np.unique(np.geomspace(10, most + 10, SIZES).round() - 10).astype(np.int64)


def held_out_lists(usage: Usage, sweep: Sweep, pinned: Ints) -> Lists:
    """With a single task, nothing is held out."""
    fold, always = np.zeros(usage.n_tasks, dtype=np.int8), usage.builtin.copy()
    always[pinned] = True
    for number, held_out in enumerate(sweep.folds):
        fold[held_out.tasks] = number
    orders = tuple(held_out.ranking.order for held_out in sweep.folds) or (sweep.ranking.order,)
    return Lists(sweep.ranking.order, orders, fold[usage.task], always)


def cheapest_size(bill: Bill, lists: Lists, most: int) -> int | None:
    """The number of entrants, up to ``most``, whose list costs least with a search for the rest.

    None where tokens are free, so that no list is cheaper than another.
    """
    if not bill.work.prices.input:
        return None
    return int(
        min(lists.sizes(most), key=lambda n: bill.mean(replay(bill.work, lists.way(n)).cost))
    )


@dataclass(frozen=True)
class Priced:
    """One way of loading. Means are for an episode."""

    cost: float
    saving: Interval  # over the way that was logged
    share_if_larger: float | None  # see `Bill.share_if_larger`
    searches: float
    stranded: float  # the share of episodes left without a tool
    tools: int | None  # in the fixed list; None where that depends on the request
    available: bool  # the client can do this


@dataclass(frozen=True, eq=False)
class Ways:
    """``priced`` is by name, the simplest first, and has those of these that differ on the log.

    Attributes:
        priced: "logged"; "all" tools; "drop", as logged without the verdict's drops; "search"
            alone; the "keep" list with search; the "cheapest" list with search; the "router";
            and "keep_only", the keep list without search.
        advice: The name of the way to take; "logged" to change nothing.
        best_list: The ids in the cheapest list.
        bill: What was replayed.
    """

    priced: dict[str, Priced]
    advice: str
    best_list: tuple[str, ...]
    bill: Bill

    def share(self, name: str) -> float:
        """Of the bill as logged, that a way saves."""
        return self.priced[name].saving.estimate / (self.priced["logged"].cost or 1)

    def summary(self) -> dict[str, Any]:
        work = self.bill.work
        return {
            "ways": self.priced,
            "advice": self.advice,
            "best_list": self.best_list,
            "prices": work.prices,
            "usage": "logged" if work.measured else "assumed",
        }


@dataclass(frozen=True, eq=False)
class Choices:
    """The fixed lists to price, by their number of entrants."""

    lists: Lists
    keep: int
    cheapest: int


def compare_ways(
    usage: Usage,
    bill: Bill,
    dropped: Bools,
    choices: Choices | None = None,
    router: tuple[Bill, Way] | None = None,
) -> Ways:
    """Price each way, and recommend one.

    Of the ways that the client can apply and that beat the logged one, that is the simplest which
    none of the later ones beats.

    Args:
        usage: The whole log.
        bill: From `sample_bill`.
        dropped: (M,) the tools that can go.
        choices: Without these, no fixed list is priced.
        router: Its held-out episodes, and what it loaded in them.
    """
    ways = _plain_ways(bill, dropped, choices)
    can = _available(bill, with_lists=bool(choices))
    sizes = {name: int((way.fixed & ~dropped).sum()) for name, way in ways.items()}
    sizes |= {"logged": int(ways["logged"].fixed.sum()), "search": int(usage.builtin.sum())}
    if choices:
        lengths = {"keep": choices.keep, "keep_only": choices.keep, "cheapest": choices.cheapest}
        sizes |= {name: len(choices.lists.tools(size)) for name, size in lengths.items()}
    cost = bill.mean(replay(bill.work, bill.as_logged).cost)
    options = {name: (bill, way) for name, way in ways.items()} | (
        {"router": router} if router else {}
    )
    priced = {
        name: _priced(own, way, cost, sizes.get(name), name in can)
        for name, (own, way) in options.items()
    }
    better = [name for name in options if name in can and _beats(*options[name], ways["logged"])]
    unbeaten = (
        name
        for place, name in enumerate(better, 1)
        if not any(_beats(*options[other], options[name][1]) for other in better[place:])
    )
    advice = next(unbeaten, "logged")
    best = usage.ids[choices.lists.tools(choices.cheapest)] if choices else ()
    return Ways(priced, advice, tuple(best), bill)


def _plain_ways(bill: Bill, dropped: Bools, choices: Choices | None) -> dict[str, Way]:
    work, ways = bill.work, {"logged": bill.as_logged}
    if work.deferred.any():
        ways["all"] = Way(np.ones(len(dropped), dtype=bool), dropped=dropped)
    if dropped.any():
        ways["drop"] = replace(bill.as_logged, dropped=dropped)
    if not (work.deferred | work.builtin).all():
        ways["search"] = Way(work.builtin, dropped=dropped)
    if choices:
        ways["keep"] = choices.lists.way(choices.keep, dropped=dropped)
        if choices.cheapest != choices.keep:
            ways["cheapest"] = choices.lists.way(choices.cheapest, dropped=dropped)
        ways["keep_only"] = choices.lists.way(choices.keep, search=False, dropped=dropped)
    return ways


def _available(bill: Bill, with_lists: bool) -> set[str]:
    """The ways that SAC can give this client. One that can defer has search alone as a list."""
    if bill.routed:
        return {"logged"}
    kind = loading_of(bill.client).kind
    deferring = {"all", "keep", "cheapest" if with_lists else "search"}
    own = {CAN_DEFER: deferring, ALREADY_DEFERS: {"search"}}.get(kind, set())
    return {"logged", "drop", *own, *["router"] * takes_router(bill.client)}


def _priced(bill: Bill, way: Way, cost: float, tools: int | None, available: bool) -> Priced:
    """A router has episodes of its own, so money is scaled to the logged ``cost`` of the others."""
    run, logged = replay(bill.work, way), replay(bill.work, bill.as_logged)
    scale = cost / (bill.mean(logged.cost) or 1)
    return Priced(
        cost=scale * bill.mean(run.cost),
        saving=bill.interval(scale * (logged.cost - run.cost)),
        share_if_larger=bill.share_if_larger(way, bill.as_logged),
        searches=bill.mean(run.searches),
        stranded=bill.mean(run.stranded),
        tools=tools,
        available=available,
    )


def _beats(bill: Bill, way: Way, rival: Way) -> bool:
    """Whether it strands no more episodes, and saves `WORTH_CHANGING` with an interval above 0.

    Without usage, that is its mean at two sizes of prompts, and at neither may it lose as much.
    """
    new, old = replay(bill.work, way), replay(bill.work, rival)
    saving = bill.interval(old.cost - new.cost)
    if not saving.low > 0 or (new.stranded > old.stranded).any():
        return False
    share, larger = saving.estimate / bill.mean(old.cost), bill.share_if_larger(way, rival)
    larger = share if larger is None else larger
    return (share + larger) / 2 >= WORTH_CHANGING and larger > -WORTH_CHANGING


def definition_costs(usage: Usage, bill: Bill) -> pd.DataFrame:
    """What each tool's place in the prefix costs an episode, as logged; dearest first.

    Columns: tool, tokens, cost, and share (of the bill).
    """
    work, turns = bill.work, bill.work.turns
    carried = np.bincount(turns.episode, turns.prefix) * bill.weights / bill.weights.sum()
    if work.offers is not None:
        carried = np.bincount(work.offer, carried) @ work.offers
    tokens = prefix_tokens(work, bill.as_logged)[0]
    cost = tokens * (carried.sum() if work.offers is None else carried)
    share = cost / (bill.mean(replay(work, bill.as_logged).cost) or 1)
    table = pd.DataFrame({"tool": usage.ids, "tokens": tokens, "cost": cost, "share": share})
    return table[cost > 0].sort_values("cost", ascending=False, kind="stable", ignore_index=True)
