"""Tools' names, as logs and catalogs spell them, and which tool each one means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sac_analysis.arrays import Bools, Ints
from sac_analysis.clients.definitions import legal_names, spoken_names
from sac_analysis.clients.registry import client_spellings, gateway_spellings
from sac_analysis.logs import limits
from sac_analysis.words import code

_MCP_NAME = re.compile(r"mcp__(.+?)__(.+)", re.DOTALL)
# ASCII only: \W would also erase accents and vowel signs.
_MARKS = re.compile(r"[\s!-/:-@\[-`{-~]+")
_PREFIXED = re.compile(r"(.+?)(?:__+|[./:]+)(.+)", re.DOTALL)
_NEVER_SHORTENED = 50  # characters in an id


def text(values: Iterable[str]) -> pd.Series:
    """A text column. JSON can carry half of a surrogate pair, which UTF-8 cannot."""
    values = list(values)
    try:
        column = pa.array(values, pa.large_string(), from_pandas=True)
    except UnicodeEncodeError:
        return text(value.encode(errors="replace").decode() for value in values)
    return pd.Series(column, dtype="str")


def name_table(
    logged: Iterable[str], servers: Iterable[str] | None = None, builtin: Iterable[bool] = ()
) -> pd.DataFrame:
    """id, server, name, logged_name and builtin: ``mcp__shop__find`` is ``find`` of ``shop``."""
    spelt = list(logged)
    stated = [""] * len(spelt) if servers is None else list(servers)
    if len(longest := max(spelt + stated, key=len, default="")) > limits.NAME_LENGTH:
        what = f"over {limits.NAME_LENGTH:,} characters"
        raise limits.exceeded(f"The name {code(longest)}", what, "Is it really a name?")
    split = [_split(name, server) for name, server in zip(spelt, stated, strict=True)]
    return pd.DataFrame(
        {
            "id": text(f"{server}/{name}" if server else name for server, name, _ in split),
            "server": text(server for server, _, _ in split),
            "name": text(name for _, name, _ in split),
            "logged_name": text(spelling for _, _, spelling in split),
            "builtin": np.fromiter(builtin, bool) if builtin else np.zeros(len(split), dtype=bool),
        },
        copy=False,
    )


def _split(logged: str, server: str) -> tuple[str, str, str]:
    """The server, the name, and the logged spelling if that is not the name."""
    if server and logged.startswith(prefix := f"mcp__{server}__") and logged != prefix:
        return server, logged.removeprefix(prefix), logged
    if parts := _MCP_NAME.fullmatch(logged):
        return server or parts[1], parts[2], logged
    return server, logged, ""


def positions(keys: pd.Series, wanted: pd.Series) -> Ints:
    """Where each wanted text first is in ``keys``, or -1."""
    found = pc.index_in(arrow(wanted), value_set=arrow(keys))
    return found.fill_null(-1).to_numpy(zero_copy_only=False).copy()


def arrow(column: pd.Series) -> pa.Array:
    array = pa.array(column, pa.large_string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def among(wanted: pd.Series, keys: pd.Series) -> Bools:
    return positions(keys, wanted) >= 0


def match(names: pd.DataFrame, catalog: pd.DataFrame) -> Ints:
    """Each name's row in the catalog, or -1 if it can mean no tool there, or several.

    The id decides first, then the exact name where one side lacks the server, and last the
    spellings of clients and gateways, in any letter case or Unicode form. A built-in tool matches
    only by its id, and a tool on one server never matches a tool on another.

    Args:
        names: A `name_table` of what a log called or offered.
        catalog: A `name_table` with the column ``given``: whether the user listed the tool.
    """
    rows = positions(catalog["id"], names["id"])
    if (rows >= 0).all() or not len(catalog):
        return rows
    only = catalog["name"].mask(catalog["name"].duplicated(keep=False))
    namesake = positions(only, names["name"])
    open_to_match = (rows < 0) & ~names["builtin"].to_numpy()
    lacks_server = np.append((catalog["server"] == "") & catalog["given"], False)[namesake]
    has_rival = among(names["name"], _repeated(names.drop_duplicates("id")["name"]))
    by_name = (namesake >= 0) & ((names["server"] == "").to_numpy() | lacks_server & ~has_rival)
    rows = np.where(open_to_match & by_name, namesake, rows)
    if (left := open_to_match & ~by_name).any():
        rows[left] = _by_spelling(names, rows, left, catalog)
    return rows


def _repeated(column: pd.Series) -> pd.Series:
    return column[column.duplicated()]


def folded(name: str) -> str:
    """In one letter case and Unicode form, with ``_`` for each run of punctuation or spaces."""
    return _MARKS.sub("_", unicodedata.normalize("NFKC", name).casefold())


class Spellings:
    """A catalog's tools, looked up by the ways in which a log may spell them."""

    def __init__(self, catalog: pd.DataFrame) -> None:
        ids, self.servers, self.names, logged = (
            catalog[column].tolist() for column in ("id", "server", "name", "logged_name")
        )
        exported = legal_names(ids, spoken_names(self.servers, self.names, logged))
        self.bare: dict[str, list[int]] = defaultdict(list)  # by folded name
        self.whole: dict[str, list[int]] = defaultdict(list)  # by folded server and name
        self.lossy: dict[str, list[int]] = defaultdict(list)  # by a spelling that loses letters
        for row, (server, name) in enumerate(zip(self.servers, self.names, strict=True)):
            self.bare[folded(name)].append(row)
            self.lossy[exported[row]].append(row)
            if not server:
                continue
            self.whole[folded(f"{server}_{name}").lstrip("_")].append(row)
            if len(ids[row]) > _NEVER_SHORTENED or not ids[row].isascii():
                for spelling in client_spellings(server, name):
                    self.lossy[spelling].append(row)

    def meant_by(self, server: str, name: str) -> set[int]:
        """The tools that a call may mean. One that is spelt exactly so outranks the others."""
        joined = f"mcp__{server}__{name}" if server else name
        rows = self._alike(joined)
        if server:  # Some readers give the server beside a name that holds it too.
            own = folded(server)
            rows = {
                row
                for row in rows | self._alike(name)
                if folded(self.servers[row]) == own
                or (row in rows and (not self.servers[row] or self._spells(row, joined)))
            }
        if len(rows) < 2:
            return rows
        exact = {row for row in rows if self._spells(row, joined) or self.names[row] == name}
        return exact or rows

    def spelt_as(self, spelling: str) -> set[int]:
        """The tools that some client or gateway would log under exactly this name."""
        return {row for row in self._alike(spelling) if self._spells(row, spelling)}

    def _alike(self, spelling: str) -> set[int]:
        key = folded(spelling)
        name, _, server = key.rpartition("_mcp_")
        rows = {*self.lossy.get(spelling, ()), *self.whole.get(f"{server}_{name}", ())}
        for form in (key, key.removeprefix("mcp_")):
            rows.update(self.whole.get(form.lstrip("_"), ()), self.bare.get(form, ()))
        return rows

    def _spells(self, row: int, spelling: str) -> bool:
        server, name = self.servers[row], self.names[row]
        if not server:
            return spelling == name
        return spelling in client_spellings(server, name) | gateway_spellings(server, name)


def _by_spelling(names: pd.DataFrame, rows: Ints, left: Bools, catalog: pd.DataFrame) -> list[int]:
    """The catalog row, or -1, of each name that is ``left``; ``rows`` has those of the others."""
    spellings = Spellings(catalog)
    lacks_server = ((catalog["server"] == "") & catalog["given"]).tolist()
    claimants: dict[int, set[str]] = defaultdict(set)  # the servers that a log gives each tool
    for row, server in zip(rows[rows >= 0].tolist(), names["server"][rows >= 0], strict=True):
        claimants[row].add(_server_key(server))
    found, guessed = [], []
    for server, name in zip(names["server"][left], names["name"][left], strict=True):
        meant = spellings.meant_by(server, name)
        if guess := not meant:
            if not server and (parts := _PREFIXED.fullmatch(name)):
                server, name = parts[1], parts[2]
            # With a namesake on some server, the log may just spell that server differently.
            namesakes = spellings.bare.get(folded(name), ())
            meant = set(namesakes) if all(lacks_server[row] for row in namesakes) else set()
            for row in meant:
                claimants[row].add(_server_key(server))
        found.append(meant.pop() if len(meant) == 1 else -1)
        guessed.append(guess)
    # A tool that is listed without a server is one server's, so two cannot both have it.
    return [
        -1 if guess and len(claimants[row]) > 1 else row
        for row, guess in zip(found, guessed, strict=True)
    ]


def _server_key(server: str) -> str:
    return folded(server).removeprefix("mcp_")


def as_logged(catalog: pd.DataFrame, names: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    """The catalog with what only the log tells: a tool's server, its spelling, being built in.

    Args:
        catalog: The tools.
        names: What the log called or offered.
        rows: Each name's `match` in the catalog.
    """
    names, rows = names[rows >= 0], rows[rows >= 0]
    listed = catalog[["server", "name", "logged_name"]].iloc[rows].set_axis(names.index)
    same = (names["name"] == listed["name"]).to_numpy()
    has_server = (names["server"] != "").to_numpy()
    served = (listed["server"] == "").to_numpy() & has_server
    prefixed = ~same  # one of the two names has the server's in it
    prefixed[~same] = names["name"][~same].map(folded) != listed["name"][~same].map(folded)
    # The model saw the name with the prefix. Beside calls of the plain name, that was a slip.
    by_gateway = prefixed & ~has_server & ~np.isin(rows, rows[same])
    spelling = names["logged_name"].mask(by_gateway, names["name"])
    name = names["name"].where(prefixed, listed["name"])
    names = names.assign(
        id=names["server"] + "/" + name,
        name=name,
        logged_name=spelling.mask(prefixed & served & (spelling == ""), listed["name"]),
    )
    spelt = (listed["logged_name"] == "").to_numpy() & (names["logged_name"] != "").to_numpy()
    catalog = catalog.copy()
    for columns, told in ((["id", "server", "name"], served), (["logged_name"], spelt)):
        if told.any():
            targets, first = np.unique(rows[told], return_index=True)
            catalog.loc[targets, columns] = names[columns][told].iloc[first].set_axis(targets)
    catalog.loc[rows[names["builtin"].to_numpy()], "builtin"] = True
    return catalog
