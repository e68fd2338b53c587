"""The log that an agent writes for SAC. `logs/formats/sac_record.py` reads it.

Each process appends JSON lines to its own file, a new one each day, so no lock between processes
is needed. Each file holds the definitions that it refers to, so any of them can be deleted.
"""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from sac_analysis.clients import definitions
from sac_analysis.clients.definitions import Entry
from sac_analysis.logs.credentials import MASK, masked_opening, without_tokens
from sac_analysis.router.integrations.offers import Call, LiveTool

KEY, VERSION = "sac_record", 1
_REMEMBERED = 100_000  # definitions and offers; past that they are written again


class Recorder:
    """Appends to files that only their owner can read. Threads can share one."""

    def __init__(self, folder: str | Path) -> None:
        self._folder, self._lock = Path(folder).expanduser().absolute(), threading.Lock()
        self._name = secrets.token_hex(4)  # Containers that share a folder may share a process id.
        self._written: set[LiveTool | str] = set()
        self._whole = True  # The last write did not fail.

    def write(self, event: Entry, live: Mapping[LiveTool, Entry] | None = None) -> None:
        """Append one event, and the tools on offer unless the file has them."""
        with self._lock:
            now = time.time()
            day = time.strftime("%Y-%m-%d", time.gmtime(now))
            path = self._folder / f"{day}-{self._name}-{os.getpid()}.jsonl"
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(path, "ab", opener=_private) as file:
                if not (file.tell() and self._whole) or len(self._written) > _REMEMBERED:
                    self._written.clear()
                start, self._whole = b"" if self._whole else b"\n", False
                lines = [{"time": round(now, 6), **event}]
                if live is not None:
                    lines[0]["offer"] = offer = _offer_id(tuple(live))
                    lines = [*self._offer(offer, live), *lines]
                file.write(start + b"".join(map(_line, lines)))
            self._whole = True

    def _offer(self, offer: str, live: Mapping[LiveTool, Entry]) -> list[Entry]:
        if offer in self._written:
            return []
        new = [_definition(tool, live[tool]) for tool in live if tool not in self._written]
        self._written.update([offer, *live])
        return [{"offer": offer, "tools": [[t.server, t.name] for t in live], "definitions": new}]


@lru_cache(32)
def _offer_id(live: tuple[LiveTool, ...]) -> str:
    return digest(live)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _line(content: Entry) -> bytes:
    text = json.dumps({KEY: VERSION, **content}, separators=(",", ":"), default=str)
    return text.encode() + b"\n"


def _definition(tool: LiveTool, entry: Entry) -> Entry:
    """Only what the model reads. A hosted tool's other keys may hold a token."""
    shown: Entry = {"name": tool.name, "server": tool.server, "description": tool.description}
    if definitions.is_function(entry):
        shown["inputSchema"] = definitions.schema(entry)
    elif "type" in entry:
        shown["type"] = entry["type"]
    text = json.dumps({key: value for key, value in shown.items() if value}, default=str)
    return dict(json.loads(without_tokens(text)))


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:16]


def identifier(text: str) -> str:
    """One that is a credential becomes its hash, since masking would make all such the same."""
    return text if masked_opening(text) == text else digest(text)


def label(name: str, value: str) -> str:
    """Under a name such as ``password``, any value is a credential."""
    return MASK if MASK in masked_opening(f"{name}=anything") else identifier(value)


def call_entry(call: Call, missed: bool) -> Entry:
    """A search's query is an argument, so it is left out."""
    entry = {
        "id": call.id,
        "name": masked_opening(call.name),  # A model can invent any name.
        "error": call.error,
        "size": call.size,
        "declined": call.declined or None,
        "missed": missed or None,
    }
    return {key: value for key, value in entry.items() if value is not None}


def part(value: Any, key: str) -> Any:
    """A key of a mapping or an attribute of an SDK's object; None if it has none."""
    return value.get(key) if isinstance(value, Mapping) else getattr(value, key, None)


def counts(usage: Any, depth: int = 3) -> Entry:
    """The numbers in any provider's or framework's usage object, under their own names."""
    fields = usage if isinstance(usage, Mapping) else getattr(usage, "__dict__", {})
    found: Entry = {}
    for key, value in fields.items():
        if type(value) is int:
            found[key] = value
        elif depth and not key.startswith("_") and (inner := counts(value, depth - 1)):
            found[key] = inner
    return found
