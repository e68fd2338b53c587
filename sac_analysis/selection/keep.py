"""How far down the order of entry to keep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import Interval
from sac_analysis.selection.coverage import held_out_coverage
from sac_analysis.selection.sweep import Sweep, nearest
from sac_analysis.words import code, count

Basis = Literal["target", "best", "budget", "lambda", "cheapest"]


@dataclass(frozen=True, eq=False)
class KeepSet:
    tools: Ints  # the entrants in order, then pins and built-ins
    pinned: Ints
    size: int  # how many entrants
    allowed: int  # the most that the budget leaves room for
    index: int  # on the path: the first λ by which they have all entered
    lam: float
    basis: Basis  # what set the size; "best" where the target is out of reach and nothing is priced
    target: float
    coverage: Interval  # held out, pins included
    best_coverage: float  # of any fixed list
    tasks: int  # behind those two
    held_out: str  # what their estimates hold out: "task", "user" or "period"


def choose_keep(
    usage: Usage,
    sweep: Sweep,
    target: float = 0.9,
    pins: Sequence[str] = (),
    max_tools: int | None = None,
    max_tokens: int | None = None,
    lam: float | None = None,
    hard_cut: bool = False,
    cheapest: Callable[[Ints, int], int | None] | None = None,
    always_cheapest: bool = False,
) -> KeepSet:
    """The shortest list that reaches the ``target`` coverage, within the budget.

    A ``hard_cut`` drops whatever is not kept, so its list goes as far as the budget allows. For a
    client that can search, ``cheapest(pinned, allowed)`` gives the size that costs least, if one
    does. That is taken where the target is out of reach, or with ``always_cheapest``.
    """
    ranking, pinned = sweep.ranking, matching(usage, pins)
    curve = held_out_coverage(usage, sweep)
    size, basis = _smallest_reaching(curve.by_size, curve.tasks, target)
    # Strangers that no list serves are no reason to serve the known users worse.
    size = max(size, _smallest_reaching(curve.curves[0].by_size, curve.tasks, target)[0])
    allowed = _within_budget(usage, ranking.order, pinned, max_tools, max_tokens)
    if not sweep.folds:
        size = len(ranking.order)
    elif cheapest and (always_cheapest or basis == "best"):
        priced = cheapest(pinned, allowed)
        size, basis = (size, basis) if priced is None else (priced, "cheapest")
    if lam is not None:
        index = nearest(sweep.lambdas, lam)
        size, basis = int(ranking.entered[index]), "lambda"
    if allowed < size or (hard_cut and lam is None):
        size, basis = allowed, "budget"
    if basis != "lambda":
        index = min(int(np.searchsorted(ranking.entered, size)), len(sweep.lambdas) - 1)
    entrants = ranking.order[:size]
    others = np.setdiff1d(np.union1d(pinned, np.flatnonzero(usage.builtin)), entrants)
    curve = held_out_coverage(usage, sweep, pinned) if len(pinned) else curve
    return KeepSet(
        tools=np.concatenate([entrants, others]),
        pinned=pinned,
        size=size,
        allowed=allowed,
        index=index,
        lam=float(sweep.lambdas[index]),
        basis=basis,
        target=target,
        coverage=curve.at(size),
        best_coverage=float(curve.by_size[-1]),
        tasks=curve.tasks,
        held_out=curve.leading.unit,
    )


def matching(usage: Usage, pins: Sequence[str]) -> Ints:
    """Tools whose id, name or logged name is a pin, or else matches it as a glob."""
    found: set[int] = set()
    spellings = usage.tools[["id", "name", "logged_name"]]
    for pin in pins:
        hits = np.flatnonzero(spellings.eq(pin).any(axis=1)).tolist() or [
            tool
            for tool, names in enumerate(spellings.to_numpy())
            if any(name and fnmatchcase(name, pin) for name in names)
        ]
        if not hits:
            raise SacError(
                f"The pin {code(pin)} matches no tool. Pins are ids such as "
                f"{code(usage.ids[0])}, names, or globs with *."
            )
        found.update(hits)
    return np.array(sorted(found), dtype=np.int64)


def definition_tokens(usage: Usage) -> Floats:
    """(M,) estimated tokens; a missing definition counts as the median one. NaN if all are."""
    tokens = usage.tools["tokens"]
    if tokens.isna().all():
        return np.full(usage.n_tools, np.nan)
    return tokens.fillna(tokens.median()).to_numpy(dtype=float)


def _smallest_reaching(by_size: Floats, tasks: int, target: float) -> tuple[int, Basis]:
    best, rounding = by_size[-1], 1e-9
    if best >= target - rounding:
        return int(np.searchsorted(by_size, target - rounding)), "target"
    if best == 0:  # no list covers any unseen task, so the log gives no reason to leave one out
        return len(by_size) - 1, "best"
    close = best - np.sqrt(best * (1 - best) / tasks)
    return int(np.searchsorted(by_size, max(close, rounding))), "best"


def _within_budget(
    usage: Usage, order: Ints, pinned: Ints, max_tools: int | None, max_tokens: int | None
) -> int:
    """The most entrants that fit. Pins are paid for first, and built-ins are free."""
    allowed = len(order)
    for limit, unit in ((max_tools, "tool"), (max_tokens, "token")):
        if limit is None:
            continue
        price = np.ones(usage.n_tools) if unit == "tool" else definition_tokens(usage)
        if np.isnan(price).any():
            raise SacError(
                "A token budget needs tool definitions. Add a catalog, or limit tools instead."
            )
        price = price * ~usage.builtin
        left = limit - price[pinned].sum()
        if left < 0:
            raise SacError(
                f"The pins alone take {count(limit - left, unit)}, over the budget of {limit:,}. "
                "Raise the budget or pin fewer tools."
            )
        price[pinned] = 0
        allowed = min(allowed, int(np.searchsorted(np.cumsum(price[order]), left, side="right")))
    return allowed
