"""Stored contents to a Log: each logged name becomes a tool, in the catalog or outside it."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Ints
from sac_analysis.clients.registry import builtin_ids
from sac_analysis.logs.catalog.names import (
    among,
    arrow,
    as_logged,
    match,
    name_table,
    positions,
    text,
)
from sac_analysis.logs.log import Log, no_messages, no_turns
from sac_analysis.logs.privacy import TASKS_FOR_PATTERN
from sac_analysis.logs.records import COUNTS, Unreadable
from sac_analysis.logs.store.contents import Contents, filled, has_value, offer_matrix
from sac_analysis.words import count, listing

_COLUMNS = ["id", "name", "server", "logged_name", "description", "definition", "tokens"]
_COLUMNS += ["known", "builtin", "mentioned", "unscanned", "unreadable", "removed"]
_CALL_DETAILS = ("time", "result_size", "invokes", "thread", "error_pattern", "arguments")
# What counts as boilerplate in requests:
_SHORTEST = 100  # characters; a shorter opening may be how people phrase the request
_FEWEST = 5  # distinct requests
_SHARE = 0.8  # of them, since a log may hold a few sessions from outside the wrapper
_SAMPLE = 500


class Named(NamedTuple):
    """The logged names that are in use, and how."""

    names: pd.DataFrame
    called: Bools
    unvouched: Bools  # offered, or called in an episode that does not say what was on offer


def assemble(contents: Contents, name: str) -> Log:
    """``contents`` must be tidy."""
    named = _named(contents)
    tools, tool_of = resolve(named, contents.catalog, contents.formats)
    tools["mentioned"] = _mentioned(tools, contents.mentioned)
    # A tool that only the logs name was not on offer in the episodes that were read before it.
    is_late = tools["position"] >= contents.episodes["scanned"].min()
    tools["unscanned"] = is_late & tools["given"].eq(True)
    tools["unreadable"] = _unreadable(tools, contents.unreadable)
    episodes, late = _episodes(contents, tools), tools["joined"].any()
    messages = _later(contents.messages)
    episodes["task_text"], trimmed = _requests(episodes["task_text"], messages)
    if late:
        episodes["edition"] = _editions(contents.episodes)
    counts = [label for label in COUNTS if label in contents.labels]
    for label in counts:
        episodes[COUNTS[label]] = pd.to_numeric(contents.labels[label].astype("str"), "coerce")
    log = Log(
        name=name,
        fingerprint="",
        tools=tools[_COLUMNS].assign(**{"edition": tools["joined"]} if late else {}),
        episodes=episodes,
        calls=_calls(contents, tool_of),
        turns=_with_columns(contents.turns, "turns", no_turns()),
        messages=messages,
        labels=_with_text_headers(contents.labels.drop(columns=counts)),
        numbers=_with_text_headers(contents.numbers),
        offers=_offers(contents, tool_of, len(tools)),
        has_catalog=len(contents.catalog) > 0,
        formats=contents.formats,
        notes=(*contents.notes, *trimmed, *_unlisted(contents.names["id"][tool_of < 0])),
        unreadable=contents.unreadable,
        matched=_matched(contents.names, tool_of, tools),
    )
    return replace(log, fingerprint=_fingerprint(log))


def resolve(
    named: Named, catalog: pd.DataFrame, formats: Sequence[str]
) -> tuple[pd.DataFrame, Ints]:
    """The tools, and each name's row among them: -1 if it was only offered, off the catalog."""
    names, gone = named.names, catalog[catalog["removed"]].reset_index(drop=True)
    known = names["builtin"].to_numpy() | (not len(catalog))
    if not catalog["given"].any():  # Logged definitions speak only for their own episodes.
        known |= named.unvouched
    removed = match(names, gone) >= 0 if len(gone) else np.zeros(len(names), dtype=bool)
    known &= ~removed | names["builtin"].to_numpy()
    catalog = _current(catalog)
    rows = match(names, catalog)
    if removed.any():  # Such a name must not fall to a namesake that stayed.
        rows = np.where(among(names["id"], gone["id"]), -1, rows)
    if len(catalog):
        catalog = as_logged(catalog, names, rows)
    blank = {"description": "", "definition": "", "tokens": np.nan, "position": -1, "joined": 0}
    others = names.assign(known=known, removed=removed, **blank)
    others = others[(rows < 0) & (named.called | known)]
    others = others.sort_values(
        ["builtin", "known", "id", "logged_name"], ascending=[False, False, True, False]
    ).drop_duplicates("id")
    tools = pd.concat([catalog, others], ignore_index=True)
    outside = positions(others["id"], names["id"])
    rows = np.where((rows < 0) & (outside >= 0), outside + len(catalog), rows)
    tools["builtin"] |= tools["known"] & tools["id"].isin(builtin_ids(formats))
    return tools, rows.astype(np.int32)


def _current(catalog: pd.DataFrame) -> pd.DataFrame:
    """Without tools that left, or logged definitions of those listed under another id."""
    catalog = catalog.assign(known=True, position=np.arange(len(catalog)))
    if catalog["given"].nunique() == 2:
        given = catalog[catalog["given"]].reset_index(drop=True)
        logged = catalog[~catalog["given"]]
        catalog = catalog.drop(logged.index[match(logged, given) >= 0])
    catalog = catalog[~catalog["removed"]]
    # Names that the logs only mention would otherwise stand in the order of their files.
    if (bare := ~catalog["given"] & (catalog["definition"] == "")).any():
        catalog = pd.concat([catalog[~bare], catalog[bare].sort_values("id")])
    return catalog.reset_index(drop=True)


def _named(contents: Contents) -> Named:
    name = contents.calls["name"].to_numpy()
    called, unvouched = np.zeros((2, len(contents.names)), dtype=bool)
    called[name] = True
    if len(contents.catalog) and not contents.catalog["given"].any():
        unsaid = (contents.episodes["offer"] < 0).to_numpy()
        unvouched[name[unsaid[contents.calls["episode"]]]] = True
        unvouched[contents.offers.indices] = True
    return Named(contents.names, called, unvouched)


def _matched(names: pd.DataFrame, tool_of: Ints, tools: pd.DataFrame) -> dict[str, str]:
    rows = np.flatnonzero(tool_of >= 0)
    ids = tools["id"].array.take(tool_of[rows])
    respelt = np.asarray(names["id"].array.take(rows) != ids)
    if not respelt.any():
        return {}
    names = names.take(rows[respelt])
    spellings = names["logged_name"].where(names["logged_name"] != "", names["id"])
    return dict(zip(spellings, ids[respelt], strict=True))


def _episodes(contents: Contents, tools: pd.DataFrame) -> pd.DataFrame:
    stored = contents.episodes
    episodes = stored[["id", "task_id", "task_text", "reward", "time", "offer"]]
    episodes = episodes.assign(id=_distinct_ids(stored["id"]))
    if "outcome" in stored:
        episodes["reward"] = stored["outcome"].fillna(stored["reward"])
    for column in ("expected_tool", "invocable"):
        if column in stored and has_value(stored[column], "episodes").any():
            lines = pc.split_pattern(arrow(stored[column].replace("", None)), "\n")
            items = lines.flatten().dictionary_encode()
            names = text(items.dictionary.to_pylist())
            if column == "expected_tool":
                names = _as_ids(names, tools)
            lists = pa.ListArray.from_arrays(lines.offsets, arrow(names).take(items.indices))
            episodes[column] = pd.arrays.ArrowExtensionArray(lists)
    return episodes


def _as_ids(logged: pd.Series, tools: pd.DataFrame) -> pd.Series:
    names = name_table(logged)
    rows = match(names, tools.assign(given=True))
    return text(np.where(rows < 0, names["id"], np.append(tools["id"], "")[rows]))


def _editions(episodes: pd.DataFrame) -> Ints:
    """Each episode's import, or an earlier one that holds a later episode: logs can come late."""
    editions, timed = episodes["imported"].to_numpy().copy(), episodes["time"].notna().to_numpy()
    editions[timed] = np.minimum.accumulate(editions[timed][::-1])[::-1]
    return editions


def _calls(contents: Contents, tool_of: Ints) -> pd.DataFrame:
    stored = filled(contents.calls, "calls", ["declined"])
    calls = stored[["episode", "step", "name", "error", "latency_ms", "cost", "declined"]]
    calls = calls.rename(columns={"name": "tool"}).assign(tool=tool_of[calls["name"].to_numpy()])
    for column in _CALL_DETAILS:
        if column in stored:
            values = recurring_patterns(contents) if column == "error_pattern" else stored[column]
            if has_value(values, "calls").any():
                calls[column] = values.astype("category") if values.dtype == "str" else values
    return calls


def _later(messages: pd.DataFrame) -> pd.DataFrame:
    if "is_request" in messages:
        messages = messages[~messages["is_request"]].reset_index(drop=True)
    return _with_columns(messages, "messages", no_messages())


def _with_columns(events: pd.DataFrame, table: str, empty: pd.DataFrame) -> pd.DataFrame:
    return filled(events, table)[empty.columns] if len(events) else empty


def recurring_patterns(contents: Contents) -> pd.Series:
    """Each call's error pattern, where enough tasks met it; as `Database.keep_patterns`."""
    patterns = contents.calls["error_pattern"]
    failed = contents.calls.loc[patterns != "", ["episode", "error_pattern"]]
    failing, episode = np.unique(failed["episode"], return_inverse=True)
    episodes = contents.episodes[["task_id", "task_text", "id"]].take(failing)
    task = episodes["task_text"].where(episodes["task_text"] != "", episodes["id"])
    task = pd.factorize(episodes["task_id"].where(episodes["task_id"] != "", task))[0]
    tasks = pd.Series(task[episode], failed.index).groupby(failed["error_pattern"]).nunique()
    return patterns.where(among(patterns, tasks.index[tasks >= TASKS_FOR_PATTERN].to_series()), "")


def _unreadable(tools: pd.DataFrame, unreadable: Sequence[Unreadable]) -> Bools:
    """A doubt that names a server holds for its tools, and for those whose server is unknown.

    If no tool has that server, it may be any of them under another name.
    """
    if not unreadable:
        return np.zeros(len(tools), dtype=bool)
    servers, doubted = (
        column.str.casefold().str.replace(r"[\W_]+", "", regex=True)
        for column in (tools["server"], text(found.server for found in unreadable))
    )
    if not (among(doubted, servers) & (doubted != "")).all():
        return np.ones(len(tools), dtype=bool)
    return among(servers, doubted) | (servers == "").to_numpy()


def _mentioned(tools: pd.DataFrame, mentioned: frozenset[str]) -> Bools:
    if not mentioned:
        return np.zeros(len(tools), dtype=bool)
    said = pd.concat([text(mentioned), name_table(mentioned)["id"]])
    return among(tools["id"], said) | among(tools["name"], said)


def _offers(contents: Contents, tool_of: Ints, n_tools: int) -> csr_array | None:
    if not contents.offers.shape[0]:
        return None
    offer, name = contents.offers.nonzero()
    listed = tool_of[name] >= 0
    shape = contents.offers.shape[0], n_tools
    return offer_matrix(offer[listed], tool_of[name][listed], shape).astype(np.int8)


def _with_text_headers(table: pd.DataFrame) -> pd.DataFrame:
    """So that ``columns.str`` works on a table without columns too."""
    return table.set_axis(table.columns.astype("str"), axis=1)


def _distinct_ids(ids: pd.Series) -> pd.Series:
    """The second episode called ``7`` becomes ``7 #2``.

    schema.sql's ``episode_ids`` says the same for plain DuckDB, which runs none of our code.
    """
    while len(pc.unique(arrow(ids))) < len(ids):
        turn = ids.groupby(ids, sort=False).cumcount()
        ids = ids.where(turn == 0, ids + " #" + (turn + 1).astype("str"))
    return ids


def _unlisted(names: pd.Series) -> list[str]:
    note = (
        f"Left out {count(len(names), 'offered tool')} that the catalog lacks and no episode "
        f"calls: {listing(names.tolist())}."
    )
    return [note] if len(names) else []


def _fingerprint(log: Log) -> str:
    """The same for the same data, whatever the files were called and however they were cut."""
    digest = hashlib.sha256(repr((log.formats, log.has_catalog)).encode())
    tables = [log.tools, log.episodes, log.calls, log.turns, log.messages]
    tables += [log.labels.sort_index(axis=1), log.numbers]
    if log.offers is not None:
        tables.append(pd.DataFrame(dict(zip("ab", log.offers.nonzero(), strict=True)), dtype="i4"))
    for table in tables:
        digest.update(repr((list(table.columns), len(table))).encode())
        for _, column in table.items() if len(table) else ():
            for buffer in _buffers(column):
                digest.update(buffer)
    return digest.hexdigest()


def _buffers(column: pd.Series) -> list[memoryview]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _buffers(column.cat.codes) + _buffers(column.cat.categories.to_series())
    if isinstance(column.dtype, pd.StringDtype):
        texts = arrow(column)
        lengths = pc.binary_length(texts).to_numpy()
        if not lengths.any():
            return []
        _, offsets, data = texts.buffers()
        start = np.frombuffer(offsets, np.int64)[texts.offset]
        return [lengths.data, memoryview(data)[start : start + lengths.sum()]]
    if isinstance(column.dtype, pd.ArrowDtype):
        # Hashes depend on a key, so only which items are equal goes into the digest.
        lists = pa.array(column)
        items = pc.list_flatten(lists)
        parts = items.flatten() if pa.types.is_struct(items.type) else [items]
        found = [pc.list_value_length(lists).fill_null(-1).to_numpy().data]
        for part in parts:
            codes, values = pd.factorize(part.to_pandas())
            found += [codes.data, *(_buffers(values.to_series()) if values.dtype == "str" else ())]
        return found
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return [column.to_numpy("datetime64[us]").astype(np.int64).data]
    values = np.ascontiguousarray(column.to_numpy())
    if values.dtype.kind == "f":  # NaN has many bit patterns.
        known = ~np.isnan(values)
        return [np.packbits(known).data, values[known].data]
    return [values.data]


def _requests(first: pd.Series, messages: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Each episode's request, and a note if that is not simply its first message.

    One message cannot show what is a wrapper's boilerplate, so this looks at the whole log.

    Args:
        first: Each episode's first message, "" if it has none.
        messages: Users' later messages, with ``episode`` and ``text``, in order.
    """
    sample = _sample(first)
    if not sample:
        return first, []
    usual = max(sample, key=sample.count)
    if len(usual) >= _SHORTEST and sample.count(usual) >= _SHARE * len(sample):
        second = messages.drop_duplicates("episode").set_index("episode")["text"]
        second = second.reindex(first.index).where(first == usual)
        # A scheduled prompt recurs too, but nobody follows it with a request.
        if second.count() >= _SHARE * (first == usual).sum() and second.nunique() >= _FEWEST:
            note = "Most first messages are one fixed text, so the next message is the request."
            return second.fillna(first), [note]
    distinct = list(set(sample))
    if len(distinct) < _FEWEST:
        return first, []
    opening = _shared_lines(distinct)
    ending = _shared_lines([said.removeprefix(opening)[::-1] for said in distinct])[::-1]
    if not opening and not ending:
        return first, []
    note = (
        f"Most first messages hold the same {len(opening + ending):,} characters, which were not "
        "taken as part of the request."
    )
    return first.str.removeprefix(opening).str.removesuffix(ending).str.strip(), [note]


def _sample(first: pd.Series) -> list[str]:
    written = np.flatnonzero(first != "")
    return first.iloc[written[:: len(written) // _SAMPLE + 1]].tolist()


def _shared_lines(texts: list[str]) -> str:
    """The longest run of whole lines with which `_SHARE` of the texts start, if it is long."""
    texts, span = sorted(texts), int(np.ceil(_SHARE * len(texts))) - 1
    # Sorted texts share whatever the first and the last of them do.
    shared = max(map(commonprefix, zip(texts, texts[span:], strict=False)), key=len)
    shared = shared[: shared.rfind("\n") + 1]
    return shared if len(shared) >= _SHORTEST else ""
