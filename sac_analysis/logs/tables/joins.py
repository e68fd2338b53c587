"""Tables that add to the episodes: what each was offered, and how each ended."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import block_diag, csr_array

from sac_analysis.arrays import Ints
from sac_analysis.errors import SacError
from sac_analysis.logs.catalog.names import positions
from sac_analysis.logs.files import values
from sac_analysis.logs.files.cells import Cells, Table
from sac_analysis.logs.options import Options
from sac_analysis.logs.store.contents import Contents, offer_matrix
from sac_analysis.logs.tables import columns
from sac_analysis.logs.tables.calls import name_codes
from sac_analysis.logs.tables.labels import Groups
from sac_analysis.words import code, count, listing

_REMARKS = ("note", "remark", "comment", "description")
_OFFERED_NAMES = {
    name: columns.OTHER_NAMES[name] for name in ("episode_id", "task_id", "server")
} | {"tool": columns.CATALOG_NAMES["tool"]}
_OUTCOME_NAMES = {
    "episode_id": columns.OTHER_NAMES["episode_id"] + " id",
    "reward": columns.OTHER_NAMES["reward"] + " result value grade label",
}


def with_offered(contents: Contents, table: Table, options: Options) -> Contents:
    """An episode was offered the tools on the rows that match it in every other column."""
    roles = columns.settle(table.name, table.headers, options.columns, ["tool"], _OFFERED_NAMES)
    keys = _keys(contents, table, roles)
    tool, server = roles["tool"], roles.get("server")
    cells = _with_rows(table, [*roles.values(), *keys])
    rule, offer = _match([(cells[i], known) for i, known in keys.items()], cells[tool], contents)
    if not (matched := offer >= 0).any():
        raise _no_match(table, [(cells[i], known) for i, known in keys.items()])
    rows = np.flatnonzero(~cells[tool].equal(""))
    name, names = name_codes(cells[tool], None if server is None else cells[server], rows)
    offers = offer_matrix(rule[rows], name, (int(rule.max()) + 1, len(names)))
    offer = np.where(matched, offer + contents.offers.shape[0], contents.episodes["offer"])
    notes = list(table.notes)
    if len(idle := np.flatnonzero(~np.isin(rule, offer))):
        notes.append(
            f"{cells[tool].place(idle[0])} matches no episode; nor do {len(idle) - 1:,} others."
        )
    if n_unsaid := int((offer < 0).sum()):
        notes.append(f"{code(table.name)} does not cover {count(n_unsaid, 'episode')}.")
    return replace(
        contents,
        episodes=contents.episodes.assign(offer=offer.astype(np.int32)),
        names=pd.concat([contents.names, names], ignore_index=True),
        offers=csr_array(block_diag([contents.offers, offers], dtype=bool)),
    ).noting(*notes)


def with_outcomes(contents: Contents, table: Table, options: Options) -> Contents:
    """Outcomes by episode id. They replace those that the traces gave."""
    ids, cells = _outcome_columns(table, options)
    groups, known_ids = Groups.by(ids), contents.episodes["id"]
    scores = values.Numbers([cells]).read(cells, values.OUTCOME_WORDS)
    scores = groups.outcome(cells, scores, "Keep one row for each episode.")
    rows = positions(ids.texts(groups.first), known_ids)
    if (rows < 0).all():
        raise _no_match(table, [(ids, known_ids)])
    if len(shared := known_ids[(rows >= 0) & known_ids.duplicated()]):
        raise SacError(
            f"{code(table.name)} scores {code(shared.iloc[0])}, but several episodes have that "
            "id. Import each file of traces with its own outcomes, one after the other."
        )
    new, old = np.append(scores, np.nan)[rows], contents.episodes["reward"].to_numpy()
    scored = ~np.isnan(new)
    note = f"{code(table.name)} gave {count(scored.sum(), 'episode')} an outcome"
    if n_changed := np.count_nonzero(scored & ~np.isnan(old) & (new != old)):
        note += f", which for {n_changed:,} replaced another"
    if n_spare := len(groups) - int((rows >= 0).sum()):
        note += f"; {count(n_spare, 'id')} in it matched no episode"
    episodes = contents.episodes.assign(reward=np.where(scored, new, old))
    return replace(contents, episodes=episodes).noting(*table.notes, note + ".")


def _outcome_columns(table: Table, options: Options) -> tuple[Cells, Cells]:
    chosen = {ours: theirs for ours, theirs in options.mapping.items() if theirs}
    if len(table.headers) == 2:  # Whatever stands beside the id is the outcome.
        key = columns.settle(table.name, table.headers, chosen, ["episode_id"], _OUTCOME_NAMES)
        chosen["reward"] = table.headers[1 - key["episode_id"]]
    roles = columns.settle(table.name, table.headers, chosen, _OUTCOME_NAMES, _OUTCOME_NAMES)
    cells = _with_rows(table, list(roles.values()))
    return cells[roles["episode_id"]], cells[roles["reward"]]


def _with_rows(table: Table, wanted: Sequence[int]) -> dict[int, Cells]:
    cells = table.read(wanted)
    if not len(cells[wanted[0]].codes):
        raise SacError(f"{code(table.name)} has a header but no rows. Fill it in, or leave it out.")
    return cells


def _keys(contents: Contents, table: Table, roles: Mapping[str, int]) -> dict[int, pd.Series]:
    """For each column that says who was offered a tool, the episodes' own values."""
    keys = {}
    for position, header in enumerate(table.headers):
        if labels := columns.positions(list(contents.labels.columns), header):
            keys[position] = contents.labels.iloc[:, labels[0]].astype("str")
        elif position == roles.get("episode_id"):
            keys[position] = contents.episodes["id"]
        elif position == roles.get("task_id"):
            keys[position] = contents.episodes["task_id"]
        elif position not in roles.values() and _could_be_key(header):
            known = listing(["episode_id", "task_id", *contents.labels.columns], 12)
            raise SacError(
                f"{code(table.name)} is read as a table of offered tools, but the traces have no "
                f"{code(header)} to match. Beside {code('tool')} and {code('server')}, it may have "
                f"{known}. If it holds calls, give it an {code('episode_id')} column."
            )
    return keys


def _could_be_key(header: str) -> bool:
    return columns.is_named(header) and columns.plain(header).removesuffix("s") not in _REMARKS


def _match(
    keys: Sequence[tuple[Cells, pd.Series]], tool: Cells, contents: Contents
) -> tuple[Ints, Ints]:
    """A number for each row's combination of keys, and each episode's number or -1."""
    rule = np.zeros(len(tool.codes), dtype=np.int64)
    offer = np.zeros(len(contents.episodes), dtype=np.int64)
    for column, known in keys:
        cells = column.distinct()
        value = positions(pd.Series(cells.values, dtype="str"), known)
        rule, combinations = pd.factorize(rule << 32 | cells.codes)
        offer = pd.Index(combinations).get_indexer(offer << 32 | value)  # -1 stays negative
    return rule, offer


def _no_match(table: Table, keys: Sequence[tuple[Cells, pd.Series]]) -> SacError:
    contrast = "".join(
        f" Its {code(cells.header)} is like {code(cells.texts(slice(1))[0])}, "
        f"and theirs like {code(known.iloc[0])}."
        for cells, known in keys
    )
    return SacError(
        f"No row of {code(table.name)} matches an episode.{contrast} Check that the files belong "
        "together."
    )
