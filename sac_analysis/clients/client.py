"""What a vendor's file says of a client, and the steps that their config writers share."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from sac_analysis.clients.definitions import (
    Entry,
    definition,
    is_function,
    legal_names,
    schema,
    spoken_names,
)
from sac_analysis.errors import Lacks
from sac_analysis.words import code, count, hint, listing

CANNOT_DEFER, CAN_DEFER, ALREADY_DEFERS = "cannot defer", "can defer", "already defers"
SEARCHES = ("ToolSearch", "tool_search", "tool_search_tool_bm25", "tool_search_tool_regex")
_BRANCHES = ("anyOf", "oneOf", "allOf")


class Tool(NamedTuple):
    """A row of a verdict's table."""

    id: str
    server: str  # "" if unknown
    name: str
    verdict: str = "defer"
    logged_name: str = ""  # the client's spelling, if it is not the name
    definition: str = ""  # the catalog's entry as JSON text
    builtin: bool = False
    offered_share: float = 1.0

    @property
    def entry(self) -> Entry:
        entry: Entry = json.loads(self.definition or "{}", parse_constant=lambda _: None)
        return entry


@dataclass(frozen=True)
class Plan:
    """A verdict as plain data, from which a config is written."""

    tools: Sequence[Tool]  # in catalog order
    off_catalog: Sequence[Tool] = ()  # not in the catalog, but called without an error

    @property
    def dropped(self) -> list[Tool]:
        return [tool for tool in self.tools if tool.verdict == "drop"]

    @property
    def dropped_on_servers(self) -> list[Tool]:
        return [tool for tool in self.dropped if tool.server]

    @property
    def staying(self) -> list[Tool]:
        return [tool for tool in self.tools if tool.verdict != "drop"]


@dataclass(frozen=True)
class Draft:
    """A config's text."""

    text: str
    notes: Sequence[str] = ()  # sentences, such as what the client cannot express
    spared: Sequence[str] = ()  # ids of tools that the text cannot remove or defer


@dataclass(frozen=True)
class Loading:
    """What a client puts in a request, and so what a cut saves.

    Sizes are a quarter of the bytes that the real client sent; ``tests/clients`` checks them.
    """

    kind: str = CANNOT_DEFER
    deferred_as: Literal["nothing", "name", "name and description"] = "nothing"
    own_tokens: int = 0  # its own prompt and built-in tools; 0 where the user writes those
    added_tokens: int = 0  # what it adds to each definition
    always_key: str = ""  # in a definition's ``_meta``: this tool is never deferred
    unless: str = ""  # when one that already defers does not, to follow "If"


@dataclass(frozen=True)
class McpSettings:
    """Where a client keeps its MCP servers, and how it hides them or their tools."""

    files: tuple[str, ...]  # relative to a project, or to the home folder after ~/
    servers: Callable[[Entry], Entry]  # a parsed file -> each server's entry, by name
    is_off: Callable[[Entry, str], bool] = lambda file, server: False  # outside its own entry
    shown_key: str = ""  # in a server's entry: the only tools to show
    hidden_key: str = ""  # in a server's entry: tools to hide
    tool_meta: Callable[[Entry], Entry] = lambda entry: {}  # a server's entry -> its tools' _meta


@dataclass(frozen=True)
class Transcripts:
    """Where a coding agent keeps its sessions."""

    agent: str
    home: str  # its own folder, within the user's
    patterns: tuple[str, ...]  # of folders within that
    variable: str = ""  # in the environment, which moves its folder


@dataclass(frozen=True)
class Client:
    """A program or API that offers tools to a model, and so a target of ``sac export``."""

    name: str  # for --to and --client; also its transcripts' format, if SAC reads them
    title: str
    file_name: str  # never that of the client's own file, which a download could replace
    language: str
    where: str  # a sentence on where the config goes
    write: Callable[[Plan], Draft]
    loading: Loading = Loading()
    needs_server: bool = False  # its rules cannot name a tool whose server is unknown
    takes_router: bool = False  # the user's own code makes its requests, so it can run a router
    spell: Callable[[str, str], str] | None = None  # a server and its tool -> what the model sees
    builtins: str = ""  # its own tools' names, with spaces between
    settings: McpSettings | None = None
    transcripts: Transcripts | None = None
    instructions: str = ""  # the file of standing instructions that it reads
    plugin_command: str = ""  # to be followed by "enable" or "disable", and a plugin's name


def as_json(config: Any) -> str:
    return json.dumps(config, indent=2, allow_nan=False)


def setting(document: Any, *path: str) -> Entry:
    """The object at this path in a parsed settings file; empty if there is none."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def is_listed(name: str, names: Any) -> bool:
    """Whether a setting is a list that holds this name."""
    return isinstance(names, list) and name in names


def by_server(tools: Iterable[Tool]) -> dict[str, list[str]]:
    """Each server's own names for these tools."""
    names: dict[str, list[str]] = {}
    for tool in tools:
        names.setdefault(tool.server, []).append(tool.name)
    return names


def server_draft(
    plan: Plan, text: str, notes: Sequence[str] = (), spared: Sequence[str] = ()
) -> Draft:
    """A draft of rules by server, with notes on tools that have none and on emptied servers."""
    notes = list(notes)
    serverless = [tool.id for tool in plan.tools if not tool.server and tool.verdict != "keep"]
    if serverless:
        notes.append(
            f"This client names a tool by its server, and the catalog gives none for "
            f"{count(len(serverless), 'tool')}, so no rule covers {listing(serverless)}. Give each "
            f"entry a `server`.{hint('sac catalog')}"
        )
    in_use = {"", *by_server(plan.staying), *by_server(plan.off_catalog)}
    if idle := [server for server in by_server(plan.tools) if server not in in_use]:
        notes.append(f"Nothing is left on {listing(idle, 10)}, which you can disconnect.")
    return Draft(text, notes, [*spared, *serverless])


@dataclass(frozen=True)
class Function:
    """A tool in a config that holds whole definitions."""

    id: str
    server: str
    name: str
    deferred: bool
    entry: Entry  # as the catalog has it

    @property
    def verbatim(self) -> bool:
        """Whether it is the provider's own tool, such as web search, and so copied as it is."""
        return not is_function(self.entry)

    def written(self, dialect: str) -> Entry:
        if self.verbatim:
            return {key: value for key, value in self.entry.items() if key != "defer_loading"}
        return definition(self.entry, self.name, dialect)


def staying_functions(
    plan: Plan, is_own: Callable[[Entry], bool] = lambda _: False
) -> tuple[list[Function], list[str]]:
    """Every tool that is not dropped, in catalog order and under its raw name; and notes.

    ``is_own`` tells which entries other than functions the client takes as they are.
    """
    functions: list[Function] = []
    builtins: list[str] = []
    undefined: list[str] = []
    for tool in plan.staying:
        entry = tool.entry
        if is_function(entry) or is_own(entry):
            functions.append(
                Function(tool.id, tool.server, tool.name, tool.verdict != "keep", entry)
            )
        else:
            (builtins if tool.builtin else undefined).append(tool.id)
    if undefined:  # without its schema, or left out, the tool would stop working
        raise Lacks(
            "This target holds whole definitions, and there is none that it takes for "
            f"{listing(undefined)}. Add a catalog with each tool's schema, or export the table "
            f"for the list of names.{hint('--catalog FILE')}"
        )
    notes = []
    if builtins:
        notes.append(f"Built-in tools are not written: keep your own {listing(builtins)}.")
    if working := [tool.id for tool in plan.off_catalog]:
        notes.append(
            f"The catalog lacks {listing(working)}, which the agent called without a logged "
            "error. If such a tool is real, keep your own definition of it beside these."
        )
    if any(tool.offered_share < 1 - 1e-9 for tool in plan.staying):
        notes.append(
            "Episodes were offered different tools, and this lists them all. The saving assumes "
            "that you go on choosing among them as you do now."
        )
    return functions, notes


def array_functions(
    plan: Plan, is_own: Callable[[Entry], bool], reserved: Iterable[str] = ()
) -> tuple[list[Function], list[str]]:
    """`staying_functions`, under names that OpenAI and Anthropic accept.

    Dropped tools count in settling clashes, so that a tool's name is the same under any verdict.
    """
    functions, notes = staying_functions(plan, is_own)
    ids = [tool.id for tool in plan.tools]
    spellings = zip(*((t.server, t.name, t.logged_name) for t in plan.tools), strict=True)
    spoken = dict(zip(ids, spoken_names(*spellings), strict=True))
    legal = dict(zip(ids, legal_names(ids, list(spoken.values()), reserved), strict=True))
    named = [f for f in functions if not f.verbatim]
    if shared := [spoken[f.id] for f in named if spoken[f.id] == f"{f.server}__{f.name}"]:
        notes.append(f"A name that servers share is written as server__name: {listing(shared)}.")
    if pairs := [
        f"{code(f.id)} as {code(legal[f.id])}" for f in named if legal[f.id] != spoken[f.id]
    ]:
        notes.append(
            f"The API would refuse some names, so your code must map back: {'; '.join(pairs)}."
        )
    if branching := [f.id for f in named if not schema(f.entry).keys().isdisjoint(_BRANCHES)]:
        notes.append(
            f"The API refuses a schema with `anyOf`, `oneOf` or `allOf` at its top level, as in "
            f"{listing(branching, 10)}. Before you send this, say that rule in the description "
            "instead."
        )
    return [replace(f, name=legal[f.id]) for f in functions], notes
