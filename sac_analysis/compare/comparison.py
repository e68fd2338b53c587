"""Did a change help? Side B against side A: outcomes, other labels, and the tools that moved."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats
from sac_analysis.bill.prices import Prices, has_price, model_labels
from sac_analysis.bill.replay import Way, replay
from sac_analysis.bill.turns import turn_prices
from sac_analysis.bill.workload import routed, with_usage, workload
from sac_analysis.clients.client import SEARCHES
from sac_analysis.compare.contrast import Contrast, paired, share_p_values, unpaired
from sac_analysis.compare.sides import Side, as_suites, mostly_shared
from sac_analysis.errors import SacError
from sac_analysis.features.incidence import indicator
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL
from sac_analysis.logs.log import TOKENS as KINDS
from sac_analysis.selection.keep import definition_tokens
from sac_analysis.words import code

# The sides differ in another label if one value's share differs by this much, at this p-value.
LEAST_GAP, LABEL_LEVEL = 0.1, 0.0027  # three standard errors
MOST_GROUPS = 12  # a label with more values gets no result for each
TOKENS, TOOLS = "Definition tokens on offer", "Tools on offer"
BILLED, REPLAYED, SEARCHED = "Model cost", "Model cost, estimated", "Searches"
MOST_REPLAYED = 20_000  # episodes of a log without usage

Held = Mapping[str, str | None]


@dataclass(frozen=True)
class Mismatch:
    """Another label in which the sides differ."""

    label: str
    value: str  # the one whose shares differ most
    shares: tuple[float, float]
    shared: list[str]  # the values that both sides have


@dataclass(frozen=True, eq=False)
class Comparison:
    names: tuple[str, str]
    paired: bool  # both sides are suites, and mostly ran the same tasks
    suite: bool  # tasks weigh equally on both sides
    same_tasks: bool  # most tasks of the smaller side are on both
    ids_clash: bool  # two logs give the same task ids to different requests
    tasks: int  # compared; where not paired, those of either side
    left_out: int  # tasks that only one side ran, where paired
    outcome: Contrast | None  # None without outcomes on both sides
    is_rate: bool  # every reward is 0 or 1
    costs: dict[str, Contrast]  # what an episode takes, by name
    prices: Prices  # behind the model's cost
    moved: pd.DataFrame  # see `_moved_tools`
    mismatches: list[Mismatch]
    held: dict[str, list[str]]  # labels held alike, and the values that this kept
    groups: dict[str, dict[str, Contrast]]  # the outcome for each value of another label

    @property
    def bill(self) -> Contrast | None:
        """The model's cost for an episode: by logged usage, or else by the replay."""
        return self.costs.get(BILLED) or self.costs.get(REPLAYED)

    @property
    def unfair(self) -> list[Mismatch]:
        """Those that a filter would take out. A label with no value in common is the change."""
        return [mismatch for mismatch in self.mismatches if mismatch.shared]

    @property
    def exceptions(self) -> dict[str, list[str]]:
        """By label, the values that went against the overall result, after Bonferroni."""
        if self.outcome is None or not self.outcome.direction:
            return {}
        opposite, tests = -self.outcome.direction, sum(map(len, self.groups.values()))
        found = {
            label: [
                value
                for value, contrast in groups.items()
                if contrast.direction == opposite and contrast.interval_p_value < LEVEL / tests
            ]
            for label, groups in self.groups.items()
        }
        return {label: values for label, values in found.items() if values}

    def summary(self) -> dict[str, Any]:
        """What ``sac compare --json`` prints."""
        keys = ("a", "b", "gained", "lost", "p_value", "difference", "detectable")
        shown = ("no_difference_shown", "better", "worse")
        finding = shown[self.outcome.direction] if self.outcome else None
        return {
            "sides": self.names,
            "paired": self.paired,
            "tasks": self.tasks,
            **{key: getattr(self.outcome, key, None) for key in (*keys, "limited_by", "too_few")},
            "finding": "not_comparable" if self.unfair else finding,
            "also_differs_in": [mismatch.label for mismatch in self.mismatches],
            "held": self.held,
            "by_label": self.groups,
            "per_episode": self.costs,
            "moved": self.moved[self.moved["clear"]].drop(columns="clear"),
        }


def compare(sides: tuple[Side, Side], prices: Prices, hold: Held | None = None) -> Comparison:
    """Side B against side A.

    Args:
        sides: A and B.
        prices: Of tokens, for both sides.
        hold: Other labels to fix: each at a value, or with None at those that both sides have.
    """
    held = {}
    for label, value in (hold or {}).items():
        sides, held[label] = _held_alike(sides, label, value)
    sides = as_suites(*sides)
    scored = _where_known(sides, [side.usage.reward for side in sides])
    a, b = scored if all(side.episodes.any() for side in scored) else sides
    shared = int(np.isin(a.tasks, b.tasks).sum())
    either = len(a.tasks) + len(b.tasks) - shared
    suite = a.usage.evidence.suite and b.usage.evidence.suite
    # Pairing on a few shared tasks would throw away nearly all of the evidence.
    same_tasks = mostly_shared(a, b)
    is_paired = suite and same_tasks
    a, b = _on_shared_tasks(a, b) if is_paired else (a, b)
    rewards = np.concatenate([side.usage.reward[side.episodes] for side in (a, b)])
    outcome = _contrast((a, b), is_paired, _reward)
    # An episode is paid for, whether or not it was scored.
    measures = _money(sides, prices) | _COSTS
    costs = {name: _contrast(sides, is_paired, values) for name, values in measures.items()}
    labels = {label: _shares_by_value(a, b, label) for label in _other_labels(a, b)}
    return Comparison(
        names=(a.name, b.name),
        paired=is_paired,
        suite=suite,
        same_tasks=same_tasks,
        ids_clash=a.ids_clash,
        tasks=shared if is_paired else either,
        left_out=either - shared if is_paired else 0,
        outcome=outcome,
        is_rate=bool(np.isin(rewards, (0, 1)).all()),
        costs={name: found for name, found in costs.items() if found and (found.a or found.b)},
        prices=prices,
        moved=_moved_tools(a, b, is_paired),
        mismatches=list(_mismatches(a, b, is_paired, labels)),
        held=held,
        groups=dict(_groups(a, b, is_paired, labels)) if outcome else {},
    )


def _on_shared_tasks(a: Side, b: Side) -> tuple[Side, Side]:
    return a.only(np.isin(a.groups["task"], b.tasks)), b.only(np.isin(b.groups["task"], a.tasks))


def _where_known(sides: tuple[Side, Side], values: list[Floats]) -> tuple[Side, Side]:
    return sides[0].only(~np.isnan(values[0])), sides[1].only(~np.isnan(values[1]))


def _contrast(
    sides: tuple[Side, Side], is_paired: bool, measure: Callable[[Usage], Floats]
) -> Contrast | None:
    """``measure`` gives a value for each episode, NaN where unknown."""
    values = [measure(side.usage) for side in sides]
    sides = _where_known(sides, values)
    sides = _on_shared_tasks(*sides) if is_paired else sides
    if not all(side.episodes.any() for side in sides):
        return None
    a, b = (side.sample(own) for side, own in zip(sides, values, strict=True))
    return paired(a.task_means(), b.task_means()) if is_paired else unpaired(a, b)


def _moved_tools(a: Side, b: Side, is_paired: bool) -> pd.DataFrame:
    """A row for each name that either side called, off-catalog ones too; clear changes first.

    Columns: id; a and b, the weighted shares of episodes that call it; and clear, whether the
    change stands after Bonferroni's correction for the number of tools.
    """
    ids = pd.Index(pd.concat([side.usage.log.tools["id"] for side in (a, b)]).unique())
    first, second = (side.sample(_calls_to(ids, side.usage)) for side in (a, b))
    called = first.mean + second.mean > 0
    clear = share_p_values(first, second, is_paired) < LEVEL / max(called.sum(), 1)
    table = pd.DataFrame({"id": ids, "a": first.mean, "b": second.mean, "clear": clear})[called]
    order = np.lexsort((-(table["b"] - table["a"]).abs(), ~table["clear"]))
    return table.iloc[order].reset_index(drop=True)


def _calls_to(ids: pd.Index, usage: Usage) -> csr_array:
    """(E, ids) 0/1."""
    calls = usage.log.calls
    tool = ids.get_indexer(usage.log.tools["id"])[calls["tool"].to_numpy()]
    return indicator(calls["episode"].to_numpy(), tool, (usage.n_episodes, len(ids)))


def _other_labels(a: Side, b: Side) -> list[str]:
    """Those of both logs, but for one that just names the sides."""
    return [
        label
        for label in a.usage.log.labels.columns.intersection(b.usage.log.labels.columns)
        if not all((s.usage.log.labels[label][s.episodes] == s.name).all() for s in (a, b))
    ]


def _shares_by_value(a: Side, b: Side, label: str) -> pd.DataFrame:
    """A row for each of the label's values, with its weighted share of side "a" and of "b"."""
    columns = {}
    for name, side in (("a", a), ("b", b)):
        values = side.usage.log.label(label).astype("category").cat
        weight = np.bincount(
            values.codes, side.usage.weights(side.episodes), len(values.categories)
        )
        columns[name] = pd.Series(weight / weight.sum(), values.categories)
    return pd.DataFrame(columns).fillna(0)


def _on_both_sides(shares: pd.DataFrame) -> list[str]:
    return shares.index[(shares > 0).all(axis="columns")].tolist()


def _held_alike(
    sides: tuple[Side, Side], label: str, value: str | None
) -> tuple[tuple[Side, Side], list[str]]:
    """The episodes with this value, or with any that both sides have; and the values kept."""
    values = [v for v in _on_both_sides(_shares_by_value(*sides, label)) if value in (None, v)]
    if not values:
        raise SacError(f"The sides share no such value of {code(label)}, so it cannot be held.")
    return (sides[0].having(label, values), sides[1].having(label, values)), values


def _mismatches(
    a: Side, b: Side, is_paired: bool, labels: dict[str, pd.DataFrame]
) -> Iterator[Mismatch]:
    for label, shares in labels.items():
        gap = (shares["a"] - shares["b"]).abs()
        if (gap := gap[gap >= LEAST_GAP]).empty:
            continue
        first, second = (side.sample(_has_value(gap.index, label, side.usage)) for side in (a, b))
        # A value that is all of one side and none of the other needs no test.
        clear = (share_p_values(first, second, is_paired) < LABEL_LEVEL) | (gap == 1)
        if clear.any():
            value = gap[clear].idxmax()
            yield Mismatch(label, value, tuple(shares.loc[value]), _on_both_sides(shares))


def _has_value(values: pd.Index, label: str, usage: Usage) -> csr_array:
    """(E, values) 0/1."""
    column = values.get_indexer(usage.log.label(label))
    rows = np.flatnonzero(column >= 0)
    return indicator(rows, column[rows], (usage.n_episodes, len(values)))


def _groups(
    a: Side, b: Side, is_paired: bool, labels: dict[str, pd.DataFrame]
) -> Iterator[tuple[str, dict[str, Contrast]]]:
    for label, shares in labels.items():
        if 1 < len(values := _on_both_sides(shares)) <= MOST_GROUPS:
            found = {
                value: _contrast(
                    (a.having(label, [value]), b.having(label, [value])), is_paired, _reward
                )
                for value in values
            }
            yield label, {value: contrast for value, contrast in found.items() if contrast}


def _reward(usage: Usage) -> Floats:
    return usage.reward


def _on_offer(usage: Usage, size: Floats) -> Floats:
    if not usage.log.has_catalog:
        return np.full(usage.n_episodes, np.nan)
    totals = np.array([size.sum()]) if usage.offers is None else usage.offers @ size
    return totals[usage.offer] * np.nan_to_num(_recorded(usage, "loaded"), nan=1)


def _total(usage: Usage, column: str) -> Floats:
    """Unknown for an episode that made calls and has a value for none of them."""
    episode, values = (usage.log.calls[name].to_numpy() for name in ("episode", column))
    known, size = ~np.isnan(values), usage.n_episodes
    unknown = (np.bincount(episode[known], minlength=size) == 0) & (_calls(usage) > 0)
    return np.where(
        unknown | ~known.any(), np.nan, np.bincount(episode[known], values[known], size)
    )


def _calls(usage: Usage) -> Floats:
    return np.bincount(usage.log.calls["episode"], minlength=usage.n_episodes).astype(float)


def _of_turns(usage: Usage, amounts: Floats) -> Floats:
    """Each episode's total over its turns; unknown where it has no usage."""
    totals = np.bincount(usage.log.turns["episode"], amounts, usage.n_episodes)
    return np.where(with_usage(usage.log), totals, np.nan)


def _tokens(*kinds: str) -> Callable[[Usage], Floats]:
    return lambda usage: _of_turns(usage, usage.log.turns[list(kinds)].to_numpy().sum(axis=1))


def _money(sides: tuple[Side, Side], prices: Prices) -> dict[str, Callable[[Usage], Floats]]:
    """The model's cost: by logged usage; else replayed, where the log shows what was loaded.

    There is none where the sides run different models that would be given one price.
    """
    billed = all(with_usage(side.usage.log)[side.episodes].any() for side in sides)
    a, b = (_priced_alike(side, billed, prices) for side in sides)
    if a.sub(b, fill_value=0).abs().sum() >= LEAST_GAP:
        return {}
    if billed:
        return {BILLED: cache(partial(_billed, prices))}
    if all(s.usage.log.has_catalog and not routed(s.usage.log)[s.episodes].any() for s in sides):
        return {REPLAYED: cache(partial(_replayed, prices))}
    return {}


def _priced_alike(side: Side, billed: bool, prices: Prices) -> pd.Series:
    """The side's share of each model that goes by ``prices``, and not by its own."""
    log = side.usage.log
    if not billed:
        models = next(model_labels(log), pd.Series("", log.episodes.index))
        return models[side.episodes].value_counts(normalize=True).rename(str)
    own = side.episodes[log.turns["episode"]] & log.turns[list(KINDS)].any(axis=1).to_numpy()
    shares = log.turns["model"][own].value_counts(normalize=True).rename(str)
    return shares[[not (prices.logged and has_price(name)) for name in shares.index]]


def _billed(prices: Prices, usage: Usage) -> Floats:
    tokens = usage.log.turns[list(KINDS)].to_numpy()
    return _of_turns(usage, (tokens * turn_prices(usage.log, prices)).sum(axis=1))


def _replayed(prices: Prices, usage: Usage) -> Floats:
    """With all that was on offer loaded, and assumed sizes even if this side has usage."""
    cost = np.full(usage.n_episodes, np.nan)
    rows = np.random.default_rng(0).permutation(usage.n_episodes)[:MOST_REPLAYED]
    bare = replace(usage, log=replace(usage.log, turns=usage.log.turns[:0]))
    work = workload(bare, rows, prices, cache_by_offer=True)
    cost[work.episodes] = replay(work, Way(~work.deferred)).cost
    return cost


def _recorded(usage: Usage, column: str) -> Floats:
    """A column that only SAC's own record of a conversation has."""
    return usage.log.episodes.reindex(columns=[column])[column].to_numpy(dtype=float)


def _searches(usage: Usage) -> Floats:
    """Those of SAC's search tool, and calls of a client's own."""
    calls, own = usage.log.calls, usage.log.tools["name"].isin(SEARCHES).to_numpy()
    called = np.bincount(calls["episode"], own[calls["tool"].to_numpy()], usage.n_episodes)
    return np.nan_to_num(_recorded(usage, "searches")) + called


_COSTS: dict[str, Callable[[Usage], Floats]] = {
    SEARCHED: _searches,
    "Missed a tool": lambda usage: _recorded(usage, "missed"),
    "Uncached input tokens": _tokens("input"),
    "Tokens written to the cache": _tokens("cache_write_5m", "cache_write_1h"),
    "Tokens read from the cache": _tokens("cache_read"),
    "Output tokens": _tokens("output"),
    TOKENS: lambda usage: _on_offer(usage, definition_tokens(usage)),
    TOOLS: lambda usage: _on_offer(usage, np.ones(usage.n_tools)),
    "Calls": _calls,
    "Failed calls": lambda usage: _total(usage, "error"),
    "Seconds in tools": lambda usage: _total(usage, "latency_ms") / 1000,
    "Cost": lambda usage: _total(usage, "cost"),
}
