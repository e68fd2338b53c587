"""Reading a coding agent's transcripts in parallel, and the next time only those that changed.

Files are read in groups that cannot affect each other. A group starts as a session's own files.
Groups that turn out to share an id, as a fork does with its original, are read again as one. So
the result is that of reading all files together, and a change spoils only its own group.

The cache holds less than a dataset would: no ids of calls, keyed hashes for arguments, and an
error's pattern only where it recurs.
"""

from __future__ import annotations

import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from pathlib import Path, PurePath
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from sac_analysis.cache import code_version
from sac_analysis.errors import SacError
from sac_analysis.files import write_whole
from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.catalog.names import name_table, text
from sac_analysis.logs.files.json_values import Json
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

_BATCH_BYTES = 1 << 25  # of transcripts; enough to outweigh the fixed cost of making tables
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
        whole = _joined(_updated(parts, files, partial(each, partial(_read_batch, key))), files)
        if not _has_namesakes(whole.contents.episodes):
            if saved.keys() != files.keys():
                _save(cache, version, whole)
            return assemble(_finished(whole, inputs), title(list(folders)))
    with suppress(OSError):
        cache.unlink()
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


def _updated(
    parts: list[_Part],
    files: Mapping[str, tuple[str, SourceFile]],
    read_batches: Callable[[list[list[Files]]], Iterable[_Part]],
) -> list[_Part]:
    """Parts whose groups hold each of the files once, and share no link."""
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
        parts = [*parts, *read_batches(_batches(groups))]
        wanted = _to_read_again(parts)
        again = {stamp for own in wanted for stamp in own}
        for part in parts:
            part.groups = [group for group in part.groups if group.id not in again]
    return parts


def _session(file: SourceFile) -> str:
    """Sub-agents' files lie in a folder named after their session's file."""
    return PurePath(file.name).as_posix().partition("/subagents/")[0].removesuffix(".jsonl")


def _batches(groups: Sequence[Files]) -> list[list[Files]]:
    """The first is a single group, since a new worker process runs it to warm up."""
    batches: dict[int, list[Files]] = defaultdict(list)
    ends = np.cumsum([sum(file.size for _, file in group) for group in groups])
    for number, (group, end) in enumerate(zip(groups, ends, strict=True)):
        batches[end // _BATCH_BYTES if number or ends[-1] < _BATCH_BYTES else -1].append(group)
    return list(batches.values())


def _to_read_again(parts: Sequence[_Part]) -> list[list[str]]:
    """The stamps of linked groups, and of saved ones that were not searched for a new tool."""
    groups = [group for part in parts for group in part.groups]
    links = np.frombuffer(b"".join(group.links for group in groups), np.uint64)
    owner = np.repeat(np.arange(len(groups)), [len(group.links) // 8 for group in groups])
    ordered = np.sort(links)
    shared = pd.Series(links).isin(ordered[1:][ordered[1:] == ordered[:-1]]).to_numpy()
    owners, codes = pd.Series(owner[shared]), pd.factorize(links[shared])[0]
    root = pd.Series(np.arange(len(groups)))
    while len(owners):  # Connected components, by passing on the lowest number.
        lowest = root[owners].groupby(codes).transform("min").groupby(level=0).min()
        if (lowest == root[lowest.index]).all():
            break
        root[lowest.index] = lowest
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


def _joined(parts: Sequence[_Part], files: Collection[str]) -> _Part:
    """One part, which does not depend on when each group was read."""
    place = {stamp: number for number, stamp in enumerate(files)}
    groups = sorted((g for part in parts for g in part.groups), key=lambda group: place[group.id])
    names = tuple(_definitions(groups))
    for part in parts:
        for group in part.groups if part.find_mentions else ():
            group.mentioned = sorted(part.find_mentions[group.id](names))
    contents = concatenate([part.contents for part in parts])
    # An episode counts if its group is still in the part that it came with.
    current = [part.contents.episodes["group"].isin([g.id for g in part.groups]) for part in parts]
    rows = np.flatnonzero(np.concatenate(current))
    rows = rows[
        np.argsort([place[g] for g in contents.episodes["group"].take(rows)], kind="stable")
    ]
    contents = tidy(contents.take(rows[time_order(contents.episodes.take(rows))]))
    labels = contents.labels.sort_index(axis="columns", ascending=False)
    formats = tuple(sorted({name for group in groups for name in group.formats}))
    contents = replace(contents, labels=labels.loc[:, (labels != "").any()], formats=formats)
    return _Part(groups, _with_patterns(contents), names)


def _with_patterns(contents: Contents) -> Contents:
    """The text of just the errors that recur. One that has begun to has it in a new file."""
    calls = contents.calls
    if "error_pattern" not in calls:
        return contents
    known = calls.loc[calls["error_pattern"] != "", ["pattern", "error_pattern"]]
    known = known.drop_duplicates("pattern")
    rows = pd.Index(known["pattern"]).get_indexer(calls["pattern"])
    texts = text([*known["error_pattern"], ""]).array.take(rows)
    contents = replace(contents, calls=calls.assign(error_pattern=texts))
    return replace(contents, calls=calls.assign(error_pattern=recurring_patterns(contents)))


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


class _Cache(msgspec.Struct):
    version: str
    groups: list[_Group]
    searched: list[str]
    tables: dict[str, memoryview]  # in Arrow's IPC format
    n_offers: int


def _save(path: Path, version: str, whole: _Part) -> None:
    """The file is MessagePack after a CRC-32."""
    frames = {name: getattr(whole.contents, name) for name in _TABLES}
    offers = whole.contents.offers
    frames["offers"] = pd.DataFrame(dict(zip(("offer", "name"), offers.nonzero(), strict=True)))
    tables = {}
    for name, frame in frames.items():
        table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        table, sink = table.replace_schema_metadata(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        tables[name] = memoryview(sink.getvalue())
    saved = _Cache(version, whole.groups, list(whole.searched), tables, offers.shape[0])
    encoded = msgspec.msgpack.encode(saved)
    with suppress(OSError, SacError):  # The next scan reads more.
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.unlink(missing_ok=True)  # A link in its place must not be written through.
        write_whole(path, zlib.crc32(encoded).to_bytes(4) + encoded, overwrite=True)


def _load(path: Path, version: str) -> list[_Part]:
    """The saved part, or none if the file is absent, damaged, or of another version or key."""
    try:
        content = memoryview(path.read_bytes())
        saved = msgspec.msgpack.decode(content[4:], type=_Cache)
    except (OSError, ValueError):
        return []
    if saved.version != version or zlib.crc32(content[4:]).to_bytes(4) != content[:4]:
        return []
    frames = {
        n: as_frame(pa.ipc.open_stream(table).read_all()) for n, table in saved.tables.items()
    }
    offers, index = frames.pop("offers"), frames["episodes"].index
    frames["labels"] = frames["labels"].reindex(index)
    contents = Contents(
        **frames,
        numbers=pd.DataFrame(index=index),
        offers=offer_matrix(
            offers["offer"], offers["name"], (saved.n_offers, len(frames["names"]))
        ),
    )
    return [_Part(saved.groups, contents, saved.searched)]
