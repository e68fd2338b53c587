"""Which of an application's tools a model is offered, worked out from the conversation so far."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from sac_analysis.clients import definitions
from sac_analysis.clients.definitions import Entry
from sac_analysis.router.conversation import SEARCH_RESULTS
from sac_analysis.router.router import Router

SEARCH, DISPATCH = definitions.SEARCH, "sac_call_tool"
SERVER_SEARCH = "sac_server_search"  # a server's, whose client may have `SEARCH` too
SEARCH_TOOL: Entry = {
    "name": SEARCH,
    "description": "Find and load more tools. You have many more than are listed, so search "
    "before you conclude that you cannot do something.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What the tool does, or its name."}
        },
        "required": ["query"],
    },
}
# For a model that takes no new tools in mid-conversation.
DISPATCH_TOOL: Entry = {
    "name": DISPATCH,
    "description": "Call a tool whose definition was given in the conversation.",
    "inputSchema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name", "arguments"],
    },
}
# How a search's result begins, as the application writes it. The query follows.
SEARCHED = "Loaded the best tools for the query: "
_EXTENDED_ROUTERS = 4  # kept in memory, one for each set of tools that the fit did not know
_PAIRINGS = 32  # kept in memory, one for each list of allowed tools


class Call(NamedTuple):
    """A model's call of a tool, without its arguments or its result."""

    id: str
    name: str
    error: bool | None = None  # None where nothing says
    size: int | None = None  # of its result, in characters
    query: str = ""  # of a call of `SEARCH`
    declined: bool = False  # by the user


class Summary(str):
    """What a model wrote of the earlier conversation. It loads tools, and is never recorded."""


# A text for each message of the user, and the calls, if any, for each reply of the model.
History = Sequence[str | Sequence[Call]]


class LiveTool(NamedTuple):
    """A tool that the application allows now."""

    name: str  # as the model sees it
    server: str
    description: str
    routable: bool  # a plain function, which the application has not deferred or pinned

    @property
    def id(self) -> str:
        return f"{self.server}/{self.name}" if self.server else self.name


def live_tools(entries: Iterable[Mapping[str, Any]]) -> dict[LiveTool, Entry]:
    """The definitions that have a name, in any dialect."""
    found = {}
    for given in entries:
        entry = given if isinstance(given, dict) else dict(given)
        body = definitions.inner(entry)
        if (name := body.get("name")) and name != SEARCH:
            # Through the dispatcher, a tool would escape the limit on who may call it.
            held = entry.get("pinned") or entry.get("defer_loading") or entry.get("allowed_callers")
            routable = not held and definitions.is_function(entry)
            about = str(entry.get("server") or ""), str(body.get("description") or "")
            found[LiveTool(name, *about, routable)] = entry
    return found


def described(entries: Iterable[Mapping[str, Any]]) -> str:
    """Definitions as text, for a model that calls them through `DISPATCH`."""
    lines = [f"These tools are now available. Call them through {DISPATCH}."]
    for tool, entry in live_tools(entries).items():
        shown = definitions.definition(entry, tool.name, "mcp")
        shown = {key: shown[key] for key in ("name", "description", "inputSchema") if key in shown}
        lines.append(json.dumps(shown, ensure_ascii=False, separators=(",", ":")))
    return "\n".join(lines)


@dataclass(frozen=True)
class Offer:
    """The tools for one request to a model, by the names that it sees."""

    routed: bool = False  # If not, the request stays as it is, with all its tools and no search.
    fixed: list[str] = field(default_factory=list)  # for the cached prefix, beside the search
    added: list[list[str]] = field(default_factory=list)  # before each reply, the coming one last
    by_need: list[str] = field(default_factory=list)  # all added names, the last needed first
    found: list[dict[str, list[str]]] = field(default_factory=list)  # as `added`, by query

    def loaded(self, most: int | None = None) -> list[str]:
        """The fixed names and then the added ones; past ``most``, those that were needed last."""
        ranked = dict.fromkeys([*self.by_need[:SEARCH_RESULTS], *self.fixed, *self.by_need])
        kept = set(list(ranked)[:most])
        return [name for names in (self.fixed, *self.added) for name in names if name in kept]


class Matcher:
    """Pairs an application's tools with a router's. Threads can share one."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self._extended = lru_cache(_EXTENDED_ROUTERS)(self._with_tools)
        self._paired = lru_cache(_PAIRINGS)(self._pairs)

    def match(self, live: Mapping[LiveTool, Entry]) -> tuple[Router, dict[LiveTool, str]]:
        """A router that knows every routable tool, and each one's id there."""
        ids, left = self._paired(tuple(live))
        new = [(tool, json.dumps(definitions.schema(live[tool]), default=str)) for tool in left]
        return self._extended(tuple(new)) if new else self.router, ids

    def _pairs(self, live: tuple[LiveTool, ...]) -> tuple[dict[LiveTool, str], list[LiveTool]]:
        """Each routable tool's id, and the tools that the router does not know.

        The surest spelling decides first. A tool that could be several, or one of several that
        could be the same, is taken to be new.
        """
        known, paired = self.router.knowledge.tools, dict[str, LiveTool]()
        left = [tool for tool in live if tool.routable]
        for spell in _SPELLINGS:
            claims = defaultdict(list)
            for tool in left:
                spelt = spell(tool)
                ids = [known.ids[place] for place in known.spelt(spelt)]
                if spelt in ids or len(ids) == 1:
                    claims[spelt if spelt in ids else ids[0]].append((spelt not in ids, tool))
            for key, own in claims.items():
                if len(own) == 1 or not min(own)[0]:  # Its very id outranks a likeness.
                    paired.setdefault(key, min(own)[1])
            taken = set(paired.values())
            left = [tool for tool in left if tool not in taken]
        return {tool: key for key, tool in paired.items()} | {t: t.id for t in left}, left

    def _with_tools(self, new: tuple[tuple[LiveTool, str], ...]) -> Router:
        return self.router.with_tools(
            {**tool._asdict(), "inputSchema": json.loads(schema)} for tool, schema in new
        )


_SPELLINGS: tuple[Callable[[LiveTool], str], ...] = (
    lambda tool: tool.id,
    lambda tool: tool.name,
    lambda tool: tool.name.removeprefix("mcp_"),  # with its server in it: mcp__shop__find
    lambda tool: tool.name.rpartition("__")[2],
)


class Replay:
    """A router's conversation, fed with a history. The same history gives the same offer."""

    def __init__(self, matcher: Matcher, live: Mapping[LiveTool, Entry]) -> None:
        router, ids = matcher.match(live)
        self._names = {key: tool.name for tool, key in ids.items()}
        self._ids = {name: key for key, name in self._names.items()}
        self._chat, self._tools = router.conversation(self._names), list(live)
        self._seen: list[Any] = []
        fixed = {self._names[key] for key in self._chat.fixed}
        self._fixed = [tool.name for tool in live if tool.name in fixed or not tool.routable]
        self._foreseen = set(self._fixed)  # loaded without a search
        self._added: list[list[str]] = [[]]
        self._found: list[dict[str, list[str]]] = [{}]
        self._by_need: dict[str, None] = {}

    def follow(self, live: Mapping[LiveTool, Entry], history: History) -> bool:
        """Take in what is new. False if the tools or the earlier history have changed."""
        steps = [step if isinstance(step, str) else _essence(step) for step in history]
        if list(live) != self._tools or steps[: len(self._seen)] != self._seen:
            return False
        for step in steps[len(self._seen) :]:
            if isinstance(step, str):
                self._add(self._chat.request(step), foreseen=True)
            else:
                self._reply(step)
            self._seen.append(step)
        return True

    def offer(self) -> Offer:
        # A server with SAC has hidden tools already, and no search of ours would find those.
        served = any(tool.name.endswith(DISPATCH) for tool in self._tools)
        if served or len(self._fixed) == len(self._tools):
            return Offer()
        added, by_need = [*map(list, self._added)], [*reversed(self._by_need)]
        return Offer(True, [*self._fixed], added, by_need, [*self._found])

    def misses(self, name: str) -> bool:
        """Whether this is an allowed tool that the router has not loaded of its own accord."""
        return name in self._ids and name not in self._foreseen

    def search(self, query: str) -> list[str]:
        """The best names, which are then loaded."""
        found = self._chat.search(query)
        if named := self._ids.get(query.strip()):  # The router may spell its name otherwise.
            found = list(dict.fromkeys([named, *found]))[: max(len(found), 1)]
        self._add(found, foreseen=False)
        return [self._names[key] for key in found]

    def _reply(self, calls: Sequence[tuple[str, str]]) -> None:
        self._added.append([])
        self._found.append({query: self.search(query) for name, query in calls if name == SEARCH})
        if called := [self._ids[name] for name, _ in calls if name in self._ids]:
            self._add(called, foreseen=False)
            self._add([key for key in self._chat.called(called) if key not in called], True)

    def _add(self, ids: Sequence[str], foreseen: bool) -> None:
        names = [name for key in ids if (name := self._names[key]) not in self._fixed]
        self._added[-1] += [name for name in dict.fromkeys(names) if name not in self._by_need]
        for name in reversed(names):
            self._by_need.pop(name, None)
            self._by_need[name] = None
        if foreseen:
            self._foreseen.update(names)


def _essence(calls: Sequence[Call]) -> list[tuple[str, str]]:
    return [(call.name, call.query) for call in calls]
