"""What all readers share while one source is read."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from hashlib import blake2b
from pathlib import PurePath
from typing import IO, Any

import msgspec

from sac_analysis.errors import SacError
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.documents import Watcher
from sac_analysis.logs.files.json_values import Json, at, decoded, objects, text, valid, word
from sac_analysis.logs.formats.mentions import Mentions
from sac_analysis.logs.formats.messages import Request, Result, as_json, result_text, value_of
from sac_analysis.logs.privacy import digests
from sac_analysis.logs.records import (
    Call,
    Episode,
    SourceFile,
    SourceInfo,
    Turn,
    Unreadable,
    UserMessage,
)
from sac_analysis.progress import advance
from sac_analysis.words import code, count, listing

# Metadata can hold anything, keys and prompts too, so only these become labels.
_LABELS = (
    "model", "variant", "environment", "release", "version", "experiment", "domain", "agent",
    "service", "split", "suite", "category",
)  # fmt: skip
_USERS = ("user_id", "userId", "user.id", "enduser.id", "safety_identifier", "tenant_id")
_LONGEST_LABEL = 200
_NOT_NAMES = ("function", "custom", "mcp", "mcp_toolset")
_ERROR_OPENING = 500  # characters
# How clients and frameworks tell the model that a person or a permission rule said no.
_REFUSAL = re.compile(
    r"(<tool_use_error>|Error: )?("
    r"The user doesn't want to (proceed with this tool use|take this action)"
    r"|Permission (to use .{1,400} has been|for this (action|tool use) (has been|was)) denied"
    r"|Claude requested permissions to "
    r"|(exec command |patch )?rejected by user|user (rejected|cancelled) MCP tool call"
    r"|User rejected the tool call|Tool execution was not approved|The tool call was denied)",
    re.DOTALL,
)
# The built-in tools that start a skill or a sub-agent, and the argument that names it.
_INVOKERS = {
    "Skill": ("skill", "skill", "command"),
    "skill": ("skill", "skill", "name"),
    "activate_skill": ("skill", "name"),
    "Task": ("agent", "subagent_type"),
    "Agent": ("agent", "subagent_type"),
    "task": ("agent", "subagent_type", "agent_type"),
    "spawn_agent": ("agent", "agent_type"),
}
_CALL_START = re.compile(rb'"type":\s*"(tool_use|function_call)"|"tool_calls":\s*\[|"tools/call"')
_WHOLE_NAME = re.compile(rb'"name":\s*"[^"]+"')


def labels_in(*places: Json) -> dict[str, str]:
    found = {key: text(place[key]) for place in places for key in _LABELS if place.get(key)}
    found["user_id"] = next(filter(None, (word(place, *_USERS) for place in places)), "")
    return {key: value[:_LONGEST_LABEL] for key, value in found.items() if value}


def is_unique(call_id: str) -> bool:
    """Providers' ids are long and random. Servers that count from ``call_0`` reuse theirs."""
    return len(call_id) >= 20


def digest(*content: Any) -> str:
    """An id for what has none, the same for the same content in any file and on any day."""
    return blake2b(as_json(content), digest_size=8).hexdigest()


def tool_id(name: str, server: str) -> str:
    return f"{server}/{name}" if server else name


def cannot_show_calls(files: Sequence[SourceFile], cause: str, fix: str) -> SacError:
    names = listing([file.name for file in files])
    return SacError(f"{names} cannot show which tools were called: {cause}. {fix}")


class _Spooled(msgspec.Struct, gc=False):
    start: int
    size: int


class Reading(Watcher):
    """Makes calls and definitions, and keeps the progress and the list of what was not read.

    An episode is whole only when all files are read. So that memory does not grow with them,
    arguments are hashed at once; with ``keep_content`` they and the results wait in ``spool``.
    """

    undecodable = "strict"

    def __init__(
        self,
        info: SourceInfo,
        catalog: Collection[str],
        dispatch: Mapping[str, str],
        size: int,
        spool: IO[bytes],
        keep_content: bool = False,
        logged: Collection[str] = (),
        key: bytes = b"",
    ) -> None:
        self.info, self.dispatch, self.catalog = info, dispatch, dict.fromkeys(catalog)
        self._mentions = Mentions([*catalog, *logged])
        self.scan = self._mentions.scan
        self._spool, self._spooled, self._at_end = spool, 0, True
        self._keep_content, self._key = keep_content, key
        self._results: dict[int, tuple[Call, _Spooled]] = {}  # by id(call)
        self._nameless: dict[int, tuple[Call, str]] = {}  # by id(call), with its file
        self._unnamed: Counter[tuple[str, str]] = Counter()  # by file and server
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
        starts = [found.end() for found in _CALL_START.finditer(line)]
        if starts and not _WHOLE_NAME.search(line, starts[-1]):
            self.unnamed()

    def unnamed(self, calls: int = 1) -> None:
        """The open file shows so many calls, but not of which tools."""
        self._unnamed[self._file.name, ""] += calls

    def call(self, request: Request, step: int = 0) -> Call:
        """The call that was asked for. One without a name ends up counted as unreadable."""
        call_id, name, arguments, server, builtin, error = request
        call = Call(name, step, server, error, builtin=builtin, id=call_id)
        given = decoded(value_of(arguments))
        if given is not None:
            encoded = arguments if type(arguments) is msgspec.Raw else as_json(given)
            self.scan(encoded)
            call.arguments = (
                self._put(bytes(encoded)) if self._keep_content else digests(given, self._key)
            )
        if not name:
            self._nameless[id(call)] = call, self._file.name
        elif name in _INVOKERS and not server:
            kind, *keys = _INVOKERS[name]
            default = "general-purpose" if builtin and name in ("Task", "Agent") else ""
            if invoked := word(given, *keys).removeprefix("/") or default:
                call.invokes = f"{kind}:{invoked[:_LONGEST_LABEL]}"
        if self.dispatch:
            self._redirect(call, given)
        return call

    def answer(self, call: Call, result: Result) -> None:
        """Note how a call ended. Of several reports of it, any one can make it a failure."""
        said = result.content if type(result.content) is str else result_text(result.content)
        if said or (call.result_size is None and result.content is not None):
            call.result_size = len(said)
        if said and self._keep_content:
            self._results[id(call)] = call, self._put(said.encode(errors="replace"))
        if call.declined or result.declined or (result.error is not False and _REFUSAL.match(said)):
            call.declined, call.error, call.error_text = True, None, ""
        elif call.error or result.error:
            call.error, call.error_text = True, call.error_text or text(said[:_ERROR_OPENING])
        elif result.error is not None:
            call.error = False

    def copy_result(self, source: Call, call: Call) -> None:
        """Add what another record of the same call says of its end."""
        self.answer(call, Result("", source.error, None, source.declined))
        if call.error:
            call.error_text = call.error_text or source.error_text
        call.result_size = call.result_size or source.result_size
        if kept := self._results.get(id(source)):
            self._results.setdefault(id(call), (call, kept[1]))

    def completed(self, episode: Episode) -> Episode:
        """The episode as the importer gets it: with its content, and with ids that are unique."""
        for call in episode.calls:
            if not call.name:
                self._unnamed[self._nameless[id(call)][1], call.server] += 1
        calls = [call for call in episode.calls if call.name]
        # Copies, since the reader may hold on to its own until it is exhausted.
        calls = list(map(self._with_content, calls)) if self._keep_content else calls
        episode = replace(episode, calls=calls)
        for events in (episode.calls, episode.turns, episode.messages):
            _number_repeats(events)
        return episode

    def _with_content(self, held: Call) -> Call:
        call = msgspec.structs.replace(held)
        if held.arguments is not None:
            call.arguments = decoded(value_of(msgspec.Raw(self._get(held.arguments))))
        if kept := self._results.pop(id(held), None):
            call.result = self._get(kept[1]).decode()
        return call

    def _put(self, content: bytes) -> _Spooled:
        if not self._at_end:
            self._spool.seek(self._spooled)
        start, self._at_end = self._spooled, True
        self._spooled += self._spool.write(content)
        return _Spooled(start, len(content))

    def _get(self, held: _Spooled) -> bytes:
        self._at_end = False
        self._spool.seek(held.start)
        return self._spool.read(held.size)

    def _redirect(self, call: Call, given: Any) -> None:
        """Turn a call of a dispatcher into a call of the tool that it names."""
        whole = tool_id(call.name, call.server)
        spellings = (whole, whole.removeprefix("mcp__").replace("__", "/", 1), call.name)
        for spelling in (*spellings, call.name.rpartition("__")[2]):
            if argument := self.dispatch.get(spelling):
                name = word(given, argument).strip()
                self._redirected[spelling] += bool(name)
                if name:
                    self.scan(whole)  # The dispatcher has no calls left, and must stay.
                    server = word(given, "server", "server_name")
                    call.server = server if tool_id(name, server) in self.catalog else ""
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
            key, definitions = tool_id(name, server), self.info.definitions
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
        if not self.catalog:
            self._named.update(dict.fromkeys(names or ()))
        return names

    def link(self, ids: Iterable[str]) -> None:
        """Note ids that could tie these files to another one; see `SourceInfo.links`."""
        if self.info.links is not None:
            self.info.links.update(ids)

    def finish(self) -> None:
        info = self.info
        for name in self._named:
            info.definitions.setdefault(name, {})
        for dispatcher, n_calls in self._redirected.items():
            argument = code(self.dispatch[dispatcher])
            if not n_calls:
                raise SacError(f"No call of {code(dispatcher)} has an argument {argument}.")
            info.notes.append(
                f"Read {count(n_calls, 'call')} of {code(dispatcher)} as the tool that {argument} "
                "names."
            )
        self._mentions.flush()
        info.find_mentions = self._mentions.found
        if self._skipped:
            info.notes.append(
                f"Skipped {count(self._skipped.total(), 'cut-off or unreadable line')} in "
                f"{listing(list(self._skipped))}. No tool named there will be dropped."
            )
        for (file, server), n_calls in self._unnamed.items():
            reason = (
                "The log does not give these calls' names. Log the names too, or leave the file "
                "out."
            )
            info.unreadable.append(Unreadable(PurePath(file).name, n_calls, reason, server))


def _number_repeats(events: Sequence[Call | Turn | UserMessage]) -> None:
    """Make ids unique: a reused one becomes ``id#2``, and missing ones ``#1``, ``#2``, ..."""
    uses: dict[str, int] = {}
    for event in events:
        n = uses[event.id] = uses.get(event.id, 0) + 1
        if n > 1 or not event.id:
            event.id = f"{event.id}#{n}"
