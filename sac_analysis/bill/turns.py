"""The requests that a log's episodes made to a model, and what a token costs in each.

With logged usage, sizes and cache hits are the log's own. Without, each step is a request of an
assumed size, and the cache expires by the gaps between requests.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.bill.prices import Prices, token_prices
from sac_analysis.clients.definitions import BYTES_PER_TOKEN
from sac_analysis.features.calls import Calls
from sac_analysis.logs.log import TOKENS, Log

SYSTEM = 2_000  # tokens of a system prompt
STEP = 500  # tokens that a request, or a step's calls and results, add
CALL = 50  # tokens of a call whose result has a logged size
CACHE_SECONDS = 300
SHRUNK = 0.8  # a prompt under this share of the last one was compacted, whatever the log says
CACHE_BLOCK = 128  # tokens by which a cache may lag behind a conversation
SELDOM = 0.1  # of turns


@dataclass(frozen=True, eq=False)
class Turns:
    """T requests, sorted by conversation and then by time. Prices are of one token."""

    thread: Ints  # its conversation: an episode's main one, or a sub-agent's
    episode: Ints
    step: Ints  # of the calls that it made, or of the next call
    prompt: Floats  # tokens; with logged usage, tool definitions are among them
    unstored: Floats  # those at its end that were neither read from the cache nor written to it
    output: Floats  # tokens
    compacted: Bools  # earlier results left the context just before it
    cost: Floats
    read: Floats  # the price of a cached token
    write: Floats  # of a token that is not cached yet
    generate: Floats  # of an output token
    prefix: Floats  # what a token at the start of the prompt cost here, be it read or written
    carry: Floats  # what a token that joined the conversation earlier cost here
    repeat: Floats  # what that would cost if the request were sent again at once
    fresh: Floats  # what one that joined here cost; a resumed session may find it cached

    def __len__(self) -> int:
        return len(self.thread)

    @cached_property
    def opens(self) -> Bools:
        """Whether it is the first of its conversation."""
        return _opens(self.thread)

    @cached_property
    def first(self) -> Ints:
        """The first turn of its conversation."""
        return np.flatnonzero(self.opens)[np.cumsum(self.opens) - 1]

    @cached_property
    def kept(self) -> Floats:
        """The cost of a token that joins the prompt here and stays until the conversation ends."""
        total = np.cumsum(self.carry)
        return self.write + total[ends(self.opens)] - total


def unsearched(turns: Turns, searches: Bools) -> Turns:
    """As if the turns that only searched had not been made, but at the logged ``cost``.

    The turn after a search becomes one with it, and what the search found leaves later prompts.
    """
    merged = np.roll(searches, 1) & ~turns.opens & ~turns.compacted
    found = pd.Series(growth(turns.prompt, turns.opens) * merged)
    found = found.groupby(np.cumsum(turns.opens | turns.compacted)).cumsum().to_numpy()
    return replace(
        turns,
        prompt=np.maximum(turns.prompt - found, 0),
        unstored=np.maximum(turns.unstored - found, 0),
        prefix=turns.prefix * ~merged,
        carry=turns.carry * ~merged,
    )


def ends(starts: Bools) -> Ints:
    """For each item, the last one before the next start."""
    return (np.append(np.flatnonzero(starts)[1:], len(starts)) - 1)[np.cumsum(starts) - 1]


def growth(prompt: Floats, opens: Bools) -> Floats:
    """The tokens that joined the prompt at each turn."""
    return np.maximum(np.where(opens, prompt, prompt - np.roll(prompt, 1)), 0)


def logged_turns(calls: Calls, prices: Prices | None) -> Turns:
    """The log's turns that used tokens. Without ``prices``, a model with no list price is free."""
    log = calls.log
    tokens, thread = log.turns[list(TOKENS)].to_numpy(dtype=float), calls.threads(log.turns)
    order = np.argsort(thread, kind="stable")
    spent = tokens.any(axis=1)[order]
    rows, marks = order[spent], log.turns["after_compaction"].to_numpy()[order].cumsum()[spent]
    tokens, thread, rates = tokens[rows], thread[rows], turn_prices(log, prices)[rows]
    new, cached = tokens[:, :3].sum(axis=1), tokens[:, 3]
    prompt, opens = new + cached, _opens(thread)
    compacted = ~opens & ((np.diff(marks, prepend=0) > 0) | (prompt < SHRUNK * np.roll(prompt, 1)))
    grown, paid = growth(prompt, opens), (tokens * rates)[:, :3].sum(axis=1)
    write = np.where(new > 0, paid / np.maximum(new, 1), rates[:, 1])
    model = pd.factorize(log.turns["model"])[0][rows]
    caches, follows = _caching(model, tokens, opens)
    read = np.where(caches, rates[:, 3], write)
    repeat = np.where(follows, read, write)
    # The cache holds the start of the prompt, and what joins it too if another run sent that.
    missed = np.minimum(new / np.maximum(grown, 1), 1)
    hit = np.minimum(cached / np.maximum(np.where(opens | compacted, prompt, prompt - grown), 1), 1)
    return Turns(
        thread=thread,
        episode=log.turns["episode"].to_numpy()[rows],
        step=log.turns["step"].to_numpy()[rows],
        prompt=prompt,
        unstored=tokens[:, 0],
        output=tokens[:, 4],
        compacted=compacted,
        cost=(tokens * rates).sum(axis=1),
        read=read,
        write=write,
        generate=rates[:, 4],
        prefix=np.where(cached > 0, read, write),
        carry=hit * repeat + (1 - hit) * write,
        repeat=repeat,
        fresh=missed * write + (1 - missed) * read,
    )


def _caching(model: Ints, tokens: Floats, opens: Bools) -> tuple[Bools, Bools]:
    """Whether each turn's model is used with a cache, and whether that follows the conversation.

    Some agents cache only their tools and system prompt. Then the tokens that are stored, by a read
    or a write, stay within the first prompt however the conversation grows. Where no prompt is
    seen to grow, the sign is that writes are logged, but fewer than the unstored tokens.
    """
    prompt, stored = tokens[:, :4].sum(axis=1), tokens[:, 1:4].sum(axis=1)
    opening = prompt[opens][np.cumsum(opens) - 1]
    grew = ~opens & (np.minimum(np.roll(prompt, 1), prompt) > opening + CACHE_BLOCK)
    chances, reached = np.bincount(model, grew), np.bincount(model, grew & (stored > opening))
    writes = np.bincount(model, tokens[:, 1:3].sum(axis=1))
    few_writes = (writes > 0) & (writes < np.bincount(model, tokens[:, 0]))
    followed = np.where(chances, reached >= SELDOM * chances, ~few_writes)
    return np.bincount(model, stored)[model] > 0, followed[model]


def turn_prices(log: Log, prices: Prices | None) -> Floats:
    """(turns, TOKENS) the price of a token in each of the log's turns."""
    if prices is not None and not prices.logged:
        return np.tile(prices.per_token, (len(log.turns), 1))
    listed = token_prices(log)
    return np.where(np.isnan(listed), 0 if prices is None else prices.per_token, listed)


def assumed_turns(calls: Calls, prices: Prices, idle: Floats, system: float) -> Turns:
    """A turn for each step, and one for the answer.

    Args:
        calls: Those of a log without usage.
        prices: For every turn.
        idle: (E,) seconds from the agent's last request to each episode's first; 0 if unknown.
        system: The tokens with which every conversation starts.
    """
    log = calls.log
    answers = int(calls.step.max(initial=0)) + 1
    threads = np.union1d(calls.thread, np.arange(len(log.episodes)))
    keys = np.append(calls.thread * (answers + 1) + calls.step, threads * (answers + 1) + answers)
    keys, first, turn = np.unique(keys, return_index=True, return_inverse=True)
    (thread, step), made = np.divmod(keys, answers + 1), turn[: len(calls)]
    opens = _opens(thread)
    step = np.where(step == answers, (np.roll(step, 1) + 1) * ~opens, step)
    start = np.flatnonzero(opens)[np.cumsum(opens) - 1]
    episode = np.append(calls.episode, threads)[first][start]
    sizes = np.bincount(made, CALL + calls.size / BYTES_PER_TOKEN, len(keys))
    added = np.where(opens, system + STEP, np.roll(np.where(np.isnan(sizes), STEP, sizes), 1))
    total = np.cumsum(added)
    prompt = total - total[start] + added[start]
    time = np.full(len(keys), np.nan)
    if "time" in log.calls:
        time[made] = seconds(log.calls["time"])
    gap = np.where(opens, idle[episode], np.diff(time, prepend=np.nan))
    _, write, _, read, generate = (np.full(len(keys), price) for price in prices.per_token)
    cached = cached_tokens(prompt, opens, gap, system)
    price = np.where(cached > 0, read, write)
    return Turns(
        thread=thread,
        episode=episode,
        step=step,
        prompt=prompt,
        unstored=np.zeros(len(keys)),
        output=np.zeros(len(keys)),
        compacted=np.zeros(len(keys), dtype=bool),
        cost=read * cached + write * (prompt - cached),
        read=read,
        write=write,
        generate=generate,
        prefix=price,
        carry=price,
        repeat=read,
        fresh=write,
    )


def cached_tokens(
    prompt: Floats,
    opens: Bools,
    gap: Floats,
    system: float,
    lifetime: float | Floats = CACHE_SECONDS,
) -> Floats:
    """What each turn reads from the cache: the last prompt, or the system's, unless that expired.

    Args:
        prompt: (T,) tokens.
        opens: (T,) whether a turn starts a conversation.
        gap: (T,) seconds since the last request; NaN where unknown.
        system: The tokens with which every conversation starts.
        lifetime: Seconds for which the cache keeps a prompt.
    """
    held = np.minimum(np.where(opens, system, np.roll(prompt, 1)), prompt)
    return np.where(gap > lifetime, 0, held)


def seconds(times: pd.Series) -> Floats:
    """Since 1970; NaN where unknown."""
    return ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy(dtype=float)


def _opens(thread: Ints) -> Bools:
    return np.diff(thread, prepend=-2) != 0
