"""Tools' names, as logs and catalogs spell them, and which tool each one means."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sac_analysis.arrays import Bools, Ints
from sac_analysis.logs import limits
from sac_analysis.words import code

_MCP_NAME = re.compile(r"mcp__(.+?)__(.+)", re.DOTALL)


def text(values: Iterable[str]) -> pd.Series:
    """A text column. JSON can carry half of a surrogate pair, which UTF-8 cannot."""
    values = list(values)
    try:
        return pd.Series(values, dtype="str")
    except UnicodeEncodeError:
        return pd.Series([value.encode(errors="replace").decode() for value in values], dtype="str")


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
    """Each name's row in the catalog, or -1.

    Where one side lacks the server, the name decides, if it can mean only one tool. Two servers
    that differ never match, however alike they look.
    """
    rows = positions(catalog["id"], names["id"])
    if (rows >= 0).all() or not len(catalog):
        return rows
    only = catalog["name"].mask(catalog["name"].duplicated(keep=False))
    namesake = positions(only, names["name"])
    open_to_match = (rows < 0) & (namesake >= 0) & ~names["builtin"].to_numpy()
    lacks_server = np.append((catalog["server"] == "") & catalog["given"], False)[namesake]
    has_rival = among(names["name"], _repeated(names.drop_duplicates("id")["name"]))
    matched = open_to_match & ((names["server"] == "").to_numpy() | lacks_server & ~has_rival)
    return np.where(matched, namesake, rows)


def _repeated(column: pd.Series) -> pd.Series:
    return column[column.duplicated()]
