"""The catalog that a router chooses from."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sac_analysis.arrays import Bools, Ints
from sac_analysis.clients import definitions
from sac_analysis.clients.definitions import Entry
from sac_analysis.errors import SacError
from sac_analysis.terms import CAMEL
from sac_analysis.words import code, listing

_NAMESPACE = re.compile(r"(.+?)(?:__|[./:]).")
_SEPARATORS = re.compile(r"[\W_]+")


class Tool(NamedTuple):
    id: str
    name: str
    server: str  # "" if unknown
    logged_name: str  # the client's spelling, else ""
    description: str
    definition: str  # the catalog's entry as JSON text, else ""
    pinned: bool = False
    added: bool = False  # after the fit, so the log says nothing of it

    @property
    def entry(self) -> Entry:
        entry: Entry = json.loads(self.definition or "{}")
        return entry

    @property
    def group(self) -> str:
        """The server. Without one, a prefix such as that of ``mail.send`` stands in."""
        if self.server:
            return self.server
        return prefix[1] if (prefix := _NAMESPACE.match(self.name)) else ""

    @property
    def short_name(self) -> str:
        """The name without such a prefix."""
        prefix = _NAMESPACE.match(self.name)
        return self.name[prefix.end() - 1 :] if prefix else self.name

    @property
    def parameter_text(self) -> str:
        """The names and descriptions of its arguments."""
        parameters = definitions.schema(self.entry).get("properties")
        if not isinstance(parameters, dict):
            return ""
        return " ".join(
            f"{name} {about.get('description', '') if isinstance(about, dict) else ''}"
            for name, about in parameters.items()
        )


@dataclass(frozen=True, eq=False)
class Tools:
    """M tools, in catalog order."""

    rows: list[Tool]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> list[str]:
        return [tool.id for tool in self.rows]

    @cached_property
    def pinned(self) -> Bools:
        return np.array([tool.pinned for tool in self.rows])

    @cached_property
    def added(self) -> Bools:
        return np.array([tool.added for tool in self.rows])

    @cached_property
    def group(self) -> Ints:
        """(M,) each tool's server, numbered as they first appear."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(tool.group, len(numbers)) for tool in self.rows])

    @cached_property
    def group_sizes(self) -> Ints:
        return np.bincount(self.group)

    @cached_property
    def api_names(self) -> list[str]:
        """Distinct names that OpenAI and Anthropic accept."""
        spellings = zip(*((t.server, t.name, t.logged_name) for t in self.rows), strict=True)
        return definitions.legal_names(self.ids, definitions.spoken_names(*spellings))

    def spelt(self, name: str) -> list[int]:
        """The tools with this id or name; failing that, in any letter case and punctuation."""
        exact, loose = self.spellings
        found = exact.get(name) or loose.get(_loose(name))
        return found or loose.get(_loose(CAMEL.sub("_", name)), [])

    @cached_property
    def spellings(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """The tools that have each name: as it is, and in lower case with plain separators."""
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for place, (tool, api_name) in enumerate(zip(self.rows, self.api_names, strict=True)):
            given = {tool.id, tool.name, tool.logged_name, api_name} - {""}
            for name in given:
                exact.setdefault(name, []).append(place)
            short = tool.short_name
            given |= {short, f"{tool.server}/{short}", CAMEL.sub("_", short)}
            for name in set(map(_loose, given)) - {""}:
                loose.setdefault(name, []).append(place)
        return exact, loose

    def definition(self, place: int, dialect: str) -> Entry:
        if dialect not in definitions.DIALECTS:
            known = listing(list(definitions.DIALECTS), 10)
            raise SacError(f"Definitions come as {known}, not as {code(dialect)}.")
        tool = self.rows[place]
        entry = tool.entry
        if definitions.is_function(entry):
            name = tool.name if dialect == "mcp" else self.api_names[place]
            return definitions.definition(entry, name, dialect)
        if "type" in entry:  # the provider's own tool
            return entry
        raise SacError(
            f"The catalog gave no schema for {code(tool.id)}. Fit the router with a catalog of "
            "full definitions, or look the selected ids up in your own."
        )

    def adding(self, entries: Iterable[Mapping[str, Any]], server: str, pin: bool) -> Tools:
        """With new tools at the end. A known tool keeps its place and takes the new definition."""
        rows = {tool.id: tool for tool in self.rows}
        for entry in entries:
            new = _tool(entry, server, pin)
            if old := rows.get(new.id):
                new = old._replace(
                    description=new.description, definition=new.definition, pinned=old.pinned or pin
                )
            rows[new.id] = new
        return Tools(list(rows.values()))


def _loose(name: str) -> str:
    return (name if name.isalnum() else _SEPARATORS.sub("_", name).strip("_")).casefold()


def _tool(entry: Mapping[str, Any], server: str, pin: bool) -> Tool:
    body = definitions.inner(dict(entry)) if isinstance(entry, Mapping) else {}
    name, description = body.get("name"), body.get("description")
    if not isinstance(name, str) or not name:
        raise SacError(f"A tool definition needs a name, and {code(entry)} has none.")
    server = str(entry.get("server") or server)
    text = description if isinstance(description, str) else ""
    definition = json.dumps(dict(entry), default=str)
    return Tool(
        f"{server}/{name}" if server else name, name, server, "", text, definition, pin, True
    )
