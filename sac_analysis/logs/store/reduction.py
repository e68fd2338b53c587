"""From what a source said to what may be kept of it; the rules are in `privacy`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sac_analysis.logs.catalog.names import among, text
from sac_analysis.logs.credentials import MASK
from sac_analysis.logs.privacy import (
    CALL_AS_NAME,
    Digests,
    digests,
    error_patterns,
    masked,
    names_a_secret,
)
from sac_analysis.logs.records import Unreadable
from sac_analysis.logs.store.contents import ARGUMENTS, OPTIONAL, Contents, filled, has_value
from sac_analysis.words import listing


def reduced(contents: Contents, catalog: pd.DataFrame, keep_content: bool) -> Contents:
    """A reader's contents with their calls reduced and every credential masked."""
    calls, episodes = contents.calls, contents.episodes
    if episodes["tabular"].any():  # A log's calls are reduced as they stream in.
        calls = reduced_calls(calls, keep_content)
        if "id" in calls and "time" in calls:  # So that the order of the rows plays no part.
            calls = calls.sort_values(["episode", "step", "time"], ignore_index=True)
    if "id" in calls or not episodes["tabular"].any():
        episodes = episodes.assign(identified=_identified(calls, len(episodes)))
    turns = _typed(contents.turns, "turns")
    return masked_contents(replace(contents, calls=calls, episodes=episodes, turns=turns), catalog)


def reduced_calls(calls: pd.DataFrame, keep_content: bool) -> pd.DataFrame:
    """Hashes in place of ``argument_text``, and a pattern in place of ``error_text``."""
    if "argument_text" in calls and "arguments" not in calls:
        codes, texts = pd.factorize(calls["argument_text"])
        calls = calls.assign(arguments=argument_column([digests(t) for t in texts]).take(codes))
    if "error_text" in calls:
        codes, errors = pd.factorize(calls["error_text"].where(calls["error"] == 1), sort=False)
        patterns = error_patterns(text([*errors, ""]))
        hashes = [int.from_bytes(_digest(said), "little") if said else 0 for said in patterns]
        calls = calls.assign(
            error_pattern=patterns.array.take(codes), pattern=np.array(hashes, np.uint64)[codes]
        )
    if "declined" in calls:
        calls = calls.assign(error=calls["error"].mask(calls["declined"]))
    content = ["argument_text", "result_text"]
    calls = calls.drop(columns=["error_text", *([] if keep_content else content)], errors="ignore")
    return _masked_columns(_typed(calls, "calls"), [*content, "invokes"])


def argument_column(found: Sequence[Digests | None]) -> pd.arrays.ArrowExtensionArray:
    """For each call a list of its arguments' names and hashes, or null if they are unknown."""
    known = [own for own in found if own is not None]
    names = pa.array([name for own in known for name in own.names], pa.string()).dictionary_encode()
    # An object's keys can be data too.
    kept = masked(pd.Series(pc.utf8_slice_codeunits(names.dictionary, 0, 200), dtype="str"))
    hashes = np.frombuffer(b"".join([own.hashes for own in known]), "<u8")
    items = pa.StructArray.from_arrays(
        [pa.array(kept.tolist(), pa.string()).take(names.indices), hashes], ["name", "hash"]
    )
    offsets = np.cumsum([0, *(len(own.names) if own else 0 for own in found)], dtype=np.int32)
    unknown = pa.array([own is None for own in found], pa.bool_())
    lists = pa.ListArray.from_arrays(offsets, items, ARGUMENTS, mask=unknown)
    return pd.arrays.ArrowExtensionArray(lists)


def _typed(events: pd.DataFrame, table: str) -> pd.DataFrame:
    """With each optional column in its own type, or left out if it is blank."""
    for name, (dtype, _) in OPTIONAL[table].items():
        if name in events and len(events):
            if name not in ("latency_ms", "cost") and not has_value(events[name], table).any():
                events = events.drop(columns=name)
            elif events[name].dtype != dtype:
                events = events.assign(**{name: events[name].astype(dtype)})
    return events


def _identified(calls: pd.DataFrame, n_episodes: int) -> np.ndarray:
    """Whether each of an episode's calls has an id, and no two the same."""
    ids = filled(calls, "calls", ["id"])["id"]
    episode, codes = calls["episode"].to_numpy(), pd.factorize(ids)[0]
    is_bad = pd.Series(episode.astype(np.int64) << 32 | codes).duplicated() | (ids == "")
    return np.bincount(episode[is_bad], minlength=n_episodes) == 0


def masked_contents(contents: Contents, catalog: pd.DataFrame) -> Contents:
    """With credentials masked in requests, messages, labels, ids and names outside the catalog."""
    episodes = _masked_columns(contents.episodes, ["task_text", "expected_tool", "invocable"])
    episodes = _masked_columns(episodes, ["id", "task_id", "origin"], _masked_ids)
    secret = [header for header in contents.labels if names_a_secret(header)]
    labels = contents.labels.drop(columns=secret)
    if secret:
        contents = contents.noting(
            f"Did not keep {listing(secret, 8)}: credentials are not stored."
        )
    names = contents.names
    safe, ids = names, names["id"]
    if _masked_names(ids) is not ids:
        safe = _masked_columns(names, ["id", "server", "name", "logged_name"], _masked_names)
        safe = safe.mask(pd.Series(among(names["id"], catalog["id"])), names, axis=0)
    return replace(
        contents,
        episodes=episodes,
        messages=_masked_columns(contents.messages, ["text"]),
        turns=_masked_columns(contents.turns, ["model"]),
        labels=_masked_columns(labels, list(labels), _masked_label),
        names=safe,
    )


def masked_catalog(catalog: pd.DataFrame) -> pd.DataFrame:
    """Definitions are exported again, so only what has a credential's own shape is masked."""
    columns = ["description", "definition"]
    return _masked_columns(catalog, columns, lambda texts: masked(texts, by_context=False))


def masked_remarks(
    notes: Sequence[str], doubts: Sequence[Unreadable]
) -> tuple[tuple[str, ...], tuple[Unreadable, ...]]:
    unreadable = []
    for found in doubts:
        source, reason, server = masked(text([found.source, found.reason, found.server]))
        unreadable.append(Unreadable(source, int(found.calls), reason, server))
    return tuple(masked(text(notes))) if notes else (), tuple(dict.fromkeys(unreadable))


def _masked_columns(
    frame: pd.DataFrame, names: Sequence[str], mask: Callable[[pd.Series], pd.Series] = masked
) -> pd.DataFrame:
    """``frame`` itself if nothing had to be masked."""
    for name in names:
        if name in frame and (safe := mask(column := frame[name])) is not column:
            frame = frame.copy(deep=False)
            frame[name] = safe
    return frame


def _masked_ids(ids: pd.Series) -> pd.Series:
    """Ids must stay apart, so a masked one ends in a digest. Such tokens are too long to guess."""
    if (safe := masked(ids, by_context=False)) is not ids:
        changed = safe != ids
        safe[changed] += [f" {_digest(own).hex()}" for own in ids[changed]]
    return safe


def _masked_names(names: pd.Series) -> pd.Series:
    if names.str.contains("[({]").any():
        names = text(CALL_AS_NAME.sub(rf"\1({MASK})", name) for name in names)
    return masked(names)


def _masked_label(label: pd.Series) -> pd.Series:
    values = label.cat.categories.to_series()
    if (safe := masked(values)) is values:
        return label
    codes, categories = pd.factorize(safe)
    return pd.Series(pd.Categorical.from_codes(codes[label.cat.codes], categories), label.index)


def _digest(said: str) -> bytes:
    return sha256(said.encode()).digest()[:8]
