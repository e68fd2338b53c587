"""A table's rows as episodes, and which of its other columns are safe to keep as labels."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files import values
from sac_analysis.logs.files.cells import Cells, Table, drop_rows
from sac_analysis.logs.files.values import matching
from sac_analysis.logs.options import Options
from sac_analysis.logs.privacy import masked
from sac_analysis.logs.tables import columns
from sac_analysis.words import code, count, listing

# JSON, several lines or a paragraph: a payload under a header that does not say so.
_PAYLOAD = r"""^\s*(\{\s*["']|\[\s*[{\[])|\n|^.{300}"""

_SUMS = r"((grand |sub)?totals?|sum|average|mean):?"


@dataclass(frozen=True, eq=False)
class Groups:
    ids: Cells
    episode: Ints  # for each row; episodes are numbered as they first appear
    first: Ints  # for each episode, its first row

    @classmethod
    def by(cls, ids: Cells) -> "Groups":
        ids.refuse_empty("Every row needs its episode's id; fill it in.")
        episode = pd.factorize(ids.distinct().codes, size_hint=len(ids.values))[0].astype(np.int32)
        is_new = np.diff(np.maximum.accumulate(episode), prepend=np.int32(-1)) > 0
        return cls(ids, episode, np.flatnonzero(is_new))

    def __len__(self) -> int:
        return len(self.first)

    def first_with(self, known: Bools) -> Ints:
        """Each episode's first ``known`` row; its first row if it has none."""
        if known[self.first].all():
            return self.first
        rows = np.flatnonzero(known)
        found = np.full(len(self), len(known))
        np.minimum.at(found, self.episode[rows], rows)
        return np.where(found < len(known), found, self.first)

    def straying(self, values: np.ndarray, known: Bools, rows: Ints) -> Ints:
        """The known rows whose value is not that of their episode's row in ``rows``."""
        return np.flatnonzero((values != values[rows][self.episode]) & known)

    def outcome(self, cells: Cells, values: Floats, advice: str) -> Floats:
        """The one value that each episode has."""
        known = ~np.isnan(values)
        rows = self.first_with(known)
        if len(strays := self.straying(values, known, rows)):
            row, earlier = strays[0], rows[self.episode[strays[0]]]
            raise SacError(
                f"{cells.place(row)}: episode {code(self.ids.texts(strays[:1])[0])} has two "
                f"values of {code(cells.header)}, {values[row]:g} here and {values[earlier]:g} in "
                f"row {cells.rows[earlier]:,}. An episode has one outcome. {advice}"
            )
        return values[rows]

    def total(self, values: Floats) -> Floats:
        """The sum in each episode; NaN where it has no value."""
        known = ~np.isnan(values)
        sums = np.bincount(self.episode[known], values[known], len(self))
        return np.where(known[self.first_with(known)], sums, np.nan)

    def least(self, values: Floats) -> Floats:
        least = np.full(len(self), np.nan)
        np.fmin.at(least, self.episode, values)
        return least


def is_payload(cells: Cells) -> bool:
    """Whether any cell looks like arguments, a result or a credential."""
    texts = pd.Series(cells.values, dtype="str")
    return bool(matching(cells.values, _PAYLOAD).any()) or not masked(texts).equals(texts)


def label_table(
    columns: Iterable[Cells], groups: Groups, notes: list[str]
) -> tuple[pd.DataFrame, list[Cells]]:
    """The labels, and the columns that describe calls instead, which may be their arguments."""
    labels, of_calls = {}, []
    n_long = np.count_nonzero(np.bincount(groups.episode) > 1)
    for column in columns:
        cells = column.distinct()
        rows, n_varying = _first_values(cells, groups)
        if n_varying > n_long / 2 and cells.header.casefold() != "model":
            of_calls.append(cells)
            continue
        if n_varying:
            notes.append(_varies(cells, n_varying))
        categories = pd.Index(pd.Series(cells.values, dtype="str"))
        labels[cells.header] = pd.Categorical.from_codes(cells.codes[rows], categories)
    if of_calls:
        headers = [cells.header for cells in of_calls]
        notes.append(
            f"Skipped {listing(headers, 8)}: a label describes a whole episode, and these change "
            "from call to call."
        )
    return pd.DataFrame(labels, index=pd.RangeIndex(len(groups))), of_calls


def episode_text(cells: Cells, groups: Groups, notes: list[str] | None = None) -> pd.Series:
    """Each episode's first value. With ``notes``, says if some episodes have several."""
    if notes is None:
        return cells.texts(groups.first_with(~cells.equal("")))
    cells = cells.distinct()
    rows, n_varying = _first_values(cells, groups)
    if n_varying:
        notes.append(_varies(cells, n_varying))
    return cells.texts(rows)


def _first_values(cells: Cells, groups: Groups) -> tuple[np.ndarray, int]:
    known = ~cells.equal("")
    rows = groups.first_with(known)
    return rows, len(pd.unique(groups.episode[groups.straying(cells.codes, known, rows)]))


def _varies(cells: Cells, n_episodes: int) -> str:
    return (
        f"{code(cells.header)} changes within {count(n_episodes, 'episode')}; "
        "each keeps its first value."
    )


@dataclass
class TraceColumns:
    ours: dict[str, Cells]
    numbers: dict[str, Cells]
    labels: list[Cells]
    private: list[Cells]  # searched for tools' names, and then forgotten


def read_columns(table: Table, options: Options, notes: list[str]) -> TraceColumns:
    headers = table.headers
    roles = columns.of_calls(table.name, headers, options.mapping)
    others = _other_columns(table, roles.values())
    numbers = {name: i for i in others if (name := columns.number_name(headers[i]))}
    if len(numbers) > limits.CONTEXT_WIDTH:
        what = f"over {limits.CONTEXT_WIDTH:,} numeric context columns"
        raise limits.exceeded(code(table.name), what, "Reduce the embedding's width.")
    kinds = {
        i: columns.private_kind(headers[i]) for i in others if not columns.number_name(headers[i])
    }
    inputs = [i for i in others if columns.plain(headers[i]) == "input"]
    if "arguments" not in roles and inputs:
        roles["arguments"] = inputs[0]
    if "arguments" in roles:
        kinds = {roles["arguments"]: "arguments"} | kinds
    unread = [i for i, kind in kinds.items() if kind in ("results", "secrets")]
    results = [roles["result"]] if "result" in roles else []
    cells = table.read(
        [*roles.values(), *numbers.values(), *kinds.keys() - set(unread)],
        measured=() if options.keep_content else results,
    )
    _drop_total(cells, cells[roles["episode_id"]], cells[roles["tool"]], notes)
    if _task_is_an_id(roles, cells):
        roles["task_id"] = roles.pop("task_text")
    if "error_text" in roles:
        roles.setdefault("tool_error", roles["error_text"])
    notes += columns.renamings(roles, headers)
    private = [i for i, kind in kinds.items() if i in cells and (kind or is_payload(cells[i]))]
    content = {roles.get("arguments"), *results} if options.keep_content else set()
    if withheld := [headers[i] for i in sorted({*private, *unread, *results} - content)]:
        notes.append(f"Did not keep {listing(withheld, 8)}: such columns can hold secrets.")
    return TraceColumns(
        ours={name: replace(cells[i], role=name) for name, i in roles.items()},
        numbers={name: cells[i] for name, i in numbers.items()},
        labels=[cells[i] for i in kinds if i in cells and i not in private],
        private=[cells[i] for i in private],
    )


def _task_is_an_id(roles: dict[str, int], cells: dict[int, Cells]) -> bool:
    """A column called just ``task`` holds requests if it has sentences, and otherwise ids."""
    if "task_id" in roles or "task_text" not in roles:
        return False
    task = cells[roles["task_text"]]
    return columns.plain(task.header) == "task" and bool(
        values.matching(task.values, r"^[!-~]*$").all()
    )


def _drop_total(cells: dict[int, Cells], ids: Cells, tool: Cells, notes: list[str]) -> None:
    """A spreadsheet's closing sum is not an episode without calls."""
    last = np.arange(len(ids.codes))[-3:]
    is_sum = ids.texts(last).str.fullmatch(_SUMS, case=False) & (tool.texts(last) == "")
    if len(sums := last[is_sum.to_numpy()]):
        notes.append(f"{ids.place(sums[0])}: skipped the totals.")
        drop_rows(cells, sums)


def _other_columns(table: Table, taken: Collection[int]) -> list[int]:
    """The named columns that have no role."""
    if len(table.headers) > limits.COLUMNS:
        raise limits.exceeded(code(table.name), f"over {limits.COLUMNS:,} columns", "Drop some.")
    others: dict[str, int] = {}
    for position, header in enumerate(table.headers):
        is_other = position not in taken and columns.is_named(header)
        if is_other and others.setdefault(header.casefold(), position) != position:
            raise columns.twice(table.name, header)
    return list(others.values())
