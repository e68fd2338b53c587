"""Net utility of each list at the user's prices."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sac_analysis.diagnostics.replay import Replay
from sac_analysis.features.outcome import Prices


@dataclass(frozen=True, eq=False)
class Utility:
    """Per episode. ``lists`` has the rows of `Replay.lists`, and these columns.

    saved (money not spent, which is the gain if no outcome changes); gain (over no cut, if every
    touched episode fails), with gain_low and gain_high; net (utility, on the same assumption).
    """

    lists: pd.DataFrame
    uncut: float  # net utility as logged
    best: int | None  # the row of greatest gain; None where no list beats leaving all tools in
    prices: Prices
    token_price: float  # of a million


def net_utility(replay: Replay, prices: Prices, token_price: float) -> Utility:
    lists = replay.lists
    rates = {"tokens": token_price / 1e6, "calls": prices.call, "seconds": prices.second, "cost": 1}
    saved = sum(rate * lists[name] for name, rate in rates.items())
    margin = sum(rate * lists[f"{name}_margin"] for name, rate in rates.items())
    gain = saved - prices.success * lists["gap"]
    spent = sum(rate * replay.spent[name] for name, rate in rates.items())
    uncut = prices.success * replay.outcome - spent
    # The gap's limits are lopsided where few episodes are touched, so each side is combined apart.
    below = np.hypot(margin, prices.success * (lists["gap_high"] - lists["gap"]))
    above = np.hypot(margin, prices.success * (lists["gap"] - lists["gap_low"]))
    table = pd.DataFrame({"saved": saved, "gain": gain, "net": uncut + gain})
    table = table.assign(gain_low=gain - below, gain_high=gain + above)
    best = int(gain[::-1].idxmax())  # of equal gains, the longest list
    return Utility(table, uncut, best if gain[best] > 0 else None, prices, token_price)
