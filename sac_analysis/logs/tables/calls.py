"""A table with a row for each call, to episodes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.logs.catalog.names import name_table, text
from sac_analysis.logs.files import values
from sac_analysis.logs.files.cells import Cells, Table, flags
from sac_analysis.logs.files.json_values import word
from sac_analysis.logs.files.values import as_datetimes, read_times
from sac_analysis.logs.formats.mentions import Mentions
from sac_analysis.logs.formats.reading import is_unique
from sac_analysis.logs.log import no_turns
from sac_analysis.logs.options import Options
from sac_analysis.logs.store.contents import (
    NO_ARGUMENTS,
    Contents,
    call_table,
    offer_matrix,
    step_numbers,
)
from sac_analysis.logs.tables import columns
from sac_analysis.logs.tables.labels import (
    Groups,
    episode_text,
    label_table,
    read_columns,
)
from sac_analysis.logs.tables.turns import model_turns, row_steps, token_counts
from sac_analysis.progress import advance
from sac_analysis.words import code, count, hint, listing

_BATCH = 10_000

_NUMERIC = ("reward", "step_reward", "latency_ms", "cost")
_DECLINED_WORDS = values.TRUTHS | {"declined": 1.0, "denied": 1.0, "rejected": 1.0}
_LISTED_NAME = re.compile(r"""[^\s,;|\[\]"'](?:[^,;|\n\[\]"']*[^\s,;|\[\]"'])?""")
_TOKEN_LENGTH = 4  # characters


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
    steps = ours.pop("step", None)
    rows, step = _in_order(steps, groups, times, ~tool.equal(""))
    turns = no_turns()
    if (tokens := token_counts(ours, options.columns, notes)) is not None:
        order, _ = _in_order(steps, groups, times, np.ones(len(tool.codes), dtype=bool))
        places = row_steps(groups, order, rows, step)
        turns = model_turns(tokens, places, steps is not None, found.labels, times, notes)
    details = {} if times is None else {"time": as_datetimes(times[rows])}
    del times
    name, names = name_codes(tool, server, rows)
    labels, of_calls = label_table(found.labels, groups, notes)
    calls = call_table(groups.episode[rows], step, name, *_measures(ours, numbers, rows, notes))
    calls = _with_details(calls.assign(**details), ours, rows, options.keep_content)
    if "call_id" in ours:
        calls = _identified(calls, ours["call_id"], steps, rows, notes)
    if "expected_tool" in ours:
        episodes["expected_tool"] = _expected_tools(ours["expected_tool"], groups)
    return Contents(
        episodes=episodes.assign(tabular=True),
        calls=calls,
        turns=turns,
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
            f"say whether each call worked, read it as {code('tool_error')}."
            + hint(f"--map tool_error={cells.header}")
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
    error = None
    if cells := ours.get("tool_error"):
        is_text = "error_text" in ours and ours["error_text"].header == cells.header
        error = _errors(cells, is_text, notes)[rows]
    latency, cost = (numbers.read(ours[n])[rows] if n in ours else None for n in _NUMERIC[2:])
    if latency is not None and columns.in_seconds(ours["latency_ms"].header):
        latency *= 1000
    return [_unknown(len(rows)) if found is None else found for found in (error, latency, cost)]


def _errors(cells: Cells, is_text: bool, notes: list[str]) -> Floats:
    """1 where the call failed. A column may say the opposite, or hold errors' messages."""
    numbers = values.Numbers([cells])
    if columns.means_success(cells.header):
        notes.append(f"A call failed where {code(cells.header)} is false.")
        return 1 - np.sign(np.abs(numbers.read(cells, values.OUTCOME_WORDS), dtype=np.float32))
    message = 1.0 if is_text or columns.plain(cells.header) in columns.ERROR_TEXTS else None
    return np.sign(np.abs(numbers.read(cells, values.ERROR_WORDS, message), dtype=np.float32))


def _with_details(
    calls: pd.DataFrame, ours: dict[str, Cells], rows: Ints, keep_content: bool
) -> pd.DataFrame:
    """Adds what the table says of refusals, arguments, errors and results."""
    if cells := ours.get("declined"):
        declined = values.Numbers([cells]).read(cells, _DECLINED_WORDS)[rows] > 0
        calls = calls.assign(declined=declined, error=calls["error"].mask(declined))
    if cells := ours.get("arguments"):
        calls["argument_text"] = _categories(cells, rows)
    if cells := ours.get("error_text"):
        is_flag = pc.is_in(pc.utf8_lower(cells.values), pa.array([*values.ERROR_WORDS, "1"]))
        has_text = (calls["error"] == 1).to_numpy() & ~flags(is_flag)[cells.codes[rows]]
        calls["error_text"] = _categories(cells, rows, has_text)
    if (cells := ours.get("result")) and keep_content:
        calls["result_text"] = _categories(cells, rows)
        lengths = pc.utf8_length(cells.values).to_numpy()[cells.codes[rows]]
        calls["result_size"] = np.where(lengths > 0, lengths, np.nan)
    elif cells:  # Only its lengths were read.
        calls["result_size"] = values.counts(cells)[rows]
    if cells := ours.get("result_size"):
        in_tokens = "token" in columns.plain(cells.header)
        calls["result_size"] = values.counts(cells)[rows] * (_TOKEN_LENGTH if in_tokens else 1)
    return calls


def _categories(cells: Cells, rows: Ints, where: Bools | bool = True) -> pd.Categorical:
    """The text on these rows, and "" on those that are not ``where``."""
    texts = pa.concat_arrays([pa.array([""], cells.values.type), cells.values]).dictionary_encode()
    codes = texts.indices.to_numpy()[np.where(where, cells.codes[rows] + 1, 0)]
    return pd.Categorical.from_codes(codes, pd.Index(pd.Series(texts.dictionary, dtype="str")))


def _identified(
    calls: pd.DataFrame, ids: Cells, steps: Cells | None, rows: Ints, notes: list[str]
) -> pd.DataFrame:
    """Adds ids that are unique within each episode, and drops the rows that repeat a call."""
    calls["id"] = ids.texts(rows).mask(values.missing(ids.values)[ids.codes[rows]], "")
    if steps and (values.is_plain_number(steps.values) | values.missing(steps.values)).all():
        calls["logged_step"] = values.Numbers([steps]).read(steps)[rows]
    keys = pd.Series(calls["episode"].to_numpy(np.int64) << 32 | ids.distinct().codes[rows])
    shared = calls[keys.duplicated(keep=False) & (calls["id"] != "")]
    # Servers that count from call_0 reuse their ids, so a copy must also share its place.
    is_placed = steps is not None or "time" in calls
    alike = shared.drop(columns=[] if steps else ["step"]).duplicated()
    is_copy = alike & (is_placed | shared["id"].map(is_unique).astype(bool))
    reuse = shared[~is_copy].groupby(["episode", "id"]).cumcount()
    reuse = reuse[reuse > 0]
    calls.loc[reuse.index, "id"] += "#" + (reuse + 1).astype("str")
    if not is_copy.any():
        return calls
    notes.append(f"Skipped {count(is_copy.sum(), 'row')} with the same call as an earlier row.")
    calls = calls.drop(index=shared.index[is_copy]).reset_index(drop=True)
    opens_step = np.diff(calls["step"], prepend=-1) != 0
    return calls.assign(step=step_numbers(calls["episode"].to_numpy(), opens_step))


def _expected_tools(cells: Cells, groups: Groups) -> pd.Series:
    """Each episode's names, a line each, from lists such as ``a, b`` or ``["a", "b"]``."""
    listed = pd.DataFrame({"episode": groups.episode, "cell": cells.distinct().codes})
    rows = listed[~values.missing(cells.values)[cells.codes]].drop_duplicates().index.to_numpy()
    names: list[dict[str, None]] = [{} for _ in range(len(groups))]
    for episode, cell in zip(groups.episode[rows], cells.texts(rows).tolist(), strict=True):
        names[episode].update(dict.fromkeys(_LISTED_NAME.findall(cell)))
    return text("\n".join(own) for own in names)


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
