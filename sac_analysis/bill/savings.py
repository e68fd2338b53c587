"""What a verdict saves in a client, by the replay: money, and the size of a first request."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from sac_analysis.bill.replay import Way, prefix_tokens, replay
from sac_analysis.bill.ways import Bill, Lists, loading_of
from sac_analysis.bill.workload import in_client
from sac_analysis.clients.client import ALREADY_DEFERS, CAN_DEFER, Loading
from sac_analysis.clients.registry import CLIENTS


@dataclass(frozen=True)
class Saving:
    """Before and after a verdict. Costs and searches are means for an episode."""

    kind: str  # what the client does about deferral
    unit: str  # of the next two: "tokens", estimated; "tools" where there are no definitions
    before: float  # the size of an episode's first request, as far as SAC knows it
    after: float
    fixed: float  # the part of both that no cut changes: prompts and built-in tools
    cost_before: float
    cost_after: float
    share_if_larger: float | None  # see `Bill.share_if_larger`
    currency: str
    searches: float  # more than before

    @property
    def share(self) -> float:
        """Of the first request."""
        return 1 - self.after / self.before if self.before else 0.0

    @property
    def cost_share(self) -> float:
        """Of the bill; negative where the verdict costs more."""
        return 1 - self.cost_after / self.cost_before if self.cost_before else 0.0


@dataclass(frozen=True, eq=False)
class Pricing:
    """Prices a verdict's table in any client."""

    bill: Bill
    lists: Lists
    size: int  # the keep list's entrants

    def savings(self, table: pd.DataFrame) -> tuple[Saving, ...]:
        """In the bill's own client; without one, with deferral and without."""
        if client := self.bill.client:
            return (self.in_client(table, client),)
        return self.saving(table, loading_of(None)), self.saving(table, Loading())

    def in_client(self, table: pd.DataFrame, client: str) -> Saving:
        """The saving in one of `CLIENTS`."""
        if CLIENTS[client].needs_server:  # no rule can name a tool without one, so it stays
            table = table.assign(verdict=table["verdict"].mask(table["server"] == "", "keep"))
        return self.saving(table, CLIENTS[client].loading)

    def saving(self, table: pd.DataFrame, loading: Loading) -> Saving:
        """The saving in a client that loads tools in this way."""
        bill, is_own = self.bill, loading == loading_of(self.bill.client)
        work = bill.work if is_own else in_client(bill.work, table, loading)
        kept, dropped = ((table["verdict"] == name).to_numpy() for name in ("keep", "drop"))
        before = Way(~work.deferred)
        after = held_out = replace(before, dropped=dropped)
        if loading.kind == CAN_DEFER:
            after = held_out = replace(after, fixed=kept)
            if not (kept | dropped).all() and ((kept != before.fixed) & ~dropped).any():
                folds, spared = self.lists.way(self.size, dropped=dropped), kept.copy()
                spared[self.lists.order[: self.size]] = False
                held_out = replace(folds, fixed=folds.fixed | spared)
        unit, offered = "tokens", table["offered_share"].to_numpy()
        sizes = [float(prefix_tokens(work, way)[0] @ offered) for way in (before, after)]
        fixed = float(loading.own_tokens)
        if fixed and is_own:
            fixed = max(work.first_request - sizes[0], fixed)
        if table["tokens"].isna().all() and loading.kind != ALREADY_DEFERS:
            unit, fixed = "tools", 0.0
            sizes = [float(offered @ loaded) for loaded in (before.fixed, after.fixed & ~dropped)]
        old, new = replay(work, before), replay(work, held_out)
        return Saving(
            kind=loading.kind,
            unit=unit,
            before=fixed + sizes[0],
            after=fixed + sizes[1],
            fixed=fixed,
            cost_before=bill.mean(old.cost),
            cost_after=bill.mean(new.cost),
            share_if_larger=replace(bill, work=work).share_if_larger(held_out, before),
            currency=work.prices.currency,
            searches=bill.mean(new.searches - old.searches),
        )
