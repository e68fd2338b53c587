"""What all readers share while one source is read."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from sac_analysis.errors import SacError
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.documents import Watcher
from sac_analysis.logs.files.json_values import Json, at, decoded, objects, text, valid, word
from sac_analysis.logs.formats.mentions import Mentions
from sac_analysis.logs.formats.messages import Request
from sac_analysis.logs.records import Call, Findings, SourceFile
from sac_analysis.progress import advance
from sac_analysis.words import code, count, listing

# Metadata can hold anything, keys and prompts too, so only these become labels.
_LABELS = (
    "model", "variant", "environment", "release", "version", "experiment", "domain", "agent",
    "service", "split", "suite", "category",
)  # fmt: skip
_LONGEST_LABEL = 200
_NOT_NAMES = ("function", "custom", "mcp", "mcp_toolset")


def labels_in(*places: Json) -> dict[str, str]:
    found = {key: text(place[key]) for place in places for key in _LABELS if place.get(key)}
    return {key: value[:_LONGEST_LABEL] for key, value in found.items() if value}


def is_unique(call_id: str) -> bool:
    """Providers' ids are long and random. Servers that count from ``call_0`` reuse theirs."""
    return len(call_id) >= 20


def tool_id(name: str, server: str) -> str:
    return f"{server}/{name}" if server else name


def cannot_show_calls(files: Sequence[SourceFile], cause: str, fix: str) -> SacError:
    names = listing([file.name for file in files])
    return SacError(f"{names} cannot show which tools were called: {cause}. {fix}")


class Reading(Watcher):
    """Makes calls and definitions, and keeps the progress and the list of skipped lines."""

    undecodable = "strict"

    def __init__(
        self, findings: Findings, catalog: Collection[str], dispatch: Mapping[str, str], size: int
    ) -> None:
        self.findings, self.dispatch = findings, dispatch
        self._catalog = frozenset(catalog)
        self._mentions = Mentions(self._catalog)
        self.scan = self._mentions.scan
        self._size, self._done = size, 0
        self._file: SourceFile
        self._skipped: Counter[str] = Counter()
        self._offers: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._last_tools: Any = None
        self._last_offer: tuple[str, ...] | None = None
        self._named: dict[str, None] = {}
        self._redirected: Counter[str] = Counter()

    @contextmanager
    def opened(self, file: SourceFile) -> Iterator[None]:
        """Readers take a file's records inside this, so that any fault names the file."""
        self._file = file
        with sources.reading(file.name):
            yield
        self.reached(file.size)
        self._done += file.size

    def reached(self, position: int) -> None:
        advance("Reading logs", self._done + min(position, self._file.size), self._size)

    def skipped(self, line: bytes) -> None:
        self._skipped[self._file.name] += 1
        self.scan(line)  # It may have been a call.

    def call(self, request: Request, step: int = 0) -> Call:
        """The call that was asked for. Its arguments are scanned and then let go."""
        self.scan(request.arguments)
        call = Call(request.name, step, request.server, request.error, builtin=request.builtin)
        if self.dispatch:
            self.redirect(call, request.arguments)
        return call

    def redirect(self, call: Call, arguments: Any) -> None:
        """Turn a call of a dispatcher into a call of the tool that it names."""
        whole = tool_id(call.name, call.server)
        spellings = (whole, whole.removeprefix("mcp__").replace("__", "/", 1), call.name)
        for spelling in (*spellings, call.name.rpartition("__")[2]):
            if argument := self.dispatch.get(spelling):
                is_json = isinstance(arguments, msgspec.Raw | bytes)
                given = decoded(bytes(arguments).decode(errors="replace") if is_json else arguments)
                name = word(given, argument).strip()
                self._redirected[spelling] += bool(name)
                if name:
                    self.scan(whole)  # The dispatcher has no calls left, and must stay.
                    server = word(given, "server", "server_name")
                    call.server = server if tool_id(name, server) in self._catalog else ""
                    call.name, call.builtin = name, False
                return

    def define(self, tools: Any) -> tuple[str, ...] | None:
        """Note a list of definitions, and give its names. Most requests repeat the last list."""
        if not tools:
            return () if tools == [] else None
        if tools != self._last_tools:
            names = [name for tool in objects(tools) for name in self._define(tool)]
            self._last_tools, self._last_offer = tools, self.offer(names) if names else None
        return self._last_offer

    def _define(self, tool: Json, server: str = "") -> Iterator[str]:
        if group := objects(at(tool, "tools", "function_declarations", "functionDeclarations")):
            for inner in group:
                yield from self._define(inner, word(tool, "name"))
            return
        kind, server = word(tool, "type"), server or word(tool, "server")
        name = word(tool, "function.name", "custom.name", "toolSpec.name", "name")
        if name := name or ("" if kind in _NOT_NAMES else kind):  # web_search goes by its type.
            key, definitions = tool_id(name, server), self.findings.definitions
            if key not in definitions:
                definitions[key] = valid(tool) | ({"server": server} if server else {})
            yield key

    def offer(self, *lists: Collection[str] | None) -> tuple[str, ...] | None:
        """The union of lists of names, as one tuple for all episodes with the same tools."""
        known = [names for names in lists if names is not None]
        if not known:
            return None
        names = tuple(dict.fromkeys(name for names in known for name in names))
        return self._offers.setdefault(names, names)

    def offer_by_name(self, *lists: Collection[str]) -> tuple[str, ...] | None:
        """As `offer`, from a log that names tools without defining them.

        The user's catalog stands instead, if there is one: a name that it lacks must show up as
        off-catalog, since it may be one of its tools under another spelling.
        """
        names = self.offer(*lists)
        if not self._catalog:
            self._named.update(dict.fromkeys(names or ()))
        return names

    def finish(self) -> None:
        findings = self.findings
        for name in self._named:
            findings.definitions.setdefault(name, {})
        for dispatcher, n_calls in self._redirected.items():
            argument = code(self.dispatch[dispatcher])
            if not n_calls:
                raise SacError(f"No call of {code(dispatcher)} has an argument {argument}.")
            findings.notes.append(
                f"Read {count(n_calls, 'call')} of {code(dispatcher)} as the tool that {argument} "
                "names."
            )
        findings.mentioned |= self._mentions.found(findings.definitions)
        if self._skipped:
            findings.notes.append(
                f"Skipped {count(self._skipped.total(), 'cut-off or unreadable line')} in "
                f"{listing(list(self._skipped))}. No tool named there will be dropped."
            )
