"""Which of a table's other columns describe episodes, and are safe to keep."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from sac_analysis.logs.cells import Cells
from sac_analysis.logs.grouping import Groups
from sac_analysis.logs.values import matching
from sac_analysis.words import code, count, listing

# JSON, several lines or a paragraph: a payload under a header that does not say so.
_PAYLOAD = r"""^\s*(\{\s*["']|\[\s*[{\[])|\n|^.{300}"""


def is_payload(cells: Cells) -> bool:
    return bool(matching(cells.values, _PAYLOAD).any())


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
