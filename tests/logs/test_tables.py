"""The same table, as different programs save it."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from backports import zstd
from backports.zstd import zipfile
from hypothesis import given, settings
from hypothesis import strategies as st

from sac_analysis.errors import SacError
from sac_analysis.logs.files import csv as delimited
from sac_analysis.logs.files.sources import uploaded
from sac_analysis.logs.read import read

CLEAN = """episode_id,step,server,tool,reward,task_text,latency_ms,timestamp,model
007,1,wiki,search,0.25,"Äpfel, ""grün""
und rot",1200.5,2024-03-14 09:05:00,small
007,2,shop,NA,0.25,,80,2024-03-14 09:06:00,small
7,,,,1,Hello,,2024-03-25 18:30:00,
"""
ROWS = list(csv.reader(io.StringIO(CLEAN)))


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def zipped(method=zipfile.ZIP_DEFLATED, **members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def typed():
    text = dict.fromkeys(["episode_id", "tool"], str)
    return pd.read_csv(
        io.StringIO(CLEAN), dtype=text, keep_default_na=False, na_values="", parse_dates=[7]
    )


def workbook():
    content = io.BytesIO()
    with pd.ExcelWriter(content) as book:
        pd.DataFrame({"About": ["Week 11"]}).to_excel(book, sheet_name="Cover")
        typed().to_excel(book, sheet_name="Calls", startrow=2, startcol=1, index=False)
    return content.getvalue()


def german():
    text = saved(ROWS, delimiter=";").replace("1200.5", "1.200,5").replace("0.25", "0,25")
    return text.replace("2024-03-14", "14.03.2024").replace("2024-03-25", "25.03.2024")


FORMS = {
    "tabs": lambda: saved(ROWS, delimiter="\t"),
    "pipes, all quoted": lambda: saved(ROWS, delimiter="|", quoting=csv.QUOTE_ALL),
    "german": lambda: "\ufeffsep=;\n" + german(),
    "utf-16": lambda: CLEAN.encode("utf-16"),
    "title and gaps": lambda: saved([["Calls", *[""] * 8], [], *ROWS[:2], [""] * 9, *ROWS[2:], []]),
    "mixed line ends": lambda: CLEAN.replace("small\n", "small\r\n", 1).rstrip(),
    "empty ends left out": lambda: CLEAN.replace(":00,\n", ":00\n"),
    "trailing separators": lambda: saved([ROWS[0], *([*row, ""] for row in ROWS[1:])]),
    "joined end to end": lambda: saved([*ROWS[:3], ROWS[0], ROWS[3]]),
    "comment and footer": lambda: saved([*ROWS[:2], ["# checked"], *ROWS[2:], ["3 rows"]]),
    "totals": lambda: CLEAN + "Total,,,,1.5,,1280.5,,\n",
    "other headers": lambda: CLEAN.replace("episode_id", "Trace ID").replace(
        ",tool,", ",toolName,"
    ),
    "saved index": lambda: typed().to_csv(),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "zip": lambda: zipped(**{"../a/log.csv": CLEAN, "__MACOSX/._log.csv": "x"}),
    "zstd, in two frames": lambda: b"".join(
        zstd.compress(t.encode()) for t in CLEAN.partition("7")
    ),
    "zip of zstd": lambda: zipped(zipfile.ZIP_ZSTANDARD, log=CLEAN),
    "parquet": lambda: typed().to_parquet(),
    "gzipped parquet": lambda: gzip.compress(typed().to_parquet()),
    "json lines": lambda: typed().to_json(orient="records", lines=True, date_format="iso"),
    "xlsx": workbook,
}


@pytest.fixture(scope="module")
def clean():
    return read(uploaded("clean.csv", CLEAN.encode()))


def test_the_clean_file_is_read_exactly(clean, steps_of):
    log = clean
    assert steps_of(log) == {"007": [["wiki/search"], ["shop/NA"]], "7": []}
    assert log.episodes["task_text"].tolist() == ['Äpfel, "grün"\nund rot', "Hello"]
    assert log.episodes["reward"].tolist() == [0.25, 1]
    assert log.episodes["time"][0] == pd.Timestamp("2024-03-14 09:05", tz="UTC")
    assert log.calls["latency_ms"].tolist() == [1200.5, 80]
    assert log.labels["model"].tolist() == ["small", ""]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(write, form, clean):
    assert read(write(FORMS[form](), "r[1].dat")).fingerprint == clean.fingerprint


def test_a_dataframe_gives_the_clean_result(write):
    frame = typed().astype({"model": "category"})
    frame["timestamp"] = frame["timestamp"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    assert read(frame.set_index("episode_id")).fingerprint == read(write(CLEAN)).fingerprint


def test_merged_cells_hold_for_all_their_rows(write, steps_of):
    content = io.BytesIO()
    typed().set_index(["episode_id", "step"]).to_excel(content, merge_cells=True)
    assert steps_of(read(write(content.getvalue()))) == steps_of(read(write(CLEAN)))


def test_a_dataframe_may_mix_types(steps_of):
    frame = pd.DataFrame({"episode_id": [1, "b", 1], "tool": ["x", None, 5], "reward": [True] * 3})
    assert steps_of(read(frame)) == {"1": [["x"], ["5"]], "b": []}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("a,x,hi\nb,y,hi,there\n", "row 3: 4 cells"),
        ("a,x,\nb,y\nc,z,hi\n", "row 3: 2 cells"),
        ("a,x,two\nlines\nc,z,hi\n", "row 3: 1 cell"),
        ('a,x,hi\nb,y,"open\nc,z,hi\n', "row 3: a double quote"),
        ('a,x,"open\nb,y,hi\nc,z,"open\nd,w,hi\n', "row 2: a double quote"),
        ("a,x,hi\n\n,y,hi\n", "row 4: `episode_id` is empty"),
        ("", "no episodes"),
    ],
)
def test_a_fault_is_named_by_file_and_row(write, body, said):
    with pytest.raises(SacError, match=said) as error:
        read(write("episode_id,tool,task_text\n" + body))
    assert "traces.csv" in str(error.value)


def test_another_encoding_is_named(write):
    with pytest.raises(SacError, match=r"line 3.*UTF-8"):
        read(write("episode_id,tool\na,x\nb,käse\n".encode("cp1252")))


def test_a_cut_off_last_row_is_skipped_and_reported(write, steps_of):
    log = read(write("episode_id,tool,reward\na,search,1\nb,sea"))
    assert steps_of(log) == {"a": [["search"]]}
    assert "row 3, the last, which is cut off" in log.notes[0]


@pytest.mark.parametrize(
    "whole",
    [gzip.compress(CLEAN.encode()), zstd.compress(CLEAN.encode()), zipped(a=CLEAN), workbook()],
)
def test_a_cut_off_archive_is_refused(write, whole):
    with pytest.raises(SacError, match="damaged"):
        read(write(whole[:-30]))


@settings(max_examples=12)
@given(st.lists(st.text(',"\n\r;x é', max_size=8), min_size=1, max_size=12), st.integers(40, 90))
def test_any_quoted_text_survives_any_block_size(texts, block):
    texts = [f"<{text}>" for text in texts]
    rows = [["episode_id", "tool", "task_text"], *([i, "x", t] for i, t in enumerate(texts))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_BYTES", block)
        log = read(uploaded("log.csv", saved(rows).encode()))
    assert log.episodes["task_text"].tolist() == texts
    assert np.array_equal(log.calls["episode"], np.arange(len(texts)))
