"""Money, against genai-prices' own sums and against ccusage."""

import json
from dataclasses import replace
from datetime import UTC, date, time, timedelta

import numpy as np
import pandas as pd
import pytest
from genai_prices import Usage, calc_price
from genai_prices.types import (
    ConditionalPrice,
    ModelInfo,
    ModelPrice,
    StartDateConstraint,
    TimeOfDateConstraint,
)

from sac_analysis.bill.prices import choose_prices, spending
from sac_analysis.logs.log import TOKENS
from sac_analysis.logs.read import read


def log_with(turns):
    log = read(pd.DataFrame({"episode_id": [1], "tool": "x"}))
    return replace(log, turns=turns.assign(episode=0))


def test_turns_cost_what_the_library_charges_one_by_one():
    rng = np.random.default_rng(0)
    turns = pd.DataFrame(rng.integers(0, 100_000, (60, 5)), columns=TOKENS)
    turns.loc[:11, list(TOKENS[:4])] = [[200_000 + n // 6, 0, 0, 0] for n in range(12)]
    models = [
        "claude-sonnet-4-5",
        "claude-opus-4-6",
        "gpt-4o",
        "o3",
        "gemini-2.5-pro",
        "deepseek-chat",
    ]
    turns["model"] = models * 10
    turns["time"] = pd.date_range("2025-03-01", periods=60, freq="197h", tz="UTC")
    costs = [
        calc_price(
            Usage(
                input_tokens=t.input + t.cache_write_5m + t.cache_write_1h + t.cache_read,
                cache_write_tokens=t.cache_write_5m + t.cache_write_1h,
                cache_write_1h_tokens=t.cache_write_1h,
                cache_read_tokens=t.cache_read,
                output_tokens=t.output,
            ),
            t.model,
            genai_request_timestamp=t.time.to_pydatetime(),
        ).total_price
        for t in turns.itertuples()
    ]
    assert spending(log_with(turns)).cost_usd == pytest.approx(float(sum(costs)), rel=1e-9)


def test_without_a_time_the_latest_full_price_applies_whatever_the_clock_says(monkeypatch):
    announced = date.today() + timedelta(days=2)
    peak = TimeOfDateConstraint(start_time=time(1, tzinfo=UTC), end_time=time(16, tzinfo=UTC))
    for constraint in (StartDateConstraint(announced), peak):
        rates = [(None, 1), (constraint, 2)]
        listed = [ConditionalPrice(when, prices=ModelPrice(input_mtok=x)) for when, x in rates]
        model = ModelInfo("ours", match=None, prices=listed)
        monkeypatch.setattr("sac_analysis.bill.prices._model", {"ours": model}.get)
        turns = pd.DataFrame({"model": ["ours"], **dict.fromkeys(TOKENS, 0), "input": 10**6})
        log = log_with(turns.assign(time=pd.to_datetime([None], utc=True)))
        assert (spending(log).cost_usd, choose_prices(log).input) == pytest.approx((2, 2))


def test_a_model_without_a_price_is_named_and_not_free():
    turns = pd.DataFrame({"model": ["openai/gpt-4o", "our-own", ""], **dict.fromkeys(TOKENS, 0)})
    turns = turns.assign(input=[10**6, 5, 0], time=pd.Timestamp("2025-01-01", tz="UTC"))
    spent = spending(log_with(turns))
    assert (spent.cost_usd, spent.unpriced_models) == (pytest.approx(2.5), ["our-own"])
    assert spending(log_with(turns[1:].reset_index())).cost_usd is None


@pytest.mark.parametrize(("name", "ccusage"), [("entire_cli", 1415.79), ("oh_my_posh", 615.05)])
def test_real_transcripts_give_their_true_totals(shared, sac_command, name, ccusage):
    path = shared / "transcripts" / name
    truth = json.loads(path.with_suffix(".json").read_text())
    sac_command("import", path.with_suffix(".zip"), "--name", name)
    found = json.loads(sac_command("inspect", name, "--json")[1])
    kinds = ("input", "cache_creation_input", "cache_read_input", "output")
    assert list(found["usage"].values()) == [truth["usage"][f"{kind}_tokens"] for kind in kinds]
    assert found["cost_usd"] == pytest.approx(ccusage, rel=0.02)
    assert found["declined_calls"] == truth["of_which_declined"]
    assert found["failed_calls"] + found["declined_calls"] == truth["calls_marked_as_errors"]
