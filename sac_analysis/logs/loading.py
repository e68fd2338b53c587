"""Sorted inputs to contents, alone or on top of a saved dataset's."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from os import PathLike
from os.path import lexists
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.errors import SacError
from sac_analysis.lazy import lazy_imports
from sac_analysis.logs import limits, side_files
from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.catalog.names import among, match, name_table, positions, text
from sac_analysis.logs.inputs import Inputs, items
from sac_analysis.logs.privacy import masked
from sac_analysis.logs.records import SourceFile
from sac_analysis.logs.store.assembly import assemble
from sac_analysis.logs.store.contents import NO_ARGUMENTS, Contents, tidy
from sac_analysis.logs.store.reduction import masked_catalog, masked_remarks, reduced
from sac_analysis.progress import advance
from sac_analysis.words import code, count, hint, listing

with lazy_imports(globals()):
    from sac_analysis.logs.store.merging import combine
    from sac_analysis.logs.store.streams import read_native
    from sac_analysis.logs.tables.calls import read_traces
    from sac_analysis.logs.tables.joins import with_offered, with_outcomes

_HISTORY = {"list": np.int32(-1), "joined": np.int32(0), "removed": False}


@contextmanager
def masking_errors() -> Iterator[None]:
    """A refusal may quote a cell, and a cell may hold a credential."""
    try:
        yield
    except SacError as error:
        error.args = tuple(masked(text(map(str, error.args))))
        raise


@cache
def no_catalog() -> pd.DataFrame:
    return catalogs.empty().assign(**_HISTORY)


def load(
    inputs: Inputs,
    stored: pd.DataFrame,
    copied: Contents | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    *,
    is_saved: bool = False,
) -> Contents | None:
    """The inputs' traces, or another dataset's (``copied``), tidy and with offers and outcomes.

    Their catalog starts with the ``stored`` one, and is yet to be `revised`. None means that
    there are no traces, which is refused unless the inputs are for a dataset that ``is_saved``.
    """
    saved = [stored, *([copied.catalog] if copied else [])]
    catalog = catalogs.joined([*(c.drop(columns=list(_HISTORY)) for c in saved), *inputs.catalogs])
    new = _rebased(copied, catalog) if copied else _traces(inputs, catalog)
    if not new:
        if is_saved and not inputs.skipped:
            return None
        raise _no_traces(inputs)
    advance("Putting the episodes in order")
    new = tidy(joined(new, inputs))
    if not where:
        return new
    log = assemble(replace(new, catalog=new.catalog.assign(**_HISTORY)), "")
    return tidy(new.take(np.flatnonzero(log.matching(where))))


def _traces(inputs: Inputs, catalog: pd.DataFrame) -> Contents | None:
    parts, options = [], inputs.options
    if inputs.native:
        # The log's own scores give way to outcomes, so there is nothing to ask.
        chosen = replace(options, score="") if inputs.outcomes else options
        parts.append(read_native(inputs.native, chosen, catalog))
        catalog = parts[0].catalog
    parts += [read_traces(table, options, catalog) for table in inputs.traces]
    if not parts:
        return None
    parts = [reduced(part, catalog, options.keep_content) for part in parts]
    contents = replace(combine(parts), catalog=catalog)
    check(contents, inputs)
    return contents


def revised(
    contents: Contents,
    stored: pd.DataFrame,
    inputs: Inputs,
    number: int,
    without: Sequence[str] = (),
    copied: Contents | None = None,
    dismissed: Collection[str] = (),
) -> Contents:
    """``contents`` with the catalog as it is after import ``number``, and the inputs' notes.

    Three columns hold a catalog's history. ``list`` numbers the user's file that last named the
    tool: a new file replaces the earlier ones with which it shares a tool, and what only they
    named is ``removed``. ``joined`` is the import that added a tool to a catalog in use, else 0.

    ``without`` names tools, servers and unreadable files to leave out. Those of them that were
    ``dismissed`` from the saved dataset are files.
    """
    base = contents.catalog.drop(columns=list(_HISTORY), errors="ignore")
    catalog = masked_catalog(catalogs.joined([base, *inputs.catalogs]))
    history = {name: np.full(len(catalog), blank) for name, blank in _HISTORY.items()}
    lists, since, removed = history.values()
    if copied:  # Its episodes become one import, which none of its late tools is known to precede.
        rows = positions(catalog["id"], copied.catalog["id"])
        lists[rows] = copied.catalog["list"].where(lambda n: n < 0, lambda n: n + len(stored))
        since[rows] = np.where(copied.catalog["joined"] > 0, number + 1, 0)
        removed[rows] = copied.catalog["removed"]
    for name, column in history.items():
        column[: len(stored)] = stored[name]
    was_absent = removed | (np.arange(len(catalog)) >= len(stored))
    had_left, earlier, listed = removed.copy(), lists.copy(), np.zeros(len(catalog), dtype=bool)
    files = [among(catalog["id"], given["id"]) for given in inputs.catalogs]
    for named in files:
        listed |= named
    replaced = np.isin(earlier, earlier[listed & ~removed & (earlier >= 0)])
    for named in files:
        # A file that is read again keeps its number, so that nothing seems to have changed.
        own = earlier[named].max(initial=-1)
        is_same = own >= 0 and np.array_equal(named, (earlier == own) & ~had_left)
        lists[named] = own if is_same else lists.max(initial=-1) + 1
    doubts = (*contents.unreadable, *side_files.doubts(inputs.suspects, catalog["id"].tolist()))
    not_tools = {*dismissed, *(found.source for found in doubts)}
    unwanted = _named(catalog, [name for name in without if name not in not_tools])
    removed[:] = (removed | replaced) & ~listed | unwanted
    if stored["given"].any():
        since[listed & was_absent] = number
    notes = [*inputs.notes]
    if len(gone := catalog["id"][removed & ~had_left]):
        notes.append(f"{count(len(gone), 'tool')} left the catalog: {listing(gone.tolist(), 5)}.")
    unreadable = [found for found in doubts if found.source not in without]
    remarks, kept = masked_remarks(contents.noting(*notes).notes, unreadable)
    return replace(contents, catalog=catalog.assign(**history), notes=remarks, unreadable=kept)


def _named(catalog: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """The catalog's tools that have one of these ids or servers."""
    found = np.zeros(len(catalog), dtype=bool)
    for name in names:
        own = catalog["id"].str.startswith(f"{name}/")
        if not own.any():
            own = catalog.index.to_series() == match(name_table([name]), catalog)[0]
        if not own.any():
            known = listing(catalog["id"].tolist()) or "none"
            raise SacError(f"The catalog has no tool or server {code(name)}. Its tools: {known}.")
        found |= own.to_numpy()
    return found


def source_names(given: Sequence[Any]) -> list[str]:
    """The files' and folders' own names, for the record of imports."""
    names = [
        item.name if isinstance(item, SourceFile) else item
        for source in given
        for item in items(source)
        if isinstance(item, SourceFile | PathLike) or (isinstance(item, str) and lexists(item))
    ]
    return masked(text(PurePath(name).name for name in names)).tolist()


def _rebased(copied: Contents, catalog: pd.DataFrame) -> Contents:
    """Under another catalog, an episode was searched for the first rows that its own also had."""
    rows = positions(copied.catalog["id"], catalog["id"])
    needed = np.maximum.accumulate(np.where(rows < 0, NO_ARGUMENTS - 1, rows))
    scanned = copied.episodes["scanned"]
    scanned = scanned.where(scanned == NO_ARGUMENTS, needed.searchsorted(scanned)).astype(np.int32)
    return replace(copied, catalog=catalog, episodes=copied.episodes.assign(scanned=scanned))


def joined(contents: Contents, inputs: Inputs) -> Contents:
    """With the inputs' offered tables, and their outcomes beside the rewards as logged."""
    for table in inputs.offered:
        contents = with_offered(contents, table, inputs.options)
    if inputs.outcomes:
        logged = contents.episodes["reward"]
        before = contents.episodes.get("outcome", pd.Series(np.nan, logged.index))
        contents = replace(
            contents, episodes=contents.episodes.assign(reward=before.fillna(logged))
        )
        for table in inputs.outcomes:
            contents = with_outcomes(contents, table, inputs.options)
        after = contents.episodes["reward"]
        outcome = after.where(before.notna() | (after != logged))
        contents = replace(
            contents, episodes=contents.episodes.assign(reward=logged, outcome=outcome)
        )
    _check_magnitudes(contents)
    return contents


def check(contents: Contents, inputs: Inputs) -> None:
    """Refuse a log without episodes, or with a step past the limit."""
    if not len(contents.episodes):
        native = [file.name for files in inputs.native.values() for file in files]
        names = listing([table.name for table in inputs.traces] + native)
        raise SacError(f"There are no episodes in {names}. Export a period in which the agent ran.")
    episode, step = (contents.calls[column].to_numpy() for column in ("episode", "step"))
    most = limits.TOOLS_PER_STEP
    crowded = np.flatnonzero((episode[most:] == episode[:-most]) & (step[most:] == step[:-most]))
    if len(crowded):
        raise limits.exceeded(
            f"Episode {code(contents.episodes['id'].iloc[episode[crowded[0]]])}",
            f"over {most:,} calls in one step",
            "Calls share a step only when one model turn made them. To make each call a step, read "
            f"no column as {code('step')}.{hint('--map step=')}",
        )


def _check_magnitudes(contents: Contents) -> None:
    episodes, calls = contents.episodes, contents.calls
    context = ((contents.numbers, column) for column in contents.numbers)
    if "outcome" in episodes:
        episodes = episodes.assign(reward=episodes["outcome"].fillna(episodes["reward"]))
    for table, column in ((episodes, "reward"), (calls, "latency_ms"), (calls, "cost"), *context):
        if len(rows := np.flatnonzero(np.abs(table[column].to_numpy()) > limits.MAGNITUDE)):
            episode = calls["episode"].iloc[rows[0]] if table is calls else rows[0]
            raise limits.exceeded(
                f"Episode {code(episodes['id'].iloc[episode])}",
                f"a {code(column)} of {table[column].iloc[rows[0]]:.3g}",
                "If that stands for a missing value, leave it empty; otherwise use a larger unit.",
            )


def _no_traces(inputs: Inputs) -> SacError:
    seen = f" Not recognised: {listing(inputs.skipped)}." if inputs.skipped else ""
    if inputs.catalogs:
        seen += " A catalog lists tools, but holds no calls."
    return SacError(
        f"Found no traces.{seen} Give a table with {listing(['episode_id', 'tool'])} columns, an "
        "export from a tracing service, or transcripts."
    )
