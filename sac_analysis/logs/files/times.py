"""Dates and times as people and programs write them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from sac_analysis.arrays import Bools, Floats
from sac_analysis.logs.files.cells import Cells, flags
from sac_analysis.logs.files.values import matching, missing
from sac_analysis.logs.options import DATE_ORDERS, Ambiguous
from sac_analysis.words import code

EARLIEST, LATEST = -2.2e9, 7.2e9  # about 1900 to 2200, in seconds since 1970
_EPOCH = np.datetime64(0, "us")
_PARTS = r"^(?P<a>\d{1,2})(?P<mark>[/.-])(?P<b>\d{1,2})[/.-](?P<year>\d{4}|\d{2}\b),?(?P<rest>.*)$"
_SPREADSHEET_DAYS = (32_874, 73_051)  # 1990 to 2100, counted from 1899-12-30


def read_times(cells: Cells, order: str | None) -> Floats:
    """Seconds since 1970 for each row, or NaN. A time without a zone is UTC."""
    seconds = _standard(cells.values)
    if seconds is None:
        seconds = _spelt(cells, order)
    cells.refuse((seconds < EARLIEST) | (seconds > LATEST), "which is not between 1900 and 2200.")
    return seconds[cells.codes]


def as_datetimes(seconds: Floats) -> pd.Series:
    micros = np.round(np.where((seconds >= EARLIEST) & (seconds <= LATEST), seconds, np.nan) * 1e6)
    return pd.Series(micros.astype("datetime64[us]")).dt.tz_localize("UTC")


def _standard(values: pa.Array) -> Floats | None:
    """ISO 8601 throughout, as programs write it."""
    empty = pc.equal(values, "")
    text = pc.if_else(empty, None, values) if pc.any(empty).as_py() else values
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):
            text[:100].cast(pa.timestamp("ns", zone))  # Arrow is slow to fail on many values.
            return flags(text.cast(pa.timestamp("ns", zone)).cast(pa.int64())) / 1e9
    return None


def _spelt(cells: Cells, order: str | None) -> Floats:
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
    """A spreadsheet's days, or seconds to nanoseconds since 1970: their size tells which."""
    low, high = _SPREADSHEET_DAYS
    if ((numbers > low) & (numbers < high)).all():
        return np.round((numbers - 25_569) * 86_400, 3)
    return numbers / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], numbers)


def _year_first(cells: Cells, parted: Bools, order: str | None) -> list[str]:
    parts = pc.extract_regex(cells.values.filter(parted), _PARTS)
    first, second = (parts.field(name).cast(pa.int8()).to_numpy() for name in "ab")
    if order is None and (first > 12).any() != (second > 12).any():
        order = DATE_ORDERS[int((second > 12).any())]
    if order is None and flags(pc.equal(parts.field("mark"), ".")).all():
        order = "day-first"  # No locale writes month.day.year.
    if order is None and (first != second).any():
        unclear = np.zeros(len(parted), dtype=bool)
        unclear[parted] = first != second
        question = f"{cells.holding(unclear)}. Does the day or the month come first?"
        fix = f"Pass {code('--dates day-first')} or {code('--dates month-first')}."
        raise Ambiguous(question, fix, "dates", DATE_ORDERS)
    day, month = (first, second) if order == "day-first" else (second, first)
    years, rests = parts.field("year").to_pylist(), parts.field("rest").to_pylist()
    return [
        f"{year if len(year) == 4 else '20' + year}-{m:02}-{d:02}{rest}"
        for year, m, d, rest in zip(years, month.tolist(), day.tolist(), rests, strict=True)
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
