"""Numbers and outcomes as people write them."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sac_analysis.arrays import Bools, Floats
from sac_analysis.logs.files.cells import Cells, flags

MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "–", "—", "\\n"]


def _words(ones: str, zeros: str) -> dict[str, float]:
    return dict.fromkeys(ones.split(), 1.0) | dict.fromkeys(zeros.split(), 0.0)


_TRUTHS = _words(
    "true t yes y wahr vrai verdadero ja oui", "false f no n falsch faux falso nein non"
)
_GOOD = "pass passed success successful succeeded ok correct resolved solved good ✓ ✔ ✅"
_BAD = (
    "fail failed failure unsuccessful error incorrect wrong unresolved unsolved bad timeout ✗ ✘ ❌"
)
OUTCOME_WORDS = _TRUTHS | _words(_GOOD, _BAD)
ERROR_WORDS = _TRUTHS | _words(_BAD, _GOOD)

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# 1.234 and 1,234 could each be about one or about a thousand.
_EITHER = r"^\D*[1-9]\d{0,2}%s\d{3}\D*$"
_DECORATION = re.compile(r"[\s'’$€£¥%]|^USD|USD$|EUR$|ms$")
_DECIMAL = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def matching(values: pa.Array, pattern: str) -> Bools:
    return flags(pc.match_substring_regex(values, pattern))


def missing(values: pa.Array) -> Bools:
    return flags(pc.is_in(pc.utf8_lower(values), pa.array(MISSING)))


def is_plain_number(values: pa.Array) -> Bools:
    return matching(values, _PLAIN)


class Numbers:
    """Reads one table's numeric columns, which together show its decimal mark."""

    def __init__(self, columns: Iterable[Cells]) -> None:
        self._columns = list(columns)

    def read(
        self, cells: Cells, words: Mapping[str, float] | None = None, other: float | None = None
    ) -> Floats:
        """A finite number for each row, or NaN. Other text is refused, or else gives ``other``."""
        values = cells.values
        plain = is_plain_number(values)
        if self._mark == ",":
            plain = plain & ~matching(values, _EITHER % r"\.")
        elif self._mark is None:
            cells.refuse(
                matching(values, _EITHER % ","),
                "where the comma could mark decimals or thousands. Write numbers like 1234.5.",
            )
        numbers = np.full(len(values), np.nan)
        numbers[plain] = values.filter(plain).cast(pa.float64()).to_numpy()
        rest = ~plain & ~missing(values)
        words = words or {}
        numbers[rest] = [
            words.get(text.casefold(), self._spelt(text))
            for text in values.filter(rest).to_pylist()
        ]
        unread = np.isinf(numbers) | rest & np.isnan(numbers)
        if other is not None:
            numbers[unread] = other
        else:
            allowed = " or a word such as true, false, pass or fail" if words else ""
            cells.refuse(unread, f"which is not a finite number{allowed}. Mend or empty the cell.")
        return numbers[cells.codes]

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark, if the cells that can be read only one way agree on it."""
        marks = set()
        for cells in self._columns:
            for mark, group in (".,", ",."):
                marked = cells.values.filter(pc.match_substring(cells.values, mark))
                clear = marked.filter(~matching(marked, _EITHER % re.escape(mark)))
                if matching(clear, rf"^[^{mark}]*\d\{mark}\d+[^{mark}{group}]*$").any():
                    marks.add(mark)
                elif matching(clear, rf"\d\{mark}\d{{3}}\{mark}\d{{3}}").any():
                    marks.add(group)
        return marks.pop() if len(marks) == 1 else None

    def _spelt(self, text: str) -> float:
        bare = _DECORATION.sub("", text).replace("−", "-")
        bare = re.sub(r"^\((.*)\)$", r"-\1", bare)
        for mark, group in (",.", ".,") if self._mark == "," else (".,", ",."):
            if _DECIMAL[mark].fullmatch(bare):
                standard = bare.replace(group, "").replace(mark, ".")
                if re.match(_PLAIN, standard):
                    return float(standard) / (100 if "%" in text else 1)
        return np.nan
