"""The servers in a client's MCP settings. Reading them starts nothing."""

import json
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sac_analysis.clients.registry import CLIENTS, MCP_SETTINGS
from sac_analysis.errors import SacError
from sac_analysis.logs.files import sources
from sac_analysis.logs.files.json_values import Json, at, mapping, text, word
from sac_analysis.words import code

_ADDRESSES = ("httpUrl", "url", "serverUrl")
# A file does not say which client it is for, so every client's keys count in each.
_SHOWN_KEYS = [client.shown_key for client in MCP_SETTINGS if client.shown_key]
_HIDDEN_KEYS = [client.hidden_key for client in MCP_SETTINGS if client.hidden_key]
_ALWAYS_KEYS = [c.loading.always_key for c in CLIENTS.values() if c.loading.always_key]
_PROJECT_FILES = [Path(file) for c in MCP_SETTINGS for file in c.files if not file.startswith("~")]
_CLIENT_FOLDERS = {file.parent.name for file in _PROJECT_FILES} - {""}
_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}|(?:^|(?<= ))\$([A-Z_]\w*)$")
_RUNNER = re.compile(r"(npx|bunx|uvx|node|python[\d.]*)(\.\w+)?")
_PACKAGE = re.compile(r"@?[\w./\\-]+(@[\w.]+)?")


@dataclass(frozen=True)
class Connection:
    """How to reach a server. Any part may be a secret, so none shows in its repr."""

    command: str = field(default="", repr=False)
    arguments: list[str] = field(default_factory=list, repr=False)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    folder: Path | None = field(default=None, repr=False)
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    transport: str = ""  # as the entry names it, if it does


@dataclass(frozen=True)
class Server:
    name: str
    entry: Json = field(repr=False)
    workspace: Path
    enabled: bool
    expands: bool  # Codex takes ${NAME} literally
    file: Path
    project: str  # the name of the one folder in which it is on offer; "" for every folder

    @property
    def action(self) -> str:
        """What listing it does, without the arguments and paths in which secrets travel."""
        if not (command := word(self.entry, "command")):
            host = re.match(r"\w+://(?:[^/]*@)?([^/?#]*)", word(self.entry, *_ADDRESSES))
            return f"connects to {code(host[1]) if host else 'its address'}"
        program = re.split(r"[/\\]", command)[-1] if Path(command).exists() else command.split()[0]
        given = [item for item in _texts(self.entry.get("args")) if item not in ("-y", "-m")]
        if _RUNNER.fullmatch(program) and given and given[0][:1] != "-":
            program += f" {given[0]}" if _PACKAGE.fullmatch(given[0]) else ""
        return f"starts {code(program.partition('=')[0])}"

    def offers(self, tool: str) -> bool:
        """Whether the configuration lets the model see this tool."""
        allowed = at(self.entry, *_SHOWN_KEYS)
        hidden = _texts(at(self.entry, *_HIDDEN_KEYS))
        return tool not in hidden and (allowed is None or tool in _texts(allowed))

    def meta(self, own: Json) -> Json:
        """``_meta`` for a tool that has this of its own: only what says how a client loads it."""
        meta = {key: own[key] for key in _ALWAYS_KEYS if own.get(key) is True}
        for client in MCP_SETTINGS:
            meta |= client.tool_meta(self.entry)
        return {"_meta": meta} if meta else {}

    def connection(self) -> Connection:
        """With variables filled in; SacError says what is missing."""
        entry = self.entry
        if command := word(entry, "command"):
            arguments = [self._filled(item, bare=False) for item in _texts(entry.get("args"))]
            folder = self.workspace / os.path.expanduser(self._filled(word(entry, "cwd")))  # noqa: PTH111
            return Connection(self._filled(command), arguments, self._environment(), folder)
        url = self._filled(word(entry, *_ADDRESSES))
        if urlsplit(url).scheme not in ("http", "https"):
            raise SacError("its entry has neither a command nor an http or https address")
        transport = "http" if "httpUrl" in entry else word(entry, "type", "transport")
        return Connection(url=url, headers=self._headers(), transport=transport)

    def _environment(self) -> dict[str, str]:
        passed = _texts(self.entry.get("env_vars"))
        found = {name: os.environ[name] for name in passed if name in os.environ}
        if file := word(self.entry, "envFile"):
            lines = (self.workspace / self._filled(file)).read_text(encoding="utf-8-sig")
            pairs = re.findall(r"""(?m)^(?:export )?(\w+) *= *(["']?)(.*?)\2 *$""", lines)
            found |= {name: value for name, _, value in pairs}
        return found | self._table(self.entry.get("env"))

    def _headers(self) -> dict[str, str]:
        headers = self._table(at(self.entry, "headers", "http_headers"))
        for header, name in mapping(self.entry.get("env_http_headers")).items():
            headers |= {header: os.environ[name]} if name in os.environ else {}
        if name := word(self.entry, "bearer_token_env_var"):
            headers["Authorization"] = f"Bearer {self._variable(name, None)}"
        return headers

    def _table(self, given: Any) -> dict[str, str]:
        return {name: self._filled(_spelt(value)) for name, value in mapping(given).items()}

    def _filled(self, value: str, bare: bool = True) -> str:
        def fill(match: re.Match[str]) -> str:
            if match[1]:
                return self._variable(match[1], match[2])
            return os.environ.get(match[3], match[0]) if bare else match[0]

        return _VARIABLE.sub(fill, value) if self.expands else value

    def _variable(self, name: str, default: str | None) -> str:
        known = {"workspaceFolder": str(self.workspace), "userHome": str(Path.home())}
        known |= {"CLAUDE_PROJECT_DIR": str(self.workspace), "pathSeparator": os.sep}
        if name.startswith("input:"):
            name = re.sub(r"\W", "_", name.removeprefix("input:")).upper()
        if (value := os.environ.get(name) or known.get(name, default)) is None:
            raise SacError(f"it needs the environment variable {code(name)}, which is not set")
        return value


def read_servers(path: Path) -> list[Server]:
    document, is_toml = _document(path)
    workspace = _workspace(path)
    listed = _listed(document)
    everywhere = _listed(document | {"projects": {}}) if _is_the_users(path) else {}
    bare = {name: entry for name, entry in document.items() if at(entry, "command", *_ADDRESSES)}
    servers = []
    for name, entry in (listed or bare).items():
        entry = mapping(entry)
        off = any(client.is_off(document, name) for client in MCP_SETTINGS)
        enabled = not (off or entry.get("disabled") or entry.get("enabled") is False)
        project = "" if name in everywhere else workspace.name
        servers.append(Server(text(name), entry, workspace, enabled, not is_toml, path, project))
    if not servers:
        hint = " For one project's, run this in its folder." if "projects" in document else ""
        raise SacError(
            f"{code(path)} lists no MCP servers under {code('mcpServers')}, {code('servers')} or "
            f"{code('mcp_servers')}.{hint}"
        )
    return servers


def _listed(document: Json) -> Json:
    return next(filter(None, (client.servers(document) for client in MCP_SETTINGS)), {})


def _is_the_users(path: Path) -> bool:
    """Whether the file holds for every project, rather than for the one that it is in."""
    in_home = path.absolute().parent.parent == Path.home() and path.parent.name in _CLIENT_FOLDERS
    return in_home or not any(path.absolute().match(str(file)) for file in _PROJECT_FILES)


def _document(path: Path) -> tuple[Json, bool]:
    """Parsers quote what they trip over, so only the line is passed on."""
    source = "".join(sources.text(sources.on_disk(path)))
    try:
        plain = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), source)
        if not plain.lstrip().startswith("{"):
            return tomllib.loads(source), True
        return json.loads(_LAST_COMMA.sub(lambda match: match[1] or "", plain)), False
    except (ValueError, RecursionError) as error:
        line = re.search(r"line \d+", str(error))
        place = f"{code(path)}, {line[0]}," if line else code(path)
        raise SacError(f"{place} is not valid JSON or TOML. Mend it.") from None


def _workspace(path: Path) -> Path:
    """Where the client would run: the project that holds the file, or else here."""
    folder = path.absolute().parent
    if folder.name in _CLIENT_FOLDERS and folder.parent != Path.home():
        return folder.parent
    return folder if Path(path.name) in _PROJECT_FILES else Path.cwd()


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _texts(value: Any) -> list[str]:
    return [_spelt(item) for item in value] if isinstance(value, list) else []
