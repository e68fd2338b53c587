"""What an answer is made of. The pages, the CLI and the report all render these.

Every string here is a sentence in the sense of `words`: plain text, with users' text in `code`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from sac_analysis.words import Status, number, percent

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

    from sac_analysis.cache import Step

STATUS_WORDS = {
    "holds": "✓ Holds",
    "fails": "✕ Fails",
    "undecided": "? Undecided",
    "not_applicable": "– Does not apply",
}


@dataclass(frozen=True)
class Text:
    text: str
    kind: Literal["plain", "aside", "notice", "warning"] = "plain"
    opens: Mapping[str, str] | None = None  # on a page, a link to this on the Runs page follows


@dataclass(frozen=True)
class Metric:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Metrics:
    items: Sequence[Metric]


@dataclass(frozen=True, eq=False)
class Chart:
    """``draw`` is called only where charts are shown.

    A click on a point opens ``targets[i]`` on the Runs page, where ``i`` is the point's index.
    """

    title: str
    draw: Callable[[], Figure]
    caption: str = ""
    targets: Sequence[Mapping[str, str]] = ()

    @cached_property
    def figure(self) -> Figure:
        return self.draw()


@dataclass(frozen=True, eq=False)
class Table:
    """Headers are for people, and cells are shown literally; a missing value shows as empty.

    On a page, a long table can be searched. A column of tool ids opens those tools, and one
    headed "Run", "Episode" or "… run" opens those runs.
    """

    title: str
    frame: pd.DataFrame
    caption: str = ""
    percent: Sequence[str] = ()  # columns that hold shares between 0 and 1
    private: Sequence[str] = ()  # columns that quote requests; reports omit them unless asked
    marked: Sequence[int] = ()  # rows that a page highlights; their cells must say why
    whole: bool = False  # never cut short, in a terminal or on a page


@dataclass(frozen=True)
class Code:
    text: str
    language: str | None = None


@dataclass(frozen=True)
class Card:
    title: str
    status: Status
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Details:
    """Folded away until clicked: the mathematics, and anything else that few need."""

    title: str
    blocks: Sequence[Block]
    open: bool = False  # unfolded from the start


@dataclass(frozen=True)
class Beside:
    """Side by side on a page; elsewhere, one after another."""

    columns: Sequence[Sequence[Block]]


Block = Text | Metrics | Chart | Table | Code | Card | Details | Beside


@dataclass(frozen=True)
class Section:
    """The answer in a sentence, then one main chart, then detail."""

    answer: str
    blocks: Sequence[Block] = ()
    quiet: bool = False  # it says nothing on this log, so it is folded away


Sections = dict[str, "Step[Section]"]  # by title, in reading order


def names_runs(sentence: str) -> bool:
    """An id such as "7" is also a task's, or a label's value, so a link needs these words."""
    return bool(re.search(r"\b(run|episode)s?\b", sentence, re.IGNORECASE))


def holds_runs(header: str) -> bool:
    """Whether a column's cells are runs' ids."""
    return bool(re.fullmatch(r"(.* )?(run|episode)", header, re.IGNORECASE))


def text_rows(table: Table, most: int, private: bool) -> tuple[list[str], list[list[str]]]:
    """Headers and the first rows. Columns that quote requests appear only if ``private``."""
    frame = table.frame if private else table.frame.drop(columns=list(table.private))
    shares = [column in table.percent for column in frame.columns]
    rows = [
        [_cell(value, share) for value, share in zip(row, shares, strict=True)]
        for row in frame.head(most).itertuples(index=False)
    ]
    return [str(column) for column in frame.columns], rows


def _cell(value: Any, share: bool) -> str:
    import pandas as pd  # late, so that `sac --help` and `sac route` do without it

    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if share:
        return percent(value)
    if pd.api.types.is_integer(value):
        return f"{value:,}"
    return number(value) if pd.api.types.is_float(value) else str(value)
