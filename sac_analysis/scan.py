"""The coding agents on this computer: their transcripts, their MCP settings, and what to fix.

A scan starts no server and edits none of their files. What it has read, it keeps in ``SAC_HOME``.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from sac_analysis.clients.registry import CLIENTS, TRANSCRIPTS
from sac_analysis.errors import SacError
from sac_analysis.files import home, write_whole
from sac_analysis.lazy import lazy_imports
from sac_analysis.logs.records import SwitchedOn
from sac_analysis.logs.store.dataset_files import results_folder
from sac_analysis.study import Study
from sac_analysis.words import code, listing, unmarked

with lazy_imports(globals()):
    import pandas as pd

    from sac_analysis.bill.prices import Spending, spending
    from sac_analysis.logs.catalog.mcp_config import read_servers
    from sac_analysis.logs.files.sources import walk
    from sac_analysis.logs.incremental import read_transcripts
    from sac_analysis.logs.store.datasets import Imported, import_dataset
    from sac_analysis.selection.resample import each, start_workers, stop_workers

COSTLIEST = 3  # sessions that are named
_BYTES_TO_SHARE = 60e6  # of transcripts, which take as long to read as a worker to start
_CACHES = "scans"
_SERVERS = "servers.json"


@dataclass(frozen=True)
class Agent:
    """A coding agent that has left transcripts here."""

    name: str
    folders: tuple[Path, ...]
    settings: tuple[Path, ...]  # its MCP settings: the user's, and those of the current folder

    @property
    def dataset(self) -> str:
        """The name under which `save` keeps its transcripts."""
        return self.name.casefold().replace(" ", "-")

    @property
    def cache(self) -> Path:
        """The file that keeps what the last `scan` read."""
        return home() / _CACHES / f"{self.dataset}.cache"

    def servers(self) -> list[SwitchedOn]:
        """The servers that its settings switch on."""
        found: dict[str, SwitchedOn] = {}
        for file in self.settings:
            with suppress(SacError):  # Most of these files list no server.
                enabled = (server for server in read_servers(file) if server.enabled)
                found |= {s.name: SwitchedOn(s.name, str(file), s.project) for s in enabled}
        return list(found.values())

    def save(self) -> Imported:
        """Add its transcripts to its dataset, and note the servers that are switched on now."""
        imported = import_dataset(list(self.folders), self.dataset)
        servers = msgspec.json.encode(self.servers())
        write_whole(results_folder(self.dataset) / _SERVERS, servers, overwrite=True)
        return imported


def saved_servers(dataset: str) -> list[SwitchedOn]:
    """Those that `Agent.save` noted, if it made this dataset's last import."""
    try:
        encoded = (results_folder(dataset) / _SERVERS).read_bytes()
        return msgspec.json.decode(encoded, type=list[SwitchedOn])
    except (SacError, OSError, ValueError):
        return []


def find_agents() -> list[Agent]:
    """Those whose usual folders exist and are not empty."""
    clients = {client.transcripts: client.settings for client in CLIENTS.values()}
    agents = []
    for place in TRANSCRIPTS:
        root = Path(os.environ.get(place.variable) or Path.home() / place.home)
        folders = [found for pattern in place.patterns for found in sorted(root.glob(pattern))]
        folders = [folder for folder in folders if any(folder.glob("*"))]
        names = settings.files if (settings := clients.get(place)) else ()
        files = [_settings_file(name, place.home, root) for name in names]
        if folders:
            agents.append(Agent(place.agent, tuple(folders), tuple(filter(Path.is_file, files))))
    return agents


def _settings_file(name: str, usual_home: str, root: Path) -> Path:
    """A folder that was moved takes the user's settings with it."""
    if name.startswith("~/") and root != Path.home() / usual_home:
        return root / Path(name).name
    return Path(name).expanduser().absolute()


@dataclass(frozen=True, eq=False)
class Scanned:
    """One agent's transcripts, read."""

    agent: Agent
    study: Study

    @cached_property
    def spending(self) -> Spending:
        return spending(self.study.log)

    @property
    def cost_usd(self) -> float | None:
        return self.spending.cost_usd

    @property
    def costliest(self) -> dict[str, float]:
        """The dollars of the sessions that cost most, by id."""
        costs = pd.Series(self.spending.by_episode, self.study.log.episodes["id"])
        return dict(costs[costs > 0].nlargest(COSTLIEST).items())

    def summary(self) -> dict[str, Any]:
        return {
            "agent": self.agent.name,
            "folders": [str(folder) for folder in self.agent.folders],
            "episodes": len(self.study.log.episodes),
            **self.spending.to_dict(),
            "costliest_episodes": self.costliest,
            "use": self.study.use(),
            "cost_by_tool": self.study.tool_costs().table,
        }


@dataclass(frozen=True, eq=False)
class Scan:
    """Each agent is judged by itself, since each has its own tools and settings."""

    agents: list[Scanned] = field(default_factory=list)  # the dearest first
    unread: dict[str, str] = field(default_factory=dict)  # an agent's name -> why

    def summary(self) -> dict[str, Any]:
        """What ``sac scan --json`` prints."""
        costs = pd.Series([found.cost_usd for found in self.agents], dtype=float)
        return {
            "findings": list(self._findings()),
            "episodes": sum(len(found.study.log.episodes) for found in self.agents),
            "cost_usd": costs.sum(min_count=1),
            "agents": [found.summary() for found in self.agents],
            "unread": {name: unmarked(reason) for name, reason in self.unread.items()},
        }

    def _findings(self) -> Iterator[dict[str, Any]]:
        for found in self.agents:
            for finding in found.study.findings():
                yield {**finding.summary(), "agent": found.agent.name}


def output_folder() -> Path:
    """Where to keep what a scan prints. It goes once a transcript or a setting has changed."""
    state = blake2b(digest_size=16)
    for agent in find_agents():
        state.update(repr((agent, agent.servers())).encode())
        try:
            stamps = [file.stamp for folder in agent.folders for file in walk(folder)]
            state.update("".join(stamps).encode())
        except SacError:  # What cannot be listed may have changed.
            state.update(os.urandom(16))
    folder = home() / _CACHES / f"{state.hexdigest()}.results"
    with suppress(OSError):  # In a read-only home nothing is saved.
        for private in (home(), folder.parent):
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
    for stale in set(folder.parent.glob("*.results")) - {folder}:
        shutil.rmtree(stale, ignore_errors=True)
    return folder


def _has_much_to_read(agents: Sequence[Agent]) -> bool:
    """A quick guess, made before the libraries load so that the workers load theirs meanwhile."""
    folders = [folder for agent in agents if not agent.cache.exists() for folder in agent.folders]
    sizes = (file.lstat().st_size for folder in folders for file in folder.rglob("*.json*"))
    with suppress(OSError):
        return any(total > _BYTES_TO_SHARE for total in accumulate(sizes))
    return False


def _load_readers(*_: object) -> None:
    import_module("sac_analysis.logs.incremental")


def _in_parallel(work: Callable[[Any], Any], batches: Sequence[Any]) -> list[Any]:
    parts = each(lambda batch, _: work(batch), batches, 0, "Reading transcripts")
    stop_workers()  # The tables that come next take the most memory.
    return parts


def scan() -> Scan:
    """Read every agent's transcripts. One that cannot be read does not stop the others."""
    agents, result = find_agents(), Scan()
    if _has_much_to_read(agents):
        start_workers(_load_readers)
    for agent in agents:
        try:
            log = read_transcripts(agent.folders, agent.cache, _in_parallel)
            study = Study(log).with_servers(agent.servers())
            study.findings()  # which a log without calls lacks
            result.agents.append(Scanned(agent, study))
        except SacError as error:
            result.unread[agent.name] = str(error)
    for cache in set((home() / _CACHES).glob("*.cache")) - {s.agent.cache for s in result.agents}:
        with suppress(OSError):  # It may hold transcripts that were deleted.
            cache.unlink()
    if not agents:
        homes = [f"~/{place.home}" for place in TRANSCRIPTS]
        raise SacError(
            f"No coding agent's transcripts are in {listing(homes, len(homes))}. For a log "
            f"somewhere else, run {code('sac findings SOURCE')}."
        )
    if not result.agents:
        raise SacError(" ".join(f"{name}: {reason}" for name, reason in result.unread.items()))
    result.agents.sort(key=lambda found: (-(found.cost_usd or 0), -len(found.study.log.calls)))
    return result
