"""Numbers, outcomes and times, as people and programs write them."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from sac_analysis.arrays import Bools, Floats
from sac_analysis.logs.files.cells import Cells, flags
from sac_analysis.logs.options import Ambiguous
from sac_analysis.words import code, hint

MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "–", "—", "\\n"]


def _words(ones: str, zeros: str) -> dict[str, float]:
    return dict.fromkeys(ones.split(), 1.0) | dict.fromkeys(zeros.split(), 0.0)


TRUTHS = _words(
    "true t yes y wahr vrai verdadero ja oui", "false f no n falsch faux falso nein non"
)
_GOOD = "pass passed success successful succeeded ok correct resolved solved good ✓ ✔ ✅"
_BAD = (
    "fail failed failure unsuccessful error incorrect wrong unresolved unsolved bad timeout ✗ ✘ ❌"
)
OUTCOME_WORDS = TRUTHS | _words(_GOOD, _BAD)
ERROR_WORDS = TRUTHS | _words(_BAD, _GOOD)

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

_LARGEST_COUNT = 1e12  # More is damage, and would overflow a sum.
EARLIEST, LATEST = -2.2e9, 7.2e9  # about 1900 to 2200, in seconds since 1970
_EPOCH = np.datetime64(0, "us")
_PARTS = r"^(?P<a>\d{1,2})(?P<mark>[/.-])(?P<b>\d{1,2})[/.-](?P<year>\d{4}|\d{2}\b),?(?P<rest>.*)$"
_SPREADSHEET_DAYS = (32_874, 73_051)  # 1990 to 2100, counted from 1899-12-30


def as_number(text: str, words: Mapping[str, float], mark: str | None = None) -> float:
    """One of ``words``, or a number such as ``1.234,5``, ``75%`` or ``$3``; otherwise NaN.

    ``mark`` is the decimal mark, where it is known.
    """
    if (word := text.strip().casefold()) in words:
        return words[word]
    bare = re.sub(r"^\((.*)\)$", r"-\1", _DECORATION.sub("", text).replace("−", "-"))
    if mark is None and re.match(_EITHER % ",", bare):
        return math.nan
    for point, group in (",.", ".,") if mark == "," else (".,", ",."):
        if _DECIMAL[point].fullmatch(bare):
            standard = bare.replace(group, "").replace(point, ".")
            if re.match(_PLAIN, standard):
                return float(standard) / (100 if "%" in text else 1)
    return math.nan


def unix_seconds(count: Any) -> Any:
    """Seconds from a count, or an array of counts, of s, ms, µs or ns: the size tells which."""
    return count / 1000.0 ** (1 * (count >= 1e11) + (count >= 1e14) + (count >= 1e17))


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
        spelt = values.filter(rest).to_pylist()
        numbers[rest] = [as_number(text, words or {}, self._mark) for text in spelt]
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


def counts(cells: Cells) -> Floats:
    """A count for each row, or NaN. A comma in a whole number can only mark thousands."""
    grouped = matching(cells.values, r"^[1-9]\d{0,2}([.,]\d{3})+$")
    bare = pc.if_else(grouped, pc.replace_substring_regex(cells.values, "[.,]", ""), cells.values)
    each = replace(cells, values=bare)
    numbers = Numbers([each]).read(each)
    bad = np.zeros(len(bare), dtype=bool)
    bad[cells.codes[(numbers < 0) | (numbers > _LARGEST_COUNT)]] = True
    cells.refuse(bad, "which is not a count. Mend or empty the cell.")
    return np.round(numbers)


def read_times(cells: Cells, order: str | None) -> Floats:
    """Seconds since 1970 for each row, or NaN. A time without a zone is UTC."""
    seconds = _iso_times(cells.values)
    if seconds is None:
        seconds = _written_times(cells, order)
    cells.refuse((seconds < EARLIEST) | (seconds > LATEST), "which is not between 1900 and 2200.")
    return seconds[cells.codes]


def as_datetimes(seconds: Floats) -> pd.Series:
    micros = np.round(np.where((seconds >= EARLIEST) & (seconds <= LATEST), seconds, np.nan) * 1e6)
    return pd.Series(micros.astype("datetime64[us]")).dt.tz_localize("UTC")


def _iso_times(values: pa.Array) -> Floats | None:
    """ISO 8601 throughout, as programs write it."""
    empty = pc.equal(values, "")
    text = pc.if_else(empty, None, values) if pc.any(empty).as_py() else values
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):
            text[:100].cast(pa.timestamp("ns", zone))  # Arrow is slow to fail on many values.
            return flags(text.cast(pa.timestamp("ns", zone)).cast(pa.int64())) / 1e9
    return None


def _written_times(cells: Cells, order: str | None) -> Floats:
    values = cells.values
    seconds = np.full(len(values), np.nan)
    counted = matching(values, r"^\d+([.,]\d+)?([eE]\+?\d+)?$")
    counted = counted & ~matching(values, r"^(19|20)\d\d[01]\d[0-3]\d(\d{6})?$")
    numbers = pc.replace_substring(values.filter(counted), ",", ".").cast(pa.float64())
    seconds[counted] = _from_counts(numbers.to_numpy())
    written = ~counted & ~missing(values)
    text = pd.Series(values, dtype="str")
    if (parted := matching(values, _PARTS)).any():
        text[parted] = _year_first(cells, parted, order)
    seconds[written] = _parsed(text[written])
    cells.refuse(
        written & np.isnan(seconds),
        "which is not a date and time. Write it like 2024-03-31 14:05:00.",
    )
    return seconds


def _from_counts(numbers: Floats) -> Floats:
    """A spreadsheet's days, or Unix times."""
    low, high = _SPREADSHEET_DAYS
    if ((numbers > low) & (numbers < high)).all():
        return np.round((numbers - 25_569) * 86_400, 3)
    return unix_seconds(numbers)


def _year_first(cells: Cells, parted: Bools, order: str | None) -> list[str]:
    """Dates such as 01/02/24 in ISO order. Where they can be read in several, the user is asked."""
    parts = pc.extract_regex(cells.values.filter(parted), _PARTS)
    a, b, c = (parts.field(name).cast(pa.int16()).to_numpy() for name in ("a", "b", "year"))
    readings = {"day-first": (c, b, a), "month-first": (c, a, b)}
    if matching(cells.values.filter(parted), r"^\d\d\D\d\d?\D\d\d\b").all():
        readings["year-first"] = (a, b, c)
    if order not in readings:
        valid = [k for k, (_, m, d) in readings.items() if m.max() <= 12 and d.max() <= 31]
        if flags(pc.equal(parts.field("mark"), ".")).all() or (a == b).all():
            valid = [k for k in valid if k != "month-first"] or valid  # No locale writes m.d.y.
        if np.ptp(a) > np.ptp(c):  # In a log, years vary less than days.
            valid = [k for k in valid if k != "year-first"] or valid
        if len(valid) > 1:
            unclear = parted.copy()
            unclear[parted] = (a != b) | ("year-first" in valid)
            question = f"{cells.holding(unclear)}, which is ambiguous. What comes first?"
            fix = f"Choose {' or '.join(map(code, valid))}.{hint(f'--dates {valid[0]}')}"
            raise Ambiguous(question, fix, "dates", valid)
        order = (valid or ["month-first" if b.max() > 12 else "day-first"])[0]
    dates = zip(*(part.tolist() for part in readings[order]), strict=True)
    return [
        f"{year + 2000 * (year < 100)}-{month:02}-{day:02}{rest}"
        for (year, month, day), rest in zip(dates, parts.field("rest").to_pylist(), strict=True)
    ]


def _parsed(text: pd.Series) -> Floats:
    # Only text with a year is a date: a parser would put "14:05" on today.
    text = text.where(
        text.str.contains(r"\d{4}|\d[ -][A-Za-z]{3,9}[ -]\d\d") & (text.str.len() < 80)
    )
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    text = text.str.replace(r"(GMT|UTC)([+-]\d)", r"\2", regex=True)
    # A lenient parser would turn 2024-13-01 into the 13th of January.
    text = text.mask(text.str.contains(r"^\d{4}-(?:1[3-9]|[2-9]\d)"))
    seconds = np.full(len(text), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for layout in _layouts(text.dropna()):
            if not (left := np.isnan(seconds) & text.notna().to_numpy()).any():
                break
            with suppress(ValueError, OverflowError, re.error):
                times = pd.to_datetime(text[left], format=layout, errors="coerce", utc=True)
                seconds[left] = (times.to_numpy("datetime64[us]") - _EPOCH) / np.timedelta64(1, "s")
    return seconds


def _layouts(text: pd.Series) -> Iterator[str]:
    """From the fastest to the slowest, which works out each value afresh."""
    yield "ISO8601"
    guesses = []
    for sample in text.iloc[:: 1 + len(text) // 16]:
        with suppress(ValueError, OverflowError):
            guesses.append(guess_datetime_format(sample))
    yield from dict.fromkeys(filter(None, guesses))
    yield "mixed"
