"""A log's token usage at list prices, from the table that ships with ``genai-prices``.

Nothing here starts that package's updater, so prices change only with its version.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.logs.log import TOKENS, Log, are_totals
from sac_analysis.words import code

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

NO_MODEL = "(not stated)"
MOST_MODELS = 10  # that are looked up for a price
MOST_PARALLEL = 4  # calls in a log's mean request
# Without a time, the table's latest prices apply, at an hour with no off-peak discount. Prices that
# followed the clock would differ between runs, and go stale in saved results.
_LATEST = datetime(2200, 1, 1, 8, tzinfo=UTC)
_WITH_TOTALS = ({"table"}, {"codex"})  # formats; `codex exec` prints one total for a thread

# For each of TOKENS, the prices that may apply, the most specific first.
_PRICES = (
    ("input_mtok",),
    ("cache_write_5m_mtok", "cache_write_mtok", "input_mtok"),
    ("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
    ("cache_read_mtok", "input_mtok"),
    ("output_mtok",),
)


@dataclass(frozen=True)
class Prices:
    """Of a million tokens. The defaults are assumed where a log names no model with a price."""

    input: float = 3.0
    write: float = 3.75  # to the prompt cache
    read: float = 0.3  # from it
    output: float = 15.0
    model: str = ""  # whose list prices these began as
    currency: str = "$"  # "" for the user's own
    logged: bool = False  # a turn that names its model goes by that model's list prices

    @property
    def per_token(self) -> Floats:
        """For each of `TOKENS`."""
        return np.array([self.input, self.write, self.write, self.read, self.output]) / 1e6


def choose_prices(
    log: Log,
    model: str | None = None,
    token_price: float | None = None,
    cached_price: float | None = None,
) -> Prices:
    """The list prices of the log's most used model that has any, unless the user gives others.

    Args:
        log: Its turns, or else its label ``model``, name the models.
        model: Use this model's list prices instead.
        token_price: Of a million input tokens, in any currency. Alone, it is paid in full at
            every turn. Output, and with ``cached_price`` a cache write, keep their ratios to it.
        cached_price: Of a million tokens read from the cache.
    """
    if model and not _model(model):
        raise SacError(
            f"No price is known for {code(model)}. Give the price of its tokens instead."
        )
    prices = Prices()
    for name in [model] if model else _models_by_use(log):
        if found := _model(name):
            rates = _per_token(found.get_prices(_LATEST), np.zeros(1, int))[0] * 1e6
            if rates[0]:
                new, write, _, read, output = rates.round(6).tolist()
                prices = Prices(new, write, read, output, name, logged=not model)
                break
    if token_price is not None:
        scale, flat = token_price / prices.input, cached_price is None
        write = token_price if flat else scale * prices.write
        prices = Prices(token_price, write, token_price, scale * prices.output, prices.model, "")
    return prices if cached_price is None else replace(prices, read=cached_price, logged=False)


def model_labels(log: Log) -> Iterator[pd.Series]:
    """The label that names each episode's model, if there is one."""
    return (values for name, values in log.labels.items() if name.casefold() == "model")


def _models_by_use(log: Log) -> list[str]:
    counts = (values.value_counts() for values in (log.turns["model"], *model_labels(log)))
    return [name for uses in counts for name in uses.index[uses > 0][:MOST_MODELS] if name]


@dataclass(frozen=True, eq=False)
class Spending:
    models: pd.DataFrame  # model, turns, each of TOKENS, cost (NaN without a price); dearest first
    by_episode: Floats  # (E,) dollars, of the models that have a price

    @property
    def usage(self) -> dict[str, int]:
        totals = {name: int(self.models[name].sum()) for name in TOKENS}
        written = totals.pop("cache_write_5m") + totals.pop("cache_write_1h")
        return {"input": totals.pop("input"), "cache_write": written, **totals}

    @property
    def cost_usd(self) -> float | None:
        """Of the models that have a price; None if none has."""
        return float(self.models["cost"].sum()) if self.models["cost"].notna().any() else None

    @property
    def unpriced_models(self) -> list[str]:
        return list(self.models["model"][self.models["cost"].isna()])

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("usage", "cost_usd", "unpriced_models")}


def spending(log: Log) -> Spending:
    """Tokens and money by model. Turns that used no tokens are left out."""
    tokens = log.turns[list(TOKENS)]
    turns = tokens.assign(turns=1, cost=(token_prices(log) * tokens.to_numpy()).sum(axis=1))
    used = tokens.any(axis=1)
    models = turns[used].groupby(log.turns["model"][used].replace("", NO_MODEL)).sum(min_count=1)
    paid = np.bincount(log.turns["episode"], turns["cost"].fillna(0), len(log.episodes))
    return Spending(models.sort_values("cost", ascending=False).reset_index(), paid.astype(float))


def token_prices(log: Log) -> Floats:
    """(turns, TOKENS) dollars a token, as of each turn's time; NaN if its model has no price."""
    turns = log.turns
    prices = np.full((len(turns), len(TOKENS)), np.nan)
    prompt = turns[list(TOKENS[:-1])].to_numpy().sum(axis=1) // requests(log)
    time = turns["time"].fillna(log.episodes["time"].take(turns["episode"]).set_axis(turns.index))
    # Some prices hold only from a date, or between hours of the day.
    time = time.fillna(_LATEST).dt.floor("30min")
    for name, rows in turns.groupby("model").indices.items():
        if model := _model(name):
            codes, moments = pd.factorize(time.iloc[rows])
            found = [model.get_prices(moment) for moment in moments.to_pydatetime()]
            which = np.array([id(price) for price in found])[codes]
            for key, price in {id(price): price for price in found}.items():
                own = rows[which == key]
                prices[own] = _per_token(price, prompt[own])
    return prices


def requests(log: Log) -> Ints:
    """How many requests each turn stands for: one, unless the log gives episodes' totals.

    A total covers a request for each step, and one to answer.
    """
    episode = log.turns["episode"].to_numpy()
    turns = np.bincount(episode, minlength=len(log.episodes))
    if {*log.formats} in _WITH_TOTALS and (turns == 1).any():
        steps = np.zeros(len(log.episodes), dtype=np.int64)
        np.maximum.at(steps, log.calls["episode"].to_numpy(), log.calls["step"].to_numpy() + 1)
        long = (steps > 1) & (turns > 0)
        if are_totals(turns[long], steps[long].sum() > MOST_PARALLEL * turns[long].sum()):
            return np.maximum((steps[episode] + 1) // turns[episode], 1)
    return np.ones(len(episode), dtype=np.int64)


def has_price(model: str) -> bool:
    return _model(model) is not None


@lru_cache(maxsize=1024)
def _model(name: str) -> ModelInfo | None:
    """Gateways and frameworks write ``openai/gpt-4o`` or ``openai:gpt-4o``."""
    from genai_prices.data_snapshot import get_snapshot  # Only a log with turns pays for this.

    provider, *rest = re.split("[/:]", name, maxsplit=1)
    for provider_id, reference in (*((provider, part) for part in rest), (None, name)):
        try:
            return get_snapshot().find_provider_model(reference, None, provider_id, None)[1]
        except LookupError:
            continue
    return None


def _per_token(price: ModelPrice, prompt: Ints) -> Floats:
    """A long prompt moves all of its turn's tokens to a higher tier."""
    from genai_prices.types import TieredPrices

    rates = np.zeros((len(prompt), len(TOKENS)))
    for column, keys in enumerate(_PRICES):
        rate = next((rate for key in keys if (rate := getattr(price, key)) is not None), 0)
        if isinstance(rate, TieredPrices):
            levels = np.array([rate.base, *(tier.price for tier in rate.tiers)], dtype=float)
            rates[:, column] = levels[np.searchsorted([tier.start for tier in rate.tiers], prompt)]
        else:
            rates[:, column] = rate
    return rates / 1e6
