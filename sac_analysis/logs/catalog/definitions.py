"""Lists of the tools on offer, in the shapes that clients and servers write them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from sac_analysis.clients.definitions import BYTES_PER_TOKEN, SCHEMA_KEYS, Entry, inner
from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.catalog import names
from sac_analysis.logs.files.cells import Table
from sac_analysis.logs.tables import columns
from sac_analysis.words import code, count, listing

_WRAPPERS = ("result", "toolConfig", "servers", "mcpServers", "catalog")
_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations")
_CONTAINERS = frozenset((*_LISTS, *_WRAPPERS))
# How to reach a hosted MCP server. No model reads it, and it holds credentials.
_CONNECTION = frozenset(("authorization", "authorization_token", "headers", "env", "server_url"))
_BARE_KEYS = frozenset(("name", "description", "server"))
_TOOL_KEYS = _BARE_KEYS | {"type", "title", "annotations", "strict"}
_NOT_IN_NAMES = re.compile(r"[?!=<>{};]")
_SHAPES = "an MCP tools/list result, an OpenAI or Anthropic tools array, or a CSV of names"


def from_entries(name: str, entries: Iterable[Any], notes: list[str]) -> pd.DataFrame:
    """A catalog from the user's definitions or names."""
    documents = list(entries)
    found = list(_tools_in(documents, ""))
    if not found:
        raise not_a_catalog(name)
    if not all(map(_may_list_tools, documents)):
        raise SacError(
            f"{code(name)} lists no tools: it reads like other JSON. A catalog is {_SHAPES}. If "
            f"its entries are tools, give them a {code('server')} or an {code('inputSchema')}."
        )
    for number, (entry, _, tool) in enumerate(found, 1):
        if not tool and not _hosted(entry):
            raise SacError(f"{code(name)}: tool {number:,} has no name. Add one, or delete it.")
    catalog = _table(found, given=True)
    if catalog["id"].is_unique:
        return catalog
    repeats = catalog.drop_duplicates(["id", "definition"])["id"]
    if len(repeats := repeats[repeats.duplicated()].unique()):
        notes.append(
            f"{code(name)} defines {count(len(repeats), 'name')} twice ({listing(repeats)}); the "
            f"first definition is used. If they are different tools, give each a {code('server')}."
        )
    return catalog.drop_duplicates("id", ignore_index=True)


def _may_list_tools(document: Any, in_list: bool = False) -> bool:
    """False for other JSON that has a name or lists of words, such as ``package.json``."""
    if isinstance(document, list):
        return not document or any(_may_list_tools(item, True) for item in document)
    if not isinstance(document, dict):
        return not _NOT_IN_NAMES.search(str(document))
    body = inner(document)
    if document.keys() & _CONTAINERS or body.keys() & SCHEMA_KEYS:
        return True
    if _hosted(document):  # Unlike "user" or "module", providers' types are like "web_search".
        return bool(re.search("_|mcp|shell|computer", document["type"]))
    if isinstance(body.get("name"), str):
        described = "description" in body and (in_list or "version" not in body)
        return described or body.keys() <= _TOOL_KEYS or bool(_server(document, ""))
    return all(isinstance(v, dict | list) and _may_list_tools(v) for v in document.values())


def from_definitions(definitions: Mapping[str, Entry]) -> pd.DataFrame:
    """A catalog from a log's own definitions, by name as logged."""
    found = []
    for name, entry in definitions.items():
        server = _server(entry, "")
        found.append((entry, server, name.removeprefix(f"{server}/") if server else name))
    return _table(found, given=False).drop_duplicates("id", ignore_index=True)


def from_table(table: Table, chosen: Mapping[str, str], notes: list[str]) -> pd.DataFrame:
    headers, first = table.headers, []
    found = columns.candidates(headers, chosen, columns.CATALOG_NAMES)
    if {"episode_id", "step"} & columns.candidates(headers, {}).keys():
        raise SacError(
            f"{code(table.name)} is a table of calls, not a catalog. A catalog is {_SHAPES}."
        )
    if len(headers) == 1 and not found:  # A bare list: its first line is a name too.
        roles, first = {"tool": 0}, [{"tool": headers[0]}]
    else:
        roles = columns.settle(table.name, headers, chosen, ["tool"], columns.CATALOG_NAMES)
    cells = table.read(roles.values())
    cells[roles["tool"]].refuse_empty("Give the tool's name, or delete the row.")
    rows = zip(*(cells[column].texts().tolist() for column in roles.values()), strict=True)
    entries = first + [dict(zip(roles, row, strict=True)) for row in rows]
    if first and _is_prose([entry["tool"] for entry in entries]):
        raise SacError(
            f"{code(table.name)} reads like text, not a catalog. If its lines are tools' names, "
            f"add the first line {code('tool')}."
        )
    notes += table.notes
    return from_entries(table.name, [_row_entry(row) for row in entries], notes)


def _is_prose(lines: Sequence[str]) -> bool:
    """Whether half of the lines have three words or more, or signs of prose or code."""
    return 2 * sum(len(t.split()) >= 3 or bool(_NOT_IN_NAMES.search(t)) for t in lines) >= len(
        lines
    )


def looks_like_catalog(documents: Sequence[Any]) -> bool:
    """Stricter than `from_entries`, for a file that nobody has called a catalog."""
    found = [inner(entry) for entry, _, _ in islice(_tools_in(documents, ""), 100)]
    listed = any(isinstance(d, dict) and isinstance(d.get("tools"), list) for d in documents)
    return any(
        entry.keys() & SCHEMA_KEYS or (listed and entry.keys() <= _BARE_KEYS) for entry in found
    )


def not_a_catalog(name: str) -> SacError:
    return SacError(
        f"{code(name)} lists no tools. A catalog is {_SHAPES}. To list the servers of an MCP "
        f"configuration, run {code('sac catalog')} on it."
    )


def joined(catalogs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Each tool in the place where it first stood, with its best definition.

    Any definition beats none, the user's beats a logged one, and then the later wins.
    """
    rows = pd.concat(catalogs or [empty()], ignore_index=True)
    if rows["id"].is_unique:
        return rows
    first = names.positions(rows["id"], rows["id"])
    order = np.lexsort((rows["given"], rows["definition"] != "", first))
    best = rows.iloc[order].drop_duplicates("id", keep="last", ignore_index=True)
    return best.assign(given=names.among(best["id"], rows["id"][rows["given"]]))


@cache
def empty() -> pd.DataFrame:
    return _table([], given=False)


def _tools_in(
    nodes: Iterable[Any], server: str, depth: int = 0
) -> Iterator[tuple[Entry, str, str]]:
    """(entry, server, name) for each tool in these lists, wrappers and definitions."""
    if depth > 8:
        return
    for node in nodes:
        if isinstance(node, str) and node.strip():
            yield {}, server, node.strip()
        elif isinstance(node, list):
            yield from _tools_in(node, server, depth + 1)
        elif isinstance(node, dict):
            yield from _tools_in_object(node, server, depth + 1)


def _tools_in_object(node: Entry, server: str, depth: int) -> Iterator[tuple[Entry, str, str]]:
    body = inner(node)
    if isinstance(body.get("name"), str) and node.keys().isdisjoint(_CONTAINERS):
        yield node, _server(node, server), body["name"].strip()
    elif lists := [node[key] for key in _LISTS if isinstance(node.get(key), list)]:
        # Only an element of a list is a server or a namespace; a whole file's name is a title.
        named = node["name"] if depth > 1 and isinstance(node.get("name"), str) else server
        yield from _tools_in(lists, _server(node, named), depth)
    elif wrapped := [node[key] for key in _WRAPPERS if isinstance(node.get(key), dict | list)]:
        yield from _tools_in(wrapped, server, depth)
    elif _hosted(node) or body.keys() & {*SCHEMA_KEYS, "description"}:
        yield node, server, ""
    else:  # {server: [tools]} or {server: {"tools": [...]}}
        for key, value in node.items():
            is_listing = isinstance(value, dict) and value.keys() & {*_LISTS, "result"}
            if is_listing or (isinstance(value, list) and key not in ("args", "required")):
                yield from _tools_in([value], str(key), depth)


def _hosted(entry: Entry) -> bool:
    """A provider's own tool, such as ``{"type": "web_search"}``."""
    kind = entry.get("type")
    if not isinstance(kind, str) or kind in ("", "function", "custom", "tool"):
        return False
    return inner(entry) is entry and entry.keys().isdisjoint({*SCHEMA_KEYS, "description"})


def _server(entry: Entry, otherwise: str) -> str:
    name = entry.get("server") or entry.get("server_name") or entry.get("serverName")
    return name.strip() if isinstance(name, str) else otherwise


def _row_entry(row: Mapping[str, str]) -> Entry:
    entry: Entry = {"name": row["tool"]}
    entry |= {key: row[key] for key in ("description", "server") if row.get(key)}
    if row.get("schema"):
        try:
            entry["inputSchema"] = msgspec.json.decode(row["schema"])
        except (ValueError, RecursionError) as error:
            raise SacError(
                f"The catalog's schema for {code(row['tool'])} is not JSON. Mend or empty the cell."
            ) from error
    return entry


def _table(found: Sequence[tuple[Entry, str, str]], given: bool) -> pd.DataFrame:
    entries = [_without_connection(entry) for entry, _, _ in found]
    table = names.name_table(
        (name or entry.get("server_label") or entry["type"] for entry, _, name in found),
        (server for _, server, _ in found),
        [_hosted(entry) for entry in entries],
    )
    shown = [_shown(entry) for entry in entries]
    descriptions = (fields.get("description", "") for fields in shown)
    return table.assign(
        description=names.text(text if isinstance(text, str) else "" for text in descriptions),
        definition=names.text(
            _json(entry).decode() if entry.keys() - {"name", "server"} else "" for entry in entries
        ),
        tokens=np.ceil([len(_json(f)) / BYTES_PER_TOKEN if len(f) > 1 else np.nan for f in shown]),
        given=given,
    )


def _without_connection(entry: Entry) -> Entry:
    if _CONNECTION.isdisjoint(entry):
        return entry
    return {key: value for key, value in entry.items() if key not in _CONNECTION}


def _shown(entry: Entry) -> Entry:
    """The part of a definition that a model reads."""
    body = inner(entry)
    return {key: body[key] for key in ("name", "description", *SCHEMA_KEYS) if key in body}


def _json(entry: Entry) -> bytes:
    try:
        encoded = msgspec.json.encode(entry, enc_hook=str)
    except UnicodeEncodeError:
        encoded = json.dumps(entry, ensure_ascii=False, default=str).encode(errors="replace")
    except RecursionError as error:
        raise _too_deep("The catalog") from error
    if len(encoded) > 2 * limits.NESTING and _deeper(entry, encoded):
        raise _too_deep(str(inner(entry).get("name")))
    return encoded


def _deeper(entry: Entry, encoded: bytes) -> bool:
    if encoded.count(b"{") + encoded.count(b"[") <= limits.NESTING:
        return False
    level: list[Any] = [entry]
    for _ in range(limits.NESTING):
        inside = (node.values() if isinstance(node, dict) else node for node in level)
        level = [node for nodes in inside for node in nodes if isinstance(node, dict | list)]
    return bool(level)


def _too_deep(name: str) -> SacError:
    return limits.exceeded(code(name), f"over {limits.NESTING} levels of JSON", "Flatten it.")
