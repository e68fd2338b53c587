"""Numbers, outcomes and dates, as people write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.files.cells import Cells
from sac_analysis.logs.files.json_values import number, seconds
from sac_analysis.logs.files.values import OUTCOME_WORDS, Numbers
from sac_analysis.logs.options import Ambiguous
from sac_analysis.logs.read import read


def episodes(column, cells, **options):
    frame = pd.DataFrame({"episode_id": range(len(cells)), "tool": "x", column: cells})
    return read(frame, **options).episodes.sort_values("id")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["PASS", "no", "True", "failed", ""], [1, 0, 1, 0, np.nan]),
        (["NaN", "n/a", "null", "1e-2"], [np.nan, np.nan, np.nan, 0.01]),
        (["0,5", "1.234", "1,234", "1.234,5"], [0.5, 1234, 1.234, 1234.5]),
        (["0.5", "1.234", "1,234", "1,234.5"], [0.5, 1.234, 1234, 1234.5]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234", "2"], [1.234, 2]),
        (["75%", "$3", "−2", "(4)", "1 000"], [0.75, 3, -2, -4, 1000]),
    ],
)
def test_numbers(cells, numbers):
    np.testing.assert_array_equal(episodes("reward", cells)["reward"], numbers)


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999", "1_0", "0x1F", "maybe", "1,234"])
def test_what_is_not_surely_a_finite_number_is_refused(cell):
    with pytest.raises(SacError, match=f"row 2: `reward` holds `{cell}`"):
        episodes("reward", ["1", cell])


def test_typed_nan_is_no_outcome_and_infinity_is_refused():
    assert episodes("reward", [np.nan, 1.0])["reward"].isna().tolist() == [True, False]
    with pytest.raises(SacError, match="finite"):
        episodes("reward", [np.inf, 1.0])


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-14T15:09:00Z",
        "2024-03-14 17:09:00+02:00",
        "2024-03-14 15:09:00,000",
        "2024/03/14 15:09",
        "14/03/2024 15:09",
        "3/14/24 3:09 PM",
        "14.03.2024, 15:09:00",
        "Thu, 14 Mar 2024 15:09:00 GMT",
        "March 14, 2024 3:09 pm",
        "20240314150900",
        "1710428940",
        "1710428940000",
        "1710428940000000000",
        "45365.63125",
    ],
)
def test_dates(cell):
    times = episodes("timestamp", [cell, ""])["time"]
    assert times.tolist() == [pd.Timestamp("2024-03-14 15:09", tz="UTC"), pd.NaT]


@pytest.mark.parametrize("cell", ["soon", "15:09", "2024-13-01", "31/02/2024", "0001-01-01"])
def test_what_is_not_a_date_is_refused(cell):
    with pytest.raises(SacError, match=f"row 2: `timestamp` holds `{cell}`"):
        episodes("timestamp", ["2024-03-14", cell])


@pytest.mark.parametrize("layout", ["%m/%d/%Y %I:%M %p", "%d-%b-%y %H:%M", "%b %d, %Y %I:%M%p"])
def test_a_month_of_times_survives_its_layout(layout):
    times = pd.date_range("2024-05-01", periods=200, freq="217min", tz="UTC")
    assert episodes("timestamp", times.strftime(layout))["time"].sort_index().tolist() == list(
        times
    )


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-02T10:05:00.000000000+0100",
        "2026-03-02 09:05:00",
        "2026-03-02 09:05:00.000000 UTC",
        "2026-03-02t09:05:00z",
        "2026/03/02 09:05",
        "20260302T090500Z",
        "1772442300000",
    ],
)
def test_a_time_means_the_same_in_a_log_and_in_a_table(written):
    (in_table,) = episodes("timestamp", [written])["time"]
    assert seconds(written) == in_table.timestamp() == 1_772_442_300


def test_day_or_month_first_is_asked_unless_a_date_shows_it():
    with pytest.raises(Ambiguous, match="--dates") as asked:
        episodes("timestamp", ["01/02/2024"])
    assert asked.value.choices == ("day-first", "month-first")
    assert episodes("timestamp", ["01/02/2024"], dates="month-first")["time"].iloc[0].month == 1
    assert episodes("timestamp", ["01/02/2024", "13/02/2024"])["time"].iloc[0].month == 2


def test_a_short_year_may_come_first():
    cells = ["25-06-11 08:00", "25-07-02 08:00"]
    with pytest.raises(Ambiguous, match="ambiguous") as asked:
        episodes("timestamp", cells)
    assert asked.value.choices == ("day-first", "year-first")
    first = pd.Timestamp("2025-06-11 08:00", tz="UTC")
    assert episodes("timestamp", cells, dates="year-first")["time"].iloc[0] == first
    assert episodes("timestamp", ["11/06/25 08:00", "29/06/25 08:00"])["time"].iloc[0] == first


@pytest.mark.parametrize("cell", [*OUTCOME_WORDS, " Passed", "0,5", "75%", "1e-2"])
def test_a_score_in_json_is_read_as_in_a_table(cell):
    cells = Cells("f", "h", np.zeros(1, int), pa.array([cell.strip()]), np.ones(1, int))
    assert number(cell) == Numbers([cells]).read(cells, OUTCOME_WORDS)[0]
