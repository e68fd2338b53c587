"""A catalog entry of any shape as a tool definition in each API's dialect.

A saved router uses this too, so it imports only the standard library.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

Entry = dict[str, Any]

SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters", "parametersJsonSchema")
BYTES_PER_TOKEN = 4  # the estimate behind every count of definitions' tokens
CHAT_LIMIT = 128  # tools in one request to OpenAI's Chat Completions
# Each dialect's key for the schema, and the other keys that an entry in that dialect keeps.
DIALECTS = {
    "openai-chat": ("parameters", ("strict",)),
    "openai-responses": ("parameters", ("strict",)),
    "anthropic": (
        "input_schema",
        ("strict", "input_examples", "allowed_callers", "eager_input_streaming", "cache_control"),
    ),
    "mcp": ("inputSchema", ("title", "outputSchema", "annotations", "icons", "execution", "_meta")),
}
LONGEST_NAME = 64
SEARCH = "sac_tool_search"  # the tool through which a routed agent finds the others
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def inner(entry: Entry) -> Entry:
    """The part that holds the name, which some APIs wrap."""
    for key in ("function", "custom", "toolSpec"):
        if isinstance(entry.get(key), dict):
            return entry[key]
    return entry


def is_function(entry: Entry) -> bool:
    """Whether it says what arguments it takes, as a bare name or a hosted tool does not."""
    return entry.get("type") == "function" or any(key in inner(entry) for key in SCHEMA_KEYS)


def schema(entry: Entry) -> Entry:
    """The JSON Schema of its arguments, which every API wants to be of type object."""
    given = (inner(entry).get(key) for key in SCHEMA_KEYS)
    found = next((value for value in given if isinstance(value, dict)), {})
    found = found.get("json", found) if "toolSpec" in entry else found
    return {**(found or {"properties": {}}), "type": "object"}


def definition(entry: Entry, name: str, dialect: str) -> Entry:
    """The entry under ``name``, in one of `DIALECTS`."""
    body, (schema_key, own_keys) = inner(entry), DIALECTS[dialect]
    fields: Entry = {"name": name}
    if isinstance(body.get("description"), str) and body["description"]:
        fields["description"] = body["description"]
    fields[schema_key] = schema(entry)
    fields |= {key: body[key] for key in own_keys if key in body and schema_key in body}
    if dialect == "openai-chat":
        return {"type": "function", "function": fields}
    if dialect == "openai-responses":
        return {"type": "function", **fields, "strict": fields.get("strict", False)}
    return fields


def cleaned(name: str) -> str:
    """With an underscore for each character that OpenAI and Anthropic refuse in a name."""
    return _ILLEGAL.sub("_", name)


def spoken_names(servers: Sequence[str], names: Sequence[str], logged: Sequence[str]) -> list[str]:
    """What a model would call each tool of a whole catalog.

    That is its logged spelling, else its name, or ``server__name`` where servers share one.
    """
    claims = Counter(names)
    return [
        spelling or (f"{server}__{name}" if server and claims[name] > 1 else name)
        for server, name, spelling in zip(servers, names, logged, strict=True)
    ]


def legal_names(
    ids: Sequence[str], spoken: Sequence[str], reserved: Iterable[str] = ()
) -> list[str]:
    """Distinct names that OpenAI and Anthropic accept. One that already is so stays as it is."""
    before = Counter([*spoken, *reserved])
    after = Counter(cleaned(name) for name in before.elements())
    legal = []
    for tool, wanted in zip(ids, spoken, strict=True):
        name = cleaned(wanted)
        if (before if name == wanted else after)[name] > 1 or len(name) > LONGEST_NAME:
            digest = hashlib.sha256(tool.encode()).hexdigest()[:10]
            name = f"{name[: LONGEST_NAME - len(digest) - 1]}_{digest}"
        legal.append(name)
    return legal
