"""Reading a coding agent's transcripts in parallel, and the next time only those that changed.

Files are read in groups that cannot affect each other. A group starts as a session's own files.
Groups that turn out to share an id, as a fork does with its original, are read again as one. So
the result is that of reading all files together, and a change spoils only its own group.

The cache holds less than a dataset would: no ids of calls, keyed hashes for arguments, and an
error's pattern only where it recurs.
"""

from __future__ import annotations

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from backports.zstd.zipfile import ZipFile
from scipy.sparse import coo_array

from sac_analysis.cache import code_version
from sac_analysis.errors import SacError
from sac_analysis.lazy import lazy_imports
from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.catalog.names import name_table, text
from sac_analysis.logs.files.json_values import Json
from sac_analysis.logs.files.sources import reading
from sac_analysis.logs.formats.messages import as_json
from sac_analysis.logs.formats.registry import AGENT_FORMATS, read_episodes
from sac_analysis.logs.inputs import Inputs, gather
from sac_analysis.logs.loading import check, masking_errors, no_catalog, revised
from sac_analysis.logs.log import Log
from sac_analysis.logs.options import Options
from sac_analysis.logs.privacy import masked
from sac_analysis.logs.read import read, title
from sac_analysis.logs.records import SourceFile, SourceInfo, Unreadable
from sac_analysis.logs.store.assembly import assemble, recurring_patterns
from sac_analysis.logs.store.contents import (
    EVENTS,
    Contents,
    as_frame,
    concatenate,
    offer_matrix,
    tidy,
    time_order,
)
from sac_analysis.logs.store.dataset_files import hash_key
from sac_analysis.logs.store.reduction import masked_remarks, reduced
from sac_analysis.logs.store.streams import Packer, described

with lazy_imports(globals()):  # A worker process needs none.
    from scipy.sparse.csgraph import connected_components

_LEAST_BYTES = 3 << 23  # of transcripts in a batch, to outweigh the fixed cost of making tables
_MOST_BYTES = 1 << 27  # so that progress shows
_TABLES = ("episodes", *EVENTS, "names", "labels")

Files = list[tuple[str, SourceFile]]  # each with its format
Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class _Group(msgspec.Struct, gc=False):
    """What was learnt from files that were read together, beside their episodes."""

    files: dict[str, str]  # stamp -> format
    formats: list[str]  # of its episodes
    links: bytes  # a 64-bit hash of each of `SourceInfo.links`
    definitions: str  # as JSON
    notes: list[str]
    unreadable: list[Unreadable]
    mentioned: list[str] = []

    @property
    def id(self) -> str:
        """As in the episodes' column ``group``."""
        return next(iter(self.files))


@dataclass
class _Part:
    """Groups that were read at one time, with their episodes."""

    groups: list[_Group]
    contents: Contents
    searched: Collection[str] = ()  # the names that a saved part's arguments were searched for
    # By group, for a part that was just read. The arguments' words are never saved.
    find_mentions: dict[str, Callable[[Iterable[str]], set[str]]] = field(default_factory=dict)


@masking_errors()
def read_transcripts(folders: Sequence[Path], cache: Path, each: Map = map) -> Log:
    """What `read` gives for these folders.

    Args:
        folders: An agent's transcripts.
        cache: A file that keeps what was read. If it is damaged or cannot be written, all is read.
        each: A ``map``, which may run in other processes.
    """
    key = _key()
    version = blake2b(code_version().encode(), key=key).hexdigest()
    parts = _load(cache, version)
    saved = {
        stamp: kind for p in parts for group in p.groups for stamp, kind in group.files.items()
    }
    inputs = gather(list(folders), None, None, None, Options(), saved)
    files = {file.stamp: (kind, file) for kind, own in inputs.native.items() for file in own}
    if _are_transcripts(inputs):
        _update(parts, files, partial(each, partial(_read_batch, key)))
        whole = _joined(parts, files)
        if not _has_namesakes(whole.contents.episodes):
            with ThreadPoolExecutor(1) as background:
                if saved.keys() != files.keys():
                    background.submit(_save, cache, version, whole)
                return assemble(_finished(whole, inputs), title(list(folders)))
    _forget(cache)
    return read(list(folders))


def _key() -> bytes:
    try:
        return bytes.fromhex(hash_key())
    except (OSError, SacError):  # In a read-only home nothing is saved.
        return secrets.token_bytes(32)


def _are_transcripts(inputs: Inputs) -> bool:
    """A table, a catalog or an archive among them can change how any of them is read."""
    if inputs.traces or inputs.catalogs or inputs.offered or inputs.outcomes or not inputs.native:
        return False
    stamps = [file.stamp for files in inputs.native.values() for file in files]
    return inputs.native.keys() <= AGENT_FORMATS and all(stamps)


def _has_namesakes(episodes: pd.DataFrame) -> bool:
    """Whether a reader gave one episode in pieces, which only the calls' ids can merge."""
    origins = episodes.get("origin", episodes["id"])
    origins = origins[(origins != "") & (origins != episodes["id"])]
    return not pd.concat([episodes["id"], origins]).is_unique


def _update(
    parts: list[_Part],
    files: Mapping[str, tuple[str, SourceFile]],
    read_batches: Callable[[list[list[Files]]], Iterable[_Part]],
) -> None:
    """Drop groups and add parts, until the groups hold each file once and share no link."""
    for part in parts:
        part.groups = [group for group in part.groups if group.files.keys() <= files.keys()]
    done = {stamp for part in parts for group in part.groups for stamp in group.files}
    sessions: dict[str, list[str]] = defaultdict(list)
    for stamp, (_, file) in files.items():
        if stamp not in done:
            sessions[_session(file)].append(stamp)
    wanted, place = list(sessions.values()), {stamp: n for n, stamp in enumerate(files)}
    while wanted:
        groups = [[files[stamp] for stamp in sorted(own, key=place.__getitem__)] for own in wanted]
        parts += read_batches(_batches(groups))
        wanted = _to_read_again(parts)
        again = {stamp for own in wanted for stamp in own}
        for part in parts:
            part.groups = [group for group in part.groups if group.id not in again]


def _session(file: SourceFile) -> str:
    """Sub-agents' files lie in a folder named after their session's file."""
    return file.name.partition(f"{os.sep}subagents{os.sep}")[0].removesuffix(".jsonl")


def _batches(groups: Sequence[Files]) -> list[list[Files]]:
    """Ever smaller, so that the workers end together (guided self-scheduling).

    The first of several is a single group, since a new worker process runs it to warm up.
    """
    sizes = [sum(file.size for _, file in group) for group in groups]
    left, room = sum(sizes), 0
    batches: list[list[Files]] = []
    for group, size in zip(groups, sizes, strict=True):
        if room <= 0:
            room = min(max(left // 5, _LEAST_BYTES), _MOST_BYTES)
            room = room if batches or left < _LEAST_BYTES else 0
            batches.append([])
        batches[-1].append(group)
        left, room = left - size, room - size
    return batches


def _to_read_again(parts: Sequence[_Part]) -> list[list[str]]:
    """The stamps of linked groups, and of saved ones that were not searched for a new tool."""
    groups = [group for part in parts for group in part.groups]
    links = np.frombuffer(b"".join(group.links for group in groups), np.uint64)
    owner = np.repeat(np.arange(len(groups)), [len(group.links) // 8 for group in groups])
    ordered = np.sort(links)
    shared = pd.Series(links).isin(ordered[1:][ordered[1:] == ordered[:-1]]).to_numpy()
    # A graph of groups and of the links that they share.
    link = len(groups) + pd.factorize(links[shared])[0]
    size = link.max(initial=len(groups)) + 1
    graph = coo_array((np.ones(len(link)), (owner[shared], link)), shape=(size, size))
    root = pd.Series(connected_components(graph, directed=False)[1][: len(groups)])
    names = _definitions(groups).keys()
    is_stale = [not (part.find_mentions or names <= set(part.searched)) for part in parts]
    again = root.duplicated(keep=False) | np.repeat(is_stale, [len(p.groups) for p in parts])
    components: dict[int, list[str]] = defaultdict(list)
    for number, component in root[again].items():
        components[component] += groups[number].files
    return list(components.values())


def _definitions(groups: Iterable[_Group]) -> dict[str, Json]:
    """Each tool's first definition, or {} if it is only named."""
    found: dict[str, Json] = {}
    for encoded in dict.fromkeys(group.definitions for group in groups):
        found |= {n: entry for n, entry in msgspec.json.decode(encoded).items() if not found.get(n)}
    return found


def _read_batch(key: bytes, batch: Sequence[Files]) -> _Part:
    packer, groups, owners, finders = Packer(keep_content=False), [], [], {}
    for files in batch:
        info, by_format = SourceInfo(links={_session(file) for _, file in files}), defaultdict(list)
        for kind, file in files:
            by_format[kind].append(file)
        episodes = list(read_episodes(by_format, info, catalog=(), dispatch={}, key=key))
        for episode in episodes:
            packer.add(episode)
        links = np.array([link for link in info.links or () if link], dtype=object)
        group = _Group(
            {file.stamp: kind for kind, file in files},
            sorted({episode.format for episode in episodes}),
            pd.util.hash_array(links, categorize=False).tobytes(),
            as_json(info.definitions).decode(),
            info.notes,
            info.unreadable,
        )
        groups.append(group)
        owners += [group.id] * len(episodes)
        finders[group.id] = info.find_mentions
    contents = reduced(packer.contents(None, []), name_table(_definitions(groups)), False)
    tables = {name: getattr(contents, name).drop(columns="id", errors="ignore") for name in EVENTS}
    if "pattern" in tables["calls"]:
        codes, patterns = pd.factorize(tables["calls"]["pattern"])
        keyed = [blake2b(p.tobytes(), digest_size=8, key=key).digest() for p in patterns.to_numpy()]
        tables["calls"]["pattern"] = np.frombuffer(b"".join(keyed), np.uint64)[codes]
    tables["episodes"] = contents.episodes.assign(group=text(owners))
    return _Part(_masked(groups), contents.with_tables(tables), find_mentions=finders)


def _masked(groups: list[_Group]) -> list[_Group]:
    definitions = masked(text(group.definitions for group in groups), by_context=False)
    for group, safe in zip(groups, definitions, strict=True):
        group.definitions = safe
        if group.notes or group.unreadable:
            notes, unreadable = masked_remarks(group.notes, group.unreadable)
            group.notes, group.unreadable = list(notes), list(unreadable)
    return groups


def _joined(parts: list[_Part], files: Collection[str]) -> _Part:
    """One part, which does not depend on when each group was read. This empties ``parts``."""
    place = {stamp: number for number, stamp in enumerate(files)}
    groups = sorted((g for part in parts for g in part.groups), key=lambda group: place[group.id])
    names, places = tuple(_definitions(groups)), []
    for part in parts:
        for group in part.groups if part.find_mentions else ():
            group.mentioned = sorted(part.find_mentions[group.id](names))
        current = {group.id: place[group.id] for group in part.groups}
        places += [current.get(group, -1) for group in part.contents.episodes["group"].tolist()]
    contents = concatenate([part.contents for part in parts])
    parts.clear()
    rows = np.argsort(places, kind="stable")[places.count(-1) :]
    contents = tidy(contents.take(rows[time_order(contents.episodes.take(rows))]))
    pa.default_memory_pool().release_unused()
    labels = contents.labels.sort_index(axis="columns", ascending=False)
    formats = tuple(sorted({name for group in groups for name in group.formats}))
    contents = replace(contents, labels=labels.loc[:, (labels != "").any()], formats=formats)
    return _Part(groups, _with_patterns(contents), names)


def _with_patterns(contents: Contents) -> Contents:
    """Each error's text, from any call with its hash.

    The cache has the text only of errors that recur. When one begins to, a new file supplies it.
    """
    calls = contents.calls
    if "error_pattern" not in calls:
        return contents
    known = calls.loc[calls["error_pattern"] != "", ["pattern", "error_pattern"]]
    known = known.drop_duplicates("pattern")
    rows = pd.Index(known["pattern"]).get_indexer(calls["pattern"])
    texts = text([*known["error_pattern"], ""]).array.take(rows)
    return replace(contents, calls=calls.assign(error_pattern=texts))


def _finished(whole: _Part, inputs: Inputs) -> Contents:
    info = SourceInfo(
        _definitions(whole.groups),
        [note for group in whole.groups for note in group.notes],
        [found for group in whole.groups for found in group.unreadable],
        lambda names: {name for group in whole.groups for name in group.mentioned} & set(names),
    )
    contents = described(whole.contents, info, catalogs.empty(), inputs.native)
    check(contents, inputs)
    if contents.names is not whole.contents.names:
        contents = tidy(contents)
    return revised(contents, no_catalog(), inputs, 1)


class _Index(msgspec.Struct):
    version: str
    groups: list[_Group]
    searched: list[str]
    n_offers: int


def _save(path: Path, version: str, whole: _Part) -> None:
    """A zip file, for its checksums, of the index in MessagePack and each table in Arrow."""
    offers = whole.contents.offers
    frames = {name: getattr(whole.contents, name) for name in _TABLES}
    if "error_pattern" in frames["calls"]:
        frames["calls"] = frames["calls"].assign(error_pattern=recurring_patterns(whole.contents))
    frames["offers"] = pd.DataFrame(dict(zip(("offer", "name"), offers.nonzero(), strict=True)))
    index = _Index(version, whole.groups, list(whole.searched), offers.shape[0])
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.unlink(missing_ok=True)
        private = partial(os.open, mode=0o600)
        with open(path, "xb", opener=private) as file, ZipFile(file, "w") as archive:
            archive.writestr("index", msgspec.msgpack.encode(index))
            for name, frame in frames.items():
                table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
                table = table.replace_schema_metadata()
                with (
                    archive.open(name, "w", force_zip64=True) as member,
                    pa.ipc.new_stream(member, table.schema) as stream,
                ):
                    stream.write_table(table)
    except OSError:  # The next scan reads more. Half a file would only keep a full disk full.
        _forget(path)


def _forget(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _load(path: Path, version: str) -> list[_Part]:
    """The saved part, or none if the file is absent, damaged, or of another version or key."""
    try:
        with reading(str(path)), ZipFile(path) as archive:
            index = msgspec.msgpack.decode(archive.read("index"), type=_Index)
            if index.version != version:
                return []
            frames = {
                name: as_frame(pa.ipc.open_stream(archive.read(name)).read_all())
                for name in (*_TABLES, "offers")
            }
    except (SacError, KeyError, RuntimeError):  # A damaged header may claim encryption.
        return []
    offers, rows = frames.pop("offers"), frames["episodes"].index
    frames["labels"] = frames["labels"].reindex(rows)
    shape = index.n_offers, len(frames["names"])
    offered = offer_matrix(offers["offer"], offers["name"], shape)
    contents = Contents(**frames, numbers=pd.DataFrame(index=rows), offers=offered)
    return [_Part(index.groups, contents, index.searched)]
