"""Episodes made ready for the replay: their turns, the tools that each needs, and tools' sizes."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.bill.prices import Prices, requests
from sac_analysis.bill.turns import (
    SYSTEM,
    Turns,
    assumed_turns,
    growth,
    logged_turns,
    seconds,
    unsearched,
)
from sac_analysis.clients.client import ALREADY_DEFERS, CAN_DEFER, SEARCHES, Loading
from sac_analysis.clients.definitions import BYTES_PER_TOKEN
from sac_analysis.clients.registry import CLIENTS, client_for
from sac_analysis.features.calls import Calls, first_after, last_until
from sac_analysis.features.incidence import indicator
from sac_analysis.features.usage import Usage
from sac_analysis.logs.log import TOKENS, Log

DEFINITION = 200  # tokens of a tool, where the catalog defines none
SMALLEST = 20  # tokens of a definition
FOUND = 5  # tools that a search loads
NEIGHBOURS = 1_000  # tools of the catalog among which similar ones are sought
ANY_API = Loading(CAN_DEFER)  # where no client is known
_JSON_AROUND_A_DESCRIPTION = len('{"name":"","description":""}')
_WORD = re.compile(r"[a-z0-9]+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True, eq=False)
class Workload:
    """n episodes of a log, with M tools. Build it once with `workload`, and replay it often."""

    episodes: Ints  # (n,) rising rows of the log's episodes
    turns: Turns  # without definitions; its ``episode`` is a place among those
    builtin: Bools  # (M,)
    tokens: Floats  # (M,) of a definition; 0 for a built-in, which is part of the prompt
    listed: Floats  # (M,) the tokens that the client still sends of a deferred tool
    deferred: Bools  # (M,) as logged
    need_turn: Ints  # rising: the turn at which a conversation first calls a tool
    need_tool: Ints  # that tool; built-ins are left out
    found: Ints  # (needs, FOUND) what a search for it loads: the tool, and those most like it
    offers: csr_array | None  # as `Usage.offers`; None lets every episode reach every tool
    offer: Ints  # (n,) rows of that
    prices: Prices
    system: float  # the tokens assumed of a system prompt
    definition: float  # and of a tool, where the catalog defines none
    measured: bool  # the turns are logged ones, and not assumed
    first_request: float  # the median tokens in an episode's first prompt, if this client logged it

    def on_offer(self, amounts: Floats) -> Floats:
        """(n, K) each episode's totals of (M, K) amounts, over the tools that it was offered."""
        if self.offers is None:
            return np.broadcast_to(amounts.sum(axis=0), (len(self.episodes), amounts.shape[1]))
        return (self.offers @ amounts)[self.offer]

    def offered(self, episode: Ints, tool: Ints) -> Bools:
        """Whether each of these tools was on offer in its episode."""
        if self.offers is None or not len(tool):
            return np.ones(len(tool), dtype=bool)
        return self.offers[self.offer[episode], tool] > 0


def workload(
    usage: Usage,
    episodes: Ints,
    prices: Prices,
    loading: Loading = ANY_API,
    cache_by_offer: bool = False,
) -> Workload:
    """Some episodes of a log, as the replay needs them.

    Args:
        usage: The whole log.
        episodes: The rows of those to replay. Their logged usage is taken if all have some.
        prices: From `choose_prices`, or ``Prices()`` for the assumed ones.
        loading: What the client puts in a request.
        cache_by_offer: Without usage, only episodes with the same offer share a cached prefix.
    """
    episodes = np.unique(episodes)
    calls = Calls(_by_request(_part(usage.log, episodes)))
    measured = bool(with_usage(calls.log).all())
    if measured:
        turns = logged_turns(calls, prices)
    else:
        turns = assumed_turns(
            calls, prices, _idle(usage, episodes, cache_by_offer), _system(loading)
        )
    maker = last_until(turns.thread, turns.step, calls.thread, calls.step)
    earliest = first_after(turns.thread, turns.step + 1, calls.thread, np.zeros_like(calls.step))
    maker = np.where(maker < 0, earliest, maker)
    loadable = np.append(~usage.builtin, False)[np.minimum(calls.tool, usage.n_tools)]
    needs = np.flatnonzero(loadable & (maker >= 0))
    needs = needs[np.argsort(maker[needs], kind="stable")]
    needs = needs[~pd.Index(calls.thread[needs] * usage.n_tools + calls.tool[needs]).duplicated()]
    rows, offer = np.unique(usage.offer[episodes], return_inverse=True)
    tokens, listed, deferred = sizes_in(usage.tools, loading)
    writer = client_for(None, usage.log.formats)
    is_own = writer is not None and CLIENTS[writer].loading == loading
    if is_own and loading.kind == ALREADY_DEFERS:  # a transcript shows the client's searches
        deferred &= ~_loaded_anyway(calls, needs)[: usage.n_tools]
    opening = np.unique(turns.episode, return_index=True)[1]
    work = Workload(
        episodes=episodes,
        turns=turns,
        builtin=usage.builtin,
        tokens=tokens,
        listed=listed,
        deferred=deferred,
        need_turn=maker[needs],
        need_tool=calls.tool[needs].astype(np.int64),
        found=_found(usage, calls.tool[needs]),
        offers=None if usage.offers is None else usage.offers[rows],
        offer=offer,
        prices=prices,
        system=_system(loading),
        definition=DEFINITION,
        measured=measured,
        first_request=float(np.median(turns.prompt[opening])) * (is_own and measured),
    )
    if not measured:
        return work
    if usage.tools["tokens"].isna().all():
        size = _definition_that_fits(work, float(np.median(turns.prompt[opening])))
        work = replace(work, definition=size, tokens=sizes_in(usage.tools, loading, size)[0])
    if deferred.any():
        made, searching = maker[maker >= 0], _is_search(calls)[maker >= 0]
        searches, others = (np.bincount(made, own, len(turns)) for own in (searching, ~searching))
        work = replace(work, turns=unsearched(turns, (searches > 0) & (others == 0)))
    return replace(work, turns=_without_definitions(work, usage.log))


def _definition_that_fits(work: Workload, prompt: float) -> float:
    """`DEFINITION`, or less where the loaded tools would leave a first prompt no system prompt."""
    loaded = np.median(work.on_offer(1.0 * ~(work.deferred | work.builtin)[:, None]))
    room = max(prompt - SYSTEM, prompt / 2)
    return float(np.clip(room // max(float(loaded), 1), SMALLEST, DEFINITION))


def _by_request(log: Log) -> Log:
    """With an episode's total usage shared evenly among its requests."""
    if (parts := requests(log)).max(initial=1) == 1:
        return log
    rows = np.repeat(np.arange(len(parts)), parts)
    turns = log.turns.take(rows).reset_index(drop=True)
    shares = {name: turns[name] / parts[rows] for name in TOKENS}
    step = turns["step"].mask(parts[rows] > 1, turns.groupby("episode").cumcount())
    return replace(log, turns=turns.assign(step=step, **shares))


def _without_definitions(work: Workload, log: Log) -> Turns:
    """Logged prompts hold the definitions that were loaded, which each way replaces by its own.

    A prompt that is far smaller than they are held none, as with a sub-agent that has other tools.
    One that is a little smaller shows that their sizes are estimated too high. A conversation
    that slowly outgrows them does not come to hold them.
    """
    turns, sizes = work.turns, np.where(work.deferred, work.listed, work.tokens)
    sent = work.on_offer(sizes[:, None])[:, 0]
    if "loaded" in log.episodes:  # A router sent only this share.
        sent = sent * log.episodes["loaded"].take(work.episodes).fillna(1).to_numpy()
    anew = turns.opens | (growth(turns.prompt, turns.opens) >= sent[turns.episode] / 2)
    room = np.minimum(turns.prompt, turns.prompt[anew][np.cumsum(anew) - 1])
    held = np.minimum(room / np.maximum(sent[turns.episode], 1), 1)
    held[held < 0.5] = 0
    sent = sent[turns.episode] * held
    prompt, cost = np.maximum(turns.prompt - sent, 0), turns.cost - sent * turns.prefix
    return replace(turns, prompt=prompt, cost=cost, prefix=turns.prefix * held)


def in_client(work: Workload, tools: pd.DataFrame, loading: Loading) -> Workload:
    """The same episodes in a client that loads ``tools`` in another way."""
    turns, more = work.turns, 0 if work.measured else _system(loading) - work.system
    turns = replace(turns, prompt=turns.prompt + more, cost=turns.cost + more * turns.prefix)
    tokens, listed, deferred = sizes_in(tools, loading, work.definition)
    return replace(work, turns=turns, tokens=tokens, listed=listed, deferred=deferred)


def sizes_in(
    tools: pd.DataFrame, loading: Loading, definition: float = DEFINITION
) -> tuple[Floats, Floats, Bools]:
    """A workload's ``tokens`` and ``listed``, and the tools that this client defers.

    A missing definition counts as the median one, or else as ``definition`` tokens.
    """
    known, loadable = tools["tokens"], ~tools["builtin"].to_numpy(dtype=bool)
    tokens = known.fillna(definition if known.isna().all() else known.median()).to_numpy(
        dtype=float
    )

    def flagged(key: str) -> Bools:
        return tools["definition"].str.contains(f'"{key}": ?true').to_numpy(dtype=bool)

    deferred = np.full(len(tools), loading.kind == ALREADY_DEFERS)
    if loading.kind == CAN_DEFER:
        deferred = flagged("defer_loading")
    elif loading.always_key:
        deferred &= ~flagged(loading.always_key)
    sizes = (tokens + loading.added_tokens, _listed(tools, loading))
    return sizes[0] * loadable, sizes[1] * loadable, deferred & loadable


def _system(loading: Loading) -> float:
    return loading.own_tokens or SYSTEM


def _is_search(calls: Calls) -> Bools:
    return calls.log.tools["name"].isin(SEARCHES).to_numpy()[calls.tool]


def _loaded_anyway(calls: Calls, needs: Ints) -> Bools:
    """For each tool, whether a conversation's first call of it mostly came before any search."""
    searches = np.flatnonzero(_is_search(calls))
    at = (calls.thread[searches], calls.step[searches], calls.thread[needs], calls.step[needs])
    votes = np.where(last_until(*at) < 0, 1, -1)
    return np.bincount(calls.tool[needs], votes, len(calls.log.tools)) > 0


def _listed(tools: pd.DataFrame, loading: Loading) -> Floats:
    if loading.deferred_as == "nothing":
        return np.zeros(len(tools))
    if loading.deferred_as == "name":
        texts, around = tools["id"], len("mcp___\n")  # a line mcp__server__name for server/name
    else:
        texts, around = tools["name"] + tools["description"], _JSON_AROUND_A_DESCRIPTION
    return (texts.str.encode("utf-8").str.len().to_numpy(dtype=float) + around) / BYTES_PER_TOKEN


def routed(log: Log) -> Bools:
    """(E,) whether SAC's router chose the episode's tools, by the label in its record."""
    if "routing" not in log.labels:
        return np.zeros(len(log.episodes), dtype=bool)
    return log.labels["routing"].isin(["routed", "all"]).to_numpy()


def with_usage(log: Log) -> Bools:
    """(E,) whether the log gives the size of one of an episode's prompts."""
    sent = sum(log.turns[name].to_numpy() for name in TOKENS[:-1]) > 0
    return np.bincount(log.turns["episode"].to_numpy()[sent], minlength=len(log.episodes)) > 0


def _part(log: Log, episodes: Ints) -> Log:
    """As `Log.take` for calls and turns, in a time that does not grow with the rest of the log."""

    def own(events: pd.DataFrame) -> pd.DataFrame:
        column = events["episode"].to_numpy()
        wanted = episodes.astype(column.dtype)
        first = np.searchsorted(column, wanted)
        sizes = np.searchsorted(column, wanted, side="right") - first
        rows = np.repeat(first - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        events = events.drop(columns="arguments", errors="ignore").take(rows)
        return events.reset_index(drop=True).assign(episode=np.repeat(range(len(sizes)), sizes))

    chosen = log.episodes[["time"]].take(episodes).reset_index(drop=True)
    return replace(log, calls=own(log.calls), turns=own(log.turns), episodes=chosen)


def _idle(usage: Usage, episodes: Ints, by_offer: bool) -> Floats:
    """Seconds since the last episode with the same prefix started; infinite if there is none.

    A suite's times say nothing of real traffic, so there a prefix stays cached if it recurs.
    """
    times, before = usage.log.episodes["time"], np.maximum(episodes - 1, 0)
    alone = np.zeros(len(episodes), dtype=bool)
    if by_offer and usage.offers is not None:
        rows = pd.Series(np.arange(usage.n_episodes)).groupby(usage.offer).shift()
        before = rows.fillna(rows.index.to_series()).to_numpy(dtype=np.int64)[episodes]
        tasks = pd.Series(usage.task).groupby(usage.offer).transform("nunique")
        alone = tasks.to_numpy()[episodes] == 1
    gap = np.nan_to_num(seconds(times.take(episodes)) - seconds(times.take(before)))
    return np.where(alone, np.inf, 0 if usage.evidence.suite else gap)


def _found(usage: Usage, needed: Ints) -> Ints:
    """(needs, FOUND) in a large catalog, from blocks of the tools that were needed."""
    wanted, place = np.unique(needed, return_inverse=True)
    others = np.setdiff1d(np.flatnonzero(~usage.builtin)[:NEIGHBOURS], wanted)
    pool = np.union1d(wanted, others[: max(NEIGHBOURS - len(wanted), 0)])
    blocks = np.array_split(pool, -(-len(pool) // NEIGHBOURS) or 1)
    found = [own[_similar(usage.tools.iloc[own], np.isin(own, wanted))] for own in blocks]
    return np.concatenate(found)[place]


def _similar(tools: pd.DataFrame, wanted: Bools) -> Ints:
    """(wanted, FOUND) each tool, then those that share the rarest words of its name (IDF)."""
    names = [_words(name) for name in tools["name"].tolist()]
    texts = [own | _words(text) for own, text in zip(names, tools["description"], strict=True)]
    number = {word: at for at, word in enumerate(sorted(set().union(*names)))}

    def matrix(bags: list[set[str]]) -> csr_array:
        pairs = [
            (row, number[word]) for row, bag in enumerate(bags) for word in bag & number.keys()
        ]
        rows, columns = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
        return indicator(rows, columns, (len(bags), len(number)))

    own, bags = np.flatnonzero(wanted), matrix(texts)
    likeness = ((matrix(names)[own] * np.log(len(tools) / bags.sum(axis=0))) @ bags.T).toarray()
    likeness, rows, found = likeness.round(9), np.arange(len(own)), [own]
    while len(found) < FOUND:
        likeness[rows, found[-1]] = -1
        found.append(likeness.argmax(axis=1) if len(own) else own)
    return np.transpose(found)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_CAMEL.sub(" ", text).lower()))
