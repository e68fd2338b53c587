"""A table with a row for each call, to episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.logs.catalog.names import name_table, text
from sac_analysis.logs.files import values
from sac_analysis.logs.files.cells import Cells, Table
from sac_analysis.logs.files.json_values import word
from sac_analysis.logs.files.values import as_datetimes, read_times
from sac_analysis.logs.formats.mentions import Mentions
from sac_analysis.logs.options import Options
from sac_analysis.logs.store.contents import (
    NO_ARGUMENTS,
    Contents,
    call_table,
    offer_matrix,
    step_numbers,
)
from sac_analysis.logs.tables import columns
from sac_analysis.logs.tables.labels import Groups, episode_text, label_table, read_columns
from sac_analysis.progress import advance
from sac_analysis.words import code, count, listing

_BATCH = 10_000

_NUMERIC = ("reward", "step_reward", "latency_ms", "cost")
_ERROR_TEXT = ("error", "errormessage", "exception")


def mentioned_in(columns: Sequence[Cells], catalog: pd.DataFrame) -> frozenset[str]:
    """The ids of the catalog's tools that these columns name."""
    if not columns or not len(catalog):
        return frozenset()
    mentions = Mentions(catalog["id"].tolist())
    for cells in columns:
        for start in range(0, len(cells.values), _BATCH):
            mentions.scan(" ".join(cells.values[start : start + _BATCH].to_pylist()))
    return frozenset(mentions.found())


def dispatched(
    tool: Cells,
    server: Cells | None,
    arguments: Sequence[Cells],
    dispatch: Mapping[str, str],
    notes: list[str],
) -> tuple[Cells, Cells | None]:
    """The tool and server columns, with each dispatcher replaced by the tool that it ran."""
    if not dispatch:
        return tool, server
    names = tool.texts()
    ids = names if server is None else server.texts() + "/" + names
    for dispatcher, argument in dispatch.items():
        rows = np.flatnonzero((names == dispatcher) | (ids == dispatcher))
        if not len(rows):
            notes.append(f"{code(tool.file)} has no call of the dispatcher {code(dispatcher)}.")
            continue
        texts = zip(*(cells.texts(rows).tolist() for cells in arguments), strict=True)
        real = text(max(word(cell, argument) for cell in row) for row in texts)
        if not (found := (real != "").to_numpy()).any():
            raise SacError(
                f"{tool.place(rows[0])}: no call of {code(dispatcher)} has an argument "
                f"{code(argument)}. The table needs an {code('arguments')} column of JSON objects."
            )
        tool = _overwritten(tool, rows[found], real[found].tolist())
        if server is not None:  # The dispatcher's server is not the real tool's.
            server = _overwritten(server, rows[found], [""] * int(found.sum()))
        notes.append(
            f"Read {count(found.sum(), 'call')} of {code(dispatcher)} as the tool that "
            f"{code(argument)} names."
        )
    return tool, server


def _overwritten(cells: Cells, rows: np.ndarray, texts: list[str]) -> Cells:
    codes = cells.codes.copy()
    codes[rows] = len(cells.values) + np.arange(len(rows))
    values = pa.concat_arrays([cells.values, pa.array(texts, cells.values.type)])
    return replace(cells, codes=codes, values=values)


def read_traces(table: Table, options: Options, catalog: pd.DataFrame) -> Contents:
    notes: list[str] = []
    found = read_columns(table, options, notes)
    advance(f"Finding the episodes in {code(table.name)}")
    ours = found.ours
    groups = Groups.by(ours.pop("episode_id"))
    numbers = values.Numbers([*(ours[n] for n in _NUMERIC if n in ours), *found.numbers.values()])
    times = read_times(ours.pop("timestamp"), options.dates) if "timestamp" in ours else None
    episodes = _episodes(ours, groups, numbers, times, notes)
    episodes["scanned"] = np.int32(len(catalog) if found.private else NO_ARGUMENTS)
    tool, server = dispatched(
        ours.pop("tool"), ours.pop("server", None), found.private, options.dispatch, notes
    )
    rows, step = _in_order(ours.pop("step", None), groups, times, ~tool.equal(""))
    del times
    name, names = name_codes(tool, server, rows)
    labels, of_calls = label_table(found.labels, groups, notes)
    return Contents(
        episodes=episodes.assign(tabular=True),
        calls=call_table(groups.episode[rows], step, name, *_measures(ours, numbers, rows, notes)),
        names=names,
        labels=labels,
        numbers=_context(found.numbers, groups, numbers, notes),
        offers=offer_matrix(rows[:0], rows[:0], (0, len(names))),
        mentioned=mentioned_in([*found.private, *of_calls], catalog).union(options.dispatch),
        formats=("table",),
        notes=(*table.notes, *notes),
    )


def name_codes(tool: Cells, server: Cells | None, rows: Ints) -> tuple[Ints, pd.DataFrame]:
    """The distinct names on these rows, and which of them each row has."""
    tool = tool.distinct()
    if server is None:
        return tool.codes[rows], name_table(tool.values.to_pylist())
    server = server.distinct()
    width = len(server.values)
    pairs = tool.codes[rows].astype(np.int64) * width + server.codes[rows]
    codes, pairs = pd.factorize(pairs, size_hint=len(tool.values))
    tools, servers = tool.values.take(pairs // width), server.values.take(pairs % width)
    return codes, name_table(tools.to_pylist(), servers.to_pylist())


def _episodes(
    ours: dict[str, Cells],
    groups: Groups,
    numbers: values.Numbers,
    times: Floats | None,
    notes: list[str],
) -> pd.DataFrame:
    blank = text([""]).take(np.zeros(len(groups), dtype=np.int32)).reset_index(drop=True)
    task_id, task_text = ours.pop("task_id", None), ours.pop("task_text", None)
    return pd.DataFrame(
        {
            "id": groups.ids.texts(groups.first),
            "task_id": episode_text(task_id, groups, notes) if task_id else blank,
            "task_text": episode_text(task_text, groups) if task_text else blank,
            "reward": _rewards(ours, groups, numbers, notes),
            "time": as_datetimes(_unknown(len(groups)) if times is None else groups.least(times)),
            "offer": np.full(len(groups), -1, dtype=np.int32),
        }
    )


def _rewards(
    ours: dict[str, Cells], groups: Groups, numbers: values.Numbers, notes: list[str]
) -> Floats:
    reward = _unknown(len(groups))
    if cells := ours.pop("reward", None):
        advice = (
            f"If these are rewards to add up, call the column {code('step_reward')}; if they "
            f"say whether each call worked, pass {code(f'--map tool_error={cells.header}')}."
        )
        reward = groups.outcome(cells, numbers.read(cells, values.OUTCOME_WORDS), advice)
    if steps := ours.pop("step_reward", None):
        totals = groups.total(numbers.read(steps, values.OUTCOME_WORDS))
        if cells:
            notes.append(f"Added each episode's {code(steps.header)} to its {code(cells.header)}.")
        reward = np.where(np.isnan(reward), totals, reward + np.nan_to_num(totals))
    return reward


def _in_order(
    steps: Cells | None, groups: Groups, times: Floats | None, is_call: Bools
) -> tuple[Ints, Ints]:
    """The rows that are calls, sorted by episode and step, and their steps from 0."""
    rows = np.flatnonzero(is_call).astype(np.int32)
    episode = groups.episode[rows]
    step = _step_keys(steps, episode, rows) if steps else None
    if step is not None and np.isnan(step).all():
        step = None
    key = step if step is not None else times[rows] if times is not None else np.zeros(len(rows))
    if np.isnan(key).any():  # Such a row stays behind the row above it.
        key = pd.Series(key).groupby(episode).ffill().fillna(-np.inf).to_numpy()
    same = episode[1:] == episode[:-1]
    if (episode[1:] < episode[:-1]).any() or (same & (key[1:] < key[:-1])).any():
        order = np.lexsort((key, episode))
        rows, episode, step = rows[order], episode[order], None if step is None else step[order]
    opens_step = np.ones(len(rows), dtype=bool)
    if step is not None:
        opens_step[1:] = step[1:] != step[:-1]
    return rows, step_numbers(episode, opens_step)


def _step_keys(steps: Cells, episode: Ints, rows: Ints) -> Floats:
    """Steps' numbers. Steps that have names, such as message ids, count as they first appear."""
    is_number, is_missing = values.is_plain_number(steps.values), values.missing(steps.values)
    if np.count_nonzero(is_number) >= np.count_nonzero(~is_number & ~is_missing):
        return values.Numbers([steps]).read(steps)[rows]
    pairs = episode.astype(np.int64) << 32 | steps.distinct().codes[rows]
    return np.where(is_missing[steps.codes[rows]], np.nan, pd.factorize(pairs)[0])


def _measures(
    ours: dict[str, Cells], numbers: values.Numbers, rows: Ints, notes: list[str]
) -> Sequence[Floats]:
    """Each call's error, latency and cost."""
    error = _errors(ours["tool_error"], notes)[rows] if "tool_error" in ours else None
    latency, cost = (numbers.read(ours[n])[rows] if n in ours else None for n in _NUMERIC[2:])
    if latency is not None and columns.in_seconds(ours["latency_ms"].header):
        latency *= 1000
    return [_unknown(len(rows)) if found is None else found for found in (error, latency, cost)]


def _errors(cells: Cells, notes: list[str]) -> Floats:
    """1 where the call failed. A column may say the opposite, or hold errors' messages."""
    header, numbers = columns.plain(cells.header), values.Numbers([cells])
    if columns.means_success(cells.header):
        notes.append(f"A call failed where {code(cells.header)} is false.")
        return 1 - np.sign(np.abs(numbers.read(cells, values.OUTCOME_WORDS), dtype=np.float32))
    message = 1.0 if header in _ERROR_TEXT else None
    return np.sign(np.abs(numbers.read(cells, values.ERROR_WORDS, message), dtype=np.float32))


def _context(
    found: dict[str, Cells], groups: Groups, numbers: values.Numbers, notes: list[str]
) -> pd.DataFrame:
    table, varying = {}, []
    for name, cells in found.items():
        column = numbers.read(cells)
        known = ~np.isnan(column)
        rows = groups.first_with(known)
        table[name] = column[rows]
        if len(groups.straying(column, known, rows)):
            varying.append(name)
    if varying:
        notes.append(f"{listing(varying)} change within episodes; each keeps its first value.")
    return pd.DataFrame(table, index=pd.RangeIndex(len(groups)))


def _unknown(length: int) -> Floats:
    return np.full(length, np.nan)
