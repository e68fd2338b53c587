"""What pruning costs: as measured, at the user's prices, and as Theorem 3 bounds it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats
from sac_analysis.bill.replay import Way, replay
from sac_analysis.bill.ways import Bill, Lists, Ways
from sac_analysis.diagnostics.conditions.on_log import Checked
from sac_analysis.diagnostics.value.cuts import Cuts, TaskTotals
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.intervals import Interval
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.profile import HeldOutLoss
from sac_analysis.selection.sweep import Sweep
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import norms

MOST_TASKS = 5_000  # behind the policy gradient


@dataclass(frozen=True)
class Stakes:
    """The prices other than those of tokens."""

    success: float = 1.0  # of one unit of reward
    call: float = 0.0
    second: float = 0.0  # of tool latency


@dataclass(frozen=True, eq=False)
class Utility:
    """Per episode. ``lists`` has the rows of `Cuts.lists`, and these columns.

    with_search and removed (the model's cost, where the other tools are deferred and where they
    are gone); saved (money not spent, which is the gain if no outcome changes); gain (over no cut,
    if every touched episode fails), with gain_low and gain_high; net (utility, in that case).
    """

    lists: pd.DataFrame
    uncut: float  # net utility as logged
    best: int | None  # the row of greatest gain; None if no cut pays, or if ``unprofitable``
    unprofitable: bool  # the best list is empty, or loses money
    stakes: Stakes
    logged: float  # the model's cost as logged
    currency: str  # "$" at list prices, or "" for the user's own


def net_utility(cuts: Cuts, stakes: Stakes, bill: Bill, ranked: Lists) -> Utility:
    """What each list gains if the other tools are removed, with tokens priced by the replay."""
    lists, work = cuts.lists, bill.work
    logged = replay(work, bill.as_logged).cost
    searching = [bill.mean(replay(work, ranked.way(size)).cost) for size in lists["size"]]
    # Without search the cost follows from the list alone, so nothing need be held out.
    kept = (ranked.fixed(size) for size in lists["size"])
    removed = (replay(work, Way(fixed, search=False)).cost for fixed in kept)
    tokens = pd.DataFrame([vars(bill.interval(logged - cost)) for cost in removed])
    # The log's cost column names no currency, so it is never added to dollars.
    rates = {"calls": stakes.call, "seconds": stakes.second, "cost": not work.prices.currency}
    saved = tokens["estimate"] + sum(rate * lists[name] for name, rate in rates.items())
    margin = tokens["high"] - tokens["estimate"]
    margin += sum(rate * lists[f"{name}_margin"] for name, rate in rates.items())
    spent = bill.mean(logged) + sum(rate * cuts.spent[name] for name, rate in rates.items())
    gain, uncut = saved - stakes.success * lists["gap"], stakes.success * cuts.outcome - spent
    # The gap's interval is asymmetric, so each side is combined separately (the MOVER method).
    below = np.hypot(margin, stakes.success * (lists["gap_high"] - lists["gap"]))
    above = np.hypot(margin, stakes.success * (lists["gap"] - lists["gap_low"]))
    table = pd.DataFrame({"saved": saved, "gain": gain, "net": uncut + gain})
    table = table.assign(gain_low=gain - below, gain_high=gain + above)
    table = table.assign(with_search=searching, removed=bill.mean(logged) - tokens["estimate"])
    best = int(gain[::-1].idxmax())  # of equal gains, the longest list
    pays = bool(gain[best] > 0)
    unprofitable = pays and bool(lists["tools"][best] == 0 or uncut + gain[best] < 0 < cuts.outcome)
    chosen = best if pays and not unprofitable else None
    cost, currency = bill.mean(logged), work.prices.currency
    return Utility(table, uncut, chosen, unprofitable, stakes, cost, currency)


@dataclass(frozen=True, eq=False)
class ValueBound:
    """``path`` has a row for each λ: lam, entrants, loss_gap (held-out, over the best λ) with
    loss_gap_low and loss_gap_high, and bound (NaN without outcomes or without curvature).
    """

    path: pd.DataFrame
    index: int  # the keep list's row
    lipschitz: float | None  # L_V there
    curvature: float | None  # μ of the choice model, as searched; None where that is too large
    theoretical_lam: float
    outcome_range: float
    sampled: bool

    @property
    def bound(self) -> float | None:
        bound = float(self.path["bound"][self.index])
        return bound if np.isfinite(bound) else None

    @property
    def says_something(self) -> bool:
        return self.bound is not None and self.bound < self.outcome_range


@dataclass(frozen=True, eq=False)
class Value:
    ways: Ways
    cuts: Cuts
    utility: Utility
    theory: ValueBound

    def summary(self) -> dict[str, Any]:
        cuts, utility = self.cuts, self.utility
        kept, money = cuts.lists.iloc[cuts.chosen], utility.lists.iloc[cuts.chosen]
        best = None
        if utility.best is not None:
            row, ids = cuts.lists.iloc[utility.best], cuts.tools_of(utility.best)
            best = {"tools": len(ids), "lam": row["lam"] if row["on_path"] else None, "ids": ids}
        outcome = {"logged": cuts.outcome, "worst_case": cuts.outcome - kept["gap"]}
        return {
            **self.ways.summary(),
            "tools": int(kept["tools"]),
            "untouched": vars(interval_of(kept, "untouched")),
            "outcome": outcome if cuts.has_outcomes else None,
            "gap": vars(interval_of(kept, "gap")),
            "net_gain": vars(interval_of(money, "gain")),
            "best": best,
            "unprofitable": utility.unprofitable,
            "held_out": cuts.held_out,
            "loss_gap": self.theory.path["loss_gap"][self.theory.index],
            "bound": self.theory.bound,
            "bound_says_something": self.theory.says_something,
        }


def interval_of(row: pd.Series, name: str) -> Interval:
    return Interval(*(float(row[name + part]) for part in ("", "_low", "_high")))


def policy_gradients(design: ChoiceDesign, sweep: Sweep, seed: int) -> Floats | None:
    """L_V at each λ: the largest block norm of the mean of (R − R̄) Σ_t ∇ log π(a_t | x_t).

    The mean is over failed episodes too. None where outcomes are missing or all the same.
    """
    usage = design.usage
    judged = usage.counted & usage.has_outcome
    tasks = usage.draw_tasks(judged, MOST_TASKS, seed)
    judged &= usage.episodes_of(tasks)
    if not len(tasks) or not np.ptp(usage.reward[judged]):
        return None
    advantage = np.where(judged, usage.reward - usage.mean(usage.reward, judged).estimate, 0)
    contexts, parts, total = design.contexts(), [], usage.weights(judged).sum()
    widened = replace(design, fitted=judged | design.fitted)
    # A problem's weights cannot be negative, so each sign gets a problem of its own.
    for sign in (1, -1):
        rows = widened.rows(sign * advantage > 0)
        episode = design.steps.episode[rows]
        weights = (sign * advantage * usage.weights(judged))[episode] * design.steps.count[rows]
        problem = widened.problem(sign * advantage > 0, contexts, train=design.fitted)
        parts.append((replace(problem, weights=weights), sign * weights.sum() / total))
    totals = (
        np.sum([scale * gradient(problem, fit) for problem, scale in parts], axis=0)
        for fit in sweep.ranking.path
    )
    return np.array([norms(total).max() for total in totals])


def loss_gaps(design: ChoiceDesign, loss: HeldOutLoss) -> pd.DataFrame:
    """At each λ, held-out loss over that of the best λ, paired by task."""
    tasks = TaskTotals(design.usage, design.fitted & design.usage.episodes_of(loss.tasks))
    gaps = (loss.by_task - loss.by_task[:, [loss.best]]) * tasks.weights.sum()
    gap, margin = tasks.means(gaps), tasks.margins(gaps)
    return pd.DataFrame(
        {"loss_gap": gap, "loss_gap_low": gap - margin, "loss_gap_high": gap + margin}
    )


def value_bound(
    design: ChoiceDesign,
    sweep: Sweep,
    keep: KeepSet,
    loss: HeldOutLoss,
    lipschitz: Floats | None,
    checked: Checked,
) -> ValueBound:
    """Theorem 3's 16 L_V λ k / μ, beside the gap in held-out loss."""
    searched = checked.own_hessian[0].high if checked.own_hessian else np.nan
    curvature = float(searched) if np.isfinite(searched) else None
    path = loss_gaps(design, loss).assign(
        lam=sweep.lambdas, entrants=sweep.ranking.entered, bound=np.nan
    )
    if lipschitz is not None and curvature:
        path["bound"] = 16 * lipschitz * path["lam"] * path["entrants"] / curvature
    reward = design.usage.reward[design.usage.has_outcome]
    return ValueBound(
        path=path,
        index=keep.index,
        lipschitz=None if lipschitz is None else float(lipschitz[keep.index]),
        curvature=curvature,
        theoretical_lam=checked.noise.lam,
        outcome_range=float(np.ptp(reward)) if len(reward) else 0.0,
        sampled=design.usage.n_tasks > MOST_TASKS,
    )
