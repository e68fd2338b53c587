"""Plain requests to Anthropic's Messages API and OpenAI's Responses and Chat Completions.

Neither SDK is imported. A request's messages may be dictionaries or the SDK's objects, and the
application's own lists are never changed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from sac_analysis.clients import definitions
from sac_analysis.clients.definitions import CHAT_LIMIT, Entry
from sac_analysis.router.integrations.offers import (
    DISPATCH,
    DISPATCH_TOOL,
    SEARCH,
    SEARCH_TOOL,
    SEARCHED,
    Call,
    History,
    LiveTool,
    Offer,
    described,
)
from sac_analysis.router.integrations.recording import part

# How a tool joins a conversation: by the provider's own message for that; as text, to be called
# through `DISPATCH`; or in the request's ``tools``, which alone rewrites the cache.
Adding = Literal["inline", "text", "tools"]
Live = Mapping[LiveTool, Entry]

_THINKING = ("thinking", "redacted_thinking", "reasoning")
# An application may wrap each result, as in JSON.
_SEARCH_RESULT = re.compile(rf".{{0,100}}?{SEARCHED}(.*)", re.DOTALL)
ANTHROPIC_BETA = "inline-tools-2026-09-15"
_STRICT_SEARCH = {
    "name": SEARCH,
    "description": SEARCH_TOOL["description"],
    "parameters": SEARCH_TOOL["inputSchema"] | {"additionalProperties": False},
    "strict": True,
}


class Result(NamedTuple):
    id: str
    error: bool | None
    content: Any
    declined: bool = False


class Api:
    """One API's wire format. The defaults are those of Chat Completions."""

    key, dialect, text_role = "messages", "openai-chat", "system"
    ways: tuple[Adding, ...] = ("text", "tools")  # best first
    most_tools: int | None = CHAT_LIMIT

    def items(self, request: Mapping[str, Any]) -> list[Any]:
        given = request.get(self.key) or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)

    def history(self, items: Sequence[Any], earlier: History = ()) -> tuple[History, list[int]]:
        """The conversation, and the item at which each of its replies starts.

        ``earlier`` is the part that the provider keeps, which has no items.
        """
        steps = [step if isinstance(step, str) else list(step) for step in earlier]
        calls = next((step for step in reversed(steps) if isinstance(step, list)), [])
        starts, replying = [], False
        for place, item in enumerate(items):
            if self.is_reply(item):
                if not replying:
                    starts.append(place)
                    steps.append(calls := [])
                calls += self.calls(item)
            for result in self.results(item):
                said = _text(result.content)
                searched = _SEARCH_RESULT.match(said)
                if searched and all(call.id != result.id for call in calls):
                    # The provider keeps the call, and another process may have received it.
                    calls.append(Call(result.id, SEARCH, query=searched[1]))
                ended: Entry = {"error": result.error, "declined": result.declined}
                ended["size"] = len(said)
                calls[:] = [
                    call._replace(**ended) if call.id == result.id else call for call in calls
                ]
            if said := self.said(item):
                steps.append(said)
            replying = self.is_reply(item)
        return steps, starts

    def routed(self, request: Mapping[str, Any], live: Live, offer: Offer, adding: Adding) -> Entry:
        """A copy of the request with the offer's tools and the search."""
        given, entries = request["tools"], {tool.name: entry for tool, entry in live.items()}
        forced = entries.keys() & set(_names(request.get("tool_choice")))
        prefix = {*offer.fixed, *forced}
        own = [SEARCH_TOOL, DISPATCH_TOOL] if adding == "text" else [SEARCH_TOOL]
        tools = [tool for tool in given if not (name := _name(tool)) or name in prefix]
        if adding == "tools" and any(definitions.inner(e).get("strict") for e in entries.values()):
            own = [_STRICT_SEARCH]  # OpenAI's ``parse`` takes only strict tools.
        tools += [definitions.definition(tool, tool["name"], self.dialect) for tool in own]
        items = self.items(request)
        if adding == "tools":
            loaded = offer.loaded(self.most_tools and self.most_tools - 1 - len(forced))
            tools += [entries[name] for name in loaded if name not in prefix]
        elif adding == "text":
            hidden = entries.keys() - prefix
            items = [self.dispatched(item, hidden) for item in items]
        # From the end, since the offer's first lists may belong to a part that the provider keeps.
        spans = list(pairwise([0, *self.history(items)[1], len(items)]))
        steps = zip(spans[::-1], offer.added[::-1], offer.found[::-1], strict=False)
        for (start, end), names, found in steps:
            if adding == "text":  # The provider may have compacted away a text that it was sent.
                names = list(dict.fromkeys([*names, *(best[0] for best in found.values() if best)]))
            new = [_uncached(entries[name]) for name in names if name not in prefix]
            if new and adding != "tools":
                note = {"role": self.text_role, "content": described(new)}
                items.insert(end, self.addition(new) if adding == "inline" else note)
            if answers := {SEARCHED + query: _answer(best) for query, best in found.items()}:
                items[start:end] = [self.answered(item, answers) for item in items[start:end]]
        # A breakpoint on a tool moves to the end of the new list.
        if marks := [tool["cache_control"] for tool in given if tool.get("cache_control")]:
            tools = [*map(_uncached, tools[:-1]), {**tools[-1], "cache_control": marks[-1]}]
        return {**request, "tools": tools, self.key: items}

    def answered(self, item: Any, answers: Mapping[str, str]) -> Any:
        """The item with the names that a search found, in place of the application's result.

        They come from this request's own tools, so no other conversation's can be named.
        """
        searched = any(_text(result.content) in answers for result in self.results(item))
        return self.copied(item, answers) if searched else item

    def without_thinking(self, item: Any) -> Any:
        """The item without its thinking blocks; None if nothing else is in it."""
        if part(item, "type") in _THINKING:
            return None
        if not _blocks(item, *_THINKING):
            return item
        kept = [block for block in part(item, "content") if part(block, "type") not in _THINKING]
        _update(item := copy(item), content=kept)
        return item if kept or self.uses(item) else None

    def undispatch(self, reply: Any, allowed: Collection[str]) -> None:
        """Turn a reply's calls of `DISPATCH` into the calls that they stand for, in place.

        So the application sees the real tool, and its own approval rules apply.
        """
        for item in self.output(reply):
            for call in self.uses(item):
                if part(call, "name") == DISPATCH:
                    self.rewrite(item, call, *_meant(_arguments(call), allowed))

    def dispatched(self, item: Any, names: Collection[str]) -> Any:
        """The item as the model wrote it, with its calls of these tools through `DISPATCH`."""
        if not any(part(call, "name") in names for call in self.uses(item)):
            return item
        item = self.copied(item, {})
        for call in self.uses(item):
            if (name := call["name"]) in names:
                self.rewrite(item, call, DISPATCH, {"name": name, "arguments": _arguments(call)})
        return item

    def calls(self, item: Any) -> list[Call]:
        holders = part(item, "tool_calls") or self.uses(item)
        ids = [part(holder, "call_id") or part(holder, "id") for holder in holders]
        return list(map(call_of, ids, self.uses(item)))

    def copied(self, item: Any, texts: Mapping[str, str]) -> Any:
        """A copy that may be changed, with these texts replaced."""
        return plain(item, texts)

    def is_reply(self, item: Any) -> bool:
        return bool(part(item, "role") == "assistant")

    def said(self, item: Any) -> str:
        """The user's text, if it is a message of theirs."""
        return _text(part(item, "content")) if part(item, "role") == "user" else ""

    def output(self, reply: Any) -> list[Any]:
        return [part(choice, "message") for choice in part(reply, "choices") or ()]

    def uses(self, item: Any) -> list[Any]:
        """The parts of an item that hold a tool's name and its arguments."""
        calls = part(item, "tool_calls") or ()
        return [part(call, "function") or part(call, "custom") for call in calls]

    def results(self, item: Any) -> list[Result]:
        is_result = part(item, "role") == "tool"
        return [Result(part(item, "tool_call_id"), None, part(item, "content"))] * is_result

    def rewrite(self, item: Any, call: Any, name: str, arguments: Entry) -> None:
        _update(call, name=name, arguments=json.dumps(arguments, ensure_ascii=False))

    def addition(self, entries: list[Entry]) -> Entry:
        """The provider's own message that adds tools."""
        return {"type": "additional_tools", "role": "developer", "tools": entries}


class Responses(Api):
    key, dialect, text_role = "input", "openai-responses", "developer"
    ways, most_tools = ("inline", "text", "tools"), None

    def is_reply(self, item: Any) -> bool:
        kind = part(item, "type") or ""
        return (part(item, "role") or "assistant") == "assistant" and not kind.endswith(
            ("_output", "_response")
        )

    def output(self, reply: Any) -> list[Any]:
        return list(part(reply, "output") or ())

    def uses(self, item: Any) -> list[Any]:
        return [item] * (part(item, "type") in ("function_call", "custom_tool_call"))

    def results(self, item: Any) -> list[Result]:
        is_result = part(item, "type") in ("function_call_output", "custom_tool_call_output")
        return [Result(part(item, "call_id"), None, part(item, "output"))] * is_result


class Anthropic(Api):
    dialect, text_role = "anthropic", "user"
    ways, most_tools = ("inline", "text", "tools"), None

    def __init__(self, client_betas: str | None = None) -> None:
        self._betas = [client_betas] if client_betas else []

    def routed(self, request: Mapping[str, Any], live: Live, offer: Offer, adding: Adding) -> Entry:
        routed = super().routed(request, live, offer, adding)
        if adding == "inline":
            headers = dict(request.get("extra_headers") or {})
            betas = [headers.pop(key) for key in list(headers) if key.lower() == "anthropic-beta"]
            betas = [*(betas or request.get("betas") or self._betas), ANTHROPIC_BETA]
            routed["extra_headers"] = headers | {"anthropic-beta": ",".join(betas)}
        return routed

    def output(self, reply: Any) -> list[Any]:
        return [reply]

    def uses(self, item: Any) -> list[Any]:
        return _blocks(item, "tool_use", "server_tool_use")

    def results(self, item: Any) -> list[Result]:
        return [
            Result(
                part(block, "tool_use_id"), bool(part(block, "is_error")), part(block, "content")
            )
            for block in _blocks(item, "tool_result")
        ]

    def rewrite(self, item: Any, call: Any, name: str, arguments: Entry) -> None:
        _update(call, name=name, input=arguments)

    def addition(self, entries: list[Entry]) -> Entry:
        tools = [{"type": "tool_definition", "definition": entry} for entry in entries]
        return {"role": "system", "content": [{"type": "tool_addition", "tool": t} for t in tools]}


APIS = CHAT, RESPONSES, ANTHROPIC = Api(), Responses(), Anthropic()


def _meant(given: Entry, allowed: Collection[str]) -> tuple[str, Entry]:
    """The call that these arguments of `DISPATCH` stand for.

    Any other name becomes a search. So do malformed arguments, since a tool that ran without them
    might do far more than was meant.
    """
    name, arguments = given.get("name"), _decoded(given.get("arguments", {}))
    whole = arguments is not None and given.keys() <= {"name", "arguments"}
    if whole and isinstance(name, str) and (name in allowed or name == SEARCH):
        return name, arguments or {}
    return SEARCH, {"query": str(name)}


def _answer(names: Sequence[str]) -> str:
    return f"Loaded: {', '.join(names) or 'nothing'}. If none fits, search again in other words."


def _blocks(item: Any, *kinds: str) -> list[Any]:
    content = part(item, "content")
    blocks = content if isinstance(content, list | tuple) else ()
    return [block for block in blocks if part(block, "type") in kinds]


def _text(content: Any) -> str:
    if not isinstance(content, list | tuple):
        return content if isinstance(content, str) else ""
    return "\n".join(said for block in content if isinstance(said := part(block, "text"), str))


def call_of(call_id: Any, use: Any) -> Call:
    name = str(part(use, "name") or "")
    query = _arguments(use).get("query", "") if name == SEARCH else ""
    return Call(str(call_id or ""), name, query=str(query))


def _arguments(use: Any) -> Entry:
    return _decoded(part(use, "arguments") or part(use, "input") or part(use, "args")) or {}


def _decoded(arguments: Any) -> Entry | None:
    """None where a model wrote arguments that are no JSON object."""
    try:
        found = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


def _name(tool: Entry) -> str:
    return str(definitions.inner(tool).get("name", ""))


def _names(choice: Any) -> Iterator[str]:
    """The tools that a ``tool_choice`` names, at any depth."""
    if isinstance(choice, Mapping):
        yield str(choice.get("name"))
        choice = list(choice.values())
    for inner in choice if isinstance(choice, list | tuple) else ():
        yield from _names(inner)


def _uncached(tool: Mapping[str, Any]) -> Entry:
    return {key: value for key, value in tool.items() if key != "cache_control"}


def plain(value: Any, texts: Mapping[str, str]) -> Any:
    """In plain dictionaries and lists, with the keys that the SDK would send and texts replaced."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(mode="json", exclude_unset=True, by_alias=True)
    if isinstance(value, Mapping):
        return {key: plain(inner, texts) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner, texts) for inner in value]
    return texts.get(value, value) if isinstance(value, str) else value


def _update(target: Any, **values: Any) -> None:
    for key, value in values.items():
        if isinstance(target, dict):
            target[key] = value
        else:
            setattr(target, key, value)
