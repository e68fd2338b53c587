"""The columns of a table of calls, sorted by what may be done with them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from sac_analysis.logs import columns, limits, values
from sac_analysis.logs.cells import Cells, Table, drop_rows
from sac_analysis.logs.labels import is_payload
from sac_analysis.logs.options import Options
from sac_analysis.words import code, listing

_SUMS = r"((grand |sub)?totals?|sum|average|mean):?"


@dataclass
class TraceColumns:
    ours: dict[str, Cells]
    numbers: dict[str, Cells]
    labels: list[Cells]
    private: list[Cells]  # searched for tools' names, and then forgotten


def read_columns(table: Table, options: Options, notes: list[str]) -> TraceColumns:
    headers = table.headers
    roles = columns.settle(table.name, headers, options.mapping, ["episode_id", "tool"])
    others = _other_columns(table, roles.values())
    numbers = {name: i for i in others if (name := columns.number_name(headers[i]))}
    if len(numbers) > limits.CONTEXT_WIDTH:
        what = f"over {limits.CONTEXT_WIDTH:,} numeric context columns"
        raise limits.exceeded(code(table.name), what, "Reduce the embedding's width.")
    kinds = {
        i: columns.private_kind(headers[i]) for i in others if not columns.number_name(headers[i])
    }
    if "arguments" in roles:
        kinds = {roles.pop("arguments"): "arguments"} | kinds
    unread = [i for i, kind in kinds.items() if kind in ("results", "secrets")]
    cells = table.read([*roles.values(), *numbers.values(), *kinds.keys() - set(unread)])
    _drop_total(cells, cells[roles["episode_id"]], cells[roles["tool"]], notes)
    if _task_is_an_id(roles, cells):
        roles["task_id"] = roles.pop("task_text")
    notes += columns.renamings(roles, headers)
    private = [i for i, kind in kinds.items() if i in cells and (kind or is_payload(cells[i]))]
    if withheld := [headers[i] for i in sorted(private + unread)]:
        notes.append(
            f"Did not keep {listing(withheld, 8)}: arguments and results can hold secrets."
        )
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
