"""Stored contents to a Log: each logged name becomes a tool, in the catalog or outside it."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Ints
from sac_analysis.clients.registry import builtin_ids
from sac_analysis.logs.catalog.names import among, as_logged, match, name_table, positions, text
from sac_analysis.logs.log import Log
from sac_analysis.logs.store.contents import Contents, offer_matrix
from sac_analysis.words import count, listing

_COLUMNS = ["id", "name", "server", "logged_name", "description", "definition", "tokens"]
_COLUMNS += ["known", "builtin", "mentioned", "unscanned"]


def assemble(contents: Contents, name: str, fingerprint: str) -> Log:
    """``contents`` must be tidy."""
    tools, tool_of = _tools(contents)
    calls = contents.calls.rename(columns={"name": "tool"})
    calls["tool"] = tool_of[calls["tool"].to_numpy()]
    episodes = contents.episodes.drop(columns=["scanned", "tabular", "origin"], errors="ignore")
    return Log(
        name=name,
        fingerprint=fingerprint,
        tools=tools,
        episodes=episodes.assign(id=_distinct_ids(episodes["id"])),
        calls=calls,
        labels=_with_text_headers(contents.labels),
        numbers=_with_text_headers(contents.numbers),
        offers=_offers(contents, tool_of, len(tools)),
        has_catalog=len(contents.catalog) > 0,
        formats=contents.formats,
        notes=(*contents.notes, *_unlisted(contents.names["id"][tool_of < 0])),
    )


def count_tools(contents: Contents) -> int:
    """The Log's ``n_tools``."""
    return int(_tools(contents)[0]["known"].sum())


def _tools(contents: Contents) -> tuple[pd.DataFrame, Ints]:
    """The tools, and each name's row among them: -1 if it was only offered, off the catalog."""
    names, catalog = contents.names, _catalog(contents)
    rows = match(names, catalog)
    catalog = as_logged(catalog, names, rows)
    called, known = _standing(contents)
    others = names.assign(known=known, description="", definition="", tokens=np.nan)
    others = others[(rows < 0) & (called | known)]
    others = others.sort_values(
        ["builtin", "known", "id", "logged_name"], ascending=[False, False, True, False]
    ).drop_duplicates("id")
    tools = pd.concat([catalog, others.assign(unscanned=False)], ignore_index=True)
    outside = positions(others["id"], names["id"])
    rows = np.where((rows < 0) & (outside >= 0), outside + len(catalog), rows)
    tools["mentioned"] = _mentioned(tools, contents.mentioned)
    tools["builtin"] |= tools["known"] & tools["id"].isin(builtin_ids(contents.formats))
    return tools[_COLUMNS], rows.astype(np.int32)


def _catalog(contents: Contents) -> pd.DataFrame:
    """The catalog, without logged definitions of tools that the user listed under another id."""
    catalog = contents.catalog
    unscanned = np.arange(len(catalog)) >= contents.episodes["scanned"].min()
    catalog = catalog.assign(known=True, unscanned=unscanned)
    if catalog["given"].nunique() < 2:
        return catalog
    given = catalog[catalog["given"]].reset_index(drop=True)
    logged = catalog[~catalog["given"]]
    return catalog.drop(logged.index[match(logged, given) >= 0]).reset_index(drop=True)


def _standing(contents: Contents) -> tuple[Bools, Bools]:
    """Which names were called, and which count as real tools even if the catalog lacks them."""
    name, catalog = contents.calls["name"].to_numpy(), contents.catalog
    called = np.zeros(len(contents.names), dtype=bool)
    called[name] = True
    known = contents.names["builtin"].to_numpy().copy()
    if not len(catalog):
        known[:] = True
    elif not catalog["given"].any():  # Logged definitions speak only for their own episodes.
        unsaid = (contents.episodes["offer"] < 0).to_numpy()
        known[name[unsaid[contents.calls["episode"]]]] = known[contents.offers.indices] = True
    return called, known


def _mentioned(tools: pd.DataFrame, mentioned: frozenset[str]) -> Bools:
    if not mentioned:
        return np.zeros(len(tools), dtype=bool)
    said = pd.concat([text(mentioned), name_table(mentioned)["id"]])
    return among(tools["id"], said) | among(tools["name"], said)


def _offers(contents: Contents, tool_of: Ints, n_tools: int) -> csr_array | None:
    if not contents.offers.shape[0]:
        return None
    offer, name = contents.offers.nonzero()
    listed = tool_of[name] >= 0
    shape = contents.offers.shape[0], n_tools
    return offer_matrix(offer[listed], tool_of[name][listed], shape).astype(np.int8)


def _with_text_headers(table: pd.DataFrame) -> pd.DataFrame:
    """So that ``columns.str`` works on a table without columns too."""
    return table.set_axis(table.columns.astype("str"), axis=1)


def _distinct_ids(ids: pd.Series) -> pd.Series:
    """The second episode called ``7`` becomes ``7 #2``."""
    while not ids.is_unique:
        turn = ids.groupby(ids, sort=False).cumcount()
        ids = ids.where(turn == 0, ids + " #" + (turn + 1).astype("str"))
    return ids


def _unlisted(names: pd.Series) -> list[str]:
    note = (
        f"Left out {count(len(names), 'offered tool')} that the catalog lacks and no episode "
        f"calls: {listing(names.tolist())}."
    )
    return [note] if len(names) else []
