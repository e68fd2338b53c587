"""What a client sends the model at the start of an episode, before and after the verdict."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from sac_analysis.clients.client import ALREADY_DEFERS, CAN_DEFER, CANNOT_DEFER, Loading
from sac_analysis.clients.definitions import BYTES_PER_TOKEN
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.errors import SacError
from sac_analysis.logs.log import TOKENS, Log
from sac_analysis.words import code, listing

_DEFERRED = r'"defer_loading": ?true'  # in the user's own definition, so it was not loaded before
_JSON_AROUND_A_DESCRIPTION = len('{"name":"","description":""}')


@dataclass(frozen=True)
class Saving:
    """The size of an episode's first request, as far as SAC knows it."""

    kind: str  # what the client does about deferral
    unit: str  # "tokens", estimated; "tools" where it takes definitions and there are none
    before: float
    after: float
    fixed: float = 0.0  # the part of both that no cut changes: prompts and built-in tools

    @property
    def share(self) -> float:
        return 1 - self.after / self.before if self.before else 0.0

    @property
    def noun(self) -> str:
        """What is counted, to follow "fewer"."""
        if self.unit == "tools":
            return "tools loaded"
        return "tokens a request" if self.fixed else "definition tokens"

    def within(self, request: float) -> Saving:
        """The same saving in a first request that is known to hold this many tokens."""
        more = max(request - self.before, 0) if self.fixed else 0
        return replace(
            self, before=self.before + more, after=self.after + more, fixed=self.fixed + more
        )


def client_for(given: str | None, formats: tuple[str, ...]) -> str | None:
    """The user's choice, else the client that wrote the log."""
    if given is not None and given not in CLIENTS:
        raise SacError(f"{code(given)} is not a client. Choose from {listing(list(CLIENTS), 20)}.")
    logged = formats[0] if len(formats) == 1 else None
    # MCP traffic looks the same whichever client sent it.
    return given or (logged if logged in CLIENTS and logged != "mcp" else None)


def first_request(log: Log, client: str | None) -> float:
    """The median tokens in an episode's first request, if this client logged them; else 0.

    They include the user's own instructions and skills, which SAC cannot otherwise see.
    """
    if log.formats != (client,):
        return 0.0
    sent = log.turns[list(TOKENS)].sum(axis=1) - log.turns["output"]
    sent = sent[(sent > 0) & (log.turns["thread"] == "")]
    return float(sent.groupby(log.turns["episode"]).first().median()) if len(sent) else 0.0


def savings(table: pd.DataFrame, client: str | None, request: float = 0) -> tuple[Saving, ...]:
    """This client's saving; without one, that with deferral and that without.

    Args:
        table: A verdict's table.
        client: One of `CLIENTS`, if it is known.
        request: The tokens in that client's `first_request`, or 0.
    """
    if client:
        return (saving_for(table, client).within(request),)
    return saving_with(table, Loading(CAN_DEFER)), saving_with(table, Loading(CANNOT_DEFER))


def saving_for(table: pd.DataFrame, client: str) -> Saving:
    """The saving in one of `CLIENTS`, given a verdict's table."""
    if CLIENTS[client].needs_server:  # no rule can name a tool without one, so it stays as it is
        table = table.assign(verdict=table["verdict"].mask(table["server"] == "", "keep"))
    return saving_with(table, CLIENTS[client].loading)


def saving_with(table: pd.DataFrame, loading: Loading) -> Saving:
    """The saving in a client that loads tools in this way, given a verdict's table."""
    was_deferred, is_deferred = _deferred(table, loading)
    if table["tokens"].isna().all() and loading.kind != ALREADY_DEFERS:
        unit, fixed = "tools", 0.0
        loaded, deferred = pd.Series(1.0, table.index), pd.Series(0.0, table.index)
    else:
        unit, fixed = "tokens", float(loading.own_tokens)
        loaded = table["tokens"].fillna(0) + loading.added_tokens
        deferred = _deferred_tokens(table, loading)
    weight = table["offered_share"]
    if fixed:
        weight = weight.mask(table["builtin"], 0)
    before = loaded.mask(was_deferred, deferred) * weight
    after = (loaded.mask(is_deferred, deferred) * weight).mask(table["verdict"] == "drop", 0)
    return Saving(
        loading.kind, unit, fixed + float(before.sum()), fixed + float(after.sum()), fixed
    )


def _deferred(table: pd.DataFrame, loading: Loading) -> tuple[pd.Series, pd.Series]:
    """Which tools the client defers now, and which it would under the verdict."""
    if loading.kind == CAN_DEFER:
        return table["definition"].str.contains(_DEFERRED), table["verdict"] != "keep"
    deferred = pd.Series(loading.kind == ALREADY_DEFERS, table.index)
    if loading.always_key:
        deferred &= ~table["definition"].str.contains(f'"{loading.always_key}": ?true')
    return deferred, deferred


def _deferred_tokens(table: pd.DataFrame, loading: Loading) -> pd.Series:
    """What is left of each tool in a request while it is deferred."""
    if loading.deferred_as == "name":
        size = _bytes(table["id"]) + len("mcp___\n")  # a line mcp__server__name for server/name
    elif loading.deferred_as == "name and description":
        size = _bytes(table["name"] + table["description"]) + _JSON_AROUND_A_DESCRIPTION
    else:
        size = pd.Series(0.0, table.index)
    return size / BYTES_PER_TOKEN


def _bytes(texts: pd.Series) -> pd.Series:
    return texts.str.encode("utf-8").str.len()
