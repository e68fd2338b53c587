"""A log's token usage at list prices, from the table that ships with ``genai-prices``.

Nothing here starts that package's updater, so prices change only with its version.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.logs.log import TOKENS, Log

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

NO_MODEL = "(not stated)"

# For each of TOKENS, the prices that may apply, the most specific first.
_PRICES = (
    ("input_mtok",),
    ("cache_write_5m_mtok", "cache_write_mtok", "input_mtok"),
    ("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
    ("cache_read_mtok", "input_mtok"),
    ("output_mtok",),
)


@dataclass(frozen=True, eq=False)
class Spending:
    models: pd.DataFrame  # model, turns, each of TOKENS, cost (NaN without a price); dearest first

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
    return Spending(models.sort_values("cost", ascending=False).reset_index())


def token_prices(log: Log) -> Floats:
    """(turns, TOKENS) dollars a token, as of each turn's time; NaN if its model has no price."""
    turns = log.turns
    prices = np.full((len(turns), len(TOKENS)), np.nan)
    prompt = turns[list(TOKENS[:-1])].to_numpy().sum(axis=1)
    time = turns["time"].fillna(log.episodes["time"].take(turns["episode"]).set_axis(turns.index))
    # Some prices hold only from a date, or between hours of the day.
    time = time.fillna(datetime.now(UTC)).dt.floor("30min")
    for name, rows in turns.groupby("model").indices.items():
        if model := _model(name):
            codes, moments = pd.factorize(time.iloc[rows])
            found = [model.get_prices(moment) for moment in moments.to_pydatetime()]
            which = np.array([id(price) for price in found])[codes]
            for key, price in {id(price): price for price in found}.items():
                own = rows[which == key]
                prices[own] = _per_token(price, prompt[own])
    return prices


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
