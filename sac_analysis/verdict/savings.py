"""What a client would load for each episode, before and after the verdict."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sac_analysis.clients.client import ALREADY_DEFERS, CAN_DEFER, CANNOT_DEFER
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.errors import SacError
from sac_analysis.words import code, listing

_DEFERRED = r'"defer_loading": ?true'  # in the user's own definition, so it was not loaded before


@dataclass(frozen=True)
class Saving:
    kind: str  # what the client does about deferral
    unit: str  # "tokens", estimated; "tools" where there are no definitions
    before: float
    after: float

    @property
    def share(self) -> float:
        return 1 - self.after / self.before if self.before else 0.0


def client_for(given: str | None, formats: tuple[str, ...]) -> str | None:
    """The user's choice, else the client that wrote the log."""
    if given is not None and given not in CLIENTS:
        raise SacError(f"{code(given)} is not a client. Choose from {listing(list(CLIENTS), 20)}.")
    logged = formats[0] if len(formats) == 1 else None
    # MCP traffic looks the same whichever client sent it.
    return given or (logged if logged in CLIENTS and logged != "mcp" else None)


def savings(table: pd.DataFrame, client: str | None) -> tuple[Saving, ...]:
    """This client's saving; without one, that with deferral and that without."""
    if client:
        return (saving_for(table, client),)
    return _saving(table, CAN_DEFER), _saving(table, CANNOT_DEFER)


def saving_for(table: pd.DataFrame, client: str) -> Saving:
    """``table`` is a verdict's, and ``client`` one of `CLIENTS`."""
    if CLIENTS[client].needs_server:  # no rule can name a tool without one, so it stays as it is
        table = table.assign(verdict=table["verdict"].mask(table["server"] == "", "keep"))
    return _saving(table, CLIENTS[client].deferral)


def _saving(table: pd.DataFrame, kind: str) -> Saving:
    counted = table["tokens"].isna().all()
    size = pd.Series(1.0, table.index) if counted else table["tokens"].fillna(0)
    if kind == ALREADY_DEFERS and not counted:  # only mcp__server__name is loaded up front
        size = size.where(table["builtin"], np.ceil((table["id"].str.len() + 6) / 4))
    loaded = size * table["offered_share"]
    stays = table["verdict"] == "keep" if kind == CAN_DEFER else table["verdict"] != "drop"
    unit = "tools" if counted else "tokens"
    waited = table["definition"].str.contains(_DEFERRED) & (kind == CAN_DEFER)
    return Saving(kind, unit, float(loaded[~waited].sum()), float(loaded[stays].sum()))
