"""Where the money goes: what each tool's results cost, at list prices.

A result is written to the prompt once, and read again at each later turn of its thread until the
context is compacted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.bill.prices import requests
from sac_analysis.bill.turns import Turns, ends, growth, logged_turns
from sac_analysis.clients.definitions import BYTES_PER_TOKEN
from sac_analysis.features.calls import Calls, first_after, last_until
from sac_analysis.logs.log import TOKENS, Log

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
    carried: Floats  # (E,) dollars for one token at the start of every prompt of an episode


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
        final = pd.Series(calls.step).groupby(calls.thread).transform("max").to_numpy()
        reads, free = final - calls.step + 1.0, np.zeros(len(log.episodes))
        return CallCosts(size / BYTES_PER_TOKEN, reads, zeros, zeros, calls.thread, 0.0, free)
    turns = logged_turns(calls, None)
    last, grown = ends(turns.opens | turns.compacted), growth(turns.prompt, turns.opens)
    reader = first_after(turns.thread, turns.step, calls.thread, calls.step)
    maker = last_until(turns.thread, turns.step, calls.thread, calls.step)
    read = (reader >= 0) & ~turns.compacted[reader]
    tokens = size * _tokens_per_character(turns, grown, reader[read], size[read])
    # Clients cut long results, so those of a step cannot have added more than the prompt grew.
    claimed = np.bincount(reader[read], tokens[read], len(turns.step))
    added = np.minimum(claimed, grown)
    tokens *= np.where(read, (added / np.maximum(claimed, 1e-9))[reader], 1)
    # Clients also clear old results, so those held cannot be more than the rest of the prompt.
    held = pd.Series(added).groupby(last).cumsum().to_numpy() - added
    kept = np.minimum((turns.prompt - grown) / np.maximum(held, 1), 1)
    later, made = np.cumsum(turns.carry * kept), maker >= 0
    price = turns.fresh[reader] + later[last[reader]] - later[reader]
    siblings = np.bincount(maker[made], minlength=len(turns.step))
    repeats = np.ones(len(log.episodes))
    repeats[log.turns["episode"]] = requests(log)
    return CallCosts(
        tokens=tokens,
        reads=(last[reader] - reader + 1.0) * read,
        result=tokens * price * read,
        turn=turns.cost[maker] / np.maximum(siblings[maker], 1) * made,
        context=np.where(made, last[maker], -1 - calls.thread),
        bill=float(turns.cost.sum()),
        carried=np.bincount(turns.episode, turns.prefix, len(log.episodes)) * repeats,
    )


def _tokens_per_character(turns: Turns, grown: Floats, reader: Ints, size: Floats) -> float:
    """By how much the prompt grew after large results; a quarter where there are few."""
    added = np.bincount(reader, size, len(turns))
    large = np.flatnonzero(added >= MEASURABLE)
    if len(large) < FEWEST_MEASURED:
        return 1 / BYTES_PER_TOKEN
    rates = (grown[large] - turns.output[large - 1]) / added[large]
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
