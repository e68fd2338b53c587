"""Sorted inputs to contents, alone or on top of a saved dataset's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.catalog.names import positions
from sac_analysis.logs.inputs import Inputs
from sac_analysis.logs.store.assembly import assemble
from sac_analysis.logs.store.contents import NO_ARGUMENTS, Contents, tidy
from sac_analysis.logs.store.merging import Tally, merge
from sac_analysis.logs.store.streams import read_native
from sac_analysis.logs.tables.calls import read_traces
from sac_analysis.logs.tables.joins import with_offered, with_outcomes
from sac_analysis.progress import advance
from sac_analysis.words import code, listing


def load(
    inputs: Inputs,
    stored: Contents | None = None,
    copied: Contents | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
) -> tuple[Contents, Tally]:
    """The inputs' traces, or another dataset's (``copied``), added to ``stored``.

    Offered tables and outcomes apply to the traces that come with them, else to ``stored``.
    """
    saved = [contents.catalog for contents in (stored, copied) if contents]
    catalog = catalogs.joined([*saved, *inputs.catalogs])
    new = _rebased(copied, catalog) if copied else _traces(inputs, catalog)
    advance("Putting the episodes in order")
    if new:
        new = _selected(_joined(new, inputs), where)
        catalog, tally = new.catalog, Tally(added=len(new.episodes))
        if stored:
            new, tally = merge([stored, new])
    elif stored and not inputs.skipped:
        new = _joined(stored, inputs)
        tally = _revisions(stored, new)
    else:
        raise _no_traces(inputs)
    _check_magnitudes(new)
    return tidy(replace(new, catalog=catalog).noting(*inputs.notes)), tally


def _traces(inputs: Inputs, catalog: pd.DataFrame) -> Contents | None:
    parts = []
    if inputs.native:
        options = inputs.options
        if inputs.outcomes:  # The log's own scores give way, so there is nothing to ask.
            options = replace(options, score="")
        parts.append(read_native(inputs.native, options, catalog))
        catalog = parts[0].catalog
    parts += [read_traces(table, inputs.options, catalog) for table in inputs.traces]
    if not parts:
        return None
    contents = replace(merge(parts)[0], catalog=catalog)
    _check(contents, inputs)
    return contents


def _rebased(copied: Contents, catalog: pd.DataFrame) -> Contents:
    """Under another catalog, an episode was searched for the first rows that its own also had."""
    rows = positions(copied.catalog["id"], catalog["id"])
    needed = np.maximum.accumulate(np.where(rows < 0, NO_ARGUMENTS - 1, rows))
    scanned = copied.episodes["scanned"]
    scanned = scanned.where(scanned == NO_ARGUMENTS, needed.searchsorted(scanned)).astype(np.int32)
    return replace(copied, catalog=catalog, episodes=copied.episodes.assign(scanned=scanned))


def _selected(contents: Contents, where: Mapping[str, str | Sequence[str]] | None) -> Contents:
    if not where:
        return contents
    return contents.take(np.flatnonzero(assemble(contents, "", "").matching(where)))


def _joined(contents: Contents, inputs: Inputs) -> Contents:
    for table in inputs.offered:
        contents = with_offered(contents, table, inputs.options)
    for table in inputs.outcomes:
        contents = with_outcomes(contents, table, inputs.options)
    return contents


def _revisions(before: Contents, after: Contents) -> Tally:
    old, new = before.episodes["reward"], after.episodes["reward"]
    n_changed = int(((old != new) & new.notna()).sum())
    return Tally(replaced=n_changed, unchanged=len(old) - n_changed)


def _check(contents: Contents, inputs: Inputs) -> None:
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
            f"Calls share a step only when one model turn made them; {code('--map step=')} makes "
            "each call a step.",
        )


def _check_magnitudes(contents: Contents) -> None:
    episodes, calls = contents.episodes, contents.calls
    context = ((contents.numbers, column) for column in contents.numbers)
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
